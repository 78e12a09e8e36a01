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
