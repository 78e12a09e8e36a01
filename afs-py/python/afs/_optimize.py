"""Making one statement faster."""

from collections.abc import Iterable
from typing import ClassVar

from afs import _afs
from afs._connections import Db, database_of
from afs._decide import ScorerChoice, Weights, scoring
from afs._ideas import ProposerChoice, Trial, given, memory, over_json
from afs._models import ModelChoice, Prompt, squad
from afs._progress import Listener
from afs._record import Record, StrPath, listed, load
from afs._report import Reportable
from afs._statements import Params, Sql, statement
from afs._target import Duration, TargetOptions, duration, target
from afs._tune import WorkloadChoice, sources
from afs._typing import Unpack


class Optimization(Reportable):
    """Everything that one run tried, found and decided."""

    run_id: str
    database: Record
    statement: Record
    fork: Record | None
    baseline: Record
    from_log: bool | None
    inner: list[Record] | None
    winner: Trial | None
    suggestions: list[Trial] | None
    proposals: list[Trial]
    rationale: str
    inconclusive: list[str]
    warnings: list[str]
    model_use: list[Record]
    prompts: list[Prompt]
    saved_to: str | None
    format_version: int
    command: str
    started_at: str
    elapsed_ms: float
    parameter_sets: list[Record]
    application: Record
    table_digests: Record
    weights: Record

    _nested: ClassVar = {"winner": Trial, "suggestions": Trial, "proposals": Trial, "prompts": Prompt}

    def __repr__(self) -> str:
        # A notebook saves this beside the report, so it must hold no value either.
        winner = self.winner.id if self.winner else None
        return f"<Optimization {self.run_id}: winner={winner!r}, {len(self.proposals)} proposals>"


def optimize(
    sql: Sql,
    db: Db | None = None,
    *,
    params: Params | None = None,
    only_these_values: bool = False,
    workload: WorkloadChoice = None,
    kinds: str | Iterable[str] = "light",
    proposals: Iterable[object] = (),
    proposers: Iterable[ProposerChoice] = (),
    models: ModelChoice | Iterable[ModelChoice] = (),
    max_tokens: int | None = None,
    show_prompt: bool = False,
    weights: Weights | None = None,
    scorer: ScorerChoice | None = None,
    storage_budget: int | str | None = None,
    time_budget: Duration | None = None,
    statement_timeout: Duration | None = None,
    estimate_only: bool = False,
    max_forks: int = 1,
    blackboard: StrPath | bool | None = True,
    benchmark: str | None = None,
    query_name: str | None = None,
    progress: Listener | None = None,
    **options: Unpack[TargetOptions],
) -> Optimization:
    """Looks for a way to make one statement faster. The database is only read: every trial runs on a fork.

    Args:
        sql: The statement's text, a `Path` to its file, a SQLAlchemy statement, a Django queryset or a `psycopg.sql.SQL`.
        db: A libpq URL or key=value string, a DuckDB file, a psycopg or Django connection, or a SQLAlchemy engine
            or URL. By default a queryset's own, then `DATABASE_URL`, then the `PG*` variables.
        params: The values of `$1`, `$2` and so on, or a dict of those of named placeholders.
        only_these_values: The statement never runs with other values, so judge advice on these alone.
        workload: The application's other statements, which the winner must not harm, as for `tune`. By default
            the database's `pg_stat_statements`.
        kinds: What the built-in proposers try, such as `["index", "settings"]`, `"all"` or `"none"`.
        proposals: Your own ideas: dicts or dataclasses with `setup`, `query` and `settings`, or JSON files.
        proposers: Your own sources of ideas; see `Proposer`.
        models: Language models that also propose: names, `Model`s, or functions from a `Prompt` to text.
        max_tokens: The most tokens, in and out, that the models may use; 200,000 by default.
        show_prompt: Try nothing and ask no model; the result holds the first round's `prompts`.
        weights, scorer, storage_budget: As for `decide`.
        time_budget: How long the run may take; 60 s by default.
        statement_timeout: When to cut off one run of the statement.
        estimate_only: Make no fork, and list the candidates without measuring them.
        max_forks: Spread trials over this many forks, where each has a machine of its own.
        blackboard: A `Blackboard` or its folder, or False to read and record nothing. Entries hold the SQL
            with its literals.
        benchmark: What to file the trials under; by default the database's name.
        query_name: The entries' `id`; by default the statement's fingerprint.
        progress: Called with a few words at each step; `print` will do.
        options: `fork`, `role`, `settings` and the rest of `TargetOptions`.
    """
    text, values = statement(sql, params, "the statement", db)
    request = {
        "sql": text,
        "target": target(database_of(sql) if db is None else db, options),
        "params": values,
        "only_these_values": only_these_values,
        "workload": sources(workload, db),
        "kinds": ",".join(listed(kinds)) or "none",
        "proposals": given(proposals),
        "time_budget": duration(time_budget),
        "statement_timeout": duration(statement_timeout),
        "estimate_only": estimate_only,
        "show_prompt": show_prompt,
        "max_forks": max_forks,
        "memory": memory(blackboard, benchmark),
        "query_name": query_name,
    }
    theirs = over_json(proposers)
    asked = squad(() if show_prompt else models, max_tokens)
    return load(
        Optimization,
        _afs.optimize(request, scoring(weights, scorer, storage_budget), theirs, asked, progress),
    )
