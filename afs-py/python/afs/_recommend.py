"""Schema recommendations from a workload, whole or a stage at a time."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from afs import _afs
from afs._connections import Db, source
from afs._errors import InputError
from afs._files import document
from afs._ideas import memory
from afs._models import ModelChoice, Prompt, squad
from afs._progress import Listener
from afs._recommendation import (
    CostAnalysis,
    Costs,
    Detection,
    PrioritizedRecommendation,
    RecommendationResult,
)
from afs._record import Record, StrPath, dump, load, parse, plain
from afs._target import TargetOptions, target
from afs._typing import Unpack


def recommend(
    input: object = None,
    *,
    db: Db | None = None,
    schema: object = None,
    workload: object = None,
    engine: str | None = None,
    snapshot_duration_hours: float | None = None,
    constraints: object = None,
    thresholds: object = None,
    models: ModelChoice | Iterable[ModelChoice] = (),
    max_tokens: int | None = None,
    measure: bool | Literal["all"] = False,
    rewritten: Mapping[str, Mapping[str, str]] | None = None,
    blackboard: StrPath | bool | None = True,
    benchmark: str | None = None,
    progress: Listener | None = None,
    **options: Unpack[TargetOptions],
) -> RecommendationResult:
    """Finds patterns in how a workload uses its schema, and recommends changes.

    Args:
        input: A JSON file's path, or a dict or dataclass with `schema` and `workload`.
        db: A PostgreSQL database to read instead. With no source at all, `DATABASE_URL` and `PG*` apply.
        schema: With `workload`, in place of `input`: an object with `tables`, or the tables.
        workload: An object with `queries`, or the queries.
        engine: `oracle` or `postgresql`, where the input does not say.
        snapshot_duration_hours: How long the executions were counted for.
        constraints: A dict or dataclass of limits on a change, such as `max_storage_overhead_percentage`.
        thresholds: The same for the detectors, such as `lob_inline_limit_bytes`.
        models, max_tokens: As for `optimize`. The first model that answers adds commentary, and no figure.
        measure: Try each recommendation on a fork of `db`, and with `"all"` the rejected changes too.
            `afs.apply` and `afs.emit` take a measured result.
        rewritten: For measuring, your own statements in place of those that AFS writes, by change id and query id.
        blackboard, benchmark: As for `optimize`. Measurements go there, and correct later estimates.
        progress: Called with a few words at each step of measuring.
        options: For measuring, `fork`, `role`, `settings` and the rest of `TargetOptions`.
    """
    in_parts = schema is not None or workload is not None
    if measure and (input is not None or in_parts):
        raise InputError("measure needs a database, and takes no other input")
    if not measure and (unused := [*(options.keys() - {"state_dir"}), *(["rewritten"] if rewritten else [])]):
        raise InputError(f"{unused[0]} is not an option, or is one only with measure=True")
    if (input is not None) + (db is not None) + in_parts > 1 or (schema is None) != (workload is None):
        raise InputError("give one of: an input, db, or both schema and workload")
    if in_parts:
        input = {"schema": _holding("tables", schema), "workload": _holding("queries", workload)}
    text = _afs.collect_workload(source(db).address) if input is None else document(input, "the input")
    text = _with_fields(text, engine=engine, snapshot_duration_hours=snapshot_duration_hours)
    where, remembering = target(db, options), memory(blackboard, benchmark)
    experience = parse(_afs.recall_experience(where, remembering))
    result = _afs.recommend(text, _options(thresholds, constraints, experience))
    if measure:
        trying = {
            "target": where,
            "memory": remembering,
            "rewritten": dump(rewritten or {}),
            "with_rejected": measure == "all",
        }
        result = _afs.measure_recommendations(text, result, trying, progress)
    return load(RecommendationResult, _afs.comment(result, squad(models, max_tokens)) if models else result)


def synthesis_prompt(result: RecommendationResult) -> Prompt:
    """What `recommend` sends a model about this result. Nothing is sent."""
    return load(Prompt, _afs.synthesis_prompt(dump(result)))


def collect_workload(db: Db | None = None) -> Record:
    """Reads a PostgreSQL database's schema and `pg_stat_statements`, as an input for `recommend`."""
    return load(Record, _afs.collect_workload(source(db).address))


def detect_patterns(
    input: object, *, thresholds: object = None, snapshot_duration_hours: float | None = None
) -> Detection:
    """The first stage: runs the detectors. With no `snapshot_duration_hours`, every stage assumes 24 and says so."""
    return load(
        Detection, _afs.detect_patterns(_document(input, snapshot_duration_hours), _options(thresholds))
    )


def calculate_costs(
    input: object,
    patterns: object,
    *,
    thresholds: object = None,
    snapshot_duration_hours: float | None = None,
) -> Costs:
    """The second stage: proposes each pattern's changes, and estimates what each costs and saves.

    The patterns may come from another detector, as dicts or dataclasses.
    """
    text, found = _document(input, snapshot_duration_hours), _patterns(patterns)
    costs = load(Costs, _afs.calculate_costs(text, _options(thresholds), found))
    costs.cost_analyses = {name: CostAnalysis(cost) for name, cost in costs.cost_analyses.items()}
    return costs


def estimate_change(
    input: object,
    change: object = None,
    *,
    thresholds: object = None,
    snapshot_duration_hours: float | None = None,
) -> CostAnalysis:
    """The second stage for a change of your own, with `type`, `table_name` and `columns`.

    By default it is the input's `proposed_change`.
    """
    text = _document(input, snapshot_duration_hours)
    change = _field("proposed_change", parse(text)) if change is None else change
    return load(CostAnalysis, _afs.estimate_change(text, _options(thresholds), dump(change)))


def analyze_tradeoffs(
    input: object,
    patterns: object,
    costs: object = None,
    *,
    constraints: object = None,
    snapshot_duration_hours: float | None = None,
) -> list[PrioritizedRecommendation]:
    """The third stage: weighs, checks and ranks the changes. Accepted ones come first; none is dropped.

    Another tool's costs may be keyed by `pattern_id`. `patterns` may be one object that also holds `cost_analyses`
    and `constraints`.
    """
    if costs is None:
        costs = plain(patterns)
        if not isinstance(costs, dict) or "cost_analyses" not in costs:
            raise InputError("give costs, or patterns with their cost_analyses")
        constraints = constraints or costs.get("constraints")
    text, analyses = _document(input, snapshot_duration_hours), dump(_field("cost_analyses", costs))
    ranked = _afs.analyze_tradeoffs(text, _options(None, constraints), _patterns(patterns), analyses)
    return [PrioritizedRecommendation(change) for change in parse(ranked)]


def build_recommendations(
    input: object, patterns: object, ranked: object, *, snapshot_duration_hours: float | None = None
) -> RecommendationResult:
    """The last stage: writes each change's SQL, steps and tests, and sums the analysis up."""
    text, found = _document(input, snapshot_duration_hours), _patterns(patterns)
    return load(RecommendationResult, _afs.build_recommendations(text, "{}", found, dump(ranked)))


def _document(input: object, hours: float | None) -> str:
    return _with_fields(document(input, "the input"), snapshot_duration_hours=hours)


def _with_fields(text: str, **given: object) -> str:
    fields = {name: value for name, value in given.items() if value is not None}
    try:
        return dump({**parse(text), **fields}) if fields else text
    except (TypeError, ValueError, RecursionError):
        # The native reader says better what is wrong with it.
        return text


def _options(thresholds: object, constraints: object = None, experience: object = ()) -> str:
    return dump({"thresholds": thresholds or {}, "constraints": constraints or {}, "experience": experience})


def _holding(field: str, value: object) -> object:
    return {field: value} if isinstance(value, list | tuple) else value


def _field(name: str, value: object) -> Any:
    """What a stage's result holds under this name, or else the value itself."""
    fields = plain(value)
    return fields.get(name, fields) if isinstance(fields, dict) else fields


def _patterns(value: object) -> str:
    found = _field("patterns", value)
    if isinstance(found, dict):
        found = [found] if "pattern_type" in found else list(found.values())
    return dump(found)
