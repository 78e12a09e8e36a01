//! Snapshots: a database described without its rows' values, in one file that stands in for it as a source.

mod plans;
mod results;
mod source;

use std::io::Write;
use std::path::Path;

use afs_core::{Application, Database, Error, FORMAT_VERSION, ObjectKind, Phase, Progress, Result};
use afs_postgres::workload::Capture;
use afs_snapshot::Observer;
pub use afs_snapshot::{
    Axis, Cell, ColumnShape, Condition, Conditions, Field, Form, Key, Letters, Part, PlanStep, Recorded,
    Reference, Role, Schema, Server, Snapshot, TableShape, Values,
};
use afs_sql::parameters::without_values;

pub(crate) use self::source::StandIn;
use crate::table_digests::table_digests;
use crate::workload::{capture, naming};
use crate::{Target, Workload};

/// Of the captured statements, the conditions of this many are counted, the costliest.
const PLANNED: usize = 300;

/// What a snapshot holds beyond the usual.
#[derive(Clone, Debug, Default)]
pub struct SnapshotOptions {
    kept: Vec<String>,
    application: Application,
    progress: Progress,
}

impl SnapshotOptions {
    /// Lets the file hold the commonest values of `table.column`, and the keys of its JSON.
    #[must_use]
    pub fn keep_values(mut self, column: impl Into<String>) -> Self {
        self.kept.push(column.into());
        self
    }

    /// A role and settings for every statement. The file holds both.
    #[must_use]
    pub fn application(self, application: Application) -> Self {
        Self { application, ..self }
    }

    /// Where to say what is being read.
    #[must_use]
    pub fn progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }
}

/// Describes a PostgreSQL database and its workload, from the catalog and small samples. The source is only read,
/// and no statement of the workload is run.
pub async fn snapshot(workload: &Workload, target: &Target, options: &SnapshotOptions) -> Result<Snapshot> {
    let (source, SnapshotOptions { application, progress, .. }) = (target.server("snapshot")?, options);
    let (mut snapshot, now) = (Snapshot::default(), jiff::Timestamp::now());
    let now = now.round(jiff::Unit::Second).unwrap_or(now);
    (snapshot.format_version, snapshot.command, snapshot.taken_at) =
        (FORMAT_VERSION, "snapshot".to_owned(), now.to_string());
    progress.enter(Phase::Reading).step("Reading the workload");
    let mut capture = match capture(&*source.connect(&Application::default()).await?, workload.clone()).await
    {
        Err(error) if workload.is_empty() && afs_bench::is_statements_fault(&error) => {
            snapshot.warnings.push(format!("It holds no workload, since {}.", error.message()));
            Capture::default()
        }
        capture => capture?,
    };
    snapshot.warnings.append(&mut capture.warnings);
    let unread = Vec::from_iter(capture.entries.extract_if(.., |it| it.skipped.is_some()).map(|it| it.id));
    snapshot.warnings.extend(naming(&unread, "These statements cannot be read, and were left out"));
    for entry in &mut capture.entries {
        let Application { role, settings, .. } = &mut entry.application;
        // What a log shows an application to have set, such as its tenant, is data.
        settings
            .retain(|name, _| !entry.counted || name == "search_path" || afs_sql::is_planner_setting(name));
        settings.extend(application.settings.clone());
        *role = application.role.clone().or(role.take());
    }

    progress.enter(Phase::Reading).step("Reading the schema");
    let roles = Vec::from_iter(capture.entries.iter().filter_map(|it| it.application.role.clone()));
    let storage = afs_postgres::read_definitions(&source, &roles, &mut snapshot).await?;
    let session = source.connect(&Application::default()).await?;
    let (catalog, inventory) = (session.catalog(None).await?, session.inventory().await?);
    let relations = inventory
        .iter()
        .filter(|it| matches!(it.kind, ObjectKind::Table | ObjectKind::View | ObjectKind::MaterializedView));
    snapshot.schema.table_digests =
        table_digests(&inventory, &Vec::from_iter(relations.map(|it| it.name.clone())));
    snapshot.database = session.database().clone();
    drop(session);

    let mut observer = Observer::new(&catalog, now);
    snapshot.kept_columns = options.kept.iter().map(|name| observer.keep(name)).collect::<Result<_>>()?;
    snapshot.schema.before_rows.iter().chain(&snapshot.schema.after_rows).for_each(|sql| observer.allow(sql));
    for statement in capture.entries.iter().filter(|it| !it.counted).flat_map(|it| &it.samples) {
        observer.allow(&statement.sql);
        statement.params.iter().flatten().for_each(|value| observer.allow_value(value.clone()));
    }
    application.settings.values().for_each(|value| observer.allow_value(value.clone()));
    // A utility statement may have data in its names.
    let nested = capture.nested.iter().filter(|sql| afs_sql::read_statement(sql).is_ok());
    snapshot.nested = nested.filter_map(|sql| without_values(sql, |_| false)).collect();

    progress.enter(Phase::Reading).step("Planning the statements without their values");
    for (at, entry) in capture.entries.into_iter().enumerate() {
        let is_planned = !entry.counted || at < PLANNED;
        snapshot.statements.extend(plans::record(&source, entry, is_planned, &mut observer).await?);
    }
    let session = source.connect(&Application::default()).await?;
    for table in &storage {
        progress.enter(Phase::Reading).step(format!("Sampling {}", table.name));
        snapshot.tables.extend(observer.describe(&*session, table, &mut snapshot.warnings).await?);
    }
    let unfilled = snapshot
        .tables
        .iter()
        .filter_map(|it| Some(format!("{} will not be filled: {}.", it.name, it.unfilled.as_ref()?)));
    snapshot.warnings.extend(Vec::from_iter(unfilled));
    Ok(snapshot)
}

/// Reads a snapshot's file. One of a later format, or one that is cut short, is refused.
pub fn read(file: impl AsRef<Path>) -> Result<Snapshot> {
    afs_postgres::read_snapshot(file.as_ref()).map(|(snapshot, _)| snapshot)
}

/// Writes a snapshot's file, whole or not at all. It takes the place of no other file than a snapshot.
pub fn write(snapshot: &Snapshot, file: impl AsRef<Path>) -> Result<()> {
    let file = file.as_ref();
    check_output(file)?;
    let write = || -> std::io::Result<()> {
        let folder = file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let usual = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut new = tempfile::Builder::new().permissions(usual).tempfile_in(folder)?;
        new.write_all(snapshot.to_json().as_bytes())?;
        new.persist(file)?;
        Ok(())
    };
    write().map_err(|cause| Error::io(format_args!("write {}", file.display()), cause))
}

/// Fails where [`write()`] would refuse the file, so that this is known before a snapshot is taken.
pub fn check_output(file: &Path) -> Result<()> {
    if file.parent().is_some_and(|it| !it.as_os_str().is_empty() && !it.is_dir()) {
        return Err(Error::input(format!("the folder of {} is not there", file.display())));
    }
    let mut start = Vec::new();
    let read = std::fs::File::open(file)
        .and_then(|it| std::io::Read::read_to_end(&mut std::io::Read::take(it, 200), &mut start));
    let is_other =
        read.is_ok_and(|bytes| bytes > 0) && !String::from_utf8_lossy(&start).contains("\"snapshot\"");
    if is_other || file.exists() && !file.is_file() {
        return Err(Error::input(format!("{} is there already, and is no snapshot", file.display()))
            .with_hint("name a new file, such as snapshot.json"));
    }
    Ok(())
}
