//! DuckDB for AFS: sessions on a database file, and forks that copy it.
//!
//! DuckDB's own library is loaded when the first file is opened, so a program that never opens one runs without it.

mod catalog;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod fork;
mod instance;
mod library;
mod plan;
mod quoting;
mod sandbox;
mod session;
mod source;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod text;

pub use fork::FileForks;
pub use library::locate_library_with;
pub use source::DuckDb;

/// Runs work that blocks, off the caller's thread.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> afs_core::Result<T> + Send + 'static,
) -> afs_core::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| afs_core::Error::io("use DuckDB", cause))?
}
