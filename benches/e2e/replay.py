"""replay.py PAIRS DB: imports rewrite pairs, replays them, and holds AFS's findings against their labels."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from harness import AFS, afs

EXAMPLES = 4
CLEAR_GAIN = 1.5


def label(attempt: Any) -> str:
    return {"ERROR": "error", "FAIL": "wrong"}.get(attempt["recorded"]["status"], "valid")


def finding(attempt: Any) -> str:
    found = attempt["found"]
    if not found:
        return "skipped"
    if not found["verdict"]:
        return "error"
    if found["verdict"] != "different":
        return f"{found['verdict']}, with data {found['data']}"
    if found["data"] == "different":
        return "different on the data"
    if found["data"] == "not_run":
        return "different in its columns' names or types"
    return f"different on generated rows, with data {found['data']}"


def compare_verdicts(attempts: list[Any]) -> None:
    kinds = defaultdict(list)
    for attempt in attempts:
        kinds[label(attempt), finding(attempt)].append(attempt)
    print(f"{'label':6} {'count':>5}  AFS")
    for (labelled, found), members in sorted(kinds.items()):
        print(f"{labelled:6} {len(members):5}  {found}")
    agreements = [("error", "error"), ("wrong", "different on the data"), ("valid", "tested")]
    for (labelled, found), members in sorted(kinds.items()):
        if not any(labelled == theirs and found.startswith(ours) for theirs, ours in agreements):
            print(f"\nLabelled {labelled}; {found}:")
            for attempt in members[:: max(1, len(members) // EXAMPLES)][:EXAMPLES]:
                reason = attempt["skipped"] or attempt["found"]["reason"]
                print(f"  {attempt['query_id']} worker {attempt['worker_id']}: {reason[:200]}")


def compare_speedups(attempts: list[Any]) -> None:
    timed = [
        attempt
        for attempt in attempts
        if label(attempt) == "valid"
        and attempt["recorded"]["speedup"]
        and attempt["found"]
        and attempt["found"]["speedup"]
    ]
    best = {
        attempt["query_id"]: attempt for attempt in sorted(timed, key=lambda it: it["recorded"]["speedup"])
    }
    groups = {
        "all labelled valid": timed,
        "recorded from 1.1x": [attempt for attempt in timed if attempt["recorded"]["speedup"] >= 1.1],
        "recorded from 2x": [attempt for attempt in timed if attempt["recorded"]["speedup"] >= 2],
        "each query's best": list(best.values()),
    }
    print(f"\n{'':20} {'count':>5} {'recorded':>9} {'measured':>9}  now")
    for name, members in groups.items():
        if members:
            then, now = (
                statistics.geometric_mean(attempt[side]["speedup"] for attempt in members)
                for side in ("recorded", "found")
            )
            statuses = Counter(attempt["found"]["status"] for attempt in members).most_common()
            print(f"{name:20} {len(members):5} {then:8.2f}x {now:8.2f}x  {dict(statuses)}")
    clear = {
        attempt["query_id"]
        for attempt in timed
        if attempt["found"]["status"] in ("WIN", "IMPROVED")
        and attempt["found"]["speedup"] >= CLEAR_GAIN
        and attempt["found"]["data"] == "equal"
    }
    print(
        f"\n{len(clear)} queries return rows and have a rewrite from {CLEAR_GAIN}x: {' '.join(sorted(clear))}"
    )


def run(pairs: Path, db: str, folder: Path, options: list[str]) -> None:
    imported = afs("blackboard", "import", pairs.resolve(), "--blackboard", folder)
    print(f"Imported {imported['imported']}; {len(imported['problems'])} unusable", file=sys.stderr)
    command: list[str | Path] = [
        AFS,
        "blackboard",
        "replay",
        "--db",
        db,
        "--blackboard",
        folder,
        "--resume",
        "--json",
        *options,
    ]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    (folder.parent / "replay.json").write_text(printed)
    result = json.loads(printed)
    summary, database = result["summary"], result["database"]
    print(
        f"{database['engine']} {database['version']}: {summary['replayed']} replayed"
        f" ({summary['resumed']} earlier), {summary['skipped']} skipped, in {result['elapsed_ms'] / 1000:.0f} s\n"
    )
    compare_verdicts(result["attempts"])
    compare_speedups(result["attempts"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to afs blackboard replay.")
    parser.add_argument("pairs", type=Path)
    parser.add_argument("db")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the blackboard and replay.json; a second run resumes"
    )
    arguments, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(arguments.pairs, arguments.db, (arguments.keep or Path(scratch)).resolve() / "blackboard", others)
