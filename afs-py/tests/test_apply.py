import pytest

import afs

RIDES = "CREATE TABLE ride AS SELECT i AS id, i / 10 AS dock_id FROM generate_series(1, 200000) i; ANALYZE"
INDEXES = "SELECT count(*) FROM pg_indexes WHERE tablename = 'ride'"


def test_a_result_is_planned_applied_and_rolled_back(database):
    shop = database(RIDES)
    result = afs.optimize("SELECT id FROM ride WHERE dock_id = 7", db=shop.url, kinds="index")
    assert afs.apply(result, db=shop.url).status == "planned"
    with pytest.raises(afs.InputError, match="yes must be True or False"):
        afs.apply(result, db=shop.url, yes="no")
    assert shop.psql(INDEXES) == "0"

    heard = []
    applied = afs.apply(result, db=shop.url, yes=True, deadline="1m", progress=heard.append)
    assert (applied.status, shop.psql(INDEXES)) == ("applied", "1")
    assert heard[-2:] == applied.events == ["optimization_applied", "task_completed"]

    assert afs.rollback(result.saved_to, db=shop.url, yes=True).status == "rolled_back"
    assert shop.psql(INDEXES) == "0"

    result.winner.setup.append("DROP TABLE ride")
    with pytest.raises(afs.RefusedError, match="DROP TABLE ride"):
        afs.apply(result, db=shop.url, yes=True)
