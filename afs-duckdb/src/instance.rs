//! An open database that can reach no file but its own and those that its views read.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use afs_core::{DatabaseInfo, Engine, Error, Result, Rows, TableName};

use crate::catalog::Functions;
use crate::error::{failed, not_opened};
use crate::ffi::{Connection, Database};
use crate::library;
use crate::quoting::{literal, quoted, quoted_table};
use crate::text::Tokens;

/// The second keeps a bug that one statement meets in DuckDB from failing every later statement.
const OPTIONS: [(&str, &str); 2] =
    [("autoinstall_known_extensions", "false"), ("disable_database_invalidation", "true")];
const SEAL: &str = "SET enable_external_access = false";

pub(crate) struct Instance {
    database: Database,
    path: PathBuf,
    pub(crate) info: DatabaseInfo,
    /// The views that read files themselves.
    pub(crate) file_views: Vec<TableName>,
    pub(crate) functions: OnceLock<Functions>,
}

/// Runs one of AFS's own statements, whose columns are all text or `BIGINT`.
pub(crate) fn run(connection: &Connection, sql: &str) -> Result<Rows> {
    let prepared = connection.prepare(sql).map_err(failed)?;
    let (mut stream, mut rows) = (prepared.run().map_err(failed)?, Rows::new());
    while let Some(chunk) = stream.next().map_err(failed)? {
        rows.extend((0..chunk.rows()).map(|at| chunk.row(at).map(|value| value.map(Into::into)).collect()));
    }
    Ok(rows)
}

/// Like [`run`], with so many columns, and NULL as empty text.
pub(crate) fn records<const N: usize>(connection: &Connection, sql: &str) -> Result<Vec<[String; N]>> {
    let record = |row: Vec<Option<String>>| {
        let mut values = row.into_iter();
        std::array::from_fn(|_| values.next().flatten().unwrap_or_default())
    };
    Ok(run(connection, sql)?.into_iter().map(record).collect())
}

fn as_text(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| Error::input(format!("DuckDB needs a path in UTF-8, unlike {}", path.display())))
}

impl Instance {
    /// Opens a file read-only, and with nowhere to spill, so that nothing is written beside it.
    pub(crate) fn read_only(path: &Path) -> Result<Self> {
        Self::open(path, &[("access_mode", "read_only"), ("temp_directory", "")])
    }

    /// Opens a file that is going to be deleted.
    pub(crate) fn disposable(path: &Path) -> Result<Self> {
        let instance = Self::open(path, &[])?;
        run(&instance.connect()?, "PRAGMA disable_checkpoint_on_shutdown")?;
        Ok(instance)
    }

    fn open(path: &Path, options: &[(&str, &str)]) -> Result<Self> {
        let api = library::api()?;
        let mut info = DatabaseInfo::default();
        (info.engine, info.version) = (Engine::DuckDb, api.version().trim_start_matches('v').to_owned());
        let database = api.open(as_text(path)?, &[&OPTIONS, options].concat());
        let database = database.map_err(|message| not_opened(path, &info.version, message))?;
        let connection = database.connect().map_err(failed)?;
        info.name = records::<1>(&connection, "SELECT current_database()")?.concat().concat();
        info.identity = format!("duckdb:{}", path.display());

        let (mut file_views, mut patterns) = (Vec::new(), Vec::new());
        let views = "SELECT schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal";
        for [schema, name, sql] in records(&connection, views)? {
            if let Some(files) = Tokens::of(&sql).ok().and_then(|tokens| tokens.files()) {
                file_views.push(TableName::new(schema.to_ascii_lowercase(), name.to_ascii_lowercase()));
                patterns.extend(files.into_iter().filter(|path| !path.is_empty() && !path.contains("://")));
            }
        }
        allow(&connection, patterns)?;
        run(&connection, SEAL)?;
        Ok(Self { database, path: path.to_owned(), info, file_views, functions: OnceLock::new() })
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        self.database.connect().map_err(failed)
    }

    /// A connection to a database in memory with this one's name and schema, and no rows. A view over files is a
    /// table there, so that rows can be put into it.
    ///
    /// Emptying the tables themselves would not do: DuckDB cannot delete a foreign key's parents in the transaction
    /// that deleted their children, and its scans still pass over every deleted row.
    pub(crate) fn empty_twin(&self) -> Result<Connection> {
        let options = [&OPTIONS[..], &[("threads", "1"), ("temp_directory", "")]].concat();
        let twin = library::api()?.open(":memory:", &options).and_then(|it| it.connect()).map_err(failed)?;
        let (name, origin) = (quoted(&self.info.name), quoted(&format!("{}_origin", self.info.name)));
        let mut script = vec![
            format!("ATTACH {} AS {origin} (READ_ONLY)", literal(as_text(&self.path)?)),
            format!("ATTACH IF NOT EXISTS ':memory:' AS {name}"),
            format!("USE {name}"),
            format!("COPY FROM DATABASE {origin} TO {name} (SCHEMA)"),
            format!("DETACH {origin}"),
            SEAL.to_owned(),
        ];
        let own = self.connect()?;
        for view in self.file_views.iter().map(|view| quoted_table(&self.info.name, view)) {
            // A view whose files are gone fails only the statements that read it.
            let Ok(columns) = records::<2>(&own, &format!("DESCRIBE {view}")) else { continue };
            let columns: Vec<_> =
                columns.iter().map(|[name, kind]| format!("{} {kind}", quoted(name))).collect();
            script.extend([
                format!("DROP VIEW {view}"),
                format!("CREATE TABLE {view} ({})", columns.join(", ")),
            ]);
        }
        script.iter().try_for_each(|sql| run(&twin, sql).map(drop))?;
        Ok(twin)
    }
}

/// DuckDB checks a pattern, and then each file that it matches.
fn allow(connection: &Connection, patterns: Vec<String>) -> Result<()> {
    let (folders, mut paths): (Vec<_>, Vec<_>) =
        patterns.into_iter().partition(|path| Path::new(path).is_dir());
    for pattern in paths.clone() {
        let found = records::<1>(connection, &format!("SELECT file FROM glob({})", literal(&pattern)));
        paths.extend(found.unwrap_or_default().concat());
    }
    for (setting, values) in [("allowed_directories", folders), ("allowed_paths", paths)] {
        if !values.is_empty() {
            let values: Vec<_> = values.iter().map(|value| literal(value)).collect();
            run(connection, &format!("SET {setting} = [{}]", values.join(", ")))?;
        }
    }
    Ok(())
}
