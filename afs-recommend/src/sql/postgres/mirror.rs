//! A table that triggers keep in step with another.

use afs_core::{quote_ident, quote_literal};
use afs_sql::{RunAs, columns_changed, trigger_function};

use super::{Postgres, json};
use crate::sql::parts::{COLD_AFTER_DAYS, Mirror, Value};
use crate::sql::{Dialect, Script, list};

pub(super) fn script(mirror: &Mirror<'_>) -> Script {
    let (table, source, name) = (mirror.source, &mirror.source.name, &mirror.name);
    let values = mirror.values.iter().map(|(column, value)| match value {
        Value::Column(id) => format!("s.{}", Postgres.column(table, *id)),
        computed => format!("{} AS {}", expression(mirror, computed), quote_ident(column)),
    });
    let select = format!("SELECT {} FROM {source} s", list(values, ", "));
    let old = mirror
        .only_old_by
        .map(|id| format!("s.{} < current_date - {COLD_AFTER_DAYS}", Postgres.column(table, id)));
    let (only_old, and_old) =
        old.map(|old| (format!(" WHERE {old}"), format!(" AND {old}"))).unwrap_or_default();
    let touched = |row: &str| {
        let same = |other| Postgres.same_key(table, &mirror.key, row, other);
        format!("({} OR {})", same("OLD"), same("NEW"))
    };
    let inputs: Vec<_> = mirror.inputs().into_iter().map(|id| Postgres.column(table, id)).collect();
    let columns = list(mirror.values.iter().map(|(column, _)| quote_ident(column)), ", ");
    let refusal = quote_literal(&format!("{name} is kept by triggers: write to {source} instead"));
    // The row is read again rather than taken from NEW, which another trigger may have outdated.
    let block = format!(
        "BEGIN\n  IF TG_WHEN = 'BEFORE' THEN\n    RAISE USING MESSAGE = {refusal};\n  \
         ELSIF TG_OP = 'TRUNCATE' THEN\n    DELETE FROM {name};\n  \
         ELSIF TG_OP <> 'UPDATE' OR {} THEN\n    DELETE FROM {name} m WHERE {};\n    \
         INSERT INTO {name} ({columns})\n    {select} WHERE {}{and_old} ON CONFLICT DO NOTHING;\n  \
         END IF;\n  RETURN NULL;\nEND",
        columns_changed(&inputs),
        touched("m"),
        touched("s"),
    );

    let function = Postgres.beside(name, "sync");
    let [rows, clear, guard] =
        ["sync", "clear", "guard"].map(|word| quote_ident(&Postgres.beside(name, word).name));
    // A dimension may be joined on a unique key that allows nulls.
    let key = if mirror.key == table.row_key { "PRIMARY KEY" } else { "UNIQUE" };
    let mut setup = vec![
        format!("LOCK TABLE {source} IN SHARE ROW EXCLUSIVE MODE"),
        format!("CREATE TABLE {name} AS\n{select}{only_old}"),
        format!("ALTER TABLE {name} ADD {key} ({})", Postgres.columns(table, &mirror.key)),
    ];
    if mirror.hidden {
        setup.push(format!("ALTER TABLE {name} ENABLE ROW LEVEL SECURITY"));
    }
    setup.extend(trigger_function(&function, RunAs::Owner, &block));
    setup.extend([
        format!("CREATE TRIGGER {rows} AFTER INSERT OR UPDATE OR DELETE ON {source} FOR EACH ROW EXECUTE FUNCTION {function}()"),
        format!("CREATE TRIGGER {clear} AFTER TRUNCATE ON {source} EXECUTE FUNCTION {function}()"),
        // A write to the copy alone would be lost in a rollback.
        format!(
            "CREATE TRIGGER {guard} BEFORE INSERT OR UPDATE OR DELETE ON {name}\n\
             WHEN (pg_trigger_depth() = 0) EXECUTE FUNCTION {function}()"
        ),
    ]);
    let cutover = vec![
        format!("DROP TRIGGER {rows} ON {source}"),
        format!("DROP TRIGGER {clear} ON {source}"),
        format!("DROP TRIGGER {guard} ON {name}"),
        format!("DROP FUNCTION {function}()"),
    ];
    // After a cutover the first of these fails, and so the table with the newer rows is not dropped.
    let undo = cutover.iter().cloned().chain([format!("DROP TABLE {name}")]).collect();
    Script { setup, undo, cutover }
}

fn expression(mirror: &Mirror<'_>, value: &Value<'_>) -> String {
    let table = mirror.source;
    let column = |id| format!("s.{}", Postgres.column(table, id));
    match value {
        Value::Column(id) => column(*id),
        Value::Field(id, field) => json::field(&column(*id), table.columns[*id].family, field),
        Value::Optional(ids) => format!("jsonb_strip_nulls({})", json::object(table, ids, "s")),
        Value::Row => json::object(table, &(0..table.columns.len()).collect::<Vec<_>>(), "s"),
    }
}
