//! Verdicts on whole pairs of statements, with each witness replayed in psql.

mod behaviour;
mod proposals;

use std::fs;
use std::path::{Path, PathBuf};

use afs::verify::Finding;
use afs::{Target, Verdict, VerifyOptions, quote_literal};
use afs_postgres::testing::TestDatabase;

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
}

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
async fn judge(
    name: &str,
    expected: Verdict,
    pair: [&str; 2],
    database: &TestDatabase,
    empty: &TestDatabase,
) {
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

/// Judges each `-- VERDICT: name` of a file, which starts with its schema and rows.
async fn judge_file(name: &str, open: fn(&str) -> TestDatabase) {
    let text = fs::read_to_string(fixture(name)).unwrap();
    let mut blocks = text.split("\n\n-- ");
    let setup = blocks.next().unwrap();
    let (database, empty) = (open(setup), open(&schema_only(setup)));
    let mut judged = 0;
    for block in blocks {
        let (title, body) = block.split_once('\n').unwrap();
        let verdict = serde_json::from_value(title.split(':').next().into()).unwrap();
        judge(title, verdict, afs_sql::split(body).unwrap().try_into().unwrap(), &database, &empty).await;
        judged += 1;
    }
    assert!(judged > 0);
}

#[tokio::test]
async fn the_traps_get_their_verdicts_from_the_schema_alone() {
    let folders: Vec<_> =
        fs::read_dir(fixture("traps")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(folders.len(), 16);
    for folder in folders {
        let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
        let expected = if read("about.txt").starts_with("equivalent: yes") {
            Verdict::Tested
        } else {
            Verdict::Different
        };
        let empty = TestDatabase::new(&schema_only(&read("setup.sql")));
        judge(
            &folder.display().to_string(),
            expected,
            [&read("original.sql"), &read("rewrite.sql")],
            &empty,
            &empty,
        )
        .await;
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
