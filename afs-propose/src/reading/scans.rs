//! Which table of the statement each scan in a plan reads for: itself, or one that it is a part of.

use afs_core::{Catalog, Operator, Table};

use super::Steps;

pub(super) struct Scan<'a> {
    pub step: usize,
    table: &'a Table,
    /// The append that gathers its rows.
    append: Option<usize>,
}

impl Scan<'_> {
    /// The rows of its table, less those that other scans read from its heirs.
    pub fn own_rows(&self, catalog: &Catalog) -> f64 {
        if !self.table.has_heirs {
            return self.table.rows.unwrap_or(0.0);
        }
        let below = catalog.relations().filter(|other| other.parents().any(|name| *name == self.table.name));
        (self.table.rows.unwrap_or(0.0) - below.filter_map(|heir| heir.rows).sum::<f64>()).max(0.0)
    }
}

pub(super) struct Scans<'s, 'a> {
    steps: &'s Steps<'a>,
    catalog: &'a Catalog,
    list: Vec<Scan<'a>>,
}

impl<'s, 'a> Scans<'s, 'a> {
    pub fn new(steps: &'s Steps<'a>, catalog: &'a Catalog) -> Self {
        let scanned = |at: usize| {
            let node = steps.node(at);
            catalog.table(node.table.as_ref().filter(|_| node.operator().is_scan())?)
        };
        // It passes on what other steps read from the same table.
        let is_wrapper = |at: usize| {
            let root = |table| &catalog.root(table).name;
            let mut below =
                steps.node(at).walk().skip(1).filter_map(|node| catalog.table(node.table.as_ref()?));
            steps.is(at, Operator::CustomScan)
                && scanned(at).is_none_or(|own| below.any(|other| root(other) == root(own)))
        };
        let mut list = Vec::new();
        for step in steps.all().filter(|at| !is_wrapper(*at)) {
            let Some(table) = scanned(step) else { continue };
            // Below a compressed chunk's scan lies the table that stores it, which is TimescaleDB's own affair.
            if steps.ancestors(step).any(|up| steps.is(up, Operator::CustomScan) && !is_wrapper(up)) {
                continue;
            }
            let is_chunk = catalog.root(table).hypertable;
            let appends = |up: &usize| steps.is(*up, Operator::Append);
            let passes_on = |up: &usize| {
                appends(up)
                    || steps.is(*up, Operator::Sort)
                    || is_chunk
                        && (is_wrapper(*up)
                            || steps.is(*up, Operator::Projection)
                            || steps.operator(*up).is_aggregate())
            };
            let above: Vec<_> = steps.ancestors(step).take_while(passes_on).collect();
            let over_chunks =
                above.iter().copied().find(|up| scanned(*up).is_some_and(|table| table.hypertable));
            list.push(Scan { step, table, append: over_chunks.or(above.into_iter().find(appends)) });
        }
        Self { steps, catalog, list }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Scan<'a>> {
        self.list.iter()
    }

    /// The table that the statement names, and the step that returns its rows.
    pub fn whole(&self, scan: &Scan<'a>) -> (&'a Table, usize) {
        let (table, gathered) = (scan.table, scan.append.unwrap_or(scan.step));
        if table.partition_of.is_some() || table.hypertable {
            return (self.catalog.root(table), gathered);
        }
        if table.inherits.is_empty() && !table.has_heirs {
            return (table, scan.step);
        }
        // An heir can be named by itself. Scans for one name share an append, and an alias but for its number.
        let alias = |scan: &Scan| self.steps.node(scan.step).alias.as_deref().unwrap_or_default();
        let is_fellow = |other: &&Scan| {
            other.append.unwrap_or(other.step) == gathered && stem(alias(other)) == stem(alias(scan))
        };
        let lineage = self.catalog.lineage(table);
        let named =
            lineage.iter().find(|above| [alias(scan), stem(alias(scan))].contains(&&*above.name.name));
        let shared = || {
            let is_above = |above: &Table, other: &Scan| {
                self.catalog.lineage(other.table).iter().any(|up| up.name == above.name)
            };
            lineage
                .iter()
                .find(|above| self.list.iter().filter(is_fellow).all(|other| is_above(above, other)))
        };
        match named.or_else(shared) {
            Some(whole) if whole.has_heirs => (whole, gathered),
            _ => (table, scan.step),
        }
    }
}

/// An alias without the number that the planner adds to tell scans apart.
pub(super) fn stem(alias: &str) -> &str {
    alias.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(alias, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use afs_core::{Plan, PlanNode, TableName};

    use super::*;
    use crate::reading::Reading;

    /// The steps are as TimescaleDB's published plans have them.
    #[test]
    fn an_append_over_plain_and_compressed_chunks_is_one_use_of_the_hypertable() {
        let name = |name: &str| TableName::new("public", name);
        let mut catalog = Catalog::default();
        for own in ["metrics", "old_chunk", "new_chunk", "compressed"] {
            let (mut table, is_chunk) = (Table::default(), own.ends_with("chunk"));
            (table.name, table.partition_of) = (name(own), is_chunk.then(|| name("metrics")));
            (table.hypertable, table.has_heirs) = (own == "metrics", own == "metrics");
            table.rows = Some(1000.0);
            catalog.tables.push(table.into());
        }
        let step = |node_type: &str, table: Option<&str>, children: Vec<PlanNode>| {
            let mut node = PlanNode::default();
            (node.node_type, node.table, node.children) = (node_type.into(), table.map(name), children);
            node
        };
        let compressed =
            step("Custom Scan", Some("old_chunk"), vec![step("Seq Scan", Some("compressed"), vec![])]);
        let aggregated = step("Aggregate", None, vec![step("Seq Scan", Some("new_chunk"), vec![])]);
        let mut plan = Plan::default();
        plan.root = step("Custom Scan", Some("metrics"), vec![compressed, aggregated]);

        let reading = Reading::new(&plan, &catalog);
        let [access] = &reading.accesses[..] else { panic!("{} uses", reading.accesses.len()) };
        assert_eq!((&access.table.name, access.step, access.table_rows), (&name("metrics"), 0, 2000.0));
        assert_eq!(access.scans[0].table, Some(name("new_chunk")));
    }
}
