//! Language models as proposers and commentators.
//!
//! What a model proposes takes the same path as any other proposal, and what it says changes no figure. No
//! prompt holds a table's rows or a value from its statistics.

mod agent;
mod briefing;
mod feedback;
mod meter;
#[cfg(feature = "providers")]
mod provider;
mod reply;
mod squad;
mod strategy;
mod synthesis;

#[cfg(feature = "providers")]
pub use provider::{Model, ModelOptions};
pub use squad::{Muster, Squad};
pub use synthesis::synthesis_prompt;
