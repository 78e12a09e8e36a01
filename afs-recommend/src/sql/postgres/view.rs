//! PostgreSQL's counterpart of a duality view: a view that builds `jsonb`, with a trigger that writes back.

use afs_core::{quote_ident, quote_literal};
use afs_sql::{RunAs, trigger_function};

use super::{Postgres, json};
use crate::sql::parts::{Child, View, Writes};
use crate::sql::{Dialect, Script, list};

pub(super) fn script(view: &View<'_>) -> Script {
    let (table, name) = (view.root.table, &view.name);
    let keys = list(table.row_key.iter().map(|id| format!("s.{}", Postgres.column(table, *id))), ", ");
    let document = std::iter::once(json::object(table, &view.root.columns, "s"));
    let document = list(document.chain(view.children.iter().map(|child| nested(view, child))), "\n  || ");
    let function = Postgres.beside(name, "write");

    // Without the option, the view would read with its owner's rights and past row-level security.
    let mut setup = vec![format!(
        "CREATE VIEW {name} WITH (security_invoker = true) AS\nSELECT {keys}, {document} AS {}\nFROM {} s",
        json::data_column(table),
        table.name
    )];
    setup.extend(trigger_function(&function, RunAs::Caller, &write_back(view)));
    setup.push(format!(
        "CREATE TRIGGER {} INSTEAD OF INSERT OR UPDATE OR DELETE ON {name} FOR EACH ROW EXECUTE FUNCTION {function}()",
        quote_ident(&function.name)
    ));
    Script {
        setup,
        undo: vec![format!("DROP VIEW {name}"), format!("DROP FUNCTION {function}()")],
        ..Script::default()
    }
}

fn nested(view: &View<'_>, child: &Child<'_>) -> String {
    let table = child.rows.table;
    let order = list(table.row_key.iter().map(|id| format!("c.{}", Postgres.column(table, *id))), ", ");
    format!(
        "jsonb_build_object({}, (SELECT coalesce(jsonb_agg({}{}{order}), '[]') FROM {} c WHERE {}))",
        quote_literal(&child.field),
        json::object(table, &child.rows.columns, "c"),
        if order.is_empty() { "" } else { " ORDER BY " },
        table.name,
        Postgres.joined(table, view.root.table, child.on, "c", "s")
    )
}

/// Writes only the fields that are given or changed, so defaults and generated columns work. A field that is
/// no column, such as a nested array, is an error.
fn write_back(view: &View<'_>) -> String {
    let (table, name) = (view.root.table, &view.name);
    let refusal = format!("RAISE USING MESSAGE = {} || TG_OP;", quote_literal(&format!("{name} takes no ")));
    if view.writes == Writes::None {
        return format!("BEGIN\n  {refusal}\nEND");
    }
    let only_updates = match view.writes {
        Writes::Updates => format!("  IF TG_OP <> 'UPDATE' THEN\n    {refusal}\n  END IF;\n"),
        _ => String::new(),
    };
    let (source, data, key) = (&table.name, json::data_column(table), &table.row_key);
    let same = |one, other| Postgres.same_key(table, key, one, other);
    let of = |row: &str| list(key.iter().map(|id| format!("{row}.{}", Postgres.column(table, *id))), ", ");
    let returning = format!(" RETURNING {}", of("s"));
    let insert =
        [format!("INSERT INTO {source} AS s ("), ") SELECT ".to_owned()].map(|text| quote_literal(&text));
    let from_document = format!(" FROM jsonb_populate_record(NULL::{source}, $1)");
    let update = quote_literal(&format!("UPDATE {source} s SET ("));
    let update_end = format!("{from_document}) WHERE {}{returning}", same("s", "($2)"));
    format!(
        "DECLARE
  fields text;
BEGIN
{only_updates}  IF TG_OP = 'INSERT' THEN
    NEW.{data} := jsonb_strip_nulls({given_key}) || NEW.{data};
    SELECT string_agg(quote_ident(k), ', ') INTO fields FROM jsonb_object_keys(NEW.{data}) k;
    EXECUTE {insert_start} || fields || {insert_select} || fields || {insert_end}
      INTO {new_key} USING NEW.{data};
  ELSE
    PERFORM FROM {source} s WHERE {row_is_old} FOR UPDATE;
    IF OLD.{data} IS DISTINCT FROM (SELECT s.{data} FROM {name} s WHERE {row_is_old}) THEN
      RAISE serialization_failure USING MESSAGE = 'the document changed since it was read';
    ELSIF TG_OP = 'DELETE' THEN
      DELETE FROM {source} s WHERE {row_is_old};
      RETURN OLD;
    ELSIF ROW({new_key}) IS DISTINCT FROM ROW({old_key}) THEN
      RAISE 'change the key in the document, not beside it';
    END IF;
    SELECT string_agg(quote_ident(k), ', ') INTO fields FROM jsonb_object_keys(OLD.{data} || NEW.{data}) k
    WHERE OLD.{data} -> k IS DISTINCT FROM NEW.{data} -> k;
    IF fields IS NOT NULL THEN
      EXECUTE {update} || fields || ') = (SELECT ' || fields || {update_end}
        INTO {new_key} USING NEW.{data}, OLD;
    END IF;
  END IF;
  NEW.{data} := (SELECT s.{data} FROM {name} s WHERE {row_is_new});
  RETURN NEW;
END",
        given_key = json::object(table, key, "NEW"),
        insert_start = insert[0],
        insert_select = insert[1],
        insert_end = quote_literal(&format!("{from_document}{returning}")),
        update_end = quote_literal(&update_end),
        new_key = of("NEW"),
        old_key = of("OLD"),
        row_is_old = same("s", "OLD"),
        row_is_new = same("s", "NEW"),
    )
}
