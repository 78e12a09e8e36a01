//! The result of `validate-pitr`.

use afs_core::{PitrValidation, units};

use crate::mask::Mask;
use crate::page::{Block, Page, Tone};

pub(crate) fn page(result: &PitrValidation, mask: &Mask) -> Page {
    let (tone, verdict) = match (result.rollback_ok, result.cleanup_ok && result.error.is_empty()) {
        (true, true) => (Tone::Good, "Point-in-time recovery works"),
        (true, false) => (Tone::Doubtful, "Recovery works, but the check did not end cleanly"),
        (false, _) => (Tone::Bad, "Point-in-time recovery was not shown to work"),
    };
    let mut page = Page { command: "validate-pitr", tone, verdict: verdict.to_owned(), ..Page::default() };
    page.lead = "The check makes one table before a moment and one after it. A true fork of that moment has only the first.".to_owned();
    let target =
        format!("measured; {} the 10 s target", if result.fork_create_under_10s { "within" } else { "over" });
    match result.fork_create_duration_ms {
        Some(ms) => page.figure("A fork took", units::time(ms as f64), target),
        None => page.figure("Fork", "not made", ""),
    }
    match &result.pitr_timestamp {
        Some(moment) => page.figure(
            "Recovery",
            if result.rollback_ok { "passed" } else { "failed" },
            format!("to {moment}"),
        ),
        None => page.figure("Recovery", "not tried", ""),
    }
    page.figure(
        "Clean-up",
        if result.cleanup_ok { "nothing is left" } else { "failed" },
        "of the check's forks and tables",
    );
    // The check reads no table of the user's, so its errors quote no row. A terminal has them as errors.
    let errors = Block::List(result.error.lines().map(|line| mask.prose(line)).collect());
    page.section("What went wrong", [Block::background([errors])]);
    page
}
