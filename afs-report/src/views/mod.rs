//! What each kind of result shows. Every text that may hold a value passes through the mask here.

pub(crate) mod apply;
mod change;
pub(crate) mod optimize;
pub(crate) mod pitr;
mod plan;
mod proposals;
pub(crate) mod recommend;
pub(crate) mod replay;
mod timing;
pub(crate) mod tune;
pub(crate) mod verify;

use afs_core::{DatabaseInfo, Engine, ForkInfo, units};

fn engine(engine: Engine) -> &'static str {
    match engine {
        Engine::PostgreSql => "PostgreSQL",
        Engine::DuckDb => "DuckDB",
        Engine::Oracle => "Oracle",
        other => other.name(),
    }
}

fn database(database: &DatabaseInfo) -> String {
    let version = database.version.split(' ').next().unwrap_or_default();
    format!("{} on {} {version}", database.name, engine(database.engine))
}

fn run(id: &str, fork: Option<&ForkInfo>, elapsed_ms: f64) -> String {
    let fork = fork.map_or_else(|| "with no fork".to_owned(), |fork| format!("on a fork ({})", fork.method));
    format!("Run {id} took {}, {fork}.", units::time(elapsed_ms))
}

/// A whole number with its thousands parted.
fn number(value: f64) -> String {
    let digits = format!("{:.0}", value.abs());
    let parted = digits.chars().enumerate().flat_map(|(at, digit)| {
        (at > 0 && (digits.len() - at).is_multiple_of(3)).then_some(',').into_iter().chain([digit])
    });
    parted.collect()
}

fn count(value: f64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value.round() == 1.0 { "" } else { "s" })
}

/// With a capital and a full stop.
fn sentence(text: &str) -> String {
    let mut chars = text.trim().trim_end_matches('.').chars();
    chars.next().map_or_else(String::new, |first| format!("{}{}.", first.to_uppercase(), chars.as_str()))
}

/// The parts that are not empty, on one line.
fn joined(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · ")
}
