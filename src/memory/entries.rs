//! From a run's trials to entries.

use afs_blackboard::{Config, Entry, Outcome, Principle, ScannerFinding, Status, tags_for};
use afs_core::{Change, Gain, Interval, Kind, Optimization, Plan, Proposal, Trial, TrialStatus, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::semantics;

/// AFS's own evidence, which the schema has no fields for. It goes under `outcome.validation.trial`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TrialRecord {
    pub(super) proposal_id: String,
    kind: Option<Kind>,
    transforms: Vec<String>,
    pub(super) status: Option<TrialStatus>,
    pub(super) won: bool,
    /// It gained enough to count, and nothing spoke against it.
    pub(super) helped: bool,
    pub(super) setup: Vec<String>,
    undo: Vec<String>,
    pub(super) verdict: Option<Verdict>,
    verdict_reason: Option<String>,
    interval: Option<Interval>,
    samples: Option<Samples>,
    storage_bytes: Option<i64>,
    build_ms: Option<f64>,
    server_version: String,
    /// The server's code for the error that it failed with.
    sqlstate: Option<String>,
    /// Its texts were masked before they were recorded; see [`Entry::masked`].
    pub(super) masked: bool,
}

#[derive(Serialize, Deserialize)]
struct Samples {
    original_ms: Vec<f64>,
    optimized_ms: Vec<f64>,
}

impl TrialRecord {
    pub(super) fn was_tried(&self) -> bool {
        self.status != Some(TrialStatus::Untried)
    }
}

pub(super) fn of_run(run: &Optimization, benchmark: &str, query_name: Option<&str>) -> Vec<Entry> {
    let fingerprint = afs_sql::fingerprint(&run.statement.sql);
    let run = &afs_report::masked_optimization(run);
    let mut common = Entry::new(run.database.engine.name(), benchmark, query_name.unwrap_or(&fingerprint));
    common.base.original_sql = Some(run.statement.sql.clone());
    common.base.fingerprint = Some(fingerprint);
    common.base.timestamp = Some(run.started_at.clone());
    common.semantics = semantics::of(&run.statement, &run.baseline.plan);
    common.provenance.run_id = Some(run.run_id.clone());
    common.provenance.provider = Some("afs".into());
    common.provenance.reviewed = Some(false);
    run.proposals.iter().map(|trial| of_trial(run, trial, common.clone())).collect()
}

fn of_trial(run: &Optimization, trial: &Trial, mut entry: Entry) -> Entry {
    let proposal = &trial.proposal;
    let approach = match &*run.command {
        "tune" => "afs_tune",
        "recommend" => "afs_recommend",
        _ => "afs_optimize",
    };
    entry.opt.approach = Some(if is_settings_alone(proposal) { "plan_scanner" } else { approach }.into());
    entry.opt.strategy = Some(proposal.kind.map_or("refused", Kind::name).into());
    entry.opt.iteration = Some(trial.round.into());
    entry.opt.optimized_sql = proposal.query.clone();
    entry.provenance.model = Some(proposal.proposer.clone());
    if let Some(author) = proposal.authorship.clone() {
        (entry.opt.approach, entry.opt.strategy) = (Some("4w_worker".into()), Some(author.strategy));
        (entry.opt.worker_id, entry.opt.examples_used) = (Some(author.worker.into()), author.examples_used);
        entry.opt.engine_profile_version = author.engine_profile_version;
        (entry.provenance.model, entry.provenance.provider) = (Some(author.model), Some(author.provider));
    }
    entry.principle = principle(run, trial);
    entry.outcome = outcome(trial, is_winner(run, trial), true, &run.database.version);
    if !proposal.settings.is_empty() {
        entry.config = config(run, trial);
        entry.scanner_finding = is_settings_alone(proposal).then(|| finding(run, trial, &entry)).flatten();
    }
    entry.tags = proposal.kinds().into_iter().map(|kind| kind.name().to_owned()).collect();
    entry.tags.extend(is_winner(run, trial).then(|| "winner".to_owned()));
    entry.tags.extend((trial.status == TrialStatus::Untried).then(|| "untried".to_owned()));
    entry.tags.extend((trial.verdict == Some(Verdict::Inconclusive)).then(|| "unverified".to_owned()));
    entry.tags.extend(run.fork.iter().flat_map(|fork| &fork.synthetic).map(|_| "synthetic".to_owned()));
    entry.tags = tags_for(&entry);
    entry
}

fn is_winner(run: &Optimization, trial: &Trial) -> bool {
    run.winner.as_ref().is_some_and(|winner| winner.proposal.id == trial.proposal.id)
}

pub(super) fn is_settings_alone(proposal: &Proposal) -> bool {
    !proposal.settings.is_empty() && proposal.setup.is_empty() && proposal.query.is_none()
}

fn status(trial: &Trial) -> Status {
    let Some(measured) = trial.measurement.as_ref().filter(|_| trial.status == TrialStatus::Measured) else {
        return match (trial.status, trial.verdict) {
            (_, Some(Verdict::Different)) => Status::Fail,
            (TrialStatus::Failed | TrialStatus::Refused, _) => Status::Error,
            _ => Status::Neutral,
        };
    };
    // A trial that was cut off has too few pairs for an interval, and is decided all the same.
    let undecided =
        measured.interval.map_or(!matches!(measured.gain, Gain::Faster | Gain::Slower), |interval| {
            (interval.low..=interval.high).contains(&1.0)
        });
    match trial.verdict {
        Some(Verdict::Different) => Status::Fail,
        _ if undecided => Status::Neutral,
        _ => Status::of_speedup(Some(measured.speedup)),
    }
}

fn confidence(trial: &Trial) -> &'static str {
    match (&trial.measurement, trial.verdict) {
        (_, Some(Verdict::Different)) => "high",
        (Some(measured), Some(verdict)) if measured.confirmed && verdict.keeps_answer() => "high",
        (Some(measured), verdict)
            if measured.gain != Gain::Inconclusive && verdict != Some(Verdict::Inconclusive) =>
        {
            "medium"
        }
        _ => "low",
    }
}

pub(super) fn outcome(trial: &Trial, won: bool, masked: bool, server_version: &str) -> Outcome {
    let measured = trial.measurement.as_ref();
    let record = TrialRecord {
        proposal_id: trial.proposal.id.clone(),
        kind: trial.proposal.kind,
        transforms: trial.proposal.transforms.clone(),
        status: Some(trial.status),
        won,
        helped: trial.gain().is_some(),
        setup: trial.proposal.setup.clone(),
        undo: trial.proposal.undo.clone(),
        verdict: trial.verdict,
        verdict_reason: trial.verdict_reason.clone(),
        interval: measured.and_then(|measured| measured.interval),
        samples: measured.map(|measured| Samples {
            original_ms: measured.before_samples_ms.clone(),
            optimized_ms: measured.after_samples_ms.clone(),
        }),
        storage_bytes: trial.storage.filter(|storage| storage.measured).map(|storage| storage.bytes),
        build_ms: trial.build_ms,
        server_version: server_version.to_owned(),
        sqlstate: trial.sqlstate.clone(),
        masked,
    };
    let mut outcome = Outcome::default();
    outcome.status = Some(status(trial));
    outcome.speedup = measured.map(|measured| measured.speedup);
    outcome.speedup_type = measured.map(|measured| match (measured.lower_bound, measured.upper_bound) {
        (true, false) => "lower_bound".into(),
        (false, true) => "upper_bound".into(),
        _ => "measured".into(),
    });
    outcome
        .set_timing(measured.map(|measured| measured.before_ms), measured.map(|measured| measured.after_ms));
    let rows_match =
        trial.verdict.filter(|verdict| *verdict != Verdict::Inconclusive).map(Verdict::keeps_answer);
    outcome.validation = object([
        ("confidence", confidence(trial).into()),
        ("rows_match", rows_match.into()),
        ("checksum_match", Value::Null),
        ("trial", json!(record)),
    ]);
    if outcome.status == Some(Status::Error) {
        outcome.error = json!({ "category": trial.status, "message": trial.detail });
    }
    outcome
}

fn principle(run: &Optimization, trial: &Trial) -> Principle {
    let proposal = &trial.proposal;
    let transform = proposal.transforms.first().map(String::as_str).or(proposal.kind.map(Kind::name));
    let mut principle = Principle::default();
    principle.what = Some(what(proposal));
    principle.why = Some(proposal.reason.clone()).filter(|reason| !reason.is_empty());
    principle.transform_type = transform.map(String::from);
    principle.confidence = Some(confidence(trial).into());
    // A gain that may come from a changed answer shows nothing about the engine.
    if trial.status == TrialStatus::Measured && trial.verdict != Some(Verdict::Inconclusive) {
        // Settings that only accompany another change are not what the engine lacked.
        let main = proposal.kinds().into_iter().rfind(|kind| *kind != Kind::Settings);
        let kind = main.filter(|_| proposal.kind == Some(Kind::Settings)).or(proposal.kind);
        principle.gap_exploited = kind.and_then(|kind| gap(kind, transform?));
    }
    if let Some(after) = &trial.plan {
        principle.mechanism = Some(semantics::plan_change(&run.baseline.plan, after));
        principle.supporting_evidence = Some(semantics::plan_figures(&run.baseline.plan, after));
    }
    principle
}

fn what(proposal: &Proposal) -> String {
    let change = |change: &Change| match change {
        Change::Index(_) => format!("index on {}", afs_sql::describe(change)),
        _ => afs_sql::describe(change),
    };
    let mut parts: Vec<_> = proposal.changes.iter().map(change).collect();
    if parts.is_empty() {
        parts.clone_from(&proposal.setup);
    }
    parts.extend(proposal.query.as_ref().map(|_| match proposal.transforms.as_slice() {
        [] => "rewrite".to_owned(),
        transforms => format!("rewrite by {}", transforms.join(", ")),
    }));
    parts.extend(proposal.settings.iter().map(|(name, value)| format!("{name} = {value}")));
    parts.join("; ")
}

/// What the engine did not do by itself. Each rewrite and each setting is a gap of its own.
fn gap(kind: Kind, transform: &str) -> Option<String> {
    Some(match kind {
        kind if kind.is_index() => "MISSING_INDEX".into(),
        Kind::Statistics => "ROW_MISESTIMATE".into(),
        Kind::MaterializedView | Kind::StoredColumn => "REPEATED_COMPUTATION".into(),
        Kind::Partitioning => "UNPRUNED_SCAN".into(),
        Kind::Denormalization => "REPEATED_JOIN".into(),
        // A rewrite or a setting that names no technique shows no gap that could be met again.
        _ if transform == kind.name() => return None,
        _ => transform.to_uppercase(),
    })
}

fn config(run: &Optimization, trial: &Trial) -> Config {
    let proposal = &trial.proposal;
    let alone = run
        .proposals
        .iter()
        .find(|other| is_settings_alone(&other.proposal) && other.proposal.settings == proposal.settings);
    let speedup = |trial: &Trial| trial.measurement.as_ref().map(|measured| measured.speedup);
    let trigger = run.baseline.plan.hot_spots().into_iter().next();
    let mut config = Config::default();
    config.settings =
        object(proposal.settings.iter().map(|(name, value)| (name.as_str(), value.as_str().into())));
    config.reasoning = object(
        [
            (
                "trigger",
                trigger.map(|(step, share)| format!("{step} took {:.0}% of the time", 100.0 * share)),
            ),
            ("rationale", Some(proposal.reason.clone())),
            ("risk_assessment", Some([&proposal.warnings[..], &proposal.notes].concat().join(" "))),
        ]
        .into_iter()
        .filter_map(|(name, text)| Some((name, text.filter(|text| !text.is_empty())?.into()))),
    );
    config.impact_additive = alone.and_then(speedup);
    config.impact_combined = speedup(trial).filter(|_| !is_settings_alone(proposal));
    config
}

/// What settings that were tried by themselves showed about the planner.
fn finding(run: &Optimization, trial: &Trial, entry: &Entry) -> Option<ScannerFinding> {
    let settings = what(&trial.proposal);
    let (effect, implication) = match (entry.outcome.status.as_ref()?, entry.outcome.speedup) {
        (Status::Neutral, _) if trial.status != TrialStatus::Untried => {
            ("made no difference that could be measured".into(), "Leave these settings as they are".into())
        }
        (Status::Regression, Some(speedup)) => (
            format!("made the statement {:.2}x slower", speedup.recip()),
            format!("Do not use {settings} for statements like this one"),
        ),
        (Status::Win | Status::Improved, Some(speedup)) => (
            format!("made the statement {speedup:.2}x faster"),
            format!("Try {settings} for statements like this one, and for them alone"),
        ),
        _ => return None,
    };
    let cost = |plan: &Plan| plan.root.total_cost;
    let mut finding = ScannerFinding::default();
    finding.claim = Some(format!("{settings} {effect}"));
    finding.implication = Some(implication);
    let mut categories: Vec<_> = trial.proposal.settings.keys().map(|name| category(name)).collect();
    if categories.iter().any(|category| *category != "jit") {
        // Forcing a method inflates the plan's cost, so JIT is turned off with it; it is not what is on trial.
        categories.retain(|category| *category != "jit");
    }
    categories.dedup();
    finding.category = Some(if let [only] = categories[..] { only } else { "compound" }.into());
    finding.setting_tested = entry.config.settings.clone();
    finding.baseline_plan_cost = Some(cost(&run.baseline.plan));
    finding.modified_plan_cost = trial.plan.as_ref().map(cost);
    finding.baseline_time_ms = trial.measurement.as_ref().map(|measured| measured.before_ms);
    finding.modified_time_ms = trial.measurement.as_ref().map(|measured| measured.after_ms);
    finding.boundaries = vec![format!("Seen on {} {}", run.database.engine.name(), run.database.version)];
    finding.applicable_queries = entry.id.iter().cloned().collect();
    Some(finding)
}

/// The categories that imported scanner observations have, so that both add up in a profile.
fn category(setting: &str) -> &'static str {
    const BY_FRAGMENT: [(&[&str], &str); 7] = [
        (&["jit"], "jit"),
        (&["parallel"], "parallelism"),
        (&["nestloop", "hashjoin", "mergejoin", "memoize"], "join_method"),
        (&["collapse_limit", "geqo"], "join_order"),
        (&["scan"], "scan_method"),
        (&["_mem"], "memory"),
        (&["_cost", "effective_"], "cost_model"),
    ];
    let found = BY_FRAGMENT.iter().find(|(fragments, _)| fragments.iter().any(|part| setting.contains(part)));
    found.map_or("planner", |(_, category)| category)
}

fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Map<String, Value> {
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}
