//! Which candidates to build next, from the plans that the best set so far leaves.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use afs_bench::within_limit;
use afs_core::{Evidence, Gain, Index, Result};
use afs_postgres::workload::Hypothetical;
use afs_propose::SharedIndex;

use super::lab::{Lab, Set};
use super::subject::{Route, Time};
use crate::off_thread;

/// The fork holds candidates up to the size of the tables, or up to this.
const ROOM_BYTES: u64 = 2 << 30;
/// Hiding takes a lock for each index, and the server has room for some thousands.
const MAX_ON_FORK: usize = 600;
const MAX_AT_ONCE: usize = 200;
/// A plan slower than this is not run again just to see where its time goes.
const DEAR_MS: f64 = 2000.0;

/// The candidates that have been built, or passed over.
#[derive(Default)]
pub(super) struct Stock(Vec<Index>);

impl Stock {
    /// Builds the most promising new candidates for about `allowance`, and returns whether there were any.
    /// They build on the chosen set's plans or, if `is_hopeful`, on each statement's fastest.
    pub async fn add(
        &mut self,
        lab: &mut Lab<'_>,
        is_hopeful: bool,
        allowance: Duration,
        limit: Duration,
    ) -> Result<bool> {
        let mut offers = lab.offers(&self.0, is_hopeful, limit).await?;
        lab.screen(&mut offers, Instant::now() + allowance / 4).await?;
        let until = Instant::now() + allowance;
        let mut any = false;
        for offer in offers.into_iter().take(MAX_AT_ONCE) {
            if any && lab.is_past(until) || lab.options.stop.is_requested() || !lab.make_room().await? {
                break;
            }
            self.0.push(offer.index.clone());
            let evidence = &lab.subjects[offer.statement].evidence;
            let Ok(proposal) = afs_sql::gate(&offer.draft, &evidence.statement, &evidence.catalog) else {
                continue;
            };
            any = true;
            lab.options.progress.step(format!("Building candidate {}", lab.candidates.len() + 1));
            lab.build(proposal, limit).await?;
        }
        Ok(any)
    }
}

impl Lab<'_> {
    /// Brings a statement's evidence up to the plan that it has under a set.
    pub async fn analyse(&mut self, at: usize, set: &Set) -> Result<()> {
        let (route, hidden) = (self.plan(at, set).await?[0], self.hidden(at, set));
        let subject = &mut self.subjects[at];
        if subject.analysed != route {
            let session = self.shelf.session(&subject.entry.application.role, &hidden).await?;
            let case = &subject.cases[0];
            let is_quick =
                matches!(case.routes[route].time, Time::Run(ms, _) if ms < DEAR_MS) && !subject.is_bulk;
            let analysed =
                if is_quick { within_limit(session.analyze(&case.variant.call).await)? } else { None };
            subject.evidence.plan = match analysed {
                Some(plan) => plan,
                None => session.explain(&case.variant.call).await?,
            };
            subject.analysed = route;
        }
        Ok(())
    }

    /// A statement's evidence, in which every value that is not the same in all calls counts as a parameter.
    pub fn evidence_for_indexes(&self, at: usize) -> Evidence {
        let subject = &self.subjects[at];
        let mut evidence = subject.evidence.clone();
        // Like statements in files of their own are listed apart.
        let fingerprint = afs_sql::fingerprint(&subject.entry.samples[0].sql);
        let is_alike = |sql: &str| afs_sql::fingerprint(sql) == fingerprint;
        let alike: Vec<_> = self
            .subjects
            .iter()
            .filter(|other| other.reach == subject.reach && is_alike(&other.entry.samples[0].sql))
            .collect();
        let varies = |value: &String| alike.iter().any(|other| !other.entry.constants.contains(value));
        let literals = afs_sql::parameters::literals(&evidence.statement.sql);
        evidence.statement.params.extend(literals.into_iter().filter(varies).map(Some));
        evidence
    }

    async fn offers(
        &mut self,
        tried: &[Index],
        is_hopeful: bool,
        limit: Duration,
    ) -> Result<Vec<SharedIndex>> {
        let routes = self.plan_all(&self.chosen.clone()).await?;
        let mut statements = Vec::new();
        for (at, weight) in self.weights(&routes).into_iter().enumerate() {
            let faster = self.faster_set(at, routes[at][0]).filter(|_| is_hopeful);
            self.analyse(at, &faster.unwrap_or_else(|| self.chosen.clone())).await?;
            let has_room = self.subjects[at].ms(&routes[at]) > 1.5 * Gain::MIN_MS;
            statements.push((if has_room { weight } else { 0.0 }, self.evidence_for_indexes(at)));
        }
        let (tried, budget) = (tried.to_vec(), self.options.storage_budget);
        let offers =
            off_thread::within(limit, move || afs_propose::shared_indexes(&statements, &tried, budget));
        let mut offers = match within_limit(offers.await)? {
            Some(offers) => offers,
            None => {
                self.lost.insert("There was no time to design indexes.".to_owned());
                Vec::new()
            }
        };
        offers.retain(|offer| offer.draft.promise > 1e-5);
        Ok(offers)
    }

    /// What gives a statement its fastest affordable plan, where that is well ahead of the one that it has.
    fn faster_set(&self, at: usize, current: usize) -> Option<Set> {
        let case = &self.subjects[at].cases[0];
        let is_open = |route: &&Route| {
            let bytes = self.bytes(&route.needs.iter().copied().collect());
            self.options.storage_budget.is_none_or(|budget| bytes <= budget / 2)
                && route.under.iter().all(|seen| !self.candidates[*seen].is_out)
        };
        let timed = case.routes.iter().filter(is_open).filter_map(|route| match route.time {
            Time::Run(ms, _) => Some((ms, route)),
            _ => None,
        });
        let (ms, route) = timed.min_by(|a, b| a.0.total_cmp(&b.0))?;
        (1.5 * ms < case.ms(current)).then(|| route.under.iter().copied().collect())
    }

    /// Where the fork has HypoPG, those that their own statement's plan would not take go further back.
    async fn screen(&mut self, offers: &mut [SharedIndex], until: Instant) -> Result<()> {
        let mut by_statement: BTreeMap<usize, Vec<&mut SharedIndex>> = BTreeMap::new();
        offers.iter_mut().for_each(|offer| by_statement.entry(offer.statement).or_default().push(offer));
        let all: Set = (0..self.candidates.len()).collect();
        for (at, mut own) in by_statement {
            let subject = &self.subjects[at];
            let catalog = &subject.evidence.catalog;
            let has_it =
                catalog.available_extensions.contains("hypopg") || catalog.extensions.contains_key("hypopg");
            if !has_it || subject.reach.hides_plans || self.is_past(until) {
                continue;
            }
            let session = self.shelf.session(&subject.entry.application.role, &all).await?;
            session.begin().await?;
            let indexes: Vec<_> = own.iter().map(|offer| &offer.index).collect();
            let taken = match Hypothetical::open(session).await {
                Some(hypothetical) => {
                    hypothetical.screen(&subject.cases[0].variant.call, &indexes).await.unwrap_or_default()
                }
                None => Vec::new(),
            };
            session.rollback().await?;
            self.effort.indexes_screened += taken.len();
            own.iter_mut()
                .zip(taken)
                .filter(|(_, taken)| !taken)
                .for_each(|(offer, _)| offer.draft.promise /= 3.0);
        }
        offers.sort_by(|a, b| b.draft.promise.total_cmp(&a.draft.promise));
        Ok(())
    }

    /// On a full fork, drops the large candidates that have done the least. Returns whether there is room.
    async fn make_room(&mut self) -> Result<bool> {
        let room = ROOM_BYTES.max(self.data_bytes());
        let held =
            |lab: &Self| (0..lab.candidates.len()).filter(|at| !lab.candidates[*at].is_out).collect::<Set>();
        let is_full = |lab: &Self| held(lab).len() >= MAX_ON_FORK || lab.bytes(&held(lab)) > room;
        if !is_full(self) {
            return Ok(true);
        }
        let mut gains = vec![0.0_f64; self.candidates.len()];
        for case in self.subjects.iter().flat_map(|subject| &subject.cases) {
            for (at, route) in case.routes.iter().enumerate() {
                let gain = (case.base_ms() / case.ms(at)).ln() / route.needs.len() as f64;
                route.needs.iter().for_each(|need| gains[*need] = gains[*need].max(gain));
            }
        }
        // Those that no statement has been shown yet have had no chance.
        let shown = self.subjects.iter().flat_map(|subject| subject.seen.keys().flatten()).max().copied();
        let mut spare: Vec<_> =
            held(self).difference(&self.chosen).copied().filter(|at| Some(*at) <= shown).collect();
        let worth = |at: &usize| (gains[*at] + 0.01) / (self.candidates[*at].built.bytes as f64).sqrt();
        spare.sort_by(|a, b| worth(a).total_cmp(&worth(b)));
        spare.truncate(spare.len().div_ceil(3));
        spare.iter().for_each(|at| self.candidates[*at].is_out = true);
        self.shelf.discard(spare).await?;
        Ok(!is_full(self))
    }
}
