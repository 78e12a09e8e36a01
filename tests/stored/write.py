"""Writes a stored example of each format, by running the built `afs` command on the inputs of a folder.

    PYTHONPATH=benches/e2e AFS=target/release/afs python tests/stored/write.py tests/stored/v2

It needs DuckDB's Python package, and its library in AFS_DUCKDB_LIBRARY. A folder that has been released is
never written again, so this refuses one that holds results.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import harness


class StandIn(BaseHTTPRequestHandler):
    """A language model with one idea, and a Tiger Cloud whose fork fails and cannot be deleted."""

    fork: dict[str, Any] | None = None

    def answer(self, status: int, body: object) -> None:
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.endswith("forkService"):
            parent = {"service_id": "library"}
            StandIn.fork = {
                "service_id": "f",
                "name": request["name"],
                "status": "FAILED",
                "forked_from": parent,
            }
            self.answer(202, StandIn.fork)
        else:
            idea = {"setup": ["CREATE INDEX ON loan (title)"], "reason": "Titles are read"}
            choice = {"message": {"content": json.dumps({"proposals": [idea]})}, "finish_reason": "stop"}
            self.answer(200, {"choices": [choice], "usage": {"prompt_tokens": 900, "completion_tokens": 30}})

    def do_GET(self) -> None:
        listed = [StandIn.fork] if StandIn.fork else []
        self.answer(200, listed if self.path.endswith("services") else StandIn.fork)

    def do_DELETE(self) -> None:
        self.answer(403, {})

    def log_message(self, *_: object) -> None:
        pass


class Writer:
    def __init__(self, stored: Path, work: Path, server: harness.Server, stand_in: str) -> None:
        self.stored, self.work, self.server, self.stand_in = stored, work, server, stand_in
        self.db = ("--db", server.url("library"))

    def afs(self, name: str | None, *arguments: str, status: int = 0, **environment: str) -> None:
        """Runs a command, and keeps what it prints as `results/NAME.json`."""
        command = [str(harness.AFS), *arguments, "--json", "--quiet"]
        done = subprocess.run(
            command, cwd=self.work, env=os.environ | environment, capture_output=True, text=True, check=False
        )
        if done.returncode != status:
            raise RuntimeError(f"{arguments}: status {done.returncode}: {done.stderr}")
        if name:
            (self.work / f"{name}.json").write_text(done.stdout)
            self.keep(self.work / f"{name}.json", f"results/{name}.json")

    def keep(self, file: Path, name: str) -> None:
        """Copies a file as it is, but for the working folder's path."""
        text = file.read_text().replace(f"{self.work}/", "")
        (self.stored / name).parent.mkdir(parents=True, exist_ok=True)
        (self.stored / name).write_text(text)

    def keep_folder(self, folder: str, pattern: str, name: str) -> None:
        for file in (self.work / ".afs" / folder).glob(pattern):
            self.keep(file, f"{name}/{file.name}")

    @contextmanager
    def holding(self, sql: str) -> Iterator[None]:
        """Keeps a transaction open, for a step to wait for."""
        command = [harness.program("psql"), "-XqAt", self.server.url("library")]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as psql:
            assert psql.stdin
            assert psql.stdout
            print(f"BEGIN; {sql}; SELECT 1;", file=psql.stdin, flush=True)
            psql.stdout.readline()
            yield

    def optimize(self) -> None:
        mine = ("--kinds", "none", "--proposal", "proposal.json")
        self.afs("optimize", "optimize", "by_reader.sql", *self.db, *mine)
        others = ["--proposal", "proposal-short.json", "--proposal", "proposal-wrong.json"]
        others += ["--proposal", "proposal-refused.json", "--model", "stand-in", "--model-url", self.stand_in]
        losers = ("optimize", "by_reader.sql", *self.db, "--kinds", "none", *others)
        self.afs("optimize-losers", *losers, OPENAI_API_KEY="none")
        for kind, query in [
            ("materialized_view", "by_town.sql"),
            ("denormalization", "by_town.sql"),
            ("partitioning", "by_month.sql"),
        ]:
            flags = ("--kinds", kind, "--weights", "1,0,0,0", "--no-blackboard", "--fail-on-advice")
            self.afs(f"optimize-{kind}", "optimize", query, *self.db, *flags, status=3)

    def duckdb(self) -> None:
        script = "import duckdb; duckdb.connect('library.duckdb').execute(open('library.sql').read())"
        subprocess.run([sys.executable, "-c", script], cwd=self.work, check=True)
        flags = ("--db", "library.duckdb", "--kinds", "materialized_view")
        self.afs("optimize-duckdb", "optimize", "by_town.sql", *flags)

    def other_pipelines(self) -> None:
        self.afs("verify", "verify", "by_reader.sql", "by_reader_wrong.sql", *self.db, status=3)
        self.afs(
            "verify-tested", "verify", "by_reader.sql", "by_reader_same.sql", *self.db, "--databases", "20"
        )
        self.afs("tune", "tune", "workload.sql", *self.db, "--params", "params.json", "--time-budget", "40s")
        self.server.psql("library", "SELECT pg_stat_statements_reset();")
        self.server.psql("library", (self.work / "traffic.sql").read_text())
        flags = ("--snapshot-duration-hours", "0.1", "--save-input", "saved.json", "--measure")
        self.afs("recommend", "recommend", *self.db, *flags)
        self.keep(self.work / "saved.json", "recommend-input.json")

    def tiger(self) -> None:
        keys = {"TIGER_PUBLIC_KEY": "none", "TIGER_SECRET_KEY": "none", "TIGER_API_URL": self.stand_in}
        keys |= {"TIGER_PROJECT_ID": "project", "TIGER_SERVICE_ID": "library"}
        self.afs("validate-pitr", "validate-pitr", *self.db, "--fork", "tiger", status=1, **keys)
        self.keep_folder("tiger", "*.json", "tiger")
        self.afs("forks", "forks", "list", *self.db, "--fork", "tiger", status=0, **keys)

    def blackboard(self) -> None:
        self.afs("replay", "blackboard", "replay", *self.db, "--status", "WIN", "--limit", "1")
        self.afs("blackboard-import", "blackboard", "import", "older.jsonl", "--benchmark", "library")
        self.afs("blackboard-query", "blackboard", "query", "--status", "ERROR", "--limit", "1")
        self.afs("blackboard-check", "blackboard", "check")
        self.afs(None, "blackboard", "profile", "postgresql")
        self.keep_folder("blackboard", "*.jsonl", "blackboard")
        self.keep_folder("engine_profiles", "*.json", "engine_profiles")

    def apply(self) -> None:
        change = ("optimize.json", *self.db, "--yes")
        self.afs("migration", "apply", "optimize.json", *self.db, "--emit", "sql")
        with self.holding("LOCK pg_statistic_ext IN SHARE MODE"):
            self.afs(None, "apply", *change, "--deadline", "2s", status=1)
        self.keep_folder("journal", "*.json", "journals/interrupted")
        self.afs("apply", "apply", *change)
        self.keep_folder("journal", "*.json", "journals/applied")
        with self.holding("LOCK loan IN ACCESS SHARE MODE"):
            self.afs(None, "rollback", *change, "--deadline", "2s", status=1)
        self.keep_folder("journal", "*.json", "journals/rolling-back")
        self.afs("rollback", "rollback", *change)


def main(stored: Path) -> None:
    if (stored / "results").exists():
        sys.exit(f"{stored} has been written already: copy its inputs to a new folder")
    with (
        tempfile.TemporaryDirectory() as work,
        harness.server(shared_preload_libraries="pg_stat_statements") as server,
        ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as stand_in,
    ):
        threading.Thread(target=stand_in.serve_forever, daemon=True).start()
        shutil.copytree(stored / "inputs", work, dirs_exist_ok=True)
        server.create("library", (stored / "inputs/library.sql").read_text())
        server.psql("library", "CREATE EXTENSION pg_stat_statements")
        writer = Writer(stored, Path(work), server, f"http://127.0.0.1:{stand_in.server_port}/v1")
        writer.optimize()
        writer.duckdb()
        writer.other_pipelines()
        writer.tiger()
        writer.blackboard()
        writer.apply()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
