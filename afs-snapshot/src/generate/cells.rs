//! One row: each column's draw, and its text.

use std::collections::HashMap;

use super::domain::Draw;
use super::keys::{Role, Tuple};
use super::marker::{Marker, mark};
use super::order::{hash, scale, uniform};
use super::{Generator, Row};

/// Foreign keys can run in a circle.
const MOST_REFERENCES: usize = 12;
/// A key that shares a column with another finds its row among this many of the parent's.
const INDEXED_ROWS: u64 = 500_000;

impl Generator<'_> {
    /// A row as its ranks have it, before any rule.
    pub(super) fn natural(&self, table: usize, number: u64) -> Row {
        let draws =
            (0..self.tables[table].domains.len()).map(|column| self.draw(table, number, column)).collect();
        Row { number, draws, marks: 0 }
    }

    pub(super) fn draw(&self, table: usize, row: u64, column: usize) -> Draw {
        let table = &self.tables[table];
        let (domains, own) = (&table.domains, &table.domains[column]);
        match table.layout.columns[column].role {
            Role::Spread(spread) => {
                let (lead, others) = &table.layout.spreads[spread];
                let run = domains[*lead].run(row).filter(|_| !own.has_nulls || own.draw(row) != Draw::Null);
                let Some((value, nth, count)) = run else { return own.draw(row) };
                let room = others.iter().map(|at| domains[*at].distinct).fold(1, u64::saturating_mul);
                // Each of the value's rows takes its own stretch of the others' values, so none is taken twice.
                let mut share = (nth as f64 + uniform(hash(table.salt, value), nth)) / count as f64;
                if others.len() == 1 {
                    share = own.quantile(share).unwrap_or(0) as f64 / room as f64;
                }
                let code = nth + (share * (room.saturating_sub(count) + 1) as f64 + 1e-6) as u64;
                let below = others.iter().take_while(|at| **at != column).map(|at| domains[*at].distinct);
                if code < room {
                    Draw::Value(code / below.product::<u64>() % own.distinct)
                } else {
                    Draw::Null
                }
            }
            Role::After(start) if !matches!(table.layout.columns[start].role, Role::After(_)) => {
                let draw = self.draw(table.number, row, start);
                let begun = domains[start].ticks(draw).zip(draw.ordinal()).filter(|_| own.distinct > 0);
                begun.map_or(Draw::Null, |(ticks, at)| {
                    Draw::Moved(0, ticks.saturating_add(domains[start].least_step(at)))
                })
            }
            _ => own.draw(row),
        }
    }

    /// Appends a cell's text, or says that it is NULL.
    pub(super) fn write_cell(
        &self,
        table: usize,
        row: &Row,
        column: usize,
        markers: &[(usize, Marker)],
        text: &mut String,
    ) -> bool {
        let start = text.len();
        if !self.write_draw(table, row.number, column, row.draws[column], 0, text) {
            return false;
        }
        if row.marks != 0 {
            let own = markers
                .iter()
                .enumerate()
                .filter(|(at, (its, _))| *its == column && row.marks >> at & 1 == 1);
            let (room, salt) =
                (self.tables[table].domains[column].writer.room(), hash(column as u64, row.number));
            mark(own.map(|(_, (_, marker))| marker), text, start, room, salt);
        }
        true
    }

    /// A row of `u64::MAX` stands for none in particular.
    fn write_draw(
        &self,
        table: usize,
        row: u64,
        column: usize,
        draw: Draw,
        depth: usize,
        text: &mut String,
    ) -> bool {
        let (own, plan) = (&self.tables[table], self.tables[table].layout.columns[column]);
        let domain = &own.domains[column];
        match (plan.role, draw.ordinal()) {
            _ if depth > MOST_REFERENCES => false,
            (Role::Referred(tuple, theirs), _) if row != u64::MAX => {
                let Tuple { parent, driver, .. } = own.layout.tuples[tuple];
                match self.parent_row(table, row, tuple, depth) {
                    Some(found) => self.write_at(parent, found, theirs, depth + 1, text),
                    // With one column NULL the key is not checked, and the others still need a value.
                    None => {
                        column != driver
                            && own.domains[driver].has_nulls
                            && self.write_at(
                                parent,
                                hash(own.salt, row) % self.tables[parent].rows,
                                theirs,
                                depth + 1,
                                text,
                            )
                    }
                }
            }
            (_, None) => false,
            (_, Some(ordinal)) => match plan.parent.filter(|_| domain.source(ordinal).parent.is_some()) {
                Some((parent, theirs, _)) => self.linked(table, row, column, ordinal).is_some_and(|chosen| {
                    self.write_draw(parent, u64::MAX, theirs, Draw::Value(chosen), depth + 1, text)
                }),
                None => {
                    domain.write(draw, false, text);
                    true
                }
            },
        }
    }

    /// The ordinal that one of a column's own stands for in the column that it points at.
    fn linked(&self, table: usize, row: u64, column: usize, ordinal: u64) -> Option<u64> {
        let (own, (parent, theirs, is_declared)) =
            (&self.tables[table].domains[column], self.tables[table].layout.columns[column].parent?);
        let source = own.source(ordinal);
        let (among, count) = (source.parent.as_ref()?, source.ordinals.end - source.ordinals.start);
        let chosen = among.start + scale(ordinal - source.ordinals.start, among.end - among.start, count);
        // A row points at a lesser key of its own table, so that there are trees and no circles.
        match (parent == table && is_declared && row != u64::MAX)
            .then(|| self.draw(table, row, theirs).ordinal())
            .flatten()
        {
            Some(0) if own.has_nulls => None,
            Some(key) => Some(chosen % key.max(1)),
            None => Some(chosen),
        }
    }

    /// A cell of a fixed column.
    fn write_at(&self, table: usize, row: u64, column: usize, depth: usize, text: &mut String) -> bool {
        self.write_draw(table, row, column, self.draw(table, row, column), depth, text)
    }

    fn key(&self, table: usize, row: u64, columns: impl Iterator<Item = usize>, depth: usize) -> String {
        let mut key = String::new();
        for column in columns {
            self.write_at(table, row, column, depth, &mut key);
            key.push('\0');
        }
        key
    }

    fn parent_row(&self, table: usize, row: u64, tuple: usize, depth: usize) -> Option<u64> {
        let (own, Tuple { parent, driver, shared, .. }) =
            (&self.tables[table], &self.tables[table].layout.tuples[tuple]);
        let (ordinal, rows) = (self.draw(table, row, *driver).ordinal()?, self.tables[*parent].rows);
        if let Some((_, theirs, _)) = own.layout.columns[*driver].parent {
            return Some(
                self.tables[*parent].domains[theirs].row_of(self.linked(table, row, *driver, ordinal)?),
            );
        } else if shared.is_empty() {
            let found = scale(ordinal, rows, own.domains[*driver].distinct);
            return Some(if *parent == table { found % row.max(1) } else { found });
        }
        let alike =
            own.indexes.get(&tuple)?.get(&self.key(table, row, shared.iter().map(|it| it.0), depth + 1))?;
        match if *parent == table { alike.partition_point(|it| *it < row) } else { alike.len() } {
            0 => (!own.domains[*driver].has_nulls).then_some(row),
            earlier => Some(alike[ordinal as usize % earlier]),
        }
    }

    /// Lists the parents' rows by the columns that a table's keys share.
    pub(super) fn index_parents(&mut self, table: usize) {
        for (at, Tuple { parent, shared, .. }) in self.tables[table]
            .layout
            .tuples
            .clone()
            .into_iter()
            .enumerate()
            .filter(|it| !it.1.shared.is_empty())
        {
            let (mut index, rows) = (HashMap::<_, Vec<_>>::new(), self.tables[parent].rows);
            for row in (0..rows).step_by(rows.div_ceil(INDEXED_ROWS) as usize) {
                index.entry(self.key(parent, row, shared.iter().map(|it| it.1), 0)).or_default().push(row);
            }
            self.tables[table].indexes.insert(at, index);
        }
    }
}
