"""Applying a result to the live database, and taking it back."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

from afs import _afs
from afs._connections import Db
from afs._errors import InputError
from afs._files import document
from afs._progress import Listener
from afs._record import Record, StrPath, listed, load
from afs._report import Reportable
from afs._target import Duration, duration, target
from afs._typing import Unpack

_FLAGS = ("yes", "dry_run", "allow_other_database", "allow_blocking", "allow_definitions")
_TIMES = ("wait", "deadline", "lock_timeout", "statement_timeout")


class ApplyOptions(TypedDict, total=False):
    """Each is the command line's flag of that name."""

    yes: bool
    """Without it, the change is only planned."""
    only: Iterable[int]
    """Of measured recommendations, those with these numbers, which count from 1."""
    dry_run: bool
    allow_other_database: bool
    allow_blocking: bool
    allow_definitions: bool
    wait: Duration | None
    deadline: Duration | None
    lock_timeout: Duration | None
    statement_timeout: Duration | None
    replicas: str | Iterable[str] | None
    """The URLs of standbys whose scans count before an index is dropped."""
    state_dir: StrPath | None
    """Where the journal is kept, in place of `.afs` in the working folder."""
    progress: Listener | None
    """Called with a few words at each step, and after a success with the name of each event."""


class Applied(Reportable):
    """Where a change stands."""

    format_version: int
    command: str
    run_id: str
    database: Record
    status: Literal["applied", "rolled_back", "planned"]
    reason: str | None
    steps: list[Record]
    handover: list[Record]
    validation: list[Record]
    pitr_timestamp: str | None
    journal: str | None
    warnings: list[str]
    events: list[str]

    def __repr__(self) -> str:
        return f"<Applied {self.run_id}: {self.status}>"


def apply(
    result: Mapping[str, object] | StrPath, db: Db | None = None, **options: Unpack[ApplyOptions]
) -> Applied:
    """Makes a result's changes without stopping the application, and checks them.

    A change that fails, or makes the statement slower, is taken back: the status is then `rolled_back`, with a
    `reason`. After an exception or a crash, the same call resumes.

    Args:
        result: What `optimize`, `tune` or a measured `recommend` returned, or the file that it saved.
        db: As for `optimize`.
        options: `yes=True` to go ahead, and the rest of `ApplyOptions`.
    """
    return _run(result, db, options, undo=False)


def rollback(
    result: Mapping[str, object] | StrPath, db: Db | None = None, **options: Unpack[ApplyOptions]
) -> Applied:
    """Takes back what `apply` made of this result, and nothing else. The arguments are those of `apply`."""
    return _run(result, db, options, undo=True)


def _run(result: object, db: Db | None, options: ApplyOptions, *, undo: bool) -> Applied:
    if unknown := sorted(options.keys() - ApplyOptions.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    given: dict[str, object] = dict(options)
    # Text such as "no" is true to Python, and must not pass for consent.
    if unclear := [flag for flag in _FLAGS if not isinstance(given.get(flag, False), bool)]:
        raise InputError(f"{unclear[0]} must be True or False")
    times = [
        options.get("wait"),
        options.get("deadline"),
        options.get("lock_timeout"),
        options.get("statement_timeout"),
    ]
    request = {
        "undo": undo,
        "only": list(options.get("only", ())),
        "result": document(result, "the result"),
        "target": {
            **target(db, {"state_dir": options.get("state_dir")}),
            "replicas": listed(options.get("replicas")),
        },
        **{flag: given.get(flag, False) for flag in _FLAGS},
        **dict(zip(_TIMES, map(duration, times), strict=True)),
    }
    return load(Applied, _afs.apply(request, options.get("progress")))
