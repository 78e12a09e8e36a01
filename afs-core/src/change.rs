//! What a proposal's setup does, as types. Kind, risk and scores are read from these and never from a claim.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Plan, RowPolicy, Settings, TableName};

/// A way of making a statement faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// Fresher or finer planner statistics.
    Statistics,
    /// `VACUUM`, a table's autovacuum settings, or a column's number of distinct values or compression.
    Maintenance,
    /// An index on one key.
    Index,
    /// Planner or memory settings for the one statement.
    Settings,
    /// An index on several keys.
    CompositeIndex,
    /// An index on some of the rows.
    PartialIndex,
    /// Other text with the same answer.
    QueryRewrite,
    /// A change to one of the user's functions or policies that keeps its meaning.
    Definition,
    /// Dropping an index of the user's. Only `tune` does that, and only when asked by this name.
    DropIndex,
    /// A generated column, or `json` turned into `jsonb`. The table is rewritten.
    StoredColumn,
    /// A stored result that has to be refreshed.
    MaterializedView,
    /// The table split by a key.
    Partitioning,
    /// Copied columns that triggers keep true.
    Denormalization,
}

impl Kind {
    /// Every kind that a proposal can have, the light ones first.
    pub const ALL: &[Self] = &[
        Self::Index,
        Self::PartialIndex,
        Self::CompositeIndex,
        Self::QueryRewrite,
        Self::Settings,
        Self::Statistics,
        Self::Maintenance,
        Self::Definition,
        Self::StoredColumn,
        Self::MaterializedView,
        Self::Partitioning,
        Self::Denormalization,
    ];

    /// The name used in JSON and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Statistics => "statistics",
            Self::Maintenance => "maintenance",
            Self::Definition => "definition",
            Self::StoredColumn => "stored_column",
            Self::Index => "index",
            Self::Settings => "settings",
            Self::CompositeIndex => "composite_index",
            Self::PartialIndex => "partial_index",
            Self::QueryRewrite => "query_rewrite",
            Self::DropIndex => "drop_index",
            Self::MaterializedView => "materialized_view",
            Self::Partitioning => "partitioning",
            Self::Denormalization => "denormalization",
        }
    }

    /// Whether it changes freshness or the data model, and so is tried only on request.
    pub fn is_heavy(self) -> bool {
        self >= Self::StoredColumn
    }

    /// Whether making it writes a table anew, under a lock that keeps readers out too.
    pub fn rewrites_a_table(self) -> bool {
        matches!(self, Self::StoredColumn | Self::Partitioning | Self::Denormalization)
    }

    /// Whether it is one of the three index kinds.
    pub fn is_index(self) -> bool {
        matches!(self, Self::Index | Self::PartialIndex | Self::CompositeIndex)
    }

    /// How hard it is to take back.
    pub fn risk(self) -> Risk {
        match self {
            Self::Denormalization => Risk::High,
            Self::StoredColumn | Self::MaterializedView | Self::Partitioning => Risk::Medium,
            _ => Risk::Low,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_lowercase().replace('-', "_");
        let all = || Self::ALL.iter().copied().chain([Self::DropIndex]);
        all().find(|kind| kind.name() == name).ok_or_else(|| {
            let names: Vec<_> = all().map(Self::name).collect();
            Error::input(format!("unknown kind {text:?}")).with_hint(format!("use {}", names.join(", ")))
        })
    }
}

/// How hard a change is to take back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    /// One statement undoes it and no row changes.
    Low,
    /// It takes locks or can go stale.
    Medium,
    /// It changes stored rows.
    High,
}

/// One key of an index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct IndexKey {
    /// The key as SQL: a quoted column, or an expression over unqualified columns.
    pub expression: String,
    /// The column's unquoted name, where the key is a plain column.
    pub column: Option<String>,
    /// Its collation as SQL, where that is not the expression's own.
    pub collation: Option<String>,
    /// Its operator class as SQL, where that is not the default.
    pub operator_class: Option<String>,
    /// Whether it is stored largest first.
    pub descending: bool,
    /// Whether NULLs come first, which is the default when descending.
    pub nulls_first: bool,
}

/// The part of a partitioned index that lies on one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct IndexPartition {
    /// The partition.
    pub table: TableName,
    /// The name of the index on it.
    pub name: String,
    /// Set where the partition is itself partitioned.
    pub partitions: Option<Vec<IndexPartition>>,
}

/// How an index reaches rows that lie in other tables, where those are not declared partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IndexSpread {
    /// Each table that inherits from its own gets a separate index.
    Inheritance,
    /// TimescaleDB builds it on each chunk, under a name of its choosing.
    Hypertable,
}

/// An index that exists or is proposed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Index {
    /// Its unquoted name. It lives in its table's schema.
    pub name: String,
    /// Its table.
    pub table: TableName,
    /// Its access method in lower case, such as `btree`.
    pub method: String,
    /// Its keys, in order.
    pub keys: Vec<IndexKey>,
    /// Unquoted columns that it carries without sorting by them.
    pub include: Vec<String>,
    /// A partial index's condition.
    pub predicate: Option<String>,
    /// Storage parameters as SQL, such as `fillfactor = 90`.
    pub parameters: Vec<String>,
    /// Whether it enforces uniqueness. A proposed index never does: it would refuse rows.
    pub unique: bool,
    /// Set for a proposed index on a table whose rows lie in others. A hypertable's chunks are not listed.
    pub partitions: Option<Vec<IndexPartition>>,
    /// Set where those others are not declared partitions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<IndexSpread>,
}

impl Index {
    /// Whether a plan scans it, or its part on some partition.
    pub fn is_used_by(&self, plan: &Plan) -> bool {
        fn any_used(parts: Option<&Vec<IndexPartition>>, plan: &Plan) -> bool {
            let mut parts = parts.into_iter().flatten();
            parts.any(|part| plan.uses_index(&part.name) || any_used(part.partitions.as_ref(), plan))
        }
        let on_chunk =
            || plan.nodes().filter_map(|node| node.index.as_deref()).any(|name| self.names_chunk_index(name));
        plan.uses_index(&self.name)
            || any_used(self.partitions.as_ref(), plan)
            || self.spread == Some(IndexSpread::Hypertable) && on_chunk()
    }

    /// A chunk's index has the chunk's name and then this one's, cut to the 63 bytes of a name. Where that is
    /// taken, it ends in a number.
    fn names_chunk_index(&self, name: &str) -> bool {
        let Some((_, own)) = name.split_once("_chunk_") else { return false };
        let unnumbered =
            own.rsplit_once('_').filter(|(_, n)| n.parse::<u32>().is_ok()).map_or(own, |(own, _)| own);
        own == self.name || unnumbered == self.name || name.len() == 63 && self.name.starts_with(unnumbered)
    }
}

/// An index of the user's, with all that it takes to make it again. Its SQL is the server's, with every name qualified.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ExistingIndex {
    /// Its unquoted name. It lives in its table's schema.
    pub name: String,
    /// Its table.
    pub table: TableName,
    /// Its method, keys and storage parameters, from `USING` on.
    pub definition: String,
    /// Its unquoted tablespace, where `CREATE INDEX` would choose another.
    pub tablespace: Option<String>,
    /// A partial index's condition.
    pub predicate: Option<String>,
    /// Its comment.
    pub comment: Option<String>,
    /// Whether `CLUSTER` orders the table by it.
    pub clustered: bool,
    /// The position and the statistics target of each key that is an expression; -1 is the default target.
    pub expressions: Vec<(i32, i32)>,
    /// Its parts, where the table is partitioned.
    pub partitions: Option<Vec<ExistingIndex>>,
}

impl ExistingIndex {
    /// Its name with its schema.
    pub fn full_name(&self) -> TableName {
        TableName::new(&self.table.schema, &self.name)
    }

    /// Itself and its parts at any depth.
    pub fn tree(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.partitions.iter().flatten().flat_map(Self::tree)).collect()
    }
}

/// Statistics over several columns or an expression.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ExtendedStatistics {
    /// The statistics object's name.
    pub name: TableName,
    /// Its table.
    pub table: TableName,
    /// `ndistinct`, `dependencies` or `mcv`; empty for all.
    pub kinds: Vec<String>,
    /// The columns and expressions, as SQL.
    pub on: Vec<String>,
}

/// One logical change to a database.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "change", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// A new index.
    Index(Index),
    /// An index of the user's, dropped. The gate lets no proposal do this.
    DropIndex(ExistingIndex),
    /// An extension that is not yet installed, and that an index needs.
    Extension {
        /// Its name.
        name: String,
    },
    /// Fresh statistics. This has no undo.
    Analyze {
        /// The table to sample.
        table: TableName,
    },
    /// A column's statistics target.
    StatisticsTarget {
        /// The column's table.
        table: TableName,
        /// The unquoted column.
        column: String,
        /// The new target.
        target: i32,
        /// The column's own target before, if it had one.
        previous: Option<i32>,
    },
    /// New extended statistics.
    ExtendedStatistics(ExtendedStatistics),
    /// Dead rows removed and the visibility map set. This has no undo, and cannot run in a transaction.
    Vacuum {
        /// The table.
        table: TableName,
    },
    /// Autovacuum settings that a table did not have.
    Autovacuum {
        /// The table.
        table: TableName,
        /// The settings.
        parameters: Settings,
    },
    /// A column's `n_distinct`, in place of the one that `ANALYZE` works out.
    DistinctValues {
        /// The column's table.
        table: TableName,
        /// The unquoted column.
        column: String,
        /// A count, or where negative a share of the rows.
        value: String,
    },
    /// The method by which a column's large values are compressed when they are next written.
    Compression {
        /// The column's table.
        table: TableName,
        /// The unquoted column.
        column: String,
        /// `lz4` or `pglz`.
        method: String,
        /// The column's own method before, if it had one.
        previous: Option<String>,
    },
    /// Policies that let the same rows through with less work.
    Policies {
        /// Their table.
        table: TableName,
        /// All its policies as they are.
        before: Vec<RowPolicy>,
        /// The same as they are to be.
        after: Vec<RowPolicy>,
    },
    /// A function of the user's that gives the same results with less work.
    Function {
        /// Its name.
        name: TableName,
        /// The types of its arguments, as SQL.
        arguments: String,
        /// The statements that change it.
        setup: Vec<String>,
        /// The statement that makes it as it was.
        before: String,
    },
    /// Generated columns, or a column of another type.
    StoredColumn {
        /// The table.
        table: TableName,
        /// The migration.
        setup: Vec<String>,
        /// The way back.
        undo: Vec<String>,
    },
    /// A new materialized view.
    MaterializedView {
        /// Its name.
        name: TableName,
        /// Its query.
        query: String,
        /// The search path that the query is written for; empty for the login's.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        search_path: Vec<String>,
        /// The role that is allowed to read it, where that is not its owner.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reader: Option<String>,
    },
    /// A query's result in a new table, for an engine that has no materialized views.
    SummaryTable {
        /// Its name.
        name: TableName,
        /// The query that fills it.
        query: String,
    },
    /// A table rebuilt as a partitioned one.
    Partitioning {
        /// The table.
        table: TableName,
        /// The migration.
        setup: Vec<String>,
        /// The way back.
        undo: Vec<String>,
    },
    /// Columns copied into a table, with the triggers that keep them true.
    Denormalization {
        /// The table that gains columns.
        table: TableName,
        /// The migration.
        setup: Vec<String>,
        /// The way back.
        undo: Vec<String>,
    },
}

impl Change {
    /// Its kind. An extension has none of its own.
    pub fn kind(&self) -> Option<Kind> {
        Some(match self {
            Self::Index(index) if index.predicate.is_some() => Kind::PartialIndex,
            Self::Index(index) if index.keys.len() > 1 => Kind::CompositeIndex,
            Self::Index(_) => Kind::Index,
            Self::DropIndex(_) => Kind::DropIndex,
            Self::Extension { .. } => return None,
            Self::Analyze { .. } | Self::StatisticsTarget { .. } | Self::ExtendedStatistics(_) => {
                Kind::Statistics
            }
            Self::Vacuum { .. }
            | Self::Autovacuum { .. }
            | Self::DistinctValues { .. }
            | Self::Compression { .. } => Kind::Maintenance,
            Self::Policies { .. } | Self::Function { .. } => Kind::Definition,
            Self::StoredColumn { .. } => Kind::StoredColumn,
            Self::MaterializedView { .. } | Self::SummaryTable { .. } => Kind::MaterializedView,
            Self::Partitioning { .. } => Kind::Partitioning,
            Self::Denormalization { .. } => Kind::Denormalization,
        })
    }

    /// The table or view that it changes or makes.
    pub fn table(&self) -> Option<&TableName> {
        match self {
            Self::Index(Index { table, .. })
            | Self::DropIndex(ExistingIndex { table, .. })
            | Self::ExtendedStatistics(ExtendedStatistics { table, .. })
            | Self::Analyze { table }
            | Self::StatisticsTarget { table, .. }
            | Self::Vacuum { table }
            | Self::Autovacuum { table, .. }
            | Self::DistinctValues { table, .. }
            | Self::Compression { table, .. }
            | Self::Policies { table, .. }
            | Self::StoredColumn { table, .. }
            | Self::MaterializedView { name: table, .. }
            | Self::SummaryTable { name: table, .. }
            | Self::Partitioning { table, .. }
            | Self::Denormalization { table, .. } => Some(table),
            Self::Extension { .. } | Self::Function { .. } => None,
        }
    }

    /// Whether it goes with another change, and is no step of its own: fresh statistics, or the settings that keep a
    /// table vacuumed.
    pub fn is_companion(&self) -> bool {
        matches!(self, Self::Analyze { .. } | Self::Autovacuum { .. })
    }

    /// Whether it can change a statement's time and leave its plan as it was.
    pub fn acts_beyond_the_plan(&self) -> bool {
        matches!(
            self,
            Self::Vacuum { .. }
                | Self::Compression { .. }
                | Self::Function { .. }
                | Self::StoredColumn { .. }
        )
    }
}
