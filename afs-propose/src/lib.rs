//! What AFS tries for a slow statement.
//!
//! Every proposer here is a pure function of the evidence and the trials so far.

mod definition;
mod heavy;
mod index;
pub mod layout;
mod maintenance;
mod reading;
mod rewrite;
mod rounds;
mod settings;
mod statistics;
mod suggestions;
mod varying;

use afs_core::{Kind, Proposer};
pub use heavy::{Copies, Promotion, heavy_hint, stored_result};
pub use index::covered::{cover_of, covered_indexes};
pub use index::drops::{Hold, choose_drops};
pub use index::index_exists;
pub use index::lookups::{MissingIndex, likeliest_index, serves};
pub use index::shared::{SharedIndex, columns_read, shared_indexes};
#[doc(hidden)]
pub use reading::{Steps, timing};
pub use rewrite::RewriteProposer;
pub use statistics::doubted_columns;
pub use varying::holds_varying_value;

/// The built-in proposers for these kinds.
pub fn builtin(kinds: &[Kind]) -> Vec<Box<dyn Proposer>> {
    let mut proposers: Vec<Box<dyn Proposer>> = Vec::new();
    if kinds.contains(&Kind::Statistics) {
        proposers.push(Box::new(statistics::StatisticsProposer));
    }
    if kinds.contains(&Kind::Maintenance) {
        proposers.push(Box::new(maintenance::MaintenanceProposer));
    }
    if kinds.contains(&Kind::Definition) {
        proposers.push(Box::new(definition::DefinitionProposer));
    }
    if kinds.iter().any(|kind| kind.is_index()) {
        proposers.push(Box::new(index::IndexProposer));
    }
    if kinds.contains(&Kind::QueryRewrite) {
        proposers.push(Box::new(RewriteProposer));
        proposers.push(Box::new(suggestions::Suggester));
    }
    if kinds.contains(&Kind::Settings) {
        proposers.push(Box::new(settings::PlanScanner));
    }
    for kind in Kind::ALL.iter().filter(|kind| kind.is_heavy() && kinds.contains(kind)) {
        proposers.push(Box::new(heavy::HeavyProposer(*kind)));
    }
    proposers
}
