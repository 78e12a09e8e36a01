//! The fork with its candidates, and the two things asked of it: which plan, and how long.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use afs_bench::{Built, ENTRY_TOO_LONG, Shelf, check_entry_lengths, milliseconds};
use afs_consensus::selection::{Demand, Selection};
use afs_core::{
    Change, ErrorKind, Index, Objective, Proposal, Result, SearchEffort, StatementKind, TableName,
    TunedStatement,
};

use super::TuneOptions;
use super::outline::{outline, shape};
use super::pace::Pace;
use super::subject::{Route, Subject, Time};
use super::survey::Survey;
use crate::parameters::is_statements_fault;

pub(super) type Set = BTreeSet<usize>;

/// Adding one entry to an index takes about this many times what a build spends on each row.
const UPKEEP_OVER_BUILD: f64 = 8.0;
/// A hopeful choice takes a plan that is wholly new to save this share of its estimate.
const NOVEL_HOPE: f64 = 0.25;
/// A plan slower than this is run once, since a first run's extra work is a small part of it.
const ONCE_FROM_MS: f64 = 90.0;

/// An index that was built on the fork.
pub(super) struct Candidate {
    pub index: Index,
    /// With the extension that it needs, and its hazards.
    pub proposal: Proposal,
    pub built: Built,
    /// It was dropped again, or may not be chosen.
    pub is_out: bool,
    /// It has been held against its forms that take every row.
    pub was_challenged: bool,
}

pub(super) struct Lab<'a> {
    pub shelf: Shelf,
    pub pace: Pace,
    pub survey: &'a Survey,
    pub options: &'a TuneOptions,
    pub objective: Objective,
    /// When the whole run should be over.
    pub deadline: Instant,
    pub subjects: Vec<Subject>,
    pub skipped: Vec<TunedStatement>,
    pub candidates: Vec<Candidate>,
    /// The changes to statistics that are in place, each with its statements.
    pub statistics: Vec<(Proposal, Built, Vec<usize>)>,
    /// The best set so far.
    pub chosen: Set,
    /// The candidates that a rewrite needs, which the choice does not see.
    pub pinned: Set,
    pub effort: SearchEffort,
    pub warnings: Vec<String>,
    /// What was to be tried, and ran out of time.
    pub lost: BTreeSet<String>,
}

impl Lab<'_> {
    pub fn is_past(&self, moment: Instant) -> bool {
        Instant::now() >= moment || self.options.stop.is_requested()
    }

    pub fn bytes(&self, set: &Set) -> u64 {
        set.iter().map(|at| self.candidates[*at].built.bytes).sum()
    }

    pub fn fits_budget(&self, set: &Set) -> bool {
        self.options.storage_budget.is_none_or(|budget| self.bytes(set) <= budget)
    }

    /// The size of the workload's tables.
    pub fn data_bytes(&self) -> u64 {
        let tables = self.subjects.iter().flat_map(|subject| {
            let catalog = &subject.evidence.catalog;
            let roots =
                subject.reach.tables.iter().filter_map(|name| Some(catalog.root(catalog.table(name)?)));
            roots.filter_map(|table| Some((&table.name, table.bytes?)))
        });
        tables.collect::<BTreeSet<_>>().into_iter().map(|(_, bytes)| bytes).sum()
    }

    /// The candidates on the tables that a statement can touch.
    pub fn on_tables(&self, subject: usize) -> impl Iterator<Item = usize> {
        let subject = &self.subjects[subject];
        let catalog = &subject.evidence.catalog;
        let roots: Vec<_> = subject
            .reach
            .tables
            .iter()
            .filter_map(|name| Some(&catalog.root(catalog.table(name)?).name))
            .collect();
        (0..self.candidates.len())
            .filter(move |at| !subject.reach.complete || roots.contains(&&self.candidates[*at].index.table))
    }

    pub fn hidden(&self, subject: usize, visible: &Set) -> Set {
        self.on_tables(subject).filter(|at| !visible.contains(at)).collect()
    }

    pub fn visible(&self, subject: usize, set: &Set) -> Vec<usize> {
        self.on_tables(subject).filter(|at| set.contains(at)).collect()
    }

    /// Whether a foreign key's check, whose plan the server does not show, could use a candidate.
    pub fn serves_checks(&self, subject: usize, candidate: usize) -> bool {
        let (subject, index) = (&self.subjects[subject], &self.candidates[candidate].index);
        let keys =
            subject.evidence.catalog.table(&index.table).into_iter().flat_map(|table| &table.foreign_keys);
        let updated = || afs_sql::updated_columns(&subject.evidence.statement.sql);
        keys.filter(|key| index.keys[0].column.as_ref().is_some_and(|first| key.columns.contains(first)))
            .filter(|key| index.predicate.is_none() && subject.reach.written.contains(&key.references))
            .any(|key| match subject.evidence.statement.kind {
                StatementKind::Insert | StatementKind::Select => false,
                StatementKind::Update => {
                    updated().iter().any(|column| key.referenced_columns.contains(column))
                }
                _ => true,
            })
    }

    /// The route that each case of a statement takes under a set. Nothing is run.
    pub async fn plan(&mut self, subject: usize, set: &Set) -> Result<Vec<usize>> {
        let visible = self.visible(subject, set);
        if let Some(routes) = self.subjects[subject].seen.get(&visible) {
            return Ok(routes.clone());
        }
        let hidden = self.hidden(subject, set);
        self.plan_without(subject, &visible, &hidden).await
    }

    /// Like [`plan`](Self::plan) for every statement. One set of drops serves them all.
    pub async fn plan_all(&mut self, set: &Set) -> Result<Vec<Vec<usize>>> {
        let hidden: Set = (0..self.candidates.len()).filter(|at| !set.contains(at)).collect();
        let mut all = Vec::new();
        for subject in 0..self.subjects.len() {
            let visible = self.visible(subject, set);
            all.push(match self.subjects[subject].seen.get(&visible) {
                Some(routes) => routes.clone(),
                None => self.plan_without(subject, &visible, &hidden).await?,
            });
        }
        Ok(all)
    }

    async fn plan_without(&mut self, subject: usize, visible: &[usize], hidden: &Set) -> Result<Vec<usize>> {
        let unseen: Set = visible.iter().copied().filter(|at| self.serves_checks(subject, *at)).collect();
        let subject = &mut self.subjects[subject];
        let session = self.shelf.session(&subject.entry.application.role, hidden).await?;
        let mut routes = Vec::new();
        for case in &mut subject.cases {
            let call = case
                .variant
                .call
                .clone()
                .with_timeout(case.variant.call.timeout.max(Duration::from_secs(20)));
            let plan = session.explain(&call).await?;
            let is_used = |at: &usize| unseen.contains(at) || self.candidates[*at].index.is_used_by(&plan);
            let needs = visible.iter().copied().filter(is_used).collect();
            // The checks take every index that they can, so each more of those makes the plan preferred.
            let cost = plan.root.total_cost.max(0.01) * 0.99_f64.powi(unseen.len() as i32);
            let route = Route {
                shape: shape(&plan),
                outline: outline(&plan),
                needs,
                under: visible.to_vec(),
                cost,
                time: Time::Unknown,
            };
            routes.push(case.record(route, hidden));
        }
        subject.seen.insert(visible.to_vec(), routes.clone());
        Ok(routes)
    }

    /// Runs a route under a set that is known to lead to it, and cuts it off past `limit_ms`.
    pub async fn time(
        &mut self,
        subject: usize,
        case: usize,
        route: usize,
        set: &Set,
        limit_ms: f64,
    ) -> Result<()> {
        let hidden = self.hidden(subject, set);
        let subject = &mut self.subjects[subject];
        if subject.is_bulk {
            return Ok(());
        }
        let session = self.shelf.session(&subject.entry.application.role, &hidden).await?;
        let case = &mut subject.cases[case];
        let mut best = f64::INFINITY;
        // A first run may find the index on disk, and its catalog entries unread.
        let limit_ms = limit_ms * 1.2 + 25.0;
        let by_the_clock = Duration::from_secs_f64(limit_ms * self.pace.slowness(session).await? / 1000.0);
        let call = case.variant.call.clone().with_timeout(by_the_clock.min(case.variant.call.timeout));
        let mut spent_ms = 0.0;
        for run in 1..=5 {
            match self.pace.time(session, &call).await {
                Ok(Some(paced)) => (best, spent_ms) = (best.min(paced.steady_ms), spent_ms + paced.ms),
                Ok(None) => spent_ms += milliseconds(call.timeout),
                // As when an index refuses a row that a write stores.
                Err(error) if is_statements_fault(&error) => {
                    case.routes[route].time = Time::AtLeast(case.base_ms() * 10.0 + 1.0);
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
            if spent_ms > if run == 1 { ONCE_FROM_MS } else { 25.0 } {
                break;
            }
        }
        let (limit_ms, time) =
            (limit_ms.min(milliseconds(case.variant.call.timeout)), &mut case.routes[route].time);
        *time = match *time {
            _ if best.is_finite() => time.with_look(best),
            Time::Run(..) => time.with_look(limit_ms),
            _ => Time::AtLeast(limit_ms),
        };
        Ok(())
    }

    /// The milliseconds that each candidate is likely to add to a write.
    pub fn upkeep(&self, at: usize) -> Vec<(usize, f64)> {
        let subject = &self.subjects[at];
        let (statement, catalog) = (&subject.evidence.statement, &subject.evidence.catalog);
        if !subject.is_write() || statement.kind == StatementKind::Delete {
            return Vec::new();
        }
        let changed = subject
            .evidence
            .plan
            .root
            .children
            .last()
            .map(|input| input.actual_rows.unwrap_or(input.estimated_rows));
        let rows =
            subject.entry.rows.map(|rows| rows / subject.entry.calls.max(1.0)).or(changed).unwrap_or(1.0);
        let updated = afs_sql::updated_columns(&statement.sql);
        let holds_updated = |index: &Index| {
            let names = afs_sql::names_in(&afs_sql::index_definition(index)).unwrap_or_default();
            names.iter().any(|name| updated.contains(name))
        };
        let price = |at: usize| {
            let Candidate { index, built, .. } = &self.candidates[at];
            let table =
                catalog.table(&index.table).filter(|table| subject.reach.written.contains(&table.name))?;
            let entry_ms =
                (UPKEEP_OVER_BUILD * built.ms / table.rows.unwrap_or(0.0).max(10_000.0)).max(0.003);
            let counters = self.survey.activity.get(&table.name).filter(|seen| seen.updated > 0);
            let hot = counters.map_or(1.0, |seen| seen.hot_updated as f64 / seen.updated as f64);
            // An update that changes no indexed column makes no entry, unless its page is full.
            let entries = match statement.kind {
                StatementKind::Update if table.indexes.iter().any(holds_updated) => 1.0,
                StatementKind::Update if holds_updated(index) => 1.0 + hot * table.indexes.len() as f64,
                StatementKind::Update => 1.0 - hot,
                _ => 1.0,
            };
            Some((at, subject.upkeep_factor * rows * entries * entry_ms))
        };
        self.on_tables(at).filter_map(price).collect()
    }

    /// How little a case's timed plans say about each of its plans, from 0 to 1. The planner's cost is a poor
    /// guide to what an index gives, above all on the statement's largest table.
    pub fn novelty(&self, at: usize, case: usize) -> Vec<f64> {
        let subject = &self.subjects[at];
        let (catalog, routes) = (&subject.evidence.catalog, &subject.cases[case].routes);
        let rows =
            |table: &TableName| catalog.table(table).and_then(|table| table.rows).unwrap_or(0.0).max(1.0);
        let most = subject.reach.tables.iter().map(rows).fold(1.0, f64::max);
        let timed = routes.iter().filter(|route| route.time != Time::Unknown);
        let tried: Set = timed.flat_map(|route| &route.needs).copied().collect();
        let novelty = |route: &Route| {
            let untried = route.needs.iter().filter(|need| !tried.contains(need));
            let shares = untried.map(|need| rows(&self.candidates[*need].index.table) / most);
            shares.fold(0.0, f64::max).min(1.0).powf(0.3)
        };
        routes.iter().map(novelty).collect()
    }

    /// Everything known, for choosing a set; or only the given routes, for judging the set that led to them.
    pub fn selection(&self, hope: f64, only: Option<&[Vec<usize>]>) -> Selection {
        let demand = |(at, subject): (usize, &Subject)| {
            let case = |case: usize| {
                let routes = &subject.cases[case].routes;
                let is_open = |route: &usize| match only {
                    Some(only) => only[at][case] == *route,
                    None => routes[*route].needs.iter().all(|need| !self.candidates[*need].is_out),
                };
                let novelty = if hope < 1.0 { self.novelty(at, case) } else { vec![0.0; routes.len()] };
                let offer =
                    |route: usize| subject.offer(case, route, hope * (1.0 - NOVEL_HOPE * novelty[route]));
                (subject.share(case), (0..routes.len()).filter(is_open).map(offer).collect())
            };
            Demand {
                calls: subject.entry.calls,
                cases: (0..subject.cases.len()).map(case).collect(),
                upkeep: self.upkeep(at),
            }
        };
        let sizes = self.candidates.iter().map(|candidate| candidate.built.bytes).collect();
        let budget =
            self.options.storage_budget.map(|budget| budget.saturating_sub(self.bytes(&self.pinned)));
        let demands = self.subjects.iter().enumerate().map(demand).collect();
        Selection::new(self.objective, sizes, budget, self.data_bytes(), demands)
    }

    /// How much of the objective rides on each statement, given its routes; 1 on average.
    pub fn weights(&self, routes: &[Vec<usize>]) -> Vec<f64> {
        let times = self
            .subjects
            .iter()
            .zip(routes)
            .map(|(subject, routes)| subject.entry.calls * subject.ms(routes));
        let total: f64 = times.clone().sum();
        let weight = |ms: f64| {
            if self.objective == Objective::TotalTime { ms / total * routes.len() as f64 } else { 1.0 }
        };
        times.map(weight).collect()
    }

    /// Builds the one index of a proposal. `None` where the server would not, or where its entries would be long.
    pub async fn build(&mut self, proposal: Proposal, limit: Duration) -> Result<Option<usize>> {
        let Some(Change::Index(index)) = proposal.changes.last().cloned() else { return Ok(None) };
        let is_same =
            |known: &Candidate| (&known.index.table, &known.index.name) == (&index.table, &index.name);
        if let Some(at) = self.candidates.iter().position(is_same) {
            return Ok((self.candidates[at].index == index && !self.candidates[at].is_out).then_some(at));
        }
        let extensions = &proposal.changes[..proposal.changes.len() - 1];
        let mut catalogs = self.subjects.iter().map(|subject| &subject.evidence.catalog);
        let Some(catalog) = catalogs.find(|catalog| catalog.table(&index.table).is_some()) else {
            return Ok(None);
        };
        let work = async {
            check_entry_lengths(self.shelf.release().await?, &proposal.changes, catalog, limit).await?;
            if !extensions.is_empty() {
                self.shelf.commit(extensions, limit).await?;
            }
            self.shelf.add(&Change::Index(index.clone()), limit).await
        };
        match work.await {
            Ok(built) => self.candidates.push(Candidate {
                index,
                proposal,
                built,
                is_out: false,
                was_challenged: false,
            }),
            Err(error) if is_statements_fault(&error) => {
                tracing::debug!(%error, index = index.name, "a candidate could not be built");
                if error.kind() == ErrorKind::Timeout {
                    self.lost.insert(format!("There was no time to build {}.", index.name));
                } else if error.sqlstate() == Some(ENTRY_TOO_LONG) {
                    Box::pin(self.build_safer_forms(&index, limit)).await?;
                }
                return Ok(None);
            }
            Err(error) => return Err(error),
        }
        self.effort.indexes_built += 1;
        Ok(Some(self.candidates.len() - 1))
    }
}
