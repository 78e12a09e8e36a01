"""Has `afs recommend` measure its changes, and prints its estimates' errors and whether its advice holds."""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from application import APPS, loaded, play
from harness import Server, afs, server

SKETCHES = sorted((Path(__file__).parent / "estimates").glob("*.sql"))
# A few seconds of calls stand for six minutes of a small site's.
HOURS = ["--snapshot-duration-hours", "0.1"]
EVERY_CHANGE = ["--no-limits", "--all", "--threshold", "join_min_frequency_percentage=0"]


def run_sketch(postgres: Server, workload: str, database: str) -> None:
    lines = [line.split(" ", 1) for line in workload.splitlines()[1:]]
    calls = [sql.replace("%s", str(n + 1)) for count, sql in lines for n in range(int(count))]
    postgres.psql(database, "SELECT pg_stat_statements_reset();" + ";\n".join(calls))


def median(figures: list[Any]) -> str:
    errors = [abs(one["error_percentage"]) for one in figures if one and one["error_percentage"] is not None]
    return f"{statistics.median(errors):.1f}%" if errors else ""


def print_errors(result: Any, verbose: bool) -> None:
    """Of the changes that were estimated to gain."""
    kinds = defaultdict(list)
    for change in result["recommendations"] + result["rejected"]:
        if change.get("measured") and change["cost_analysis"]["performance_impact"]["queries_improved"]:
            kinds[change["cost_analysis"]["change"]["type"]].append(change)
    print(
        "| Change | Tried | Storage | Time after | Saved a day | In range | Wrong sign |\n" + "|---" * 7 + "|"
    )
    details = []
    for kind, changes in sorted(kinds.items()):
        sizes: list[Any] = []
        times: list[Any] = []
        savings: list[Any] = []
        in_range = wrong = 0
        for change in changes:
            impact, measured = change["cost_analysis"]["performance_impact"], change["measured"]
            gaining = {it["query_id"] for it in impact["affected_query_details"] if it["daily_impact_ms"] < 0}
            own = [it["after_ms"] for it in measured["queries"] if it["query_id"] in gaining]
            size, saved = measured["storage_mb"], measured["net_time_ms_per_day"]
            sizes, times, savings = [*sizes, size], times + own, [*savings, saved]
            bounds = impact["net_time_range_ms_per_day"]
            in_range += bool(saved) and bounds["low"] <= saved["measured"] <= bounds["high"]
            wrong += any(it and it["estimated"] * it["measured"] < 0 for it in [size, saved])
            wrong += bool(saved) and saved["measured"] == 0
            pairs = " ".join(f"{it['estimated']:.3g}/{it['measured']:.3g}" for it in [size, *own] if it)
            reasons = [measured["error"], *(it["skipped"] for it in measured["queries"])]
            details.append(f"{change['title']}: {pairs} {[*filter(None, reasons)] or ''}")
        cells = [f"`{kind}`", len(changes), median(sizes), median(times), median(savings), in_range, wrong]
        print("|", " | ".join(map(str, cells)), "|")
    print(*details if verbose else [], sep="\n")


def print_advice(postgres: Server, database: str, replay: Callable[[str], None]) -> None:
    """With the default limits: each script runs in psql, and the application still does."""
    command = ["recommend", "--db", postgres.url(database), *HOURS]
    advised, result = afs(*command)["recommendations"], afs(*command, "--measure")
    passed = sum(change["measured"]["passed"] for change in result["recommendations"])
    postgres.create("changed", template=database)
    for change in advised:
        postgres.psql("changed", change["implementation"]["sql"])
    replay("changed")
    for change in reversed(advised):
        postgres.psql("changed", change["rollback"]["sql"])
    postgres.drop("changed")
    print(
        f"{len(advised)} recommended, run as printed, replayed and rolled back; {passed} measured as gains."
    )
    for change in result["recommendations"] + result["rejected"]:
        if "measured" in change:
            print(
                "  +" if change["measured"]["passed"] else "  -",
                change["title"],
                change["measured"]["error"] or "",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "apps", type=Path, nargs="*", default=SKETCHES + APPS, help="as in estimates/ or apps/"
    )
    parser.add_argument("--verbose", action="store_true", help="list each change: estimated/measured")
    given = parser.parse_args()
    for app in given.apps:
        print(f"\n{app.stem}")
        if app.is_dir():
            with loaded(app) as postgres:
                play(postgres, app, "loaded", seed=1)
                print_advice(postgres, "loaded", partial(play, postgres, app, seed=2))
            continue
        setup, workload = app.read_text().split("-- workload")
        with server(shared_preload_libraries="pg_stat_statements") as postgres:
            postgres.create("loaded", f"CREATE EXTENSION pg_stat_statements;{setup}VACUUM ANALYZE")
            run_sketch(postgres, workload, "loaded")
            result = afs("recommend", "--db", postgres.url("loaded"), *HOURS, *EVERY_CHANGE, "--measure")
            print_errors(result, given.verbose)
            print_advice(postgres, "loaded", partial(run_sketch, postgres, workload))


if __name__ == "__main__":
    main()
