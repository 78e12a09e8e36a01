//! An Active Record migration. Rails models declare no indexes, so there is nothing to add to one.

use afs_core::Change;

use super::{Steps, comment, literal_lines};

pub(super) fn print(steps: &Steps) -> String {
    let mut preface = format!("{}\n\nSave it as db/migrate/TIMESTAMP_{}.rb.", steps.preface, steps.name);
    let fits_schema_rb = |change: &Change| match change {
        Change::Index(index) => index.partitions.is_none() && index.parameters.is_empty(),
        Change::Extension { .. } | Change::Analyze { .. } => true,
        _ => false,
    };
    if !steps.changes.iter().all(fits_schema_rb) {
        preface += "\ndb/schema.rb cannot hold all of this: set config.active_record.schema_format = :sql.";
    }
    let class: String = steps.name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
    let transaction = if steps.outside_transaction { "  disable_ddl_transaction!\n\n" } else { "" };
    let (preface, up, down) = (comment("#", &preface), body(&steps.setup), body(&steps.undo));
    format!(
        "{preface}class {class} < ActiveRecord::Migration[6.1]\n{transaction}  def up\n{up}  end\n\n  def down\n{down}  end\nend\n"
    )
}

fn body(statements: &[String]) -> String {
    statements
        .iter()
        .map(|sql| format!("    execute {}\n", literal_lines(sql, " \\\n      ").replace('#', "\\#")))
        .collect()
}
