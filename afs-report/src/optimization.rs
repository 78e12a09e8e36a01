//! One screen for the result of optimising a statement.

use std::fmt::Write;

use afs_core::{
    Engine, Gain, Measurement, Optimization, Plan, Settings, Trial, TrialStatus, Verdict, quote_literal,
    units,
};

use crate::layout::{diff, indent, table};
use crate::models;

const RIVALS_SHOWN: usize = 8;
const TITLE_WIDTH: usize = 56;

/// The winner with its figures and SQL, its rivals, and the reasons.
pub fn optimization(result: &Optimization) -> String {
    if result.model_use.is_empty() && !result.prompts.is_empty() {
        return models::prompts(&result.prompts);
    }
    let mut sections = Vec::new();
    match &result.winner {
        Some(winner) => {
            sections.push(headline(winner, result));
            sections.extend(advice(winner, result));
        }
        None => sections.push(no_winner(result)),
    }
    let others = result.winner.iter().flat_map(|winner| &winner.parameter_sets);
    let sets: Vec<_> =
        result.parameter_sets.iter().take(1).chain(others).map(crate::tuning::parameter_set).collect();
    if !sets.is_empty() {
        sections.push(format!(
            "Parameter values (? marks a guess; --param gives others)\n{}",
            indent(&sets.join("\n"))
        ));
    }
    sections.extend(rivals(result));
    if result.fork.is_none() {
        let candidates = result.proposals.iter().filter(|trial| trial.status == TrialStatus::Untried);
        sections.extend(candidates.take(RIVALS_SHOWN).map(|trial| {
            format!(
                "{} (not measured)\n{}",
                trial.proposal.id,
                indent(&whole_sql(trial, result.database.engine))
            )
        }));
    }
    sections.push(result.rationale.clone());
    sections.extend(result.proposals.iter().filter_map(counterexample));
    sections.push(footer(result));
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

fn headline(winner: &Trial, result: &Optimization) -> String {
    let mut lines = Vec::new();
    if let Some(measured) = &winner.measurement {
        let over = if measured.lower_bound { "over " } else { "" };
        let interval =
            measured.interval.filter(|_| !measured.lower_bound).map_or_else(String::new, |interval| {
                format!(" (99% interval {} to {})", units::times(interval.low), units::times(interval.high))
            });
        let (before, after) = (units::time(measured.before_ms), units::time(measured.after_ms));
        lines.push(format!("Time    {over}{before} -> {after}, {} faster{interval}", speedup(measured)));
    }
    let pages = |plan: &Plan| plan.root.buffers.map(|buffers| buffers.pages());
    if let (Some(before), Some(after)) = (pages(&result.baseline.plan), winner.plan.as_ref().and_then(pages))
    {
        let hidden = !result.baseline.plan.triggers.is_empty() || result.baseline.plan.deferred_ms.is_some();
        lines.push(format!(
            "Pages   {before} -> {after}{}",
            if hidden { ", not counting triggers" } else { "" }
        ));
    }
    let built = winner.build_ms.filter(|_| !winner.proposal.setup.is_empty());
    let built = built.map_or_else(String::new, |ms| format!(", built in {}", units::time(ms)));
    let refreshed =
        winner.refresh_ms.map_or_else(String::new, |ms| format!(", refreshed in {}", units::time(ms)));
    lines.push(format!("Size    {}{built}{refreshed}", size(winner)));
    if let Some(verdict) = winner.verdict {
        lines.push(format!("Answer  {verdict}: {}", winner.verdict_reason.as_deref().unwrap_or_default()));
    }
    format!("Winner: {}, {}\n{}", winner.proposal.id, winner.proposal.title, indent(&lines.join("\n")))
}

fn no_winner(result: &Optimization) -> String {
    match (result.baseline.ms, result.baseline.timed_out) {
        (Some(ms), true) => format!("No winner. The statement was cut off after {}.", units::time(ms)),
        (Some(ms), false) => format!("No winner. The statement takes {}.", units::time(ms)),
        (None, _) => "Estimates only: nothing was measured.".to_owned(),
    }
}

fn advice(winner: &Trial, result: &Optimization) -> Vec<String> {
    let proposal = &winner.proposal;
    let mut sections = Vec::new();
    let mut section = |title: &str, body: String| {
        if !body.is_empty() {
            sections.push(format!("{title}\n{body}"));
        }
    };
    section("Run:", indent(&statements(&proposal.setup)));
    let engine = result.database.engine;
    section(&format!("{}:", settings_place(engine)), indent(&set_statements(&proposal.settings, engine)));
    if let Some(query) = &proposal.query {
        // Not indented, which would change a string that spans lines.
        section("Use this statement:", statements(std::slice::from_ref(query)));
        section(
            "What changed:",
            indent(&diff(&afs_sql::pretty(&result.statement.sql), &afs_sql::pretty(query))),
        );
    }
    section("Undo:", indent(&statements(&proposal.undo)));
    let remarks = std::iter::once(&proposal.reason).chain(&proposal.notes).cloned();
    let warnings = proposal.warnings.iter().map(|warning| format!("Take care: {warning}"));
    sections.push(remarks.chain(warnings).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
    sections
}

pub(crate) fn statements(sql: &[String]) -> String {
    let end = |sql: &String| {
        let after_comment = sql.lines().last().is_some_and(|line| line.contains("--"));
        format!("{}{};", sql.trim_end().trim_end_matches(';'), if after_comment { "\n" } else { "" })
    };
    sql.iter().map(end).collect::<Vec<_>>().join("\n")
}

/// DuckDB has no settings that end with the transaction.
pub(crate) fn settings_place(engine: Engine) -> &'static str {
    match engine {
        Engine::DuckDb => "Before the statement, with a RESET of each after it",
        _ => "In the statement's transaction, before it",
    }
}

pub(crate) fn set_statements(settings: &Settings, engine: Engine) -> String {
    let set = if engine == Engine::DuckDb { "SET" } else { "SET LOCAL" };
    statements(&Vec::from_iter(
        settings.iter().map(|(name, value)| format!("{set} {name} = {}", quote_literal(value))),
    ))
}

fn whole_sql(trial: &Trial, engine: Engine) -> String {
    let parts = [
        statements(&trial.proposal.setup),
        set_statements(&trial.proposal.settings, engine),
        statements(trial.proposal.query.as_slice()),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn group(trial: &Trial) -> u8 {
    match trial.status {
        _ if trial.score.as_ref().is_some_and(|score| score.rank == Some(1)) => 0,
        TrialStatus::Refused | TrialStatus::Failed => 1,
        TrialStatus::Measured => 2,
        _ => 3,
    }
}

/// The winner, then those that went wrong, then the others by their scores.
pub(crate) fn best_first(result: &Optimization) -> Vec<&Trial> {
    let mut trials: Vec<_> = result.proposals.iter().collect();
    let total = |trial: &Trial| trial.score.as_ref().map_or(0.0, |score| score.weighted_total);
    trials.sort_by(|a, b| group(a).cmp(&group(b)).then(total(b).total_cmp(&total(a))));
    trials
}

fn rivals(result: &Optimization) -> Option<String> {
    let trials = best_first(result);
    let shown = RIVALS_SHOWN.max(trials.iter().filter(|trial| group(trial) < 2).count());
    let rows = trials.iter().take(shown).map(|trial| {
        vec![
            trial.proposal.id.clone(),
            shorten(&trial.proposal.title),
            trial.measurement.as_ref().map_or_else(|| "-".to_owned(), speedup),
            size(trial),
            trial
                .score
                .as_ref()
                .map_or_else(|| "-".to_owned(), |score| format!("{:.1}", score.weighted_total)),
            outcome(trial),
        ]
    });
    let mut text = table(&["", "Proposal", "Speedup", "Size", "Score", "Outcome"], rows);
    if trials.len() > shown {
        let _ = write!(text, "\n and {} more, in the JSON", trials.len() - shown);
    }
    (!trials.is_empty()).then_some(text)
}

fn shorten(title: &str) -> String {
    match title.char_indices().nth(TITLE_WIDTH) {
        Some((end, _)) => format!("{}...", &title[..end]),
        None => title.to_owned(),
    }
}

pub(crate) fn speedup(measured: &Measurement) -> String {
    match (measured.lower_bound, measured.upper_bound) {
        (true, true) => "unknown".to_owned(),
        (true, false) => format!("over {}", units::times(measured.speedup)),
        (false, true) => format!("under {}", units::times(measured.speedup)),
        (false, false) => units::times(measured.speedup),
    }
}

pub(crate) fn size(trial: &Trial) -> String {
    match trial.storage {
        None => "unknown".to_owned(),
        Some(storage) if storage.bytes == 0 => "none".to_owned(),
        Some(storage) if storage.measured => units::size(storage.bytes as f64),
        Some(storage) => format!("{} (estimated)", units::size(storage.bytes as f64)),
    }
}

pub(crate) fn outcome(trial: &Trial) -> String {
    let detail = trial.detail.as_deref().unwrap_or_default();
    let Some(score) = &trial.score else {
        return match trial.status {
            TrialStatus::Refused => format!("refused: {detail}"),
            TrialStatus::Failed => format!("failed: {detail}"),
            _ => detail.to_owned(),
        };
    };
    let undecided = trial.measurement.as_ref().is_some_and(|measured| measured.gain == Gain::Inconclusive);
    match (score.rank, &score.set_aside) {
        (Some(1), _) => "winner".to_owned(),
        (Some(rank), _) => format!("rank {rank}"),
        _ if undecided && trial.verdict != Some(Verdict::Different) => "no clear gain".to_owned(),
        (None, reason) => reason.clone().unwrap_or_default(),
    }
}

fn counterexample(trial: &Trial) -> Option<String> {
    let verdict = trial.verdict.filter(|verdict| !verdict.keeps_answer())?;
    let mut text = format!("{} is {verdict}: {}", trial.proposal.id, trial.verdict_reason.as_deref()?);
    if let Some(witness) = &trial.witness {
        let _ = write!(text, "\n{}", indent(&statements(witness)));
    }
    Some(text)
}

fn footer(result: &Optimization) -> String {
    let fork = result.fork.iter().map(|fork| {
        format!(
            "Measured on a fork ({}: {}) in {}.",
            fork.method,
            fork.reason,
            units::time(result.elapsed_ms)
        )
    });
    let warnings = result.warnings.iter().map(|warning| format!("Warning: {warning}"));
    let can_apply = result.database.engine == Engine::PostgreSql
        && result.winner.as_ref().is_some_and(|winner| !winner.proposal.setup.is_empty());
    let saved = result.saved_to.iter().map(|path| match can_apply {
        true => format!("Saved as {path}\nTo apply: afs apply {path} --db URL"),
        false => format!("Saved as {path}"),
    });
    warnings
        .chain(result.model_use.iter().map(models::usage))
        .chain(fork)
        .chain(saved)
        .collect::<Vec<_>>()
        .join("\n")
}
