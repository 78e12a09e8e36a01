"""Looking after forks."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from afs import _afs
from afs._record import Record, StrPath, load
from afs._report import Reportable
from afs._target import TargetOptions, target

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ForkInfo(Record):
    """A fork that AFS made."""

    id: str
    method: str
    state: str
    created_at: str | None
    bytes: int | None


class ForkList(Record):
    """The forks that were found, or those that were removed."""

    forks: list[ForkInfo]

    _nested: ClassVar = {"forks": ForkInfo}


class PitrValidation(Reportable):
    """Whether a provider can fork a database as it was. Whatever was not shown to work is false."""

    fork_create_duration_ms: int | None
    fork_create_under_10s: bool
    pitr_timestamp: str | None
    rollback_ok: bool
    cleanup_ok: bool
    error: str


def list_forks(db: StrPath | None = None, **options: "Unpack[TargetOptions]") -> ForkList:
    """The forks that AFS can prove it made, each `in_use` or `abandoned`."""
    return load(ForkList, _afs.list_forks(target(db, options)))


def clean_forks(db: StrPath | None = None, **options: "Unpack[TargetOptions]") -> ForkList:
    """Removes the forks that killed runs left behind."""
    return load(ForkList, _afs.clean_forks(target(db, options)))


def validate_pitr(
    db: StrPath | None = None,
    *,
    progress: Callable[[str], object] | None = None,
    **options: "Unpack[TargetOptions]",
) -> PitrValidation:
    """Checks point-in-time forks on Tiger Cloud, with two forks and two empty tables that it removes again.

    A failed check is a result with an `error`, and raises nothing.
    """
    return load(PitrValidation, _afs.validate_pitr(target(db, options), progress))
