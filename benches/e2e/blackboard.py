"""Times an engine profile against plain Python and against DuckDB, on the same generated blackboard.

Each contender runs in a process of its own, in turn, on a file in the page cache. All must give the same answer.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import AFS

BENCHMARKS = ["shop", "billing"]
TRANSFORMS = ["decorrelate", "pushdown", "or_to_union", "single_pass", "early_filter", "keyset", "anti_join"]
CATEGORIES = {"join_method": "enable_nestloop", "scan_method": "enable_seqscan", "jit": "jit"}
TEMPLATE = Path(__file__).parents[2] / "afs-blackboard/tests/fixtures/entry.json"

DUCKDB_QUERY = """
SELECT principle.gap_exploited, first(principle.what), first(principle.why),
       list(id) FILTER (outcome.status IN ('WIN', 'IMPROVED')), list(id) FILTER (outcome.status = 'REGRESSION'),
       list(DISTINCT scanner_finding.category) FILTER (outcome.status = 'REGRESSION'), count(*)
FROM read_json(?, format = 'newline_delimited' {columns}) GROUP BY 1
"""
DUCKDB_COLUMNS = """, columns = {
    id: 'VARCHAR', principle: 'STRUCT(gap_exploited VARCHAR, what VARCHAR, why VARCHAR)',
    outcome: 'STRUCT(status VARCHAR)', scanner_finding: 'STRUCT(category VARCHAR)'}"""


def entries(count: int, benchmark: str) -> Iterator[str]:
    rng, entry = random.Random(benchmark), json.loads(TEMPLATE.read_text())
    for number in range(count):
        transform, speedup = rng.choice(TRANSFORMS), rng.lognormvariate(0.1, 0.6)
        columns = ",\n  ".join(f"sum(o.amount_{rng.randrange(99)}) AS total_{n}" for n in range(10))
        sql = f"SELECT {columns}\nFROM orders o JOIN customers c USING (customer_id)\nWHERE c.region = '{number}'"
        entry["id"] = f"q{rng.randrange(1, 100)}"
        entry["base"].update(query_id=entry["id"], benchmark=benchmark, original_sql=sql)
        entry["opt"].update(worker_id=number % 4 + 1, optimized_sql=f"WITH t AS ({sql}) TABLE t")
        entry["principle"].update(transform_type=transform, gap_exploited=transform.upper())
        entry["provenance"]["run_id"] = f"run_{number // 400}"
        limits = [(2, "WIN"), (1.1, "IMPROVED"), (0.95, "NEUTRAL"), (0, "REGRESSION")]
        entry["outcome"].update(speedup=speedup, status=next(name for at, name in limits if speedup >= at))
        category = rng.choice(list(CATEGORIES))
        settings = {CATEGORIES[category]: "off"} if number % 10 == 0 else {}
        entry["config"]["settings"] = settings
        finding = {
            "claim": "Slower",
            "category": category,
            "setting_tested": settings,
            "implication": "Keep it",
        }
        entry["scanner_finding"] = finding if settings else None
        yield json.dumps(entry) + "\n"


def generate(folder: Path, count: int) -> Path:
    folder.mkdir()
    for benchmark in BENCHMARKS:
        with (folder / f"postgresql_{benchmark}.jsonl").open("w") as file:
            file.writelines(entries(count // len(BENCHMARKS), benchmark))
    return folder


def with_python(folder: Path) -> dict[str, Any]:
    """Loads every line into dicts, which is cheaper than the dataclasses that such scripts build."""
    loaded = [json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.open()]
    gaps: dict[str, dict[str, list[str]]] = {}
    strengths = set()
    for entry in loaded:
        status = entry["outcome"]["status"]
        gap = gaps.setdefault(entry["principle"]["gap_exploited"], {"wins": [], "failures": []})
        if status in ("WIN", "IMPROVED"):
            gap["wins"].append(entry["id"])
        elif status == "REGRESSION":
            gap["failures"].append(entry["id"])
            if entry["scanner_finding"]:
                strengths.add("STRENGTH_" + entry["scanner_finding"]["category"].upper())
    profile = {"gaps": gaps, "strengths": sorted(strengths), "derived_from": len(loaded)}
    # Taken here, so that freeing the entries is not counted.
    return {**profile, "finished": time.perf_counter()}


def with_duckdb(folder: Path, columns: str) -> dict[str, Any]:
    connection = sys.modules["duckdb"].connect()
    connection.execute("SET enable_progress_bar = false")
    rows = connection.execute(DUCKDB_QUERY.format(columns=columns), [f"{folder}/*.jsonl"]).fetchall()
    return {
        "gaps": {row[0]: {"wins": row[3], "failures": row[4]} for row in rows},
        "strengths": sorted({f"STRENGTH_{name.upper()}" for row in rows for name in row[5] if name}),
        "derived_from": sum(row[6] for row in rows),
        "finished": time.perf_counter(),
    }


def rival(name: str, folder: Path) -> None:
    """Prints a rival's profile and its time, without that of starting Python and importing."""
    if name != "python":
        __import__("duckdb")
    started = time.perf_counter()
    columns = DUCKDB_COLUMNS if name == "duckdb-columns" else ""
    profile = with_python(folder) if name == "python" else with_duckdb(folder, columns)
    print(json.dumps({**profile, "seconds": profile["finished"] - started}))


def measure(command: list[str]) -> tuple[float, float, object]:
    """Seconds, peak megabytes, and the answer in a form that can be compared."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit(f"failed: {' '.join(command)}")
        output.seek(0)
        profile = json.load(output)
    gaps = {name: (sorted(gap["wins"]), sorted(gap["failures"])) for name, gap in profile["gaps"].items()}
    answer = hash(repr((sorted(gaps.items()), sorted(profile["strengths"]), profile["derived_from"])))
    return profile.get("seconds", seconds), usage.ru_maxrss / 1024, answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rival", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rival:
        return rival(options.rival[0], Path(options.rival[1]))

    with tempfile.TemporaryDirectory() as scratch:
        full = generate(Path(scratch, "full"), options.entries)
        tenth = generate(Path(scratch, "tenth"), options.entries // 10)
        size = sum(path.stat().st_size for path in full.iterdir())
        profile = [str(AFS), "blackboard", "profile", "postgresql", "--json", "--blackboard"]
        rivals = ["python", "duckdb", "duckdb-columns"]
        commands = {
            "afs": [*profile, str(full)],
            **{name: [sys.executable, __file__, "--rival", name, str(full)] for name in rivals},
            "afs, a tenth of the entries": [*profile, str(tenth)],
        }
        rounds = [{name: measure(line) for name, line in commands.items()} for _ in range(options.rounds)]
    if len({results[name][2] for results in rounds for name in ["afs", *rivals]}) != 1:
        sys.exit("the profiles differ")

    print(f"{options.entries:,} entries of {size // options.entries:,} bytes, median of {options.rounds}\n")
    print("| Profile by | Seconds | AFS takes | Peak MB |\n|---|---|---|---|")
    seconds = {name: statistics.median(results[name][0] for results in rounds) for name in commands}
    for name in commands:
        peak = max(results[name][1] for results in rounds)
        print(f"| {name} | {seconds[name]:.3f} | {seconds['afs'] / seconds[name]:.3f}x | {peak:.0f} |")


if __name__ == "__main__":
    main()
