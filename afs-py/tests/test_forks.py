import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import harness
import pytest

import afs


def test_a_killed_runs_fork_is_listed_and_cleaned(database):
    shop = database("")
    Path("endless.sql").write_text("SELECT pg_sleep(600)")
    program = Path(sys.executable).with_name("afs")
    arguments = ["optimize", "endless.sql", "--db", shop.url, "--time-budget", "1h"]
    with subprocess.Popen([program, *arguments], stderr=subprocess.PIPE, text=True) as run:
        assert any(line.startswith("Measuring") for line in run.stderr)
        run.kill()

    (fork,) = [fork for fork in afs.list_forks(shop.url).forks if fork.method == "template"]
    assert fork.state == "abandoned"
    assert fork.id in [fork.id for fork in afs.clean_forks(db=shop.url).forks]
    assert shop.psql("SELECT count(*) FROM pg_database WHERE datname LIKE 'afs%'") == "0"


def test_commands_make_and_delete_the_fork(database, monkeypatch):
    shop = database("CREATE TABLE ride AS SELECT generate_series(1, 10) AS id")
    monkeypatch.setenv("PATH", f"{harness.programs()}:{os.environ['PATH']}")
    monkeypatch.setenv("PGHOST", str(shop.server.folder))
    monkeypatch.setenv("PGUSER", "postgres")
    create = (
        'createdb -T "$AFS_SOURCE_DATABASE" "$AFS_FORK_NAME" && echo "host=$PGHOST dbname=$AFS_FORK_NAME"'
    )
    delete = 'dropdb --force --if-exists "$AFS_FORK_NAME"'
    result = afs.optimize("SELECT id FROM ride", db=shop.url, fork_create=create, fork_delete=delete)
    assert result.fork.method == "command"
    assert shop.psql("SELECT count(*) FROM pg_database WHERE datname LIKE 'afs%'") == "0"


class Unauthorized(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(401)


def test_validate_pitr_fails_closed_and_needs_keys(database, monkeypatch):
    shop = database("")
    with http.server.HTTPServer(("127.0.0.1", 0), Unauthorized) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("TIGER_API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TIGER_PUBLIC_KEY", "public")
        monkeypatch.setenv("TIGER_SECRET_KEY", "secret")
        result = afs.validate_pitr(db=shop.url)
        server.shutdown()
    assert (result.rollback_ok, result.cleanup_ok, result.fork_create_duration_ms) == (False, True, None)
    assert "401" in result.error

    monkeypatch.delenv("TIGER_SECRET_KEY")
    with pytest.raises(afs.InputError, match="TIGER_SECRET_KEY"):
        afs.validate_pitr(db=shop.url)
