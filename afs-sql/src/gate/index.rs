//! `CREATE INDEX`, and the pieces in which an index on a partitioned table is built.

use afs_core::{
    Change, Error, Index, IndexKey, IndexPartition, IndexSpread, Result, Table, TableKind, TableName,
    quote_ident,
};

use super::{Gate, Listed, Read, check_name, require};
use crate::cursor::Cursor;
use crate::lexer::TokenKind;
use crate::names::{digest, free_name};
use crate::script::{PER_CHUNK, index_definition};

/// A partitioned index as a script spells it out.
#[derive(Default)]
pub(super) struct Pieces {
    /// Indexes made `ON ONLY` a partitioned table.
    empty: Vec<TableName>,
    /// Indexes that are to stay on a table that others inherit from.
    alone: Vec<TableName>,
    /// Each `ATTACH PARTITION`, as the whole and the part.
    attached: Vec<(TableName, TableName)>,
}

impl Gate<'_> {
    pub(super) fn index(&mut self, mut words: Cursor, unique: bool) -> Read {
        words.eat("concurrently");
        // Dropped, so that the undo can never remove an index that was there before.
        words.eat("if not exists");
        let name = words.until(&["on"]);
        require(words.eat("on"))?;
        let only = words.eat("only");
        let mut index = Index::default();
        index.table = self.relation(&words.qualified().listed()?)?;
        index.unique = unique;
        if unique && self.own_view(&index.table).is_none() {
            return Err(Error::refused(
                "CREATE UNIQUE INDEX is not allowed in a proposal: it would refuse rows",
            )
            .with_hint("leave out UNIQUE")
            .into());
        }
        index.method = if words.eat("using") { words.name().listed()? } else { "btree".to_owned() };
        self.check_inert(words)?;
        index.keys = words.group().listed()?.items().map(key).collect::<Option<_>>().listed()?;
        if words.eat("include") {
            index.include = words.group().and_then(Cursor::names).listed()?;
        }
        if words.eat("with") {
            index.parameters = words.group().listed()?.items().map(Cursor::text).collect();
            // It says how the index is built, which is for the script to choose.
            index.parameters.retain(|parameter| !parameter.to_lowercase().starts_with(PER_CHUNK));
        }
        if words.eat("where") {
            index.predicate = Some(words.until(&[]).unwrapped().text());
        }
        require(words.is_done())?;
        self.qualify_index(&mut index);
        index.name = match name.0 {
            [] => self.index_name(&index, &index.table),
            [name] => name.name().listed()?,
            _ => return require(false),
        };
        check_name(&index.name)?;
        match self.catalog.table(&index.table) {
            Some(table) if table.hypertable => {
                (index.partitions, index.spread) = (Some(Vec::new()), Some(IndexSpread::Hypertable));
            }
            Some(table) if table.kind == TableKind::Partitioned && only => {
                self.pieces.empty.push(full_name(&index))
            }
            Some(table) if table.kind == TableKind::Partitioned => {
                index.partitions = Some(self.partition_indexes(&index, table));
            }
            _ if only => self.pieces.alone.push(full_name(&index)),
            _ => {}
        }
        self.add(Change::Index(index));
        Ok(())
    }

    fn index_name(&self, index: &Index, table: &TableName) -> String {
        let words = index.keys.iter().map(|key| key.column.clone().unwrap_or_else(|| "expr".to_owned()));
        let mut words: Vec<_> = words.collect();
        let definition = index_definition(index);
        // Indexes on the same columns must not share a name.
        if definition != format!("({})", crate::script::quoted_list(&words)) {
            words.push(digest(&definition));
        }
        free_name(self.catalog, table, &format!("{}_idx", words.join("_"))).name
    }

    fn partition_indexes(&self, index: &Index, table: &Table) -> Vec<IndexPartition> {
        let part = |partition: &Table| {
            let below =
                (partition.kind == TableKind::Partitioned).then(|| self.partition_indexes(index, partition));
            index_partition(&partition.name, self.index_name(index, &partition.name), below)
        };
        self.indexable_partitions(&table.name).into_iter().map(part).collect()
    }

    fn indexable_partitions(&self, table: &TableName) -> Vec<&Table> {
        let tables = self.catalog.relations().filter(|part| part.partition_of.as_ref() == Some(table));
        tables.filter(|part| part.kind != TableKind::Foreign).collect()
    }

    pub(super) fn attach(&mut self, mut words: Cursor) -> Read {
        let whole = self.own_index(&words.qualified().listed()?).listed()?;
        require(words.eat("attach partition"))?;
        let part = self.own_index(&words.qualified().listed()?).listed()?;
        require(words.is_done() && self.pieces.empty.contains(&full_name(whole)))?;
        require(index_definition(whole) == index_definition(part))?;
        self.pieces.attached.push((full_name(whole), full_name(part)));
        Ok(())
    }

    fn own_index(&self, name: &TableName) -> Option<&Index> {
        self.changes.iter().find_map(|change| match change {
            Change::Index(index) if index.name == name.name => {
                Some(index).filter(|_| name.schema.is_empty() || name.schema == index.table.schema)
            }
            _ => None,
        })
    }

    /// Folds the pieces of each partitioned index into one change.
    pub(super) fn join_partitions(&mut self) -> Result<()> {
        let mut changes = Vec::new();
        for mut change in self.changes.iter().cloned() {
            if let Change::Index(index) = &mut change {
                let name = full_name(index);
                if self.pieces.attached.iter().any(|(_, part)| *part == name) {
                    continue;
                }
                index.partitions = self.attached_to(index)?;
            }
            changes.push(change);
        }
        self.changes = changes;
        self.join_heirs();
        Ok(())
    }

    /// An index does not spread by plain inheritance, so one on a parent becomes one on each table of its tree that
    /// lacks it. Those that the script spells out are folded in, and keep their names.
    fn join_heirs(&mut self) {
        let mut at = 0;
        while let Some(change) = self.changes.get(at) {
            at += 1;
            let Change::Index(index) = change.clone() else { continue };
            let Some(parent) = self.catalog.table(&index.table).filter(|table| table.has_heirs) else {
                continue;
            };
            if parent.hypertable || self.pieces.alone.contains(&full_name(&index)) {
                continue;
            }
            let definition = index_definition(&index);
            let is_same = |other: &Index| index_definition(other) == definition;
            let mut parts = Vec::new();
            for table in std::iter::once(parent).chain(self.catalog.heirs(&parent.name)) {
                let is_part = |change: &Change| matches!(change, Change::Index(part) if part.table == table.name && part.spread.is_none() && is_same(part));
                let given = self.changes.iter().position(is_part).filter(|_| table.name != parent.name);
                let name = match given.map(|given| (given, self.changes.remove(given))) {
                    Some((given, Change::Index(part))) => {
                        at -= usize::from(given < at);
                        part.name
                    }
                    _ if table.kind == TableKind::Foreign || table.indexes.iter().any(is_same) => continue,
                    _ if table.name == parent.name => index.name.clone(),
                    _ => self.index_name(&index, &table.name),
                };
                parts.push(index_partition(&table.name, name, None));
            }
            if let ([first, rest @ ..], Change::Index(whole)) = (&parts[..], &mut self.changes[at - 1]) {
                (whole.table, whole.name) = (first.table.clone(), first.name.clone());
                (whole.partitions, whole.spread) = (Some(rest.to_vec()), Some(IndexSpread::Inheritance));
            }
        }
    }

    fn attached_to(&self, whole: &Index) -> Result<Option<Vec<IndexPartition>>> {
        let name = full_name(whole);
        if !self.pieces.empty.contains(&name) {
            return Ok(whole.partitions.clone());
        }
        let attached = self.pieces.attached.iter().filter(|(to, _)| *to == name);
        let parts: Vec<_> = attached.filter_map(|(_, part)| self.own_index(part)).collect();
        let part_on = |partition: &Table| {
            let part = parts.iter().find(|part| part.table == partition.name).ok_or_else(|| {
                Error::refused(format!(
                    "the index {name} would stay invalid: it has no part on {}",
                    partition.name
                ))
                .with_hint("leave out ONLY, and every partition's index is built and attached")
            })?;
            Ok(index_partition(&part.table, part.name.clone(), self.attached_to(part)?))
        };
        self.indexable_partitions(&whole.table).into_iter().map(part_on).collect::<Result<_>>().map(Some)
    }
}

fn full_name(index: &Index) -> TableName {
    TableName::new(&index.table.schema, &index.name)
}

fn index_partition(
    table: &TableName,
    name: String,
    partitions: Option<Vec<IndexPartition>>,
) -> IndexPartition {
    let mut part = IndexPartition::default();
    (part.table, part.name, part.partitions) = (table.clone(), name, partitions);
    part
}

/// Takes a column, a call or an expression in parentheses, and gives it without the parentheses.
pub(super) fn operand<'t, 'a>(words: &mut Cursor<'t, 'a>) -> Option<Cursor<'t, 'a>> {
    let start = words.0;
    if words.group().is_none() {
        words.qualified()?;
        words.group();
    }
    Some(Cursor(&start[..start.len() - words.0.len()]).unwrapped()).filter(|operand| !operand.is_done())
}

fn key(mut words: Cursor) -> Option<IndexKey> {
    let mut key = IndexKey::default();
    let expression = operand(&mut words)?;
    key.column = expression.names().and_then(|mut names| names.pop().filter(|_| names.is_empty()));
    key.expression = key.column.as_deref().map_or_else(|| expression.text(), quote_ident);
    if words.eat("collate") {
        key.collation = Some(words.qualified()?.to_string());
    }
    let mut class = words.until(&["asc", "desc", "nulls"]);
    if !class.is_done() {
        key.operator_class = Some(class.text());
        class.qualified()?;
        let options = class.group().map_or(&[][..], |options| options.0);
        (class.is_done() && options.iter().all(|token| token.kind != TokenKind::String)).then_some(())?;
    }
    key.descending = !words.eat("asc") && words.eat("desc");
    key.nulls_first = words.eat("nulls first") || !words.eat("nulls last") && key.descending;
    words.is_done().then_some(key)
}
