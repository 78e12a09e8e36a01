//! A query for the rows of one key, and the same for many keys at once.

use std::collections::BTreeSet;
use std::ops::Range;

use afs_core::{Catalog, Column, Statement, Table, TypeCategory};

use crate::cursor::Cursor;
use crate::lexer::{Token, TokenKind, tokenize};
use crate::outline::{CLAUSES, Outline, Source, terms};
use crate::text::bind;

/// A column with fewer values, which no constraint calls a key, holds a state or a kind.
const FEWEST_KEY_VALUES: f64 = 100.0;

/// A query that an application may send in a loop. Each text has the query's other values, and a place for keys.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Lookup {
    /// The key's table and column.
    pub key: String,
    /// Reads, as `k`, keys for which the query has rows.
    pub keys: Keyed,
    /// The query for one key.
    pub single: Keyed,
    /// The query for an array of keys. It returns each key's rows, in their order and within their limit.
    pub batched: Keyed,
    /// Whether that returns the key as a last column, which the query does not.
    pub adds_key: bool,
}

/// A statement, and which of its parameters takes the key.
#[derive(Clone, Debug, PartialEq)]
pub struct Keyed(Statement, Option<usize>);

impl Keyed {
    /// The statement with this for a key.
    pub fn with(&self, key: &str) -> Statement {
        let mut statement = self.0.clone();
        self.1.into_iter().for_each(|at| statement.params[at] = Some(key.to_owned()));
        statement
    }

    /// `key` is the number that the key has in `sql`. The parameters that are left are numbered without gaps.
    fn new(sql: &str, of: &Statement, key: usize) -> Option<Self> {
        let used: BTreeSet<_> = tokenize(sql).ok()?.iter().filter_map(Token::parameter).collect();
        let place = |number: usize| used.range(..number).count();
        let numbers: Vec<_> =
            (1..=of.params.len() + 1).map(|number| format!("${}", place(number) + 1)).collect();
        let mut statement = of.with_sql(bind(sql, &numbers).ok()?.trim_end());
        statement.params = used.iter().map(|number| of.params.get(number - 1).cloned().flatten()).collect();
        Some(Self(statement, used.contains(&key).then(|| place(key))))
    }
}

/// A term that holds a column equal to one value.
struct Equality<'t, 'a> {
    term: Cursor<'t, 'a>,
    name: Cursor<'t, 'a>,
    value: &'t Token<'a>,
    table: &'t Table,
    column: &'t Column,
}

impl<'t, 'a> Equality<'t, 'a> {
    fn read(term: Cursor<'t, 'a>, sources: &[Source], catalog: &'t Catalog) -> Option<Self> {
        let mut right = term;
        let left = right.until(&["="]);
        right.take()?;
        let value = |side: Cursor<'t, 'a>| {
            let (one, cast) = side.unwrapped().0.split_first()?;
            let is_value = matches!(one.kind, TokenKind::Parameter | TokenKind::String | TokenKind::Number);
            (is_value && (cast.is_empty() || cast.len() == 2 && cast[0].is("::"))).then_some(one)
        };
        let (name, value) = value(right).map(|it| (left, it)).or_else(|| Some((right, value(left)?)))?;
        let name = name.unwrapped();
        let part = |part: &[Token]| part.first().filter(|_| part.len() == 1)?.name();
        let mut path = name.0.split(|token| token.is(".")).map(part).collect::<Option<Vec<_>>>()?;
        let (column, qualifier) = (path.pop()?, path.pop());
        let named = sources.iter().filter(|it| qualifier.as_ref().is_none_or(|alias| *alias == it.alias));
        let (table, column) =
            named.filter_map(|it| catalog.table(&it.name)).find_map(|it| Some((it, it.column(&column)?)))?;
        Some(Self { term, name, value, table, column })
    }

    /// Whether its column tells one thing from many others.
    fn is_key(&self) -> bool {
        let Self { table, column, .. } = self;
        let is_declared = table.unique_keys.iter().any(|key| key.columns == [column.name.clone()])
            || table.foreign_keys.iter().any(|key| key.columns.contains(&column.name));
        (is_declared || self.distinct() >= FEWEST_KEY_VALUES) && column.category != TypeCategory::Array
    }

    fn distinct(&self) -> f64 {
        self.column.statistics.as_ref().and_then(|it| it.distinct).unwrap_or(0.0)
    }
}

impl Lookup {
    /// `None` for a statement that is no lookup by a key: a write, a poll, a search. It needs all of its values.
    pub fn find(statement: &Statement, catalog: &Catalog) -> Option<Self> {
        let (sql, tokens) = (statement.sql.as_str(), tokenize(&statement.sql).ok()?);
        let mut rest = Cursor(&tokens);
        (rest.eat("select") && !statement.kind.is_write()).then_some(())?;
        let columns = rest.until(&["from"]);
        let from = rest.until(CLAUSES);
        rest.eat("where").then_some(())?;
        let condition = rest.until(CLAUSES);
        let arrangement = rest.until(&["limit", "offset", "fetch", "for", "union", "intersect", "except"]);
        let limit = rest.until(&["for", "union", "intersect", "except"]);
        (rest.is_done() && !columns.is_done() && !from.is_done()).then_some(())?;

        let (sources, terms) = (Outline::of(&format!("SELECT {}", from.text())).tables, terms(condition));
        let all: Vec<_> = terms.iter().filter_map(|term| Equality::read(*term, &sources, catalog)).collect();
        let is_unique = |it: &Equality| {
            let is_held = |name: &String| {
                all.iter().any(|held| held.table.name == it.table.name && held.column.name == *name)
            };
            let mut keys = it.table.unique_keys.iter();
            !it.table.has_heirs
                && keys.any(|key| key.columns.contains(&it.column.name) && key.columns.iter().all(is_held))
        };
        let key = all.iter().filter(|it| it.is_key()).max_by(|a, b| a.distinct().total_cmp(&b.distinct()))?;
        let number = key.value.parameter().unwrap_or(statement.params.len() + 1);
        // What asks for all that is due, or new since the last time, is a poll.
        let has_range = condition.0.iter().any(|token| token.is_any(&["<", "<=", ">", ">=", "between"]));
        if has_range && !is_unique(key)
            || tokens.iter().filter(|it| it.parameter() == Some(number)).count() > 1
        {
            return None;
        }

        let (name, term, end) = (key.name.text(), range(key.term)?, tokens.last()?.end());
        let between = |start: usize, test: &str, end: usize| {
            format!("{}{name} {test}{}", &sql[start..term.start], &sql[term.end..end])
        };
        let (from, filtered) = (range(from)?, range(condition)?.end);
        let is_one_row = is_unique(key) && sources.len() == 1 && !sql[from.clone()].contains('(');
        let is_row_for_row = !columns.0[0].is("distinct")
            && arrangement.0.first().is_none_or(|first| first.is("order"))
            && !columns.0.iter().chain(arrangement.0).any(|token| token.is("("));
        let is_selected = |mut item: Cursor| {
            let item = item.until(&["as"]);
            item.same_as(key.name.0) || sources.len() == 1 && item.0.last().is_some_and(|last| last.is("*"))
        };
        let is_flat = is_row_for_row && (limit.is_done() || is_one_row);
        let adds_key = !is_flat || !columns.items().any(is_selected);
        let batched = if is_flat {
            let selected = range(columns)?.end;
            let rest = between(
                selected,
                &format!("= ANY(${number})"),
                range(arrangement).map_or(filtered, |it| it.end),
            );
            format!(
                "{}{}{rest}",
                &sql[..selected],
                if adds_key { format!(", {name}") } else { String::new() }
            )
        } else {
            // A limit, a count or a DISTINCT holds for each key, and not for all of them together.
            format!(
                "SELECT found.*, wanted.lookup_key FROM unnest(${number}::{}[]) AS wanted (lookup_key) \
                 CROSS JOIN LATERAL ({}) AS found",
                unsized_type(&key.column.base_type),
                between(0, "= wanted.lookup_key", end)
            )
        };
        let keyed = |sql: String| Keyed::new(&sql, statement, number);
        Some(Self {
            key: format!("{}.{}", key.table.name.name, key.column.name),
            keys: keyed(format!("SELECT {name} AS k {}", between(from.start, "IS NOT NULL", filtered)))?,
            single: keyed(between(0, &format!("= ${number}"), end))?,
            batched: keyed(batched)?,
            adds_key,
        })
    }
}

/// A cast to a type with a length would cut a longer key short, and find another's rows.
fn unsized_type(name: &str) -> String {
    let (start, rest) = name.split_once('(').unwrap_or((name, ")"));
    match start {
        "character" => "bpchar".to_owned(),
        "bit" => "varbit".to_owned(),
        _ => [start, rest.split_once(')').map_or("", |(_, end)| end)].concat(),
    }
}

fn range(tokens: Cursor) -> Option<Range<usize>> {
    Some(tokens.0.first()?.start..tokens.0.last()?.end())
}
