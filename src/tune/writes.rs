//! What writes pay for the indexes, and whether the workload still gains.

use afs_core::{Call, Gain, Objective, Result, Statement, StatementKind, WritePrice, quote_literal};
use afs_postgres::workload::{commit_unobserved, trace_write};

use super::afresh::Outcome;
use super::lab::{Lab, Set};
use crate::parameters::{is_statements_fault, or_nothing};

const COMMITTED_REPEATS: usize = 2;
const TRACES: usize = 3;

impl Lab<'_> {
    /// On a full page no update is heap-only, and one that is rolled back never leaves it, so that an index
    /// that ends such updates would look free. Committed repeats that change no value move the rows to where
    /// there is room, as the application's own updates have done at the source.
    pub async fn make_room_on_pages(&mut self, at: usize) -> Result<()> {
        let subject = &self.subjects[at];
        if subject.evidence.statement.kind != StatementKind::Update || subject.is_bulk {
            return Ok(());
        }
        let application = &subject.entry.application;
        let path = subject.evidence.catalog.search_path.iter().map(|schema| afs_core::quote_ident(schema));
        let settings = application
            .settings
            .clone()
            .into_iter()
            .chain([("search_path".to_owned(), path.collect::<Vec<_>>().join(","))]);
        let settings = settings.chain(application.role.clone().map(|role| ("role".to_owned(), role)));
        let set = |(name, value): (String, String)| {
            format!("SELECT set_config({}, {}, true);", quote_literal(&name), quote_literal(&value))
        };
        let settings: String = settings.map(set).collect();
        let session = self.shelf.release().await?;
        for call in subject.cases.iter().map(|case| &case.variant.call) {
            let Call { statement, timeout, .. } = call;
            let Some(idle) = afs_sql::parameters::idle_update(&statement.sql) else { continue };
            let values: Vec<_> = statement
                .params
                .iter()
                .map(|value| value.as_deref().map_or("NULL".to_owned(), quote_literal))
                .collect();
            let mut bound = call.clone();
            bound.statement = Statement::new(afs_sql::bind(&idle, &values)?, StatementKind::Update);
            // What a function does while it picks the rows would be committed too.
            if or_nothing(session.reach(&bound).await)?
                .is_none_or(|reach| !reach.volatile_functions.is_empty())
            {
                continue;
            }
            let sql = settings.clone() + &bound.statement.sql;
            for _ in 0..COMMITTED_REPEATS {
                if or_nothing(commit_unobserved(session, &subject.reach.tables, &sql, *timeout).await)?
                    .is_none()
                {
                    break;
                }
            }
        }
        Ok(())
    }

    pub async fn write_price(&mut self, at: usize, set: &Set) -> Result<Option<WritePrice>> {
        let mut sides = Vec::new();
        for hidden in [self.hidden(at, &Set::new()), self.hidden(at, set)] {
            self.shelf.release().await?;
            let subject = &self.subjects[at];
            let session = self.shelf.session(&subject.entry.application.role, &hidden).await?;
            let (mut wal_bytes, mut updated, mut hot) = (Vec::new(), 0.0, 0.0);
            for _ in 0..if subject.is_bulk { 1 } else { TRACES } {
                match trace_write(session, &subject.cases[0].variant.call).await {
                    Ok(trace) => {
                        wal_bytes.push(trace.wal_bytes);
                        (updated, hot) = (updated + trace.updated, hot + trace.hot_updated);
                    }
                    Err(error) if is_statements_fault(&error) => return Ok(None),
                    Err(error) => return Err(error),
                }
            }
            // Whole pages after a checkpoint, and other sessions, only add to it.
            sides.push((
                wal_bytes.into_iter().fold(f64::MAX, f64::min),
                (updated > 0.0).then(|| hot / updated),
            ));
        }
        let mut price = WritePrice::default();
        ((price.wal_bytes_before, price.hot_before), (price.wal_bytes_after, price.hot_after)) =
            (sides[0], sides[1]);
        let written = self.subjects[at].evidence.plan.root.table.as_ref();
        let counters =
            written.and_then(|table| self.survey.activity.get(table)).filter(|seen| seen.updated > 0);
        price.hot_at_source = counters
            .map(|seen| seen.hot_updated as f64 / seen.updated as f64)
            .filter(|_| price.hot_before.is_some());
        Ok(Some(price))
    }

    /// Puts the measured prices in place of the estimates, and takes out what then no longer pays. Returns
    /// whether the set changed.
    pub async fn reprice_writes(&mut self, may_choose: bool) -> Result<bool> {
        let before = self.advised();
        let mut upkeep = vec![0.0_f64; self.candidates.len()];
        let mut times = Vec::new();
        for at in 0..self.subjects.len() {
            let prices: Vec<_> =
                self.upkeep(at).into_iter().filter(|(candidate, _)| before.contains(candidate)).collect();
            let subject = &mut self.subjects[at];
            let Some(outcome) = &subject.outcome else { continue };
            let before_ms = subject.mean(|case| outcome.measurements[case].before_ms);
            let after_ms = subject.mean(|case| outcome.measurements[case].after_ms);
            times.push((subject.entry.calls, before_ms, after_ms));
            let estimated: f64 = prices.iter().map(|(_, ms)| ms).sum();
            if estimated > 0.0 && subject.needs(&outcome.routes).is_empty() {
                // A price under the estimate may be noise, so it is believed only in part.
                let factor = ((after_ms - before_ms) / estimated).max(0.5);
                subject.upkeep_factor *= factor;
                prices
                    .iter()
                    .for_each(|(candidate, ms)| upkeep[*candidate] += subject.entry.calls * ms * factor);
            }
        }
        let dearest = before
            .iter()
            .copied()
            .filter(|at| upkeep[*at] > 0.0)
            .max_by(|a, b| upkeep[*a].total_cmp(&upkeep[*b]));
        // With no upkeep to blame, it is an index in sight of the statement that loses most.
        let loss = |at: &usize| {
            let subject = &self.subjects[*at];
            let lost = |outcome: &Outcome| {
                subject
                    .mean(|case| outcome.measurements[case].after_ms - outcome.measurements[case].before_ms)
            };
            subject.entry.calls * subject.outcome.as_ref().map_or(0.0, lost)
        };
        let is_slowed = |at: &usize| {
            let outcome = self.subjects[*at].outcome.iter();
            self.subjects[*at].is_write()
                && outcome.flat_map(|it| &it.measurements).any(|it| it.gain == Gain::Slower)
        };
        let loser = (0..self.subjects.len()).filter(is_slowed).max_by(|a, b| loss(a).total_cmp(&loss(b)));
        let in_sight = loser.and_then(|at| self.visible(at, &before).pop());
        let Some(dearest) = dearest.or(in_sight) else { return Ok(false) };
        if may_choose {
            // Only removals: an addition would have to be measured on a fork that the writes have changed.
            for candidate in self.chosen.clone().into_iter().filter(|at| upkeep[*at] > 0.0) {
                let rest: Set = self.chosen.iter().copied().filter(|kept| *kept != candidate).collect();
                let selection = self.selection(1.15, None);
                if selection.score(&rest) > selection.score(&self.chosen) + 0.02 {
                    self.ban(candidate);
                }
            }
        }
        let gains = |objective: Objective| {
            objective.speedup(times.iter().copied()).is_some_and(|speedup| speedup > 1.0)
        };
        if self.advised() == before && !(gains(self.objective) && gains(Objective::TotalTime)) {
            self.ban(dearest);
        }
        Ok(self.advised() != before)
    }
}
