//! Trials on forks: paired sampling, statistics and the conformance suite.

mod audit;
mod baseline;
mod bench;
pub mod conformance;
mod estimate;
pub mod pitr;
mod rig;
mod sampling;
mod site;
mod stage;
mod suite;

pub use bench::Bench;
pub use estimate::{compare_pairs, is_promising};
pub use stage::refresh_statements;
