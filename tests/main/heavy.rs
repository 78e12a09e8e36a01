//! The heavy kinds from end to end: each on a case that it should win, and on a near miss.

use afs::{Kind, Optimization, OptimizeOptions, Target, Trial};
use afs_postgres::testing::TestDatabase;

const SALES: &str = "
    CREATE TABLE buyer (id int PRIMARY KEY, region text NOT NULL, about text);
    CREATE TABLE sale (
        id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, buyer_id int NOT NULL, day date NOT NULL,
        cents int NOT NULL CHECK (cents >= 0));
    INSERT INTO buyer SELECT g, 'r' || g % 9, repeat('x', 300) FROM generate_series(1, 60000) g;
    INSERT INTO sale (buyer_id, day, cents)
    SELECT 1 + g * 7919::bigint % 60000, date '2024-01-01' + g % 700, g % 500 FROM generate_series(1, 60000) g;
    ALTER TABLE sale ADD FOREIGN KEY (buyer_id) REFERENCES buyer;
    GRANT SELECT ON sale TO PUBLIC;
    ANALYZE;";
const SCHEMA: &str = "
    SELECT string_agg(concat(relname, relkind, relacl), ' ' ORDER BY relname) FROM pg_class
    WHERE relnamespace = 'public'::regnamespace;
    SELECT string_agg(column_name, ' ' ORDER BY column_name) FROM information_schema.columns WHERE table_name = 'sale';
    SELECT count(*) FROM pg_proc WHERE pronamespace = 'public'::regnamespace;";
const NEW_SALE: &str = "INSERT INTO sale (buyer_id, day, cents) VALUES (5, '2024-03-09', 7) RETURNING id";

async fn run(database: &TestDatabase, sql: &str, kind: Kind, params: &[&str]) -> Optimization {
    let params = params.iter().map(|value| Some((*value).to_owned())).collect();
    let options = OptimizeOptions::default().state_dir(None).kinds([kind]).params(params);
    afs::optimize(sql, &Target::new(Some(&database.url())), &options).await.unwrap()
}

/// Runs the winner's setup as printed, then `check`, then its undo.
fn with_winner(database: &TestDatabase, result: &Optimization, kind: Kind, check: impl FnOnce(&Trial)) {
    let fates: Vec<_> = result.proposals.iter().map(|trial| (&trial.detail, &trial.verdict_reason)).collect();
    let winner = result.winner.as_ref().unwrap_or_else(|| {
        panic!(
            "{}
{fates:?}",
            result.rationale
        )
    });
    assert_eq!(winner.proposal.kind, Some(kind));
    assert!(winner.undo_rehearsed && !winner.proposal.warnings.is_empty());
    let before = database.psql(SCHEMA);
    winner.proposal.setup.iter().for_each(|sql| drop(database.psql(sql)));
    check(winner);
    winner.proposal.undo.iter().for_each(|sql| drop(database.psql(sql)));
    assert_eq!(database.psql(SCHEMA), before);
}

#[tokio::test]
async fn a_materialized_view_keeps_the_order_and_the_parameter() {
    let database = TestDatabase::new(SALES);
    let sql = "SELECT s.day, count(*), count(DISTINCT buyer_id) FROM sale s JOIN buyer b ON b.id = buyer_id
        WHERE b.region = $1 GROUP BY b.region, 1 ORDER BY sum(cents) DESC, day LIMIT 5";
    let result = run(&database, sql, Kind::MaterializedView, &["r3"]).await;
    with_winner(&database, &result, Kind::MaterializedView, |winner| {
        assert!(winner.refresh_ms.is_some());
        let view = &winner.proposal.setup[0];
        assert!(view.contains("public.sale ") && view.contains("public.buyer "), "{view}");
        let rewrite = winner.proposal.query.as_ref().unwrap();
        assert_eq!(database.psql(&rewrite.replace("$1", "'r4'")), database.psql(&sql.replace("$1", "'r4'")));
    });
    for (near_miss, params) in [
        ("SELECT sum(cents) FROM sale WHERE day > current_date - 9000", &[][..]),
        (
            "SELECT d, sum(cents) FROM generate_series(current_date - 9000, current_date, '1 day') d JOIN sale ON day = d GROUP BY d",
            &[],
        ),
        ("SELECT day, sum(cents) FROM sale WHERE cents > $1 GROUP BY day", &["5"]),
        ("SELECT sum(cents) FROM sale WHERE $1", &["true"]),
    ] {
        assert_eq!(run(&database, near_miss, Kind::MaterializedView, params).await.proposals, []);
    }
}

#[tokio::test]
async fn partitioning_keeps_rows_privileges_and_constraints() {
    let sql = "SELECT sum(cents) FROM sale WHERE day >= '2024-03-01' AND day < '2024-04-01'";
    for database in [TestDatabase::new(SALES), TestDatabase::on_newest(SALES)] {
        let result = run(&database, sql, Kind::Partitioning, &[]).await;
        with_winner(&database, &result, Kind::Partitioning, |_| {
            assert_eq!(database.psql(NEW_SALE), "60001");
            assert_eq!(database.psql("SELECT has_table_privilege('public', 'sale', 'SELECT')"), "t");
            assert!(database.try_psql("UPDATE sale SET buyer_id = -1 WHERE id = 1").is_err());
            assert!(database.try_psql("UPDATE sale SET cents = -1 WHERE id = 1").is_err());
        });
        assert_eq!(database.psql(NEW_SALE), "60002");
        assert_eq!(database.psql("SELECT count(*) FROM sale"), "60002");

        // A view would stay tied to the old table.
        database.psql("CREATE VIEW recent AS SELECT * FROM sale");
        assert_eq!(run(&database, sql, Kind::Partitioning, &[]).await.winner, None);
    }
}

#[tokio::test]
async fn copied_columns_stay_true_through_writes() {
    let database = TestDatabase::new(SALES);
    let sql = "SELECT region, sum(s.cents) FROM sale s JOIN buyer b ON b.id = s.buyer_id GROUP BY region ORDER BY region";
    let result = run(&database, sql, Kind::Denormalization, &[]).await;
    with_winner(&database, &result, Kind::Denormalization, |winner| {
        database.psql(&format!("UPDATE buyer SET region = 'moved' WHERE id < 9; {NEW_SALE}"));
        assert_eq!(database.psql(winner.proposal.query.as_ref().unwrap()), database.psql(sql));
    });
    // With no foreign key, the join also drops the sales that have no buyer.
    database.psql("ALTER TABLE sale DROP CONSTRAINT sale_buyer_id_fkey");
    assert_eq!(run(&database, sql, Kind::Denormalization, &[]).await.proposals, []);
}

#[tokio::test]
async fn a_heavy_kind_is_named_when_nothing_light_helps() {
    let database = TestDatabase::new(SALES);
    let result = run(&database, "SELECT count(DISTINCT md5(about || id)) FROM buyer", Kind::Index, &[]).await;
    assert!(
        result.winner.is_none() && result.rationale.contains("--kinds materialized_view"),
        "{}",
        result.rationale
    );
}

#[tokio::test]
async fn generated_columns_parse_once_and_refuse_no_row() {
    let database = TestDatabase::new(
        "CREATE TABLE sale (id int PRIMARY KEY, words text NOT NULL, doc json NOT NULL);
        INSERT INTO sale SELECT g, repeat(md5(g::text) || ' walking ', 40), json_build_object(
            'head', json_build_object('a', g, 'b', 'x'),
            'rest', (SELECT json_agg(md5((g * n)::text)) FROM generate_series(1, 150) n))
        FROM generate_series(1, 300) g;
        ANALYZE;",
    );
    for sql in [
        "SELECT id, doc -> 'head' ->> 'a', doc -> 'head' ->> 'b' FROM sale ORDER BY id",
        "SELECT id, ts_rank(to_tsvector('english', words), 'walk') FROM sale ORDER BY 2, 1",
    ] {
        let result = run(&database, sql, Kind::StoredColumn, &[]).await;
        with_winner(&database, &result, Kind::StoredColumn, |winner| {
            assert_eq!(database.psql(winner.proposal.query.as_ref().unwrap()), database.psql(sql));
            database.psql(
                r#"INSERT INTO sale VALUES (0, '', '{"head": "\u0000"}'); DELETE FROM sale WHERE id = 0"#,
            );
        });
        let as_jsonb = result.proposals.iter().find(|trial| trial.proposal.transforms == ["json_to_jsonb"]);
        assert_eq!(as_jsonb.is_some_and(|trial| trial.proposal.difference.is_some()), sql.contains("doc"));
    }
    database.psql("CREATE TABLE old (LIKE sale); CREATE FUNCTION keep() RETURNS void LANGUAGE sql AS 'INSERT INTO old SELECT * FROM sale'");
    let result =
        run(&database, "SELECT to_tsvector('english', words) FROM sale", Kind::StoredColumn, &[]).await;
    assert!(result.proposals[0].detail.as_ref().unwrap().contains("keep() takes every column"));
}
