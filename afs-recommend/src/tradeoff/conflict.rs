//! Changes that exclude, repeat or weaken each other.
//!
//! Changes are taken best first. Each is compared with the first accepted change of each type on its own
//! tables, so the work grows with their number and not with its square.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PrioritizedRecommendation, Tradeoff};
use crate::change::ChangeType;
use crate::schema::{TableId, Tables};

/// A conflict between two changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Conflict {
    /// The pattern of the change with the higher priority.
    pub pattern_a: String,
    /// The other change's pattern.
    pub pattern_b: String,
    /// The id of the change with the higher priority.
    pub change_a: String,
    /// The other change's id.
    pub change_b: String,
    /// How they conflict.
    pub conflict_type: ConflictType,
    /// The pattern that is preferred.
    pub resolution: String,
}

/// How two changes conflict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ConflictType {
    /// They pull a table in opposite directions. The lesser is rejected.
    MutuallyExclusive,
    /// They do the same job. The lesser is rejected.
    Redundant,
    /// They share a table, so one may shrink the other's gain. Both stay.
    Cascading,
}

/// What a change does, in as much detail as makes another that does the same redundant.
#[derive(PartialEq, Eq, Hash)]
enum Job {
    /// A pattern's id, with the document column where each has changes of its own.
    Pattern(String, String),
    Documents(Option<TableId>),
    Cache(Option<TableId>),
}

/// For each statement, the change that saves most on it and the milliseconds a day.
#[derive(Default)]
struct Gains(HashMap<String, (usize, f64)>);

impl Gains {
    fn add(&mut self, at: usize, change: &PrioritizedRecommendation) {
        for query in change.cost_analysis.performance_impact.improved() {
            let best = self.0.entry(query.query_id.clone()).or_insert((at, 0.0));
            *best = if -query.daily_impact_ms > best.1 { (at, -query.daily_impact_ms) } else { *best };
        }
    }

    /// The chief of these changes, if together they give half of what another would.
    fn giving_most_of(&self, change: &PrioritizedRecommendation) -> Option<usize> {
        let impact = &change.cost_analysis.performance_impact;
        let shared = impact.improved().filter_map(|query| {
            self.0.get(&query.query_id).map(|(at, ms)| (*at, ms.min(-query.daily_impact_ms)))
        });
        let is_most = 2.0 * shared.clone().map(|(_, ms)| ms).sum::<f64>() >= impact.time_saved_ms_per_day;
        shared.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|_| is_most).map(|(at, _)| at)
    }
}

/// Takes changes that are sorted best first.
pub(super) fn resolve(ranked: &mut [PrioritizedRecommendation], tables: &Tables<'_>) {
    // A cheap fix is weighed first against a new data model, whichever ranks higher.
    let (mut cheap, mut gains) = (Gains::default(), Gains::default());
    let is_cheap = |it: &PrioritizedRecommendation| it.cost_analysis.change.change_type.is_cheap_fix();
    ranked
        .iter()
        .enumerate()
        .filter(|(_, it)| it.accept_decision && is_cheap(it))
        .for_each(|(at, it)| cheap.add(at, it));
    let mut jobs: HashMap<Job, usize> = HashMap::new();
    // The first accepted change of each type, as the table's own (false) or with it as the dimension (true).
    let mut on_table: HashMap<TableId, BTreeMap<(ChangeType, bool), usize>> = HashMap::new();
    for at in 0..ranked.len() {
        if !ranked[at].accept_decision {
            continue;
        }
        if let Some(fix) = cheap.giving_most_of(&ranked[at]).filter(|_| !is_cheap(&ranked[at])) {
            if let Ok([fix, model]) = ranked.get_disjoint_mut([fix, at]) {
                record(fix, model, ConflictType::Redundant);
            }
            continue;
        }
        let change = &ranked[at].cost_analysis.change;
        let (kind, table) = (change.change_type, tables.named(&change.table_name));
        let dimension = change.dimension_table.as_deref().and_then(|name| tables.named(name));
        let touched: Vec<_> =
            table.map(|id| (id, false)).into_iter().chain(dimension.map(|id| (id, true))).collect();
        let per_column = matches!(kind, ChangeType::Normalize | ChangeType::PromoteFields);
        let column = if per_column { change.columns.concat() } else { String::new() };
        // On PostgreSQL only the statements that they speed up make two changes redundant.
        let by_statements = !tables.is_oracle() || kind.is_cheap_fix();
        let mut own_jobs =
            Vec::from_iter((!by_statements).then(|| Job::Pattern(change.pattern_id.clone(), column)));
        own_jobs.extend(kind.is_duality_view().then_some(Job::Documents(table)));
        own_jobs.extend((kind == ChangeType::CacheDimension).then_some(Job::Cache(dimension)));

        let neighbours = touched.iter().flat_map(|&(table, as_dimension)| {
            let accepted = on_table.get(&table).into_iter().flatten();
            accepted.map(move |(&theirs, &other)| {
                (other, excludes((kind, as_dimension), theirs) || excludes(theirs, (kind, as_dimension)))
            })
        });
        let redundant = own_jobs.iter().filter_map(|job| jobs.get(job).copied()).min();
        let redundant = redundant.or_else(|| gains.giving_most_of(&ranked[at]).filter(|_| by_statements));
        let exclusive = neighbours.clone().filter(|(_, excluded)| *excluded).map(|(other, _)| other).min();
        let neighbour = neighbours.map(|(other, _)| other).min();
        let conflict = (redundant.map(|other| (other, ConflictType::Redundant)))
            .or(exclusive.map(|other| (other, ConflictType::MutuallyExclusive)))
            .or(neighbour.map(|other| (other, ConflictType::Cascading)));
        if let Some((other, conflict_type)) = conflict {
            let (better, rest) = ranked.split_at_mut(at);
            record(&mut better[other], &mut rest[0], conflict_type);
        }
        if ranked[at].accept_decision {
            gains.add(at, &ranked[at]);
            jobs.extend(own_jobs.into_iter().map(|job| (job, at)));
            for (table, as_dimension) in touched {
                on_table.entry(table).or_default().entry((kind, as_dimension)).or_insert(at);
            }
        }
    }
}

/// Whether one change rules another out on a table that they share. Each comes with whether that table is
/// only its dimension.
fn excludes(one: (ChangeType, bool), other: (ChangeType, bool)) -> bool {
    use ChangeType::*;
    match (one, other) {
        // These replace the table that the other change builds on.
        ((ConvertToJson | HybridJsonColumn, false), _) => true,
        ((Normalize, false), (DenormalizeColumns, false)) => true,
        // The column would no longer be where the other change reads it.
        ((SeparateLobTable | SplitDocument, false), (Normalize | PromoteFields, false)) => true,
        ((SeparateLobTable | SplitDocument, false), (view, false)) => view.is_duality_view(),
        _ => false,
    }
}

fn record(
    better: &mut PrioritizedRecommendation,
    lesser: &mut PrioritizedRecommendation,
    conflict_type: ConflictType,
) {
    let conflict = Conflict {
        pattern_a: better.pattern.pattern_id.clone(),
        pattern_b: lesser.pattern.pattern_id.clone(),
        change_a: better.cost_analysis.change_id.clone(),
        change_b: lesser.cost_analysis.change_id.clone(),
        conflict_type,
        resolution: better.pattern.pattern_id.clone(),
    };
    let (first, second) = (&conflict.change_a, &conflict.change_b);
    match conflict_type {
        ConflictType::Redundant if better.cost_analysis.change.change_type.is_cheap_fix() => {
            lesser.reject(&format!("{first} gives most of its gain, and needs no new data model"))
        }
        ConflictType::Redundant => lesser.reject(&format!("redundant with {first}")),
        ConflictType::MutuallyExclusive => lesser.reject(&format!("mutually exclusive with {first}")),
        ConflictType::Cascading => {
            let tradeoff = Tradeoff::new(
                "Overlap with another recommendation",
                format!("{first} is on the same table, and may shrink the gain of {second}."),
                "Apply the first, then collect the workload again before the second.",
            );
            better.tradeoffs.push(tradeoff.clone());
            lesser.tradeoffs.push(tradeoff);
        }
    }
    if conflict_type != ConflictType::Cascading && conflict.pattern_a != conflict.pattern_b {
        lesser.conflicts_with.push(conflict.pattern_a.clone());
        if !better.conflicts_with.contains(&conflict.pattern_b) {
            better.conflicts_with.push(conflict.pattern_b.clone());
        }
    }
    better.conflicts.push(conflict.clone());
    lesser.conflicts.push(conflict);
}
