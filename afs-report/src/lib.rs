//! AFS results as text for people.

mod layout;

pub use layout::{printable, table};
