//! PostgreSQL for AFS: sessions, catalog, plans and local forks.

mod catalog;
mod connection;
mod error;
mod fork;
pub mod indexes;
pub mod online;
mod own;
mod reach;
mod sandbox;
mod server;
mod session;
mod setting;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod workload;

#[cfg(test)]
mod tests;

pub use connection::Postgres;
pub use fork::{
    CommandForks, Filled, ForkCommands, ForkOptions, JournalEntry, LocalForks, SnapshotSource, admit_steps,
    check_isolation, finish_blocking, read_definitions, read_snapshot, warn_if_left,
};
pub use server::{PrivateServer, Programs, ServerOptions};
pub use setting::{SettingScope, setting_scope};
