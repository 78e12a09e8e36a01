"""Making a whole workload faster."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, cast

from afs import _afs
from afs._connections import Db
from afs._errors import InputError
from afs._ideas import ProposerChoice, TunedStatement, given, memory, over_json
from afs._models import ModelChoice, Prompt, squad
from afs._progress import Listener
from afs._record import Record, StrPath, listed, load
from afs._report import Reportable
from afs._statements import Sql, is_object, parameters, script
from afs._target import Duration, TargetOptions, duration, target
from afs._typing import Unpack


class Tuning(Reportable):
    """What to change for a workload, and the evidence."""

    run_id: str
    objective: str
    speedup: float | None
    setup_speedup: float | None
    measured_share: float | None
    bytes: int
    setup: list[str]
    undo: list[str]
    guessed: bool
    advice: list[Record]
    shared_settings: list[Record] | None
    storage_curve: list[Record]
    statements: list[TunedStatement]
    ignored: dict[str, int]
    needless_indexes: list[Record]
    freed_bytes: int
    counters: list[Record]
    inconclusive: list[str]
    warnings: list[str]
    model_use: list[Record] | None
    prompts: list[Prompt] | None
    saved_to: str | None
    format_version: int
    command: str
    started_at: str
    elapsed_ms: float
    database: Record
    table_digests: Record
    fork: Record | None
    total_time_speedup: float | None
    geometric_mean_speedup: float | None
    storage_budget_bytes: int | None
    changes: list[Record]
    search: Record

    _nested: ClassVar = {"statements": TunedStatement, "prompts": Prompt}

    def __repr__(self) -> str:
        return f"<Tuning {self.run_id}: {len(self.advice)} changes, {len(self.statements)} statements>"


WorkloadChoice = Sql | Iterable[Sql] | Mapping[str, Sql] | None


def tune(
    workload: WorkloadChoice = None,
    db: Db | None = None,
    *,
    kinds: str | Iterable[str] = "light",
    storage_budget: int | str | None = None,
    time_budget: Duration | None = None,
    statement_timeout: Duration | None = None,
    objective: str | None = None,
    top: int | None = None,
    params: Mapping[str, Iterable[Iterable[object]]] | None = None,
    only_these_values: bool = False,
    replicas: str | Iterable[str] | None = None,
    proposals: Iterable[object] = (),
    proposers: Iterable[ProposerChoice] = (),
    models: ModelChoice | Iterable[ModelChoice] = (),
    max_tokens: int | None = None,
    max_forks: int = 1,
    blackboard: StrPath | bool | None = True,
    benchmark: str | None = None,
    progress: Listener | None = None,
    **options: Unpack[TargetOptions],
) -> Tuning:
    """Chooses the changes that help a workload most and slow nothing. Every trial runs on a fork.

    Args:
        workload: A statement as for `optimize`, the path of a file, folder, server log or export, a list of those, or a dict of
            SQL by name. By default the database's `pg_stat_statements`.
        db: As for `optimize`.
        kinds: What to try, such as `["index", "settings"]`. With `"drop_index"`, needless indexes are dropped.
        storage_budget: The most that the changes may take together: bytes, or text such as `"100MB"`.
        time_budget: How long the run may take; 10 minutes by default.
        statement_timeout: When to cut off one run of a statement.
        objective: `"total_time"` or `"geometric_mean"`; by default the first where calls are known.
        top: Measure only this many statements, the costliest.
        params: Sets of values by statement id, in place of logged or drawn ones.
        only_these_values: The statements never run with other values, so judge advice on theirs alone.
        replicas: The URLs of standbys whose scans count before an index is dropped.
        proposals: Your own ideas, as for `optimize`. One with a `query` names its `statement` by id.
        proposers, models, max_tokens: As for `optimize`. They are asked about the statements that are still
            slow halfway through the search.
        max_forks: Spread the trials of rewrites and settings over this many forks, where each has a machine
            of its own.
        blackboard, benchmark: As for `optimize`. The search starts from the advice of the last run there.
        progress: Called with a few words at each step; `print` will do.
        options: `fork`, `role`, `settings` and the rest of `TargetOptions`.
    """
    request = {
        "workload": sources(workload, db),
        "only_these_values": only_these_values,
        "target": {**target(db, options), "replicas": listed(replicas)},
        "params": {name: [*map(parameters, sets)] for name, sets in (params or {}).items()},
        "kinds": ",".join(listed(kinds)) or "none",
        "objective": objective,
        "storage_budget": None if storage_budget is None else str(storage_budget),
        "time_budget": duration(time_budget),
        "statement_timeout": duration(statement_timeout),
        "top": top,
        "proposals": given(proposals),
        "max_forks": max_forks,
        "memory": memory(blackboard, benchmark),
    }
    return load(Tuning, _afs.tune(request, over_json(proposers), squad(models, max_tokens), progress))


def is_sql(text: str) -> bool:
    """A string is SQL if it has white space and names no file."""
    return len(text.split()) > 1 and not os.path.exists(text)


def sources(workload: WorkloadChoice, db: object) -> dict[str, object]:
    """The paths, and the named texts."""
    _afs.check_size(workload)
    if workload is None:
        return {"paths": [], "texts": []}
    paths: list[str] = []
    texts: list[tuple[str, str]] = []
    if isinstance(workload, Mapping):
        texts = [(str(name), script(sql, str(name), db)) for name, sql in workload.items()]
    else:
        # To walk a queryset would run it.
        is_one = isinstance(workload, str) or is_object(workload) or not isinstance(workload, Iterable)
        for item in cast("Iterable[Any]", [workload] if is_one else workload):
            if is_object(item) or (isinstance(item, str) and is_sql(item)):
                texts.append((f"sql{len(texts) + 1}", script(item, "a statement", db)))
            else:
                paths.append(os.fspath(item))
    if not paths and not texts:
        raise InputError("the workload is empty; leave it out to read pg_stat_statements")
    return {"paths": paths, "texts": texts}
