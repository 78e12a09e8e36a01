//! Shapes that several rules recognise or build.

pub(super) mod clock;
pub(super) mod correlation;
pub(super) mod counted;
pub(super) mod cte;
pub(super) mod distinct_values;
pub(super) mod feed;
pub(super) mod key_list;
pub(super) mod membership;
pub(super) mod partial;
pub(super) mod per_group;
pub(super) mod shared_scan;
pub(super) mod trigrams;
pub(super) mod union;
pub(super) mod zone;
