//! AFS makes SQL faster and shows the evidence.
//!
//! Each pipeline is one call. Dropping its future cancels the running statement and deletes the fork.

#[cfg(feature = "postgres")]
mod apply;
pub mod blackboard;
#[cfg(feature = "postgres")]
mod demo;
mod forks;
mod memory;
mod optimize;
mod parameters;
pub mod recommend;
pub mod replay;
mod request;
mod state;
mod table_digests;
mod target;
#[cfg(feature = "postgres")]
mod tune;
pub mod verify;

pub use afs_bench::pitr::PitrValidation;
pub use afs_consensus::{Curve, Decision, Policy, decide};
pub use afs_core::*;
#[cfg(feature = "duckdb")]
pub use afs_duckdb::locate_library_with as locate_duckdb_with;
#[cfg(feature = "models")]
pub use afs_llm::{Model, ModelOptions};
pub use afs_llm::{Squad, synthesis_prompt};
pub use afs_report::Report;
pub use afs_sql::{Framework, MigrationFile};
#[cfg(feature = "postgres")]
pub use apply::{
    Action, Advice, Applied, ApplyOptions, ApplyStatus, Blocking, Emitted, Handover, Validation, apply, emit,
    rollback,
};
#[cfg(feature = "postgres")]
pub use demo::demo;
pub use forks::{ForkList, clean_forks, list_forks, validate_pitr};
pub use memory::Memory;
pub use optimize::{OptimizeOptions, optimize};
pub use recommend::recommend;
pub use replay::{Replay, ReplayOptions, replay};
pub use state::StateDir;
pub use target::{ForkMethod, Target};
#[cfg(feature = "postgres")]
pub use tune::{TuneOptions, Workload, tune};
#[cfg(feature = "postgres")]
pub use verify::verify_on_schema;
pub use verify::{Verification, VerifyOptions, verify};

/// Compiles the examples in the manual.
#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
