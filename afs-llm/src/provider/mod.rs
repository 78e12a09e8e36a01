//! Models behind their providers' APIs.

mod failure;
mod request;
mod route;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use afs_core::{Error, LlmClient, Prompt, Reply, Result, async_trait};
use backon::{ExponentialBuilder, Retryable};
use genai::Client;
use genai::adapter::AdapterKind;
use genai::chat::ChatResponse;
use reqwest::{Url, redirect};

use self::failure::{asked_wait, is_passing, lower_limit, refusal};
use self::route::Route;

/// A provider that asks for a longer wait than this is given up on.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// A shorter key is a placeholder for a local server, and may well be part of a word.
const SHORTEST_KEY: usize = 12;

/// How to reach a [`Model`].
#[derive(Clone)]
pub struct ModelOptions {
    url: Option<String>,
    key: Option<String>,
    timeout: Duration,
    retries: usize,
}

impl Default for ModelOptions {
    fn default() -> Self {
        Self { url: None, key: None, timeout: Duration::from_secs(180), retries: 3 }
    }
}

impl fmt::Debug for ModelOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelOptions").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

impl ModelOptions {
    /// The API's base address, such as `http://localhost:8080/v1`, in place of the provider's own.
    #[must_use]
    pub fn url(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    /// The key, in place of the one in the provider's usual variable.
    #[must_use]
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// How long to wait for a reply; 3 minutes by default.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

/// A model at Anthropic, Gemini, OpenAI, DeepSeek, Ollama or any OpenAI-compatible address.
pub struct Model {
    client: Client,
    route: Route,
    url: Option<Url>,
    key: String,
    retries: usize,
    /// The most tokens that the provider lets a reply take, as far as that has been found out.
    reply_limit: AtomicU32,
}

impl Model {
    /// `name` is `PROVIDER::MODEL`, or a model whose name gives its provider away. Any other name is taken to
    /// be Ollama's, or OpenAI-compatible where there is an address. This fails on a missing key, and sends nothing.
    pub fn new(name: &str, options: &ModelOptions) -> Result<Self> {
        let url = options.url.as_deref().map(base_url).transpose()?;
        let route = Route::new(name.trim(), url.as_ref())?;
        let key = route.key(options.key.as_deref())?;
        // Where the program has already chosen a provider of cryptography, its choice stands.
        #[allow(deprecated, reason = "the other provider is a large C build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A redirect would carry the key's header to wherever it points.
        let mut web = reqwest::Client::builder().timeout(options.timeout).redirect(redirect::Policy::none());
        // The library reads a body whole, and a small compressed one can be huge.
        web = web.no_gzip();
        let is_local = |url: &Url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        if url.as_ref().map_or(route.api == AdapterKind::Ollama, is_local) {
            web = web.no_proxy();
        }
        let failed = |cause: &dyn fmt::Display| Error::io("make an HTTP client", cause);
        let web = web.build().map_err(|cause| failed(&cause))?;
        Ok(Self {
            client: Client::builder().with_reqwest(web).build().map_err(|cause| failed(&cause))?,
            route,
            url,
            key,
            retries: options.retries,
            reply_limit: u32::MAX.into(),
        })
    }

    /// No API tells every model's limit on a reply, and most turn down a request that asks for more.
    async fn send_within_limit(&self, prompt: &Prompt) -> genai::Result<ChatResponse> {
        let mut max_tokens = prompt.max_tokens.min(self.reply_limit.load(Ordering::Relaxed));
        loop {
            let outcome = self.send(prompt, max_tokens).await;
            match outcome.as_ref().err().and_then(|error| lower_limit(error, max_tokens)) {
                Some(lower) => max_tokens = lower,
                None => {
                    if outcome.is_ok() && max_tokens < prompt.max_tokens {
                        self.reply_limit.store(max_tokens, Ordering::Relaxed);
                    }
                    return outcome;
                }
            }
        }
    }

    /// A server can quote the key back.
    fn without_key(&self, text: &str) -> String {
        if self.key.len() < SHORTEST_KEY { text.to_owned() } else { text.replace(&self.key, "[key]") }
    }
}

#[async_trait]
impl LlmClient for Model {
    fn model(&self) -> &str {
        &self.route.model
    }

    fn provider(&self) -> &str {
        self.route.provider
    }

    async fn complete(&self, prompt: &Prompt) -> Result<Reply> {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_jitter();
        let mut response = (|| self.send_within_limit(prompt))
            .retry(backoff.with_max_times(self.retries))
            .when(is_passing)
            .adjust(|error, wait| Some(wait?.max(asked_wait(error))).filter(|wait| *wait <= LONGEST_WAIT))
            .await
            .map_err(|error| self.describe(&error))?;
        // The library loses Gemini's reason where the reply is empty.
        let geminis = response
            .captured_raw_body
            .as_ref()
            .and_then(|body| body["candidates"][0]["finishReason"].as_str());
        response.stop_reason = response.stop_reason.or(geminis.map(|reason| reason.to_owned().into()));
        if let Some(reason) = refusal(&response) {
            return Err(self.declined(reason));
        }
        let count = |tokens: Option<i32>| u64::try_from(tokens?).ok();
        let mut reply = Reply::new(self.without_key(&response.texts().concat()));
        reply.input_tokens = count(response.usage.prompt_tokens);
        reply.output_tokens = count(response.usage.completion_tokens);
        reply.cut_off = response.stop_reason.is_some_and(|reason| reason.is_max_tokens());
        Ok(reply)
    }
}

fn base_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| {
        Error::input("the model's address is not an http or https URL")
            .with_hint("write http://localhost:8080/v1")
    })?;
    url.set_path(&format!("{}/", url.path().trim_end_matches('/').trim_end_matches("/chat/completions")));
    Ok(url)
}
