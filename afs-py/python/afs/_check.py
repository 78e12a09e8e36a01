"""Checking a migration, a setting or an upgrade against the workload."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar

from afs import _afs
from afs._connections import Db, source
from afs._errors import InputError
from afs._files import sql_text
from afs._ideas import Trial
from afs._progress import Listener
from afs._record import Record, StrPath, Typed, listed, load
from afs._report import Reportable, report
from afs._statements import parameters
from afs._target import Duration, TargetOptions, duration, path, target
from afs._tune import WorkloadChoice, is_sql, sources
from afs._typing import Unpack


class Step(Typed):
    """One statement of a migration, with what it took and locked."""

    sql: str
    file: str
    line: int
    ms: float
    blocks: str
    locks: list[Record]
    scanned: list[Record]
    rewritten: list[Record]
    waiting: list[str]
    online: list[str]
    advice: str | None
    changed: list[Record]


class CheckedStatement(Typed):
    """One statement of the workload, before and after the change."""

    id: str
    sql: str
    status: str
    reason: str | None
    error: str | None
    accepted: bool
    tolerated: bool
    before_ms: float | None
    after_ms: float | None
    write: Record | None
    plan_before: Record | None
    plan_after: Record | None
    cure: Trial | None
    notes: list[str]
    application: Record
    calls: float
    source_ms: float | None
    fidelity: Record | None
    cut_off: bool
    pages_before: float | None
    pages_after: float | None
    parameter_sets: list[Record]

    _nested: ClassVar = {"cure": Trial}


class Check(Reportable):
    """What a change does to a workload, and the evidence. It is true only where the change is safe."""

    run_id: str
    verdict: str
    steps: list[Step]
    statements: list[CheckedStatement]
    inconclusive: list[str]
    warnings: list[str]
    saved_to: str | None
    format_version: int
    command: str
    started_at: str
    elapsed_ms: float
    database: Record
    against: Record | None
    settings: Record
    fork: Record | None
    allow_blocking: bool
    ignored: Record

    _nested: ClassVar = {"steps": Step, "statements": CheckedStatement}

    def to_junit(self, output: StrPath | None = None, *, redact: bool = False) -> str:
        """JUnit XML, with a test for each step and each statement."""
        return report(self, output, format="junit", redact=redact)

    def __bool__(self) -> bool:
        return self.verdict == "safe"

    def __repr__(self) -> str:
        return f"<Check {self.run_id}: {self.verdict}>"


def check(
    migration: StrPath | Iterable[StrPath] | None = None,
    db: Db | None = None,
    *,
    workload: WorkloadChoice = None,
    with_settings: Mapping[str, object] | None = None,
    against: Db | None = None,
    upgrade_to: int | StrPath | None = None,
    single_transaction: bool = False,
    allow_blocking: bool = False,
    accept: str | Iterable[str] | None = None,
    time_budget: Duration | None = None,
    statement_timeout: Duration | None = None,
    blackboard: StrPath | bool | None = True,
    benchmark: str | None = None,
    progress: Listener | None = None,
    **options: Unpack[TargetOptions],
) -> Check:
    """Makes a change on a fork, and says what it slows, breaks or blocks.

    Args:
        migration: SQL text, the path of a file, or a list of those, which run in order as in psql.
        db: As for `optimize`.
        workload: The application's statements, as for `tune`. By default `pg_stat_statements`.
        with_settings: Settings to compare with today's. The option `settings` holds on both sides.
        against: The URL of another database that holds the same rows.
        upgrade_to: A newer PostgreSQL on this machine: its major version, or the folder of its programs.
        single_transaction: Run each file in a transaction, as Prisma, Flyway, goose and dbmate do.
        allow_blocking: Let steps block reads or writes.
        accept: The ids of the statements that are meant to change.
        time_budget: How long the workload may be measured for; 10 minutes by default.
        statement_timeout: When to cut off one run of a statement of the workload.
        blackboard: A `Blackboard` or its folder, or False to record nothing.
        benchmark: The name that the findings are filed under; by default the database's.
        progress: Called with a few words at each step; `print` will do.
        options: `fork`, `role`, `settings` and the rest of `TargetOptions`.
    """
    if isinstance(against, str) and not against.strip():
        raise InputError("against is empty")
    items = [migration] if isinstance(migration, str | os.PathLike) else list(migration or [])
    settings = with_settings or {}
    request = {
        "migrations": [_named(item, number) for number, item in enumerate(items, 1)],
        "single_transaction": single_transaction,
        "with_settings": dict(zip(settings, parameters(settings.values()), strict=True)),
        "against": source(against, "against").address,
        "upgrade_to": None if upgrade_to is None else str(upgrade_to),
        "workload": sources(workload, db),
        "allow_blocking": allow_blocking,
        "accept": listed(accept),
        "target": target(db, options),
        "time_budget": duration(time_budget),
        "statement_timeout": duration(statement_timeout),
        "remember": blackboard is not False,
        "blackboard": None if isinstance(blackboard, bool) else path(blackboard),
        "benchmark": benchmark,
    }
    return load(Check, _afs.check(request, progress))


def _named(item: StrPath, number: int) -> tuple[str, str]:
    if isinstance(item, str) and (is_sql(item) or not item.strip()):
        return f"sql{number}", item
    return os.fspath(item), sql_text(Path(item), "the migration")
