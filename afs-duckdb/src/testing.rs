//! Real database files for tests. These functions panic on failure.

use std::path::{Path, PathBuf};

use afs_core::Rows;
use tempfile::TempDir;

use crate::error::failed;
use crate::ffi::Connection;
use crate::instance::run;
use crate::library;

/// `shop.duckdb` in a folder of its own, which is deleted with this value.
pub struct TestFile(TempDir);

impl TestFile {
    /// A database that this script has filled. In it, `FOLDER` stands for the folder.
    pub fn new(script: &str) -> Self {
        let file = Self(tempfile::tempdir().expect("a temporary folder"));
        file.run(&script.replace("FOLDER", &file.folder().display().to_string())).expect("the script runs");
        file
    }

    /// The folder that holds it.
    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// The file.
    pub fn path(&self) -> PathBuf {
        self.folder().join("shop.duckdb")
    }

    /// The file's path, as `--db` takes it.
    pub fn db(&self) -> String {
        self.path().display().to_string()
    }

    /// Opens the file for writing, and keeps it so until the value is dropped.
    pub fn hold(&self) -> impl Send + use<> {
        self.connect()
    }

    fn connect(&self) -> Connection {
        let database = library::api().expect("DuckDB's library").open(&self.db(), &[]);
        database.and_then(|database| database.connect()).map_err(failed).expect("the file opens")
    }

    /// Runs a script with no restriction, and returns its last statement's text and `BIGINT` columns.
    pub fn run(&self, script: &str) -> afs_core::Result<Rows> {
        let connection = self.connect();
        afs_sql::split(script)?.into_iter().try_fold(Rows::new(), |_, sql| run(&connection, sql))
    }
}
