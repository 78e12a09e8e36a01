use afs_core::{ErrorKind, Settings, TypeCategory};

use super::*;

const SCHEMA: &str = "
CREATE TYPE mood AS ENUM ('sad', 'ok');
CREATE TABLE t (id int PRIMARY KEY, mood mood, note varchar(9));
INSERT INTO t SELECT i, 'ok', 'n' || i FROM generate_series(1, 5000) i;
ANALYZE t;";

fn settings(pairs: &[(&str, &str)]) -> Settings {
    pairs.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect()
}

#[tokio::test]
async fn values_are_bound_whatever_their_types() {
    for database in on_both(SCHEMA) {
        let session = reader(&database.url()).await;
        let sql =
            "SELECT mood, note, $4 FROM t WHERE id = ANY ($1) AND mood = $2 AND $3 IS NULL AND $6 -- end";
        let values =
            [Some("{7}"), Some("ok"), None, Some(r"it's \"), Some("unused"), Some("t"), Some("extra")];
        let call = call_with(sql, &values);
        assert_eq!(answer(&*session, &call).await.unwrap(), r"ok|n7|it's \");
        assert_eq!(session.time(&call).await.unwrap().rows, 1);
        assert!(session.analyze(&call).await.unwrap().uses_index("t_pkey"));

        let description = session.describe(&self::call(sql)).await.unwrap();
        let types: Vec<_> = description.parameters.iter().map(|found| found.type_name.as_str()).collect();
        assert_eq!(types, ["integer[]", "mood", "text", "text", "text", "boolean"]);
        assert_eq!(description.columns[0].category, TypeCategory::Enum);
        assert_eq!(description.columns[1].type_name, "character varying");

        let optional =
            "SELECT note FROM t WHERE $1 IS NULL AND ($2 IS NULL OR id = $2) AND ($3 IS NULL OR mood = $3)";
        let call = call_with(optional, &[None, Some("7"), Some("ok")]);
        assert_eq!(answer(&*session, &call).await.unwrap(), "n7");
        assert_eq!(session.time(&call).await.unwrap().rows, 1);
        assert_eq!(session.query("TABLE pg_prepared_statements", LIMIT).await.unwrap().len(), 0);
    }
}

#[tokio::test]
async fn errors_name_the_cause_and_the_next_step() {
    let database = TestDatabase::new(SCHEMA);
    database.psql(&format!("CREATE ROLE {} LOGIN", database.name()));
    let session = reader(&database.url_as(database.name())).await;
    for (call, kind, cause) in [
        (call("SELECT 'é'\nFROM t WHERE WHERE"), ErrorKind::Input, "(line 2, column 14)"),
        (call("SELECT * FROM nowhere"), ErrorKind::Input, "\"nowhere\" does not exist"),
        (call("SELECT 1; SELECT 2"), ErrorKind::Input, "several statements"),
        (call("DROP TABLE t"), ErrorKind::Input, "give one SELECT"),
        (call("SELECT $1::int"), ErrorKind::Input, "no value for $1"),
        (call_with("SELECT $1::int", &[Some("x")]), ErrorKind::Input, "parameters' values"),
        (call("TABLE t"), ErrorKind::Database, "permission denied for table t"),
    ] {
        let error = session.explain(&call).await.unwrap_err();
        assert!(
            error.kind() == kind && error.to_string().contains(cause) && error.hint().is_some(),
            "{error:?}"
        );
    }
    assert_eq!(session.time(&call("SELECT '\0'")).await.unwrap_err().kind(), ErrorKind::Input);
    assert_eq!(answer(&*session, &call("SELECT 1;")).await.unwrap(), "1");
}

#[tokio::test]
async fn a_setting_cannot_change_where_a_checked_text_ends() {
    let database = TestDatabase::new(SCHEMA);
    let session = writer(&database).await;
    let harmless = call(r"SELECT '\', '; COMMIT; DELETE FROM t; COMMIT; --'");
    session.time(&harmless).await.unwrap();
    let text = call(r"SELECT '\'' ; COMMIT; DELETE FROM t; COMMIT; --'");
    session.time(&text).await.unwrap();
    let unescaped = text.with_settings(settings(&[("standard_conforming_strings", "off")]));
    assert!(session.time(&unescaped).await.unwrap_err().message().contains("several statements"));
    assert_eq!(database.psql("SELECT count(*) FROM t"), "5000");
}

#[tokio::test]
async fn plans_hold_workers_spills_and_pages() {
    for database in on_both(SCHEMA) {
        let session = reader(&database.url()).await;
        let eager = [
            ("parallel_setup_cost", "0"),
            ("parallel_tuple_cost", "0"),
            ("min_parallel_table_scan_size", "0"),
        ];
        let sql = "SELECT count(*) FROM t WHERE note LIKE $1";
        let parallel = call_with(sql, &[Some("n1%")]).with_settings(settings(&eager));
        let plan = session.analyze(&parallel).await.unwrap();
        let scan = plan.nodes().find(|node| node.table == Some(TableName::new("public", "t"))).unwrap();
        assert!(scan.parallel && scan.loops > Some(1.0) && scan.rows_removed > Some(0.0), "{plan:?}");
        assert_eq!(scan.filter.as_deref(), Some("((t.note)::text ~~ 'n1%'::text)"));
        assert!(plan.root.buffers.unwrap().pages() > 0 && plan.nodes().any(|node| node.workers.is_some()));

        let sort =
            call("SELECT * FROM t ORDER BY note DESC").with_settings(settings(&[("work_mem", "64kB")]));
        let root = session.analyze(&sort).await.unwrap().root;
        assert!(root.spilled_kb.is_some() && root.sort_keys == ["t.note DESC"], "{root:?}");
    }
}

#[tokio::test]
async fn a_deep_plan_is_read_and_a_deeper_one_refused() {
    let database = TestDatabase::new("");
    let session = reader(&database.url()).await;
    let nested =
        |depth| call(&format!("{}SELECT 1{}", "SELECT * FROM (".repeat(depth), ") s LIMIT 1".repeat(depth)));
    assert!(session.explain(&nested(190)).await.unwrap().nodes().count() > 190);
    assert!(session.explain(&nested(300)).await.unwrap_err().message().contains("steps deep"));
}

#[tokio::test]
async fn the_application_brings_its_role_its_settings_and_its_policies() {
    for database in on_both("CREATE SCHEMA app; CREATE TABLE app.t AS SELECT generate_series(1, 3) AS tenant")
    {
        let name = database.name();
        database.psql(&format!(
            "CREATE ROLE {name}; CREATE ROLE {name}_login LOGIN BYPASSRLS IN ROLE {name};
             GRANT USAGE ON SCHEMA app TO {name}; GRANT SELECT ON app.t TO {name};
             ALTER TABLE app.t ENABLE ROW LEVEL SECURITY;
             CREATE POLICY own ON app.t USING (tenant = current_setting('app.tenant')::int);
             ALTER ROLE {name} SET search_path = \"No such\", app; ALTER ROLE {name} SET work_mem = '1MB';
             ALTER ROLE {name} IN DATABASE {name} SET work_mem = '2MB'; ALTER ROLE {name} SET app.tenant = 1;
             ALTER ROLE {name} SET statement_timeout = 1; ALTER ROLE {name} SET log_statement = 'all';
             ALTER DATABASE {name} SET random_page_cost = 3; ALTER ROLE {name}_login SET random_page_cost = 9;
             ALTER ROLE {name}_login SET enable_sort = off"
        ));
        let source = Postgres::new(Some(&database.url_as(&format!("{name}_login")))).unwrap();
        let mut application = Application::default();
        (application.role, application.settings) = (Some(name.into()), settings(&[("app.tenant", "2")]));
        let session = source.connect(&application).await.unwrap();

        let sql = "SELECT tenant, current_setting('work_mem'), current_setting('random_page_cost'),
                   current_setting('enable_sort'), pg_sleep(0.01) FROM t";
        let mut lines = Lines::default();
        session.answer(&call(sql), &["SELECT count(*) FROM app.t".into()], &mut lines).await.unwrap();
        assert_eq!(lines.0, ["2|2MB|3|on|", "3"]);
        let catalog = session.catalog(Some(&[TableName::new("", "t")])).await.unwrap();
        assert!(catalog.tables[0].row_security && catalog.search_path == ["app"]);
        assert_eq!(catalog.settings["work_mem"], "2MB");

        for (role, setting, cause) in [
            ("nobody_at_all", "work_mem", "does not exist"),
            ("pg_monitor", "work_mem", "GRANT pg_monitor TO"),
            (name, "work_men", "work_men"),
        ] {
            (application.role, application.settings) = (Some(role.into()), settings(&[(setting, "1MB")]));
            let error = source.connect(&application).await.map(drop).unwrap_err();
            assert!(error.to_string().contains(cause) && error.hint().is_some(), "{error}");
        }
    }
}

#[tokio::test]
async fn deferred_checks_are_inside_the_timing() {
    let database = TestDatabase::new(
        "CREATE TABLE t (id int);
         CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.05); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()",
    );
    let session = writer(&database).await;
    let insert = call("INSERT INTO t VALUES (1)");
    assert!(session.time(&insert).await.unwrap().elapsed >= Duration::from_millis(50));
    // A round trip is taken off this one, and a busy machine makes that long.
    assert!(session.analyze(&insert).await.unwrap().deferred_ms >= Some(10.0));
}

#[tokio::test]
async fn a_statement_outside_a_transaction_can_build_concurrently() {
    let database = TestDatabase::new(SCHEMA);
    let session = writer(&database).await;
    session.execute("CREATE INDEX CONCURRENTLY ON t (note)", LIMIT).await.unwrap();
    let error = session.execute("SELECT pg_sleep(60)", Duration::from_millis(50)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    session.execute("VACUUM t", LIMIT).await.unwrap();
}

#[tokio::test]
async fn a_source_session_cannot_write() {
    let database = TestDatabase::new(SCHEMA);
    let session = reader(&database.url()).await;
    let delete = call("DELETE FROM t").with_settings(settings(&[("transaction_read_only", "off")]));
    assert_eq!(session.explain(&delete).await.unwrap().root.variant.as_deref(), Some("Delete"));
    assert_eq!(session.time(&delete).await.unwrap_err().sqlstate(), Some("25006"));
    assert_eq!(session.execute("DELETE FROM t", LIMIT).await.unwrap_err().sqlstate(), Some("25006"));
}
