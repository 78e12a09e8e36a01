"""Arguments that may be given as files."""

import os
from pathlib import Path

from afs._errors import InputError
from afs._record import StrPath, dump

JSON_LIMIT_MB = 128
SQL_LIMIT_MB = 8


def document(value: object, what: str, limit_mb: int = JSON_LIMIT_MB) -> str:
    """The JSON of an object, or of the file that it names."""
    return _read(value, what, limit_mb) if isinstance(value, str | os.PathLike) else dump(value)


def sql_text(value: str | os.PathLike[str], what: str) -> str:
    """SQL as it is given, or from the file of a path object."""
    if isinstance(value, os.PathLike):
        return _read(value, what, SQL_LIMIT_MB)
    if not isinstance(value, str):
        raise InputError(f"{what} must be text or a Path, not a {type(value).__name__}")
    if len(value) < 256 and value.endswith(".sql") and len(value.split()) == 1:
        raise InputError(f"{what} is taken as SQL text; to read a file, give Path({value!r})")
    return value


def _read(file: StrPath, what: str, limit_mb: int) -> str:
    limit = limit_mb << 20
    try:
        with Path(file).expanduser().open("rb") as source:
            # A pipe has no size, so the read has a limit too.
            if os.fstat(source.fileno()).st_size <= limit and len(data := source.read(limit + 1)) <= limit:
                return data.decode("utf-8-sig")
    except (OSError, ValueError, RuntimeError) as cause:
        raise InputError(f"cannot read {what} from a file: {cause}") from cause
    raise InputError(f"cannot read {what}: {os.fspath(file)} is over the limit of {limit_mb} MB")
