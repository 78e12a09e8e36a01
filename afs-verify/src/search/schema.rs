//! The tables that rows are generated for.

use std::collections::BTreeSet;
use std::ops::Range;

use afs_core::{Catalog, Column, ForeignKey, ResultColumn, Table, TableKind, TableName};

/// A column that takes generated values, or a parameter.
pub(super) struct Field {
    pub table: usize,
    pub column: Column,
}

/// A foreign key, by positions within the rows.
pub(super) struct Reference {
    pub columns: Vec<usize>,
    pub parent: usize,
    pub parent_columns: Vec<usize>,
}

pub(super) struct Stored {
    pub table: Table,
    pub fields: Range<usize>,
    /// Unique keys, by positions within the rows.
    pub keys: Vec<Vec<usize>>,
    pub references: Vec<Reference>,
}

impl Stored {
    /// Whether it has a key that only the server can judge: partial, on an expression, or an exclusion.
    pub fn has_unknown_key(&self) -> bool {
        let known = |name: &str| self.table.unique_keys.iter().any(|key| key.name == name);
        self.keys.len() < self.table.unique_keys.len()
            || self
                .table
                .indexes
                .iter()
                .any(|index| (index.unique || index.method == "gist") && !known(&index.name))
    }
}

/// Tables with their parents first. The last is not real: its one row holds the parameters.
pub(super) struct Schema {
    pub tables: Vec<Stored>,
    pub fields: Vec<Field>,
    /// Whether foreign keys lead in a circle through several tables.
    pub cyclic: bool,
}

impl Schema {
    /// Takes the tables behind `relations`, and those that their foreign keys lead to.
    pub fn new(catalog: &Catalog, relations: &[TableName], parameters: &[ResultColumn]) -> Self {
        let mut order = Vec::new();
        let mut seen = BTreeSet::new();
        let named = Vec::from_iter(relations.iter().filter_map(|name| catalog.table(name)));
        let read = BTreeSet::from_iter(named.iter().map(|table| &catalog.root(table).name));
        for table in named {
            parents_first(catalog, table, &read, &mut seen, &mut order);
        }
        let mut arguments = Table::default();
        arguments.columns = parameters.iter().map(parameter).collect();

        let mut schema = Self { tables: Vec::new(), fields: Vec::new(), cyclic: false };
        for table in order.into_iter().chain([&arguments]) {
            let start = schema.fields.len();
            let has_parent = |key: &&ForeignKey| {
                catalog.table(&key.references).is_none_or(|it| seen.contains(&catalog.root(it).name))
            };
            let unfollowed = table.foreign_keys.iter().filter(|key| !has_parent(key));
            let empty = Vec::from_iter(unfollowed.filter_map(|key| optional_column(table, key)));
            let columns = table
                .columns
                .iter()
                .filter(|column| column.generated.is_none() && !empty.contains(&&column.name));
            schema
                .fields
                .extend(columns.map(|column| Field { table: schema.tables.len(), column: column.clone() }));
            let fields = start..schema.fields.len();
            schema.tables.push(Stored {
                table: table.clone(),
                fields,
                keys: Vec::new(),
                references: Vec::new(),
            });
        }
        for at in 0..schema.parameters() {
            let table = &schema.tables[at].table;
            let keys =
                table.unique_keys.iter().filter_map(|key| schema.positions(at, &key.columns)).collect();
            let references = table.foreign_keys.iter().filter_map(|key| {
                let parent = schema.position(&catalog.root(catalog.table(&key.references)?).name)?;
                let parent_columns = schema.positions(parent, &key.referenced_columns)?;
                Some(Reference { columns: schema.positions(at, &key.columns)?, parent, parent_columns })
            });
            let references: Vec<_> = references.collect();
            schema.cyclic |= references.iter().any(|reference| reference.parent > at);
            (schema.tables[at].keys, schema.tables[at].references) = (keys, references);
        }
        schema
    }

    /// The table that holds the parameters, which is also the number of real tables.
    pub fn parameters(&self) -> usize {
        self.tables.len() - 1
    }

    pub fn position(&self, name: &TableName) -> Option<usize> {
        self.tables.iter().position(|stored| stored.table.name == *name)
    }

    pub fn field(&self, table: usize, name: &str) -> Option<usize> {
        self.tables[table].fields.clone().find(|&field| self.fields[field].column.name == name)
    }

    /// Where a field is within its table's rows.
    pub fn offset(&self, field: usize) -> usize {
        field - self.tables[self.fields[field].table].fields.start
    }

    fn positions(&self, table: usize, names: &[String]) -> Option<Vec<usize>> {
        names.iter().map(|name| Some(self.offset(self.field(table, name)?))).collect()
    }

    pub fn is_in_key(&self, field: usize) -> bool {
        self.tables[self.fields[field].table].keys.iter().any(|key| key.contains(&self.offset(field)))
    }

    /// The pairs of fields that foreign keys tie together.
    pub fn references(&self) -> impl Iterator<Item = (usize, usize)> {
        self.tables.iter().flat_map(move |stored| {
            stored.references.iter().flat_map(move |reference| {
                let parent = self.tables[reference.parent].fields.start;
                let pairs = reference.columns.iter().zip(&reference.parent_columns);
                pairs.map(move |(own, theirs)| (stored.fields.start + own, parent + theirs))
            })
        })
    }
}

/// A column of a foreign key that can be left NULL, so that a row needs no parent.
fn optional_column<'a>(table: &Table, key: &'a ForeignKey) -> Option<&'a String> {
    let is_optional = |name: &&String| {
        table
            .column(name)
            .is_some_and(|it| !it.not_null && it.default.is_none() && it.domain_checks.is_empty())
            && !table.checks.values().any(|check| check.contains(*name))
    };
    key.columns.iter().find(is_optional).filter(|_| table.triggers.is_empty() && table.partitioning.is_none())
}

/// Of a table that no statement reads, only the parents that it cannot do without. The rest lead through most of a schema.
fn parents_first<'a>(
    catalog: &'a Catalog,
    table: &'a Table,
    read: &BTreeSet<&TableName>,
    seen: &mut BTreeSet<&'a TableName>,
    order: &mut Vec<&'a Table>,
) {
    let table = catalog.root(table);
    if !seen.insert(&table.name) {
        return;
    }
    let keys = table
        .foreign_keys
        .iter()
        .filter(|key| read.contains(&table.name) || optional_column(table, key).is_none());
    let needed = table.reads.iter().chain(keys.map(|key| &key.references));
    for other in needed.filter_map(|name| catalog.table(name)) {
        parents_first(catalog, other, read, seen, order);
    }
    if matches!(table.kind, TableKind::Table | TableKind::Partitioned) {
        order.push(table);
    }
}

fn parameter(described: &ResultColumn) -> Column {
    let mut column = Column::default();
    column.name.clone_from(&described.name);
    // With no length, `character` would mean a single one.
    column.type_name =
        described.type_name.clone().replace("character varying", "varchar").replace("character", "bpchar");
    column.base_type.clone_from(&column.type_name);
    column.category = described.category;
    column
}

/// Sets that grow by joining.
pub(super) struct Classes(Vec<usize>);

impl Classes {
    pub fn new(size: usize) -> Self {
        Self((0..size).collect())
    }

    /// The smallest member of this one's set.
    pub fn root(&self, mut member: usize) -> usize {
        while self.0[member] != member {
            member = self.0[member];
        }
        member
    }

    pub fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b)] = a.min(b);
    }
}
