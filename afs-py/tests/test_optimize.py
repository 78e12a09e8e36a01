import datetime
import json
import os
import signal
import threading
import time
from pathlib import Path

import pytest

import afs
from afs._statements import parameters

SETUP = """
CREATE TABLE parcel (id int PRIMARY KEY, depot int NOT NULL, weight int NOT NULL, label text NOT NULL);
INSERT INTO parcel SELECT n, n % 5000, n % 97, md5(n::text) FROM generate_series(1, 100000) n;
VACUUM ANALYZE parcel;
"""
QUERY = "SELECT id, label FROM parcel WHERE depot = {}"
INDEX = {"setup": ["CREATE INDEX ON parcel (depot)"]}


@pytest.fixture(scope="module")
def depot(database):
    return database(SETUP)


def test_a_second_run_with_other_literals_tries_the_earlier_winner_first(depot):
    steps = []
    loser = {"setup": "CREATE INDEX ON parcel (weight)"}
    first = afs.optimize(
        QUERY.format(7), db=depot.url, proposals=[loser], kinds="index", progress=steps.append
    )
    assert first.winner.speedup > 2
    assert first.proposals[0].setup != first.winner.setup
    assert first == json.loads(Path(first.saved_to).read_text())
    assert steps
    assert "winner" in first._repr_html_()
    assert depot.psql("SELECT count(*) FROM pg_indexes WHERE tablename = 'parcel'") == "1"

    entries = afs.load_blackboard("postgresql", depot.name)
    assert [entry.outcome.validation.trial.setup for entry in entries] == [it.setup for it in first.proposals]
    [won] = afs.Blackboard().query(tag="winner")
    assert (won.outcome.status, won.semantics.tables_accessed) == ("WIN", ["parcel"])
    assert "in place of Seq Scan" in won.principle.mechanism

    second = afs.optimize(QUERY.format(4321), db=depot.url, kinds="index")
    assert second.proposals[0].setup == first.winner.setup
    assert second.proposals[0].measurement.after_samples_ms != first.winner.measurement.after_samples_ms


def test_a_proposer_and_a_scorer_can_be_written_in_python(depot):
    class Guesser:
        name = "guesser"

        def propose(self, evidence, trials):
            if not trials:
                yield {"setup": f"CREATE INDEX ON {evidence.plan.root.table.name} (depot)"}
                yield {"setup": ["DROP TABLE parcel"], "query": None}

    def broken(evidence, trials):
        raise RuntimeError("out of ideas")

    result = afs.optimize(
        QUERY.format("$1"),
        depot.url,
        params=[7],
        kinds=[],
        proposers=[Guesser(), broken],
        scorer=lambda contender: {"performance": 77, "storage": 77, "complexity": 77, "risk": 77},
        blackboard=False,
    )
    assert (result.winner.proposer, result.winner.score.weighted_total) == ("guesser", pytest.approx(77))
    assert sorted(trial.status for trial in result.proposals) == ["measured", "refused"]
    assert any("out of ideas" in warning for warning in result.warnings)
    assert not Path(".afs/blackboard").exists()


def test_the_command_files_trials_where_it_is_told(depot, command):
    Path("by_depot.sql").write_text(QUERY.format(7))
    Path("index.json").write_text(json.dumps(INDEX))
    optimize = ["optimize", "by_depot.sql", "--db", depot.url, "--kinds", "none", "--proposal", "index.json"]
    command(*optimize, "--no-blackboard", check=True)
    command(*optimize, "--blackboard", "team", "--benchmark", "parcels", check=True)
    assert [entry.id for entry in afs.load_blackboard("postgresql", "parcels", "team")] == ["by_depot"]
    assert not Path(".afs/blackboard").exists()
    assert command(*optimize, "--benchmark", "../up").returncode == 2


def test_ctrl_c_cancels_the_statement_and_deletes_the_fork(depot):
    server, databases = depot.server, "SELECT count(*) FROM pg_database"
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    before = server.psql("postgres", databases)

    def interrupt():
        for _ in range(600):
            if server.psql("postgres", sleeping) != "0":
                return os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.1)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        afs.optimize("SELECT pg_sleep(50) FROM parcel WHERE id = 1", depot.url, statement_timeout="1m")
    assert (server.psql("postgres", databases), server.psql("postgres", sleeping)) == (before, "0")


def test_failures_are_exceptions_of_their_kind(depot, tmp_path):
    with pytest.raises(afs.AfsError) as failure:
        afs.optimize("SELECT wieght FROM parcel", depot.url)
    assert failure.value.sqlstate == "42703"
    with pytest.raises(ConnectionError) as failure:
        afs.optimize("SELECT 1", f"host={tmp_path} password=hunter2")
    assert "hunter2" not in str(failure.value)
    with pytest.raises(ValueError, match="time_budget"):
        afs.optimize("SELECT 1", depot.url, time_budget="soon")
    with pytest.raises(TypeError, match="forks"):
        afs.optimize("SELECT 1", depot.url, forks="copy")


def test_errors_name_keywords_and_leave_the_users_sql_alone(depot):
    with pytest.raises(afs.InputError, match=r'^fork_server= goes with fork="copy"'):
        afs.optimize("SELECT 1", depot.url, fork="template", fork_server=depot.url)
    with pytest.raises(afs.InputError) as failure:
        afs.optimize("SELECT 1", depot.url, kinds="drop_index")
    assert failure.value.hint == 'give kinds="drop_index" to `afs.tune()`'
    with pytest.raises(afs.AfsError, match="--yes"):
        afs.optimize("SELECT '--yes'::int", depot.url)


def test_the_server_reads_python_values_as_they_were_meant(depot):
    meant = {
        "true": True,
        "'\\x00ff'::bytea": b"\0\xff",
        "ARRAY['a\"b\\', NULL, 'NULL']": ['a"b\\', None, "NULL"],
        "ARRAY[[1], [2]]": [[1], [2]],
        "jsonb_build_object('a', 1)": {"a": 1},
        "interval '-1.5 seconds'": datetime.timedelta(seconds=-1.5),
        "timestamp '2026-03-01 09:00'": datetime.datetime(2026, 3, 1, 9),
    }
    for expression, text in zip(meant, parameters(meant.values()), strict=True):
        assert depot.psql(f"SELECT {expression} = $${text}$$") == "t", text
