"""The options that every function on a database shares."""

import datetime
import json
import os
from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

from afs import _afs
from afs._errors import InputError
from afs._record import StrPath, dump

Duration = float | str | datetime.timedelta
"""Seconds, or text such as `2m`."""


class TargetOptions(TypedDict, total=False):
    """How to fork the database, and who runs the statements. Each is the command line's flag of that name."""

    fork: Literal["template", "copy", "existing", "command", "tiger"] | None
    fork_server: str | None
    fork_db: str | None
    fork_create: str | None
    fork_delete: str | None
    fork_from: str | None
    fork_timeout: Duration | None
    size_limit: int | str | None
    """The most that a snapshot's tables may take: bytes, or text such as `500MB`."""
    yes: bool
    """Allows a copy to move rows from another machine, or through a tunnel, pooler or container."""
    role: str | None
    settings: Mapping[str, object] | None
    """What the application runs under, as `--set` gives it."""
    state_dir: StrPath | None
    """In place of `.afs` in the working folder."""


def target(db: StrPath | None, options: TargetOptions) -> dict[str, object]:
    """The options as the native module reads them."""
    if unknown := sorted(options.keys() - TargetOptions.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    if not isinstance(db, str | os.PathLike | None):
        # The object itself is not shown: it may hold a password.
        raise InputError(
            f"db must be a URL or a key=value string, or a file's path, not a {type(db).__name__}"
        )
    _afs.check_size(options)
    settings = options.get("settings") or {}
    return {
        **options,
        "db": path(db),
        "fork_timeout": duration(options.get("fork_timeout")),
        "size_limit": None if (limit := options.get("size_limit")) is None else str(limit),
        "settings": {name.lower(): _as_text(value) for name, value in settings.items()},
        "state_dir": path(options.get("state_dir")),
    }


def path(value: StrPath | None) -> str | None:
    return None if value is None else os.fspath(value)


def duration(value: Duration | None) -> str | None:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    return None if value is None else str(value)


def parameters(values: Iterable[object] | None) -> list[str | None]:
    """The values of `$1`, `$2` and so on, as the server reads them."""
    _afs.check_size(values)
    if isinstance(values, str | bytes | Mapping):
        raise InputError("params must be a list, with one value for each of $1, $2 and so on")
    return [None if value is None else _as_text(value) for value in (() if values is None else values)]


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if isinstance(value, Mapping):
        return dump(value)
    if isinstance(value, datetime.timedelta):
        return f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
    if isinstance(value, list | tuple):
        return "{" + ",".join(map(_array_item, value)) + "}"
    return str(value)


def _array_item(value: object) -> str:
    if value is None:
        return "NULL"
    text = _as_text(value)
    return (
        text
        if isinstance(value, list | tuple)
        else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
    )
