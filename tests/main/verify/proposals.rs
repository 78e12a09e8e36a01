//! Candidates that come with a setup, as they do inside `optimize`.

use std::time::Duration;

use afs::{Application, Call, Database, Verdict};
use afs_postgres::Postgres;
use afs_postgres::testing::TestDatabase;
use afs_verify::Check;

const SHOP: &str = "CREATE TABLE kiosk (id int PRIMARY KEY, town text NOT NULL);
    CREATE TABLE sale (id serial PRIMARY KEY, kiosk_id int NOT NULL REFERENCES kiosk, cents int NOT NULL, rate float8);
    INSERT INTO kiosk SELECT g, 'town ' || g FROM generate_series(1, 5) g;
    INSERT INTO sale (kiosk_id, cents, rate) SELECT 1 + g % 5, g * 37 % 1009, 1 / g::float8 FROM generate_series(1, 3000) g;
    ANALYZE;";

async fn verdict(
    database: &TestDatabase,
    pair: [&str; 2],
    setup: &[&str],
    more: impl FnOnce(Check) -> Check,
) -> Verdict {
    let fork = Postgres::new(Some(&database.url())).unwrap().writable();
    let session = fork.connect(&Application::default()).await.unwrap();
    let [original, candidate] =
        pair.map(|sql| Call::new(afs_sql::read_statement(sql).unwrap().statement, Duration::from_secs(60)));
    let reach = session.reach(&original).await.unwrap();
    let catalog = session.catalog(Some(&reach.tables)).await.unwrap();
    let setup = setup.iter().map(|sql| (*sql).to_owned()).collect();
    let check = Check::new(original, candidate, &catalog, &reach).setup(setup).databases(200);
    let verdict = afs_verify::check(&*session, &more(check)).await.unwrap().verdict;
    assert_eq!(database.psql("SELECT count(*) FROM sale"), "3000");
    verdict
}

#[tokio::test]
async fn an_index_may_change_whatever_sql_leaves_open() {
    let database = TestDatabase::new(SHOP);
    let index = [
        "CREATE INDEX ON sale (kiosk_id, cents DESC) INCLUDE (id, rate)",
        "SET LOCAL enable_seqscan = off",
        "SET LOCAL enable_bitmapscan = off",
    ];
    for sql in [
        "SELECT id FROM sale ORDER BY kiosk_id OFFSET 7 LIMIT 9",
        "SELECT id FROM sale WHERE kiosk_id = 2 LIMIT 5",
        "SELECT kiosk_id, string_agg(id::text, ','), sum(rate::real) FROM sale GROUP BY 1",
        "SELECT DISTINCT ON (kiosk_id) id FROM sale ORDER BY kiosk_id",
        "SELECT id FROM sale WHERE kiosk_id BETWEEN SYMMETRIC 3 AND 2 AND collation for ('a'::text) > '' LIMIT 5",
        "INSERT INTO sale (kiosk_id, cents) SELECT kiosk_id, cents FROM sale WHERE kiosk_id = 2",
    ] {
        assert_eq!(verdict(&database, [sql; 2], &index, |check| check).await, Verdict::Proven, "{sql}");
    }
}

#[tokio::test]
async fn a_counterexample_overrules_a_proof() {
    let pair = ["SELECT id FROM sale WHERE cents > 5000", "SELECT id FROM sale WHERE cents > 5001"];
    assert_eq!(
        verdict(&TestDatabase::new(SHOP), pair, &[], |check| check.proof(true)).await,
        Verdict::Different
    );
}

#[tokio::test]
async fn a_proposals_own_materialized_view_is_refreshed() {
    let database = TestDatabase::new(SHOP);
    let pair = ["SELECT kiosk_id, sum(cents) FROM sale GROUP BY 1", "SELECT * FROM takings"];
    for (filter, expected) in [("true", Verdict::Tested), ("cents >= 0", Verdict::Different)] {
        let setup = format!(
            "CREATE MATERIALIZED VIEW takings AS SELECT kiosk_id, sum(cents) FROM sale WHERE {filter} GROUP BY 1"
        );
        let refresh = vec!["REFRESH MATERIALIZED VIEW takings".to_owned()];
        assert_eq!(verdict(&database, pair, &[&setup], |check| check.refresh(refresh)).await, expected);
    }
}

#[tokio::test]
async fn a_copied_column_has_to_follow_updates() {
    let database = TestDatabase::new(SHOP);
    let pair =
        ["SELECT s.id, k.town FROM sale s JOIN kiosk k ON k.id = s.kiosk_id", "SELECT id, town FROM sale"];
    let setup = [
        "ALTER TABLE sale ADD town text",
        "UPDATE sale s SET town = k.town FROM kiosk k WHERE k.id = s.kiosk_id",
        "CREATE FUNCTION pull() RETURNS trigger LANGUAGE plpgsql AS
         'BEGIN SELECT town INTO NEW.town FROM kiosk WHERE id = NEW.kiosk_id; RETURN NEW; END'",
        "CREATE TRIGGER pull BEFORE INSERT OR UPDATE ON sale FOR EACH ROW EXECUTE FUNCTION pull()",
        "CREATE FUNCTION push() RETURNS trigger LANGUAGE plpgsql AS
         'BEGIN UPDATE sale SET town = NEW.town WHERE kiosk_id = NEW.id; RETURN NEW; END'",
        "CREATE TRIGGER push AFTER UPDATE ON kiosk FOR EACH ROW EXECUTE FUNCTION push()",
    ];
    assert_eq!(verdict(&database, pair, &setup, |check| check.heavy(true)).await, Verdict::Tested);
    assert_eq!(verdict(&database, pair, &setup[..4], |check| check.heavy(true)).await, Verdict::Different);
}
