use std::collections::BTreeSet;
use std::fs;

use afs_blackboard::{Blackboard, Entry, Error, Filter, Format, ImportOptions, ImportReport, Status};
use serde_json::{Value, json};

use crate::{attempt, empty_board, find, fixture};

const SHAPES: [(&str, usize); 6] = [
    ("workers.jsonl", 4),
    ("tree", 2),
    ("best.json", 6),
    ("observations.jsonl", 4),
    ("findings.json", 2),
    ("entry.json", 1),
];

fn options() -> ImportOptions {
    ImportOptions::new().engine("duckdb").benchmark("shop")
}

fn import(board: &Blackboard, names: &[&str]) -> ImportReport {
    board.import(&names.iter().map(|name| fixture(name)).collect::<Vec<_>>(), &options()).unwrap()
}

fn import_text(board: &Blackboard, text: &str) -> ImportReport {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    board.import(&[file], &options()).unwrap()
}

fn imported(name: &str) -> Vec<Entry> {
    let (_folder, board) = empty_board();
    import(&board, &[name]);
    find(&board, Filter::new())
}

fn history(board: &Blackboard) -> Vec<Entry> {
    find(board, Filter::new().include_superseded(true))
}

fn text_of(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap()
}

fn leaves(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values().flat_map(leaves).collect(),
        leaf => [leaf.to_string()].into(),
    }
}

#[test]
fn each_shape_imports_whole_and_a_second_import_adds_nothing() {
    for (name, count) in SHAPES {
        let (_folder, board) = empty_board();
        let (first, second) = (import(&board, &[name]), import(&board, &[name]));
        assert_eq!((first.imported, first.skipped, first.problems), (count, 0, vec![]), "{name}");
        assert_eq!((second.imported, second.skipped, history(&board).len()), (0, count, count), "{name}");
    }
}

#[test]
fn no_value_of_a_record_is_dropped() {
    let names = ["workers.jsonl", "best.json", "observations.jsonl", "findings.json"];
    let (_folder, board) = empty_board();
    import(&board, &names);
    let kept = leaves(&json!(history(&board)));
    for name in names {
        for record in serde_json::Deserializer::from_str(&text_of(name)).into_iter() {
            assert_eq!(&leaves(&record.unwrap()) - &kept, BTreeSet::new(), "{name}");
        }
    }
}

#[test]
fn converted_entries_have_exactly_the_fields_of_the_schema() {
    let keys = |value: &Value| value.as_object().map(|fields| fields.keys().cloned().collect::<Vec<_>>());
    let model: Value = serde_json::from_str(&text_of("entry.json")).unwrap();
    for entry in SHAPES.iter().flat_map(|(name, _)| imported(name)).map(|entry| json!(entry)) {
        assert_eq!(keys(&entry), keys(&model));
        for section in keys(&model).unwrap().iter().filter(|section| *section != "scanner_finding") {
            assert_eq!(keys(&entry[section]), keys(&model[section]));
        }
    }
}

#[test]
fn a_zero_that_stands_for_unmeasured_is_unknown_and_other_statuses_are_derived() {
    let outcomes: Vec<_> =
        imported("best.json").iter().map(|e| json!([e.outcome.status, e.outcome.speedup])).collect();
    let expected = json!([
        ["WIN", 3.2000000000000006],
        ["ERROR", null],
        ["NEUTRAL", null],
        ["IMPROVED", 1.25],
        ["FAIL", 9.5],
        ["REGRESSION", 0.4]
    ]);
    assert_eq!(json!(outcomes), expected);
}

#[test]
fn only_the_best_attempt_gets_the_rewrite() {
    let has_rewrite: Vec<_> =
        imported("best.json").iter().map(|entry| entry.opt.optimized_sql.is_some()).collect();
    assert_eq!(has_rewrite, [true, false, false, true, false, false]);
}

#[test]
fn a_best_rewrite_that_is_not_among_the_attempts_is_one_itself() {
    let (_folder, board) = empty_board();
    import_text(
        &board,
        r#"{"queries": {"q3": {"status": "WIN", "best_speedup": 1.3, "provenance": {"run": "r"}}}}"#,
    );
    let entry = find(&board, Filter::new().query("q3").run("r")).remove(0);
    assert_eq!((entry.outcome.status, entry.outcome.speedup), (Some(Status::Win), Some(1.3)));
}

#[test]
fn a_cost_ratio_is_no_speedup_and_a_stacked_one_is_not_the_settings_alone() {
    let figures = |e: &Entry| json!([e.outcome.speedup, e.config.impact_additive, e.config.impact_combined]);
    let found: Vec<_> = imported("observations.jsonl").iter().map(figures).collect();
    assert_eq!(
        json!(found),
        json!([[0.25, 0.25, null], [null, null, null], [0.8, 0.8, null], [0.5, 1.05, 0.5]])
    );
}

#[test]
fn an_attempt_in_several_files_counts_once_in_any_order() {
    let orders: [&[&[&str]]; 4] = [
        &[&["workers.jsonl", "tree", "best.json"]],
        &[&["best.json", "tree", "workers.jsonl"]],
        &[&["tree"], &["best.json"], &["workers.jsonl"]],
        &[&["best.json"], &["workers.jsonl"], &["tree"]],
    ];
    let mut results = Vec::new();
    for imports in orders {
        let (_folder, board) = empty_board();
        assert_eq!(imports.iter().map(|names| import(&board, names).imported).sum::<usize>(), 6);
        let lines = history(&board);
        assert_eq!(import(&board, &["tree", "workers.jsonl", "best.json"]).skipped, 12);
        assert_eq!(history(&board), lines);
        assert!(board.check().unwrap().ok);

        let mut current = find(&board, Filter::new());
        let successors: BTreeSet<_> =
            lines.iter().filter_map(|entry| entry.version.superseded_by.clone()).collect();
        assert_eq!(
            current.iter().filter(|entry| successors.contains(&entry.attempt_id().unwrap())).count(),
            4
        );
        let winner = find(&board, Filter::new().status("WIN")).remove(0);
        assert!(winner.opt.optimized_sql.is_some() && winner.principle.why.is_some());

        current.iter_mut().for_each(|entry| entry.version.entry_version = None);
        current.sort_by_key(Entry::attempt_id);
        results.push(current);
    }
    assert!(results.iter().all(|current| current.len() == 6 && *current == results[0]));
}

#[test]
fn a_corrected_record_replaces_the_earlier_and_the_earlier_does_not_come_back() {
    for first in [&["workers.jsonl"][..], &["workers.jsonl", "best.json"]] {
        let (_folder, board) = empty_board();
        let attempts = import(&board, first).imported;
        assert_eq!(
            import_text(&board, &text_of("workers.jsonl").replace("Two scans", "Three scans")).imported,
            1
        );
        assert_eq!(import(&board, &["workers.jsonl"]).imported, 0);

        assert_eq!(board.check().unwrap().entries, attempts);
        let loser = find(&board, Filter::new().status("REGRESSION")).remove(0);
        assert_eq!(loser.principle.why.as_deref(), Some("Three scans instead of one"));
    }
}

#[test]
fn a_full_entry_retires_a_worker_record_only_of_the_same_measurement() {
    for (speedup, expected) in [(3.2, 4), (7.0, 5)] {
        let mut full = attempt("q7", speedup);
        full.base.engine = Some("duckdb".into());
        let mut texts = [full.to_json(), text_of("workers.jsonl")];
        for _ in 0..2 {
            let (_folder, board) = empty_board();
            texts.iter().for_each(|text| drop(import_text(&board, text)));
            let current = find(&board, Filter::new());
            assert!(current.len() == expected && current.contains(&full));
            texts.reverse();
        }
    }
}

#[test]
fn an_exported_history_imports_as_the_same_blackboard() {
    let ((folder, board), (_other, copy)) = (empty_board(), empty_board());
    import(&board, &["workers.jsonl"]);
    import(&board, &["best.json"]);
    let path = folder.path().join("all.jsonl");
    board.query(&Filter::new().include_superseded(true)).unwrap().export(&path, Format::Jsonl).unwrap();
    copy.import(&[path], &ImportOptions::new()).unwrap();
    assert_eq!(history(&copy), history(&board));
}

#[test]
fn the_layout_of_a_file_changes_nothing() {
    let clean = text_of("workers.jsonl");
    let records: Vec<Value> = clean.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for text in [
        format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n\r\n")),
        format!("[\n{}\n]", clean.trim().replace('\n', ",\n")),
        format!("\u{feff}{:#}", json!(records)),
        records.iter().map(|record| format!("{record:#}\n")).collect(),
    ] {
        let (_folder, board) = empty_board();
        assert_eq!(import_text(&board, &text).problems, []);
        assert_eq!(find(&board, Filter::new()), imported("workers.jsonl"));
    }
}

#[test]
fn bad_lines_are_named_and_the_rest_imports() {
    let newer = attempt("q1", 1.0).to_json().replace(r#""2.0""#, r#""3.1""#);
    let escaping = Entry::new("duckdb", "../up", "q1").to_json();
    let workers = text_of("workers.jsonl").replace("0.4", "NaN");
    let (_folder, board) = empty_board();
    let report =
        import_text(&board, &format!("{{\"query_id\": \"q\n{workers}{{\"a\": 1}}\n{newer}\n{escaping}"));

    assert_eq!(report.imported, 4);
    assert_eq!(report.problems.iter().map(|problem| problem.line).collect::<Vec<_>>(), [1, 6, 7, 8]);
    assert!(
        matches!(report.ensure_understood(), Err(Error::NewerSchema(message)) if message.contains("3.1"))
    );
}

#[test]
fn a_missing_name_or_file_is_asked_for_before_anything_is_written() {
    let (_folder, board) = empty_board();
    let error =
        board.import(&[fixture("best.json"), fixture("workers.jsonl")], &ImportOptions::new()).unwrap_err();
    assert!(error.to_string().ends_with("give --engine and --benchmark"), "{error}");
    assert!(board.import(&[fixture("best.json"), fixture("absent.json")], &options()).is_err());
    assert_eq!(history(&board), []);

    board.import(&[fixture("best.json")], &ImportOptions::new()).unwrap();
    assert_eq!(board.benchmarks("duckdb").unwrap(), ["shop"]);
}
