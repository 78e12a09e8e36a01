//! AFS makes SQL faster and shows the evidence.
//!
//! Each pipeline is one call. Dropping its future cancels the running statement and deletes the fork.
//!
//! A pipeline's call, options and result are here at the top, beside the vocabulary that they share. The parts of
//! one pipeline's result are in the module of its name. To plug in an engine or a fork provider, implement
//! [`Database`] or [`ForkProvider`], check it with [`conformance`], and give it to [`Target::custom`].

#[cfg(feature = "postgres")]
pub mod apply;
pub mod blackboard;
mod bounds;
#[cfg(feature = "postgres")]
pub mod check;
#[cfg(feature = "postgres")]
mod demo;
mod distinct_values;
mod empty_tables;
mod forks;
mod inner;
mod memory;
mod off_thread;
mod optimize;
mod parameters;
pub mod recommend;
pub mod replay;
mod request;
mod run_thread;
pub mod schema;
#[cfg(feature = "postgres")]
pub mod snapshot;
mod state;
mod table_digests;
mod target;
#[cfg(feature = "postgres")]
pub mod tune;
pub mod verify;
mod workload;

pub use afs_bench::conformance;
pub use afs_blackboard::fingerprint;
pub use afs_consensus::{Curve, Decision, Policy, decide};
pub use afs_core::{
    Application, Authorship, Background, Baseline, BenchmarkResult, Buffers, Call, Catalog, Change, Column,
    ColumnStatistics, Confirm, Contender, Database, DatabaseInfo, Description, Discretion, Draft, Engine,
    Error, ErrorKind, Event, Evidence, Example, ExistingIndex, ExtendedStatistics, FORMAT_VERSION,
    ForeignKey, Fork, ForkInfo, ForkProvider, ForkRequest, ForkState, Gain, Index, IndexKey, IndexPartition,
    IndexSpread, Interval, Kind, Lesson, LlmClient, Measurement, ModelUse, NewRows, Object, ObjectKind,
    Objective, Operator, Optimization, OwnServer, ParameterSet, Partitioning, Phase, PitrValidation, Plan,
    PlanNode, PlanSummary, Progress, Prompt, Proposal, Proposer, QueryExecutor, Reach, ReferentialAction,
    Reply, Result, ResultColumn, Risk, Routine, RowPolicy, RowSink, Rows, Sandbox, Scene, Scorer, Scores,
    Settings, Shared, Standing, Statement, StatementKind, Stop, Storage, Suite, SuiteTest, Synthetic, Table,
    TableKind, TableName, Timing, Trial, TrialStatus, TriggerTime, Tuning, TypeCategory, UniqueKey, Verdict,
    Volatility, Weights, async_trait, quote_literal, units,
};
#[cfg(feature = "duckdb")]
pub use afs_duckdb::locate_library_with as locate_duckdb_with;
#[cfg(feature = "models")]
pub use afs_llm::{Model, ModelOptions};
pub use afs_llm::{Squad, synthesis_prompt};
#[cfg(feature = "postgres")]
pub use afs_postgres::Postgres;
pub use afs_report::Report;
pub use afs_sql::{Framework, MigrationFile};
#[cfg(feature = "postgres")]
pub use apply::{Advice, Applied, ApplyOptions, ApplyStatus, Migration, apply, emit, rollback};
#[cfg(feature = "postgres")]
pub use check::{Check, CheckOptions, CheckVerdict, check};
#[cfg(feature = "postgres")]
pub use demo::demo;
pub use forks::{ForkList, clean_forks, list_forks, validate_pitr};
pub use memory::Memory;
pub use optimize::{OptimizeOptions, optimize};
pub use recommend::recommend;
pub use replay::{Replay, ReplayOptions, replay};
pub use run_thread::{cleaned_up, run_on_this_thread};
#[cfg(feature = "postgres")]
pub use snapshot::{Snapshot, SnapshotOptions, snapshot};
pub use state::StateDir;
pub use target::{ForkMethod, Target};
#[cfg(feature = "postgres")]
pub use tune::{TuneOptions, tune};
#[cfg(feature = "postgres")]
pub use verify::verify_on_schema;
pub use verify::{Verification, VerifyOptions, verify};
pub use workload::Workload;

/// Compiles the examples in the manual.
#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../docs/rust.md")]
struct Manual;

/// Compiles the examples that release 0.1.0 showed.
#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../tests/stored/manual-0.1.0/rust.md")]
struct ReleasedManual;
