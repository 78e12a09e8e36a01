//! The objects that changes are made of.

use afs_core::TableName;

use crate::input::Field;
use crate::schema::{ColumnId, TableInfo};

/// Rows older than this are cold.
pub(crate) const COLD_AFTER_DAYS: u32 = 90;

/// A new table with a row for each of another's, kept true by triggers.
pub(super) struct Mirror<'s> {
    pub(super) source: &'s TableInfo<'s>,
    pub(super) name: TableName,
    pub(super) key: Vec<ColumnId>,
    /// Its columns, the key's first.
    pub(super) values: Vec<(String, Value<'s>)>,
    /// Takes only rows that are cold by this column when they are written.
    pub(super) only_old_by: Option<ColumnId>,
}

impl<'s> Mirror<'s> {
    /// The key and these columns, as they are.
    pub(super) fn of(
        source: &'s TableInfo<'s>,
        name: TableName,
        key: &[ColumnId],
        columns: &[ColumnId],
    ) -> Self {
        let all = key.iter().chain(columns.iter().filter(|id| !key.contains(id)));
        let values = all.map(|&id| (source.columns[id].name.clone(), Value::Column(id))).collect();
        Self { source, name, key: key.to_vec(), values, only_old_by: None }
    }

    /// The source's columns that its rows depend on.
    pub(super) fn inputs(&self) -> Vec<ColumnId> {
        let inputs = self.values.iter().flat_map(|(_, value)| match value {
            Value::Column(id) | Value::Field(id, _) => vec![*id],
            Value::Optional(ids) => ids.to_vec(),
        });
        let mut inputs = inputs.collect();
        crate::workload::sort_unique(&mut inputs);
        inputs
    }
}

/// What a new column holds, in terms of its source's row.
pub(super) enum Value<'s> {
    Column(ColumnId),
    Field(ColumnId, &'s Field),
    /// A document of those of these columns that are not null.
    Optional(&'s [ColumnId]),
}

/// Columns of a dimension under their new names.
pub(super) struct Copied<'s> {
    pub(super) fact: &'s TableInfo<'s>,
    pub(super) dimension: &'s TableInfo<'s>,
    pub(super) on: &'s [(ColumnId, ColumnId)],
    pub(super) columns: Vec<(ColumnId, String)>,
}

/// A view that shows each row as a document.
pub(super) struct View<'s> {
    pub(super) name: TableName,
    pub(super) root: Document<'s>,
    pub(super) children: Vec<Child<'s>>,
    pub(super) writes: Writes,
}

/// Rows that are nested in their parent's document as an array.
pub(super) struct Child<'s> {
    pub(super) field: String,
    pub(super) rows: Document<'s>,
    /// Pairs of the child's and the parent's column.
    pub(super) on: &'s [(ColumnId, ColumnId)],
}

pub(super) struct Document<'s> {
    pub(super) table: &'s TableInfo<'s>,
    pub(super) columns: Vec<ColumnId>,
}

impl<'s> Document<'s> {
    pub(super) fn whole(table: &'s TableInfo<'s>) -> Self {
        Self { table, columns: (0..table.columns.len()).collect() }
    }
}

/// What can be done through a view.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writes {
    None,
    /// A view that lacks columns cannot supply a whole row.
    Updates,
    All,
}
