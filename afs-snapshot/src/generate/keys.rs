//! How each column gets its values, so that a table's keys hold without a look at any other row.

use std::collections::HashMap;

use super::domain::shrink;
use crate::{Axis, ColumnShape, Form, Key, TableShape};

/// A column with values for this share of its rows may as well have one for each.
const NEARLY_UNIQUE: f64 = 0.9;
/// Counts in the file have three digits.
const ALL_BUT_ROUNDING: f64 = 0.99;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Role {
    /// Its rank decides.
    #[default]
    Own,
    /// It tells apart the rows that have one value of another column: an index into [`Layout::spreads`].
    Spread(usize),
    /// It holds a column of the row that is pointed at: an index into [`Layout::tuples`], and that column.
    Referred(usize, usize),
    /// It is just past this column, whose period it ends.
    After(usize),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Plan {
    pub role: Role,
    pub is_unique: bool,
    pub is_fixed: bool,
    /// Another table has its values too.
    pub is_shared: bool,
    pub least_distinct: f64,
    /// The table and column whose values it takes, and whether a constraint says so.
    pub parent: Option<(usize, usize, bool)>,
}

/// A foreign key that picks a whole row.
#[derive(Clone)]
pub(super) struct Tuple {
    pub reference: Option<usize>,
    pub parent: usize,
    /// The column whose value picks it.
    pub driver: usize,
    /// The columns that an earlier key has settled, such as a tenant, each with the parent's.
    pub shared: Vec<(usize, usize)>,
}

#[derive(Clone, Default)]
pub(super) struct Layout {
    pub columns: Vec<Plan>,
    pub tuples: Vec<Tuple>,
    /// Each key of several columns: the one that leads, and those that tell its rows apart.
    pub spreads: Vec<(usize, Vec<usize>)>,
    /// For each partial key that cannot hold for all rows, the column of whose values it covers one row each.
    pub once_per: HashMap<String, usize>,
}

/// The rows of a column's commonest value.
fn longest_run(column: &ColumnShape, rows: f64) -> f64 {
    let cells = column.values.cells.iter();
    let shares = cells.flat_map(|cell| {
        cell.common
            .iter()
            .map(|it| it.share())
            .chain([cell.frequent, (cell.rest, cell.distinct)].map(|(share, count)| share / count.max(1.0)))
    });
    (shares.fold(0.0, f64::max) * rows).ceil()
}

/// Whether a column has a value for each row, though no constraint says so. A statement may count on that.
fn is_key_by_habit(column: &ColumnShape, rows: f64) -> bool {
    matches!(
        column.values.form,
        Form::Ordered(Axis::Number(0)) | Form::Text { limit: None | Some(8..), .. } | Form::Uuid
    ) && column.values.distinct() >= ALL_BUT_ROUNDING * rows * (1.0 - column.nulls.share())
        && column.values.cells.iter().flat_map(|cell| &cell.common).all(|part| part.share() * rows < 2.0)
}

/// The layouts of all tables, which get so many rows.
pub(super) fn layouts(tables: &[TableShape], rows: &[u64]) -> Vec<Layout> {
    let places: HashMap<_, _> = tables.iter().zip(0..).map(|(table, at)| (&table.name, at)).collect();
    let mut all = Vec::new();
    for (table, own_rows) in tables.iter().zip(rows) {
        let mut layout = Layout { columns: vec![Plan::default(); table.columns.len()], ..Layout::default() };
        let mut references = Vec::from_iter(table.references.iter().enumerate());
        references.sort_by_key(|(_, it)| (it.columns.len() == 1, !it.is_declared, it.table == table.name));
        for (at, reference) in references {
            let Some(parent) = places.get(&reference.table).copied().filter(|it| rows[*it] > 0) else {
                continue;
            };
            let pairs =
                table.positions(&reference.columns).zip(tables[parent].positions(&reference.referenced));
            let pairs =
                pairs.map(|(own, theirs)| Vec::from_iter(own.into_iter().zip(theirs))).unwrap_or_default();
            layout.refer(table, at, (parent, &tables[parent]), pairs);
        }
        let mut keys = Vec::from_iter(&table.keys);
        keys.sort_by_key(|key| (key.predicate.is_some(), key.columns.len()));
        keys.into_iter().for_each(|key| layout.hold(key, table, *own_rows as f64, rows));
        for (plan, column) in layout.columns.iter_mut().zip(&table.columns) {
            plan.is_unique |= plan.role == Role::Own
                && plan.parent.is_none()
                && !plan.is_fixed
                && is_key_by_habit(column, table.rows);
        }
        all.push(layout);
    }
    (0..all.len()).for_each(|table| hold_parents(&mut all, table));
    all
}

/// What is pointed at has to stay put. A column whose rank does not decide it can only be reached by its row.
fn hold_parents(all: &mut [Layout], table: usize) {
    let mut held = Vec::new();
    for column in 0..all[table].columns.len() {
        let Some((parent, theirs, is_declared)) = all[table].columns[column].parent else { continue };
        held.push((parent, theirs));
        if all[parent].columns[theirs].role != Role::Own {
            let Layout { columns, tuples, .. } = &mut all[table];
            columns[column].parent = None;
            if is_declared && columns[column].role == Role::Own {
                let tuple = tuples.iter().position(|it| it.driver == column).unwrap_or(tuples.len());
                columns[column].role = Role::Referred(tuple, theirs);
                tuples.extend((tuple == tuples.len()).then_some(Tuple {
                    reference: None,
                    parent,
                    driver: column,
                    shared: Vec::new(),
                }));
            }
        }
    }
    for (column, plan) in all[table].columns.iter().enumerate() {
        if let Role::Referred(tuple, theirs) = plan.role {
            let Tuple { parent, driver, shared, .. } = &all[table].tuples[tuple];
            held.extend([(table, column), (table, *driver), (*parent, theirs)]);
            held.extend(shared.iter().flat_map(|(own, theirs)| [(table, *own), (*parent, *theirs)]));
        }
    }
    for (table, column) in held {
        (all[table].columns[column].is_fixed, all[table].columns[column].is_shared) = (true, true);
    }
}

impl Layout {
    fn refer(
        &mut self,
        table: &TableShape,
        at: usize,
        (parent, theirs): (usize, &TableShape),
        pairs: Vec<(usize, usize)>,
    ) {
        let is_open = |(own, its): &(usize, usize)| {
            self.columns[*own].role == Role::Own
                && self.columns[*own].parent.is_none()
                && (theirs.name != table.name || own != its)
        };
        let (reference, (open, shared)) =
            (&table.references[at], pairs.iter().copied().partition::<Vec<_>, _>(is_open));
        let is_key = |its: usize| {
            theirs
                .keys
                .iter()
                .any(|key| key.predicate.is_none() && key.columns == [theirs.columns[its].name.clone()])
        };
        let merit =
            |(own, its): &(usize, usize)| (is_key(*its), table.columns[*own].values.distinct() as u64);
        let Some((driver, key)) = open.iter().copied().max_by_key(merit) else { return };
        // A parent that is found by its row cannot be the one that a literal names.
        let is_named = !table.columns[driver].values.literals().is_empty();
        if pairs.len() == 1 {
            self.columns[driver].parent = Some((parent, key, reference.is_declared));
        } else if reference.is_declared || is_key(key) && (shared.is_empty() || !is_named) {
            open.iter()
                .for_each(|(own, its)| self.columns[*own].role = Role::Referred(self.tuples.len(), *its));
            if shared.is_empty() && is_key(key) {
                (self.columns[driver].role, self.columns[driver].parent) =
                    (Role::Own, Some((parent, key, true)));
            }
            self.tuples.push(Tuple { reference: Some(at), parent, driver, shared });
        }
    }

    /// Whether a column's rank decides its value.
    pub fn is_ranked(&self, column: usize) -> bool {
        match self.columns[column].role {
            Role::Referred(tuple, _) => self.tuples[tuple].driver == column,
            role => role == Role::Own,
        }
    }

    fn hold(&mut self, key: &Key, table: &TableShape, rows: f64, all_rows: &[u64]) {
        let columns = Vec::from_iter(key.columns.iter().filter_map(|name| table.position(name)));
        if let Some((start, end)) =
            key.period.as_ref().and_then(|(start, end)| table.position(start).zip(table.position(end)))
        {
            (self.columns[end].role, self.columns[end].is_fixed) = (Role::After(start), true);
            self.columns[start].is_fixed = true;
        }
        let is_within =
            |(lead, others): &(usize, Vec<usize>)| others.iter().chain([lead]).all(|it| columns.contains(it));
        if columns.iter().any(|at| self.columns[*at].is_unique) || self.spreads.iter().any(is_within) {
            return;
        }
        let shape = |at: usize| &table.columns[at];
        let distinct = |at: usize| match self.columns[at].role {
            Role::Referred(tuple, _) if let Some(at) = self.tuples[tuple].reference => {
                table.rows / table.references[at].fan_out.max(1.0)
            }
            _ => shape(at).values.distinct(),
        };
        let scaled = |at: usize| shrink(distinct(at), rows / table.rows.max(1.0));
        let parent = |at: usize| match self.columns[at] {
            Plan { role: Role::Referred(tuple, _), .. } => Some(self.tuples[tuple].parent),
            plan => plan.parent.map(|it| it.0),
        };
        let has_room = |at: usize| {
            parent(at).map_or(shape(at).values.form != Form::Listed, |parent| {
                all_rows[parent] as f64 >= rows * (1.0 - shape(at).nulls.share())
            })
        };
        let mut usable = Vec::from_iter(columns.iter().copied().filter(|at| self.is_ranked(*at)));
        usable.sort_by_key(|at| std::cmp::Reverse(distinct(*at) as u64));
        let is_nearly = |at: &usize| {
            has_room(*at) && distinct(*at) >= NEARLY_UNIQUE * table.rows * (1.0 - shape(*at).nulls.share())
        };
        if let Some(at) = usable
            .iter()
            .copied()
            .find(is_nearly)
            .or(usable.first().copied().filter(|_| usable.len() == 1 && key.predicate.is_none()))
        {
            (self.columns[at].is_unique, self.columns[at].is_fixed) = (true, true);
            return;
        }
        let is_free = |at: &usize| self.columns[*at].role == Role::Own && !self.columns[*at].is_fixed;
        let choice = |lead: usize| {
            let (run, mut others, mut room) = (longest_run(shape(lead), rows), Vec::new(), 1.0);
            for at in usable.iter().copied().filter(|at| *at != lead).filter(is_free) {
                if room < run || others.is_empty() {
                    room *= scaled(at);
                    others.push(at);
                }
            }
            (lead, others, run / room)
        };
        // The leading column keeps its physical order, and the others lose theirs.
        let merit = |(lead, others, crowding): &(usize, Vec<usize>, f64)| {
            (
                !others.is_empty(),
                *crowding <= 1.0,
                (4.0 * shape(*lead).order.abs()) as u8,
                distinct(*lead) as u64,
            )
        };
        let Some((lead, others, crowding)) = usable.iter().map(|lead| choice(*lead)).max_by_key(merit) else {
            return;
        };
        let widened = others
            .iter()
            .copied()
            .find(|at| parent(*at).is_none())
            .map(|at| (at, (scaled(at) * crowding).ceil()));
        self.columns[lead].is_fixed = true;
        if key.predicate.is_some() && (crowding > 1.0 || others.is_empty()) {
            self.once_per.insert(key.name.clone(), lead);
        } else if !others.is_empty() {
            widened.into_iter().for_each(|(at, least)| self.columns[at].least_distinct = least);
            for at in &others {
                (self.columns[*at].role, self.columns[*at].is_fixed) =
                    (Role::Spread(self.spreads.len()), true);
            }
            self.spreads.push((lead, others));
        }
    }
}
