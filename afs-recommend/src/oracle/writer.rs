//! Picks the objects that make up each change, and names them.

use afs_core::TableName;

use super::parts::{Child, Copied, Document, Mirror, Value, View, Writes};
use super::{Oracle, Script, copies, list};
use crate::advice::Written;
use crate::advisor::Advisor;
use crate::change::{Change, ChangeType};
use crate::input::Field;
use crate::schema::{ColumnId, TableInfo};
use crate::workload::{JoinKey, sort_unique};

/// The error says what the input must give before any SQL can be written.
pub(crate) fn write(advisor: &Advisor<'_>, change: &Change) -> Result<Written, String> {
    let mut writer = Writer { advisor, change, written: Written::default() };
    let script = writer.script()?;
    let moves_data = matches!(
        change.kind,
        ChangeType::SeparateLobTable
            | ChangeType::ConvertToJson
            | ChangeType::HybridJsonColumn
            | ChangeType::HotColdDualityView
    );
    Ok(Written {
        setup: Oracle.render(&script.setup),
        undo: Oracle.render(&script.undo),
        cutover: moves_data.then(|| Oracle.render(&script.cutover)),
        ..writer.written
    })
}

struct Writer<'s> {
    advisor: &'s Advisor<'s>,
    change: &'s Change,
    written: Written,
}

impl<'s> Writer<'s> {
    fn script(&mut self) -> Result<Script, String> {
        use ChangeType::*;
        let change = self.change;
        let (table, columns) = (&self.advisor.tables.list[change.table], change.columns.as_slice());
        let first_column = || table.columns[columns[0]].name.as_str();
        match change.kind {
            CreateIndex => {
                Ok(Oracle.index(table, &self.new_object(table, Some(first_column()), "idx"), columns))
            }
            RewriteQuery => Err("A rewrite is written for PostgreSQL alone.".to_owned()),
            CompressLob => Ok(Oracle.compress(table, columns[0])),
            SplitDocument => {
                let view = self.new_object(table, Some(first_column()), "merged");
                let edits = self.new_column(&[table], &[first_column(), "EDITS"], &[]);
                let (script, example) = Oracle.split(table, columns[0], &edits, &view);
                self.written.example = Some(example);
                Ok(script)
            }
            SeparateLobTable => {
                let name = self.new_object(table, Some(first_column()), "store");
                Ok(copies::mirror(&Mirror::of(table, name, self.key(table)?, columns)))
            }
            DenormalizeColumns | MaterializedView | CacheDimension => self.join(table),
            PromoteFields => {
                let fields = self.field_columns(table)?;
                self.written.made = list(fields.iter().map(|(name, _)| Oracle.ident(name)), ", ");
                Ok(Oracle.promote(table, columns[0], &fields))
            }
            Normalize => {
                let mut mirror = Mirror::of(
                    table,
                    self.new_object(table, Some(first_column()), "fields"),
                    self.key(table)?,
                    &[],
                );
                let fields = self.field_columns(table)?.into_iter();
                mirror.values.extend(fields.map(|(name, field)| (name, Value::Field(columns[0], field))));
                Ok(copies::mirror(&mirror))
            }
            HybridJsonColumn => {
                let key = self.key(table)?;
                let core: Vec<_> = (0..table.columns.len()).filter(|id| !columns.contains(id)).collect();
                let mut mirror = Mirror::of(table, self.new_object(table, None, "hybrid"), key, &core);
                let name = self.new_column(&[table], &["OPTIONAL", "FIELDS"], &[]);
                mirror.values.push((name, Value::Optional(columns)));
                Ok(copies::mirror(&mirror))
            }
            ConvertToJson => {
                self.key(table)?;
                Ok(copies::collection(table, &self.new_object(table, None, "collection")))
            }
            DualityView | PartialDualityView | ReadOnlyDualityView => self.view(table),
            HotColdDualityView => {
                let view = self.view(table)?;
                let everything: Vec<_> = (0..table.columns.len()).collect();
                let mut cold =
                    Mirror::of(table, self.new_object(table, None, "cold"), &table.row_key, &everything);
                cold.only_old_by = Some(columns[0]);
                Ok(view.then(copies::mirror(&cold)))
            }
        }
    }

    fn join(&mut self, fact: &'s TableInfo<'s>) -> Result<Script, String> {
        let change = self.change;
        let dimension = change.owner(&self.advisor.tables);
        if change.kind == ChangeType::CacheDimension {
            self.written.made = Oracle.table(&dimension.name);
            return Ok(Oracle.pin(dimension));
        }
        let key = change.join.as_ref().filter(|key| !key.on.is_empty()).ok_or_else(|| {
            format!(
                "Give the columns that join {} to {}, in the statement's text or as foreign_keys.",
                fact.label, dimension.label
            )
        })?;
        let dimension_key = key.dimension_columns();
        if !dimension.is_unique_on(&dimension_key) {
            self.written.prerequisites.push(format!(
                "The input has no key on the join's columns in {}, and a row can copy only one match. Unless there is one: \
                 ALTER TABLE {} ADD UNIQUE ({});",
                dimension.label,
                Oracle.table(&dimension.name),
                Oracle.columns(dimension, &dimension_key)
            ));
        }
        // Named after the referring column, so that two joins to one dimension do not clash.
        let referring = &fact.columns[key.on[0].0].name;
        let stem = referring.strip_suffix("_ID").unwrap_or(referring);
        let mut targets: Vec<String> = Vec::new();
        for source in change.columns.iter().map(|id| dimension.columns[*id].name.as_str()) {
            let parts = [stem, source, "COPY"];
            targets.push(self.new_column(
                &[fact, dimension],
                &parts[usize::from(source.starts_with(stem))..],
                &targets,
            ));
        }
        let copied = Copied {
            fact,
            dimension,
            on: &key.on,
            columns: change.columns.iter().copied().zip(targets).collect(),
        };
        if change.kind == ChangeType::MaterializedView {
            let name = self.new_object(fact, Some(&format!("{stem}_{}", dimension.name.name)), "joined");
            let stored = Mirror::of(fact, name, &[], &self.advisor.stored_join_columns(key));
            return Ok(Oracle.stored_join(&stored, &copied));
        }
        self.written.made = list(copied.columns.iter().map(|(_, target)| Oracle.ident(target)), ", ");
        if fact.has_index_on(&key.fact_columns()) != Some(true) {
            self.written.prerequisites.push(format!(
                "{} needs an index on ({}), or every change in {} scans it.",
                fact.label,
                Oracle.columns(fact, &key.fact_columns()),
                dimension.label
            ));
        }
        copies::denormalize(&copied)
    }

    fn view(&mut self, table: &'s TableInfo<'s>) -> Result<Script, String> {
        self.key(table)?;
        let (word, writes) = match self.change.kind {
            ChangeType::PartialDualityView => ("partial_dv", Writes::Updates),
            ChangeType::ReadOnlyDualityView => ("read_dv", Writes::None),
            ChangeType::HotColdDualityView => ("hot_dv", Writes::All),
            _ => ("dv", Writes::All),
        };
        let mut root = Document::whole(table);
        let mut children = Vec::new();
        if writes == Writes::Updates {
            root.columns.retain(|id| self.change.columns.contains(id) || table.row_key.contains(id));
        } else {
            let joins =
                self.advisor.statements.on(self.change.table).flat_map(|(statement, _)| &statement.joins);
            let nested =
                joins.filter(|join| join.fetches_children && join.key.dimension == self.change.table);
            let mut keys: Vec<_> = nested.map(|join| &join.key).collect();
            sort_unique(&mut keys);
            let mut fields = Vec::new();
            for key in keys {
                let child = &self.advisor.tables.list[key.fact];
                // Oracle nests only rows that it can identify.
                self.key(child)?;
                let field = self.new_column(&[table], &[&child.name.name], &fields);
                fields.push(field.clone());
                children.push(Child { field, rows: Document::whole(child), on: &key.on });
            }
        }
        let name = self.new_object(table, None, word);
        Ok(Oracle.view(&View { name, root, children, writes }))
    }

    /// The table's key, with a prerequisite where it is only a guess.
    fn key(&mut self, table: &'s TableInfo<'s>) -> Result<&'s [ColumnId], String> {
        let label = &table.label;
        if table.row_key.is_empty() {
            return Err(format!(
                "{label} needs a primary key, given in the input as primary_key; no column looks like one."
            ));
        }
        if table.declared_row_key().is_none() {
            self.written.prerequisites.push(format!(
                "The input gives {label} no primary key, so the SQL assumes {key}. Check that, and unless it is declared: \
                 ALTER TABLE {} ADD PRIMARY KEY ({key});",
                Oracle.table(&table.name),
                key = Oracle.columns(table, &table.row_key),
            ));
        }
        Ok(&table.row_key)
    }

    fn field_columns(&self, table: &TableInfo<'_>) -> Result<Vec<(String, &'s Field)>, String> {
        let document = &table.columns[self.change.columns[0]].name;
        if self.change.fields.is_empty() {
            return Err(format!(
                "No statement names a field of {}.{document}: list them in that column's `fields`.",
                table.label
            ));
        }
        let mut names = Vec::new();
        for field in &self.change.fields {
            let path: String =
                field.path.join("_").chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
            names.push(self.new_column(&[table], &[document, &path.to_uppercase()], &names));
        }
        Ok(names.into_iter().zip(&self.change.fields).collect())
    }

    /// A name beside the table that no table has, which is also noted as what the change makes.
    fn new_object(&mut self, table: &TableInfo<'_>, detail: Option<&str>, word: &str) -> TableName {
        let word = word.to_uppercase();
        let parts: Vec<_> =
            [Some(table.name.name.as_str()), detail, Some(&word)].into_iter().flatten().collect();
        let named = |name: &str| TableName::new(&table.name.schema, name);
        let name = named(&free(&parts, |name| self.advisor.tables.contains(&named(name))));
        if !self.written.made.is_empty() {
            self.written.made.push_str(" and ");
        }
        self.written.made.push_str(&Oracle.table(&name));
        name
    }

    /// A name that none of the tables has, so that no statement on them becomes ambiguous.
    fn new_column(&self, tables: &[&TableInfo<'_>], parts: &[&str], taken: &[String]) -> String {
        free(parts, |name| {
            taken.iter().any(|other| other == name) || tables.iter().any(|table| table.column(name).is_some())
        })
    }
}

fn free(parts: &[&str], is_taken: impl Fn(&str) -> bool) -> String {
    let first = if let [only] = parts { (*only).to_owned() } else { afs_sql::derived_name(parts) };
    let numbered = (2..).map(|n: usize| afs_sql::derived_name(&[&first, &n.to_string()]));
    std::iter::once(first.clone()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

impl Advisor<'_> {
    /// The fact's columns that a stored join keeps: the join's own, and those that its statements read.
    pub(crate) fn stored_join_columns(&self, key: &JoinKey) -> Vec<ColumnId> {
        let uses = self.statements.with_join(key).filter_map(|(statement, _)| statement.use_of(key.fact));
        let mut columns: Vec<_> =
            uses.flat_map(|used| used.read.iter().copied()).chain(key.fact_columns()).collect();
        sort_unique(&mut columns);
        columns
    }
}
