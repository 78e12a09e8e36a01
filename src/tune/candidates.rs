//! Designing candidates, building them, and working out what each means to each statement.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use afs_bench::{ENTRY_TOO_LONG, check_entry_lengths, is_statements_fault, safer_forms, within_limit};
use afs_consensus::search::{Effect, Focus, Model, Set, Testbed, Time};
use afs_core::units::duration;
use afs_core::{Catalog, Change, Draft, ErrorKind, Evidence, Index, Proposal, Result, TableName};
use afs_postgres::workload::Hypothetical;
use afs_propose::SharedIndex;

use super::tuner::{BuiltIndex, Measured, Tuner};
use crate::off_thread;

/// A plan slower than this is not run again just to see where its time goes.
pub(super) const ANALYSED_BELOW_MS: f64 = 1500.0;
/// A design that promises less adds nothing to those before it.
const LEAST_PROMISE: f64 = 1e-5;
/// HypoPG gets this share of the time for building, and a design that it passes over keeps this share of its promise.
const SCREENING: (f64, f64) = (0.25, 1.0 / 3.0);
/// A safer form that takes this many times longer to build than its B-tree, and over 5 s, does not do about as well.
const BUILD_PATIENCE: (f64, Duration) = (4.0, Duration::from_secs(5));

impl Tuner<'_> {
    pub async fn design_indexes(
        &mut self,
        focus: Vec<Focus>,
        allowance_ms: f64,
        limit: Duration,
    ) -> Result<()> {
        let (mut statements, mut callers) = (Vec::new(), Vec::new());
        let until = self.now_ms() + 2.0 * allowance_ms;
        let mut found = Vec::new();
        for one in &focus {
            found.push(self.analyse(one, self.is_past(until)).await?);
        }
        // Like statements in files of their own are listed apart.
        let mut alike: HashMap<_, Vec<_>> = HashMap::new();
        for admitted in self.statements.iter().map(|measured| measured.admitted) {
            alike.entry(&admitted.form).or_default().push(&admitted.entry.constants);
        }
        for (one, mut evidence) in focus.iter().zip(found) {
            // Every value that is not the same in all calls counts as a parameter.
            let alike = &alike[&self.statements[one.statement].admitted.form];
            let varies = |value: &String| alike.iter().any(|constants| !constants.contains(value));
            let literals = afs_sql::parameters::literals(&evidence.statement.sql);
            evidence.statement.params.extend(literals.into_iter().filter(varies).map(Some));
            statements.extend(evidence.of_inner().map(|(share, inner)| (one.weight * share, inner)));
            statements.push((one.weight, evidence));
            callers.resize(statements.len(), one.statement);
        }
        let (tried, budget) = (self.tried.clone(), self.options.storage_budget);
        let design =
            off_thread::within(limit, move || afs_propose::shared_indexes(&statements, &tried, budget));
        let mut offers = within_limit(design.await)?.unwrap_or_else(|| {
            self.lost.insert("There was no time to design indexes.".to_owned());
            Vec::new()
        });
        offers.retain(|offer| offer.draft.promise > LEAST_PROMISE);
        offers.iter_mut().for_each(|offer| offer.statement = callers[offer.statement]);
        self.screen(&mut offers, self.now_ms() + SCREENING.0 * allowance_ms).await?;
        offers.sort_by(|a, b| b.draft.promise.total_cmp(&a.draft.promise));
        offers.reverse();
        self.offers = offers;
        Ok(())
    }

    /// A statement's evidence with the plan in focus. That of its first case is kept.
    async fn analyse(&mut self, focus: &Focus, is_late: bool) -> Result<Evidence> {
        let measured = &mut self.statements[focus.statement];
        let mut evidence = measured.evidence.clone();
        if focus.case > 0 || measured.analysed != focus.plan.shape {
            let session = Self::enter(&mut self.bench, measured, &focus.hidden).await?;
            let call = &measured.statement.cases[focus.case].call;
            let may_run =
                matches!(focus.plan.time, Time::Run(..ANALYSED_BELOW_MS, _)) && !measured.is_bulk && !is_late;
            let analysed = if may_run { within_limit(session.analyze(call).await)? } else { None };
            for inner in evidence.inner.iter_mut().filter(|it| may_run && it.plan.execution_ms.is_some()) {
                inner.plan = within_limit(session.analyze(&inner.call).await)?.unwrap_or(inner.plan.clone());
            }
            evidence.statement.clone_from(&call.statement);
            evidence.plan = match analysed {
                Some(plan) => plan,
                None => session.explain(call).await?,
            };
            if focus.case == 0 {
                (measured.evidence, measured.analysed) = (evidence.clone(), focus.plan.shape);
            }
        }
        Ok(evidence)
    }

    /// Where the fork has HypoPG, those that their own statement's plan would not take go further back.
    async fn screen(&mut self, offers: &mut [SharedIndex], until: f64) -> Result<()> {
        let mut by_statement: BTreeMap<usize, Vec<&mut SharedIndex>> = BTreeMap::new();
        offers.iter_mut().for_each(|offer| by_statement.entry(offer.statement).or_default().push(offer));
        let all: Set = (0..self.candidates.len()).collect();
        for (at, mut own) in by_statement {
            let Measured { statement, evidence: Evidence { catalog, .. }, .. } = &self.statements[at];
            let has_it =
                catalog.available_extensions.contains("hypopg") || catalog.extensions.contains_key("hypopg");
            if !has_it || statement.reach.hides_plans || self.is_past(until) {
                continue;
            }
            let session = Self::enter(&mut self.bench, &self.statements[at], &all).await?;
            let indexes: Vec<_> = own.iter().map(|offer| &offer.index).collect();
            let taken = Hypothetical::screen(session, &statement.cases[0].call, &indexes).await?;
            self.screened += taken.len();
            let passed_over = own.iter_mut().zip(taken).filter(|(_, taken)| !taken);
            passed_over.for_each(|(offer, _)| offer.draft.promise *= SCREENING.1);
        }
        Ok(())
    }

    fn reaching(&self, table: &TableName) -> impl Iterator<Item = &Evidence> {
        let all = self.statements.iter().map(|measured| &measured.evidence);
        all.filter(move |evidence| evidence.catalog.table(table).is_some())
    }

    /// Builds the one index of a proposal. `None` where the server would not, or where its entries would be long.
    pub async fn build(
        &mut self,
        model: &mut Model,
        proposal: Proposal,
        limit: Duration,
    ) -> Result<Option<usize>> {
        let Some((change @ Change::Index(index), extensions)) = proposal.changes.split_last() else {
            return Ok(None);
        };
        let is_same =
            |known: &BuiltIndex| (&known.index.table, &known.index.name) == (&index.table, &index.name);
        if let Some(at) = self.candidates.iter().position(is_same) {
            return Ok((self.candidates[at].index == *index && !model.candidates[at].is_out).then_some(at));
        }
        // Candidates are hidden by the table that a statement names, so one on a partition would always be seen.
        let is_root = |catalog: &Catalog| {
            catalog.table(&index.table).is_some_and(|it| catalog.root(it).name == index.table)
        };
        let Some(catalog) = self.reaching(&index.table).next().map(|it| it.catalog.clone()).filter(is_root)
        else {
            return Ok(None);
        };
        let work = async {
            check_entry_lengths(self.bench.release().await?, &proposal.changes, &catalog, limit).await?;
            if !extensions.is_empty() {
                self.bench.commit(extensions, limit).await?;
            }
            self.bench.add(change, limit).await
        };
        match work.await {
            Ok(built) => {
                let candidate = BuiltIndex { index: index.clone(), proposal, built };
                let effects = self.statements.iter().map(|measured| self.effect(measured, &candidate));
                let at = model.add(built.bytes, effects.enumerate().filter_map(|(at, it)| Some((at, it?))));
                self.candidates.push(candidate);
                return Ok(Some(at));
            }
            Err(error) if !is_statements_fault(&error) => return Err(error),
            Err(error) if error.kind() == ErrorKind::Timeout => {
                self.lost.insert(format!("There was no time to build {}.", index.name));
            }
            Err(error) if error.sqlstate() == Some(ENTRY_TOO_LONG) => {
                Box::pin(self.build_forms_of(model, index, afs_core::units::milliseconds(limit))).await?;
            }
            Err(error) => tracing::debug!(%error, index = index.name, "a candidate could not be built"),
        }
        Ok(None)
    }

    /// `None` where the statement cannot touch the candidate's table.
    pub fn effect(&self, measured: &Measured<'_>, candidate: &BuiltIndex) -> Option<Effect> {
        let (catalog, reach, index) =
            (&measured.evidence.catalog, &measured.statement.reach, &candidate.index);
        let tables = || reach.tables.iter().filter_map(|name| catalog.table(name));
        if reach.complete && !tables().any(|table| catalog.root(table).name == index.table) {
            return None;
        }
        let is_read = |first: &String| measured.columns.contains(&(index.table.clone(), first.clone()));
        let most_rows = tables().filter_map(|table| table.rows).fold(1.0, f64::max);
        Some(Effect {
            may_serve: index.keys[0].column.as_ref().is_none_or(is_read)
                || index.predicate.is_some()
                || measured.serves_checks(index),
            table_share: catalog.table(&index.table).and_then(|table| table.rows).unwrap_or(0.0).max(1.0)
                / most_rows,
            upkeep_ms: self.upkeep_ms(measured, candidate).unwrap_or(0.0),
        })
    }

    /// Builds the indexes that take every row, and might do the work of a B-tree that took `build_ms`.
    pub async fn build_forms_of(
        &mut self,
        model: &mut Model,
        index: &Index,
        build_ms: f64,
    ) -> Result<Vec<usize>> {
        let limit = duration(BUILD_PATIENCE.0 * build_ms).max(BUILD_PATIENCE.1);
        let plans: Vec<_> = self.reaching(&index.table).map(|evidence| evidence.plan.clone()).collect();
        let Some(Evidence { statement, catalog, .. }) = self.reaching(&index.table).next().cloned() else {
            return Ok(Vec::new());
        };
        let forms =
            safer_forms(self.bench.release().await?, index, &catalog, &Vec::from_iter(&plans), limit).await?;
        let mut built = Vec::new();
        for form in forms.into_iter().filter(|form| !afs_propose::index_exists(form, &catalog)) {
            let mut draft = Draft::default();
            draft.setup.push(afs_sql::unnamed_index(&form));
            if let Ok(proposal) = afs_sql::gate(&draft, &statement, &catalog) {
                built.extend(self.build(model, proposal, limit).await?);
            }
        }
        Ok(built)
    }
}
