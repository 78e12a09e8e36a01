//! What the statements and the constraints ask of rows.
//!
//! Names are followed through views, CTEs and subqueries down to slots: one column of one use of a table.
//! A reading only steers the search, so it may be approximate. The server judges every answer.

mod constraints;
mod counts;
mod expressions;
mod forms;
mod queries;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use afs_core::{Catalog, Engine};
use sqlparser::ast::{Expr, Ident, Query};

use super::schema::Schema;

pub(super) use constraints::Constraint;
pub(super) use expressions::{is_constant, slots};
pub(super) use forms::{Form, compares, is_length};

/// The most uses of tables that are followed. Views over views can multiply them without end.
const MAX_INSTANCES: usize = 400;

/// Which statement something was found in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    Original,
    Rewrite,
    Schema,
}

/// What rows have to be like for a statement to find them.
#[derive(Clone, Debug)]
pub(super) enum Goal {
    All(Vec<Goal>),
    Any(Vec<Goal>),
    /// Wanted with this probability.
    Maybe(f64, Box<Goal>),
    /// A row for this instance.
    Row(usize),
    Holds(Test),
}

impl Goal {
    const NOTHING: Self = Self::All(Vec::new());

    fn maybe(self, probability: f64) -> Self {
        Self::Maybe(probability, Box::new(self))
    }
}

/// A condition on particular slots.
#[derive(Clone, Debug)]
pub(super) struct Test {
    pub condition: usize,
    pub slots: Vec<usize>,
}

/// A predicate over fields, which its SQL calls `c0`, `c1` and so on.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Condition {
    pub fields: Vec<usize>,
    pub sql: String,
    /// Whether it only says that two fields are equal.
    pub equality: bool,
    pub form: Form,
}

/// One use of a table.
pub(super) struct Instance {
    pub table: usize,
    pub first_slot: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub instance: usize,
    pub field: usize,
}

/// An expression whose constants are worth trying in its fields.
pub(super) struct Hint {
    pub origin: Origin,
    pub fields: Vec<usize>,
    pub expr: Expr,
    /// Whether it is what a sum adds up, and so is worked out in a narrower type than the sum.
    pub is_term: bool,
}

/// A predicate as a statement spells it.
pub(super) struct Predicate {
    pub origin: Origin,
    pub written: Expr,
    /// How to tell from the rows alone that it holds, where that can be done.
    pub test: Option<Test>,
    /// The hints that no row gets to unless it holds.
    pub guards: Option<Range<usize>>,
    pub fields: Vec<usize>,
    /// A condition that some row has to meet for it to hold.
    pub needs: Option<usize>,
}

/// One `SELECT`.
pub(super) struct Block {
    pub origin: Origin,
    /// Whether its rows are the statement's.
    pub is_outermost: bool,
    /// The predicates in it, and the one that it is the subquery of, if that holds only where it has rows.
    pub predicates: Range<usize>,
    /// The conditions that each of its rows has to meet.
    pub needs: Vec<usize>,
    /// The uses of tables that its `FROM` multiplies.
    pub instances: Range<usize>,
}

#[derive(Default)]
pub(super) struct Reading {
    /// The first holds the parameters.
    pub instances: Vec<Instance>,
    pub slots: Vec<Slot>,
    pub conditions: Vec<Condition>,
    pub goals: Vec<Goal>,
    pub hints: Vec<Hint>,
    pub predicates: Vec<Predicate>,
    pub constraints: Vec<Constraint>,
    /// Fields that are compared with each other.
    pub links: Vec<(usize, usize)>,
    /// Fields that a statement mentions.
    pub used: BTreeSet<usize>,
    /// Numbers of rows that matter: limits, and what counts and ranks are compared with.
    pub counts: BTreeSet<u64>,
    /// The predicates, as written, that compare a count or a rank.
    pub counting: Vec<Expr>,
    /// Other numbers of rows that may matter, such as a window's frame.
    pub sizes: BTreeSet<(u64, Origin)>,
    /// The thresholds of sums, each with the condition that one row passes it alone.
    pub totals: BTreeSet<(u64, usize)>,
    /// Fields that aggregates and windows gather.
    pub gathered: BTreeSet<usize>,
    /// Fields whose thresholds are no constants.
    pub measured: BTreeSet<usize>,
    /// Slots that are said to be equal.
    pub joins: BTreeSet<[usize; 2]>,
    pub blocks: Vec<Block>,
    /// Whether a column that takes no NULL can still show one, through an outer join or a grouping set.
    pub pads_with_nulls: bool,
    pub recurses: bool,
    pub tables_read: BTreeSet<usize>,
}

/// A table, view or subquery in a `FROM`, with what each of its columns stands for.
#[derive(Clone, Default)]
struct Source {
    alias: String,
    columns: Vec<(String, Expr)>,
}

pub(super) struct Reader<'a> {
    catalog: &'a Catalog,
    schema: &'a Schema,
    engine: Engine,
    origin: Origin,
    /// Whether the text being read is a statement's own, and not a view's or a constraint's.
    own_text: bool,
    scopes: Vec<Vec<Source>>,
    ctes: Vec<(Source, Query)>,
    /// The columns in which recursive CTEs count their steps.
    counters: Vec<String>,
    depth: usize,
    known_conditions: BTreeMap<(Vec<usize>, String), usize>,
    pub reading: Reading,
}

impl<'a> Reader<'a> {
    pub fn new(catalog: &'a Catalog, schema: &'a Schema, engine: Engine) -> Self {
        let mut reader = Self {
            catalog,
            schema,
            engine,
            origin: Origin::Schema,
            own_text: false,
            scopes: Vec::new(),
            ctes: Vec::new(),
            counters: Vec::new(),
            depth: 0,
            known_conditions: BTreeMap::new(),
            reading: Reading::default(),
        };
        reader.instance(schema.parameters());
        reader
    }

    /// A new use of a table. A generated column stands for its expression.
    fn instance(&mut self, table: usize) -> (usize, Source) {
        let (instance, stored) = (self.reading.instances.len(), &self.schema.tables[table]);
        self.reading.instances.push(Instance { table, first_slot: self.reading.slots.len() });
        let mut source = Source { alias: stored.table.name.name.clone(), columns: Vec::new() };
        for field in stored.fields.clone() {
            source
                .columns
                .push((self.schema.fields[field].column.name.clone(), slot_expr(self.reading.slots.len())));
            self.reading.slots.push(Slot { instance, field });
        }
        for (at, column) in stored.table.columns.iter().enumerate() {
            if let Some(sql) = &column.generated {
                let expr = self.within(vec![source.clone()], |reader| {
                    afs_sql::parse_expr(sql, reader.engine).ok().map(|expr| reader.resolve(&expr).expr)
                });
                let expr = expr.map_or_else(unknown, |expr| Expr::Nested(Box::new(expr)));
                source.columns.insert(at, (column.name.clone(), expr));
            }
        }
        (instance, source)
    }

    /// Reads text that is not the statement's own, and sees only these sources.
    fn within<T>(&mut self, sources: Vec<Source>, read: impl FnOnce(&mut Self) -> T) -> T {
        let scopes = std::mem::replace(&mut self.scopes, vec![sources]);
        let ctes = std::mem::take(&mut self.ctes);
        let own_text = std::mem::replace(&mut self.own_text, false);
        let result = read(self);
        (self.scopes, self.ctes, self.own_text) = (scopes, ctes, own_text);
        result
    }
}

const SLOT: &str = "afs_slot_";
/// Stands for a value that cannot be followed.
const UNKNOWN: &str = "afs_unknown";
/// Stands for a number of rows.
const COUNT: &str = "afs_count";
/// Stands for a value that grows with the number of rows.
const HEAP: &str = "afs_heap";

/// Whether an expression is one of the names that a reading puts in.
fn is_stand_in(expr: &Expr) -> bool {
    slot_of(expr).is_some() || [UNKNOWN, COUNT, HEAP].iter().any(|name| is_named(expr, name))
}

fn named(name: impl Into<String>) -> Expr {
    Expr::Identifier(Ident::new(name))
}

fn slot_expr(slot: usize) -> Expr {
    named(format!("{SLOT}{slot}"))
}

pub(super) fn slot_of(expr: &Expr) -> Option<usize> {
    let Expr::Identifier(name) = expr else { return None };
    name.value.strip_prefix(SLOT)?.parse().ok()
}

fn unknown() -> Expr {
    named(UNKNOWN)
}

pub(super) fn is_unknown(expr: &Expr) -> bool {
    is_named(expr, UNKNOWN)
}

fn is_named(expr: &Expr, name: &str) -> bool {
    matches!(expr, Expr::Identifier(ident) if ident.value == name)
}
