"""Statements as SQLAlchemy, Django and psycopg hold them. None of these is imported unless its object is given."""

import datetime
import decimal
import enum
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from afs import _afs
from afs._errors import InputError
from afs._files import sql_text
from afs._record import comes_from, dump


class _Compiles(Protocol):
    def compile(self, *args: Any, **kwargs: Any) -> Any: ...


class _Composes(Protocol):
    def as_string(self, context: Any, /) -> str: ...


class _HoldsStatement(Protocol):
    @property
    def statement(self) -> Any: ...


class _HasDatabase(Protocol):
    @property
    def db(self) -> str: ...


Sql = str | os.PathLike[str] | _Compiles | _Composes | _HoldsStatement | _HasDatabase
"""Text, a `Path`, a SQLAlchemy statement or query, a psycopg `sql.SQL`, or a Django queryset."""

Params = Iterable[object] | Mapping[str, object]

_PLACEHOLDER = re.compile(r"%(?:%|(?:\((?P<name>[^)]+)\))?[sbt])")


class _Formatted(NamedTuple):
    """Text with a driver's `%s` or `%(name)s`, and their values."""

    text: str
    values: Params


def is_object(sql: object) -> bool:
    """Whether it is another library's statement."""
    return comes_from(sql, "sqlalchemy", "django.db", "psycopg", "psycopg2")


def statement(sql: Sql, params: Params | None, what: str) -> tuple[str, list[str | None]]:
    """The text with `$1`, `$2` and so on, and their values."""
    found = _read(sql, params, what)
    if isinstance(found, str):
        return found, parameters(params)
    # Django puts the values into the text before it sends it.
    if comes_from(sql, "django.db"):
        return _with_literals(found), []
    text, values = _numbered(found)
    return text, parameters(values)


def pair(original: Sql, rewrite: Sql, params: Params | None) -> tuple[str, str, list[str | None]]:
    """Two statements, and the values that they share."""
    if isinstance(params, Iterator):
        params = list(params)
    first, values = statement(original, params, "the original")
    if not is_object(rewrite) and not isinstance(params, Mapping):
        return first, statement(rewrite, None, "the rewrite")[0], values
    second, theirs = statement(rewrite, params, "the rewrite")
    if theirs == values:
        return first, second, values
    # Each numbers its parameters in its own order.
    texts = with_values(original, params, "the original"), with_values(rewrite, params, "the rewrite")
    return *texts, values if texts[0] == first else []


def with_values(sql: Sql, params: Params | None, what: str) -> str:
    """The text with its own values in it, for where no others can be given."""
    found = _read(sql, params, what)
    return found if isinstance(found, str) else _with_literals(found)


def parameters(values: Iterable[object] | None) -> list[str | None]:
    """The values of `$1`, `$2` and so on, as the server reads them."""
    _afs.check_size(values)
    if isinstance(values, str | bytes | Mapping):
        raise InputError("params must be a list, with one value for each of $1, $2 and so on")
    return [None if value is None else as_text(value) for value in (() if values is None else values)]


def _read(sql: Any, params: Params | None, what: str) -> str | _Formatted:
    if not is_object(sql):
        text = sql_text(sql, what)
        return _Formatted(text, params) if isinstance(params, Mapping) and "%(" in text else text
    try:
        if comes_from(sql, "sqlalchemy"):
            return _of_sqlalchemy(getattr(sql, "statement", sql), params)
        if comes_from(sql, "django.db"):
            return _of_django(sql, params)
        text = sql.as_string(None)
    except InputError:
        raise
    except Exception as cause:
        raise InputError(f"{what} has no SQL: {type(cause).__name__}: {cause}") from cause
    return text if params is None or not _PLACEHOLDER.search(text) else _Formatted(text, params)


def _of_sqlalchemy(sql: Any, params: Params | None) -> str | _Formatted:
    from sqlalchemy.dialects.postgresql.base import PGDialect

    dialect: Any = PGDialect
    compiled = sql.compile(dialect=dialect(paramstyle="pyformat"))
    required = [name for bind, name in compiled.bind_names.items() if bind.required]
    if params is None and required and len(required) == len(compiled.bind_names):
        # Values are then drawn from the tables.
        return _numbered(_Formatted(compiled.string, dict.fromkeys(required)))[0]
    if not isinstance(params, Mapping):
        given = list(params or ())
        if len(given) != len(required):
            raise InputError(
                f"params must give {', '.join(required) or 'no value: the statement has its own'}"
            )
        params = dict(zip(required, given, strict=True))
    sent = compiled.construct_expanded_state(params)
    # Types such as Enum and JSON turn a value into what is sent.
    convert = {
        compiled.escaped_bind_names.get(name, name): bind.type.dialect_impl(compiled.dialect).bind_processor(
            compiled.dialect
        )
        for bind, name in compiled.bind_names.items()
    } | dict(sent.processors)
    values = {
        name: how(value) if (how := convert.get(name)) else value for name, value in sent.parameters.items()
    }
    return _Formatted(sent.statement, values)


def _of_django(queryset: Any, params: Params | None) -> str | _Formatted:
    from django.core.exceptions import EmptyResultSet

    if params is not None:
        raise InputError("a queryset has its own values; leave params out")
    if hasattr(queryset, "raw_query"):
        return (
            str(queryset.raw_query)
            if queryset.params is None
            else _Formatted(queryset.raw_query, queryset.params)
        )
    try:
        return _Formatted(*queryset.all().query.get_compiler(queryset.db).as_sql())
    except EmptyResultSet:
        raise InputError("the queryset is always empty, so Django sends no SQL for it") from None


def _substituted(found: _Formatted, write: Any) -> str:
    """`write` is given each placeholder's name or position, and its value."""
    _afs.check_size(found.values)
    values: Mapping[Any, object] = (
        found.values if isinstance(found.values, Mapping) else dict(enumerate(found.values))
    )
    positions = 0

    def replace(placeholder: re.Match[str]) -> str:
        nonlocal positions
        if placeholder[0] == "%%":
            return "%"
        key, positions = placeholder["name"] or positions, positions + 1
        if key not in values:
            raise InputError(f"params has no value for {placeholder[0]}, which is placeholder {positions}")
        return str(write(key, values[key]))

    text = _PLACEHOLDER.sub(replace, found.text)
    if not isinstance(found.values, Mapping) and positions != len(values):
        raise InputError(f"params has {len(values)} values for {positions} placeholders")
    return text


def _numbered(found: _Formatted) -> tuple[str, list[object]]:
    known: dict[object, tuple[int, object]] = {}
    text = _substituted(found, lambda key, value: f"${known.setdefault(key, (len(known) + 1, value))[0]}")
    return text, [value for _, value in known.values()]


def _with_literals(found: _Formatted) -> str:
    return _substituted(found, lambda _, value: _literal(value))


def _literal(value: object) -> str:
    value = value.value if isinstance(value, enum.Enum) else value
    if value is None:
        return "NULL"
    text = as_text(value)
    if isinstance(value, int | float | decimal.Decimal) and math.isfinite(value):
        # Two minus signs would begin a comment.
        return f"({text})" if text.startswith("-") else text
    quoted = "'" + text.replace("'", "''") + "'"
    if isinstance(value, datetime.datetime):
        return quoted + ("::timestamptz" if value.tzinfo else "::timestamp")
    return quoted + {datetime.date: "::date", datetime.timedelta: "::interval"}.get(type(value), "")


def as_text(value: Any) -> str:
    """A value as the server reads it."""
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return "\\x" + value.hex()
    if isinstance(value, Mapping):
        return dump(value)
    if isinstance(value, datetime.timedelta):
        return f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
    if isinstance(value, list | tuple):
        return "{" + ",".join(map(_array_item, value)) + "}"
    if isinstance(value, int) and not isinstance(value, enum.Enum):
        return str(int(value))
    if comes_from(value, "psycopg", "psycopg2") and (wrapped := {"obj", "adapted"} & set(dir(value))):
        inner = getattr(value, wrapped.pop())
        is_json = type(value).__name__.startswith("Json")
        return str((value.dumps or dump)(inner)) if is_json else as_text(inner)
    return str(value)


def _array_item(value: object) -> str:
    if value is None:
        return "NULL"
    text = as_text(value)
    return (
        text
        if isinstance(value, list | tuple)
        else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
    )
