//! A plan's time, step by step. The planner's own costs rank plans, and are several times off between kinds of step.
//!
//! Only ratios of these times are used, so the machine's speed drops out. `make bench-estimates` checks them.

use afs_core::{Operator, Plan, Table, TableName};

use super::Steps;
use crate::layout::PAGE_BYTES;

// Microseconds, with the pages in memory.
pub const PAGE: f64 = 0.2;
pub const SCANNED_ROW: f64 = 0.025;
pub const INDEX_SEARCH: f64 = 0.6;
pub const FETCHED_ROW: f64 = 0.3;
pub const RETURNED_ROW: f64 = 0.15;
pub const COMPARISON: f64 = 0.01;
const INDEX_ENTRY: f64 = 0.04;
const HASHED_ROW: f64 = 0.09;
const HASH_PROBE: f64 = 0.04;
const GROUPED_ROW: f64 = 0.075;
const SUMMED_ROW: f64 = 0.02;
const PASSED_ROW: f64 = 0.012;
const STARTING_WORKERS: f64 = 5000.0;
/// For a scan of a table whose size is not known: one unit of the planner's cost.
const COST_UNIT: f64 = 1.2;

pub struct Timed<'a> {
    pub steps: Steps<'a>,
    /// Each step's microseconds without its inputs'.
    own: Vec<f64>,
    /// The pages of the tables that it reads whole.
    scanned_pages: f64,
}

impl<'a> Timed<'a> {
    pub fn new(plan: &'a Plan, find: impl Fn(&TableName) -> Option<&'a Table>) -> Self {
        let mut timed = Self { steps: Steps::new(plan), own: Vec::new(), scanned_pages: 0.0 };
        for at in timed.steps.all() {
            let (steps, node) = (&timed.steps, timed.steps.node(at));
            let (rows, input) =
                (steps.rows(at), steps.inputs(at).next().map_or(0.0, |first| steps.rows(first)));
            let table = node
                .table
                .as_ref()
                .and_then(&find)
                .and_then(|it| Some((it.bytes? as f64 / PAGE_BYTES, it.rows?)));
            let work = match (node.operator(), table) {
                (Operator::SeqScan, Some((pages, rows))) => {
                    timed.scanned_pages += pages * timed.runs(at);
                    pages * PAGE + rows * SCANNED_ROW
                }
                (Operator::SeqScan, None) => node.total_cost * COST_UNIT * steps.processes(at),
                (Operator::IndexScan | Operator::BitmapHeapScan, _) => INDEX_SEARCH + rows * FETCHED_ROW,
                (Operator::IndexOnlyScan, _) => INDEX_SEARCH + rows * INDEX_ENTRY,
                (Operator::Hash, _) => input * HASHED_ROW,
                (Operator::HashJoin | Operator::MergeJoin, _) => input * HASH_PROBE + rows * PASSED_ROW,
                (Operator::HashAggregate, _) => input * GROUPED_ROW + rows * HASHED_ROW,
                (Operator::Aggregate | Operator::Window, _) => input * SUMMED_ROW,
                // A limit leaves a sort only the first rows to keep in order.
                (Operator::Sort, _) if steps.ancestors(at).any(|above| steps.is(above, Operator::Limit)) => {
                    input * GROUPED_ROW
                }
                (Operator::Sort, _) => input * input.max(2.0).log2() * COMPARISON,
                (Operator::Gather | Operator::GatherMerge, _) => STARTING_WORKERS + rows * PASSED_ROW,
                _ => rows * PASSED_ROW,
            };
            timed.own.push(work * timed.runs(at) / timed.steps.processes(at));
        }
        timed.own[0] += timed.steps.rows(0) * RETURNED_ROW;
        timed
    }

    /// How often a step runs. It cannot cost more than its whole plan, which a limit or a cache may cut short.
    pub fn runs(&self, at: usize) -> f64 {
        let cost = |at: usize| self.steps.node(at).total_cost.max(f64::MIN_POSITIVE);
        self.steps.runs(at).min(cost(0) / cost(at))
    }

    /// The microseconds of a step with all below it; at 0, of the plan.
    pub fn with_inputs(&self, at: usize) -> f64 {
        self.own[at..at + self.steps.node(at).walk().count()].iter().sum::<f64>().max(f64::MIN_POSITIVE)
    }

    /// The scans of a table.
    pub fn scans_of(&self, table: &str) -> impl Iterator<Item = usize> {
        let is_own = move |at: &usize| self.steps.node(*at).table.as_ref().is_some_and(|it| it.name == table);
        self.steps.all().filter(is_own).filter(|at| self.steps.operator(*at).is_scan())
    }

    /// Whether calls that look at so many pages can have run this plan. It was made for no particular values.
    pub fn fits(&self, pages: Option<f64>) -> bool {
        pages.is_none_or(|pages| pages >= self.scanned_pages / 2.0)
    }
}
