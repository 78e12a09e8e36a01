"""What the first release stored works in the commands that take it. Never edit those files to make a test pass."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import REPOSITORY, Database

import afs

STORED = REPOSITORY / "tests/stored/v1"
RESULTS = STORED / "results"
REPORTED = [
    *sorted(path.stem for path in RESULTS.glob("optimize*")),
    *["verify", "verify-tested", "tune", "recommend", "apply", "rollback", "validate-pitr", "replay"],
]
ADVICE = ["optimize", "optimize-losers", "optimize-materialized_view", "optimize-denormalization"]
ADVICE += ["optimize-partitioning", "tune"]
OBJECTS = """
SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace
UNION ALL SELECT stxname FROM pg_statistic_ext
UNION ALL SELECT attname || ' ' || attstattarget FROM pg_attribute
WHERE attrelid = 'loan'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY 1
"""


@pytest.fixture(scope="module")
def original(database):
    return database((STORED / "inputs/library.sql").read_text())


@pytest.fixture
def library(original):
    """A copy for one test."""
    original.server.create("library", template=original.name)
    yield Database(original.server, "library")
    original.server.drop("library")


@pytest.fixture
def printed(command):
    def run(*arguments):
        done = command(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("name", REPORTED)
def test_a_result_has_a_report(name, command):
    done = command("report", RESULTS / f"{name}.json", "--format", "markdown")
    assert (done.returncode, done.stdout[:1]) == (0, "#"), done.stderr


@pytest.mark.parametrize("name", ADVICE)
def test_advice_is_emitted_and_planned_as_it_was_measured(name, library, printed):
    file = RESULTS / f"{name}.json"
    result = json.loads(file.read_text())
    flags = [file, "--db", library.url, "--allow-other-database"]
    assert printed("apply", *flags, "--emit", "sql")["text"]
    plan = printed("apply", *flags, "--dry-run")
    assert plan["status"] == "planned"
    planned = "\n".join(step["sql"] for step in plan["steps"])
    for sql in result.get("winner", result)["setup"]:
        assert sql.removeprefix("BEGIN;\n").removesuffix(";\nCOMMIT") in planned


def test_the_same_database_and_tables_are_still_known_as_such(library, printed):
    result = json.loads((RESULTS / "optimize.json").read_text())
    result["database"]["identity"] = library.psql(
        "SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()"
    )
    result["database"]["name"] = library.name
    Path("result.json").write_text(json.dumps(result))
    assert printed("apply", "result.json", "--db", library.url, "--dry-run")["status"] == "planned"


def put_back(stage, library):
    """Leaves a stored journal in `.afs`, and in the database what it says was done.

    The journal names a database and catalog rows by their numbers, so those are replaced by this server's.
    """
    (stored,) = (STORED / "journals" / stage).iterdir()
    journal = json.loads(stored.read_text())
    made = {
        "index": "SELECT oid FROM pg_class WHERE relname LIKE 'loan_reader%'",
        "statistics": "SELECT oid FROM pg_statistic_ext",
        "statistics_target": "SELECT concat(attstattarget, xmin) FROM pg_attribute"
        " WHERE attrelid = 'loan'::regclass AND attname = 'reader'",
    }
    # An apply that is not confirmed changes nothing, and leaves a lock that is named after the database.
    afs.apply(RESULTS / "optimize.json", library.url, allow_other_database=True)
    (lock,) = Path(".afs/journal").glob("*.lock")
    for step in journal["steps"]:
        if step["proof"]["made"]:
            library.psql(step["action"]["sql"])
            step["proof"]["made"] = [library.psql(made[step["subject"]["is"]])]
    lock.with_name(f"{lock.stem}-{stored.name.split('-', 1)[1]}").write_text(json.dumps(journal))


@pytest.mark.parametrize("stage", ["interrupted", "applied", "rolling-back"])
def test_a_journal_is_rolled_back(stage, library, printed):
    before = library.psql(OBJECTS)
    put_back(stage, library)
    assert library.psql(OBJECTS) != before
    assert (
        printed("rollback", RESULTS / "optimize.json", "--db", library.url, "--yes")["status"]
        == "rolled_back"
    )
    assert library.psql(OBJECTS) == before


def test_an_interrupted_apply_is_resumed(library, printed):
    put_back("interrupted", library)
    resumed = printed("apply", RESULTS / "optimize.json", "--db", library.url, "--yes")
    whole = json.loads((RESULTS / "apply.json").read_text())
    assert (resumed["status"], resumed["steps"]) == ("applied", whole["steps"])
    assert "loan_reader_lent_stat" in library.psql(OBJECTS)


def test_the_blackboard_is_read_whole(printed):
    shutil.copytree(STORED / "blackboard", ".afs/blackboard")
    checked = json.loads((RESULTS / "blackboard-check.json").read_text())
    assert printed("blackboard", "check").items() >= {"ok": True, "entries": checked["entries"]}.items()

    lines = [line for file in (STORED / "blackboard").iterdir() for line in file.read_text().splitlines()]
    found = printed("blackboard", "query", "--include-superseded")["entries"]
    assert len(found) == len(lines)
    assert all(json.loads(line) in found for line in lines)
    assert printed("blackboard", "import", STORED / "blackboard")["imported"] == 0

    stored = json.loads((STORED / "engine_profiles/postgresql.json").read_text())
    derived = printed("blackboard", "profile", "postgresql")
    for field in ["derived_from", "gaps", "strengths"]:
        assert derived[field] == stored[field]


def test_a_later_run_learns_from_the_blackboard(library):
    shutil.copytree(STORED / "blackboard", ".afs/blackboard")
    lessons = []
    sql = (STORED / "inputs/by_reader.sql").read_text()
    learner = [lambda evidence, _: lessons.extend(evidence.lessons)]
    afs.optimize(sql, library.url, kinds="none", proposers=learner, benchmark="library")
    assert any(lesson.won and "loan (reader" in lesson.draft.setup[0] for lesson in lessons)


def test_recommendation_input_gives_its_patterns(printed):
    stored = json.loads((RESULTS / "recommend.json").read_text())
    result = printed("recommend", STORED / "recommend-input.json")
    assert result["queries_analyzed"] >= stored["queries_analyzed"]
    assert (
        {one["pattern_id"] for one in result["patterns"]}
        >= {one["pattern_id"] for one in stored["patterns"]}
        != set()
    )


def test_a_later_format_is_refused_by_its_version(library, command):
    later = {"format_version": 99, "command": "optimize", "winner": "of another shape"}
    Path("later.json").write_text(json.dumps(later))
    Path("board").mkdir()
    Path("board/duckdb_library.jsonl").write_text('{"id": "q", "version": {"schema_version": "99.0"}}\n')
    put_back("applied", library)
    (journal,) = Path(".afs/journal").glob("*.json")
    journal.write_text(json.dumps(later))
    for arguments in [
        ["report", "later.json"],
        ["apply", "later.json", "--db", library.url],
        ["blackboard", "query", "--blackboard", "board"],
        ["rollback", RESULTS / "optimize.json", "--db", library.url, "--yes"],
    ]:
        done = command(*arguments)
        assert (done.returncode, "99" in done.stderr) == (2, True), (arguments, done.stderr)
