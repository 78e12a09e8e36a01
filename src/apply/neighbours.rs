//! The application's other reads of the changed tables, on the source itself, before and after.

use std::time::{Duration, Instant};

use afs_bench::{Arm, Effort, Runs, or_nothing};
use afs_core::{
    Application, Call, Change, Gain, Outcome, Phase, Reach, Result, Settings, Statement, TableName, units,
};
use serde::{Deserialize, Serialize};

use super::validation::{Findings, Observation, Validator, observe, shape};
use crate::parameters::OtherValues;
use crate::workload::{NO_TABLE, Survey, Workload, naming};

/// The source has other work to do, so all neighbours together are looked at for this long, and each for moments.
const ALLOWANCE: Duration = Duration::from_secs(20);
const LIMIT: Duration = Duration::from_secs(1);
const BASELINE: Runs = Runs { most: 5, allowance_ms: 150.0, once_from_ms: 150.0 };

/// One call of a statement that the changes are not meant for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Neighbour {
    pub id: String,
    pub application: Application,
    pub statement: Statement,
    #[serde(default)]
    pub settings: Settings,
}

impl Neighbour {
    fn call(&self) -> Call {
        Call::new(self.statement.clone(), LIMIT).with_settings(self.settings.clone())
    }
}

/// Whether all that a statement does is known, and is to read.
pub(super) fn is_harmless(reach: &Reach) -> bool {
    reach.complete && reach.volatile_functions.is_empty()
}

impl Validator<'_> {
    /// The neighbours that the result knows of, and those in the source's own statistics, as they run now.
    pub async fn watch(
        &self,
        known: &[Neighbour],
        changes: &[Change],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<(Neighbour, Observation)>> {
        let (started, tables): (_, Vec<TableName>) =
            (Instant::now(), changes.iter().filter_map(Change::table).cloned().collect());
        let survey =
            Survey::around(self.source, None, &Workload::default(), &tables, ALLOWANCE / 4, self.progress)
                .await;
        let Survey { admitted, skipped, warnings: gaps, .. } = or_nothing(survey)?.unwrap_or_default();
        warnings.extend(gaps);
        let skipped = skipped
            .into_iter()
            .filter(|row| row.reason.as_deref() != Some(NO_TABLE) && !row.statement.kind.is_write());
        let (mut waiting, mut unchecked) = (known.to_vec(), Vec::from_iter(skipped.map(|row| row.id)));
        let own: Vec<_> =
            self.statements.iter().map(|one| afs_sql::fingerprint(&one.statement.sql)).collect();
        // Any role can put text in the statistics, so it is run as that role or not at all.
        for one in
            admitted.iter().filter(|one| !one.call.statement.kind.is_write() && !own.contains(&one.form))
        {
            let drawn = async {
                let session = self.source.connect(&one.application()).await?;
                let cases = one.with_values(&*session, None, LIMIT, None, &mut Vec::new()).await?.cases;
                let others = OtherValues::draw(&*session, &cases, &one.catalog).await?.cases(&[]);
                Ok([cases, others].concat())
            };
            let may_run = is_harmless(&one.reach) && !one.as_login && started.elapsed() < ALLOWANCE / 2;
            let cases = if may_run { or_nothing(drawn.await)? } else { None };
            unchecked.extend(cases.is_none().then(|| one.entry.id.clone()));
            for Call { statement, settings, .. } in cases.into_iter().flatten().map(|case| case.call) {
                let neighbour = Neighbour {
                    id: one.entry.id.clone(),
                    application: one.application(),
                    statement,
                    settings,
                };
                waiting.extend((!waiting.contains(&neighbour)).then_some(neighbour));
            }
        }
        let mut watched = Vec::new();
        for neighbour in waiting {
            self.progress
                .enter(Phase::Baseline)
                .step(format!("Timing the neighbour {} before the change", neighbour.id));
            let observing = async {
                let Neighbour { application, .. } = &neighbour;
                let may_run = started.elapsed() < ALLOWANCE
                    && is_harmless(&self.source.connect(application).await?.reach(&neighbour.call()).await?);
                if may_run {
                    observe(self.source, application, neighbour.call(), BASELINE).await.map(Some)
                } else {
                    Ok(None)
                }
            };
            match or_nothing(observing.await)?.flatten() {
                Some(observation) => watched.push((neighbour, observation)),
                None => unchecked.push(neighbour.id),
            }
        }
        unchecked.dedup();
        warnings.extend(naming(&unchecked, "These neighbours could not be checked here"));
        Ok(watched)
    }

    /// Plans them again, and times those whose plans have changed.
    pub async fn check_neighbours(
        &self,
        watched: &[(Neighbour, Observation)],
        findings: &mut Findings,
    ) -> Result<()> {
        let mut untimed = Vec::new();
        for (neighbour, before) in watched {
            let (id, session) = (&neighbour.id, self.source.connect(&neighbour.application).await?);
            let work = async {
                let plan = session.explain(&neighbour.call()).await?;
                let is_same = shape(&plan) == before.shape && !before.hides_plans;
                findings.plans.push(plan);
                if is_same {
                    return Ok(Outcome::SamePlan);
                }
                self.progress
                    .enter(Phase::Measuring)
                    .step(format!("Timing the neighbour {id} after the change"));
                let arm = Arm::new(&*session, neighbour.call());
                Ok(before
                    .against(&arm, &Effort::guard(LIMIT / 4))
                    .await?
                    .map_or(Outcome::SamePlan, Outcome::Measured))
            };
            let outcome = work.await;
            findings.objection = match outcome {
                Ok(Outcome::Measured(it)) if it.gain == Gain::Slower => {
                    let (least, now) = (if it.upper_bound { "over " } else { "" }, units::time(it.after_ms));
                    Some(format!(
                        "the neighbour {id} got slower here: {least}{now}, against {} before",
                        units::time(it.before_ms)
                    ))
                }
                Ok(outcome) => {
                    untimed.extend(matches!(outcome, Outcome::Measured(it) if it.is_unknown()).then_some(id));
                    continue;
                }
                Err(error) if !afs_bench::is_statements_fault(&error) => return Err(error),
                Err(error) => Some(format!("the neighbour {id} now fails: {}", error.message())),
            };
            break;
        }
        untimed.dedup();
        findings
            .warnings
            .extend(naming(&untimed, "These neighbours get another plan, and are too slow to be timed here"));
        Ok(())
    }
}
