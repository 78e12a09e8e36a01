//! The engine that measures: it puts a state in place on a fork, samples in pairs, and judges.

mod audit;
mod bench;
mod compare;
pub mod conformance;
mod effort;
mod entry_lengths;
mod estimate;
mod faults;
pub mod pitr;
mod sampler;
mod stage;
pub mod suite;

pub use bench::{Bench, Built};
pub use compare::{call_in, is_within};
pub use effort::{Effort, Runs};
pub use entry_lengths::{ENTRY_TOO_LONG, check_entry_lengths, safer_forms};
pub use estimate::{compare_pairs, typical};
pub use faults::{DISK_FULL, is_interruption, is_statements_fault, or_nothing, within_limit};
pub use sampler::Arm;
pub use stage::Stage;
