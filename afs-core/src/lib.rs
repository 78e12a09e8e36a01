//! The vocabulary and traits that every AFS crate shares.
//!
//! Nothing here does I/O, needs a runtime or parses SQL. Structs that will grow are `#[non_exhaustive]`:
//! start from a constructor or `Default`, then set their fields.

pub mod apply;
mod catalog;
mod change;
pub mod check;
mod definition;
mod discretion;
mod draft_json;
mod error;
mod executor;
mod explain;
mod footprint;
mod fork;
mod format;
mod json_depth;
mod llm;
mod measurement;
mod name;
mod operator;
mod optimization;
mod pitr;
mod plan;
mod progress;
mod proposal;
mod proposer;
pub mod replay;
mod sandbox;
mod score;
mod shared;
mod statement;
mod trial;
mod tuning;
pub mod units;
pub mod verify;
pub mod words;
mod workload;

pub use async_trait::async_trait;
pub use catalog::{
    Catalog, Column, ColumnStatistics, ForeignKey, Partitioning, ReferentialAction, Table, TableKind,
    TypeCategory, UniqueKey, Volatility,
};
pub use change::{
    Change, ExistingIndex, ExtendedStatistics, Index, IndexKey, IndexPartition, IndexSpread, Kind, Risk,
};
pub use definition::{Routine, RowPolicy};
pub use discretion::Discretion;
pub use error::{Error, ErrorKind, Result};
pub use executor::{
    Database, DatabaseInfo, Description, Engine, FunctionBody, Object, ObjectKind, QueryExecutor, Reach,
    ResultColumn, RowSink, Rows, Timing,
};
pub use explain::read_explain;
pub use footprint::{Fidelity, Footprint};
pub use fork::{Fork, ForkInfo, ForkProvider, ForkRequest, ForkState, OwnServer, Synthetic};
pub use format::{FORMAT_VERSION, refuse_later_format};
pub use json_depth::within_json_depth;
pub use llm::{Authorship, Background, Example, LlmClient, ModelUse, Prompt, Reply};
pub use measurement::{BenchmarkResult, Gain, Interval, Measurement, Storage, Suite, SuiteTest};
pub use name::{TableName, quote_element, quote_ident, quote_literal};
pub use operator::Operator;
pub use optimization::{Baseline, Optimization};
pub use pitr::PitrValidation;
pub use plan::{Buffers, Plan, PlanNode, PlanSummary, TriggerTime};
pub use progress::{Confirm, Event, Phase, Progress, Stop};
pub use proposal::{Draft, Proposal};
pub use proposer::{Evidence, Lesson, Proposer};
pub use sandbox::{NewRows, Sandbox, Scene};
pub use score::{Contender, Scorer, Scores, Standing, Weights};
pub use shared::Shared;
pub use statement::{Application, Call, Settings, Statement, StatementKind};
pub use trial::{Trial, TrialStatus, Verdict};
pub use tuning::{
    AdvisedChange, Batching, CounterAge, InnerStatement, Needless, NeedlessIndex, Objective, ParameterSet,
    SearchEffort, SharedSetting, StatementStatus, StoragePoint, TunedStatement, Tuning, WritePrice,
};
pub use workload::{Case, Inner, Outcome, Samples, State, WorkloadStatement};
