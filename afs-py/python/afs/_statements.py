"""Statements as SQLAlchemy, Django and psycopg hold them. None of these is imported unless its object is given."""

import datetime
import decimal
import enum
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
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
_COLON_NAME = re.compile(r"'[^']*'|(?<![:\w]):(\w+)")
# Here the server finds a whole number's type by itself, and the statement keeps the form that it has in a log.
_COMPARED = re.compile(r"(?:[^->#][=<>]|\b(?:IN \(|BETWEEN|LIMIT|OFFSET)|\$\d+(?:,| AND)) ?$", re.IGNORECASE)
_NO_LIST = "params must be a list, with one value for each of $1, $2 and so on"
_CASTS = {
    bool: "bool",
    float: "float8",
    decimal.Decimal: "numeric",
    bytes: "bytea",
    datetime.date: "date",
    datetime.time: "time",
    datetime.timedelta: "interval",
}


class _Formatted(NamedTuple):
    """Text with a driver's `%s` or `%(name)s`, and their values by position or name."""

    text: str
    values: Mapping[Any, object]


def is_object(sql: object) -> bool:
    """Whether it is another library's statement."""
    return comes_from(sql, "sqlalchemy", "django.db", "psycopg", "psycopg2")


def statement(sql: Sql, params: Params | None, what: str, db: object = None) -> tuple[str, list[str | None]]:
    """The text with `$1`, `$2` and so on, and their values."""
    text, known = _original(sql, _kept(params), what, db)
    return text, parameters(known.values())


def pair(original: Sql, rewrite: Sql, params: Params | None, db: object) -> tuple[str, str, list[str | None]]:
    """Two statements in one numbering, and its values."""
    params = _kept(params)
    first, known = _original(original, params, "the original", db)
    named = {key: value for key, value in known.items() if isinstance(key, str)}
    second = _read(rewrite, params if params is not None or is_object(rewrite) else named, "the rewrite", db)
    values = parameters(known.values())
    numbers = {key: number for number, key in enumerate(known, 1)}

    def shared(key: object, value: object) -> str:
        # A value that the statement holds may have another name or place in each.
        (text,) = parameters([value])
        if key in numbers and values[numbers[key] - 1] == text:
            return f"${numbers[key]}"
        return f"${values.index(text) + 1}" if values.count(text) == 1 else _quoted(text)

    return first, second if isinstance(second, str) else _substituted(second, shared), values


def script(sql: Sql, what: str, db: object) -> str:
    """A statement with its values, as a workload's file would hold it."""
    text, values = statement(sql, None, what, db)
    return f"PREPARE s AS {text}\n; EXECUTE s({', '.join(map(_quoted, values))})" if values else text


def parameters(values: Iterable[object] | None) -> list[str | None]:
    """The values of `$1`, `$2` and so on, as the server reads them."""
    given = _kept(values)
    if isinstance(given, Mapping):
        raise InputError(_NO_LIST)
    return [None if value is None else as_text(value) for value in given or ()]


def _kept(params: Params | None) -> list[object] | Mapping[str, object] | None:
    _afs.check_size(params)
    if isinstance(params, str | bytes):
        raise InputError(_NO_LIST)
    return params if params is None or isinstance(params, Mapping) else list(params)


def _original(sql: Sql, params: Any, what: str, db: object) -> tuple[str, dict[Any, object]]:
    """With each parameter's name or position, and its value."""
    found = _read(sql, params, what, db)
    if isinstance(found, str):
        if isinstance(params, Mapping):
            raise InputError(_NO_LIST)
        return found, dict(enumerate(params or ()))
    if isinstance(params, list) and params != list(found.values.values()):
        raise InputError(f"{what} has values of its own; leave params out, or give a dict by name")
    numbers: dict[object, int] = {}
    text = _substituted(found, lambda key, _: f"${numbers.setdefault(key, len(numbers) + 1)}")
    if isinstance(params, list) and len(params) != len(numbers):
        raise InputError(f"params has {len(params)} values for {len(numbers)} placeholders")
    return text, {key: found.values[key] for key in numbers}


def _read(sql: Any, params: Any, what: str, db: object) -> str | _Formatted:
    """Plain text where the native module can number the placeholders itself."""
    if not is_object(sql):
        return _of_text(sql_text(sql, what), params)
    try:
        if comes_from(sql, "sqlalchemy"):
            return _of_sqlalchemy(getattr(sql, "statement", sql), params, db)
        if comes_from(sql, "django.db"):
            return _of_django(sql)
        text = sql.as_string(db if comes_from(db, "psycopg", "psycopg2") else None)
    except InputError:
        raise
    except Exception as cause:
        raise InputError(f"{what} has no SQL: {type(cause).__name__}: {cause}") from cause
    is_positional = isinstance(params, list) and "%(" not in text and _PLACEHOLDER.search(text)
    return _Formatted(text, dict(enumerate(params))) if is_positional else _of_text(text, params)


def _of_text(text: str, params: Any) -> str | _Formatted:
    if not isinstance(params, Mapping):
        return text
    if any(f"%({name})" in text for name in params):
        return _Formatted(text, params)
    escaped = text.replace("%", "%%")
    named = _COLON_NAME.sub(lambda it: f"%({it[1]})s" if it[1] in params else it[0], escaped)
    return text if named == escaped else _Formatted(named, params)


def _of_sqlalchemy(sql: Any, params: Any, db: Any) -> str | _Formatted:
    from sqlalchemy.dialects.postgresql.base import PGDialect

    bound = db.get_bind() if hasattr(db, "get_bind") else getattr(db, "sync_connection", db)
    options = [it.get_execution_options() for it in (bound, sql) if hasattr(it, "get_execution_options")]
    schemas = next(filter(None, (it.get("schema_translate_map") for it in options)), None)
    dialect: Any = PGDialect
    compiled = sql.compile(
        dialect=dialect(paramstyle="pyformat"),
        schema_translate_map=schemas,
        render_schema_translate=bool(schemas),
    )
    binds = compiled.bind_names
    if binds and not isinstance(params, Mapping) and all(bind.required for bind in binds):
        return re.sub(r"__\[POSTCOMPILE_(\w+)\]", r"%(\1)s", compiled.string)
    named = params if isinstance(params, Mapping) else {}
    if missing := [name for bind, name in binds.items() if bind.required and name not in named]:
        raise InputError(f"params must be a dict with {', '.join(missing)}")
    sent = compiled.construct_expanded_state(named)
    # Types such as Enum and JSON turn a value into what is sent.
    convert = {
        compiled.escaped_bind_names.get(name, name): bind.type.dialect_impl(compiled.dialect).bind_processor(
            compiled.dialect
        )
        for bind, name in binds.items()
    } | dict(sent.processors)
    values = {
        name: how(value) if (how := convert.get(name)) else value for name, value in sent.parameters.items()
    }
    return _Formatted(sent.statement, values)


def _of_django(queryset: Any) -> str | _Formatted:
    from django.core.exceptions import EmptyResultSet

    if hasattr(queryset, "raw_query"):
        text, values = str(queryset.raw_query), queryset.params
        return (
            _Formatted(text, values if isinstance(values, Mapping) else dict(enumerate(values)))
            if values
            else text
        )
    try:
        text, values = queryset.all().query.get_compiler(queryset.db).as_sql()
    except EmptyResultSet:
        raise InputError("the queryset is always empty, so Django sends no SQL for it") from None
    # Django writes its values into the text, where a fraction is exact.
    values = [decimal.Decimal(repr(value)) if isinstance(value, float) else value for value in values]
    # An expression that is grouped by has to be the same wherever it stands.
    is_grouped = "GROUP BY" in text or "DISTINCT" in text
    first: dict[object, int] = {}
    names = [f"p{first.setdefault(repr(value) if is_grouped else at, at)}" for at, value in enumerate(values)]
    following = iter(names)
    text = _PLACEHOLDER.sub(lambda it: it[0] if it[0] == "%%" else f"%({next(following)})s", text)
    return _Formatted(text, dict(zip(names, values, strict=True)))


def _substituted(found: _Formatted, write: Callable[[object, object], str]) -> str:
    """`write` is given each placeholder's name or position, and its value. It gets the type that a driver would send."""
    parts, copied, positions = [""], 0, itertools.count()
    for placeholder in _PLACEHOLDER.finditer(found.text):
        parts.append(found.text[copied : placeholder.start()])
        copied = placeholder.end()
        if placeholder[0] == "%%":
            parts.append("%")
            continue
        key = placeholder["name"] or next(positions)
        if key not in found.values:
            raise InputError(f"params has no value for {placeholder[0]}")
        is_operand = found.text[copied : copied + 2].strip()[:1] in ("+", "-", "*", "/")
        is_compared = bool(_COMPARED.search(parts[-2][-12:] + parts[-1][-12:])) and not is_operand
        parts.append(write(key, found.values[key]) + _cast(found.values[key], is_compared))
    return "".join(parts) + found.text[copied:]


def _cast(value: object, is_compared: bool) -> str:
    if isinstance(value, datetime.datetime):
        return "::timestamptz" if value.tzinfo else "::timestamp"
    if isinstance(value, int) and (abs(value) >> 31 or not (is_compared or isinstance(value, bool))):
        return "::numeric" if abs(value) >> 63 else "::int8" if abs(value) >> 31 else "::int4"
    if comes_from(value, "psycopg", "psycopg2") and type(value).__name__ in ("Json", "Jsonb"):
        return f"::{type(value).__name__.lower()}"
    name = next((name for kind, name in _CASTS.items() if isinstance(value, kind)), None)
    return f"::{name}" if name and not (name == "bool" and is_compared) else ""


def _quoted(text: str | None) -> str:
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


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
    if isinstance(value, enum.Enum):
        return as_text(value.value) if isinstance(value, str | int) else value.name
    if isinstance(value, int):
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
