//! The real values that a statement's parameters can take.

use std::collections::HashMap;
use std::time::Duration;

use afs_bench::or_nothing;
use afs_core::{
    Catalog, Column, QueryExecutor, Result, RowSink, Rows, StatementKind, Table, TableName, TypeCategory,
    quote_ident,
};
use afs_sql::parameters::{Slot, Use, literals};

use super::values::{self, Attempt, Values};
use super::{Form, SAMPLE};

/// How many rows a sampler looks at, and how many of them it returns.
const SCANNED_ROWS: usize = 200_000;
const SAMPLED_ROWS: usize = 400;
/// Rows that are only copied into a new one may be any.
const COPIED_ROWS: usize = 2000;
/// Other values are drawn for many statements, and their ends are looked for apart, so fewer rows will do.
const SCANNED_FOR_OTHERS: usize = 40_000;
/// As many keys as the longest list that is tried.
pub(super) const SAMPLED_KEYS: usize = 1000;
/// A table's least and greatest values are looked for only where that is quick.
const ENDS_LIMIT: Duration = Duration::from_millis(300);
/// An order of rows that looks random, is the same each time, and is arithmetic that every engine has.
const SHUFFLED: &str = "row_number() OVER () * row_number() OVER () % 4294967291 * 1103515245 % 4294967291";
const SAMPLING_LIMIT: Duration = Duration::from_secs(2);
/// A state has at most this many values, each in this many rows on average.
const STATES: (f64, f64) = (24.0, 10.0);
/// Foreign keys can run in a circle.
const MAX_REFERENCES: usize = 5;

pub(super) struct Pool<'a> {
    pub catalog: &'a Catalog,
    /// Each sampler's rows.
    pub rows: Vec<Rows>,
    /// The stored column that each parameter goes with.
    pub origins: Vec<Option<(&'a Table, &'a Column)>>,
    /// For each parameter that meets a key, the first that meets the same one.
    pub keys: Vec<Option<usize>>,
    /// For each such first one, values that are drawn with no regard to how many rows have them.
    pub even: HashMap<usize, Vec<String>>,
}

/// The key that a column is or points at.
fn referenced(catalog: &Catalog, (table, column): (&Table, &Column)) -> Option<(TableName, String)> {
    let parent = |(table, column): &(TableName, String)| {
        catalog.table(table)?.foreign_keys.iter().find_map(|key| {
            let at = key.columns.iter().position(|name| name == column)?;
            Some((key.references.clone(), key.referenced_columns[at].clone()))
        })
    };
    let own = (table.name.clone(), column.name.clone());
    let root = std::iter::successors(parent(&own), parent).take(MAX_REFERENCES).last();
    root.or((table.primary_key() == Some(std::slice::from_ref(&column.name))).then_some(own))
}

impl<'a> Pool<'a> {
    /// The rows for a call that has its `own` values end with their least and their greatest.
    pub async fn sample(
        form: &Form,
        session: &dyn QueryExecutor,
        catalog: &'a Catalog,
        own: Option<&Values>,
    ) -> Result<Self> {
        let mut pool = Self::trace(form, catalog);
        for (at, sampler) in form.template.samplers.iter().enumerate() {
            let uses = form.uses_of(at);
            let values = own.cloned().unwrap_or_else(|| values::draw(form, &pool, &Attempt::new(0, None)));
            let rows = |sql: String, limit| rows(form, session, sql, values.clone(), limit);
            let columns =
                Vec::from_iter(sampler.columns.iter().zip(0..).map(|(sql, at)| format!("{sql} AS c{at}")))
                    .join(", ");
            let most = match own {
                _ if uses.iter().all(|(.., usage)| matches!(usage, Use::Stored(_))) => COPIED_ROWS,
                Some(_) => SCANNED_FOR_OTHERS,
                None => SCANNED_ROWS,
            };
            let is_needed = own.is_none() || uses.iter().any(|(.., usage)| usage.picks_rows());
            let mut sample = Rows::new();
            // A sampler that fails is tried on fewer rows, and then with fewer of the statement's conditions.
            for ((with, rest), scanned) in
                sampler.sources.iter().flat_map(|it| [(it, most), (it, SAMPLED_ROWS)]).filter(|_| is_needed)
            {
                let from =
                    |limit: &str| format!("{with} SELECT * FROM (SELECT {columns} {rest} {limit}) {SAMPLE}");
                sample = rows(
                    format!("{} ORDER BY {SHUFFLED} LIMIT {SAMPLED_ROWS}", from(&format!("LIMIT {scanned}"))),
                    SAMPLING_LIMIT,
                )
                .await?;
                if sample.is_empty() {
                    continue;
                }
                let range = uses.iter().find(|(.., usage)| matches!(usage, Use::Lower | Use::Upper));
                let key = range
                    .or(uses.iter().find(|(.., usage)| usage.picks_rows()))
                    .map_or(0, |(_, column, _)| *column);
                for direction in ["", "DESC"].into_iter().filter(|_| own.is_some() && scanned == most) {
                    let end =
                        format!("{} WHERE c{key} IS NOT NULL ORDER BY c{key} {direction} LIMIT 1", from(""));
                    let row = rows(end, ENDS_LIMIT).await?;
                    if row.is_empty() {
                        break;
                    }
                    sample.extend(row);
                }
                break;
            }
            pool.rows.push(sample);
        }
        Ok(pool)
    }

    /// Where a schema declares no foreign keys, columns that have one name and end in `id` hold one key.
    fn trace(form: &Form, catalog: &'a Catalog) -> Self {
        let count = form.template.slots.len();
        let (mut origins, mut keys, mut met) = (vec![None; count], vec![None; count], Vec::new());
        for (at, sampler) in form.template.samplers.iter().enumerate() {
            let bind = |(with, rest): &(String, String)| {
                afs_sql::binder::origins(
                    &format!("{with} SELECT {} {rest}", sampler.bare_columns().join(", ")),
                    catalog,
                )
            };
            let bound = sampler.sources.iter().find_map(bind).unwrap_or_default();
            for (position, column, usage) in form.uses_of(at) {
                origins[position] = bound.get(column).copied().flatten();
                let name = sampler.columns[column].rsplit('.').next().unwrap_or_default().trim_matches('"');
                let name = (name.ends_with("Id") || name.to_lowercase().ends_with("_id")).then_some(name);
                let root = origins[position].and_then(|origin| referenced(catalog, origin));
                if matches!(usage, Use::Equal | Use::Other | Use::List) && (name.is_some() || root.is_some())
                {
                    let first = met.iter().find(|(_, other_root, other_name)| match (&root, other_root) {
                        (Some(root), Some(other)) => root == other,
                        _ => name.is_some() && name == *other_name,
                    });
                    keys[position] = first.map(|(first, ..)| *first);
                    if keys[position].is_none() {
                        keys[position] = Some(position);
                        met.push((position, root, name));
                    }
                }
            }
        }
        Self { catalog, rows: Vec::new(), origins, keys, even: HashMap::new() }
    }

    /// A sampled row favours the keys that have many rows, and never shows those that have none.
    pub async fn add_even_keys(&mut self, form: &Form, session: &dyn QueryExecutor) -> Result<()> {
        for first in (0..self.keys.len()).filter(|at| self.keys[*at] == Some(*at)) {
            let Some((table, column)) = self.origins[first] else { continue };
            let (table, column) = referenced(self.catalog, (table, column))
                .unwrap_or((table.name.clone(), column.name.clone()));
            let keys =
                format!("SELECT {} AS c FROM {table} LIMIT {SCANNED_FOR_OTHERS}", quote_ident(&column));
            let sql = format!(
                "SELECT * FROM (SELECT DISTINCT c FROM ({keys}) k) {SAMPLE} ORDER BY {SHUFFLED} LIMIT {SAMPLED_KEYS}"
            );
            let found = rows(form, session, sql, Vec::new(), SAMPLING_LIMIT).await?;
            let found: Vec<_> = found.into_iter().flatten().flatten().collect();
            self.even.extend((!found.is_empty()).then_some((first, found)));
        }
        Ok(())
    }

    /// Every value of a flag, an enum or a state that a parameter meets, the commonest first; else none.
    pub fn states(&self, form: &Form, position: usize) -> Vec<String> {
        let mut sampled: Vec<(&String, usize)> = Vec::new();
        if let Slot::Column { sampler, column, .. } = form.template.slots[position] {
            for value in self.rows.get(sampler).into_iter().flatten().filter_map(|row| row[column].as_ref()) {
                match sampled.iter_mut().find(|(known, _)| *known == value) {
                    Some((_, count)) => *count += 1,
                    None => sampled.push((value, 1)),
                }
            }
        }
        sampled.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let (mut distinct, mut rows) =
            (sampled.len() as f64, sampled.iter().map(|it| it.1).sum::<usize>() as f64);
        let mut states: Vec<_> = sampled.into_iter().map(|(value, _)| value.clone()).collect();
        let mut family = form.types[position].1;
        if let Some((table, column)) = self.origins[position] {
            family = column.category;
            if let Some(known) = &column.statistics {
                (distinct, rows) = (known.distinct.unwrap_or(distinct), table.rows.unwrap_or(rows));
                states.extend(
                    known.common.iter().map(|(value, _)| value.clone()).chain(known.histogram.clone()),
                );
            }
            // A queue that is drained has no row in the state that is polled for.
            let names_it =
                |sql: &&String| afs_sql::names_in(sql).is_ok_and(|names| names.contains(&column.name));
            let declared = column.default.iter().chain(table.checks.values().filter(names_it));
            let declared = declared.flat_map(|sql| literals(sql)).filter(|_| family == TypeCategory::Text);
            states.extend(column.labels.iter().cloned().chain(declared));
        }
        match family {
            TypeCategory::Boolean => states.extend(["f", "t"].map(str::to_owned)),
            TypeCategory::Enum => {}
            TypeCategory::Text | TypeCategory::Integer | TypeCategory::Uuid
                if distinct <= STATES.0 && rows >= STATES.1 * distinct => {}
            _ => return Vec::new(),
        }
        let mut seen = std::collections::HashSet::new();
        states.retain(|value| seen.insert(value.clone()));
        states
    }
}

/// None where the query fails.
async fn rows(
    form: &Form,
    session: &dyn QueryExecutor,
    sql: String,
    values: Values,
    limit: Duration,
) -> Result<Rows> {
    let (mut call, mut rows) = (form.with_values(&sql, values)?.with_timeout(limit), Kept::default());
    call.statement.kind = StatementKind::Select;
    Ok(or_nothing(session.answer(&call, &[], &mut rows).await)?.map(|_| rows.0).unwrap_or_default())
}

#[derive(Default)]
struct Kept(Rows);

impl RowSink for Kept {
    fn row(&mut self, _: usize, values: &[Option<&str>]) -> Result<()> {
        const MAX_VALUE_BYTES: usize = 32 << 10;
        let kept =
            |value: &Option<&str>| value.filter(|text| text.len() <= MAX_VALUE_BYTES).map(str::to_owned);
        self.0.push(values.iter().map(kept).collect());
        Ok(())
    }
}
