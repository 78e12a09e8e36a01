//! The account, the service, and how its forks are made.

use std::str::FromStr;
use std::time::Duration;

use afs_core::{Error, Result};
use jiff::Timestamp;
use reqwest::Url;
use secrecy::SecretString;

const API_URL: &str = "https://console.cloud.tigerdata.com/public/api/v1";

/// The state that a fork starts from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// The service as it is.
    #[default]
    Now,
    /// Its last snapshot, which is the quickest to fork.
    LastSnapshot,
    /// The service as it was.
    At(Timestamp),
}

impl FromStr for Origin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().replace('_', "-").as_str() {
            "now" => Ok(Self::Now),
            "last-snapshot" => Ok(Self::LastSnapshot),
            _ => text.trim().parse().map(Self::At).map_err(|_| {
                Error::input(format!("cannot fork from {text:?}")).with_hint(
                    "give now, last-snapshot, or a time with its zone such as 2025-11-05T18:30:00Z",
                )
            }),
        }
    }
}

/// How to reach a Tiger Cloud service and fork it.
#[derive(Clone, Debug)]
pub struct TigerOptions {
    pub(crate) api_url: String,
    pub(crate) public_key: SecretString,
    pub(crate) secret_key: SecretString,
    pub(crate) project: Option<String>,
    pub(crate) service: Option<String>,
    pub(crate) origin: Origin,
    pub(crate) ready_timeout: Duration,
    /// How often a fork's state is asked for. Pauses between retries scale with it.
    pub(crate) poll_interval: Duration,
}

impl TigerOptions {
    /// An account's keys. Unless they are named, the project is the keys' only one, and the service is the one
    /// at the source's address.
    pub(crate) fn new(public_key: &str, secret_key: &str) -> Self {
        Self {
            api_url: API_URL.to_owned(),
            public_key: public_key.into(),
            secret_key: secret_key.into(),
            project: None,
            service: None,
            origin: Origin::Now,
            ready_timeout: Duration::from_secs(30 * 60),
            poll_interval: Duration::from_secs(1),
        }
    }

    /// From `TIGER_PUBLIC_KEY` and `TIGER_SECRET_KEY`, and where they are set, `TIGER_PROJECT_ID`,
    /// `TIGER_SERVICE_ID` and `TIGER_API_URL`.
    pub fn from_env() -> Result<Self> {
        let read = |name| Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty());
        let key = |name| {
            read(name).ok_or_else(|| {
                Error::input(format!("Tiger Cloud needs {name}, which is not set"))
                    .with_hint("make client credentials in the project's settings, and export both keys")
            })
        };
        let options = Self::new(&key("TIGER_PUBLIC_KEY")?, &key("TIGER_SECRET_KEY")?);
        let api_url = read("TIGER_API_URL").unwrap_or(API_URL.to_owned());
        Ok(Self { api_url, project: read("TIGER_PROJECT_ID"), service: read("TIGER_SERVICE_ID"), ..options })
    }

    /// What forks start from, unless a request names its own moment.
    #[must_use]
    pub fn origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// How long a fork may take to get ready; 30 minutes by default.
    #[must_use]
    pub fn ready_timeout(self, ready_timeout: Duration) -> Self {
        Self { ready_timeout, ..self }
    }

    pub(crate) fn base(&self) -> Result<Url> {
        let fault = |what: &str| {
            Error::input(format!("TIGER_API_URL {what}")).with_hint(format!("the usual one is {API_URL}"))
        };
        let url = Url::parse(self.api_url.trim_end_matches('/')).map_err(|_| fault("is not a URL"))?;
        match url.scheme() {
            _ if url.password().is_some() => Err(fault("holds a password")),
            "https" => Ok(url),
            "http" if url.host_str().is_some_and(is_loopback) => Ok(url),
            _ => Err(fault("must be HTTPS, or the keys would travel in the clear")),
        }
    }
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_go_only_over_tls_or_to_this_machine() {
        let base = |url: &str| {
            TigerOptions { api_url: url.to_owned(), ..TigerOptions::new("public", "secret") }.base()
        };
        assert!(
            base(API_URL).is_ok() && base("http://127.0.0.1:9/v1/").is_ok() && base("http://[::1]:9").is_ok()
        );
        for url in ["http://api.invalid/v1", "api.invalid", "https://me:secret@api.invalid"] {
            assert!(!base(url).unwrap_err().to_string().contains("secret"));
        }
        assert!(!format!("{:?}", TigerOptions::new("k3y", "s3cret")).contains("s3cret"));
    }

    #[test]
    fn a_time_needs_its_zone() {
        assert_eq!("LAST_SNAPSHOT".parse::<Origin>().unwrap(), Origin::LastSnapshot);
        assert_eq!(
            "2025-11-05 19:30:00+01".parse::<Origin>().unwrap(),
            "2025-11-05T18:30:00Z".parse().unwrap()
        );
        assert!("2025-11-05 18:30".parse::<Origin>().is_err());
    }
}
