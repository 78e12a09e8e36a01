use afs_core::ErrorKind;

use super::*;

const AWKWARD: &str = r#"
    CREATE SCHEMA "Back Office";
    CREATE TYPE mood AS ENUM ('calm', 'cross');
    CREATE TABLE "Back Office"."it's" (
        gone int, "order" text, feel mood[], ratio float8, price money, span interval, body bytea,
        twice float8 GENERATED ALWAYS AS (ratio * 2) STORED, dock_id int REFERENCES dock);
    ALTER TABLE "Back Office"."it's" DROP COLUMN gone;
    INSERT INTO "Back Office"."it's" VALUES (E'tab\there\n\\.\né', '{calm,NULL}', 0.1 + 0.2::float8, 1.5, '-1 day 2 hours', '\x00ff', DEFAULT, 1);
    CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES;
    CREATE TABLE event (at int, dock_id int REFERENCES dock) PARTITION BY RANGE (at);
    CREATE TABLE event_old PARTITION OF event FOR VALUES FROM (0) TO (100);
    CREATE TABLE event_new PARTITION OF event DEFAULT;
    CREATE INDEX ON event (at);
    INSERT INTO event SELECT n, 1 FROM generate_series(1, 300) n;
    CREATE MATERIALIZED VIEW tally AS SELECT count(*) AS events FROM event;
    CREATE UNIQUE INDEX ON tally (events);
    DELETE FROM event WHERE at > 250;
    ANALYZE event;
    CREATE VIEW report AS SELECT events, (SELECT count(*) FROM event) AS now FROM tally;
    CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.at = 0; RETURN NEW; END';
    CREATE TRIGGER stamp BEFORE INSERT ON event FOR EACH ROW EXECUTE FUNCTION stamp();
    SELECT current_database() AS db \gset
    ALTER DATABASE :db SET IntervalStyle = sql_standard;
    ALTER DATABASE :db SET extra_float_digits = -5;"#;

#[tokio::test]
async fn a_partial_copy_takes_what_views_keys_and_partitions_lead_to() {
    let setup = format!("{DOCKS}{AWKWARD}");
    for source in [TestDatabase::new(&setup), TestDatabase::on_newest(&setup)] {
        let request = needing(&["report", "it's", "bare"]);
        let fork = provider(&source.url(), ForkOptions::copy()).create(&request).await.unwrap();
        assert_eq!(fork.info().warnings, [""; 0]);
        for same in [
            r#"SELECT t::text, float8send(ratio) FROM "Back Office"."it's" t"#,
            "SELECT count(*), sum(at), (SELECT count(*) FROM dock), (SELECT count(*) FROM bare) FROM event",
            "SELECT last_value FROM dock_id_seq",
            "SELECT current_setting('server_version_num')::int / 10000, upper('é')",
        ] {
            assert_eq!(ask(&*fork, same).await.unwrap(), source.psql(same));
        }
        // The materialized view is as stale as the source's.
        assert_eq!(ask(&*fork, "TABLE report").await.unwrap(), "300|250");
        ask(&*fork, "REFRESH MATERIALIZED VIEW CONCURRENTLY tally").await.unwrap();
        assert_eq!(
            ask(&*fork, "SELECT count(*) FROM (SELECT id FROM ride UNION SELECT n FROM unrelated) t")
                .await
                .unwrap(),
            "0"
        );
    }
}

#[tokio::test]
async fn a_copy_of_a_large_schema_has_only_what_its_tables_can_need() {
    let setup = format!(
        r"{DOCKS} CREATE TABLE log (n int); CREATE TABLE shape (n int); CREATE TABLE ticket (id serial);
        CREATE TABLE counter (id serial); CREATE FUNCTION area(shape) RETURNS int RETURN 1;
        CREATE TABLE fine (id int DEFAULT nextval('ticket_id_seq'), ride_id int REFERENCES ride);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS $$BEGIN INSERT INTO log VALUES (nextval('counter_id_seq')); RETURN NEW; END$$;
        CREATE TRIGGER note AFTER INSERT ON fine FOR EACH ROW EXECUTE FUNCTION note();
        CREATE VIEW rides AS TABLE ride; CREATE VIEW others AS TABLE unrelated;
        CREATE TABLE far (id serial, dock_id int REFERENCES dock);
        SELECT format('CREATE TABLE far_%s ()', n) FROM generate_series(1, 1000) n \gexec"
    );
    let listed = "SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class
        WHERE relnamespace = 'public'::regnamespace AND relkind <> 'i' AND relname !~ '^(dock|ride)_id'";
    for source in [TestDatabase::new(&setup), TestDatabase::on_newest(&setup)] {
        let fork = provider(&source.url(), ForkOptions::default()).create(&needing(&["ride"])).await.unwrap();
        assert_eq!((&*fork.info().method, &fork.info().warnings), ("copy", &vec![]));
        let kept = "counter counter_id_seq dock fine log ride rides shape ticket ticket_id_seq";
        assert_eq!(ask(&*fork, listed).await.unwrap(), kept);
        assert_eq!(ask(&*fork, "INSERT INTO fine (ride_id) VALUES (1); TABLE log").await.unwrap(), "1");

        source.psql(r"SELECT 'DROP TABLE far_' || n FROM generate_series(101, 1000) n \gexec");
        source.psql("CREATE OR REPLACE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN EXECUTE TG_ARGV[0]; END'");
        let fork = provider(&source.url(), ForkOptions::copy()).create(&needing(&["ride"])).await.unwrap();
        assert_eq!(ask(&*fork, listed).await.unwrap(), source.psql(listed));
    }
}

#[tokio::test]
async fn a_copy_plans_as_its_source_does_with_statistics_that_are_stale() {
    let setup = format!(
        r"{DOCKS} ALTER TABLE ride ADD state varchar(9) DEFAULT 'done', ADD tags int[] DEFAULT '{{1}}';
        CREATE INDEX ON ride ((minutes % 7)); ANALYZE ride;
        INSERT INTO ride (dock_id, minutes, state) SELECT 1, -n, 'open' FROM generate_series(1, 5000) n;
        CREATE TABLE unseen AS SELECT n FROM generate_series(1, 3000) n;
        SELECT current_database() AS db, current_database() || '_reader' AS reader \gset
        CREATE ROLE :reader LOGIN IN ROLE pg_read_all_data;
        ALTER ROLE :reader SET default_transaction_read_only = on;
        ALTER ROLE :reader SET random_page_cost = 1.1;
        ALTER DATABASE :db SET seq_page_cost = 0.9;"
    );
    for source in [TestDatabase::new(&setup), TestDatabase::on_newest(&setup)] {
        let url = source.url_as(&format!("{}_reader", source.name()));
        let fork = fork_of(&url, ForkOptions::default()).await;
        assert_eq!((&*fork.info().method, &fork.info().warnings), ("copy", &vec![]));
        let (source, application) = (postgres(&url), Application::default());
        for sql in [
            "SELECT * FROM ride WHERE state = 'open'",
            "SELECT * FROM ride WHERE minutes < 700 AND dock_id = 3",
            "SELECT * FROM ride WHERE minutes % 7 = 2",
            "SELECT * FROM unseen WHERE n = 5",
            "SELECT id FROM dock WHERE id < 9",
        ] {
            let call = Call::new(Statement::new(sql, StatementKind::Select), LIMIT);
            let mut plans = Vec::new();
            for database in [&source as &dyn Database, &*fork] {
                let root = database.connect(&application).await.unwrap().explain(&call).await.unwrap().root;
                plans.push((root.node_type, (root.estimated_rows / 20.0).round()));
            }
            assert_eq!(plans[0], plans[1], "{sql}");
        }
        let who =
            "SELECT current_user, current_setting('random_page_cost'), current_setting('seq_page_cost')";
        assert_eq!(
            ask_as(&*fork, &application, who).await.unwrap(),
            ask_as(&source, &application, who).await.unwrap()
        );
        // The role may not build indexes at the source, but trials on the copy do.
        ask(&*fork, "CREATE INDEX ON ride (state)").await.unwrap();
    }
}

const TENANTS: &str = "
    CREATE ROLE staff; CREATE ROLE app LOGIN IN ROLE staff; ALTER ROLE app SET app.tenant = 7;
    CREATE TABLE note (tenant int); INSERT INTO note VALUES (7), (8), (8);
    GRANT SELECT ON note TO staff; ALTER TABLE note ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON note TO staff USING (tenant = current_setting('app.tenant')::int);";

#[tokio::test]
async fn a_copy_keeps_roles_and_policies_and_is_never_filtered_by_one() {
    let source = TestDatabase::on(&own_server(), TENANTS);
    let error = refusal(&source.url_as("app"), ForkOptions::copy(), &ForkRequest::default()).await;
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.message().contains("row-level security hides rows of public.note"), "{error}");

    let spare = TestDatabase::on(&own_server(), "CREATE ROLE builder LOGIN CREATEDB CREATEROLE");
    let mut request = ForkRequest::default();
    request.application.role = Some("app".into());
    let on_spare = |role| ForkOptions::copy_to(postgres(&spare.url_as(role)));
    for options in [ForkOptions::copy(), on_spare("postgres"), on_spare("builder")] {
        let fork = provider(&source.url(), options).create(&request).await.unwrap();
        assert_eq!(ask_as(&*fork, &request.application, "SELECT count(*) FROM note").await.unwrap(), "1");
        assert_eq!(ask_as(&*fork, &Application::default(), "SELECT count(*) FROM note").await.unwrap(), "3");
        fork.delete().await.unwrap();
        assert_eq!(forks_on(&spare), "");
        assert_eq!(
            spare.psql("SELECT rolname FROM pg_roles WHERE rolname !~ '^pg_' ORDER BY 1"),
            "builder\npostgres"
        );
    }
}

#[tokio::test]
async fn a_table_that_the_role_may_not_read_matters_only_when_it_is_needed() {
    let source = TestDatabase::new(&format!(
        r"{DOCKS}{AWKWARD} SELECT current_database() || '_reader' AS reader \gset
        CREATE ROLE :reader LOGIN; GRANT SELECT ON dock, ride, event TO :reader"
    ));
    let url = source.url_as(&format!("{}_reader", source.name()));
    let error = refusal(&url, ForkOptions::copy(), &needing(&["unrelated"])).await;
    assert!(error.hint().unwrap().starts_with("GRANT SELECT ON public.unrelated TO"), "{error}");

    let fork = fork_of(&url, ForkOptions::copy()).await;
    // The partitions were read through their parent, and the unreadable sequence was moved past its column.
    let counts = "SELECT (SELECT count(*) FROM event_old), count(*), nextval('dock_id_seq') FROM event";
    assert_eq!(ask(&*fork, counts).await.unwrap(), "99|250|21");
    assert_eq!(ask(&*fork, "TABLE unrelated").await.unwrap_err().sqlstate(), Some("42P01"));
    assert!(fork.info().warnings.concat().contains("which the role may not read"));
}

#[tokio::test]
async fn version_locale_and_extensions_are_checked_before_any_row_moves() {
    let (request, older) = (ForkRequest::default(), TestDatabase::new(DOCKS));
    let newer = TestDatabase::on_newest("");
    let into = |server: &TestDatabase| ForkOptions::copy_to(postgres(&server.url()));
    assert!(
        refusal(&newer.url(), into(&older), &request).await.message().contains("older than the source's")
    );
    let upgraded = fork_of(&older.url(), into(&newer)).await;
    assert!(upgraded.info().warnings.concat().contains("so plans may differ"));
    assert_eq!(ask(&*upgraded, "SELECT count(*) FROM ride").await.unwrap(), "5000");

    // The catalog is edited to stand for a source with things that this machine lacks.
    let source = TestDatabase::on(
        &own_server(),
        "CREATE EXTENSION hstore; UPDATE pg_extension SET extname = 'rare' WHERE extname = 'hstore'",
    );
    assert!(
        fork_of(&source.url(), into(&older))
            .await
            .info()
            .warnings
            .concat()
            .contains("lacks the extension rare")
    );
    source.psql("CREATE TABLE tagged (tags hstore)");
    assert!(
        refusal(&source.url(), into(&older), &request).await.message().contains("uses the extension rare")
    );

    source.psql("CREATE DATABASE swedish TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'sv' LOCALE 'C'");
    let swedish = fork_of(&source.server().url("swedish"), into(&older)).await;
    assert_eq!(ask(&*swedish, "SELECT 'ä' > 'z', 'a' < 'B'").await.unwrap(), "t|t");
}

#[tokio::test]
async fn bytes_that_are_no_text_survive() {
    let lobby = TestDatabase::on(
        &own_server(),
        r"CREATE DATABASE legacy TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C';
        \connect legacy
        CREATE TABLE word AS SELECT E'caf\xe9'::text AS spelling;",
    );
    let fork = fork_of(&lobby.server().url("legacy"), ForkOptions::copy()).await;
    assert_eq!(
        ask(&*fork, "SELECT convert_to(spelling, 'SQL_ASCII') FROM word").await.unwrap(),
        r"\x636166e9"
    );
    let error = ask(&*fork, "TABLE word").await.unwrap_err();
    assert!(error.message().contains("encoding is SQL_ASCII") && error.hint().is_some(), "{error}");
}

#[tokio::test]
async fn a_standby_is_copied() {
    let primary = TestDatabase::on(&own_server(), DOCKS);
    let standby = standby_of(&primary);
    let fork = fork_of(&standby.url(primary.name()), ForkOptions::default()).await;
    assert!(fork.info().reason.ends_with("the source is a standby"));
    assert_eq!(ask(&*fork, "SELECT count(*) FROM ride").await.unwrap(), "5000");
}

#[tokio::test]
async fn a_copy_through_a_pooler_of_one_connection_is_whole_and_leaves_it_as_it_was() {
    let wide = "CREATE TABLE wide AS SELECT n, repeat('x', 1000) FROM generate_series(9000, 1, -1) n";
    let source = TestDatabase::new(&format!("{DOCKS}{AWKWARD}{wide}"));
    let pooler = Pooler::before(&source, 1);
    let fork = fork_of(&pooler.db(), ForkOptions::default().confirm(Confirm::yes())).await;
    assert_eq!(fork.info().method, "copy");
    let rows = "SELECT md5(string_agg(n::text, ',' ORDER BY ctid)) FROM wide";
    assert_eq!(ask(&*fork, rows).await.unwrap(), source.psql(rows));

    let into_pooler = ForkOptions::copy_to(postgres(&pooler.db())).confirm(Confirm::yes());
    let error = refusal(&source.url(), into_pooler, &ForkRequest::default()).await;
    assert!(error.message().contains("is a pooler in transaction mode"), "{error}");
    assert_eq!(pooler.leftovers(), "");
}
