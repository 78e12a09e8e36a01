"""Results as objects, and the caller's objects as JSON."""

import dataclasses
import datetime
import decimal
import enum
import json
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from afs import _afs, _html
from afs._errors import InputError

R = TypeVar("R", bound="_Fields")
StrPath = str | os.PathLike[str]


class _Fields(dict[str, Any]):
    """A JSON object whose fields are also attributes.

    It is a dict, so it can be compared, pickled, given to `json.dumps` or put in a data frame.
    """

    _nested: ClassVar[Mapping[str, type["_Fields"]]] = {}
    """The class of each field that holds a record, or a list of them."""

    def __init__(self, fields: Mapping[str, Any] | Iterable[tuple[str, Any]] = (), /, **named: Any) -> None:
        super().__init__(fields, **named)
        for name, kind in self._nested.items():
            value = self.get(name)
            if isinstance(value, dict):
                self[name] = kind(value)
            elif isinstance(value, list):
                self[name] = [kind(item) if isinstance(item, dict) else item for item in value]

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in self:
                return self[name]
            if name in type(self).__annotations__ and not name.startswith("_"):
                return None
            raise AttributeError(f"{type(self).__name__} has no field {name!r}", name=name, obj=self)

        def __setattr__(self, name, value):
            self[name] = value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def to_dict(self) -> dict[str, Any]:
        """A deep copy made of plain dicts and lists."""
        plain: dict[str, Any] = json.loads(self.to_json())
        return plain

    def to_json(self) -> str:
        """The JSON that the command line prints."""
        return dump(self)

    def _repr_html_(self) -> str:
        return _html.fields(self)


class Record(_Fields):
    """A JSON object whose fields are also attributes. A type checker allows any."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        def __setattr__(self, name: str, value: Any) -> None: ...


# The base of records that declare their fields as annotations, so that a type checker allows no others. A declared
# field that the JSON lacks reads as None.
if TYPE_CHECKING:
    Typed = _Fields
else:
    Typed = Record


def _record(fields: dict[str, Any]) -> Record:
    # This runs for every object of a blackboard, and a plain record needs nothing of `__init__`.
    record = dict.__new__(Record)
    record.update(fields)
    return record


def parse(text: str) -> Any:
    """JSON, with each object as a `Record`."""
    return json.loads(text, object_hook=_record)


def load(kind: type[R], text: str) -> R:
    """A result of the native module."""
    return kind(parse(text))


def dump(value: object) -> str:
    """JSON of dicts, dataclasses, and the values that analysis code puts in them."""
    _afs.check_size(value)
    try:
        return json.dumps(value, default=_simplify)
    except (TypeError, ValueError, RecursionError) as cause:
        raise InputError(f"cannot be written as JSON: {cause}") from cause


def plain(value: object) -> Any:
    """As `dump`, but as dicts and lists."""
    return json.loads(dump(value))


def listed(values: str | Iterable[str] | None) -> list[str]:
    """One text or several, as a list."""
    return [values] if isinstance(values, str) else list(values or ())


def comes_from(value: object, *packages: str) -> bool:
    """Whether its class, or a base of that, is from one of these."""
    prefixes = tuple(f"{package}." for package in packages)
    return any(f"{kind.__module__}.".startswith(prefixes) for kind in type(value).__mro__)


def _simplify(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # NumPy's numbers and arrays, and Pydantic's models.
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {type(value).__name__} is not a dict, a dataclass or a JSON value")
