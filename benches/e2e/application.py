"""Runs applications, tunes each from pg_stat_statements alone, and replays it under that advice and an expert's."""

import argparse
import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import Server, afs, program, server, snapshot

APPS = sorted((Path(__file__).parent / "apps").iterdir())
TRANSACTIONS = 2000
# Each statement's calls, and the server's milliseconds for planning and running them.
Times = dict[str, tuple[int, float]]
RECORDED = """
SELECT json_object_agg(query, json_build_array(calls, total_exec_time + total_plan_time)) FROM pg_stat_statements
WHERE toplevel AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND query !~ 'pg_stat'
"""
INDEXES = "SELECT count(*), sum(pg_relation_size(indexrelid)) FROM pg_stat_user_indexes"


@contextmanager
def loaded(app: Path) -> Iterator[Server]:
    """A server with the application's rows in the database `loaded`."""
    with server(shared_preload_libraries="pg_stat_statements", synchronous_commit="off") as postgres:
        postgres.create("loaded", "CREATE EXTENSION pg_stat_statements;" + (app / "setup.sql").read_text())
        yield postgres


def play(postgres: Server, app: Path, database: str, seed: int) -> None:
    weights = [line.split() for line in (app / "weights.txt").read_text().splitlines()]
    scripts = [f"--file={app / 'scripts' / name}@{weight}" for name, weight in weights]
    options = [
        "--no-vacuum",
        "--protocol=extended",
        f"--random-seed={seed}",
        f"--transactions={TRANSACTIONS}",
    ]
    postgres.psql(database, "SELECT pg_stat_statements_reset()")
    subprocess.run(
        [program("pgbench"), *options, *scripts, postgres.url(database)], check=True, capture_output=True
    )


def replay(postgres: Server, app: Path, setups: dict[str, str], rounds: int) -> dict[str, Times]:
    """The same calls under each setup in turn. Each statement counts with its best round."""
    best: dict[str, Times] = {name: {} for name in setups}
    for _ in range(rounds):
        for name, setup in setups.items():
            postgres.create(
                name, setup + ";ALTER DATABASE :DBNAME SET pg_stat_statements.track_planning = on", "loaded"
            )
            play(postgres, app, name, seed=99)
            for query, times in json.loads(postgres.psql(name, RECORDED)).items():
                best[name][query] = min(best[name].get(query, tuple(times)), tuple(times))
            postgres.drop(name)
    return best


def indexes(postgres: Server, setup: str) -> str:
    postgres.create("sized", setup, "loaded")
    megabytes = int(postgres.psql("sized", INDEXES).split("|")[1]) / 2**20
    postgres.drop("sized")
    return f"{setup.upper().count('CREATE INDEX')} new, {megabytes:.0f} MB in all"


def tune(
    postgres: Server, app: Path, given: argparse.Namespace, seed: int, from_snapshot: bool = False
) -> Any:
    postgres.create("source", template="loaded")
    play(postgres, app, "source", seed)
    db = snapshot(postgres, "source") if from_snapshot else postgres.url("source")
    result = afs("tune", "--db", db, "--kinds", given.kinds, "--time-budget", given.time_budget)
    postgres.drop("source")
    return result


def run(postgres: Server, app: Path, given: argparse.Namespace) -> None:
    seeds = range(1, given.runs + 1)
    results = {f"run{seed}": tune(postgres, app, given, seed) for seed in seeds}
    results |= {f"snapshot{seed}": tune(postgres, app, given, seed, True) for seed in seeds if given.snapshot}
    setups = {"plain": "", "expert": (app / "reference.sql").read_text()}
    setups |= {name: ";\n".join(result["setup"]) for name, result in results.items()}
    times = replay(postgres, app, setups, given.rounds)
    total = {name: sum(ms for _, ms in times[name].values()) for name in setups}
    print(
        f"\n{app.name}, expert: {total['plain'] / total['expert']:.1f}x; {indexes(postgres, setups['expert'])}"
    )
    for name, result in results.items():
        print(
            f"{name}: {result['elapsed_ms'] / 1000:.0f} s; claimed {result['setup_speedup']:.1f}x, replayed",
            f"{total['plain'] / total[name]:.1f}x; {total[name] / total['expert']:.2f} of the expert's time;",
            indexes(postgres, setups[name]),
        )
        for sql in result["setup"] if given.verbose else []:
            print(" ", sql)
        for query, (calls, ms) in times["plain"].items():
            old, new = ms / calls, times[name][query][1] / calls
            if new > max(1.1 * old, old + 1):
                print(f"  Slowed from {old:.2f} to {new:.2f} ms, {calls} calls: {query[-90:]!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "apps", type=Path, nargs="*", default=APPS, help="folders that are laid out as those in apps/"
    )
    parser.add_argument("--kinds", default="index,drop_index")
    parser.add_argument("--time-budget", default="3m")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--verbose", action="store_true", help="list the advice")
    parser.add_argument("--snapshot", action="store_true", help="also tune from a snapshot")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    for app in given.apps:
        with loaded(app) as postgres:
            run(postgres, app, given)


if __name__ == "__main__":
    main()
