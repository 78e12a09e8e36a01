//! Telling plans apart but for scans that are a small part of them.
//!
//! An index on a small table changes the plan of every slow statement that reads it, and the time of none. To run
//! them all again would take most of the budget, and their noise would pass for harm.

use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use afs_core::{Operator, Plan, PlanNode};

use crate::constants::SMALL_PART;

/// The same for plans that differ only in how they scan for small parts.
pub(super) fn outline(plan: &Plan) -> u64 {
    let (mut text, mut waiting) = (format!("jit={}", plan.jit), vec![(&plan.root, false)]);
    while let Some((node, is_repeated)) = waiting.pop() {
        let PlanNode { node_type, variant, table, alias, index, children, .. } = node;
        if table.is_some() && !is_repeated && node.total_cost < SMALL_PART * plan.root.total_cost {
            let _ = write!(text, "\n{table:?}{alias:?}");
            continue;
        }
        let _ =
            write!(text, "\n{:?}", (node_type, variant, table, alias, index, node.workers, children.len()));
        // A nested loop repeats its inner side, and a hash or a store of rows fills itself once.
        let is_kept = matches!(node.operator(), Operator::Hash | Operator::Materialize);
        let repeats =
            |at: usize| is_repeated && !is_kept || node.operator() == Operator::NestedLoop && at > 0;
        waiting.extend(children.iter().enumerate().map(|(at, child)| (child, repeats(at))));
    }
    BuildHasherDefault::<DefaultHasher>::default().hash_one(text)
}

#[cfg(test)]
mod tests {
    use afs_core::TableName;

    use super::*;

    fn joined(join: &str, scan: &str, scan_cost: f64) -> u64 {
        let node = |node_type: &str, table: Option<&str>, total_cost: f64| {
            let mut node = PlanNode::default();
            (node.node_type, node.total_cost) = (node_type.to_owned(), total_cost);
            node.table = table.map(|name| TableName::new("public", name));
            node
        };
        let mut plan = Plan::default();
        plan.root = node(join, None, 1000.0);
        plan.root.children = vec![node("Seq Scan", Some("sale"), 500.0), node(scan, Some("shop"), scan_cost)];
        outline(&plan)
    }

    #[test]
    fn only_a_small_scan_that_runs_once_may_differ() {
        assert_eq!(joined("Hash Join", "Seq Scan", 50.0), joined("Hash Join", "Index Scan", 5.0));
        assert_ne!(joined("Hash Join", "Seq Scan", 400.0), joined("Hash Join", "Index Scan", 5.0));
        assert_ne!(joined("Nested Loop", "Seq Scan", 50.0), joined("Nested Loop", "Index Scan", 5.0));
    }
}
