//! Copies that Oracle's triggers keep true.
//!
//! Each definition commits by itself, so the triggers come first and the existing rows after: nothing that is
//! written in between is missed.

use afs_core::TableName;

use super::parts::{COLD_AFTER_DAYS, Copied, Mirror, Value};
use super::{Oracle, Script, json, list};
use crate::schema::{ColumnId, TableInfo};
use crate::types::base_name;

pub(super) fn mirror(mirror: &Mirror<'_>) -> Script {
    let (table, name) = (mirror.source, Oracle.table(&mirror.name));
    let expression = |value: &Value<'_>, row: &str| match value {
        Value::Column(id) => format!("{row}.{}", Oracle.column(table, *id)),
        Value::Field(id, field) => json::field(&format!("{row}.{}", Oracle.column(table, *id)), field),
        Value::Optional(ids) => json::optional(table, ids, row),
    };
    let named = mirror
        .values
        .iter()
        .map(|(column, value)| format!("{} AS {}", expression(value, "s"), Oracle.ident(column)));
    let create = vec![
        format!(
            "CREATE TABLE {name} AS\nSELECT {} FROM {} s WHERE 1 = 0",
            list(named, ", "),
            Oracle.table(&table.name)
        ),
        format!("ALTER TABLE {name} ADD PRIMARY KEY ({})", Oracle.columns(table, &mirror.key)),
    ];
    let kept = Kept {
        table,
        name: &mirror.name,
        columns: list(mirror.values.iter().map(|(column, _)| Oracle.ident(column)), ", "),
        values: &|row| list(mirror.values.iter().map(|(_, value)| expression(value, row)), ", "),
        is_for: &|row| Oracle.same_key(table, &mirror.key, "m", row),
        inputs: mirror.inputs(),
        only_old_by: mirror.only_old_by,
    };
    kept.script(create)
}

pub(super) fn collection(table: &TableInfo<'_>, name: &TableName) -> Script {
    let kept = Kept {
        table,
        name,
        columns: "DATA".to_owned(),
        values: &|row| json::whole(table, row),
        is_for: &|row| json::has_id(table, row),
        inputs: (0..table.columns.len()).collect(),
        only_old_by: None,
    };
    kept.script(vec![format!("CREATE JSON COLLECTION TABLE {}", Oracle.table(name))])
}

/// A table with a row `m` for each row of another.
struct Kept<'s> {
    table: &'s TableInfo<'s>,
    name: &'s TableName,
    columns: String,
    values: &'s dyn Fn(&str) -> String,
    is_for: &'s dyn Fn(&str) -> String,
    inputs: Vec<ColumnId>,
    only_old_by: Option<ColumnId>,
}

impl Kept<'_> {
    fn script(&self, mut setup: Vec<String>) -> Script {
        let (source, name, columns) =
            (Oracle.table(&self.table.name), Oracle.table(self.name), &self.columns);
        let trigger = Oracle.table(&Oracle.beside(self.name, "sync"));
        let and_old = |row: &str| {
            let old =
                |id| format!(" AND {row}.{} < SYSDATE - {COLD_AFTER_DAYS}", Oracle.column(self.table, id));
            self.only_old_by.map(old).unwrap_or_default()
        };
        setup.extend([
            format!(
                "CREATE TRIGGER {trigger}\nAFTER INSERT OR {} OR DELETE ON {source} FOR EACH ROW\nBEGIN\n  \
                 IF NOT INSERTING THEN\n    DELETE FROM {name} m WHERE {};\n  END IF;\n  \
                 IF NOT DELETING{} THEN\n    INSERT INTO {name} ({columns}) VALUES ({});\n  END IF;\nEND;",
                update_of(self.table, &self.inputs),
                (self.is_for)(":OLD"),
                and_old(":NEW"),
                (self.values)(":NEW"),
            ),
            format!("LOCK TABLE {source} IN SHARE MODE"),
            format!(
                "INSERT INTO {name} ({columns})\nSELECT {} FROM {source} s\nWHERE NOT EXISTS (SELECT 1 FROM {name} m WHERE {}){}",
                (self.values)("s"),
                (self.is_for)("s"),
                and_old("s")
            ),
            "COMMIT".to_owned(),
        ]);
        let stop = format!("DROP TRIGGER {trigger}");
        // After a cutover the first of these fails, and so the table with the newer rows is not dropped.
        let drops = [stop.clone(), format!("DROP TABLE {name}")]
            .map(|drop| format!("  EXECUTE IMMEDIATE {};\n", super::literal(&drop)));
        Script { setup, undo: vec![format!("BEGIN\n{}END;", drops.concat())], cutover: vec![stop] }
    }
}

/// `UPDATE OF` cannot name a LOB column.
fn update_of(table: &TableInfo<'_>, columns: &[ColumnId]) -> String {
    if columns.iter().any(|id| table.columns[*id].family.is_large()) {
        "UPDATE".to_owned()
    } else {
        format!("UPDATE OF {}", Oracle.columns(table, columns))
    }
}

pub(super) fn denormalize(copied: &Copied<'_>) -> Result<Script, String> {
    let (fact, dimension) = (Oracle.table(&copied.fact.name), Oracle.table(&copied.dimension.name));
    let (referring, key): (Vec<_>, Vec<_>) = copied.on.iter().copied().unzip();
    let each = |text: &dyn Fn(ColumnId, String) -> String, separator| {
        list(copied.columns.iter().map(|(id, target)| text(*id, Oracle.ident(target))), separator)
    };
    let (targets, sources) = (
        each(&|_, target| target, ", "),
        each(&|id, _| format!("d.{}", Oracle.column(copied.dimension, id)), ", "),
    );
    let joined = |row| Oracle.joined(copied.fact, copied.dimension, copied.on, row, "d");
    let fill = format!(
        "UPDATE {fact} f SET ({targets}) = (SELECT {sources} FROM {dimension} d WHERE {})",
        joined("f")
    );
    let base = TableName::new(
        &copied.fact.name.schema,
        afs_sql::derived_name(&[&copied.fact.name.name, &copied.columns[0].1]),
    );
    let [pull, push] = ["pull", "push"].map(|word| Oracle.table(&Oracle.beside(&base, word)));

    // Invisible, so that SELECT * and an INSERT without a column list work as before.
    let added = copied.columns.iter().map(|(id, target)| {
        Ok(format!(
            "{} {} INVISIBLE",
            Oracle.ident(target),
            column_type(&copied.dimension.columns[*id].input.data_type)?
        ))
    });
    let added = added.collect::<Result<Vec<_>, String>>()?.join(", ");

    // With a null key nothing is read, so ON DELETE SET NULL does not meet a mutating table.
    let pull_trigger = format!(
        "CREATE TRIGGER {pull}\nBEFORE INSERT OR {} ON {fact} FOR EACH ROW\nBEGIN\n  {}\n  IF {} THEN\n    \
         SELECT {sources} INTO {} FROM {dimension} d WHERE {} FOR UPDATE;\n  END IF;\n\
         EXCEPTION\n  WHEN NO_DATA_FOUND THEN NULL;\nEND;",
        update_of(copied.fact, &referring),
        each(&|_, target| format!(":NEW.{target} := NULL;"), " "),
        list(
            referring.iter().map(|id| format!(":NEW.{} IS NOT NULL", Oracle.column(copied.fact, *id))),
            " AND "
        ),
        each(&|_, target| format!(":NEW.{target}"), ", "),
        joined(":NEW"),
    );

    // The keys wait until the statement ends, when the dimension may be read again.
    let keys = || key.iter().map(|id| Oracle.column(copied.dimension, *id));
    let note = |row: &str| {
        let fields = list(keys().map(|column| format!("touched.{column} := {row}.{column};")), " ");
        format!("{fields} pending(pending.COUNT + 1) := touched;")
    };
    let watched: Vec<_> = key.iter().copied().chain(copied.columns.iter().map(|column| column.0)).collect();
    let push_trigger = format!(
        "CREATE TRIGGER {push}\nFOR INSERT OR {} OR DELETE ON {dimension}\nCOMPOUND TRIGGER\n  \
         TYPE key_row IS RECORD ({});\n  TYPE key_list IS TABLE OF key_row INDEX BY PLS_INTEGER;\n  touched key_row;\n  pending key_list;\n  \
         AFTER EACH ROW IS\n  BEGIN\n    IF NOT INSERTING THEN\n      {}\n    END IF;\n    \
         IF INSERTING OR (UPDATING AND NOT ({})) THEN\n      {}\n    END IF;\n  END AFTER EACH ROW;\n  \
         AFTER STATEMENT IS\n  BEGIN\n    FOR i IN 1 .. pending.COUNT LOOP\n      {fill}\n      WHERE {};\n    END LOOP;\n  END AFTER STATEMENT;\nEND;",
        update_of(copied.dimension, &watched),
        list(keys().map(|column| format!("{column} {dimension}.{column}%TYPE")), ", "),
        note(":OLD"),
        Oracle.same_key(copied.dimension, &key, ":OLD", ":NEW"),
        note(":NEW"),
        Oracle.joined(copied.fact, copied.dimension, copied.on, "f", "pending(i)"),
    );
    Ok(Script {
        setup: vec![
            format!("ALTER TABLE {fact} ADD ({added})"),
            pull_trigger,
            push_trigger,
            fill,
            "COMMIT".to_owned(),
        ],
        undo: vec![
            format!("DROP TRIGGER {push}"),
            format!("DROP TRIGGER {pull}"),
            format!("ALTER TABLE {fact} DROP ({targets})"),
        ],
        ..Script::default()
    })
}

/// A type that holds any value of the given one. The input may leave a length out, where Oracle needs one.
fn column_type(given: &str) -> Result<String, String> {
    const WORDS: &str = "VARCHAR2 NVARCHAR2 VARCHAR CHAR NCHAR BYTE NUMBER INTEGER INT SMALLINT DECIMAL FLOAT BINARY_FLOAT \
        BINARY_DOUBLE DATE TIMESTAMP WITH LOCAL TIME ZONE INTERVAL YEAR MONTH DAY TO SECOND RAW CLOB NCLOB BLOB JSON BOOLEAN";
    let upper = given.trim().to_ascii_uppercase();
    let known =
        |word: &str| word.bytes().all(|b| b.is_ascii_digit()) || WORDS.split(' ').any(|known| known == word);
    let (head, arguments) = upper.split_once('(').unwrap_or((&upper, ")"));
    let closed_once = arguments.split_once(')').is_some_and(|(_, tail)| {
        !tail.contains(',') && tail.matches(')').count() == tail.matches('(').count()
    });
    if head.is_empty()
        || head.contains([',', ')'])
        || !closed_once
        || !upper.split([' ', '(', ')', ',', '*']).all(known)
    {
        return Err(format!("Correct the input: {given:?} is not one of Oracle's built-in types."));
    }
    Ok(match base_name(&upper).as_str() {
        _ if upper.contains('(') => upper,
        "varchar2" | "varchar" | "char" => "VARCHAR2(4000)".to_owned(),
        "nvarchar2" | "nchar" => "NVARCHAR2(2000)".to_owned(),
        "raw" => "RAW(2000)".to_owned(),
        _ => upper,
    })
}
