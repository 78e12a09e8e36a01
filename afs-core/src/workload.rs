//! What is measured, and in which state of the database.

use std::collections::BTreeSet;

use crate::{
    Application, Call, Change, Error, ErrorKind, Fidelity, InnerStatement, Measurement, ParameterSet, Plan,
    Proposal, Reach, Result, Settings,
};

/// The setting under which a prepared statement has one plan for all values.
const GENERIC_PLAN: (&str, &str) = ("plan_cache_mode", "force_generic_plan");

/// The times of one call in one state.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples {
    /// In the order in which they were taken. There is at least one.
    pub ms: Vec<f64>,
    /// It was cut off, and the one sample is the time limit.
    pub timed_out: bool,
    /// The rows that it returned or changed.
    pub rows: Option<u64>,
}

/// One call on which a statement is judged.
#[derive(Clone, Debug)]
pub struct Case {
    /// What runs.
    pub call: Call,
    /// Its values, and where they come from.
    pub set: ParameterSet,
    /// How common such calls are, beside the statement's others. With 0 it only has to come to no harm.
    pub weight: f64,
    /// Its plan's shape and its times before any change, where it has been run.
    pub baseline: Option<(u64, Samples)>,
}

impl Case {
    /// A call whose values come from `origin`.
    pub fn new(call: Call, origin: &str) -> Self {
        let set = ParameterSet {
            origin: origin.to_owned(),
            values: call.statement.params.clone(),
            ..Default::default()
        };
        Self { call, set, weight: 1.0, baseline: None }
    }

    /// The same under the generic plan, which drivers that prepare their statements may get.
    #[must_use]
    pub fn generic(&self) -> Self {
        let mut generic = Self { weight: 0.0, baseline: None, ..self.clone() };
        "generic".clone_into(&mut generic.set.origin);
        generic.call.settings.insert(GENERIC_PLAN.0.to_owned(), GENERIC_PLAN.1.to_owned());
        generic
    }

    /// Whether it runs under the generic plan.
    pub fn is_generic(&self) -> bool {
        self.set.origin == "generic"
    }
}

/// A statement in a function or trigger, with drawn values. Only its caller is ever timed, so this is for its plan.
#[derive(Clone, Debug, PartialEq)]
pub struct Inner {
    /// The function that holds it.
    pub function: String,
    /// What runs.
    pub call: Call,
    /// With real rows and times, where it could be run.
    pub plan: Plan,
}

impl Inner {
    /// What a result says of it.
    pub fn shown(&self) -> InnerStatement {
        let (function, sql) = (self.function.clone(), self.call.statement.sql.clone());
        InnerStatement { function, sql, ms: self.plan.execution_ms }
    }
}

/// One statement of a workload, ready to be measured.
#[derive(Clone, Debug, Default)]
pub struct WorkloadStatement {
    /// Whose session it runs in.
    pub application: Application,
    /// What it can touch.
    pub reach: Reach,
    /// The calls on which it is judged, the main one first.
    pub cases: Vec<Case>,
    /// How like the recorded calls those are.
    pub fidelity: Option<Fidelity>,
}

impl WorkloadStatement {
    /// The sum of its cases' weights.
    pub fn weight(&self) -> f64 {
        self.cases.iter().map(|case| case.weight).sum()
    }
}

/// One side of a comparison: the database, and the way in which the application sends a statement.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// The indexes that are on the fork for good and that it does not see, by the order of their building.
    pub hidden: BTreeSet<usize>,
    /// What is built for it alone, and then rolled back.
    pub changes: Vec<Change>,
    /// Text to run in place of the statement's main call.
    pub query: Option<String>,
    /// Settings to run it under.
    pub settings: Settings,
}

impl State {
    /// The fork without these indexes.
    pub fn hiding(hidden: BTreeSet<usize>) -> Self {
        Self { hidden, ..Self::default() }
    }

    /// This state with all that a proposal does.
    #[must_use]
    pub fn with(&self, proposal: &Proposal) -> Self {
        let Proposal { changes, query, settings, .. } = proposal.clone();
        Self { hidden: self.hidden.clone(), changes, query, settings }
    }
}

/// What came of one call in two states.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// It was timed in both, and the measurement says whether it is faster, the same, slower or undecided.
    Measured(Measurement),
    /// Its plan is the same in both, so it was not timed.
    SamePlan,
    /// It fails in the second state alone.
    Failed(Error),
    /// It says nothing about the change, for this reason.
    Skipped(Error),
}

impl Outcome {
    /// Its measurement, or why there is none.
    pub fn measured(self) -> Result<Measurement> {
        match self {
            Self::Measured(measured) => Ok(measured),
            Self::SamePlan => Err(Error::refused("the plan stayed as it was")),
            Self::Failed(error) | Self::Skipped(error) => Err(error),
        }
    }

    /// A case's values with what came of them.
    pub fn for_set(&self, case: &Case) -> ParameterSet {
        let same_plan = matches!(self, Self::SamePlan);
        ParameterSet { measurement: self.clone().measured().ok(), same_plan, ..case.set.clone() }
    }

    /// Why advice cannot pass on this call, which `what` names. What could not be checked does not.
    pub fn objection(&self, what: &str) -> Option<Error> {
        match self {
            Self::Failed(error) => Some(error.clone().context(format_args!("with it, {what} fails"))),
            Self::Measured(it) if it.is_unknown() => Some(Error::new(
                ErrorKind::Timeout,
                format!("it gives {what} another plan, and both are cut off"),
            )),
            _ => self.may_harm().then(|| Error::refused(format!("it slows {what}"))),
        }
    }

    /// Whether it fails in the second state, or [may be slower](Measurement::may_harm).
    pub fn may_harm(&self) -> bool {
        matches!(self, Self::Failed(_)) || matches!(self, Self::Measured(measured) if measured.may_harm())
    }
}
