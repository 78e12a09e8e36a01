//! Tuning what an application really runs: its values, its writes and its inner statements.

use std::time::Duration;

use afs::tune::{StatementStatus, TunedStatement};
use afs::{OptimizeOptions, Target, TuneOptions, Tuning, Workload};
use afs_postgres::testing::TestDatabase;

/// Few loans are open, and the trigger's query has no index.
const LIBRARY: &str = "
    CREATE EXTENSION pg_stat_statements;
    CREATE TABLE reader (id int PRIMARY KEY, loans int NOT NULL DEFAULT 0);
    CREATE TABLE loan (id int PRIMARY KEY, card int NOT NULL, state text NOT NULL, lent_at timestamptz NOT NULL);
    INSERT INTO reader SELECT generate_series(1001, 3000);
    INSERT INTO loan SELECT n, 1001 + n % 2000, CASE WHEN n % 2000 = 0 THEN 'open' ELSE 'back' END,
        now() - (60000 - n) * interval '10 minutes' FROM generate_series(1, 60000) n;
    CREATE FUNCTION count_loans(whose int) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
        DECLARE n bigint; BEGIN SELECT count(*) INTO n FROM loan WHERE card = whose; RETURN n; END $$;
    CREATE FUNCTION recount() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN UPDATE reader SET loans = count_loans(NEW.card) WHERE id = NEW.card; RETURN NULL; END $$;
    CREATE TRIGGER recount AFTER UPDATE ON loan FOR EACH ROW WHEN (OLD.state <> NEW.state) EXECUTE FUNCTION recount();
    VACUUM ANALYZE;
    SELECT pg_stat_statements_reset(0, (SELECT oid FROM pg_database WHERE datname = current_database()), 0);";

async fn tune(database: &TestDatabase, workload: Workload, kinds: &str) -> Tuning {
    let options = TuneOptions::default().state_dir(None).time_budget(Duration::from_secs(90));
    afs::tune(&workload, &Target::new(Some(&database.url())), &options.kinds_named(kinds).unwrap())
        .await
        .unwrap()
}

fn with<'a>(result: &'a Tuning, text: &str) -> &'a TunedStatement {
    result
        .statements
        .iter()
        .find(|row| row.statement.sql.contains(text))
        .unwrap_or_else(|| panic!("{result:#?}"))
}

fn value(row: &TunedStatement, position: usize) -> &str {
    row.statement.params[position].as_deref().unwrap()
}

#[tokio::test]
async fn values_reproduce_the_record_or_are_marked() {
    let database = TestDatabase::new(LIBRARY);
    let ids = Vec::from_iter((1..=100).map(|n| (n * 500).to_string())).join(",");
    let traffic = format!(
        "SELECT id FROM loan WHERE state = 'open';
         SELECT card FROM loan WHERE lent_at > now() - interval '1 day';
         SELECT lent_at FROM loan WHERE id = ANY ('{{{ids}}}');
         SELECT state FROM loan ORDER BY id LIMIT 7;
         SELECT count_loans(1500);
         SELECT min(id) FROM loan WHERE card % 7 = 3;
         SELECT max(id) FROM loan, generate_series(1, 3) g GROUP BY id % 300;"
    );
    database.psql(&traffic.repeat(3));
    let result = tune(&database, Workload::default(), "none").await;
    assert_eq!(value(with(&result, "state ="), 0), "open");
    assert_eq!(value(with(&result, "now() -"), 0), "1 days");
    assert_eq!(value(with(&result, "ANY"), 0).split(',').count(), 100);
    assert_eq!(value(with(&result, "LIMIT"), 0), "7");
    // Every card reads the same pages, so which call comes first is up to the clock.
    let mut cards =
        with(&result, "count_loans").parameter_sets.iter().filter(|set| set.origin != "unmatched");
    assert!(cards.any(|set| (1001..=3000).contains(&set.values[0].as_ref().unwrap().parse().unwrap())));
    let far_off = result.statements.iter().filter(|row| row.fidelity.is_some_and(|it| it.far_off));
    assert_eq!(Vec::from_iter(far_off.map(|row| &row.id)), [&with(&result, "GROUP BY").id]);
    assert!(result.warnings.iter().any(|warning| warning.contains("log_parameter_max_length")));
}

#[tokio::test]
async fn one_key_gets_one_value_in_every_join() {
    let database = TestDatabase::new(
        "CREATE TABLE book (id int PRIMARY KEY); INSERT INTO book SELECT generate_series(1, 500);
         CREATE TABLE liked AS SELECT n AS book_id, 1001 + n % 9 AS reader_id FROM generate_series(1, 500) n;
         CREATE TABLE hidden AS SELECT 7 AS book_id, 1003 AS reader_id; ANALYZE",
    );
    let sql = "SELECT b.id FROM ((book b LEFT JOIN liked l ON l.book_id = b.id AND l.reader_id = $1)
        LEFT JOIN hidden h ON h.book_id = b.id AND h.reader_id = $2) WHERE h.reader_id IS NULL";
    let options = OptimizeOptions::default().state_dir(None).estimate_only(true);
    let values =
        afs::optimize(sql, &Target::new(Some(&database.url())), &options).await.unwrap().statement.params;
    assert!(values[0] == values[1] && values[0].as_ref().unwrap().starts_with("100"), "{values:?}");
}

#[tokio::test]
async fn a_logged_write_fires_its_trigger_again_and_the_inner_statement_gets_its_index() {
    let (database, folder) = (TestDatabase::new(LIBRARY), tempfile::tempdir().unwrap());
    let (log, sql) = (folder.path().join("server.log"), "UPDATE loan SET state = 'open' WHERE id = 2000");
    std::fs::write(&log, format!("2025-01-02 03:04:05 UTC [7] LOG:  duration: 5.000 ms  statement: {sql}\n"))
        .unwrap();
    let result = tune(&database, Workload::default().path(log), "index").await;
    let row = &result.statements[0];
    assert_eq!((row.status, value(row, 0)), (StatementStatus::Improved, "open"), "{result:#?}");
    assert!(result.setup.concat().contains("(card"), "{:?}", result.setup);

    let options = OptimizeOptions::default().state_dir(None).kinds_named("index").unwrap();
    let result = afs::optimize(&sql.replace("open", "lost"), &Target::new(Some(&database.url())), &options)
        .await
        .unwrap();
    assert!(result.inner.iter().any(|it| it.function == "count_loans" && it.sql.contains("card = $1")));
    assert!(result.winner.unwrap().proposal.setup.concat().contains("(card"));
}

#[tokio::test]
async fn what_a_log_holds_stays_out_of_reports() {
    let database = TestDatabase::new(LIBRARY);
    let sql = "SELECT id FROM loan WHERE state = $1 AND state <> 'zqtext' AND id % 7 = 1";
    let server = format!("LOG:  duration: 9 ms  execute a: {sql}\nDETAIL:  parameters: $1 = 'zqvalue'");
    for text in [server, format!(r#"  Loan Load (9.3ms)  {sql}  [["state", "zqvalue"]]"#)] {
        let options = OptimizeOptions::default().state_dir(None).estimate_only(true);
        let one = afs::optimize(&text, &Target::new(Some(&database.url())), &options).await.unwrap();
        let all = tune(&database, Workload::default().sql("app", &text), "none").await;
        for report in [afs::Report::new(&one).unwrap(), afs::Report::new(&all).unwrap()] {
            let shared = report.to_markdown();
            assert!(shared.contains("state = $1") && !shared.contains("zq"), "{shared}");
        }
    }
}
