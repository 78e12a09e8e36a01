//! PostgreSQL 15 and later. Each script is one transaction.

mod json;
mod mirror;
mod view;

use afs_core::{TableName, quote_ident, quote_literal};
use afs_sql::{Denormalization, RunAs, trigger_function};

use super::parts::{Copied, Mirror, Value, View};
use super::{Dialect, Script, list};
use crate::input::Field;
use crate::schema::{ColumnId, TableInfo};
use crate::types::Family;

pub(super) struct Postgres;

impl Dialect for Postgres {
    fn ident(&self, name: &str) -> String {
        quote_ident(name)
    }

    fn word(&self, word: &str) -> String {
        word.to_lowercase()
    }

    fn render(&self, statements: &[String]) -> String {
        match statements {
            [only]
                if only.starts_with("CREATE INDEX CONCURRENTLY")
                    || only.starts_with("DROP INDEX CONCURRENTLY") =>
            {
                format!("{only};\n")
            }
            // A statement that waits for its lock holds up everyone behind it.
            _ => format!("BEGIN;\nSET LOCAL lock_timeout = '5s';\n{};\nCOMMIT;\n", statements.join(";\n")),
        }
    }

    fn index(&self, table: &TableInfo<'_>, name: &TableName, columns: &[ColumnId]) -> Script {
        let online = if table.input.partitioned { "" } else { " CONCURRENTLY" };
        let (index, columns) = (quote_ident(&name.name), self.columns(table, columns));
        Script {
            setup: vec![format!("CREATE INDEX{online} {index} ON {} ({columns})", table.name)],
            undo: vec![format!("DROP INDEX{online} {name}")],
            ..Script::default()
        }
    }

    fn mirror(&self, mirror: &Mirror<'_>) -> Script {
        mirror::script(mirror)
    }

    fn collection(&self, table: &TableInfo<'_>, name: &TableName) -> Script {
        let mut mirror = Mirror::of(table, name.clone(), &table.row_key, &[]);
        mirror.values.push((json::data_column(table).to_owned(), Value::Row));
        mirror::script(&mirror)
    }

    fn view(&self, view: &View<'_>) -> Script {
        view::script(view)
    }

    fn split(&self, table: &TableInfo<'_>, id: ColumnId, edits: &str, view: &TableName) -> (Script, String) {
        let (name, document, edits) = (&table.name, self.column(table, id), quote_ident(edits));
        let merged = match table.columns[id].family {
            Family::BinaryJson => format!("coalesce({document}, '{{}}') || {edits}"),
            Family::TextJson => format!("(coalesce({document}::jsonb, '{{}}') || {edits})::json"),
            _ => format!("(coalesce({document}::jsonb, '{{}}') || {edits})::text"),
        };
        let shown = (0..table.columns.len()).map(|column| match column == id {
            true => format!("CASE WHEN {edits} IS NULL THEN {document} ELSE {merged} END AS {document}"),
            false => self.column(table, column),
        });
        let guard = self.beside(view, "guard");
        let trigger = quote_ident(&guard.name);
        let refusal =
            quote_literal(&format!("{document} has pending edits: write it whole and set {edits} to NULL"));

        let mut setup = vec![
            format!("ALTER TABLE {name} ADD COLUMN {edits} jsonb"),
            format!("ALTER TABLE {name} ADD CHECK (jsonb_typeof({edits}) = 'object') NOT VALID"),
            format!(
                "CREATE VIEW {view} WITH (security_invoker = true) AS\nSELECT {} FROM {name}",
                list(shown, ", ")
            ),
        ];
        setup.extend(trigger_function(
            &guard,
            RunAs::Caller,
            &format!("BEGIN\n  RAISE USING MESSAGE = {refusal};\nEND"),
        ));
        setup.push(format!(
            "CREATE TRIGGER {trigger} BEFORE UPDATE OF {document} ON {name} FOR EACH ROW\n\
             WHEN (NEW.{edits} IS NOT NULL) EXECUTE FUNCTION {guard}()"
        ));
        let undo = vec![
            format!("DROP TRIGGER {trigger} ON {name}"),
            format!("DROP FUNCTION {guard}()"),
            format!("DROP VIEW {view}"),
            // A table with deferred checks pending cannot be altered.
            "SET CONSTRAINTS ALL IMMEDIATE".to_owned(),
            format!("UPDATE {name} SET {document} = {merged} WHERE {edits} IS NOT NULL"),
            format!("ALTER TABLE {name} DROP COLUMN {edits}"),
        ];
        let example = format!("UPDATE {name} SET {edits} = coalesce({edits}, '{{}}') || $1 WHERE ...");
        (Script { setup, undo, ..Script::default() }, example)
    }

    fn compress(&self, table: &TableInfo<'_>, id: ColumnId) -> Script {
        let set = |method| {
            vec![format!(
                "ALTER TABLE {} ALTER {} SET COMPRESSION {method}",
                table.name,
                self.column(table, id)
            )]
        };
        let before =
            table.columns[id].input.compression_method.as_deref().map_or("default".to_owned(), quote_ident);
        Script { setup: set("lz4".to_owned()), undo: set(before), ..Script::default() }
    }

    fn promote(&self, table: &TableInfo<'_>, id: ColumnId, fields: &[(String, &Field)]) -> Script {
        let added = fields.iter().map(|(name, field)| {
            let value = json::field(&self.column(table, id), table.columns[id].family, field);
            let data_type = if field.numeric { "numeric" } else { "text" };
            format!("\n  ADD COLUMN {} {data_type} GENERATED ALWAYS AS ({value}) STORED", quote_ident(name))
        });
        let dropped = fields.iter().map(|(name, _)| format!("DROP COLUMN {}", quote_ident(name)));
        Script {
            setup: vec![format!("ALTER TABLE {}{}", table.name, list(added, ","))],
            undo: vec![format!("ALTER TABLE {} {}", table.name, list(dropped, ", "))],
            ..Script::default()
        }
    }

    fn denormalize(&self, copied: &Copied<'_>) -> Result<Script, String> {
        copy_into(&copied.fact.name, copied)
    }

    /// PostgreSQL's own materialized views go stale between refreshes, so this is a table.
    fn stored_join(&self, stored: &Mirror<'_>, copied: &Copied<'_>) -> Result<Script, String> {
        let referring: Vec<_> = copied.on.iter().map(|pair| pair.0).collect();
        let mut script = mirror::script(stored);
        script.setup.push(format!(
            "CREATE INDEX ON {} ({})",
            stored.name,
            self.columns(copied.fact, &referring)
        ));
        Ok(script.then(copy_into(&stored.name, copied)?))
    }

    fn pin(&self, _: &TableInfo<'_>) -> Option<Script> {
        None
    }
}

fn copy_into(target: &TableName, copied: &Copied<'_>) -> Result<Script, String> {
    let (fact, dimension) = (&copied.fact.columns, &copied.dimension.columns);
    let on = copied.on.iter().map(|&(a, b)| (fact[a].name.clone(), dimension[b].name.clone())).collect();
    let mut copy = Denormalization::new(target.clone(), copied.dimension.name.clone(), on);
    for (source, name) in &copied.columns {
        let source = &dimension[*source];
        let next = copy.copy(&source.name, name, &source.input.data_type, source.input.collation.as_deref());
        copy = next.map_err(|error| format!("Correct the input: {}.", error.message()))?;
    }
    Ok(Script { setup: copy.setup(), undo: copy.undo(), ..Script::default() })
}
