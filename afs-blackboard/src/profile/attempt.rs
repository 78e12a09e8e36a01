//! What one entry contributes to a profile.

use std::collections::HashMap;
use std::sync::Arc;

use crate::head::{Head, Identity};
use crate::{Status, names};

/// In rising order of how well the attempt speaks for its gap.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    /// Called a gain, though its rows did not match.
    FalseGain,
    Invalid,
    Regression,
    Neutral,
    Gain,
}

/// What a profile needs of one entry. Texts repeat, so they are shared.
pub(super) struct Attempt {
    pub(super) query: Arc<String>,
    pub(super) labels: Arc<Labels>,
    pub(super) ending: Ending,
    /// NaN when unknown, which halves the room that an `Option` would take.
    pub(super) speedup: f64,
}

pub(super) struct Labels {
    pub(super) gap: Option<String>,
    pub(super) transforms: Vec<String>,
    /// The strength that the attempt shows, and the settings that turned it off.
    pub(super) strength: Option<(String, Vec<String>)>,
}

/// One thread's shared texts, by a hash of the JSON that they come from.
#[derive(Default)]
pub(super) struct Shared {
    queries: HashMap<Identity, Arc<String>>,
    labels: HashMap<Identity, Arc<Labels>>,
}

impl Shared {
    pub(super) fn attempt(&mut self, head: &Head) -> Attempt {
        let (ending, query) = (ending(head), head.query());
        let (trial, finding) = (&head.outcome.validation.trial, &head.scanner_finding);
        let blames_settings = ending == Ending::Regression && blames_settings(head);
        let about_settings =
            [finding.category, finding.setting_tested, head.config.settings, head.base.engine];
        let principle = &head.principle;
        let key = [principle.gap_exploited, principle.transform_type, trial.status]
            .iter()
            .chain(&head.transform_lists())
            .chain(if blames_settings { about_settings.as_slice() } else { &[] })
            .fold(Identity::default(), |key, field| key.and(field.json()));
        let labels = self.labels.entry(key).or_insert_with(|| {
            Arc::new(Labels {
                gap: Some(principle.gap_exploited.text().into_owned()).filter(|gap| !gap.is_empty()),
                // A proposal that a run had no time for says nothing about its transforms.
                transforms: match &*trial.status.text() {
                    "untried" => Vec::new(),
                    _ => head.transforms().into_iter().map(Into::into).collect(),
                },
                strength: blames_settings.then(|| strength(head)).flatten(),
            })
        });
        let query =
            self.queries.entry(Identity::default().and(&query)).or_insert_with(|| Arc::new(query.into()));
        // Older tools write 0 for a speedup that they never measured.
        let speedup = head.outcome.speedup.number().filter(|&speedup| speedup > 0.0).unwrap_or(f64::NAN);
        Attempt { query: query.clone(), labels: labels.clone(), ending, speedup }
    }
}

fn ending(head: &Head) -> Ending {
    let wrong_rows = head.has_wrong_rows();
    match Status::known(&head.outcome.status.text()) {
        Some(Status::Win | Status::Improved) if wrong_rows => Ending::FalseGain,
        Some(Status::Win | Status::Improved) => Ending::Gain,
        Some(Status::Regression) => Ending::Regression,
        Some(Status::Error | Status::Fail) => Ending::Invalid,
        _ if wrong_rows => Ending::Invalid,
        _ => Ending::Neutral,
    }
}

/// A regression that came with a rewrite is not the settings' doing, unless they lose by themselves too.
fn blames_settings(head: &Head) -> bool {
    let alone = head.config.impact_additive.number();
    !head.scanner_finding.category.json().is_empty()
        && (head.config.impact_combined.number().is_none() || Status::of_speedup(alone) == Status::Regression)
}

/// Only turning a feature off shows that the feature is good: more memory that slows a query shows nothing.
fn strength(head: &Head) -> Option<(String, Vec<String>)> {
    let tested = Some(head.scanner_finding.setting_tested.pairs()).filter(|tested| !tested.is_empty());
    let settings = tested.unwrap_or_else(|| head.config.settings.pairs());
    // AFS 0.1.0 could file one engine's settings under another.
    let engine = names::engine_of_settings(settings.iter().map(|(name, _)| name));
    let is_own = engine
        .is_none_or(|engine| ["", engine].contains(&&*names::canonical_engine(&head.base.engine.text())));
    (is_own && !settings.is_empty() && settings.iter().all(|(name, value)| turns_feature_off(name, value)))
        .then(|| {
            let id = format!("STRENGTH_{}", head.scanner_finding.category.text().to_uppercase());
            (id, settings.iter().map(|(name, value)| format!("{name}={value}")).collect())
        })
}

fn turns_feature_off(name: &str, value: &str) -> bool {
    let (name, value) = (name.to_lowercase(), value.trim().to_lowercase());
    let off = matches!(value.as_str(), "off" | "false" | "no" | "0");
    match name.as_str() {
        "jit" | "geqo" | "max_parallel_workers_per_gather" => off,
        "join_collapse_limit" | "from_collapse_limit" => value == "1",
        "disabled_optimizers" => !value.is_empty(),
        name => name.starts_with("enable_") && off,
    }
}
