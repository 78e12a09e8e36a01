"""Fixtures for all tests: a working folder of their own, sample entries, and a private PostgreSQL server."""

import itertools
import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PG") or name == "DATABASE_URL"]:
        monkeypatch.delenv(name)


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
    def __init__(self, programs, url):
        self.programs, self.url = programs, url

    def psql(self, sql):
        """Runs a script, and returns its rows with `|` between values."""
        psql = [self.programs / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.url]
        return subprocess.run(psql, input=sql, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def _programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    assert found[0], "PostgreSQL's server programs are not installed"
    return Path(found[0]).resolve().parent


@pytest.fixture(scope="session")
def database():
    """Makes a database from a psql script, on a server that listens only on a socket of its own."""
    programs, numbers = _programs(), itertools.count()
    with tempfile.TemporaryDirectory(prefix="afs-pytest-") as folder:
        # The server refuses to run as root.
        account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        owner = {"user": account.pw_uid, "group": account.pw_gid} if account else {}
        if account:
            os.chown(folder, account.pw_uid, account.pw_gid)

        def run(program, *arguments):
            line = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(line, cwd=folder, stdout=subprocess.DEVNULL, check=True, **owner)

        def connect(name):
            return Database(programs, f"postgresql://postgres@/{name}?host={folder}&port=5432")

        def create(setup):
            name = f"shop_{next(numbers)}"
            connect("postgres").psql(f"CREATE DATABASE {name}")
            connect(name).psql(setup)
            return connect(name)

        run("initdb", "--username=postgres", "--auth=trust", "--no-sync", "--encoding=UTF8", "--no-locale")
        settings = f"-c listen_addresses= -k {folder} -p 5432 -c fsync=off -c autovacuum=off"
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "-o", settings)
        try:
            yield create
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
