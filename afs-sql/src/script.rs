//! Changes as statements, and the statements that take them back.

use std::fmt::Write;

use afs_core::{Change, Index, IndexKey, IndexPartition, IndexSpread, TableName, quote_ident, quote_literal};

use crate::binder::syntax::list;
use crate::cursor::Cursor;
use crate::definition::policy;
use crate::existing;
use crate::lexer::tokenize;
use crate::trigger::dollar_quote;

/// TimescaleDB refuses `CONCURRENTLY`. With this, it holds up the writes to one chunk at a time.
pub(crate) const PER_CHUNK: &str = "timescaledb.transaction_per_chunk";

/// Where a script is to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// On a live database, outside any transaction. Indexes are built without blocking writers, and a
    /// migration is one entry that begins and commits its own transaction.
    Online,
    /// Inside the caller's transaction. A `VACUUM` is left out.
    Transaction,
}

/// Statements, without their final semicolons.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Script {
    /// What makes the changes.
    pub setup: Vec<String>,
    /// What takes them back, the last change first.
    pub undo: Vec<String>,
}

/// The statements for some changes.
pub fn script(changes: &[Change], mode: Mode) -> Script {
    let (setup, undo): (Vec<_>, Vec<_>) = changes.iter().map(|change| statements(change, mode)).unzip();
    Script { setup: setup.concat(), undo: undo.into_iter().rev().flatten().collect() }
}

fn statements(change: &Change, mode: Mode) -> (Vec<String>, Vec<String>) {
    let pair = |setup, undo| (vec![setup], vec![undo]);
    let unit = |sql: Vec<String>| {
        if mode == Mode::Online && sql.len() > 1 { vec![in_transaction(&sql)] } else { sql }
    };
    let as_one = |setup, undo| (unit(setup), unit(undo));
    match change {
        Change::Index(index) => index_statements(index, mode),
        Change::DropIndex(index) => (vec![existing::drop(index, mode)], existing::rebuild(index, mode)),
        Change::Extension { name } => {
            let name = quote_ident(name);
            pair(format!("CREATE EXTENSION IF NOT EXISTS {name}"), format!("DROP EXTENSION IF EXISTS {name}"))
        }
        Change::Analyze { table } => (vec![format!("ANALYZE {table}")], Vec::new()),
        Change::StatisticsTarget { table, column, target, previous } => {
            let set =
                |n| format!("ALTER TABLE {table} ALTER COLUMN {} SET STATISTICS {n}", quote_ident(column));
            pair(set(*target), set(previous.unwrap_or(-1)))
        }
        Change::ExtendedStatistics(statistics) => {
            let (name, on, table) = (&statistics.name, statistics.on.join(", "), &statistics.table);
            let kinds = if statistics.kinds.is_empty() {
                String::new()
            } else {
                format!(" ({})", statistics.kinds.join(", "))
            };
            pair(
                format!("CREATE STATISTICS {name}{kinds} ON {on} FROM {table}"),
                format!("DROP STATISTICS IF EXISTS {name}"),
            )
        }
        // Giving pages back to the system would take an exclusive lock.
        Change::Vacuum { table } if mode == Mode::Online => {
            (vec![format!("VACUUM (TRUNCATE false) {table}")], Vec::new())
        }
        Change::Autovacuum { table, parameters } => {
            let set = list(parameters.iter().map(|(name, value)| format!("{name} = {value}")), ", ");
            let names = list(parameters.keys(), ", ");
            pair(format!("ALTER TABLE {table} SET ({set})"), format!("ALTER TABLE {table} RESET ({names})"))
        }
        Change::DistinctValues { table, column, value } => {
            let alter = format!("ALTER TABLE {table} ALTER COLUMN {}", quote_ident(column));
            let undo = vec![format!("{alter} RESET (n_distinct)"), format!("ANALYZE {table}")];
            (vec![format!("{alter} SET (n_distinct = {value})")], undo)
        }
        Change::Compression { table, column, method, previous } => {
            let set = |to: &str| {
                format!("ALTER TABLE {table} ALTER COLUMN {} SET COMPRESSION {to}", quote_ident(column))
            };
            pair(set(&quote_ident(method)), set(&previous.as_deref().map_or("DEFAULT".into(), quote_ident)))
        }
        Change::Policies { table, before, after } => {
            as_one(policy::statements(table, before, after), policy::statements(table, after, before))
        }
        Change::Function { setup, before, .. } => as_one(setup.clone(), vec![before.clone()]),
        Change::StoredColumn { setup, undo, .. } => as_one(setup.clone(), undo.clone()),
        Change::MaterializedView { name, query, search_path, reader } => {
            let mut setup =
                under_search_path(search_path, vec![format!("CREATE MATERIALIZED VIEW {name} AS\n{query}")]);
            setup
                .extend(reader.iter().map(|role| format!("GRANT SELECT ON {name} TO {}", quote_ident(role))));
            (setup, vec![format!("DROP MATERIALIZED VIEW IF EXISTS {name}")])
        }
        Change::SummaryTable { name, query } => {
            pair(format!("CREATE TABLE {name} AS\n{query}"), format!("DROP TABLE IF EXISTS {name}"))
        }
        Change::Partitioning { setup, undo, .. } | Change::Denormalization { setup, undo, .. } => {
            match mode {
                Mode::Online => pair(in_transaction(setup), in_transaction(undo)),
                Mode::Transaction => (setup.clone(), undo.clone()),
            }
        }
        _ => Default::default(),
    }
}

/// The statements that bring the stored results among some changes up to date.
pub fn refresh(changes: &[Change]) -> Vec<String> {
    let statements = |change: &Change| match change {
        Change::MaterializedView { name, .. } => vec![format!("REFRESH MATERIALIZED VIEW {name}")],
        Change::SummaryTable { name, query } => vec![format!("CREATE OR REPLACE TABLE {name} AS\n{query}")],
        _ => Vec::new(),
    };
    changes.iter().flat_map(statements).collect()
}

/// With an empty path, the statements as they are.
pub(crate) fn under_search_path(path: &[String], statements: Vec<String>) -> Vec<String> {
    if path.is_empty() {
        return statements;
    }
    let set = format!("SET search_path = {}", quoted_list(path));
    [vec![set], statements, vec!["RESET search_path".to_owned()]].concat()
}

fn in_transaction(statements: &[String]) -> String {
    format!("BEGIN;\n{};\nCOMMIT", statements.join(";\n"))
}

fn index_statements(index: &Index, mode: Mode) -> (Vec<String>, Vec<String>) {
    let (table, parts) = (&index.table, index.partitions.as_deref());
    let drop = |table: &TableName, name: &str, partitioned| {
        format!(
            "DROP INDEX {}IF EXISTS {}",
            concurrently(mode, partitioned),
            TableName::new(&table.schema, name)
        )
    };
    match index.spread {
        Some(IndexSpread::Hypertable) => {
            let mut index = index.clone();
            index.parameters.extend((mode == Mode::Online).then(|| PER_CHUNK.to_owned()));
            (build(&index, table, &index.name, None, Mode::Transaction), vec![drop(table, &index.name, true)])
        }
        Some(_) => {
            let heirs = parts.into_iter().flatten().map(|part| (&part.table, &part.name));
            let all = std::iter::once((table, &index.name)).chain(heirs);
            let setup = all.clone().flat_map(|(table, name)| build(index, table, name, None, mode));
            (setup.collect(), all.rev().map(|(table, name)| drop(table, name, false)).collect())
        }
        None => {
            let guard = parts
                .filter(|_| mode == Mode::Online)
                .map(|parts| adoption_guard(&TableName::new(&table.schema, &index.name), &part_names(parts)));
            let undo = guard.into_iter().chain([drop(table, &index.name, parts.is_some())]);
            (build(index, table, &index.name, parts, mode), undo.collect())
        }
    }
}

fn part_names(parts: &[IndexPartition]) -> Vec<String> {
    let names = |part: &IndexPartition| {
        let own = TableName::new(&part.table.schema, &part.name).to_string();
        std::iter::once(own).chain(part_names(part.partitions.as_deref().unwrap_or_default()))
    };
    parts.iter().flat_map(names).collect()
}

/// A statement that fails if a partitioned index has adopted an index, other than `own`, which would be dropped
/// with it. A part that the server made for a new partition was attached by the very command that made it.
/// Rebuilding it loses that sign, but a table that was made as a partition brought no index with it, and `ATTACH` would
/// have written its columns anew.
pub fn adoption_guard(index: &TableName, own: &[String]) -> String {
    let own: Vec<_> = own.iter().map(|name| quote_literal(name)).collect();
    let block = format!(
        "
DECLARE adopted text := (
  SELECT string_agg(relid::text, ', ') FROM pg_partition_tree(to_regclass({0}))
  JOIN pg_inherits i ON inhrelid = relid JOIN pg_attribute a ON attrelid = relid AND attnum = 1
  WHERE level > 0 AND NOT (a.xmin = i.xmin AND a.cmin = i.cmin)
    AND EXISTS (
      SELECT FROM pg_index x, pg_partition_ancestors(x.indrelid) above JOIN pg_class t ON t.oid = above.relid
      WHERE x.indexrelid = inhrelid AND t.oid <> (SELECT indrelid FROM pg_index WHERE indexrelid = to_regclass({0}))
        AND t.relispartition AND NOT EXISTS (
          SELECT FROM pg_attribute c JOIN pg_attribute s USING (attrelid)
          WHERE attrelid = t.oid AND c.attnum > 0 AND s.attnum = -1 AND c.xmin = s.xmin AND c.cmin = s.cmin))
    AND NOT EXISTS (SELECT FROM unnest(ARRAY[{1}]::text[]) own WHERE to_regclass(own) = relid));
BEGIN
  IF adopted IS NOT NULL THEN
    RAISE 'it would drop what AFS did not make: index %', adopted
      USING HINT = 'detach the partition that has it until the undo is done';
  END IF;
END
",
        quote_literal(&index.to_string()),
        own.join(", ")
    );
    format!("DO {}", dollar_quote(&block))
}

pub(crate) fn concurrently(mode: Mode, partitioned: bool) -> &'static str {
    if mode == Mode::Online && !partitioned { "CONCURRENTLY " } else { "" }
}

/// A partitioned index cannot be built concurrently, so it starts empty and gains one partition at a time.
/// That also keeps it from adopting indexes that exist, which its undo would then drop.
fn build(
    index: &Index,
    table: &TableName,
    name: &str,
    parts: Option<&[IndexPartition]>,
    mode: Mode,
) -> Vec<String> {
    let mut statements = vec![format!(
        "CREATE {}INDEX {}{} ON {}{table} {}",
        if index.unique { "UNIQUE " } else { "" },
        concurrently(mode, parts.is_some()),
        quote_ident(name),
        if parts.is_some() { "ONLY " } else { "" },
        index_definition(index),
    )];
    for part in parts.unwrap_or_default() {
        statements.extend(build(index, &part.table, &part.name, part.partitions.as_deref(), mode));
        let (whole, part) =
            (TableName::new(&table.schema, name), TableName::new(&part.table.schema, &part.name));
        statements.push(format!("ALTER INDEX {whole} ATTACH PARTITION {part}"));
    }
    statements
}

/// The statement for an index that the gate is to name.
pub fn unnamed_index(index: &Index) -> String {
    format!("CREATE INDEX ON {} {}", index.table, index_definition(index))
}

/// What follows the table in `CREATE INDEX`, such as `USING gin (tags) WHERE live`.
pub fn index_definition(index: &Index) -> String {
    let keys: Vec<_> = index.keys.iter().map(key_definition).collect();
    let mut sql = match index.method.as_str() {
        "" | "btree" => format!("({})", keys.join(", ")),
        method => format!("USING {} ({})", quote_ident(method), keys.join(", ")),
    };
    if !index.include.is_empty() {
        let _ = write!(sql, " INCLUDE ({})", quoted_list(&index.include));
    }
    if !index.parameters.is_empty() {
        let _ = write!(sql, " WITH ({})", index.parameters.join(", "));
    }
    if let Some(predicate) = &index.predicate {
        let _ = write!(sql, " WHERE {predicate}");
    }
    sql
}

pub(crate) fn quoted_list(names: &[String]) -> String {
    names.iter().map(|name| quote_ident(name)).collect::<Vec<_>>().join(", ")
}

pub(crate) fn key_definition(key: &IndexKey) -> String {
    let tokens = tokenize(&key.expression).unwrap_or_default();
    let mut call = Cursor(&tokens);
    // ARRAY(..), NOT (..) and ROW(..) look like calls and are not; their names need quotes.
    let named = call.name().is_some_and(|name| quote_ident(&name) == name);
    let bare = key.column.is_some() || named && call.group().is_some() && call.is_done();
    let mut sql = if bare { key.expression.clone() } else { format!("({})", key.expression) };
    sql.extend(key.collation.iter().flat_map(|collation| [" COLLATE ", collation]));
    sql.extend(key.operator_class.iter().flat_map(|class| [" ", class]));
    sql + match (key.descending, key.nulls_first) {
        (false, false) => "",
        (false, true) => " NULLS FIRST",
        (true, true) => " DESC",
        (true, false) => " DESC NULLS LAST",
    }
}

/// A change in one short line, such as `ride (dock_id, started_at)`.
pub fn describe(change: &Change) -> String {
    let table = change.table().map(|table| quote_ident(&table.name)).unwrap_or_default();
    match change {
        Change::Index(index) => format!("{table} {}", index_definition(index)),
        Change::DropIndex(index) => format!("drop {} of {table}", quote_ident(&index.name)),
        Change::Extension { name } => format!("extension {name}"),
        Change::Analyze { .. } => format!("ANALYZE {table}"),
        Change::StatisticsTarget { column, target, .. } => {
            format!("statistics target {target} for {table}.{}", quote_ident(column))
        }
        Change::ExtendedStatistics(statistics) => {
            format!("statistics on {table} ({})", statistics.on.join(", "))
        }
        Change::Vacuum { .. } => format!("VACUUM {table}"),
        Change::Autovacuum { .. } => format!("autovacuum settings for {table}"),
        Change::DistinctValues { column, .. } => format!("n_distinct for {table}.{}", quote_ident(column)),
        Change::Compression { column, method, .. } => format!("{method} for {table}.{}", quote_ident(column)),
        Change::Policies { .. } => format!("policies of {table}"),
        Change::Function { name, .. } => format!("function {}", quote_ident(&name.name)),
        Change::StoredColumn { .. } => format!("stored columns in {table}"),
        Change::MaterializedView { .. } => format!("materialized view {table}"),
        Change::SummaryTable { .. } => format!("summary table {table}"),
        Change::Partitioning { .. } => format!("partitions for {table}"),
        Change::Denormalization { .. } => format!("columns copied into {table}"),
        _ => table,
    }
}
