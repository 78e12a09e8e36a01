//! Trying recommendations on a fork.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use afs_bench::{Bench, is_statements_fault};
use afs_core::{Application, Change, Error, ForkRequest, Phase, Progress, Result, Stop, TableName};
use afs_recommend::{FinalRecommendation, Input, MeasuredRun, RecommendationResult};

use super::trial::{Found, Trials};
use crate::forks::left_behind;
use crate::table_digests::table_digests;
use crate::workload::{Limits, Survey};
use crate::{Memory, StateDir, Target, Workload};

/// For planning the statements on the changed tables at the source.
const PLANNING: Duration = Duration::from_secs(60);
const BUILD_LIMIT: Duration = Duration::from_secs(3600);

/// The options of [`measure`].
#[derive(Clone, Debug, Default)]
pub struct MeasureOptions {
    application: Application,
    rewritten: BTreeMap<String, BTreeMap<String, String>>,
    with_rejected: bool,
    progress: Progress,
    state: Option<StateDir>,
    memory: Memory,
}

impl MeasureOptions {
    /// The role and settings that the statements run under, in place of the roles that ran them.
    #[must_use]
    pub fn application(self, application: Application) -> Self {
        Self { application, ..self }
    }

    /// Your own text for a statement under a change, in place of the one that AFS writes. It takes the same `$n`.
    #[must_use]
    pub fn rewritten(mut self, change_id: &str, query_id: &str, sql: impl Into<String>) -> Self {
        self.rewritten.entry(change_id.to_owned()).or_default().insert(query_id.to_owned(), sql.into());
        self
    }

    /// Like [`rewritten`](Self::rewritten), from a JSON object that gives each change its statements by id.
    pub fn rewritten_json(mut self, json: &str) -> Result<Self> {
        let given: BTreeMap<String, BTreeMap<String, String>> = afs_recommend::from_json(json)
            .map_err(|error| error.with_hint(r#"write it as {"CHANGE_ID": {"QUERY_ID": "SELECT ..."}}"#))?;
        for (change_id, statements) in given {
            self.rewritten.entry(change_id).or_default().extend(statements);
        }
        Ok(self)
    }

    /// Whether the rejected changes are tried too.
    #[must_use]
    pub fn with_rejected(self, with_rejected: bool) -> Self {
        Self { with_rejected, ..self }
    }

    /// Where progress goes.
    #[must_use]
    pub fn progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    /// The folder whose blackboard gets the trials. By default nothing is written.
    #[must_use]
    pub fn state_dir(self, state: StateDir) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Another blackboard, or none.
    #[must_use]
    pub fn memory(self, memory: Memory) -> Self {
        Self { memory, ..self }
    }

    fn give_texts(&self, result: &mut RecommendationResult, input: &Input) -> Result<()> {
        let unknown = |what: &str, id: &str| {
            Error::input(format!("there is rewritten text for {id:?}, and no {what} of that id"))
                .with_hint("use the ids that an earlier run printed")
        };
        for (change_id, statements) in &self.rewritten {
            let mut changes = result.recommendations.iter_mut().chain(&mut result.rejected);
            let change = changes.find(|change| change.cost_analysis.change_id == *change_id);
            let change = change.ok_or_else(|| unknown("change", change_id))?;
            for (query_id, sql) in statements {
                if !input.workload.queries.iter().any(|query| query.query_id.as_ref() == Some(query_id)) {
                    return Err(unknown("statement", query_id));
                }
                afs_sql::read_statement(sql).map_err(|error| error.context(query_id))?;
                change.implementation.rewritten.insert(query_id.clone(), sql.clone());
            }
        }
        Ok(())
    }
}

/// Builds each recommendation on a fork, verifies its rewritten statements, times the statements on its tables with
/// and without it, and puts the figures in its `measured`. One that turns out no gain is moved to `rejected`.
/// `input` is what [`collect`](super::collect) read from `target`.
pub async fn measure(
    result: &mut RecommendationResult,
    input: &Input,
    target: &Target,
    options: &MeasureOptions,
) -> Result<()> {
    let (mut own, input, target, options) = (result.clone(), input.clone(), target.shared(), options.clone());
    *result = crate::run_thread::run(async move {
        run_measure(&mut own, &input, &target, &options).await.map(|()| own)
    })
    .await?;
    Ok(())
}

async fn run_measure(
    result: &mut RecommendationResult,
    input: &Input,
    target: &Target,
    options: &MeasureOptions,
) -> Result<()> {
    options.give_texts(result, input)?;
    target.require_postgres("recommend --measure").and(target.refuse_snapshot("recommend"))?;
    options.memory.check()?;
    let rejected = result.rejected.iter_mut().filter(|_| options.with_rejected);
    let mut tried: Vec<_> =
        result.recommendations.iter_mut().chain(rejected).filter(|it| it.proposal.is_some()).collect();
    if tried.is_empty() {
        return Ok(());
    }
    let tables = Vec::from_iter(BTreeSet::from_iter(tried.iter().flat_map(|it| tables_of(it, input))));
    let (application, progress, stop) = (&options.application, &options.progress, &Stop::default());
    let limits = Limits {
        application,
        top: None,
        allowance: PLANNING,
        only: Some(&tables),
        stand_in: None,
        stop,
        progress,
    };
    let mut survey = Survey::take(&*target.source()?, &Workload::default(), &limits).await?;
    // A catalog names a role only where that is not the login.
    survey.admitted.iter_mut().for_each(|it| it.entry.application.role.clone_from(&it.catalog.role));
    let mut run = MeasuredRun::default();
    (run.run_id, run.database) = (StateDir::new_run_id(), survey.database.clone());

    let mut request = ForkRequest::default();
    request.application.role = survey.admitted.iter().find_map(|it| it.entry.application.role.clone());
    request.progress = progress.clone();
    request.calls = survey.admitted.iter().map(|it| it.call.clone()).collect();
    let mut bench = Bench::open(target.forks()?, request).await?;
    bench.build_limit = BUILD_LIMIT;
    let (mut trials, mut runs) =
        (Trials::new(&mut bench, &survey, input.snapshot_duration_hours.unwrap_or(24.0)), Vec::new());
    for advice in &mut tried {
        progress.enter(Phase::Measuring).step(format!("Trying: {}", advice.title));
        let (mut found, tables) = (Found::default(), tables_of(advice, input));
        found.measured.table_digests = table_digests(&survey.inventory, &tables);
        match trials.run(advice, &tables, &mut found).await {
            Err(error) if is_statements_fault(&error) => {
                found.measured.error = Some(error.message().to_owned());
                trials.bench.recover().await?;
            }
            outcome => outcome?,
        }
        // The user's own texts say nothing of those that AFS writes.
        for one in
            found.recorded.iter_mut().filter(|one| options.rewritten.contains_key(&one.experience.change_id))
        {
            (one.experience.time, one.experience.refuted) = (None, false);
        }
        runs.append(&mut found.recorded);
        if let Some(objection) = found.objection {
            advice.decision_rationale += &format!(" | REJECTED: on the fork, {objection}");
            advice.accepted = false;
        }
        advice.measured = Some(found.measured);
    }
    result.notes.extend(bench.close().await.err().map(|error| left_behind(&error)));
    result.notes.extend(options.memory.record_recommendations(options.state.as_ref(), &run, runs).await);
    result.rejected.splice(..0, Vec::from_iter(result.recommendations.extract_if(.., |it| !it.accepted)));
    result.run = Some(run);
    result.sum_up();
    Ok(())
}

/// The input's tables whose statements a change can touch.
fn tables_of(advice: &FinalRecommendation, input: &Input) -> Vec<TableName> {
    let change = &advice.cost_analysis.change;
    let labels = [Some(&change.table_name), change.dimension_table.as_ref()];
    let names = input
        .schema
        .tables
        .iter()
        .map(|it| TableName::new(it.schema.as_deref().unwrap_or_default(), &it.name));
    let is_changed = |name: &TableName| {
        let mut changed = advice.proposal.iter().flat_map(|it| &it.changes).filter_map(Change::table);
        let is_label =
            |label: &&String| **label == name.name || **label == format!("{}.{}", name.schema, name.name);
        labels.iter().flatten().any(is_label) || changed.any(|it| it == name)
    };
    names.filter(is_changed).collect()
}
