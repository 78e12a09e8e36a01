"""Checks each application's labelled migrations against its pg_stat_statements.

A migration's first line is `-- expect: safe`, or `-- expect: regression WORD` with a word of the statement that it
harms. Its second is `-- blocks: none`, `writes` or `reads`.
"""

import argparse
import statistics
import time
from collections import Counter
from pathlib import Path
from typing import Any

from application import APPS, loaded, play
from harness import afs, busy_machine, snapshot

BLOCKS = ["none", "writes", "reads"]


def check(db: str, *arguments: str | Path) -> tuple[Any, float]:
    started = time.monotonic()
    result = afs("check", *arguments, "--db", db, "--allow-blocking", statuses=(0, 3, 4))
    return result, time.monotonic() - started


def regressions(result: Any) -> list[Any]:
    worse = ("slower", "failed", "different")
    return [row for row in result["statements"] if row["status"] in worse and not row["tolerated"]]


def describe(row: Any) -> str:
    times = f"{row['before_ms']:.2f} to {row['after_ms']:.2f} ms" if row["before_ms"] else ""
    cure = row["cure"] and row["cure"]["title"]
    return (
        f"  {row['status']} {times} {row['reason'] or row['error'] or ''}; cure: {cure}; {row['sql'][-70:]!r}"
    )


def labelled(db: str, files: list[Path]) -> None:
    right, seconds = 0, []
    for file in files:
        (_, _, verdict, *word), (_, _, blocks) = map(str.split, file.read_text().splitlines()[:2])
        result, took = check(db, file.resolve())
        worst = max((step["blocks"] for step in result["steps"]), key=BLOCKS.index)
        is_named = not word or any(word[0] in row["sql"] for row in regressions(result))
        is_right = (result["verdict"], worst) == (verdict, blocks) and is_named
        right += is_right
        seconds.append(took)
        print(
            f"{'right' if is_right else 'WRONG'} {file.stem}: {result['verdict']}, blocks {worst}, {took:.1f} s"
        )
        for line in [*map(describe, regressions(result)), *result["inconclusive"]]:
            print(line)
    print(
        f"{right} of {len(files)} right; median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s"
    )


def upgraded(db: str, version: str) -> None:
    result, took = check(db, "--upgrade-to", version)
    counts = Counter(row["status"] for row in result["statements"])
    timed = [row for row in result["statements"] if row["before_ms"]]
    speedup = statistics.geometric_mean(row["before_ms"] / row["after_ms"] for row in timed)
    print(f"PostgreSQL {version}: {result['verdict']}, {dict(counts)}, {speedup:.2f}x, {took:.0f} s")
    print(*map(describe, regressions(result)), *result["inconclusive"], sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("apps", type=Path, nargs="*", default=APPS, help="folders like those in apps/")
    parser.add_argument("--only", default="*", metavar="PATTERN", help="the migrations to check")
    parser.add_argument(
        "--empty", type=int, default=0, metavar="RUNS", help="also check no change, under load"
    )
    parser.add_argument("--upgrade-to", metavar="VERSION", help="also compare with this PostgreSQL")
    parser.add_argument("--snapshot", action="store_true", help="check on a snapshot")
    given = parser.parse_args()
    for app in given.apps:
        print(app.name)
        with loaded(app) as postgres:
            play(postgres, app, "loaded", seed=1)
            db = snapshot(postgres, "loaded") if given.snapshot else postgres.url("loaded")
            if files := sorted((app / "migrations").glob(f"{given.only}.sql")):
                labelled(db, files)
            if given.upgrade_to:
                upgraded(db, given.upgrade_to)
            if given.empty:
                with busy_machine():
                    print(Counter(check(db, "/dev/null")[0]["verdict"] for _ in range(given.empty)))


if __name__ == "__main__":
    main()
