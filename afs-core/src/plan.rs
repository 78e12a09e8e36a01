//! Query plans, with or without what really happened.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Operator, TableName};

/// Pages touched by a node and everything below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Buffers {
    /// Pages found in the server's cache.
    pub shared_hit: u64,
    /// Pages asked of the operating system.
    pub shared_read: u64,
    /// Pages spilled to temporary files.
    pub temp_written: u64,
}

impl Buffers {
    /// Every table and index page that was looked at.
    pub fn pages(&self) -> u64 {
        self.shared_hit.saturating_add(self.shared_read)
    }
}

/// One step of a plan. Conditions and keys are in the server's spelling, with names resolved through views.
/// Rows and times are for one loop, as the server gives them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct PlanNode {
    /// The engine's name for the step, such as `Seq Scan`.
    pub node_type: String,
    /// How it serves its parent: `Outer`, `Inner`, `SubPlan`, `InitPlan` or `Member`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relationship: Option<String>,
    /// The name of the subplan or CTE that this node computes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subplan: Option<String>,
    /// The join type, aggregate strategy, write operation or scan direction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    /// Whether workers share this step.
    pub parallel: bool,
    /// The table that it scans or writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<TableName>,
    /// The name by which conditions refer to what it scans.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// The CTE that it scans.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cte: Option<String>,
    /// The index that it scans.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<String>,
    /// The expressions that it returns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<String>,
    /// The condition that an index answers, or that a bitmap scan rechecks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index_condition: Option<String>,
    /// The hash or merge condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_condition: Option<String>,
    /// The condition tested on each joined pair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_filter: Option<String>,
    /// The condition tested on each row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// Sort keys, with their directions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sort_keys: Vec<String>,
    /// Grouping keys.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub group_keys: Vec<String>,
    /// The planner's cost, in its own units.
    pub total_cost: f64,
    /// The rows that the planner expects.
    pub estimated_rows: f64,
    /// The planner's row width in bytes.
    pub width: u64,
    /// The rows that it returned.
    pub actual_rows: Option<f64>,
    /// How often it ran.
    pub loops: Option<f64>,
    /// Its time, children included.
    pub actual_ms: Option<f64>,
    /// Rows that its filters and rechecks threw away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows_removed: Option<f64>,
    /// The rows that an index-only scan had to look up in the table, over all loops.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heap_fetches: Option<u64>,
    /// How it sorted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sort_method: Option<String>,
    /// What a sort or aggregate wrote to disk, in kB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spilled_kb: Option<u64>,
    /// The memory that a sort, hash or aggregate held, in kB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_kb: Option<u64>,
    /// The batches of a hash; more than one means that it spilled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batches: Option<u64>,
    /// The workers planned for a gather.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<u64>,
    /// Pages touched, over all loops.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffers: Option<Buffers>,
    /// Its inputs and subplans.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<PlanNode>,
}

impl PlanNode {
    /// What it does, in no one engine's words.
    pub fn operator(&self) -> Operator {
        Operator::named(&self.node_type, self.variant.as_deref())
    }

    /// This node and all below it, parents first.
    pub fn walk(&self) -> impl Iterator<Item = &PlanNode> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            pending.extend(node.children.iter().rev());
            Some(node)
        })
    }

    /// Its time over all loops and workers, children included.
    pub fn total_ms(&self) -> Option<f64> {
        Some(self.actual_ms? * self.loops?)
    }

    /// Its time without its children's.
    pub fn own_ms(&self) -> Option<f64> {
        let below: f64 = self.children.iter().filter_map(Self::total_ms).sum();
        Some((self.total_ms()? - below).max(0.0))
    }

    /// The step in a few words, such as `Seq Scan on public.ride`.
    pub fn label(&self) -> String {
        let mut label = self.node_type.clone();
        if let Some(index) = &self.index {
            let _ = write!(label, " using {index}");
        }
        if let Some(table) = &self.table {
            let _ = write!(label, " on {table}");
        }
        label
    }
}

/// Time spent in one trigger or foreign-key check, whose own plan the server does not show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TriggerTime {
    /// The trigger's name.
    pub name: String,
    /// The constraint that it enforces.
    pub constraint: Option<String>,
    /// The unqualified name of the table that fires it.
    pub table: Option<String>,
    /// Its time over all calls.
    pub ms: f64,
    /// How often it fired.
    pub calls: u64,
}

/// A statement's plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Plan {
    /// The top step.
    pub root: PlanNode,
    /// Time spent planning.
    pub planning_ms: Option<f64>,
    /// Time spent running; absent when the statement was only planned.
    pub execution_ms: Option<f64>,
    /// Whether the server compiles it just in time.
    pub jit: bool,
    /// Time spent compiling.
    pub jit_ms: Option<f64>,
    /// The WAL that a write's steps wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wal_bytes: Option<f64>,
    /// Triggers that fired with the statement.
    pub triggers: Vec<TriggerTime>,
    /// Time spent in checks deferred to the commit.
    pub deferred_ms: Option<f64>,
}

impl Plan {
    /// Whether the two costs are within the 1% that PostgreSQL's planner takes for equal.
    pub fn ties_with(&self, other: &Self) -> bool {
        const FUZZ: f64 = 1.01;
        let (own, other) = (self.root.total_cost, other.root.total_cost);
        own.max(other) < FUZZ * own.min(other)
    }

    /// Every step, parents first.
    pub fn nodes(&self) -> impl Iterator<Item = &PlanNode> {
        self.root.walk()
    }

    /// The tables that it scans or writes.
    pub fn tables(&self) -> BTreeSet<&TableName> {
        self.nodes().filter_map(|node| node.table.as_ref()).collect()
    }

    /// Whether any step scans the index of this unqualified name.
    pub fn uses_index(&self, name: &str) -> bool {
        self.nodes().any(|node| node.index.as_deref() == Some(name))
    }

    /// A digest of its [`shape`](Self::shape), which holds within one process.
    pub fn digest(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self.shape())
    }

    /// Text that is equal for two plans that do the same work, whatever their costs and times.
    pub fn shape(&self) -> String {
        let mut shape = format!("jit={}", self.jit);
        for n in self.nodes() {
            let step = (&n.node_type, &n.variant, n.parallel, n.workers, &n.table, &n.alias, &n.index);
            let conditions = (&n.index_condition, &n.join_condition, &n.join_filter, &n.filter);
            let keys = (&n.sort_keys, &n.group_keys, &n.output, n.children.len());
            let _ = write!(shape, "\n{step:?}{conditions:?}{keys:?}");
        }
        shape
    }

    /// The figures that a person compares first.
    pub fn summary(&self) -> PlanSummary {
        let weight = |node: &PlanNode| node.total_ms().unwrap_or(node.total_cost);
        let main_scan = self
            .nodes()
            .filter(|node| node.table.is_some() && node.operator().is_scan())
            .max_by(|a, b| weight(a).total_cmp(&weight(b)))
            .unwrap_or(&self.root);
        let removed = self.nodes().filter_map(|node| Some(node.rows_removed? * node.loops?));
        let buffers = self.root.buffers;
        PlanSummary {
            planning_time_ms: self.planning_ms,
            execution_time_ms: self.execution_ms,
            total_cost: self.root.total_cost,
            plan_type: main_scan.node_type.clone(),
            index_name: main_scan.walk().find_map(|node| node.index.clone()),
            actual_rows: self.root.actual_rows,
            filter_removed_rows: self.execution_ms.map(|_| removed.fold(0.0, |sum, rows| sum + rows)),
            sort_method: self.nodes().find_map(|node| node.sort_method.clone()),
            buffers,
            cache_hit_rate: buffers.filter(|b| b.pages() > 0).map(|b| b.shared_hit as f64 / b.pages() as f64),
        }
    }

    /// Where the time goes, as a description and a share of the whole, largest first.
    pub fn hot_spots(&self) -> Vec<(String, f64)> {
        let steps = self.nodes().filter_map(|node| Some((node.label(), node.own_ms()?)));
        let triggers = self.triggers.iter().map(|trigger| match &trigger.constraint {
            Some(constraint) => (format!("checks of {constraint}"), trigger.ms),
            None => (format!("trigger {}", trigger.name), trigger.ms),
        });
        let overheads = [("planning", self.planning_ms), ("deferred checks", self.deferred_ms)];
        let overheads = overheads.into_iter().filter_map(|(what, ms)| Some((what.to_owned(), ms?)));
        let mut spots: Vec<_> = steps.chain(triggers).chain(overheads).filter(|spot| spot.1 > 0.0).collect();
        let total: f64 = spots.iter().map(|spot| spot.1).sum();
        spots.iter_mut().for_each(|spot| spot.1 /= total);
        spots.sort_by(|a, b| b.1.total_cmp(&a.1));
        spots
    }
}

/// A plan in a few figures. Those that need a run are absent when it was only planned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PlanSummary {
    /// Time spent planning.
    pub planning_time_ms: Option<f64>,
    /// Time spent running, with the cost of instrumenting it.
    pub execution_time_ms: Option<f64>,
    /// The planner's cost.
    pub total_cost: f64,
    /// How the costliest table is read.
    pub plan_type: String,
    /// The index that it is read through.
    pub index_name: Option<String>,
    /// Rows returned.
    pub actual_rows: Option<f64>,
    /// Rows read and thrown away.
    pub filter_removed_rows: Option<f64>,
    /// How the topmost sort ran.
    pub sort_method: Option<String>,
    /// Pages touched.
    pub buffers: Option<Buffers>,
    /// The share of pages that were in the server's cache.
    pub cache_hit_rate: Option<f64>,
}
