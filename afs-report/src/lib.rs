//! AFS results for people: as [`text`] for a terminal, and as a [`Report`] to share.
//!
//! Each result has one view, which makes a page. A page is then printed as text, Markdown or HTML.

mod html;
mod junit;
mod layout;
mod markdown;
mod mask;
mod masked;
mod models;
mod page;
mod report;
mod terminal;
pub mod text;
mod views;

pub use layout::{drives_terminal, printable, shortened, table};
pub use masked::{masked_check, masked_optimization, masked_tuning};
pub use models::prompts;
pub use report::Report;
