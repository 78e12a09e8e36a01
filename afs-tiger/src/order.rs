//! One fork at Tiger Cloud, from the moment that it is written down until it is known to be gone.

use std::time::{Duration, Instant};

use afs_core::{Error, ErrorKind, Progress, Result, units};
use afs_postgres::{finish_blocking, warn_if_left};
use secrecy::SecretString;

use crate::api::{Api, Endpoint, Service};
use crate::journal::{Entry, Record};
use crate::options::Origin;

/// How many times a fork that should exist is looked for, since a new one may be slow to show.
const LOOKS: u32 = 5;
const DELETE_LIMIT: Duration = Duration::from_secs(600);
/// Somebody is waiting at a terminal. What is not done by then stays in the journal.
const DROP_LIMIT: Duration = Duration::from_secs(15);

pub(crate) struct Order {
    api: Api,
    entry: Entry,
    id: Option<String>,
    password: Option<SecretString>,
    /// Whether dropping this value has anything left to do.
    open: bool,
    progress: Progress,
}

impl Record {
    /// Its fork among a project's services. The name alone could be given to anything.
    pub(crate) fn find<'a>(&self, services: &'a [Service]) -> Option<&'a Service> {
        services.iter().find(|service| {
            let parent = service.forked_from.as_ref().and_then(|parent| parent.service_id.as_ref());
            service.name == self.name
                && parent == Some(&self.parent)
                && service.service_id != self.parent
                && service.status != "DELETED"
        })
    }
}

impl Order {
    /// Takes charge of a recorded fork, whose id may not be known yet.
    pub(crate) fn new(api: Api, entry: Entry, id: Option<String>, progress: Progress) -> Self {
        Self { api, entry, id, password: None, open: true, progress }
    }

    pub(crate) fn record(&self) -> &Record {
        &self.entry.record
    }

    /// Asks for the fork, and waits until it says that it is ready. Returns its address and password. With
    /// `in_vpc`, that is its address in the VPC if it has one.
    pub(crate) async fn place(
        &mut self,
        origin: Origin,
        in_vpc: bool,
        progress: &Progress,
    ) -> Result<(Endpoint, SecretString)> {
        let id = self.ask(origin).await?;
        let endpoint = self.wait_until_ready(&id, in_vpc, progress).await?;
        if let Some(password) = self.password.take() {
            return Ok((endpoint, password));
        }
        let password = SecretString::from(uuid::Uuid::new_v4().simple().to_string());
        self.api.set_password(&self.record().project, &id, &password).await?;
        Ok((endpoint, password))
    }

    async fn ask(&mut self, origin: Origin) -> Result<String> {
        let Record { project, parent, name, .. } = &self.entry.record;
        let doubt = match self.api.fork(project, parent, name, origin).await {
            Ok(service) if !service.service_id.is_empty() && service.service_id != *parent => {
                self.password =
                    service.initial_password.filter(|password| !password.is_empty()).map(Into::into);
                return Ok(self.id.insert(service.service_id).clone());
            }
            Ok(_) => Error::new(ErrorKind::Fork, "Tiger Cloud's answer names no new service"),
            Err(failure) if failure.in_doubt => failure.error,
            Err(failure) => {
                self.entry.strike_out();
                self.open = false;
                return Err(failure.error);
            }
        };
        // Asking again could make a second fork.
        if let Ok(Some(id)) = self.look_up().await {
            return Ok(self.id.insert(id).clone());
        }
        self.open = false;
        Err(doubt.with_hint("no fork has appeared; if one does, `afs forks clean` in this folder deletes it"))
    }

    async fn look_up(&self) -> Result<Option<String>> {
        for _ in 0..LOOKS {
            if let Some(service) = self.record().find(&self.api.services(&self.record().project).await?) {
                return Ok(Some(service.service_id.clone()));
            }
            self.api.pause(None).await;
        }
        Ok(None)
    }

    async fn wait_until_ready(&self, id: &str, in_vpc: bool, progress: &Progress) -> Result<Endpoint> {
        let failed =
            |what: String| Error::new(ErrorKind::Fork, format!("the fork {} {what}", self.record().name));
        let (began, limit, mut state) = (Instant::now(), self.api.options.ready_timeout, String::new());
        let address = |service: &Service| {
            let public = service.endpoint.clone().filter(|at| !at.host.is_empty());
            if in_vpc { service.in_vpc().or(public) } else { public.or(service.in_vpc()) }
        };
        let mut misses = 0;
        loop {
            let answer = self.api.service(&self.record().project, id).await;
            let now = match &answer {
                Ok(Some(service)) => match (service.status.as_str(), address(service)) {
                    ("READY", Some(endpoint)) => return Ok(endpoint),
                    (status @ ("FAILED" | "ERROR" | "DELETING" | "DELETED"), _) => {
                        return Err(failed(format!("failed: its status is {status}"))
                            .with_hint("see the service's log in Tiger Cloud's console"));
                    }
                    (status, _) => status.to_owned(),
                },
                Ok(None) if misses >= LOOKS => return Err(failed("disappeared before it was ready".into())),
                Ok(None) => {
                    misses += 1;
                    "not listed".to_owned()
                }
                Err(failure) if failure.may_pass() => failure.error.message().to_owned(),
                Err(failure) => return Err(failure.error.clone()),
            };
            if now != state {
                progress.step(format!("Waiting for the fork {} ({now})", self.record().name));
                state = now;
            }
            if began.elapsed() >= limit {
                let error = failed(format!(
                    "was not ready after {} ({state})",
                    units::time(limit.as_secs_f64() * 1000.0)
                ));
                return Err(error.with_hint("raise --fork-timeout, or try --fork-from last-snapshot"));
            }
            self.api.pause(answer.as_ref().err()).await;
        }
    }

    /// Deletes the fork, and waits until it is gone.
    pub(crate) async fn cancel(&mut self) -> Result<()> {
        self.cancel_within(DELETE_LIMIT).await
    }

    async fn cancel_within(&mut self, limit: Duration) -> Result<()> {
        if !self.open {
            return Ok(());
        }
        let late = || Err(Error::new(ErrorKind::Fork, "Tiger Cloud has not yet confirmed that it is gone"));
        let outcome = tokio::time::timeout(limit, self.delete()).await.unwrap_or_else(|_| late());
        self.open = false;
        outcome.map_err(|error| {
            let error = error.context(format!("the fork {} may still be billed", self.record().name));
            error.with_hint("run `afs forks clean` in this folder, or delete it in Tiger Cloud's console")
        })
    }

    async fn delete(&self) -> Result<()> {
        let id = if self.id.is_some() { self.id.clone() } else { self.look_up().await? };
        // Not found is not gone: the request may still be on its way, so the record stays.
        let Some(id) = id else { return Ok(()) };
        let project = &self.record().project;
        self.api.delete(project, &id).await?;
        loop {
            match self.api.service(project, &id).await {
                Ok(service) if service.as_ref().is_none_or(|service| service.status == "DELETED") => break,
                Err(failure) if !failure.may_pass() => return Err(failure.error),
                answer => self.api.pause(answer.as_ref().err()).await,
            }
        }
        self.entry.strike_out();
        Ok(())
    }
}

impl Drop for Order {
    fn drop(&mut self) {
        if self.open {
            let outcome = finish_blocking(self.cancel_within(DROP_LIMIT));
            warn_if_left(&self.progress, outcome);
        }
    }
}
