use serde_json::json;

use crate::shell::{Output, Shell};

const WORKERS: &str = include_str!("../../../afs-blackboard/tests/fixtures/workers.jsonl");
const OBSERVATIONS: &str = include_str!("../../../afs-blackboard/tests/fixtures/observations.jsonl");

fn blackboard(shell: &Shell, arguments: &str) -> Output {
    shell.run(&["blackboard"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
}

fn with_workers(text: &str) -> (Shell, Output) {
    let shell = Shell::new();
    shell.write("workers.jsonl", text);
    let output = blackboard(&shell, "import workers.jsonl --engine duckdb --benchmark shop --json");
    (shell, output)
}

#[test]
fn imported_entries_can_be_searched_and_exported() {
    let (shell, import) = with_workers(WORKERS);
    assert_eq!(import.expect(0).json()["imported"], 4);

    let found =
        blackboard(&shell, "query --query Q007 --status win,fail --min-speedup 2x --json").expect(0).json();
    assert_eq!((&found["count"], &found["entries"][0]["opt"]["worker_id"]), (&json!(1), &json!(1)));
    assert!(blackboard(&shell, "query --transform or_to_union").expect(0).stdout.ends_with("2 entries\n"));

    assert_eq!(blackboard(&shell, "export -o wins.csv --status WIN --json").expect(0).json()["exported"], 1);
    assert_eq!(shell.read("wins.csv"), blackboard(&shell, "export --status WIN").expect(0).stdout);
    assert!(blackboard(&shell, "export wins.xlsx").expect(2).stderr.contains("parquet, csv or jsonl"));
}

#[test]
fn a_profile_is_printed_and_saved_and_a_mistyped_engine_leaves_no_file() {
    let shell = Shell::new();
    shell.write("scan.jsonl", OBSERVATIONS);
    assert!(blackboard(&shell, "import scan.jsonl").expect(2).stderr.contains("give --benchmark"));
    blackboard(&shell, "import scan.jsonl --benchmark shop").expect(0);

    assert!(blackboard(&shell, "profile postgresql").expect(0).stdout.contains("enable_nestloop=off"));
    let printed = blackboard(&shell, "profile postgresql --json").expect(0).stdout;
    assert_eq!(printed, shell.read(".afs/engine_profiles/postgresql.json"));

    assert!(blackboard(&shell, "profile postgersql").expect(0).stderr.contains("there are postgresql"));
    assert!(!shell.folder().join(".afs/engine_profiles/postgersql.json").exists());
    blackboard(&shell, "profile ../postgresql").expect(2);
}

#[test]
fn a_torn_line_is_a_warning_on_reading_and_a_finding_on_checking() {
    let (shell, import) = with_workers(&format!("{WORKERS}{{\"query_id\": \"q"));
    assert!(import.expect(0).stderr.contains("workers.jsonl:5: the JSON is cut short"));
    blackboard(&shell, "check").expect(0);

    let file = ".afs/blackboard/duckdb_shop.jsonl";
    shell.write(file, &format!("{}{{\"id\"", shell.read(file)));
    assert!(blackboard(&shell, "query").expect(0).stderr.contains("duckdb_shop.jsonl:5"));
    assert_eq!(blackboard(&shell, "check --json").expect(3).json()["problems"][0]["line"], 5);
}

#[test]
fn a_newer_schema_and_a_file_of_nothing_usable_are_bad_input() {
    let newer = r#"{"id": "q1", "version": {"schema_version": "3.0"}}"#;
    assert!(with_workers(newer).1.expect(2).stderr.contains("schema version 3.0"));
    assert!(with_workers("").1.expect(2).stderr.contains("the file is empty"));
    assert!(with_workers("query,speedup\nq1,2\n").1.expect(2).stderr.contains("nothing could be imported"));
}

#[test]
fn an_entry_cannot_drive_the_terminal() {
    let (shell, _) = with_workers(&WORKERS.replace("Joined", "\\u001b[2J"));
    assert!(blackboard(&shell, "query").expect(0).stdout.contains("\\u{1b}[2J the totals"));

    let (shell, _) = with_workers(&WORKERS.replace("Joined", "\\u001b[2J\\u009b2J"));
    for command in ["query --json", "export", "export --format jsonl"] {
        let printed = blackboard(&shell, command).expect(0).stdout;
        assert!(printed.contains("\\u001b[2J\\u009b2J the totals"), "{command}: {printed}");
    }
    assert!(!blackboard(&shell, "check \u{9b}2J").expect(2).stderr.contains('\u{9b}'));
}

#[test]
fn the_common_questions_are_one_command_each() {
    let (shell, sql) = (Shell::new(), "SELECT id FROM sale WHERE day = 7");
    assert!(blackboard(&shell, "query").expect(2).stderr.contains("there is no blackboard in"));
    let pairs = [("may", 2.0, true), ("june", 4.0, true), ("june", 9.0, false)].map(|(run, speedup, valid)| {
        json!({"query_id": "q1", "source": run, "original_sql": sql, "optimized_sql": format!("SELECT {speedup}"),
               "claimed_speedup": speedup, "claimed_valid": valid})
    });
    shell.write("pairs.json", &json!(pairs).to_string());
    shell.write("today.sql", &sql.replace('7', "8"));
    blackboard(&shell, "import pairs.json --engine duckdb --benchmark shop").expect(0);

    let fingerprint = shell.run(&["fingerprint", sql]).expect(0).stdout;
    let like = blackboard(&shell, "like today.sql --json").expect(0).json();
    assert_eq!(like["likeness"], json!([1.0, 1.0, 1.0]));
    assert_eq!(like["entries"][0]["base"]["fingerprint"], fingerprint.trim());
    let best = blackboard(&shell, "best today.sql").expect(0).stdout;
    assert!(best.ends_with(&format!("{}\nSELECT 4\n", like["attempt_ids"][0].as_str().unwrap())), "{best}");
    assert!(blackboard(&shell, "diff may june").expect(0).stdout.contains("better"));
    assert!(blackboard(&shell, "query --status won").expect(2).stderr.contains("is not a status"));
}
