import pytest

import afs

SCHEMA = "CREATE TABLE bid (id int PRIMARY KEY, cents int, note text);"


def test_a_wrong_rewrite_comes_back_with_its_witness(database):
    auction = database(SCHEMA + "INSERT INTO bid VALUES (1, 5, 'a');")
    original, rewrite = "SELECT id FROM bid WHERE note >= '<b>'", "SELECT id FROM bid WHERE note > '<b>'"
    result = afs.verify(original, rewrite, db=auction.url)
    assert (result.verdict, result.data.outcome) == ("different", "equal")
    assert result.witness_answers.rewrite == []
    assert "&lt;b&gt;" in result._repr_html_()
    auction.psql("TRUNCATE bid;" + "".join(result.witness))
    assert auction.psql(original) != auction.psql(rewrite)


def test_a_schema_is_enough():
    original, rewrite = "SELECT id FROM bid WHERE cents > $1", "SELECT id FROM bid WHERE $1 < cents"
    result = afs.verify(original, rewrite, schema=SCHEMA, params=[3], databases=100, seed=7)
    assert (result.verdict, result.witness, result.search.seed) == ("tested", None, 7)


def test_a_schema_and_a_database_exclude_each_other():
    with pytest.raises(afs.InputError, match="one or the other"):
        afs.verify("SELECT 1", "SELECT 1", db="dbname=shop", schema=SCHEMA)
