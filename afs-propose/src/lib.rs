//! What AFS tries for a slow statement.
//!
//! Every proposer here is a pure function of the evidence and the trials so far.

mod index;
mod reading;
mod rounds;

use afs_core::{Kind, Proposer};

/// The built-in proposers for these kinds.
pub fn builtin(kinds: &[Kind]) -> Vec<Box<dyn Proposer>> {
    let mut proposers: Vec<Box<dyn Proposer>> = Vec::new();
    if kinds.iter().any(|kind| kind.is_index()) {
        proposers.push(Box::new(index::IndexProposer));
    }
    proposers
}
