import json
from pathlib import Path

import pytest

import afs

SETUP = """
CREATE TABLE loan AS SELECT g AS id, 'reader ' || g % 4000 AS reader FROM generate_series(1, 120000) g;
VACUUM ANALYZE
"""
SLOW = "SELECT id FROM loan WHERE reader = 'reader 7'"


def test_a_snapshot_is_taken_read_and_tuned_at_a_smaller_size(database):
    taken = afs.snapshot({"slow": SLOW}, database(SETUP).url, Path("loans"))
    assert taken == afs.Snapshot.read("loans") == json.loads(Path("loans").read_text())
    assert '"reader 7"' in str(taken)
    assert "reader 8" not in taken.to_json()
    result = afs.tune(db=Path("./loans").resolve(), kinds="index", size_limit="3MB")
    assert "(reader)" in result.setup[0]
    assert result.fork.synthetic.reproduced == ["slow"]
    assert 0.3 < result.fork.synthetic.scale < 0.7
    assert "on synthetic rows" in afs.report(result, format="markdown")
    assert "synthetic" in afs.Blackboard().query()[0].tags


def test_what_is_no_snapshot_is_refused(database):
    Path("cut.json").write_text('{"format_version": 1, "command": "snapshot", "taken_at"')
    with pytest.raises(afs.InputError, match=r"cut\.json is cut short"):
        afs.optimize("SELECT 1", "cut.json")
    with pytest.raises(afs.InputError, match=r"no column loan\.nothing"):
        afs.snapshot(db=database(SETUP).url, keep_values="loan.nothing")
