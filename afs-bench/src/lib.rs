//! Trials on forks: paired sampling, statistics and the conformance suite.

mod audit;
mod baseline;
mod bench;
pub mod conformance;
mod entry_lengths;
mod estimate;
pub mod pitr;
mod rig;
mod sampling;
mod shelf;
mod site;
mod stage;
mod suite;

pub use bench::Bench;
pub use entry_lengths::{ENTRY_TOO_LONG, check_entry_lengths, safer_forms};
pub use estimate::{compare_apart, compare_pairs, is_promising};
pub use sampling::{milliseconds, within_limit};
pub use shelf::{Built, Shelf, Side};
pub use stage::refresh_statements;
