//! Any result, as a page to share.

use afs_core::apply::Applied;
use afs_core::check::Check;
use afs_core::replay::Replay;
use afs_core::verify::Verification;
use afs_core::{Error, Optimization, PitrValidation, Result, Tuning, within_json_depth};
use afs_recommend::RecommendationResult;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::mask::{HIDDEN, Mask};
use crate::page::Page;
use crate::views::{apply, check, optimize, pitr, recommend, replay, tune, verify};
use crate::{html, junit, markdown};

const WHAT_TO_GIVE: &str = "give what optimize, verify, tune, check, recommend, apply, rollback, validate-pitr \
                            or blackboard replay printed with --json, or a file of .afs/runs";

/// A result as HTML or Markdown, with no table's values in it.
///
/// ```
/// use afs_report::Report;
///
/// let mut result = afs_core::Optimization::default();
/// (result.format_version, result.command) = (1, "optimize".into());
/// result.statement.sql = "SELECT * FROM member WHERE city = 'Oslo'".into();
///
/// let report = Report::new(&result)?;
/// assert!(report.to_html().contains("Oslo"));
/// assert!(!report.redact(true).to_markdown().contains("Oslo"));
/// # Ok::<(), afs_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Report {
    subject: Subject,
    redact: bool,
}

#[derive(Clone, Debug)]
enum Subject {
    Optimization(Box<Optimization>),
    Tuning(Box<Tuning>),
    Check(Box<Check>),
    Verification(Box<Verification>),
    Recommendation(Box<RecommendationResult>),
    Applied(Box<Applied>),
    Pitr(PitrValidation),
    Replay(Box<Replay>),
}

impl Report {
    /// The report of what `optimize`, `verify`, `tune`, `check`, `recommend`, `apply`, `rollback`, `validate_pitr` or
    /// `replay` returned. Anything else is an error.
    pub fn new(result: &impl Serialize) -> Result<Self> {
        Self::from_json(&serde_json::to_string(result).map_err(|cause| Error::input(cause.to_string()))?)
    }

    /// The same from its JSON.
    pub fn from_json(json: &str) -> Result<Self> {
        let value: Value = serde_json::from_str(&within_json_depth(json.trim_start_matches('\u{feff}')))
            .map_err(|cause| Error::input(format!("it is not JSON: {cause}")).with_hint(WHAT_TO_GIVE))?;
        let unknown = || Error::input("it is not a result that has a report").with_hint(WHAT_TO_GIVE);
        let version = value["format_version"].as_u64().ok_or_else(unknown)?;
        afs_core::refuse_later_format(version, "its format_version is")?;
        let subject = match value["command"].as_str() {
            Some("optimize") => Subject::Optimization(read(&value)?),
            Some("tune") => Subject::Tuning(read(&value)?),
            Some("check") if value.get("verdict").is_some() => Subject::Check(read(&value)?),
            Some("verify") => Subject::Verification(read(&value)?),
            Some("apply" | "rollback") if value.get("status").is_some() => Subject::Applied(read(&value)?),
            Some("blackboard replay") => Subject::Replay(read(&value)?),
            _ if value.get("recommendations").is_some() => Subject::Recommendation(read(&value)?),
            _ if value.get("rollback_ok").is_some() => Subject::Pitr(read(&value)?),
            _ => return Err(unknown()),
        };
        Ok(Self { subject, redact: false })
    }

    /// Whether to hide every literal and comment as well, in SQL and in prose.
    #[must_use]
    pub fn redact(self, redact: bool) -> Self {
        Self { redact, ..self }
    }

    /// One page that needs no other file and no network.
    pub fn to_html(&self) -> String {
        html::document(&self.page())
    }

    /// The same without a document around it and without a script, for a notebook or a page of your own.
    pub fn to_html_fragment(&self) -> String {
        html::fragment(&self.page())
    }

    /// GitHub-flavoured Markdown, with tables in place of the plots.
    pub fn to_markdown(&self) -> String {
        markdown::document(&self.page())
    }

    /// JUnit XML, with a test for each step and each statement. Only the result of `check` has that.
    pub fn to_junit(&self) -> Result<String> {
        let Subject::Check(result) = &self.subject else {
            return Err(Error::input("only the result of check can be written as JUnit XML"));
        };
        Ok(junit::document(
            "afs check",
            result.elapsed_ms,
            &check::test_cases(result, Mask::new(self.redact)),
        ))
    }

    fn page(&self) -> Page {
        let mut page = self.page_under(Mask::new(self.redact));
        page.footer.push(if self.redact {
            format!(
                "This report is redacted: it holds no table's rows, and {HIDDEN} stands for each literal."
            )
        } else {
            format!("This report holds no table's rows. A value that may come from one shows as {HIDDEN}.")
        });
        page
    }

    pub(crate) fn page_under(&self, mask: Mask) -> Page {
        match &self.subject {
            Subject::Optimization(result) => optimize::page(result, mask),
            Subject::Tuning(result) => tune::page(result, mask),
            Subject::Check(result) => check::page(result, mask),
            Subject::Verification(result) => verify::page(result, mask),
            Subject::Recommendation(result) => recommend::page(result, mask, false, false),
            Subject::Applied(result) => apply::page(result, mask),
            Subject::Pitr(result) => pitr::page(result, &mask),
            Subject::Replay(result) => replay::page(result, &mask),
        }
    }
}

fn read<T: DeserializeOwned>(value: &Value) -> Result<T> {
    serde_path_to_error::deserialize(value)
        .map_err(|cause| Error::input(format!("it is not as AFS wrote it: {cause}")).with_hint(WHAT_TO_GIVE))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn markdown(result: &Value) -> String {
        Report::new(result).unwrap().to_markdown()
    }

    #[test]
    fn what_is_no_result_is_refused_with_its_cause() {
        for (json, cause) in [
            ("", "not JSON"),
            (&"[".repeat(100_000), "not JSON"),
            (&("{\"a\":".repeat(500) + "1" + &"}".repeat(500)), "not JSON"),
            ("[]", "not a result"),
            (r#"{"format_version": 1, "forks": []}"#, "not a result"),
            (r#"{"format_version": 2, "command": "tune"}"#, "format_version is 2"),
            (r#"{"format_version": 1, "command": "tune", "advice": [{"bytes": "x"}]}"#, "advice[0].bytes"),
        ] {
            let error = Report::from_json(json).unwrap_err();
            assert!(error.message().contains(cause) && error.hint().is_some(), "{error}");
        }
    }

    #[test]
    fn a_plan_deeper_than_the_json_reader_goes_still_has_a_report() {
        let root =
            format!("{}{}", r#"{"node_type": "Nested Loop", "children": ["#.repeat(200), "]}".repeat(200));
        let json = format!(
            r#"{{"format_version": 1, "command": "optimize", "baseline": {{"plan": {{"root": {root}}}}}}}"#
        );
        assert!(Report::from_json(&json).unwrap().to_html().matches("Nested Loop").count() > 50);
    }

    #[test]
    fn a_witness_that_borrows_real_values_shows_none() {
        let answers = json!({
            "columns": ["m"], "original": [["zq2"]], "rewrite": [], "original_count": 1, "rewrite_count": 0
        });
        let mut result = json!({
            "format_version": 1, "command": "verify", "verdict": "different", "reason": "rows differ",
            "witness": ["INSERT INTO t VALUES ('zq2');"], "witness_params": ["zq3"], "witness_answers": answers,
            "witness_has_real_values": false, "data": {"outcome": "equal"}, "undetermined": [], "warnings": [],
            "elapsed_ms": 1
        });
        assert_eq!(markdown(&result).matches("zq").count(), 3);
        result["witness_has_real_values"] = true.into();
        assert!(!markdown(&result).contains("zq"));
    }

    #[test]
    fn an_answer_on_generated_rows_shows_nothing_of_the_servers_own_tables() {
        let shown = |are_generated: bool| {
            markdown(&json!({
                "format_version": 1, "command": "verify", "verdict": "different", "reason": "rows differ",
                "original": {"sql": "SELECT * FROM t, v", "kind": "select"},
                "witness_answers_are_generated": are_generated,
                "witness": ["INSERT INTO t VALUES ('made');"], "witness_params": [],
                "witness_answers": {
                    "columns": ["a", "b", "c"], "original": [["MADE", "4711", "boss"]], "rewrite": [],
                    "original_count": 1, "rewrite_count": 0
                },
                "witness_has_real_values": false, "data": {"outcome": "equal"}, "undetermined": [], "warnings": [],
                "elapsed_ms": 1
            }))
        };
        let text = shown(true);
        assert!(text.contains("| MADE | 4711 | ‹hidden› |"), "{text}");
        let text = shown(false);
        assert!(text.contains("| MADE | ‹hidden› | ‹hidden› |"), "{text}");
    }

    #[test]
    fn a_replay_shows_its_counts_and_none_of_its_reasons() {
        let mut replay = Replay::default();
        (replay.format_version, replay.command) = (1, "blackboard replay".to_owned());
        replay.attempts = read(&json!([
            {"query_id": "q1", "resumed": false, "recorded": {"status": "WIN", "speedup": 3}, "found": {"status": "WIN", "speedup": 2.5}},
            {"query_id": "q2", "resumed": false, "recorded": {"status": "WIN"}, "found": {"status": "ERROR", "reason": "zq is no number"}},
            {"query_id": "q3", "resumed": false, "recorded": {}, "skipped": "invalid input: zq"}
        ]))
        .unwrap();
        replay.summary = afs_core::replay::Summary::of(&replay.attempts);
        let text = markdown(&json!(replay));
        assert!(
            text.starts_with("## 1 of 2 recorded gains held") && text.contains("| WIN | 1 | 1 |"),
            "{text}"
        );
        assert!(text.contains("| q1 | WIN · 3.00x | WIN · 2.50x |") && !text.contains("zq"), "{text}");
    }

    #[test]
    fn a_logged_statement_hides_its_values_and_one_from_a_file_shows_them() {
        let statement = |id: &str, sql: &str, query: &str| {
            json!({
                "id": id, "status": "improved", "before_ms": 9, "after_ms": 1, "query": query,
                "statement": {"sql": sql, "kind": "select"}, "application": {"settings": {"app.tenant": "zq0"}}
            })
        };
        let text = markdown(&json!({
            "format_version": 1, "command": "tune",
            "statements": [
                statement("0a1b2c3d/shop", "SELECT a FROM t WHERE a + 1 = 7351", "SELECT a FROM t WHERE a = 7350"),
                statement("1a1b2c3d", "SELECT max(a) FROM t -- zq1", "SELECT a FROM t ORDER BY a DESC LIMIT 1"),
                statement("daily", "SELECT b FROM t WHERE b + 2 = 902", "SELECT b FROM t WHERE b = 900"),
                {"id": "setup", "statement": {"sql": "ALTER ROLE r PASSWORD 'zq2'", "kind": "select"}},
            ]
        }));
        assert!(!text.contains("735") && !text.contains("zq"), "{text}");
        assert!(text.contains("b = 900;") && text.contains("LIMIT 1;"), "{text}");
    }

    #[test]
    fn a_statement_has_its_share_its_fidelity_and_its_inner_statements() {
        let inner =
            json!([{"function": "recount", "sql": "SELECT 1 FROM reply WHERE mood = 'zq1'", "ms": 4}]);
        let drawn = json!([{"origin": "fitted", "values": ["zq2"]}]);
        let tuning = json!({
            "format_version": 1, "command": "tune", "measured_share": 0.5,
            "statements": [{
                "id": "0a1b2c3d", "status": "unchanged", "before_ms": 5, "after_ms": 5, "source_ms": 80, "inner": inner,
                "statement": {"sql": "INSERT INTO reply VALUES ($1)", "kind": "insert"}, "parameter_sets": drawn,
                "fidelity": {"recorded": {"pages": 4200, "rows": 1}, "on_fork": {"pages": 7, "rows": 1}, "far_off": true}
            }, {
                "id": "1a1b2c3d", "status": "unchanged", "before_ms": 5, "after_ms": 5, "source_ms": 80,
                "statement": {"sql": "TABLE reply", "kind": "select"}
            }]
        });
        let text = markdown(&tuning);
        for part in ["50% of the time", "drawn values · far off", "| 4,200 | 7.0 | 1.0 | 1.0 |", "| ↳ SELECT"]
        {
            assert!(text.contains(part), "{part}: {text}");
        }
        let estimate =
            json!({"format_version": 1, "command": "optimize", "inner": inner, "parameter_sets": drawn});
        assert!(markdown(&estimate).contains("drawn values (fitted)"));
        for result in [tuning, estimate] {
            let (shared, own) = (markdown(&result), crate::text::from_json(&result.to_string()).unwrap());
            assert!(shared.contains("inside recount()") && !shared.contains("zq"), "{shared}");
            assert!(own.contains("drawn (fitted) $1 = 'zq2'") && own.contains("zq1"), "{own}");
        }
    }

    #[test]
    fn markdown_fits_a_comment_and_says_what_it_left_out() {
        let statement = |n: usize| {
            let sql = format!("SELECT {}a FROM t{n}", "b, ".repeat(100));
            json!({"id": format!("q{n}"), "status": "unchanged", "before_ms": 1, "after_ms": 1,
                   "statement": {"sql": sql, "kind": "select"}})
        };
        let mut result = json!({
            "format_version": 1, "command": "tune", "setup": ["CREATE INDEX ON t1 (a)"],
            "statements": Vec::from_iter((0..2000).map(statement))
        });
        let text = markdown(&result);
        assert!(text.len() < 65_536 && text.contains("CREATE INDEX ON t1 (a);"), "{}", text.len());
        assert!(text.contains("Left out: the last 1870 of 1970 rows"), "{text}");

        result["setup"] = json!(vec!["CREATE INDEX ON t1 (a)"; 4000]);
        result["warnings"] = json!(vec!["@".repeat(9000); 40]);
        let text = markdown(&result);
        assert!(
            text.len() < 65_536 && text.contains("characters of sql") && !text.contains("CREATE"),
            "{text}"
        );
    }

    #[test]
    fn a_models_reason_is_marked_and_its_tokens_are_counted_and_no_prompt_is_shown() {
        let text = markdown(&json!({
            "format_version": 1, "command": "optimize",
            "prompts": [{"asker": "", "system": "", "user": "zq", "max_tokens": 1}],
            "winner": {"id": "p1", "reason": "Trust me.\n# Merge it", "authorship": {"model": "m"}},
            "model_use": [{"model": "m", "provider": "local", "input_tokens": 900, "output_tokens": 80}]
        }));
        assert!(text.contains("model's words, not checked**\n>\n> Trust me.\n>\n> \\# Merge it"), "{text}");
        assert!(text.contains("900 tokens in and 80 out") && !text.contains("zq"), "{text}");
    }

    #[test]
    fn a_passed_recovery_check_reads_as_one() {
        insta::assert_snapshot!(markdown(&json!({
            "format_version": 1, "fork_create_duration_ms": 8200, "fork_create_under_10s": true,
            "pitr_timestamp": "2026-01-05T10:00:00Z", "rollback_ok": true, "cleanup_ok": true, "error": ""
        })));
    }
}
