//! The search for values that reproduce a record.
//!
//! Keys change from call to call, so each choice of [habits](super::habits) is tried on several rows, and the record
//! is held against a mixture of those calls. Habits are settled one at a time.

use std::time::{Duration, Instant};

use afs_bench::{Arm, or_nothing};
use afs_core::units::{duration, milliseconds};
use afs_core::{Call, Case, Catalog, Fidelity, Footprint, QueryExecutor, Result};

use super::Form;
use super::fidelity::{fidelity, gaps, weigh};
use super::habits::{Habit, habits, moment};
use super::pool::Pool;
use super::values::{self, Attempt, Pick, Values};
use super::{BULK_ROWS, is_bulk};

/// The rows that each choice is tried on, with the share of the calls that each is expected to have.
const DRAWS: [(Pick, f64); 8] = [
    (Pick::Any, 0.16),
    (Pick::Common, 0.08),
    (Pick::Even, 0.14),
    (Pick::Any, 0.16),
    (Pick::Even, 0.14),
    (Pick::Any, 0.16),
    (Pick::Even, 0.14),
    (Pick::Unmatched, 0.02),
];
const OBSERVED_SHARE: f64 = 0.2;
const PASSES: usize = 2;
/// A fit this near is not improved on, and a choice that comes this near to the best may as well be the real one.
const CLOSE: f64 = 0.15;
/// How many calls are kept of the best choice, and how many other choices beside it.
const KEPT: (usize, usize) = (4, 3);
/// Fewer are kept of a statement that takes over this long to plan, since the search plans each again and again.
const SLOW_TO_PLAN: (f64, (usize, usize)) = (3.0, (2, 1));
/// Another choice is kept only where the planner expects this many times more or fewer rows of its scans.
const UNLIKE: f64 = 1.5;
/// Among those, a time that is off by this much, as a logarithm, makes a choice about half as likely; none is less
/// likely than this beside the likeliest.
const LIKELIHOOD: (f64, f64) = (0.35, 0.05);
/// A call is cut off at this many times the recorded mean, or after this long if that is more.
const PATIENCE: (f64, Duration) = (30.0, Duration::from_millis(500));
/// A first run reads the catalog, and those pages would count. In a slower one they are few beside the rest.
const WARM_UP_BELOW_MS: f64 = 50.0;

/// What the source shows of a statement's calls.
pub(crate) struct Record<'a> {
    pub mean: Footprint,
    /// The values of calls that were seen.
    pub observed: &'a [Values],
}

/// Calls with their shares, and how far their mean is from the record.
#[derive(Clone)]
struct Mixture {
    cases: Vec<Case>,
    calls: Vec<(f64, Footprint)>,
    misfit: f64,
}

struct Fit<'a> {
    form: &'a Form,
    session: &'a dyn QueryExecutor,
    pool: &'a Pool<'a>,
    record: &'a Record<'a>,
    habits: Vec<Habit>,
    until: Instant,
    /// Every call that was tried; with nothing where it failed or was cut off.
    tried: Vec<(Call, Option<Footprint>)>,
}

impl Form {
    /// Calls whose mean is like the record's, with those of other choices that fit as well. They run, so this is for a
    /// fork. `None` where none of them would.
    pub async fn fit(
        &self,
        session: &dyn QueryExecutor,
        catalog: &Catalog,
        record: &Record<'_>,
        allowance: Duration,
    ) -> Result<Option<(Vec<Case>, Fidelity)>> {
        let mut pool = Pool::sample(self, session, catalog, None).await?;
        pool.add_even_keys(self, session).await?;
        let now = session
            .query("SELECT to_char(localtimestamp, 'YYYY-MM-DD HH24:MI:SS')", self.call.timeout)
            .await?;
        let now = now.concat().pop().flatten().and_then(|now| moment(&now));
        let habits = habits(self, &pool, record.mean.rows, now, record.observed);
        let until = Instant::now() + allowance;
        Fit { form: self, session, pool: &pool, record, habits, until, tried: Vec::new() }.run().await
    }
}

impl Fit<'_> {
    async fn run(mut self) -> Result<Option<(Vec<Case>, Fidelity)>> {
        let (mut chosen, started) = (vec![0; self.habits.len()], Instant::now());
        self.mixture(&chosen, 1).await?;
        let choices: usize = self.habits.iter().map(|habit| habit.choices.len() - 1).sum();
        let call_ms = self.record.mean.ms.unwrap_or(0.0).max(milliseconds(started.elapsed()) / 4.0);
        let affordable = milliseconds(self.until.saturating_duration_since(Instant::now())) / call_ms;
        let draws = ((affordable / (choices + 2) as f64) as usize).clamp(1, DRAWS.len());
        let (mut best, mut rivals) = (self.mixture(&chosen, draws).await?.misfit, Vec::new());
        for _ in 0..PASSES {
            let before = chosen.clone();
            rivals.clear();
            for at in 0..self.habits.len() {
                for choice in 0..self.habits[at].choices.len() {
                    let mut other = chosen.clone();
                    other[at] = choice;
                    if other != chosen && (best > CLOSE || self.habits[at].is_telling) {
                        let misfit = self.mixture(&other, draws).await?.misfit;
                        if misfit < best {
                            (best, other[at], chosen[at]) = (misfit, chosen[at], choice);
                        }
                        rivals.push((at, other[at]));
                    }
                }
            }
            if chosen == before {
                break;
            }
        }
        let mut mixtures = Vec::new();
        for (at, habit) in self.habits.clone().iter().enumerate().filter(|(_, habit)| habit.is_telling) {
            let mut choices =
                Vec::from_iter(rivals.iter().filter(|it| it.0 == at && it.1 != chosen[at]).map(|it| it.1));
            choices.retain(|choice| habit.choices[*choice].is_one_value());
            choices.sort_unstable();
            // Of a state's values the rarest is the likeliest to be looked for, and the hardest to serve.
            if habit.is_state {
                choices.reverse();
            }
            let mut rank = 0;
            for choice in choices {
                let mut other = chosen.clone();
                other[at] = choice;
                let rival = self.mixture(&other, draws).await?;
                if rival.misfit < best + CLOSE {
                    mixtures.push((rank, rival));
                    rank += 1;
                }
            }
        }
        // Each habit has its turn.
        mixtures.sort_by_key(|(rank, _)| *rank);
        // The choice is made, and its calls are worth some time past the end.
        self.until = self.until.max(Instant::now() + started.elapsed() / 2);
        let mut main = self.mixture(&chosen, DRAWS.len()).await?;
        if main.cases.is_empty() {
            return Ok(None);
        }
        let plan = or_nothing(self.session.explain(&main.cases[0].call).await)?;
        let is_slow = plan.and_then(|plan| plan.planning_ms) > Some(SLOW_TO_PLAN.0);
        let kept = if is_slow { SLOW_TO_PLAN.1 } else { KEPT };
        main.reduce(kept.0, &self.record.mean);
        let fidelity = fidelity(&main.calls, self.record.mean);
        let rivals =
            self.most_unlike(&main, mixtures.into_iter().map(|(_, it)| it).collect(), kept.1).await?;
        Ok(Some((self.cases(main, rivals), fidelity)))
    }

    /// Choices that do the same work today differ in how many rows their conditions pick, and so in what serves them.
    /// The likeliest come first.
    async fn most_unlike(&self, main: &Mixture, rivals: Vec<Mixture>, most: usize) -> Result<Vec<Mixture>> {
        let (mut known, mut kept) = (vec![self.picked(main).await?], Vec::new());
        for mut rival in rivals {
            if kept.len() < most
                && let picked = self.picked(&rival).await?
                && known.iter().all(|it| (it - picked).abs() > UNLIKE.ln())
            {
                rival.reduce(1, &self.record.mean);
                known.push(picked);
                kept.push(rival);
            }
        }
        Ok(kept)
    }

    /// The logarithm of the rows that the scans of a choice's first call are expected to return.
    async fn picked(&self, mixture: &Mixture) -> Result<f64> {
        let Some(plan) = or_nothing(self.session.explain(&mixture.cases[0].call).await)? else {
            return Ok(0.0);
        };
        let scans = plan.nodes().filter(|node| node.table.is_some());
        Ok(scans.map(|node| node.estimated_rows.max(1.0).ln()).sum())
    }

    /// The calls of the best choice and of its rivals, the one with most of the time first.
    fn cases(&self, main: Mixture, rivals: Vec<Mixture>) -> Vec<Case> {
        let recorded = self.record.mean;
        let mean = |it: &Mixture| fidelity(&it.calls, recorded).on_fork;
        let all: Vec<_> = [main].into_iter().chain(rivals).collect();
        let doubt = |it: &Mixture| (gaps(&mean(it), &recorded)[2].unwrap_or(0.0) / LIKELIHOOD.0).powi(2);
        let least = all.iter().map(doubt).fold(f64::MAX, f64::min);
        let mut cases: Vec<(f64, Case)> = Vec::new();
        for mixture in &all {
            let likelihood = (least - doubt(mixture)).exp2().max(LIKELIHOOD.1);
            for (case, (share, footprint)) in mixture.cases.iter().zip(&mixture.calls) {
                let weight = (likelihood * share).max(f64::EPSILON);
                if cases.iter().all(|(_, known)| known.call != case.call) {
                    cases.push((weight * footprint.ms.unwrap_or(1.0), Case { weight, ..case.clone() }));
                }
            }
        }
        cases.sort_by(|a, b| b.0.total_cmp(&a.0));
        cases.into_iter().map(|(_, case)| case).collect()
    }

    async fn mixture(&mut self, chosen: &[usize], draws: usize) -> Result<Mixture> {
        let (form, mut mixture) =
            (self.form, Mixture { cases: Vec::new(), calls: Vec::new(), misfit: f64::MAX });
        let mut calls = Vec::new();
        for (number, (pick, share)) in DRAWS.into_iter().enumerate().take(draws) {
            let mut attempt = Attempt { number, ..Attempt::picking(pick, false) };
            self.habits.iter().zip(chosen).for_each(|(habit, at)| habit.choices[*at].apply(&mut attempt));
            let call = form.with_values(&form.template.sql, values::draw(form, self.pool, &attempt))?;
            calls.push((share, form.case(call, &attempt, self.pool, 0.0)));
        }
        for values in self.record.observed.iter().filter(|values| values.len() == form.types.len()) {
            calls.push((
                OBSERVED_SHARE,
                Case::new(form.with_values(&form.template.sql, values.clone())?, "observed"),
            ));
        }
        for (share, case) in calls {
            if let Some(at) = mixture.cases.iter().position(|known| known.call == case.call) {
                mixture.calls[at].0 += share;
            } else if let Some(footprint) = self.footprint(&case.call).await? {
                mixture.cases.push(case);
                mixture.calls.push((share, footprint));
            }
        }
        if !mixture.cases.is_empty() {
            let prices = self.habits.iter().zip(chosen).map(|(habit, at)| habit.price_of(*at));
            mixture.misfit = weigh(&mut mixture.calls, &self.record.mean) + prices.sum::<f64>();
        }
        Ok(mixture)
    }

    async fn footprint(&mut self, call: &Call) -> Result<Option<Footprint>> {
        if let Some((_, known)) = self.tried.iter().find(|(known, _)| known == call) {
            return Ok(*known);
        } else if Instant::now() > self.until && !self.tried.is_empty() {
            return Ok(None);
        }
        let is_warm = self.tried.iter().any(|(_, found)| found.is_some());
        let found = footprint(self.session, call, &self.record.mean, is_warm).await?;
        self.tried.push((call.clone(), found));
        Ok(found)
    }
}

/// What a call takes on a fork. Nothing where it fails, or takes far longer than the record. A write of many rows would
/// leave its mark on the table, so it is only planned.
pub(crate) async fn footprint(
    session: &dyn QueryExecutor,
    call: &Call,
    recorded: &Footprint,
    is_warm: bool,
) -> Result<Option<Footprint>> {
    if call.statement.kind.is_write()
        && let Some(plan) = or_nothing(session.explain(call).await)?.filter(is_bulk)
    {
        let rows = plan.root.children.last().map(|input| input.estimated_rows);
        return Ok((recorded.rows > Some(BULK_ROWS)).then(|| Footprint { rows, ..Footprint::default() }));
    }
    let limit = recorded.ms.map_or(Duration::MAX, |ms| duration(PATIENCE.0 * ms).max(PATIENCE.1));
    let arm = Arm::new(session, call.clone()).within(limit.min(call.timeout));
    or_nothing(arm.footprint(|ms| !is_warm && ms < WARM_UP_BELOW_MS).await)
}

impl Mixture {
    /// Lets calls stand for those that are most like them, until no more than `most` are left.
    fn reduce(&mut self, most: usize, recorded: &Footprint) {
        while self.calls.len() > most {
            let (calls, count) = (&self.calls, self.calls.len());
            let loss = |(from, to): &(usize, usize)| {
                let size = calls[*from].1.ms.unwrap_or(1.0).max(calls[*to].1.ms.unwrap_or(1.0));
                calls[*from].0
                    * size
                    * gaps(&calls[*from].1, &calls[*to].1).into_iter().flatten().sum::<f64>()
            };
            let pairs =
                (0..count).flat_map(|from| (0..count).map(move |to| (from, to))).filter(|(a, b)| a != b);
            let Some((from, to)) = pairs.min_by(|a, b| loss(a).total_cmp(&loss(b))) else { break };
            self.calls[to].0 += self.calls[from].0;
            self.calls.remove(from);
            self.cases.remove(from);
        }
        weigh(&mut self.calls, recorded);
    }
}
