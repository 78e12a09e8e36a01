//! Name resolution. Binding gives every relation a name that is unique in the statement, qualifies every
//! column, spells out `*`, and replaces positions and output names in `ORDER BY` and `GROUP BY` by what they
//! stand for. Rules can then move any expression anywhere with no name being captured. Printing undoes this.
//!
//! Whatever is not understood, and any volatile function, makes binding fail, and so no rule applies.
//! `bind_leniently` goes on instead.

mod aliases;
pub mod duckdb;
mod expressions;
pub mod facts;
mod failures;
mod from;
mod lenient;
mod output;
mod print;
mod query;
pub mod ranges;
mod repeats;
mod simplify;
pub mod spelling;
pub mod syntax;
pub mod types;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use afs_core::{Catalog, Column, Table, TableName};
use sqlparser::ast::{Ident, Statement};

use self::facts::{Facts, Relation};
pub use self::from::{join_conditions, own_aliases};
pub(crate) use self::lenient::bind_leniently;
pub use self::lenient::swap_case;
pub use self::output::{NAMELESS, output_name, output_names};
pub use self::print::print;
use self::syntax::{ColumnRef, fold};

/// A statement with its names resolved.
pub struct Bound<'a> {
    pub statement: Statement,
    pub facts: Facts<'a>,
    pub style: Style,
}

/// How the user writes, so that a rewrite differs from the original only where it has to.
#[derive(Clone, Default)]
pub struct Style {
    spellings: HashMap<String, Ident>,
    unqualified: HashSet<String>,
    /// The relation and name of each column that is written unqualified.
    bare: HashSet<(String, String)>,
    /// For relations whose columns are written with the schema in front, that schema.
    schemas: HashMap<String, Ident>,
    omits_as: bool,
    star: bool,
    qualified_star: bool,
    positions: bool,
    /// For DuckDB: the names that are given with `AS`.
    aliased: HashSet<String>,
    /// For DuckDB: how quoted names were written before they were lowered.
    pub cases: duckdb::Cases,
    /// For DuckDB, which names a result column by its expression's text: the original's names.
    pub shown: Vec<String>,
}

impl Style {
    /// Has every column printed by name, for a table that is about to gain some.
    pub fn spell_out_stars(&mut self) {
        (self.star, self.qualified_star) = (false, false);
    }
}

pub fn bind(mut statement: Statement, catalog: &Catalog) -> Option<Bound<'_>> {
    let mut binder = Binder::new(catalog);
    binder.statement(&mut statement)?;
    binder.facts.read_as_sets = repeats::read_as_sets(&statement);
    if let Statement::Query(query) = &statement {
        binder.facts.outermost = query.body.as_select().map(|top| own_aliases(&top.from)).unwrap_or_default();
    }
    Some(Bound { statement, facts: binder.facts, style: binder.style })
}

/// The stored column that each column of a query's result passes on.
pub fn origins<'a>(sql: &str, catalog: &'a Catalog) -> Option<Vec<Option<(&'a Table, &'a Column)>>> {
    let fields = Binder::new(catalog).query(&mut syntax::parse_query(sql)?)?;
    Some(fields.into_iter().map(|field| field.origin).collect())
}

struct Binder<'a> {
    facts: Facts<'a>,
    style: Style,
    /// Innermost last.
    scopes: Vec<Scope<'a>>,
    /// Innermost last. `None` is a CTE whose columns are not known yet.
    ctes: Vec<(String, Option<Relation<'a>>)>,
    /// The tables behind each view that is being read.
    views: Vec<&'a [TableName]>,
    /// Set for a lenient binder, which finds its tables by this.
    lenient: Option<lenient::Find<'a>>,
    unknown: Vec<TableName>,
}

/// The relations that one `FROM` offers.
#[derive(Clone, Default)]
struct Scope<'a> {
    entries: Vec<Entry>,
    /// What `*` gives and unqualified names can mean.
    columns: Vec<Offered<'a>>,
    /// For DuckDB: the query's own output names, which hide the columns of outer queries.
    outputs: Vec<String>,
}

#[derive(Clone)]
struct Entry {
    written: String,
    /// Set for a table with no alias, which can also be named with its schema.
    schema: Option<String>,
    alias: String,
}

/// A [`ColumnRef`] that costs nothing to copy, since scopes are copied for each join and tables can be wide.
#[derive(Clone, PartialEq)]
struct Offered<'a> {
    alias: Rc<str>,
    name: Cow<'a, str>,
}

impl Offered<'_> {
    fn column(&self) -> ColumnRef {
        ColumnRef::new(&self.alias, &self.name)
    }
}

impl<'a> Relation<'a> {
    fn offered(&self, alias: &str) -> Vec<Offered<'a>> {
        let alias = Rc::<str>::from(alias);
        self.fields.iter().map(|field| Offered { alias: alias.clone(), name: field.name.clone() }).collect()
    }
}

impl Scope<'_> {
    fn offers(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    /// Whether a relation has this name. On DuckDB its row comes before an output or an outer column of that name.
    fn lists(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.written == name)
    }

    fn and(mut self, other: &Self) -> Self {
        self.entries.extend_from_slice(&other.entries);
        self.columns.extend_from_slice(&other.columns);
        self
    }
}

impl<'a> Binder<'a> {
    fn new(catalog: &'a Catalog) -> Self {
        let (style, scopes, ctes, views, lenient, unknown) = Default::default();
        Self { facts: Facts::new(catalog), style, scopes, ctes, views, lenient, unknown }
    }

    fn is_duckdb(&self) -> bool {
        self.facts.is_duckdb()
    }

    /// Folds a name and remembers its spelling.
    fn name(&mut self, ident: &Ident) -> String {
        let name = fold(ident);
        if !self.is_lenient() {
            self.style.spellings.entry(name.clone()).or_insert_with(|| ident.clone());
        }
        name
    }

    fn within<T>(&mut self, scope: Scope<'a>, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.scopes.push(scope);
        let result = work(self);
        self.scopes.pop();
        result
    }
}

fn only<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = items.into_iter();
    items.next().filter(|_| items.next().is_none())
}
