use afs_core::{ErrorKind, ForkState};

use super::*;

#[tokio::test]
async fn an_idle_local_database_is_forked_by_template_with_its_settings() {
    let setup = format!(
        r#"{DOCKS} SELECT current_database() AS db, current_database() || '_app' AS app \gset
        CREATE ROLE :app LOGIN; GRANT SELECT ON ride TO :app;
        ALTER DATABASE :db SET random_page_cost = 1.5;
        ALTER DATABASE :db SET search_path = "Odd, one", public;
        ALTER DATABASE :db SET default_transaction_read_only = on;
        ALTER ROLE :app IN DATABASE :db SET app.tenant = 'it''s';"#
    );
    for source in [TestDatabase::new(&setup), TestDatabase::on_newest(&setup)] {
        let fork = fork_of(&source.url(), ForkOptions::default()).await;
        assert_eq!((&*fork.info().method, &fork.info().warnings), ("template", &vec![]));
        assert!(fork.info().reason.contains("idle"));
        let mut application = Application::default();
        application.role = Some(format!("{}_app", source.name()));
        let settings = "SELECT current_setting('random_page_cost'), current_setting('search_path'), \
                        current_setting('app.tenant'), count(*) FROM ride";
        assert_eq!(
            ask_as(&*fork, &application, settings).await.unwrap(),
            r#"1.5|"Odd, one", public|it's|5000"#
        );
        ask(&*fork, "DELETE FROM ride").await.unwrap();
        assert_eq!(source.psql("SELECT count(*) FROM ride"), "5000");

        let as_application = source.server().url_as(application.role.as_ref().unwrap(), &fork.info().id);
        let closed = ask(&postgres(&as_application), "SELECT 1").await.unwrap_err();
        assert_eq!(closed.sqlstate(), Some("42501"));
    }
}

#[tokio::test]
async fn a_busy_source_is_copied_by_default_and_named_as_busy_on_request() {
    let source = TestDatabase::new(DOCKS);
    let _busy = postgres(&format!("{}&application_name=shop", source.url()))
        .connect(&Application::default())
        .await
        .unwrap();
    let fork = fork_of(&source.url(), ForkOptions::default()).await;
    assert_eq!(fork.info().method, "copy");
    assert!(fork.info().reason.ends_with("in use by another session"), "{}", fork.info().reason);
    let error = refusal(&source.url(), ForkOptions::template(), &ForkRequest::default()).await;
    assert_eq!((error.sqlstate(), error.hint()), (Some("55006"), Some("close them, or use --fork copy")));
}

#[tokio::test]
async fn an_ordinary_role_needs_createdb_and_its_own_tables() {
    let source =
        TestDatabase::on(&testing::start(testing::server_options().setting("autovacuum", "on")), DOCKS);
    let (name, request) = (source.name(), needing(&["ride"]));
    let url = source.url_as("keeper");
    for (grant, lack) in [
        ("CREATE ROLE keeper LOGIN", "lacks CREATEDB"),
        ("ALTER ROLE keeper CREATEDB", "does not own the database"),
        (&format!("ALTER DATABASE {name} OWNER TO keeper"), "does not own public.ride"),
    ] {
        source.psql(grant);
        let error = refusal(&url, ForkOptions::template(), &request).await;
        assert!(error.message().contains(lack), "{error}");
    }
    source.psql("ALTER TABLE ride OWNER TO keeper");
    let fork = provider(&url, ForkOptions::template()).create(&request).await.unwrap();
    let options = ask(&*fork, "SELECT reloptions FROM pg_class WHERE relname = 'ride'").await;
    assert_eq!(options.unwrap(), "{autovacuum_enabled=false}");
    fork.delete().await.unwrap();
    assert_eq!(forks_on(&source), "");
}

#[tokio::test]
async fn forks_are_made_side_by_side_even_of_the_database_postgres() {
    let server = own_server();
    let (forks, request) =
        (provider(&server.url("postgres"), ForkOptions::template()), ForkRequest::default());
    let (first, second) = tokio::try_join!(forks.create(&request), forks.create(&request)).unwrap();
    assert_ne!(first.info().id, second.info().id);
    assert_eq!(forks.list().await.unwrap().len(), 2);
}

#[tokio::test]
async fn dropping_a_fork_or_its_making_leaves_nothing() {
    let source = TestDatabase::on(&own_server(), DOCKS);
    let spare = postgres(&source.server().url("postgres"));
    for options in [ForkOptions::template(), ForkOptions::copy_to(spare), ForkOptions::copy()] {
        let forks = provider(&source.url(), options);
        // Each attempt is cut off later than the one before, until one is let finish.
        for attempt in 0.. {
            let patience = Duration::from_secs_f64(0.02 * 1.7_f64.powi(attempt));
            let made = tokio::time::timeout(patience, forks.create(&ForkRequest::default())).await;
            let session = match &made {
                Ok(fork) => Some(fork.as_ref().unwrap().connect(&Application::default()).await.unwrap()),
                Err(_) => None,
            };
            drop(made);
            assert_eq!(forks_on(&source), "");
            assert_eq!(forks.list().await.unwrap(), []);
            if let Some(session) = session {
                assert!(session.query("SELECT 1", LIMIT).await.is_err());
                break;
            }
        }
    }
}

#[tokio::test]
async fn clean_takes_only_abandoned_forks_that_afs_made() {
    let source = TestDatabase::on(&own_server(), DOCKS);
    let (forks, request) = (provider(&source.url(), ForkOptions::template()), ForkRequest::default());
    let mut made = Vec::new();
    for _ in 0..4 {
        made.push(forks.create(&request).await.unwrap());
    }
    let [live, dead, unfinished, kept] = [0, 1, 2, 3].map(|index| made[index].info().id.clone());
    let (stranger, twin, renamed) =
        ("afs_fork_000000000000001", "afs_fork_000000000000002", "afs_fork_000000000000003");
    source.psql(&format!(
        r"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname IN ('{dead}', '{unfinished}', '{kept}');
        COMMENT ON DATABASE {unfinished} IS NULL;
        CREATE DATABASE {stranger};
        CREATE DATABASE {twin} TEMPLATE {dead};
        SELECT shobj_description(oid, 'pg_database') AS comment FROM pg_database WHERE datname = '{dead}' \gset
        COMMENT ON DATABASE {twin} IS :'comment';
        ALTER DATABASE {kept} RENAME TO {renamed};"
    ));
    let states = forks.list().await.unwrap().into_iter().map(|fork| (fork.id, fork.state));
    let expected =
        [(&live, ForkState::InUse), (&dead, ForkState::Abandoned), (&unfinished, ForkState::Abandoned)];
    assert_eq!(states.collect::<Vec<_>>(), expected.map(|(id, state)| (id.clone(), state)));
    assert_eq!(forks.clean().await.unwrap().iter().filter(|fork| fork.id.starts_with("afs_fork")).count(), 2);
    assert_eq!(forks_on(&source), [stranger, twin, renamed, &live].join("\n"));
}

#[tokio::test]
async fn no_local_fork_goes_back_in_time() {
    let mut request = ForkRequest::default();
    request.at = Some("2025-11-05T18:30:00Z".into());
    assert_eq!(
        refusal("dbname=unused", ForkOptions::default(), &request).await.kind(),
        ErrorKind::Unsupported
    );
}
