use afs_bench::conformance;
use afs_core::ErrorKind;

use super::*;

fn using(url: &str) -> ForkOptions {
    ForkOptions::existing(postgres(url))
}

#[tokio::test]
async fn the_source_is_refused_however_it_is_spelled() {
    let server = testing::start(testing::server_options().loopback());
    let source =
        TestDatabase::on(&server, &format!("{DOCKS} CREATE ROLE other LOGIN SUPERUSER PASSWORD 'pw'"));
    let (name, port, request) = (source.name(), server.port(), ForkRequest::default());
    for spelling in [
        source.url(),
        format!("postgres://other:pw@127.0.0.1:{port}/{name}"),
        format!("host=localhost port={port} user=other password=pw dbname={name}"),
    ] {
        let error = refusal(&source.url(), using(&spelling), &request).await;
        assert_eq!(error.kind(), ErrorKind::Refused);
        assert!(error.message().contains("is the source itself"), "{error}");
    }

    let standby = standby_of(&source);
    let follower = standby.url(name);
    assert!(
        refusal(&follower, using(&source.url()), &request)
            .await
            .message()
            .contains("the primary that the source follows")
    );
    let (journal, create) = (tempfile::tempdir().unwrap(), Some(format!("echo '{}'", source.url())));
    let commands = crate::ForkCommands { create, delete: Some("true".into()), limit: None };
    let by_command = crate::CommandForks::new(postgres(&follower), commands, journal.path());
    assert!(by_command.create(&request).await.err().unwrap().message().contains("the primary that"));
    assert!(refusal(&source.url(), using(&follower), &request).await.message().contains("read-only standby"));
    // Once promoted it is a physical clone, with every identifier of its source.
    testing::psql(standby.programs(), &follower, "SELECT pg_promote()").unwrap();
    let fork = fork_of(&source.url(), using(&follower)).await;
    assert_eq!(ask(&*fork, "SELECT count(*) FROM ride").await.unwrap(), "5000");
}

#[tokio::test]
async fn a_clone_serves_one_run_at_a_time_and_is_given_back_as_it_was() {
    let source =
        TestDatabase::on(&testing::start(testing::server_options().setting("work_mem", "17MB")), DOCKS);
    let clone = TestDatabase::on(
        &testing::start(testing::server_options().setting("autovacuum", "on")),
        &format!(r"{DOCKS} CREATE INDEX ON ride (minutes); ALTER ROLE postgres SET work_mem = '1MB'"),
    );
    let state = "SELECT current_setting('work_mem'), reloptions FROM pg_class WHERE relname = 'ride'";
    for deleted in [true, false] {
        let fork = fork_of(&source.url(), using(&clone.url())).await;
        assert_eq!(ask(&*fork, state).await.unwrap(), "17MB|{autovacuum_enabled=false}");
        assert!(fork.info().warnings.concat().contains("differ from the source's on public.ride"));
        let second = refusal(&source.url(), using(&clone.url()), &ForkRequest::default()).await;
        assert_eq!(second.kind(), ErrorKind::Unsupported);
        if deleted {
            fork.delete().await.unwrap()
        } else {
            drop(fork)
        }
        assert_eq!(clone.psql(state), "1MB|");
    }
}

#[tokio::test]
async fn whatever_a_run_commits_to_a_clone_is_removed_and_what_others_make_stays() {
    let setup = format!(
        "{DOCKS} ALTER TABLE ride ALTER minutes SET STATISTICS 50; CREATE INDEX theirs ON ride (minutes);
         CREATE TABLE event (at int) PARTITION BY HASH (at);
         CREATE TABLE event_0 PARTITION OF event FOR VALUES WITH (MODULUS 1, REMAINDER 0);"
    );
    for make in [TestDatabase::new, TestDatabase::on_newest] {
        let (source, clone) = (make(&setup), make(&setup));
        let before = definition(&clone);
        let fork = fork_of(&source.url(), using(&clone.url())).await;
        let trials = r#"CREATE EXTENSION pg_trgm; CREATE INDEX "By name" ON dock USING gin (name gin_trgm_ops);
            CREATE INDEX IF NOT EXISTS theirs ON ride (minutes); CREATE INDEX by_time ON event (at);
            CREATE STATISTICS pair ON dock_id, minutes FROM ride; CREATE MATERIALIZED VIEW tally AS TABLE dock;
            ALTER TABLE ride ALTER minutes SET STATISTICS 900, ALTER dock_id SET STATISTICS 900"#;
        ask(&*fork, trials).await.unwrap();
        clone.psql("CREATE INDEX meanwhile ON ride (dock_id)");
        // As when a run fails or is interrupted: nothing is closed in order, and a trial still holds its locks.
        let session = fork.connect(&Application::default()).await.unwrap();
        session.begin().await.unwrap();
        session.execute("DROP INDEX by_time", LIMIT).await.unwrap();
        drop(fork);
        clone.psql("DROP INDEX meanwhile");
        assert_eq!(definition(&clone), before);
    }
}

#[tokio::test]
async fn a_clone_behind_a_pooler_has_the_source_s_settings_and_passes_none_on() {
    let setup =
        format!("{} CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN note AS text[];", conformance::FIXTURE);
    let (source, clone) = (TestDatabase::new(&setup), TestDatabase::new(&setup));
    source.psql(&format!("ALTER DATABASE {} SET work_mem = '17MB'", source.name()));
    let pooler = Pooler::before(&clone, 5);
    let forks = provider(&source.url(), using(&pooler.db()));
    let fork = forks.create(&ForkRequest::default()).await.unwrap();
    assert_eq!(ask(&*fork, "SHOW work_mem").await.unwrap(), "17MB");
    let session = fork.connect(&Application::default()).await.unwrap();
    for (sql, name) in [("SELECT 'ok'::mood", "mood"), ("SELECT ARRAY['{}'::note]", "note[]")] {
        assert_eq!(session.describe(&call(sql)).await.unwrap().columns[0].type_name, name);
        assert_eq!(session.time(&call(sql)).await.unwrap().rows, 1);
        assert_eq!(pooler.leftovers(), "");
    }
    fork.delete().await.unwrap();
    conformance::check_provider(&forks, &postgres(&source.url())).await.unwrap();
    assert_eq!(pooler.leftovers(), "");
}

#[tokio::test]
async fn a_database_without_the_tables_is_no_clone() {
    let (source, empty) = (TestDatabase::new(DOCKS), TestDatabase::new(""));
    let error = refusal(&source.url(), using(&empty.url()), &needing(&["ride"])).await;
    assert_eq!(error.kind(), ErrorKind::Input);
    assert!(error.message().ends_with("it lacks public.ride"), "{error}");
}

#[tokio::test]
async fn a_clone_and_a_fork_server_conform() {
    let (source, clone) =
        (TestDatabase::new(conformance::FIXTURE), TestDatabase::on_newest(conformance::FIXTURE));
    let source = postgres(&source.url());
    for options in [ForkOptions::copy_to(postgres(&clone.url())), using(&clone.url())] {
        conformance::check_provider(&LocalForks::new(source.clone(), options), &source).await.unwrap();
    }
}
