"""The record of optimisation attempts."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TypedDict, cast, overload

from afs import _afs, _html
from afs._connections import Db
from afs._entry import CheckReport, Entry, ImportReport, Problem, Profile, RunDiff
from afs._errors import BlackboardWarning
from afs._progress import Listener
from afs._record import StrPath, dump, listed, load, parse
from afs._replay import Replay
from afs._statements import Sql, statement
from afs._target import Duration, TargetOptions, duration, target
from afs._typing import Unpack

_BATCH = 1000


class Conditions(TypedDict, total=False):
    """Which entries to take. Each is the command line's flag of that name."""

    query: str | None
    attempt: str | None
    fingerprint: str | None
    tag: str | Iterable[str] | None
    """All of these."""
    status: str | Iterable[str] | None
    """Any of these."""
    transform: str | None
    run: str | None
    min_speedup: float | None
    max_speedup: float | None
    limit: int | None


class ReplayOptions(Conditions, TargetOptions):
    """Which attempts to replay, and where."""


# Not a `Sequence`: Polars would then walk it row by row, and never ask for the Arrow stream.
class Entries:
    """The entries that a search found, read from their files as they are asked for.

    Iterate, index or slice it for `Entry` objects, or hand it to anything that reads the Arrow PyCapsule
    interface for flat columns.
    """

    def __init__(self, found: _afs.Found) -> None:
        self._found = found

    @property
    def problems(self) -> list[Problem]:
        """The lines of the searched files that could not be read."""
        return [Problem(problem) for problem in parse(self._found.problems())]

    @property
    def likeness(self) -> list[float] | None:
        """For what `like` found, how like each entry's statement is, from 0 to 1."""
        return self._found.likeness()

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[Entry]:
        for start in range(0, len(self), _BATCH):
            yield from map(Entry, parse(self._found.pick(range(start, start + _BATCH)).read()))

    @overload
    def __getitem__(self, position: int) -> Entry: ...
    @overload
    def __getitem__(self, position: slice) -> "Entries": ...
    def __getitem__(self, position: int | slice) -> "Entry | Entries":
        picked = range(len(self))[position]
        if isinstance(picked, range):
            return Entries(self._found.pick(picked))
        return Entry(parse(self._found.pick([picked]).read())[0])

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, list | Entries) else NotImplemented

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._found.arrow_stream()

    def to_pandas(self) -> Any:
        """A data frame of flat columns. It needs pandas and pyarrow."""
        import pyarrow

        return pyarrow.table(self).to_pandas()

    def export(self, path: StrPath, format: Literal["parquet", "csv", "jsonl"] | None = None) -> None:
        """Writes a file, by default in the format that its extension names."""
        self._found.export(path, format)

    def __repr__(self) -> str:
        return f"<Entries: {len(self)}>"

    def _repr_html_(self) -> str:
        rows = [
            {
                "query": entry.id,
                "engine": entry.base.engine,
                "benchmark": entry.base.benchmark,
                "status": entry.outcome.status,
                "speedup": entry.outcome.speedup,
                "speedup_type": entry.outcome.speedup_type,
                "transform": entry.principle.transform_type,
                "what": entry.principle.what,
            }
            for entry in self[: _html.ROWS_SHOWN]
        ]
        return _html.records(rows) + _html.text(f"{len(rows)} of {len(self)} entries")


class Blackboard:
    """A folder with one append-only file for each engine and benchmark; `.afs/blackboard` by default.

    Any number of threads and processes may share it. Lines that cannot be read are left out, with a
    `BlackboardWarning`. The first write makes the folder, and to read before then is an `InputError`.
    """

    def __init__(self, dir: StrPath | None = None) -> None:
        self._board = _afs.Board(None if dir is None else Path(dir).expanduser())

    @property
    def path(self) -> Path:
        """The folder."""
        return self._board.folder()

    def engines(self) -> list[str]:
        """The engines that have entries."""
        return self._board.engines()

    def benchmarks(self, engine: str) -> list[str]:
        """The benchmarks that have entries for an engine."""
        return self._board.benchmarks(engine)

    def load(self, engine: str, benchmark: str) -> list[Entry]:
        """The current entries of one engine and benchmark. To read them a few at a time, use `query`."""
        return list(self.query(engine, benchmark))

    def append(self, entry: object) -> None:
        """Adds an `Entry`, a dict or a dataclass in schema 2.0. Once this returns, it is on disk."""
        self.extend([entry])

    def extend(self, entries: Iterable[object]) -> None:
        """Adds many entries with one write to each file. If any of them is invalid, none is written."""
        self._board.append([dump(entry) for entry in entries])

    def query(
        self,
        engine: str | None = None,
        benchmark: str | None = None,
        *,
        include_superseded: bool = False,
        **conditions: Unpack[Conditions],
    ) -> Entries:
        """The entries that meet all of the `Conditions`."""
        scope = _filter(engine, benchmark, conditions) | {"include_superseded": include_superseded}
        return _entries(self._board.query(scope))

    def like(
        self,
        sql: Sql,
        engine: str | None = None,
        benchmark: str | None = None,
        **conditions: Unpack[Conditions],
    ) -> Entries:
        """The attempts at statements like this one: the most like first, and among those the fastest with right rows."""
        text, _ = statement(sql, None, "the statement")
        return _entries(self._board.like(text, _filter(engine, benchmark, conditions)))

    def best(
        self,
        query: Sql,
        /,
        engine: str | None = None,
        benchmark: str | None = None,
        **conditions: Unpack[Conditions],
    ) -> Entry | None:
        """The fastest rewrite that was seen to give the right rows, of a query's name, fingerprint or SQL."""
        text, _ = statement(query, None, "the query")
        found = _entries(self._board.rewrites(text, _filter(engine, benchmark, conditions)))
        return found[0] if found else None

    def diff(
        self,
        before: str,
        after: str,
        engine: str | None = None,
        benchmark: str | None = None,
        **conditions: Unpack[Conditions],
    ) -> RunDiff:
        """Compares each query's best attempt in the runs of these ids."""
        found = load(RunDiff, self._board.diff(before, after, _filter(engine, benchmark, conditions)))
        _warn(found.problems)
        return found

    def import_files(
        self, paths: StrPath | Iterable[StrPath], *, engine: str | None = None, benchmark: str | None = None
    ) -> ImportReport:
        """Imports files and folders of other tools. `engine` and `benchmark` are for records that name none."""
        files = [paths] if isinstance(paths, str | os.PathLike) else paths
        expanded = [Path(file).expanduser() for file in files]
        report = load(ImportReport, self._board.import_files(expanded, engine, benchmark))
        _warn(report.problems)
        return report

    def replay(
        self,
        db: Db | None = None,
        *,
        benchmark: str | None = None,
        time_limit: Duration | None = None,
        search_budget: Duration | None = None,
        resume: bool = False,
        progress: Listener | None = None,
        **options: Unpack[ReplayOptions],
    ) -> Replay:
        """Measures and verifies attempts again on a fork, and supersedes each with what it finds.

        It takes those about the database's engine that meet the conditions, which are as for `query`.

        Args:
            db: As for `afs.optimize`.
            time_limit: When to give up on one attempt; 60 s by default.
            search_budget: When the search for a counterexample ends as inconclusive; 10 s by default.
            resume: Passes over the attempts that were already replayed on this database and version.
            progress: Called with a few words at each attempt; `print` will do.
            options: `Conditions`; and `fork`, `role`, `settings` and the rest of `TargetOptions`.
        """
        others = {name: value for name, value in options.items() if name not in Conditions.__annotations__}
        request = {
            "blackboard": str(self.path),
            "conditions": {"benchmark": benchmark, **_native(options)},
            "target": target(db, cast("TargetOptions", others)),
            "time_limit": duration(time_limit),
            "search_budget": duration(search_budget),
            "resume": resume,
        }
        return load(Replay, _afs.replay(request, progress))

    def profile(self, engine: str, *, save: bool = True) -> Profile:
        """Derives an engine's profile across its benchmarks, and saves it as `engine_profiles/ENGINE.json`."""
        profile, problems = parse(self._board.profile(engine, save))
        _warn([Problem(problem) for problem in problems])
        return Profile(profile)

    def check(self) -> CheckReport:
        """Reads every line, and names those that cannot be used."""
        return load(CheckReport, self._board.check())

    def __fspath__(self) -> str:
        return str(self.path)

    def __reduce__(self) -> tuple[type["Blackboard"], tuple[Path]]:
        return Blackboard, (self.path,)

    def __repr__(self) -> str:
        return f"Blackboard({str(self.path)!r})"


def load_blackboard(engine: str, benchmark: str, blackboard: StrPath | None = None) -> list[Entry]:
    """The current entries of one engine and benchmark."""
    return Blackboard(blackboard).load(engine, benchmark)


def get_benchmarks_for_engine(engine: str, blackboard: StrPath | None = None) -> list[str]:
    """The benchmarks that have entries for an engine."""
    return Blackboard(blackboard).benchmarks(engine)


def derive_engine_profile(engine: str, blackboard: StrPath | None = None) -> Profile:
    """An engine's gaps and strengths across its benchmarks. Nothing is written."""
    return Blackboard(blackboard).profile(engine, save=False)


def tags_for(entry: object) -> list[str]:
    """The tags that an entry has, followed by those that its transforms, query, settings and outcome earn."""
    return _afs.tags_for(dump(entry))


def fingerprint(sql: Sql) -> str:
    """What statements share that differ only in values, spacing, comments, case or the length of a list."""
    return _afs.fingerprint(statement(sql, None, "the statement")[0])


def _filter(engine: str | None, benchmark: str | None, conditions: Conditions) -> dict[str, object]:
    if unknown := sorted(conditions.keys() - Conditions.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    return {"engine": engine, "benchmark": benchmark, **_native(conditions)}


def _native(conditions: Conditions) -> dict[str, object]:
    lists = {"tags": listed(conditions.get("tag")), "statuses": listed(conditions.get("status"))}
    return {
        name: conditions.get(name) for name in Conditions.__annotations__.keys() - {"tag", "status"}
    } | lists


def _entries(found: _afs.Found) -> Entries:
    entries = Entries(found)
    _warn(entries.problems, stacklevel=4)
    return entries


def _warn(problems: list[Problem], stacklevel: int = 3) -> None:
    if problems:
        more = [f"and {len(problems) - 5} more"] if len(problems) > 5 else []
        warnings.warn("\n".join([*map(str, problems[:5]), *more]), BlackboardWarning, stacklevel=stacklevel)
