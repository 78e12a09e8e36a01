//! The two sides of a check: a fork as the source is, and one with the change.

use std::collections::BTreeSet;

use afs_bench::Bench;
use afs_core::check::Check;
use afs_core::{Application, Error, ErrorKind, Fork, ForkRequest, OwnServer, Phase, Result, Settings};
use afs_postgres::{Programs, SettingScope, admit_steps, setting_scope};
use afs_sql::migration::{Extent, extent, system_setting};

use super::CheckOptions;
use super::touch::{Touch, Touched};
use crate::forks::left_behind;
use crate::workload::Survey;
use crate::{ForkMethod, Target};

/// How the forks are to be made.
pub(super) struct Sides<'a> {
    options: &'a CheckOptions,
    before: Target,
    /// The other database, where there is one.
    after: Option<Target>,
    own_server: Option<OwnServer>,
    /// The settings that each call on the changed side takes.
    pub session_settings: Settings,
    /// What the change does to every statement, whatever its tables.
    everything: Touch,
}

impl<'a> Sides<'a> {
    /// Refuses what cannot be checked, before any fork is paid for.
    pub async fn plan(target: &Target, options: &'a CheckOptions, result: &mut Check) -> Result<Self> {
        let session = target.source()?.connect(&Application::default()).await?;
        result.database = session.database().clone();
        let (mut own_server, mut session_settings) = (OwnServer::default(), Settings::new());
        // On the fork these would wait for a reload or a restart, and yield to the settings that it took from the source.
        let by_steps = result.steps.iter().filter_map(|step| system_setting(&step.sql));
        for (name, value) in Vec::from_iter(by_steps.chain(options.settings.clone())) {
            match setting_scope(&*session, &name, &value).await {
                Ok(SettingScope::Session) => session_settings.insert(name, value),
                Ok(SettingScope::Server) => own_server.settings.insert(name, value),
                Err(error) if options.settings.contains_key(&name) => return Err(error),
                Err(_) => None,
            };
        }
        if let Some(version) = &options.upgrade {
            let major = result.database.version.split(|c: char| !c.is_ascii_digit()).next();
            Programs::named(version, major.and_then(|it| it.parse().ok()).unwrap_or(0))?;
            own_server.version = Some(version.clone());
        }
        let farthest = result.steps.iter().map(|step| extent(&step.sql)).max().unwrap_or(Extent::Tables);
        let changed = options.against.as_ref().unwrap_or(target);
        changed.require_postgres("check")?;
        if options.against.as_ref().is_some_and(|other| other.shares_clones_with(target)) {
            return Err(Error::input(
                "--fork-create would clone the same database for both sides of --against",
            )
            .with_hint("use --fork copy"));
        }
        admit_steps(&result.steps, changed.on_private_server().is_some())?;
        let needs_server = own_server != OwnServer::default() || farthest > Extent::Database;
        let has_lasting_change = needs_server || !result.steps.is_empty() || options.against.is_some();
        if has_lasting_change && changed.method()? == Some(ForkMethod::Existing) {
            return Err(Error::input("this check needs two forks, and would change one for good").with_hint(
                "leave out --fork-db; to spare the source, give the clone as --db, with --workload",
            ));
        }
        // Both sides are made in one way, since a copy is more compact than its source.
        let placed = |target: &Target| match needs_server {
            false => Ok(target.clone()),
            true => target.on_private_server().ok_or_else(|| {
                Error::input("another version, or a setting of the whole server, needs a private server")
                    .with_hint("use --fork copy with no --fork-server")
            }),
        };
        let is_broad = needs_server || options.against.is_some() || farthest > Extent::Tables;
        let of_settings =
            session_settings.keys().map(|name| Touch::of_setting(name)).max().unwrap_or_default();
        Ok(Self {
            options,
            before: placed(target)?,
            after: options.against.as_ref().map(placed).transpose()?,
            own_server: needs_server.then_some(own_server),
            session_settings,
            everything: if is_broad { Touch::Rows } else { of_settings },
        })
    }

    /// Makes the forks and runs the steps. With no statement to measure, nothing is left open.
    pub async fn open(&self, survey: &Survey, result: &mut Check) -> Result<Option<(Bench, Touched)>> {
        let (mut request, progress) = (ForkRequest::default(), &self.options.progress);
        request.application.role = survey.admitted.iter().find_map(|it| it.entry.application.role.clone());
        if result.steps.is_empty() && survey.admitted.iter().all(|it| it.reach.complete) {
            let tables = BTreeSet::from_iter(survey.admitted.iter().flat_map(|it| it.reach.tables.clone()));
            request.tables = Some(Vec::from_iter(tables));
        }
        request.progress = progress.clone();
        if survey.admitted.is_empty() {
            if !result.steps.is_empty() {
                request.progress.enter(Phase::Forking);
                let fork = self.after.as_ref().unwrap_or(&self.before).forks()?.create(&request).await?;
                note(result, &*fork);
                fork.migrate(&mut result.steps, progress).await?;
                result.warnings.extend(fork.delete().await.err().map(|error| left_behind(&error)));
            }
            return Ok(None);
        }
        request.progress.enter(Phase::Forking);
        let mut first = self.before.forks()?.create(&request).await?;
        note(result, &*first);
        let Some(second) = self.second(&mut first, &request, result).await? else {
            return Ok(Some((
                Bench::between(None, first, request).await?,
                Touched::everywhere(self.everything),
            )));
        };
        note(result, &*second);
        if !result.steps.is_empty() {
            second.migrate(&mut result.steps, progress).await?;
        }
        let mut bench = Bench::between(Some(first), second, request).await?;
        let [before, after] = bench.sides(&Application::default()).await?;
        result.against = self.options.moves().then(|| after.database().clone());
        if let (Some(against), Some(other)) = (&mut result.against, &self.after) {
            *against = other.source()?.connect(&Application::default()).await?.database().clone();
        }
        let inventories = [&before.inventory().await?[..], &after.inventory().await?];
        let touched = Touched::between(inventories, &result.steps, self.everything);
        Ok(Some((bench, touched)))
    }

    /// `None` where sessions' settings are all that differs.
    async fn second(
        &self,
        first: &mut Box<dyn Fork>,
        request: &ForkRequest,
        result: &mut Check,
    ) -> Result<Option<Box<dyn Fork>>> {
        let own_server = self.own_server.as_ref();
        if self.after.is_none() && own_server.is_none() && result.steps.is_empty() {
            return Ok(None);
        }
        self.options.progress.enter(Phase::Forking).step("Making the second fork");
        if let Some(other) = &self.after {
            let mut fork =
                other.forks()?.create(request).await.map_err(|error| error.context("--against"))?;
            if fork.info().method != first.info().method {
                let warning = "The two sides were forked in different ways, and a copy is more compact than its \
                               source. For one way, give --fork.";
                result.warnings.push(warning.to_owned());
            }
            let is_restarted = own_server.is_some_and(|server| !server.settings.is_empty());
            return Ok(Some(if is_restarted { fork.twin(own_server).await? } else { fork }));
        }
        match first.twin(own_server).await {
            Err(error) if error.kind() == ErrorKind::Unsupported && own_server.is_none() => {
                let warning = "The two forks were taken one after the other, so rows that were written meanwhile \
                               show as differences.";
                result.warnings.push(warning.to_owned());
                self.before.forks()?.create(request).await.map(Some)
            }
            twin => twin.map(Some),
        }
    }
}

fn note(result: &mut Check, fork: &dyn Fork) {
    let new = Vec::from_iter(fork.info().warnings.iter().filter(|it| !result.warnings.contains(it)).cloned());
    result.warnings.extend(new);
    result.fork.get_or_insert_with(|| fork.info().clone());
}
