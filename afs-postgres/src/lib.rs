//! PostgreSQL for AFS: sessions, catalog, plans and local forks.

#[allow(dead_code)]
mod server;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

pub use server::{PrivateServer, Programs, ServerOptions};
