//! From a model's name to its provider, API and key.

use afs_core::{Error, Result};
use genai::adapter::AdapterKind;
use reqwest::Url;

/// Each provider's usual API, and the one that some of its models need.
const PROVIDERS: [(&str, [AdapterKind; 2]); 5] = [
    ("anthropic", [AdapterKind::Anthropic; 2]),
    ("gemini", [AdapterKind::Gemini, AdapterKind::GeminiIx]),
    ("openai", [AdapterKind::OpenAI, AdapterKind::OpenAIResp]),
    ("deepseek", [AdapterKind::DeepSeek; 2]),
    ("ollama", [AdapterKind::Ollama; 2]),
];
const COMPATIBLE: &str = "openai-compatible";
/// One of these is in every key that OpenAI issues. The last is its name in Base64.
const OPENAI_KEY_MARKS: [&str; 4] = ["sk-proj-", "sk-svcacct-", "sk-admin-", "T3BlbkFJ"];

pub(super) struct Route {
    pub(super) provider: &'static str,
    pub(super) api: AdapterKind,
    pub(super) model: String,
    /// Whether it is OpenAI that answers. Others that speak its API turn down fields which they do not know.
    pub(super) is_openais: bool,
    /// Whether it is another's server, which was not named as a way to OpenAI.
    pub(super) gets_no_openai_key: bool,
    needs_key: bool,
}

impl Route {
    pub(super) fn new(name: &str, url: Option<&Url>) -> Result<Self> {
        let (prefix, model) = name.split_once("::").map_or((None, name), |(p, model)| (Some(p), model));
        // A tag, as in `deepseek-r1:7b`, marks a model that is served locally.
        let guess = AdapterKind::from_model(model).ok().filter(|_| !model.contains(':'));
        let guess = guess.filter(|api| PROVIDERS.iter().any(|(_, apis)| apis.contains(api)));
        let guess = guess.unwrap_or(AdapterKind::Ollama);
        let found = PROVIDERS.into_iter().find(|(provider, apis)| match prefix {
            Some(prefix) => prefix.eq_ignore_ascii_case(provider),
            None => apis.contains(&guess),
        });
        let (provider, apis) = found.filter(|_| !model.is_empty()).ok_or_else(|| {
            Error::input(format!("cannot tell the provider and model from {name:?}")).with_hint(
                "write anthropic::, gemini::, openai::, deepseek:: or ollama:: before the model's name, or \
                 give an OpenAI-compatible address",
            )
        })?;
        let (model, has_url) = (model.to_owned(), url.is_some());
        let is_compatible = has_url && prefix.is_none() && !matches!(provider, "anthropic" | "gemini");
        let api = if apis.contains(&guess) { guess } else { apis[0] };
        let (provider, api) = if is_compatible { (COMPATIBLE, AdapterKind::OpenAI) } else { (provider, api) };
        let is_at_openai = url.and_then(Url::host_str).is_some_and(|host| host.ends_with(".openai.com"));
        Ok(Self {
            provider,
            api,
            model,
            is_openais: is_at_openai || provider == "openai" && (!has_url || apis.contains(&guess)),
            gets_no_openai_key: is_compatible && !is_at_openai,
            needs_key: !(is_compatible || has_url && provider == "openai"),
        })
    }

    /// The given key, or else the one in the provider's usual variable. It is empty where none is needed.
    pub(super) fn key(&self, given: Option<&str>) -> Result<String> {
        let Some(variable) = self.api.default_key_env_name() else {
            return Ok(given.unwrap_or_default().to_owned());
        };
        // Compatible servers take their keys from OpenAI's variable, where OpenAI's own may be all the same.
        let is_meant = |key: &String| {
            !(self.gets_no_openai_key && OPENAI_KEY_MARKS.iter().any(|mark| key.contains(mark)))
        };
        let key = given.map(str::to_owned).or_else(|| std::env::var(variable).ok().filter(is_meant));
        let key = key.unwrap_or_default();
        let (key, model) = (key.trim(), &self.model);
        if key.is_empty() && self.needs_key {
            return Err(Error::input(format!("the model {model} needs a key, and {variable} is not set"))
                .with_hint(format!("set {variable}, or name another provider, as in ollama::{model}")));
        }
        if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::input(format!(
                "the key for {model} holds a space or a character that is not ASCII"
            ))
            .with_hint(format!("copy it into {variable} again")));
        }
        Ok(key.to_owned())
    }
}
