//! A plan's steps by number, with the same figures whether it was run or only planned.

use afs_core::{Operator, Plan, PlanNode};

struct Step<'a> {
    node: &'a PlanNode,
    parent: Option<usize>,
    children: Vec<usize>,
    /// How often it runs, workers apart.
    runs: f64,
    /// The processes that share each run.
    processes: f64,
}

/// The steps of a plan, parents first.
pub struct Steps<'a> {
    steps: Vec<Step<'a>>,
    /// The whole plan's time, or else its cost.
    total: f64,
}

#[allow(missing_docs)]
impl<'a> Steps<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let mut steps: Vec<Step> = Vec::new();
        let mut pending = vec![(&plan.root, None::<usize>, 1.0, 1.0)];
        while let Some((node, parent, guessed_runs, processes)) = pending.pop() {
            let at = steps.len();
            let runs = node.loops.map_or(guessed_runs, |loops| (loops / processes).max(loops.min(1.0)));
            if let Some(parent) = parent {
                steps[parent].children.push(at);
            }
            steps.push(Step { node, parent, children: Vec::new(), runs, processes });
            let below = node.workers.map_or(processes, |workers| workers as f64 + 1.0);
            for child in node.children.iter().rev() {
                pending.push((child, Some(at), guessed_runs_of(child, node, runs), below));
            }
        }
        let mut whole = Self { steps, total: 0.0 };
        let top = whole.effort(0);
        whole.total = match plan.execution_ms {
            Some(ms) => (ms + plan.deferred_ms.unwrap_or(0.0)).max(top),
            None => top,
        };
        whole
    }

    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.steps.len()
    }

    pub fn node(&self, at: usize) -> &'a PlanNode {
        self.steps[at].node
    }

    pub fn operator(&self, at: usize) -> Operator {
        self.node(at).operator()
    }

    pub fn is(&self, at: usize, operator: Operator) -> bool {
        self.operator(at) == operator
    }

    pub fn is_join(&self, at: usize) -> bool {
        self.operator(at).is_join()
    }

    /// The steps above, up to the top of the subplan that this one is in.
    pub fn ancestors(&self, at: usize) -> impl Iterator<Item = usize> {
        let parent = |at: &usize| self.steps[*at].parent.filter(|_| !is_subplan(self.node(*at)));
        std::iter::successors(parent(&at), parent)
    }

    /// The steps that feed this one with rows.
    pub fn inputs(&self, at: usize) -> impl Iterator<Item = usize> {
        self.steps[at].children.iter().copied().filter(|child| !is_subplan(self.node(*child)))
    }

    pub fn runs(&self, at: usize) -> f64 {
        self.steps[at].runs
    }

    pub fn processes(&self, at: usize) -> f64 {
        self.steps[at].processes
    }

    /// The rows of one run, over all its workers.
    pub fn rows(&self, at: usize) -> f64 {
        let node = self.node(at);
        let is_split = self.processes(at) > 1.0 && node.walk().any(|below| below.parallel);
        node.actual_rows.unwrap_or(node.estimated_rows) * if is_split { self.processes(at) } else { 1.0 }
    }

    /// The share of the whole that a step takes, with its inputs.
    pub fn share(&self, at: usize) -> f64 {
        (self.effort(at) / self.total.max(f64::MIN_POSITIVE)).min(1.0)
    }

    /// The share that a step takes without its inputs.
    pub fn own_share(&self, at: usize) -> f64 {
        let below: f64 = self.steps[at].children.iter().map(|child| self.effort(*child)).sum();
        ((self.effort(at) - below) / self.total.max(f64::MIN_POSITIVE)).clamp(0.0, 1.0)
    }

    fn effort(&self, at: usize) -> f64 {
        self.node(at).actual_ms.unwrap_or(self.node(at).total_cost) * self.runs(at)
    }
}

fn is_subplan(node: &PlanNode) -> bool {
    matches!(node.relationship.as_deref(), Some("SubPlan" | "InitPlan"))
}

fn guessed_runs_of(child: &PlanNode, parent: &PlanNode, parent_runs: f64) -> f64 {
    let outer = parent.children.iter().find(|input| input.relationship.as_deref() == Some("Outer"));
    match (child.relationship.as_deref(), parent.operator()) {
        (_, Operator::Materialize | Operator::Hash) => 1.0,
        (Some("Inner"), Operator::NestedLoop) => {
            parent_runs * outer.map_or(1.0, |outer| outer.estimated_rows)
        }
        (Some("SubPlan"), _) => parent_runs * parent.estimated_rows,
        _ => parent_runs,
    }
}
