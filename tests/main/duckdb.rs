//! Verifying and optimising on DuckDB files, with each witness replayed.

use std::fs;
use std::time::Duration;

use afs::{Draft, OptimizeOptions, Target, TrialStatus, Verdict, VerifyOptions};
use afs_duckdb::testing::TestFile;

use crate::fixtures::{self, Pair};

/// Checks the verdict, and that DuckDB shows a difference on the witness in `empty`.
async fn judge(pair: &Pair, file: &TestFile, empty: &TestFile) {
    let (name, expected, pair) = (&pair.name, pair.expected, pair.texts());
    let databases = if expected == Verdict::Different { 3000 } else { 120 };
    let options = VerifyOptions::default().databases(databases).time_budget(Duration::from_secs(600));
    let finding = afs::verify(pair[0], pair[1], &Target::new(Some(&file.db())), &options).await;
    let finding = finding.unwrap_or_else(|error| panic!("{name}: {error}")).finding;
    assert_eq!(finding.verdict, expected, "{name}: {finding:#?}");
    if expected != Verdict::Different {
        return;
    }
    let witness = finding.witness.unwrap_or_else(|| panic!("{name} has no witness")).join("\n");
    let values: Vec<_> =
        finding.witness_params.iter().flatten().map(|value| afs::quote_literal(value)).collect();
    let written = finding.witness_answers.unwrap().table;
    let [original, rewrite] = pair.map(|sql| {
        let sql = afs_sql::bind(sql.trim().trim_end_matches(';'), &values).unwrap();
        let (write, query) =
            written.as_ref().map_or((String::new(), sql.clone()), |it| (sql, format!("FROM {it}")));
        empty.run(&format!("BEGIN; {witness}\n{write}; SELECT CAST(COLUMNS(*) AS text) FROM ({query})")).ok()
    });
    assert!(original.is_some(), "{name}: {witness}");
    assert_ne!(original, rewrite, "{name}: {witness}");
}

/// A trap's tables in DuckDB's dialect: it adds no foreign key to a table, wants a name for an index, and has a
/// summary table where PostgreSQL has a materialized view.
fn trap_schema(setup: &str) -> String {
    let mut tables: Vec<String> = Vec::new();
    for (sql, n) in afs_sql::split(setup).unwrap().into_iter().zip(0..) {
        if let Some((table, additions)) =
            sql.strip_prefix("ALTER TABLE ").and_then(|rest| rest.split_once(' '))
        {
            let create =
                tables.iter_mut().find(|sql| sql.starts_with(&format!("CREATE TABLE {table} "))).unwrap();
            create.insert_str(create.len() - 1, &format!(", {}", additions.replace("ADD ", "")));
        } else if sql.starts_with("CREATE") {
            tables.push(
                sql.replace("INDEX ON", &format!("INDEX i{n} ON")).replace("MATERIALIZED VIEW", "TABLE"),
            );
        }
    }
    tables.join(";\n")
}

#[tokio::test]
async fn the_traps_get_their_verdicts_from_the_schema_alone() {
    for (setup, mut pair) in fixtures::traps() {
        // DuckDB does not see that a key determines its row.
        pair.texts = pair.texts.map(|sql| sql.replace("GROUP BY p.id)", "GROUP BY p.id, p.album, p.stars)"));
        // Nor does it cut text to a type's length.
        if pair.texts[1].contains("::varchar(") {
            pair.expected = Verdict::Tested;
        }
        let empty = TestFile::new(&trap_schema(&setup));
        judge(&pair, &empty, &empty).await;
    }
}

#[tokio::test]
async fn duckdbs_own_syntax_types_and_files() {
    let (setup, pairs) = fixtures::pairs("rewrites/duckdb.sql");
    let schema: Vec<_> =
        setup.lines().filter(|line| line.starts_with("CREATE") && !line.contains("FOLDER")).collect();
    let empty = TestFile::new(&format!("{} CREATE TABLE archive (id int, cents int)", schema.concat()));
    let file = TestFile::new(&setup);
    for pair in pairs {
        judge(&pair, &file, &empty).await;
    }
}

const SALES: &str =
    "CREATE TABLE sale AS SELECT range AS id, range % 50 AS kiosk, range % 977 AS cents FROM range(300000)";

async fn optimize(file: &TestFile, sql: &str, drafts: &[(&[&str], &str)]) -> afs::Optimization {
    let mut options = OptimizeOptions::default().state_dir(None).kinds([]);
    for (setup, query) in drafts {
        let mut draft = Draft::default();
        (draft.setup, draft.query) =
            (setup.iter().map(|sql| (*sql).to_owned()).collect(), Some((*query).to_owned()));
        options = options.proposal("test", draft);
    }
    afs::optimize(sql, &Target::new(Some(&file.db())), &options).await.unwrap()
}

#[tokio::test]
async fn the_right_rewrite_wins_over_a_wrong_one_and_the_file_is_untouched() {
    let file = TestFile::new(SALES);
    let before = fs::read(file.path()).unwrap();
    let slow = "SELECT count(*) AS n FROM sale WHERE md5(kiosk::text) IS NOT NULL AND cents > $1";
    let right = "SELECT count(kiosk) AS n FROM sale WHERE cents > $1";
    let result = optimize(&file, slow, &[(&[], &right.replace("(kiosk)", "(*)")), (&[], right)]).await;
    let verdicts: Vec<_> = result.proposals.iter().map(|trial| trial.verdict).collect();
    assert_eq!(verdicts, [Some(Verdict::Different), Some(Verdict::Tested)], "{}", result.rationale);
    assert_eq!(result.winner.unwrap().proposal.query.as_deref(), Some(right));
    assert_eq!(result.warnings, [""; 0]);
    assert!(fs::read(file.path()).unwrap() == before);
    assert_eq!(fs::read_dir(file.folder()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_summary_table_is_weighed_timed_and_checked() {
    let slow = "SELECT kiosk, max(md5(cents::text)) AS top FROM sale GROUP BY kiosk";
    let setup = format!("CREATE TABLE kiosk_top AS {slow}");
    let result =
        optimize(&TestFile::new(SALES), slow, &[(&[&setup], "SELECT kiosk, top FROM kiosk_top")]).await;
    let trial = &result.proposals[0];
    assert_eq!((trial.status, trial.verdict), (TrialStatus::Measured, Some(Verdict::Tested)), "{trial:#?}");
    assert!(
        trial.undo_rehearsed && trial.storage.is_some_and(|storage| storage.measured && storage.bytes > 0)
    );
}

#[tokio::test]
async fn a_write_is_tried_on_the_fork_alone() {
    let file = TestFile::new(SALES);
    let rewrite = "DELETE FROM sale WHERE kiosk = 3";
    let result = optimize(&file, "DELETE FROM sale WHERE kiosk::text = '3'", &[(&[], rewrite)]).await;
    assert_eq!((result.baseline.rows, result.proposals[0].verdict), (Some(6000), Some(Verdict::Tested)));
    assert_eq!(result.warnings, [""; 0]);
    assert_eq!(file.run("SELECT count(*) FROM sale").unwrap(), [[Some("300000".to_owned())]]);
}
