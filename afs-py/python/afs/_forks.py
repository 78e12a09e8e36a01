"""Looking after forks."""

from typing import ClassVar

from afs import _afs
from afs._connections import Db
from afs._progress import Listener
from afs._record import Record, Typed, load
from afs._report import Reportable
from afs._target import TargetOptions, target
from afs._typing import Unpack


class ForkInfo(Typed):
    """A fork that AFS made."""

    id: str
    method: str
    state: str
    created_at: str | None
    bytes: int | None
    reason: str
    warnings: list[str]
    synthetic: Record | None


class ForkList(Typed):
    """The forks that were found, or those that were removed."""

    forks: list[ForkInfo]
    format_version: int
    command: str

    _nested: ClassVar = {"forks": ForkInfo}


class PitrValidation(Reportable):
    """Whether a provider can fork a database as it was. Whatever was not shown to work is false."""

    fork_create_duration_ms: int | None
    fork_create_under_10s: bool
    pitr_timestamp: str | None
    rollback_ok: bool
    cleanup_ok: bool
    error: str
    format_version: int
    command: str


def list_forks(db: Db | None = None, **options: Unpack[TargetOptions]) -> ForkList:
    """The forks that AFS can prove it made, each `in_use` or `abandoned`."""
    return load(ForkList, _afs.list_forks(target(db, options)))


def clean_forks(db: Db | None = None, **options: Unpack[TargetOptions]) -> ForkList:
    """Removes the forks that killed runs left behind."""
    return load(ForkList, _afs.clean_forks(target(db, options)))


def validate_pitr(
    db: Db | None = None,
    *,
    progress: Listener | None = None,
    **options: Unpack[TargetOptions],
) -> PitrValidation:
    """Checks point-in-time forks on Tiger Cloud, with two forks and two empty tables that it removes again.

    A failed check is a result with an `error`, and raises nothing.
    """
    return load(PitrValidation, _afs.validate_pitr(target(db, options), progress))
