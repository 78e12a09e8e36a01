//! What a provider's failure means, and whether to ask again.

use std::time::Duration;

use afs_core::{Error, ErrorKind};
use genai::chat::{ChatResponse, StopReason};
use genai::webc;
use serde_json::Value;

use super::Model;

const LONGEST_QUOTE: usize = 200;
/// No model's limit on a reply is lower, so a smaller number in a refusal is something else.
const LOWEST_LIMIT: u32 = 1024;

impl Model {
    /// The library's own messages can hold the whole request, so none is passed on.
    pub(super) fn describe(&self, error: &genai::Error) -> Error {
        let address = self.url.as_ref().map(|url| url.origin().ascii_serialization());
        let server = address.as_deref().unwrap_or(self.route.provider);
        let (kind, what) = match (error, web_error(error)) {
            (_, Some(webc::Error::ResponseFailedStatus { status, body, .. })) => {
                let said = match (status.as_u16(), self.route.api.default_key_env_name()) {
                    (401 | 403, _) if self.route.gets_no_openai_key && self.key.is_empty() => format!(
                        "set OPENAI_API_KEY to this server's key; one that OpenAI issued is sent there only if you \
                         write openai::{}",
                        self.route.model
                    ),
                    // This one quotes a part of the key, which cannot be searched for.
                    (401, Some(variable)) => format!("check {variable}"),
                    _ => self.quote(&complaint(body)),
                };
                (ErrorKind::Connection, format!("{server} answered {}: {said}", status.as_u16()))
            }
            (_, Some(webc::Error::Reqwest(cause))) if cause.is_timeout() => {
                (ErrorKind::Timeout, format!("{server} did not answer in time"))
            }
            (_, Some(webc::Error::Reqwest(cause))) => {
                let chain =
                    std::iter::successors(Some(cause as &dyn std::error::Error), |cause| cause.source());
                let root = chain.skip(1).last().map(|root| format!(": {}", self.quote(&root.to_string())));
                (
                    ErrorKind::Connection,
                    format!("the connection to {server} failed{}", root.unwrap_or_default()),
                )
            }
            (genai::Error::ChatResponseGeneration { response_body, .. }, _)
                if response_body["promptFeedback"]["blockReason"].is_string() =>
            {
                return self.declined("the prompt was blocked");
            }
            _ => (ErrorKind::Extension, format!("the answer of {server} holds no reply")),
        };
        Error::new(kind, what)
    }

    pub(super) fn declined(&self, reason: &str) -> Error {
        Error::new(ErrorKind::Extension, format!("it declined to answer: {}", self.quote(reason)))
    }

    fn quote(&self, said: &str) -> String {
        self.without_key(said.trim()).chars().take(LONGEST_QUOTE).collect()
    }
}

/// Why the model declined, if it did. OpenAI puts that in a field of its own.
pub(super) fn refusal(response: &ChatResponse) -> Option<&str> {
    if let Some(StopReason::ContentFilter(reason)) = &response.stop_reason {
        return Some(reason);
    }
    let body = response.captured_raw_body.as_ref()?;
    let parts = body["output"].as_array().into_iter().flatten().map(|item| &item["content"][0]);
    let mut parts = parts.chain([&body["choices"][0]["message"]]);
    parts.find_map(|part| part["refusal"].as_str().filter(|reason| !reason.is_empty()))
}

/// A request that timed out is not sent again: it may have been billed, and would likely time out again.
pub(super) fn is_passing(error: &genai::Error) -> bool {
    match (error.status(), web_error(error)) {
        (Some(status), _) => status.is_server_error() || matches!(status.as_u16(), 408 | 429),
        (None, Some(webc::Error::Reqwest(cause))) => !cause.is_timeout() && !cause.is_builder(),
        _ => false,
    }
}

/// What to ask for next, where a provider turned down a request for this many tokens. Each words that in its own
/// way, and most name the limit. The size of a context is not one, since the prompt shares it.
pub(super) fn lower_limit(error: &genai::Error, asked: u32) -> Option<u32> {
    let webc::Error::ResponseFailedStatus { status, body, .. } = web_error(error)? else { return None };
    let said = complaint(body).to_lowercase();
    if !matches!(status.as_u16(), 400 | 413 | 416 | 422) || !said.contains("tokens") {
        return None;
    }
    let words = said.split(|c: char| !c.is_alphanumeric() && c != '-');
    let named =
        words.filter_map(|word| word.parse().ok()).filter(|limit| (LOWEST_LIMIT..asked).contains(limit));
    // Gemini names the first number past its limit, and limits are even.
    let named = named.max().filter(|_| !said.contains("context")).map(|limit: u32| limit - limit % 2);
    Some(named.unwrap_or(asked / 2)).filter(|lower| *lower >= LOWEST_LIMIT)
}

/// The message in the body of a failure.
fn complaint(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    json["error"]["message"].as_str().or(json["error"].as_str()).unwrap_or(body).to_owned()
}

/// `Retry-After` holds seconds or a date. Gemini sends no such header, and has a `retryDelay` in its body.
pub(super) fn asked_wait(error: &genai::Error) -> Duration {
    let in_header = || {
        let value = error.headers()?.get("retry-after")?.to_str().ok()?.trim();
        let until = || {
            let date = jiff::fmt::rfc2822::parse(value).ok()?;
            Some(date.timestamp().duration_since(jiff::Timestamp::now()).as_secs_f64())
        };
        value.parse().ok().or_else(until)
    };
    let in_body = || {
        let body = failed_body(error);
        let delay = body["error"]["details"].as_array()?.iter().find_map(|it| it["retryDelay"].as_str())?;
        delay.strip_suffix('s')?.parse().ok()
    };
    let seconds = in_header().or_else(in_body);
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or_default()
}

fn web_error(error: &genai::Error) -> Option<&webc::Error> {
    match error {
        genai::Error::WebModelCall { webc_error, .. } => Some(webc_error),
        _ => None,
    }
}

fn failed_body(error: &genai::Error) -> Value {
    match web_error(error) {
        Some(webc::Error::ResponseFailedStatus { body, .. }) => {
            serde_json::from_str(body).unwrap_or_default()
        }
        _ => Value::Null,
    }
}
