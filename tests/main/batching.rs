//! Lookups that are sent in a loop, and their batched forms.

use std::time::Duration;

use afs::{Target, TuneOptions, Tuning, Workload};
use afs_postgres::testing::TestDatabase;

const SHOP: &str = r#"
    CREATE EXTENSION pg_stat_statements;
    CREATE TABLE buyer (id int PRIMARY KEY, login varchar(12) NOT NULL UNIQUE, visits int NOT NULL DEFAULT 0);
    CREATE TABLE sale (id int PRIMARY KEY, buyer_id int NOT NULL REFERENCES buyer, state text NOT NULL);
    CREATE INDEX ON sale (buyer_id);
    INSERT INTO buyer SELECT n, 'b"\,' || n FROM generate_series(1, 300) n;
    INSERT INTO sale SELECT n, 1 + n % 300, (ARRAY['new', 'paid'])[1 + n % 7 / 6] FROM generate_series(1, 1500) n;
    VACUUM ANALYZE;"#;

/// Tunes these statements, each of which has run this often.
async fn tune(traffic: &[(&str, usize)]) -> Tuning {
    let rare = (1..=traffic.len()).map(|n| format!("SELECT {}id FROM sale LIMIT 1;", "state, ".repeat(n)));
    let sql = traffic.iter().map(|(sql, calls)| format!("{sql};").repeat(*calls)).chain(rare);
    let database = TestDatabase::new(&format!("{SHOP}{}", String::from_iter(sql)));
    let options = TuneOptions::default().state_dir(None).time_budget(Duration::from_secs(60)).kinds([]);
    afs::tune(&Workload::default(), &Target::new(Some(&database.url())), &options).await.unwrap()
}

fn batched(result: &Tuning) -> Vec<(&str, usize)> {
    let all = result.statements.iter().filter_map(|row| row.batching.as_ref());
    let mut all: Vec<_> = all.map(|it| (it.query.as_str(), it.rows)).collect();
    all.sort_unstable();
    all
}

#[tokio::test]
async fn each_key_keeps_its_rows_and_its_limit() {
    let result = tune(&[
        (r#"SELECT "buyer"."id", visits FROM buyer WHERE ("buyer"."id" = 7) LIMIT 1"#, 60),
        ("SELECT visits FROM buyer b WHERE 'x' = b.login", 60),
        ("SELECT id FROM sale WHERE buyer_id = 7 ORDER BY id DESC LIMIT 2", 60),
        ("SELECT count(*) FROM sale WHERE buyer_id = 7 AND state IS NOT NULL", 60),
    ])
    .await;
    let [by_id, count, latest, by_login] = batched(&result)[..] else { panic!("{result:#?}") };
    assert_eq!(by_id, (r#"SELECT "buyer"."id", visits FROM buyer WHERE ("buyer"."id" = ANY($1))"#, 20));
    assert_eq!(by_login, ("SELECT visits, b.login FROM buyer b WHERE b.login = ANY($1)", 20));
    assert!(count.0.contains("LATERAL (SELECT count(*)") && count.1 == 20, "{count:?}");
    assert!(latest.0.ends_with("DESC LIMIT $2) AS found") && latest.1 >= 40, "{latest:?}");
    assert!(!result.has_advice() && result.speedup == Some(1.0));

    let report = afs::Report::new(&result).unwrap();
    for text in [afs_report::text::tuning(&result), report.to_markdown(), report.to_html()] {
        assert!(text.contains("lookup by buyer.login is 2") && text.contains("LATERAL"), "{text}");
    }
}

#[tokio::test]
async fn a_poll_a_counter_and_a_seldom_lookup_are_not_named() {
    let result = tune(&[
        ("SELECT id FROM sale WHERE state = 'new' ORDER BY id LIMIT 1", 100),
        ("SELECT id FROM sale WHERE buyer_id = 7 AND id > 700", 100),
        ("UPDATE buyer SET visits = visits + 1 WHERE id = 7", 100),
        ("SELECT login FROM buyer WHERE id = 7", 21),
    ])
    .await;
    assert!(result.statements.iter().filter(|row| row.after_ms.is_some()).count() >= 8);
    assert_eq!(batched(&result), []);
}
