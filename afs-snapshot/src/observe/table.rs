//! One table's shape.

use std::collections::{BTreeMap, HashMap};

use afs_core::{Column, Index, QueryExecutor, Result, Rows, Table, TypeCategory, quote_ident, quote_literal};
use afs_sql::printed;

use super::cells::{Tally, part};
use super::conditions::{Wanted, ungenerated};
use super::sample::Sampler;
use super::{Observer, Storage, rounded};
use crate::axis::DAY;
use crate::{Axis, Cell, ColumnShape, Form, Key, Part, Reference, TableShape, Values};

/// A table with a later time than this long ago is still in use.
const RECENT: i64 = 7 * DAY;
/// Statistics that have seen more of the rows are as good as fresh.
const FRESH: f64 = 0.99;
/// A value in this many sampled rows is among the common ones of any `ANALYZE` that saw it, while there is room.
const UNMISSABLE: (usize, usize) = (100, 100);

impl Observer<'_> {
    pub(super) async fn shape(
        &self,
        session: &dyn QueryExecutor,
        table: &Table,
        storage: &Storage,
        warnings: &mut Vec<String>,
    ) -> Result<TableShape> {
        let (sampler, nothing) = (Sampler::new(session, table, storage).await?, Wanted::default());
        let wanted = self.wanted.get(&table.name).unwrap_or(&nothing);
        let columns = Vec::from_iter(table.columns.iter().filter(|column| column.generated.is_none()));
        let mut shape = TableShape {
            name: table.name.clone(),
            rows: sampler.rows,
            bytes: storage.bytes,
            ..TableShape::default()
        };
        shape.is_vacuumed = 2.0 * storage.visible_pages > storage.pages;
        let mut parts = self.catalog.partitions(&table.name).chain([table]);
        let is_analysed = storage.counted_pages > 0.0
            && parts.any(|it| it.columns.iter().any(|it| it.statistics.is_some()));
        if sampler.rows == 0.0 || columns.is_empty() {
            shape.analysed = f64::from(table.rows.is_some());
            return Ok(shape);
        }
        let rows = sampler.rows(&columns, table.bytes.unwrap_or(storage.bytes)).await?;
        let mut seen = storage.counted_pages / storage.pages;
        let mut unsure = Vec::new();
        for (at, column) in columns.iter().enumerate() {
            let values = Vec::from_iter(rows.iter().map(|row| row[at].as_deref()));
            let literals = wanted.literals.get(&column.name).cloned().unwrap_or_default();
            let tally = Tally {
                known: Some(&self.known),
                keeps_values: self.kept.contains(&(table.name.clone(), column.name.clone())),
                literals: &literals,
                distinct: column.statistics.as_ref().and_then(|it| it.distinct),
                ..self.tally(sampler.rows)
            };
            let described = tally.column(column, &values).unwrap_or_else(|| {
                let why = format!(
                    "AFS cannot make up values of the type {} for {}",
                    column.type_name,
                    quote_ident(&column.name)
                );
                match column.not_null {
                    true => shape.unfilled = Some(why),
                    false => warnings.push(format!("In {}, {why}, which will be NULL.", table.name)),
                }
                ColumnShape { nulls: Part::Spread(1.0), ..ColumnShape::default() }
            });
            for (place, cell) in described.values.cells.iter().enumerate() {
                let is_unsure = literals.values().any(|is_sought| *is_sought)
                    && sampler.is_unsure(cell.share(), rows.len() as f64);
                let question = condition(column, cell).filter(|_| is_unsure);
                let is_sought =
                    || cell.value.is_some() && table.checks.is_empty() && column.domain_checks.is_empty();
                unsure.extend(question.map(|sql| ((at, place), (sql, cell.share(), is_sought()))));
            }
            seen = seen.min(first_unseen(column, &values));
            shape.columns.push(ColumnShape {
                name: column.name.clone(),
                type_name: column.base_type.clone(),
                ..described
            });
        }
        // Times that may be compared with each other move together or not at all.
        let is_time = |column: &&mut ColumnShape| {
            matches!(column.values.form, Form::Ordered(Axis::Date | Axis::Timestamp))
        };
        let is_free =
            |column: &&mut ColumnShape| wanted.literals.get(&column.name).is_none_or(BTreeMap::is_empty);
        let (free, bound): (Vec<_>, Vec<_>) = shape.columns.iter_mut().filter(is_time).partition(is_free);
        if free.iter().any(|it| self.is_recent(&it.values)) && (bound.is_empty() || table.checks.is_empty()) {
            free.into_iter().for_each(|column| column.follows_clock = true);
        }
        shape.analysed = if !is_analysed {
            0.0
        } else if seen > FRESH {
            1.0
        } else {
            rounded(seen)
        };

        let (places, questions): (Vec<_>, Vec<_>) = unsure.into_iter().unzip();
        for ((at, place), share) in places.into_iter().zip(sampler.shares(&questions).await?) {
            let cell = &mut shape.columns[at].values.cells[place];
            match cell.value {
                Some(_) => cell.common = vec![Part::Spread(share)],
                None => {
                    (cell.common, cell.rest, cell.distinct) =
                        (Vec::new(), share, (share * sampler.rows).round())
                }
            }
        }
        shape.columns.iter_mut().for_each(|column| column.values.cells.retain(|cell| cell.share() > 0.0));
        for set in &wanted.conditions {
            match sampler.count(set).await? {
                Some(counted) => shape.conditions.push(counted),
                None => warnings
                    .push(format!("The conditions of {} could not be counted on {}.", set.of, table.name)),
            }
        }
        let binds = |index: &&Index| index.unique || storage.exclusions.contains(&index.name);
        shape.keys = table.indexes.iter().filter(binds).map(|index| key(index, table)).collect();
        let declared = table.foreign_keys.iter().map(|key| Reference {
            columns: key.columns.clone(),
            table: self
                .catalog
                .table(&key.references)
                .map_or(&key.references, |it| &self.catalog.root(it).name)
                .clone(),
            referenced: key.referenced_columns.clone(),
            is_declared: true,
            ..Reference::default()
        });
        shape.references =
            declared.chain(wanted.joins.clone()).map(|it| self.fan_out(it, &shape, &rows)).collect();
        Ok(shape)
    }

    fn is_recent(&self, values: &Values) -> bool {
        let Form::Ordered(axis) = values.form else { return false };
        let last = values.cells.iter().filter_map(|cell| axis.parse(&cell.between.as_ref()?.1)).max();
        last > axis.of_time(self.now - RECENT)
    }

    fn tally(&self, rows: f64) -> Tally<'_> {
        const NONE: &BTreeMap<String, bool> = &BTreeMap::new();
        Tally { known: None, keeps_values: false, literals: NONE, rows, distinct: None, now: self.now }
    }

    fn fan_out(&self, mut reference: Reference, shape: &TableShape, rows: &Rows) -> Reference {
        let positions = shape.positions(&reference.columns).unwrap_or_default();
        let mut values = positions
            .iter()
            .map(|at| &shape.columns[*at].values)
            .max_by_key(|it| it.distinct() as u64)
            .cloned()
            .unwrap_or_default();
        if positions.len() > 1 {
            let key = |row: &Vec<Option<String>>| {
                Some(positions.iter().map(|at| row[*at].as_deref()).collect::<Option<Vec<_>>>()?.join("\0"))
            };
            let keys = Vec::from_iter(rows.iter().map(key));
            let at_least = Tally { distinct: Some(values.distinct()), ..self.tally(shape.rows) };
            let tallied = |tally: Tally| {
                tally.unordered(Form::Uuid, &Vec::from_iter(keys.iter().map(Option::as_deref))).0
            };
            values = std::cmp::max_by_key(tallied(at_least), tallied(self.tally(shape.rows)), |it| {
                it.distinct() as u64
            });
            reference.keys.clone_from(&values.cells);
        }
        reference.fan_out = rounded(
            shape.rows * values.cells.iter().map(Cell::share).sum::<f64>() / values.distinct().max(1.0),
        );
        reference
    }
}

/// What picks the rows of a cell that literals bound.
fn condition(column: &Column, cell: &Cell) -> Option<String> {
    let name = quote_ident(&column.name);
    match (&cell.value, &cell.between) {
        (Some(value), _) => Some(format!("{name} = {}", quote_literal(value))),
        (_, Some((from, to))) if cell.is_exact => {
            Some(format!("{name} >= {} AND {name} < {}", quote_literal(from), quote_literal(to)))
        }
        _ => None,
    }
}

/// Where the rows begin that have a common value of which the planner's statistics know nothing; else 1.
fn first_unseen(column: &Column, values: &[Option<&str>]) -> f64 {
    use TypeCategory::{Enum, Integer, Text, Uuid};
    let Some(known) = column.statistics.as_ref().filter(|it| (1..UNMISSABLE.1).contains(&it.common.len()))
    else {
        return 1.0;
    };
    let mut places: HashMap<_, Vec<_>> = HashMap::new();
    values
        .iter()
        .zip(0..)
        .filter_map(|(value, at)| Some(((*value)?, at)))
        .for_each(|(value, at)| places.entry(value).or_default().push(at));
    let is_unseen = |value: &str| {
        matches!(column.category, Integer | Text | Enum | Uuid)
            && known.histogram.is_empty()
            && known.common.iter().all(|(common, _)| common.trim_end() != value.trim_end())
    };
    let late = places.iter().filter(|(value, at)| at.len() >= UNMISSABLE.0 && is_unseen(value)).filter_map(
        |(_, at)| match part(at, values.len()) {
            Part::Placed(_, [first, ..]) if first > 0.0 => Some(first),
            _ => None,
        },
    );
    late.fold(1.0, f64::min)
}

fn key(index: &Index, table: &Table) -> Key {
    let parts = Vec::from_iter(index.keys.iter().map(|key| key.expression.clone()));
    let mut key = Key { name: index.name.clone(), predicate: index.predicate.clone(), ..Key::default() };
    for part in &parts {
        let term = printed::term(&ungenerated(part, table));
        let mut columns = Vec::from_iter(term.columns.into_iter().map(|column| column.name));
        if let ([start, end], false) = (&columns[..], index.unique) {
            key.period = Some((start.clone(), end.clone()));
            columns.pop();
        }
        columns.retain(|name| !key.columns.contains(name));
        key.columns.extend(columns);
    }
    Key { parts, ..key }
}
