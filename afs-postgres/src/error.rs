//! The driver's errors as AFS's: the cause, whose fault it is, and the next step.

use afs_core::{Error, ErrorKind};
use tokio_postgres::error::{DbError, ErrorPosition};

/// An error with everything under it, on one line.
pub(crate) fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// The failure of SQL that AFS wrote.
pub(crate) fn failed(error: tokio_postgres::Error) -> Error {
    match error.as_db_error() {
        Some(error) => rejected(error, None),
        None if causes(&error).contains("embedded null") => {
            Error::input("the text holds a NUL character").with_hint("save it as UTF-8")
        }
        None => Error::new(ErrorKind::Connection, format!("lost the connection: {}", causes(&error)))
            .with_hint("check that the server is still running, and look in its log"),
    }
}

/// The failure of the user's `sql`, which was sent after `prefix`.
pub(crate) fn failed_in(error: tokio_postgres::Error, prefix: &str, sql: &str) -> Error {
    let Some(db) = error.as_db_error() else { return failed(error) };
    if db.routine() == Some("exec_parse_message") && db.code().code() == "42601" {
        return Error::input("the text holds several statements")
            .with_sqlstate("42601")
            .with_hint("give one statement at a time");
    }
    let offset = match db.position() {
        Some(ErrorPosition::Original(position)) => {
            (*position as usize).checked_sub(prefix.chars().count() + 1)
        }
        _ => None,
    };
    rejected(db, offset.map(|offset| line_and_column(sql, offset)))
}

fn line_and_column(sql: &str, offset: usize) -> (usize, usize) {
    let step = |(line, column), next| if next == '\n' { (line + 1, 1) } else { (line, column + 1) };
    sql.chars().take(offset).fold((1, 1), step)
}

fn rejected(error: &DbError, place: Option<(usize, usize)>) -> Error {
    let code = error.code().code();
    let class = code.get(..2).unwrap_or_default();
    let in_parameter = error.where_().is_some_and(|context| context.contains("portal parameter"));
    let (kind, hint) = match (class, code) {
        (_, "42501") => (ErrorKind::Database, "have the privilege granted, or use a role that has it"),
        (_, "42601") if place == Some((1, 1)) => {
            (ErrorKind::Input, "give one SELECT, INSERT, UPDATE, DELETE or MERGE statement")
        }
        (_, "42601") => (
            ErrorKind::Input,
            "correct the statement, and try it in psql; parameters are written $1, $2 and so on",
        ),
        (_, "42P01" | "3F000") => (
            ErrorKind::Input,
            "check the name and the database; for another schema, qualify the name or set search_path",
        ),
        (_, "42703") => (ErrorKind::Input, "check the column's name; capitals need double quotes"),
        ("42", _) => (ErrorKind::Input, ""),
        ("22", _) if in_parameter => (ErrorKind::Input, "check the parameters' values and their order"),
        ("22", _) if place.is_some() => (ErrorKind::Input, "correct the literal"),
        (_, "57014") if !error.message().contains("user request") => (ErrorKind::Timeout, ""),
        (_, "53100") => (ErrorKind::Database, "free some space on the server's disk, then try again"),
        (_, "53200") => (ErrorKind::Database, "lower work_mem, or give the server more memory"),
        (_, "53400") => (ErrorKind::Database, "raise that limit for this role"),
        (_, "25006") => {
            (ErrorKind::Database, "this session only reads; a statement that writes needs a fork")
        }
        (_, "55P03") => (ErrorKind::Database, "another session holds the lock; try again when it has ended"),
        ("08", _) | (_, "57P01" | "57P02" | "57P03" | "57P04" | "25P03" | "25P04") => {
            (ErrorKind::Connection, "check that the server is still running, and look in its log")
        }
        _ => (ErrorKind::Database, ""),
    };
    let mut message = error.message().to_owned();
    if let Some((line, column)) = place {
        message += &format!(" (line {line}, column {column})");
    }
    // Other classes' details can quote a table's rows, which must not reach a report.
    if let Some(detail) = error.detail().filter(|_| matches!(class, "0A" | "2B" | "42" | "53" | "55")) {
        message += &format!(": {}", detail.replace('\n', "; "));
    }
    let mut converted = Error::new(kind, message).with_sqlstate(code);
    if let Some(hint) = error.hint().or(Some(hint).filter(|hint| !hint.is_empty())) {
        converted = converted.with_hint(hint);
    }
    match error.constraint() {
        Some(constraint) => converted.with_constraint(constraint),
        None => converted,
    }
}

/// A `SQL_ASCII` database takes any bytes, and then refuses to send those that are not UTF-8.
pub(crate) fn blame_sql_ascii(error: Error) -> Error {
    const NOT_IN_REPERTOIRE: &str = "22021";
    if error.sqlstate() != Some(NOT_IN_REPERTOIRE) {
        return error;
    }
    Error::new(ErrorKind::Database, "the database's encoding is SQL_ASCII, and it holds text that is not UTF-8")
        .with_sqlstate(NOT_IN_REPERTOIRE)
        .with_hint(
            "give --db a copy in the text's real encoding: for Latin-1, pg_dump --encoding=LATIN1 into a UTF8 database",
        )
}

/// An answer from the server that AFS cannot make sense of.
pub(crate) fn unreadable(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Database, format!("could not read the server's {what}: {cause}"))
}
