//! The search's loop: which database to try next, and when to stop.
//!
//! The clock chooses no database. It can only end the search as late.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use afs_core::{Phase, Progress, Result};
use rand::RngExt;
use rand::seq::IndexedRandom;
use sqlparser::ast::Statement;

use super::Conclusion;
use super::coverage::Coverage;
use super::generate::Generator;
use super::reading::{Origin, Reading};
use super::sample::Sample;
use super::stage::{Agreement, DRAWS, Extras, Outcome, Stage};
use super::tally::{REPEATS, Tally};
use super::values::MAX_COUNT;

/// Rolled-back rows stay in the tables' pages, so the tables are emptied afresh after this many.
const ROWS_BETWEEN_EMPTYINGS: usize = 3000;
const CORPUS: usize = 48;
/// The most databases that are sent to the server at once.
const GROUP: u64 = 32;
/// How long the search goes on for a plain witness once it has one that depends on the plan.
const TRIES_AFTER_LATENT: u64 = 300;
/// A rewrite that runs out of time on fewer rows than this may never end.
const FEW_ROWS: usize = 30;
/// Up to this many databases, extremes and sweeps get the first of their shares, since a brief search ends soon after.
const EARLY: u64 = 300;
const STRAINED: [f64; 2] = [0.2, 0.08];
const SWEEPS: [f64; 2] = [0.1, 0.015];
/// The share of the databases that go to bisections.
const BISECTED: f64 = 0.25;

pub(super) struct Explorer<'a> {
    pub stage: &'a Stage<'a>,
    pub reading: &'a Reading,
    pub trees: [Option<&'a Statement>; 2],
    pub generator: Generator<'a>,
    pub coverage: Coverage<'a>,
    /// Whether the statements' texts show all that they read.
    pub is_plain: bool,
    /// How many databases to try.
    pub databases: u64,
    pub progress: &'a Progress,
}

impl Explorer<'_> {
    pub async fn run(&mut self, tally: &mut Tally) -> Result<Conclusion> {
        while !self.is_over(tally) {
            let stage = self.stage;
            let Some(lead) = stage.afresh(Box::pin(self.batch(tally))).await? else { continue };
            match stage.replayed(lead).await? {
                Some(witness) => return Ok(Conclusion::Differs(witness)),
                None => {
                    tally.doubt = Some(
                        "the answers differed on generated rows, and not when those were loaded again".into(),
                    )
                }
            }
        }
        self.conclude(tally).await
    }

    /// Tries databases until the answers differ on one, or it is time to empty the tables again.
    async fn batch(&mut self, tally: &mut Tally) -> Result<Option<Sample>> {
        self.progress
            .enter(Phase::Verifying)
            .step(format!("Searching for a counterexample ({} databases tried)", tally.effort.databases));
        let mut rows = 0;
        while rows < ROWS_BETWEEN_EMPTYINGS && !self.is_over(tally) {
            let mut samples = Vec::from_iter(self.bisect(tally));
            rows += samples.iter().map(Sample::rows).sum::<usize>();
            // Early databases teach the most, so they come in small groups.
            let is_alone = !samples.is_empty() || !self.stage.judge.setup.is_empty();
            let size = if is_alone { 1 } else { (tally.attempts() / 2).clamp(1, GROUP) };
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
                if let Some(lead) = self.try_one(sample, outcome, tally).await? {
                    return Ok(Some(lead));
                }
            }
        }
        Ok(None)
    }

    fn is_over(&self, tally: &Tally) -> bool {
        let done = tally.effort.databases;
        done >= self.databases
            || tally.repeats >= REPEATS
            || tally.attempts() - done >= self.databases.max(100).saturating_mul(2)
            || tally.latent.as_ref().is_some_and(|(_, found)| tally.attempts() > found + TRIES_AFTER_LATENT)
    }

    /// The next step of a bisection, if one is under way or due.
    fn bisect(&mut self, tally: &mut Tally) -> Option<Sample> {
        let is_due = tally.attempts() > GROUP && (tally.bisected as f64) < BISECTED * tally.attempts() as f64;
        if tally.bracket.is_none() && is_due && !self.reading.measured.is_empty() {
            let known = self.parent(tally).filter(|_| self.generator.chance(0.6)).cloned();
            let parent = known.unwrap_or_else(|| self.step(tally));
            tally.bracket = self.generator.bracket(&parent).filter(|_| parent.rows() < MAX_COUNT as usize);
        }
        tally.bisected += u64::from(tally.bracket.is_some());
        tally.bracket.as_ref().map(|bracket| bracket.next())
    }

    fn next(&mut self, tally: &Tally) -> Sample {
        if tally.seen.is_empty() {
            return self.generator.empty();
        }
        let (draw, phase) = (self.generator.rng.random::<f64>(), usize::from(tally.attempts() > EARLY));
        // The plainest differences come first. A statement that does not end may be counting up to an extreme.
        let parent = self.parent(tally).filter(|_| tally.attempts() >= 12 && !tally.has_endless);
        let special = match parent {
            Some(parent) if draw < SWEEPS[phase] => self.generator.sweep(parent),
            Some(parent) if draw < SWEEPS[phase] + STRAINED[phase] => self.generator.strained(parent),
            _ => None,
        };
        special.unwrap_or_else(|| self.step(tally))
    }

    fn parent<'t>(&mut self, tally: &'t Tally) -> Option<&'t Sample> {
        let rng = &mut self.generator.rng;
        // Of two, the smaller: it is quicker, and a change to it is likelier to matter.
        let picks = [tally.corpus.choose(rng), tally.corpus.choose(rng)];
        let parent = picks.into_iter().flatten().min_by_key(|sample| sample.rows());
        tally.latent.as_ref().map(|(sample, _)| sample).filter(|_| rng.random_bool(0.5)).or(parent)
    }

    /// A neighbour of an earlier database, or a new one.
    fn step(&mut self, tally: &Tally) -> Sample {
        let is_young = tally.corpus.len() < 4 && tally.attempts() < 40 || tally.effort.with_rows == 0;
        match self.parent(tally) {
            Some(parent) if self.generator.chance(if is_young { 0.5 } else { 0.8 }) => {
                self.generator.mutant(parent, &self.coverage.unmet())
            }
            _ => self.generator.fresh(),
        }
    }

    /// Returns a database on which the answers differ, if this leads to one.
    async fn try_one(
        &mut self,
        sample: Sample,
        screened: Option<Outcome>,
        tally: &mut Tally,
    ) -> Result<Option<Sample>> {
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
            // It may be the machine's doing, until a statement is known not to end.
            Some(Outcome::TimedOut) if !tally.has_endless => None,
            Some(Outcome::Agreed(_)) if probe.is_some() => None,
            known => known,
        };
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => self.stage.attempt(&sample, Extras { probe, ..Extras::default() }).await?,
        };
        let seen = if let Outcome::Agreed(it) = &outcome { Some((it.rows, it.digest)) } else { None };
        tally.bracket = tally.bracket.take().zip(seen).and_then(|(bracket, seen)| bracket.narrowed(seen));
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
                let is_endless = self.reading.recurses || sample.is_strained || sample.free.is_some();
                (tally.has_endless, tally.was_cut) =
                    (tally.has_endless || is_endless, tally.was_cut || !is_endless);
                tally.effort.skipped += 1;
                if matches!(outcome, Outcome::RewriteTimedOut)
                    && sample.rows() < FEW_ROWS
                    && !sample.is_strained
                {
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
                    tally.doubt = Some("the rewrite leaves to the plan an order or a choice among rows that the original fixes".into());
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
                    Some(_) => {
                        self.progress.step("Shrinking the counterexample");
                        return self.stage.shrunk(sample).await;
                    }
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
            () if telling && sample.rows() < MAX_COUNT as usize => 0.03,
            // A near miss can be the way to the first rows.
            () if usual && tally.effort.with_rows == 0 => 0.2,
            () => 0.0,
        };
        if telling && tally.effort.with_rows == 1 {
            tally.corpus.clear();
        }
        let is_first = telling && (new || tally.corpus.is_empty());
        if !sample.is_strained && (is_first || self.generator.chance(wanted)) {
            if tally.corpus.len() >= CORPUS {
                tally.corpus.swap_remove(self.generator.rng.random_range(0..CORPUS));
            }
            tally.corpus.push(sample);
        }
    }
}
