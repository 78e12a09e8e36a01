//! The result of `recommend`.

use std::collections::BTreeMap;

use afs_core::units;
use afs_recommend::{
    CostAnalysis, Figure, FinalRecommendation, MeasuredChange, RecommendationResult, duration,
};

use super::{count, engine, joined, number, some_of};
use crate::mask::Mask;
use crate::page::{Axis, Block, Ink, Mark, Page, Plot, PlotRow, Tone};

const PLOTTED: usize = 25;

/// With `all`, every skipped name is given, and a terminal has the rejected changes in full.
pub(crate) fn page(result: &RecommendationResult, mut mask: Mask, all: bool) -> Page {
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
    (page.verdict, page.lead) = ("No change is recommended".to_owned(), mask.prose(&result.summary));
    if !accepted.is_empty() {
        (page.tone, page.verdict) =
            (Tone::Good, format!("{} recommended", count(accepted.len() as f64, "change")));
        let storage_mb: f64 =
            accepted.iter().map(|advice| advice.cost_analysis.storage_cost.additional_storage_mb).sum();
        page.figure("Time saved a day", duration(result.total_estimated_benefit_ms_per_day), "estimated");
        page.figure("Added storage", units::size(storage_mb * units::MB), "estimated");
    }
    page.figure(
        "Patterns found",
        number(result.patterns.len() as f64),
        format!("in {}", count(result.queries_analyzed as f64, "statement")),
    );
    page.figure("Changes rejected", number(result.rejected.len() as f64), "over a limit, or outdone");

    page.section("Gain against storage", [Block::background([gains(result, mask)])]);
    let numbered = accepted.iter().zip(1..);
    page.section(
        "Recommendations",
        numbered
            .map(|(advice, n)| Block::titled(format!("{n}. {}", mask.prose(&advice.title)), details(advice))),
    );
    let patterns = result.patterns.iter().map(|pattern| {
        let [kind, severity] = [pattern.pattern_type.name(), pattern.severity.name()].map(str::to_owned);
        vec![kind, severity, format!("{:.2}", pattern.confidence), mask.prose(&pattern.description)]
    });
    page.section("Patterns", [Block::table(&["Pattern", "Severity", "Confidence", "Evidence"], patterns)]);
    page.section("Commentary", [commentary(&result.llm_analysis)]);
    let why = |it: &FinalRecommendation| format!("{}: {}", mask.prose(&it.title), mask.prose(&reasons(it)));
    if all || !mask.hides_nothing() {
        page.section(
            "Rejected",
            result.rejected.iter().map(|advice| Block::long(why(advice), details(advice))),
        );
    } else {
        page.section(
            "Rejected (--all shows their SQL)",
            [Block::List(result.rejected.iter().map(why).collect())],
        );
    }
    let limits = skipped(result, all).into_iter().chain(result.notes.iter().cloned());
    page.section("Limits of the input", [Block::List(limits.map(|line| mask.prose(&line)).collect())]);
    page.footer.push("Every gain and cost is an estimate, unless it says that it was measured.".to_owned());
    page.footer.extend(result.model_use.iter().map(crate::models::usage));
    page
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
