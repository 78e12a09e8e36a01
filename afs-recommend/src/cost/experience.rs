//! What earlier measurements say of the estimates.

use serde::{Deserialize, Serialize};

use crate::change::{ChangeType, ProposedChange};

/// Fewer measurements of other changes say more about those changes than about their type.
const FEWEST_OF_A_TYPE: usize = 3;

/// One statement under a change that was measured, beside the estimate as it was before any correction.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Experience {
    /// The [`Input::database`](crate::Input::database) that it was measured on.
    pub database: Option<String>,
    /// The change's type.
    pub change_type: ChangeType,
    /// The change's id.
    pub change_id: String,
    /// The statement's id.
    pub query_id: String,
    /// The statement's measured time after, over the estimated one.
    pub time: Option<f64>,
    /// The same for the change's size.
    pub storage: Option<f64>,
    /// Whether the change did harm, changed an answer or gained nothing.
    pub refuted: bool,
}

/// The factor for an estimate: from the newest measurement of this very one, or else the median for its type.
pub(super) fn correction(
    experience: &[Experience],
    change: &ProposedChange,
    query_id: Option<&str>,
    ratio: fn(&Experience) -> Option<f64>,
) -> f64 {
    let ratio = |it: &Experience| ratio(it).filter(|ratio| ratio.is_normal() && *ratio > 0.0);
    let alike = experience.iter().filter(|it| it.change_type == change.change_type && ratio(it).is_some());
    let is_same =
        |it: &&Experience| it.change_id == change.change_id && query_id.is_none_or(|id| id == it.query_id);
    alike.clone().find(is_same).and_then(ratio).unwrap_or_else(|| {
        let mut ratios: Vec<_> = alike.filter_map(ratio).collect();
        ratios.sort_by(f64::total_cmp);
        if ratios.len() < FEWEST_OF_A_TYPE { 1.0 } else { ratios[ratios.len() / 2] }
    })
}
