//! Verdicts on whole pairs of statements, with each witness replayed in psql.

mod behaviour;
mod proposals;

use afs::verify::Finding;
use afs::{Target, Verdict, VerifyOptions, quote_literal};
use afs_postgres::testing::TestDatabase;

use crate::fixtures::{self, Pair};

/// Few databases, and no clock: what is found must not depend on the machine.
fn quick() -> VerifyOptions {
    VerifyOptions::default().databases(150).time_budget(std::time::Duration::from_secs(600))
}

async fn verify(database: &TestDatabase, original: &str, rewrite: &str, options: &VerifyOptions) -> Finding {
    afs::verify(original, rewrite, &Target::new(Some(&database.url())), options).await.unwrap().finding
}

/// A script without its rows.
fn schema_only(script: &str) -> String {
    let kept = afs_sql::split(script)
        .unwrap()
        .into_iter()
        .filter(|sql| !sql.starts_with("INSERT") && *sql != "ANALYZE");
    kept.map(|sql| format!("{sql};\n")).collect()
}

/// Checks the verdict, and that psql shows a difference on the witness.
async fn judge(pair: &Pair, database: &TestDatabase, empty: &TestDatabase) {
    let (name, expected, pair) = (&pair.name, pair.expected, pair.texts());
    let options = if expected == Verdict::Different { quick().databases(3000) } else { quick() };
    let finding = verify(database, pair[0], pair[1], &options).await;
    assert_eq!(finding.verdict, expected, "{name}: {finding:#?}");
    if expected != Verdict::Different {
        return assert_eq!(finding.witness, None, "{name}");
    }
    let witness = finding.witness.unwrap_or_else(|| panic!("{name} has no witness")).join("\n");
    let values: Vec<_> = finding
        .witness_params
        .iter()
        .map(|value| value.as_deref().map_or("NULL".into(), quote_literal))
        .collect();
    let effect =
        finding.witness_answers.unwrap().table.map(|table| format!("TABLE {table};")).unwrap_or_default();
    let [original, rewrite] = pair.map(|sql| {
        let sql = afs_sql::bind(sql, &values).unwrap();
        empty.try_psql(&format!(
            "\\pset null NULL\nBEGIN;\n{witness}\nSET CONSTRAINTS ALL IMMEDIATE; {sql}; {effect} ROLLBACK;"
        ))
    });
    assert!(original.is_ok(), "{name}: {original:?}");
    assert_ne!(original, rewrite, "{name}: {witness}");
}

async fn judge_file(name: &str, open: fn(&str) -> TestDatabase) {
    let (setup, pairs) = fixtures::pairs(name);
    let (database, empty) = (open(&setup), open(&schema_only(&setup)));
    for pair in pairs {
        judge(&pair, &database, &empty).await;
    }
}

#[tokio::test]
async fn the_traps_get_their_verdicts_from_the_schema_alone() {
    for (setup, pair) in fixtures::traps() {
        let empty = TestDatabase::new(&schema_only(&setup));
        judge(&pair, &empty, &empty).await;
    }
}

#[tokio::test]
async fn nulls_and_joins() {
    judge_file("rewrites/nulls_and_joins.sql", TestDatabase::new).await;
}

#[tokio::test]
async fn order_and_ties() {
    judge_file("rewrites/order_and_ties.sql", TestDatabase::new).await;
}

#[tokio::test]
async fn types() {
    judge_file("rewrites/types.sql", TestDatabase::on_newest).await;
}

#[tokio::test]
async fn views_partitions_and_triggers() {
    judge_file("rewrites/schemas.sql", TestDatabase::new).await;
}

#[tokio::test]
async fn writes() {
    judge_file("rewrites/writes.sql", TestDatabase::on_newest).await;
}

#[tokio::test]
async fn edges_counts_and_inherited_orders() {
    judge_file("rewrites/edges.sql", TestDatabase::new).await;
}
