//! The steps of a run, and how they share its time.

use std::collections::BTreeSet;
use std::time::Instant;

use afs_consensus::search::{Ending, Model, Search, Stage, Testbed};
use afs_core::units::milliseconds;
use afs_core::{ForkRequest, Kind, Result, Tuning};
use afs_llm::Muster;

use super::drops::Drops;
use super::lasting::LASTING;
use super::pace::Pace;
use super::tuner::Tuner;
use super::{TuneOptions, drop_trials};
use crate::empty_tables::empty_tables;
use crate::forks::{left_behind, open_benches};
use crate::memory::Recalled;
use crate::workload::{Survey, naming};
use crate::{Target, bounds};

// The shares of the time budget.
/// Baselines' time limits are cut from the first share, and no more are taken on after the second, or in
/// any case past the third.
const BASELINES: (f64, f64, f64) = (0.3, 0.35, 0.88);
/// For trying the chosen set on other values.
const OTHER_VALUES: f64 = 0.06;
/// For deleting the fork.
const CLOSING: f64 = 0.03;

// The shares of what is left at each point.
/// For taking up an earlier run's advice.
const RESUMING: f64 = 0.5;
/// For the last check, of the writes, of what each index earns and of what that changes.
const WRITES: f64 = 0.04;
/// With ideas from outside, the search gets the first share before they are asked for, and they get the second.
const OUTSIDERS: (f64, f64) = (0.5, 0.3);
/// Where time is short, this much of the variants' time comes before the check of the set.
const LEADERS: f64 = 0.7;
/// The variants that are found last leave this much for their checks.
const VETTING: f64 = 0.45;

impl TuneOptions {
    fn varies(&self) -> bool {
        [Kind::QueryRewrite, Kind::Settings, Kind::StoredColumn].iter().any(|it| self.kinds.contains(it))
    }
}

impl<'a> Tuner<'a> {
    pub async fn open(
        survey: &'a Survey,
        target: &Target,
        options: &'a TuneOptions,
        muster: &'a Muster,
        started: Instant,
    ) -> Result<Self> {
        let (mut request, admitted) = (ForkRequest::default(), || survey.admitted.iter());
        let tables: BTreeSet<_> = admitted().flat_map(|it| it.reach.tables.clone()).collect();
        // A rewrite from outside may read any table.
        let is_closed =
            options.proposers.is_empty() && options.given.iter().all(|it| it.draft.query.is_none());
        request.tables =
            (is_closed && admitted().all(|it| it.reach.complete)).then(|| tables.into_iter().collect());
        request.application.role = admitted().find_map(|it| it.entry.application.role.clone());
        (request.calls, request.progress) =
            (admitted().map(|it| it.call.clone()).collect(), options.progress.clone());
        let mut warnings = Vec::new();
        let forks = if options.varies() || options.has_outsiders() { options.max_forks } else { 1 };
        let mut helpers = open_benches(target, request, forks, &mut warnings).await?;
        let (bench, started) = (helpers.remove(0), bounds::budget_start(started, options.time_budget));
        let (pace, statements, skipped, candidates, offers, tried, screened, lasting, lost) =
            Default::default();
        let (unchecked_variants, given_indexes, variants_timed, started_from, bare_plans) =
            Default::default();
        Ok(Self {
            bench,
            helpers,
            muster,
            pace,
            survey,
            options,
            started,
            statements,
            skipped,
            candidates,
            offers,
            tried,
            screened,
            lasting,
            lost,
            unchecked_variants,
            given_indexes,
            variants_timed,
            bare_plans,
            started_from,
            warnings: warnings.into_iter().collect(),
        })
    }

    /// Deletes the forks, and returns a warning for each that stays.
    pub async fn close(self) -> Vec<String> {
        let mut warnings = Vec::new();
        for bench in self.helpers.into_iter().chain([self.bench]) {
            warnings.extend(bench.close().await.err().map(|error| left_behind(&error)));
        }
        warnings
    }

    /// Searches, and writes what it found. Returns false where the fork was spoiled.
    pub async fn run(
        &mut self,
        with_lasting: bool,
        earlier: &Recalled,
        drops: Option<&mut Drops<'_>>,
        result: &mut Tuning,
    ) -> Result<bool> {
        let (kinds, budget_ms) = (&self.options.kinds, milliseconds(self.options.time_budget));
        let (objective, storage_budget, data_bytes) =
            (result.objective, result.storage_budget_bytes, self.survey.data_bytes());
        let model = &mut Model { objective, storage_budget, data_bytes, budget_ms, ..Model::default() };
        let (deadline, from_now) =
            (budget_ms * (1.0 - CLOSING - drop_trials::share(self.options)), |at: &Self, share: f64| {
                at.now_ms() + share * budget_ms
            });
        self.take_baselines(
            model,
            from_now(self, BASELINES.0),
            [from_now(self, BASELINES.1), BASELINES.2 * budget_ms],
        )
        .await?;
        // With nothing to follow, they share all the time.
        let is_alone = kinds.iter().all(|kind| LASTING.iter().any(|(own, _)| own == kind));
        for (kind, share) in LASTING.into_iter().filter(|(kind, _)| with_lasting && kinds.contains(kind)) {
            let share = if is_alone { 0.5 / kinds.len() as f64 } else { share };
            if !self.try_lasting(model, kind, from_now(self, share)).await? {
                return Ok(false);
            }
        }
        self.resume(model, earlier, self.by_share(RESUMING, deadline)).await?;
        let ending = self.search(model, deadline).await?;
        self.hand_variants_over(model);
        // A setting could rest on an index that is then dropped.
        if self.is_postgres() && kinds.contains(&Kind::Settings) && drops.is_none() {
            result.shared_settings = self.share_settings(model, deadline).await?;
        }
        self.prolong_baselines(model, deadline).await?;
        if let Some(drops) = drops {
            self.try_drops(model, drops, deadline).await?;
        }
        self.lost.extend(self.unchecked_values(model));
        let ending = if self.lost.is_empty() { ending } else { Ending::TimeBudget };
        let round_trip_ms = Pace::round_trip_ms(self.bench.release().await?).await?;
        self.report(model, if self.is_stopped() { Ending::Stopped } else { ending }, round_trip_ms, result);
        if self.is_postgres() {
            self.batch_lookups(model, result).await?;
        }
        if result.has_advice() {
            result.warnings.extend(self.lost.iter().cloned());
        } else {
            let statements: Vec<_> =
                self.statements.iter().map(|it| (&it.evidence, &it.statement.reach)).collect();
            let empty = empty_tables(self.bench.release().await?, &statements).await?;
            result.inconclusive = empty.into_iter().chain(self.lost.iter().cloned()).collect();
        }
        let runs = self.runs(model, result);
        self.options.memory.record_tuning(self.options.state.as_ref(), &runs, result).await;
        Ok(true)
    }

    /// The moment by which this share of the time up to `end` has gone.
    fn by_share(&self, share: f64, end: f64) -> f64 {
        self.now_ms() + share * milliseconds(self.left(end))
    }

    /// Leaves a chosen set and variants that have passed every check.
    async fn search(&mut self, model: &mut Model, deadline: f64) -> Result<Ending> {
        let (kinds, until) = (&self.options.kinds, self.by_share(1.0 - WRITES, deadline));
        let for_others = if self.options.only_these_values { 0.0 } else { OTHER_VALUES * model.budget_ms };
        let designs = kinds.iter().any(|kind| kind.is_index()) && !self.statements.is_empty();
        if self.options.has_outsiders() {
            let halfway = self.by_share(OUTSIDERS.0, until);
            if designs {
                Search::new(model, self).improve(halfway).await?;
            }
            self.try_outside_ideas(model, self.by_share(OUTSIDERS.1, until)).await?;
        }
        let ending = match designs || !model.candidates.is_empty() {
            true => Search::new(model, self).improve(until - 2.0 * for_others).await?,
            false => Ending::Converged,
        };
        // Harm that is found last can only be met by taking out indexes that many statements share. So where time is
        // short, other values come before the check, and later looks at them leave time for a repair.
        let for_repair = if ending == Ending::TimeBudget { for_others } else { 0.0 };
        if ending == Ending::TimeBudget {
            self.try_other_values(model, self.now_ms() + 2.0 * for_others).await?;
        }
        let for_variants =
            Search::new(model, self).vetting_ms().await?.min(milliseconds(self.left(until)) / 2.0);
        let began = self.now_ms();
        if ending == Ending::TimeBudget {
            self.check_leading_variants(model, began + LEADERS * for_variants).await?;
        }
        let checked_by = until - (for_variants - (self.now_ms() - began)).max(0.0);
        Search::new(model, self).check(false, checked_by - for_others + for_repair).await?;
        let checked_by = checked_by.max(self.now_ms() + for_others / 2.0).min(deadline);
        if self.try_other_values(model, checked_by - for_repair).await? {
            Search::new(model, self).check(false, checked_by).await?;
        }
        if self.options.varies() {
            let for_variants = Search::new(model, self).vetting_ms().await?;
            let varied_by = self.by_share(1.0 - VETTING, until - for_variants);
            Search::new(model, self).vary(Stage::Last, varied_by).await?;
            Search::new(model, self).check(false, until).await?;
            let mut unvisited = Search::new(model, self).variations(Stage::Last).await?;
            unvisited.retain(|(weight, it)| {
                model.is_worth_varying(*weight, it) && model.statements[it.statement].varied.is_empty()
            });
            let ids = Vec::from_iter(unvisited.iter().map(|(_, it)| &model.statements[it.statement].id));
            self.lost.extend(naming(&ids, "There was no time to try rewrites and settings for"));
        }
        loop {
            self.settle_variants(model, deadline).await?;
            let before = model.chosen.clone();
            Search::new(model, self).check(true, deadline).await?;
            if model.chosen == before && !self.try_other_values(model, deadline - for_repair).await? {
                break;
            }
        }
        let is_left = |at: &&usize| model.variants(**at).next().is_none();
        let ids = Vec::from_iter(
            self.unchecked_variants.iter().filter(is_left).map(|at| &model.statements[*at].id),
        );
        self.lost
            .extend(naming(&ids, "There was no time to check the rewrites or settings that were found for"));
        Ok(ending)
    }
}
