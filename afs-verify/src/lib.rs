//! Compares the answers of two statements and searches for rows on which they differ.

mod answer;
mod check;
mod data;
mod finding;
mod judge;
mod options;
mod search;
mod syntax;
mod verdict;

pub use answer::Row;
pub use check::{check, reach};
pub use finding::{DataComparison, DataOutcome, Difference, Effort, Finding};
pub use options::Check;
