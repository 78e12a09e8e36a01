//! Snapshots: a database described without its rows' values, in one file that stands in for it as a source.

mod plans;
mod source;

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use afs_core::{
    Application, Database, Error, FORMAT_VERSION, ObjectKind, Progress, Result, Statement, Stop,
    TunedStatement,
};
use afs_postgres::workload::Entry;
use afs_snapshot::Observer;
pub use afs_snapshot::{
    Axis, Cell, ColumnShape, Condition, Conditions, Field, Form, Key, Letters, Part, PlanStep, Recorded,
    Reference, Role, Schema, Server, Snapshot, TableShape, Values,
};
use afs_sql::parameters::without_values;

pub(crate) use self::source::StandIn;
use crate::table_digests::table_digests;
use crate::workload::{Limits, NO_TABLE, Survey, naming};
use crate::{Target, Workload};

/// For planning the workload's statements.
const ALLOWANCE: Duration = Duration::from_secs(120);
/// As many statements as `check` would measure in its time.
const MOST_STATEMENTS: usize = 1000;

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
    let now = now.round(jiff::Unit::Minute).unwrap_or(now);
    (snapshot.format_version, snapshot.command, snapshot.taken_at) =
        (FORMAT_VERSION, "snapshot".to_owned(), now.to_string());
    let stop = &Stop::default();
    let limits = Limits {
        application,
        top: Some(MOST_STATEMENTS),
        allowance: ALLOWANCE,
        only: None,
        stand_in: None,
        stop,
        progress,
    };
    let survey = match Survey::take(&source, workload, &limits).await {
        Err(error) if workload.is_empty() && afs_bench::is_statements_fault(&error) => {
            snapshot.warnings.push(format!("It holds no workload, since {}.", error.message()));
            Survey::default()
        }
        survey => survey?,
    };

    progress.step("Reading the schema");
    let admitted = survey.admitted.iter().map(|it| recorded(&it.entry, application));
    let (captured, typed): (Vec<_>, Vec<_>) = survey
        .skipped
        .iter()
        .filter(|row| row.reason.as_deref() != Some(NO_TABLE))
        .partition(|row| row.source_ms.is_some());
    snapshot.statements =
        admitted.chain(captured.into_iter().map(|row| unplanned(row, application))).collect();
    let left_out = Vec::from_iter(typed.iter().map(|row| &row.id));
    snapshot.warnings.extend(naming(&left_out, "These statements cannot be planned, and were left out"));
    let storage = afs_postgres::read_definitions(&source, &mut snapshot).await?;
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
    for (statement, _) in snapshot.statements.iter().filter(|it| !it.is_counted).flat_map(|it| &it.samples) {
        observer.allow(&statement.sql);
        statement.params.iter().flatten().for_each(|value| observer.allow_value(value.clone()));
    }
    application.settings.values().for_each(|value| observer.allow_value(value.clone()));
    for (at, recorded) in snapshot.statements.iter_mut().enumerate().filter(|(_, it)| it.is_counted) {
        // A literal that changed from call to call is data, whatever else has it.
        let constants = survey.admitted.get(at).map_or(&[][..], |it| &it.entry.constants);
        let is_known = |value: &str| observer.knows(value) && constants.iter().any(|it| it == value);
        let bare = recorded
            .samples
            .first()
            .and_then(|(it, _)| Some(Statement::new(without_values(&it.sql, is_known)?, it.kind)));
        recorded.samples = Vec::from_iter(bare.map(|statement| (statement, 1.0)));
    }
    snapshot.nested = survey.nested.iter().filter_map(|sql| without_values(sql, |_| false)).collect();

    progress.step("Planning the statements without their values");
    for (recorded, admitted) in snapshot.statements.iter_mut().zip(&survey.admitted) {
        plans::record(&source, recorded, &admitted.reach, &mut observer).await?;
    }
    snapshot.statements.retain(|it| !it.samples.is_empty());
    let session = source.connect(&Application::default()).await?;
    for table in &storage {
        progress.step(format!("Sampling {}", table.name));
        snapshot.tables.extend(observer.describe(&*session, table, &mut snapshot.warnings).await?);
    }
    let unfilled = snapshot
        .tables
        .iter()
        .filter_map(|it| Some(format!("{} will not be filled: {}.", it.name, it.unfilled.as_ref()?)));
    snapshot.warnings.extend(Vec::from_iter(unfilled));
    // Of the survey's own warnings, these alone cannot quote the server.
    snapshot.warnings.extend(
        survey
            .warnings
            .into_iter()
            .filter(|it| it.contains("pg_stat_statements") || it.contains("pg_read_all_stats")),
    );
    Ok(snapshot)
}

/// What a log shows an application to have set, such as its tenant, is data.
fn without_logged_settings(mut application: Application, given: &Application) -> Application {
    application.settings.retain(|name, _| {
        given.settings.contains_key(name) || name == "search_path" || afs_sql::is_planner_setting(name)
    });
    application
}

/// Still with its values.
fn recorded(entry: &Entry, given: &Application) -> Recorded {
    let Entry { id, application, samples, shares, calls, counted, total_ms, rows, recorded, .. } =
        entry.clone();
    Recorded {
        id,
        application: if counted { without_logged_settings(application, given) } else { application },
        samples: samples.into_iter().zip(shares).collect(),
        calls,
        is_counted: counted,
        total_ms,
        rows,
        footprint: recorded,
        plan: Vec::new(),
    }
}

/// `check` has to know of a captured statement even where it cannot measure it.
fn unplanned(row: &TunedStatement, given: &Application) -> Recorded {
    Recorded {
        id: row.id.clone(),
        application: without_logged_settings(row.application.clone(), given),
        samples: vec![(row.statement.clone(), 1.0)],
        calls: row.calls,
        is_counted: true,
        total_ms: row.source_ms,
        ..Recorded::default()
    }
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

/// Fails where [`write`] would refuse the file, so that this is known before a snapshot is taken.
pub fn check_output(file: &Path) -> Result<()> {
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
