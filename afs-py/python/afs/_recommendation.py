"""What `recommend` and its stages return. Gains and costs are estimates, but for those in `measured`."""

from typing import ClassVar

from afs._record import Record, Typed
from afs._report import Reportable


class DetectedPattern(Typed):
    """A mismatch between a schema and its use."""

    pattern_id: str
    pattern_type: str
    severity: str
    confidence: float
    affected_objects: list[str]
    description: str
    metrics: Record
    recommendation_hint: str


class Detection(Typed):
    """The patterns found, and what could not be analysed."""

    _nested: ClassVar = {"patterns": DetectedPattern}

    format_version: int
    patterns: list[DetectedPattern]
    detection_timestamp: str
    analysis_summary: dict[str, int]
    notes: list[str]
    skipped: list[Record]


class CostAnalysis(Typed):
    """The four calculators' estimates for one change."""

    change_id: str
    change: Record
    performance_impact: Record
    storage_cost: Record
    compute_cost: Record
    maintenance_burden: Record
    net_benefit_score: float
    build_time_ms: float
    break_even_days: int | None
    assumptions: list[str]
    obstacle: str | None


class Costs(Typed):
    """The estimates by change, and the patterns that do not fit the input."""

    format_version: int
    cost_analyses: dict[str, CostAnalysis]
    notes: list[str]
    skipped: list[Record]


class _Decided(Typed):
    _nested: ClassVar = {
        "pattern": DetectedPattern,
        "cost_analysis": CostAnalysis,
    }

    pattern: DetectedPattern
    cost_analysis: CostAnalysis
    priority_score: float
    decision_rationale: str
    broken_limits: list[Record]
    conflicts: list[Record]
    tradeoffs: list[Record]


class PrioritizedRecommendation(_Decided):
    """A change with its rank and the decision on it."""

    conflicts_with: list[str]
    accept_decision: bool


class FinalRecommendation(_Decided):
    """One change, with all that is needed to make it, test it and take it back."""

    recommendation_id: str
    title: str
    priority: str
    accepted: bool
    implementation: Record
    rollback: Record
    testing: Record
    llm_insights: str | None
    proposal: Record | None
    measured: Record | None


class RecommendationResult(Reportable):
    """What was found, what to do about it, and what was left out."""

    _nested: ClassVar = {
        "patterns": DetectedPattern,
        "recommendations": FinalRecommendation,
        "rejected": FinalRecommendation,
    }

    format_version: int
    engine: str
    summary: str
    patterns: list[DetectedPattern]
    recommendations: list[FinalRecommendation]
    rejected: list[FinalRecommendation]
    patterns_detected: int
    recommendations_accepted: int
    total_estimated_benefit_ms_per_day: float
    queries_analyzed: int
    skipped: list[Record]
    inconclusive: list[str]
    notes: list[str]
    llm_analysis: str | None
    model_use: list[Record]
    command: str
    run: Record | None

    def __repr__(self) -> str:
        return f"<RecommendationResult: {len(self.patterns)} patterns, {len(self.recommendations)} accepted>"
