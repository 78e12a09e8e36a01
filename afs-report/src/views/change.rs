//! A change as SQL to copy, and a rewrite as a diff.

use std::time::Duration;

use afs_core::{Engine, Settings, quote_literal};
use similar::{ChangeTag, TextDiff};

use crate::page::Block;

/// After this long, a diff settles for more lines than it needs.
const DIFF_PATIENCE: Duration = Duration::from_secs(1);

/// How a view masks some SQL.
pub(super) type Masking<'a> = &'a dyn Fn(&str) -> String;

pub(super) fn script(title: &str, sql: &[String], mask: Masking) -> Block {
    Block::titled(title, [statements(sql, mask)])
}

/// Each with its semicolon, which a comment at its end must not swallow.
pub(super) fn statements(sql: &[String], mask: Masking) -> Block {
    let end = |sql: String| {
        let after_comment = sql.lines().last().is_some_and(|line| line.contains("--"));
        format!("{}{};", sql.trim_end().trim_end_matches(';'), if after_comment { "\n" } else { "" })
    };
    Block::Script(sql.iter().map(|statement| end(mask(statement))).collect::<Vec<_>>().join("\n"))
}

/// The values are AFS's advice to the planner, and never data.
pub(super) fn settings(settings: &Settings, engine: Engine) -> Block {
    let (place, set) = match engine {
        // It has no settings that end with the transaction.
        Engine::DuckDb => ("Before the statement, with a RESET of each after it", "SET"),
        _ => ("In the statement's transaction, before it", "SET LOCAL"),
    };
    let sql = settings.iter().map(|(name, value)| format!("{set} {name} = {}", quote_literal(value)));
    script(place, &Vec::from_iter(sql), &str::to_owned)
}

pub(super) fn rewrite(original: &str, query: Option<&String>, mask: Masking) -> [Block; 2] {
    [
        Block::titled("What changes in the statement", query.map(|query| diff(original, query, mask))),
        script("Use this statement", query.cloned().as_slice(), mask),
    ]
}

pub(super) fn statement(sql: &str, mask: Masking) -> Block {
    Block::Sql(mask(&afs_sql::pretty(sql)))
}

pub(super) fn diff(before: &str, after: &str, mask: Masking) -> Block {
    let [before, after] = [before, after].map(|sql| mask(afs_sql::pretty(sql).trim()));
    let [before, after] = [&before, &after].map(|sql| sql.lines().collect::<Vec<_>>());
    // A line that only moved into a subquery has not changed.
    let [old, new] = [&before, &after].map(|lines| lines.iter().map(|line| line.trim()).collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_PATIENCE).diff_slices(&old, &new);
    let lines = diff.iter_all_changes().filter_map(|change| match change.tag() {
        ChangeTag::Delete => Some(('-', before[change.old_index()?].to_owned())),
        ChangeTag::Insert => Some(('+', after[change.new_index()?].to_owned())),
        ChangeTag::Equal => Some((' ', after[change.new_index()?].to_owned())),
    });
    Block::Diff(lines.collect())
}
