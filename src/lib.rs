//! AFS makes SQL faster and shows the evidence.
//!
//! Each pipeline is one call. Dropping its future cancels the running statement and deletes the fork.

pub mod blackboard;
mod forks;
mod memory;
mod state;
mod target;

pub use afs_bench::pitr::PitrValidation;
pub use afs_consensus::{Curve, Decision, Policy, decide};
pub use afs_core::*;
pub use forks::{ForkList, clean_forks, list_forks, validate_pitr};
pub use memory::Memory;
pub use state::StateDir;
pub use target::{ForkMethod, Target};
