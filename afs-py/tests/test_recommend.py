import json
import multiprocessing
from dataclasses import asdict, dataclass, field, make_dataclass
from pathlib import Path

import pytest

import afs

EXAMPLE = Path(__file__).parents[2] / "examples/recommend.json"


@dataclass
class Column:
    name: str
    data_type: str
    nullable: bool = False
    avg_size: int | None = None


@dataclass
class Table:
    name: str
    schema: str
    num_rows: int
    avg_row_len: int
    columns: list[Column]


@dataclass
class Schema:
    tables: dict[str, Table]


@dataclass
class Query:
    query_id: str
    sql_text: str
    executions: int
    avg_elapsed_time_ms: float
    joins: list = field(default_factory=list)


@dataclass
class Pattern:
    pattern_id: str
    pattern_type: str
    severity: str
    confidence: float
    affected_objects: list[str]


@dataclass
class Limits:
    max_maintenance_complexity: int


STOCK = Table("STOCK", "SHOP", 9000, 80, [Column("STOCK_ID", "NUMBER"), Column("UNITS", "NUMBER")])
QUERIES = [
    Query("one", "SELECT * FROM stock WHERE stock_id = :1", 40_000, 1.0),
    Query("sum", "SELECT SUM(units) FROM stock", 20_000, 70.0),
]


def test_a_file_a_dict_and_the_command_agree(command):
    result = afs.recommend(EXAMPLE)
    assert result == afs.recommend(json.loads(EXAMPLE.read_text()))
    assert result == json.loads(command("recommend", EXAMPLE, "--json").stdout)
    assert "CREATE TRIGGER" in result.recommendations[0].implementation.sql
    assert result.recommendations[0].title in result._repr_html_()


def test_dataclasses_are_read_as_they_are():
    result = afs.recommend(schema=Schema({"STOCK": STOCK}), workload=QUERIES, snapshot_duration_hours=12)
    assert result.patterns[0].metrics.oltp_executions_per_day == 80_000
    assert result.recommendations[0].accepted

    strict = afs.recommend(schema=[STOCK], workload=QUERIES, constraints=Limits(1))
    assert strict.recommendations == []
    assert strict.rejected[0].broken_limits[0].constraint == "max_maintenance_complexity"


def test_the_stages_in_turn_give_the_whole():
    detection = afs.detect_patterns(EXAMPLE)
    costs = afs.calculate_costs(EXAMPLE, detection)
    ranked = afs.analyze_tradeoffs(EXAMPLE, detection.patterns, costs)
    assert ranked == afs.analyze_tradeoffs(EXAMPLE, detection, costs.cost_analyses)
    assert afs.build_recommendations(EXAMPLE, detection, ranked) == afs.recommend(EXAMPLE)


def test_one_stage_takes_another_tool_s_patterns_and_changes():
    source = {"schema": Schema({"STOCK": STOCK}), "workload": {"queries": QUERIES}}
    theirs = Pattern("mine", "DUALITY_VIEW_OPPORTUNITY", "HIGH", 0.3, ["SHOP.STOCK"])
    costs = afs.calculate_costs(source, [theirs])
    assert costs.cost_analyses["mine:DUALITY_VIEW"].storage_cost.additional_storage_mb == 0
    assert afs.analyze_tradeoffs(source, [theirs], costs)[0].pattern.pattern_type == "DUALITY_OPPORTUNITY"

    index = afs.estimate_change(source, {"type": "CREATE_INDEX", "table_name": "STOCK", "columns": ["UNITS"]})
    assert index.storage_cost.percentage_increase == pytest.approx(60)


def test_another_tool_s_costs_are_keyed_by_pattern_and_keep_their_figures():
    def made(**fields):
        return make_dataclass("Theirs", fields)(**fields)

    source = made(current_schema=Schema({"STOCK": STOCK}), current_workload={"queries": QUERIES})
    pattern = Pattern("mine", "DUALITY_OPPORTUNITY", "HIGH", 0.3, ["STOCK"])
    cost = made(
        change_id="first",
        performance_impact=made(
            net_time_ms_per_day=9e6, time_saved_ms_per_day=9e6, affected_query_details=[{"query_id": "one"}]
        ),
        storage_cost=made(percentage_increase=5.0, storage_type="DUALITY_VIEW", compressed_size_mb=None),
        compute_cost=made(cpu_overhead_percentage=1.0),
        maintenance_burden=made(
            complexity_score=4,
            app_changes_required=True,
            dba_effort_hours=2.0,
            rollback_complexity="SIMPLE",
            operational_risk="LOW",
        ),
        net_benefit_score=70.0,
        break_even_days=None,
    )
    (ranked,) = afs.analyze_tradeoffs(source, [pattern], {"mine": cost})
    assert (ranked.accept_decision, ranked.priority_score, ranked.cost_analysis.change.type) == (
        True,
        70,
        "DUALITY_VIEW",
    )
    whole = made(patterns=[pattern], cost_analyses={"mine": cost}, constraints=Limits(3))
    assert not afs.analyze_tradeoffs(source, whole)[0].accept_decision
    with pytest.raises(afs.InputError, match="yours is for none of the patterns"):
        afs.analyze_tradeoffs(source, [pattern], {"yours": cost})

    tradeoffs = [made(description="Late", impact="Slow")]
    theirs = made(
        pattern=pattern, cost_analysis=cost, priority_score=70.0, tradeoffs=tradeoffs, accept_decision=True
    )
    assert (
        "DUALITY VIEW"
        in afs.build_recommendations(source, [pattern], [theirs]).recommendations[0].implementation.sql
    )


@pytest.mark.parametrize("hours", [None, 12])
def test_each_stage_takes_the_hours_or_says_that_it_assumed_a_day(hours):
    source, given = (
        {"schema": Schema({"STOCK": STOCK}), "workload": {"queries": QUERIES}},
        {"snapshot_duration_hours": hours},
    )
    detection = afs.detect_patterns(source, **given)
    costs = afs.calculate_costs(source, detection, **given)
    ranked = afs.analyze_tradeoffs(source, detection, costs, **given)
    result = afs.build_recommendations(source, detection, ranked, **given)
    index = afs.estimate_change(
        source, {"type": "CREATE_INDEX", "table_name": "STOCK", "index_columns": ["UNITS"]}, **given
    )
    assert result == afs.recommend(source, **given)
    for said in [
        detection.notes,
        costs.notes,
        ranked[0].cost_analysis.assumptions,
        result.notes,
        index.assumptions,
    ]:
        assert any("24 hours" in it for it in said) == (hours is None)


@pytest.mark.parametrize("executions", [-1, "many", float("nan"), True])
def test_a_bad_count_is_refused_with_its_path(executions):
    with pytest.raises(afs.InputError, match=r"workload\.queries\[1\]\.executions"):
        afs.recommend(schema=[STOCK], workload=[QUERIES[0], asdict(QUERIES[1]) | {"executions": executions}])


def test_bad_arguments_are_named():
    with pytest.raises(afs.InputError, match="max_storage_overhead_percentage"):
        afs.recommend(EXAMPLE, constraints={"max_storage": 5})
    with pytest.raises(afs.InputError, match="both schema and workload"):
        afs.recommend(schema=[STOCK])
    with pytest.raises(afs.InputError, match="cannot read"):
        afs.recommend("missing.json")


def test_a_database_without_the_extension_says_how_to_turn_it_on(database):
    with pytest.raises(afs.InputError, match="shared_preload_libraries"):
        afs.recommend(db=database("CREATE TABLE t (a int)").url)


def test_a_recommendation_is_measured_beside_its_estimate(database):
    shop = database("""
        CREATE EXTENSION pg_stat_statements;
        CREATE TABLE meter (id int PRIMARY KEY, doc json NOT NULL);
        INSERT INTO meter SELECT n, json_build_object('kwh', n, 'log', repeat('x', 900)) FROM generate_series(1, 5000) n;
        ANALYZE;
        SELECT pg_stat_statements_reset();
        SELECT 'SELECT sum((doc ->> ''kwh'')::numeric) FROM meter' FROM generate_series(1, 20) \\gexec""")

    def promotion(**options):
        result = afs.recommend(db=shop.url, snapshot_duration_hours=0.01, **options)
        changes = [*result.recommendations, *result.rejected]
        return next(one for one in changes if one.cost_analysis.change.type == "PROMOTE_FIELDS")

    cost = promotion().cost_analysis
    query = cost.performance_impact.affected_query_details[0].query_id
    rewritten = {cost.change_id: {query: "SELECT sum(doc_kwh::numeric) FROM meter"}}
    measured = promotion(measure="all", rewritten=rewritten).measured
    assert measured.error is None
    assert measured.queries[0].after_ms.measured > 0
    with pytest.raises(afs.InputError, match="only with measure"):
        promotion(rewritten=rewritten)


def test_a_measured_recommendation_is_remembered_emitted_and_applied(database):
    shop = database("""
        CREATE EXTENSION pg_stat_statements;
        CREATE TABLE visit AS SELECT n AS id, n / 2 AS guest FROM generate_series(1, 100000) n;
        ANALYZE;
        SELECT pg_stat_statements_reset();
        SELECT 'SELECT id FROM visit WHERE guest = ' || n FROM generate_series(1, 20) n \\gexec""")
    result = afs.recommend(db=shop.url, snapshot_duration_hours=0.01, measure=True)
    assert [one.measured.passed for one in result.recommendations] == [True]

    def correction(**options):
        (again,) = afs.recommend(db=shop.url, snapshot_duration_hours=0.01, **options).recommendations
        return again.cost_analysis.performance_impact.affected_query_details[0].get("correction")

    assert correction() > 0
    assert correction(blackboard=False) is None
    assert "CREATE INDEX CONCURRENTLY" in afs.emit(result, "sql", shop.url, only=[1]).text
    with pytest.raises(afs.InputError, match="no recommendation 2"):
        afs.apply(result, shop.url, only=[2], yes=True)
    assert afs.apply(result, shop.url, only=[1], yes=True).status == "applied"
    assert afs.rollback(result, shop.url, only=[1], yes=True).status == "rolled_back"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_it_works_in_a_forked_process():
    expected = afs.recommend(EXAMPLE)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(afs.recommend, [EXAMPLE]).get(timeout=60) == expected
