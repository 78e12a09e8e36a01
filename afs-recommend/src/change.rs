//! The changes that can be proposed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::advisor::Advisor;
use crate::input::Field;
use crate::schema::{ColumnId, TableId, TableInfo, Tables};
use crate::workload::{JoinKey, Statement};

/// One way to answer a pattern.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProposedChange {
    /// Unique within a result.
    #[serde(default)]
    pub change_id: String,
    /// The pattern that it answers.
    #[serde(default)]
    pub pattern_id: String,
    /// What it does.
    #[serde(rename = "type")]
    pub change_type: ChangeType,
    /// The table that it is about; for a join, the fact.
    #[serde(alias = "fact_table")]
    pub table_name: String,
    /// The columns that it is about, as each [`ChangeType`] says.
    #[serde(default, alias = "index_columns", alias = "denorm_columns")]
    pub columns: Vec<String>,
    /// The other table of a join.
    #[serde(default)]
    pub dimension_table: Option<String>,
    /// Pairs of the fact's and the dimension's join column.
    #[serde(default)]
    pub join_columns: Vec<(String, String)>,
    /// The document's fields that get columns.
    #[serde(default)]
    pub fields: Vec<Field>,
    /// The statement that it is made for, where that is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query_id: Option<String>,
}

/// The strategies. Among changes of equal priority, the earlier one here wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ChangeType {
    /// An index on `columns`.
    CreateIndex,
    /// Other text for the statement `query_id`.
    RewriteQuery,
    /// Small edits of the document in `columns` go to a column of their own.
    SplitDocument,
    /// Stronger or faster compression for the large value in `columns`.
    CompressLob,
    /// The large value in `columns` moves to a table of its own.
    SeparateLobTable,
    /// The dimension's `columns` are copied into the fact.
    DenormalizeColumns,
    /// The join is stored, with the dimension's `columns`. On PostgreSQL, the result of `query_id` is.
    MaterializedView,
    /// The dimension's `columns` are kept in memory.
    CacheDimension,
    /// The `fields` of the document in `columns` become generated columns.
    PromoteFields,
    /// The `fields` of the document in `columns` get a table of their own.
    Normalize,
    /// A document view that cannot be written.
    ReadOnlyDualityView,
    /// A document view that can be read and written.
    DualityView,
    /// A document view of only `columns`.
    PartialDualityView,
    /// A document view, with rows that are old by `columns` in a table of their own.
    HotColdDualityView,
    /// The optional `columns` are gathered in one JSON column.
    HybridJsonColumn,
    /// Each row becomes a document in a collection.
    ConvertToJson,
}

impl ChangeType {
    /// Its name in JSON.
    pub(crate) fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }

    /// Whether it leaves the data model as it is.
    pub fn is_cheap_fix(self) -> bool {
        matches!(self, Self::CreateIndex | Self::RewriteQuery)
    }

    pub(crate) fn is_duality_view(self) -> bool {
        matches!(
            self,
            Self::DualityView
                | Self::PartialDualityView
                | Self::ReadOnlyDualityView
                | Self::HotColdDualityView
        )
    }

    /// Whether its `columns` are the dimension's.
    pub(crate) fn copies_dimension(self) -> bool {
        matches!(self, Self::DenormalizeColumns | Self::MaterializedView | Self::CacheDimension)
    }

    /// Whether it is about one large column.
    pub(crate) fn is_about_lob(self) -> bool {
        matches!(self, Self::SplitDocument | Self::CompressLob | Self::SeparateLobTable)
    }
}

/// A [`ProposedChange`] whose names are resolved. It has a join if its type copies a dimension, and a column
/// unless its type takes the whole table.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Change {
    pub(crate) kind: ChangeType,
    pub(crate) table: TableId,
    pub(crate) columns: Vec<ColumnId>,
    pub(crate) join: Option<JoinKey>,
    pub(crate) fields: Vec<Field>,
    /// A position among the statements.
    pub(crate) query: Option<usize>,
}

impl Change {
    pub(crate) fn new(kind: ChangeType, table: TableId, columns: Vec<ColumnId>) -> Self {
        Self { kind, table, columns, join: None, fields: Vec::new(), query: None }
    }

    pub(crate) fn statement<'s, 'a>(&self, advisor: &'s Advisor<'a>) -> Option<&'s Statement<'a>> {
        self.query.map(|at| &advisor.statements.list[at])
    }

    /// The table that `columns` belong to.
    pub(crate) fn owner<'t, 'a>(&self, tables: &'t Tables<'a>) -> &'t TableInfo<'a> {
        let dimension = self.join.as_ref().filter(|_| self.kind.copies_dimension());
        &tables.list[dimension.map_or(self.table, |key| key.dimension)]
    }

    pub(crate) fn describe(&self, pattern_id: &str, advisor: &Advisor<'_>) -> ProposedChange {
        let (tables, query_id) = (&advisor.tables, self.statement(advisor).map(Statement::id));
        let (table, columns) =
            (&tables.list[self.table], self.owner(tables).names(self.columns.iter().copied()));
        let mut change_id = format!("{pattern_id}:{}", self.kind.name());
        if matches!(self.kind, ChangeType::Normalize | ChangeType::PromoteFields) {
            change_id = format!("{change_id}:{}", columns.concat());
        } else if let Some(id) = query_id.as_ref().filter(|_| self.kind != ChangeType::CreateIndex) {
            change_id = format!("{change_id}:{id}");
        }
        let join_columns = |key: &JoinKey| {
            let theirs = tables.list[key.dimension].names(key.dimension_columns());
            table.names(key.fact_columns()).into_iter().zip(theirs).collect()
        };
        ProposedChange {
            change_id,
            pattern_id: pattern_id.to_owned(),
            change_type: self.kind,
            table_name: table.label.clone(),
            columns,
            dimension_table: self.join.as_ref().map(|key| tables.list[key.dimension].label.clone()),
            join_columns: self.join.as_ref().map(join_columns).unwrap_or_default(),
            fields: self.fields.clone(),
            query_id,
        }
    }

    /// The error says what the change names that the schema lacks.
    pub(crate) fn resolve(proposed: &ProposedChange, advisor: &Advisor<'_>) -> Result<Self, String> {
        let tables = &advisor.tables;
        let table = |name: &str| tables.named(name).ok_or_else(|| format!("unknown table {name}"));
        let column = |table: &TableInfo<'_>, name: &str| {
            table.column_named(name).ok_or_else(|| format!("{} has no column {name}", table.label))
        };
        let mut change = Self::new(proposed.change_type, table(&proposed.table_name)?, Vec::new());
        if let Some(name) = &proposed.dimension_table {
            let (fact, dimension) = (change.table, table(name)?);
            let pair = |(a, b): &(String, String)| {
                Ok((column(&tables.list[fact], a)?, column(&tables.list[dimension], b)?))
            };
            let mut on = proposed.join_columns.iter().map(pair).collect::<Result<Vec<_>, String>>()?;
            on.sort_unstable();
            change.join = Some(JoinKey { fact, dimension, on });
        }
        let owner = change.owner(tables);
        change.columns = proposed.columns.iter().map(|name| column(owner, name)).collect::<Result<_, _>>()?;
        change.fields.clone_from(&proposed.fields);

        if let Some(id) = &proposed.query_id {
            change.query = Some(
                advisor
                    .statements
                    .position(change.table, id)
                    .ok_or_else(|| format!("no statement {id} is on its table"))?,
            );
        }
        let kind = change.kind;
        let whole_table = matches!(
            kind,
            ChangeType::DualityView | ChangeType::ReadOnlyDualityView | ChangeType::ConvertToJson
        );
        if change.query.is_some()
            && !tables.is_oracle()
            && (kind.is_cheap_fix() || kind == ChangeType::MaterializedView)
        {
            Ok(change)
        } else if kind.copies_dimension() && change.join.is_none() {
            Err(format!("a {} needs a dimension_table", kind.name()))
        } else if !whole_table && change.columns.is_empty() {
            Err(format!("a {} needs columns", kind.name()))
        } else if change.fields.iter().any(|field| field.path.is_empty()) {
            Err("a field needs a path".to_owned())
        } else {
            Ok(change)
        }
    }
}
