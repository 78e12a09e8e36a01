//! Checking a change against a workload. Each harm here is over twentyfold.

mod isolation;
mod steps;

use afs::check::{CheckStatus, CheckedStatement};
use afs::{Check, CheckOptions, CheckVerdict, Report, StateDir, Target, Workload};
use afs_postgres::testing::{NEWEST_MAJOR, TestDatabase, newest_programs};

const LIBRARY: &str = "
    CREATE TABLE reader (id int PRIMARY KEY, name text NOT NULL, card text NOT NULL, visits int NOT NULL, gone bool NOT NULL)
        WITH (fillfactor = 70);
    CREATE TABLE loan (id serial PRIMARY KEY, reader int NOT NULL REFERENCES reader ON DELETE CASCADE, title text NOT NULL);
    INSERT INTO reader SELECT n, 'zq' || n, md5(n::text), 0, n % 2 = 0 FROM generate_series(1, 2000) n;
    INSERT INTO loan (reader, title) SELECT 1 + n % 2000, md5(n::text) FROM generate_series(1, 60000) n;
    CREATE INDEX loan_reader ON loan (reader); CREATE INDEX ON reader (name);
    CREATE VIEW member AS SELECT id, name FROM reader;
    CREATE FUNCTION card_of(who int) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN
        IF who < 0 THEN RETURN (SELECT max(title) FROM loan); END IF;
        RETURN (SELECT card FROM reader WHERE id = who); END $$;
    VACUUM ANALYZE";

fn options(statements: &[(&str, &str)]) -> CheckOptions {
    let workload = statements.iter().fold(Workload::default(), |all, (id, sql)| all.sql(*id, *sql));
    CheckOptions::default().state_dir(None).workload(workload)
}

async fn run(database: &TestDatabase, options: CheckOptions) -> Check {
    afs::check(&Target::new(Some(&database.url())), &options).await.unwrap()
}

fn row<'a>(result: &'a Check, id: &str) -> &'a CheckedStatement {
    result.statements.iter().find(|row| row.id == id).unwrap()
}

#[tokio::test]
async fn a_dropped_index_slows_a_read_and_a_cascade_and_comes_with_its_cure() {
    let (database, folder) = (TestDatabase::new(LIBRARY), tempfile::tempdir().unwrap());
    let options = options(&[
        ("mine", "SELECT title FROM loan WHERE reader = $1"),
        ("leave", "DELETE FROM reader WHERE id = $1"),
        ("name", "SELECT name FROM reader WHERE id = $1"),
    ]);
    let options = options.migration("m.sql", "DROP INDEX CONCURRENTLY loan_reader");
    let result = run(&database, options.state_dir(StateDir::new(folder.path()))).await;
    assert_eq!(result.verdict, CheckVerdict::Regression);
    for id in ["mine", "leave"] {
        let row = row(&result, id);
        assert!(row.is_regression() && row.plan_before.is_some() && row.plan_after.is_some(), "{row:?}");
        assert!(row.cure.as_ref().unwrap().proposal.setup[0].contains("loan (reader"), "{id}");
    }
    assert_eq!((row(&result, "name").status, row(&result, "name").before_ms), (CheckStatus::Unchanged, None));
    assert!(row(&result, "mine").notes[0].contains("loan_reader, which is gone"));
    assert_eq!(database.psql("SELECT to_regclass('loan_reader')"), "loan_reader");
    let board = afs::blackboard::Blackboard::new(folder.path().join("blackboard"));
    assert_eq!(
        board.query(&afs::blackboard::Filter::new().tag("check").status("REGRESSION")).unwrap().len(),
        2
    );
}

#[tokio::test]
async fn errors_and_other_rows_are_regressions_until_they_are_accepted() {
    let database = TestDatabase::new(LIBRARY);
    let options = options(&[
        ("title", "SELECT title FROM loan WHERE id = 1"),
        ("inside", "SELECT card_of(7)"),
        ("listed", "SELECT name FROM member WHERE name >= $1 ORDER BY name LIMIT 5"),
        ("all", "SELECT *, now() FROM reader ORDER BY gone LIMIT 3"),
    ]);
    let migration = "ALTER TABLE loan RENAME title TO work; ALTER TABLE reader ADD phone text;
        CREATE OR REPLACE VIEW member AS SELECT id, name FROM reader WHERE NOT gone";
    let options = options.migration("m.sql", migration);
    let result = run(&database, options.clone()).await;
    let found = ["title", "inside", "listed"].map(|id| row(&result, id).status);
    assert_eq!(found, [CheckStatus::Failed, CheckStatus::Failed, CheckStatus::Different]);
    assert!(!row(&result, "all").is_regression(), "{:?}", row(&result, "all"));
    let report = Report::new(&result).unwrap();
    for text in [report.to_markdown(), report.to_html(), report.to_junit().unwrap()] {
        assert!(text.contains("does not exist") && !text.contains("zq"), "{text}");
    }
    let accepted = run(&database, options.accept("title").accept("inside").accept("listed")).await;
    assert_eq!(accepted.verdict, CheckVerdict::Safe, "{:?}", accepted.inconclusive);
}

#[tokio::test]
async fn a_write_is_judged_by_its_hot_updates_and_not_by_values_that_were_made_up() {
    let options = options(&[
        ("visit", "UPDATE reader SET visits = visits + 1 WHERE id = $1"),
        ("lend", "INSERT INTO loan (reader, title) VALUES ($1, $2)"),
    ]);
    let migration =
        "CREATE INDEX CONCURRENTLY ON reader (visits); CREATE UNIQUE INDEX CONCURRENTLY ON loan (title)";
    let result = run(&TestDatabase::new(LIBRARY), options.migration("m.sql", migration)).await;
    assert!(
        row(&result, "visit").reason.as_ref().is_some_and(|why| why.contains("HOT")),
        "{:?}",
        row(&result, "visit")
    );
    assert!(
        !row(&result, "lend").is_regression() && row(&result, "lend").after_ms.is_some(),
        "{:?}",
        row(&result, "lend")
    );
}

#[tokio::test]
async fn values_columns_and_sequences_that_are_taken_away_are_missed() {
    let database = TestDatabase::new(&format!("{LIBRARY}; CREATE SEQUENCE ticket"));
    let options = options(&[
        ("leave", "UPDATE reader SET gone = $1 WHERE id = $2"),
        ("lend", "INSERT INTO loan (reader, title) VALUES (1, 'a') RETURNING *"),
        ("next", "SELECT nextval('ticket')"),
    ]);
    let migration = "ALTER TABLE reader ADD CHECK (gone IS NULL) NOT VALID; ALTER TABLE loan RENAME id TO n; DROP SEQUENCE ticket";
    let result = run(&database, options.migration("m.sql", migration)).await;
    let found = ["leave", "lend", "next"].map(|id| row(&result, id).status);
    assert_eq!(found, [CheckStatus::Failed, CheckStatus::Different, CheckStatus::Failed]);
}

#[tokio::test]
async fn what_could_not_be_measured_does_not_pass() {
    let database = TestDatabase::new(&format!("{LIBRARY}; CREATE TABLE fine (id int)"));
    let verdict = async |statements: &[(&str, &str)], sql: &str| {
        run(&database, options(statements).migration("m.sql", sql)).await.verdict
    };
    let (known, broken) = (("a", "SELECT * FROM fine"), ("b", "SELECT nothing FROM loan"));
    assert_eq!(verdict(&[known, broken], "").await, CheckVerdict::Safe);
    let visit = [("c", "UPDATE reader SET visits = 1 WHERE id = 7")];
    for (least, expected) in [(0, CheckVerdict::Safe), (1, CheckVerdict::Inconclusive)] {
        let sql = format!("ALTER TABLE reader ADD CHECK (id > {least}) NOT VALID");
        assert_eq!(verdict(&visit, &sql).await, expected);
    }
    assert_eq!(verdict(&[known, broken], "ALTER TABLE loan ADD n int").await, CheckVerdict::Inconclusive);
    assert_eq!(verdict(&[known], "ALTER TABLE fine ADD n int").await, CheckVerdict::Inconclusive);
    assert_eq!(verdict(&[], "ALTER TABLE loan ADD n int").await, CheckVerdict::Inconclusive);
}

#[tokio::test]
async fn rows_that_had_to_be_mended_for_a_new_rule_leave_its_writes_in_doubt() {
    let database = TestDatabase::new(
        "CREATE TABLE shelf (n int PRIMARY KEY); INSERT INTO shelf SELECT generate_series(1, 900);
        CREATE TABLE book (id int PRIMARY KEY, n int, seen int); INSERT INTO book SELECT n, n, 0 FROM shelf;
        INSERT INTO book VALUES (-1, NULL, 0), (-2, 1, 0), (-3, -5, 0); ANALYZE",
    );
    let writes =
        [("move", "UPDATE book SET n = 7 WHERE id = 7"), ("see", "UPDATE book SET seen = 1 WHERE id = 7")];
    let rules =
        "ALTER n SET NOT NULL, ADD CHECK (n > 0), ADD UNIQUE (n), ADD FOREIGN KEY (n) REFERENCES shelf";
    let migration =
        format!("DELETE FROM book WHERE id < 0; ALTER TABLE book {rules}, ALTER seen SET NOT NULL");
    let doubts = run(&database, options(&writes).migration("m.sql", migration)).await.inconclusive;
    assert!(
        doubts.len() == 4 && doubts.iter().all(|it| it.contains("move") && !it.contains("see")),
        "{doubts:?}"
    );
}

#[tokio::test]
async fn a_missing_column_in_a_new_functions_other_branch_does_not_pass() {
    let migration =
        "CREATE OR REPLACE FUNCTION card_of(who int) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN
        IF who < 0 THEN RETURN (SELECT max(titel) FROM loan); END IF;
        RETURN (SELECT card FROM reader WHERE id = who); END $$";
    let options = options(&[("inside", "SELECT card_of(7)")]).migration("m.sql", migration);
    let result = run(&TestDatabase::new(LIBRARY), options).await;
    assert_eq!(result.verdict, CheckVerdict::Inconclusive);
    assert!(row(&result, "inside").notes[0].contains("titel"));
}

#[tokio::test]
async fn settings_servers_and_versions_are_compared() {
    let (database, other) =
        (TestDatabase::new(LIBRARY), TestDatabase::new(&format!("{LIBRARY}; DROP INDEX loan_reader")));
    let options = options(&[("mine", "SELECT title FROM loan WHERE reader = 7")]);
    let no_scans = options.clone().with("enable_indexscan", "off").with("Enable_BitmapScan", "off");
    assert_eq!(run(&database, no_scans).await.verdict, CheckVerdict::Regression);
    let against = options.clone().against(Target::new(Some(&other.url())));
    assert_eq!(run(&database, against).await.verdict, CheckVerdict::Regression);

    let newest =
        options.upgrade_to(newest_programs().path("").to_string_lossy()).with("shared_buffers", "64MB");
    let result = run(&database, newest).await;
    assert!(result.against.as_ref().unwrap().version.starts_with(&NEWEST_MAJOR.to_string()));
    assert!(result.statements[0].after_ms.is_some() && result.warnings.is_empty(), "{result:?}");
}
