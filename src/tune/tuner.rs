//! The fork with a workload and its candidates on it, as the search's testbed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use afs_bench::{Bench, Built, Effort, Runs, or_nothing};
use afs_consensus::search::{Focus, KnownPlan, Model, Set, Testbed, Time, Variation};
use afs_core::units::{duration, milliseconds};
use afs_core::{
    Engine, Evidence, Index, InnerStatement, Outcome, ParameterSet, Phase, Plan, Proposal, QueryExecutor,
    Result, State, StatementKind, TableName, TunedStatement, WorkloadStatement, WritePrice, async_trait,
};
use afs_llm::Muster;
use afs_propose::SharedIndex;
use xxhash_rust::xxh3::xxh3_64;

use super::TuneOptions;
use super::pace::Pace;
use super::stored_columns::stores_columns;
use super::variants::{History, Variant};
use crate::parameters::OtherValues;
use crate::workload::{Admitted, Survey};

/// Planning is waited for this long, whatever the limit on running.
const PLANNING_LIMIT: Duration = Duration::from_secs(20);
const LEAST_BUILD_LIMIT: Duration = Duration::from_secs(60);
/// For a call that only has to come to no harm.
const GUARDING: Duration = Duration::from_millis(50);
/// A slower plan is run once, since a first run's extra work is a small part of it.
pub(super) const LOOK: Runs = Runs { most: 4, allowance_ms: 25.0, once_from_ms: 90.0 };
/// A look's limit is stretched and padded, since a first run may find the index on disk and its catalog unread.
const SLACK: (f64, f64) = (1.2, 25.0);
/// What a plan that fails counts as, such as one whose index refuses a row: this many times its limit.
const FAILURE: f64 = 10.0;
/// Each index that a foreign key's check can take makes the plan this much cheaper, since the checks take all.
const CHECK_DISCOUNT: f64 = 0.99;
/// A call whose plan is as it was is timed again only where its share of the time has room for this many runs.
const SPARE_RUNS: f64 = 20.0;

/// A route: a statement that has been measured as it is, or a variant of one, whose cases hold its text and settings.
#[derive(Clone)]
pub(super) struct Measured<'a> {
    pub admitted: &'a Admitted,
    pub statement: WorkloadStatement,
    /// For the first case. Its plan is the latest that was analysed.
    pub evidence: Evidence,
    /// The shape of that plan.
    pub analysed: u64,
    pub columns: BTreeSet<(TableName, String)>,
    pub plan_today: Plan,
    /// The indexes that its first plan scanned.
    pub indexes_today: BTreeSet<String>,
    pub is_bulk: bool,
    /// The server's time for planning its first case today.
    pub planning_ms: f64,
    /// Its inner statements as they run today.
    pub inner: Vec<InnerStatement>,
    pub price: Option<WritePrice>,
    /// What a variant is. Once the search is over, a statement has the one that is advised for it.
    pub variant: Option<Variant>,
    pub history: History,
    /// Its other values, once they are drawn.
    pub others: Option<OtherValues>,
    /// Its times on those, and the candidates that it could see then.
    pub other_sets: Vec<ParameterSet>,
    pub other_sets_under: Vec<usize>,
    /// What each of those calls has shown with each plan.
    pub passed: BTreeMap<u64, Option<ParameterSet>>,
    pub notes: Vec<String>,
}

impl Measured<'_> {
    /// Whether a foreign key's check, whose plan the server does not show, could use an index.
    pub fn serves_checks(&self, index: &Index) -> bool {
        let Evidence { catalog, statement, .. } = &self.evidence;
        let keys = catalog.table(&index.table).into_iter().flat_map(|table| &table.foreign_keys);
        keys.filter(|key| index.keys[0].column.as_ref().is_some_and(|first| key.columns.contains(first)))
            .filter(|key| index.predicate.is_none() && self.statement.reach.written.contains(&key.references))
            .any(|key| match statement.kind {
                StatementKind::Insert | StatementKind::Select => false,
                StatementKind::Update => afs_sql::updated_columns(&statement.sql)
                    .iter()
                    .any(|it| key.referenced_columns.contains(it)),
                _ => true,
            })
    }
}

/// An index that was built on the fork.
pub(super) struct BuiltIndex {
    pub index: Index,
    /// With the extension that it needs, and its hazards.
    pub proposal: Proposal,
    pub built: Built,
}

pub(super) struct Tuner<'a> {
    pub bench: Bench,
    /// Further forks, for [jobs](super::forks::Job).
    pub helpers: Vec<Bench>,
    pub muster: &'a Muster,
    pub pace: Pace,
    pub survey: &'a Survey,
    pub options: &'a TuneOptions,
    /// When the time budget began.
    pub started: Instant,
    /// As in the search's model.
    pub statements: Vec<Measured<'a>>,
    pub skipped: Vec<TunedStatement>,
    pub candidates: Vec<BuiltIndex>,
    /// The designs that are yet to be built, the most promising last.
    pub offers: Vec<SharedIndex>,
    /// Those that have been built, or passed over.
    pub tried: Vec<Index>,
    /// How many designs HypoPG was asked about.
    pub screened: usize,
    /// The statistics, maintenance and definitions that are in place, each with its statements.
    pub lasting: Vec<(Proposal, Built, Vec<usize>)>,
    /// What was to be tried, and ran out of time.
    pub lost: BTreeSet<String>,
    /// The statements that had a variant which there was no time to check.
    pub unchecked_variants: Set,
    /// The candidates that the user gave, each with its proposal's name.
    pub given_indexes: BTreeMap<usize, String>,
    pub variants_timed: usize,
    /// On synthetic rows, each route's plans under no candidate.
    pub bare_plans: BTreeMap<usize, Vec<Plan>>,
    /// The run on the blackboard that gave the search its start.
    pub started_from: Option<String>,
    pub warnings: BTreeSet<String>,
}

impl Tuner<'_> {
    pub fn is_postgres(&self) -> bool {
        self.survey.database.engine == Engine::PostgreSql
    }

    pub fn is_past(&self, moment_ms: f64) -> bool {
        self.now_ms() >= moment_ms || self.is_stopped()
    }

    pub fn left(&self, moment_ms: f64) -> Duration {
        duration(moment_ms - self.now_ms())
    }

    /// The time limit on building an index that a rewrite or an outsider has asked for.
    pub fn build_limit(&self) -> Duration {
        (self.options.time_budget / 4).max(LEAST_BUILD_LIMIT)
    }

    /// A statement's session, in which it sees none of `hidden`.
    pub async fn enter<'b>(
        bench: &'b mut Bench,
        of: &Measured<'_>,
        hidden: &Set,
    ) -> Result<&'b dyn QueryExecutor> {
        bench.enter(&of.statement.application, &State::hiding(hidden.clone())).await
    }

    /// Keeps a route's [`bare_plans`](Self::bare_plans) in step with its cases.
    async fn plan_bare(&mut self, at: usize) -> Result<()> {
        let measured = &self.statements[at];
        let is_known =
            self.bare_plans.get(&at).is_some_and(|all| all.len() == measured.statement.cases.len());
        if self.bench.fork().synthetic.is_some() && !is_known {
            let session =
                Self::enter(&mut self.bench, measured, &(0..self.candidates.len()).collect()).await?;
            self.bare_plans.insert(at, explain_cases(session, measured).await?);
        }
        Ok(())
    }
}

async fn explain_cases(session: &dyn QueryExecutor, of: &Measured<'_>) -> Result<Vec<Plan>> {
    let mut plans = Vec::new();
    for call in of.statement.cases.iter().map(|case| &case.call) {
        plans.push(session.explain(&call.clone().with_timeout(call.timeout.max(PLANNING_LIMIT))).await?);
    }
    Ok(plans)
}

#[async_trait]
impl Testbed for Tuner<'_> {
    fn now_ms(&self) -> f64 {
        milliseconds(self.started.elapsed())
    }

    fn is_stopped(&self) -> bool {
        self.options.stop.is_requested()
    }

    fn step(&self, message: String) {
        self.options.progress.enter(Phase::Measuring).step(message);
    }

    async fn plan(&mut self, at: usize, visible: &[usize], hidden: &Set) -> Result<Vec<KnownPlan>> {
        self.plan_bare(at).await?;
        let (measured, mut plans) = (&self.statements[at], Vec::new());
        let session = Self::enter(&mut self.bench, measured, hidden).await?;
        let unseen: Vec<_> =
            visible.iter().filter(|it| measured.serves_checks(&self.candidates[**it].index)).collect();
        let settings = measured.variant.iter().flat_map(|it| &it.trial.proposal.settings);
        let beyond = settings.filter(|(name, _)| afs_sql::acts_beyond_the_plan(name));
        let beyond = beyond.fold(0, |digest, setting| digest ^ xxh3_64(format!("{setting:?}").as_bytes()));
        let mut inner = Vec::new();
        for call in measured.evidence.inner.iter().map(|inner| &inner.call) {
            inner.push(session.explain(&call.clone().with_timeout(PLANNING_LIMIT)).await?);
        }
        for (case, plan) in explain_cases(session, measured).await?.into_iter().enumerate() {
            // Synthetic rows cannot show which way the real ones tip a tie, so it earns a candidate nothing.
            let bare = self.bare_plans.get(&at).map(|all| &all[case]);
            let plan = bare.filter(|bare| bare.ties_with(&plan)).unwrap_or(&plan);
            let is_used = |it: &&usize| {
                unseen.contains(it)
                    || inner.iter().chain([plan]).any(|plan| self.candidates[**it].index.is_used_by(plan))
            };
            let known = KnownPlan::new(plan, visible.iter().filter(is_used).copied().collect());
            let mut known = inner.iter().fold(known, KnownPlan::around).under_settings(beyond);
            known.cost *= CHECK_DISCOUNT.powi(unseen.len() as i32);
            plans.push(known);
        }
        Ok(plans)
    }

    async fn time(
        &mut self,
        at: usize,
        case: usize,
        hidden: &Set,
        limit_ms: f64,
        planning_ms: f64,
    ) -> Result<Time> {
        let session = Self::enter(&mut self.bench, &self.statements[at], hidden).await?;
        let (call, limit_ms) =
            (&self.statements[at].statement.cases[case].call, limit_ms * SLACK.0 + SLACK.1);
        let by_the_clock =
            duration((limit_ms + planning_ms) * self.pace.slowness(session).await?).min(call.timeout);
        let hurried = call.clone().with_timeout(by_the_clock);
        let look = match planning_ms > 0.0 {
            true => self.pace.look_past_planning(session, &hurried, planning_ms).await,
            false => self.pace.look(session, &hurried, LOOK).await.map(|(_, time)| time),
        };
        Ok(match or_nothing(look)? {
            Some(Time::AtLeast(_)) => Time::AtLeast(limit_ms.min(milliseconds(call.timeout))),
            Some(time) => time,
            None => Time::AtLeast(FAILURE * limit_ms),
        })
    }

    async fn design(&mut self, focus: Vec<Focus>, allowance_ms: f64, limit_ms: f64) -> Result<()> {
        self.design_indexes(focus, allowance_ms, duration(limit_ms)).await
    }

    async fn build_next(&mut self, model: &mut Model, limit_ms: f64) -> Result<bool> {
        while let Some(offer) = self.offers.pop() {
            self.tried.push(offer.index);
            let evidence = &self.statements[offer.statement].evidence;
            if let Ok(proposal) = afs_sql::gate(&offer.draft, &evidence.statement, &evidence.catalog) {
                self.step(format!("Building candidate {}", self.candidates.len() + 1));
                return self.build(model, proposal, duration(limit_ms)).await.map(|_| true);
            }
        }
        Ok(false)
    }

    async fn build_safer_forms(&mut self, model: &mut Model, candidate: usize) -> Result<Vec<usize>> {
        let BuiltIndex { index, built, .. } = &self.candidates[candidate];
        self.build_forms_of(model, &index.clone(), built.ms).await
    }

    async fn vary(
        &mut self,
        model: &mut Model,
        due: Vec<Variation>,
        until: f64,
    ) -> Result<Vec<(usize, Set)>> {
        self.visit_all(model, &due, until).await
    }

    async fn try_on_other_values(&mut self, model: &mut Model, variants: &[usize], until: f64) -> Result<()> {
        for batch in variants.chunks(self.fork_count()) {
            if !self.is_past(until) {
                self.step(format!(
                    "Trying a rewrite or setting for {} with other values",
                    model.statements[batch[0]].id
                ));
                self.vet(model, batch, None).await?;
            }
        }
        Ok(())
    }

    async fn guard(&mut self, at: usize, case: usize, hidden: [&Set; 2]) -> Result<Outcome> {
        self.compare(at, case, hidden, Effort::guard(GUARDING), 0.0).await
    }

    async fn discard(&mut self, candidates: &[usize]) -> Result<()> {
        self.bench.discard(candidates).await
    }

    async fn measure(
        &mut self,
        at: usize,
        case: usize,
        hidden: [&Set; 2],
        allowance_ms: f64,
    ) -> Result<Outcome> {
        self.compare(at, case, hidden, Effort::assess(duration(allowance_ms)), allowance_ms).await
    }
}

impl Tuner<'_> {
    async fn compare(
        &mut self,
        at: usize,
        case: usize,
        hidden: [&Set; 2],
        mut effort: Effort,
        allowance_ms: f64,
    ) -> Result<Outcome> {
        let is_touched = hidden[0] != hidden[1]
            || self.lasting.iter().any(|(kept, _, served)| {
                served.contains(&at) || stores_columns(kept) && self.touched_by(kept).contains(&at)
            });
        let is_write = self.statements[at].changes_rows();
        if case == 0 && is_write && self.is_postgres() {
            self.price_write(at, hidden).await?;
        }
        let statement = &self.statements[at].statement;
        let case = &statement.cases[case];
        match &case.baseline {
            Some(_) if !is_touched => return Ok(Outcome::SamePlan),
            Some((_, samples)) if !is_write && SPARE_RUNS * (samples.ms[0] + 1.0) > allowance_ms => {
                effort = effort.skipping_same_plan()
            }
            _ => {}
        }
        let states = hidden.map(|hidden| State::hiding(hidden.clone()));
        self.bench.compare(statement, case, states.each_ref(), &effort).await
    }
}
