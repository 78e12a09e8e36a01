//! `VACUUM`, a table's autovacuum settings, and a column's number of distinct values and compression.

use afs_core::{Change, Error, Settings, Table, TableKind, quote_ident};

use super::{Gate, Listed, Read, require};
use crate::cursor::Cursor;

/// Those that say how soon autovacuum comes.
const PARAMETERS: &str = "autovacuum_vacuum_scale_factor autovacuum_vacuum_threshold autovacuum_analyze_threshold \
    autovacuum_vacuum_insert_scale_factor autovacuum_vacuum_insert_threshold autovacuum_analyze_scale_factor";

impl Gate<'_> {
    pub(super) fn vacuum(&mut self, mut words: Cursor) -> Read {
        let mut analyzes = words.eat("analyze");
        for mut option in words.group().into_iter().flat_map(Cursor::items) {
            analyzes |= option.eat("analyze");
            option.eat("truncate false");
            require(option.is_done())?;
        }
        for mut item in words.items() {
            let name = item.qualified().listed()?;
            require(item.is_done())?;
            let table = self.table(&name)?;
            require(!matches!(table.kind, TableKind::View | TableKind::Foreign))?;
            self.add(Change::Vacuum { table: table.name.clone() });
            if analyzes {
                self.add(Change::Analyze { table: table.name.clone() });
            }
        }
        Ok(())
    }

    /// One action of an `ALTER TABLE`, after its `SET`.
    pub(super) fn autovacuum(&mut self, table: &Table, mut words: Cursor) -> Read {
        let parameters = numbers(words.group().listed()?).listed()?;
        require(words.is_done() && parameters.keys().all(|name| PARAMETERS.split(' ').any(|it| it == name)))?;
        if let Some(name) = parameters.keys().find(|name| table.parameters.contains_key(*name)) {
            return Err(Error::refused(format!("{} sets {name} already", table.name)).into());
        }
        self.add(Change::Autovacuum { table: table.name.clone(), parameters });
        Ok(())
    }

    /// What follows `SET COMPRESSION`. It does not reach a table's partitions.
    pub(super) fn compression(&mut self, table: &Table, column: String, mut words: Cursor) -> Read {
        let method = words.name().filter(|name| ["lz4", "pglz"].contains(&&**name)).listed()?;
        require(words.is_done() && table.kind == TableKind::Table)?;
        let previous = table.column(&column).listed()?.compression.clone();
        if previous.as_ref() == Some(&method) {
            return Err(Error::refused(format!("{} has {method} already", quote_ident(&column))).into());
        }
        self.add(Change::Compression { table: table.name.clone(), column, method, previous });
        Ok(())
    }

    /// The options after `ALTER COLUMN .. SET`.
    pub(super) fn distinct_values(&mut self, table: &Table, column: String, options: Cursor) -> Read {
        let mut options = numbers(options).listed()?;
        let value = options.remove("n_distinct").filter(|_| options.is_empty()).listed()?;
        require(table.kind == TableKind::Table)?;
        if table.column(&column).listed()?.sets_distinct {
            return Err(Error::refused(format!("{} has an n_distinct already", quote_ident(&column))).into());
        }
        self.add(Change::DistinctValues { table: table.name.clone(), column, value });
        Ok(())
    }
}

/// A list of `name = number`.
fn numbers(list: Cursor) -> Option<Settings> {
    let is_number = |(_, value): &(String, String)| value.parse().is_ok_and(f64::is_finite);
    list.items().map(|item| item.setting().filter(is_number)).collect()
}
