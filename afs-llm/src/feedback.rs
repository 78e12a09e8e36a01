//! What an agent is told of how a proposal fared.

use afs_core::{Draft, Kind, Trial, TrialStatus, Verdict, units, without_values};

use crate::briefing;

/// `briefed` is all that the model has seen so far.
pub(crate) fn on(trial: &Trial, briefed: &str) -> String {
    let proposal = &trial.proposal;
    let mut draft = Draft::default();
    (draft.setup, draft.query) = (proposal.setup.clone(), proposal.query.clone());
    draft.settings = proposal.settings.clone();
    let idea = briefing::idea(&draft);
    let detail = trial.detail.as_deref().unwrap_or_default();
    let known = [briefed, &draft.setup.join(" "), draft.query.as_deref().unwrap_or_default()].join(" ");
    let outcome = match (trial.status, trial.verdict) {
        (TrialStatus::Refused, _) => format!("It was refused: {detail}"),
        (TrialStatus::Failed, _) => {
            format!("It failed: {}", without_values(detail, trial.sqlstate.as_deref(), &known))
        }
        (_, Some(Verdict::Different)) => wrong(trial, &known),
        (_, Some(Verdict::Inconclusive)) => "It could not be shown to keep the answer.".to_owned(),
        (TrialStatus::Measured, _) => measured(trial),
        _ => format!("It was not timed: {detail}."),
    };
    format!("Proposal: {idea}\n{outcome}")
}

/// The pipeline leaves a model's trial its witness only if that is wholly generated.
fn wrong(trial: &Trial, known: &str) -> String {
    let how = without_values(trial.verdict_reason.as_deref().unwrap_or_default(), None, known);
    let rows = trial
        .witness
        .as_ref()
        .map(|rows| format!("\nThe answers differ on these rows:\n{}", rows.join("\n")));
    format!("It changes the answer: {how}.{}", rows.unwrap_or_default())
}

fn measured(trial: &Trial) -> String {
    let times = trial.measurement.as_ref().map_or_else(String::new, |measured| {
        let over = if measured.upper_bound { "over " } else { "" };
        format!(
            "It took {over}{}, against {} before. ",
            units::time(measured.after_ms),
            units::time(measured.before_ms)
        )
    });
    // New partitions are named after their bounds, which come from the table's values.
    match trial.plan.as_ref().filter(|_| !trial.proposal.kinds().contains(&Kind::Partitioning)) {
        Some(plan) => format!("{times}Its plan:\n{}", briefing::plan(plan)),
        None => times,
    }
}
