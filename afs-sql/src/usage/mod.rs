//! What a statement reads, joins and writes, table by table and column by column. It takes Oracle's SQL too, and
//! passes over what it does not understand.

mod documents;
mod reader;

use afs_core::Catalog;

pub use self::reader::read;

/// A column's place in its table.
type ColumnId = usize;

/// A field that is taken from a document.
#[derive(Clone, Debug, Default)]
pub struct FieldPath {
    /// The keys that lead to it. Empty unless the text spells them out.
    pub path: Vec<String>,
    /// Whether it is used as a number.
    pub numeric: bool,
}

/// Functions that sum rows up. Those that only nest them, such as `json_agg`, fetch an object instead.
pub const AGGREGATES: &str = "count sum avg min max median stddev stddev_pop stddev_samp variance var_pop \
    var_samp corr listagg string_agg bool_and bool_or every percentile_cont percentile_disc approx_count_distinct";

/// A column of one mention of a table: a position in [`Usage::occurrences`], and the column.
pub type Place = (usize, ColumnId);

/// What the text of a statement says.
#[derive(Default)]
pub struct Usage {
    /// One entry for each mention of a known table.
    pub occurrences: Vec<TableUse>,
    /// Columns of two mentions that must be equal.
    pub equalities: Vec<(Place, Place)>,
    pub unknown: Vec<String>,
    pub ctes: Vec<String>,
    pub join_count: u64,
    pub outputs: usize,
    pub has_views: bool,
    pub aggregates: bool,
    pub writes: bool,
}

/// What a statement does to one table. Lists of columns are sorted once it has been read.
#[derive(Debug, Default, Clone)]
pub struct TableUse {
    /// Its place in the catalog.
    pub table: usize,
    /// The columns that it reads anywhere.
    pub read: Vec<ColumnId>,
    /// The columns that it returns as they are.
    pub returned: Vec<ColumnId>,
    /// The columns that it compares for equality with a given value.
    pub looked_up: Vec<ColumnId>,
    /// The columns that it treats as JSON.
    pub as_json: Vec<ColumnId>,
    /// The fields that it takes from documents. A path is empty where a parameter hides it.
    pub fields: Vec<(ColumnId, FieldPath)>,
    /// How many of those its conditions test.
    pub field_tests: usize,
    pub updated: Vec<ColumnWrite>,
    pub inserts: bool,
    pub deletes: bool,
    /// Whether it returns every column, by a star or by name.
    pub whole_row: bool,
    /// Whether it picks rows of this table and returns their children with them. That is for the caller to say.
    pub with_children: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct ColumnWrite {
    pub column: ColumnId,
    /// How many places in the old value it edits; none when it replaces the value.
    pub edits: usize,
}

impl TableUse {
    pub fn updates(&self) -> bool {
        !self.updated.is_empty()
    }

    pub fn write_of(&self, column: ColumnId) -> Option<ColumnWrite> {
        self.updated.iter().find(|write| write.column == column).copied()
    }

    pub fn updates_any(&self, columns: &[ColumnId]) -> bool {
        self.updated.iter().any(|write| columns.contains(&write.column))
    }

    pub fn changes_rows(&self) -> bool {
        self.inserts || self.deletes || self.updates()
    }
}

/// Makes one use of each table, however often the statement names it.
pub fn merge(mut occurrences: Vec<TableUse>, catalog: &Catalog) -> Vec<TableUse> {
    occurrences.sort_by_key(|used| used.table);
    occurrences.dedup_by(|again, first| {
        let same = again.table == first.table;
        if same {
            first.read.append(&mut again.read);
            first.returned.append(&mut again.returned);
            first.looked_up.append(&mut again.looked_up);
            first.as_json.append(&mut again.as_json);
            first.fields.append(&mut again.fields);
            first.updated.append(&mut again.updated);
            first.field_tests += again.field_tests;
            first.inserts |= again.inserts;
            first.deletes |= again.deletes;
        }
        same
    });
    for used in &mut occurrences {
        for columns in [&mut used.read, &mut used.returned, &mut used.looked_up, &mut used.as_json] {
            sort_unique(columns);
        }
        used.updated.sort_by_key(|write| write.column);
        used.updated.dedup_by_key(|write| write.column);
        used.whole_row = used.returned.len() == catalog.tables[used.table].columns.len();
    }
    occurrences.shrink_to_fit();
    occurrences
}

pub fn sort_unique<T: Ord>(items: &mut Vec<T>) {
    items.sort_unstable();
    items.dedup();
    items.shrink_to_fit();
}
