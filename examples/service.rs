//! A Tokio service that embeds AFS with a scorer of its own, and cancels a run.
//!
//! `cargo run --example service -- "SELECT ..."` uses the database in `DATABASE_URL` or the `PG*` variables.

use std::sync::Arc;

use afs::{
    Contender, Curve, Event, Optimization, OptimizeOptions, Phase, Policy, Progress, Result, Scorer, Scores,
    Target,
};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;

/// The usual scores, for a team whose replicas are short of disk: each megabyte costs a point.
struct Thrifty;

impl Scorer for Thrifty {
    fn score(&self, contender: &Contender) -> Result<Scores> {
        let storage = contender.storage_mb.map_or(0.0, |mb| 100.0 - mb);
        Ok(Scores { storage, ..Curve::default().score(contender)? })
    }
}

/// Starts a run as a task of its own, as a request handler would.
fn start(db: Option<&str>, sql: &str) -> (JoinHandle<Result<Optimization>>, UnboundedReceiver<Event>) {
    let (sender, events) = unbounded_channel();
    let options = OptimizeOptions::default()
        .policy(Policy::default().scorer(Arc::new(Thrifty)))
        .progress(Progress::new(move |event| drop(sender.send(event.clone()))))
        .state_dir(None);
    let (target, sql) = (Target::new(db), sql.to_owned());
    (tokio::spawn(async move { afs::optimize(&sql, &target, &options).await }), events)
}

async fn serve(db: Option<&str>, sql: &str) -> Result<Optimization, Box<dyn std::error::Error>> {
    // The first client hangs up once the fork is in use. Aborting the task cancels its statement, and
    // its fork is deleted in the background.
    let (run, mut events) = start(db, sql);
    while let Some(event) = events.recv().await {
        if event == (Event::Phase { phase: Phase::Baseline }) {
            run.abort();
        }
    }
    println!("first run cancelled: {}", run.await.is_err_and(|error| error.is_cancelled()));

    // Or that would disturb the next run's times.
    afs::cleaned_up().await;

    let (run, _events) = start(db, sql);
    Ok(run.await??)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sql = std::env::args().nth(1).ok_or("give a statement to optimise")?;
    let result = serve(None, &sql).await?;
    println!("{}", result.rationale);
    for statement in result.winner.iter().flat_map(|winner| &winner.proposal.setup) {
        println!("{statement};");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_service_scores_its_own_way_and_leaves_no_fork() {
    let database = afs_postgres::testing::TestDatabase::new(
        "CREATE TABLE t AS SELECT g AS id, g % 5000 AS k FROM generate_series(1, 200000) g; ANALYZE",
    );
    let result = serve(Some(&database.url()), "SELECT id FROM t WHERE k = 7").await.unwrap();
    let score = result.winner.unwrap().score.unwrap();
    assert_eq!(score.scores.storage, 100.0 - score.storage_overhead_mb.unwrap());
    assert_eq!(database.psql("SELECT count(*) FROM pg_database WHERE datname LIKE 'afs%'"), "0");
}
