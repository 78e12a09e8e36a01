//! The input's tables, indexed so that any name resolves in constant time.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use afs_core::{Catalog, Engine, Error, Result, TableName};

use crate::input::{Column, Input, Table};
use crate::number::total;
use crate::report::{Skipped, SkippedKind};
use crate::types::Family;

/// The size taken for a value when neither it nor its row has one.
const UNSIZED_VALUE_BYTES: f64 = 32.0;

/// A position in [`Tables::list`].
pub(crate) type TableId = usize;
/// A position in [`TableInfo::columns`].
pub(crate) type ColumnId = usize;

pub(crate) struct Tables<'a> {
    pub(crate) engine: Engine,
    pub(crate) list: Vec<TableInfo<'a>>,
    by_name: HashMap<String, Vec<TableId>>,
    by_full_name: HashMap<TableName, TableId>,
    by_label: HashMap<String, TableId>,
    /// Its tables are in the order of `list`, and the views follow.
    pub(crate) catalog: Catalog,
}

pub(crate) struct TableInfo<'a> {
    pub(crate) input: &'a Table,
    /// Its name as the engine stores it.
    pub(crate) name: TableName,
    /// Its name in results: with the schema only where another table has the same name.
    pub(crate) label: String,
    pub(crate) columns: Vec<ColumnInfo<'a>>,
    by_column: HashMap<String, ColumnId>,
    /// Every declared key, the primary one first.
    pub(crate) keys: Vec<Vec<ColumnId>>,
    /// What identifies a row: a declared key without nulls, or else a guess from the columns' names.
    pub(crate) row_key: Vec<ColumnId>,
    pub(crate) references: Vec<Reference>,
    /// Whether any foreign key points at it.
    pub(crate) referenced: bool,
    pub(crate) rows: f64,
    pub(crate) row_bytes: f64,
}

pub(crate) struct ColumnInfo<'a> {
    pub(crate) input: &'a Column,
    /// Its name as the engine stores it.
    pub(crate) name: String,
    pub(crate) family: Family,
    /// Its given size, or else an estimate.
    pub(crate) bytes: f64,
}

pub(crate) struct Reference {
    pub(crate) table: TableId,
    /// Pairs of the referring and the referred column, sorted.
    pub(crate) on: Vec<(ColumnId, ColumnId)>,
}

/// An unquoted name as the engine stores it.
fn fold(engine: Engine, name: &str) -> Cow<'_, str> {
    match engine {
        Engine::Oracle if name.chars().any(char::is_lowercase) => name.to_uppercase().into(),
        Engine::PostgreSql if name.bytes().any(|b| b.is_ascii_uppercase()) => {
            name.to_ascii_lowercase().into()
        }
        _ => name.into(),
    }
}

/// Tells names that were typed as in unquoted SQL from names that are stored in the other case.
struct Spelling<'a> {
    engine: Engine,
    quoted: HashSet<&'a str>,
}

impl Spelling<'_> {
    /// The folded name, if `name` differs from it and the workload never quotes it. Mixed case on
    /// PostgreSQL is left alone: ORMs really make such names.
    fn folded(&self, name: &str) -> Option<String> {
        let plain = name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '$' | '#'));
        let typed = plain && (self.engine == Engine::Oracle || !name.chars().any(char::is_lowercase));
        match fold(self.engine, name) {
            Cow::Owned(folded) if typed && !self.quoted.contains(name) => Some(folded),
            _ => None,
        }
    }
}

impl<'a> Tables<'a> {
    pub(crate) fn new(input: &'a Input, engine: Engine, skipped: &mut Vec<Skipped>) -> Result<Self> {
        let texts = input.workload.queries.iter().map(|query| query.sql_text.as_str());
        let spelling = Spelling { engine, quoted: texts.flat_map(|text| text.split('"').skip(1)).collect() };
        let given: HashSet<&str> = input.schema.tables.iter().map(|table| table.name.as_str()).collect();
        let mut tables = Self {
            engine,
            list: Vec::new(),
            by_name: HashMap::new(),
            by_full_name: HashMap::new(),
            by_label: HashMap::new(),
            catalog: Catalog::default(),
        };
        (tables.catalog.engine, tables.catalog.search_path) = (engine, input.search_path.clone());
        for (position, table) in input.schema.tables.iter().enumerate() {
            let typed = spelling.folded(&table.name).is_some_and(|folded| !given.contains(folded.as_str()));
            let stored =
                |name: &str| typed.then(|| spelling.folded(name)).flatten().unwrap_or_else(|| name.into());
            let info = TableInfo::new(table, engine, stored)
                .map_err(|fault| Error::input(format!("schema.tables[{position}].{fault}")))?;
            if tables.by_full_name.contains_key(&info.name) {
                skipped.push(Skipped::new(
                    SkippedKind::Table,
                    &table.name,
                    "listed twice; the first is used",
                ));
                continue;
            }
            tables.by_full_name.insert(info.name.clone(), tables.list.len());
            tables.by_name.entry(info.name.name.clone()).or_default().push(tables.list.len());
            tables.list.push(info);
        }
        for (id, table) in tables.list.iter_mut().enumerate() {
            if let (Some(schema), [_, _, ..]) = (&table.input.schema, &tables.by_name[&table.name.name][..]) {
                table.label = format!("{schema}.{}", table.input.name);
            }
            tables.by_label.insert(table.label.clone(), id);
            if let Some(reason) = table.unusable() {
                skipped.push(Skipped::new(SkippedKind::Table, &table.label, reason));
            }
        }
        for id in 0..tables.list.len() {
            tables.link(id, skipped);
        }
        tables.catalog.tables =
            tables.list.iter().map(|table| crate::catalog::table(table, &tables).into()).collect();
        for view in &input.schema.views {
            let name = TableName::new(view.schema.as_deref().unwrap_or_default(), &view.name);
            tables.by_full_name.entry(name.clone()).or_insert(tables.catalog.tables.len());
            tables.by_name.entry(view.name.clone()).or_default().push(tables.catalog.tables.len());
            tables.catalog.tables.push(crate::catalog::view(name, &view.definition).into());
        }
        Ok(tables)
    }

    fn link(&mut self, id: TableId, skipped: &mut Vec<Skipped>) {
        for key in &self.list[id].input.foreign_keys {
            let table = &self.list[id];
            let in_schema = |schema: &String| self.find(Some(schema), &key.referenced_table);
            let parent = key.referenced_schema.as_ref().or(table.input.schema.as_ref()).and_then(in_schema);
            let reference = parent.or_else(|| self.named(&key.referenced_table)).and_then(|parent| {
                let own = table.columns_named(&key.columns)?;
                let theirs = self.list[parent].columns_named(&key.referenced_columns)?;
                let matched = !own.is_empty() && own.len() == theirs.len();
                let mut on: Vec<_> = own.into_iter().zip(theirs).collect();
                on.sort_unstable();
                matched.then_some(Reference { table: parent, on })
            });
            if let Some(reference) = reference {
                self.list[reference.table].referenced = true;
                self.list[id].references.push(reference);
            } else {
                let reason =
                    format!("its table {} or one of its columns is not in the schema", key.referenced_table);
                skipped.push(Skipped::new(SkippedKind::ForeignKey, &table.label, reason));
            }
        }
    }

    /// The place in the catalog of the table or view that SQL means by these stored names.
    fn place(&self, schema: Option<&str>, name: &str) -> Option<usize> {
        let within = |schema: &str| self.by_full_name.get(&TableName::new(schema, name)).copied();
        match (schema, &self.by_name.get(name)?[..]) {
            (Some(schema), _) => within(schema).or_else(|| within("")),
            (None, [only]) => Some(*only),
            (None, _) => self.catalog.search_path.iter().find_map(|schema| within(schema)),
        }
    }

    pub(crate) fn find(&self, schema: Option<&str>, name: &str) -> Option<TableId> {
        self.place(schema, name).filter(|at| *at < self.list.len())
    }

    /// The same for a name whose schema is empty where none is written.
    pub(crate) fn relation(&self, name: &TableName) -> Option<usize> {
        let exact = self.by_full_name.get(name).copied();
        exact.or_else(|| self.place(Some(&*name.schema).filter(|it| !it.is_empty()), &name.name))
    }

    /// Whether a bare name needs a schema or a search path to pick one table.
    pub(crate) fn is_ambiguous(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|tables| tables.len() > 1)
    }

    /// The table that the input or a pattern means by `TABLE` or `SCHEMA.TABLE`, stored or as in SQL.
    pub(crate) fn named(&self, text: &str) -> Option<TableId> {
        let exact = |text: &str| {
            let qualified = || text.split_once('.').and_then(|(schema, name)| self.find(Some(schema), name));
            self.find(None, text).or_else(qualified)
        };
        let label = self.by_label.get(text).copied();
        label
            .or_else(|| exact(text))
            .or_else(|| exact(&fold(self.engine, text)))
            .or_else(|| exact(&text.replace('"', "")))
    }

    /// The column that a pattern means by `TABLE.COLUMN`. Either name may hold dots.
    pub(crate) fn column_named(&self, text: &str) -> Option<(TableId, ColumnId)> {
        text.rmatch_indices('.').find_map(|(dot, _)| {
            let table = self.named(&text[..dot])?;
            Some((table, self.list[table].column_named(&text[dot + 1..])?))
        })
    }

    pub(crate) fn is_oracle(&self) -> bool {
        self.engine == Engine::Oracle
    }

    pub(crate) fn contains(&self, name: &TableName) -> bool {
        self.by_full_name.contains_key(name)
    }
}

impl<'a> TableInfo<'a> {
    /// The error is the end of a JSON path, with its fault.
    fn new(input: &'a Table, engine: Engine, stored: impl Fn(&str) -> String) -> Result<Self, String> {
        let oracle = engine == Engine::Oracle;
        check_name(&input.name, oracle).map_err(|fault| format!("name: {fault}"))?;
        let schema = input.schema.as_deref().unwrap_or_default();
        if !schema.is_empty() {
            check_name(schema, oracle).map_err(|fault| format!("schema: {fault}"))?;
        }
        let mut table = Self {
            input,
            name: TableName::new(stored(schema), stored(&input.name)),
            label: input.name.clone(),
            columns: Vec::with_capacity(input.columns.len()),
            by_column: HashMap::with_capacity(input.columns.len()),
            keys: Vec::new(),
            row_key: Vec::new(),
            references: Vec::new(),
            referenced: false,
            rows: input.num_rows.unwrap_or(0) as f64,
            row_bytes: 0.0,
        };
        for (id, column) in input.columns.iter().enumerate() {
            check_name(&column.name, oracle).map_err(|fault| format!("columns[{id}].name: {fault}"))?;
            let name = stored(&column.name);
            if table.by_column.insert(name.clone(), id).is_some() {
                return Err(format!("columns[{id}].name: {name:?} is listed twice"));
            }
            let family = Family::of(&column.data_type, oracle);
            table.columns.push(ColumnInfo { input: column, name, family, bytes: 0.0 });
        }
        let unique = input.unique_keys.iter().map(|key| ("unique_keys", key));
        for (field, key) in std::iter::once(("primary_key", &input.primary_key)).chain(unique) {
            let columns = table.columns_named(key);
            let columns =
                columns.ok_or_else(|| format!("{field}: {key:?} are not all columns of the table"))?;
            table.keys.extend(Some(columns).filter(|columns| !columns.is_empty()));
        }
        table.row_key =
            table.declared_row_key().cloned().unwrap_or_else(|| table.guess_key().into_iter().collect());
        table.estimate_sizes();
        Ok(table)
    }

    /// Columns of no known size share what the others leave of the row.
    fn estimate_sizes(&mut self) {
        let size = |column: &ColumnInfo<'_>| column.input.avg_size.or(column.family.width());
        let known = total(self.columns.iter().filter_map(size));
        let unknown = self.columns.iter().filter(|column| size(column).is_none()).count().max(1) as f64;
        let row = self.input.avg_row_len.filter(|bytes| *bytes > 0.0);
        let each = row.filter(|row| *row > known).map_or(UNSIZED_VALUE_BYTES, |row| (row - known) / unknown);
        for column in &mut self.columns {
            column.bytes = size(column).unwrap_or(each);
        }
        // Oracle's own row length leaves out values that are stored out of line.
        let columns = || total(self.columns.iter().map(|column| column.bytes));
        self.row_bytes = row.map_or_else(columns, |row| row.max(known));
    }

    pub(crate) fn declared_row_key(&self) -> Option<&Vec<ColumnId>> {
        let required =
            |key: &&Vec<ColumnId>| key.iter().all(|id| self.columns[*id].input.nullable == Some(false));
        if self.input.primary_key.is_empty() { self.keys.iter().find(required) } else { self.keys.first() }
    }

    /// `ID`, else `ITEM_ID` in `ORDER_ITEMS`, else a first column that ends in `_ID`.
    fn guess_key(&self) -> Option<ColumnId> {
        let table = self.name.name.to_lowercase();
        let noun = table.rsplit('_').next().unwrap_or_default();
        let ranked = self.columns.iter().enumerate().filter_map(|(id, column)| {
            let name = column.name.to_lowercase();
            let rank = match name.strip_suffix("_id") {
                _ if column.input.nullable == Some(true) => return None,
                _ if name == "id" => 0,
                Some(stem) if !stem.is_empty() && noun.starts_with(stem.trim_end_matches('y')) => 1,
                Some(_) if id == 0 => 2,
                _ => return None,
            };
            Some((rank, id))
        });
        ranked.min().map(|(_, id)| id)
    }

    /// Why no pattern is sought in it.
    pub(crate) fn unusable(&self) -> Option<&'static str> {
        match self.input.num_rows {
            None => Some("too little data: it has no row count; gather its statistics"),
            Some(0) => Some("too little data: it has zero rows"),
            _ if self.columns.is_empty() => Some("too little data: it has no columns"),
            _ => None,
        }
    }

    /// The column with exactly this stored name.
    pub(crate) fn column(&self, name: &str) -> Option<ColumnId> {
        self.by_column.get(name).copied()
    }

    /// The column that the input means by a name, which may be in another case or follow an alias.
    pub(crate) fn column_named(&self, name: &str) -> Option<ColumnId> {
        let any_case =
            |name: &str| self.column(&name.to_uppercase()).or_else(|| self.column(&name.to_lowercase()));
        self.column(name).or_else(|| any_case(name)).or_else(|| any_case(name.rsplit_once('.')?.1))
    }

    pub(crate) fn columns_named(&self, names: &[String]) -> Option<Vec<ColumnId>> {
        names.iter().map(|name| self.column_named(name)).collect()
    }

    /// The columns' names as the input spells them.
    pub(crate) fn names(&self, columns: impl IntoIterator<Item = ColumnId>) -> Vec<String> {
        columns.into_iter().map(|id| self.columns[id].input.name.clone()).collect()
    }

    /// The same as the engine stores them.
    pub(crate) fn stored(&self, columns: &[ColumnId]) -> Vec<String> {
        columns.iter().map(|id| self.columns[*id].name.clone()).collect()
    }

    /// Whether a declared key is among these columns.
    pub(crate) fn is_unique_on(&self, columns: &[ColumnId]) -> bool {
        self.keys.iter().any(|key| key.iter().all(|column| columns.contains(column)))
    }

    /// Whether an index starts with one of these columns; unknown where the input lists no indexes.
    pub(crate) fn has_index_on(&self, columns: &[ColumnId]) -> Option<bool> {
        let leading =
            self.input.index_columns.as_ref()?.iter().filter_map(|index| self.column_named(index.first()?));
        Some(leading.chain(self.keys.iter().map(|key| key[0])).any(|column| columns.contains(&column)))
    }

    pub(crate) fn bytes_of(&self, columns: impl IntoIterator<Item = ColumnId>) -> f64 {
        total(columns.into_iter().map(|id| self.columns[id].bytes))
    }
}

fn check_name(name: &str, oracle: bool) -> Result<(), &'static str> {
    if name.is_empty() || name.contains('\0') {
        Err("a name cannot be empty or hold a NUL")
    } else if oracle && name.contains(['\n', '\r']) {
        Err("a line break in a name would end the statement in SQL*Plus")
    } else {
        Ok(())
    }
}
