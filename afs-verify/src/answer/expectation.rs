//! What the original's answer determines about any right answer.

use afs_core::{Result, TypeCategory};

use super::fit::{Fit, Flaw, Order};
use super::{Answer, Layout, Row, RowSet};

/// How many differing rows are shown from each side.
const SHOWN: usize = 10;

/// What is still believed about one part of the answer.
#[derive(Clone, PartialEq)]
struct Claim {
    count: bool,
    columns: Vec<bool>,
    order: Order,
}

/// Where and how an answer breaks an expectation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mismatch {
    pub part: usize,
    pub flaw: Flaw,
}

/// It starts as all of one answer, and gives up whatever another run of the original contradicts.
pub(crate) struct Expectation<'a> {
    layouts: &'a [Layout],
    answer: &'a Answer,
    ranked: Option<RowSet>,
    claims: Vec<Claim>,
    weakened: bool,
}

impl<'a> Expectation<'a> {
    pub fn new(layouts: &'a [Layout], answer: &'a Answer, ordered: bool) -> Self {
        let claim = |layout: &Layout| Claim {
            count: true,
            columns: vec![true; layout.columns.len()],
            order: if ordered && layout.table.is_none() { Order::Strict } else { Order::Any },
        };
        Self { layouts, answer, ranked: None, claims: layouts.iter().map(claim).collect(), weakened: false }
    }

    /// Lets tied rows change places. See [`Order::Ranked`].
    pub fn allow_ties(&mut self, ranked: RowSet) {
        self.ranked = Some(ranked);
        self.claims[0].order = Order::Ranked;
    }

    /// Gives up the values of floats, which can drift without bound when their terms change order.
    pub fn ignore_floats(&mut self) {
        for (claim, layout) in self.claims.iter_mut().zip(self.layouts) {
            for (compared, column) in claim.columns.iter_mut().zip(&layout.columns) {
                *compared &= column.category != TypeCategory::Float;
            }
        }
    }

    fn fit<'s>(&'s self, part: usize, compared: &'s [bool], order: Order) -> Fit<'s> {
        let expected = self.ranked.as_ref().filter(|_| part == 0).unwrap_or(&self.answer.parts[part]);
        Fit { expected, columns: &self.layouts[part].columns, compared, order }
    }

    fn flaw(&self, part: usize, actual: &RowSet) -> Result<Option<Flaw>> {
        let (claim, own) = (&self.claims[part], &self.answer.parts[part]);
        let holds = |order| self.fit(part, &claim.columns, order).holds(actual);
        Ok(if !claim.count {
            None
        } else if own.count != actual.count {
            Some(Flaw::Count)
        } else if claim.order == Order::Any && own.bag == actual.bag || holds(claim.order)? {
            None
        } else if claim.order != Order::Any && self.own_rows(part).holds(actual)? {
            Some(Flaw::Order)
        } else {
            Some(Flaw::Values)
        })
    }

    fn own_rows(&self, part: usize) -> Fit<'_> {
        Fit { expected: &self.answer.parts[part], ..self.fit(part, &self.claims[part].columns, Order::Any) }
    }

    pub fn mismatch(&self, actual: &Answer) -> Result<Option<Mismatch>> {
        for (part, rows) in actual.parts.iter().enumerate() {
            if let Some(flaw) = self.flaw(part, rows)? {
                return Ok(Some(Mismatch { part, flaw }));
            }
        }
        Ok(None)
    }

    /// Takes in another answer of the original's. Returns whether anything had to be given up.
    pub fn admit(&mut self, other: &Answer) -> Result<bool> {
        let mut changed = false;
        for (part, rows) in other.parts.iter().enumerate() {
            let Some(flaw) = self.flaw(part, rows)? else { continue };
            let mut claim = self.claims[part].clone();
            claim.count = flaw != Flaw::Count;
            let width = claim.columns.len();
            for column in 0..width {
                let alone: Vec<_> = (0..width).map(|other| other == column).collect();
                claim.columns[column] =
                    claim.count && claim.columns[column] && self.fit(part, &alone, Order::Any).holds(rows)?;
            }
            if claim.count && !self.fit(part, &claim.columns, claim.order).holds(rows)? {
                claim.order = Order::Any;
                if !self.fit(part, &claim.columns, Order::Any).holds(rows)? {
                    claim.columns.fill(false);
                }
            }
            changed |= claim != self.claims[part];
            self.claims[part] = claim;
        }
        self.weakened |= changed;
        Ok(changed)
    }

    /// Whether anything is left to compare.
    pub fn determines_something(&self) -> bool {
        self.claims.iter().all(|claim| claim.count)
    }

    /// What had to be given up, in words.
    pub fn undetermined(&self) -> Vec<String> {
        let mut open = Vec::new();
        for (claim, layout) in self.claims.iter().zip(self.layouts).filter(|_| self.weakened) {
            let of = layout.table.as_ref().map(|table| format!(" of {table}")).unwrap_or_default();
            if claim.count {
                let columns = layout.columns.iter().zip(&claim.columns).filter(|(_, compared)| !**compared);
                open.extend(columns.map(|(column, _)| format!("column {}{of}", column.name)));
            } else {
                open.push(format!("the rows{of}"));
            }
        }
        open
    }

    /// The first rows that only the original has, and those that only `actual` has. Where it is the order
    /// that differs, these are the rows that are out of place.
    pub fn differing_rows(&self, actual: &Answer, mismatch: Mismatch) -> Result<(Vec<Row>, Vec<Row>)> {
        let order = if mismatch.flaw == Flaw::Order { Order::Strict } else { Order::Any };
        let mut strays =
            Fit { order, ..self.own_rows(mismatch.part) }.strays(&actual.parts[mismatch.part])?;
        strays.expected.truncate(SHOWN);
        strays.actual.truncate(SHOWN);
        Ok((strays.expected, strays.actual))
    }
}

#[cfg(test)]
mod tests {
    use afs_core::{ResultColumn, RowSink};

    use super::*;

    fn layout(categories: &[TypeCategory]) -> [Layout; 1] {
        let column = |(at, category): (usize, &TypeCategory)| {
            let mut column = ResultColumn::default();
            (column.name, column.category) = (format!("c{at}"), *category);
            column
        };
        [Layout { table: None, columns: categories.iter().enumerate().map(column).collect() }]
    }

    /// Rows are separated by spaces and values by commas.
    fn answer(rows: &str) -> Answer {
        let mut answer = Answer::new(1);
        for row in rows.split_whitespace() {
            answer.row(0, &row.split(',').map(Some).collect::<Vec<_>>()).unwrap();
        }
        answer
    }

    fn flaw(expectation: &Expectation, rows: &str) -> Option<Flaw> {
        expectation.mismatch(&answer(rows)).unwrap().map(|mismatch| mismatch.flaw)
    }

    #[test]
    fn rows_are_a_multiset() {
        let (layout, original) = (layout(&[TypeCategory::Text]), answer("a a b"));
        let expectation = Expectation::new(&layout, &original, false);
        assert_eq!(flaw(&expectation, "b a a"), None);
        assert_eq!(flaw(&expectation, "a b b"), Some(Flaw::Values));
        assert_eq!(flaw(&expectation, "a b"), Some(Flaw::Count));
    }

    #[test]
    fn ties_may_change_places_and_cross_the_offset_and_the_limit() {
        let (layout, original) = (layout(&[TypeCategory::Text]), answer("b c d"));
        let mut expectation = Expectation::new(&layout, &original, true);
        expectation.allow_ties(answer("a,1,1 b,1,1 c,3,1 d,4,1 e,4,1").parts.remove(0));
        assert_eq!(flaw(&expectation, "a c e"), None);
        assert_eq!(flaw(&expectation, "c b d"), Some(Flaw::Order));
        assert_eq!(flaw(&expectation, "a d e"), Some(Flaw::Values));
    }

    #[test]
    fn rounding_that_changes_the_sort_order_is_forgiven() {
        let (layout, original) = (layout(&[TypeCategory::Float; 2]), answer("0.3,2 0.30000000000000004,1"));
        let expectation = Expectation::new(&layout, &original, false);
        assert_eq!(flaw(&expectation, "0.3,1 0.30000000000000004,2"), None);
        assert_eq!(flaw(&expectation, "0.3,1 0.31,2"), Some(Flaw::Values));
    }

    #[test]
    fn only_what_varies_between_runs_is_given_up() {
        let (layout, original) = (layout(&[TypeCategory::Text; 2]), answer("a,1 b,2"));
        let mut expectation = Expectation::new(&layout, &original, true);
        assert!(expectation.admit(&answer("a,3 b,4")).unwrap());
        assert_eq!(expectation.undetermined(), ["column c1"]);
        assert_eq!(flaw(&expectation, "a,5 b,6"), None);
        assert_eq!(flaw(&expectation, "b,5 a,6"), Some(Flaw::Order));
        assert_eq!(flaw(&expectation, "a,1 c,2"), Some(Flaw::Values));
    }
}
