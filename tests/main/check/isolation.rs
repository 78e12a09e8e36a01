//! Nothing in a migration reaches the source or its server.

use afs::{CheckVerdict, ErrorKind, ForkMethod, Target};
use afs_postgres::testing::{TestDatabase, server_options, start};

use super::options;

const SETUP: &str = "CREATE TABLE t AS SELECT generate_series(1, 9) AS n; ANALYZE;
    CREATE FUNCTION enrol() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'CREATE ' || 'ROLE clerk'; END $$";
const SHARED_STATE: &str = "SELECT (SELECT count(*) FROM pg_roles), (SELECT count(*) FROM pg_database),
    (SELECT count(*) FROM pg_db_role_setting), (SELECT count(*) FROM pg_file_settings), (SELECT count(*) FROM t)";

#[tokio::test]
async fn what_acts_on_a_server_is_refused_on_a_shared_one_and_runs_on_a_private_one() {
    let database = TestDatabase::on(&start(server_options()), SETUP);
    let (target, before) = (Target::new(Some(&database.url())), database.psql(SHARED_STATE));
    let with = |sql: &str| options(&[("all", "SELECT count(*) FROM t")]).migration("m.sql", sql);
    let own = format!("ALTER DATABASE {} SET work_mem = '8MB'", database.name());
    let plain = [
        "CREATE ROLE porter PASSWORD 'zq'",
        "ALTER SYSTEM SET work_mem = '9MB'",
        "CREATE DATABASE other",
        "CREATE TABLESPACE cold LOCATION '/nowhere'",
        &own,
    ];
    let hidden =
        ["SELECT enrol()", "BEGIN; SELECT enrol(); COMMIT", "DO $$ BEGIN COMMIT; PERFORM enrol(); END $$"];
    for sql in plain.iter().chain(&hidden) {
        let error = afs::check(&target.clone().fork(ForkMethod::Template), &with(sql)).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Refused && !error.message().contains("zq"), "{sql}: {error}");
    }
    let result = afs::check(&target, &with(&(plain.join(";") + "; SELECT enrol()"))).await.unwrap();
    assert_eq!((result.verdict, result.fork.as_ref().unwrap().method.as_str()), (CheckVerdict::Safe, "copy"));
    assert!(!serde_json::to_string(&result).unwrap().contains("zq"));

    // A way out that the migration itself opens is cut before the next step.
    let reach_back = format!(
        "CREATE EXTENSION dblink; CREATE FUNCTION wipe() RETURNS text LANGUAGE sql AS $$ SELECT dblink_exec('{}', 'DELETE FROM t') $$;
         SELECT wipe()",
        database.url()
    );
    for (sql, told) in [(&*reach_back, "cut off"), ("COPY t TO PROGRAM 'true'", "outside the fork")] {
        let error = afs::check(&target, &with(sql)).await.unwrap_err();
        assert!(error.message().contains(told), "{error}");
    }
    assert_eq!(database.psql(SHARED_STATE), before);
}

#[tokio::test]
async fn a_login_that_only_reads_can_check_a_migration_on_a_copy() {
    let database = TestDatabase::new(
        "CREATE ROLE check_owner; CREATE ROLE check_new; CREATE ROLE check_reader LOGIN;
         CREATE TABLE t AS SELECT generate_series(1, 9) AS n;
         ALTER TABLE t OWNER TO check_owner; GRANT SELECT ON t TO check_reader; ANALYZE",
    );
    let target = Target::new(Some(&database.url_as("check_reader")));
    let options = options(&[("all", "SELECT n FROM t")])
        .migration("m.sql", "GRANT SELECT ON t TO check_new; REVOKE SELECT ON t FROM check_reader");
    let result = afs::check(&target, &options).await.unwrap();
    assert!(
        result.statements[0].error.as_ref().is_some_and(|it| it.contains("permission denied")),
        "{result:?}"
    );
    assert_eq!(result.verdict, CheckVerdict::Regression);
}
