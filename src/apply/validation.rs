//! The statements on the source itself, before and after: is the change used, and is anything slower?

use std::time::Duration;

use afs_bench::{Arm, Effort, Runs, typical};
use afs_core::apply::Validation;
use afs_core::{
    Application, Call, Change, Database, ErrorKind, Gain, Measurement, Phase, Plan, Progress, Result,
    Samples, units,
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::advice::Beneficiary;
use super::journal::Journal;

/// How far the time may lie from the fork's before that is worth a warning.
const TOLERATED_DEVIATION_PERCENT: f64 = 20.0;
/// A smaller difference is worth none, whatever its share.
const TOLERATED_DEVIATION_MS: f64 = 1.0;
/// Brief, since the source has other work to do.
const BASELINE: Runs = Runs { most: 7, allowance_ms: 2000.0, once_from_ms: f64::MAX };
const ALLOWANCE: Duration = Duration::from_secs(1);
/// Volatile functions whose effects a read-only transaction does not stop.
const ESCAPING_PREFIXES: [&str; 3] = ["pg_", "lo_", "dblink"];

/// How a statement ran at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Observation {
    /// A digest of its plan's shape.
    pub shape: String,
    /// Whether it runs queries that its plan does not show.
    pub hides_plans: bool,
    /// Absent for a statement that must not run on the source.
    time: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Time {
    ms: f64,
    /// It takes at least that long.
    cut_off: bool,
    #[serde(default)]
    samples_ms: Vec<f64>,
}

impl Observation {
    /// Times a call against this. The build has just churned the caches and the disk, so a loss has to show twice.
    pub async fn against(&self, arm: &Arm<'_>, effort: &Effort) -> Result<Option<Measurement>> {
        let Some(time) = &self.time else { return Ok(None) };
        let ms = if time.samples_ms.is_empty() { vec![time.ms] } else { time.samples_ms.clone() };
        let earlier = Samples { ms, timed_out: time.cut_off, rows: None };
        match arm.compare(None, &earlier, effort).await? {
            first if first.may_harm() => arm.compare(None, &earlier, effort).await.map(Some),
            first => Ok(Some(first)),
        }
    }
}

/// What was found afterwards.
#[derive(Default)]
pub(super) struct Findings {
    pub validations: Vec<Validation>,
    pub warnings: Vec<String>,
    /// Every plan that was seen.
    pub plans: Vec<Plan>,
    /// Why the change has to go.
    pub objection: Option<String>,
}

pub(super) struct Validator<'a> {
    /// Read-only, so that no write can be timed on it even by mistake.
    pub source: &'a dyn Database,
    pub statements: &'a [Beneficiary],
    pub timeout: Duration,
    pub progress: &'a Progress,
}

/// A scan lists its table's every column as output, so a new column would otherwise pass for a new plan.
pub(super) fn shape(plan: &Plan) -> String {
    let mut plan = plan.clone();
    let mut pending = vec![&mut plan.root];
    while let Some(node) = pending.pop() {
        node.output.clear();
        pending.extend(&mut node.children);
    }
    format!("{:016x}", xxh3_64(plan.shape().as_bytes()))
}

pub(super) async fn observe(
    source: &dyn Database,
    application: &Application,
    call: Call,
    runs: Runs,
) -> Result<Observation> {
    let session = source.connect(application).await?;
    let (plan, reach) = (session.explain(&call).await?, session.reach(&call).await?);
    let escapes = reach.volatile_functions.iter().any(|name| {
        !name.starts_with("pg_sleep") && ESCAPING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    });
    let mut time = None;
    if !call.statement.kind.is_write() && reach.written.is_empty() && !escapes {
        time = match Arm::new(&*session, call).sample(runs).await {
            // It writes through a function, which the read-only transaction has stopped.
            Err(error) if error.sqlstate() == Some("25006") => None,
            sampled => Some(sampled.map(|it| Time {
                ms: typical(&it.ms),
                cut_off: it.timed_out,
                samples_ms: it.ms,
            })?),
        };
    }
    Ok(Observation { shape: shape(&plan), hides_plans: reach.hides_plans, time })
}

impl Validator<'_> {
    /// Each statement as it runs now. One out of a workload may fail; a lone one has to work.
    pub async fn baseline(&self, warnings: &mut Vec<String>) -> Result<Vec<Option<Observation>>> {
        let mut observations = Vec::new();
        for one in self.statements {
            if !one.may_run {
                observations.push(None);
                continue;
            }
            self.progress.enter(Phase::Baseline).step(format!("Timing {} before the change", one.name()));
            let call = Call::new(one.statement.clone(), self.timeout);
            observations.push(match observe(self.source, &one.application, call, BASELINE).await {
                Err(error) if one.id.is_some() && error.kind() != ErrorKind::Connection => {
                    warnings.push(format!(
                        "Not checked on this database: {}: {}.",
                        one.name(),
                        error.message()
                    ));
                    None
                }
                observed => {
                    Some(observed.map_err(|error| error.context(format_args!("{} fails here", one.name())))?)
                }
            });
        }
        Ok(observations)
    }

    pub async fn validate(&self, journal: &Journal) -> Result<Findings> {
        let Journal { baseline, neighbours, changes, .. } = journal;
        let mut findings = Findings::default();
        let mut unseen_use = baseline.is_empty() || baseline.iter().any(Option::is_none);
        for (one, before) in self.statements.iter().zip(baseline) {
            let Some(before) = before else { continue };
            self.progress.enter(Phase::Measuring).step(format!("Timing {} after the change", one.name()));
            match self.revisit(one, before, &mut findings).await {
                Ok(faster) => unseen_use |= faster || (before.hides_plans && before.time.is_none()),
                Err(error) if error.kind() == ErrorKind::Connection => return Err(error),
                Err(error) => {
                    findings.objection = Some(format!("{} now fails: {}", one.name(), error.message()))
                }
            }
            if findings.objection.is_some() {
                return Ok(findings);
            }
        }

        self.check_neighbours(neighbours, &mut findings).await?;
        if findings.objection.is_some() {
            return Ok(findings);
        }

        // A view's unique index is there for its refresh.
        let indexes = changes.iter().filter_map(|change| match change {
            Change::Index(index) if !index.unique => Some(index),
            _ => None,
        });
        let (used, unused): (Vec<_>, Vec<_>) =
            indexes.partition(|index| findings.plans.iter().any(|plan| index.is_used_by(plan)));
        let names = unused.iter().map(|index| index.name.as_str()).collect::<Vec<_>>().join(", ");
        if !unused.is_empty() && used.is_empty() && !unseen_use {
            findings.objection =
                Some(format!("the planner here does not use {names}, and nothing got faster"));
        } else if !unused.is_empty() {
            findings.warnings.push(format!(
                "No plan here shows {names}. A trigger, a foreign key or a function may use it unseen; \
                 pg_stat_user_indexes will tell."
            ));
        }
        Ok(findings)
    }

    /// Checks one statement, and returns whether it got faster.
    async fn revisit(
        &self,
        one: &Beneficiary,
        before: &Observation,
        findings: &mut Findings,
    ) -> Result<bool> {
        let session = self.source.connect(&one.application).await?;
        let today = Call::new(one.statement.clone(), self.timeout);
        let mut calls = vec![(one.name(), today.clone())];
        if one.is_rewritten() {
            let statement = one.query.as_ref().map_or(today.statement, |query| one.statement.with_sql(query));
            let advised = Call::new(statement, self.timeout).with_settings(one.settings.clone());
            calls.push((format!("{} in its advised form", one.name()), advised));
        }

        let mut validation = Validation::default();
        (validation.id, validation.predicted_ms) = (one.id.clone(), one.predicted_ms);
        let mut after: Option<Measurement> = None;
        for (number, (name, call)) in calls.iter().enumerate() {
            let plan = session.explain(call).await?;
            // With the same plan, a difference in time is the server's load and not the change.
            let affected = shape(&plan) != before.shape || before.hides_plans;
            validation.plan = Some(plan.summary());
            findings.plans.push(plan);
            if !affected && number + 1 < calls.len() {
                continue;
            }
            after = before.against(&Arm::new(&*session, call.clone()), &Effort::assess(ALLOWANCE)).await?;
            let Some(measured) = &after else { continue };
            if affected && measured.gain == Gain::Slower {
                let (least, then) =
                    (if measured.upper_bound { "over " } else { "" }, units::time(measured.before_ms));
                let now = units::time(measured.after_ms);
                findings.objection =
                    Some(format!("{name} got slower here: {least}{now}, against {then} before"));
                break;
            }
        }

        (validation.before_ms, validation.after_ms) =
            (before.time.as_ref().map(|time| time.ms), after.as_ref().map(|it| it.after_ms));
        validation.before_timed_out = before.time.as_ref().is_some_and(|time| time.cut_off);
        validation.after_timed_out = after.as_ref().is_some_and(|it| it.upper_bound);
        let finished = validation.after_ms.filter(|_| !validation.after_timed_out);
        let measured = finished.zip(one.predicted_ms.filter(|ms| *ms > 0.0));
        validation.deviation_pct = measured.map(|(ms, predicted)| 100.0 * (ms - predicted).abs() / predicted);
        validation.within_prediction = validation.deviation_pct.map(|off| off <= TOLERATED_DEVIATION_PERCENT);
        match (&after, measured) {
            _ if findings.objection.is_some() => {}
            (None, _) => findings
                .warnings
                .push(format!("Only the plan of {} was checked, since it writes.", one.name())),
            (Some(it), _) if it.is_unknown() => {
                findings
                    .warnings
                    .push(format!("The time limit cut {} off both before and after.", one.name()));
            }
            (_, Some((ms, predicted)))
                if validation.within_prediction == Some(false)
                    && (ms - predicted).abs() >= TOLERATED_DEVIATION_MS =>
            {
                findings.warnings.push(format!(
                    "Here {} takes {}, which is more than {TOLERATED_DEVIATION_PERCENT}% from the fork's {}.",
                    one.name(),
                    units::time(ms),
                    units::time(predicted)
                ));
            }
            _ => {}
        }
        findings.validations.push(validation);
        Ok(after.is_some_and(|measured| measured.gain == Gain::Faster))
    }
}
