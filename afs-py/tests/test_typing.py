import inspect
import json
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from conftest import REPOSITORY

import afs

PROGRAM = """
import afs, psycopg, sqlalchemy

async def main(engine: sqlalchemy.Engine, connection: psycopg.Connection) -> None:
    result = afs.optimize(sqlalchemy.text("SELECT 1"), engine, progress=lambda event: event.phase)
    print(result.winner, result.baseline.ms, result["anything"], afs.tune(psycopg.sql.SQL("SELECT 1"), connection))
    print(result.winer)
    print((await afs.aio.optimize("SELECT 1", engine.url)).proposals[0].speedpu)
"""


def test_every_annotation_can_be_evaluated():
    public = [getattr(module, name) for module in (afs, afs.aio) for name in module.__all__]
    classes = [it for it in public if inspect.isclass(it)]
    functions = [
        it
        for it in [*public, *(m for kind in classes for m in vars(kind).values())]
        if inspect.isfunction(it)
    ]
    hints = {it: typing.get_type_hints(it) for it in classes + functions}
    assert hints[afs.optimize]["return"] is hints[afs.aio.optimize]["return"] is afs.Optimization


def test_mypy_catches_a_mistyped_field_and_nothing_else():
    Path("program.py").write_text(PROGRAM)
    line = [sys.executable, "-m", "mypy", "--cache-dir", REPOSITORY / ".tools/cache/mypy-user", "program.py"]
    errors = [
        it
        for it in subprocess.run(line, capture_output=True, text=True).stdout.splitlines()
        if ": error:" in it
    ]
    assert [error.split('"')[3] for error in errors] == ["winer", "speedpu"], errors


def undeclared(kind, schema, definitions):
    """The fields of a schema, and of those within it, that their classes do not declare."""
    while options := schema.get("anyOf") or schema.get("items") or schema.get("$ref"):
        is_reference = isinstance(options, str)
        schema = (
            definitions[options.split("/")[-1]]
            if is_reference
            else options
            if "items" in schema
            else options[0]
        )
    fields, hints = schema.get("properties", {}), typing.get_type_hints(kind)
    yield from (f"{kind.__name__}.{name}" for name in fields if name not in hints)
    for name, nested in kind._nested.items():
        if nested is not afs.Record and name in fields:
            yield from undeclared(nested, fields[name], definitions)


@pytest.mark.parametrize(
    ("name", "kind"),
    {
        "apply": afs.Applied,
        "blackboard-check": afs.CheckReport,
        "blackboard-diff": afs.RunDiff,
        "blackboard-import": afs.ImportReport,
        "check": afs.Check,
        "decision": afs.Decision,
        "entry": afs.Entry,
        "forks": afs.ForkList,
        "migration": afs.Migration,
        "optimize": afs.Optimization,
        "profile": afs.Profile,
        "recommend": afs.RecommendationResult,
        "replay": afs.Replay,
        "snapshot": afs.Snapshot,
        "tune": afs.Tuning,
        "validate-pitr": afs.PitrValidation,
        "verify": afs.Verification,
    }.items(),
)
def test_a_class_declares_every_field_of_its_json(name, kind):
    schema = json.loads((REPOSITORY / f"schemas/{name}.json").read_text())
    assert list(undeclared(kind, schema, schema.get("$defs"))) == []
