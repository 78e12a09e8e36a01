//! What is read from the source before a fork is made: the workload, and which of it can be measured.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use afs_bench::is_statements_fault;
use afs_core::{
    Application, Call, Catalog, Database, DatabaseInfo, Engine, Error, FunctionBody, Object, ObjectKind,
    Phase, Progress, QueryExecutor, Reach, Result, Stop, TableName, TunedStatement, quote_ident,
};
use afs_postgres::workload::{
    Capture, Collector, Entry, TableActivity, names_leading_to, read_activity, read_running, read_statistics,
};

use super::Workload;
use crate::parameters::{self, Form};
use crate::request;
use crate::snapshot::StandIn;

const PLANNING_LIMIT: Duration = Duration::from_secs(20);
/// However short the budget, this is enough for a few statements on a busy machine.
const LEAST_ALLOWANCE: Duration = Duration::from_secs(3);
const TOP_CAPTURED: usize = 200;
/// Captured statements past the top are listed up to this many, and then only counted.
const MAX_LISTED: usize = 500;
const MAX_SCHEMAS: usize = 4;
/// How many nested statements are taken for those of a function that hides its own, the costliest.
const MAX_NESTED: usize = 20;
pub(crate) const NOT_REACHED: &str = "the run ended before it was reached";
pub(crate) const NO_TABLE: &str = "it uses no table of this database";
pub(crate) const BEYOND_TOP: &str = "it is not among the costliest statements (--top)";
/// Writes are cheap and would fall beyond the top, so this many on each table are measured all the same.
const WRITES_FOR_EACH_TABLE: usize = 3;

/// How much of a workload to take.
pub(crate) struct Limits<'a> {
    /// A role and settings for every statement, over those that its source gives.
    pub application: &'a Application,
    pub top: Option<usize>,
    /// The time for planning the statements. Writes get half as much again.
    pub allowance: Duration,
    /// Where given, only the statements that can touch these tables.
    pub only: Option<&'a [TableName]>,
    /// Present where the source is a snapshot, which has a workload of its own.
    pub stand_in: Option<&'a StandIn>,
    pub stop: &'a Stop,
    pub progress: &'a Progress,
}

/// A statement that the source can plan.
#[derive(Clone)]
pub(crate) struct Admitted {
    pub entry: Entry,
    /// In a form that the server takes.
    pub call: Call,
    /// The same for all statements that differ only in their values.
    pub form: String,
    pub reach: Reach,
    pub catalog: Catalog,
    /// The planner's cost, where its values are known.
    pub cost: f64,
    /// Its own role could not be taken on.
    pub as_login: bool,
    pub notes: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Survey {
    pub database: DatabaseInfo,
    pub inventory: Vec<Object>,
    /// The names of its tables and views.
    relations: BTreeSet<TableName>,
    pub activity: BTreeMap<TableName, TableActivity>,
    pub admitted: Vec<Admitted>,
    pub skipped: Vec<TunedStatement>,
    /// The ids and texts of those that were skipped and only counted.
    pub unlisted: Vec<(String, String)>,
    /// Those that use no table, whether they are listed or not.
    pub tableless: Vec<TunedStatement>,
    pub ignored: BTreeMap<String, u64>,
    /// The recorded time of all work on the database's tables.
    pub recorded_ms: f64,
    pub warnings: Vec<String>,
}

/// A statement's line in the result, as yet skipped.
pub(crate) fn row(entry: &Entry, reason: Option<String>) -> TunedStatement {
    let mut row = TunedStatement::default();
    (row.id, row.reason, row.application) = (entry.id.clone(), reason, entry.application.clone());
    (row.calls, row.source_ms) = (entry.calls, entry.total_ms);
    row.statement = entry.samples.first().cloned().unwrap_or_default();
    row
}

impl Survey {
    pub async fn take(source: &dyn Database, workload: &Workload, options: &Limits<'_>) -> Result<Self> {
        options.progress.enter(Phase::Reading).step("Reading the workload");
        // So that a database that cannot be reached is known before a long log is read.
        let session = source.connect(options.application).await?;
        let Capture { mut entries, ignored, ignored_ms, warnings, nested, .. } =
            match options.stand_in.filter(|_| workload.is_empty()) {
                Some(stand_in) => stand_in.capture()?,
                None => capture(&*session, workload.clone()).await?,
            };
        let is_postgres = session.database().engine == Engine::PostgreSql;
        if let Some(tables) = options.only.filter(|_| is_postgres && !entries.is_empty()) {
            let only = names_leading_to(&*session, tables).await?;
            let names = |entry: &Entry| afs_sql::names_in(&entry.samples[0].sql).unwrap_or_default();
            entries.retain(|entry| names(entry).iter().any(|name| only.contains(name)));
        }
        let (started, database) = (Instant::now(), session.database().clone());
        let mut survey = Self { database, ignored, recorded_ms: ignored_ms, warnings, ..Self::default() };
        if !entries.is_empty() {
            survey.inventory = match options.only {
                Some(tables) => session.inventory_of(tables).await?,
                None => session.inventory().await?,
            };
            survey.relations =
                survey.inventory.iter().filter(|it| is_relation(it)).map(|it| it.name.clone()).collect();
        }
        if is_postgres && options.only.is_none() && options.stand_in.is_none() {
            survey.activity = read_activity(&*session).await?;
        }
        drop(session);
        let is_captured = entries.iter().any(|entry| entry.counted);
        let mut reader = Reader { source, session: None, nested, stand_in: options.stand_in };
        let (mut taken, top) = (0, options.top.unwrap_or(TOP_CAPTURED));
        let mut written = BTreeSet::new();
        options.progress.enter(Phase::Reading).step("Planning the statements at the source");
        for (at, mut entry) in entries.into_iter().enumerate() {
            entry.application.role = options.application.role.clone().or(entry.application.role);
            entry.application.settings.extend(options.application.settings.clone());
            let is_write = entry.samples[0].kind.is_write();
            let is_late = started.elapsed()
                > options.allowance.max(LEAST_ALLOWANCE).mul_f64(if is_write { 1.5 } else { 1.0 });
            let is_light = entry.counted && (taken >= top || at >= top.saturating_mul(3).max(MAX_LISTED));
            let reason = match entry.skipped.take() {
                Some(reason) => reason,
                None if is_light && !survey.needs_write(&entry) => BEYOND_TOP.to_owned(),
                None if is_late || options.stop.is_requested() => NOT_REACHED.to_owned(),
                None => {
                    let (before, counted) = (survey.admitted.len(), entry.counted);
                    survey.admit(&mut reader, entry).await?;
                    taken += if counted { survey.admitted.len() - before } else { 0 };
                    continue;
                }
            };
            written
                .extend(afs_sql::names_in(&entry.samples[0].sql).into_iter().flatten().filter(|_| is_write));
            survey.skip(&entry, reason);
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
        survey.read_catalogs(&mut reader).await?;
        survey.warn_of_missing_writes(is_captured, &written);
        Ok(survey)
    }

    /// The statements that can touch some tables. Those of the login role go by no role, as the user's own does.
    pub async fn around(
        source: &dyn Database,
        stand_in: Option<&StandIn>,
        workload: &Workload,
        tables: &[TableName],
        allowance: Duration,
        progress: &Progress,
    ) -> Result<Self> {
        let (application, stop) = (&Application::default(), &Stop::default());
        let limits =
            Limits { application, top: None, allowance, only: Some(tables), stand_in, stop, progress };
        let mut survey = Self::take(source, workload, &limits).await?;
        // A catalog names a role only where that is not the login.
        survey.admitted.iter_mut().for_each(|it| it.entry.application.role.clone_from(&it.catalog.role));
        Ok(survey)
    }

    /// Once for each role and set of the server's own settings. An application's, such as a tenant, do not count.
    async fn read_catalogs(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for admitted in &mut self.admitted {
            let Application { role, mut settings, .. } = admitted.entry.application.clone();
            settings.retain(|name, _| !name.contains('.'));
            groups.entry((role, settings)).or_default().push(admitted);
        }
        for group in groups.into_values() {
            let tables = BTreeSet::from_iter(group.iter().flat_map(|admitted| admitted.reach.tables.clone()));
            let session = reader.session(&group[0].entry.application).await?;
            let catalog = session.catalog(Some(&Vec::from_iter(tables))).await?;
            group.into_iter().for_each(|admitted| admitted.catalog = catalog.scoped(&admitted.reach.tables));
        }
        Ok(())
    }

    /// The size of the workload's tables.
    pub fn data_bytes(&self) -> u64 {
        let roots = self.admitted.iter().flat_map(|Admitted { reach, catalog, .. }| {
            reach.tables.iter().filter_map(|name| Some(catalog.root(catalog.table(name)?)))
        });
        BTreeMap::from_iter(roots.map(|table| (&table.name, table.bytes))).into_values().flatten().sum()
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
        if reason == NO_TABLE {
            self.tableless.push(row(entry, None));
        } else {
            self.recorded_ms += entry.total_ms.unwrap_or(0.0);
        }
        if entry.counted && (reason == NO_TABLE || self.skipped.len() >= MAX_LISTED) {
            self.unlisted
                .extend((reason != NO_TABLE).then(|| (entry.id.clone(), entry.samples[0].sql.clone())));
            *self.ignored.entry(reason).or_default() += 1;
        } else {
            self.skipped.push(row(entry, Some(reason)));
        }
    }

    async fn admit(&mut self, reader: &mut Reader<'_>, mut entry: Entry) -> Result<()> {
        let (mut notes, role, first) = (Vec::new(), entry.application.role.clone(), self.admitted.len());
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
        let read = reader.read(&entry, &self.relations).await;
        let schemas = self.other_schemas(&entry, &read);
        if schemas.is_empty() {
            self.settle(&entry, read, notes.clone())?;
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
            let read = reader.read(&entry, &self.relations).await;
            self.settle(&entry, read, notes.clone())?;
        }
        self.admitted[first..].iter_mut().for_each(|it| it.as_login = it.entry.application.role != role);
        Ok(())
    }

    fn settle(&mut self, entry: &Entry, read: Result<Admitted>, notes: Vec<String>) -> Result<()> {
        match read {
            Ok(admitted) => {
                self.recorded_ms += entry.total_ms.unwrap_or(0.0);
                self.admitted.push(Admitted { notes: [notes, admitted.notes].concat(), ..admitted });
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
        let Some(table) = table else { return Vec::new() };
        let mut found: Vec<_> =
            self.inventory.iter().filter(|o| is_relation(o) && o.name.name == table).collect();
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

fn is_relation(object: &Object) -> bool {
    matches!(object.kind, ObjectKind::Table | ObjectKind::View | ObjectKind::MaterializedView)
}

pub(crate) async fn capture(session: &dyn QueryExecutor, workload: Workload) -> Result<Capture> {
    let (mut collector, database) = (Collector::default(), session.database().name.clone());
    if workload.is_empty() {
        if session.database().engine != Engine::PostgreSql {
            return Err(Error::input("this engine keeps no record of its statements"));
        }
        collector.add_statistics(read_statistics(session).await?);
        collector.observe(read_running(session).await?);
    }
    let read = tokio::task::spawn_blocking(move || {
        workload.paths.iter().try_for_each(|path| collector.add_path(path))?;
        workload.texts.iter().try_for_each(|(name, text)| collector.add_sql(name, text))?;
        let capture = collector.finish(&database);
        if capture.entries.is_empty() && !workload.is_empty() {
            let passed =
                capture.ignored.iter().map(|(reason, count)| format!("; {count} left out ({reason})"));
            return Err(Error::input(format!(
                "the workload holds no statement{}",
                String::from_iter(passed)
            ))
            .with_hint("a server logs them with log_min_duration_statement, log_statement or auto_explain"));
        }
        Ok(capture)
    });
    read.await.map_err(|cause| Error::io("read the workload", cause))?
}

struct Reader<'a> {
    source: &'a dyn Database,
    session: Option<(Application, Box<dyn QueryExecutor>)>,
    /// What the statistics show to run inside functions.
    nested: Vec<String>,
    stand_in: Option<&'a StandIn>,
}

impl Reader<'_> {
    async fn session(&mut self, application: &Application) -> Result<&dyn QueryExecutor> {
        let session = match self.session.take().filter(|(held, _)| held == application) {
            Some((_, session)) => session,
            None => self.source.connect(application).await?,
        };
        Ok(&*self.session.insert((application.clone(), session)).1)
    }

    async fn read(&mut self, entry: &Entry, relations: &BTreeSet<TableName>) -> Result<Admitted> {
        let session = self.session(&entry.application).await?;
        let (mut entry, mut notes) = (entry.clone(), Vec::new());
        for sample in &mut entry.samples {
            *sample =
                request::number_placeholders(session, sample, &mut Default::default(), &mut notes).await?;
        }
        let mut call = Call::new(entry.samples[0].clone(), PLANNING_LIMIT);
        let has_values = parameters::count(&call.statement.sql) <= call.statement.params.len();
        if !has_values {
            call = Form::new(session, &call).await?.stand_in()?;
        }
        let mut reach = session.reach(&call).await?;
        let cost = if has_values { session.explain(&call).await?.root.total_cost } else { 0.0 };
        // SQL that a function puts together as it runs shows only in the statistics, which do not say whose it is.
        let is_check = |sql: &&String| sql.contains("OPERATOR(pg_catalog.=)");
        let function = reach.bodies.last().map(|body| &body.name).or(reach.lookup_functions.last());
        if let Some(name) = function.filter(|_| !reach.complete).cloned() {
            for sql in self.nested.iter().filter(|sql| !is_check(sql)).take(MAX_NESTED) {
                let names = afs_sql::names_in(sql).unwrap_or_default();
                let is_new =
                    |table: &&TableName| names.contains(&table.name) && !reach.tables.contains(table);
                reach.tables.extend(Vec::from_iter(relations.iter().filter(is_new).cloned()));
                reach.bodies.push(FunctionBody {
                    name: name.clone(),
                    arguments: Vec::new(),
                    text: sql.clone(),
                });
            }
        }
        if !reach.tables.iter().any(|name| relations.contains(name)) {
            return Err(Error::input(NO_TABLE));
        }
        parameters::refuse_server_wide(&reach)?;
        if let Some(why) = self.stand_in.and_then(|it| it.obstacle_to(&reach)) {
            return Err(Error::refused(why));
        }
        let (form, catalog) = (afs_sql::fingerprint(&entry.samples[0].sql), Catalog::default());
        Ok(Admitted { entry, call, form, reach, catalog, cost, as_login: false, notes })
    }
}
