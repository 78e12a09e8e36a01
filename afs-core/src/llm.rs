//! Language models, as AFS asks them.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Draft, Result};

/// One question to a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Prompt {
    /// Who is asking, such as `agent 1 (indexes)`. This is not sent.
    pub asker: String,
    /// The model's part.
    pub system: String,
    /// The question.
    pub user: String,
    /// The most tokens that the reply may take.
    pub max_tokens: u32,
}

/// A model's answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Reply {
    /// What it said.
    pub text: String,
    /// The prompt's tokens, where the provider counts them.
    pub input_tokens: Option<u64>,
    /// The reply's tokens, where the provider counts them.
    pub output_tokens: Option<u64>,
    /// Whether it stopped at `max_tokens`.
    pub cut_off: bool,
}

impl Reply {
    /// A whole reply with no token counts.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

/// One model. Nothing that it says is believed.
#[async_trait]
pub trait LlmClient: Send + Sync {
    /// The model's name.
    fn model(&self) -> &str;

    /// Who serves it.
    fn provider(&self) -> &str;

    /// Asks it. Timeouts and retries are the client's own; an error must hold no key.
    async fn complete(&self, prompt: &Prompt) -> Result<Reply>;
}

/// What one model was asked for in a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ModelUse {
    /// The model's name.
    pub model: String,
    /// Who serves it.
    pub provider: String,
    /// The questions put to it, answered or not.
    pub requests: u32,
    /// The tokens of the prompts that it answered.
    pub input_tokens: u64,
    /// The tokens of its replies.
    pub output_tokens: u64,
    /// Whether some of those counts are estimates from the length of the text.
    pub estimated: bool,
}

/// Which agent wrote a proposal, and what it had been shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Authorship {
    /// The agent's number, from 1.
    pub worker: u32,
    /// Its strategy.
    pub strategy: String,
    /// Its model.
    pub model: String,
    /// Who serves that model.
    pub provider: String,
    /// The names of the examples in its prompt.
    pub examples_used: Vec<String>,
    /// The version of the engine profile in its prompt.
    pub engine_profile_version: Option<String>,
}

/// An earlier attempt on some other statement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Example {
    /// Its name on the blackboard.
    pub id: String,
    /// That statement.
    pub original: String,
    /// What was tried.
    pub draft: Draft,
    /// How it ended, such as `WIN at 6.28x`.
    pub outcome: String,
}

/// What the blackboard knows that might help a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Background {
    /// The engine profile's version, where there is one.
    pub profile_version: Option<String>,
    /// The profile's gaps and strengths, a sentence each.
    pub profile: Vec<String>,
    /// The most like wins and failures.
    pub examples: Vec<Example>,
}
