//! AFS results as text for people.

mod layout;
mod optimization;
mod recommendation;

pub use layout::{printable, table};
pub use optimization::optimization;
pub use recommendation::recommendation;
