//! From an entry to what it tried, and from a new trial of that to the entry's next version.

use afs_blackboard::{Entry, tags_for};
use afs_core::{Discretion, Draft, Trial, TrialStatus, Verdict};
use serde::Deserialize;
use serde_json::Value;

use super::entries::{TrialRecord, is_settings_alone, outcome};

/// Tags that an outcome earned, and that the next one has to earn again.
const OUTCOME_TAGS: &[&str] =
    &["error", "high_impact", "regression", "untried", "unverified", "winner", "wrong_rows"];

pub(super) fn record(entry: &Entry) -> TrialRecord {
    entry.outcome.validation.get("trial").and_then(|it| TrialRecord::deserialize(it).ok()).unwrap_or_default()
}

/// `None` where the entry holds no setup, rewrite or settings, or not all of them.
pub(crate) fn draft(entry: &Entry) -> Option<Draft> {
    let unquoted = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let mut draft = Draft::default();
    draft.transforms = entry.transforms().into_iter().map(String::from).collect();
    draft.setup = record(entry).setup;
    draft.settings =
        entry.config.settings.iter().map(|(name, value)| (name.clone(), unquoted(value))).collect();
    draft.query.clone_from(&entry.opt.optimized_sql);
    draft.reason = entry.principle.why.clone().unwrap_or_default();
    let is_whole = !draft.setup.iter().chain(&draft.query).any(|sql| sql.contains(Discretion::HIDDEN));
    let is_empty = draft.setup.is_empty() && draft.query.is_none() && draft.settings.is_empty();
    (is_whole && !is_empty).then_some(draft)
}

/// A new trial of an entry, with no row's value in its reasons.
pub(crate) fn masked(entry: &Entry, mut trial: Trial) -> Trial {
    let sql = [&entry.base.original_sql, &entry.opt.optimized_sql].into_iter().flatten();
    let mut reader = Discretion::default();
    sql.chain(&trial.proposal.setup).for_each(|sql| reader.learn(sql));
    trial.verdict_reason = trial.verdict_reason.map(|reason| reader.sentence(&reason));
    if trial.status == TrialStatus::Failed {
        trial.detail = trial.detail.map(|detail| reader.failure(&detail, trial.sqlstate.as_deref()));
    }
    trial
}

/// The same attempt, with the outcome of this [`masked`] trial in place of its own.
pub(crate) fn next_version(entry: &Entry, mut trial: Trial, server_version: &str) -> Entry {
    let (mut next, earlier) = (entry.next_version(), record(entry));
    // The setup is part of an attempt's identity, and the gate may have printed it anew.
    (trial.proposal.id, trial.proposal.setup) = (earlier.proposal_id, earlier.setup);
    let won = earlier.won && trial.gain().is_some();
    let found = outcome(&trial, won, earlier.masked, server_version);
    let own = &mut next.outcome;
    (own.status, own.speedup, own.speedup_type) = (found.status, found.speedup, found.speedup_type);
    (own.timing, own.error) = (found.timing, found.error);
    own.validation.extend(found.validation);
    if is_settings_alone(&trial.proposal) {
        next.config.impact_additive = own.speedup;
    } else if !trial.proposal.settings.is_empty() {
        next.config.impact_combined = own.speedup;
    }

    let optimized = format!("{}_optimized", entry.base.engine.as_deref().unwrap_or_default());
    next.tags.retain(|tag| !OUTCOME_TAGS.contains(&tag.as_str()) && *tag != optimized);
    let earned =
        [(won, "winner"), (trial.verdict == Some(Verdict::Inconclusive), "unverified"), (true, "replayed")];
    next.tags.extend(earned.into_iter().filter(|(holds, _)| *holds).map(|(_, tag)| tag.to_owned()));
    next.tags = tags_for(&next);
    next
}
