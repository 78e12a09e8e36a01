//! Connections as psql makes them.

mod cancel;
mod conninfo;
mod files;
mod locality;
mod parameters;
mod route;
mod tls;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use afs_core::{Application, Database, Error, ErrorKind, QueryExecutor, Result, Settings, async_trait};
use secrecy::ExposeSecret;
use tokio::sync::OnceCell;

pub(crate) use self::cancel::Canceller;
use self::parameters::{Endpoint, Parameters};
use self::route::Route;
use self::tls::Tls;
use crate::session::{ForkPolicy, Link, Server, Session, Turn};

/// A PostgreSQL database, with a pool of connections that its clones share.
///
/// Its sessions are read-only unless it came from [`writable`](Self::writable).
#[derive(Clone)]
pub struct Postgres {
    shared: Arc<Shared>,
    writable: bool,
    policy: Arc<ForkPolicy>,
}

struct Shared {
    parameters: Parameters,
    tls: Tls,
    /// The value of `target_session_attrs`.
    wanted: &'static str,
    /// One for each endpoint.
    routes: Vec<Route>,
    /// The route that worked last. It is tried first, so that a run's sessions are on one server.
    current: AtomicUsize,
    is_local: OnceCell<bool>,
}

impl Postgres {
    /// Takes a URL, a key-value string or a database's name; with `None`, `DATABASE_URL`. What that leaves out
    /// comes from the service file, the `PG*` variables and the password file. No server is contacted yet.
    pub fn new(db: Option<&str>) -> Result<Self> {
        Self::from_parameters(Parameters::resolve(db, &|name| std::env::var(name).ok())?)
    }

    /// For a server of AFS's own, from which the user's `PG*` variables must not lead away.
    pub(crate) fn isolated(url: &str) -> Result<Self> {
        Self::from_parameters(Parameters::resolve(Some(url), &|_| None)?)
    }

    fn from_parameters(parameters: Parameters) -> Result<Self> {
        let tls = Tls::new(&parameters)?;
        let choices = ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"];
        let wanted = parameters.choice("target_session_attrs", &choices)?;
        Ok(Self::assemble(parameters, tls, wanted, false))
    }

    fn assemble(parameters: Parameters, tls: Tls, wanted: &'static str, writable: bool) -> Self {
        let routes = parameters.endpoints.iter().map(|at| Route::new(&parameters, at, &tls)).collect();
        let shared = Shared { parameters, tls, wanted, routes, current: 0.into(), is_local: OnceCell::new() };
        Self { shared: Arc::new(shared), writable, policy: Arc::default() }
    }

    /// The server in use, with a pool of its own and some parameters changed.
    fn changed(&self, change: impl FnOnce(&mut Parameters)) -> Self {
        let mut parameters = self.shared.parameters.clone();
        parameters.endpoints.rotate_left(self.shared.current.load(Ordering::Relaxed));
        // A password file's line for this database is the best guess for a fork of it.
        let password = self.route().password.clone();
        change(&mut parameters);
        if !matches!(parameters.password_for(&parameters.endpoints[0]), Ok(Some(_))) {
            parameters.password = password;
        }
        Self::assemble(parameters, self.shared.tls.clone(), self.shared.wanted, self.writable)
    }

    fn route(&self) -> &Route {
        &self.shared.routes[self.shared.current.load(Ordering::Relaxed)]
    }

    /// The same database and pool, with sessions that may write.
    #[must_use]
    pub fn writable(&self) -> Self {
        Self { writable: true, ..self.clone() }
    }

    /// The same database and pool, as a fork.
    pub(crate) fn as_fork(&self, policy: ForkPolicy) -> Self {
        Self { policy: Arc::new(policy), ..self.writable() }
    }

    pub(crate) fn policy(&self) -> &ForkPolicy {
        &self.policy
    }

    /// Those of `PGTZ` and its like, which outrank a database's and a role's.
    pub(crate) fn client_settings(&self) -> &Settings {
        &self.shared.parameters.settings
    }

    /// Another database on the same server, with the same login.
    #[must_use]
    pub fn with_database(&self, name: &str) -> Self {
        self.changed(|parameters| parameters.database = name.to_owned())
    }

    /// The same database, login and TLS settings on another server.
    #[must_use]
    pub fn with_endpoint(&self, host: &str, port: u16) -> Self {
        self.changed(|parameters| {
            parameters.endpoints = vec![Endpoint { host: host.into(), address: None, port }]
        })
    }

    /// The same database and user, with another password.
    #[must_use]
    pub fn with_password(&self, password: &str) -> Self {
        self.changed(|parameters| parameters.password = Some(password.into()))
    }

    /// The same database as another user.
    #[must_use]
    pub fn with_user(&self, user: &str) -> Self {
        self.changed(|parameters| parameters.user = user.to_owned())
    }

    /// The same, with `sslmode` raised to `require` where it is lower.
    pub fn with_tls(&self) -> Result<Self> {
        let mut parameters = self.shared.parameters.clone();
        parameters.require_tls();
        Ok(Self { writable: self.writable, ..Self::from_parameters(parameters)? })
    }

    /// The host and port in use.
    pub fn address(&self) -> (&str, u16) {
        (&self.route().endpoint.host, self.route().endpoint.port)
    }

    /// The name of the database that it asks for.
    pub fn database_name(&self) -> &str {
        &self.shared.parameters.database
    }

    /// The name that it logs in with.
    pub fn user(&self) -> &str {
        &self.shared.parameters.user
    }

    /// Whether the server in use is shown to be on this machine.
    pub(crate) async fn is_local(&self) -> Result<bool> {
        let Shared { parameters, tls, is_local, .. } = &*self.shared;
        let find_out = || async {
            // This settles which host is in use, and explains a failure.
            drop(self.link().await?);
            self.close_idle();
            let shown = tokio::time::timeout(parameters.connect_timeout, self.route().is_local(tls));
            Ok(shown.await.unwrap_or(false))
        };
        is_local.get_or_try_init(find_out).await.copied()
    }

    /// The host and port in use, or the socket's path.
    pub(crate) fn endpoint(&self) -> String {
        self.route().endpoint.to_string()
    }

    /// Whether `sslrootcert` holds only this server's own certificate, so that no other server can pass the
    /// check. It is known once a connection has been made.
    pub fn pins_certificate(&self) -> bool {
        self.shared.tls.is_pinned()
    }

    /// Closes the pooled connections that no session holds.
    pub fn close_idle(&self) {
        self.shared.routes.iter().for_each(Route::close_idle);
    }

    /// The variables that take a libpq program such as `pg_dump` to this database, with the password among
    /// them. Clear the program's other `PG*` variables: an inherited `PGSERVICE` would override these.
    pub(crate) fn libpq_environment(&self) -> Vec<(&'static str, String)> {
        let (parameters, route) = (&self.shared.parameters, self.route());
        let mut variables = vec![
            ("PGHOST", route.endpoint.host.clone()),
            ("PGPORT", route.endpoint.port.to_string()),
            ("PGUSER", parameters.user.clone()),
            ("PGDATABASE", parameters.database.clone()),
        ];
        variables.extend(route.endpoint.address.map(|address| ("PGHOSTADDR", address.to_string())));
        variables.extend(route.password.as_ref().map(|secret| ("PGPASSWORD", secret.expose_secret().into())));
        variables.extend(parameters.variables());
        variables
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.writable
    }

    /// A connection outside the pool, on the current runtime, with nothing set. It closes when it is dropped.
    pub(crate) async fn unpooled(&self) -> Result<Turn> {
        self.changed(|_| {}).link().await?.0.turn().await
    }

    /// A connection to the first host that answers and is of the wanted sort.
    pub(crate) async fn link(&self) -> Result<(Link, Server)> {
        let Shared { parameters, tls, wanted, routes, current, .. } = &*self.shared;
        let mut failures = Vec::new();
        let mut second_best = None;
        let first = current.load(Ordering::Relaxed);
        for index in (first..routes.len()).chain(0..first) {
            let (link, server) = match routes[index].open(parameters, tls).await {
                Ok(opened) => opened,
                Err(error) => {
                    failures.push(error);
                    continue;
                }
            };
            let suits = match *wanted {
                "read-write" => !server.read_only,
                "read-only" => server.read_only,
                "primary" => !server.info.standby,
                "standby" | "prefer-standby" => server.info.standby,
                _ => true,
            };
            if suits {
                current.store(index, Ordering::Relaxed);
                return Ok((link, server));
            } else if *wanted == "prefer-standby" {
                second_best.get_or_insert((link, server));
            }
            let message = format!("{} is not {wanted}", routes[index].endpoint);
            failures.push(Error::new(ErrorKind::Connection, message).with_hint("check target_session_attrs"));
        }
        second_best.ok_or_else(|| {
            let joined = failures.into_iter().reduce(|earlier, later| later.context(earlier.message()));
            joined.unwrap_or_else(|| Error::input("the connection names no host"))
        })
    }
}

#[async_trait]
impl Database for Postgres {
    async fn connect(&self, application: &Application) -> Result<Box<dyn QueryExecutor>> {
        Ok(Box::new(Session::open(self, application).await?))
    }
}

/// The user, server and database, and never the password.
impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "database {} at {} as {}", self.database_name(), self.route().endpoint, self.user())
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Postgres({self})")
    }
}
