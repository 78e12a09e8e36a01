//! Greedy additions by gain for each byte, then removals and swaps under simulated annealing.

use std::collections::BTreeSet;

use afs_core::Objective;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{PlanOption, Radius, Selection, StatementOptions};
use crate::constants::*;

#[derive(Clone)]
pub(super) struct Configuration<'a> {
    selection: &'a Selection,
    has: Vec<bool>,
    /// For each statement and case, the position of the plan that it takes.
    taken: Vec<Vec<usize>>,
    /// The time of each statement and variant, and how many of its calls are harmed.
    times: Vec<(f64, u32)>,
    /// Each statement's part of `sum`.
    parts: Vec<f64>,
    sum: f64,
    /// What each statement's own speedup counts for, and the logarithms of their times, weighted by that.
    credits: Vec<f64>,
    own: f64,
    harmed: u32,
    bytes: u64,
    charges: f64,
    /// What each change costs to have.
    prices: Vec<f64>,
}

impl<'a> Configuration<'a> {
    pub fn new(selection: &'a Selection, set: &BTreeSet<usize>) -> Self {
        let count = selection.variants.len();
        let for_size = if selection.budget == u64::MAX { CHARGE_WITHOUT_BUDGET } else { CHARGE_FOR_SIZE };
        let for_each = match selection.objective {
            Objective::TotalTime => CHARGE_BY_TOTAL_TIME.0.min(CHARGE_BY_TOTAL_TIME.1 * count as f64),
            _ => 0.0,
        };
        let price = |size: &u64| {
            for_each.max(CHARGE_FOR_EACH) + for_size * count as f64 * *size as f64 / selection.data_bytes
        };
        let prices: Vec<_> = selection.sizes.iter().map(price).collect();
        let mut state = Self {
            selection,
            has: (0..selection.sizes.len()).map(|change| set.contains(&change)).collect(),
            taken: Vec::new(),
            times: vec![(f64::INFINITY, 0); selection.statements.len()],
            parts: vec![0.0; count],
            sum: 0.0,
            credits: selection.credits(for_each * CREDIT_FOR_OWN_GAIN.0),
            own: 0.0,
            harmed: 0,
            bytes: set.iter().map(|change| selection.sizes[*change]).sum(),
            charges: set.iter().map(|change| prices[*change]).sum(),
            prices,
        };
        let firsts = |statement: &StatementOptions| {
            statement.cases.iter().map(|(_, plans)| state.first_open(plans, 0)).collect::<Vec<_>>()
        };
        state.taken = selection.statements.iter().map(firsts).collect();
        (0..selection.statements.len()).for_each(|statement| state.refresh(statement));
        state
    }

    pub fn set(&self) -> BTreeSet<usize> {
        (0..self.has.len()).filter(|change| self.has[*change]).collect()
    }

    pub fn gain(&self) -> f64 {
        match self.selection.objective {
            Objective::TotalTime => -self.sum.max(f64::MIN_POSITIVE).ln() * self.parts.len() as f64,
            _ => -self.sum,
        }
    }

    pub fn score(&self) -> f64 {
        self.gain() - self.own - self.charges - CHARGE_FOR_HARM * f64::from(self.harmed)
    }

    fn is_open(&self, plan: &PlanOption) -> bool {
        plan.needs.iter().all(|change| self.has[*change])
    }

    fn first_open(&self, plans: &[PlanOption], from: usize) -> usize {
        (from..plans.len()).find(|at| self.is_open(&plans[*at])).unwrap_or(plans.len())
    }

    fn plans(&self, statement: usize) -> impl Iterator<Item = (f64, &'a PlanOption)> {
        let cases = self.selection.statements[statement].cases.iter().zip(&self.taken[statement]);
        cases.filter_map(|((share, plans), taken)| Some((*share, plans.get(*taken)?)))
    }

    fn refresh(&mut self, at: usize) {
        let statement = &self.selection.statements[at];
        let mut ms: f64 =
            statement.upkeep.iter().filter(|(change, _)| self.has[*change]).map(|(_, ms)| ms).sum();
        let mut harmed = 0;
        for (share, plan) in self.plans(at) {
            (ms, harmed) = (ms + share * plan.ms, harmed + u32::from(plan.harmful));
        }
        if statement.variant_of.is_none() {
            self.harmed = self.harmed + harmed - self.times[at].1;
        }
        self.times[at] = (ms, harmed);

        let (at, &Selection { as_written, call_ms, .. }) =
            (statement.variant_of.unwrap_or(at), self.selection);
        let variants = self.selection.variants[at].iter().filter(|it| !self.taken[**it].is_empty());
        let harmless = variants.map(|it| self.times[*it]).filter(|(_, harmed)| *harmed == 0);
        let own = self.times[at].0;
        let best = harmless.map(|(ms, _)| charged_as_variant(ms)).fold(own, f64::min);
        let part = match self.selection.objective {
            Objective::TotalTime => statement.calls * (best + as_written * (own - best)),
            _ => (1.0 - as_written) * (best + call_ms).ln() + as_written * (own + call_ms).ln(),
        };
        let old = std::mem::replace(&mut self.parts[at], part);
        if self.credits[at] > 0.0 {
            self.own += self.credits[at] * (part / if old > 0.0 { old } else { 1.0 }).ln();
        }
        self.sum += part - old;
    }

    pub fn toggle(&mut self, change: usize) {
        self.has[change] ^= true;
        let (size, price) = (self.selection.sizes[change], self.prices[change]);
        self.bytes = if self.has[change] { self.bytes + size } else { self.bytes - size };
        self.charges += if self.has[change] { price } else { -price };
        let selection = self.selection;
        for (at, case, needing) in &selection.touched[change] {
            let (statement, before) = (&selection.statements[*at], self.taken[*at][*case]);
            let plans = &statement.cases[*case].1;
            let after = if self.has[change] {
                let mut cheaper = needing.iter().copied().take_while(|position| *position < before);
                cheaper.find(|position| self.is_open(&plans[*position])).unwrap_or(before)
            } else {
                self.first_open(plans, before)
            };
            if after != before || !statement.upkeep.is_empty() {
                self.taken[*at][*case] = after;
                self.refresh(*at);
            }
        }
    }

    pub fn loss_per_byte(&mut self, change: usize, measure: fn(&Self) -> f64) -> f64 {
        let with = measure(self);
        self.toggle(change);
        let loss = with - measure(self);
        self.toggle(change);
        loss / self.selection.sizes[change].max(1) as f64
    }

    /// Takes a change out if that is no worse.
    fn drop_if_needless(&mut self, change: usize) -> bool {
        let with = self.score();
        self.toggle(change);
        let is_needless = self.score() >= with;
        if !is_needless {
            self.toggle(change);
        }
        is_needless
    }

    /// Adds what a plan lacks, and takes out what that makes needless. Returns the changes that it toggled.
    fn add(&mut self, (statement, needs): Bundle) -> Vec<usize> {
        let mut toggled: Vec<_> = needs.iter().copied().filter(|change| !self.has[*change]).collect();
        if toggled.is_empty() {
            return toggled;
        }
        let own = self.selection.statements[statement].variant_of.unwrap_or(statement);
        let routes = self.selection.variants[own].iter().copied().chain([own]);
        let displaced = routes.flat_map(|at| self.plans(at)).flat_map(|(_, plan)| &plan.needs).copied();
        let displaced: BTreeSet<_> = displaced.filter(|change| !needs.contains(change)).collect();
        let harmed = self.harmed;
        toggled.iter().for_each(|change| self.toggle(*change));
        if self.harmed > harmed {
            toggled.extend(self.repair());
        }
        toggled.extend(displaced.into_iter().filter(|change| self.drop_if_needless(*change)));
        toggled
    }

    /// Gives each harmed call the smallest harmless plan that the planner would prefer. No single step leads
    /// there: the change that harms is never taken alone, and the one that repairs gains nothing alone.
    fn repair(&mut self) -> Vec<usize> {
        let (selection, mut added) = (self.selection, Vec::new());
        for (at, statement) in selection.statements[..self.parts.len()].iter().enumerate() {
            for (case, (_, plans)) in statement.cases.iter().enumerate() {
                let taken = self.taken[at][case];
                if !plans.get(taken).is_some_and(|plan| plan.harmful) {
                    continue;
                }
                let lacking = |plan: &PlanOption| -> Vec<usize> {
                    plan.needs.iter().copied().filter(|change| !self.has[*change]).collect()
                };
                let repairs = plans[..taken].iter().filter(|plan| !plan.harmful).map(lacking);
                let size =
                    |changes: &Vec<usize>| changes.iter().map(|change| selection.sizes[*change]).sum::<u64>();
                for change in repairs.min_by_key(size).unwrap_or_default() {
                    self.toggle(change);
                    added.push(change);
                }
            }
        }
        added
    }

    fn undo(&mut self, toggled: &[usize]) {
        toggled.iter().for_each(|change| self.toggle(*change));
    }

    /// Removes what is needless, harmful or over the budget, then adds by gain for each byte while any fits.
    fn climb(&mut self, bundles: &[Bundle]) {
        loop {
            let losses =
                self.set().into_iter().map(|change| (change, self.loss_per_byte(change, Self::score)));
            match losses.min_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((change, loss)) if loss <= 0.0 || self.bytes > self.selection.budget => {
                    self.toggle(change)
                }
                _ => break,
            }
        }
        loop {
            let mut ranked: Vec<_> =
                bundles.iter().filter_map(|b| Some((self.gain_per_byte(*b)?, *b))).collect();
            if ranked.is_empty() {
                break;
            }
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            for (promised, bundle) in ranked.iter().take(1 + ranked.len() / 4) {
                if self.gain_per_byte(*bundle).is_some_and(|gain| gain >= 0.8 * promised) {
                    self.add(*bundle);
                }
            }
        }
        for change in self.set() {
            self.drop_if_needless(change);
        }
    }

    fn gain_per_byte(&mut self, bundle: Bundle) -> Option<f64> {
        let (score, bytes) = (self.score(), self.bytes);
        let toggled = self.add(bundle);
        let (gain, fits) = (self.score() - score, self.bytes <= self.selection.budget);
        let added = self.bytes.saturating_sub(bytes).max(8192);
        self.undo(&toggled);
        (fits && gain > 1e-6).then(|| gain / added as f64)
    }

    fn anneal(&mut self, bundles: &[Bundle], rng: &mut ChaCha8Rng, heat: f64) {
        let moves = (bundles.len() * MOVES_FOR_EACH_PLAN).min(MAX_MOVES);
        let (mut best, mut worth) = (self.clone(), Vec::new());
        for step in 0..moves {
            if step % 64 == 0 {
                worth = self
                    .set()
                    .into_iter()
                    .map(|change| (change, self.loss_per_byte(change, Self::score)))
                    .collect();
            }
            let before = self.score();
            let mut toggled = Vec::new();
            // A removal and an addition in one move make a swap.
            if let Some(&(change, _)) =
                worth.choose(rng).filter(|(change, _)| self.has[*change] && rng.random_ratio(1, 3))
            {
                self.toggle(change);
                toggled.push(change);
            }
            let bundle = bundles.choose(rng).filter(|_| toggled.is_empty() || rng.random_ratio(2, 3));
            toggled.extend(bundle.map(|bundle| self.add(*bundle)).unwrap_or_default());
            while self.bytes > self.selection.budget {
                let is_free = |change: &usize| {
                    self.has[*change] && bundle.is_none_or(|(_, needs)| !needs.contains(change))
                };
                // A change that frees more than is needed loses as much as it ever would.
                let excess = (self.bytes - self.selection.budget) as f64;
                let regrets = worth.iter().filter(|(change, _)| is_free(change)).map(|(change, loss)| {
                    let waste = (self.selection.sizes[*change] as f64 / excess).max(1.0).sqrt();
                    (*change, loss * waste * rng.random_range(0.4_f64..2.5))
                });
                let Some((change, _)) = regrets.min_by(|a, b| a.1.total_cmp(&b.1)) else { break };
                self.toggle(change);
                toggled.push(change);
            }
            let temperature = heat * (COLD / heat).powf(step as f64 / moves as f64);
            let is_taken = rng.random::<f64>() < ((self.score() - before) / temperature).exp();
            if self.bytes > self.selection.budget || !is_taken {
                self.undo(&toggled);
            } else if self.score() > best.score() {
                best = self.clone();
            }
        }
        *self = best;
    }
}

/// A statement, and the changes that one of its plans needs.
type Bundle<'a> = (usize, &'a [usize]);

pub(super) fn choose(selection: &Selection, start: &BTreeSet<usize>, radius: Radius) -> BTreeSet<usize> {
    let mut bundles = BTreeSet::new();
    for (at, statement) in selection.statements.iter().enumerate() {
        for (_, plans) in &statement.cases {
            let size = |plan: &PlanOption, all: bool| -> u64 {
                let counted = plan.needs.iter().filter(|change| all || !start.contains(*change));
                counted.map(|change| selection.sizes[*change]).sum()
            };
            let is_fit = |plan: &&PlanOption| !plan.harmful && size(plan, true) <= selection.budget;
            // By its whole size for a choice made afresh, and by what it adds for one near the start.
            for all in [true, false] {
                let mut by_size: Vec<_> =
                    plans.iter().filter(is_fit).map(|plan| (size(plan, all), plan)).collect();
                by_size.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.ms.total_cmp(&b.1.ms)));
                let mut kept: Vec<f64> = Vec::new();
                for (_, plan) in by_size.into_iter().filter(|(bytes, _)| *bytes > 0) {
                    if kept.iter().filter(|ms| **ms <= plan.ms).count() < RIVALS {
                        kept.push(plan.ms);
                        bundles.insert((at, &plan.needs[..]));
                    }
                }
            }
        }
    }
    let bundles: Vec<Bundle> = bundles.into_iter().collect();
    let mut state = Configuration::new(selection, start);
    let (seed, heat) = match radius {
        Radius::Wide(seed) => (seed, HOT),
        Radius::Near => {
            for change in (0..state.has.len()).filter(|change| !start.contains(change)) {
                state.prices[change] += CHARGE_FOR_STRAYING;
            }
            (0, 2.0 * COLD)
        }
        Radius::Least => {
            for change in 0..state.has.len() {
                let charge =
                    if state.has[change] { -CHARGE_FOR_ANY_DIFFERENCE } else { CHARGE_FOR_ANY_DIFFERENCE };
                state.prices[change] += charge;
                state.charges += if state.has[change] { charge } else { 0.0 };
            }
            // Removals come first in a climb, and would end the harm before an addition had been weighed.
            if state.harmed > 0 {
                state.anneal(&bundles, &mut ChaCha8Rng::seed_from_u64(0), HOT);
            }
            (0, 2.0 * COLD)
        }
    };
    state.climb(&bundles);
    let is_wide = matches!(radius, Radius::Wide(_));
    if is_wide {
        let mut afresh = Configuration::new(selection, &BTreeSet::new());
        afresh.climb(&bundles);
        if afresh.score() > state.score() {
            state = afresh;
        }
    }
    if is_wide || state.harmed > 0 {
        state.anneal(&bundles, &mut ChaCha8Rng::seed_from_u64(seed), heat);
        state.climb(&bundles);
    }
    state.set()
}
