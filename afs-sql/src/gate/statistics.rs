//! `ANALYZE`, statistics targets and extended statistics.

use afs_core::{Change, Error, ExtendedStatistics, Table, TableKind, TableName, quote_ident};

use super::index::operand;
use super::{Gate, Listed, Read, check_name, require};
use crate::cursor::Cursor;
use crate::names::{digest, free_name};

impl Gate<'_> {
    pub(super) fn analyze(&mut self, mut words: Cursor) -> Read {
        words.group();
        words.eat("verbose");
        let tables = if words.is_done() {
            let sampled = |table: &&Table| table.kind != TableKind::View && table.partition_of.is_none();
            self.catalog.relations().filter(sampled).map(|table| table.name.clone()).collect()
        } else {
            let table = |mut item: Cursor| {
                let name = item.qualified().listed()?;
                item.group();
                require(item.is_done())?;
                Ok(self.relation(&name)?)
            };
            words.items().map(table).collect::<Read<Vec<_>>>()?
        };
        tables.into_iter().for_each(|table| self.add(Change::Analyze { table }));
        Ok(())
    }

    pub(super) fn extended_statistics(&mut self, mut words: Cursor) -> Read {
        words.eat("if not exists");
        let mut head = words.until(&["on"]);
        require(words.eat("on"))?;
        let (name, kinds) = (head.qualified(), head.group());
        let on = words.until(&["from"]);
        require(head.is_done() && words.eat("from"))?;
        self.check_inert(on)?;
        let mut statistics = ExtendedStatistics::default();
        statistics.table = self.relation(&words.qualified().listed()?)?;
        statistics.kinds = kinds.map_or(Some(Vec::new()), Cursor::names).listed()?;
        let known = |kind: &String| ["ndistinct", "dependencies", "mcv"].contains(&kind.as_str());
        require(words.is_done() && statistics.kinds.iter().all(known))?;
        let subject = |mut item: Cursor| {
            let expression = operand(&mut item).filter(|_| item.is_done())?;
            Some(match expression.0 {
                [column] => quote_ident(&column.name()?),
                _ => format!("({})", self.qualified(&expression.text(), false)),
            })
        };
        statistics.on = on.items().map(subject).collect::<Option<_>>().listed()?;
        statistics.name = match name {
            Some(name) if name.schema.is_empty() => TableName::new(&statistics.table.schema, name.name),
            Some(name) => name,
            None => {
                let columns = on.names().map_or_else(|| digest(&on.text()), |names| names.join("_"));
                free_name(self.catalog, &statistics.table, &format!("{columns}_stat"))
            }
        };
        check_name(&statistics.name.name)?;
        self.add(Change::ExtendedStatistics(statistics));
        Ok(())
    }

    /// What follows `ALTER COLUMN .. SET STATISTICS`.
    pub(super) fn statistics_target(&mut self, table: &Table, column: String, words: Cursor) -> Read {
        let target = words.text().parse().ok().filter(|target| (-1..=10_000).contains(target)).listed()?;
        let previous = table
            .column(&column)
            .ok_or_else(|| Error::refused(format!("{} has no column {}", table.name, quote_ident(&column))))?
            .statistics_target;
        self.add(Change::StatisticsTarget { table: table.name.clone(), column, target, previous });
        Ok(())
    }

    /// Samples each table once, after the other changes, and wherever a change does nothing until then.
    pub(super) fn analyze_last(&mut self) {
        let sampled = self.changes.iter().filter(|change| {
            !matches!(
                change,
                Change::Index(_)
                    | Change::Policies { .. }
                    | Change::Vacuum { .. }
                    | Change::Autovacuum { .. }
                    | Change::Compression { .. }
            )
        });
        let mut tables: Vec<_> = sampled.filter_map(Change::table).cloned().collect();
        // ANALYZE goes on to partitions and chunks by itself, but not to plain heirs.
        let heirs = tables.iter().flat_map(|table| self.catalog.heirs(table));
        let heirs = heirs.filter(|heir| heir.kind != TableKind::Foreign).map(|heir| heir.name.clone());
        tables.extend(heirs.collect::<Vec<_>>());
        self.changes.retain(|change| !matches!(change, Change::Analyze { .. }));
        tables.into_iter().for_each(|table| self.add(Change::Analyze { table }));
    }
}
