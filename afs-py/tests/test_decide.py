import pytest

import afs


def contender(name, kind, after_ms, storage_mb, verdict="proven"):
    figures = {"before_ms": 1000, "after_ms": after_ms, "storage_mb": storage_mb}
    return {"id": name, "kinds": [kind], "verdict": verdict, **figures}


RIVALS = [
    contender("small", "partial_index", 150, 5),
    contender("fast", "composite_index", 100, 120),
    contender("wrong", "query_rewrite", 1, 0, "different"),
]


def test_the_weights_and_the_budget_decide():
    decision = afs.decide(RIVALS)
    assert (decision.winner, decision.ranking) == ("small", ["small", "fast"])
    assert decision.all_scores["wrong"].set_aside
    assert "<table" in decision._repr_html_()
    assert afs.decide(RIVALS, weights={"performance": 1}).winner == "fast"
    assert afs.decide(RIVALS, weights=[1, 0, 0, 0], storage_budget="100MB").winner == "small"


def test_a_scorer_can_be_written_in_python():
    class Bulky:
        def score(self, contender):
            storage = contender.storage_mb
            return {
                "performance": contender.improvement_pct,
                "storage": storage,
                "complexity": 50,
                "risk": 90,
            }

    for scorer in [Bulky(), Bulky().score]:
        decision = afs.decide(RIVALS, scorer=scorer)
        assert (decision.winner, decision.all_scores["fast"].performance_score) == ("fast", 90)


def test_a_scorer_that_fails_is_the_cause_of_the_error():
    with pytest.raises(afs.ExtensionError) as failure:
        afs.decide(RIVALS, scorer=lambda contender: 1 / 0)
    assert isinstance(failure.value.__cause__, ZeroDivisionError)
    with pytest.raises(afs.ExtensionError, match="storage"):
        afs.decide(RIVALS, scorer=lambda contender: {"performance": 1})


def test_bad_input_names_its_cause():
    with pytest.raises(afs.InputError, match="sum to 1"):
        afs.decide(RIVALS, weights=[1, 1, 1, 1])
    with pytest.raises(afs.InputError, match="befor_ms"):
        afs.decide([{"id": "a", "befor_ms": 1}])
    with pytest.raises(afs.InputError) as failure:
        afs.decide(RIVALS, scorer="kindly")
    assert "tiered" in failure.value.hint
