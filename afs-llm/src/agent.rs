//! One model with one strategy, through its three rounds.

use std::sync::{Arc, Mutex, PoisonError};

use afs_core::{Authorship, Draft, Evidence, Prompt, Proposer, Result, Trial, async_trait};

use crate::meter::{self, Meter};
use crate::strategy::Strategy;
use crate::{briefing, feedback, reply};

const LONGEST_REASON: usize = 500;

/// What came of the agent's last request.
#[derive(Clone, Default)]
enum Standing {
    #[default]
    Fine,
    /// Its reply held no proposal, for this reason.
    Unreadable(String),
    /// Its model gave no reply, so it is not asked again.
    Out,
}

pub(crate) struct Agent {
    name: String,
    worker: u32,
    strategy: &'static Strategy,
    meter: Arc<Meter>,
    model: usize,
    standing: Mutex<Standing>,
}

impl Agent {
    pub(crate) fn new(worker: u32, strategy: &'static Strategy, meter: Arc<Meter>, model: usize) -> Self {
        let name = format!("agent {worker} ({}, {})", strategy.name, meter.model(model).model());
        Self { name, worker, strategy, meter, model, standing: Mutex::default() }
    }

    fn standing(&self) -> std::sync::MutexGuard<'_, Standing> {
        self.standing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What is added to the briefing in this round; `None` where the agent has nothing to do.
    fn task(&self, evidence: &Evidence, trials: &[Trial], briefed: &str) -> Option<String> {
        let told = |trial: &Trial| feedback::on(trial, briefed);
        let is_leader = |trial: &&Trial| trial.score.as_ref().is_some_and(|score| score.rank == Some(1));
        let own: Vec<_> = trials.iter().filter(|trial| trial.proposal.proposer == self.name).collect();
        let history = own
            .iter()
            .filter(|trial| !is_leader(trial))
            .map(|trial| told(trial))
            .collect::<Vec<_>>()
            .join("\n\n");
        match (evidence.round, self.standing().clone()) {
            (_, Standing::Out) => None,
            (0, _) => Some(String::new()),
            (1, Standing::Unreadable(why)) => {
                Some(format!("## Second try\nYour first answer was not used: {why}"))
            }
            (1, _) if own.is_empty() || own.iter().any(is_leader) => None,
            (1, _) => {
                Some(format!("## Second try\n{history}\n\nMend what went wrong, or try something else."))
            }
            (2, _) => trials.iter().find(is_leader).map(|leader| {
                let earlier =
                    if history.is_empty() { history } else { format!("## Your tries so far\n{history}\n\n") };
                format!(
                    "{earlier}## Last round: the best so far\n{}\n\nBeat it, keeping what you need of it.",
                    told(leader)
                )
            }),
            _ => None,
        }
    }

    fn authorship(&self, evidence: &Evidence) -> Authorship {
        let client = self.meter.model(self.model);
        let mut authorship = Authorship::default();
        (authorship.worker, authorship.strategy) = (self.worker, self.strategy.name.to_owned());
        (authorship.model, authorship.provider) = (client.model().to_owned(), client.provider().to_owned());
        authorship.examples_used =
            evidence.background.examples.iter().map(|example| example.id.clone()).collect();
        authorship.engine_profile_version.clone_from(&evidence.background.profile_version);
        authorship
    }
}

pub(crate) fn first_prompt(worker: u32, strategy: &Strategy, evidence: &Evidence, cap: u64) -> Prompt {
    let mut prompt = Prompt::default();
    prompt.asker = format!("agent {worker} ({})", strategy.name);
    prompt.system = strategy.system_prompt(evidence.engine, &evidence.kinds);
    (prompt.user, prompt.max_tokens) = (briefing::of(evidence), meter::share(cap));
    prompt
}

#[async_trait]
impl Proposer for Agent {
    fn name(&self) -> &str {
        &self.name
    }

    async fn propose(&self, evidence: &Evidence, trials: &[Trial]) -> Result<Vec<Draft>> {
        let mut prompt = first_prompt(self.worker, self.strategy, evidence, self.meter.cap);
        let Some(task) = self.task(evidence, trials, &prompt.user) else { return Ok(Vec::new()) };
        if !task.is_empty() {
            prompt.user = format!("{}\n\n{task}", prompt.user);
        }
        let answer =
            self.meter.ask(self.model, prompt).await.inspect_err(|_| *self.standing() = Standing::Out)?;
        let mut drafts = reply::drafts(&answer)
            .inspect_err(|error| *self.standing() = Standing::Unreadable(error.message().to_owned()))?;
        for draft in &mut drafts {
            draft.authorship = Some(self.authorship(evidence));
            // A technique's name would go into the engine profile as if it were known.
            draft.transforms.clear();
            if !draft.reason.is_empty() {
                let words: String = draft.reason.chars().take(LONGEST_REASON).collect();
                draft.reason = format!("In {}'s words: {words}", self.meter.model(self.model).model());
            }
        }
        Ok(drafts)
    }
}
