//! Compares the answers of two statements and searches for rows on which they differ.

mod across;
mod answer;
mod check;
mod data;
mod judge;
mod options;
mod search;
mod syntax;
mod verdict;

pub use across::{Agreement, compare_across, places};
pub use afs_core::verify::{DataComparison, DataOutcome, Difference, Effort, Finding, Row};
pub use check::{check, reach};
pub use options::Check;
