//! Optimising one statement: propose, measure on a fork, verify, decide.

mod admission;
mod conclusion;
mod contender;
mod field;
mod form;
#[cfg_attr(not(feature = "postgres"), path = "no_neighbours.rs")]
mod neighbours;
mod options;
mod policies;
mod precedent;
mod runner;
mod safer;
mod search;
mod simplify;
mod suggestions;
mod survey;

use std::collections::BTreeSet;
use std::time::Instant;

use afs_core::{
    Application, Call, Case, FORMAT_VERSION, ForkRequest, Inner, Optimization, Phase, Result, TableName,
    TrialStatus, WorkloadStatement,
};

use futures_util::future::try_join_all;

#[cfg(feature = "postgres")]
pub(crate) use self::admission::{Offer, admit};
pub(crate) use self::field::Field;
#[cfg(feature = "postgres")]
pub(crate) use self::form::{Lenience, planned_call};
use self::neighbours::Neighbours;
pub use self::options::OptimizeOptions;
#[cfg(feature = "postgres")]
pub(crate) use self::runner::SEARCH_FOR_COUNTEREXAMPLES;
pub(crate) use self::runner::{Runner, Step, Subject};
pub(crate) use self::search::Search;
pub(crate) use self::suggestions::worth_showing;
use self::survey::Survey;
use crate::distinct_values::count_distinct;
use crate::empty_tables::empty_tables;
use crate::forks::{left_behind, open_benches};
use crate::inner::inner_statements;
use crate::{StateDir, Target, bounds, request};

/// The share of the budget for counting distinct values.
const COUNTING: f64 = 0.05;

/// Looks for a way to make one statement faster, and returns the evidence.
///
/// `sql` is the statement as a person would paste it. The source is only read, and the statement runs on a
/// fork alone. Dropping the future cancels the running statement and deletes the fork.
pub async fn optimize(sql: &str, target: &Target, options: &OptimizeOptions) -> Result<Optimization> {
    let (sql, target, options) = (sql.to_owned(), target.shared(), options.clone());
    crate::run_thread::run(async move { run_optimize(&sql, &target, &options).await }).await
}

async fn run_optimize(sql: &str, target: &Target, options: &OptimizeOptions) -> Result<Optimization> {
    #[cfg(feature = "postgres")]
    let stand_in = target.stand_in(&options.progress).await?;
    let started = Instant::now();
    let mut result = Optimization::default();
    (result.format_version, result.command) = (FORMAT_VERSION, "optimize".to_owned());
    (result.run_id, result.started_at) = (StateDir::new_run_id(), jiff::Timestamp::now().to_string());
    result.weights = afs_consensus::decide(&[], &options.policy)?.weights;
    (result.statement, result.application) =
        request::read(sql, target, &options.application, &options.params, &mut result.warnings).await?;
    options.memory.check()?;
    if options.kinds.contains(&afs_core::Kind::DropIndex) {
        return Err(afs_core::Error::input("one statement cannot show that an index is needless")
            .with_hint("give --kinds drop_index to `afs tune`"));
    }

    options.progress.enter(Phase::Reading).step("Reading the source's plan and catalog");
    let call = Call::new(result.statement.clone(), options.call_timeout());
    let main = request::main_case(&*target.source()?, &result.application, call.clone()).await;
    let mut main = main.map_err(|error| afs_sql::place_in(sql, error))?;
    result.from_log = request::is_from_log(sql);
    if let Some(case) =
        main.as_mut().filter(|it| result.from_log && options.params.is_empty() && it.set.origin == "given")
    {
        "logged".clone_into(&mut case.set.origin);
    }
    result.parameter_sets.extend(main.iter().map(|case| case.set.clone()));
    let main = main.unwrap_or(Case::new(call, "given"));
    result.statement = main.call.statement.clone();
    let mut survey =
        Survey::take(&*target.source()?, &result.application, &main.call, takes_outside_ideas(options))
            .await
            .map_err(|error| afs_sql::place_in(sql, error))?;
    (survey.evidence.kinds, survey.evidence.fixed_values) =
        (options.kinds.clone(), options.only_these_values);
    result.database = survey.database.clone();
    result.table_digests = survey.table_digests.clone();
    let state = options.state.as_ref();
    survey.evidence.lessons =
        options.memory.recall(state, &result.database, &result.statement, &mut result.warnings).await;
    if options.show_prompt || !options.squad.is_empty() {
        survey.evidence.background =
            options.memory.background(state, &result.database, &result.statement, &mut result.warnings).await;
    }

    let muster = options.squad.muster(survey.evidence.engine);
    let field = Field::new(options, &muster.agents());
    #[cfg(feature = "postgres")]
    result.inconclusive.extend(stand_in.and_then(|it| it.obstacle_to(&survey.reach)).map(|why| why + "."));
    if options.estimate_only || !result.inconclusive.is_empty() {
        estimate(&mut result, &survey, field, options).await;
    } else {
        let measured = measure(&mut result, &mut survey, field, main, target, options, started).await;
        #[cfg(feature = "postgres")]
        let measured = measured.map_err(|error| match stand_in.and_then(|it| it.excuse(&error)) {
            Some(_) => error.context("on the snapshot's synthetic rows"),
            None => error,
        });
        measured?;
    }
    if options.show_prompt {
        result.prompts = options.squad.first_prompts(&survey.evidence);
        "No winner: the run only showed its prompts.".clone_into(&mut result.rationale);
        return Ok(result);
    }
    (result.model_use, result.prompts) = (muster.model_use(), muster.prompts());
    result.elapsed_ms = started.elapsed().as_secs_f64() * 1000.0;
    #[cfg(feature = "postgres")]
    stand_in.into_iter().for_each(|it| it.mark_optimization(&mut result));
    options.memory.record(state, &mut result).await;
    if let Some(state) = state {
        state.save(&mut result);
    }
    Ok(result)
}

/// Whether a proposal might name a table that the statement does not reach.
fn takes_outside_ideas(options: &OptimizeOptions) -> bool {
    !options.proposers.is_empty()
        || !options.squad.is_empty()
        || options.drafts.iter().any(|(_, d)| d.query.is_some() || !d.setup.is_empty())
}

async fn estimate(result: &mut Optimization, survey: &Survey, mut field: Field, options: &OptimizeOptions) {
    field.gather(&survey.evidence, options.time_budget).await;
    for trial in field.trials.iter_mut().filter(|trial| trial.status == TrialStatus::Untried) {
        trial.detail = Some("not measured".to_owned());
    }
    result.baseline.plan = survey.evidence.plan.clone();
    result.proposals = field.trials;
    result.warnings.extend(field.warnings);
    conclusion::ESTIMATED.clone_into(&mut result.rationale);
    result.inconclusive.push("Nothing was measured.".to_owned());
}

async fn measure(
    result: &mut Optimization,
    survey: &mut Survey,
    field: Field,
    main: Case,
    target: &Target,
    options: &OptimizeOptions,
    started: Instant,
) -> Result<()> {
    let call = main.call.clone();
    let neighbours = Neighbours::read(target, &result.statement, &survey.reach, options).await?;
    let statement = WorkloadStatement {
        application: result.application.clone(),
        reach: survey.reach.clone(),
        cases: vec![main],
        fidelity: None,
    };
    let mut request = ForkRequest::default();
    if survey.reach.complete && options.proposers.is_empty() {
        let theirs = tables_of_given_rewrites(&call, &result.application, target, options).await?;
        let own = survey.reach.tables.iter().chain(neighbours.tables()).cloned();
        request.tables = theirs.map(|theirs| Vec::from_iter(BTreeSet::from_iter(own.chain(theirs))));
    }
    (request.application, request.progress) = (result.application.clone(), options.progress.clone());
    request.calls = vec![call.clone()];
    let mut benches = open_benches(target, request, options.max_forks, &mut result.warnings).await?;
    let started = bounds::budget_start(started, options.time_budget);
    options.progress.enter(Phase::Baseline).step("Measuring the statement as it is");
    let measuring: Vec<_> =
        benches.iter_mut().map(|bench| Subject::measure_alone(bench, statement.clone())).collect();
    let subjects = try_join_all(measuring).await?;
    (result.baseline, result.fork) = (subjects[0].baseline.clone(), Some(benches[0].fork().clone()));
    result.warnings.extend(benches[0].fork().warnings.iter().cloned());
    result.warnings.extend(survey.differences(&result.baseline.plan));
    survey.evidence.plan = result.baseline.plan.clone();
    let session = benches[0].enter(&result.application, &subjects[0].base).await?;
    let ms = result.baseline.ms.unwrap_or_default();
    survey.evidence.inner =
        inner_statements(session, &call, ms, &survey.reach, &survey.evidence.catalog).await?;
    count_distinct(
        session,
        &mut survey.evidence,
        &mut Default::default(),
        options.time_budget.mul_f64(COUNTING),
    )
    .await?;
    result.inner = survey.evidence.inner.iter().map(Inner::shown).collect();
    let empty = empty_tables(benches[0].release().await?, &[(&survey.evidence, &survey.reach)]).await?;

    let runner = |(bench, subject)| Runner::new(bench, subject, &survey.evidence.catalog);
    let mut runners: Vec<_> = benches.iter_mut().zip(subjects).map(runner).collect();
    runners[0].neighbours = neighbours;
    let mut search = Search::new(field, options, &survey.evidence, started);
    let decision = search.run(&mut runners).await;
    options.progress.enter(Phase::CleaningUp).step("Deleting the fork");
    let neighbours = std::mem::take(&mut runners[0].neighbours);
    let lost: Vec<_> = runners.into_iter().flat_map(|runner| runner.lost).collect();
    for bench in benches {
        result.warnings.extend(bench.close().await.err().map(|error| left_behind(&error)));
    }
    let (decision, field) = (decision?, search.field);
    result.rationale = conclusion::rationale(&decision, &field, &survey.evidence);
    result.winner = field.winner(&decision).cloned();
    result.suggestions =
        worth_showing(&field.trials, result.winner.as_ref().and_then(|winner| winner.speedup).unwrap_or(1.0));
    let is_guessed = result.parameter_sets.first().is_some_and(|set| !set.guessed.is_empty());
    if let Some(winner) = result.winner.as_mut().filter(|_| is_guessed) {
        winner.proposal.warnings.push("It rests on parameter values that AFS guessed.".to_owned());
    }
    if result.winner.is_none() {
        let cut_off = result
            .baseline
            .timed_out
            .then(|| "The statement was cut off, so its time is unknown.".to_owned());
        result.inconclusive =
            empty.into_iter().chain(cut_off).chain(conclusion::open_questions(&field, &lost)).collect();
    }
    result.proposals = field.trials;
    result.warnings.extend(field.warnings.into_iter().chain(result.inconclusive.clone()));
    result.warnings.extend(result.winner.iter().flat_map(|winner| neighbours.warnings(winner)));
    Ok(())
}

/// `None` where the source cannot tell, as for a rewrite that reads what its own setup makes.
async fn tables_of_given_rewrites(
    call: &Call,
    application: &Application,
    target: &Target,
    options: &OptimizeOptions,
) -> Result<Option<Vec<TableName>>> {
    let mut tables = Vec::new();
    for (_, draft) in &options.drafts {
        let Some(query) = &draft.query else { continue };
        let mut rewrite = call.clone();
        rewrite.statement.sql.clone_from(query);
        let session = target.source()?.connect(application).await?;
        match session.reach(&rewrite).await {
            Ok(reach) if reach.complete => tables.extend(reach.tables),
            _ => return Ok(None),
        }
    }
    Ok(Some(tables))
}
