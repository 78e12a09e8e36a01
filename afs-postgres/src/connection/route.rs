//! The pooled connections to one server.

use afs_core::{Error, ErrorKind, Result};
use deadpool_postgres::{Manager, ManagerConfig, Pool, PoolError, RecyclingMethod};
use secrecy::{ExposeSecret, SecretString};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::parameters::{Endpoint, Parameters};
use super::tls::Tls;
use super::{Canceller, locality};
use crate::error::causes;
use crate::session::{Link, Server};

/// More than any run holds at once, so that no session waits for another to end.
const POOL_SIZE: usize = 64;

pub(super) struct Route {
    pub endpoint: Endpoint,
    pub password: Option<SecretString>,
    /// Why the password file was not used.
    passed_over: Option<String>,
    /// One for each way of connecting that `sslmode` tries, in its order.
    pools: Vec<(Config, Pool)>,
}

impl Route {
    pub fn new(parameters: &Parameters, endpoint: &Endpoint, tls: &Tls) -> Self {
        let found = parameters.password_for(endpoint);
        let (password, passed_over) = (found.clone().ok().flatten(), found.err());
        let mut config = parameters.driver.clone();
        config.host(&endpoint.host).port(endpoint.port).user(&parameters.user).dbname(&parameters.database);
        if let Some(address) = endpoint.address {
            config.hostaddr(address);
        }
        if let Some(password) = &password {
            config.password(password.expose_secret());
        }
        let pool = |mode: &SslMode| {
            let mut config = config.clone();
            config.ssl_mode(*mode);
            let recycling = ManagerConfig { recycling_method: RecyclingMethod::Verified };
            let manager = Manager::from_config(config.clone(), tls.connector.clone(), recycling);
            // Building fails only for a pool that has timeouts and no runtime.
            Some((config, Pool::builder(manager).max_size(POOL_SIZE).build().ok()?))
        };
        let attempts = if endpoint.is_socket() { &[SslMode::Disable] } else { tls.attempts };
        let pools = attempts.iter().filter_map(pool).collect();
        Self { endpoint: endpoint.clone(), password, passed_over, pools }
    }

    pub fn close_idle(&self) {
        for (_, pool) in &self.pools {
            pool.retain(|_, _| false);
        }
    }

    pub async fn is_local(&self, tls: &Tls) -> bool {
        for (config, _) in &self.pools {
            match locality::probe(&self.endpoint, config, tls).await {
                Ok(is_local) => return is_local,
                Err(error) => tracing::debug!(%error, "could not ask the server where it is"),
            }
        }
        false
    }

    pub async fn open(&self, parameters: &Parameters, tls: &Tls) -> Result<(Link, Server)> {
        let limit = parameters.connect_timeout;
        let link = tokio::time::timeout(limit, self.link(tls)).await.unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Connection, format!("no answer in {} s", limit.as_secs()))
                .with_hint("check the host, the port and any firewall between, or raise connect_timeout"))
        });
        let link =
            link.map_err(|error| error.context(format_args!("could not connect to {}", self.endpoint)))?;
        let server = Server::ask(&link).await?;
        Ok((link, server))
    }

    async fn link(&self, tls: &Tls) -> Result<Link> {
        let mut failure: Option<Error> = None;
        for (_, pool) in &self.pools {
            let error = match pool.get().await {
                Ok(connection) => {
                    let canceller = Canceller { endpoint: self.endpoint.clone(), tls: tls.connector.clone() };
                    return Ok(Link::new(connection, canceller));
                }
                Err(PoolError::Backend(error)) => error,
                Err(other) => return Err(Error::new(ErrorKind::Connection, other.to_string())),
            };
            let explained = self.explain(&error);
            // Only a failed handshake or a rule in pg_hba.conf can turn out otherwise the other way, and a
            // second wrong password would count toward locking the account.
            let by_rule = matches!(explained.sqlstate(), Some("28000" | "08P01"));
            if !by_rule && !error.to_string().contains("TLS") {
                return Err(explained);
            }
            failure = failure.filter(|first| first.sqlstate().is_some()).or(Some(explained));
        }
        Err(failure.unwrap_or_else(|| Error::new(ErrorKind::Connection, "no pool could be made")))
    }

    fn explain(&self, error: &tokio_postgres::Error) -> Error {
        let code = error.code().map(|code| code.code());
        let message = error.as_db_error().map_or_else(|| causes(error), |error| error.message().to_owned());
        let about_password =
            code == Some("28P01") || message.contains("password") || message.contains("SASL");
        let hint = match code {
            _ if about_password => self
                .passed_over
                .as_deref()
                .unwrap_or("give the user's password in the URL, in PGPASSWORD or in ~/.pgpass"),
            Some("28000") => "check the user's name, sslmode and sslcert against the server's pg_hba.conf",
            Some("3D000") => "check the database's name; psql -l lists them",
            Some("42501") => "have the database's owner GRANT CONNECT on it to this user",
            Some("53300") => "wait for other sessions to end, or raise the limit on connections",
            Some("57P03") => "try again when the server has started",
            Some(_) => "check that psql can connect with the same settings",
            None if message.contains("certificate") => {
                "check that sslrootcert signed the server's certificate, and that the certificate names this host"
            }
            None if message.contains("TLS") => "check sslmode, and that the server has ssl = on",
            None if self.endpoint.is_socket() => {
                "this is the socket of a server on this machine; if none runs here, give --db a URL or a DuckDB \
                 file's path, or set DATABASE_URL. A bare word is a database's name"
            }
            None => "check the host and the port, and that the server is running",
        };
        let error = Error::new(ErrorKind::Connection, message).with_hint(hint);
        match code {
            Some(code) => error.with_sqlstate(code),
            None => error,
        }
    }
}
