"""What a replay of the blackboard found."""

from typing import ClassVar

from afs import _html
from afs._record import Record


class ReplayedAttempt(Record):
    """One stored attempt. It has either `found` or `skipped`."""

    attempt_id: str | None
    query: str | None
    worker_id: int | None
    recorded: Record
    """Its `status` and `speedup` before the replay."""
    found: Record | None
    """Its `status`, `speedup`, `speedup_type`, `interval`, `verdict`, `reason` and `data` now."""
    resumed: bool
    skipped: str | None

    _nested: ClassVar = dict.fromkeys(["recorded", "found"], Record)


class Replay(Record):
    """Stored attempts, as they were recorded and as they measure now."""

    run_id: str
    database: Record
    summary: Record
    attempts: list[ReplayedAttempt]
    warnings: list[str]

    _nested: ClassVar = {"database": Record, "summary": Record, "attempts": ReplayedAttempt}

    def _repr_html_(self) -> str:
        summary = self.summary
        statuses = sorted({status for counts in summary.statuses.values() for status in counts})
        rows = [
            [recorded, *(counts.get(status, 0) for status in statuses)]
            for recorded, counts in summary.statuses.items()
        ]
        headline = (
            f"Replayed {summary.replayed} of {len(self.attempts)} attempts."
            f" {summary.gains_that_held} of {summary.recorded_gains} recorded gains held."
        )
        table = _html.table(["recorded", *statuses], rows)
        return "".join([_html.text(headline), table, *map(_html.text, self.warnings)])
