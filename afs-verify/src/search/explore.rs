//! The search's loop: which database to try next, when to stop, and what the effort shows.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use afs_core::{Progress, Result, TableName};
use rand::RngExt;
use rand::seq::IndexedRandom;
use sqlparser::ast::Statement;

use super::coverage::Coverage;
use super::generate::Generator;
use super::reading::{Origin, Reading};
use super::sample::Sample;
use super::shrink::Shrinker;
use super::stage::{Agreement, DRAWS, Disagreement, Extras, Outcome, Stage};
use super::{Conclusion, Searched, Witness};
use crate::answer::Flaw;
use crate::judge::{HOUSEKEEPING, rolled_back, run_all};
use crate::{Check, Effort};

/// Rolled-back rows stay in the tables' pages, so the tables are emptied afresh after this many.
const ROWS_BETWEEN_EMPTYINGS: usize = 3000;
const CORPUS: usize = 48;
/// The most databases that are sent to the server at once.
const GROUP: u64 = 32;
/// The search goes past its budget to try this many.
const FEWEST_DATABASES: u64 = 400;
const OVERTIME: u32 = 4;
/// This many repeats in a row mean that there is nothing left to try.
const REPEATS: usize = 300;
/// How long the search goes on for a plain witness once it has one that depends on the plan.
const TRIES_AFTER_LATENT: u64 = 300;
/// The least time that is allowed for shrinking a witness.
const SHRINKING: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub databases: u64,
    pub fewest: u64,
    pub budget: Duration,
    pub shrinks: bool,
    pub many_rows: bool,
}

impl Limits {
    pub fn new(check: &Check<'_>, predicates: usize) -> Self {
        let databases = check.databases.unwrap_or((1500 + 100 * predicates as u64).min(6000));
        Self {
            databases,
            fewest: FEWEST_DATABASES,
            budget: check.search_budget,
            shrinks: true,
            many_rows: false,
        }
    }

    pub fn share(self, share: f64) -> Self {
        let part = |count: u64| (count as f64 * share).ceil() as u64;
        Self {
            databases: part(self.databases),
            fewest: part(self.fewest),
            budget: self.budget.mul_f64(share),
            ..self
        }
    }
}

pub(super) struct Explorer<'a> {
    pub stage: &'a Stage<'a>,
    pub reading: &'a Reading,
    pub trees: [Option<&'a Statement>; 2],
    pub generator: Generator<'a>,
    pub coverage: Coverage<'a>,
    pub relations: Vec<TableName>,
    pub setup: &'a [String],
    pub candidate_has_inner_ties: bool,
    pub limits: Limits,
    pub progress: &'a Progress,
}

#[derive(Default)]
struct Tally {
    effort: Effort,
    seen: HashSet<u64>,
    repeats: usize,
    timeouts: u64,
    /// Databases that gave rows, to mutate.
    corpus: Vec<Sample>,
    /// The answer when there are no rows. An aggregate has one, and it shows nothing.
    empty_answer: Option<u128>,
    not_empty: u64,
    filled: BTreeSet<usize>,
    /// How often each constraint, or else each error, turned rows down.
    refusals: BTreeMap<String, u64>,
    undetermined: BTreeSet<String>,
    /// A database on which the rewrite may, but need not, answer wrongly; and when it was found.
    latent: Option<(Sample, u64)>,
    /// Why the two may differ, though there is no witness.
    doubt: Option<String>,
}

impl Tally {
    fn attempts(&self) -> u64 {
        self.effort.databases + self.effort.rejected + self.effort.skipped
    }
}

impl Explorer<'_> {
    pub async fn run(mut self) -> Result<Searched> {
        let (mut tally, started) = (Tally::default(), Instant::now());
        let session = self.stage.judge.session;
        let conclusion = loop {
            if let Some(conclusion) = rolled_back(session, self.batch(&mut tally, started)).await? {
                break conclusion;
            }
        };
        // A search that ends with a witness has not tried to reach the rest.
        let complete = !matches!(conclusion, Conclusion::Differs(_));
        let mut effort = tally.effort;
        effort.conditions = self.coverage.parts.len();
        effort.never_reached = if complete { self.coverage.never_reached(false) } else { Vec::new() };
        Ok(Searched { conclusion, effort, undetermined: tally.undetermined.into_iter().collect() })
    }

    /// Empties the tables and tries databases on them until it is time to empty them again.
    async fn batch(&mut self, tally: &mut Tally, started: Instant) -> Result<Option<Conclusion>> {
        let session = self.stage.judge.session;
        session.empty(&self.relations, HOUSEKEEPING).await?;
        run_all(session, self.setup).await?;
        self.progress
            .step(format!("Searching for a counterexample ({} databases tried)", tally.effort.databases));
        let mut rows = 0;
        while rows < ROWS_BETWEEN_EMPTYINGS {
            if self.is_over(tally, started.elapsed()) {
                return self.conclude(tally).await.map(Some);
            }
            // Early databases teach the most, so they come in small groups.
            let mut samples = Vec::new();
            let size =
                if self.stage.judge.setup.is_empty() { (tally.attempts() / 2).clamp(1, GROUP) } else { 1 };
            while (samples.len() as u64) < size && tally.repeats < REPEATS && rows < ROWS_BETWEEN_EMPTYINGS {
                let sample = self.next(tally);
                tally.repeats += 1;
                if tally.seen.insert(BuildHasherDefault::<DefaultHasher>::default().hash_one(&sample)) {
                    (tally.repeats, rows) = (0, rows + sample.rows());
                    samples.push(sample);
                }
            }
            let outcomes = self.stage.screen(&samples).await?;
            for (sample, outcome) in samples.into_iter().zip(outcomes) {
                if let Some(witness) = self.try_one(sample, outcome, tally).await? {
                    return Ok(Some(Conclusion::Differs(witness)));
                }
            }
        }
        Ok(None)
    }

    fn is_over(&self, tally: &Tally, elapsed: Duration) -> bool {
        let (limits, done) = (self.limits, tally.effort.databases);
        let budget =
            if done < limits.fewest { limits.budget.saturating_mul(OVERTIME) } else { limits.budget };
        done >= limits.databases
            || elapsed >= budget
            || tally.repeats >= REPEATS
            || tally.attempts() - done >= limits.databases.max(100).saturating_mul(2)
            || tally.latent.as_ref().is_some_and(|(_, found)| tally.attempts() > found + TRIES_AFTER_LATENT)
    }

    fn next(&mut self, tally: &Tally) -> Sample {
        if tally.seen.is_empty() {
            return self.generator.empty();
        }
        let rng = &mut self.generator.rng;
        // Of two, the smaller: it is quicker, and a change to it is likelier to matter.
        let picks = [tally.corpus.choose(rng), tally.corpus.choose(rng)];
        let parent = picks.into_iter().flatten().min_by_key(|sample| sample.rows());
        let parent =
            tally.latent.as_ref().map(|(sample, _)| sample).filter(|_| rng.random_bool(0.5)).or(parent);
        let young = tally.corpus.len() < 4 && tally.attempts() < 40;
        match parent {
            Some(parent) if rng.random_bool(if young { 0.5 } else { 0.8 }) => {
                self.generator.mutant(parent, &self.coverage.unmet())
            }
            _ => self.generator.fresh(),
        }
    }

    async fn try_one(
        &mut self,
        sample: Sample,
        screened: Option<Outcome>,
        tally: &mut Tally,
    ) -> Result<Option<Box<Witness>>> {
        if tally.attempts() == 100 {
            self.coverage.probe_the_rest(self.trees);
            if tally.effort.rejected > 50 {
                self.generator.vary_every_column();
            }
        }
        let parts =
            self.coverage.parts.iter().enumerate().filter(|(_, part)| !part.reached && part.probe.is_some());
        let probed = parts.min_by_key(|(_, part)| part.probes_run).map(|(at, part)| (at, part.probes_run));
        let probed =
            probed.filter(|&(_, run)| run < 40 || tally.attempts().is_multiple_of(5)).map(|(at, _)| at);
        let probe = probed
            .map(|at| &self.coverage.parts[at])
            .and_then(|part| Some((part.origin() == Origin::Rewrite, part.probe.as_deref()?)));

        let outcome = match screened {
            // The first time, it is worth the wait to learn which statement it is.
            Some(Outcome::TimedOut) if tally.timeouts == 0 => None,
            Some(Outcome::Agreed(_)) if probe.is_some() => None,
            known => known,
        };
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => self.stage.attempt(&sample, Extras { probe, ..Extras::default() }).await?,
        };
        match outcome {
            Outcome::Rejected(error) => {
                tracing::trace!(%error, "generated rows were rejected");
                tally.effort.rejected += 1;
                // A trigger's message may quote a value that was borrowed.
                let quotable = !sample.has_real_values(self.stage.schema, self.stage.values);
                let cause = error.constraint().map(|name| format!("constraint {name}"));
                let cause = cause.unwrap_or_else(|| {
                    if quotable { error.message().to_owned() } else { "a trigger".into() }
                });
                *tally.refusals.entry(cause).or_default() += 1;
            }
            Outcome::Skipped => tally.effort.skipped += 1,
            Outcome::TimedOut | Outcome::RewriteTimedOut => {
                (tally.effort.skipped, tally.timeouts) = (tally.effort.skipped + 1, tally.timeouts + 1);
                if matches!(outcome, Outcome::RewriteTimedOut) && sample.rows() < 30 {
                    tally.doubt =
                        Some("on a few generated rows the original ends and the rewrite does not".into());
                }
                self.generator.avoid_cycles();
            }
            Outcome::Agreed(agreement) => {
                if let Some(part) = probed.map(|at| &mut self.coverage.parts[at]) {
                    (part.reached, part.probes_run) = (agreement.probe_hit, part.probes_run + 1);
                }
                if agreement.rows > 0 && tally.latent.is_none() && self.is_latent(&sample, tally).await? {
                    tally.latent = Some((sample.clone(), tally.attempts()));
                }
                self.learn(sample, agreement, tally);
            }
            Outcome::Differed(_) => {
                tally.effort.databases += 1;
                tally.effort.with_rows += 1;
                match self.stage.confirmed(&sample, 0).await? {
                    Some(found) if found.doubtful => {
                        tally.doubt =
                            Some(format!("on generated rows {}, which ties might explain", found.reason));
                    }
                    Some(found) => return self.witness(sample, *found, 0).await.map(Some),
                    None => {
                        tally.undetermined.insert("whatever depends on the rows' physical order".into());
                    }
                }
            }
        }
        Ok(None)
    }

    /// Whether the rewrite leaves open something that the original fixes, and only happened to be right.
    async fn is_latent(&self, sample: &Sample, tally: &Tally) -> Result<bool> {
        if self.stage.shuffled.is_none()
            || !tally.attempts().is_multiple_of(if tally.attempts() < 200 { 6 } else { 24 })
        {
            return Ok(false);
        }
        let outcome = self.stage.attempt(sample, Extras { draws: 1, ..Extras::default() }).await?;
        Ok(matches!(outcome, Outcome::Differed(_))
            && self.stage.confirmed(sample, DRAWS).await?.is_some_and(|found| !found.doubtful))
    }

    fn learn(&mut self, sample: Sample, agreement: Agreement, tally: &mut Tally) {
        let (schema, judge) = (self.stage.schema, &self.stage.judge);
        tally.effort.databases += 1;
        tally.undetermined.extend(agreement.undetermined);
        tally.filled.extend((0..schema.parameters()).filter(|&table| !sample.tables[table].is_empty()));
        if sample.rows() == 0 && schema.parameters() > 0 && judge.layouts.len() == 1 {
            tally.empty_answer.get_or_insert(agreement.digest);
        }
        let not_empty = agreement.rows > 0 && agreement.compared;
        let telling = not_empty && tally.empty_answer != Some(agreement.digest);
        tally.not_empty += u64::from(not_empty);
        tally.effort.with_rows += u64::from(telling);

        let new = self.coverage.observe(schema, self.stage.values, &sample) || agreement.probe_hit;
        // Without a limit, mutants of mutants would grow for ever.
        let usual = sample.rows() <= 8 + 2 * schema.parameters() + self.reading.instances.len() / 2;
        let wanted = match () {
            () if telling && (usual || tally.corpus.len() < 8) => 0.5,
            () if telling => 0.03,
            // A near miss can be the way to the first rows.
            () if usual && tally.effort.with_rows == 0 => 0.2,
            () => 0.0,
        };
        if telling && tally.effort.with_rows == 1 {
            tally.corpus.clear();
        }
        if telling && (new || tally.corpus.is_empty()) || self.generator.chance(wanted) {
            if tally.corpus.len() >= CORPUS {
                tally.corpus.swap_remove(self.generator.rng.random_range(0..CORPUS));
            }
            tally.corpus.push(sample);
        }
    }

    async fn witness(
        &self,
        mut sample: Sample,
        mut found: Disagreement,
        draws: usize,
    ) -> Result<Box<Witness>> {
        let stage = self.stage;
        if self.limits.shrinks {
            self.progress.step("Shrinking the counterexample");
            let deadline = Instant::now() + (self.limits.budget / 2).max(SHRINKING);
            let small = Shrinker { stage, best: sample.clone(), draws, deadline }.shrink().await?;
            if let Some(still) = stage.confirmed(&small, draws).await?.filter(|still| !still.doubtful) {
                (sample, found) = (small, *still);
            }
        }
        let mut script: Vec<_> = stage
            .script(&sample)
            .into_iter()
            .chain(stage.refresh.iter().cloned())
            .map(|sql| sql + ";")
            .collect();
        if script.is_empty() {
            script.push("-- The tables stay empty.".to_owned());
        }
        Ok(Box::new(Witness {
            reason: found.reason,
            script,
            params: sample.params(stage.schema, stage.values),
            has_real_values: sample.has_real_values(stage.schema, stage.values),
            answers: found.answers,
        }))
    }

    async fn conclude(&self, tally: &Tally) -> Result<Conclusion> {
        if let Some((sample, _)) = &tally.latent
            && let Some(found) = self.stage.confirmed(sample, DRAWS).await?
        {
            if self.candidate_has_inner_ties && found.flaw != Some(Flaw::Order) {
                let reason =
                    "the rewrite leaves to the plan a choice among tied rows that the original does not";
                return Ok(Conclusion::Suspect(reason.to_owned()));
            }
            let mut witness = self.witness(sample.clone(), *found, DRAWS).await?;
            witness.reason = "the rewrite leaves to the plan an order that the original fixes".to_owned();
            return Ok(Conclusion::Differs(witness));
        }
        if let Some(doubt) = &tally.doubt {
            return Ok(Conclusion::Suspect(doubt.clone()));
        }
        Ok(self.weakness(tally).map_or(Conclusion::Agrees, Conclusion::TooWeak))
    }

    /// Why finding no difference shows too little, if it does.
    fn weakness(&self, tally: &Tally) -> Option<String> {
        let (schema, effort) = (self.stage.schema, &tally.effort);
        let unfilled: Vec<_> = self.reading.tables_read.difference(&tally.filled).copied().collect();
        if let Some(&table) = unfilled.first().filter(|_| effort.rejected > 0) {
            let hopeless = self.reading.constraints.iter().find(|constraint| {
                unfilled.contains(&constraint.table)
                    && self.stage.values.truths[constraint.condition].is_unsatisfied()
            });
            let commonest = tally.refusals.iter().max_by_key(|(_, count)| **count).map(|(cause, _)| cause);
            let table = &schema.tables[hopeless.map_or(table, |constraint| constraint.table)].table.name;
            let cause = hopeless.map(|constraint| &constraint.name).or(commonest)?;
            return Some(format!("no rows could be generated for {table}: {cause}"));
        }
        let decisive = self.coverage.never_reached(true);
        if let Some(first) = decisive.first() {
            let more =
                if decisive.len() > 1 { format!(" and {} more", decisive.len() - 1) } else { String::new() };
            return Some(format!(
                "no generated rows got to where the two differ: nothing satisfied {first}{more}"
            ));
        }
        if effort.skipped > 20 * effort.databases {
            return Some("the original failed or ran out of time on nearly all generated rows".to_owned());
        }
        // An answer that never changes counts once every predicate has been tried.
        let settled = self.coverage.never_reached(false).is_empty() && unfilled.is_empty();
        let telling = if settled && effort.with_rows == 0 { tally.not_empty } else { effort.with_rows };
        match telling {
            0 if tally.undetermined.iter().any(|what| what.starts_with("the rows")) => {
                Some("the original does not determine its own rows".to_owned())
            }
            0 => Some(
                "the original's answer was empty on every generated database, which shows nothing".to_owned(),
            ),
            1..10 if tally.repeats < REPEATS => {
                Some(format!("only {telling} of the generated databases gave rows"))
            }
            _ => None,
        }
    }
}
