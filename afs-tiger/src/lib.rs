//! Tiger Cloud forks for AFS, through its REST API.

mod api;
mod journal;
mod options;
mod order;
mod provider;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;

pub use options::{Origin, TigerOptions};
pub use provider::TigerForks;
