//! A proposal together with everything that was found out about it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Measurement, ParameterSet, Plan, Proposal, Standing, Storage, Suite};

/// Whether a change keeps a statement's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Equal on the fork, and either the text is unchanged or a rule's conditions hold in the catalog.
    Proven,
    /// Equal on the fork and on generated rows, some of which gave a result.
    Tested,
    /// The answers differ.
    Different,
    /// No difference was found, but the search shows too little.
    Inconclusive,
}

impl Verdict {
    /// Whether a proposal with this verdict may win.
    pub fn keeps_answer(self) -> bool {
        matches!(self, Self::Proven | Self::Tested)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Proven => "proven",
            Self::Tested => "tested",
            Self::Different => "different",
            Self::Inconclusive => "inconclusive",
        })
    }
}

/// How far a proposal got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TrialStatus {
    /// It was timed.
    Measured,
    /// It was built, but the plan stayed as it was, so there was nothing to time.
    Unchanged,
    /// Its setup, its statement or its undo failed.
    Failed,
    /// The gate refused it, so none of it ran.
    Refused,
    /// It was not tried.
    #[default]
    Untried,
}

/// A proposal and what came of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Trial {
    /// What was proposed.
    #[serde(flatten)]
    pub proposal: Proposal,
    /// The round in which it was proposed, from 0.
    pub round: u32,
    /// How far it got.
    pub status: TrialStatus,
    /// Why it got no further.
    pub detail: Option<String>,
    /// The server's code for the error that it failed with.
    pub sqlstate: Option<String>,
    /// The measured speedup.
    pub speedup: Option<f64>,
    /// The samples behind it.
    pub measurement: Option<Measurement>,
    /// Whether it keeps the answer; absent when that was not checked.
    pub verdict: Option<Verdict>,
    /// How the verdict was reached.
    pub verdict_reason: Option<String>,
    /// Statements that fill an empty schema with generated rows on which the answers differ.
    pub witness: Option<Vec<String>>,
    /// The space that it takes.
    pub storage: Option<Storage>,
    /// How long its setup took on the fork.
    pub build_ms: Option<f64>,
    /// How long its materialized views took to refresh on the fork.
    pub refresh_ms: Option<f64>,
    /// Whether its undo brought the fork's schema back.
    pub undo_rehearsed: bool,
    /// The plan with the change in place.
    pub plan: Option<Plan>,
    /// The suite, which only finalists run.
    pub suite: Option<Suite>,
    /// How a finalist does with the statement's other sets of values, and under the generic plan.
    pub parameter_sets: Vec<ParameterSet>,
    /// How the application's other statements on the same tables do under a finalist's changes.
    pub neighbours: Vec<crate::TunedStatement>,
    /// Its scores and rank.
    pub score: Option<Standing>,
}

impl Trial {
    /// A proposal that is yet to be tried.
    pub fn new(proposal: Proposal, round: u32) -> Self {
        Self { proposal, round, ..Self::default() }
    }

    /// The measurement, where it shows a gain and nothing has spoken against the proposal.
    pub fn gain(&self) -> Option<&Measurement> {
        let sound = self.status == TrialStatus::Measured && self.verdict.is_none_or(Verdict::keeps_answer);
        self.measurement.as_ref().filter(|measured| sound && measured.gain == crate::Gain::Faster)
    }
}
