use afs_core::{Catalog, ObjectKind, ReferentialAction, TableKind, TypeCategory, Volatility};

use super::*;

const SCHEMA: &str = r#"
CREATE EXTENSION pg_trgm;
CREATE TYPE mood AS ENUM ('sad', 'ok');
CREATE DOMAIN code AS varchar(8) NOT NULL CHECK (VALUE <> '');
CREATE DOMAIN short_code AS code CHECK (length(VALUE) < 5);
CREATE TABLE city (id int PRIMARY KEY);
CREATE TABLE dock (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, city_id int REFERENCES city,
    code short_code DEFAULT 'x', "Name" text COLLATE "C", moods mood[], open int4range, doc jsonb,
    twice int GENERATED ALWAYS AS (city_id * 2) STORED, CONSTRAINT sane CHECK (city_id > 0),
    UNIQUE (city_id, "Name") DEFERRABLE);
CREATE INDEX fancy ON dock ("Name" text_pattern_ops DESC NULLS LAST, lower(code) COLLATE "C") INCLUDE (id)
    WITH (fillfactor = 80) WHERE city_id > 1;
CREATE INDEX fuzzy ON dock USING gin ("Name" gin_trgm_ops);
CREATE STATISTICS pair (mcv) ON city_id, (lower("Name")) FROM dock;
ALTER TABLE dock ALTER city_id SET STATISTICS 200;
CREATE TABLE ride (id int, dock_id int REFERENCES dock ON DELETE CASCADE, day int, PRIMARY KEY (id, day))
    PARTITION BY RANGE (day);
CREATE TABLE ride_a PARTITION OF ride FOR VALUES FROM (0) TO (5);
CREATE TABLE ride_b PARTITION OF ride DEFAULT;
CREATE TABLE fine (ride_id int, day int, FOREIGN KEY (ride_id, day) REFERENCES ride);
CREATE VIEW docks AS SELECT id FROM dock;
CREATE TABLE apart (id serial);
CREATE FUNCTION noop() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER touch BEFORE UPDATE ON dock FOR EACH ROW EXECUTE FUNCTION noop();
CREATE POLICY mine ON apart USING (id > 0);
INSERT INTO city VALUES (1), (2);
INSERT INTO dock (city_id, "Name", moods) SELECT 1 + i % 2, 'd,"' || i, '{ok}' FROM generate_series(1, 100) i;
INSERT INTO ride SELECT i, 1 + i % 100, i % 10 FROM generate_series(1, 1000) i;
ANALYZE dock, ride_a, ride_b;
"#;

#[tokio::test]
async fn the_catalog_fills_every_field() {
    for database in on_both(SCHEMA) {
        let session = reader(&database.url()).await;
        let catalog = session.catalog(Some(&[TableName::new("", "docks")])).await.unwrap();
        let listed: Vec<_> = catalog.tables.iter().map(|table| table.name.clone()).collect();
        assert_eq!(names(&listed), "city dock docks ride ride_a ride_b");
        let table = |name| catalog.table(&TableName::new("", name)).unwrap();

        let dock = table("dock");
        let column = |name| dock.column(name).unwrap();
        assert!(column("id").identity && column("id").not_null && !column("city_id").not_null);
        assert_eq!(
            (&*column("code").type_name, &*column("code").base_type),
            ("short_code", "character varying(8)")
        );
        assert_eq!((column("code").category, column("code").domain_checks.len()), (TypeCategory::Text, 3));
        assert!(column("code").default.is_some() && column("twice").default.is_none());
        assert_eq!(column("twice").generated.as_deref(), Some("(city_id * 2)"));
        assert_eq!(column("Name").collation.as_deref(), Some(r#""C""#));
        assert!(column("Name").sorts_by_bytes && !column("code").sorts_by_bytes);
        assert_eq!(column("moods").element, Some(TypeCategory::Enum));
        assert_eq!(column("moods").labels, ["sad", "ok"]);
        assert_eq!(column("open").element, Some(TypeCategory::Integer));
        assert_eq!((column("city_id").statistics_target, column("id").statistics_target), (Some(200), None));
        let statistics = |name| column(name).statistics.clone().unwrap();
        assert_eq!(statistics("city_id").common, [("1".to_owned(), 0.5), ("2".to_owned(), 0.5)]);
        assert_eq!(statistics("moods").common, [("{ok}".to_owned(), 1.0)]);
        assert_eq!((statistics("Name").distinct, &*statistics("Name").histogram[0]), (Some(100.0), "d,\"1"));

        let fancy = dock.indexes.iter().find(|index| index.name == "fancy").unwrap();
        let [name, code] = &fancy.keys[..] else { panic!("{fancy:?}") };
        assert_eq!((&*name.expression, name.column.as_deref()), (r#""Name""#, Some("Name")));
        assert_eq!(
            (name.operator_class.as_deref(), name.collation.as_deref()),
            (Some("text_pattern_ops"), None)
        );
        assert!(name.descending && !name.nulls_first && !code.descending);
        assert_eq!((&*code.expression, code.collation.as_deref()), ("lower((code)::text)", Some(r#""C""#)));
        assert_eq!((&*fancy.include[0], &*fancy.parameters[0]), ("id", "fillfactor = 80"));
        assert_eq!(fancy.predicate.as_deref(), Some("(city_id > 1)"));
        assert_eq!(dock.primary_key().unwrap(), ["id"]);
        assert!(dock.unique_keys[1].deferrable && dock.unique_keys[1].columns == ["city_id", "Name"]);
        assert_eq!(dock.checks["sane"], "(city_id > 0)");
        assert!(dock.triggers["touch"].contains("BEFORE UPDATE") && dock.buffers.is_some());
        assert_eq!(dock.extended_statistics[0].on, ["city_id", r#"lower("Name")"#]);
        assert_eq!(dock.extended_statistics[0].kinds, ["mcv"]);

        let ride = table("ride");
        assert_eq!((ride.kind, ride.rows), (TableKind::Partitioned, Some(1000.0)));
        assert_eq!(ride.bytes.unwrap(), table("ride_a").bytes.unwrap() + table("ride_b").bytes.unwrap());
        assert_eq!(ride.partitioning.as_ref().unwrap().columns, ["day"]);
        assert_eq!(catalog.root(table("ride_b")).name, ride.name);
        assert_eq!(table("ride_b").partition_bound.as_deref(), Some("DEFAULT"));
        assert!(
            ride.foreign_keys[0].validated && ride.foreign_keys[0].on_delete == ReferentialAction::Cascade
        );
        assert_eq!((names(&table("docks").reads).as_str(), table("city").rows), ("dock", None));

        assert_eq!((&*catalog.extensions["pg_trgm"], &*catalog.settings["work_mem"]), ("public", "4MB"));
        assert_eq!(catalog.functions["random"], Volatility::Volatile);
        assert!(catalog.aggregates.contains("sum") && catalog.set_functions.contains("unnest"));
        assert!(catalog.available_extensions.contains("citext") && catalog.version >= 140_000);
        assert!(catalog.taken_names.contains(&TableName::new("public", "pair")));

        let all = session.catalog(None).await.unwrap();
        assert_eq!(all.tables.len(), 8);
        assert_eq!(all.table(&TableName::new("", "fine")).unwrap().foreign_keys.len(), 1);
        assert!(session.catalog(Some(&[])).await.unwrap().tables.is_empty());
    }
}

#[tokio::test]
async fn a_scoped_catalog_is_the_one_that_the_server_gives() {
    let database = TestDatabase::new(SCHEMA);
    let session = reader(&database.url()).await;
    let all = session.catalog(None).await.unwrap();
    let listed = |catalog: Catalog| Vec::from_iter(catalog.relations().map(|table| table.name.clone()));
    for name in all.relations().map(|table| table.name.name.as_str()).chain(["missing"]) {
        let wanted = [TableName::new("", name)];
        assert_eq!(
            listed(all.scoped(&wanted)),
            listed(session.catalog(Some(&wanted)).await.unwrap()),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_partial_inventory_notices_changes_outside_it() {
    for database in on_both(SCHEMA) {
        let session = writer(&database).await;
        let read = async || {
            let mut listed = session.inventory_of(&[TableName::new("public", "ride")]).await.unwrap();
            let rest = listed.pop().filter(|object| object.kind == ObjectKind::Rest).unwrap();
            (listed, rest)
        };
        let (listed, rest) = read().await;
        let mut whole = session.inventory().await.unwrap();
        whole.retain(|it| it.kind == ObjectKind::Extension || it.name.name.starts_with("ride"));
        assert_eq!(listed, whole);

        let inside = "CREATE INDEX ON ride (day); ALTER TABLE ride ALTER day SET STATISTICS 5; ANALYZE;
            CREATE STATISTICS two ON id, day FROM ride; CREATE EXTENSION citext; CREATE TEMP TABLE scratch (a text)";
        let outside = [
            "CREATE TABLE more ()",
            "DROP TABLE fine",
            "GRANT SELECT ON city TO PUBLIC",
            "GRANT SELECT (id) ON city TO PUBLIC",
            "ALTER TABLE dock ALTER code SET DEFAULT 'y'",
            "ALTER TABLE dock RENAME CONSTRAINT sane TO sound",
            "ALTER TABLE dock DISABLE TRIGGER touch",
            "ALTER INDEX fancy SET (fillfactor = 70)",
            "ALTER POLICY mine ON apart USING (true)",
            "ALTER SEQUENCE apart_id_seq INCREMENT 2",
            "ALTER FUNCTION noop SECURITY DEFINER",
            "ALTER TYPE mood RENAME TO temper",
            "CREATE OR REPLACE VIEW docks AS SELECT id FROM dock WHERE false",
            "DROP STATISTICS pair",
        ];
        for change in outside.into_iter().chain([inside]) {
            session.begin().await.unwrap();
            session.execute(change, LIMIT).await.unwrap();
            assert_eq!(read().await.1 == rest, change == inside, "{change}");
            session.rollback().await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_inventory_follows_definitions_and_not_rows() {
    for database in on_both(SCHEMA) {
        let session = writer(&database).await;
        let definitions = async || {
            let objects = session.inventory().await.unwrap();
            objects
                .into_iter()
                .map(|object| (object.kind, object.name.name, object.definition))
                .collect::<Vec<_>>()
        };
        let before = definitions().await;
        let functions: Vec<_> = before.iter().filter(|object| object.0 == ObjectKind::Function).collect();
        assert_eq!(functions.len(), 1, "an extension's functions are left out");

        database.psql("INSERT INTO apart DEFAULT VALUES; VACUUM ANALYZE; GRANT SELECT ON city TO PUBLIC");
        database.psql("REVOKE SELECT ON city FROM PUBLIC");
        assert_eq!(definitions().await, before);
        for change in [
            "GRANT SELECT (id) ON city TO PUBLIC",
            "ALTER TABLE dock ALTER id SET STATISTICS 5",
            "ALTER TABLE dock DISABLE TRIGGER touch",
            "ALTER TABLE apart ENABLE ROW LEVEL SECURITY",
            "ALTER POLICY mine ON apart USING (true)",
            "ALTER SEQUENCE apart_id_seq INCREMENT 2",
            "ALTER FUNCTION noop SECURITY DEFINER",
            "CREATE OR REPLACE VIEW docks AS SELECT id FROM dock WHERE false",
            "DROP STATISTICS pair",
        ] {
            session.begin().await.unwrap();
            session.execute(change, LIMIT).await.unwrap();
            assert_ne!(definitions().await, before, "{change}");
            session.rollback().await.unwrap();
        }
    }
}

#[tokio::test]
async fn an_index_that_the_planner_passes_over_is_not_usable() {
    let database = TestDatabase::new("CREATE TABLE t (a int, b int); INSERT INTO t VALUES (1, 1), (1, 2)");
    database.try_psql("CREATE UNIQUE INDEX CONCURRENTLY failed ON t ((b % 1))").unwrap_err();
    let (old, session) = (reader(&database.url()).await, writer(&database).await);
    old.begin().await.unwrap();
    old.query("SELECT pg_current_xact_id()", LIMIT).await.unwrap();
    database.psql("UPDATE t SET a = 2");
    session.begin().await.unwrap();
    session.execute("CREATE INDEX early ON t (a)", LIMIT).await.unwrap();
    let objects = session.inventory().await.unwrap();
    assert!(objects.iter().any(|object| object.name.name == "early"));
    assert!(objects.iter().all(|object| object.usable == (object.kind != ObjectKind::Index)), "{objects:?}");
}
