//! A plan read table by table: what is asked of each, and how much of the time that takes.

mod demands;
mod filter;
mod scans;
mod steps;
#[allow(missing_docs)]
pub mod timing;

use afs_core::{Catalog, Column, Operator, Plan, PlanNode, Table};
use afs_sql::printed::{self, ColumnRef, Term};

pub(crate) use demands::{Join, Order};
pub(crate) use filter::{Filter, Search, share_equal};
use scans::{Scans, stem};
pub use steps::Steps;

/// One use of a table in a plan. The scans of a table's partitions, chunks or heirs are one use.
pub(crate) struct Access<'a> {
    /// The table, or the one through which the statement reads them.
    pub table: &'a Table,
    /// The first stands for them all.
    pub scans: Vec<&'a PlanNode>,
    /// The rows that they return in one run.
    returned: f64,
    /// The step that returns its rows: the scan, or the append over the scans.
    pub step: usize,
    /// The rows of the table, or of the partitions that are read.
    pub table_rows: f64,
}

/// A plan with the tables that it reads.
pub(crate) struct Reading<'a> {
    pub catalog: &'a Catalog,
    pub steps: Steps<'a>,
    pub accesses: Vec<Access<'a>>,
}

impl<'a> Reading<'a> {
    pub fn new(plan: &'a Plan, catalog: &'a Catalog) -> Self {
        let steps = Steps::new(plan);
        let mut accesses: Vec<Access> = Vec::new();
        let scans = Scans::new(&steps, catalog);
        for scan in scans.iter() {
            let (table, step) = scans.whole(scan);
            let (node, returned) = (steps.node(scan.step), steps.rows(scan.step));
            let seen = node.actual_rows.unwrap_or(node.estimated_rows) + node.rows_removed.unwrap_or(0.0);
            let table_rows = scan.own_rows(catalog).max(seen);
            match accesses.iter_mut().find(|access| access.step == step && access.table.name == table.name) {
                Some(access) => {
                    // An empty parent's scan says little, and a compressed chunk's shows only some conditions.
                    let is_first = access.table_rows <= 1.0
                        || access.scans[0].operator() == Operator::CustomScan
                            && node.operator() != Operator::CustomScan;
                    access
                        .scans
                        .insert(if is_first && table.has_heirs { 0 } else { access.scans.len() }, node);
                    access.table_rows += table_rows;
                    access.returned += returned;
                }
                None => accesses.push(Access { table, scans: vec![node], returned, step, table_rows }),
            }
        }
        Self { catalog, steps, accesses }
    }

    /// Whether a column in the plan's text belongs to this use of a table.
    pub fn owns(&self, access: &Access, column: &ColumnRef) -> bool {
        let Some(alias) = &column.alias else { return access.table.column(&column.name).is_some() };
        let names = |scan: &PlanNode| scan.alias.as_ref() == Some(alias);
        // Above the scans of `t_1` and `t_2`, a partitioned table goes by `t`.
        let names_parent =
            |scan: &PlanNode| scan.alias.as_deref().is_some_and(|own| stem(own) == stem(alias));
        access.scans.iter().any(|scan| names(scan))
            || (access.table.partitioning.is_some() || access.table.has_heirs)
                && (access.scans.iter().any(|scan| names_parent(scan))
                    // TimescaleDB's chunks go by their own names, unless the statement gives an alias.
                    || access.table.hypertable && access.table.name.name == *alias)
                && !self.accesses.iter().flat_map(|other| &other.scans).any(|scan| names(scan))
    }

    /// Whether a term can be computed from one row of this table alone.
    pub fn is_own(&self, access: &Access, term: &Term) -> bool {
        !term.has_input
            && !term.columns.is_empty()
            && term.columns.iter().all(|column| self.owns(access, column))
            && !term.words.iter().any(|word| self.catalog.aggregates.contains(word))
    }

    /// Whether a term stays the same while this table is scanned.
    pub fn is_given(&self, access: &Access, term: &Term) -> bool {
        !term.columns.iter().any(|column| self.owns(access, column))
    }

    /// The conditions that its scan tests, in an index or on each row.
    pub fn filters(&self, access: &Access<'a>) -> Vec<Filter> {
        let scan = access.scans[0];
        // The plan leaves out what a partial index's own condition implies.
        let implied = self.walked_index(access).and_then(|index| index.predicate.as_ref());
        let mut filters: Vec<Filter> = Vec::new();
        for text in scan.index_condition.iter().chain(&scan.filter).chain(implied) {
            for condition in printed::conditions(text) {
                if !filters.iter().any(|held| held.condition.whole.sql == condition.whole.sql) {
                    filters.push(Filter::new(self, access, condition));
                }
            }
        }
        filters
    }

    /// The share of the table's rows that one run of its scan really kept.
    pub fn kept(&self, access: &Access) -> Option<f64> {
        let was_run =
            self.steps.node(access.step).actual_rows.is_some() && self.steps.runs(access.step) > 0.0;
        // TimescaleDB may aggregate each chunk's rows below the append.
        let rows = if access.table.hypertable { access.returned } else { self.steps.rows(access.step) };
        was_run.then(|| rows / access.table_rows.max(1.0))
    }

    /// The share of the whole that its scans take.
    pub fn share(&self, access: &Access) -> f64 {
        self.steps.share(access.step)
    }
}

impl<'a> Access<'a> {
    /// The column that a term is, where an index on that column can stand for the term.
    pub fn column(&self, term: &Term) -> Option<&'a Column> {
        let column = self.table.column(&term.columns.first().filter(|_| term.is_column)?.name)?;
        let relabels = |cast: &str| {
            cast == column.base_type
                || cast == "text" && column.base_type.starts_with("character varying")
                || cast == "inet" && column.base_type == "cidr"
        };
        term.cast.as_deref().is_none_or(relabels).then_some(column)
    }
}
