//! Runs the two statements on whatever rows the session sees, and says whether their answers agree.

use std::time::{Duration, Instant};

use afs_core::{Call, Error, ErrorKind, QueryExecutor, Result, RowSink, Statement, StatementKind};

use crate::answer::{Answer, Expectation, Flaw, Layout, Mismatch};
use crate::syntax::{Shape, quoted};
use crate::{Difference, Row};

/// How often the original is run again before a difference is believed. A single tie between two rows goes
/// unnoticed in all these runs once in 16 million times.
pub(crate) const RERUNS: usize = 24;
/// With fewer runs than this, a difference that ties could explain stays in doubt.
pub(crate) const CONVINCING_RERUNS: usize = 12;
/// The time limit for a setup, and for anything else that is not one of the two statements.
pub(crate) const HOUSEKEEPING: Duration = Duration::from_secs(3600);

pub(crate) type Params = [Option<String>];

/// Whether the statement is at fault, and not the connection or this machine.
pub(crate) fn is_statement_error(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Connection | ErrorKind::Io | ErrorKind::Fork)
}

/// `None` in place of an error that is the statement's own.
pub(crate) fn tolerate<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_statement_error(&error) => {
            tracing::trace!(%error, "a statement failed");
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// One of the two statements.
#[derive(Clone)]
pub(crate) struct Side {
    pub call: Call,
    /// How many of the parameters it takes.
    pub parameters: usize,
}

/// Another database, on which the candidate runs.
#[derive(Clone)]
pub(crate) struct Elsewhere<'a> {
    pub session: &'a dyn QueryExecutor,
    /// The places of the original's columns in its answer.
    pub columns: Vec<usize>,
}

struct Projected<'a>(Answer, &'a [usize]);

impl RowSink for Projected<'_> {
    fn row(&mut self, result: usize, values: &[Option<&str>]) -> Result<()> {
        self.0.row(result, &Vec::from_iter(self.1.iter().map(|at| values.get(*at).copied().flatten())))
    }
}

#[derive(Clone)]
pub(crate) struct Judge<'a> {
    pub session: &'a dyn QueryExecutor,
    pub elsewhere: Option<Elsewhere<'a>>,
    pub original: Side,
    pub candidate: Side,
    pub shape: Shape,
    /// The returned rows, then each table that a write can change.
    pub layouts: Vec<Layout>,
    /// What to run before the candidate, and take back after it.
    pub setup: &'a [String],
    /// Whether the original can answer differently each time: it writes, or calls a volatile function.
    pub varies: bool,
    /// Whether a write can add rows.
    pub inserts: bool,
    /// Nothing is run past this.
    pub deadline: Option<Instant>,
}

/// How much is spent on finding out what the original leaves open.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub reruns: usize,
    pub time: Duration,
    /// Whether to run it again even where its ranks should tell all: a server does not always sort as it ranks.
    pub doubts_ranks: bool,
}

impl Patience {
    pub const USUAL: Self = Self { reruns: RERUNS, time: Duration::MAX, doubts_ranks: false };
}

/// The result of holding an answer against the original's.
pub(crate) struct Ruling<'a> {
    pub expectation: Expectation<'a>,
    pub mismatch: Option<Mismatch>,
    /// Whether the mismatch might be one that the original allows.
    pub doubtful: bool,
}

impl Judge<'_> {
    pub fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// A time limit that ends just past the deadline, if not before.
    pub fn limit(&self, wanted: Duration) -> Result<Duration> {
        const JUST_PAST: Duration = Duration::from_millis(5);
        match self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(Duration::ZERO) => Err(Error::new(ErrorKind::Timeout, "the time ran out")),
            left => Ok(left.map_or(wanted, |left| wanted.min(left + JUST_PAST))),
        }
    }

    /// Runs a query of AFS's own as the application.
    pub async fn ask(&self, sql: &str, timeout: Duration) -> Result<Vec<Row>> {
        let call = Call::new(Statement::new(sql, StatementKind::Select), self.limit(timeout)?);
        let mut answer = Answer::new(1);
        self.session.answer(&call, &[], &mut answer).await?;
        answer.parts[0].head(usize::MAX)
    }

    /// Makes `random()`, by which ties are broken, give the same numbers in every check.
    pub async fn seed_ties(&self) -> Result<()> {
        tolerate(self.ask("SELECT setseed(0.5)", HOUSEKEEPING).await).map(drop)
    }

    /// The queries that show what a write did.
    pub fn effects(&self) -> Vec<String> {
        let effect = |layout: &Layout| {
            let columns: Vec<_> = layout.columns.iter().map(|column| quoted(&column.name)).collect();
            Some(format!("SELECT {} FROM {}", columns.join(", "), layout.table.as_ref()?))
        };
        self.layouts.iter().filter_map(effect).collect()
    }

    /// Runs a side, or a variation of its text.
    pub async fn run(&self, side: &Side, sql: Option<&str>, params: &Params) -> Result<Answer> {
        let mut call = side.call.clone().with_timeout(self.limit(side.call.timeout)?);
        call.statement.params = params.iter().take(side.parameters).cloned().collect();
        if let Some(sql) = sql {
            call.statement.sql = sql.to_owned();
        }
        let mut answer = Answer::new(self.layouts.len());
        let affected = self.session.answer(&call, &self.effects(), &mut answer).await?;
        Ok(answer.affecting(affected))
    }

    /// The candidate's answer, or its own error. The outer error is the setup's or the connection's.
    pub async fn run_candidate(&self, sql: Option<&str>, params: &Params) -> Result<Result<Answer>> {
        let answer = match &self.elsewhere {
            Some(Elsewhere { session, columns }) => {
                let mut sink = Projected(Answer::new(1), columns);
                let affected = session.answer(&self.candidate.call, &[], &mut sink).await;
                affected.map(|affected| sink.0.affecting(affected))
            }
            None => with_setup(self.session, self.setup, self.run(&self.candidate, sql, params)).await?,
        };
        match answer {
            Err(error) if !is_statement_error(&error) => Err(error),
            answer => Ok(answer),
        }
    }

    /// Holds `actual` against the original's answer. Where they are not plainly the same, finds out what the
    /// original leaves open.
    pub async fn rule<'s>(
        &'s self,
        original: &'s Answer,
        actual: &Answer,
        params: &Params,
        patience: Patience,
    ) -> Result<Ruling<'s>> {
        let shape = &self.shape;
        let mut expectation = Expectation::new(&self.layouts, original, shape.ordered);
        if original.is_identical(actual, shape.ordered) {
            return Ok(Ruling { expectation, mismatch: None, doubtful: false });
        }
        let mut mismatch = expectation.mismatch(actual)?;
        let mut ranked = false;
        if let (Some(sql), Some(Mismatch { part: 0, flaw: Flaw::Values | Flaw::Order })) =
            (&shape.ranked, mismatch)
            && let Some(mut rows) = tolerate(self.run(&self.original, Some(sql), params).await)?
        {
            expectation.allow_ties(rows.parts.swap_remove(0));
            (mismatch, ranked) = (expectation.mismatch(actual)?, true);
            if mismatch.is_some() && expectation.admit(original)? {
                mismatch = expectation.mismatch(actual)?;
            }
        }

        let is_about_order = mismatch
            .is_some_and(|found| found.flaw == Flaw::Order || found.flaw == Flaw::Values && shape.cut);
        let outer_ties = is_about_order && !ranked;
        let open =
            self.varies || shape.has_inner_ties || outer_ties || is_about_order && patience.doubts_ranks;
        let (started, mut reruns, mut shuffled) = (Instant::now(), 0, shape.shuffled.as_deref());
        let goes_on = |reruns| reruns < patience.reruns && (reruns < 2 || started.elapsed() < patience.time);
        while open && mismatch.is_some() && goes_on(reruns) {
            match tolerate(self.run(&self.original, shuffled, params).await)? {
                Some(other) if expectation.admit(&other)? => mismatch = expectation.mismatch(actual)?,
                Some(_) => {}
                None if shuffled.take().is_some() => continue,
                None => break,
            }
            reruns += 1;
        }
        let ties_untried =
            (shape.has_inner_ties || outer_ties) && (shuffled.is_none() || reruns < CONVINCING_RERUNS);
        Ok(Ruling { expectation, mismatch, doubtful: ties_untried })
    }

    /// A mismatch in words that hold no values.
    pub fn explain(&self, mismatch: Mismatch, original: &Answer, actual: &Answer) -> String {
        let (wanted, got) = (rows(original.parts[mismatch.part].count), actual.parts[mismatch.part].count);
        match (&self.layouts[mismatch.part].table, mismatch.flaw) {
            (Some(table), Flaw::Count) => {
                format!("the original leaves {wanted} in {table} and the rewrite {got}")
            }
            (Some(table), _) => format!("the two leave different values in {table}"),
            (None, Flaw::Count) => format!("the original returns {wanted} and the rewrite {got}"),
            (None, Flaw::Values) => format!("both return {wanted}, with different values"),
            (None, Flaw::Order) => "the rewrite returns the same rows in another order".to_owned(),
        }
    }

    /// A difference in one part of two answers, with no rows in it yet.
    pub fn difference(&self, part: usize, original: &Answer, actual: Option<&Answer>) -> Difference {
        let (layout, mut difference) = (&self.layouts[part], Difference::default());
        difference.table.clone_from(&layout.table);
        difference.columns = layout.columns.iter().map(|column| column.name.clone()).collect();
        difference.original_count = original.parts[part].count;
        difference.rewrite_count = actual.map_or(0, |actual| actual.parts[part].count);
        difference
    }
}

pub(crate) fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}

/// Does `work` in a transaction or savepoint that is then rolled back.
pub(crate) async fn rolled_back<T>(
    session: &dyn QueryExecutor,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    session.begin().await?;
    let result = work.await;
    let ended = session.rollback().await;
    result.and_then(|value| ended.map(|()| value))
}

/// Does `work` with a setup in place.
pub(crate) async fn with_setup<T>(
    session: &dyn QueryExecutor,
    setup: &[String],
    work: impl Future<Output = T>,
) -> Result<T> {
    if setup.is_empty() {
        return Ok(work.await);
    }
    rolled_back(session, async {
        run_all(session, setup).await?;
        Ok(work.await)
    })
    .await
}

pub(crate) async fn run_all(session: &dyn QueryExecutor, statements: &[String]) -> Result<()> {
    for sql in statements {
        session.execute(sql, HOUSEKEEPING).await?;
    }
    Ok(())
}
