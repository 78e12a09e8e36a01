//! What a snapshot's file holds.

use std::collections::BTreeSet;

use afs_core::units;
use afs_snapshot::{Snapshot, TableShape};
use afs_sql::{Piece, pieces};

use super::{count, database, number};
use crate::page::{Block, Page};

/// The tables that are listed after a snapshot is taken.
const LARGEST: usize = 10;

/// With `in_full`, every value and condition too.
pub(crate) fn page(snapshot: &Snapshot, file: &str, in_full: bool) -> Page {
    let mut page = Page { command: "snapshot", subject: database(&snapshot.database), ..Page::default() };
    let (tables, literals) = (&snapshot.tables, snapshot.literals());
    page.verdict = format!("A snapshot of {}", snapshot.database.name);
    page.lead = format!(
        "{file} describes {} with {} ({}), and {}. It holds the schema, and {} from {}.",
        count(tables.len() as f64, "table"),
        count(tables.iter().map(|it| it.rows).sum(), "row"),
        units::size(tables.iter().map(|it| it.bytes as f64).sum()),
        count(snapshot.statements.len() as f64, "statement"),
        count(literals.values().map(BTreeSet::len).sum::<usize>() as f64, "literal"),
        match &snapshot.kept_columns[..] {
            [] => "the schema and your own SQL".to_owned(),
            kept => format!("the schema, your own SQL and the rows of {}", kept.join(", ")),
        }
    );
    page.warnings.clone_from(&snapshot.warnings);
    let mut largest = Vec::from_iter(tables);
    largest.sort_by_key(|table| std::cmp::Reverse(table.bytes));
    let row = |it: &TableShape| vec![it.name.to_string(), number(it.rows), units::size(it.bytes as f64)];
    let listed = Block::table(&["Table", "Rows", "Size"], largest.into_iter().map(row));
    page.section("Tables", [if in_full { listed } else { listed.brief(LARGEST) }]);
    page.next_steps.push(format!("To use it: afs tune --db {file}"));
    if !in_full {
        page.next_steps.push(format!("To read every value in it: afs snapshot --show {file}"));
        return page;
    }
    let values = literals.iter().map(|(column, all)| {
        format!("{column}: {}", Vec::from_iter(all.iter().map(|it| format!("{it:?}"))).join(", "))
    });
    let schema = snapshot.schema.before_rows.iter().chain(&snapshot.schema.after_rows);
    let strings = schema
        .flat_map(|sql| pieces(sql))
        .filter(|(piece, _)| *piece == Piece::String)
        .map(|(_, text)| text.to_owned());
    page.section(
        "Strings and bodies in the schema",
        BTreeSet::from_iter(strings).into_iter().map(Block::Sql),
    );
    page.section("Values", [Block::List(values.collect())]);
    let conditions = tables.iter().flat_map(|table| {
        table.conditions.iter().flat_map(|set| &set.each).map(move |it| {
            format!("{}: {} holds for {}", table.name, it.sql, count(it.share * table.rows, "row"))
        })
    });
    page.section("Conditions", [Block::List(Vec::from_iter(BTreeSet::from_iter(conditions)))]);
    let samples =
        snapshot.statements.iter().flat_map(|it| it.samples.iter().map(move |(sample, _)| (it, sample)));
    let shown = samples.map(|(recorded, sample)| {
        let values =
            Vec::from_iter(sample.params.iter().flatten().cloned().chain(
                recorded.application.settings.iter().map(|(name, value)| format!("{name} = {value}")),
            ));
        Block::titled(&recorded.id, [Block::Sql(sample.sql.clone()), Block::List(values)])
    });
    page.section("Statements", shown.chain(snapshot.nested.iter().cloned().map(Block::Sql)));
    page
}
