//! AFS results as text for people.

mod layout;
mod measured;
mod models;
mod optimization;
mod recommendation;
mod tuning;

pub use layout::{printable, table};
pub use measured::measured_recommendations;
pub use models::prompts;
pub use optimization::optimization;
pub use recommendation::recommendation;
pub use tuning::tuning;
