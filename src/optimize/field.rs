//! The proposals of one run: gathering them, gating them and putting them in order.

use std::collections::BTreeSet;
use std::sync::Arc;

use afs_core::{
    Change, Draft, Error, Evidence, Kind, Progress, Proposal, Proposer, Storage, Trial, TrialStatus,
};
use afs_llm::Squad;

use super::options::OptimizeOptions;
use super::precedent::Precedents;
use super::simplify::Simplifier;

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
}

struct Offer {
    proposer: String,
    origin: Origin,
    draft: Draft,
}

pub(crate) struct Field {
    pub(crate) trials: Vec<Trial>,
    /// One for each trial.
    pub(super) origins: Vec<Origin>,
    pub(super) warnings: Vec<String>,
    /// The names of the proposers that failed, and have brought nothing since.
    pub(super) failed: BTreeSet<String>,
    /// Nobody is asked for anything.
    closed: bool,
    given: Vec<(String, Draft)>,
    outside: Vec<Arc<dyn Proposer>>,
    rules: Vec<Box<dyn Proposer>>,
    seen: BTreeSet<String>,
    progress: Progress,
}

impl Field {
    pub(crate) fn new(options: &OptimizeOptions, agents: &[Arc<dyn Proposer>]) -> Self {
        Self {
            trials: Vec::new(),
            origins: Vec::new(),
            warnings: Vec::new(),
            failed: BTreeSet::new(),
            closed: options.show_prompt,
            given: options.drafts.clone(),
            outside: [&options.proposers[..], agents].concat(),
            rules: afs_propose::builtin(&options.kinds),
            seen: BTreeSet::new(),
            progress: options.progress.clone(),
        }
    }

    /// Asks every proposer, and adds what is new as untried, the likeliest first.
    pub(crate) async fn gather(&mut self, evidence: &Evidence) {
        if self.closed {
            return;
        }
        if !self.outside.is_empty() && evidence.round < Squad::ROUNDS {
            self.progress.step(format!("Asking for proposals, round {}", evidence.round + 1));
        }
        let precedents = Precedents::new(evidence);
        let mut entries = Vec::new();
        for offer in self.offers(evidence, &precedents).await {
            let trial = admit(&offer, evidence);
            let proposal = &trial.proposal;
            if self.seen.insert(format!("{:?}", (&proposal.setup, &proposal.query, &proposal.settings))) {
                let place = (precedents.place(proposal), offer.origin.built_in);
                entries.push((place, offer.draft.promise, trial, offer.origin));
            }
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        let (by_models, mut entries): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(_, _, trial, _)| trial.proposal.authorship.is_some());
        let given = entries.iter().take_while(|(.., origin)| !origin.built_in).count();
        let place = entries.len().min(given + RULES_BEFORE_MODELS);
        entries.splice(place..place, by_models);
        for (_, _, mut trial, origin) in entries {
            trial.proposal.id = format!("p{}", self.trials.len() + 1);
            self.trials.push(trial);
            self.origins.push(origin);
        }
    }

    async fn offers(&mut self, evidence: &Evidence, precedents: &Precedents) -> Vec<Offer> {
        let fast_enough =
            self.trials.iter().filter_map(Trial::gain).any(|gain| gain.after_ms < FAST_ENOUGH_MS);
        let outside = self.outside.iter().map(|proposer| (&**proposer, false));
        let rules = self.rules.iter().filter(|_| !fast_enough).map(|proposer| (&**proposer, true));
        let simplifier = (!evidence.kinds.is_empty()).then_some((&Simplifier as &dyn Proposer, true));
        let proposers: Vec<_> = outside.chain(rules).chain(simplifier).collect();
        let asked: Vec<_> =
            proposers.iter().map(|(proposer, _)| proposer.propose(evidence, &self.trials)).collect();
        let answers = futures_util::future::join_all(asked).await;

        let given = Origin { precedence: 0, built_in: false };
        let mut offers: Vec<_> =
            self.given.drain(..).map(|(proposer, draft)| Offer { proposer, origin: given, draft }).collect();
        for (precedence, ((proposer, built_in), answer)) in (1..).zip(proposers.into_iter().zip(answers)) {
            let origin = Origin { precedence, built_in };
            if answer.as_ref().is_ok_and(|drafts| !drafts.is_empty()) {
                self.failed.remove(proposer.name());
            }
            match answer {
                Ok(drafts) => offers.extend(drafts.into_iter().map(|draft| Offer {
                    proposer: proposer.name().to_owned(),
                    origin,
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
            let origin = Origin { precedence: u32::MAX, built_in: true };
            let by_rules: Vec<_> =
                offers.iter().filter(|offer| offer.origin.built_in).map(|offer| &offer.draft).collect();
            let again = precedents.winners(&by_rules).into_iter();
            offers.extend(again.map(|draft| Offer { proposer: "blackboard".to_owned(), origin, draft }));
        }
        offers
    }
}

fn admit(offer: &Offer, evidence: &Evidence) -> Trial {
    let mut draft = offer.draft.clone();
    if !offer.origin.built_in {
        (draft.proof, draft.estimated_bytes) = (None, None);
    }
    let mut trial = Trial::new(Proposal::default(), evidence.round);
    let gated = afs_sql::gate(&draft, &evidence.statement, &evidence.catalog).and_then(|proposal| {
        let is_unasked = |kind: &Kind| kind.is_heavy() && !evidence.kinds.contains(kind);
        match proposal.kinds().into_iter().find(is_unasked).filter(|_| draft.authorship.is_some()) {
            Some(kind) => Err(Error::refused(format!("{kind} is a heavy kind that was not asked for"))),
            None => Ok(proposal),
        }
    });
    match gated {
        Ok(proposal) => {
            trial.proposal = proposal;
            trial.proposal.title = title(&trial.proposal);
            let estimate = draft.estimated_bytes.or(draft.setup.is_empty().then_some(0));
            trial.storage = estimate.map(|bytes| Storage { bytes: bytes.cast_signed(), measured: false });
        }
        Err(error) => {
            let proposal = &mut trial.proposal;
            (proposal.setup, proposal.query, proposal.settings) = (draft.setup, draft.query, draft.settings);
            (proposal.title, proposal.reason) = (format!("from {}", offer.proposer), draft.reason);
            (trial.status, trial.detail) = (TrialStatus::Refused, Some(error.message().to_owned()));
        }
    }
    trial.proposal.proposer.clone_from(&offer.proposer);
    trial.proposal.authorship = draft.authorship;
    trial
}

fn title(proposal: &Proposal) -> String {
    let stands_alone = |change: &Change| !matches!(change, Change::Analyze { .. } | Change::Extension { .. });
    let all_minor = !proposal.changes.iter().any(stands_alone);
    let changes = proposal.changes.iter().filter(|change| all_minor || stands_alone(change));
    let rewrite = proposal.query.as_ref().map(|_| match proposal.transforms.first() {
        Some(transform) => format!("rewrite ({})", transform.replace('_', " ")),
        None => "rewrite".to_owned(),
    });
    let settings = proposal.settings.iter().map(|(name, value)| format!("{name} = {value}"));
    rewrite.into_iter().chain(changes.map(afs_sql::describe)).chain(settings).collect::<Vec<_>>().join(" + ")
}
