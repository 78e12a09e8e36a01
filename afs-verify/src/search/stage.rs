//! Puts a generated database on the fork and runs both statements on it.

use std::time::Duration;

use afs_core::{Error, ErrorKind, Result, Sandbox, TableName};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::sample::Sample;
use super::schema::Schema;
use super::values::Values;
use crate::Difference;
use crate::answer::Answer;
use crate::judge::{
    CONVINCING_RERUNS, HOUSEKEEPING, Judge, Params, Patience, RERUNS, is_statement_error, rolled_back,
    run_all, tolerate,
};

const LOAD_TIMEOUT: Duration = Duration::from_secs(30);
/// How many other physical orders of the same rows the original is run on before a difference is believed.
const PHYSICAL_ORDERS: usize = 8;
/// How often a candidate whose ties are broken at random is run to see whether it can answer wrongly.
pub(super) const DRAWS: usize = 16;
/// With ties inside it, the original is run this often for each row, so that even the rarest draw comes up; and at most this often.
const RERUNS_WITH_TIES: (usize, usize) = (20, 800);
const SHOWN: usize = 20;

pub(super) enum Outcome {
    /// The server turned the rows down.
    Rejected(Error),
    /// The original failed.
    Skipped,
    /// The original ran out of time, or else it is not known which did.
    TimedOut,
    /// The candidate ran out of time, and the original did not.
    RewriteTimedOut,
    Agreed(Agreement),
    Differed(Box<Disagreement>),
}

pub(super) struct Agreement {
    /// The rows that the original returned or changed.
    pub rows: u64,
    pub digest: u128,
    pub undetermined: Vec<String>,
    /// Whether there was anything that the original determines.
    pub compared: bool,
    /// Whether the probe changed its statement's answer.
    pub probe_hit: bool,
}

impl Agreement {
    pub fn new(rows: u64, original: &Answer) -> Self {
        Self { rows, digest: original.digest(), undetermined: Vec::new(), compared: true, probe_hit: false }
    }
}

pub(super) struct Disagreement {
    pub reason: String,
    pub answers: Difference,
    /// Whether the original might allow it.
    pub doubtful: bool,
}

/// What to do on a database besides comparing the two answers.
#[derive(Clone, Copy, Default)]
pub(super) struct Extras<'a> {
    /// A variation of the rewrite (true) or of the original (false).
    pub probe: Option<(bool, &'a str)>,
    /// Run the candidate with its ties broken at random, this many times, in place of its own text.
    pub draws: usize,
    /// Make sure of a difference, by giving the original the same rows in other orders.
    pub confirm: bool,
}

#[derive(Clone)]
pub(super) struct Stage<'a> {
    pub judge: Judge<'a>,
    pub schema: &'a Schema,
    pub values: &'a Values,
    pub sandbox: &'a dyn Sandbox,
    /// The candidate with its ties broken at random.
    pub shuffled: Option<String>,
    /// The materialized views that both statements read, each after those that it reads.
    pub shared_views: Vec<TableName>,
    /// What brings the candidate's own materialized views up to date.
    pub refresh: &'a [String],
    /// What is emptied for generated rows.
    pub relations: Vec<TableName>,
    /// What is then run, for both statements.
    pub setup: &'a [String],
}

impl Stage<'_> {
    /// Does `work` on tables that have just been emptied.
    pub async fn afresh<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let session = self.judge.session;
        rolled_back(session, async {
            session.empty(&self.relations, self.judge.limit(HOUSEKEEPING)?).await?;
            run_all(session, self.setup).await?;
            self.judge.seed_ties().await?;
            work.await
        })
        .await
    }

    /// The statements that build a database on an empty copy of the schema.
    pub fn script(&self, sample: &Sample) -> Vec<String> {
        let mut script =
            sample.statements(self.schema, self.values, self.sandbox, self.judge.session.database().engine);
        // Otherwise the next key that a write draws could be one that was generated.
        let written =
            |name: &TableName| self.judge.layouts.iter().any(|layout| layout.table.as_ref() == Some(name));
        for (stored, rows) in self.schema.tables.iter().zip(&sample.tables) {
            if self.judge.inserts && !rows.is_empty() && written(&stored.table.name) {
                script.extend(self.sandbox.skip_used_keys(&stored.table));
            }
        }
        let views = self.shared_views.iter().filter(|_| sample.refreshed);
        script.extend(views.filter_map(|view| self.sandbox.refresh(view)));
        script
    }

    /// The script, then whatever else has to happen before the statements run.
    pub fn loading(&self, sample: &Sample) -> Vec<String> {
        let mut script = self.script(sample);
        let defers = |stored: &super::schema::Stored| {
            let table = &stored.table;
            !table.triggers.is_empty()
                || table.foreign_keys.iter().any(|key| key.deferrable)
                || table.unique_keys.iter().any(|key| key.deferrable)
                || stored.has_unknown_key()
        };
        if self.schema.tables.iter().any(defers) {
            script.extend(self.sandbox.check_deferred());
        }
        script.extend(self.refresh.iter().filter(|_| self.judge.setup.is_empty()).cloned());
        script
    }

    /// Does `work` with the database in place. The inner error is the server's refusal of the rows.
    async fn on<T>(&self, sample: &Sample, work: impl Future<Output = Result<T>>) -> Result<Result<T>> {
        let script = self.loading(sample);
        let session = self.judge.session;
        rolled_back(session, async {
            if !script.is_empty() {
                match session.execute(&script.join(";\n"), self.judge.limit(LOAD_TIMEOUT)?).await {
                    Err(error) if error.kind() == ErrorKind::Timeout => return Err(error),
                    Err(error) if is_statement_error(&error) => return Ok(Err(error)),
                    loaded => loaded?,
                }
            }
            work.await.map(Ok)
        })
        .await
    }

    pub async fn attempt(&self, sample: &Sample, extras: Extras<'_>) -> Result<Outcome> {
        let params = sample.params(self.schema, self.values);
        let (mut others, mut patience) = (Vec::new(), Patience::USUAL);
        if extras.confirm {
            patience.doubts_ranks = true;
            if sample.series.is_some() {
                patience.reruns = CONVINCING_RERUNS;
            } else if self.judge.shape.has_inner_ties {
                patience.reruns = (RERUNS_WITH_TIES.0 * sample.rows()).clamp(RERUNS, RERUNS_WITH_TIES.1);
            }
            let (mut other, mut rng) = (sample.clone(), ChaCha8Rng::seed_from_u64(0));
            for round in 0..if sample.series.is_some() { 2 } else { PHYSICAL_ORDERS } {
                other.series.iter_mut().for_each(|series| series.goes_first ^= true);
                other
                    .tables
                    .iter_mut()
                    .for_each(|rows| if round == 0 { rows.reverse() } else { rows.shuffle(&mut rng) });
                let run = async { tolerate(self.judge.run(&self.judge.original, None, &params).await) };
                others.extend(self.on(&other, Box::pin(run)).await?.ok().flatten());
            }
        }
        let outcome = self.on(sample, Box::pin(self.compare(&params, extras, patience, &others))).await?;
        // What was cut off by the deadline may have been the run that explains a difference.
        self.judge.limit(LOAD_TIMEOUT).map(|_| outcome.unwrap_or_else(Outcome::Rejected))
    }

    async fn compare(
        &self,
        params: &Params,
        extras: Extras<'_>,
        patience: Patience,
        others: &[Answer],
    ) -> Result<Outcome> {
        let judge = &self.judge;
        let original = match judge.run(&judge.original, None, params).await {
            Err(error) if error.kind() == ErrorKind::Timeout => return Ok(Outcome::TimedOut),
            Err(error) if is_statement_error(&error) => return Ok(Outcome::Skipped),
            original => original?,
        };
        let mut agreement = Agreement::new(original.affected, &original);
        let text = self.shuffled.as_deref().filter(|_| extras.draws > 0);
        for _ in 0..extras.draws.max(1) {
            let actual = match judge.run_candidate(text, params).await? {
                Ok(actual) => actual,
                Err(error) if error.kind() == ErrorKind::Timeout => {
                    return Ok(if text.is_some() { Outcome::Skipped } else { Outcome::RewriteTimedOut });
                }
                Err(_) if text.is_some() => {
                    return Ok(Outcome::Skipped);
                }
                Err(error) => {
                    let mut answers = self.answers(0, &original, None)?;
                    answers.error = Some(error.message().to_owned());
                    let reason = "the rewrite fails where the original does not".to_owned();
                    return Ok(Outcome::Differed(Box::new(Disagreement {
                        reason,
                        answers,
                        doubtful: false,
                    })));
                }
            };
            let mut ruling = judge.rule(&original, &actual, params, patience).await?;
            for other in others {
                if ruling.mismatch.is_some() && ruling.expectation.admit(other)? {
                    ruling.mismatch = ruling.expectation.mismatch(&actual)?;
                }
            }
            if let Some(mismatch) = ruling.mismatch {
                return Ok(Outcome::Differed(Box::new(Disagreement {
                    reason: judge.explain(mismatch, &original, &actual),
                    answers: self.answers(mismatch.part, &original, Some(&actual))?,
                    doubtful: ruling.doubtful,
                })));
            }
            agreement.undetermined = ruling.expectation.undetermined();
            agreement.compared = ruling.expectation.determines_something();
        }
        if let Some((of_rewrite, sql)) = extras.probe {
            let changed = if of_rewrite {
                judge.run_candidate(Some(sql), params).await?.ok()
            } else {
                tolerate(judge.run(&judge.original, Some(sql), params).await)?
            };
            let unchanged =
                if of_rewrite { judge.run_candidate(None, params).await?.ok() } else { Some(original) };
            agreement.probe_hit = changed.zip(unchanged).is_some_and(|(a, b)| a.digest() != b.digest());
        }
        Ok(Outcome::Agreed(agreement))
    }

    fn answers(&self, part: usize, original: &Answer, actual: Option<&Answer>) -> Result<Difference> {
        let mut answers = self.judge.difference(part, original, actual);
        answers.original = original.parts[part].head(SHOWN)?;
        answers.rewrite =
            actual.map(|actual| actual.parts[part].head(SHOWN)).transpose()?.unwrap_or_default();
        Ok(answers)
    }

    /// The difference on this database, if it stands up to every doubt that can be tried.
    pub async fn confirmed(&self, sample: &Sample, draws: usize) -> Result<Option<Box<Disagreement>>> {
        let mut found = None;
        // A volatile statement can differ once by chance.
        for _ in 0..if self.judge.varies { 3 } else { 1 } {
            match self.attempt(sample, Extras { draws, confirm: true, probe: None }).await? {
                Outcome::Differed(disagreement) => found = Some(disagreement),
                _ => return Ok(None),
            }
        }
        Ok(found)
    }
}
