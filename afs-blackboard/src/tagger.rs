//! Tags that follow from an entry's other fields.

use crate::{Entry, Status, entry};

/// Consecutive SQL words, and the tag that they earn.
const SQL_FEATURES: [(&[&str], &str); 16] = [
    (&["(", "select"], "subquery"),
    (&["exists", "("], "exists"),
    (&["not", "in", "("], "not_in"),
    (&["or"], "or_predicate"),
    (&["group", "by"], "aggregation"),
    (&["rollup"], "grouping_sets"),
    (&["grouping", "sets"], "grouping_sets"),
    (&[")", "over"], "window_function"),
    (&["distinct"], "distinct"),
    (&["union"], "set_operation"),
    (&["intersect"], "set_operation"),
    (&["except"], "set_operation"),
    (&["left", "join"], "outer_join"),
    (&["right", "join"], "outer_join"),
    (&["full", "join"], "outer_join"),
    (&["outer", "join"], "outer_join"),
];

/// Settings, and the part of the engine that they steer.
const SETTING_SUBJECTS: [(&str, &str); 9] = [
    ("enable_nestloop", "nested_loop"),
    ("enable_hashjoin", "hash_join"),
    ("enable_mergejoin", "merge_join"),
    ("enable_seqscan", "seq_scan"),
    ("join_collapse_limit", "join_order"),
    ("max_parallel_workers_per_gather", "parallelism"),
    ("work_mem", "memory"),
    ("random_page_cost", "cost_model"),
    ("jit", "jit"),
];

/// The tags that an entry has, followed by those that its transforms, query, settings and outcome earn.
pub fn tags_for(entry: &Entry) -> Vec<String> {
    let mut earned = entry.transforms();
    earned.extend(entry.semantics.join_pattern.as_deref());
    earned.extend(entry.semantics.query_archetype.as_deref());
    earned.extend(entry.base.original_sql.as_deref().map(sql_features).unwrap_or_default());
    earned.extend(entry.scanner_finding.as_ref().and_then(|finding| finding.category.as_deref()));

    let settings = &entry.config.settings;
    earned.extend(
        SETTING_SUBJECTS.iter().filter(|(name, _)| settings.contains_key(*name)).map(|(_, tag)| *tag),
    );
    earned.extend((!settings.is_empty()).then_some("config_experiment"));

    let optimized = entry.base.engine.as_ref().map(|engine| format!("{engine}_optimized"));
    match &entry.outcome.status {
        Some(Status::Error) => earned.push("error"),
        Some(Status::Fail) => earned.push("wrong_rows"),
        _ if entry.outcome.rows_match() == Some(false) => earned.push("wrong_rows"),
        Some(Status::Regression) => earned.push("regression"),
        Some(status) if status.is_gain() => {
            earned
                .extend((Status::of_speedup(entry.outcome.speedup) == Status::Win).then_some("high_impact"));
            earned.extend(optimized.as_deref());
        }
        _ => {}
    }
    entry::distinct(entry.tags.iter().cloned().chain(earned.into_iter().map(slug)))
}

fn slug(label: &str) -> String {
    let words: Vec<_> = label.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.join("_").to_lowercase()
}

/// Goes by words, not by a syntax tree, because imported SQL is of any dialect and sometimes abridged.
fn sql_features(sql: &str) -> Vec<&'static str> {
    let sql = sql.to_lowercase();
    let words = words(&sql);
    let found =
        SQL_FEATURES.iter().filter(|(phrase, _)| words.windows(phrase.len()).any(|run| run == *phrase));
    (words.first() == Some(&"with")).then_some("cte").into_iter().chain(found.map(|(_, tag)| *tag)).collect()
}

/// The words and parentheses outside comments, strings and quoted names.
fn words(mut sql: &str) -> Vec<&str> {
    const SKIPPED: [(&str, &str); 4] = [("--", "\n"), ("/*", "*/"), ("'", "'"), ("\"", "\"")];
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut words = Vec::new();
    while let Some(first) = sql.chars().next() {
        if let Some((open, close)) = SKIPPED.iter().find(|(open, _)| sql.starts_with(open)) {
            sql = sql[open.len()..].split_once(close).map_or("", |(_, rest)| rest);
            continue;
        }
        let length =
            if in_word(first) { sql.find(|c| !in_word(c)).unwrap_or(sql.len()) } else { first.len_utf8() };
        let (word, rest) = sql.split_at(length);
        words.extend((in_word(first) || matches!(first, '(' | ')')).then_some(word));
        sql = rest;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(status: Status, speedup: f64) -> Entry {
        let mut entry = Entry::new("duckdb", "sales", "q1");
        entry.principle.transform_type = Some("Single Pass".into());
        entry.outcome.status = Some(status);
        entry.outcome.speedup = Some(speedup);
        entry
    }

    #[test]
    fn a_win_is_tagged_and_given_tags_stay() {
        let mut entry = attempt(Status::Win, 6.0);
        entry.tags = vec!["Mine".into(), "single_pass".into()];
        assert_eq!(tags_for(&entry), ["Mine", "single_pass", "high_impact", "duckdb_optimized"]);
    }

    #[test]
    fn a_fast_wrong_answer_has_no_impact() {
        let mut entry = attempt(Status::Win, 6.0);
        entry.outcome.validation.insert("rows_match".into(), false.into());
        assert_eq!(tags_for(&entry), ["single_pass", "wrong_rows"]);
    }

    #[test]
    fn settings_name_their_subject() {
        let mut entry = attempt(Status::Regression, 0.2);
        entry.config.settings.insert("enable_nestloop".into(), "off".into());
        assert_eq!(tags_for(&entry), ["single_pass", "nested_loop", "config_experiment", "regression"]);
    }

    #[test]
    fn comments_and_strings_earn_nothing() {
        let sql =
            "-- union\nWITH t AS (SELECT 'a or b', \"distinct\" /* except */ FROM x GROUP  BY 1) TABLE t";
        assert_eq!(sql_features(sql), ["cte", "subquery", "aggregation"]);
    }
}
