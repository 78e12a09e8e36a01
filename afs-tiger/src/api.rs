//! Tiger Cloud's REST API: its requests, its answers, and which failures are worth another try.

use std::time::Duration;

use afs_core::{Error, ErrorKind, Result};
use backon::{ExponentialBuilder, Retryable};
use reqwest::{Client, Method, StatusCode, Url, header, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::options::{Origin, TigerOptions, is_loopback};

const REQUEST_LIMIT: Duration = Duration::from_secs(60);
/// A list of some thousand services fits.
const MAX_REPLY_BYTES: usize = 16 << 20;
const RETRIES: usize = 6;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// It has no `Debug`, since it can hold a password.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Service {
    pub(crate) service_id: String,
    #[serde(deserialize_with = "null_as_empty")]
    pub(crate) name: String,
    #[serde(deserialize_with = "null_as_empty")]
    pub(crate) status: String,
    pub(crate) endpoint: Option<Endpoint>,
    /// The API's description gives this no shape, and has spelled it in both ways.
    #[serde(alias = "vpcEndpoint")]
    vpc_endpoint: Value,
    connection_pooler: Value,
    read_replica_sets: Value,
    pub(crate) forked_from: Option<Parent>,
    pub(crate) initial_password: Option<String>,
}

impl Service {
    /// Whether this address leads to it, through a pooler, a VPC or a read replica too.
    pub(crate) fn is_at(&self, host: &str, port: u16) -> bool {
        let others = [&self.vpc_endpoint, &self.connection_pooler, &self.read_replica_sets];
        self.endpoint
            .iter()
            .cloned()
            .chain(others.into_iter().flat_map(endpoints_in))
            .any(|at| at.is(host, port))
    }

    pub(crate) fn in_vpc(&self) -> Option<Endpoint> {
        endpoints_in(&self.vpc_endpoint).into_iter().next()
    }

    /// Its own id, or its primary's if it is a read replica that is listed as a service.
    pub(crate) fn primary(&self) -> &String {
        let followed = self.forked_from.as_ref().filter(|parent| parent.is_standby == Some(true));
        followed.and_then(|parent| parent.service_id.as_ref()).unwrap_or(&self.service_id)
    }
}

/// Every object with a host and a port, at any depth.
fn endpoints_in(value: &Value) -> Vec<Endpoint> {
    match value {
        Value::Array(items) => items.iter().flat_map(endpoints_in).collect(),
        Value::Object(fields) => {
            let own = Endpoint::deserialize(value).ok().filter(|at| !at.host.is_empty());
            own.into_iter().chain(fields.values().flat_map(endpoints_in)).collect()
        }
        _ => Vec::new(),
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Endpoint {
    #[serde(deserialize_with = "null_as_empty")]
    pub(crate) host: String,
    #[serde(deserialize_with = "null_as_empty")]
    pub(crate) port: u16,
}

impl Endpoint {
    pub(crate) fn is(&self, host: &str, port: u16) -> bool {
        self.host.eq_ignore_ascii_case(host.trim_end_matches('.')) && self.port == port
    }
}

#[derive(Clone, Deserialize)]
pub(crate) struct Parent {
    is_standby: Option<bool>,
    pub(crate) service_id: Option<String>,
}

/// One service that is still being set up must not make the whole listing unreadable.
fn null_as_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// A request that did not succeed.
pub(crate) struct Failure {
    pub(crate) error: Error,
    /// Absent when no answer came.
    status: Option<StatusCode>,
    /// Whether the server may have done what was asked all the same.
    pub(crate) in_doubt: bool,
    retry_after: Option<Duration>,
}

impl Failure {
    pub(crate) fn may_pass(&self) -> bool {
        self.status.is_none_or(|status| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS)
    }

    fn is_missing(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    client: Client,
    base: Url,
    pub(crate) options: TigerOptions,
}

impl Api {
    pub(crate) fn new(options: TigerOptions) -> Result<Self> {
        let base = options.base()?;
        // Where the program has already chosen a provider, its choice stands.
        #[allow(deprecated, reason = "the other provider is a large C build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // No connection is kept: a clean-up may run on another runtime while the first one waits for it.
        let mut client = Client::builder()
            .timeout(REQUEST_LIMIT)
            .redirect(redirect::Policy::none())
            .pool_max_idle_per_host(0);
        if base.host_str().is_some_and(is_loopback) {
            client = client.no_proxy();
        }
        let client = client.user_agent(concat!("afs/", env!("CARGO_PKG_VERSION"))).build();
        Ok(Self { client: client.map_err(|cause| Error::io("set up HTTPS", cause))?, base, options })
    }

    pub(crate) fn address(&self) -> &str {
        self.base.as_str()
    }

    pub(crate) async fn projects(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Project {
            #[serde(alias = "project_id")]
            id: String,
        }
        let projects: Vec<Project> = self.call(Method::GET, &[], None, Failure::may_pass).await?;
        Ok(projects.into_iter().map(|project| project.id).collect())
    }

    pub(crate) async fn services(&self, project: &str) -> Result<Vec<Service>> {
        let services: Option<_> =
            self.call(Method::GET, &[project, "services"], None, Failure::may_pass).await?;
        Ok(services.unwrap_or_default())
    }

    /// One try, for callers that poll. `None` once the service is gone.
    pub(crate) async fn service(&self, project: &str, id: &str) -> Result<Option<Service>, Failure> {
        match self.send(Method::GET, &[project, "services", id], None).await {
            Err(failure) if failure.is_missing() => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Sent again only where it is certain that no fork was made.
    pub(crate) async fn fork(
        &self,
        project: &str,
        id: &str,
        name: &str,
        origin: Origin,
    ) -> Result<Service, Failure> {
        let body = match origin {
            Origin::Now => json!({ "name": name, "fork_strategy": "NOW" }),
            Origin::LastSnapshot => json!({ "name": name, "fork_strategy": "LAST_SNAPSHOT" }),
            Origin::At(time) => json!({ "name": name, "fork_strategy": "PITR", "target_time": time }),
        };
        let unheard = |failure: &Failure| failure.may_pass() && !failure.in_doubt;
        self.call(Method::POST, &[project, "services", id, "forkService"], Some(&body), unheard).await
    }

    pub(crate) async fn set_password(&self, project: &str, id: &str, password: &SecretString) -> Result<()> {
        let body = json!({ "password": password.expose_secret() });
        let path = [project, "services", id, "updatePassword"];
        self.call::<Value>(Method::POST, &path, Some(&body), Failure::may_pass).await?;
        Ok(())
    }

    pub(crate) async fn delete(&self, project: &str, id: &str) -> Result<()> {
        // A service that is still being set up may be in no state to be deleted yet.
        let again = |failure: &Failure| failure.may_pass() || failure.status == Some(StatusCode::CONFLICT);
        match self.call::<Value>(Method::DELETE, &[project, "services", id], None, again).await {
            Err(failure) if !failure.is_missing() => Err(failure.error),
            _ => Ok(()),
        }
    }

    /// Waits as long as the server asked, and at least one polling interval.
    pub(crate) async fn pause(&self, after: Option<&Failure>) {
        let asked = after.and_then(|failure| failure.retry_after).unwrap_or_default();
        tokio::time::sleep(asked.max(self.options.poll_interval)).await;
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: Option<&Value>,
        again: impl Fn(&Failure) -> bool,
    ) -> Result<T, Failure> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(self.options.poll_interval / 4)
            .with_max_times(RETRIES)
            .with_jitter();
        (|| self.send(method.clone(), path, body))
            .retry(backoff)
            .when(again)
            .adjust(|failure, pause| pause.map(|pause| pause.max(failure.retry_after.unwrap_or_default())))
            .await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: Option<&Value>,
    ) -> Result<T, Failure> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("projects").extend(path);
        }
        let TigerOptions { public_key, secret_key, .. } = &self.options;
        let request = self
            .client
            .request(method, url)
            .basic_auth(public_key.expose_secret(), Some(secret_key.expose_secret()));
        let request = body.into_iter().fold(request, |request, body| request.json(body));
        let mut response = request.send().await.map_err(|cause| self.unanswered(&cause))?;
        let status = response.status();
        let retry_after =
            response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let retry_after = retry_after.map(|seconds| Duration::from_secs(seconds).min(LONGEST_PAUSE));
        // A reply that is cut off here is unreadable below.
        let mut reply = Vec::new();
        while reply.len() <= MAX_REPLY_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|cause| self.unanswered(&cause))?
        {
            reply.extend_from_slice(&chunk);
        }
        let text = String::from_utf8_lossy(&reply);
        let error = if status.is_success() {
            match serde_json::from_str(if text.trim().is_empty() { "null" } else { &text }) {
                Ok(answer) => return Ok(answer),
                // The parser's message could quote a password.
                Err(_) => Error::new(
                    ErrorKind::Fork,
                    format!("Tiger Cloud answered {status} with something unreadable"),
                )
                .with_hint("check TIGER_API_URL"),
            }
        } else {
            self.explain(status, &text)
        };
        Err(Failure { error, status: Some(status), in_doubt: !status.is_client_error(), retry_after })
    }

    fn unanswered(&self, cause: &reqwest::Error) -> Failure {
        let root =
            std::iter::successors(Some(cause as &dyn std::error::Error), |cause| cause.source()).last();
        let message = format!("no answer from Tiger Cloud at {}: {}", self.base, root.unwrap_or(cause));
        let error =
            Error::new(ErrorKind::Connection, message).with_hint("check the network and TIGER_API_URL");
        Failure { error, status: None, in_doubt: !cause.is_connect(), retry_after: None }
    }

    fn explain(&self, status: StatusCode, body: &str) -> Error {
        let body: Value = serde_json::from_str(body).unwrap_or_default();
        let said = body["message"].as_str().or(body["code"].as_str()).unwrap_or("no reason given");
        let said = said.replace(self.options.secret_key.expose_secret(), "[secret key]");
        let (kind, hint) = match status.as_u16() {
            401 => (ErrorKind::Connection, "check TIGER_PUBLIC_KEY and TIGER_SECRET_KEY"),
            403 => (
                ErrorKind::Connection,
                "check that the keys belong to TIGER_PROJECT_ID, and the project's plan",
            ),
            404 => (ErrorKind::Fork, "check TIGER_PROJECT_ID and TIGER_SERVICE_ID"),
            429 => (ErrorKind::Fork, "wait a while, or lower --max-forks"),
            500.. => (ErrorKind::Fork, "the fault is at Tiger Cloud; try again later"),
            _ => (ErrorKind::Fork, "check the service in Tiger Cloud's console"),
        };
        Error::new(kind, format!("Tiger Cloud answered {status}: {said}")).with_hint(hint)
    }
}
