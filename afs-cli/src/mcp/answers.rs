//! Results as a model may see them. Fields are let through by name, so that rows, parameter values and the
//! plans that quote them stay behind.

use afs::blackboard::Entry;
use afs::check::{CheckStatus, CheckedStatement};
use afs::recommend::RecommendationResult;
use afs::{Check, Discretion, Error, Optimization, Tuning, Verification};
use serde::Serialize;
use serde_json::{Map, Value, json};

const ADVICE: &str = "id title kind setup undo query settings reason notes warnings status detail sqlstate speedup \
                      measurement/before_ms measurement/after_ms measurement/interval measurement/lower_bound \
                      measurement/upper_bound verdict verdict_reason witness storage score/weighted_total score/set_aside";

/// Each path's value goes under its last name.
fn pick(source: &impl Serialize, paths: &str) -> Map<String, Value> {
    let source = json!(source);
    let field = |path: &str| {
        let value = source.pointer(&format!("/{path}")).cloned().unwrap_or_default();
        (path.rsplit('/').next().unwrap_or(path).to_owned(), value)
    };
    paths.split_whitespace().map(field).collect()
}

pub(super) fn optimization(result: &Optimization, gave_values: bool) -> Value {
    let mut result = afs_report::masked_optimization(result);
    // Rows are generated around the parameters' values, and drawn ones are real.
    if !gave_values && !result.statement.params.is_empty() {
        result.proposals.iter_mut().for_each(|trial| trial.witness = None);
    }
    let mut answer =
        pick(&result, "format_version baseline/ms baseline/timed_out rationale warnings saved_to");
    answer.insert("winner".into(), json!(result.winner.map(|winner| pick(&winner, ADVICE))));
    answer.insert("proposals".into(), result.proposals.iter().map(|trial| pick(trial, ADVICE)).collect());
    answer.into()
}

pub(super) fn verification(mut result: Verification) -> Value {
    let caller = Discretion::new(&format!("{} {}", result.original.sql, result.rewrite.sql));
    for sentence in result.warnings.iter_mut().chain([&mut result.finding.reason]) {
        *sentence = caller.sentence(sentence);
    }
    // The answers on the witness stay behind too: a system view has real rows even there.
    let mut answer = pick(&result, "format_version verdict reason undetermined search warnings");
    if !result.finding.witness_has_real_values {
        answer.extend(pick(&result, "witness witness_params"));
    }
    answer.into()
}

pub(super) fn tuning(result: &Tuning) -> Value {
    let result = &afs_report::masked_tuning(result);
    let mut answer = pick(
        result,
        "format_version objective speedup setup_speedup bytes setup undo shared_settings guessed ignored warnings saved_to",
    );
    let advice = result.advice.iter().map(|advice| pick(advice, "id title bytes serves guessed warnings"));
    let statements = result
        .statements
        .iter()
        .map(|it| pick(it, "id status query settings before_ms after_ms speedup batching"));
    // The reason for skipping a statement can be a server's message.
    answer.insert("note".into(), "The file in saved_to says why a statement was skipped.".into());
    answer.extend([("advice".into(), advice.collect()), ("statements".into(), statements.collect())]);
    answer.into()
}

pub(super) fn check(result: &Check) -> Value {
    let result = &afs_report::masked_check(result);
    let mut answer = pick(result, "format_version verdict steps inconclusive warnings saved_to");
    let statement = |row: &CheckedStatement| {
        let mut shown = pick(row, "id status reason error accepted tolerated before_ms after_ms write notes");
        // One that was skipped may be anything, even a statement that sets a password.
        shown.extend((row.status != CheckStatus::Skipped).then(|| pick(row, "sql")).into_iter().flatten());
        shown.insert(
            "cure".into(),
            json!(row.cure.as_ref().map(|cure| pick(cure, "setup query settings speedup"))),
        );
        shown
    };
    answer.insert("statements".into(), result.statements.iter().map(statement).collect());
    answer.into()
}

/// A step that fails on a row may quote it.
pub(super) fn failed_step(error: Error) -> Error {
    match error.sqlstate().zip(error.message().split_once(" failed: ")) {
        Some((code, (step, _))) if !code.starts_with("42") => Error::new(
            error.kind(),
            format!("{step} failed: {}", Discretion::default().server_message("?", Some(code))),
        ),
        _ => error,
    }
}

pub(super) fn recommendation(result: &RecommendationResult) -> Value {
    let mut answer = pick(result, "format_version summary notes");
    let patterns =
        result.patterns.iter().map(|it| pick(it, "pattern_type affected_objects severity description"));
    let accepted =
        result.recommendations.iter().map(|it| pick(it, "title priority implementation rollback tradeoffs"));
    let rejected = result.rejected.iter().map(|it| pick(it, "title decision_rationale"));
    answer.extend([
        ("patterns".into(), patterns.collect()),
        ("recommendations".into(), accepted.collect()),
        ("rejected".into(), rejected.collect()),
    ]);
    answer.into()
}

pub(super) fn entries(entries: Vec<Entry>) -> Value {
    let shown = "id base/engine base/benchmark base/original_sql opt/optimized_sql outcome/validation/trial/setup \
                 config/settings principle/what outcome/status outcome/speedup tags";
    json!({"entries": entries.into_iter().map(|entry| pick(&entry.masked(), shown)).collect::<Vec<_>>()})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verified(witness_has_real_values: bool) -> String {
        let rows = json!({
            "columns": ["m"], "original": [["row"]], "rewrite": [], "original_count": 1, "rewrite_count": 0
        });
        let result = json!({
            "format_version": 1, "command": "verify", "verdict": "different", "reason": "they differ",
            "witness": ["INSERT INTO t VALUES ('zq1')"], "witness_params": ["zq2"], "witness_answers": rows,
            "witness_has_real_values": witness_has_real_values, "data": {"outcome": "different", "difference": rows},
            "undetermined": [], "warnings": [], "elapsed_ms": 1
        });
        verification(serde_json::from_value(result).unwrap()).to_string()
    }

    #[test]
    fn a_witness_is_passed_on_only_where_it_borrows_no_value() {
        let (made, borrowed) = (verified(false), verified(true));
        assert!(made.contains("zq1") && made.contains("zq2") && !made.contains("row"), "{made}");
        assert!(!borrowed.contains("zq") && !borrowed.contains("row"), "{borrowed}");
    }

    #[test]
    fn a_witness_around_drawn_values_stays_behind() {
        let result = json!({
            "statement": {"sql": "SELECT 1 FROM t WHERE m = $1", "kind": "select", "params": ["zq"]},
            "proposals": [{"id": "p1", "witness": ["INSERT INTO t VALUES ('zq')"]}]
        });
        let result: Optimization = serde_json::from_value(result).unwrap();
        assert!(optimization(&result, true).to_string().contains("zq"));
        assert!(!optimization(&result, false).to_string().contains("zq"));
    }
}
