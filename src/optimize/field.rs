//! The proposals of one run: gathering them, gating them and putting them in order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use afs_consensus::Decision;
use afs_core::{Draft, Evidence, Phase, Progress, Proposer, Result, Trial};
use afs_llm::Squad;
use futures_util::FutureExt;

use super::admission::{Offer, admit};
use super::options::OptimizeOptions;
use super::precedent::Precedents;
use super::simplify::Simplifier;
use crate::off_thread;

/// A leader faster than this cannot be outpaced, so the rules look no further.
const FAST_ENOUGH_MS: f64 = 1.0;
/// So that a model's poor ideas cannot use up the time that the rules' likeliest need.
const RULES_BEFORE_MODELS: usize = 3;

/// Where a proposal came from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// Its proposer's place in the order of proposers.
    pub(super) precedence: u32,
    pub(super) built_in: bool,
    /// It is the user's own idea, from a file or from their code, so what it risks is theirs to weigh.
    pub(super) is_users: bool,
}

impl Origin {
    pub(super) const RECALLED: Self = Self { precedence: u32::MAX, built_in: true, is_users: false };
}

/// Trims a trial, and says whether it is to be entered. It is told whether the trial is a rule's.
type Filter = Box<dyn Fn(&mut Trial, bool) -> bool + Send + Sync>;

pub(crate) struct Field {
    pub(crate) trials: Vec<Trial>,
    /// One for each trial.
    pub(super) origins: Vec<Origin>,
    /// For each trial whose indexes have been looked at, the trials of their forms that take every row.
    pub(super) safer_forms: BTreeMap<usize, Vec<usize>>,
    pub(crate) warnings: Vec<String>,
    /// The names of the proposers that failed, and have brought nothing since.
    pub(super) failed: BTreeSet<String>,
    /// Nobody is asked for anything.
    closed: bool,
    given: Vec<(String, Draft)>,
    outside: Vec<Arc<dyn Proposer>>,
    rules: Vec<Arc<dyn Proposer>>,
    /// Each trial's place, by what it does.
    seen: BTreeMap<String, usize>,
    /// What has gained before, and is tried again first.
    known: Vec<Trial>,
    filter: Filter,
    /// Whether the leader is tried with each part left out.
    simplifies: bool,
    progress: Progress,
}

impl Field {
    pub(crate) fn new(options: &OptimizeOptions, agents: &[Arc<dyn Proposer>]) -> Self {
        Self {
            trials: Vec::new(),
            origins: Vec::new(),
            safer_forms: BTreeMap::new(),
            warnings: Vec::new(),
            failed: BTreeSet::new(),
            closed: options.show_prompt,
            given: options.drafts.clone(),
            outside: [&options.proposers[..], agents].concat(),
            rules: afs_propose::builtin(&options.kinds).into_iter().map(Arc::from).collect(),
            seen: BTreeMap::new(),
            known: Vec::new(),
            filter: Box::new(|_, _| true),
            simplifies: true,
            progress: options.progress.clone(),
        }
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn only(self, filter: impl Fn(&mut Trial, bool) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Box::new(filter), ..self }
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn without_simplifying(self) -> Self {
        Self { simplifies: false, ..self }
    }

    /// Has the rules build on a trial that gained in another state.
    #[cfg(feature = "postgres")]
    pub(crate) fn starting_from(&mut self, earlier: &Trial) {
        let mut trial = Trial::new(earlier.proposal.clone(), 0);
        (trial.verdict, trial.verdict_reason) = (earlier.verdict, earlier.verdict_reason.clone());
        self.known.push(trial);
    }

    /// Whether the rules have anything to try in their first round. Nothing is entered.
    #[cfg(feature = "postgres")]
    pub(crate) async fn has_ideas(&mut self, evidence: &Evidence, limit: Duration) -> bool {
        let offers = self.offers(evidence, &Precedents::new(evidence), limit).await;
        offers
            .iter()
            .filter_map(|offer| admit(offer, evidence))
            .any(|mut trial| (self.filter)(&mut trial, true))
    }

    /// The trials of what did not come from the rules.
    #[cfg(feature = "postgres")]
    pub(crate) fn outside_trials(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().zip(&self.origins).filter(|(_, origin)| !origin.built_in).map(|(trial, _)| trial)
    }

    /// Asks no model and no other proposer from here on.
    pub(super) fn leave_to_rules(&mut self) {
        self.outside.clear();
    }

    pub(crate) fn winner(&self, decision: &Decision) -> Option<&Trial> {
        self.trials.iter().find(|trial| Some(&trial.proposal.id) == decision.winner.as_ref())
    }

    /// Asks every proposer, and adds what is new as untried, the likeliest first. The rules get `limit`.
    pub(crate) async fn gather(&mut self, evidence: &Evidence, limit: Duration) {
        if self.closed {
            return;
        }
        if !self.outside.is_empty() && evidence.round < Squad::ROUNDS {
            self.progress
                .enter(Phase::Proposing)
                .step(format!("Asking for proposals, round {}", evidence.round + 1));
        }
        for trial in std::mem::take(&mut self.known) {
            self.enter(trial, Origin::RECALLED);
        }
        let precedents = Precedents::new(evidence);
        let mut entries = Vec::new();
        let mut offered = BTreeSet::new();
        for offer in self.offers(evidence, &precedents, limit).await {
            if let Some(mut trial) = admit(&offer, evidence)
                && (self.filter)(&mut trial, offer.origin.built_in)
                && offered.insert(effect(&trial))
            {
                let place = (precedents.place(&trial.proposal), offer.origin.built_in);
                entries.push((place, offer.draft.promise, trial, offer.origin));
            }
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        entries.retain(|(.., trial, _)| !self.seen.contains_key(&effect(trial)));
        let (by_models, mut entries): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(_, _, trial, _)| trial.proposal.authorship.is_some());
        let given = entries.iter().take_while(|(.., origin)| !origin.built_in).count();
        let place = entries.len().min(given + RULES_BEFORE_MODELS);
        entries.splice(place..place, by_models);
        for (_, _, trial, origin) in entries {
            self.enter(trial, origin);
        }
    }

    /// Adds another form of a trial, and returns its place.
    pub(super) fn add_variant(&mut self, of: usize, draft: Draft, evidence: &Evidence) -> Option<usize> {
        let (proposer, origin) = (self.trials[of].proposal.proposer.clone(), self.origins[of]);
        let mut trial = admit(&Offer { proposer, origin, draft }, evidence)?;
        trial.round = self.trials[of].round;
        trial.proposal.authorship = self.trials[of].proposal.authorship.clone();
        (self.filter)(&mut trial, origin.built_in).then(|| self.enter(trial, origin))
    }

    /// The place of the trial that does this, which is added if there is none.
    fn enter(&mut self, mut trial: Trial, origin: Origin) -> usize {
        *self.seen.entry(effect(&trial)).or_insert_with(|| {
            trial.proposal.id = format!("p{}", self.trials.len() + 1);
            self.trials.push(trial);
            self.origins.push(origin);
            self.trials.len() - 1
        })
    }

    async fn offers(&mut self, evidence: &Evidence, precedents: &Precedents, limit: Duration) -> Vec<Offer> {
        let fast_enough =
            self.trials.iter().filter_map(Trial::gain).any(|gain| gain.after_ms < FAST_ENOUGH_MS);
        let outside = self.outside.iter().map(|proposer| (proposer.clone(), false));
        let rules = self.rules.iter().filter(|_| !fast_enough).map(|proposer| (proposer.clone(), true));
        let simplifier = (self.simplifies && !evidence.kinds.is_empty())
            .then(|| (Arc::new(Simplifier) as Arc<dyn Proposer>, true));
        let proposers: Vec<_> = outside.chain(rules).chain(simplifier).collect();
        let known = Arc::new((evidence.clone(), self.trials.clone()));
        let asked: Vec<_> = proposers
            .iter()
            .map(|(proposer, built_in)| match built_in {
                true => ask_rule(proposer.clone(), known.clone(), limit).boxed(),
                false => proposer.propose(&known.0, &known.1),
            })
            .collect();
        let answers = futures_util::future::join_all(asked).await;

        let given = Origin { precedence: 0, built_in: false, is_users: true };
        let mut offers: Vec<_> =
            self.given.drain(..).map(|(proposer, draft)| Offer { proposer, origin: given, draft }).collect();
        for (precedence, ((proposer, built_in), answer)) in (1..).zip(proposers.into_iter().zip(answers)) {
            if answer.as_ref().is_ok_and(|drafts| !drafts.is_empty()) {
                self.failed.remove(proposer.name());
            }
            match answer {
                Ok(drafts) => offers.extend(drafts.into_iter().map(|draft| Offer {
                    proposer: proposer.name().to_owned(),
                    origin: Origin {
                        precedence,
                        built_in,
                        is_users: !built_in && draft.authorship.is_none(),
                    },
                    draft,
                })),
                Err(error) => {
                    let warning = format!("The proposer {} failed: {}", proposer.name(), error.message());
                    self.failed.insert(proposer.name().to_owned());
                    if !self.warnings.contains(&warning) {
                        self.progress.note(&warning);
                        self.warnings.push(warning);
                    }
                }
            }
        }
        if evidence.round == 0 {
            let by_rules: Vec<_> =
                offers.iter().filter(|offer| offer.origin.built_in).map(|offer| &offer.draft).collect();
            let again = precedents.winners(&by_rules).into_iter();
            offers.extend(again.map(Offer::recalled));
        }
        offers
    }
}

fn effect(trial: &Trial) -> String {
    format!("{:?}", (&trial.proposal.setup, &trial.proposal.query, &trial.proposal.settings))
}

/// A rule only computes, so it is ready when it is first polled.
pub(super) async fn ask_rule(
    rule: Arc<dyn Proposer>,
    known: Arc<(Evidence, Vec<Trial>)>,
    limit: Duration,
) -> Result<Vec<Draft>> {
    let ask = move || rule.propose(&known.0, &known.1).now_or_never();
    off_thread::within(limit, ask).await?.unwrap_or(Ok(Vec::new()))
}
