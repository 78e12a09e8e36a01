"""Ideas from the caller's side, and what came of them."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import ClassVar, Protocol

from afs._decide import Standing
from afs._errors import InputError
from afs._files import SQL_LIMIT_MB, document
from afs._record import Record, StrPath, Typed, dump, listed, parse, plain
from afs._target import path


class TunedStatement(Typed):
    """One statement, before and after."""

    id: str
    status: str
    reason: str | None
    statement: Record
    calls: float
    query: str | None
    settings: dict[str, str]
    uses: list[str]
    before_ms: float | None
    after_ms: float | None
    speedup: float | None
    parameter_sets: list[Record]
    suggestions: list[Record] | None
    proposals: list[Record] | None
    batching: Record | None
    write: Record | None
    fidelity: Record | None
    inner: list[Record] | None
    application: Record
    source_ms: float | None
    verdict: str | None
    setup_speedup: float | None
    lower_bound: bool
    rewrite_sets: list[Record] | None
    notes: list[str]


class Trial(Typed):
    """A proposal, and what came of it."""

    id: str
    title: str
    kind: str | None
    setup: list[str]
    undo: list[str]
    query: str | None
    settings: dict[str, str]
    proposer: str
    reason: str
    difference: str | None
    transforms: list[str]
    round: int
    status: str
    detail: str | None
    speedup: float | None
    measurement: Record | None
    verdict: str | None
    storage: Record | None
    plan: Record | None
    parameter_sets: list[Record]
    neighbours: list[TunedStatement]
    score: Standing | None
    changes: list[Record]
    authorship: Record | None
    proof: list[str] | None
    warnings: list[str]
    notes: list[str]
    sqlstate: str | None
    verdict_reason: str | None
    witness: list[str] | None
    build_ms: float | None
    refresh_ms: float | None
    undo_rehearsed: bool
    suite: Record | None

    _nested: ClassVar = {"score": Standing, "neighbours": TunedStatement}


class Evidence(Typed):
    """What is known about a statement."""

    engine: str
    statement: Record
    columns: list[str]
    catalog: Record
    plan: Record
    lessons: list[Record]
    kinds: list[str]
    round: int


class Proposer(Protocol):
    """A source of ideas. A plain function of the same two arguments will do as well.

    It is called once a round, until a round brings nothing new. Its ideas are gated, measured and checked like
    any others. If it raises, the run goes on with a warning. Results show it under its `name`, if it has one.
    """

    def propose(self, evidence: Evidence, trials: list[Trial], /) -> Iterable[object] | None:
        """Dicts or dataclasses with any of `setup`, `query`, `settings`, `reason` and `transforms`."""


ProposerChoice = Proposer | Callable[[Evidence, list[Trial]], Iterable[object] | None]


def given(proposals: object) -> list[tuple[str, str]]:
    """Each proposal's name and JSON."""
    return [_proposal(number, idea) for number, idea in enumerate(_several(proposals), 1)]


def over_json(proposers: object) -> list[tuple[str, Callable[[str], str]]]:
    """Each proposer's name, and a function that the native module can call."""
    return [_over_json(proposer) for proposer in _several(proposers)]


def memory(blackboard: StrPath | bool | None, benchmark: str | None) -> dict[str, object]:
    """Where ideas are remembered."""
    folder = None if isinstance(blackboard, bool) else path(blackboard)
    return {"remember": blackboard is not False, "blackboard": folder, "benchmark": benchmark}


def _several(value: object) -> list[object]:
    """A list, of one where the caller left the brackets out."""
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return list(value)
    return [] if value is None else [value]


def _proposal(number: int, idea: object) -> tuple[str, str]:
    name = Path(idea).name if isinstance(idea, str | os.PathLike) else f"proposal {number}"
    return name, document(idea, f"proposal {number}", SQL_LIMIT_MB)


def _over_json(proposer: object) -> tuple[str, Callable[[str], str]]:
    propose = getattr(proposer, "propose", proposer)
    if not callable(propose):
        raise InputError("a proposer is a function, or an object with a `propose` method")

    def call(argument: str) -> str:
        evidence, trials = parse(argument)
        return dump([_draft(idea) for idea in _several(propose(Evidence(evidence), [*map(Trial, trials)]))])

    name = getattr(proposer, "name", None) or getattr(proposer, "__name__", type(proposer).__name__)
    return str(name() if callable(name) else name), call


def _draft(idea: object) -> object:
    """An idea in the loose form that a proposal file may have, made strict."""
    fields = plain(idea)
    if not isinstance(fields, dict):
        return fields
    fields["setup"] = listed(fields.pop("sql_commands", None) or fields.get("setup"))
    settings = (fields.get("settings") or {}).items()
    fields["settings"] = {
        name: ("off", "on")[it] if isinstance(it, bool) else str(it) for name, it in settings
    }
    return {name: value for name, value in fields.items() if value is not None}
