//! A first run that needs no database of the user's.

use std::time::Duration;

use afs_core::{Application, Database, Optimization, Phase, Result};
use afs_postgres::{Postgres, PrivateServer, ServerOptions};

use crate::{OptimizeOptions, Target, optimize};

const SHOP: &str = include_str!("demo.sql");
const QUERY: &str = "SELECT p.id, p.placed_at, p.cents
FROM purchase p JOIN customer c ON c.id = p.customer_id
WHERE c.email = 'customer4242@example.test' AND p.status = 'delivered'
ORDER BY p.placed_at DESC LIMIT 10";

/// Starts a private PostgreSQL, fills a small shop, and optimises a slow query in it. The server is gone
/// when this returns.
pub async fn demo(options: &OptimizeOptions) -> Result<Optimization> {
    let options = options.clone();
    crate::run_thread::run(async move { run_demo(&options).await }).await
}

async fn run_demo(options: &OptimizeOptions) -> Result<Optimization> {
    options.progress.enter(Phase::Forking).step("Starting a private PostgreSQL");
    let server = PrivateServer::start(ServerOptions::default()).await?;
    options.progress.step("Filling a small shop");
    let admin = Postgres::new(Some(&server.url("postgres")))?.writable();
    let shop = admin.with_database("shop");
    for (database, sql) in [(&admin, "CREATE DATABASE shop"), (&shop, SHOP)] {
        database.connect(&Application::default()).await?.execute(sql, Duration::from_secs(300)).await?;
    }
    // An open connection would keep the shop from being copied.
    drop((admin, shop));
    options.progress.note(format!("The slow query:\n{QUERY}\n"));
    optimize(QUERY, &Target::new(Some(&server.url("shop"))), options).await
}
