"""pairs.py PAIRS.jsonl DATABASE.duckdb: AFS's rules and settings against stored rewrites of the same queries.

Each line has `query_id`, `original_sql`, `optimized_sql` and `claimed_speedup`. The stored rewrites are measured
again; the targets are the statements that return rows and whose stored rewrite keeps them and is 1.5 times
faster. AFS then runs on every original, the targets first, and each winner is checked and timed here, through
the `duckdb` package and with none of AFS's code. With --recall, AFS has the pairs on its blackboard.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
from harness import afs

TARGET = 1.5
REACHED = 1.3
# Below this, a winner is slower than the original by more than the noise.
SLOWER = 0.95
# A rewrite that was recorded below this is not measured again.
CLAIMED = 1.2
LIMIT = re.compile(r"\blimit\s+\d+\s*$", re.IGNORECASE)


@dataclass(frozen=True)
class Call:
    sql: str
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Case:
    name: str
    sql: str
    rewrites: list[str]
    has_rows: bool = False
    ms: float = 0.0
    stored: float = 0.0

    @property
    def is_target(self) -> bool:
        return self.has_rows and self.stored >= TARGET


class Session:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    def run(self, call: Call, seconds: float = 60) -> tuple[float, list[Any], list[Any]]:
        """The time in milliseconds, the columns' names and types, and the rows."""
        for name, value in call.settings.items():
            self.connection.execute(f"SET {name} = ?", [value])
        timer = threading.Timer(seconds, self.connection.interrupt)
        timer.start()
        try:
            started = time.perf_counter()
            rows = self.connection.execute(call.sql).fetchall()
            elapsed = time.perf_counter() - started
            return elapsed * 1000, [(it[0], str(it[1])) for it in self.connection.description], rows
        finally:
            timer.cancel()
            for name in call.settings:
                self.connection.execute(f"RESET {name}")

    def rows(self, call: Call) -> list[tuple[Any, ...]]:
        rounded = self.run(call)[2]
        return [tuple(f"{it:.9g}" if isinstance(it, float) else it for it in row) for row in rounded]

    def compare(self, original: Call, other: Call) -> str:
        """`same`; `ties` where only the order, or the rows kept at a limit, differ; else `different`."""
        ours, theirs = self.rows(original), self.rows(other)
        if ours == theirs:
            return "same"
        if len(ours) != len(theirs):
            return "different"
        whole = [Counter(self.rows(Call(LIMIT.sub("", it.sql), it.settings))) for it in (original, other)]
        return "ties" if whole[0] == whole[1] else "different"

    def speedup(self, original: Call, other: Call, ms: float) -> float:
        """The median over alternating pairs: more of them for a short statement."""
        pairs = max(5, min(25, round(750 / ms)))
        return statistics.median(self.run(original)[0] / self.run(other)[0] for _ in range(pairs))


@contextmanager
def session(database: Path) -> Iterator[Session]:
    with duckdb.connect(database, read_only=True) as connection:
        yield Session(connection)


def statements(sql: str) -> list[str]:
    try:
        found = duckdb.extract_statements(re.sub(r"^\s*--.*$", "", sql, flags=re.MULTILINE))
    except duckdb.Error:
        return []
    return [it.query.strip().rstrip(";") for it in found if it.type == duckdb.StatementType.SELECT]


def read_cases(pairs: Path, chosen: list[str] | None) -> list[Case]:
    """One case for each statement of an original, with every statement of its promising rewrites."""
    records = [json.loads(line) for line in pairs.read_text().splitlines() if line.strip()]
    originals = {record["query_id"]: record["original_sql"] for record in records}
    if unknown := set(chosen or []) - set(originals):
        sys.exit(f"no such queries: {', '.join(sorted(unknown))}")
    cases = []
    for query in chosen or originals:
        own = (it for it in records if it["query_id"] == query and (it["claimed_speedup"] or 0) >= CLAIMED)
        rewrites = [sql for record in own for sql in statements(record["optimized_sql"] or "")]
        parts = statements(originals[query])
        cases += [
            Case(query + (f".{n}" if len(parts) > 1 else ""), sql, rewrites) for n, sql in enumerate(parts, 1)
        ]
    return cases


def measure_stored(case: Case, database: Session) -> None:
    original = Call(case.sql)
    database.run(original)
    case.ms, _, rows = database.run(original)
    # A total over nothing is one row, and shows as little as none.
    case.has_rows = any(value not in (None, 0) for row in rows for value in row)
    screened = []
    for rewrite in map(Call, case.rewrites if case.has_rows else []):
        try:
            screened.append((min(database.run(rewrite, 1 + case.ms / 500)[0] for _ in range(2)), rewrite))
        except duckdb.Error:
            continue
    for ms, rewrite in sorted(screened, key=lambda it: it[0]):
        if case.ms / ms >= CLAIMED and database.compare(original, rewrite) != "different":
            case.stored = database.speedup(original, rewrite, case.ms)
            return


def try_afs(case: Case, database: Path, budget: str, pairs: Path | None) -> tuple[float | None, str, str]:
    """The winner's speedup as measured here, what it does, and what is wrong with it."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "query.sql"
        file.write_text(case.sql)
        board = ["--blackboard", str(Path(folder) / "board")]
        if pairs:
            afs("blackboard", "import", pairs, *board)
        try:
            result = afs("optimize", file, "--db", database, "--time-budget", budget, *board)
        except RuntimeError as error:
            return None, str(error), "FAILED"
    verdicts = [it["verdict"] or "unchecked" for it in result["proposals"] if it["proposer"] == "blackboard"]
    winner, recalled = result["winner"], f"; recalled: {', '.join(verdicts)}" if verdicts else ""
    if winner is None:
        return None, f"no winner{recalled}", ""
    original, advised = Call(case.sql), Call(winner["query"] or case.sql, winner["settings"])
    what = (
        f"{' + '.join(winner['transforms']) or winner['proposer']} (says {winner['speedup']:.2f}){recalled}"
    )
    with session(database) as checker:
        rows = checker.compare(original, advised)
        if rows == "different" or checker.run(original)[1] != checker.run(advised)[1]:
            return None, what, "WRONG"
        speedup = checker.speedup(original, advised, case.ms)
    return speedup, what + (", ties differ" if rows == "ties" else ""), "SLOWER" if speedup < SLOWER else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("database", type=lambda path: Path(path).resolve())
    parser.add_argument("--queries", nargs="+", metavar="ID", help="only these query ids")
    parser.add_argument("--targets-only", action="store_true", help="do not run AFS on the other originals")
    parser.add_argument("--recall", action="store_true", help="import the pairs for AFS to learn from")
    parser.add_argument("--time-budget", default="60s", help="AFS's, for a target")
    parser.add_argument("--other-budget", default="8s", help="AFS's, for any other original")
    parser.add_argument("--minutes", type=float, default=20, help="start nothing after this long")
    options = parser.parse_args()
    deadline = time.monotonic() + options.minutes * 60

    cases = read_cases(options.pairs, options.queries)
    with session(options.database) as database:
        for case in cases:
            measure_stored(case, database)
    targets = [case for case in cases if case.is_target]
    others = [] if options.targets_only else [case for case in cases if not case.is_target]
    print(f"DuckDB {duckdb.__version__}: {len(cases)} statements, {len(targets)} targets (*)")
    print(f"{'':14} {'ms':>7} {'stored':>6} {'AFS':>6} {'s':>4}", flush=True)

    speedups: dict[str, float | None] = {}
    faults: Counter[str] = Counter()
    for case in targets + others:
        if (started := time.monotonic()) > deadline:
            break
        budget = options.time_budget if case.is_target else options.other_budget
        speedup, what, fault = try_afs(
            case, options.database, budget, options.pairs.resolve() if options.recall else None
        )
        speedups[case.name] = speedup
        faults[fault] += 1
        stored, ours = (f"{it:.2f}" if it else "-" for it in (case.stored, speedup))
        print(
            f"{case.name + '*' * case.is_target:14} {case.ms:7.0f} {stored:>6} {ours:>6}"
            f" {time.monotonic() - started:4.0f} {fault and fault + ' '}{what}",
            flush=True,
        )

    reached = [sum((speedups.get(it.name) or 0) >= REACHED for it in group) for group in (targets, others)]
    winners = [speedup for speedup in speedups.values() if speedup]
    print(
        f"{REACHED} times or more: {reached[0]} of {len(targets)} targets, and {reached[1]} other statements"
    )
    if winners:
        print(f"{len(winners)} winners, geometric mean {statistics.geometric_mean(winners):.2f}")
    print(f"wrong {faults['WRONG']}, slower {faults['SLOWER']}, failed {faults['FAILED']}", end=", ")
    print(f"not run for lack of time {len(targets) + len(others) - len(speedups)}")
    return int(any(faults.keys()) or 2 * reached[0] < len(targets))


if __name__ == "__main__":
    sys.exit(main())
