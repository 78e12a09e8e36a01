//! PostgreSQL for AFS: sessions, catalog, plans and local forks.

mod catalog;
mod connection;
mod error;
mod plan;
mod reach;
#[allow(dead_code)]
mod server;
mod session;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

#[cfg(test)]
mod tests;

pub use connection::Postgres;
pub use server::{PrivateServer, Programs, ServerOptions};
