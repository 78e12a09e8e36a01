import copy
import dataclasses
import datetime
import json
import multiprocessing
import pickle
from pathlib import Path

import duckdb
import numpy
import pandas
import polars
import pyarrow
import pytest

import afs


@pytest.fixture
def board(attempt):
    board = afs.Blackboard()
    board.extend([attempt("q1", 4.0), attempt("query_02", 0.5, "REGRESSION"), attempt("q3", None, "ERROR")])
    return board


def test_entries_have_attributes_and_equal_what_was_appended(board, attempt):
    entry = afs.load_blackboard("postgresql", "shop")[0]
    assert (entry.id, entry.outcome.status, entry.outcome.timing["original_ms"]) == ("q1", "WIN", 46.0)
    assert entry.scanner_finding is None
    assert entry == entry.to_dict() == pickle.loads(pickle.dumps(entry)) == attempt("q1", 4.0)
    assert afs.get_benchmarks_for_engine("postgresql") == ["shop"]
    with pytest.raises(AttributeError, match="staus"):
        _ = entry.outcome.staus


def test_a_missing_section_reads_as_unknown_and_stays_missing():
    line = {"id": "q1", "base": {"engine": "duckdb", "benchmark": "shop"}, "opt": None, "mine": 1}
    afs.Blackboard("b").append(line)
    [entry] = afs.load_blackboard("duckdb", "shop", "b")
    assert (entry.principle.gap_exploited, entry.opt.worker_id, entry.base.timestamp) == (None, None, None)
    assert entry == line


def test_append_takes_dataclasses_and_the_values_of_analysis_code(attempt):
    def as_dataclass(fields):
        return dataclasses.make_dataclass("Section", list(fields))(**fields)

    fields = attempt(speedup=float("nan"))
    fields["base"]["timestamp"] = datetime.datetime(2026, 3, 1, 9)
    fields["opt"]["worker_id"] = numpy.int64(3)
    sections = {name: as_dataclass(it) if isinstance(it, dict) else it for name, it in fields.items()}
    afs.Blackboard().append(as_dataclass(sections))

    [entry] = afs.load_blackboard("postgresql", "shop")
    assert (entry.outcome.speedup, entry.opt.worker_id) == (None, 3)
    assert entry.base.timestamp == "2026-03-01T09:00:00"


def test_a_loaded_entry_can_be_corrected(board):
    entry = copy.deepcopy(board.query(query="q1")[0])
    entry.outcome.status = "FAIL"
    entry.version.entry_version += 1
    board.append(entry)
    assert [found.outcome.status for found in board.query(query="q1")] == ["FAIL"]
    assert len(board.query(query="q1", include_superseded=True)) == 2


def test_results_can_be_searched_indexed_and_sliced(board):
    assert [entry.id for entry in board.query(status=["win", "ERROR"], tag="pushdown")] == ["q1", "q3"]
    assert board.query(query="Q2", max_speedup=1)[0].id == "query_02"
    assert board.query()[-1].id == "q3"
    assert board.query()[::-2] == [board.query()[2], board.query()[0]]
    with pytest.raises(IndexError):
        board.query()[3]


def test_pandas_polars_and_duckdb_read_results_directly(board):
    found = board.query()
    assert pyarrow.table(found)["speedup"].to_pylist() == [4.0, 0.5, None]
    assert polars.DataFrame(found)["canonical_query"].to_list() == ["q1", "q2", "q3"]
    assert duckdb.sql("SELECT sum(speedup) FROM found").fetchall() == [(4.5,)]
    assert found.to_pandas()["status"].tolist() == ["WIN", "REGRESSION", "ERROR"]
    assert polars.DataFrame(board.query(query="none")).height == 0


def test_exports_hold_the_same_columns(board):
    board.query().export("all.parquet")
    board.query().export("all.txt", "csv")
    parquet, csv = pandas.read_parquet("all.parquet"), pandas.read_csv("all.txt")
    assert list(parquet.columns) == list(csv.columns)
    assert parquet["speedup"].equals(csv["speedup"])


def test_a_profile_agrees_with_one_worked_out_from_the_loaded_entries(board, samples):
    assert board.import_files(samples / "observations.jsonl", benchmark="scans").imported == 4
    benchmarks = afs.get_benchmarks_for_engine("postgresql")
    entries = [entry for name in benchmarks for entry in afs.load_blackboard("postgresql", name)]
    late = [entry for entry in entries if entry.principle.gap_exploited == "LATE_FILTER"]

    profile = afs.derive_engine_profile("postgresql")
    assert profile["derived_from"] == len(entries) == 7
    assert profile["gaps"]["LATE_FILTER"] == {
        "what": late[0].principle.what,
        "why": late[0].principle.why,
        "wins": [entry.id for entry in late if entry.outcome.status == "WIN"],
        "failures": [entry.id for entry in late if entry.outcome.status == "REGRESSION"],
    }
    assert list(profile.strengths) == ["STRENGTH_JOIN_METHOD"]
    assert board.profile("postgresql") == json.loads(Path(".afs/engine_profiles/postgresql.json").read_text())


def test_a_torn_line_is_a_warning_that_names_it(board):
    with (board.path / "postgresql_shop.jsonl").open("a") as file:
        file.write('{"id": "q')
    with pytest.warns(afs.BlackboardWarning, match=r"postgresql_shop\.jsonl:4"):
        assert len(board.load("postgresql", "shop")) == 3
    assert [problem.line for problem in board.check().problems] == [4]


def test_bad_input_raises_a_value_error_and_writes_nothing(attempt):
    board, newer, escaping = afs.Blackboard("b"), attempt(), attempt()
    newer["version"]["schema_version"] = "3.0"
    escaping["base"]["benchmark"] = "../../x"
    with pytest.raises(afs.SchemaVersionError, match=r"3\.0"):
        board.extend([attempt(), newer])
    for entry, cause in [
        (escaping, "cannot name"),
        ({"id": "q"}, "engine"),
        (object(), "JSON"),
        ([], "object"),
    ]:
        with pytest.raises(ValueError, match=cause):
            board.append(entry)
    with pytest.raises(afs.InputError, match="min_speedup"):
        board.query(min_speedup="fast")
    assert list(Path().iterdir()) == []


def test_tables_for_jupyter_keep_text_as_text(board, attempt):
    entry = attempt("<script>")
    entry["principle"]["gap_exploited"] = "<script>"
    board.append(entry)
    for result in [board.query(), board.query()[-1], board.profile("postgresql")]:
        page = result._repr_html_()
        assert "<table" in page
        assert "&lt;script&gt;" in page
        assert "<script>" not in page


def test_tags_follow_from_the_entry(attempt):
    assert {"regression", "single_table"} <= set(afs.tags_for(attempt(status="REGRESSION")))


def _count(board):
    return len(board.query())


def test_a_forked_process_can_use_a_blackboard_that_its_parent_has_used(board):
    assert _count(board) == 3
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_count, [board]).get(timeout=60) == 3


def test_the_common_questions_are_one_call(attempt):
    board, sql = afs.Blackboard(), "SELECT id FROM sale WHERE day = {}"
    with pytest.raises(afs.InputError, match="no blackboard"):
        board.best("q5")
    for run, speedup in [("may", 2.0), ("june", 4.0)]:
        entry = attempt(speedup=speedup)
        entry["base"].update(original_sql=sql.format(7), fingerprint=None)
        entry["provenance"]["run_id"] = run
        board.append(entry)

    best, like = board.best("Q05"), board.like(sql.format(8))
    assert (best.outcome.speedup, like[0], like.likeness) == (4, best, [1, 1])
    assert board.diff("may", "june").queries[0].attempt_after == best.attempt_id
    row = like.to_pandas().iloc[0]
    assert (row.likeness, row.attempt_id, row.fingerprint) == (
        1,
        best.attempt_id,
        afs.fingerprint(sql.format(9)),
    )
    assert (list(row.tags), row.timestamp.tzname()) == (best.tags, "UTC")
    with pytest.raises(afs.InputError, match=r"outcome\.speedup"):
        board.append(attempt(speedup="fast"))
