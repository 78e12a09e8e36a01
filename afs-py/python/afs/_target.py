"""The options that every function on a database shares."""

import datetime
import os
from collections.abc import Mapping
from typing import Literal, TypedDict

from afs import _afs
from afs._connections import Db, Source, source
from afs._record import StrPath
from afs._statements import as_text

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


def target(db: Db | Source | None, options: TargetOptions) -> dict[str, object]:
    """The options as the native module reads them."""
    if unknown := sorted(options.keys() - TargetOptions.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    _afs.check_size(options)
    found = source(db)
    settings = {**found.settings, **(options.get("settings") or {})}
    return {
        **options,
        "db": found.address,
        "role": options.get("role") or found.role,
        "fork_timeout": duration(options.get("fork_timeout")),
        "size_limit": None if (limit := options.get("size_limit")) is None else str(limit),
        "settings": {name.lower(): as_text(value) for name, value in settings.items()},
        "state_dir": path(options.get("state_dir")),
    }


def path(value: StrPath | None) -> str | None:
    return None if value is None else os.fspath(value)


def duration(value: Duration | None) -> str | None:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    return None if value is None else str(value)
