//! Finding the plans that statements could take near the chosen set, and running those most worth their time.

use std::time::Instant;

use afs_core::{Gain, Result};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::lab::{Lab, Set};
use super::subject::{TOLERANCE, Time};

/// How many candidates besides the chosen a statement is shown at once.
const SHOWN: usize = 30;
/// How many of them are then taken away, one at a time.
const DESCENT: usize = 10;
/// A plan may well be this much faster than its estimate, as a natural logarithm; and this much more if it is
/// wholly new.
const SURPRISE: [f64; 2] = [0.1, 0.7];
/// What any run costs besides its own time.
const OVERHEAD_MS: f64 = 15.0;

pub(super) struct Explorer {
    rng: ChaCha8Rng,
    /// For each statement, how many candidates there were when it had been shown them all.
    shown: Vec<usize>,
}

/// A plan that has not been run, with the gain that running it may reveal for each millisecond.
struct Prospect {
    case: usize,
    route: usize,
    promise: f64,
}

impl Explorer {
    pub fn new(lab: &Lab<'_>) -> Self {
        Self { rng: ChaCha8Rng::seed_from_u64(0), shown: vec![0; lab.subjects.len()] }
    }

    /// Nothing is run. The first time, every statement is looked at however long that takes.
    pub async fn find_plans(&mut self, lab: &mut Lab<'_>, until: Instant, is_first: bool) -> Result<()> {
        let routes = lab.plan_all(&lab.chosen.clone()).await?;
        let weights = lab.weights(&routes);
        let mut order: Vec<_> = (0..lab.subjects.len()).collect();
        order.shuffle(&mut self.rng);
        order.sort_by(|a, b| weights[*b].total_cmp(&weights[*a]).then(self.shown[*a].cmp(&self.shown[*b])));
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

    async fn visit(&mut self, lab: &mut Lab<'_>, at: usize, until: Instant) -> Result<()> {
        let chosen = lab.chosen.clone();
        let current = lab.plan(at, &chosen).await?;
        let (fresh, mut known): (Vec<_>, Vec<_>) =
            lab.could_use(at).partition(|candidate| *candidate >= self.shown[at]);
        self.shown[at] = lab.candidates.len();
        known.shuffle(&mut self.rng);
        known.truncate(SHOWN);
        for (position, pool) in fresh.chunks(SHOWN).chain([&known[..]]).enumerate() {
            let mut set: Set = chosen.iter().chain(pool).copied().collect();
            let keeps_chosen = self.rng.random_ratio(1, 2);
            let mut useful = Vec::new();
            // Where time is short, each pool is still looked at once.
            for _ in 0..if position > 0 && lab.is_past(until) { 1 } else { DESCENT } {
                let routes = lab.plan(at, &set).await?;
                let mut needs: Vec<_> = lab.subjects[at].needs(&routes).into_iter().collect();
                needs.retain(|need| !(keeps_chosen && chosen.contains(need)));
                // Taking away the large ones leads to the plans that a tight budget can afford.
                let size = |need: &usize| (lab.candidates[*need].built.bytes as f64 + 1.0).sqrt();
                let Ok(&next) = needs.choose_weighted(&mut self.rng, size) else { break };
                set.remove(&next);
                useful.extend((!chosen.contains(&next)).then_some(next));
            }
            for added in useful {
                lab.plan(at, &chosen.iter().copied().chain([added]).collect()).await?;
            }
        }
        for removed in lab.subjects[at].needs(&current) {
            lab.plan(at, &chosen.iter().copied().filter(|kept| *kept != removed).collect()).await?;
        }
        Ok(())
    }

    /// Runs new plans, the most promising for its time first, whichever statement it belongs to.
    pub async fn time_plans(&mut self, lab: &mut Lab<'_>, until: Instant) -> Result<()> {
        let current = lab.plan_all(&lab.chosen.clone()).await?;
        let weights = lab.weights(&current);
        let mut prospects: Vec<_> =
            (0..current.len()).map(|at| self.prospect(lab, at, &current[at])).collect();
        // Each further run of one statement counts for less, or the quick statements would take all the time.
        let mut runs = vec![0.0; current.len()];
        while !lab.is_past(until) {
            let ranked = prospects.iter().enumerate().filter_map(|(at, prospect)| {
                let prospect = prospect.as_ref()?;
                Some((prospect.promise * weights[at] / (1.0 + runs[at]), at, prospect.case, prospect.route))
            });
            let Some((_, at, case, route)) = ranked.max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            lab.try_route(at, case, route, current[at][case]).await?;
            runs[at] += 1.0;
            prospects[at] = self.prospect(lab, at, &current[at]);
        }
        Ok(())
    }

    /// A statement's plan that promises most over the plans already run that need no more storage.
    fn prospect(&mut self, lab: &Lab<'_>, at: usize, current: &[usize]) -> Option<Prospect> {
        let subject = &lab.subjects[at];
        let budget = lab.options.storage_budget.unwrap_or(u64::MAX).min(lab.data_bytes().max(1)) as f64;
        let price = 0.5 * (lab.subjects.len() as f64).sqrt() / budget;
        let mut prospects = Vec::new();
        for (position, case) in subject.cases.iter().enumerate().filter(|_| !subject.is_bulk) {
            let added = |route: usize| {
                let needs = case.routes[route].needs.iter().filter(|need| !lab.chosen.contains(need));
                needs.map(|need| lab.candidates[*need].built.bytes as f64).sum::<f64>()
            };
            let (open, timed): (Vec<_>, Vec<_>) = (0..case.routes.len())
                .filter(|route| case.routes[*route].under.iter().all(|seen| !lab.candidates[*seen].is_out))
                .partition(|route| case.routes[*route].time == Time::Unknown);
            let rivals: Vec<_> = timed.into_iter().map(|route| (added(route), case.ms(route))).collect();
            let novelty = lab.novelty(at, position);
            for route in open {
                let (ms, added) = (case.ms(route), added(route));
                let no_larger = rivals.iter().filter(|(bytes, _)| *bytes <= added).map(|(_, ms)| *ms);
                let to_beat = no_larger.fold(case.ms(current[position]), f64::min);
                let surprise = SURPRISE[0] + SURPRISE[1] * novelty[route];
                let gain = (to_beat / ms).ln() + surprise - added * price * self.rng.random::<f64>();
                let promise = subject.share(position) * gain / (ms.min(to_beat) + OVERHEAD_MS).sqrt();
                prospects.extend((promise > 0.0).then_some(Prospect { case: position, route, promise }));
            }
        }
        prospects.into_iter().max_by(|a, b| a.promise.total_cmp(&b.promise))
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

    /// Runs a new route for as long as it could still beat the current one.
    async fn try_route(&mut self, at: usize, case: usize, route: usize, current: usize) -> Result<()> {
        // Many visible indexes slow the planning, so a plan is timed with its own alone where that gives it.
        self.plan(at, &self.subjects[at].cases[case].routes[route].needs.iter().copied().collect()).await?;
        let known = &self.subjects[at].cases[case];
        let set = known.routes[route].under.iter().copied().collect();
        let limit_ms = (2.0 * known.ms(current)).min(TOLERANCE * known.base_ms());
        self.settle(at, case, route, &set, limit_ms).await
    }
}
