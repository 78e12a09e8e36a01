//! The one fork on which attempts are tried again.

use std::time::Duration;

use afs_bench::{Bench, Effort};
use afs_core::units::{self, duration, milliseconds};
use afs_core::{
    Call, Case, Catalog, Draft, Error, ErrorKind, ForkRequest, Measurement, Result, Trial, TrialStatus,
    WorkloadStatement,
};
use afs_verify::DataOutcome;

use super::ReplayOptions;
use crate::optimize::{Runner, Step, Subject};
use crate::{Target, request};

const CONFIRMING: Duration = Duration::from_millis(1500);
/// To have its answer checked, a rewrite may take this many times as long as the original, and at least `PATIENCE`.
const SLOWEST: f64 = 10.0;
const PATIENCE: Duration = Duration::from_secs(2);

/// An original, with what its attempts need to know.
pub(super) struct Query {
    statement: WorkloadStatement,
    catalog: Catalog,
}

impl Query {
    pub(super) async fn read(sql: &str, target: &Target, options: &ReplayOptions) -> Result<Self> {
        let (source, timeout) = (target.source()?, options.call_timeout());
        let (statement, application) =
            request::read(sql, target, &options.application, &[], &mut Vec::new()).await?;
        let call = Call::new(statement, timeout);
        let main = request::main_case(&*source, &application, call.clone())
            .await?
            .unwrap_or(Case::new(call, "given"));
        let session = source.connect(&application).await?;
        let reach = session.reach(&main.call).await?;
        let catalog = session.catalog(reach.complete.then_some(reach.tables.as_slice())).await?;
        Ok(Self {
            statement: WorkloadStatement { application, reach, cases: vec![main], fidelity: None },
            catalog,
        })
    }
}

pub(super) struct Replayer<'a> {
    pub(super) target: &'a Target,
    pub(super) options: &'a ReplayOptions,
    /// It is taken out while in use, so that work which fails or is dropped halfway takes its fork along.
    pub(super) bench: Option<(Bench, Subject)>,
    /// Why no fork was allowed. That ends the replay, where an original that fails is passed over.
    pub(super) refusal: Option<Error>,
}

impl Replayer<'_> {
    /// Measures the original, on a new fork if there is none.
    pub(super) async fn turn_to(&mut self, query: &Query) -> Result<()> {
        let mut bench = match self.bench.take() {
            Some((bench, _)) => bench,
            None => {
                let mut request = ForkRequest::default();
                (request.application, request.progress) =
                    (query.statement.application.clone(), self.options.progress.clone());
                Bench::open(self.target.forks()?, request).await.map_err(|error| match error.kind() {
                    ErrorKind::Refused => self.refusal.insert(error).clone().with_kind(ErrorKind::Fork),
                    ErrorKind::Unsupported => error.with_kind(ErrorKind::Fork),
                    _ => error,
                })?
            }
        };
        bench.build_limit = self.options.time_limit;
        let subject = Subject::measure_alone(&mut bench, query.statement.clone()).await?;
        self.bench = Some((bench, subject));
        Ok(())
    }

    /// Times an attempt and checks its answer. An error says that nothing was learned about it.
    pub(super) async fn try_again(&mut self, query: &Query, draft: &Draft) -> Result<(Trial, DataOutcome)> {
        let proposal = afs_sql::gate(draft, &query.statement.cases[0].call.statement, &query.catalog)?;
        if self.bench.is_none() {
            self.turn_to(query).await?;
        }
        let (mut bench, subject) =
            self.bench.take().ok_or_else(|| Error::new(ErrorKind::Fork, "the fork is gone"))?;
        let (mut trial, limit) = (Trial::new(proposal, 0), self.options.time_limit);
        let runner = Runner::new(&mut bench, subject.clone(), &query.catalog);
        let data =
            tokio::time::timeout(limit, Box::pin(self.run(runner, &mut trial))).await.map_err(|_| {
                let limit = units::time(milliseconds(limit));
                Error::new(ErrorKind::Timeout, format!("it ran past the time limit of {limit}"))
            })??;
        self.bench = Some((bench, subject));
        Ok((trial, data))
    }

    async fn run(&self, mut runner: Runner<'_>, trial: &mut Trial) -> Result<DataOutcome> {
        runner.take(trial, Step::Screen(Effort::SCREEN, false)).await?;
        // A loser's screening figure is enough, but a gain has to stand on fresh samples.
        if trial.status == TrialStatus::Measured
            && trial.measurement.as_ref().is_some_and(Measurement::is_promising)
        {
            runner.take(trial, Step::Confirm(CONFIRMING)).await?;
        }
        if trial.status != TrialStatus::Measured {
            return Ok(DataOutcome::NotRun);
        }
        let mut calls = runner.calls(&trial.proposal);
        let slowest = duration(runner.subject.baseline.ms.unwrap_or(0.0) * SLOWEST);
        calls[1].timeout = calls[1].timeout.min(slowest.max(PATIENCE));
        let finding = runner.verify(&trial.proposal, calls, self.options.search_budget).await?;
        (trial.verdict, trial.verdict_reason) = (Some(finding.verdict), Some(finding.reason));
        Ok(finding.data.outcome)
    }
}
