//! What a run says beyond the decision itself.

use afs_consensus::Decision;
use afs_core::{Evidence, Gain, Trial, TrialStatus, Verdict};

use super::field::Field;
use super::search::OUT_OF_TIME;

const HOT_SPOTS: usize = 3;

pub(super) const ESTIMATED: &str = "No winner: nothing was measured. The candidates come from the source's plan \
                                    and statistics alone, the likeliest first, and their sizes are estimates.";

pub(super) fn rationale(decision: &Decision, field: &Field, evidence: &Evidence) -> String {
    let trials = &field.trials;
    let ids = |status| {
        let with_status = trials.iter().filter(|trial| trial.status == status);
        with_status.map(|trial| trial.proposal.id.as_str()).collect::<Vec<_>>().join(", ")
    };
    let mut lines = vec![match trials.len() {
        0 => {
            "No winner: nothing in the statement's plan suggested a change of the kinds asked for.".to_owned()
        }
        _ if decision.all_scores.is_empty() => "No winner: nothing that was tried helped.".to_owned(),
        _ => decision.rationale.clone(),
    }];
    if !field.failed.is_empty() {
        let names: Vec<_> = field.failed.iter().map(String::as_str).collect();
        lines.push(format!("Note: {} failed, and the run went on with the rest.", names.join(", ")));
    }
    let untried = ids(TrialStatus::Untried);
    if !untried.is_empty() {
        lines.push(format!("Left untried, because {OUT_OF_TIME}: {untried}."));
    }
    if decision.winner.is_none() {
        let unchanged = ids(TrialStatus::Unchanged);
        if !unchanged.is_empty() {
            lines.push(format!("Tried, and gave no new plan: {unchanged}."));
        }
        lines.extend(where_the_time_goes(evidence));
        lines.extend(afs_propose::heavy_hint(evidence));
    }
    lines.join("\n")
}

/// Why a run with no winner has not shown that none of its ideas would help. `lost` holds trials' ids.
pub(super) fn open_questions(field: &Field, lost: &[String]) -> Vec<String> {
    let is_open = |trial: &&Trial| {
        let Some(measured) = trial.measurement.as_ref().filter(|_| trial.status == TrialStatus::Measured)
        else {
            return trial.status == TrialStatus::Untried || lost.contains(&trial.proposal.id);
        };
        let is_unchecked =
            !measured.confirmed && trial.verdict.is_none() || trial.verdict == Some(Verdict::Inconclusive);
        measured.is_unknown() || measured.gain == Gain::Faster && is_unchecked
    };
    let open: Vec<_> = field.trials.iter().filter(is_open).map(|trial| trial.proposal.id.as_str()).collect();
    let trials = (!open.is_empty()).then(|| format!("These were not tried to the end: {}.", open.join(", ")));
    let proposers = field.failed.iter().map(|name| format!("The ideas of {name} are missing."));
    trials.into_iter().chain(proposers).collect()
}

fn where_the_time_goes(evidence: &Evidence) -> Option<String> {
    let spots = evidence.plan.hot_spots().into_iter().take(HOT_SPOTS).filter(|(_, share)| *share >= 0.05);
    let spots: Vec<_> = spots.map(|(step, share)| format!("{:.0}% {step}", 100.0 * share)).collect();
    (!spots.is_empty()).then(|| format!("Where the time goes: {}.", spots.join("; ")))
}
