//! The search for a set of indexes: build candidates, find the plans that they allow, time the promising
//! plans, choose, and see whether the choice holds.

use std::time::{Duration, Instant};

use afs_consensus::selection::Reach;
use afs_core::{Gain, Result, units};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::lab::{Lab, Set};
use super::stock::Stock;
use super::subject::{TOLERANCE, Time};

/// The shares of the search's time for the first candidates, and for those of each later round.
const FIRST_STOCK: f64 = 0.15;
const LATER_STOCK: f64 = 0.05;
/// The most of it that one round spends on visiting the statements.
const VISITS: f64 = 0.25;
/// How many candidates besides the chosen a statement is shown at once.
const SHOWN: usize = 30;
const DESCENT: usize = 10;
/// How many of its new plans are run on each visit.
const TIMED: usize = 3;
/// A plan that has not been run counts at this share of its estimate, so that a choice tries it out.
const HOPE: f64 = 0.97;
/// The same where there is little time to try anything out.
const CAUTION: f64 = 1.15;
/// Where a statement is cut off, a new plan for it is given at least this long.
const PATIENCE_MS: f64 = 2000.0;
const IDLE_ROUNDS: u32 = 4;
const MENDS: usize = 5;

pub(super) struct Search {
    rng: ChaCha8Rng,
    /// For each statement, how many candidates there were when it had been shown them all.
    shown: Vec<usize>,
}

impl Search {
    pub async fn run(lab: &mut Lab<'_>, until: Instant) -> Result<&'static str> {
        let span = until.saturating_duration_since(Instant::now());
        let mut search = Self { rng: ChaCha8Rng::seed_from_u64(0), shown: vec![0; lab.subjects.len()] };
        let (mut stock, mut idle) = (Stock::default(), 0);
        let mut round = 0;
        loop {
            let before = lab.chosen.clone();
            let share = if round == 0 { FIRST_STOCK } else { LATER_STOCK };
            let is_worth_building = round == 0 || !lab.is_past(until - span.mul_f64(4.0 * LATER_STOCK));
            let limit = (span / 2).max(Duration::from_secs(5));
            let is_stocked = is_worth_building && stock.add(lab, span.mul_f64(share), limit).await?;
            // The rest is left for looking at the choice, and for later rounds.
            let left = until.saturating_duration_since(Instant::now());
            search
                .visit_all(lab, Instant::now() + left.mul_f64(0.7).min(span.mul_f64(VISITS)), round == 0)
                .await?;
            lab.decide(Reach::Wide(round), HOPE, until + span / 20).await?;
            let gained = lab.score(&lab.chosen.clone()).await? - lab.score(&before).await?;
            idle = if gained > 0.002 * lab.subjects.len() as f64 + 0.02 { 0 } else { idle + 1 };
            lab.report_best().await?;
            if lab.options.stop.is_requested() {
                return Ok("stopped");
            } else if idle >= if is_stocked { 2 * IDLE_ROUNDS } else { IDLE_ROUNDS }
                || lab.candidates.is_empty()
            {
                return Ok(if is_worth_building { "converged" } else { "time_budget" });
            } else if lab.is_past(until) {
                return Ok("time_budget");
            }
            round += 1;
        }
    }

    async fn visit_all(&mut self, lab: &mut Lab<'_>, until: Instant, is_first: bool) -> Result<()> {
        let routes = lab.plan_all(&lab.chosen.clone()).await?;
        let weights = lab.weights(&routes);
        let mut order: Vec<_> = (0..lab.subjects.len()).collect();
        order.shuffle(&mut self.rng);
        order.sort_by(|a, b| weights[*b].total_cmp(&weights[*a]));
        for (position, at) in order.iter().copied().enumerate() {
            if lab.is_past(if is_first { lab.deadline } else { until }) && !(is_first && position == 0) {
                break;
            }
            let has_room = lab.subjects[at].cases[0].base_ms() > 1.5 * Gain::MIN_MS
                || lab.subjects[at].ms(&routes[at]) > Gain::MIN_MS;
            // Under the total time, a statement that takes little of it is visited less often.
            if has_room && (is_first || self.rng.random::<f64>() < weights[at] * 10.0 + 0.1) {
                let fair = until.saturating_duration_since(Instant::now()) / (order.len() - position) as u32;
                self.visit(lab, at, Instant::now() + fair * 2).await?;
            }
        }
        Ok(())
    }

    /// Finds plans that one statement could take near the chosen set, and runs the most promising.
    async fn visit(&mut self, lab: &mut Lab<'_>, at: usize, until: Instant) -> Result<()> {
        let chosen = lab.chosen.clone();
        let current = lab.plan(at, &chosen).await?;
        let used = lab.subjects[at].needs(&current);
        let (fresh, mut known): (Vec<_>, Vec<_>) =
            lab.could_use(at).partition(|candidate| *candidate >= self.shown[at]);
        self.shown[at] = lab.candidates.len();
        let finding_ends = Instant::now() + until.saturating_duration_since(Instant::now()) / 2;
        known.shuffle(&mut self.rng);
        known.truncate(SHOWN);
        // Each set is remembered with its routes, since a route can be run only under a set that leads to it.
        let mut found: Vec<(Set, Vec<usize>)> = Vec::new();
        for pool in fresh.chunks(SHOWN).chain([&known[..]]) {
            if !found.is_empty() && lab.is_past(finding_ends) {
                break;
            }
            let mut set: Set = chosen.iter().chain(pool).copied().collect();
            let keeps_chosen = self.rng.random_ratio(1, 2);
            let mut useful = Vec::new();
            for _ in 0..DESCENT {
                let routes = lab.plan(at, &set).await?;
                let mut needs: Vec<_> = lab.subjects[at].needs(&routes).into_iter().collect();
                found.push((set.clone(), routes));
                needs.retain(|need| !(keeps_chosen && chosen.contains(need)));
                // Taking away the large ones leads to the plans that a tight budget can afford.
                let size = |need: &usize| (lab.candidates[*need].built.bytes as f64 + 1.0).sqrt();
                let Ok(&next) = needs.choose_weighted(&mut self.rng, size) else { break };
                set.remove(&next);
                useful.extend((!chosen.contains(&next)).then_some(next));
            }
            for added in useful {
                let set = chosen.iter().copied().chain([added]).collect();
                let routes = lab.plan(at, &set).await?;
                found.push((set, routes));
            }
        }
        for removed in used {
            let set = chosen.iter().copied().filter(|kept| *kept != removed).collect();
            let routes = lab.plan(at, &set).await?;
            found.push((set, routes));
        }
        for run in 0..TIMED {
            let subject = &lab.subjects[at];
            let is_new = |routes: &[usize]| {
                subject.cases.iter().zip(routes).any(|(case, at)| case.routes[*at].time == Time::Unknown)
            };
            let budget = lab.options.storage_budget.unwrap_or(u64::MAX).min(lab.data_bytes().max(1)) as f64;
            let mut promise = |routes: &[usize]| {
                let added = lab.bytes(&subject.needs(routes).difference(&chosen).copied().collect()) as f64;
                let gain = (subject.ms(&current) / subject.ms(routes)).ln() + 0.3;
                gain - added / budget * (lab.subjects.len() as f64).sqrt() * self.rng.random::<f64>()
            };
            let open =
                found.iter().filter(|(_, routes)| is_new(routes)).map(|entry| (promise(&entry.1), entry));
            let Some((_, (set, routes))) = open.max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            if run > 0 && lab.is_past(until) {
                break;
            }
            lab.time_near(at, set, routes, &current).await?;
        }
        Ok(())
    }
}

impl Lab<'_> {
    /// The candidates that start with something that a statement reads.
    fn could_use(&self, at: usize) -> impl Iterator<Item = usize> {
        let budget = self.options.storage_budget.unwrap_or(u64::MAX);
        self.on_tables(at).filter(move |candidate| {
            let (found, columns) = (&self.candidates[*candidate], &self.subjects[at].columns);
            let is_read = |first: &String| columns.contains(&(found.index.table.clone(), first.clone()));
            let starts_well =
                found.index.keys[0].column.as_ref().is_none_or(is_read) || found.index.predicate.is_some();
            !found.is_out
                && found.built.bytes <= budget
                && (starts_well || self.serves_checks(at, *candidate))
        })
    }

    /// Runs new routes for as long as they could still beat the current ones.
    async fn time_near(&mut self, at: usize, set: &Set, routes: &[usize], current: &[usize]) -> Result<()> {
        // Many visible indexes slow the planning, so a plan is timed with its own alone where that gives it.
        let own: Set = self.subjects[at]
            .needs(routes)
            .union(&self.chosen)
            .copied()
            .filter(|need| set.contains(need))
            .collect();
        let set = if self.plan(at, &own).await? == routes { &own } else { set };
        for (case, route) in routes.iter().copied().enumerate() {
            let known = &self.subjects[at].cases[case];
            if known.routes[route].time == Time::Unknown {
                let limit_ms = (3.0 * known.ms(current[case])).min(TOLERANCE * known.base_ms());
                self.settle(at, case, route, set, limit_ms).await?;
            }
        }
        Ok(())
    }

    /// Times a route, unless its statement never finishes and the planner expects little better of this plan.
    async fn settle(&mut self, at: usize, case: usize, route: usize, set: &Set, limit_ms: f64) -> Result<()> {
        let known = &mut self.subjects[at].cases[case];
        let endless = Time::AtLeast(known.base_ms());
        let failed: Vec<_> =
            known.routes.iter().filter(|other| other.time == endless).map(|other| other.cost).collect();
        let least = failed.iter().copied().fold(f64::INFINITY, f64::min);
        let has_finished = known
            .routes
            .iter()
            .any(|other| matches!(other.time, Time::Best(..)) && other.cost >= least * 0.9);
        if known.is_endless() && !has_finished && known.routes[route].cost > least * 0.5 {
            known.routes[route].time = endless;
            return Ok(());
        }
        // A plan that cures such a statement is far faster, so it is not waited for as long.
        let cure_ms = (known.base_ms() / 4.0).max(known.base_ms().min(PATIENCE_MS));
        let limit_ms = if known.is_endless() { limit_ms.min(cure_ms) } else { limit_ms };
        self.time(at, case, route, set, limit_ms).await?;
        let known = &mut self.subjects[at].cases[case];
        if matches!(known.routes[route].time, Time::AtLeast(ms) if known.is_endless() && ms >= cure_ms) {
            known.routes[route].time = endless;
        }
        Ok(())
    }

    /// Plans every statement under a set, and runs the plans whose times are not yet known well enough.
    /// Returns false where `until` came first.
    async fn observe(&mut self, set: &Set, until: Instant) -> Result<bool> {
        for (at, routes) in self.plan_all(set).await?.into_iter().enumerate() {
            for (case, route) in routes.into_iter().enumerate() {
                let subject = &self.subjects[at];
                let (known, base_ms) = (&subject.cases[case], subject.cases[case].base_ms());
                let is_open = match known.routes[route].time {
                    Time::Unknown => !subject.is_bulk,
                    Time::AtLeast(ms) => ms < base_ms,
                    // One slow run may have been the machine's doing.
                    Time::Best(ms, runs) => {
                        runs < 4 && ms < 1.5 * base_ms && known.is_harmful(route, subject.is_write())
                    }
                };
                if is_open && Instant::now() > until {
                    return Ok(false);
                } else if is_open {
                    self.settle(at, case, route, set, TOLERANCE * base_ms + Gain::MIN_MS).await?;
                }
            }
        }
        Ok(true)
    }

    pub async fn score(&mut self, set: &Set) -> Result<f64> {
        let routes = self.plan_all(set).await?;
        Ok(self.selection(1.0, Some(&routes)).score(set))
    }

    /// Chooses a set, looks at what it really does, and chooses again nearby until it does as foreseen. The
    /// best that was seen becomes the chosen set.
    pub async fn decide(&mut self, reach: Reach, hope: f64, until: Instant) -> Result<()> {
        let (mut set, mut reach) = (self.chosen.clone(), reach);
        // With nothing to show yet, even a stop waits for one set to be looked at.
        let is_first = self.chosen.is_empty();
        let last = if is_first { self.deadline.max(until) + self.options.time_budget / 10 } else { until };
        let mut tried = Vec::new();
        for mend in 0..MENDS {
            if self.is_past(until) && !(is_first && mend == 0) {
                break;
            }
            let next = self.selection(if mend < 2 { hope } else { CAUTION }, None).choose(&set, reach);
            if tried.contains(&next) || !self.observe(&next, last).await? {
                break;
            }
            self.adopt_if_better(&next).await?;
            tried.push(next.clone());
            (set, reach) = (next, Reach::Near);
        }
        // Mending can go on finding new harm, but removals come to an end.
        while self.observe(&set, last).await? {
            let culprits = self.culprits(&set).await?;
            let rest = &self.without_unused(&set).await? - &culprits;
            if culprits.is_empty() {
                self.adopt_if_better(&set).await?;
            }
            if rest == set {
                break;
            }
            set = rest;
        }
        Ok(())
    }

    async fn adopt_if_better(&mut self, set: &Set) -> Result<()> {
        if self.score(set).await? > self.score(&self.chosen.clone()).await? {
            self.chosen.clone_from(set);
        }
        Ok(())
    }

    /// For each call that a set harms, the index of its plan that is missed least.
    async fn culprits(&mut self, set: &Set) -> Result<Set> {
        let routes = self.plan_all(set).await?;
        let (selection, mut culprits) = (self.selection(1.0, None), Set::new());
        for (subject, routes) in self.subjects.iter().zip(routes) {
            for (case, at) in subject.cases.iter().zip(routes) {
                let needs = &case.routes[at].needs;
                if case.is_harmful(at, subject.is_write())
                    && !needs.iter().any(|need| culprits.contains(need))
                {
                    let without =
                        |need: &usize| (selection.score(&(&(set - &culprits) - &Set::from([*need]))), *need);
                    let least = needs.iter().map(without).max_by(|a, b| a.0.total_cmp(&b.0));
                    culprits.extend(least.map(|(_, need)| need));
                }
            }
        }
        Ok(culprits)
    }

    /// Chooses again, now that a measurement has spoken against the chosen set.
    pub async fn mend(&mut self) -> Result<()> {
        let until = Instant::now() + (self.options.time_budget / 30).max(Duration::from_secs(2));
        self.decide(Reach::Near, CAUTION, until).await
    }

    pub async fn without_unused(&mut self, set: &Set) -> Result<Set> {
        let routes = self.plan_all(set).await?;
        Ok(self.subjects.iter().zip(&routes).flat_map(|(subject, routes)| subject.needs(routes)).collect())
    }

    async fn report_best(&mut self) -> Result<()> {
        let routes = self.plan_all(&self.chosen.clone()).await?;
        let times = self.subjects.iter().zip(&routes).map(|(subject, routes)| {
            (subject.entry.calls, subject.mean(|case| subject.cases[case].base_ms()), subject.ms(routes))
        });
        self.options.progress.step(format!(
            "Best so far: {} indexes, {}, about {}",
            self.chosen.len(),
            units::size(self.bytes(&self.chosen) as f64),
            units::times(self.objective.speedup(times).unwrap_or(1.0)),
        ));
        Ok(())
    }
}
