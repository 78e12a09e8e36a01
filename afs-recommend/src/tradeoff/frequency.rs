//! Patterns on busier tables weigh more.

use crate::advisor::Advisor;
use crate::detect::{DetectedPattern, PatternType};
use crate::number::total;

pub(super) const HIGHEST: f64 = 10.0;
/// Percentiles of the statements' executions, each with the weight of a pattern that reaches it.
const STEPS: [(f64, f64); 3] = [(0.9, HIGHEST), (0.7, 5.0), (0.5, 2.0)];

pub(super) struct Weights<'s, 'a> {
    advisor: &'s Advisor<'a>,
    /// Executions a day, in place of each percentile in [`STEPS`].
    steps: Vec<(f64, f64)>,
}

impl<'s, 'a> Weights<'s, 'a> {
    pub(super) fn new(advisor: &'s Advisor<'a>) -> Self {
        let mut counts: Vec<_> = advisor.statements.list.iter().map(|statement| statement.per_day).collect();
        counts.sort_unstable_by(f64::total_cmp);
        let steps =
            STEPS.iter().filter_map(|&(fraction, weight)| Some((percentile(&counts, fraction)?, weight)));
        Self { advisor, steps: steps.collect() }
    }

    pub(super) fn multiplier(&self, pattern: &DetectedPattern) -> f64 {
        let (tables, statements) = (&self.advisor.tables, &self.advisor.statements);
        let table_of = |name: &String| match pattern.pattern_type {
            PatternType::LobCliff => tables.column_named(name).map(|(table, _)| table),
            _ => tables.named(name),
        };
        let affected: Vec<_> = pattern.affected_objects.iter().filter_map(table_of).collect();
        // A statement on two of the tables counts once.
        let per_day = total(affected.iter().enumerate().map(|(at, table)| {
            statements.per_day_where(*table, |statement, _| {
                affected[..at].iter().all(|earlier| statement.use_of(*earlier).is_none())
            })
        }));
        self.steps.iter().find(|(least, _)| per_day >= *least).map_or(1.0, |(_, weight)| *weight)
    }
}

/// Interpolates between the two nearest of the sorted values.
fn percentile(sorted: &[f64], fraction: f64) -> Option<f64> {
    let rank = fraction * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}
