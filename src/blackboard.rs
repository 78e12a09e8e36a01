//! The record of optimisation attempts, and the engine profiles derived from it.
//!
//! Its calls block. In an async service, make them from `spawn_blocking`.

pub use afs_blackboard::*;
