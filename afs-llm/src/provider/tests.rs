//! Each provider against a loopback server that speaks its API as documented.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use afs_core::{ErrorKind, LlmClient, Prompt, Reply, Result};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{Model, ModelOptions};

const KEY: &str = "key-that-must-not-leak";
const PROVIDERS: [&str; 5] = ["anthropic", "gemini", "openai", "deepseek", "ollama"];
const NEVER: u16 = 0;

struct Request {
    at: Instant,
    path: String,
    headers: HeaderMap,
    body: Value,
}

#[derive(Clone, Copy)]
enum Ending {
    Whole,
    CutOff,
    Refused,
}

fn answer(provider: &str, ending: Ending) -> (u16, Value) {
    let pick = |words: [&str; 3]| json!(words[ending as usize]);
    let message = json!({"role": "assistant", "content": "hello"});
    let body = match provider {
        "anthropic" => json!({
            "type": "message", "role": "assistant", "model": "m", "content": [{"type": "text", "text": "hello"}],
            "stop_reason": pick(["end_turn", "max_tokens", "refusal"]),
            "usage": {"input_tokens": 11, "output_tokens": 7},
        }),
        "gemini" => json!({
            "candidates": [{
                "content": {"role": "model", "parts": [{"text": "hello"}]},
                "finishReason": pick(["STOP", "MAX_TOKENS", "SAFETY"]),
            }],
            "usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18},
        }),
        "ollama" => json!({
            "model": "m", "message": message, "done": true, "done_reason": pick(["stop", "length", "stop"]),
            "prompt_eval_count": 11, "eval_count": 7,
        }),
        _ => json!({
            "object": "chat.completion", "model": "m",
            "choices": [{"index": 0, "message": message, "finish_reason": pick(["stop", "length", "content_filter"])}],
            "usage": {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18},
        }),
    };
    (200, body)
}

fn failure(provider: &str, status: u16) -> (u16, Value) {
    let message = format!("trouble with {KEY}");
    (
        status,
        if provider == "ollama" { json!({"error": message}) } else { json!({"error": {"message": message}}) },
    )
}

/// Asks a server that gives these answers in turn, each with this `Retry-After`.
async fn ask(
    provider: &str,
    script: Vec<(u16, Value)>,
    retry_after: &'static str,
) -> (Result<Reply>, Vec<Request>) {
    ask_at("/base", 321, provider, script, retry_after).await
}

async fn ask_at(
    base: &str,
    max_tokens: u32,
    provider: &str,
    script: Vec<(u16, Value)>,
    retry_after: &'static str,
) -> (Result<Reply>, Vec<Request>) {
    let timeout = Duration::from_millis(if script[0].0 == NEVER { 300 } else { 60_000 });
    let (script, seen) = (Arc::new(Mutex::new(VecDeque::from(script))), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&seen);
    let app =
        Router::new().fallback(move |uri: Uri, headers: HeaderMap, Json(body): Json<Value>| async move {
            log.lock().unwrap().push(Request { at: Instant::now(), path: uri.to_string(), headers, body });
            let (status, body) = script.lock().unwrap().pop_front().unwrap();
            if status == NEVER {
                std::future::pending::<()>().await;
            }
            (StatusCode::from_u16(status).unwrap(), [("retry-after", retry_after)], Json(body))
        });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}{base}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());

    let options = ModelOptions { retries: 2, ..ModelOptions::default().url(url).key(KEY).timeout(timeout) };
    let mut prompt = Prompt::default();
    (prompt.system, prompt.user, prompt.max_tokens) = ("your part".into(), "the question".into(), max_tokens);
    let name = if provider.contains("::") { provider.to_owned() } else { format!("{provider}::m") };
    let reply = Model::new(&name, &options).unwrap().complete(&prompt).await;
    (reply, std::mem::take(&mut *seen.lock().unwrap()))
}

async fn for_each_provider<F: Future<Output = ()> + Send + 'static>(check: fn(&'static str) -> F) {
    PROVIDERS.into_iter().map(check).collect::<tokio::task::JoinSet<_>>().join_all().await;
}

#[tokio::test]
async fn each_provider_gets_its_own_request_and_is_understood() {
    let bearer = format!("Bearer {KEY}");
    for (provider, path, header, question, limit) in [
        ("anthropic", "/base/messages", Some(("x-api-key", KEY)), "/messages/0/content", "/max_tokens"),
        (
            "gemini",
            "/base/models/m:generateContent",
            Some(("x-goog-api-key", KEY)),
            "/contents/0/parts/0/text",
            "/generationConfig/maxOutputTokens",
        ),
        (
            "openai",
            "/base/chat/completions",
            Some(("authorization", &bearer)),
            "/messages/1/content",
            "/max_tokens",
        ),
        (
            "deepseek",
            "/base/chat/completions",
            Some(("authorization", &bearer)),
            "/messages/1/content",
            "/max_tokens",
        ),
        ("ollama", "/base/api/chat", None, "/messages/1/content", "/options/num_predict"),
    ] {
        let (reply, seen) = ask(provider, vec![answer(provider, Ending::Whole)], "0").await;
        let (reply, request) = (reply.unwrap(), &seen[0]);
        assert_eq!(
            (&*reply.text, reply.input_tokens, reply.output_tokens),
            ("hello", Some(11), Some(7)),
            "{provider}"
        );
        assert!(!reply.cut_off);
        assert_eq!(request.path, path);
        assert!(header.is_none_or(|(name, value)| request.headers[name] == value), "{provider}");
        assert!(
            request.body.pointer(question).unwrap().to_string().contains("the question"),
            "{}",
            request.body
        );
        assert_eq!(request.body.pointer(limit), Some(&json!(321)), "{}", request.body);
        assert!(request.body.to_string().contains("your part"));
    }
}

#[tokio::test]
async fn a_name_and_a_query_string_go_as_given() {
    for provider in PROVIDERS {
        for name in ["qwen-max", "mistral-medium"] {
            let (script, named) = (vec![answer(provider, Ending::Whole)], format!("{provider}::{name}"));
            let (reply, seen) = ask_at("/base/?api-version=1&to=a/b/", 321, &named, script, "0").await;
            let (Request { path, body, .. }, _) = (&seen[0], reply.unwrap());
            let (path, query) = path.split_once('?').unwrap();
            assert_eq!(query, "api-version=1&to=a/b/");
            assert!(path.starts_with("/base/") && !path.ends_with('/') && !path.contains("//"), "{path}");
            assert!(body["model"] == name || path.contains(&format!("/{name}:")), "{path} {body}");
            assert!(
                ["effort", "think", "store"].iter().all(|word| !body.to_string().contains(word)),
                "{body}"
            );
        }
    }
}

#[tokio::test]
async fn no_api_that_stores_by_default_is_left_to() {
    for (name, path) in [("gemini::gemini-4-argon", "interactions"), ("openai::gpt-4o", "chat/completions")] {
        let (_, seen) = ask(name, vec![failure("openai", 404)], "0").await;
        assert_eq!((&seen[0].path, &seen[0].body["store"]), (&format!("/base/{path}"), &json!(false)));
    }
}

#[tokio::test]
async fn a_model_with_a_lower_limit_is_asked_again_within_it() {
    for (complaint, limit) in [
        ("max_tokens is too large: 40000. This model supports at most 16384 completion tokens", 16384),
        ("max_tokens: 40000 > 32000, which is the maximum allowed for claude-any-20250514", 32000),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        ("maxOutputTokens is 40000 but the supported range is from 1 (inclusive) to 8193 (exclusive)", 8192),
        (
            "The maximum context length is 32768 tokens, and you asked for 1500 in the messages and more",
            20000,
        ),
    ] {
        let script = vec![(400, json!({"error": {"message": complaint}})), answer("openai", Ending::Whole)];
        let (reply, seen) = ask_at("", 40000, "openai", script, "0").await;
        assert_eq!((&*reply.unwrap().text, &seen[1].body["max_tokens"]), ("hello", &json!(limit)));
    }
    let script = vec![(400, json!({"error": {"message": "the prompt has too many tokens"}})); 3];
    let (reply, seen) = ask_at("", 4096, "openai", script, "0").await;
    assert!(reply.unwrap_err().message().contains("too many tokens") && seen.len() == 3);
}

#[tokio::test]
async fn a_model_that_only_thought_gives_an_empty_reply_that_was_cut_off() {
    let thought = json!({"role": "assistant", "content": "", "reasoning_content": "hm", "thinking": "hm"});
    for (name, body) in [
        (
            "anthropic",
            json!({"content": [{"type": "thinking", "thinking": "hm", "signature": "s"}], "stop_reason": "max_tokens"}),
        ),
        ("gemini", json!({"candidates": [{"content": {"role": "model"}, "finishReason": "MAX_TOKENS"}]})),
        ("deepseek", json!({"choices": [{"message": thought, "finish_reason": "length"}]})),
        ("ollama", json!({"message": thought, "done": true, "done_reason": "length"})),
        ("openai::gpt-5", json!({"id": "r", "status": "incomplete", "model": "m", "output": []})),
    ] {
        let reply = ask(name, vec![(200, body)], "0").await.0.unwrap();
        assert_eq!((&*reply.text, reply.cut_off), ("", true), "{name}");
    }
}

#[tokio::test]
async fn a_cut_and_a_refusal_are_told_apart_from_an_answer() {
    for_each_provider(|provider| async move {
        assert!(
            ask(provider, vec![answer(provider, Ending::CutOff)], "0").await.0.unwrap().cut_off,
            "{provider}"
        );
        // Ollama has no refusal of its own.
        if provider != "ollama" {
            let error = ask(provider, vec![answer(provider, Ending::Refused)], "0").await.0.unwrap_err();
            assert!(error.message().contains("declined"), "{provider}: {error}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_busy_provider_is_asked_again_no_sooner_than_it_says() {
    for_each_provider(|provider| async move {
        let script = vec![failure(provider, 429), failure(provider, 529), answer(provider, Ending::Whole)];
        let (reply, seen) = ask(provider, script, "2").await;
        assert_eq!(reply.unwrap().text, "hello");
        assert!(seen[1].at - seen[0].at >= Duration::from_secs(2));
    })
    .await;
}

#[tokio::test]
async fn failures_name_their_cause_and_never_the_key() {
    for_each_provider(|provider| async move {
        for (status, retry_after, requests) in
            [(401, "0", 1), (400, "0", 1), (429, "86400", 1), (503, "0", 3)]
        {
            let (reply, seen) = ask(provider, vec![failure(provider, status); 3], retry_after).await;
            let error = reply.unwrap_err();
            assert!(error.message().contains(&format!(" answered {status}")), "{error}");
            assert!(!format!("{error:?}").contains(KEY));
            assert_eq!(seen.len(), requests, "{provider} {status}");
        }
        let error = ask(provider, vec![(NEVER, Value::Null)], "0").await.0.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
    })
    .await;
}

#[tokio::test]
async fn openai_is_understood_over_its_responses_api_and_when_it_refuses_in_words() {
    let response = |part: Value| {
        let output = json!([{"type": "message", "role": "assistant", "content": [part]}]);
        let usage = json!({"input_tokens": 11, "output_tokens": 7, "total_tokens": 18});
        vec![(200, json!({"id": "r", "status": "completed", "model": "m", "output": output, "usage": usage}))]
    };
    let text = json!({"type": "output_text", "text": format!("hello {KEY}")});
    let (reply, seen) = ask("openai::gpt-5", response(text), "0").await;
    assert_eq!((&*seen[0].path, &seen[0].body["store"]), ("/base/responses", &json!(false)));
    assert_eq!(reply.unwrap().text, "hello [key]");

    let message = json!({"role": "assistant", "content": null, "refusal": "No."});
    let completion = json!({"choices": [{"message": message, "finish_reason": "stop"}]});
    for (name, script) in [
        ("openai::gpt-5", response(json!({"type": "refusal", "refusal": "No."}))),
        ("openai", vec![(200, completion)]),
    ] {
        assert_eq!(ask(name, script, "0").await.0.unwrap_err().message(), "it declined to answer: No.");
    }
}

#[tokio::test]
async fn gemini_names_its_wait_and_a_blocked_prompt_in_the_body() {
    let details = json!([{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "2s"}]);
    let busy = (429, json!({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}));
    let blocked = (200, json!({"promptFeedback": {"blockReason": "SAFETY"}}));
    let (reply, seen) = ask("gemini", vec![busy, blocked], "").await;
    assert!(seen[1].at - seen[0].at >= Duration::from_secs(2));
    assert!(reply.unwrap_err().message().contains("declined"));
}

#[tokio::test]
async fn a_date_in_retry_after_is_read() {
    let (reply, seen) = ask("openai", vec![failure("openai", 429); 3], "Fri, 01 Jan 2100 00:00:00 GMT").await;
    assert!(reply.is_err() && seen.len() == 1);
}

#[test]
fn a_name_finds_its_provider() {
    let keyed = ModelOptions::default().key(KEY);
    let provider = |name, options: &ModelOptions| Model::new(name, options).unwrap().provider().to_owned();
    assert_eq!(provider("claude-any", &keyed), "anthropic");
    assert_eq!(provider("some/local:7b", &keyed), "ollama");
    assert_eq!(provider("some/local:7b", &keyed.clone().url("http://127.0.0.1/v1")), "openai-compatible");
    assert_eq!(provider("deepseek-any", &keyed), "deepseek");
    assert_eq!(provider("deepseek-any:7b", &keyed), "ollama");
    assert_eq!(provider("glm-any", &keyed), "ollama", "no name leads to a provider that is not listed");
    let complaint =
        |name, options: ModelOptions| Model::new(name, &options).err().unwrap().message().to_owned();
    assert!(complaint("gemini::m", ModelOptions::default().key("")).contains("GEMINI_API_KEY is not set"));
    assert!(complaint("gemini::m", keyed.clone().key("a\nb")).contains("holds a space"));
    assert!(complaint("nobody::m", keyed.clone()).contains("cannot tell the provider"));
    assert!(complaint("m", keyed.url("localhost:8080")).contains("not an http"));
}
