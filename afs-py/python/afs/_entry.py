"""Blackboard entries in schema 2.0, and what is derived from them. A field that is not known is None."""

from typing import TYPE_CHECKING, ClassVar, Literal

from afs import _afs, _html
from afs._record import Record, Typed


class BaseSection(Typed):
    query_id: str | None
    engine: str | None
    benchmark: str | None
    original_sql: str | None
    fingerprint: str | None
    timestamp: str | None


class OptSection(Typed):
    approach: str | None
    worker_id: int | None
    strategy: str | None
    iteration: int | None
    optimized_sql: str | None
    examples_used: list[str] | None
    engine_profile_version: str | None


class PrincipleSection(Typed):
    what: str | None
    why: str | None
    mechanism: str | None
    transform_type: str | None
    gap_exploited: str | None
    supporting_evidence: str | None
    confidence: str | None


class SemanticsSection(Typed):
    business_intent: str | None
    tables_accessed: list[str] | None
    join_pattern: str | None
    aggregation_type: str | None
    filter_selectivity: float | None
    query_archetype: str | None


class ConfigSection(Typed):
    settings: Record | None
    reasoning: Record | None
    impact_additive: float | None
    impact_combined: float | None


class ScannerFindingSection(Typed):
    claim: str | None
    category: str | None
    setting_tested: Record | None
    baseline_plan_cost: float | None
    modified_plan_cost: float | None
    baseline_time_ms: float | None
    modified_time_ms: float | None
    implication: str | None
    boundaries: list[str] | None
    applicable_queries: list[str] | None


class OutcomeSection(Typed):
    status: str | None
    speedup: float | None
    speedup_type: str | None
    timing: Record | None
    validation: Record | None
    error: Record | None


class ProvenanceSection(Typed):
    run_id: str | None
    model: str | None
    provider: str | None
    git_sha: str | None
    reviewed: bool | None


class VersionSection(Typed):
    schema_version: str | None
    entry_version: int | None
    superseded_by: str | None
    status: str | None


class Entry(Typed):
    """One attempt at one query. As a dict it is its line of JSON.

    A section that the line lacks reads as an empty one, so `entry.principle.gap_exploited` never fails. Only
    `scanner_finding` may be None.
    """

    id: str
    base: BaseSection
    opt: OptSection
    principle: PrincipleSection
    semantics: SemanticsSection
    config: ConfigSection
    scanner_finding: ScannerFindingSection | None
    outcome: OutcomeSection
    tags: list[str] | None
    provenance: ProvenanceSection
    version: VersionSection

    _nested: ClassVar = {
        "base": BaseSection,
        "opt": OptSection,
        "principle": PrincipleSection,
        "semantics": SemanticsSection,
        "config": ConfigSection,
        "scanner_finding": ScannerFindingSection,
        "outcome": OutcomeSection,
        "provenance": ProvenanceSection,
        "version": VersionSection,
    }

    @property
    def attempt_id(self) -> str | None:
        """What all versions of this attempt share."""
        return _afs.attempt_id(self.to_json())

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            value = super().__getattr__(name)
            if isinstance(value, dict) or name not in self._nested:
                return value
            return None if name == "scanner_finding" else self._nested[name]()


class Problem(Typed):
    """A line that could not be used."""

    file: str
    line: int
    message: str
    newer_schema: bool

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class ImportReport(Typed):
    """What an import did."""

    imported: int
    skipped: int
    merged: int
    problems: list[Problem]
    format_version: int

    _nested: ClassVar = {"problems": Problem}


class CheckReport(Typed):
    """What a blackboard holds, and what is wrong with it."""

    ok: bool
    entries: int
    files: list[Record]
    problems: list[Problem]
    format_version: int

    _nested: ClassVar = {"problems": Problem}


class QueryDiff(Typed):
    """A query's best attempt in each of two runs."""

    query: str
    benchmark: str | None
    change: Literal["worse", "better", "added", "removed", "same"]
    speedup_before: float | None
    speedup_after: float | None
    original_ms_before: float | None
    original_ms_after: float | None
    status_before: str | None
    status_after: str | None
    transforms_before: list[str]
    transforms_after: list[str]
    attempt_before: str | None
    attempt_after: str | None


class RunDiff(Typed):
    """Two runs, query by query."""

    before: str
    after: str
    queries: list[QueryDiff]
    problems: list[Problem]
    format_version: int

    _nested: ClassVar = {"queries": QueryDiff, "problems": Problem}

    def _repr_html_(self) -> str:
        return _html.text(f"{self.before} against {self.after}") + _html.records(self.queries)


class Profile(Typed):
    """Where an engine's optimiser falls short, and where it should be left alone."""

    engine: str
    version: str
    gaps: dict[str, Record]
    strengths: dict[str, Record]
    derived_from: int
    evidence: Record
    format_version: int

    def _repr_html_(self) -> str:
        evidence = self.evidence
        gaps = [{"gap": name, **evidence.gaps[name], "what": gap.what} for name, gap in self.gaps.items()]
        strengths = [
            {"strength": name, **evidence.strengths[name], **it} for name, it in self.strengths.items()
        ]
        transforms = [{"transform": name, **tally} for name, tally in evidence.transforms.items()]
        title = _html.text(f"{self.engine}, from {self.derived_from} entries")
        return title + "".join(map(_html.records, [gaps, strengths, transforms]))
