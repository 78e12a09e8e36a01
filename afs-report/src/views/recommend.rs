//! The result of `recommend`.

use std::collections::BTreeMap;

use afs_core::{Engine, units};
use afs_recommend::{
    CostAnalysis, Figure, FinalRecommendation, MeasuredChange, RecommendationResult, duration,
};

use super::{count, engine, joined, number, some_of};
use crate::mask::Mask;
use crate::page::{Axis, Block, Ink, Mark, Page, Plot, PlotRow, Tone};

const PLOTTED: usize = 25;
/// With the verdict and a few notes, so many lines fill a terminal.
const LISTED: usize = 10;

/// A terminal has a line for each change, unless they are wanted `in_full`. With `all` it has the rejected ones in full
/// too, and every skipped name.
pub(crate) fn page(result: &RecommendationResult, mut mask: Mask, in_full: bool, all: bool) -> Page {
    result.recommendations.iter().for_each(|advice| mask.learn_advised(&advice.implementation.sql));
    // A model may quote the captured statements that it was shown.
    let mut for_model = mask.fresh(mask.redacts());
    let impacts =
        result.recommendations.iter().chain(&result.rejected).map(|it| &it.cost_analysis.performance_impact);
    impacts
        .flat_map(|it| &it.affected_query_details)
        .for_each(|query| for_model.learn_captured(&query.sql_preview));
    let commentary =
        |text: &Option<String>| Block::ModelSays(for_model.prose(text.as_deref().unwrap_or_default()));
    let mask = &mask;
    let details = |advice: &FinalRecommendation| details(advice, commentary(&advice.llm_insights), mask);
    let mut page =
        Page { command: "recommend", subject: engine(result.engine).to_owned(), ..Page::default() };
    let accepted = &result.recommendations;
    let verdict =
        if result.inconclusive.is_empty() { "Nothing worth changing" } else { "No change is recommended" };
    (page.verdict, page.lead) = (verdict.to_owned(), mask.prose(&result.summary));
    if !accepted.is_empty() {
        (page.tone, page.verdict) =
            (Tone::Good, format!("{} recommended", count(accepted.len() as f64, "change")));
    }
    let in_full = in_full || all;
    let asked =
        |is_asked: bool, blocks: Vec<Block>| if is_asked { blocks } else { vec![Block::background(blocks)] };
    let title = |(advice, n): (&FinalRecommendation, usize)| format!("{n}. {}", mask.prose(&advice.title));
    let lines = accepted.iter().zip(1..).map(|numbered| line(title(numbered), numbered.0));
    let lines = Block::table(&["Change", "Saves a day", "Storage", "Risk"], lines);
    page.section("Recommendations", [if in_full { lines } else { lines.brief(LISTED) }]);
    let failed = result.rejected.iter().filter(|it| it.decision_rationale.contains("REJECTED: on the fork"));
    let why = |it: &FinalRecommendation| format!("{}: {}", mask.prose(&it.title), mask.prose(&reasons(it)));
    page.section(
        "Tried and rejected",
        [Block::List(failed.filter(|_| !all).take(LISTED).map(why).collect())],
    );
    page.section("Gain against storage", [Block::background([gains(result, mask)])]);
    let each = accepted.iter().zip(1..).map(|numbered| Block::titled(title(numbered), details(numbered.0)));
    page.section("Each change", asked(in_full, each.collect()));
    let patterns = result.patterns.iter().map(|pattern| {
        let [kind, severity] = [pattern.pattern_type.name(), pattern.severity.name()].map(str::to_owned);
        vec![kind, severity, format!("{:.2}", pattern.confidence), mask.prose(&pattern.description)]
    });
    page.section(
        "Patterns",
        asked(in_full, vec![Block::table(&["Pattern", "Severity", "Confidence", "Evidence"], patterns)]),
    );
    page.section("Commentary", [commentary(&result.llm_analysis)]);
    let rejected = match all || !mask.hides_nothing() {
        true => result.rejected.iter().map(|advice| Block::long(why(advice), details(advice))).collect(),
        false => vec![Block::List(result.rejected.iter().map(why).collect())],
    };
    page.section("Rejected", asked(in_full, rejected));
    let limits = skipped(result, all).into_iter().chain(result.notes.iter().cloned());
    let mut limits: Vec<_> = limits.map(|line| mask.prose(&line)).collect();
    // What is left out for being no work on a table is no limit that a reader has to weigh.
    let mut minor: Vec<_> = limits
        .extract_if(.., |line| {
            line.starts_with("Left out") || line.starts_with("Skipped") && result.inconclusive.is_empty()
        })
        .collect();
    minor.extend(limits.drain(limits.len().min(LISTED / 2)..));
    page.section(
        "Limits of the input",
        [vec![Block::List(limits)], asked(in_full, vec![Block::List(minor)])].into_iter().flatten(),
    );
    page.footer
        .push("A figure is an estimate, with its range, unless it says that it was measured.".to_owned());
    page.footer.extend(result.model_use.iter().map(crate::models::usage));
    let [rejected, skipped] = [result.rejected.len(), result.skipped.len()];
    page.next_steps.extend((!in_full).then(|| format!("--details shows scripts and assumptions, with what was rejected ({rejected}) and skipped ({skipped}).")));
    page.next_steps.extend(match accepted.iter().find(|it| it.proposal.is_some()) {
        Some(_) if result.run.is_some() => {
            Some("To make the measured changes: afs apply RESULT.json [--only N]".to_owned())
        }
        Some(_) => Some(
            "--measure tries each change on a fork of --db, and verifies its rewritten statements."
                .to_owned(),
        ),
        None => None,
    });
    page.next_steps.extend((result.engine == Engine::PostgreSql).then(|| {
        "afs tune finds more indexes and rewrites by measuring, inside functions and triggers too.".to_owned()
    }));
    page
}

fn line(title: String, advice: &FinalRecommendation) -> Vec<String> {
    let (cost, measured) = (&advice.cost_analysis, advice.measured.as_ref());
    let (impact, size) = (&cost.performance_impact, |mb: f64| units::size(mb * units::MB));
    let saved = match (measured.and_then(|it| it.net_time_ms_per_day), impact.net_time_range_ms_per_day) {
        (Some(figure), _) => format!("{}, measured", duration(figure.measured)),
        (_, Some(range)) => format!(
            "{} ({} to {})",
            duration(impact.net_time_ms_per_day),
            duration(range.low),
            duration(range.high)
        ),
        _ => duration(impact.net_time_ms_per_day),
    };
    let storage = measured
        .and_then(|it| it.storage_mb)
        .map_or(cost.storage_cost.additional_storage_mb, |it| it.measured);
    let level = cost.maintenance_burden.operational_risk.name().to_lowercase();
    let gravest =
        advice.tradeoffs.first().map(|it| format!(": {}", it.aspect.to_lowercase())).unwrap_or_default();
    let untried = if measured.is_some_and(|it| !it.passed) { "; could not be measured" } else { "" };
    vec![title, saved, size(storage), format!("{level}{gravest}{untried}")]
}

fn gains(result: &RecommendationResult, mask: &Mask) -> Block {
    let row = |advice: &FinalRecommendation| {
        let (saved, storage) =
            (advice.cost_analysis.performance_impact.net_time_ms_per_day, &advice.cost_analysis.storage_cost);
        let (ink, decision) = if advice.accepted {
            (Ink::Good, format!("{} priority", advice.priority.name().to_lowercase()))
        } else {
            (Ink::Plain, "rejected".to_owned())
        };
        let size = format!("{:+.1} MB ({:+.1}%)", storage.additional_storage_mb, storage.percentage_increase);
        PlotRow {
            label: mask.prose(&advice.title),
            note: joined([decision, size]),
            value: duration(saved),
            marks: vec![(Mark::Bar(0.0, saved), ink)],
        }
    };
    Block::Plot(Plot {
        header: ["Change", "Estimated time saved a day"],
        axis: Axis::Amount,
        legend: vec![(Ink::Good, "recommended".to_owned()), (Ink::Plain, "rejected".to_owned())],
        rows: result.recommendations.iter().chain(&result.rejected).take(PLOTTED).map(row).collect(),
    })
}

fn details(advice: &FinalRecommendation, commentary: Block, mask: &Mask) -> Vec<Block> {
    let (cost, how, testing) = (&advice.cost_analysis, &advice.implementation, &advice.testing);
    let list = |title: &str, items: &[String]| {
        Block::titled(title, [Block::List(items.iter().map(|item| mask.prose(item)).collect())])
    };
    let script = |title: &str, sql: &str| Block::titled(title, [Block::Script(mask.sql(sql))]);
    let estimate = format!(
        "Priority {} ({:.0} of 100). It saves an estimated {} a day for {:+.1} MB ({:+.1}%) and {:+.2}% of a core.\n\
         It {}. Its complexity is {} of 10. It takes {}.",
        advice.priority.name(),
        advice.priority_score,
        duration(cost.performance_impact.net_time_ms_per_day),
        cost.storage_cost.additional_storage_mb,
        cost.storage_cost.percentage_increase,
        cost.compute_cost.cpu_overhead_percentage,
        break_even(cost),
        cost.maintenance_burden.complexity_score,
        how.estimated_duration,
    );
    // A statement goes by its id alone: its text was captured with its users' values.
    let statements = cost.performance_impact.affected_query_details.iter().map(|query| {
        vec![
            query.query_id.clone(),
            number(query.executions_per_day),
            units::time(query.current_cost_ms),
            units::time(query.estimated_new_cost_ms),
        ]
    });
    let tradeoffs: Vec<_> =
        advice.tradeoffs.iter().map(|it| format!("{}: {} {}", it.aspect, it.impact, it.mitigation)).collect();
    let on_fork = advice.measured.iter().flat_map(|measured| {
        let skipped = measured.queries.iter().filter_map(|query| {
            Some(format!(
                "{} was not measured: {}",
                query.query_id,
                mask.server_message(query.skipped.as_ref()?)
            ))
        });
        let failures = skipped.chain(measured.error.iter().map(|error| mask.server_message(error)));
        [beside_estimates(measured), Block::List(failures.collect())]
    });
    vec![
        Block::Text(estimate),
        commentary,
        Block::titled("On a fork", on_fork),
        list("Trade-offs", &tradeoffs),
        Block::long(
            "How to make it",
            [
                list("First", &how.prerequisites),
                script("Script", &how.sql),
                Block::titled(
                    "Rewritten statements",
                    how.rewritten
                        .iter()
                        .map(|(id, sql)| Block::titled(id, [Block::Sql(mask.captured(sql, sql))])),
                ),
                list("Steps", &how.steps),
                script("Cutover script", how.cutover_sql.as_deref().unwrap_or_default()),
            ],
        ),
        Block::long(
            "How to test it and take it back",
            [
                Block::Text(mask.prose(&testing.strategy)),
                list("Watch", &testing.metrics_to_monitor),
                list("Keep it if", &testing.success_criteria),
                script("Rollback script", &advice.rollback.sql),
                list("To roll back", &advice.rollback.steps),
            ],
        ),
        Block::long(
            "What the estimate rests on",
            [
                Block::background([Block::table(
                    &["Statement", "Calls a day", "Today", "After (estimated)"],
                    statements,
                )]),
                Block::List(cost.all_assumptions().map(|assumption| mask.prose(assumption)).collect()),
            ],
        ),
    ]
}

fn beside_estimates(measured: &MeasuredChange) -> Block {
    let row = |name: String, figure: Option<Figure>, show: fn(f64) -> String| {
        let figure = figure?;
        let error = figure.error_percentage.map(|error| format!("{error:+.0}%"));
        Some(vec![name, show(figure.estimated), show(figure.measured), error.unwrap_or_default()])
    };
    let totals = [
        row("storage".to_owned(), measured.storage_mb, |mb| units::size(mb * units::MB)),
        row("build time".to_owned(), measured.build_time_ms, units::time),
        row("time saved a day".to_owned(), measured.net_time_ms_per_day, units::time),
    ];
    let queries = measured.queries.iter().map(|query| {
        row(
            format!("{}, from {}", query.query_id, units::time(query.before_ms?)),
            query.after_ms,
            units::time,
        )
    });
    Block::table(&["", "estimated", "measured", "error"], totals.into_iter().chain(queries).flatten())
}

fn reasons(advice: &FinalRecommendation) -> String {
    advice.decision_rationale.split(" | REJECTED: ").skip(1).collect::<Vec<_>>().join("; ")
}

fn break_even(cost: &CostAnalysis) -> String {
    match cost.break_even_days {
        None => "never breaks even".to_owned(),
        Some(0 | 1) => "breaks even within a day".to_owned(),
        Some(days) => format!("breaks even in {days} days"),
    }
}

/// One line for each reason.
fn skipped(result: &RecommendationResult, all: bool) -> Vec<String> {
    let mut by_reason: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for skipped in &result.skipped {
        by_reason.entry(&skipped.reason).or_default().push(skipped.id.clone());
    }
    let names = |names: &[String]| if all { names.join(", ") } else { some_of(names) };
    by_reason.into_iter().map(|(reason, ids)| format!("Skipped {}: {reason}", names(&ids))).collect()
}
