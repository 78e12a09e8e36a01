//! Finding the conditions, literals and joins that generated rows have to do justice to.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::{Column, Plan, Table, TableName, TypeCategory, Volatility, quote_ident};
use afs_sql::printed::{self, Term, Test};
use afs_sql::{Piece, pieces};

use super::Observer;
use crate::literal::{columns_in, literals, scalars};
use crate::{Condition, Conditions, Reference};

/// Each set of conditions costs a scan of the sample. The costliest statements come first.
const MOST_SETS: usize = 60;
/// The combinations of more conditions are too many to count.
const MOST_CONDITIONS: usize = 16;
/// Of a longer list, these few values stand for all.
const MOST_LISTED: usize = 40;
/// Foreign keys can run in a circle.
const MOST_REFERENCES: usize = 5;

/// What matters of one table.
#[derive(Default)]
pub(super) struct Wanted {
    /// Each column's literals, with whether a statement looks for them.
    pub literals: BTreeMap<String, BTreeMap<String, bool>>,
    /// As yet without their shares.
    pub conditions: Vec<Conditions>,
    pub joins: Vec<Reference>,
}

/// The conditions under every `AND`, `OR` and `NOT`.
fn leaves(sql: &str) -> Vec<printed::Condition> {
    let (mut pending, mut found) = (printed::conditions(sql), Vec::new());
    pending.reverse();
    while let Some(condition) = pending.pop() {
        match (&condition.test, condition.whole.sql.strip_prefix("NOT (")) {
            (Test::Or(arms), _) => pending.extend(arms.iter().flatten().rev().cloned()),
            (Test::Other, Some(inner)) => {
                pending.extend(printed::conditions(&format!("({inner}")).into_iter().rev())
            }
            _ => found.push(condition),
        }
    }
    found
}

/// The comparisons of one column with literals inside a condition on several, as in `(a = 1) = (b IS NULL)` or a `CASE`.
fn inner_leaves(condition: &printed::Condition) -> Vec<printed::Condition> {
    let (sql, mut at, mut open, mut found) = (&condition.whole.sql, 0, Vec::new(), Vec::new());
    let has_several = columns_in(sql).len() > 1;
    for (_, text) in pieces(sql).filter(|_| has_several) {
        open.extend((text == "(").then_some(at));
        at += text.len();
        found.extend(
            open.pop_if(|_| text == ")")
                .map(|start| printed::conditions(&sql[start..at]))
                .unwrap_or_default(),
        );
    }
    found.retain(|it| {
        let compares = matches!(&it.test, Test::Compare { operator, .. } if operator.contains(['=', '<', '>']) && operator != "->" && operator != "->>");
        compares && it.whole.columns.len() == 1 && it.whole.has_literal
    });
    found
}

/// An expression with some names replaced.
fn substitute(sql: &str, new: impl Fn(&str) -> Option<String>) -> String {
    let name = |(piece, text)| matches!(piece, Piece::Word | Piece::QuotedName).then(|| new(text)).flatten();
    pieces(sql).map(|piece| name(piece).unwrap_or_else(|| piece.1.to_owned())).collect()
}

/// An expression over a table's stored columns.
pub(super) fn ungenerated(sql: &str, table: &Table) -> String {
    substitute(sql, |name| {
        let column =
            table.columns.iter().find(|it| it.generated.is_some() && quote_ident(&it.name) == name)?;
        Some(format!("({})", column.generated.as_ref()?))
    })
}

impl Observer<'_> {
    pub(super) fn read_definition(&mut self, table: &Table) {
        let root = self.catalog.root(table);
        if let (Some(bound), Some(parent)) = (&table.partition_bound, &table.partition_of) {
            let key = self.catalog.table(parent).and_then(|it| it.partitioning.as_ref());
            for column in key.into_iter().flat_map(|key| &key.columns).filter(|_| !bound.contains("modulus"))
            {
                self.note_literals(root, column, literals(bound), false);
            }
        }
        if !super::is_described(table) {
            return;
        }
        for column in &table.columns {
            let default = column.default.as_deref().and_then(|sql| printed::term(sql).literal);
            self.note_literals(table, &column.name, default.into_iter().collect(), false);
        }
        let domains = table.columns.iter().flat_map(|column| {
            let own =
                |sql: &String| substitute(sql, |name| (name == "VALUE").then(|| quote_ident(&column.name)));
            column.domain_checks.iter().map(move |sql| (column.type_name.clone(), own(sql)))
        });
        for (name, sql) in domains.chain(table.checks.clone()) {
            let sql = ungenerated(&sql, table);
            let mut found = leaves(&sql);
            found.extend(Vec::from_iter(found.iter().flat_map(inner_leaves)));
            // A check lets NULL pass, and some count NULLs or compare flags.
            for column in columns_in(&sql).iter().filter_map(|name| table.column(name)) {
                let name = quote_ident(&column.name);
                found.extend(leaves(&format!("{name} IS NULL")).into_iter().filter(|_| !column.not_null));
                found.extend(leaves(&name).into_iter().filter(|_| column.category == TypeCategory::Boolean));
            }
            self.note(
                table,
                Conditions { of: name, is_constraint: true, ..Conditions::default() },
                found,
                false,
            );
        }
        for index in &table.indexes {
            let found = index.predicate.as_deref().map(leaves).unwrap_or_default();
            let set =
                Conditions { of: index.name.clone(), is_constraint: index.unique, ..Conditions::default() };
            self.note(table, set, found, false);
        }
    }

    /// Notes what a plan asks of each table. It was made with no value but the user's own. A function that was run
    /// to make it may have read one, so where it `has_lookups`, a literal counts only if it is known.
    pub fn read_plan(&mut self, id: &str, plan: &Plan, has_lookups: bool) {
        let catalog = self.catalog;
        let scanned = |node: &afs_core::PlanNode| {
            Some((node.alias.clone()?, catalog.root(catalog.table(node.table.as_ref()?)?)))
        };
        let tables: BTreeMap<_, _> =
            plan.nodes().filter_map(scanned).filter(|(_, it)| super::is_described(it)).collect();
        let mut sets: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for node in plan.nodes() {
            let texts = [&node.index_condition, &node.filter, &node.join_condition, &node.join_filter];
            for condition in texts.into_iter().flatten().flat_map(|sql| leaves(sql)) {
                let alias =
                    |it: &printed::ColumnRef| it.alias.clone().or(node.alias.clone()).unwrap_or_default();
                let side = |terms: &[Term]| match terms {
                    [term] if term.is_column => {
                        let table = *tables.get(&alias(&term.columns[0]))?;
                        Some((table, table.column(&term.columns[0].name)?))
                    }
                    _ => None,
                };
                let mut aliases = BTreeSet::from_iter(condition.whole.columns.iter().map(alias));
                if aliases.len() == 1
                    && (!has_lookups || scalars(&condition.whole.sql).iter().all(|it| self.knows(it)))
                {
                    sets.entry(aliases.pop_first()).or_default().push(condition);
                } else if let Test::Compare { left, operator, right, any: false } = &condition.test
                    && let (Some(left), "=", Some(right)) = (side(left), &**operator, side(right))
                {
                    self.note_join([left, right]);
                }
            }
        }
        for (alias, found) in sets {
            if let Some(table) = alias.and_then(|alias| tables.get(&alias)) {
                self.note(table, Conditions { of: id.to_owned(), ..Conditions::default() }, found, true);
            }
        }
    }

    fn note(&mut self, table: &Table, mut set: Conditions, found: Vec<printed::Condition>, is_sought: bool) {
        for condition in found.iter().flat_map(|it| leaves(&ungenerated(&it.whole.sql, table))) {
            let Term { sql, columns, words, has_input, .. } = &condition.whole;
            let names = BTreeSet::from_iter(columns.iter().map(|it| &it.name));
            let is_volatile = |word: &String| self.catalog.functions.get(word) == Some(&Volatility::Volatile);
            if *has_input
                || names.is_empty()
                || words.iter().any(is_volatile)
                || names.iter().any(|name| table.column(name).is_none())
                || set.each.len() == MOST_CONDITIONS
                || set.each.iter().any(|known| known.sql == *sql)
            {
                continue;
            }
            let is_bare = matches!(&condition.test, Test::Compare { left, operator, right, .. }
                if ["=", "<>", "<> ALL"].contains(&&**operator) && left.iter().chain(right).all(|it| it.is_column || it.columns.is_empty() && it.words.iter().all(|word| word == "array")));
            let only = names.first().filter(|_| names.len() == 1).and_then(|name| table.column(name));
            if let Some(column) = only.filter(|it| is_bare || super::forms::is_ordered(it.category)) {
                let values = scalars(sql).into_iter().take(if is_sought { MOST_LISTED } else { usize::MAX });
                self.note_literals(table, &column.name, values.collect(), is_sought);
            }
            if let Some(flag) = only.filter(|it| it.category == TypeCategory::Boolean) {
                self.note_literals(table, &flag.name, vec!["false".into(), "true".into()], is_sought);
            }
            set.each.push(Condition { sql: sql.clone(), share: 0.0 });
        }
        let all = &mut self.wanted.entry(table.name.clone()).or_default().conditions;
        let is_new = all.len() < MOST_SETS && all.iter().all(|known| known.each != set.each);
        all.extend((!set.each.is_empty() && (set.is_constraint || is_new)).then_some(set));
    }

    /// A key that is looked for has to be in the table that it points at, too.
    fn note_literals(&mut self, table: &Table, column: &str, values: Vec<String>, is_sought: bool) {
        let catalog = self.catalog;
        let parent = |(table, column): &(TableName, String)| {
            let key =
                catalog.table(table)?.foreign_keys.iter().find(|key| key.columns == [column.clone()])?;
            Some((key.references.clone(), key.referenced_columns[0].clone()))
        };
        for (table, column) in
            std::iter::successors(Some((table.name.clone(), column.to_owned())), parent).take(MOST_REFERENCES)
        {
            let noted = self.wanted.entry(table).or_default().literals.entry(column).or_default();
            values.iter().for_each(|value| *noted.entry(value.clone()).or_default() |= is_sought);
        }
    }

    /// Columns that are joined with no constraint between them: the one with fewer values takes the other's.
    fn note_join(&mut self, mut sides: [(&Table, &Column); 2]) {
        let is_key = |(table, column): (&Table, &Column)| {
            table.unique_keys.iter().any(|key| key.columns == [column.name.clone()])
        };
        let distinct =
            |column: &Column| column.statistics.as_ref().and_then(|it| it.distinct).unwrap_or(0.0) as u64;
        sides.sort_by_key(|side| (is_key(*side), distinct(side.1), &side.0.name));
        let [(table, column), (parent, key)] = sides;
        let is_bound = table.foreign_keys.iter().any(|it| it.columns.contains(&column.name))
            || parent
                .foreign_keys
                .iter()
                .any(|it| it.references == table.name && it.columns.contains(&key.name));
        let joins = &mut self.wanted.entry(table.name.clone()).or_default().joins;
        let columns = vec![column.name.clone()];
        if !is_bound
            && (&table.name, &column.name) != (&parent.name, &key.name)
            && column.category == key.category
            && !matches!(column.category, TypeCategory::Boolean | TypeCategory::Enum)
            && joins.iter().all(|known| known.columns != columns)
        {
            let (table, referenced) = (parent.name.clone(), vec![key.name.clone()]);
            joins.push(Reference { columns, table, referenced, ..Reference::default() });
        }
    }
}
