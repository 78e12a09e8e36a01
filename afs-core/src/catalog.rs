//! What the database knows about the tables that a statement reaches.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Buffers, Engine, ExtendedStatistics, Index, Routine, RowPolicy, Settings, Shared, TableName};

/// The part of a database's catalog that matters to a statement.
///
/// Column statistics hold values from the tables, so a catalog is never written into a result. Clones share
/// their tables and large sets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Catalog {
    /// The engine that it was read from, whose dialect its SQL is in.
    pub engine: Engine,
    /// Tables, partitions and views.
    pub tables: Vec<Shared<Table>>,
    /// The schemas in which the application's unqualified names are looked up, in order.
    pub search_path: Vec<String>,
    /// Whether the login, which runs setups, has another search path.
    pub has_own_path: bool,
    /// The functions, types, operator classes and the like that only the application's path finds, with their schemas.
    pub hidden_from_login: Shared<BTreeMap<String, String>>,
    /// The application's role, where that is not the login.
    pub role: Option<String>,
    /// Installed extensions, each with its schema.
    pub extensions: BTreeMap<String, String>,
    /// Extensions that the server could install.
    pub available_extensions: Shared<BTreeSet<String>>,
    /// The planner, memory and time-zone settings that the application runs under, as `SHOW` prints them.
    pub settings: Shared<Settings>,
    /// For each function name, the least predictable of the functions that have it.
    pub functions: Shared<BTreeMap<String, Volatility>>,
    /// The user's functions in SQL and PL/pgSQL, by their names without the schema. A volatile name is here only if all
    /// that have it are.
    pub routines: Shared<BTreeMap<String, Vec<Routine>>>,
    /// The names of the functions, types and text search configurations that are not built in, and of such operators on built-in types. What these
    /// mean depends on the search path.
    pub added_names: Shared<BTreeSet<String>>,
    /// Names of aggregate functions.
    pub aggregates: Shared<BTreeSet<String>>,
    /// Names of functions that return sets.
    pub set_functions: Shared<BTreeSet<String>>,
    /// Every relation and statistics name in the tables' schemas, so that a new object avoids them.
    pub taken_names: Shared<BTreeSet<TableName>>,
    /// The server's version as a number, such as 150004.
    pub version: u32,
}

impl Catalog {
    /// Each of its tables, partitions and views.
    pub fn relations(&self) -> impl Iterator<Item = &Table> + Clone {
        self.tables.iter().map(|table| &**table)
    }

    /// The table of this name; one with no schema is looked up along the search path.
    pub fn table(&self, name: &TableName) -> Option<&Table> {
        self.place_of(name).map(|at| &*self.tables[at])
    }

    fn place_of(&self, name: &TableName) -> Option<usize> {
        let within = |schema: &String| {
            let order = |t: &Shared<Table>| (&t.name.schema, &t.name.name).cmp(&(schema, &name.name));
            // Engines list tables by name, but nothing obliges them to.
            let sorted = self.tables.binary_search_by(order).ok();
            sorted.or_else(|| {
                self.tables.iter().position(|t| t.name.name == name.name && t.name.schema == *schema)
            })
        };
        if name.schema.is_empty() { self.search_path.iter().find_map(within) } else { within(&name.schema) }
    }

    /// The part that [`QueryExecutor::catalog`](crate::QueryExecutor::catalog) gives for these relations. It
    /// copies no table.
    #[must_use]
    pub fn scoped(&self, tables: &[TableName]) -> Self {
        let mut below: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for table in self.relations() {
            table.parents().for_each(|parent| below.entry(parent).or_default().push(&table.name));
        }
        let close = |names: Vec<&TableName>, follows_keys: bool| {
            let (mut pending, mut found) = (names, BTreeSet::new());
            while let Some(name) = pending.pop() {
                let Some(at) = self.place_of(name).filter(|at| found.insert(*at)) else { continue };
                let table = &self.tables[at];
                pending.extend(table.parents().chain(&table.reads));
                pending.extend(below.get(&table.name).into_iter().flatten());
                pending.extend(table.foreign_keys.iter().filter(|_| follows_keys).map(|key| &key.references));
            }
            found.into_iter().map(|at| &self.tables[at])
        };
        let inside: BTreeSet<_> = close(tables.iter().collect(), false).map(|table| &table.name).collect();
        let points_in =
            |table: &&Table| table.foreign_keys.iter().any(|key| inside.contains(&key.references));
        let pointing = self.relations().filter(points_in).map(|table| &table.name);
        let tables = close(pointing.chain(inside.iter().copied()).collect(), true).cloned().collect();
        Self { tables, ..self.clone() }
    }

    /// The top of the partition tree that a table is in, or the table itself.
    pub fn root<'a>(&'a self, table: &'a Table) -> &'a Table {
        table.partition_of.as_ref().and_then(|parent| self.table(parent)).map_or(table, |up| self.root(up))
    }

    /// A table's direct partitions.
    pub fn partitions<'a>(&'a self, parent: &'a TableName) -> impl Iterator<Item = &'a Table> {
        self.relations().filter(move |table| table.partition_of.as_ref() == Some(parent))
    }

    /// The tables below one by plain inheritance, at any depth, each once.
    pub fn heirs(&self, ancestor: &TableName) -> Vec<&Table> {
        let is_heir =
            |table: &&Table| self.lineage(table).iter().skip(1).any(|above| above.name == *ancestor);
        self.relations().filter(|table| !table.inherits.is_empty()).filter(is_heir).collect()
    }

    /// A table, and then those above it by plain inheritance, the nearest first.
    pub fn lineage<'a>(&'a self, table: &'a Table) -> Vec<&'a Table> {
        let (mut lineage, mut at) = (vec![table], 0);
        while let Some(below) = lineage.get(at) {
            lineage.extend(below.inherits.iter().filter_map(|parent| self.table(parent)));
            at += 1;
        }
        lineage
    }

    /// The foreign keys that point at a table, each with the table that holds it.
    pub fn references_to<'a>(
        &'a self,
        to: &'a TableName,
    ) -> impl Iterator<Item = (&'a Table, &'a ForeignKey)> {
        let keys = self.relations().flat_map(|table| table.foreign_keys.iter().map(move |key| (table, key)));
        keys.filter(move |(_, key)| key.references == *to)
    }
}

/// How far a function's result is fixed by its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Volatility {
    /// Always the same.
    Immutable,
    /// The same within a statement.
    Stable,
    /// May differ on every call, or have effects.
    Volatile,
}

/// What sort of relation a [`Table`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TableKind {
    /// Holds rows.
    #[default]
    Table,
    /// Its rows are in its partitions.
    Partitioned,
    /// A stored query.
    View,
    /// A stored result.
    MaterializedView,
    /// Its rows are elsewhere.
    Foreign,
}

/// A relation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Table {
    /// Its full name.
    pub name: TableName,
    /// What sort of relation it is.
    pub kind: TableKind,
    /// Its columns, in order.
    pub columns: Vec<Column>,
    /// Its valid indexes.
    pub indexes: Vec<Index>,
    /// Its primary key, unique constraints, and whole-table unique indexes on plain columns.
    pub unique_keys: Vec<UniqueKey>,
    /// The foreign keys that it holds.
    pub foreign_keys: Vec<ForeignKey>,
    /// Check constraints: the expression by the constraint's name.
    pub checks: BTreeMap<String, String>,
    /// Triggers that users made: the definition by the trigger's name.
    pub triggers: BTreeMap<String, String>,
    /// Its extended statistics.
    pub extended_statistics: Vec<ExtendedStatistics>,
    /// How it is partitioned.
    pub partitioning: Option<Partitioning>,
    /// The table that it is a partition of, or the hypertable that it is a chunk of.
    pub partition_of: Option<TableName>,
    /// Its bounds as a partition, such as `FOR VALUES IN (1)`.
    pub partition_bound: Option<String>,
    /// Whether other tables inherit from it, so that its keys do not cover all the rows that a scan sees.
    pub has_heirs: bool,
    /// The tables that it inherits from, if it is neither a partition nor a chunk.
    pub inherits: Vec<TableName>,
    /// Whether it is a TimescaleDB hypertable, whose indexes spread to its chunks, present and future.
    pub hypertable: bool,
    /// A view's query.
    pub definition: Option<String>,
    /// The relations that a view's query names.
    pub reads: Vec<TableName>,
    /// Whether row-level security filters it for the application.
    pub row_security: bool,
    /// Its row-level security policies.
    pub policies: Vec<RowPolicy>,
    /// The roles that have a privilege on it, and that those policies hold for.
    pub policy_subjects: Vec<String>,
    /// Its storage parameters.
    pub parameters: Settings,
    /// The share of its pages that were visible to all at the last `VACUUM` or `ANALYZE`.
    pub visible_share: Option<f64>,
    /// Its dead rows, by the server's counters.
    pub dead_rows: Option<u64>,
    /// The planner's row count, partitions and heirs included; absent when never counted.
    pub rows: Option<f64>,
    /// Its size without indexes, partitions included.
    pub bytes: Option<u64>,
    /// Rows changed since the last `ANALYZE`.
    pub modified_since_analyze: Option<u64>,
    /// Its pages found in the cache and read from outside it, since the server's counters were reset.
    pub buffers: Option<Buffers>,
}

impl Table {
    /// The column of this name.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The tables whose scans read its rows too.
    pub fn parents(&self) -> impl Iterator<Item = &TableName> {
        self.partition_of.iter().chain(&self.inherits)
    }

    /// The primary key's columns.
    pub fn primary_key(&self) -> Option<&[String]> {
        self.unique_keys.iter().find(|key| key.primary).map(|key| key.columns.as_slice())
    }
}

/// A partitioned table's key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Partitioning {
    /// The key as SQL, such as `RANGE (day)`.
    pub definition: String,
    /// The plain columns in it.
    pub columns: Vec<String>,
}

/// A family of types that behave alike. A domain has its base type's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum TypeCategory {
    Boolean,
    Integer,
    Decimal,
    Float,
    Text,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Json,
    Jsonb,
    Bytes,
    Enum,
    Array,
    Range,
    TextSearch,
    Network,
    Geometry,
    #[default]
    Other,
}

/// A column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Column {
    /// Its name, unquoted.
    pub name: String,
    /// Its type as SQL, such as `character varying(20)`.
    pub type_name: String,
    /// The type under any domains, as SQL.
    pub base_type: String,
    /// The family of that type.
    pub category: TypeCategory,
    /// An array's or range's element family.
    pub element: Option<TypeCategory>,
    /// An enum's labels in order; for an array of enums, its element's.
    pub labels: Vec<String>,
    /// Its domains' checks, written in terms of `VALUE`.
    pub domain_checks: Vec<String>,
    /// Whether a validated constraint on the column keeps NULL out.
    pub not_null: bool,
    /// Its default.
    pub default: Option<String>,
    /// A generated column's expression.
    pub generated: Option<String>,
    /// Whether that expression is computed when the column is read, and not stored.
    pub is_virtual: bool,
    /// Whether it is an identity column.
    pub identity: bool,
    /// Its collation as SQL, where that is not the database's.
    pub collation: Option<String>,
    /// Whether its text sorts by bytes, so that a plain index serves prefix searches.
    pub sorts_by_bytes: bool,
    /// Whether its collation calls some different strings equal.
    pub nondeterministic: bool,
    /// Its own statistics target.
    pub statistics_target: Option<i32>,
    /// Whether its number of distinct values is set by hand.
    pub sets_distinct: bool,
    /// Its own compression method.
    pub compression: Option<String>,
    /// The planner's statistics; absent when there are none or they are hidden.
    pub statistics: Option<ColumnStatistics>,
}

/// The planner's picture of a column. Values are text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ColumnStatistics {
    /// The share of rows that are NULL.
    pub null_fraction: f64,
    /// The number of distinct values.
    pub distinct: Option<f64>,
    /// The same by counting, where that was done.
    pub counted_distinct: Option<f64>,
    /// The mean stored width in bytes.
    pub width: u32,
    /// How closely the values follow the rows' physical order, from -1 to 1.
    pub correlation: Option<f64>,
    /// The commonest values, each with its share of the rows.
    pub common: Vec<(String, f64)>,
    /// Bounds that split the other values into equal groups.
    pub histogram: Vec<String>,
}

/// Columns whose values no two rows share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct UniqueKey {
    /// The constraint's or index's name.
    pub name: String,
    /// Its columns.
    pub columns: Vec<String>,
    /// Whether it is the primary key.
    pub primary: bool,
    /// Whether it may be broken until the commit.
    pub deferrable: bool,
    /// Whether two NULLs clash.
    pub nulls_not_distinct: bool,
}

/// What happens to a row when the row that it points at goes or changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum ReferentialAction {
    #[default]
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

/// A foreign key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ForeignKey {
    /// The constraint's name.
    pub name: String,
    /// The columns that point.
    pub columns: Vec<String>,
    /// The table that they point at.
    pub references: TableName,
    /// The columns that they point at.
    pub referenced_columns: Vec<String>,
    /// What a delete there does here.
    pub on_delete: ReferentialAction,
    /// What a change of key there does here.
    pub on_update: ReferentialAction,
    /// Whether it may be broken until the commit.
    pub deferrable: bool,
    /// Whether every existing row is known to obey it.
    pub validated: bool,
}
