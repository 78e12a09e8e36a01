"""What the end-to-end benchmarks share: a throwaway PostgreSQL, and the built `afs` command."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

AFS = Path(os.environ.get("AFS", Path(__file__).parents[2] / "target/release/afs")).resolve()


@functools.cache
def programs() -> Path:
    """AFS_PG_BINDIR, or else the system's server, or else the one that scripts/install.sh fetched."""
    if named := os.environ.get("AFS_PG_BINDIR"):
        return Path(named)
    folders = [Path(initdb).resolve().parent] if (initdb := shutil.which("initdb")) else []
    if shutil.which("pg_config"):
        folders.append(Path(subprocess.getoutput("pg_config --bindir")))
    for cache in [Path("/var/cache/afs"), Path.home() / ".cache/afs"]:
        folders += cache.glob("postgres-*/bin")
    for folder in folders:
        if (folder / "initdb").exists():
            return folder
    raise RuntimeError("no PostgreSQL server was found: run scripts/install.sh demo, or set AFS_PG_BINDIR")


def program(name: str) -> str:
    return str(programs() / name)


@dataclass(frozen=True)
class Server:
    folder: Path

    def url(self, database: str) -> str:
        return f"host={self.folder} user=postgres dbname={database}"

    def psql(self, database: str, script: str) -> str:
        command = [program("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", self.url(database)]
        return subprocess.check_output(command, input=script, text=True).strip()

    def create(self, database: str, script: str = "", template: str = "template0") -> None:
        self.psql("postgres", f"CREATE DATABASE {database} TEMPLATE {template}")
        self.psql(database, script)

    def drop(self, database: str) -> None:
        self.psql("postgres", f"DROP DATABASE {database} WITH (FORCE)")


@contextmanager
def server(**settings: str) -> Iterator[Server]:
    """A server with default settings but for these, and with autovacuum and fsync off."""
    folder = Path(tempfile.mkdtemp(prefix="afs-benchmark-"))
    user = "nobody" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)

    def run(name: str, *arguments: str) -> None:
        command = [program(name), "-D", str(folder / "data"), *arguments]
        subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    fixed = {
        "listen_addresses": "",
        "unix_socket_directories": str(folder),
        "autovacuum": "off",
        "fsync": "off",
    }
    try:
        run("initdb", "-U", "postgres", "--auth=trust", "--locale=C.UTF-8", "--no-sync")
        with (folder / "data/postgresql.conf").open("a") as configuration:
            configuration.writelines(f"{name} = '{value}'\n" for name, value in (fixed | settings).items())
        run("pg_ctl", "-l", str(folder / "log"), "start")
        try:
            yield Server(folder)
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
    finally:
        shutil.rmtree(folder)


@contextmanager
def busy_machine() -> Iterator[None]:
    """Keeps every core busy."""
    with ExitStack() as stack:
        for _ in range(os.cpu_count() or 2):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        yield


def afs(*arguments: str | Path, statuses: tuple[int, ...] = (0,), folder: str | None = None) -> Any:
    """Runs the command and returns its JSON. The usual folder is empty, so that no run learns from another."""
    with tempfile.TemporaryDirectory() as empty:
        command = [AFS, *arguments, "--json", "--quiet"]
        done = subprocess.run(command, cwd=folder or empty, capture_output=True, text=True, check=False)
    if done.returncode not in statuses:
        raise RuntimeError(done.stderr.strip())
    return json.loads(done.stdout)


def snapshot(postgres: Server, database: str, *workload: Path) -> str:
    """Takes a snapshot, and returns its file."""
    file = postgres.folder / f"{database}.json"
    afs("snapshot", *workload, "--db", postgres.url(database), "-o", file)
    return str(file)
