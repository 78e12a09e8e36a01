"""Applies and rolls back each light kind under pgbench, kills it at each step, and lets a change hurt."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import AFS, Server, afs, program, server

ROWS = 100_000
COLUMNS = "id int NOT NULL, dock_id int, day int, note text"
PARTITIONS = "".join(
    f"CREATE TABLE ride_{n} PARTITION OF ride FOR VALUES WITH (MODULUS 8, REMAINDER {n});" for n in range(8)
)
TABLES = {
    "plain": f"CREATE TABLE ride ({COLUMNS});",
    "partitioned": f"CREATE TABLE ride ({COLUMNS}) PARTITION BY HASH (id); {PARTITIONS}",
}
FILL = f"""INSERT INTO ride SELECT i, i % 5000, i % 10, md5(i::text) FROM generate_series(1, {ROWS}) i;
    CREATE INDEX ON ride (id); VACUUM ANALYZE;"""
QUERY = "SELECT id FROM ride WHERE dock_id = 7 AND day = 7"
KINDS = {
    "index": ["CREATE INDEX ON ride (dock_id)"],
    "composite_index": ["CREATE INDEX ON ride (dock_id, day)"],
    "partial_index": ["CREATE INDEX ON ride (dock_id) WHERE day = 7"],
    "statistics": [
        "CREATE STATISTICS pair ON dock_id, day FROM ride",
        "ALTER TABLE ride ALTER dock_id SET STATISTICS 200",
    ],
}
WRITES = rf"""\set id random(2, {ROWS})
BEGIN;
UPDATE ride SET note = 'changed' WHERE id = :id;
INSERT INTO ride VALUES (:id + {ROWS}, 1, 1, 'new');
COMMIT;
"""
LONG_TRANSACTION = "BEGIN; UPDATE ride SET note = '' WHERE id + 0 = 1; SELECT pg_sleep(2); COMMIT"
STATE = """SELECT indexrelid::regclass, indisvalid FROM pg_index WHERE indexrelid > 16383 ORDER BY indexrelid::regclass::text;
    SELECT stxname FROM pg_statistic_ext;
    SELECT count(*) FROM pg_attribute WHERE attstattarget = 200;
    SELECT count(*) FROM pg_locks WHERE locktype = 'advisory';"""


class Site:
    """A database, and the folder that holds its result and journal."""

    def __init__(self, postgres: Server, name: str, folder: Path, script: str) -> None:
        postgres.create(name, script)
        self.postgres, self.name, self.folder, self.url = postgres, name, folder, postgres.url(name)

    def measure(self, query: str, setup: list[str], *flags: str) -> Any:
        """Saves a result whose winner is this setup, whether or not it won."""
        (self.folder / "query.sql").write_text(query)
        (self.folder / "idea.json").write_text(json.dumps({"setup": setup}))
        proposal = ("--kinds", "none", "--proposal", str(self.folder / "idea.json"))
        result = afs("optimize", self.folder / "query.sql", "--db", self.url, *proposal, *flags)
        result["winner"] = result["proposals"][0]
        (self.folder / "result.json").write_text(json.dumps(result))
        return result

    def start(self, command: str) -> "subprocess.Popen[str]":
        arguments = [str(AFS), command, "result.json", "--db", self.url, "--yes", "--json"]
        pipe = subprocess.PIPE
        return subprocess.Popen(arguments, cwd=self.folder, text=True, stdout=pipe, stderr=pipe)

    def run(self, command: str, status: str) -> Any:
        output, errors = self.start(command).communicate()
        outcome = json.loads(output or "{}")
        require(outcome.get("status") == status, f"{command}: {output}{errors}")
        return outcome

    def kill(self, command: str, lines: int) -> bool:
        """Kills the command just after so many lines of progress, and says whether it got that far."""
        with self.start(command) as process:
            assert process.stderr is not None
            reached = all(process.stderr.readline() for _ in range(lines))
            time.sleep(lines % 4 * 0.01)
            process.kill()
        return reached

    def state(self) -> str:
        # The server takes a moment to see that a session has ended.
        time.sleep(0.1)
        return self.postgres.psql(self.name, STATE)

    @contextmanager
    def long_transaction(self) -> Iterator[None]:
        command = [program("psql"), "-Xq", self.url, "-c", LONG_TRANSACTION]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL):
            time.sleep(0.2)
            yield


def require(holds: bool, complaint: str) -> None:
    if not holds:
        sys.exit(complaint)


def under_load(site: Site) -> None:
    (site.folder / "writes.sql").write_text(WRITES)
    load = [program("pgbench"), "-n", "-c4", "-R300", "-T3600", "-l", "-f", "writes.sql", site.url]
    with subprocess.Popen(load, cwd=site.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as pgbench:
        try:
            for setup in KINDS.values():
                site.measure(QUERY, setup, "--estimate-only")
                site.run("apply", "applied")
                site.run("rollback", "rolled_back")
            site.measure(QUERY, KINDS["index"] + KINDS["statistics"], "--estimate-only")
            for command, status in [("apply", "applied"), ("rollback", "rolled_back")]:
                with site.long_transaction():
                    site.run(command, status)
        finally:
            # The signal with which pgbench's own timer ends a run.
            pgbench.send_signal(14)
        report, errors = pgbench.communicate()
    latencies = [
        line.split()[2] for line in (site.folder / f"pgbench_log.{pgbench.pid}").read_text().splitlines()
    ]
    failed = sum(not latency.isdigit() for latency in latencies)
    require(pgbench.returncode == 0 and not failed, f"pgbench: {report!r} {errors!r}")
    worst = max(map(int, latencies)) / 1000
    print(f"{site.name}: {len(latencies)} transactions, {failed} failed, the slowest took {worst:.0f} ms")
    require(worst < 1000, "a transaction stalled for over a second")


def killed(site: Site) -> None:
    site.measure(QUERY, KINDS["index"] + KINDS["statistics"], "--estimate-only")
    before = site.state()
    site.run("apply", "applied")
    after, kills = site.state(), 0
    for command, status, expected in [("rollback", "rolled_back", before), ("apply", "applied", after)]:
        for lines in range(1, 100):
            site.run(*(("rollback", "rolled_back") if command == "apply" else ("apply", "applied")))
            if not site.kill(command, lines):
                break
            kills += 1
            site.run(command, status)
            require(site.state() == expected, f"{command}, killed after {lines} lines, left {site.state()}")
    print(f"{site.name}: killed {kills} times, and whole after each second run")


def hurts(postgres: Server, folder: Path) -> None:
    """On the fork, open jobs are of every age. By the time of the apply, only the newest are."""
    jobs = """CREATE TABLE job AS SELECT hashint4(i) AS created, i % 20 = 0 AS open, md5(i::text) AS note
        FROM generate_series(1, 300000) i; VACUUM ANALYZE"""
    site = Site(postgres, "jobs", folder, jobs)
    result = site.measure(
        "SELECT * FROM job WHERE open ORDER BY created LIMIT 5", ["CREATE INDEX ON job (created)"]
    )
    postgres.psql("jobs", "UPDATE job SET open = false WHERE open AND created < 2100000000")
    before = site.state()
    reason = site.run("apply", "rolled_back")["reason"]
    require(site.state() == before, "the index stayed")
    print(f"{result['winner']['speedup']:.0f}x faster on the fork, and rolled back: {reason}")


def main() -> None:
    with server() as postgres, tempfile.TemporaryDirectory() as folder:
        sites = [Site(postgres, name, Path(folder), table + FILL) for name, table in TABLES.items()]
        for site in sites:
            under_load(site)
        hurts(postgres, Path(folder))
        for site in sites:
            killed(site)


if __name__ == "__main__":
    main()
