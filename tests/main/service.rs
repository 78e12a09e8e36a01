//! Runs as the tasks of a service.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use afs::{Event, OptimizeOptions, Phase, Progress, Target};
use afs_postgres::testing::TestDatabase;
use futures_util::FutureExt;

const RIDES: &str =
    "CREATE TABLE ride AS SELECT n AS id, n % 5000 AS dock FROM generate_series(1, 100000) n; ANALYZE";

#[tokio::test]
async fn the_only_worker_goes_on_while_a_dropped_run_deletes_its_fork() {
    let (source, clone, folder) =
        (TestDatabase::new(RIDES), TestDatabase::new(RIDES), tempfile::tempdir().unwrap());
    let [began, may_end, ended] = ["began", "may_end", "ended"].map(|name| folder.path().join(name));
    let delete = format!("touch {began:?}; until [ -e {may_end:?} ]; do sleep 0.02; done; touch {ended:?}");
    let target = Target::new(Some(&source.url()))
        .fork_create(format!("echo '{}'", clone.url()))
        .fork_delete(delete)
        .state_dir(afs::StateDir::new(folder.path().join("state")));
    let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
    let options = OptimizeOptions::default()
        .state_dir(None)
        .progress(Progress::new(move |event| drop(sender.send(event.clone()))));
    let run = tokio::spawn(async move {
        afs::optimize("SELECT pg_sleep(50) FROM ride WHERE id = 1", &target, &options).await
    });
    while events.recv().await.unwrap() != (Event::Phase { phase: Phase::Baseline }) {}

    run.abort();
    assert!(run.await.unwrap_err().is_cancelled());
    while !began.exists() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert!(afs::cleaned_up().now_or_never().is_none());
    std::fs::write(may_end, "").unwrap();
    afs::cleaned_up().await;
    assert!(ended.exists());
}

#[tokio::test]
async fn runs_share_a_target_and_name_their_phases() {
    let (database, phases) = (TestDatabase::new(RIDES), Arc::new(Mutex::new(Vec::new())));
    let (target, seen) = (Target::new(Some(&database.url())), phases.clone());
    let quiet = OptimizeOptions::default().kinds_named("index").unwrap().state_dir(None);
    let heard = quiet.clone().progress(Progress::new(move |event| {
        let mut seen = seen.lock().unwrap();
        match event {
            Event::Phase { phase } if !seen.contains(phase) => seen.push(*phase),
            _ => assert!(!seen.is_empty()),
        }
    }));
    let run = |options| afs::optimize("SELECT id FROM ride WHERE dock = 7", &target, options);
    let (one, other) = tokio::try_join!(run(&heard), run(&quiet)).unwrap();
    assert!(one.winner.is_some() && other.winner.is_some());
    let expected = [
        Phase::Reading,
        Phase::Forking,
        Phase::Baseline,
        Phase::Measuring,
        Phase::Verifying,
        Phase::CleaningUp,
    ];
    assert_eq!(*phases.lock().unwrap(), expected);
}
