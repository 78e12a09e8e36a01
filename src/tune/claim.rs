//! The speedup that is claimed for a whole workload.

use afs_core::{Fidelity, Objective, StatementStatus, TunedStatement, Tuning};

use super::tuner::{Measured, Tuner};
use crate::workload::naming;

const FAR_OFF: &str =
    "No values were found with which these do what the record shows, so they add nothing to the speedup";
/// A call's time varies too much for more than this share of it to be put down to its round trip.
const MOST_ON_THE_WAY: f64 = 0.67;
/// Statistics whose mean time is more than this many times the time for running hold the planning too.
const WITH_PLANNING: f64 = 1.001;

fn is_far_off(row: &TunedStatement) -> bool {
    row.fidelity.is_some_and(|it| it.far_off)
}

impl Measured<'_> {
    /// The server's time for the mean call at the source, planning included. That is the better weight where it holds
    /// only the statement's own work, or where the fork's calls are unlike it. A log's times hold the waits for commits.
    fn recorded_ms(&self, row: &TunedStatement) -> Option<f64> {
        let recorded = row.fidelity.filter(|it| it.far_off || it.recorded.pages.is_some())?.recorded;
        let ms = row.source_ms.filter(|ms| *ms > 0.0)? / row.calls;
        let lacks_planning =
            recorded.pages.and(recorded.ms).is_some_and(|running| ms < WITH_PLANNING * running);
        Some(ms + if lacks_planning { self.planning_ms } else { 0.0 })
    }
}

impl Tuner<'_> {
    /// `rows` are those of the statements that were measured, in their order.
    pub fn claim(&self, rows: &[TunedStatement], round_trip_ms: f64, result: &mut Tuning) {
        let recorded = Vec::from_iter(self.statements.iter().zip(rows).map(|(it, row)| it.recorded_ms(row)));
        let speedup = |objective: Objective, of: fn(&TunedStatement) -> Option<f64>| {
            let times = rows.iter().zip(&recorded).filter_map(|(row, recorded)| {
                // A statement that the advice does not reach has only noise to show, which is no gain and no loss.
                let is_reached =
                    row.status != StatementStatus::Unchanged || !row.uses.is_empty() || row.write.is_some();
                let before = row.before_ms?;
                let after = before / of(row).filter(|_| is_reached && !is_far_off(row)).unwrap_or(1.0);
                let Some(ms) = *recorded else { return Some((row.calls, before, after)) };
                let on_the_way = round_trip_ms.min(MOST_ON_THE_WAY * before.min(after));
                Some((row.calls, ms, ms * ((after - on_the_way) / (before - on_the_way))))
            });
            // What the statistics hold and was not measured stays as slow as it is.
            let counted_ms: f64 = rows.iter().filter_map(|row| row.before_ms.and(row.source_ms)).sum();
            let rest_ms = (self.survey.recorded_ms - counted_ms).max(0.0);
            let has_rest = objective == Objective::TotalTime && recorded.iter().any(Option::is_some);
            objective.speedup(times.chain(has_rest.then_some((1.0, rest_ms, rest_ms))))
        };
        result.total_time_speedup = speedup(Objective::TotalTime, |row| row.speedup);
        result.geometric_mean_speedup = speedup(Objective::GeometricMean, |row| row.speedup);
        result.speedup = speedup(result.objective, |row| row.speedup);
        result.setup_speedup = speedup(result.objective, |row| row.setup_speedup);
        let measured = rows.iter().filter(|row| row.status != StatementStatus::Skipped && !is_far_off(row));
        let (measured_ms, all_ms) =
            (measured.filter_map(|row| row.source_ms).sum::<f64>(), self.survey.recorded_ms);
        result.measured_share = (all_ms > 0.0).then(|| (measured_ms / all_ms).clamp(0.0, 1.0));
        let far_off =
            naming(&Vec::from_iter(rows.iter().filter(|row| is_far_off(row)).map(|row| &row.id)), FAR_OFF);
        result.warnings.extend(far_off.map(|warning| format!("{warning} {}", Fidelity::REMEDY)));
    }
}
