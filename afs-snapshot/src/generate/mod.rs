//! Rows from shapes. The same snapshot, scale and shift give the same rows.

mod cells;
mod domain;
mod keys;
mod learn;
mod marker;
mod order;
mod rules;
mod writer;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use afs_core::{Error, QueryExecutor, Result, units};

use self::domain::{Domain, Draw, Needs, shrink};
use self::keys::{Layout, Role};
use self::learn::Learner;
use self::marker::Marker;
use self::order::{hash, salt};
use self::rules::Rule;
use crate::literal::{columns_in, scalars};
use crate::{Axis, Conditions, Form, Snapshot, TableShape, Values};

/// What every row takes beside its values, and every table when it is empty.
const OVERHEAD: (f64, f64) = (28.0, 8192.0);
/// Rules are fitted on this many rows, or on fewer where those would hold more values than this.
const FITTED: (u64, u64) = (100_000, 1_000_000);
/// Halving the scale this often settles it to a millionth, even for petabytes.
const HALVINGS: usize = 60;

/// One row, before it is text.
#[derive(Clone)]
struct Row {
    number: u64,
    draws: Vec<Draw>,
    /// The markers that it bears, a bit for each.
    marks: u128,
}

struct Table {
    number: usize,
    rows: u64,
    /// Its rows as a share of the source's.
    scale: f64,
    salt: u64,
    layout: Layout,
    domains: Vec<Domain>,
    markers: Vec<(usize, Marker)>,
    rules: Vec<Rule>,
    /// For each tuple that shares columns with another, the parent's rows by their values in those.
    indexes: HashMap<usize, HashMap<String, Vec<u64>>>,
}

/// Makes the rows of a snapshot's tables, which it knows by their places in the file.
pub struct Generator<'a> {
    shapes: &'a [TableShape],
    tables: Vec<Table>,
}

impl TableShape {
    /// Its rows at a scale.
    pub fn rows_at(&self, scale: f64) -> u64 {
        if self.unfilled.is_some() { 0 } else { shrink(self.rows, scale).round() as u64 }
    }

    fn bytes_at(&self, scale: f64) -> f64 {
        // Whatever size a file claims, its rows take at least this.
        let width = OVERHEAD.0
            + self.columns.iter().map(|it| (1.0 - it.nulls.share()) * it.values.width() / 4.0).sum::<f64>();
        OVERHEAD.1 + self.rows_at(scale) as f64 * width.max(self.bytes as f64 / self.rows.max(1.0))
    }
}

impl Snapshot {
    /// The size of its tables and indexes at a scale.
    pub fn bytes_at(&self, scale: f64) -> u64 {
        self.tables.iter().map(|table| table.bytes_at(scale)).sum::<f64>() as u64
    }

    /// The greatest scale at which it fits.
    pub fn scale_for(&self, limit: u64) -> Result<f64> {
        if self.bytes_at(0.0) > limit {
            let [limit, least] = [limit, self.bytes_at(0.0)].map(|bytes| units::size(bytes as f64));
            return Err(Error::input(format!(
                "the snapshot's tables do not fit in {limit}, however far they are scaled down"
            ))
            .with_hint(format!("give a --size-limit well over {least}")));
        }
        let (mut low, mut high) = (if self.bytes_at(1.0) <= limit { 1.0 } else { 0.0 }, 1.0);
        for _ in 0..HALVINGS {
            let middle = (low + high) / 2.0;
            *(if self.bytes_at(middle) <= limit { &mut low } else { &mut high }) = middle;
        }
        Ok(low)
    }

    /// Whether its rows depend on when they are made.
    pub fn follows_clock(&self) -> bool {
        self.tables.iter().flat_map(|table| &table.columns).any(|column| column.follows_clock)
    }
}

/// Builds each column's domain after that of the column that it points at.
struct Builder<'a> {
    shapes: &'a [TableShape],
    layouts: Vec<Layout>,
    rows: Vec<u64>,
    shift: i64,
    built: HashMap<(usize, usize), Domain>,
}

impl Builder<'_> {
    fn build(&mut self, table: usize, column: usize) {
        let mut chain = vec![(table, column)];
        while let Some(&(table, column)) = chain.last().filter(|last| !self.built.contains_key(last)) {
            match self.layouts[table].columns[column].parent.map(|it| (it.0, it.1)) {
                Some(parent) if chain.contains(&parent) => self.layouts[table].columns[column].parent = None,
                Some(parent) => chain.push(parent),
                None => break,
            }
        }
        for (table, column) in chain.into_iter().rev() {
            if !self.built.contains_key(&(table, column)) {
                self.built.insert((table, column), self.domain(table, column));
            }
        }
    }

    fn domain(&self, table: usize, column: usize) -> Domain {
        let (shape, layout) = (&self.shapes[table], &self.layouts[table]);
        let (own, plan) = (&shape.columns[column], layout.columns[column]);
        let conditions = shape.conditions.iter().filter(|set| !set.is_constraint).flat_map(|set| &set.each);
        let sought =
            conditions.filter(|it| columns_in(&it.sql).contains(&own.name)).flat_map(|it| scalars(&it.sql));
        let sought =
            Vec::from_iter(sought.chain(own.values.cells.iter().filter_map(|cell| cell.value.clone())));
        let avoided =
            Vec::from_iter(sought.iter().flat_map(|literal| marker::words(literal)).map(str::to_owned));
        let mut values = Cow::Borrowed(&own.values);
        if let Role::Referred(tuple, _) = plan.role
            && let Some(reference) = layout.tuples[tuple].reference.map(|at| &shape.references[at])
        {
            values = Cow::Owned(Values { form: Form::Uuid, cells: reference.keys.clone() });
        }
        let needs = Needs {
            rows: self.rows[table],
            scale: (self.rows[table] as f64 / shape.rows).min(1.0),
            nulls: own.nulls,
            order: own.order,
            salt: salt(salt(0, &shape.name.to_string()), &own.name),
            is_unique: plan.is_unique,
            is_fixed: plan.is_fixed,
            least_distinct: plan.least_distinct,
            ceiling: match (&own.values.form, &*own.type_name) {
                (_, "smallint") => i16::MAX.into(),
                (Form::Ordered(Axis::Number(0)), "integer" | "bigint") => i32::MAX.into(),
                _ => 0,
            },
            shift: if own.follows_clock { self.shift } else { 0 },
            avoided: &avoided,
            parent: plan
                .parent
                .map(|(table, column, is_declared)| (&self.built[&(table, column)], is_declared)),
        };
        Domain::new(&values, needs)
    }
}

impl<'a> Generator<'a> {
    /// Recent times move on by `shift`, which is about the snapshot's age.
    pub fn new(shapes: &'a [TableShape], scale: f64, shift: jiff::SignedDuration) -> Self {
        let rows = Vec::from_iter(shapes.iter().map(|shape| shape.rows_at(scale)));
        let (layouts, shift) = (keys::layouts(shapes, &rows), shift.as_micros() as i64);
        let mut builder = Builder { shapes, layouts, rows, shift, built: HashMap::new() };
        for (table, shape) in shapes.iter().enumerate() {
            (0..shape.columns.len()).for_each(|column| builder.build(table, column));
        }
        let table = |(number, shape): (usize, &TableShape)| Table {
            number,
            rows: builder.rows[number],
            scale: (builder.rows[number] as f64 / shape.rows).min(1.0),
            salt: salt(1, &shape.name.to_string()),
            layout: std::mem::take(&mut builder.layouts[number]),
            domains: (0..shape.columns.len())
                .filter_map(|column| builder.built.remove(&(number, column)))
                .collect(),
            markers: Vec::new(),
            rules: Vec::new(),
            indexes: HashMap::new(),
        };
        let mut generator = Self { shapes, tables: shapes.iter().enumerate().map(table).collect() };
        (0..shapes.len()).for_each(|table| generator.index_parents(table));
        generator
    }

    /// Finds out how a table's conditions can be made to hold as often as at the source, and returns those for which
    /// there is no way. The session has the schema. This comes before the rows of any table are written.
    pub async fn learn(&mut self, table: usize, session: &dyn QueryExecutor) -> Result<Vec<String>> {
        let mut sets =
            Vec::from_iter(self.shapes[table].conditions.iter().filter(|_| self.tables[table].rows > 0));
        // The rarer what a statement picks, the less of it another's rule may undo. Constraints have the last word, and
        // one may undo another's.
        let rarest = |set: &Conditions| set.together.values().copied().fold(1.0, f64::min);
        sets.sort_by(|a, b| a.is_constraint.cmp(&b.is_constraint).then(rarest(b).total_cmp(&rarest(a))));
        let first = sets.partition_point(|set| !set.is_constraint);
        sets.extend_from_within(first..sets.len().saturating_sub(1).max(first));
        let mut learner =
            Learner { generator: self, session, table, markers: Vec::new(), missed: Vec::new() };
        let mut tests = HashMap::new();
        for set in sets.iter().rev() {
            for condition in &set.each {
                if !tests.contains_key(&condition.sql) {
                    tests.insert(&condition.sql, learner.learn(condition, set.is_constraint).await?);
                }
            }
        }
        let Learner { markers, missed, .. } = learner;
        let own = &self.tables[table];
        let count = if sets.is_empty() {
            0
        } else {
            own.rows.min(FITTED.0).min(FITTED.1 / own.domains.len().max(1) as u64)
        };
        let number = |nth| order::scale(nth, own.rows, count) + hash(2, nth) % (own.rows / count);
        let (mut rows, mut rules) =
            (Vec::from_iter((0..count).map(|nth| self.natural(table, number(nth)))), Vec::new());
        for (set, nth) in sets.into_iter().zip(0..) {
            let tests = set.each.iter().map(|condition| tests[&condition.sql].clone()).collect();
            if let Some(rule) = Rule::new(set, tests, own, &rows, hash(own.salt, nth)) {
                rows.iter_mut().for_each(|row| rule.apply(own, row));
                rules.push(rule);
            }
        }
        (self.tables[table].markers, self.tables[table].rules) = (markers, rules);
        Ok(missed)
    }

    /// Appends some of a table's rows, as `COPY` reads them. A row for which a key has no value left is passed over.
    pub fn write(&self, table: usize, numbers: Range<u64>, text: &mut String) {
        let own = &self.tables[table];
        let mut row = Row { number: 0, draws: vec![Draw::Null; own.domains.len()], marks: 0 };
        'rows: for number in numbers {
            (row.number, row.marks) = (number, 0);
            row.draws
                .iter_mut()
                .enumerate()
                .for_each(|(column, draw)| *draw = self.draw(table, number, column));
            own.rules.iter().for_each(|rule| rule.apply(own, &mut row));
            let line = text.len();
            for (column, domain) in own.domains.iter().enumerate() {
                text.extend((column > 0).then_some('\t'));
                let start = text.len();
                if self.write_cell(table, &row, column, &own.markers, text) {
                    escape(text, start);
                } else if domain.has_nulls {
                    text.push_str("\\N");
                } else {
                    text.truncate(line);
                    continue 'rows;
                }
            }
            text.push('\n');
        }
    }
}

fn escape(text: &mut String, start: usize) {
    if text.as_bytes()[start..].iter().fold(false, |found, byte| found | (*byte == b'\\') | (*byte < b' ')) {
        let value = text.split_off(start);
        text.push_str(
            &value.replace('\\', "\\\\").replace('\t', "\\t").replace('\n', "\\n").replace('\r', "\\r"),
        );
    }
}
