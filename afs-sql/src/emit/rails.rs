//! An Active Record migration. Rails models declare no indexes, so there is nothing to add to one.

use afs_core::{Change, IndexKey, IndexSpread};

use super::{Steps, comment, literal_lines};
use crate::script::describe;

pub(super) fn print(steps: &Steps) -> String {
    let mut preface = format!("{}\n\nSave it as db/migrate/TIMESTAMP_{}.rb.", steps.preface, steps.name);
    let lost = steps.changes.iter().filter_map(|change| Some((lost_in_schema_rb(change)?, describe(change))));
    let lost: String = lost.map(|(part, change)| format!("\n  {change}: {part}")).collect();
    if !lost.is_empty() {
        preface += &format!(
            "\n\ndb/schema.rb cannot hold this, so set config.active_record.schema_format = :sql:{lost}"
        );
    }
    let class: String = steps.name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
    let transaction = if steps.outside_transaction { "  disable_ddl_transaction!\n\n" } else { "" };
    let (preface, up, down) = (comment("#", &preface), body(&steps.setup), body(&steps.undo));
    format!(
        "{preface}class {class} < ActiveRecord::Migration[6.1]\n{transaction}  def up\n{up}  end\n\n  def down\n{down}  end\nend\n"
    )
}

/// What a database that is loaded from `db/schema.rb` would lack of a change.
fn lost_in_schema_rb(change: &Change) -> Option<String> {
    let index = match change {
        Change::Index(index) => index,
        Change::DropIndex(_) | Change::Extension { .. } | Change::Analyze { .. } => return None,
        _ => return Some("all of it".to_owned()),
    };
    // Keys are dumped as written if one is an expression. Otherwise a pattern picks out what it knows.
    let is_picked = index.keys.iter().all(|key| key.column.is_some());
    let has = |test: fn(&IndexKey) -> bool| is_picked && index.keys.iter().any(test);
    let parts = [
        (!index.include.is_empty(), "INCLUDE, before Rails 7.1"),
        (!index.parameters.is_empty(), "its storage parameters"),
        (has(|key| key.collation.is_some()), "COLLATE"),
        (
            has(|key| {
                key.operator_class.as_ref().is_some_and(|class| !is_word(class) || !class.ends_with("_ops"))
            }),
            "its operator class",
        ),
        (
            has(|key| {
                let is_plain = !key.descending && !key.nulls_first && key.operator_class.is_none();
                !is_plain && !key.column.as_deref().is_some_and(is_word)
            }),
            "the options of a key with a quoted name",
        ),
        (
            index.partitions.is_some() && index.spread != Some(IndexSpread::Hypertable),
            "its parts on other tables",
        ),
    ];
    let lost: Vec<_> = parts.into_iter().filter_map(|(is_lost, part)| is_lost.then_some(part)).collect();
    (!lost.is_empty()).then(|| lost.join("; "))
}

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn body(statements: &[String]) -> String {
    statements
        .iter()
        .map(|sql| format!("    execute {}\n", literal_lines(sql, " \\\n      ").replace('#', "\\#")))
        .collect()
}
