//! AFS results as text for people.

mod layout;
mod optimization;

pub use layout::{printable, table};
pub use optimization::optimization;
