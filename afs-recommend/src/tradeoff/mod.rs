//! The third stage: which changes to accept, and in what order.

mod conflict;
mod frequency;
mod limits;

use std::cmp::Ordering;
use std::collections::HashMap;

pub use conflict::{Conflict, ConflictType};
pub use limits::BrokenLimit;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::advisor::Advisor;
use crate::cost::CostAnalysis;
use crate::detect::DetectedPattern;

/// A change that saves less than this share of the first one's time has its priority halved.
const MARGINAL_PERCENTAGE: f64 = 5.0;

/// A change with its rank and the decision on it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PrioritizedRecommendation {
    /// The pattern that it answers.
    pub pattern: DetectedPattern,
    /// The change and its estimates.
    pub cost_analysis: CostAnalysis,
    /// From 0 to 100.
    pub priority_score: f64,
    /// The ids of the patterns whose changes exclude this one, or are excluded by it.
    #[serde(default)]
    pub conflicts_with: Vec<String>,
    /// Its conflicts of every kind.
    #[serde(default)]
    pub conflicts: Vec<Conflict>,
    /// The constraints that it breaks.
    #[serde(default)]
    pub broken_limits: Vec<BrokenLimit>,
    /// What is given up for it.
    #[serde(default)]
    pub tradeoffs: Vec<Tradeoff>,
    /// Whether it is recommended.
    pub accept_decision: bool,
    /// How the priority and the decision came about.
    #[serde(default)]
    pub decision_rationale: String,
}

/// Something given up for a change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Tradeoff {
    /// What it is.
    #[serde(alias = "description")]
    pub aspect: String,
    /// What follows from it.
    pub impact: String,
    /// What to do about it.
    #[serde(default)]
    pub mitigation: String,
}

impl Tradeoff {
    pub(crate) fn new(
        aspect: impl Into<String>,
        impact: impl Into<String>,
        mitigation: impl Into<String>,
    ) -> Self {
        Self { aspect: aspect.into(), impact: impact.into(), mitigation: mitigation.into() }
    }
}

impl PrioritizedRecommendation {
    fn net_ms(&self) -> f64 {
        self.cost_analysis.performance_impact.net_time_ms_per_day
    }

    fn reject(&mut self, reason: &str) {
        self.accept_decision = false;
        self.decision_rationale.push_str(" | REJECTED: ");
        self.decision_rationale.push_str(reason);
    }

    /// Accepted changes first, then by priority. The rest only makes the order repeatable.
    fn rank(&self, other: &Self) -> Ordering {
        let (own, theirs) = (&self.cost_analysis, &other.cost_analysis);
        (other.accept_decision.cmp(&self.accept_decision))
            .then(other.priority_score.total_cmp(&self.priority_score))
            .then(other.net_ms().total_cmp(&self.net_ms()))
            .then(own.change.change_type.cmp(&theirs.change.change_type))
            .then_with(|| own.change_id.cmp(&theirs.change_id))
    }
}

/// Limits come before conflicts, so that a change which is rejected anyway displaces no other.
pub(crate) fn analyze(
    advisor: &Advisor<'_>,
    patterns: &[DetectedPattern],
    costs: impl IntoIterator<Item = CostAnalysis>,
) -> Vec<PrioritizedRecommendation> {
    let weights = frequency::Weights::new(advisor);
    let weighted: HashMap<_, _> = patterns
        .par_iter()
        .map(|pattern| (pattern.pattern_id.as_str(), (pattern, weights.multiplier(pattern))))
        .collect();
    let prioritize = |cost: CostAnalysis| {
        let &(pattern, multiplier) = weighted.get(cost.change.pattern_id.as_str())?;
        let score = cost.net_benefit_score.clamp(0.0, 100.0);
        let mut ranked = PrioritizedRecommendation {
            pattern: pattern.clone(),
            cost_analysis: advisor.with_hours(cost),
            priority_score: score * multiplier / frequency::HIGHEST,
            conflicts_with: Vec::new(),
            conflicts: Vec::new(),
            broken_limits: Vec::new(),
            tradeoffs: Vec::new(),
            accept_decision: true,
            decision_rationale: format!(
                "Net benefit score {score:.1} at frequency weight {multiplier} of {}",
                frequency::HIGHEST
            ),
        };
        limits::check(&mut ranked, &advisor.options.constraints);
        Some(ranked)
    };
    let mut ranked: Vec<_> = Vec::from_iter(costs).into_par_iter().filter_map(prioritize).collect();
    ranked.par_sort_unstable_by(PrioritizedRecommendation::rank);
    conflict::resolve(&mut ranked, &advisor.tables);
    mark_diminishing_returns(&mut ranked);
    ranked.par_sort_unstable_by(PrioritizedRecommendation::rank);
    ranked
}

fn mark_diminishing_returns(ranked: &mut [PrioritizedRecommendation]) {
    let mut accepted = ranked.iter_mut().filter(|change| change.accept_decision);
    let Some(first_ms) = accepted.next().map(|first| first.net_ms()).filter(|ms| *ms > 0.0) else { return };
    for change in accepted {
        let percentage = 100.0 * change.net_ms() / first_ms;
        if percentage < MARGINAL_PERCENTAGE {
            change.priority_score /= 2.0;
            change.decision_rationale.push_str(" | halved for diminishing returns");
            change.tradeoffs.push(Tradeoff::new(
                "Diminishing returns",
                format!("It saves {percentage:.1}% of what the first recommendation does."),
                "Make the larger changes first, then collect the workload again.",
            ));
        }
    }
}
