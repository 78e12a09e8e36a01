"""Arguments that are given as files."""

import pytest

import afs

SCHEMA = "CREATE TABLE bid (id int PRIMARY KEY, cents int);"


def test_sql_and_results_are_read_as_editors_save_them(tmp_path):
    texts = {"a.sql": "SELECT id FROM bid WHERE cents > 1", "b.sql": "SELECT id FROM bid", "s.sql": SCHEMA}
    for name, text in texts.items():
        (tmp_path / name).write_text(text + "\r\n", encoding="utf-8-sig")
    result = afs.verify(tmp_path / "a.sql", tmp_path / "b.sql", schema=tmp_path / "s.sql")
    assert result.verdict == "different"
    (tmp_path / "result.json").write_text(result.to_json(), encoding="utf-8-sig")
    assert afs.report(tmp_path / "result.json") == result.to_html()


def test_a_files_name_is_not_taken_for_sql():
    with pytest.raises(afs.InputError, match=r"Path\('slow\.sql'\)"):
        afs.optimize("slow.sql")


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(1 << 30)
    with pytest.raises(afs.InputError, match="over the limit of 8 MB"):
        afs.optimize(tmp_path / "huge")
    with pytest.raises(afs.InputError, match="over the limit of 128 MB"):
        afs.report(tmp_path / "huge")
