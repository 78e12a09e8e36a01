"""What a replay of the blackboard found."""

from typing import ClassVar

from afs._record import Record, Typed
from afs._report import Reportable


class ReplayedAttempt(Typed):
    """One stored attempt. It has either `found` or `skipped`."""

    attempt_id: str | None
    query_id: str | None
    worker_id: int | None
    recorded: Record
    """Its `status` and `speedup` before the replay."""
    found: Record | None
    """Its `status`, `speedup`, `speedup_type`, `interval`, `verdict`, `reason` and `data` now."""
    resumed: bool
    skipped: str | None

    _nested: ClassVar = dict.fromkeys(["recorded", "found"], Record)


class Replay(Reportable):
    """Stored attempts, as they were recorded and as they measure now."""

    run_id: str
    database: Record
    summary: Record
    attempts: list[ReplayedAttempt]
    warnings: list[str]
    format_version: int
    command: str
    elapsed_ms: float

    _nested: ClassVar = {"database": Record, "summary": Record, "attempts": ReplayedAttempt}

    def __repr__(self) -> str:
        # A notebook saves this beside the report, and a reason may quote a row.
        return f"<Replay {self.run_id}: {len(self.attempts)} attempts>"
