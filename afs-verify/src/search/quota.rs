//! How many databases a search tries. It follows from the statements alone, so that every machine tries the same.

use afs_core::Engine;

use super::Search;
use super::reading::Reading;
use super::schema::Schema;

/// The databases for any pair, those for each predicate besides, and the most.
const WANTED: (u64, u64, u64) = (1500, 100, 6000);
const FEWEST: u64 = 100;
/// The milliseconds that a whole search should take on an idle machine: a part of the default budget, since some are busy.
const PLANNED_MS: f64 = 5000.0;
/// A brief search's share of that.
const BRIEF: f64 = 0.3;
/// How many times dearer a database is that needs a setup of its own.
const WITH_SETUP: f64 = 8.0;

pub(super) fn databases(search: &Search<'_>, schema: &Schema, reading: &Reading, engine: Engine) -> u64 {
    // About what a database takes, and what each table and each use of one adds.
    let (least_ms, each_ms) = if engine == Engine::DuckDb { (1.5, 0.4) } else { (0.3, 0.06) };
    let ms = (least_ms + each_ms * (reading.instances.len() + schema.parameters()) as f64)
        * if search.setup_apart { WITH_SETUP } else { 1.0 };
    let wanted = (WANTED.0 + WANTED.1 * reading.predicates.len() as u64).min(WANTED.2);
    let share = if search.check.brief { BRIEF } else { 1.0 };
    let usual = wanted.min((PLANNED_MS * share / ms) as u64);
    search.check.databases.unwrap_or(usual.max(FEWEST))
}
