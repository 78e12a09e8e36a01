//! The scripts that make no copy of rows.

use afs_core::TableName;

use super::parts::{Copied, Mirror, View};
use super::{Oracle, Script, json, list, literal};
use crate::input::Field;
use crate::schema::{ColumnId, TableInfo};
use crate::types::Family;

fn reversible(setup: String, undo: String) -> Script {
    Script { setup: vec![setup], undo: vec![undo], ..Script::default() }
}

impl Oracle {
    pub(super) fn render(&self, statements: &[String]) -> String {
        // The client would take an ampersand in a name for a variable.
        let preamble =
            if statements.iter().any(|statement| statement.contains('&')) { "SET DEFINE OFF\n" } else { "" };
        let ended = statements.iter().map(|statement| match statement.ends_with("END;") {
            true => format!("{statement}\n/\n"),
            false => format!("{statement};\n"),
        });
        format!("{preamble}{}", list(ended, ""))
    }

    pub(super) fn index(&self, table: &TableInfo<'_>, name: &TableName, columns: &[ColumnId]) -> Script {
        let (name, columns) = (self.table(name), self.columns(table, columns));
        reversible(
            format!("CREATE INDEX {name} ON {} ({columns}) ONLINE", self.table(&table.name)),
            format!("DROP INDEX {name}"),
        )
    }

    pub(super) fn view(&self, view: &View<'_>) -> Script {
        reversible(json::duality_view(view), format!("DROP VIEW {}", self.table(&view.name)))
    }

    pub(super) fn split(
        &self,
        table: &TableInfo<'_>,
        id: ColumnId,
        edits: &str,
        view: &TableName,
    ) -> (Script, String) {
        let (name, document, edits) = (self.table(&table.name), self.column(table, id), self.ident(edits));
        let (guard, view) = (self.table(&self.beside(view, "guard")), self.table(view));
        let data_type = if table.columns[id].family == Family::BinaryJson { "JSON" } else { "CLOB" };
        let merged = |patch: &str| {
            format!("JSON_MERGEPATCH({document}, {patch} RETURNING {data_type} ERROR ON ERROR)")
        };
        let shown = (0..table.columns.len()).map(|column| match column == id {
            true => format!("{} AS {document}", merged(&format!("NVL({edits}, '{{}}')"))),
            false => self.column(table, column),
        });
        let refusal =
            literal(&format!("{document} has pending edits: write it whole and set {edits} to NULL"));
        let setup = vec![
            format!("ALTER TABLE {name} ADD ({edits} VARCHAR2(4000) INVISIBLE CHECK ({edits} IS JSON))"),
            format!("CREATE VIEW {view} AS\nSELECT {} FROM {name}", list(shown, ", ")),
            // UPDATE OF cannot name a LOB column.
            format!(
                "CREATE TRIGGER {guard}\nBEFORE UPDATE ON {name} FOR EACH ROW WHEN (NEW.{edits} IS NOT NULL)\nBEGIN\n  \
                 IF UPDATING({}) THEN\n    RAISE_APPLICATION_ERROR(-20001, {refusal});\n  END IF;\nEND;",
                literal(&table.columns[id].name)
            ),
        ];
        // Each definition commits by itself, so the edits are merged in a block that stops at a failure.
        let undo = vec![
            format!("DROP TRIGGER {guard}"),
            format!("DROP VIEW {view}"),
            format!(
                "BEGIN\n  UPDATE {name} SET {document} = {} WHERE {edits} IS NOT NULL;\n  EXECUTE IMMEDIATE {};\nEND;",
                merged(&edits),
                literal(&format!("ALTER TABLE {name} DROP COLUMN {edits}"))
            ),
        ];
        // By default an error, such as edits that outgrow the column, gives NULL, which would erase them all.
        let gathered = format!("JSON_MERGEPATCH(NVL({edits}, '{{}}'), :1 ERROR ON ERROR)");
        let example = format!("UPDATE {name} SET {edits} = {gathered} WHERE ...");
        (Script { setup, undo, ..Script::default() }, example)
    }

    pub(super) fn compress(&self, table: &TableInfo<'_>, id: ColumnId) -> Script {
        let (name, column) = (self.table(&table.name), self.column(table, id));
        let store = |compression: &str| match table.columns[id].family {
            Family::BinaryJson => {
                format!("ALTER TABLE {name} MOVE ONLINE JSON ({column}) STORE AS ({compression})")
            }
            _ => format!("ALTER TABLE {name} MOVE ONLINE LOB ({column}) STORE AS SECUREFILE ({compression})"),
        };
        reversible(store("COMPRESS LOW"), store("NOCOMPRESS"))
    }

    /// A virtual column is computed on each read, so the gain is in its index.
    pub(super) fn promote(&self, table: &TableInfo<'_>, id: ColumnId, fields: &[(String, &Field)]) -> Script {
        let name = self.table(&table.name);
        let added = fields.iter().map(|(column, field)| {
            let value = json::field(&self.column(table, id), field);
            format!(
                "\n  {} {} INVISIBLE GENERATED ALWAYS AS ({value}) VIRTUAL",
                self.ident(column),
                json::field_type(field)
            )
        });
        let mut setup = vec![format!("ALTER TABLE {name} ADD ({})", list(added, ","))];
        setup.extend(fields.iter().map(|(column, _)| {
            let index = self.table(&self.beside(&table.name, &format!("{column}_idx")));
            format!("CREATE INDEX {index} ON {name} ({}) ONLINE", self.ident(column))
        }));
        let columns = list(fields.iter().map(|(column, _)| self.ident(column)), ", ");
        Script { setup, undo: vec![format!("ALTER TABLE {name} DROP ({columns})")], ..Script::default() }
    }

    /// A fast refresh needs both tables' row ids, and a join written in the `WHERE` clause.
    pub(super) fn stored_join(&self, stored: &Mirror<'_>, copied: &Copied<'_>) -> Script {
        let (name, fact, dimension) =
            (self.table(&stored.name), self.table(&copied.fact.name), self.table(&copied.dimension.name));
        let own = stored.values.iter().map(|(column, _)| format!("f.{}", self.ident(column)));
        let theirs = copied.columns.iter().map(|(id, target)| {
            format!("d.{} AS {}", self.column(copied.dimension, *id), self.ident(target))
        });
        let log = |table: &str| {
            reversible(
                format!("CREATE MATERIALIZED VIEW LOG ON {table} WITH ROWID"),
                format!("DROP MATERIALIZED VIEW LOG ON {table}"),
            )
        };
        let view = format!(
            "CREATE MATERIALIZED VIEW {name}\nBUILD IMMEDIATE REFRESH FAST ON COMMIT ENABLE QUERY REWRITE AS\n\
             SELECT f.ROWID AS fact_rowid, d.ROWID AS dimension_rowid, {}\nFROM {fact} f, {dimension} d\nWHERE {}",
            list(own.chain(theirs), ", "),
            self.joined(copied.fact, copied.dimension, copied.on, "f", "d")
        );
        log(&fact).then(log(&dimension)).then(reversible(view, format!("DROP MATERIALIZED VIEW {name}")))
    }

    pub(super) fn pin(&self, table: &TableInfo<'_>) -> Script {
        let pool =
            |pool: &str| format!("ALTER TABLE {} STORAGE (BUFFER_POOL {pool})", self.table(&table.name));
        reversible(pool("KEEP"), pool("DEFAULT"))
    }
}
