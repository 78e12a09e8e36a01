//! The tokens of one run, and the cap on them.

use std::collections::BTreeSet;
use std::sync::Arc;

use afs_core::{Error, LlmClient, ModelUse, Prompt, Reply, Result};
use tokio::sync::watch;

/// A reply with less room than this would only be cut off.
const LEAST_REPLY_TOKENS: u64 = 256;
pub(crate) const DEFAULT_CAP: u64 = 200_000;
/// One for each of four agents that ask side by side, and one for their prompts.
const SHARES: u64 = 5;

/// The room for a reply. A reasoning model counts its thinking against it and needs tens of thousands of tokens,
/// so it is as much as still lets every agent have a first say. Most replies leave nearly all of it for later rounds.
pub(crate) fn share(cap: u64) -> u32 {
    // Providers read the number as 32 bits with a sign.
    (cap / SHARES).clamp(LEAST_REPLY_TOKENS, i32::MAX as u64) as u32
}

#[derive(Default)]
struct Ledger {
    /// One for each model.
    uses: Vec<ModelUse>,
    /// The most that the requests in flight can take.
    reserved: u64,
    sent: Vec<Prompt>,
    /// The models whose latest request failed.
    silent: BTreeSet<usize>,
}

pub(crate) struct Meter {
    models: Vec<Arc<dyn LlmClient>>,
    pub(crate) cap: u64,
    ledger: watch::Sender<Ledger>,
}

impl Meter {
    pub(crate) fn new(models: &[Arc<dyn LlmClient>], cap: u64) -> Self {
        let unused = |client: &Arc<dyn LlmClient>| {
            let mut used = ModelUse::default();
            (used.model, used.provider) = (client.model().to_owned(), client.provider().to_owned());
            used
        };
        let ledger = Ledger { uses: models.iter().map(unused).collect(), ..Ledger::default() };
        Self { models: models.to_vec(), cap, ledger: watch::Sender::new(ledger) }
    }

    pub(crate) fn model(&self, model: usize) -> &dyn LlmClient {
        &*self.models[model]
    }

    pub(crate) fn uses(&self) -> Vec<ModelUse> {
        self.ledger.borrow().uses.clone()
    }

    pub(crate) fn is_silent(&self, model: usize) -> bool {
        self.ledger.borrow().silent.contains(&model)
    }

    pub(crate) fn sent(&self) -> Vec<Prompt> {
        self.ledger.borrow().sent.clone()
    }

    /// Asks once the most that the request can take fits under the cap, beside those in flight.
    pub(crate) async fn ask(&self, model: usize, mut prompt: Prompt) -> Result<Reply> {
        let input = estimate(&prompt.system) + estimate(&prompt.user);
        let reserved = self.reserve(input, prompt.max_tokens.into()).await?;
        prompt.max_tokens = u32::try_from(reserved - input).unwrap_or(u32::MAX);
        let outcome = self.model(model).complete(&prompt).await;
        self.ledger.send_modify(|ledger| {
            ledger.reserved -= reserved;
            ledger.sent.push(prompt);
            _ = if outcome.is_ok() { ledger.silent.remove(&model) } else { ledger.silent.insert(model) };
            let used = &mut ledger.uses[model];
            used.requests += 1;
            if let Ok(reply) = &outcome {
                // A count is the client's claim, and must not overflow the sums.
                let count = |given: Option<u64>, guess| given.unwrap_or(guess).min(u32::MAX.into());
                used.input_tokens += count(reply.input_tokens, input);
                used.output_tokens += count(reply.output_tokens, estimate(&reply.text));
                used.estimated |= reply.input_tokens.is_none() || reply.output_tokens.is_none();
            }
        });
        outcome
    }

    async fn reserve(&self, input: u64, output: u64) -> Result<u64> {
        let mut changes = self.ledger.subscribe();
        loop {
            let mut decided = None;
            self.ledger.send_if_modified(|ledger| {
                let spent: u64 = ledger.uses.iter().map(|used| used.input_tokens + used.output_tokens).sum();
                let granted = self.cap.saturating_sub(spent + ledger.reserved).min(input + output);
                // A request in flight may leave more than it holds now.
                if granted == input + output || ledger.reserved == 0 {
                    let fits = granted >= input + LEAST_REPLY_TOKENS.min(output);
                    ledger.reserved += if fits { granted } else { 0 };
                    decided = Some(fits.then_some(granted));
                }
                false
            });
            if let Some(granted) = decided {
                return granted
                    .ok_or_else(|| Error::refused(format!("the cap of {} tokens leaves no room", self.cap)));
            }
            let _ = changes.changed().await;
        }
    }
}

/// On the high side for SQL and English.
fn estimate(text: &str) -> u64 {
    text.len().div_ceil(3) as u64
}

#[cfg(test)]
mod tests {
    use afs_core::async_trait;

    use super::*;

    /// Uses 1,000 tokens, or all the room that it is given.
    struct Talker;

    #[async_trait]
    impl LlmClient for Talker {
        fn model(&self) -> &str {
            "talker"
        }
        fn provider(&self) -> &str {
            "test"
        }
        async fn complete(&self, prompt: &Prompt) -> Result<Reply> {
            tokio::task::yield_now().await;
            let mut reply = Reply::default();
            (reply.input_tokens, reply.output_tokens) = (Some(0), Some(prompt.max_tokens.min(1000).into()));
            Ok(reply)
        }
    }

    #[tokio::test]
    async fn requests_side_by_side_stay_under_the_cap_and_use_it() {
        let meter = Meter::new(&[Arc::new(Talker)], 2500);
        let mut prompt = Prompt::default();
        prompt.max_tokens = 2000;
        let ask = || meter.ask(0, prompt.clone());
        let (a, b, c, d) = tokio::join!(ask(), ask(), ask(), ask());
        assert_eq!([a, b, c, d].iter().filter(|reply| reply.is_ok()).count(), 3);
        assert_eq!((meter.uses()[0].output_tokens, meter.uses()[0].estimated), (2500, false));
    }
}
