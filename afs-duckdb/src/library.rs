//! Finding DuckDB's library.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use afs_core::{Error, ErrorKind, Result};

use crate::ffi::Api;

const VARIABLE: &str = "AFS_DUCKDB_LIBRARY";
const OLDEST: u32 = 10500;
const HOW_TO_GET_IT: &str = "in Python, run pip install 'agentic-fork-squad[duckdb]'; elsewhere install libduckdb \
    1.5 or later, from https://duckdb.org/install or conda-forge, and if it is not on the library path name its \
    file in AFS_DUCKDB_LIBRARY";

static LOADED: OnceLock<Api> = OnceLock::new();
static LOCATOR: OnceLock<fn() -> Option<PathBuf>> = OnceLock::new();

/// Gives a way to find a file that exports DuckDB's C API, such as the Python package's module. It is asked when
/// the library is first needed, unless `AFS_DUCKDB_LIBRARY` is set, and comes before the system's library.
pub fn locate_library_with(locator: fn() -> Option<PathBuf>) {
    LOCATOR.get_or_init(|| locator);
}

/// A failure is not remembered, so the library can be installed while a notebook runs.
pub(crate) fn api() -> Result<&'static Api> {
    if let Some(api) = LOADED.get() {
        return Ok(api);
    }
    let missing = |message: String| Error::new(ErrorKind::Io, message).with_hint(HOW_TO_GET_IT);
    let api = match std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        Some(path) => load(path.as_ref())
            .map_err(|cause| missing(format!("could not load the library in {VARIABLE}: {cause}")))?,
        None => search().map_err(missing)?,
    };
    Ok(LOADED.get_or_init(|| api))
}

fn search() -> Result<Api, String> {
    let name = format!("{DLL_PREFIX}duckdb{DLL_SUFFIX}");
    let under = |variable, folder| Some(PathBuf::from(std::env::var_os(variable)?).join(folder));
    // The empty folder is the system's library path, and the last two are where scripts/install.sh puts it.
    let folders = [
        Some(PathBuf::new()),
        under("CONDA_PREFIX", "lib"),
        Some("/usr/local/lib".into()),
        Some("/opt/homebrew/lib".into()),
        under("HOME", ".cache/afs/duckdb-1.5/lib"),
        Some("/var/cache/afs/duckdb-1.5/lib".into()),
    ];
    let located = LOCATOR.get().and_then(|locator| locator());
    let mut unusable = None;
    for path in located.into_iter().chain(folders.into_iter().flatten().map(|folder| folder.join(&name))) {
        match load(&path) {
            Ok(api) => return Ok(api),
            Err(cause) if path.exists() => unusable = unusable.or(Some(cause)),
            Err(cause) => tracing::debug!(cause, "no DuckDB library here"),
        }
    }
    Err(match unusable {
        Some(cause) => format!("could not load DuckDB's library: {cause}"),
        None => format!("DuckDB's library, {name}, was not found"),
    })
}

fn load(path: &Path) -> Result<Api, String> {
    let api = Api::load(path).map_err(|error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    })?;
    match version_number(&api.version()) {
        // A build from a tree without tags calls itself 0.0.1.
        100..OLDEST => Err(format!("{} is DuckDB {}, which is too old", path.display(), api.version())),
        _ => Ok(api),
    }
}

/// 10501 for `v1.5.1`.
pub(crate) fn version_number(version: &str) -> u32 {
    let parts = version.trim_start_matches('v').split(['.', '-']).take(3);
    parts.fold(0, |number, part| number * 100 + part.parse::<u8>().map_or(0, u32::from))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_library_without_the_streaming_call_gives_the_same_rows_and_errors() {
        api().unwrap();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let loaded = maps.lines().filter_map(|line| line.find('/').map(|at| &line[at..]));
        let mut bytes = std::fs::read({ loaded }.find(|path| path.contains("/libduckdb")).unwrap()).unwrap();
        // The exported names come first in the file. The new one has the same hash, so the library still finds it.
        let name = b"\0duckdb_execute_prepared_streaming\0";
        let at = bytes.windows(name.len()).position(|window| window == name).unwrap();
        bytes[at + name.len() - 3..][..2].copy_from_slice(b"oF");
        let copy = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&copy, bytes).unwrap();

        let api = Box::leak(Box::new(load(copy.path()).unwrap()));
        let connection = api.open(":memory:", &[]).unwrap().connect().unwrap();
        let run = |sql| crate::instance::run(&connection, sql);
        let rows = run("SELECT range, 'n' || range FROM range(5000)").unwrap();
        assert_eq!((rows.len(), rows[4999][1].as_deref()), (5000, Some("n4999")));
        assert_eq!(run("SELECT ('n' || range)::int FROM range(9)").unwrap_err().sqlstate(), Some("22000"));
    }
}
