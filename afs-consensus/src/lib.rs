//! Scores measured proposals, picks the winner and says why.
//!
//! The same contenders give the same decision, in whatever order they arrive.

mod constants;
mod decision;
mod eligibility;
mod rationale;
mod scorers;
pub mod search;
pub mod selection;
#[cfg(test)]
mod tests;

pub use decision::{Decision, Policy, decide};
pub use eligibility::about_as_fast;
pub use scorers::Curve;
