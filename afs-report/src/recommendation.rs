//! Schema recommendations as text.

use std::collections::BTreeMap;

use afs_recommend::{CostAnalysis, FinalRecommendation, RecommendationResult, duration};

use crate::layout::{indent, table};

/// The names that are listed for one reason to skip.
const NAMES_SHOWN: usize = 5;

/// The patterns, each accepted change in full, and the rejected ones: in a line each, or in full with `all`.
pub fn recommendation(result: &RecommendationResult, all: bool) -> String {
    let mut sections = vec![result.summary.clone()];
    if !result.patterns.is_empty() {
        let rows = result.patterns.iter().map(|pattern| {
            let (name, severity) = (pattern.pattern_type.name(), pattern.severity.name());
            vec![
                name.to_owned(),
                severity.to_owned(),
                format!("{:.2}", pattern.confidence),
                pattern.description.clone(),
            ]
        });
        sections.push(table(&["Pattern", "Severity", "Confidence", "Evidence"], rows));
    }
    let numbered = result.recommendations.iter().zip(1..);
    sections.extend(
        numbered.map(|(advice, number)| format!("{number}. {}\n{}", advice.title, indent(&details(advice)))),
    );
    if all {
        let rejected = result.rejected.iter();
        sections.extend(
            rejected.map(|advice| format!("Rejected: {}\n{}", advice.title, indent(&details(advice)))),
        );
    } else {
        let rejected = result.rejected.iter().map(|advice| format!("{}: {}", advice.title, reasons(advice)));
        sections.extend(list("Rejected (--all shows their SQL)", rejected));
    }
    sections.extend(list("Skipped", skipped(result, all).into_iter()));
    sections.extend(list("Notes", result.notes.iter().cloned()));
    sections
        .extend(result.llm_analysis.iter().map(|text| format!("A model's commentary:\n{}", indent(text))));
    sections.extend(result.model_use.iter().map(crate::models::usage));
    sections.join("\n\n")
}

pub(crate) fn reasons(advice: &FinalRecommendation) -> String {
    advice.decision_rationale.split(" | REJECTED: ").skip(1).collect::<Vec<_>>().join("; ")
}

pub(crate) fn break_even(cost: &CostAnalysis) -> String {
    match cost.break_even_days {
        None => "never breaks even".to_owned(),
        Some(0 | 1) => "breaks even within a day".to_owned(),
        Some(days) => format!("breaks even in {days} days"),
    }
}

fn details(advice: &FinalRecommendation) -> String {
    let (cost, how) = (&advice.cost_analysis, &advice.implementation);
    let break_even = break_even(cost);
    let verdict = match advice.accepted {
        true => format!("Priority {} ({:.0} of 100)", advice.priority.name(), advice.priority_score),
        false => format!("Because: {}", reasons(advice)),
    };
    let mut parts = vec![format!(
        "{verdict}.\nEstimated: saves {} a day, storage {:+.1} MB ({:+.1}%), CPU {:+.2}%, complexity {} of 10; {break_even}.\nTakes {}.",
        duration(cost.performance_impact.net_time_ms_per_day),
        cost.storage_cost.additional_storage_mb,
        cost.storage_cost.percentage_increase,
        cost.compute_cost.cpu_overhead_percentage,
        cost.maintenance_burden.complexity_score,
        how.estimated_duration,
    )];
    let script = |heading: &str, sql: &str| format!("{heading}:\n{}", indent(sql));
    let tradeoffs = advice
        .tradeoffs
        .iter()
        .map(|given| format!("{}: {} {}", given.aspect, given.impact, given.mitigation));
    let testing = &advice.testing;
    let tests = [
        testing.strategy.clone(),
        format!("Watch: {}.", testing.metrics_to_monitor.join("; ")),
        format!("Keep it if: {}.", testing.success_criteria.join("; ")),
    ];
    parts.extend(list("First", how.prerequisites.iter().cloned()));
    parts.push(script("Script", &how.sql));
    parts.extend(list("Steps", how.steps.iter().cloned()));
    parts.extend(how.cutover_sql.as_deref().map(|sql| script("Cutover script", sql)));
    parts.extend(list("Testing", tests.into_iter()));
    parts.push(script("Rollback script", &advice.rollback.sql));
    parts.extend(list("To roll back", advice.rollback.steps.iter().cloned()));
    parts.extend(list("Trade-offs", tradeoffs));
    parts.extend(list("Assumptions", cost.all_assumptions().cloned()));
    parts.extend(advice.llm_insights.clone());
    parts.join("\n")
}

/// One line for each reason.
pub(crate) fn skipped(result: &RecommendationResult, all: bool) -> Vec<String> {
    let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for skipped in &result.skipped {
        by_reason.entry(&skipped.reason).or_default().push(&skipped.id);
    }
    let line = |(reason, names): (&str, Vec<&str>)| {
        let shown = if all { names.len() } else { names.len().min(NAMES_SHOWN) };
        let more =
            if shown < names.len() { format!(" and {} more", names.len() - shown) } else { String::new() };
        format!("{}{more}: {reason}", names[..shown].join(", "))
    };
    by_reason.into_iter().map(line).collect()
}

fn list(heading: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let items: String = items.map(|item| format!("\n  - {item}")).collect();
    (!items.is_empty()).then(|| format!("{heading}:{items}"))
}
