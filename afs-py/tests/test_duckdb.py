"""DuckDB files, through the library in the `duckdb` package."""

import json
from pathlib import Path

import duckdb
import pytest

import afs

SLOW = "SELECT count(*) AS n FROM sale WHERE md5(md5(kiosk::text)) IS NOT NULL"
RIGHT = "SELECT count(kiosk) AS n FROM sale"
WRONG = "SELECT count(*) AS n FROM sale"


@pytest.fixture
def shop(monkeypatch):
    monkeypatch.delenv("AFS_DUCKDB_LIBRARY", raising=False)
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute(
            "COPY (SELECT range AS id, range % 50 AS kiosk FROM range(200000)) TO 'sale.parquet'"
        )
        connection.execute("CREATE VIEW sale AS FROM 'sale.parquet'")
        connection.execute("CREATE TABLE kiosk AS SELECT range AS id FROM range(50)")
    return Path("shop.duckdb")


def test_a_run_uses_the_packages_library_and_can_be_replayed(shop):
    result = afs.optimize(SLOW, db=shop, kinds="none", proposals=[{"query": WRONG}, {"query": RIGHT}])
    assert result.database.version == duckdb.__version__
    assert result.winner.query == RIGHT
    assert result.baseline.plan.root.actual_rows == 1
    assert result.warnings == []

    replay = afs.Blackboard().replay(shop)
    assert replay.summary.statuses["FAIL"] == {"FAIL": 1}
    assert [attempt.found.verdict for attempt in replay.attempts] == ["different", "tested"]
    assert "1 of 1 recorded gains held" in replay._repr_html_()
    assert afs.Blackboard().replay(shop, status="FAIL", resume=True).summary.resumed == 1


def test_the_wheels_command_finds_the_library_too(shop, command):
    Path("one.sql").write_text("SELECT count(*) AS n FROM kiosk")
    Path("other.sql").write_text("SELECT count(id) AS n FROM kiosk")
    assert command("verify", "one.sql", "other.sql", "--db", shop).returncode == 3


def test_a_notebooks_own_connection_may_read_but_not_write(shop):
    with duckdb.connect(shop), pytest.raises(afs.ConnectionFailedError, match="in this process"):
        afs.verify(SLOW, WRONG, db=shop)
    with duckdb.connect(shop, read_only=True):
        assert afs.verify(SLOW, WRONG, db=shop).verdict == "different"


def test_a_query_cannot_overwrite_the_file_behind_a_view(shop):
    before = Path("sale.parquet").read_bytes()
    with pytest.raises(afs.RefusedError, match="COPY"):
        afs.optimize("WITH done AS (COPY kiosk TO 'sale.parquet') SELECT 1", db=shop)
    assert Path("sale.parquet").read_bytes() == before


def test_a_model_mends_its_rewrite_reaches_no_file_and_is_shown_no_value():
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute("CREATE TABLE sale AS SELECT 'private' || range % 50 AS kiosk FROM range(200000)")
    before, prompts = Path("shop.duckdb").read_bytes(), []
    first_ideas = {
        "optimizer settings": {"settings": {"profiling_output": "profile.json"}},
        "cautious rewrites": {"query": "SELECT max(kiosk::bigint) AS n FROM sale"},
        "restructuring": {"query": WRONG},
        "precomputing": {"setup": ["COPY sale TO 'sale.csv'"]},
    }

    def model(prompt):
        prompts.append(prompt.user)
        idea = next(idea for strategy, idea in first_ideas.items() if strategy in prompt.asker)
        has_witness = idea == {"query": WRONG} and "INSERT INTO" in prompt.user
        return json.dumps({"proposals": [{"query": RIGHT} if has_witness else idea]})

    result = afs.optimize(SLOW, db="shop.duckdb", kinds="none", models=[model])
    outcomes = [trial.verdict or trial.status for trial in result.proposals]
    assert sorted(outcomes) == ["different", "failed", "refused", "refused", "tested"]
    assert result.winner.query == RIGHT
    assert "kiosk varchar" in prompts[0]
    assert all("private" not in prompt for prompt in prompts)
    assert Path("shop.duckdb").read_bytes() == before
    assert sorted(path.name for path in Path.cwd().iterdir()) == [".afs", "shop.duckdb"]
