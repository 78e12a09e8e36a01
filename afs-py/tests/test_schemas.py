"""The files of `schemas/` accept what AFS prints, what it stored, and what it reads."""

import json
from pathlib import Path

import pytest
from conftest import REPOSITORY
from jsonschema import Draft202012Validator, validators

import afs

SCHEMAS = REPOSITORY / "schemas"
STORED = REPOSITORY / "tests/stored/v1"
INPUTS = STORED / "inputs"

# What an earlier release wrote lacks the fields that have been added since.
EarlierValidator = validators.extend(Draft202012Validator, {"required": lambda *_: ()})


def load(path):
    return json.loads(path.read_text())


def validator(name, kind=Draft202012Validator):
    return kind(load(SCHEMAS / f"{name}.json"))


def test_the_command_prints_each_schema_and_each_is_one(command):
    assert (SCHEMAS / "optimize.json").exists()
    for file in SCHEMAS.iterdir():
        Draft202012Validator.check_schema(load(file))
        assert command("schema", file.stem).stdout == file.read_text()
    assert command("schema", "result").returncode == 2


@pytest.mark.parametrize("file", sorted((STORED / "results").iterdir()), ids=lambda file: file.stem)
def test_a_stored_result_fits(file):
    name = (
        file.stem if (SCHEMAS / file.name).exists() else file.stem.split("-")[0].replace("rollback", "apply")
    )
    validator(name, EarlierValidator).validate(load(file))


def test_other_stored_files_fit():
    validator("profile", EarlierValidator).validate(load(STORED / "engine_profiles/postgresql.json"))
    for file in [STORED / "recommend-input.json", REPOSITORY / "examples/recommend.json"]:
        validator("recommend-input").validate(load(file))
    for file in INPUTS.glob("proposal*.json"):
        validator("proposal").validate(load(file))
    for file in (STORED / "blackboard").iterdir():
        for line in file.read_text().splitlines():
            validator("entry").validate(json.loads(line))


def test_what_each_command_prints_fits(database, command):
    db = ["--db", database((INPUTS / "library.sql").read_text()).url]
    query = INPUTS / "by_reader.sql"
    for name, *arguments in [
        ("optimize", "optimize", query, *db, "--kinds", "index"),
        ("verify", "verify", query, INPUTS / "by_reader_wrong.sql", *db),
        ("tune", "tune", query, *db, "--kinds", "index"),
        ("check", "check", *db, "--workload", query, "--with", "jit=off"),
        ("snapshot", "snapshot", query, *db, "-o", "library.json"),
        ("tune", "tune", "--db", "library.json", "--kinds", "index"),
        ("recommend", "recommend", REPOSITORY / "examples/recommend.json"),
        ("replay", "blackboard", "replay", *db, "--limit", "1"),
        ("migration", "apply", "optimize.json", *db, "--emit", "rails"),
        ("apply", "apply", "optimize.json", *db, "--yes"),
        ("apply", "rollback", "optimize.json", *db, "--yes"),
        ("validate-pitr", "validate-pitr", *db, "--fork", "copy"),
        ("forks", "forks", "list", *db),
        ("blackboard-import", "blackboard", "import", INPUTS / "older.jsonl", "--benchmark", "library"),
        ("blackboard-query", "blackboard", "query"),
        ("blackboard-check", "blackboard", "check"),
        ("profile", "blackboard", "profile", "postgresql"),
    ]:
        done = command(*arguments, "--json")
        assert done.stdout, done.stderr
        Path(f"{name}.json").write_text(done.stdout)
        result, schema = json.loads(done.stdout), validator(name)
        schema.validate(result)
        assert result.keys() <= schema.schema["properties"].keys(), name
        assert not schema.is_valid({**result, "format_version": None}), name
    validator("decision").validate(
        afs.decide([{"id": "a", "kinds": ["index"], "before_ms": 9, "after_ms": 1}])
    )


def is_read(read):
    try:
        read()
    except afs.InputError:
        return False
    return True


def test_a_proposal_fits_exactly_when_it_is_read(database):
    url = database("CREATE TABLE t (a integer)").url
    for fits, proposal in [
        (True, {"setup": "ANALYZE t", "query": None, "settings": None, "reason": None, "transforms": None}),
        (True, {"sql_commands": ["ANALYZE t"], "rationale": "Stale", "promise": "high", "notes": 1}),
        (True, {"settings": {"jit": False, "geqo_effort": 3, "work_mem": "8MB"}}),
        (False, {"setpu": ["ANALYZE t"]}),
        (False, {"setup": 3}),
        (False, {"setup": [3]}),
        (False, {"settings": {"jit": []}}),
    ]:
        assert validator("proposal").is_valid(proposal) == fits, proposal
        options = {"proposals": [proposal], "kinds": "none", "estimate_only": True}
        assert is_read(lambda options=options: afs.optimize("TABLE t", url, **options)) == fits, proposal


def test_recommendation_input_fits_exactly_when_it_is_read():
    column = {"name": "ID", "data_type": "NUMBER", "fields": None, "generated": None}
    table = {"name": "T", "columns": [column], "primary_key": None, "num_rows": 5.0, "comment": "Unknown"}
    query = {"sql_text": "SELECT id FROM t", "executions": 1, "avg_elapsed_time_ms": 1, "joins": None}
    schema, workload = {"tables": [table]}, {"queries": [query]}
    for fits, document in [
        (True, {"engine": "Oracle", "search_path": None, "schema": schema, "workload": workload}),
        (True, {"schema_metadata": {"tables": {"T": table}}, "workload_features": workload}),
        (False, {"schema": schema}),
        (False, {"schema": {"tables": [{"name": "T"}]}, "workload": workload}),
        (False, {"schema": schema, "workload": {"queries": [query | {"avg_elapsed_time_ms": -1}]}}),
        (False, {"schema": schema, "workload": {"queries": [query | {"update_selectivity": 2}]}}),
    ]:
        assert validator("recommend-input").is_valid(document) == fits, document
        assert is_read(lambda document=document: afs.recommend(document)) == fits, document


def test_an_entry_may_lack_or_add_anything_but_its_fields_have_types():
    entry = validator("entry")
    entry.validate({"id": "q1", "opt": None, "tags": None, "outcome": {"status": "TIMEOUT", "desk": 4}})
    assert not entry.is_valid({"id": "q1", "outcome": {"speedup": "fast"}})
