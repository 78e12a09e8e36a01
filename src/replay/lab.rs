//! The one fork on which attempts are tried again.

use std::time::Duration;

use afs_bench::{Bench, is_promising, refresh_statements};
use afs_core::{
    Application, Call, Catalog, Draft, Error, ErrorKind, ForkRequest, Kind, Reach, Result, Trial, TrialStatus,
};
use afs_sql::Mode;
use afs_verify::{Check, DataOutcome};

use super::ReplayOptions;
use crate::{Target, request};

const CONFIRMING: Duration = Duration::from_millis(1500);
/// To have its answer checked, a rewrite may take this many times as long as the original, and at least `PATIENCE`.
const SLOWEST: f64 = 10.0;
const PATIENCE: Duration = Duration::from_secs(2);

/// An original, with what its attempts need to know.
pub(super) struct Subject {
    call: Call,
    application: Application,
    reach: Reach,
    catalog: Catalog,
}

impl Subject {
    pub(super) async fn read(sql: &str, target: &Target, options: &ReplayOptions) -> Result<Self> {
        let (source, timeout) = (target.source()?, options.call_timeout());
        let (statement, application) = request::read(sql, &options.application, &[])?;
        let drawn = request::variants(&*source, &application, &statement, timeout).await?.into_iter().next();
        let call = Call::new(drawn.map_or(statement, |main| main.call.statement), timeout);
        let session = source.connect(&application).await?;
        let reach = session.reach(&call).await?;
        let catalog = session.catalog(reach.complete.then_some(reach.tables.as_slice())).await?;
        Ok(Self { call, application, reach, catalog })
    }
}

pub(super) struct Lab<'a> {
    pub(super) target: &'a Target,
    pub(super) options: &'a ReplayOptions,
    /// It is taken out while in use, so that work which fails or is dropped halfway takes its fork along.
    pub(super) bench: Option<Bench>,
    /// Why no fork was allowed. That ends the replay, where an original that fails is passed over.
    pub(super) refusal: Option<Error>,
}

impl Lab<'_> {
    /// Measures the original, on a new fork if there is none.
    pub(super) async fn turn_to(&mut self, subject: &Subject) -> Result<()> {
        let (call, hides_plans) = (subject.call.clone(), subject.reach.hides_plans);
        self.bench = Some(match self.bench.take() {
            Some(mut bench) => {
                bench.turn_to(call, &subject.application, hides_plans).await.map(|()| bench)?
            }
            None => {
                let mut request = ForkRequest::default();
                (request.application, request.progress) =
                    (subject.application.clone(), self.options.progress.clone());
                let opened = Bench::open(self.target.forks()?, request, call, hides_plans).await;
                opened.map_err(|error| match error.kind() {
                    ErrorKind::Refused => self.refusal.insert(error).clone().with_kind(ErrorKind::Fork),
                    ErrorKind::Unsupported => error.with_kind(ErrorKind::Fork),
                    _ => error,
                })?
            }
        });
        Ok(())
    }

    /// Times an attempt and checks its answer. An error says that nothing was learned about it.
    pub(super) async fn try_again(
        &mut self,
        subject: &Subject,
        draft: &Draft,
    ) -> Result<(Trial, DataOutcome)> {
        let proposal = afs_sql::gate(draft, &subject.call.statement, &subject.catalog)?;
        if self.bench.is_none() {
            self.turn_to(subject).await?;
        }
        let mut bench = self.bench.take().ok_or_else(|| Error::new(ErrorKind::Fork, "the fork is gone"))?;
        let (mut trial, limit) = (Trial::new(proposal, 0), self.options.time_limit);
        let trying = tokio::time::timeout(limit, Box::pin(self.run(&mut bench, subject, &mut trial)));
        let data = trying.await.map_err(|_| {
            let limit = afs_core::units::time(afs_bench::milliseconds(limit));
            Error::new(ErrorKind::Timeout, format!("it ran past the time limit of {limit}"))
        })??;
        self.bench = Some(bench);
        Ok((trial, data))
    }

    async fn run(&self, bench: &mut Bench, subject: &Subject, trial: &mut Trial) -> Result<DataOutcome> {
        let limit = self.options.time_limit;
        bench.screen(trial, limit, false).await?;
        // A loser's screening figure is enough, but a gain has to stand on fresh samples.
        if trial.status == TrialStatus::Measured && trial.measurement.as_ref().is_some_and(is_promising) {
            bench.confirm(trial, limit, CONFIRMING).await?;
        }
        if trial.status != TrialStatus::Measured {
            return Ok(DataOutcome::NotRun);
        }
        let proposal = &trial.proposal;
        let (original, mut candidate) = bench.calls(proposal);
        let slowest = Duration::from_secs_f64(bench.baseline().ms.unwrap_or(0.0) * SLOWEST / 1e3);
        candidate.timeout = candidate.timeout.min(slowest.max(PATIENCE));
        let check = Check::new(original, candidate, &subject.catalog, &subject.reach)
            .setup(afs_sql::script(&proposal.changes, Mode::Transaction).setup)
            .refresh(refresh_statements(&proposal.changes))
            .heavy(proposal.kinds().into_iter().any(Kind::is_heavy))
            .search_budget(self.options.search_budget / if trial.gain().is_some() { 1 } else { 4 });
        let finding = afs_verify::check(bench.clean_session().await?, &check).await?;
        (trial.verdict, trial.verdict_reason) = (Some(finding.verdict), Some(finding.reason));
        Ok(finding.data.outcome)
    }
}
