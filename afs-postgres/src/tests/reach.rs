use super::*;

const SCHEMA: &str = r#"
CREATE TABLE city (id int PRIMARY KEY);
CREATE TABLE dock (id int PRIMARY KEY, city_id int REFERENCES city);
CREATE TABLE ride (id int PRIMARY KEY, dock_id int REFERENCES dock ON DELETE CASCADE) PARTITION BY HASH (id);
CREATE TABLE ride_0 PARTITION OF ride FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE fine (ride_id int REFERENCES ride);
CREATE TABLE audit (what text);
CREATE TABLE member (city_id int);
CREATE TABLE secret (city_id int);
ALTER TABLE secret ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON secret USING (city_id IN (SELECT city_id FROM member));
CREATE VIEW lucky AS SELECT * FROM dock WHERE random() < 0.5;
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO audit SELECT count(*) FROM member; RETURN OLD; END $$;
CREATE TRIGGER noted AFTER DELETE ON ride_0 FOR EACH ROW EXECUTE FUNCTION note();
CREATE FUNCTION cities() RETURNS bigint STABLE RETURN (SELECT count(*) FROM city);
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 * 2';
CREATE FUNCTION anything(q text) RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN EXECUTE q; RETURN 1; END $$;
"#;

async fn summary(session: &dyn QueryExecutor, sql: &str) -> String {
    let reach = session.reach(&call(sql)).await.unwrap();
    let flags = [(!reach.complete, "open"), (reach.hides_plans, "hidden")];
    let flags =
        flags.iter().filter(|flag| flag.0).map(|flag| flag.1.to_owned()).chain(reach.volatile_functions);
    format!("{} / {} / {}", names(&reach.tables), names(&reach.written), flags.collect::<Vec<_>>().join(" "))
}

const EXPECTED: [(&str, &str); 11] = [
    ("SELECT 'audit' FROM ride WHERE false AND id = $1 -- random()", "ride /  / "),
    ("WITH city AS (SELECT 1) SELECT twice(1) FROM city, lucky", "dock lucky /  / random"),
    ("TABLE secret", "member secret /  / "),
    ("SELECT cities()", "city /  / hidden"),
    ("SELECT anything('TABLE city')", " /  / open hidden"),
    ("SELECT FROM dock FOR UPDATE", "dock /  / "),
    (
        "SELECT FROM ROWS FROM (generate_series(1, 2)) g, ONLY (city) WHERE 1 BETWEEN SYMMETRIC 2 AND 0",
        "city /  / ",
    ),
    ("INSERT INTO dock VALUES (1, 1)", "city dock / dock / hidden"),
    ("DELETE FROM dock", "audit dock fine member ride / audit dock ride / hidden"),
    ("UPDATE audit SET what = id FROM city", "audit city / audit / "),
    ("UPDATE lucky SET city_id = 1", "city dock lucky ride / dock / hidden random"),
];

#[tokio::test]
async fn a_role_with_no_privileges_learns_what_a_statement_reaches() {
    for database in on_both(SCHEMA) {
        database.psql(&format!("CREATE ROLE {} LOGIN", database.name()));
        let session = reader(&database.url_as(database.name())).await;
        for (sql, expected) in EXPECTED {
            assert_eq!(summary(&*session, sql).await, expected, "{sql}");
        }
    }
}

#[tokio::test]
async fn locks_that_the_transaction_already_holds_add_and_hide_nothing() {
    let database = TestDatabase::new(SCHEMA);
    let session = writer(&database).await;
    session.begin().await.unwrap();
    session.execute("TABLE lucky; TABLE ride; DELETE FROM audit; DELETE FROM dock", LIMIT).await.unwrap();
    for (sql, expected) in EXPECTED {
        assert_eq!(summary(&*session, sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn what_is_remembered_of_the_catalog_goes_when_it_changes() {
    // On a server of its own, where no other test's commit ends the remembering.
    let server = crate::testing::start(crate::testing::server_options());
    let database = TestDatabase::on(&server, "CREATE TABLE t (a int PRIMARY KEY); CREATE TABLE u (a int)");
    let (session, delete) = (writer(&database).await, call("DELETE FROM t"));
    let written = async || names(&session.reach(&delete).await.unwrap().written);
    assert_eq!([written().await, written().await], ["t", "t"]);
    let cascade = "ALTER TABLE u ADD FOREIGN KEY (a) REFERENCES t ON DELETE CASCADE";
    session.begin().await.unwrap();
    session.execute(cascade, LIMIT).await.unwrap();
    assert_eq!(written().await, "t u");
    session.rollback().await.unwrap();
    assert_eq!(written().await, "t");
    database.psql(cascade);
    assert_eq!(written().await, "t u");
}
