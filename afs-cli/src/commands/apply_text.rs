//! The outcome of `apply` or `rollback`, for people.

use std::path::Path;

use afs::apply::{Action, Blocking, Handover, Validation};
use afs::{Applied, ApplyStatus, quote_literal, units};

/// `result` is the file that the advice came from.
pub(super) fn render(outcome: &Applied, result: &Path) -> String {
    let (database, undone) = (&outcome.database.name, outcome.status == ApplyStatus::RolledBack);
    let headline = match outcome.status {
        ApplyStatus::Applied => format!("Applied to {database}"),
        ApplyStatus::RolledBack => format!("Rolled back on {database}"),
        _ => format!("Nothing was changed on {database}"),
    };
    let mut sections = vec![
        outcome.reason.as_ref().map_or(format!("{headline}."), |reason| format!("{headline}: {reason}.")),
    ];
    let title = match outcome.status {
        ApplyStatus::Planned => "The plan:",
        _ if undone && outcome.command == "apply" => "What was tried:",
        _ => "What ran:",
    };
    sections.extend(section(title, outcome.steps.iter().map(step)));
    sections.extend(section("Measured on this database:", outcome.validation.iter().filter_map(times)));
    if !undone {
        sections.extend(section("For the application to adopt:", outcome.handover.iter().map(handover)));
    }
    sections.extend(section("Note:", outcome.warnings.iter().cloned()));
    if let (Some(journal), Some(at)) = (&outcome.journal, &outcome.pitr_timestamp) {
        let result = result.display();
        sections.push(format!(
            "To undo it, in this folder: afs rollback {result} --db URL\n\
             The journal is {journal}; the time just before the change was {at}."
        ));
    }
    sections.join("\n\n")
}

/// Items are not indented inside, since a line break may lie within a literal.
fn section(title: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let body: String = items.map(|item| format!("\n  {item}")).collect();
    (!body.is_empty()).then(|| format!("{title}{body}"))
}

fn step(action: &Action) -> String {
    let cost = match action.blocking {
        Blocking::Nothing => "",
        Blocking::WritesBriefly => "  -- pauses writes for a moment",
        Blocking::WritesByChunk => "  -- holds up the writes to one chunk at a time",
        Blocking::AllBriefly => "  -- pauses reads and writes for a moment",
        _ => "  -- blocks reads and writes throughout",
    };
    format!("{};{cost}", action.sql)
}

fn times(validation: &Validation) -> Option<String> {
    let time = |ms, cut_off| format!("{}{}", if cut_off { "over " } else { "" }, units::time(ms));
    let name = validation.id.as_ref().map_or_else(String::new, |id| format!("{id}: "));
    let before = time(validation.before_ms?, validation.before_timed_out);
    let after = time(validation.after_ms?, validation.after_timed_out);
    let fork =
        validation.predicted_ms.map_or_else(String::new, |ms| format!(" ({} on the fork)", units::time(ms)));
    Some(format!("{name}{before} before, {after} after{fork}"))
}

fn handover(handover: &Handover) -> String {
    let name = handover.id.iter().map(|id| format!("-- {}", id.replace(['\n', '\r'], " ")));
    let settings =
        handover.settings.iter().map(|(name, value)| format!("SET LOCAL {name} = {};", quote_literal(value)));
    name.chain(settings).chain(handover.query.clone()).collect::<Vec<_>>().join("\n  ")
}
