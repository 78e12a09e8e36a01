//! The questions about values that the server answers. They are asked as the application, so its time zone
//! and its settings apply.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use afs_core::{Column, Result, TableName, quote_literal};

use super::candidates::plausible;
use super::{Domain, Value};
use crate::Row;
use crate::judge::{Judge, rolled_back, tolerate};
use crate::syntax::quoted;

const TIMEOUT: Duration = Duration::from_secs(5);
/// The most queries spent on finding which of some values make a query fail.
const MAX_FAILURES: usize = 100;
const SEPARATOR: &str = "\u{1f}";
const BORROWED: usize = 8;

pub(super) struct Server<'a> {
    judge: &'a Judge<'a>,
    answers: HashMap<String, Option<Vec<Row>>>,
}

impl<'a> Server<'a> {
    pub fn new(judge: &'a Judge<'a>) -> Self {
        Self { judge, answers: HashMap::new() }
    }

    /// `None` when the query fails.
    async fn ask(&mut self, sql: String) -> Result<Option<Vec<Row>>> {
        self.judge.limit(TIMEOUT)?;
        if let Some(known) = self.answers.get(&sql) {
            return Ok(known.clone());
        }
        let rows = tolerate(self.judge.ask(&sql, TIMEOUT).await)?;
        // Past the deadline, a failure says nothing of the values.
        self.judge.limit(TIMEOUT)?;
        self.answers.insert(sql, rows.clone());
        Ok(rows)
    }

    /// Asks about `count` values, halving whatever part fails. `None` when no part works.
    async fn ask_in_parts(
        &mut self,
        count: usize,
        mut failures: usize,
        sql: impl Fn(Range<usize>) -> String,
    ) -> Result<Option<Vec<Row>>> {
        let (mut pending, mut found) = (Vec::from_iter(Some(0..count)), None::<Vec<Row>>);
        while let Some(part) = pending.pop().filter(|part| failures > 0 && !part.is_empty()) {
            if let Some(rows) = self.ask(sql(part.clone())).await? {
                found.get_or_insert_default().extend(rows);
            } else {
                failures -= 1;
                let middle = part.start + part.len() / 2;
                pending.extend([middle..part.end, part.start..middle].into_iter().filter(|_| part.len() > 1));
            }
        }
        Ok(found)
    }

    /// The value of an expression that has no columns.
    pub async fn evaluate(&mut self, expr: &str) -> Result<Option<String>> {
        let rows = self.ask(format!("SELECT CAST(({expr}) AS text) LIMIT 1")).await?;
        Ok(rows.and_then(|mut rows| rows.pop()?.pop()?))
    }

    /// Whether the column's type, which may be a domain, has NULL.
    pub async fn takes_null(&mut self, column: &Column) -> Result<bool> {
        Ok(column.type_name == column.base_type
            || self.ask(format!("SELECT CAST(NULL AS {})", column.type_name)).await?.is_some())
    }

    /// Each text as the column's type prints it, or `None` where it is not of that type.
    pub async fn cast(&mut self, column: &Column, texts: &[String]) -> Result<Vec<Option<String>>> {
        let is_likely = |text: &str| plausible(column, text) && !text.contains(SEPARATOR);
        let likely: Vec<_> = texts.iter().enumerate().filter(|(_, text)| is_likely(text)).collect();
        let value = self.judge.session.sandbox()?.read_as(column, "substr(item, 6)");
        // One string to split: DuckDB takes five times as long over a `VALUES` list.
        let sql = |part: Range<usize>| {
            let items: Vec<_> = likely[part].iter().map(|(at, text)| format!("{at:05}{text}")).collect();
            format!(
                "SELECT substr(item, 1, 5), CAST({value} AS text) \
                 FROM unnest(string_to_array({}, '{SEPARATOR}')) AS t (item)",
                quote_literal(&items.join(SEPARATOR))
            )
        };
        let mut printed = vec![None; texts.len()];
        for mut row in self.ask_in_parts(likely.len(), MAX_FAILURES, sql).await?.unwrap_or_default() {
            let text = row.pop().flatten();
            if let Some(slot) = number(row.first()).and_then(|at| printed.get_mut(usize::from(at))) {
                *slot = text;
            }
        }
        Ok(printed)
    }

    /// The combinations of `tried` for which the condition is true.
    pub async fn satisfying(
        &mut self,
        condition: &str,
        columns: &[&Column],
        domains: &[&Domain],
        tried: &[Vec<Value>],
    ) -> Result<Option<Vec<Vec<Value>>>> {
        let source = |at: usize, values: &[Value]| {
            let row = |&value: &Value| {
                format!("({value}, {})", domains[at].text(value).map_or("NULL".into(), quote_literal))
            };
            let rows = values.iter().map(row).collect::<Vec<_>>().join(", ");
            let collation =
                columns[at].collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
            let typed = format!("CAST(v AS {}){collation}", columns[at].base_type);
            format!("(SELECT i AS i{at}, {typed} AS c{at} FROM (VALUES {rows}) AS t (i, v)) AS t{at}")
        };
        let positions = (0..tried.len()).map(|at| format!("i{at}")).collect::<Vec<_>>().join(", ");
        let others: String = tried
            .iter()
            .enumerate()
            .skip(1)
            .map(|(at, values)| format!(", {}", source(at, values)))
            .collect();
        let sql = |part: Range<usize>| {
            format!("SELECT {positions} FROM {}{others} WHERE {condition}", source(0, &tried[0][part]))
        };
        let failures = if tried.len() == 1 { MAX_FAILURES } else { MAX_FAILURES / 8 };
        let rows = self.ask_in_parts(tried[0].len(), failures, sql).await?;
        let values = |row: &Row| row.iter().map(|cell| number(Some(cell))).collect();
        Ok(rows.map(|rows| rows.iter().filter_map(values).collect()))
    }

    /// A few of the values that the fork's rows have in this column.
    pub async fn real_values(&self, table: &TableName, column: &Column) -> Result<Vec<String>> {
        let (session, name) = (self.judge.session, quoted(&column.name));
        let sql = format!("SELECT CAST({name} AS text) FROM {table} WHERE {name} IS NOT NULL LIMIT 200");
        let rows = tolerate(rolled_back(session, session.query(&sql, TIMEOUT)).await)?;
        let mut texts = Vec::new();
        for text in rows.into_iter().flatten().flatten().flatten() {
            if texts.len() < BORROWED && !texts.contains(&text) {
                texts.push(text);
            }
        }
        Ok(texts)
    }
}

fn number(cell: Option<&Option<String>>) -> Option<Value> {
    cell?.as_ref()?.parse().ok()
}
