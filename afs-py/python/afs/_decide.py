"""Scoring measurements and picking a winner, with no database."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from afs import _afs, _html
from afs._errors import InputError
from afs._record import Record, Typed, dump, load, parse, plain


class Contender(Typed):
    """The facts about one proposal that a decision rests on."""

    id: str
    proposer: str
    kinds: list[str]
    before_ms: float
    after_ms: float
    improvement_pct: float
    interval: Record | None
    verdict: str | None
    storage_mb: float | None
    tables_mb: float | None
    steps: int
    warnings: list[str]
    undo_rehearsed: bool


class Scorer(Protocol):
    """Turns facts into scores. A plain function of the contender will do as well."""

    def score(self, contender: Contender, /) -> object:
        """A dict or dataclass of `performance`, `storage`, `complexity` and `risk`, each from 0 to 100."""


class Standing(Typed):
    """Where a proposal stands in a decision."""

    proposal_id: str
    performance_score: float
    storage_score: float
    complexity_score: float
    risk_score: float
    weighted_total: float
    rank: int | None
    set_aside: str | None
    improvement_pct: float
    storage_overhead_mb: float | None


class Decision(Typed):
    """Who won, where everyone stands, and why."""

    winner: str | None
    ranking: list[str]
    all_scores: dict[str, Standing]
    weights: Record
    rationale: str

    def _repr_html_(self) -> str:
        best_first = sorted(self.all_scores.values(), key=lambda standing: -standing.weighted_total)
        return _html.records(best_first) + _html.text(self.rationale)


ScorerChoice = str | Scorer | Callable[[Contender], object]
Weights = str | Mapping[str, float] | Sequence[float]


def decide(
    contenders: Iterable[object],
    *,
    weights: Weights | None = None,
    scorer: ScorerChoice | None = None,
    storage_budget: int | str | None = None,
) -> Decision:
    """Scores proposals that were measured elsewhere, and picks a winner if any earns it.

    Args:
        contenders: Dicts or dataclasses with `id`, `kinds`, `before_ms`, `after_ms`, `verdict` and
            `storage_mb`. Only a `proven` or `tested` verdict can win.
        weights: Of `performance`, `storage`, `complexity` and `risk`, by name or in that order.
        scorer: `interpolated` (the default), `tiered`, `linear`, or a `Scorer` of your own.
        storage_budget: In bytes, or text such as `100MB`.
    """
    decision = load(Decision, _afs.decide(plain(list(contenders)), scoring(weights, scorer, storage_budget)))
    decision.all_scores = {name: Standing(standing) for name, standing in decision.all_scores.items()}
    return decision


def scoring(weights: Weights | None, scorer: ScorerChoice | None, storage_budget: int | str | None) -> object:
    """The options for scoring, as the native module reads them."""
    if isinstance(weights, Mapping):
        weights = ",".join(f"{name.removesuffix('_weight')}={weight}" for name, weight in weights.items())
    elif weights is not None and not isinstance(weights, str):
        weights = ",".join(map(str, weights))
    return {
        "weights": weights,
        "scorer": scorer if scorer is None or isinstance(scorer, str) else _over_json(scorer),
        "storage_budget": None if storage_budget is None else str(storage_budget),
    }


def _over_json(scorer: object) -> Callable[[str], str]:
    score = getattr(scorer, "score", scorer)
    if not callable(score):
        raise InputError("a scorer is a name, a function, or an object with a `score` method")

    def call(argument: str) -> str:
        facts, improvement_pct = parse(argument)
        return dump(score(Contender(facts, improvement_pct=improvement_pct)))

    return call
