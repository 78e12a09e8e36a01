use std::sync::Arc;

use afs_blackboard::{Blackboard, Entry, Error, Filter, Status};
use serde_json::{Value, json};

use crate::{attempt, board_of, empty_board, find, fixture, ids};

fn line(query: &str) -> String {
    attempt(query, 3.0).to_json()
}

#[test]
fn an_entry_read_and_written_again_is_equal_as_json() {
    let full: Value = serde_json::from_slice(&std::fs::read(fixture("entry.json")).unwrap()).unwrap();
    let irregular = json!({
        "id": 17, "mine": [1, {"a": null}], "principle": null, "opt": "none", "tags": ["a", 2], "config": [1],
        "base": {"engine": "postgresql", "benchmark": "shop", "host": "x"},
        "outcome": {"status": "win", "speedup": "3x", "validation": {"trial": 5}, "error": "boom"},
    });
    for original in [full, irregular] {
        let (_folder, board) = board_of(original.to_string().parse::<Entry>().unwrap().to_json());
        assert_eq!(serde_json::to_value(find(&board, Filter::new())).unwrap(), json!([original]));
    }
}

#[test]
fn a_value_given_to_a_missing_field_is_written() {
    let mut entry: Entry = r#"{"id": "q1", "outcome": {"speedup": "fast"}}"#.parse().unwrap();
    entry.outcome.speedup = Some(2.5);
    entry.outcome.status = Some(Status::Win);
    assert_eq!(entry.to_json(), r#"{"id":"q1","outcome":{"status":"WIN","speedup":2.5}}"#);
}

#[test]
fn a_number_in_quotes_is_understood_and_stays_in_quotes() {
    let quoted = line("q1").replace(":3.0", r#":"3.0""#).replace(r#""worker_id":1"#, r#""worker_id":1.0"#);
    let (_folder, board) = board_of(&quoted);
    let entry = find(&board, Filter::new().min_speedup(2.0)).remove(0);
    assert_eq!((entry.outcome.speedup, entry.opt.worker_id, entry.to_json()), (Some(3.0), Some(1), quoted));
}

#[test]
fn a_torn_line_is_reported_and_the_next_append_is_not_glued_to_it() {
    let (_folder, board) = board_of(format!("{}\n[1]\n{}\n{}", line("q1"), line("q2"), &line("q3")[..200]));
    board.append(&attempt("q4", 1.0)).unwrap();

    assert_eq!(ids(&board, Filter::new()), ["q1", "q2", "q4"]);
    let problems = board.check().unwrap().problems;
    assert_eq!(problems.iter().map(|problem| problem.line).collect::<Vec<_>>(), [2, 4]);
    assert!(
        problems[1].to_string().contains("postgresql_shop.jsonl:4: the JSON is cut short"),
        "{problems:?}"
    );
}

#[test]
fn blank_lines_crlf_and_byte_order_marks_change_nothing() {
    let (_folder, board) = board_of(format!("\u{feff}{}\r\n\r\n  \n\u{feff}{}", line("q1"), line("q2")));
    assert_eq!(find(&board, Filter::new()), [attempt("q1", 3.0), attempt("q2", 3.0)]);
    assert!(board.check().unwrap().ok);
}

#[test]
fn pythons_nan_and_infinity_read_as_unknown() {
    let (_folder, board) = board_of(line("q1").replace(":3.0", ":NaN").replace(":46.0", ":-Infinity"));
    let outcome = find(&board, Filter::new()).remove(0).outcome;
    assert_eq!((outcome.speedup, &outcome.timing["original_ms"]), (None, &Value::Null));
    assert!(ids(&board, Filter::new().max_speedup(1.0)).is_empty());
}

#[test]
fn bytes_that_are_not_text_and_endless_nesting_spoil_only_their_line() {
    let deep = format!(r#"{{"id": "q2", "x": {}{}}}"#, "[".repeat(50_000), "]".repeat(50_000));
    let (_folder, board) = board_of([b"\xff\xfe\n", deep.as_bytes(), b"\n", line("q1").as_bytes()].concat());
    assert_eq!(ids(&board, Filter::new()), ["q1"]);
    assert_eq!(board.check().unwrap().problems.len(), 2);
}

#[test]
fn lines_keep_their_order_and_numbers_across_a_large_file() {
    let mut long = attempt("long", 1.0);
    long.base.original_sql = Some("x".repeat(2_500_000));
    let template = line("QUERY");
    let mut lines: Vec<_> = (0..2000).map(|n| template.replace("QUERY", &format!("q{n}"))).collect();
    lines.insert(1000, long.to_json());
    lines.insert(1900, "{".into());
    let (_folder, board) = board_of(lines.join("\n"));

    let found = board.query(&Filter::new()).unwrap();
    assert_eq!((found.len(), found.problems()[0].line), (2001, 1901));
    let picked = found.pick([0, 1000, 1001, 2000]).to_vec().unwrap();
    assert_eq!(
        picked.iter().map(|entry| entry.id.as_deref().unwrap()).collect::<Vec<_>>(),
        ["q0", "long", "q1000", "q1999"]
    );
}

#[test]
fn a_newer_major_schema_is_refused_by_name_and_a_newer_minor_is_read() {
    let of_schema = |version: &str| line("q1").replace(r#""2.0""#, &format!("{version:?}"));
    let (_folder, board) = board_of(of_schema("2.7"));
    assert_eq!(ids(&board, Filter::new()), ["q1"]);
    assert!(matches!(board.append(&of_schema("10.0").parse().unwrap()), Err(Error::NewerSchema(_))));

    let (_folder, board) = board_of(of_schema("3.0"));
    let message = board.query(&Filter::new()).unwrap_err().to_string();
    assert!(message.contains(".jsonl:1: schema version 3.0 is newer"), "{message}");
    assert!(board.check().unwrap().problems[0].newer_schema);
}

#[test]
fn no_name_leads_outside_the_folder() {
    let (folder, board) = empty_board();
    for name in ["../x", "..", "/tmp/x", "a/b", "a\\b", "", "a\0"] {
        assert!(matches!(board.append(&Entry::new(name, "shop", "q1")), Err(Error::Invalid(_))), "{name}");
        assert!(matches!(board.append(&Entry::new("duckdb", name, "q1")), Err(Error::Invalid(_))), "{name}");
        assert!(board.load("duckdb", name).is_err() && board.profile(name).is_err(), "{name}");
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn underscores_in_names_do_not_mix_engines_up() {
    let (_folder, board) = empty_board();
    let names = [("sql_server", "shop"), ("sql", "server_shop"), ("Postgres", "shop_2")];
    board.append_all(&names.map(|(engine, benchmark)| Entry::new(engine, benchmark, "q1"))).unwrap();
    assert_eq!(board.benchmarks("sql_server").unwrap(), ["shop"]);
    assert_eq!(board.benchmarks("sql").unwrap(), ["server_shop"]);
    assert_eq!(board.benchmarks("postgresql").unwrap(), ["shop_2"]);
    assert!(board.check().unwrap().ok);
}

#[test]
fn the_highest_version_stands_wherever_it_is_written() {
    let first = attempt("q1", 3.0);
    let mut second = first.next_version();
    second.outcome.speedup = Some(1.5);
    second.base.timestamp = Some("2020-01-01T00:00:00Z".into());
    for order in [[&first, &second], [&second, &first]] {
        let (_folder, board) = empty_board();
        board.append_all(order).unwrap();
        assert_eq!(find(&board, Filter::new()), [second.clone()]);

        let successor = attempt("q2", 1.0);
        board.append_all([&second.superseded_by(&successor), &successor]).unwrap();
        assert_eq!(ids(&board, Filter::new()), ["q2"]);
        assert_eq!(
            find(&board, Filter::new().include_superseded(true))[2].version.superseded_by,
            successor.attempt_id()
        );
    }
}

#[test]
fn each_part_of_the_identity_makes_another_attempt() {
    let changes: [fn(&mut Entry); 8] = [
        |entry| entry.id = Some("q1a".into()),
        |entry| entry.base.benchmark = Some("other".into()),
        |entry| entry.provenance.run_id = None,
        |entry| entry.opt.worker_id = Some(2),
        |entry| entry.opt.iteration = Some(1),
        |entry| entry.opt.optimized_sql = Some("SELECT 2".into()),
        |entry| drop(entry.config.settings.insert("jit".into(), "off".into())),
        |entry| drop(entry.outcome.validation.insert("trial".into(), json!({"setup": ["ANALYZE t"]}))),
    ];
    for change in changes {
        let mut changed = attempt("q1", 3.0);
        change(&mut changed);
        assert_ne!(changed.attempt_id(), attempt("q1", 3.0).attempt_id());
    }
    assert_eq!(attempt("query_01", 0.5).attempt_id(), attempt("q1", 3.0).attempt_id());
}

#[test]
fn check_names_contradicting_and_misplaced_lines_but_not_copies() {
    let mut later = attempt("q1", 0.5);
    later.base.timestamp = Some("2027-01-01T00:00:00Z".into());
    let escaped_copy = line("q2").replace('é', "\\u00e9");
    let misplaced = Entry::new("duckdb", "shop", "q3").to_json();
    let (_folder, board) =
        board_of([later.to_json(), line("q1"), line("q2"), escaped_copy, misplaced].join("\n"));
    let problem_lines =
        || board.check().unwrap().problems.iter().map(|problem| problem.line).collect::<Vec<_>>();

    assert_eq!(find(&board, Filter::new().query("q1")), [later.clone()]);
    assert_eq!(problem_lines(), [2, 5]);
    board.append(&later.next_version()).unwrap();
    assert_eq!(problem_lines(), [5]);
}

#[test]
fn a_reader_never_sees_half_of_a_concurrent_append() {
    let (_folder, board) = board_of("");
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let board = &board;
            scope.spawn(move || {
                (0..25).for_each(|n| board.append(&attempt(&format!("w{writer}_{n}"), 1.0)).unwrap())
            });
        }
        (0..10).for_each(|_| assert!(board.check().unwrap().ok));
    });
    assert_eq!(board.check().unwrap().entries, 100);
}

#[test]
fn the_state_folder_ignores_itself_in_git() {
    let folder = tempfile::tempdir().unwrap();
    Blackboard::new(folder.path().join(".afs/blackboard")).append(&attempt("q1", 1.0)).unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join(".afs/.gitignore")).unwrap(), "*\n");
}

#[test]
fn a_set_flag_interrupts_a_read() {
    let (_folder, board) = board_of(line("q1"));
    assert!(matches!(
        board.interruptible(Arc::new(true.into())).profile("postgresql"),
        Err(Error::Interrupted)
    ));
}
