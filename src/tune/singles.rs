//! Rewrites and settings for single statements, on top of the chosen indexes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use afs_bench::{Side, compare_apart, milliseconds, within_limit};
use afs_consensus::about_as_fast;
use afs_core::{Call, Change, Evidence, Gain, Measurement, Proposal, Result, Trial, TrialStatus, Verdict};
use afs_verify::Check;

use super::lab::{Lab, Set};
use super::outline::shape;
use super::subject::{Case, TOLERANCE, Time};
use crate::OptimizeOptions;
use crate::optimize::Field;
use crate::parameters::or_nothing;

const ROUNDS: u32 = 4;
/// The share of the time that goes to screening; the rest is for checking the leaders.
const SCREENING: f64 = 0.55;
/// Changing an application is worth it only for this much.
const LEAST_SPEEDUP: f64 = 1.15;
const FINALISTS: usize = 3;
const SEARCH_FOR_COUNTEREXAMPLES: Duration = Duration::from_millis(1500);

/// Other text or settings for one statement.
#[derive(Clone)]
pub(super) struct Tweak {
    pub proposal: Proposal,
    pub verdict: Verdict,
    /// The candidates that it adds to the chosen.
    pub needs: Set,
    /// The candidates that it was measured with.
    pub visible: Vec<usize>,
    /// The candidates that its plan uses.
    pub uses: Set,
    /// For each case, its gain over the setup alone.
    pub speedups: Vec<f64>,
    /// The first case's time with it.
    pub ms: f64,
}

struct Entrant {
    at: usize,
    field: Field,
    evidence: Evidence,
    /// The first case's time under the setup alone.
    ms: f64,
    /// For each trial, the candidates that it adds.
    needs: Vec<Set>,
    plans: BTreeSet<(Option<String>, u64)>,
}

/// A case's call with a proposal's settings, and with its text where that was written for this case.
fn tweaked(case: &Case, first: &Case, proposal: &Proposal) -> Call {
    let mut call = case.variant.call.clone();
    call.settings.extend(proposal.settings.clone());
    if let Some(query) =
        proposal.query.as_ref().filter(|_| call.statement.sql == first.variant.call.statement.sql)
    {
        call.statement.sql.clone_from(query);
    }
    call
}

impl Lab<'_> {
    pub async fn try_singles(&mut self, until: Instant) -> Result<()> {
        let screening_ends =
            Instant::now() + until.saturating_duration_since(Instant::now()).mul_f64(SCREENING);
        let routes = self.plan_all(&self.chosen.clone()).await?;
        let weights = self.weights(&routes);
        let kinds = self
            .options
            .kinds
            .iter()
            .copied()
            .filter(|kind| !kind.is_heavy() && *kind != afs_core::Kind::Statistics);
        let options = OptimizeOptions::default().kinds(kinds);
        let mut entrants = Vec::new();
        for (at, routes) in routes.iter().enumerate() {
            let ms = self.subjects[at].cases[0].ms(routes[0]);
            // A statement that takes next to none of the time is not worth a change to the application.
            if ms > 5.0 * Gain::MIN_MS && weights[at] > 0.05 && !self.subjects[at].is_bulk {
                self.analyse(at, &self.chosen.clone()).await?;
                let mut evidence = self.subjects[at].evidence.clone();
                for index in self.chosen.iter().map(|at| &self.candidates[*at].index) {
                    let table = evidence.catalog.tables.iter_mut().find(|table| table.name == index.table);
                    table.into_iter().for_each(|table| table.indexes.push(index.clone()));
                }
                let plans = [(None, shape(&evidence.plan))].into();
                entrants.push(Entrant {
                    at,
                    field: Field::new(&options, &[]),
                    evidence,
                    ms,
                    needs: Vec::new(),
                    plans,
                });
            }
        }
        // Under the geometric mean, a quick statement has as much to give and takes less time to try.
        entrants.sort_by(|a, b| weights[b.at].total_cmp(&weights[a.at]).then(a.ms.total_cmp(&b.ms)));
        for round in 0..ROUNDS {
            let count = entrants.len();
            for (position, entrant) in entrants.iter_mut().enumerate() {
                let left = screening_ends.saturating_duration_since(Instant::now());
                if self.is_past(screening_ends) {
                    break;
                }
                entrant.evidence.round = round;
                entrant.field.gather(&entrant.evidence, left / 2).await;
                self.screen_all(
                    entrant,
                    Instant::now() + left.mul_f64((2.0 / (count - position) as f64).min(1.0)),
                )
                .await?;
            }
        }
        let best = |entrant: &Entrant| {
            entrant.field.trials.iter().filter_map(Trial::gain).map(|gain| gain.speedup).fold(1.0, f64::max)
        };
        entrants.sort_by(|a, b| (weights[b.at] * best(b).ln()).total_cmp(&(weights[a.at] * best(a).ln())));
        for entrant in &entrants {
            self.settle_finalists(entrant, until).await?;
        }
        Ok(())
    }

    async fn screen_all(&mut self, entrant: &mut Entrant, until: Instant) -> Result<()> {
        while entrant.needs.len() < entrant.field.trials.len() {
            let position = entrant.needs.len();
            let proposal = entrant.field.trials[position].proposal.clone();
            entrant.needs.push(Set::new());
            // An index alone has been searched for already.
            let is_single =
                proposal.query.is_some() || !proposal.settings.is_empty() && proposal.changes.is_empty();
            if !is_single || proposal.kind.is_none() || self.is_past(until) {
                continue;
            }
            self.options
                .progress
                .step(format!("Trying for {}: {}", self.subjects[entrant.at].entry.id, proposal.title));
            if let Some(needs) = self.build_for(&proposal, until).await? {
                entrant.needs[position] = needs;
                or_nothing(self.screen_one(entrant, position).await)?;
            }
        }
        Ok(())
    }

    /// Builds the indexes that a rewrite comes with, where the budget has room for them.
    async fn build_for(&mut self, proposal: &Proposal, until: Instant) -> Result<Option<Set>> {
        let mut needs = Set::new();
        for change in proposal.changes.iter().filter(|change| !matches!(change, Change::Analyze { .. })) {
            let is_open = matches!(change, Change::Index(index) if index.predicate.is_none())
                && self.has_room_for(&needs, 1 << 16);
            let mut own = proposal.clone();
            own.changes = vec![change.clone()];
            let limit = until.saturating_duration_since(Instant::now()).max(Duration::from_secs(5));
            match if is_open { self.build(own, limit).await? } else { None } {
                Some(at) => needs.insert(at),
                None => return Ok(None),
            };
        }
        Ok(self.has_room_for(&needs, 0).then_some(needs))
    }

    fn has_room_for(&self, needs: &Set, more_bytes: u64) -> bool {
        self.options
            .storage_budget
            .is_none_or(|budget| self.bytes(&(&self.advised() | needs)) + more_bytes <= budget)
    }

    async fn screen_one(&mut self, entrant: &mut Entrant, position: usize) -> Result<()> {
        let best_ms = entrant
            .field
            .trials
            .iter()
            .filter_map(Trial::gain)
            .map(|gain| gain.after_ms)
            .fold(entrant.ms, f64::min);
        let trial = &mut entrant.field.trials[position];
        let hidden = self.hidden(entrant.at, &(&self.chosen | &entrant.needs[position]));
        let subject = &self.subjects[entrant.at];
        let session = self.shelf.session(&subject.entry.application.role, &hidden).await?;
        let call = tweaked(&subject.cases[0], &subject.cases[0], &trial.proposal);
        let plan = trial.plan.insert(session.explain(&call).await?);
        trial.status = TrialStatus::Unchanged;
        if !entrant.plans.insert((trial.proposal.query.clone(), shape(plan)))
            && !trial.proposal.settings.keys().any(|name| afs_sql::acts_beyond_the_plan(name))
        {
            return Ok(());
        }
        let limit_ms = if entrant.ms >= milliseconds(call.timeout) { best_ms / 4.0 } else { best_ms };
        let hurried = call.clone().with_timeout(Duration::from_secs_f64((limit_ms * 1.1 + 15.0) / 1000.0));
        let mut ms = milliseconds(hurried.timeout).max(entrant.ms);
        for _ in 0..if best_ms < 20.0 { 3 } else { 2 } {
            let Some(timing) = within_limit(session.time(&hurried).await)? else { break };
            ms = ms.min(milliseconds(timing.elapsed));
        }
        let mut measured = compare_apart(&[entrant.ms], &[ms], 0.0);
        let is_faster = ms * LEAST_SPEEDUP < entrant.ms && ms + Gain::MIN_MS < entrant.ms;
        measured.gain = if is_faster { Gain::Faster } else { Gain::Slower };
        if ms * 1.05 < best_ms && is_faster {
            trial.plan = within_limit(session.analyze(&call).await)?.or(trial.plan.take());
        }
        (trial.status, trial.speedup, trial.measurement) =
            (TrialStatus::Measured, Some(measured.speedup), Some(measured));
        Ok(())
    }

    async fn settle_finalists(&mut self, entrant: &Entrant, until: Instant) -> Result<()> {
        // Each further setting, and above all each further index, has to earn its place.
        let merit = |(trial, needs): &(&Trial, &Set)| {
            trial.speedup.unwrap_or(0.0)
                / 1.04_f64.powi(trial.proposal.settings.len() as i32)
                / 1.5_f64.powi(needs.len() as i32)
        };
        let mut finalists: Vec<_> = entrant
            .field
            .trials
            .iter()
            .zip(&entrant.needs)
            .filter(|entry| entry.0.gain().is_some() && merit(entry) > 1.0)
            .collect();
        finalists.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
        let (mut wrong, mut tried) = (Vec::new(), 0);
        for (trial, needs) in finalists {
            let proposal = &trial.proposal;
            if self.is_past(until) || tried == FINALISTS {
                break;
            } else if wrong.contains(&&proposal.query) || !self.has_room_for(needs, 0) {
                continue;
            }
            tried += 1;
            self.options
                .progress
                .step(format!("Checking for {}: {}", self.subjects[entrant.at].entry.id, proposal.title));
            let mut tweak = Tweak {
                proposal: proposal.clone(),
                verdict: Verdict::Inconclusive,
                needs: needs.clone(),
                visible: Vec::new(),
                uses: Set::new(),
                speedups: Vec::new(),
                ms: 0.0,
            };
            if or_nothing(self.confirm(entrant.at, &mut tweak).await)? != Some(true) {
                continue;
            }
            let mut tweak = self.with_safer_forms(entrant, tweak).await?;
            tweak.verdict =
                or_nothing(self.verify(entrant.at, &tweak).await)?.unwrap_or(Verdict::Inconclusive);
            if tweak.verdict.keeps_answer() {
                self.pinned.extend(tweak.needs.difference(&self.chosen));
                self.subjects[entrant.at].tweak = Some(tweak);
                break;
            }
            wrong.extend(proposal.query.is_some().then_some(&proposal.query));
        }
        Ok(())
    }

    /// The tweak with indexes that take every row in place of its own, where they do about as well.
    async fn with_safer_forms(&mut self, entrant: &Entrant, mut tweak: Tweak) -> Result<Tweak> {
        for need in &tweak.needs - &self.advised() {
            for form in self.safer_candidates(need).await? {
                let mut other = tweak.clone();
                other.needs = &(&tweak.needs - &Set::from([need])) | &Set::from([form]);
                if self.has_room_for(&other.needs, 0)
                    && or_nothing(self.confirm(entrant.at, &mut other).await)? == Some(true)
                    && about_as_fast(entrant.ms, tweak.ms, other.ms)
                {
                    tweak = other;
                    break;
                }
            }
        }
        Ok(tweak)
    }

    /// Measures a tweak afresh against the setup alone, on every case. Returns whether it gains and harms none.
    async fn confirm(&mut self, at: usize, tweak: &mut Tweak) -> Result<bool> {
        let set = &self.advised() | &tweak.needs;
        let (routes, hidden) = (self.plan(at, &set).await?, self.hidden(at, &set));
        (tweak.visible, tweak.speedups) = (self.visible(at, &set), Vec::new());
        let subject = &self.subjects[at];
        let role = &subject.entry.application.role;
        let first = tweaked(&subject.cases[0], &subject.cases[0], &tweak.proposal);
        let plan = self.shelf.session(role, &hidden).await?.explain(&first).await?;
        tweak.uses =
            tweak.visible.iter().copied().filter(|at| self.candidates[*at].index.is_used_by(&plan)).collect();
        for (position, (case, route)) in subject.cases.iter().zip(&routes).enumerate() {
            let (call, ms) = (tweaked(case, &subject.cases[0], &tweak.proposal), case.ms(*route));
            let (control, candidate) =
                (Side { call: &case.variant.call, hidden: &hidden }, Side { call: &call, hidden: &hidden });
            let started = Instant::now();
            let is_enough = |measured: &Measurement| {
                let pairs = measured.after_samples_ms.len();
                let is_open = measured.gain == Gain::Inconclusive && measured.speedup > 1.0;
                pairs >= if is_open { 12 } else { 4 }
                    || pairs >= 2 && started.elapsed().as_secs_f64() > if is_open { 3.0 } else { 0.6 }
            };
            let measured = if call == case.variant.call {
                compare_apart(&[ms], &[ms], 0.0)
            } else if let Time::AtLeast(ms) = case.routes[*route].time {
                let after = [
                    self.shelf.sample(role, candidate, ms).await?,
                    self.shelf.sample(role, candidate, ms).await?,
                ];
                compare_apart(&[ms], &after, 0.8)
            } else {
                self.shelf.compare(role, [(control, ms), (candidate, ms)], is_enough).await?
            };
            let harms =
                measured.speedup * TOLERANCE < 1.0 && measured.after_ms > measured.before_ms + Gain::MIN_MS;
            if harms || position == 0 && (measured.gain != Gain::Faster || measured.speedup < LEAST_SPEEDUP) {
                return Ok(false);
            }
            tweak.speedups.push(measured.speedup);
            tweak.ms = if position == 0 { measured.after_ms } else { tweak.ms };
        }
        Ok(true)
    }

    async fn verify(&mut self, at: usize, tweak: &Tweak) -> Result<Verdict> {
        let set = &self.advised() | &tweak.needs;
        let hidden = (0..self.candidates.len()).filter(|at| !set.contains(at)).collect();
        let subject = &self.subjects[at];
        let session = self.shelf.session(&subject.entry.application.role, &hidden).await?;
        let first = &subject.cases[0];
        let check = Check::new(
            first.variant.call.clone(),
            tweaked(first, first, &tweak.proposal),
            &subject.evidence.catalog,
            &subject.reach,
        )
        .proof(tweak.proposal.proof.is_some())
        .search_budget(SEARCH_FOR_COUNTEREXAMPLES);
        let finding = afs_verify::check(session, &check).await;
        self.shelf.release().await?;
        Ok(finding?.verdict)
    }

    /// Measures again the tweaks whose indexes have changed, and keeps those that still gain.
    pub async fn recheck_tweaks(&mut self) -> Result<()> {
        for at in 0..self.subjects.len() {
            let set = self.advised();
            let visible = self.visible(at, &set);
            if let Some(mut tweak) = self.subjects[at].tweak.take_if(|tweak| tweak.visible != visible)
                && tweak.needs.is_subset(&set)
                && or_nothing(self.confirm(at, &mut tweak).await)? == Some(true)
            {
                self.subjects[at].tweak = Some(tweak);
            }
        }
        let needed: Set = self
            .subjects
            .iter()
            .filter_map(|subject| subject.tweak.as_ref())
            .flat_map(|tweak| &tweak.uses)
            .copied()
            .collect();
        self.pinned.retain(|at| needed.contains(at));
        Ok(())
    }
}
