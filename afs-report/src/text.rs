//! Results as the commands print them. A terminal is the user's own, so unlike a [`Report`] this hides no value.

use afs_core::apply::Applied;
use afs_core::check::Check;
use afs_core::replay::Replay;
use afs_core::verify::Verification;
use afs_core::{Optimization, PitrValidation, Result, Tuning};
use afs_recommend::RecommendationResult;

use crate::mask::Mask;
use crate::terminal::document;
use crate::{Report, prompts, views};

/// The winner with its figures and SQL, its rivals, and the reasons; or the prompts, if it only showed those.
pub fn optimization(result: &Optimization) -> String {
    if result.model_use.is_empty() && !result.prompts.is_empty() {
        return prompts(&result.prompts);
    }
    document(&views::optimize::page(result, Mask::none()))
}

/// The changes for a workload, and each statement before and after.
pub fn tuning(result: &Tuning) -> String {
    document(&views::tune::page(result, Mask::none()))
}

/// The verdict on a change, with what it breaks and what it blocks.
pub fn check(result: &Check) -> String {
    document(&views::check::page(result, Mask::none()))
}

/// The verdict, with its counterexample.
pub fn verification(result: &Verification) -> String {
    document(&views::verify::page(result, Mask::none()))
}

/// A line for each accepted change. With `details` those in full, and with `all` the rejected ones too.
pub fn recommendation(result: &RecommendationResult, details: bool, all: bool) -> String {
    document(&views::recommend::page(result, Mask::none(), details, all))
}

/// What the snapshot in `file` describes. With `in_full`, every value, condition and statement that it holds.
pub fn snapshot(snapshot: &afs_snapshot::Snapshot, file: &str, in_full: bool) -> String {
    document(&views::snapshot::page(snapshot, file, in_full))
}

/// What `apply` or `rollback` did with the advice in `file`.
pub fn applied(result: &Applied, file: &str) -> String {
    let mut page = views::apply::page(result, Mask::none());
    if result.journal.is_some() {
        page.next_steps.push(format!("To undo it, in this folder: afs rollback {file} --db URL"));
    }
    document(&page)
}

/// Which recorded gains held, and why the others did not.
pub fn replay(result: &Replay) -> String {
    document(&views::replay::page(result, &Mask::none()))
}

/// How each part of the recovery check ended.
pub fn pitr(result: &PitrValidation) -> String {
    document(&views::pitr::page(result, &Mask::none()))
}

/// Any of these, from its JSON.
pub fn from_json(json: &str) -> Result<String> {
    Ok(document(&Report::from_json(json)?.page_under(Mask::none())))
}
