//! How a change moves each statement's time.

use std::collections::BTreeMap;

use afs_core::{Gain, Interval};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::experience::correction;
use super::fractions::{self, Effect};
use super::planned::{self, REFRESHES_A_DAY};
use crate::advisor::Advisor;
use crate::change::{Change, ChangeType, ProposedChange};
use crate::number::{duration, total};

/// A result lists this many statements for a change, those that move most. Its totals cover all.
const MOST_DETAILS: usize = 50;
const PREVIEW_CHARS: usize = 100;

/// The factor by which a time after may be off either way. An index's depends on the values that are sent.
fn spread(kind: ChangeType) -> f64 {
    match kind {
        ChangeType::RewriteQuery => 1.2,
        ChangeType::DenormalizeColumns => 1.3,
        ChangeType::CreateIndex => 3.0,
        _ => 1.6,
    }
}

/// The same for a saving that is a fixed fraction.
const FRACTION_SPREAD: f64 = 3.0;

/// A change's estimated effect on the workload's time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct PerformanceImpact {
    /// How many statements get faster.
    pub queries_improved: usize,
    /// How many get slower.
    pub queries_degraded: usize,
    /// What the faster ones save.
    pub time_saved_ms_per_day: f64,
    /// What the slower ones lose.
    pub time_cost_ms_per_day: f64,
    /// The saving less the loss.
    pub net_time_ms_per_day: f64,
    /// What that is likely to lie between.
    pub net_time_range_ms_per_day: Option<Interval>,
    /// Up to 50 statements, those that move most first.
    pub affected_query_details: Vec<QueryImpact>,
    /// What these figures rest on.
    pub assumptions: Vec<String>,
}

/// A change's estimated effect on one statement.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct QueryImpact {
    /// The statement's id.
    pub query_id: String,
    /// The start of its text.
    pub sql_preview: String,
    /// How often it runs.
    pub executions_per_day: f64,
    /// Its measured mean time.
    pub current_cost_ms: f64,
    /// Its mean time after the change.
    pub estimated_new_cost_ms: f64,
    /// Time added a day; negative when it gets faster.
    pub daily_impact_ms: f64,
    /// Which way it moves.
    pub impact_type: ImpactType,
    /// The factor by which earlier measurements have corrected its time after.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correction: Option<f64>,
}

impl PerformanceImpact {
    /// The listed statements that get faster.
    pub fn improved(&self) -> impl Iterator<Item = &QueryImpact> + Clone {
        self.affected_query_details.iter().filter(|it| it.impact_type == ImpactType::Improvement)
    }
}

/// Which way a statement's time moves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum ImpactType {
    /// Faster.
    #[default]
    Improvement,
    /// Slower.
    Degradation,
}

/// `rewritten` has the statements that can be written for the change. Also returns the milliseconds a day of upkeep.
pub(super) fn estimate(
    advisor: &Advisor<'_>,
    change: &Change,
    proposed: &ProposedChange,
    rewritten: Option<&BTreeMap<String, String>>,
) -> (PerformanceImpact, f64) {
    let statements = &advisor.statements;
    let on_dimension = change.join.iter().flat_map(|key| statements.on(key.dimension));
    let only_on_dimension =
        on_dimension.filter(|(it, used)| used.changes_rows() && it.use_of(change.table).is_none());
    let (is_planned, kind) = (planned::applies(advisor, change), change.kind);
    let spread = spread(kind);
    let needs_text = !matches!(kind, ChangeType::CreateIndex | ChangeType::CompressLob);
    let is_refreshed = is_planned && kind == ChangeType::MaterializedView;
    let refreshes = if is_refreshed { REFRESHES_A_DAY * planned::refresh_ms(advisor, change) } else { 0.0 };
    let (mut moved, mut upkeep, mut range) = (Vec::new(), refreshes, Interval::default());
    for (statement, used) in statements.on(change.table).chain(only_on_dimension) {
        let (ms, mut factor) = (statement.ms(), None);
        let mut effect = if is_planned {
            let after = planned::after_ms(advisor, change, statement).map(|after| {
                after
                    * *factor.insert(correction(
                        &advisor.options.experience,
                        proposed,
                        Some(&statement.id()),
                        |it| it.time,
                    ))
            });
            // A gain counts only if the far end of its range is one too, with as much again to spare for a quick call.
            let after =
                after.filter(|after| Gain::between(ms, after * spread + Gain::MIN_MS) == Gain::Faster);
            let upkeep = planned::upkeep_ms(advisor, change, statement);
            Effect { saved: after.map_or(0.0, |after| ms - after), added: 0.0, upkeep }
        } else {
            fractions::effect(advisor, change, statement, used)
        };
        if needs_text && rewritten.is_some_and(|texts| !texts.contains_key(&statement.id())) {
            effect.saved = 0.0;
        }
        let (least, most) = match is_planned && effect.saved > 0.0 {
            true => (ms - (ms - effect.saved) * spread - Gain::MIN_MS, ms - (ms - effect.saved) / spread),
            false => (effect.saved / FRACTION_SPREAD, ms.min(effect.saved * FRACTION_SPREAD)),
        };
        (range.low, range.high) =
            (range.low + least * statement.per_day, range.high + most * statement.per_day);
        upkeep += effect.upkeep * statement.per_day;
        let delta = effect.added + effect.upkeep - effect.saved;
        if delta != 0.0 {
            moved.push((statement, delta, delta * statement.per_day, factor.filter(|it| *it != 1.0)));
        }
    }
    moved.sort_by(|a, b| b.2.abs().total_cmp(&a.2.abs()));
    let daily = moved.iter().map(|(_, _, daily, _)| *daily);
    let (gains, losses) = (daily.clone().filter(|ms| *ms < 0.0), daily.filter(|ms| *ms > 0.0));
    let (saved, cost) = (total(gains.clone().map(f64::abs)), total(losses.clone()) + refreshes);
    let details = moved.iter().take(MOST_DETAILS).map(|&(statement, delta, daily, correction)| QueryImpact {
        correction,
        query_id: statement.id(),
        sql_preview: statement.query.sql_text.chars().take(PREVIEW_CHARS).collect(),
        executions_per_day: statement.per_day,
        current_cost_ms: statement.ms(),
        estimated_new_cost_ms: statement.ms() + delta,
        daily_impact_ms: daily,
        impact_type: if delta < 0.0 { ImpactType::Improvement } else { ImpactType::Degradation },
    });
    let mut assumptions = if is_planned {
        vec![planned::assumption(kind).to_owned()]
    } else {
        fractions::assumptions(advisor, change)
    };
    let is_corrected = moved.iter().any(|it| it.3.is_some());
    assumptions.extend(is_corrected.then(|| "Measurements on the blackboard have corrected it.".to_owned()));
    assumptions
        .push(format!("The snapshot's {} are typical of a day.", duration(advisor.hours * 3_600_000.0)));
    let impact = PerformanceImpact {
        net_time_range_ms_per_day: Some(Interval { low: range.low - cost, high: range.high - cost }),
        queries_improved: gains.count(),
        queries_degraded: losses.count(),
        time_saved_ms_per_day: saved,
        time_cost_ms_per_day: cost,
        net_time_ms_per_day: saved - cost,
        affected_query_details: details.collect(),
        assumptions,
    };
    (impact, upkeep)
}
