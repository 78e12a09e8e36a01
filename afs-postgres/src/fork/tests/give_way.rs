//! Whoever waits for AFS on the source gets through. Each read here would otherwise outlast the one who waits.

use super::*;

/// Loading this table's row into a fork takes ten minutes.
const DAWDLING: &str = "
    CREATE FUNCTION dawdle() RETURNS bool LANGUAGE sql
        RETURN pg_sleep(600 * (current_database() LIKE 'afs%')::int) IS NOT NULL;
    CREATE TABLE ride (id int CONSTRAINT slow CHECK (dawdle())); INSERT INTO ride VALUES (1);
    CREATE TABLE unrelated (n int);";

fn running(database: &TestDatabase, condition: &str) -> String {
    format!("EXISTS (SELECT FROM pg_stat_activity WHERE datname = '{}' AND {condition})", database.name())
}

async fn migrate(database: &TestDatabase, sql: &str) {
    ask(&postgres(&database.url()).writable(), sql).await.unwrap();
}

#[tokio::test]
async fn a_copy_lets_a_migration_through_and_starts_again_with_what_it_did() {
    let sources = [TestDatabase::new(DAWDLING), TestDatabase::on_newest(DAWDLING)];
    // It has no second connection from which to watch.
    let pooler = Pooler::before(&sources[1], 1);
    for (source, url) in sources.iter().zip([sources[0].url(), pooler.db()]) {
        let (sender, mut steps) = tokio::sync::mpsc::unbounded_channel();
        let mut request = needing(&["ride"]);
        request.progress = afs_core::Progress::new(move |event| drop(sender.send(format!("{event:?}"))));
        let migration = async {
            while !steps.recv().await.unwrap().contains("Copying public.ride") {}
            migrate(
                source,
                "ALTER TABLE ride DROP CONSTRAINT slow, ADD fare serial; UPDATE ride SET fare = 7",
            )
            .await;
        };
        let forks = provider(&url, ForkOptions::copy().confirm(Confirm::yes()));
        let (fork, ()) = tokio::join!(forks.create(&request), migration);
        assert_eq!(ask(&*fork.unwrap(), "TABLE ride").await.unwrap(), "1|7");
    }
}

#[tokio::test]
async fn any_read_of_the_source_lets_a_migration_through_and_runs_again() {
    let source = TestDatabase::new("CREATE TABLE gate (n int)");
    let pooler = Pooler::before(&source, 5);
    let sql = "SELECT count(pg_sleep(600)::text) FROM gate";
    let migration = || async {
        until(&source, &running(&source, "wait_event = 'PgSleep'")).await;
        migrate(&source, "TRUNCATE gate").await;
    };
    for url in [source.url(), pooler.db()] {
        let (database, application) = (postgres(&url), Application::default());
        source.psql("INSERT INTO gate VALUES (1)");
        assert_eq!(tokio::join!(ask(&database, sql), migration()).0.unwrap(), "0");
        source.psql("INSERT INTO gate VALUES (1)");
        assert_eq!(tokio::join!(ask_as(&database, &application, sql), migration()).0.unwrap(), "0");
    }
}

#[tokio::test]
async fn a_template_that_was_not_asked_for_gives_way_to_a_new_connection() {
    let source = TestDatabase::on(&own_server(), DOCKS);
    // CREATE DATABASE writes to this catalog once it has closed the source to new connections.
    let obstacle =
        postgres(&source.server().url("postgres")).writable().connect(&Application::default()).await.unwrap();
    obstacle.begin().await.unwrap();
    obstacle.execute("LOCK pg_shdepend IN EXCLUSIVE MODE", LIMIT).await.unwrap();
    let arrival = async {
        until(&source, "EXISTS (SELECT FROM pg_locks WHERE NOT granted)").await;
        ask(&postgres(&source.url()), "SELECT 1").await.unwrap();
    };
    let url = source.url();
    let (fork, ()) = tokio::join!(fork_of(&url, ForkOptions::default()), arrival);
    obstacle.rollback().await.unwrap();
    assert!(fork.info().reason.ends_with("was waiting for it"), "{}", fork.info().reason);
    assert_eq!(forks_on(&source), "");
}
