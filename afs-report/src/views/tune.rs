//! The result of `tune`.

use afs_core::{
    Kind, Objective, SearchEffort, SharedSetting, StatementStatus, TunedStatement, Tuning, units,
};

use super::{change, count, database, joined, proposals, saved, some_of, statements, timing, took};
use crate::mask::Mask;
use crate::page::{Block, CurvePoint, Page, Tone};

/// The costliest statements are plotted, and the others folded away.
const PLOTTED: usize = 30;

pub(crate) fn page(result: &Tuning, mut mask: Mask) -> Page {
    learn(result, &mut mask);
    let (mask, engine) = (&mask, result.database.engine);
    let (skipped, mut measured): (Vec<_>, Vec<_>) =
        result.statements.iter().partition(|row| row.status == StatementStatus::Skipped);
    let cost = |row: &TunedStatement| row.source_ms.unwrap_or(row.calls * row.before_ms.unwrap_or(0.0));
    measured.sort_by(|a, b| cost(b).total_cmp(&cost(a)));

    let mut page = Page { command: "tune", subject: database(&result.database), ..Page::default() };
    announce(&mut page, result, &measured, skipped.len());
    let hazards = result
        .advice
        .iter()
        .flat_map(|advice| advice.warnings.iter().map(|it| format!("{}: {it}", advice.id)))
        .filter(|hazard| !result.warnings.contains(hazard));
    page.warnings = result.warnings.iter().cloned().chain(hazards).map(|it| mask.prose(&it)).collect();

    page.section("Changes to the database", changes(result, mask));
    page.section("A setting for every statement", result.shared_settings.iter().map(shared_setting));
    page.section(
        "Changes to the application",
        measured.iter().map(|row| statements::for_application(row, engine, mask)),
    );
    let suggestions = |row: &&TunedStatement| {
        let subject = proposals::Subject::Among(row, engine);
        Block::titled(&row.id, row.suggestions.iter().map(|it| proposals::suggestion(it, &subject, mask)))
    };
    page.section(proposals::SUGGESTIONS, measured.iter().map(suggestions));
    page.section("Ideas from outside", [proposals::from_outside(&measured, mask)]);
    page.section(
        "N+1 lookups (not counted in the speedup)",
        measured.iter().filter_map(|row| statements::batching(row, mask)),
    );
    let total = |rows: &[&TunedStatement]| rows.iter().filter_map(|row| row.source_ms).sum::<f64>();
    let far_off =
        Vec::from_iter(measured.iter().copied().filter(|row| row.fidelity.is_some_and(|it| it.far_off)));
    // The coverage also counts the records that are not listed.
    let recorded_ms = Some(match result.measured_share.filter(|share| *share > 0.0) {
        Some(share) => (total(&measured) - total(&far_off)) / share,
        None => total(&measured) + total(&skipped),
    });
    let mut first = statements::times(&measured, recorded_ms, mask);
    let rest = first.split_off(first.len().min(PLOTTED));
    page.section(
        "Statements, the costliest first",
        [
            statements::plot(first),
            Block::long(format!("{} more", rest.len()), [statements::plot(rest)]),
            Block::folded(
                "The text and the measurements of each",
                measured.iter().map(|row| statements::details(row, mask)),
            ),
        ],
    );
    page.section("One call, as recorded and on the fork", [statements::fidelity(&measured)]);
    page.section("What each write pays, as measured", [statements::prices(&measured)]);
    if mask.hides_nothing() {
        page.section("Parameter values (--params gives others)", [statements::values(&measured, mask)]);
    }
    super::drops::add(&mut page, result);
    let ignored = result
        .ignored
        .iter()
        .map(|(why, records)| format!("{}: {}", count(*records as f64, "record"), mask.failure(why)));
    page.section(
        "Not measured",
        [
            Block::long(
                format!("{} skipped", count(skipped.len() as f64, "statement")),
                [statements::skipped(&skipped, recorded_ms, mask)],
            ),
            Block::List(ignored.collect()),
        ],
    );
    super::mark_synthetic(&mut page, result.fork.as_ref());
    page.footer.push(took(&format!("Run {}", result.run_id), result.elapsed_ms, result.fork.as_ref(), mask));
    page.footer.extend(result.fork.is_some().then(|| search_effort(&result.search)));
    page.footer.extend(result.model_use.iter().map(crate::models::usage));
    page.next_steps = saved(result.saved_to.as_ref(), !result.setup.is_empty());
    page
}

pub(crate) fn learn(result: &Tuning, mask: &mut Mask) {
    statements::learn(&result.statements, mask);
    result.setup.iter().for_each(|sql| mask.learn_advised(sql));
    let outside = || result.statements.iter().flat_map(|row| &row.proposals);
    // AFS's own rules take their constants from the plan.
    mask.learn_predicates(&result.changes, |_| outside().next().is_none());
    outside().for_each(|trial| mask.learn_predicates(&trial.proposal.changes, |_| false));
}

fn announce(page: &mut Page, result: &Tuning, measured: &[&TunedStatement], skipped: usize) {
    let with = |status| measured.iter().filter(|row| row.status == status).count();
    let improved = with(StatementStatus::Improved);
    let is_far_off = |row: &&&TunedStatement| row.fidelity.is_some_and(|it| it.far_off);
    let doubted = measured.iter().filter(is_far_off).filter(|row| row.status == StatementStatus::Improved);
    if result.has_advice() && improved > 0 && doubted.count() == improved {
        page.verdict = "The workload's gain is not known".to_owned();
        page.lead = "The advice helps only statements whose values are unlike the recorded ones.".to_owned();
    } else if let Some(speedup) = result.speedup.filter(|_| result.has_advice()) {
        let cut_off = measured.iter().any(|row| row.lower_bound);
        let words = |speedup| timing::comparison(speedup, true, cut_off);
        let objective =
            if result.objective == Objective::TotalTime { "total time" } else { "geometric mean" };
        page.tone = if speedup > 1.0 { Tone::Good } else { Tone::Bad };
        page.verdict = format!("The workload is {}", words(speedup));
        page.lead = format!(
            "Measured by {objective}, with {} to the database.",
            count(result.advice.len() as f64, "change")
        );
        let needs_application = !result.setup.is_empty() && measured.iter().any(|row| row.verdict.is_some());
        if let Some(alone) = result.setup_speedup.filter(|alone| needs_application && *alone != speedup) {
            page.lead +=
                &format!(" That alone makes it {}; the rest needs changes to the application.", words(alone));
        }
        for (label, speedup) in
            [("Total time", result.total_time_speedup), ("Geometric mean", result.geometric_mean_speedup)]
        {
            speedup.into_iter().for_each(|speedup| page.figure(label, words(speedup), "measured"));
        }
        let budget = result.storage_budget_bytes.map(|bytes| format!("budget {}", units::size(bytes as f64)));
        page.figure(
            "Added storage",
            units::size(result.bytes as f64),
            joined(["measured".to_owned(), budget.unwrap_or_default()]),
        );
    } else {
        page.verdict = "No advice".to_owned();
        page.lead = if measured.is_empty() {
            "There was no statement to measure."
        } else {
            "Nothing that was tried helped without slowing something else."
        }
        .to_owned();
    }
    let others = format!("{} slower · {skipped} skipped", with(StatementStatus::Slower));
    page.figure("Statements improved", format!("{improved} of {}", measured.len()), others);
    let looped: Vec<_> =
        measured.iter().filter(|row| row.batching.is_some()).map(|row| row.id.clone()).collect();
    if !looped.is_empty() {
        page.figure("N+1", count(looped.len() as f64, "lookup"), some_of(&looped));
    }
    if let Some(share) = result.measured_share {
        page.figure("Coverage", format!("{:.1}%", 100.0 * share), "of the recorded time");
    }
}

fn changes(result: &Tuning, mask: &Mask) -> [Block; 4] {
    let curve = result.storage_curve.iter().map(|point| CurvePoint {
        label: point.advice.clone(),
        bytes: point.bytes as f64,
        speedup: point.estimated_speedup,
    });
    let rows = result.advice.iter().filter(|advice| advice.kind != Some(Kind::DropIndex)).map(|advice| {
        let point = result.storage_curve.iter().find(|point| point.advice == advice.id);
        vec![
            advice.id.clone(),
            mask.prose(&advice.title) + if advice.guessed { " (rests on a guess)" } else { "" },
            units::size(advice.bytes as f64),
            point.map(|point| units::times(point.estimated_speedup)).unwrap_or_default(),
            some_of(&advice.serves),
        ]
    });
    let sql = &|sql: &str| mask.sql(sql);
    [
        Block::Curve(curve.collect()),
        Block::table(&["id", "change", "size", "up to here (estimated)", "serves"], rows),
        change::script("Run", &result.setup, sql),
        Block::long("Undo", [change::statements(&result.undo, sql)]),
    ]
}

fn shared_setting(setting: &SharedSetting) -> Block {
    let why = format!(
        "It slows none of the workload, and makes these faster: {}. Once it is set, no statement needs it as its own. \
         It reaches statements that were not measured too, so it is not in the setup.",
        some_of(&setting.serves)
    );
    let scripts = [("Run, for new sessions", &setting.setup), ("Undo", &setting.undo)];
    let scripts = scripts.map(|(title, sql)| change::script(title, sql, &str::to_owned));
    Block::titled(
        format!("{} = {}", setting.name, setting.value),
        [Block::Text(why)].into_iter().chain(scripts),
    )
}

fn search_effort(search: &SearchEffort) -> String {
    let ended = match search.ended.as_str() {
        "stopped" => "was stopped",
        "time_budget" => "used its time budget",
        _ => "found no more to gain",
    };
    let start =
        search.started_from.as_ref().map(|run| format!("started from run {run}, ")).unwrap_or_default();
    let variants = match search.variants_timed {
        0 => String::new(),
        timed => format!(", tried {timed} rewrites and settings"),
    };
    format!(
        "The search {start}built {} indexes, timed {} of {} plans{variants}, and {ended}.",
        search.indexes_built, search.plans_timed, search.plans_seen
    )
}
