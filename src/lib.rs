//! AFS makes SQL faster and shows the evidence.
//!
//! Each pipeline is one call. Dropping its future cancels the running statement and deletes the fork.

pub mod blackboard;
mod memory;
mod state;

pub use afs_consensus::{Curve, Decision, Policy, decide};
pub use afs_core::*;
pub use memory::Memory;
pub use state::StateDir;
