//! What an agent is told of how a proposal fared.

use afs_core::{Discretion, Draft, Kind, Trial, TrialStatus, Verdict, units};

use crate::briefing;

/// `briefed` is all that the model has seen so far.
pub(crate) fn on(trial: &Trial, briefed: &str) -> String {
    let proposal = &trial.proposal;
    let mut draft = Draft::default();
    (draft.setup, draft.query) = (proposal.setup.clone(), proposal.query.clone());
    draft.settings = proposal.settings.clone();
    let mut model = Discretion::new(briefed);
    // What a model wrote holds nothing that it was not shown.
    if proposal.authorship.is_none() {
        draft.setup = draft.setup.iter().map(|sql| model.index(sql)).collect();
    }
    draft.setup.iter().chain(&draft.query).for_each(|sql| model.learn(sql));
    let idea = briefing::idea(&draft);
    let detail = trial.detail.as_deref().unwrap_or_default();
    let outcome = match (trial.status, trial.verdict) {
        (TrialStatus::Refused, _) => format!("It was refused: {detail}"),
        (TrialStatus::Failed, _) => {
            format!("It failed: {}", model.failure(detail, trial.sqlstate.as_deref()))
        }
        (_, Some(Verdict::Different)) => wrong(trial, &model),
        (_, Some(Verdict::Inconclusive)) => "It could not be shown to keep the answer.".to_owned(),
        (TrialStatus::Measured, _) => measured(trial),
        _ => format!("It was not timed: {detail}."),
    };
    format!("Proposal: {idea}\n{outcome}")
}

/// The pipeline leaves a model's trial its witness only if that is wholly generated.
fn wrong(trial: &Trial, model: &Discretion) -> String {
    let how = model.sentence(trial.verdict_reason.as_deref().unwrap_or_default());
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
