//! One table's shape.

use std::collections::{BTreeMap, HashMap};

use afs_core::{Column, Index, QueryExecutor, Result, Rows, Table, TypeCategory, quote_ident, quote_literal};
use afs_sql::printed;

use super::cells::{NO_LITERALS, Tally, part};
use super::conditions::{Wanted, ungenerated};
use super::sample::Sampler;
use super::{Observer, Storage, rounded};
use crate::axis::DAY;
use crate::literal::columns_in;
use crate::{Axis, Cell, ColumnShape, Form, Key, Part, TableShape};

/// A table with a later time than this long ago is still in use.
const RECENT: i64 = 7 * DAY;
/// A column with values for this share of its rows gains more as it grows, by the planner's own rule.
const GROWING: f64 = 0.1;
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
        for (at, column) in columns.iter().enumerate() {
            let values = Vec::from_iter(rows.iter().map(|row| row[at].as_deref()));
            let described = self.column(table, column, sampler.rows, &values).unwrap_or_else(|| {
                let name = quote_ident(&column.name);
                let why = format!("AFS cannot make up values of the type {} for {name}", column.type_name);
                match column.not_null {
                    true => shape.unfilled = Some(why),
                    false => warnings.push(format!("In {}, {why}, which will be NULL.", table.name)),
                }
                ColumnShape { nulls: Part::Spread(1.0), ..ColumnShape::default() }
            });
            let (name, type_name) = (column.name.clone(), column.base_type.clone());
            shape.columns.push(ColumnShape { name, type_name, ..described });
        }
        let seen = columns.iter().enumerate().map(|(at, column)| first_unseen(column, &rows, at));
        shape.analysed = match seen.fold(storage.counted_pages / storage.pages, f64::min) {
            _ if !is_analysed => 0.0,
            FRESH.. => 1.0,
            seen => rounded(seen),
        };
        self.follow_clock(table, &mut shape, wanted);
        count_rare(table, &mut shape, wanted, &sampler, rows.len() as f64).await?;
        for set in &wanted.conditions {
            match sampler.count(set).await? {
                Some(counted) => shape.conditions.push(counted),
                None => warnings
                    .push(format!("The conditions of {} could not be counted on {}.", set.of, table.name)),
            }
        }
        let binds = |index: &&Index| index.unique || storage.exclusions.contains(&index.name);
        shape.keys = table.indexes.iter().filter(binds).map(|index| key(index, table)).collect();
        let references = self.references(table, &shape, wanted, &sampler).await?;
        shape.references = references.into_iter().map(|it| self.fan_out(it, &shape, &rows)).collect();
        Ok(shape)
    }

    fn column(
        &self,
        table: &Table,
        column: &Column,
        rows: f64,
        values: &[Option<&str>],
    ) -> Option<ColumnShape> {
        let distinct = |table: &Table| table.column(&column.name)?.statistics.as_ref()?.distinct;
        // Autovacuum analyses only the partitions. Values that grow with those are taken to be each one's own.
        let parts = self.catalog.partitions(&table.name).filter_map(|it| Some((distinct(it)?, it.rows?)));
        let of_parts = parts.map(|(distinct, rows)| (distinct, distinct > GROWING * rows));
        let of_parts =
            of_parts.fold(0.0, |all: f64, (own, grows)| if grows { all + own } else { all.max(own) });
        let (plain, literals) =
            (self.tally(rows), self.wanted.get(&table.name).and_then(|it| it.literals.get(&column.name)));
        let tally = Tally {
            known: Some(&self.known),
            keeps_values: self.kept.contains(&(table.name.clone(), column.name.clone())),
            literals: literals.unwrap_or(plain.literals),
            distinct: distinct(table).or((of_parts > 0.0).then_some(of_parts)),
            ..plain
        };
        tally.column(column, values)
    }

    /// Times that a check may compare with each other move together or not at all.
    fn follow_clock(&self, table: &Table, shape: &mut TableShape, wanted: &Wanted) {
        let (mut free, mut is_recent, mut is_held) = (Vec::new(), false, false);
        for column in &mut shape.columns {
            let Form::Ordered(axis @ (Axis::Date | Axis::Timestamp)) = column.values.form else { continue };
            let mut literals = wanted.literals.get(&column.name).into_iter().flat_map(BTreeMap::keys);
            if literals.any(|literal| axis.parse(literal).is_some()) {
                is_held |= table.checks.values().any(|sql| columns_in(sql).contains(&column.name));
            } else {
                let last =
                    column.values.cells.iter().filter_map(|cell| axis.parse(&cell.between.as_ref()?.1)).max();
                is_recent |= last > axis.of_time(self.now - RECENT);
                free.push(column);
            }
        }
        free.into_iter().for_each(|column| column.follows_clock = is_recent && !is_held);
    }

    pub(super) fn tally(&self, rows: f64) -> Tally<'_> {
        Tally { known: None, keeps_values: false, literals: NO_LITERALS, rows, distinct: None, now: self.now }
    }
}

/// Asks for the shares of what statements look for, where the `sampled` rows had little of it or none.
async fn count_rare(
    table: &Table,
    shape: &mut TableShape,
    wanted: &Wanted,
    sampler: &Sampler<'_>,
    sampled: f64,
) -> Result<()> {
    let (mut places, mut questions) = (Vec::new(), Vec::new());
    for (at, described) in shape.columns.iter().enumerate() {
        let (Some(column), name) = (table.column(&described.name), quote_ident(&described.name)) else {
            continue;
        };
        // The planner expects a row even of a value that a check rules out.
        let may_guess = column.domain_checks.is_empty()
            && !table.checks.values().any(|sql| columns_in(sql).contains(&column.name));
        let is_sought = wanted.literals.get(&column.name).is_some_and(|all| all.values().any(|it| *it));
        let cells = described.values.cells.iter().enumerate().filter(|_| is_sought);
        let cells = cells.filter_map(|(place, cell)| {
            Some((Some(place), condition(column, cell)?, cell.share(), may_guess && cell.value.is_some()))
        });
        let is_null = format!("{name} IS NULL");
        let is_tested = wanted.conditions.iter().flat_map(|set| &set.each).any(|it| it.sql == is_null)
            && !column.not_null;
        for (place, sql, share, is_guessed) in
            cells.chain(is_tested.then_some((None, is_null, described.nulls.share(), may_guess)))
        {
            if sampler.is_unsure(share, sampled) {
                places.push((at, place));
                questions.push((sql, share, is_guessed));
            }
        }
    }
    for ((at, place), share) in places.into_iter().zip(sampler.shares(&questions).await?) {
        let column = &mut shape.columns[at];
        let with_share = |part: Part| {
            if let Part::Placed(_, places) = part { Part::Placed(share, places) } else { Part::Spread(share) }
        };
        match place.map(|place| &mut column.values.cells[place]) {
            None => column.nulls = with_share(column.nulls),
            Some(cell) if cell.value.is_some() => cell.common[0] = with_share(cell.common[0]),
            Some(cell) => {
                (cell.common, cell.frequent) = Default::default();
                (cell.rest, cell.distinct) = (share, (share * sampler.rows).round());
            }
        }
    }
    shape.columns.iter_mut().for_each(|column| column.values.cells.retain(|cell| cell.share() > 0.0));
    Ok(())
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
fn first_unseen(column: &Column, rows: &Rows, at: usize) -> f64 {
    use TypeCategory::{Enum, Integer, Text, Uuid};
    let Some(known) = column.statistics.as_ref().filter(|it| (1..UNMISSABLE.1).contains(&it.common.len()))
    else {
        return 1.0;
    };
    let mut places: HashMap<_, Vec<_>> = HashMap::new();
    for (place, row) in rows.iter().enumerate() {
        row[at].iter().for_each(|value| places.entry(value).or_default().push(place));
    }
    let is_unseen = |value: &str| {
        matches!(column.category, Integer | Text | Enum | Uuid)
            && known.histogram.is_empty()
            && known.common.iter().all(|(common, _)| common.trim_end() != value.trim_end())
    };
    let late = places.iter().filter(|(value, at)| at.len() >= UNMISSABLE.0 && is_unseen(value)).filter_map(
        |(_, at)| match part(at, rows.len()) {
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
