//! DuckDB's messages as AFS's errors: the cause, whose fault it is, and the next step.
//!
//! DuckDB has no SQLSTATEs. Each error gets the standard class that fits it, because callers go by the class to
//! know whether a message can quote a table's values.

use std::path::Path;

use afs_core::{Error, ErrorKind};

pub(crate) const READ_ONLY: &str = "25006";
pub(crate) const ONLY_THROUGH_VIEWS: &str = "AFS reads only the local files that the database's views name: CREATE VIEW over the file, and query the view";

/// The failure of a statement.
pub(crate) fn failed(message: String) -> Error {
    let (class, rest) = message.split_once(" Error: ").unwrap_or(("", &message));
    // What follows is the statement with a pointer under it, or a stack trace.
    let (rest, place) = rest.split_once("\n\nLINE ").unwrap_or((rest, ""));
    let rest = rest.split("\nStack Trace").next().unwrap_or(rest);
    let mut text = rest.split_whitespace().collect::<Vec<_>>().join(" ");
    let says = |words: &str| rest.contains(words);
    let (kind, code, hint) = match class {
        _ if says("multiple statements") => (
            ErrorKind::Input,
            "42601",
            "give one statement at a time; a PIVOT counts as two unless it lists its values with IN",
        ),
        _ if says("Values were not provided") => (ErrorKind::Input, "42P02", "write parameters as $1, $2"),
        _ if says("No space left") => (ErrorKind::Database, "53100", "free some space on the disk"),
        _ if says("read-only mode") => {
            (ErrorKind::Database, READ_ONLY, "a statement that writes needs a fork")
        }
        _ if says("No files found") => {
            (ErrorKind::Input, "58P01", "a view's relative path starts from the folder that AFS is run in")
        }
        _ if says("extension") && (says("INSTALL") || says("disabled")) => {
            (ErrorKind::Unsupported, "0A000", "AFS installs and loads no extension")
        }
        "Permission" => (ErrorKind::Refused, "42501", ONLY_THROUGH_VIEWS),
        "Parser" | "Syntax" => (ErrorKind::Input, "42601", "correct the statement, and try it in DuckDB"),
        "Catalog" => {
            (ErrorKind::Input, "42P01", "check the name; for another schema, qualify it or set search_path")
        }
        "Binder" => (ErrorKind::Input, "42000", ""),
        "Constraint" => (ErrorKind::Database, "23000", ""),
        "Conversion" | "Out of Range" | "Invalid Input" | "Divide by Zero" => {
            (ErrorKind::Database, "22000", "")
        }
        "Out of Memory" => (ErrorKind::Database, "53200", "raise memory_limit with --set"),
        _ => (ErrorKind::Database, "XX000", ""),
    };
    if let Some((line, _)) = place.split_once(':').filter(|_| kind == ErrorKind::Input) {
        text += &format!(" (line {line})");
    }
    let error = Error::new(kind, text).with_sqlstate(code);
    let error = if hint.is_empty() { error } else { error.with_hint(hint) };
    // DuckDB names no constraint, and its message quotes the key.
    let constraints = ["foreign key", "primary key", "unique", "CHECK", "NOT NULL"];
    match constraints.into_iter().find(|name| class == "Constraint" && says(name)) {
        Some(name) => error.with_constraint(&format!("of the kind {}", name.to_uppercase())),
        None => error,
    }
}

/// The failure to open a file, with the library's version.
pub(crate) fn not_opened(path: &Path, version: &str, message: String) -> Error {
    let path = path.display();
    if message.contains("Could not set lock") {
        let holder = message.split_once("held in ").and_then(|(_, rest)| rest.split_inclusive(')').next());
        let holder = holder.map(|holder| format!(", {holder}")).unwrap_or_default();
        return Error::new(
            ErrorKind::Connection,
            format!("{path} is open for writing in another process{holder}"),
        )
        .with_hint("close it there, or open it read-only there; DuckDB lets nobody read beside a writer");
    }
    if message.contains("version number") || message.contains("newer version") {
        return Error::input(format!("{path} is in a storage format that DuckDB {version} cannot read")).with_hint(
            "if a newer DuckDB wrote it, name that version's library in AFS_DUCKDB_LIBRARY, or in Python run pip \
             install --upgrade duckdb",
        );
    }
    Error::input(format!("could not open {path}: {}", failed(message).message()))
}

pub(crate) fn timed_out(limit: std::time::Duration) -> Error {
    let limit = afs_core::units::time(limit.as_secs_f64() * 1e3);
    Error::new(ErrorKind::Timeout, format!("the statement was stopped at its time limit of {limit}"))
        .with_sqlstate("57014")
}
