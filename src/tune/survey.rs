//! What is read from the source before a fork is made: the workload, and which of it can be measured.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use afs_core::{
    Application, Call, Catalog, Database, DatabaseInfo, Error, Object, ObjectKind, QueryExecutor, Reach,
    Result, TableName, TunedStatement, quote_ident,
};
use afs_postgres::workload::{Capture, Collector, Entry, TableActivity, read_activity, read_statistics};

use super::{TuneOptions, Workload};
use crate::parameters::{self, Form, is_statements_fault};

const PLANNING_LIMIT: Duration = Duration::from_secs(20);
const TOP_CAPTURED: usize = 200;
/// Captured statements past the top are listed up to this many, and then only counted.
const MAX_LISTED: usize = 500;
const MAX_SCHEMAS: usize = 4;
pub(super) const NO_TABLE: &str = "it uses no table of this database";
pub(super) const BEYOND_TOP: &str = "it is not among the costliest statements (--top)";
/// Writes are cheap and would fall beyond the top, so this many on each table are measured all the same.
const WRITES_FOR_EACH_TABLE: usize = 3;

/// A statement that the source can plan.
#[derive(Clone)]
pub(crate) struct Admitted {
    pub entry: Entry,
    /// In a form that the server takes.
    pub call: Call,
    pub reach: Reach,
    pub catalog: Catalog,
    /// The planner's cost, where its values are known.
    pub cost: f64,
    pub notes: Vec<String>,
}

pub(crate) struct Survey {
    pub database: DatabaseInfo,
    pub inventory: Vec<Object>,
    pub activity: BTreeMap<TableName, TableActivity>,
    pub admitted: Vec<Admitted>,
    pub skipped: Vec<TunedStatement>,
    pub ignored: BTreeMap<String, u64>,
    /// The recorded time of all work on the database's tables.
    pub recorded_ms: f64,
    pub warnings: Vec<String>,
}

/// A statement's line in the result, as yet skipped.
pub(super) fn row(entry: &Entry, reason: Option<String>) -> TunedStatement {
    let mut row = TunedStatement::default();
    (row.id, row.reason, row.application) = (entry.id.clone(), reason, entry.application.clone());
    (row.calls, row.source_ms) = (entry.calls, entry.total_ms);
    row.statement = entry.samples.first().cloned().unwrap_or_default();
    row
}

impl Survey {
    pub async fn take(source: &dyn Database, workload: &Workload, options: &TuneOptions) -> Result<Self> {
        options.progress.step("Reading the workload");
        // So that a database that cannot be reached is known before a long log is read.
        let session = source.connect(&options.application).await?;
        let capture = capture(&*session, workload.clone()).await?;
        let mut survey = Self {
            database: session.database().clone(),
            inventory: session.inventory().await?,
            activity: read_activity(&*session).await?,
            admitted: Vec::new(),
            skipped: Vec::new(),
            ignored: capture.ignored,
            recorded_ms: capture.ignored_ms,
            warnings: capture.warnings,
        };
        drop(session);
        let is_captured = capture.entries.iter().any(|entry| entry.counted);
        let mut reader = Reader { source, session: None, catalogs: Vec::new() };
        let (mut taken, top) = (0, options.top.unwrap_or(TOP_CAPTURED));
        let mut written = BTreeSet::new();
        for (at, mut entry) in capture.entries.into_iter().enumerate() {
            entry.application.role = options.application.role.clone().or(entry.application.role);
            entry.application.settings.extend(options.application.settings.clone());
            if let Some(reason) = entry.skipped.take() {
                survey.skip(&entry, reason);
            } else if entry.counted
                && ((taken >= top || at >= top.saturating_mul(3).max(MAX_LISTED))
                    && !survey.needs_write(&entry)
                    || options.stop.is_requested())
            {
                if entry.samples[0].kind.is_write() {
                    written.extend(afs_sql::names_in(&entry.samples[0].sql).unwrap_or_default());
                }
                survey.skip(&entry, BEYOND_TOP.to_owned());
            } else {
                options.progress.step("Planning the statements at the source");
                let (before, counted) = (survey.admitted.len(), entry.counted);
                survey.admit(&mut reader, entry).await?;
                taken += if counted { survey.admitted.len() - before } else { 0 };
            }
        }
        if let Some(top) = options.top.filter(|top| survey.admitted.len() > *top) {
            survey.admitted.sort_by(|a, b| {
                let weight = |admitted: &Admitted| {
                    admitted.entry.total_ms.unwrap_or(admitted.cost * admitted.entry.calls)
                };
                weight(b).total_cmp(&weight(a))
            });
            for admitted in survey.admitted.split_off(top) {
                if survey.needs_write(&admitted.entry) {
                    survey.admitted.push(admitted);
                } else {
                    survey.recorded_ms -= admitted.entry.total_ms.unwrap_or(0.0);
                    survey.skip(&admitted.entry, BEYOND_TOP.to_owned());
                }
            }
        }
        survey.warn_of_missing_writes(is_captured, &written);
        Ok(survey)
    }

    /// Whether this is a write that names a table in use, on which few writes have been taken.
    fn needs_write(&self, entry: &Entry) -> bool {
        let statement = &entry.samples[0];
        let names = || afs_sql::names_in(&statement.sql).unwrap_or_default();
        let is_unguarded = |name: &String| {
            let count = |pick: fn(&Reach) -> &Vec<TableName>| {
                let has_it =
                    |admitted: &&Admitted| pick(&admitted.reach).iter().any(|table| table.name == *name);
                self.admitted.iter().filter(has_it).count()
            };
            count(|reach| &reach.tables) > 0 && count(|reach| &reach.written) < WRITES_FOR_EACH_TABLE
        };
        statement.kind.is_write() && names().iter().any(is_unguarded)
    }

    fn skip(&mut self, entry: &Entry, reason: String) {
        if reason != NO_TABLE {
            self.recorded_ms += entry.total_ms.unwrap_or(0.0);
        }
        if entry.counted && (reason == NO_TABLE || self.skipped.len() >= MAX_LISTED) {
            *self.ignored.entry(reason).or_default() += 1;
        } else {
            self.skipped.push(row(entry, Some(reason)));
        }
    }

    async fn admit(&mut self, reader: &mut Reader<'_>, mut entry: Entry) -> Result<()> {
        let mut notes = Vec::new();
        if entry.application.role.is_some()
            && let Err(error) = reader.session(&entry.application).await.map(drop)
            && entry.counted
            && is_statements_fault(&error)
        {
            let role = entry.application.role.take().unwrap_or_default();
            notes.push(format!("It was measured as the login role, not as {role}."));
            let warning =
                format!("The statements of {role} were measured as the login role: {}.", error.message());
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        let read = reader.read(&entry, &self.inventory).await;
        let schemas = self.other_schemas(&entry, &read);
        if schemas.is_empty() {
            return self.settle(&entry, read, notes);
        }
        notes.push(
            "Its source does not say which schema it ran in, so each that has its table was taken."
                .to_owned(),
        );
        for schema in &schemas {
            let mut entry = entry.clone();
            entry
                .application
                .settings
                .insert("search_path".to_owned(), format!("{}, public", quote_ident(schema)));
            if schemas.len() > 1 {
                let share = |total: f64| total / schemas.len() as f64;
                (entry.id, entry.calls) = (format!("{}/{schema}", entry.id), share(entry.calls));
                (entry.total_ms, entry.rows) = (entry.total_ms.map(share), entry.rows.map(share));
            }
            let read = reader.read(&entry, &self.inventory).await;
            self.settle(&entry, read, notes.clone())?;
        }
        Ok(())
    }

    fn settle(&mut self, entry: &Entry, read: Result<Admitted>, notes: Vec<String>) -> Result<()> {
        match read {
            Ok(admitted) => {
                self.recorded_ms += entry.total_ms.unwrap_or(0.0);
                self.admitted.push(Admitted { notes, ..admitted });
            }
            Err(error) if !is_statements_fault(&error) => return Err(error),
            Err(error) => self.skip(
                entry,
                match error.sqlstate() {
                    Some("42P01") => format!("its table is temporary or gone: {}", error.message()),
                    Some("42601") => format!("it is cut short or does not parse: {}", error.message()),
                    _ => error.message().to_owned(),
                },
            ),
        }
        Ok(())
    }

    /// `pg_stat_statements` keeps no search path. It shows in a table that the role's own path does not find,
    /// or in two entries with one text.
    fn other_schemas(&self, entry: &Entry, read: &Result<Admitted>) -> Vec<String> {
        let words = afs_sql::names_in(&entry.samples[0].sql).unwrap_or_default();
        let table = match read {
            _ if entry.application.settings.contains_key("search_path") => None,
            Err(error) if error.sqlstate() == Some("42P01") => error.message().split('"').nth(1),
            Ok(admitted) if entry.has_twin => {
                let is_bare =
                    |table: &&TableName| words.contains(&table.name) && !words.contains(&table.schema);
                admitted.reach.tables.iter().find(is_bare).map(|table| table.name.as_str())
            }
            _ => None,
        };
        let is_relation =
            |kind| matches!(kind, ObjectKind::Table | ObjectKind::View | ObjectKind::MaterializedView);
        let mut found: Vec<_> = self
            .inventory
            .iter()
            .filter(|o| is_relation(o.kind) && Some(o.name.name.as_str()) == table)
            .collect();
        found.sort_by_key(|object| std::cmp::Reverse(object.bytes));
        found.truncate(if read.is_ok() && found.len() == 1 { 0 } else { MAX_SCHEMAS });
        found.into_iter().map(|object| object.name.schema.clone()).collect()
    }

    /// `named` holds the names in captured writes that were not planned.
    fn warn_of_missing_writes(&mut self, is_captured: bool, named: &BTreeSet<String>) {
        let tables = |pick: fn(&Reach) -> &Vec<TableName>| -> BTreeSet<_> {
            self.admitted.iter().flat_map(|admitted| pick(&admitted.reach)).collect()
        };
        let (read, written) = (tables(|reach| &reach.tables), tables(|reach| &reach.written));
        let rows =
            |name: &TableName| self.admitted.iter().find_map(|admitted| admitted.catalog.table(name)?.rows);
        // Inserts that only add up to the table may be the load that filled it.
        let is_written = |name: &TableName| {
            let loaded = if is_captured { 1.0 } else { 1.2 } * rows(name).unwrap_or(0.0);
            self.activity
                .get(name)
                .is_some_and(|seen| seen.updated + seen.deleted > 0 || seen.inserted as f64 > 1.02 * loaded)
        };
        let missing =
            read.difference(&written).filter(|name| is_written(name) && !named.contains(&name.name));
        let missing: Vec<_> = missing.map(ToString::to_string).collect();
        if !missing.is_empty() {
            self.warnings.push(format!(
                "The source's counters show writes to {}, and no such write was captured. What an index costs \
                 those writes is not counted.",
                missing.join(", ")
            ));
        }
    }
}

async fn capture(session: &dyn QueryExecutor, workload: Workload) -> Result<Capture> {
    let (mut collector, database) = (Collector::default(), session.database().name.clone());
    if workload.paths.is_empty() && workload.texts.is_empty() {
        collector.add_statistics(read_statistics(session).await?);
    }
    let read = tokio::task::spawn_blocking(move || {
        workload.paths.iter().try_for_each(|path| collector.add_path(path))?;
        workload.texts.iter().try_for_each(|(name, text)| collector.add_sql(name, text))?;
        Ok(collector.finish(&database))
    });
    read.await.map_err(|cause| Error::io("read the workload", cause))?
}

struct Reader<'a> {
    source: &'a dyn Database,
    session: Option<(Application, Box<dyn QueryExecutor>)>,
    catalogs: Vec<(Application, Vec<TableName>, Catalog)>,
}

impl Reader<'_> {
    async fn session(&mut self, application: &Application) -> Result<&dyn QueryExecutor> {
        let session = match self.session.take().filter(|(held, _)| held == application) {
            Some((_, session)) => session,
            None => self.source.connect(application).await?,
        };
        Ok(&*self.session.insert((application.clone(), session)).1)
    }

    async fn read(&mut self, entry: &Entry, inventory: &[Object]) -> Result<Admitted> {
        let session = self.session(&entry.application).await?;
        let mut call = Call::new(entry.samples[0].clone(), PLANNING_LIMIT);
        let has_values = parameters::count(&call.statement.sql) <= call.statement.params.len();
        if !has_values {
            call = Form::new(session, &call).await?.stand_in()?;
        }
        let reach = session.reach(&call).await?;
        if !inventory.iter().any(|object| reach.tables.contains(&object.name)) {
            return Err(Error::input(NO_TABLE));
        }
        parameters::refuse_server_wide(&reach)?;
        let cost = if has_values { session.explain(&call).await?.root.total_cost } else { 0.0 };
        let is_same = |(application, tables, _): &&(_, _, _)| {
            (application, tables) == (&entry.application, &reach.tables)
        };
        let catalog = match self.catalogs.iter().find(is_same) {
            Some((.., catalog)) => catalog.clone(),
            None => {
                let catalog = self.session(&entry.application).await?.catalog(Some(&reach.tables)).await?;
                self.catalogs.push((entry.application.clone(), reach.tables.clone(), catalog.clone()));
                catalog
            }
        };
        Ok(Admitted { entry: entry.clone(), call, reach, catalog, cost, notes: Vec::new() })
    }
}
