//! Tiger Cloud as a [`ForkProvider`].

use std::path::PathBuf;
use std::time::Instant;

use afs_core::{
    Application, Database, Error, ErrorKind, Fork, ForkInfo, ForkProvider, ForkRequest, ForkState,
    QueryExecutor, Result, async_trait, units,
};
use afs_postgres::{ForkOptions, LocalForks, Postgres, check_isolation};
use jiff::{SignedDuration, Timestamp};
use secrecy::{ExposeSecret, SecretString};

use crate::api::{Api, Endpoint, Service};
use crate::journal::{Entry, Record};
use crate::options::{Origin, TigerOptions, is_loopback};
use crate::order::Order;

const ADMIN_ROLE: &str = "tsdbadmin";
const USUAL_DATABASE: &str = "tsdb";

/// A fork that says it is ready may need this many polling intervals more to take its first connection.
const CONNECT_POLLS: u32 = 60;

/// A fork that was asked for this long ago, and is not listed, is not coming.
const NEVER_COMING: SignedDuration = SignedDuration::from_hours(1);

/// Makes forks of one Tiger Cloud service. Each has a machine of its own, and is billed while it exists.
pub struct TigerForks {
    source: Postgres,
    api: Api,
    journal: PathBuf,
}

impl TigerForks {
    /// `journal` is the folder in which each fork is recorded before it is asked for. Only the forks recorded
    /// there are ever listed or deleted.
    pub fn new(source: Postgres, options: TigerOptions, journal: impl Into<PathBuf>) -> Result<Self> {
        Ok(Self { source, api: Api::new(options)?, journal: journal.into() })
    }

    async fn project(&self) -> Result<String> {
        if let Some(project) = &self.api.options.project {
            return Ok(project.clone());
        }
        let [project] = self.api.projects().await?.try_into().map_err(|projects: Vec<_>| {
            Error::input(format!("the Tiger Cloud keys reach {} projects", projects.len()))
                .with_hint("set TIGER_PROJECT_ID")
        })?;
        Ok(project)
    }

    /// The service that holds the source, and whether the source is reached in a VPC. Forking any other service
    /// would measure the wrong database.
    async fn parent(&self, project: &str) -> Result<(String, bool)> {
        let (host, port) = self.source.address();
        let mut services = self.api.services(project).await?;
        services.retain(|service| service.is_at(host, port));
        let in_vpc = services.iter().filter_map(Service::in_vpc).any(|at| at.host.eq_ignore_ascii_case(host));
        let mut found: Vec<_> = services.iter().map(Service::primary).collect();
        found.dedup();
        let is_found =
            |named: &String| found.contains(&named) || services.iter().any(|it| it.service_id == *named);
        match (&self.api.options.service, found.as_slice()) {
            (Some(named), [other, ..]) if !is_found(named) => Err(Error::input(format!(
                "TIGER_SERVICE_ID is {named}, but the source is the service {other}"
            ))
            .with_hint("correct or unset TIGER_SERVICE_ID")),
            (Some(service), _) | (None, &[service]) => Ok((service.clone(), in_vpc)),
            (None, _) => {
                Err(Error::input(format!("no service of the project {project} is at {host}:{port}"))
                    .with_hint("set TIGER_SERVICE_ID"))
            }
        }
    }

    /// Waits for the first connection, then cuts the fork off and gives it the source's settings.
    async fn enter(
        &self,
        at: &Endpoint,
        password: &SecretString,
        request: &ForkRequest,
    ) -> Result<Box<dyn Fork>> {
        let fork = self
            .source
            .with_endpoint(&at.host, at.port)
            .with_user(ADMIN_ROLE)
            .with_password(password.expose_secret());
        let mut fork = if is_loopback(&at.host) { fork } else { fork.with_tls()? };
        let (began, patience) = (Instant::now(), self.api.options.ready_timeout);
        let (mut deadline, mut has_said) = (began + self.api.options.poll_interval * CONNECT_POLLS, false);
        loop {
            match fork.connect(&Application::default()).await.map(|session| session.database().standby) {
                Ok(false) => break,
                // The source may be reached under a pooler's name for it.
                Err(error) if error.sqlstate() == Some("3D000") && fork.database_name() != USUAL_DATABASE => {
                    fork = fork.with_database(USUAL_DATABASE);
                }
                // A new service signs its own certificate until an authority has, usually within half an hour.
                Err(error)
                    if error.sqlstate().is_none() && error.message().contains("invalid peer certificate") =>
                {
                    if began.elapsed() > patience {
                        let waited = units::time(patience.as_secs_f64() * 1e3);
                        return Err(error
                            .context(format!("the fork had no certificate that passes the check after {waited}"))
                            .with_hint("raise --fork-timeout, or give sslrootcert the roots of Tiger Cloud's authorities, as `system` does"));
                    }
                    if !std::mem::replace(&mut has_said, true) {
                        request.progress.note("Waiting for the fork's signed certificate, which sslmode or sslrootcert asks for. It can take 30 minutes.");
                    }
                    // The service restarts to take it.
                    deadline = Instant::now() + self.api.options.poll_interval * CONNECT_POLLS;
                    self.api.pause(None).await;
                }
                Ok(true) if Instant::now() > deadline => break,
                Err(error) if Instant::now() > deadline => {
                    return Err(error.context("the fork is ready, but takes no connection"));
                }
                _ => self.api.pause(None).await,
            }
        }
        fork.close_idle();
        let mut request = request.clone();
        request.at = None;
        LocalForks::new(self.source.clone(), ForkOptions::disposable(fork)).create(&request).await
    }

    /// The journal's entries for these keys' project, each with its service if that exists.
    async fn recorded(&self) -> Result<Vec<(Entry, Option<Service>)>> {
        let project = self.project().await?;
        let mut entries = Entry::all(&self.journal)?;
        entries.retain(|entry| entry.record.api == self.api.address() && entry.record.project == project);
        let services = self.api.services(&project).await?;
        let service = |entry: &Entry| entry.record.find(&services).cloned();
        Ok(entries
            .into_iter()
            .map(|entry| (service(&entry), entry))
            .map(|(service, entry)| (entry, service))
            .collect())
    }
}

#[async_trait]
impl ForkProvider for TigerForks {
    async fn create(&self, request: &ForkRequest) -> Result<Box<dyn Fork>> {
        let origin = request.at.as_deref().map_or(Ok(self.api.options.origin), str::parse)?;
        // Nothing is paid for on behalf of a source that cannot be reached.
        drop(self.source.connect(&Application::default()).await?);
        if self.source.pins_certificate() {
            return Err(Error::refused(
                "sslrootcert holds only the source's own certificate, and a fork will have another",
            )
            .with_hint("give sslrootcert the roots of Tiger Cloud's authorities, as `system` does"));
        }
        check_isolation(&self.source, ADMIN_ROLE, request).await?;
        let project = self.project().await?;
        let (parent, in_vpc) = self.parent(&project).await?;
        let (asked_at, random) = (Timestamp::now(), uuid::Uuid::new_v4().simple().to_string());
        let name = format!("afs-{}-{}", asked_at.strftime("%Y%m%d-%H%M%S"), &random[20..]);
        let api = self.api.address().to_owned();
        let record =
            Record { format_version: afs_core::FORMAT_VERSION, api, project, parent, name, asked_at };
        let mut info = describe(&record, ForkState::InUse);
        let mut order = Order::new(
            self.api.clone(),
            Entry::write(&self.journal, &info.id, record)?,
            None,
            request.progress.clone(),
        );
        request.progress.note(format!(
            "Asking Tiger Cloud for the fork {}, which is billed until it is deleted.",
            info.id
        ));

        let entered = async {
            let (endpoint, password) = order.place(origin, in_vpc, &request.progress).await?;
            self.enter(&endpoint, &password, request).await
        };
        match entered.await {
            Ok(database) => {
                (info.bytes, info.warnings) = (database.info().bytes, database.info().warnings.clone());
                info.reason = match origin {
                    Origin::Now => "it was asked for".to_owned(),
                    Origin::LastSnapshot => "it was asked for, from the last snapshot".to_owned(),
                    Origin::At(time) => format!("it was asked for, as of {time}"),
                };
                Ok(Box::new(TigerFork { database, order, info }))
            }
            Err(error) => Err(match order.cancel().await {
                Ok(()) => error,
                Err(left) => left.context(error.message()).with_kind(ErrorKind::Fork),
            }),
        }
    }

    fn separate_machines(&self) -> bool {
        true
    }

    fn goes_back_in_time(&self) -> bool {
        true
    }

    async fn list(&self) -> Result<Vec<ForkInfo>> {
        let existing = self.recorded().await?.into_iter().filter(|(_, service)| service.is_some());
        let state = |entry: &Entry| if entry.in_use { ForkState::InUse } else { ForkState::Abandoned };
        Ok(existing.map(|(entry, _)| describe(&entry.record, state(&entry))).collect())
    }

    async fn clean(&self) -> Result<Vec<ForkInfo>> {
        let mut outcomes = Vec::new();
        for (entry, service) in self.recorded().await?.into_iter().filter(|(entry, _)| !entry.in_use) {
            let info = describe(&entry.record, ForkState::Abandoned);
            if let Some(service) = service {
                let mut order =
                    Order::new(self.api.clone(), entry, Some(service.service_id), Default::default());
                outcomes.push(order.cancel().await.map(|()| info));
            } else if Timestamp::now().duration_since(entry.record.asked_at) > NEVER_COMING {
                entry.strike_out();
            }
        }
        outcomes.into_iter().collect()
    }
}

struct TigerFork {
    database: Box<dyn Fork>,
    order: Order,
    info: ForkInfo,
}

#[async_trait]
impl Database for TigerFork {
    async fn connect(&self, application: &Application) -> Result<Box<dyn QueryExecutor>> {
        self.database.connect(application).await
    }
}

#[async_trait]
impl Fork for TigerFork {
    fn info(&self) -> &ForkInfo {
        &self.info
    }

    async fn migrate(
        &self,
        steps: &mut [afs_core::check::Step],
        progress: &afs_core::Progress,
    ) -> Result<()> {
        self.database.migrate(steps, progress).await
    }

    async fn delete(self: Box<Self>) -> Result<()> {
        let Self { database, mut order, .. } = *self;
        if let Err(error) = database.delete().await {
            tracing::debug!(%error, "the fork is deleted with its sessions open");
        }
        order.cancel().await
    }
}

fn describe(record: &Record, state: ForkState) -> ForkInfo {
    let mut info = ForkInfo::default();
    (info.id, info.method, info.state) = (record.name.clone(), "tiger".to_owned(), state);
    info.created_at = Some(format!("{:.0}", record.asked_at));
    info
}
