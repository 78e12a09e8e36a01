//! The models that a user brought, and the agents that they make up for one run.

use std::fmt;
use std::sync::Arc;

use afs_core::{Engine, Evidence, LlmClient, ModelUse, Prompt, Proposer};
use afs_recommend::RecommendationResult;

use crate::agent::{Agent, first_prompt};
use crate::meter::{self, Meter};
use crate::strategy::Strategy;
use crate::synthesis;

/// Language models, with a cap on their tokens. With no model, nothing is asked of anyone.
#[derive(Clone)]
pub struct Squad {
    models: Vec<Arc<dyn LlmClient>>,
    token_cap: u64,
}

impl Default for Squad {
    fn default() -> Self {
        Self { models: Vec::new(), token_cap: meter::DEFAULT_CAP }
    }
}

impl fmt::Debug for Squad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.models.iter().map(|client| client.model())).finish()
    }
}

impl Squad {
    /// First proposals, a second try, and a last round from the leader.
    pub const ROUNDS: u32 = 3;

    /// Adds a model. Four strategies are dealt out over the models, and every model gets at least one.
    #[must_use]
    pub fn model(mut self, client: Arc<dyn LlmClient>) -> Self {
        self.models.push(client);
        self
    }

    /// The most tokens, in and out, that one run may use; 200,000 by default.
    #[must_use]
    pub fn max_tokens(mut self, tokens: u64) -> Self {
        self.token_cap = tokens;
        self
    }

    /// Whether it has no model.
    pub fn is_empty(&self) -> bool {
        self.models.is_empty()
    }

    /// The models of one run.
    #[doc(hidden)]
    pub fn muster(&self, engine: Engine) -> Muster {
        Muster {
            engine,
            models: self.models.len(),
            meter: Arc::new(Meter::new(&self.models, self.token_cap)),
        }
    }

    /// What each strategy is sent in the first round.
    #[doc(hidden)]
    pub fn first_prompts(&self, evidence: &Evidence) -> Vec<Prompt> {
        (1..)
            .zip(Strategy::all(evidence.engine))
            .map(|(worker, strategy)| first_prompt(worker, strategy, evidence, self.token_cap))
            .collect()
    }

    /// Adds the commentary of the first model that answers. It changes no figure, and a failure is only noted.
    pub async fn comment_on(&self, result: &mut RecommendationResult) {
        if result.patterns.is_empty() && !self.is_empty() {
            result.notes.push("No model was asked: there is no pattern to comment on.".to_owned());
            return;
        }
        let meter = Meter::new(&self.models, self.token_cap);
        for (number, client) in self.models.iter().enumerate() {
            let mut prompt = synthesis::synthesis_prompt(result);
            prompt.max_tokens = meter::share(self.token_cap);
            let answer = meter.ask(number, prompt).await;
            match answer.and_then(|reply| synthesis::add(result, client.model(), &reply)) {
                Ok(()) => break,
                Err(error) => {
                    result.notes.push(format!("{} gave no commentary: {}", client.model(), error.message()))
                }
            }
        }
        result.model_use = meter.uses().into_iter().filter(|used| used.requests > 0).collect();
    }
}

/// The agents of one run, which share its cap.
pub struct Muster {
    engine: Engine,
    models: usize,
    meter: Arc<Meter>,
}

impl Muster {
    /// The agents for one statement, with the strategies that suit the engine. A model that has stopped replying gets none.
    pub fn agents(&self) -> Vec<Arc<dyn Proposer>> {
        let strategies = Strategy::all(self.engine);
        let count = if self.models == 0 { 0 } else { self.models.max(strategies.len()) };
        let seats = (1..).zip(strategies.iter().cycle().zip((0..self.models).cycle())).take(count);
        let agent = |(worker, (strategy, model))| {
            Arc::new(Agent::new(worker, strategy, Arc::clone(&self.meter), model)) as Arc<dyn Proposer>
        };
        seats.filter(|(_, (_, model))| !self.meter.is_silent(*model)).map(agent).collect()
    }

    /// What they have used so far.
    pub fn model_use(&self) -> Vec<ModelUse> {
        self.meter.uses()
    }

    /// What they have sent so far.
    pub fn prompts(&self) -> Vec<Prompt> {
        self.meter.sent()
    }
}
