//! The rules on DuckDB: the shared examples and generated queries, and the examples in `duckdb/`.

use std::collections::BTreeSet;

use afs_core::{Application, Catalog, Database, Draft, Evidence, Kind, Proposal, QueryExecutor};
use afs_duckdb::DuckDb;
use afs_duckdb::testing::TestFile;
use afs_propose::RewriteProposer;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::generated::{answer, expand, seed};
use super::{Example, call, examples, examples_in, fixtures};

/// The rules that PostgreSQL alone is offered.
const NOT_OFFERED: &str = "bare_condition contains_to_any position_to_like in_to_array split_concatenation \
    unused_aggregates in_to_exists probe_each_row bound_alternatives once_per_key split_exists count_through_joins \
    any_to_contains arithmetic_to_range cte_materialize date_to_range group_extreme_lateral \
    latest_row_lateral limit_per_key limit_without_index_walk name_text_search_config needless_cast \
    needless_null_order not_in_to_not_exists skip_scan top_rows_lateral carry_range cast_other_side coalesce_to_or \
    compute_once cursor_to_bound distinct_before_count late_lookup limit_per_arm lookup_per_key merge_subquery \
    not_distinct_to_equal page_first pairs_to_values similarity_to_operator span_to_range total_apart count_rows \
    exists_before_value one_row_to_scalar count_along_joins factor_sums join_in_order";

struct Lab {
    session: Box<dyn QueryExecutor>,
    catalog: Catalog,
    file: TestFile,
}

impl Lab {
    async fn new(seed: u64, trips: u32) -> Self {
        let script = std::fs::read_to_string(fixtures().join("duckdb/schema.sql")).unwrap();
        Self::of(&script.replace("SEED", &seed.to_string()).replace("TRIPS", &trips.to_string())).await
    }

    async fn of(script: &str) -> Self {
        let file = TestFile::new(script);
        let session = DuckDb::new(file.path()).connect(&Application::default()).await.unwrap();
        let mut catalog = session.catalog(None).await.unwrap();
        let columns = catalog.tables.iter_mut().flat_map(|table| &mut table.columns);
        columns.for_each(|column| column.statistics = None);
        Self { session, catalog, file }
    }

    /// The names and types of the columns, and the rows, with floats to twelve digits.
    async fn answer(&self, sql: &str, is_ordered: bool) -> afs_core::Result<(String, Vec<String>)> {
        let (columns, rows) = answer(&*self.session, sql, true).await?;
        let rounded = |part: &str| match part.parse::<f64>() {
            Ok(number) if part.len() > 14 => format!("{number:.11e}").parse::<f64>().unwrap().to_string(),
            Ok(number) if part.ends_with(".0") => number.to_string(),
            _ => part.to_owned(),
        };
        let mut rows: Vec<String> = rows.0.iter().map(|row| row.split('"').map(rounded).collect()).collect();
        if !is_ordered {
            rows.sort();
        }
        Ok((columns, rows))
    }

    /// A statement's rewrites, after adding each that gives another answer to `wrong`. Nothing where DuckDB
    /// refuses the statement.
    async fn rewrites(&self, sql: &str, is_ordered: bool, wrong: &mut Vec<String>) -> Option<Vec<Draft>> {
        let sql = &sql.replace("public.", "main.").replace("SELECT FROM", "SELECT 1 FROM");
        let described = self.session.describe(&call(sql)).await.ok()?;
        let names: Vec<_> = described.columns.into_iter().map(|column| column.name).collect();
        let drafts = RewriteProposer::applicable(sql, &names, &self.catalog);
        if drafts.is_empty() {
            return Some(drafts);
        }
        let expected = self.answer(sql, is_ordered).await.ok()?;
        for draft in &drafts {
            assert!(draft.setup.is_empty() && draft.proof.is_some() == draft.notes.is_empty(), "{draft:?}");
            let rewrite = draft.query.as_ref().unwrap();
            let got = self.answer(rewrite, is_ordered).await;
            if !got.as_ref().is_ok_and(|got| *got == expected) {
                wrong.push(format!("{:?}\n{sql}\n{rewrite}\n{expected:?}\n{got:?}", draft.transforms));
            }
        }
        Some(drafts)
    }

    /// A statement's rewrite by one rule. No rewrite may give another answer.
    async fn rewrite(&self, sql: &str, rule: &str) -> Option<Draft> {
        let mut wrong = Vec::new();
        let drafts = self.rewrites(sql, false, &mut wrong).await.unwrap_or_else(|| panic!("{sql} fails"));
        assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
        drafts.into_iter().find(|draft| draft.transforms == [rule])
    }

    /// The summary table for a statement whose parameter, if it has one, is 1.
    async fn summary(&self, sql: &str) -> Option<Proposal> {
        let (given, mut evidence) = (call(&sql.replace("$1", "1")), Evidence::default());
        let reach = self.session.reach(&given).await.unwrap();
        evidence.catalog = self.session.catalog(Some(&reach.tables)).await.unwrap();
        (evidence.engine, evidence.statement) = (self.catalog.engine, call(sql).statement);
        let columns = self.session.describe(&given).await.unwrap().columns;
        evidence.columns = columns.into_iter().map(|column| column.name).collect();
        evidence.plan = self.session.explain(&given).await.unwrap();
        let proposers = afs_propose::builtin(&[Kind::MaterializedView]);
        let draft = proposers[0].propose(&evidence, &[]).await.unwrap().pop()?;
        Some(afs_sql::gate(&draft, &evidence.statement, &evidence.catalog).unwrap())
    }
}

fn is_offered(rule: &str) -> bool {
    !NOT_OFFERED.split(' ').any(|name| name == rule)
}

#[tokio::test]
async fn each_rule_fires_where_it_holds_and_keeps_the_answer() {
    let (lab, mut wrong) = (Lab::new(1, 60).await, Vec::new());
    let own = examples_in(&fixtures().join("duckdb")).into_iter().map(|example| (example, true));
    for (Example { rule, fires, why, sql }, is_own) in own.chain(examples().into_iter().map(|it| (it, false)))
    {
        let Some(drafts) = lab.rewrites(&sql, false, &mut wrong).await else {
            assert!(!is_own, "{sql}: {:?}", lab.answer(&sql, false).await);
            continue;
        };
        let draft = drafts.iter().find(|draft| draft.transforms.contains(&rule));
        let is_write = sql.contains("UPDATE ") || sql.contains("DELETE ");
        if draft.is_some() != (fires && is_offered(&rule) && !is_write) {
            wrong.push(format!("{rule} {why}\n{sql}\n{:?}", draft.map(|draft| &draft.query)));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[tokio::test]
async fn no_rule_changes_the_answer_of_a_generated_query() {
    let mut random = ChaCha8Rng::seed_from_u64(seed());
    let (mut fired, mut wrong) = (BTreeSet::new(), Vec::new());
    for trips in [3, 40, 90] {
        let lab = Lab::new(seed() + u64::from(trips), trips).await;
        for _ in 0..220 {
            let sql = expand("{{statement}|{query}|{analytic}}", &mut random);
            let drafts = lab.rewrites(&sql, sql.ends_with("-- ordered"), &mut wrong).await;
            fired.extend(drafts.into_iter().flatten().flat_map(|draft| draft.transforms));
        }
    }
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong[..wrong.len().min(8)].join("\n\n"));
    let all =
        examples().into_iter().chain(examples_in(&fixtures().join("duckdb"))).map(|example| example.rule);
    let silent: BTreeSet<_> = all.filter(|rule| is_offered(rule) != fired.contains(rule)).collect();
    assert!(silent.is_empty(), "not reached, or not meant for DuckDB: {silent:?}");
}

#[tokio::test]
async fn a_real_plan_draws_rewrites_settings_and_a_summary_table_and_nothing_else() {
    let lab = Lab::new(1, 50_000).await;
    let sql = "SELECT v.plate AS Plate, sum(t.km) FROM trip t LEFT JOIN repair r ON r.id = t.driver, van v \
               WHERE v.id = t.van_id GROUP BY ROLLUP (v.plate) ORDER BY \"PLATE\" DESC, 2";
    let mut evidence = Evidence::default();
    (evidence.engine, evidence.statement) = (lab.catalog.engine, call(sql).statement);
    (evidence.catalog, evidence.kinds) = (lab.catalog.clone(), Kind::ALL.to_vec());
    evidence.columns = vec!["Plate".to_owned(), "sum(t.km)".to_owned()];
    evidence.plan = lab.session.explain(&call(sql)).await.unwrap();
    let (expected, mut kinds) = (lab.answer(sql, true).await.unwrap(), BTreeSet::new());
    for proposer in afs_propose::builtin(Kind::ALL) {
        for draft in proposer.propose(&evidence, &[]).await.unwrap() {
            let proposal = afs_sql::gate(&draft, &evidence.statement, &evidence.catalog).unwrap();
            kinds.extend(proposal.kind);
            lab.session.explain(&call(sql).with_settings(proposal.settings)).await.unwrap();
            if proposal.setup.is_empty() {
                assert_eq!(
                    lab.answer(proposal.query.as_deref().unwrap_or(sql), true).await.unwrap(),
                    expected
                );
                continue;
            }
            let copy = Lab::new(1, 50_000).await;
            drop(copy.session);
            let steps = [proposal.setup, afs_sql::refresh(&proposal.changes)].concat();
            copy.file.run(&steps.join(";")).unwrap();
            let session = DuckDb::new(copy.file.path()).connect(&Application::default()).await.unwrap();
            let copy = Lab { session, ..copy };
            assert_eq!(copy.answer(&proposal.query.unwrap(), true).await.unwrap(), expected);
        }
    }
    assert_eq!(kinds, [Kind::Settings, Kind::QueryRewrite, Kind::MaterializedView].into());
}

const SHOP: &str = "
    CREATE TABLE shop AS SELECT range::int AS id, 'n' || range % 3 AS name FROM range(6);
    CREATE TABLE sale AS
    SELECT (range % 6)::int AS shop, (range % 7)::int AS units, (range % 9)::decimal(7, 2) AS price,
        (range % 5)::float AS kilos, (range % 5)::double AS litres, range % 4 AS \"by\",
        timestamp '2020-01-01' + to_days(range::int) AS sold
    FROM range(90);
    COPY sale TO 'FOLDER/sale.parquet';
    CREATE VIEW lake AS FROM 'FOLDER/sale.parquet';
    CREATE VIEW puddle AS FROM 'FOLDER/sale.parquet' LIMIT 9;
    CREATE VIEW old_lake AS FROM 'FOLDER/sale.parquet' WHERE sold < current_date;
    CREATE VIEW old_sale AS FROM sale WHERE sold < current_timestamp;
    CREATE VIEW some_sales AS FROM sale USING SAMPLE 9;";

#[tokio::test]
async fn arithmetic_that_is_done_early_and_might_overflow_costs_the_proof() {
    let lab = Lab::of(SHOP).await;
    for (value, is_proven) in [
        ("units * units", false),
        ("units + 1", false),
        ("price * price * price", false),
        ("units::bigint * units", true),
        ("units * price - price", true),
        ("coalesce(price, 0) + 0.5", true),
        ("kilos * units", true),
    ] {
        let sql = format!("SELECT name, sum({value}) FROM sale JOIN shop ON id = shop GROUP BY name");
        let draft = lab.rewrite(&sql, "aggregate_before_join").await.unwrap_or_else(|| panic!("{sql}"));
        assert_eq!(draft.proof.is_some(), is_proven, "{value}");
        assert_eq!(draft.notes.concat().contains("overflows"), !is_proven, "{value}");
    }
}

#[tokio::test]
async fn a_float_is_not_taken_for_a_double() {
    let lab = Lab::of(SHOP).await;
    let scale = "(SELECT kilos::float8 AS wide, kilos::float AS narrow FROM sale) scale";
    for (own, other, fires) in [("kilos", "narrow", true), ("litres", "wide", true), ("kilos", "wide", false)]
    {
        let sql = format!("SELECT shop, (SELECT count(*) FROM {scale} WHERE {other} = {own}) AS n FROM sale");
        assert_eq!(lab.rewrite(&sql, "correlated_to_grouped_join").await.is_some(), fires, "{sql}");
    }
}

#[tokio::test]
async fn a_view_over_files_is_read_twice_only_if_it_gives_the_same_rows() {
    let lab = Lab::of(SHOP).await;
    for (view, fires) in [("lake", true), ("puddle", false)] {
        let sql = format!("SELECT name FROM {view} JOIN shop ON id = shop WHERE units = 1 OR name = 'n1'");
        assert_eq!(lab.rewrite(&sql, "or_to_union_all").await.is_some(), fires, "{view}");
    }
}

#[tokio::test]
async fn no_summary_table_keeps_a_moment_or_a_sample() {
    let lab = Lab::of(SHOP).await;
    let count = |rows: &str| format!("SELECT shop, count(*) FROM {rows} GROUP BY ALL");
    assert!(lab.summary(&count("lake")).await.is_some());
    for rows in [
        "old_lake",
        "old_sale",
        "some_sales",
        "sale WHERE sold < ago(INTERVAL 1 DAY)",
        "sale WHERE age(sold) > INTERVAL 1 DAY",
    ] {
        assert!(lab.summary(&count(rows)).await.is_none(), "{rows}");
    }
}

#[tokio::test]
async fn a_summary_table_gives_the_same_rows_in_the_same_order() {
    let lab = Lab::of(SHOP).await;
    let tied = "SELECT shop AS n, -sum(units) AS n FROM sale GROUP BY 1 ORDER BY";
    assert!(lab.summary(&format!("{tied} n")).await.is_none());
    let by_position = format!("{tied} 1");
    for sql in [
        r#"SELECT "by", sum(units) AS "at" FROM sale GROUP BY ALL ORDER BY "at", 1"#,
        "FROM sale SELECT sum(units), shop GROUP BY ALL ORDER BY ALL DESC",
        "SELECT shop, units, count(*) FROM sale WHERE shop = $1 GROUP BY ALL ORDER BY 2",
        by_position.as_str(),
    ] {
        let proposal = lab.summary(sql).await.unwrap_or_else(|| panic!("{sql}"));
        let copy = Lab::of(&format!("{SHOP} {}", proposal.setup.join(";"))).await;
        let (original, rewrite) = (sql.replace("$1", "1"), proposal.query.unwrap().replace("$1", "1"));
        assert_eq!(copy.answer(&rewrite, true).await.unwrap(), lab.answer(&original, true).await.unwrap());
    }
}
