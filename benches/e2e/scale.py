"""What the tables that a statement does not need cost it, and whether large workloads keep to their budgets."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import harness

RUNS = 3
CHAIN = 30
NEEDED = """
CREATE TABLE purchase AS SELECT n AS id, n % 5000 AS customer_id FROM generate_series(1, 100000) n;
VACUUM ANALYZE;
"""
STATEMENT = "SELECT * FROM purchase WHERE customer_id = 7"
FORKS = {"chosen by AFS": [], "`template`": ["--fork", "template"], "`copy`": ["--fork", "copy"]}
# Statements, their budget in seconds, and the most memory in MB.
WORKLOADS = [(500, 20, 200), (5000, 60, 500)]
MOST_OF_BUDGET = 1.15


def tables(count: int) -> str:
    """Tables of 100 rows, in chains of foreign keys."""
    return "".join(
        f"CREATE TABLE t{n} (id int PRIMARY KEY, p int REFERENCES t{n - 1 if n % CHAIN else n}, k int);"
        f"INSERT INTO t{n} SELECT n, n, n % 50 FROM generate_series(1, 100) n;\n"
        for n in range(count)
    )


def partitions(count: int) -> str:
    return "CREATE TABLE event (day int PRIMARY KEY, k int) PARTITION BY LIST (day);" + "".join(
        f"CREATE TABLE event_{n} PARTITION OF event FOR VALUES IN ({n});\n" for n in range(count)
    )


def optimize_seconds(url: str, flags: list[str], folder: Path) -> float:
    (folder / "query.sql").write_text(STATEMENT)
    began = time.monotonic()
    result = harness.afs("optimize", folder / "query.sql", "--db", url, *flags)
    if not result["winner"]:
        raise RuntimeError("the missing index was not found")
    return time.monotonic() - began


def unrelated(server: harness.Server, folder: Path) -> None:
    print("| Beside the statement's table | Fork | Seconds | With ten times as many | Growth |")
    print("|---|---|---|---|---|")
    for schema, count in [(tables, 300), (partitions, 100)]:
        sizes = {"few": count, "many": 10 * count}
        for name, size in sizes.items():
            server.create(name, schema(size) + NEEDED)
        for fork, flags in FORKS.items():
            rounds = [
                [optimize_seconds(server.url(name), flags, folder) for name in sizes] for _ in range(RUNS)
            ]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {count} {schema.__name__} | {fork} | {few:.2f} | {many:.2f} | {many / few:.2f}x |")
        for name in sizes:
            server.drop(name)


def workloads(server: harness.Server, folder: Path) -> None:
    server.create("busy", tables(300) + "ANALYZE")
    print("| Statements over 300 tables | Budget | Seconds | Peak MB | Allowed MB | Kept |")
    print("|---|---|---|---|---|---|")
    for count, budget, most_mb in WORKLOADS:
        workload = folder / "workload.sql"
        workload.write_text(
            "".join(f"SELECT id AS a{n} FROM t{n % 300} WHERE k = 3;\n" for n in range(count))
        )
        command = [str(harness.AFS), "tune", str(workload), "--db", server.url("busy"), "--quiet"]
        began = time.monotonic()
        with subprocess.Popen(
            [*command, "--time-budget", f"{budget}s"],
            cwd=tempfile.mkdtemp(dir=folder),
            stdout=subprocess.DEVNULL,
        ) as run:
            _, status, usage = os.wait4(run.pid, 0)
        if status:
            raise RuntimeError(f"tuning {count} statements failed")
        seconds, peak_mb = time.monotonic() - began, usage.ru_maxrss * 1024 / 1e6
        kept = "yes" if seconds <= MOST_OF_BUDGET * budget and peak_mb <= most_mb else "no"
        print(f"| {count:,} | {budget} | {seconds:.1f} | {peak_mb:.0f} | {most_mb} | {kept} |")


def main() -> None:
    parts = {part.__name__: part for part in [unrelated, workloads]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with harness.server() as server, tempfile.TemporaryDirectory() as folder:
        for name in [only] if only else parts:
            parts[name](server, Path(folder))
            print()


if __name__ == "__main__":
    main()
