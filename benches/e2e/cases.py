"""Runs `afs optimize` on each case, and times its advice beside the reference.

A case is a folder with setup.sql, query.sql and reference.sql. It is solved when the advice returns the same
rows and takes at most reference + max(1 ms, min(reference, (original - reference) / 2)), each the median of 7
warm runs on a copy of its own. Where the reference changes nothing, it is solved when there is no winner.
Where it changes a write's row count, a suggestion counts. An about.txt may have the lines `kinds: all` and
`never in the setup: VALUE`.
"""

import argparse
import re
import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg
from harness import Server, afs, server, snapshot

RUNS = 7


@dataclass
class Version:
    query: str
    setup: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)
    samples: list[float] = field(default_factory=list)
    answer: object = None

    @classmethod
    def of(cls, winner: Any, query: str) -> "Version":
        settings = [f"SET LOCAL {name} = '{value}'" for name, value in winner["settings"].items()]
        return cls(winner["query"] or query, winner["setup"], settings)


def is_solved(before: float, best: float, after: float) -> bool:
    return after <= best + max(1, min(best, (before - best) / 2))


def reference(case: Path, query: str) -> Version:
    head, _, rewrite = (case / "reference.sql").read_text().partition("-- query\n")
    statements = [part.strip() for part in re.sub("--.*", "", head).split(";") if part.strip()]
    settings = [statement for statement in statements if statement.startswith("SET ")]
    return Version(rewrite or query, [s for s in statements if s not in settings], settings)


def time_in_turn(postgres: Server, versions: list[Version]) -> None:
    with ExitStack() as stack:
        connections = []
        for number, version in enumerate(versions):
            postgres.create(
                f"copy_{number}", "".join(f"{sql};\n" for sql in version.setup), template="source"
            )
            stack.callback(postgres.drop, f"copy_{number}")
            connection = psycopg.connect(postgres.url(f"copy_{number}"), prepare_threshold=None)
            connections.append(stack.enter_context(connection))
        for _ in range(RUNS + 1):
            for version, connection in zip(versions, connections, strict=True):
                connection.execute("; ".join([*version.settings, "SET CONSTRAINTS ALL IMMEDIATE"]).encode())
                started = time.perf_counter()
                cursor = connection.execute(version.query.encode())
                version.samples.append((time.perf_counter() - started) * 1000)
                version.answer = sorted(map(repr, cursor)) if cursor.description else cursor.rowcount
                connection.rollback()


def judge(postgres: Server, case: Path, from_snapshot: bool) -> tuple[bool, bool, float]:
    """Whether the case is solved, whether the advice does harm, and the seconds that AFS took."""
    query = (case / "query.sql").read_text()
    notes = "".join(file.read_text() for file in case.glob("about.txt"))
    about = dict(line.split(": ", 1) for line in notes.splitlines() if ": " in line)
    postgres.create("source", (case / "setup.sql").read_text())
    started = time.perf_counter()
    kinds = about.get("kinds", "light")
    file = case.resolve() / "query.sql"
    db = snapshot(postgres, "source", file) if from_snapshot else postgres.url("source")
    result = afs("optimize", file, "--db", db, "--kinds", kinds)
    seconds = time.perf_counter() - started
    suggestion = next((it for it in result.get("suggestions", []) if it["query"]), None)
    winner = suggestion or result["winner"]
    advice = Version.of(winner, query) if winner else Version(query)
    versions = [Version(query), reference(case, query), advice]
    changes_nothing = versions[0] == versions[1]
    time_in_turn(postgres, versions)
    postgres.drop("source")

    before, best, after = (statistics.median(version.samples[1:]) for version in versions)
    same = advice.answer == versions[bool(suggestion)].answer
    if "never in the setup" in about:
        same &= about["never in the setup"] not in "".join(advice.setup)
    solved = not winner if changes_nothing else same and is_solved(before, best, after)
    harms = bool(winner) and (not same or after > max(before * 1.1, before + 1))
    verdict = "HARMS" if harms else "solved" if solved else "MISSED"
    print(
        f"{case.name:26} {verdict:6} {seconds:5.1f} s  {len(result['proposals']):2} tried  original {before:7.2f}"
        f"  reference {best:6.2f}  advice {after:6.2f} ms  {winner['title'] if winner else ''}",
        *(
            ["(another plan on the snapshot)"]
            if result["fork"].get("synthetic", {}).get("not_reproduced")
            else []
        ),
        flush=True,
    )
    return solved, harms, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prefixes", nargs="*", default=[""], help="how the cases' names begin")
    parser.add_argument("--snapshot", action="store_true", help="find the advice on a snapshot")
    given = parser.parse_intermixed_args()
    cases = [case for case in sorted(given.folder.iterdir()) if case.name.startswith(tuple(given.prefixes))]
    with server() as postgres:
        solved, harms, seconds = zip(*(judge(postgres, case, given.snapshot) for case in cases), strict=True)
    print(f"{sum(solved)} of {len(cases)} solved, {sum(harms)} harmed")
    print(f"start to answer: median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s")


if __name__ == "__main__":
    main()
