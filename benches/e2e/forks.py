"""How long a fork takes, beside PostgreSQL's own tools on the same database in the same run."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import harness

RUNS = 3
SHOP = """
CREATE TABLE customer AS SELECT n AS id, md5(n::text) AS name FROM generate_series(1, 50000) n;
CREATE TABLE purchase AS
    SELECT n AS id, 1 + n % 50000 AS customer_id, md5(n::text) AS note FROM generate_series(1, 400000) n;
ALTER TABLE customer ADD PRIMARY KEY (id);
ALTER TABLE purchase ADD PRIMARY KEY (id), ADD FOREIGN KEY (customer_id) REFERENCES customer;
VACUUM ANALYZE;
"""


def fork_seconds(url: str, *flags: str) -> float:
    """From the start of the command to its first measurement on the fork."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "query.sql").write_text("SELECT * FROM purchase WHERE id = 7")
        command = [str(harness.AFS), "optimize", "query.sql", "--db", url, "--kinds", "index", *flags]
        began = time.monotonic()
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as run:
            lines = [(line, time.monotonic() - began) for line in run.stderr or []]
        return next(seconds for line, seconds in lines if line.startswith("Measuring"))


def main() -> None:
    with harness.server() as server:
        server.create("shop", SHOP)
        url, spare = server.url("shop"), server.url("postgres")

        def by_hand(template: str, restore: bool) -> float:
            began = time.monotonic()
            server.psql("postgres", f"CREATE DATABASE twin TEMPLATE {template}")
            if restore:
                dump = subprocess.check_output([harness.program("pg_dump"), url], text=True)
                server.psql("twin", dump + "ANALYZE")
            seconds = time.monotonic() - began
            server.drop("twin")
            return seconds

        ways: dict[str, Callable[[], float]] = {
            "`CREATE DATABASE ... TEMPLATE` in psql": lambda: by_hand("shop", restore=False),
            "`--fork template`": lambda: fork_seconds(url, "--fork", "template"),
            "`pg_dump`, psql and `ANALYZE` into a running server": lambda: by_hand("template0", restore=True),
            "`--fork-server`, the same server": lambda: fork_seconds(url, "--fork-server", spare),
            "`--fork copy`, starting a private server": lambda: fork_seconds(url, "--fork", "copy"),
        }
        rounds = [[way() for way in ways.values()] for _ in range(RUNS)]
        print("Database:", server.psql("shop", "SELECT pg_size_pretty(pg_database_size('shop'))"))
        print("\n| Way | Seconds |\n|---|---|")
        for name, seconds in zip(ways, zip(*rounds, strict=True), strict=True):
            print(f"| {name} | {statistics.median(seconds):.2f} |")


if __name__ == "__main__":
    main()
