import pytest

import afs

SETUP = """
CREATE TABLE loan (id int PRIMARY KEY, reader int NOT NULL, title text NOT NULL);
INSERT INTO loan SELECT n, n % 5000, md5(n::text) FROM generate_series(1, 60000) n;
VACUUM ANALYZE loan;
"""


def test_a_workload_of_named_texts_is_tuned_with_the_given_values(database):
    workload = {"mine": "SELECT title FROM loan WHERE reader = $1", "chore": "VACUUM"}
    result = afs.tune(workload, db=database(SETUP).url, kinds="index", time_budget=20, params={"mine": [[7]]})
    mine, chore = result.statements
    assert (mine.status, mine.statement.params, chore.status) == ("improved", ["7"], "skipped")
    assert "loan (reader)" in result.setup[0]
    assert "Statements improved" in result._repr_html_()


def test_outside_ideas_take_part_and_the_next_run_starts_from_the_blackboard(database, tmp_path):
    workload = {"slow": "SELECT count(*) AS n FROM loan WHERE length(md5(title)) = 32"}
    wrong = {"statement": "slow", "query": "SELECT count(*) - 1 AS n FROM loan"}

    def simpler(evidence, trials):
        return [{"query": "SELECT count(*) AS n FROM loan"}]

    options = {"db": database(SETUP).url, "kinds": "query_rewrite", "blackboard": tmp_path / "board"}
    first = afs.tune(workload, proposals=[wrong], proposers=[simpler], **options)
    assert [trial.verdict for trial in first.statements[0].proposals] == ["different", "tested"]
    second = afs.tune(workload, **options)
    assert second.search.started_from == first.run_id
    assert second.statements[0].query == first.statements[0].query == "SELECT count(*) AS n FROM loan"


def test_an_empty_workload_is_not_taken_for_the_statistics():
    with pytest.raises(afs.InputError, match="empty"):
        afs.tune([])
