//! The result of `apply` or `rollback`.

use afs_core::{DatabaseInfo, Settings, units};
use serde::Deserialize;

use super::{change, count, database, joined, sentence, timing};
use crate::mask::Mask;
use crate::page::{Axis, Block, Ink, Page, Plot, PlotRow, Tone};

/// As much of the result as is shown.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Applied {
    command: String,
    run_id: String,
    database: DatabaseInfo,
    status: Status,
    reason: Option<String>,
    steps: Vec<Step>,
    handover: Vec<Handover>,
    validation: Vec<Validation>,
    pitr_timestamp: Option<String>,
    warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Applied,
    RolledBack,
    Planned,
}

#[derive(Clone, Debug, Deserialize)]
struct Step {
    sql: String,
    blocking: Blocking,
}

/// The least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Blocking {
    Nothing,
    WritesBriefly,
    WritesByChunk,
    AllBriefly,
    #[serde(other)]
    Throughout,
}

#[derive(Clone, Debug, Deserialize)]
struct Handover {
    id: Option<String>,
    query: Option<String>,
    settings: Settings,
}

#[derive(Clone, Debug, Deserialize)]
struct Validation {
    id: Option<String>,
    before_ms: Option<f64>,
    before_timed_out: bool,
    after_ms: Option<f64>,
    after_timed_out: bool,
    predicted_ms: Option<f64>,
}

pub(crate) fn page(result: &Applied, mut mask: Mask) -> Page {
    // This result does not say where a literal came from, and it may be from a log or a parameter. So none is shown.
    let queries = result.handover.iter().filter_map(|handover| handover.query.as_ref());
    result.steps.iter().map(|step| &step.sql).chain(queries).for_each(|sql| mask.learn_captured(sql));
    let (mask, is_apply) = (&mask, result.command == "apply");
    let (tone, verdict, lead, steps) = match result.status {
        Status::Applied => {
            (Tone::Good, "Applied", "The change is in the database, and passed its checks there.", "What ran")
        }
        Status::RolledBack if is_apply => {
            (Tone::Bad, "Tried, and rolled back", "The change is not in the database.", "What was tried")
        }
        Status::RolledBack => {
            (Tone::Good, "Rolled back", "The change is no longer in the database.", "What ran")
        }
        Status::Planned => {
            (Tone::Neutral, "Planned: nothing was changed", "The database was not touched.", "What would run")
        }
    };
    let command = if is_apply { "apply" } else { "rollback" };
    let mut page = Page {
        command,
        subject: database(&result.database),
        tone,
        verdict: verdict.to_owned(),
        ..Page::default()
    };
    page.lead = result.reason.as_ref().map_or(lead.to_owned(), |reason| sentence(&mask.failure(reason)));
    page.warnings = result.warnings.iter().map(|warning| mask.prose(warning)).collect();

    let rows: Vec<_> = result.validation.iter().filter_map(times).collect();
    if let [only] = &rows[..] {
        page.figure("Time", only.value.clone(), "measured on this database");
    } else if !rows.is_empty() {
        let faster = result
            .validation
            .iter()
            .filter(|it| it.after_ms.zip(it.before_ms).is_some_and(|(after, before)| after < before));
        page.figure(
            "Statements faster",
            format!("{} of {}", faster.count(), rows.len()),
            "measured on this database",
        );
    }
    if let Some(worst) = result.steps.iter().map(|step| step.blocking).max() {
        page.figure(
            "Holds up",
            worst.words(),
            format!("at worst, over {}", count(result.steps.len() as f64, "step")),
        );
    }
    let legend = vec![(Ink::Plain, "before".to_owned()), (Ink::Good, "after".to_owned())];
    page.section(
        "On this database",
        [Block::Plot(Plot { header: ["Statement", "Measured time"], axis: Axis::Time, legend, rows })],
    );
    let alike = result.steps.chunk_by(|a, b| a.blocking == b.blocking);
    let ran = alike.map(|steps| {
        let sql: Vec<_> = steps.iter().map(|step| mask.observed(&step.sql) + ";").collect();
        Block::titled(format!("Holds up {}", steps[0].blocking.words()), [Block::Sql(sql.join("\n"))])
    });
    page.section(steps, ran);
    let adopted = result.handover.iter().filter(|_| result.status != Status::RolledBack).map(|handover| {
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
    page
}

impl Blocking {
    fn words(self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::WritesByChunk => "writes, to one chunk at a time",
            Self::WritesBriefly => "writes, for a moment",
            Self::AllBriefly => "reads and writes, for a moment",
            Self::Throughout => "reads and writes, throughout",
        }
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
