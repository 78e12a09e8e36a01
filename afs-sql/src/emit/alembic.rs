//! An Alembic revision, with each index as SQLAlchemy declares it: autogenerate drops an index that the model lacks.

use afs_core::{Index, IndexKey};

use super::{Steps, comment, literal, literal_lines, parameters, python_list};
use crate::script::key_definition;

pub(super) fn print(steps: &Steps, after: Option<&str>) -> String {
    let mut preface = steps.preface.clone();
    for index in steps.indexes() {
        preface += &format!(
            "\n\nAdd this to __table_args__ of the model for {}, or the next autogenerate drops it:\n    {},",
            index.table,
            declaration(index)
        );
    }
    for index in steps.dropped() {
        preface += &format!(
            "\n\nTake {} out of the model for {}, or the next autogenerate builds it again.",
            index.name, index.table
        );
    }
    let parent = after.map_or("None  # Set it to what `alembic heads` prints.".to_owned(), literal);
    format!(
        "\"\"\"{}\"\"\"\n\n{}\nimport sqlalchemy as sa\nfrom alembic import op\n\nrevision = \"afs_{}\"\ndown_revision = {parent}\n\
         branch_labels = None\ndepends_on = None\n\n\ndef upgrade() -> None:\n{}\n\ndef downgrade() -> None:\n{}",
        steps.name.replace('_', " "),
        comment("#", &preface),
        steps.id,
        body(&steps.setup, steps.outside_transaction),
        body(&steps.undo, steps.outside_transaction),
    )
}

fn body(statements: &[String], outside_transaction: bool) -> String {
    if statements.is_empty() {
        return "    pass\n".to_owned();
    }
    let (opening, indent) = if outside_transaction {
        ("    with op.get_context().autocommit_block():\n", "        ")
    } else {
        ("", "    ")
    };
    // As plain text, a `:name` would be taken for a parameter. DDL reads only `%`.
    let call = |sql: &String| {
        format!(
            "{indent}op.execute(sa.DDL({}))\n",
            literal_lines(&sql.replace('%', "%%"), &format!("\n{indent}    "))
        )
    };
    opening.to_owned() + &statements.iter().map(call).collect::<String>()
}

fn declaration(index: &Index) -> String {
    let mut arguments = vec![literal(&index.name)];
    arguments.extend(index.keys.iter().map(key));
    let classes = index.keys.iter().filter(|key| is_plain(key));
    let classes = classes.filter_map(|key| Some((key.column.as_deref()?, key.operator_class.as_deref()?)));
    let options = [
        ("postgresql_using", (!matches!(&*index.method, "" | "btree")).then(|| literal(&index.method))),
        ("postgresql_ops", dictionary(classes)),
        ("postgresql_include", (!index.include.is_empty()).then(|| python_list(&index.include))),
        ("postgresql_with", dictionary(parameters(index))),
        ("postgresql_where", index.predicate.as_deref().map(text)),
    ];
    arguments.extend(options.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?))));
    format!("sa.Index({})", arguments.join(", "))
}

fn is_plain(key: &IndexKey) -> bool {
    !key.descending && !key.nulls_first && key.collation.is_none()
}

fn key(key: &IndexKey) -> String {
    match &key.column {
        Some(column) if is_plain(key) => literal(column),
        _ => text(&key_definition(key)),
    }
}

/// SQL for `sa.text`, in which a lone colon before a word would start a parameter.
fn text(sql: &str) -> String {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let escaped = sql.char_indices().map(|(at, c)| {
        let lone = c == ':' && !sql[..at].ends_with(|before| before == ':' || is_word(before));
        if lone && sql[at + 1..].starts_with(is_word) { "\\:".to_owned() } else { c.to_string() }
    });
    format!("sa.text({})", literal(&escaped.collect::<String>()))
}

fn dictionary<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Option<String> {
    let pairs: Vec<_> = pairs.map(|(name, value)| format!("{}: {}", literal(name), literal(value))).collect();
    (!pairs.is_empty()).then(|| format!("{{{}}}", pairs.join(", ")))
}
