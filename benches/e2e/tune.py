"""Times AFS's advice for a folder of queries beside other advisors' index lists.

The database is only copied. Each advice is built on a copy of its own, and every query is then timed on each copy
in turn, round after round. A speedup is the geometric mean over the queries of their best times.
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg
from harness import afs
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.sql import SQL, Identifier

MB = 2**20
RETRIALS = 2
INDEX_BYTES = "SELECT coalesce(sum(pg_relation_size(indexrelid)), 0) FROM pg_stat_user_indexes"


@dataclass
class Entrant:
    name: str
    setup: list[str]
    # Each query's own text and settings, by its id.
    own: dict[str, Any] = field(default_factory=dict)
    reported: float | None = None
    megabytes: float = 0
    best_ms: dict[str, float] = field(default_factory=dict)


Copy = tuple[Entrant, psycopg.Connection[Any]]


def is_slower(entrant: Entrant, base: Entrant, query: str) -> bool:
    return entrant.best_ms[query] > max(1.1 * base.best_ms[query], base.best_ms[query] + 1)


@contextmanager
def copy(url: str, number: int, entrant: Entrant) -> Iterator[psycopg.Connection[Any]]:
    source = str(conninfo_to_dict(url)["dbname"])
    name = f"{source}_timed_{number}"
    with psycopg.connect(make_conninfo(url, dbname="postgres"), autocommit=True) as admin:
        create = SQL("CREATE DATABASE {} TEMPLATE {} STRATEGY file_copy")
        admin.execute(create.format(Identifier(name), Identifier(source)))
        try:
            with psycopg.connect(
                make_conninfo(url, dbname=name), autocommit=True, prepare_threshold=None
            ) as db:
                before = db.execute(INDEX_BYTES).fetchall()[0][0]
                for statement in entrant.setup:
                    db.execute(statement.encode())
                entrant.megabytes = float(db.execute(INDEX_BYTES).fetchall()[0][0] - before) / MB
                yield db
        finally:
            admin.execute(SQL("DROP DATABASE {} WITH (FORCE)").format(Identifier(name)))


def run(db: psycopg.Connection[Any], sql: str, own: Any, cap_ms: float) -> float:
    """One call's milliseconds. A call that is cut off counts as the cap."""
    settings = {"statement_timeout": str(round(cap_ms)), **own.get("settings", {})}
    try:
        with db.transaction(force_rollback=True):
            for setting in settings.items():
                db.execute("SELECT set_config(%s, %s, true)", setting)
            started = time.perf_counter()
            db.execute((own.get("query") or sql).encode())
            return 1000 * (time.perf_counter() - started)
    except psycopg.errors.QueryCanceled:
        return cap_ms


def race(url: str, queries: dict[str, str], entrants: list[Entrant], rounds: int, cap_ms: float) -> None:
    with ExitStack() as stack:
        copies = [(one, stack.enter_context(copy(url, number, one))) for number, one in enumerate(entrants)]

        def take_turns(name: str, turn: int, runners: list[Copy], longest_ms: float) -> None:
            for entrant, db in runners[turn % len(runners) :] + runners[: turn % len(runners)]:
                best = entrant.best_ms.get(name, math.inf)
                if turn == 0 or best < longest_ms:
                    ms = run(db, queries[name], entrant.own.get(name, {}), cap_ms)
                    entrant.best_ms[name] = min(best, ms)

        # A long run weighs as much as a short one and takes far more time, so it is not repeated.
        for turn in range(rounds):
            for name in queries:
                take_turns(name, turn, copies, cap_ms / 4)
        # One lucky run of the base makes a query look slowed, so both sides of each such get more rounds.
        for turn in range(rounds, rounds * (1 + RETRIALS)):
            for name in queries:
                suspects = [one for one in copies[1:] if is_slower(one[0], entrants[0], name)]
                take_turns(name, turn, [copies[0], *suspects], cap_ms if suspects else 0)


def report(base: Entrant, others: list[Entrant]) -> None:
    def speedup(entrant: Entrant) -> float:
        return statistics.geometric_mean(ms / entrant.best_ms[name] for name, ms in base.best_ms.items())

    print(
        "| Advice | MB | Speedup | Reported | Slower by over 10% and 1 ms | Over each peer |\n"
        + "|---" * 6
        + "|"
    )
    for entrant in others:
        slower = [
            f"{name} ({ms:.1f} to {entrant.best_ms[name]:.1f} ms)"
            for name, ms in base.best_ms.items()
            if is_slower(entrant, base, name)
        ]
        peers = [peer for peer in others if entrant.reported and not peer.reported]
        ratios = ", ".join(f"{speedup(entrant) / speedup(peer):.2f} x {peer.name}" for peer in peers)
        reported = f"{entrant.reported:.2f}" if entrant.reported else ""
        cells = [entrant.name, f"{entrant.megabytes:.1f}", f"{speedup(entrant):.2f}", reported]
        print("|", " | ".join([*cells, ", ".join(slower) or "none", ratios]), "|")


def advised(name: str, result: Any) -> Entrant:
    own = {statement["id"]: statement for statement in result["statements"]}
    label = f"{name}, in {result['elapsed_ms'] / 1000:.0f} s"
    return Entrant(label, result["setup"], own, result["geometric_mean_speedup"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", type=Path, help="a folder of .sql files, one query in each")
    parser.add_argument("--db", required=True, help="an idle database, with its name in the URL")
    parser.add_argument("--peers", type=Path, nargs="*", default=[], help="files of CREATE INDEX statements")
    parser.add_argument(
        "--results", type=Path, nargs="*", help="saved results to time, in place of a new run"
    )
    parser.add_argument("--kinds", default="index")
    parser.add_argument("--storage-budget", default="100MB")
    parser.add_argument("--time-budget", default="3m")
    parser.add_argument(
        "--again", metavar="TIME", help="the budget of a second run, on the first's blackboard"
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cap", type=float, default=20, help="seconds after which a query is cut off")
    given = parser.parse_args()

    queries = {path.stem: path.read_text() for path in sorted(given.queries.glob("*.sql"))}
    if given.results:
        entrants = [advised(path.stem, json.loads(path.read_text())) for path in given.results]
    else:
        tune = ["tune", given.queries.resolve(), "--db", given.db, "--storage-budget", given.storage_budget]
        budgets = {"AFS": given.time_budget, "AFS again": given.again}
        with tempfile.TemporaryDirectory() as folder:
            entrants = [
                advised(name, afs(*tune, "--kinds", given.kinds, "--time-budget", budget, folder=folder))
                for name, budget in budgets.items()
                if budget
            ]
    entrants += [Entrant(path.stem, [path.read_text()]) for path in given.peers]
    base = Entrant("none", [])
    race(given.db, queries, [base, *entrants], given.rounds, 1000 * given.cap)
    report(base, entrants)


if __name__ == "__main__":
    main()
