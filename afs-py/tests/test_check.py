from pathlib import Path
from xml.etree import ElementTree

import pytest

import afs

SETUP = "CREATE TABLE loan AS SELECT generate_series(1, 100) AS id; ANALYZE"
WORKLOAD = {"mine": "SELECT id FROM loan WHERE id < 7"}


def test_files_and_texts_run_in_order_and_a_statement_can_be_accepted(database):
    Path("first.sql").write_text("ALTER TABLE loan RENAME id TO n;")
    migration, db = ["first.sql", "CREATE INDEX ON loan (n)"], database(SETUP).url
    result = afs.check(migration, db, workload=WORKLOAD)
    assert (result.verdict, result.statements[0].status) == ("regression", "failed")
    assert [(step.file, step.blocks) for step in result.steps] == [("first.sql", "none"), ("sql2", "writes")]
    assert "id < 7" in ElementTree.fromstring(result.to_junit()).findall(".//failure")[1].text
    assert afs.check(migration, db, workload=WORKLOAD, accept="mine", allow_blocking=True).verdict == "safe"


def test_a_setting_is_compared_and_a_failing_step_raises(database):
    db = database(SETUP).url
    assert afs.check(db=db, workload=WORKLOAD, with_settings={"enable_sort": False}).verdict == "safe"
    with pytest.raises(afs.InputError, match="line 2"):
        afs.check("ANALYZE loan;\nDROP TABLE nothing", db)
