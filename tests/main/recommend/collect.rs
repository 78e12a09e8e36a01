//! What the collector sees, as roles with fewer and fewer rights.

use afs::recommend::{ChangeType, Input, Options, Table};
use afs_postgres::testing::TestDatabase;

use super::collect_from;

const SETUP: &str = "
    CREATE EXTENSION pg_stat_statements;
    CREATE DOMAIN label AS varchar(30) NOT NULL;
    CREATE TABLE port (id int PRIMARY KEY, name label);
    CREATE TABLE trip (id int PRIMARY KEY, port_id int REFERENCES port) PARTITION BY HASH (id);
    CREATE TABLE trip_0 PARTITION OF trip FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE TABLE log (id int PRIMARY KEY, doc jsonb);
    CREATE VIEW route AS SELECT t.id, p.name FROM trip t JOIN port p ON p.id = t.port_id;
    INSERT INTO port SELECT g, 'port ' || g FROM generate_series(1, 20) g;
    INSERT INTO trip SELECT g, 1 + g % 20 FROM generate_series(1, 2000) g;
    INSERT INTO log SELECT g, jsonb_build_object('hits', g, 'private' || g, 1, 'text',
        (SELECT string_agg(md5(g || '-' || n), '') FROM generate_series(1, 200) n)) FROM generate_series(1, 60) g;
    ANALYZE;
    SELECT 'SELECT name FROM route WHERE id > ' || g FROM generate_series(1990, 1999) g \\gexec
    SELECT format('UPDATE log SET doc = jsonb_set(doc, ''{hits}'', ''0'') WHERE id = %s', g) FROM generate_series(1, 5) g \\gexec";

fn table<'a>(input: &'a Input, name: &str) -> &'a Table {
    input.schema.tables.iter().find(|table| table.name == name).unwrap()
}

fn role(database: &TestDatabase, grants: &str) -> String {
    let role = format!("{}_reader", database.name());
    database.psql(&format!(
        "CREATE ROLE {role} LOGIN; ALTER ROLE {role} SET default_transaction_read_only = on; {}",
        grants.replace("ROLE", &role)
    ));
    database.url_as(&role)
}

#[tokio::test]
async fn a_read_only_role_sees_sizes_keys_fields_and_plans_but_no_rows() {
    for database in [TestDatabase::new(SETUP), TestDatabase::on_newest(SETUP)] {
        database.psql(&format!("CREATE ROLE {}_other PASSWORD 'hunter2'", database.name()));
        let input = collect_from(&role(&database, "GRANT pg_read_all_stats, pg_read_all_data TO ROLE")).await;

        let document = &table(&input, "log").columns[1];
        assert!((6_000.0..7_000.0).contains(&document.avg_size.unwrap()), "{document:?}");
        assert_eq!(
            serde_json::json!(document.fields),
            serde_json::json!([{"path": ["hits"], "numeric": true, "avg_size": 3}])
        );
        assert_eq!(table(&input, "port").columns[1].data_type, "character varying(30)");
        assert_eq!((table(&input, "trip").num_rows, input.schema.tables.len()), (Some(2000), 3));
        let saved = serde_json::to_string(&input).unwrap();
        assert!(!saved.contains("hunter2") && !saved.contains("private1") && !saved.contains("port 1"));
        assert_eq!(Input::from_json(&saved).unwrap(), input);

        let result = afs::recommend(&input, &Options::default()).unwrap();
        let found: Vec<_> = result.patterns.iter().map(|pattern| pattern.pattern_id.as_str()).collect();
        assert!(
            found.contains(&"LOB_CLIFF_log_doc") && found.contains(&"EXPENSIVE_JOIN_trip__port"),
            "{found:?}"
        );
        let mut costs = result.rejected.iter().map(|advice| &advice.cost_analysis);
        let copy = costs.find(|cost| cost.change.change_type == ChangeType::DenormalizeColumns).unwrap();
        assert!(copy.obstacle.as_ref().unwrap().contains("trip is not a plain table"), "{copy:?}");
        assert!(input.workload.queries.iter().any(|query| query.plan.is_some() && query.avg_pages.is_some()));
    }
}

#[tokio::test]
async fn without_select_toast_gives_the_size() {
    let database = TestDatabase::new(SETUP);
    let input = collect_from(&role(&database, "GRANT pg_read_all_stats TO ROLE")).await;
    assert!((6_000.0..12_000.0).contains(&table(&input, "log").columns[1].avg_size.unwrap()));
    assert!(input.collection_notes.iter().any(|note| note.contains("grant SELECT on: public.log")));
}

#[tokio::test]
async fn hidden_statements_are_reported_with_the_grant_that_shows_them() {
    let database = TestDatabase::new(SETUP);
    let result = afs::recommend(&collect_from(&role(&database, "")).await, &Options::default()).unwrap();
    assert!(result.patterns.is_empty() && result.notes.iter().any(|note| note.contains("pg_read_all_stats")));
}
