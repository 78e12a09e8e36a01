"""Snapshots of large sources: how fast they are taken and filled, and whether their advice holds at full size."""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
from application import APPS
from cases import RUNS, Version, is_solved, reference
from harness import AFS, Server, afs, program, server, snapshot

CASES = Path(__file__).parents[2] / "tests/fixtures/cases"
FAST_LOADS = {"wal_level": "minimal", "max_wal_senders": "0", "maintenance_work_mem": "256MB"}
TABLES = "SELECT relid::regclass FROM pg_stat_user_tables"
KEYS = """
SET client_min_messages = warning;
SELECT format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I CASCADE', conrelid::regclass, conname) FROM pg_constraint
WHERE contype IN ('p', 'u', 'f') AND conrelid >= 16384 \\gexec
SELECT format('DROP INDEX %s', indexrelid::regclass) FROM pg_stat_user_indexes \\gexec
"""


def size(postgres: Server, database: str) -> int:
    return int(postgres.psql(database, "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"))


def load(postgres: Server, database: str, cases: list[Path], megabytes: int) -> None:
    """Each case's longest series is lengthened until the cases have this size together."""
    postgres.create(database)
    for case in cases:
        setup = (case / "setup.sql").read_text()
        postgres.create("one", setup)
        factor = megabytes * 2**20 / len(cases) / size(postgres, "one")
        postgres.drop("one")
        rows = max(map(int, re.findall(r"generate_series\(1,(\d+)\)", setup)))
        postgres.psql(
            database, setup.replace(f"(1,{rows})", f"(1,{round(rows * factor)})").replace("ANALYZE;", "")
        )
    postgres.psql(database, "VACUUM ANALYZE")


def run_on(file: str, folder: str, limit: str) -> tuple[float, float]:
    """The seconds and the peak megabytes of a run that only needs the snapshot's server."""
    statement = Path(folder) / "one.sql"
    statement.write_text("SELECT 1")
    command = ["optimize", str(statement), "--estimate-only", "--db", file, "--size-limit", limit, "--quiet"]
    started, peak = time.monotonic(), 0
    with subprocess.Popen([str(AFS), *command], cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.02)
    assert process.returncode == 0
    return time.monotonic() - started, peak / 1024


def filling(postgres: Server, database: str) -> None:
    """The whole first run on a snapshot, against COPY of the source's rows from files. Neither has an index."""
    postgres.psql(database, KEYS)
    with tempfile.TemporaryDirectory() as folder:
        copies = ""
        for number, table in enumerate(postgres.psql(database, TABLES).splitlines()):
            postgres.psql(database, f"\\copy {table} TO '{folder}/{number}'")
            copies += f"BEGIN; TRUNCATE {table};\n\\copy {table} FROM '{folder}/{number}' (FREEZE)\nCOMMIT;\n"
        dump = [program("pg_dump"), "--section=pre-data", postgres.url(database)]
        postgres.create("empty", subprocess.check_output(dump, text=True))
        started = time.monotonic()
        postgres.psql("empty", copies.replace("TRUNCATE ", "TRUNCATE public."))
        copied = time.monotonic() - started
        postgres.drop("empty")
        file = snapshot(postgres, database)
        (first, peak), (again, _) = (run_on(file, folder, "100GB") for _ in range(2))
    print(
        f"{database}, {size(postgres, database) / 2**20:.0f} MB: COPY {copied:.1f} s, first run {first:.1f} s",
        f"({first / copied:.2f}x) in {peak:.0f} MB, second run {again:.1f} s",
    )


def timed(postgres: Server, version: Version) -> float:
    with psycopg.connect(postgres.url("large"), prepare_threshold=None) as connection:
        for sql in version.setup + version.settings:
            connection.execute(sql.replace(" CONCURRENTLY", "").encode())
        for _ in range(RUNS + 1):
            started = time.perf_counter()
            cursor = connection.execute(version.query.encode())
            version.samples.append((time.perf_counter() - started) * 1000)
        version.answer = sorted(map(repr, cursor))
        connection.rollback()
    return statistics.median(version.samples[1:])


def large(postgres: Server, cases: list[Path], limit: str) -> None:
    started = time.monotonic()
    file = snapshot(postgres, "large", *(case / "query.sql" for case in cases))
    taken = time.monotonic() - started
    with tempfile.TemporaryDirectory() as folder:
        seconds, peak = run_on(file, folder, limit)
        print(
            f"{size(postgres, 'large') / 2**30:.1f} GB: taken in {taken:.1f} s, {Path(file).stat().st_size >> 10} kB;",
            f"filled to {limit} in {seconds:.0f} s and {peak:.0f} MB",
        )
        for case in cases:
            query = (case / "query.sql").read_text()
            result = afs("optimize", case / "query.sql", "--db", file, "--size-limit", limit, folder=folder)
            winner = result["winner"] or {
                "title": "",
                "setup": [],
                "query": None,
                "settings": {},
                "storage": None,
            }
            versions = [Version(query), reference(case, query), Version.of(winner, query)]
            before, best, after = (timed(postgres, version) for version in versions)
            verdict = (
                "solved"
                if versions[2].answer == versions[0].answer and is_solved(before, best, after)
                else "MISSED"
            )
            print(
                f"{case.name:24} {verdict}  original {before:.1f}  reference {best:.1f}  advice {after:.1f} ms ",
                winner["title"],
            )
        found = result["fork"]["synthetic"]
        print(f"{len(found['reproduced'])} plans reproduced, {len(found['not_reproduced'])} not")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", type=int, metavar="GB", help="judge advice for a source of this size")
    parser.add_argument("--size-limit", default="500MB")
    parser.add_argument("--cases", default="01,04,10,11,13", help="the numbers of cases that only read")
    given = parser.parse_args()
    cases = [case for case in sorted(CASES.iterdir()) if case.name[:2] in given.cases.split(",")]
    with server(**FAST_LOADS) as postgres:
        load(postgres, "large", cases, 1024 * (given.large or 1))
        if given.large:
            large(postgres, cases, given.size_limit)
            return
        filling(postgres, "large")
        for app in APPS:
            postgres.create(app.name, (app / "setup.sql").read_text())
            filling(postgres, app.name)


if __name__ == "__main__":
    main()
