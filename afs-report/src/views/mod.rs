//! What each kind of result shows. Every text that may hold a value passes through the mask here.

pub(crate) mod apply;
mod change;
pub(crate) mod check;
mod drops;
mod labels;
pub(crate) mod optimize;
pub(crate) mod pitr;
mod plan;
mod proposals;
pub(crate) mod recommend;
pub(crate) mod replay;
pub(crate) mod snapshot;
pub(crate) mod statements;
mod timing;
pub(crate) mod tune;
pub(crate) mod verify;

use afs_core::{DatabaseInfo, Engine, ForkInfo, units};

use crate::mask::Mask;
use crate::page::Page;

/// The names that one list gives before it counts the rest.
const NAMED: usize = 6;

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

/// `what` is the run or the check.
fn took(what: &str, elapsed_ms: f64, fork: Option<&ForkInfo>, mask: &Mask) -> String {
    let place = match fork {
        // The reason may name the user's hosts and folders.
        Some(fork) if mask.hides_nothing() => {
            format!("on a fork ({}: {})", fork.method, fork.reason.trim_end_matches('.'))
        }
        Some(fork) => format!("on a fork ({})", fork.method),
        None => "with no fork".to_owned(),
    };
    format!("{what} took {}, {place}.", units::time(elapsed_ms))
}

/// Has each of a page's figures say so, where it is from a snapshot's rows.
fn mark_synthetic(page: &mut Page, fork: Option<&ForkInfo>) {
    if fork.is_none_or(|fork| fork.synthetic.is_none()) {
        return;
    }
    for figure in &mut page.figures {
        let basis = if figure.label == "Added storage" {
            "estimated from synthetic rows"
        } else {
            "measured on synthetic rows"
        };
        figure.note = match figure.note.strip_prefix("measured") {
            Some(rest) => format!("{basis}{rest}"),
            None if figure.label == "Added storage" => joined([basis.to_owned(), figure.note.clone()]),
            None => continue,
        };
    }
}

fn saved(path: Option<&String>, can_apply: bool) -> Vec<String> {
    let apply = path.filter(|_| can_apply).map(|path| format!("To apply: afs apply {path} --db URL"));
    path.map(|path| format!("Saved as {path}")).into_iter().chain(apply).collect()
}

fn some_of(names: &[String]) -> String {
    let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
    names[..names.len().min(NAMED)].join(", ") + &more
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
