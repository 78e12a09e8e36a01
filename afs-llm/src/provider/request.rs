//! One request, as the user meant it. Left to itself, the library takes a last word such as `-max` off a model's
//! name as an effort, has Gemini store the exchange, and joins some APIs' paths onto a query string.

use afs_core::Prompt;
use genai::adapter::AdapterKind;
use genai::chat::{ChatMessage, ChatOptions, ChatRequest, ChatResponse, ReasoningEffort};
use genai::resolver::{AuthData, Endpoint};
use genai::{Headers, ModelIden};
use reqwest::Url;
use serde_json::json;

use super::Model;

const ANTHROPIC_VERSION: &str = "2023-06-01";

impl Model {
    pub(super) async fn send(&self, prompt: &Prompt, max_tokens: u32) -> genai::Result<ChatResponse> {
        let (api, name) = (self.route.api, &self.route.model);
        let ends_in_effort = name.rsplit('-').next().and_then(ReasoningEffort::from_keyword).is_some();
        // The library gets a name that it leaves alone. The real one goes in the body, or for Gemini in the path.
        let alias =
            if ends_in_effort && api != AdapterKind::Ollama { format!("{name}_") } else { name.clone() };
        let mut body = if api == AdapterKind::Gemini { json!({}) } else { json!({"model": name}) };
        if self.route.is_openais {
            body["store"] = false.into();
        }

        let mut target = self.client.resolve_service_target(ModelIden::new(api, alias)).await?;
        if let Some(url) = &self.url {
            target.endpoint = Endpoint::from_owned(url.as_str());
        }
        target.auth = self
            .whole_address(target.endpoint.base_url())
            .unwrap_or_else(|| AuthData::from_single(&self.key));
        let request = ChatRequest::from_system(&prompt.system)
            .append_message(ChatMessage::user(&*prompt.user))
            .with_store(false);
        let options = ChatOptions::default()
            .with_max_tokens(max_tokens)
            .with_extra_body(body)
            .with_normalize_reasoning_content(true)
            .with_capture_raw_body(true);
        self.client.exec_chat(target, request, Some(&options)).await
    }

    /// For the APIs whose address the library would get wrong. It takes one only together with the headers.
    fn whole_address(&self, base: &str) -> Option<AuthData> {
        let key = self.key.as_str();
        let (path, headers) = match self.route.api {
            AdapterKind::Anthropic => {
                ("messages".to_owned(), vec![("x-api-key", key), ("anthropic-version", ANTHROPIC_VERSION)])
            }
            AdapterKind::Gemini => {
                (format!("models/{}:generateContent", self.route.model), vec![("x-goog-api-key", key)])
            }
            AdapterKind::Ollama => ("api/chat".to_owned(), Vec::new()),
            _ => return None,
        };
        let mut url = Url::parse(base).ok()?;
        url.set_path(&format!("{}{path}", url.path()));
        Some(AuthData::RequestOverride { url: url.into(), headers: Headers::from(headers) })
    }
}
