//! What would mend a slower statement: a short run of `optimize`'s search, on top of the change.

use std::time::{Duration, Instant};

use afs_bench::is_statements_fault;
use afs_core::check::Check;
use afs_core::{Evidence, Phase, Result, State, Trial, WorkloadStatement};

use super::checker::Checker;
use crate::OptimizeOptions;
use crate::inner::inner_statements;
use crate::optimize::{Field, Runner, Search, Subject};

/// The time for one statement's search, and for them all.
const SEARCH: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(40));

impl Checker<'_> {
    /// The statements that lose most time go first.
    pub async fn find_cures(&mut self, result: &mut Check) -> Result<()> {
        let until = self.deadline.min(Instant::now() + SEARCH.1);
        let mut rows = Vec::from_iter(result.statements.iter_mut().filter(|row| row.is_regression()));
        let lost = |row: &afs_core::check::CheckedStatement| {
            row.calls * (row.after_ms.unwrap_or(0.0) - row.before_ms.unwrap_or(0.0))
        };
        rows.sort_by(|a, b| lost(b).total_cmp(&lost(a)));
        self.bench.drop_twin().await?;
        for row in rows {
            let Some(at) = self.slower.iter().position(|(id, _)| *id == row.id) else { continue };
            let (statement, left) =
                (self.slower.swap_remove(at).1, until.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                row.notes.push("There was no time to look for a cure.".to_owned());
                continue;
            }
            self.options.progress.enter(Phase::Measuring).step(format!("Looking for a cure for {}", row.id));
            match Box::pin(self.search(statement, left.min(SEARCH.0))).await {
                Err(error) if is_statements_fault(&error) => self.bench.recover().await?,
                cure => row.cure = cure?,
            }
        }
        Ok(())
    }

    async fn search(&mut self, mut statement: WorkloadStatement, budget: Duration) -> Result<Option<Trial>> {
        let (call, started) = (statement.cases[0].call.clone(), Instant::now());
        let (options, application) =
            (OptimizeOptions::default().time_budget(budget), statement.application.clone());
        statement.reach = self.bench.enter(&application, &State::default()).await?.reach(&call).await?;
        let subject = Subject::measure(&mut self.bench, statement, State::default()).await?;
        let (session, reach) =
            (self.bench.enter(&application, &subject.base).await?, &subject.statement.reach);
        let mut evidence = Evidence::default();
        evidence.catalog = session.catalog(reach.complete.then_some(&reach.tables[..])).await?;
        evidence.columns =
            session.describe(&call).await?.columns.into_iter().map(|column| column.name).collect();
        let ms = subject.baseline.ms.unwrap_or_default();
        evidence.inner = inner_statements(session, &call, ms, reach, &evidence.catalog).await?;
        (evidence.plan, evidence.statement) = (subject.baseline.plan.clone(), call.statement);
        evidence.kinds.clone_from(&options.kinds);
        let mut search = Search::new(Field::new(&options, &[]), &options, &evidence, started).skimming(ms);
        let decision = search.run(&mut [Runner::new(&mut self.bench, subject, &evidence.catalog)]).await?;
        Ok(search.field.winner(&decision).cloned())
    }
}
