"""Fixtures for all tests: a working folder of their own, sample entries, and a private PostgreSQL server."""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import harness
import pytest

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PG") or name == "DATABASE_URL"]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True, scope="session")
def _hears_ctrl_c():
    # A shell starts a background job with Ctrl-C ignored, and the tests that press it would wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def samples():
    """The folder with a small file of each shape that import reads."""
    return REPOSITORY / "afs-blackboard/tests/fixtures"


@pytest.fixture
def attempt(samples):
    """Makes a full entry, as a dict."""

    def make(query="q5", speedup=3.0, status="WIN"):
        entry = json.loads((samples / "entry.json").read_text())
        entry["id"] = entry["base"]["query_id"] = query
        entry["outcome"].update(speedup=speedup, status=status)
        return entry

    return make


@pytest.fixture
def command():
    """Runs the `afs` command that the wheel installed."""

    def run(*arguments, **options):
        program = Path(sys.executable).with_name("afs")
        return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)

    return run


class Database:
    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, server.url(name)

    def psql(self, sql):
        """Runs a script, and returns its rows with `|` between values."""
        return self.server.psql(self.name, sql)


@pytest.fixture(scope="session")
def database():
    """Makes a database from a psql script, on a server that listens only on a socket of its own."""
    numbers = itertools.count()
    with harness.server(shared_preload_libraries="pg_stat_statements") as server:

        def create(setup):
            name = f"shop_{next(numbers)}"
            server.create(name, setup)
            return Database(server, name)

        yield create
