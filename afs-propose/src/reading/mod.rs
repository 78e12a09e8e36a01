//! A plan read table by table: what is asked of each, and how much of the time that takes.

mod demands;
mod filter;
mod steps;

use afs_core::{Catalog, Column, Plan, PlanNode, Table};
use afs_sql::printed::{self, ColumnRef, Term};

pub(crate) use demands::{Join, Order};
pub(crate) use filter::{Filter, Search};
pub(crate) use steps::Steps;

/// One use of a table in a plan. The scans of a table's partitions are one use.
pub(crate) struct Access<'a> {
    /// The table, or the top of its partition tree.
    pub table: &'a Table,
    pub scans: Vec<&'a PlanNode>,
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
        for at in steps.all() {
            let scan = steps.node(at);
            let scanned = scan.table.as_ref().filter(|_| scan.node_type.ends_with("Scan"));
            let Some(scanned) = scanned.and_then(|name| catalog.table(name)) else { continue };
            let table = catalog.root(scanned);
            let seen = scan.actual_rows.unwrap_or(scan.estimated_rows) + scan.rows_removed.unwrap_or(0.0);
            let table_rows = scanned.rows.unwrap_or(0.0).max(seen);
            let is_wrapper =
                |up: &usize| steps.node(*up).node_type.ends_with("Append") || steps.is(*up, "Sort");
            let append = steps.ancestors(at).take_while(is_wrapper).find(|up| !steps.is(*up, "Sort"));
            let step = append.filter(|_| scanned.partition_of.is_some()).unwrap_or(at);
            match accesses.iter_mut().find(|access| access.step == step && access.table.name == table.name) {
                Some(access) => {
                    access.scans.push(scan);
                    access.table_rows += table_rows;
                }
                None => accesses.push(Access { table, scans: vec![scan], step, table_rows }),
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
            || access.table.partitioning.is_some()
                && access.scans.iter().any(|scan| names_parent(scan))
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
        was_run.then(|| self.steps.rows(access.step) / access.table_rows.max(1.0))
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

fn stem(alias: &str) -> &str {
    alias.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(alias, |(stem, _)| stem)
}
