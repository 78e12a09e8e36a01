//! The result of `apply` or `rollback`.

use afs_core::apply::{Applied, ApplyStatus, Blocking, Validation};
use afs_core::units;

use super::{change, count, database, joined, sentence, timing};
use crate::mask::Mask;
use crate::page::{Axis, Block, Ink, Page, Plot, PlotRow, Tone};

pub(crate) fn page(result: &Applied, mut mask: Mask) -> Page {
    // This result does not say where a literal came from, and it may be from a log or a parameter. So none is shown.
    let queries = result.handover.iter().filter_map(|handover| handover.query.as_ref());
    result.steps.iter().map(|step| &step.sql).chain(queries).for_each(|sql| mask.learn_captured(sql));
    let (mask, is_apply) = (&mask, result.command == "apply");
    let on = &result.database.name;
    let (tone, verdict, lead, steps) = match result.status {
        ApplyStatus::Applied => {
            (Tone::Good, format!("Applied to {on}"), "The change passed its checks there.", "What ran")
        }
        ApplyStatus::RolledBack if is_apply => (
            Tone::Bad,
            format!("Tried on {on}, and rolled back"),
            "The change is not there.",
            "What was tried",
        ),
        ApplyStatus::RolledBack => {
            (Tone::Good, format!("Rolled back on {on}"), "The change is no longer there.", "What ran")
        }
        _ => {
            (Tone::Neutral, format!("Nothing was changed on {on}"), "This is only a plan.", "What would run")
        }
    };
    let command = if is_apply { "apply" } else { "rollback" };
    let mut page = Page { command, subject: database(&result.database), tone, verdict, ..Page::default() };
    page.lead = result.reason.as_ref().map_or(lead.to_owned(), |reason| sentence(&mask.failure(reason)));
    page.warnings = result.warnings.iter().map(|warning| mask.prose(warning)).collect();

    let rows: Vec<_> = result.validation.iter().filter_map(times).collect();
    if let [only] = &rows[..] {
        let basis = joined(["measured on this database".to_owned(), only.note.clone()]);
        page.figure("Time", only.value.clone(), basis);
    } else if !rows.is_empty() {
        let speedups = result.validation.iter().filter_map(|it| Some(it.before_ms? / it.after_ms?));
        let faster = speedups.filter(|speedup| *speedup >= timing::NOTICEABLE);
        page.figure(
            "Statements faster",
            format!("{} of {}", faster.count(), rows.len()),
            "measured on this database",
        );
    }
    if let Some((_, worst)) = result.steps.iter().map(|step| hold_up(step.blocking)).max() {
        page.figure(
            "Holds up",
            worst,
            format!("at worst, over {}", count(result.steps.len() as f64, "step")),
        );
    }
    let legend = vec![(Ink::Plain, "before".to_owned()), (Ink::Good, "after".to_owned())];
    // The figure says all there is of a lone statement that has no name.
    let is_told = matches!(&result.validation[..], [only] if only.id.is_none());
    let plot = Block::Plot(Plot { header: ["Statement", "Measured time"], axis: Axis::Time, legend, rows });
    page.section("On this database", [if is_told { Block::background([plot]) } else { plot }]);
    let alike = result.steps.chunk_by(|a, b| a.blocking == b.blocking);
    let ran = alike.map(|steps| {
        let sql: Vec<_> = steps.iter().map(|step| mask.observed(&step.sql) + ";").collect();
        Block::titled(format!("Holds up {}", hold_up(steps[0].blocking).1), [Block::Sql(sql.join("\n"))])
    });
    page.section(steps, ran);
    let adopted =
        result.handover.iter().filter(|_| result.status != ApplyStatus::RolledBack).map(|handover| {
            let query =
                change::script("Use this statement", handover.query.as_slice(), &|sql| mask.observed(sql));
            Block::titled(
                name(handover.id.as_ref()),
                [change::settings(&handover.settings, result.database.engine), query],
            )
        });
    page.section("For the application to adopt", adopted);
    page.footer.push(format!("The advice is that of run {}.", result.run_id));
    page.footer.extend(
        result
            .pitr_timestamp
            .iter()
            .map(|at| format!("For a point-in-time restore, the moment just before the change was {at}.")),
    );
    page.next_steps.extend(result.journal.iter().map(|journal| format!("The journal is {journal}")));
    page
}

/// How bad it is, and what it holds up.
fn hold_up(blocking: Blocking) -> (u8, &'static str) {
    match blocking {
        Blocking::Nothing => (0, "nothing"),
        Blocking::WritesBriefly => (1, "writes, for a moment"),
        Blocking::WritesByChunk => (2, "writes, to one chunk at a time"),
        Blocking::AllBriefly => (3, "reads and writes, for a moment"),
        _ => (4, "reads and writes, throughout"),
    }
}

fn name(id: Option<&String>) -> String {
    id.cloned().unwrap_or_else(|| "The statement".to_owned())
}

fn times(checked: &Validation) -> Option<PlotRow> {
    let (before, after) = (checked.before_ms?, checked.after_ms?);
    Some(PlotRow {
        label: name(checked.id.as_ref()),
        note: joined(checked.predicted_ms.map(|ms| format!("{} on the fork", units::time(ms)))),
        value: format!(
            "{} → {}",
            timing::time(before, checked.before_timed_out),
            timing::time(after, checked.after_timed_out)
        ),
        marks: timing::change_marks(before, after, if after <= before { Ink::Good } else { Ink::Bad }),
    })
}
