//! AFS results for people: as text for a terminal, and as a [`Report`] to share.

mod html;
mod layout;
mod markdown;
mod mask;
mod masked;
mod measured;
mod models;
mod optimization;
mod page;
mod recommendation;
mod report;
mod tuning;
mod views;

pub use layout::{drives_terminal, printable, table};
pub use masked::{masked_optimization, masked_tuning};
pub use measured::measured_recommendations;
pub use models::prompts;
pub use optimization::optimization;
pub use recommendation::recommendation;
pub use report::Report;
pub use tuning::tuning;
