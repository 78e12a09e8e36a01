//! `afs recommend`.

use afs_postgres::testing::TestDatabase;

use crate::shell::Shell;

const EXAMPLE: &str = include_str!("../../../examples/recommend.json");

fn shell() -> Shell {
    let shell = Shell::new();
    shell.write("input.json", EXAMPLE);
    shell
}

#[test]
fn a_file_gives_one_screen_and_its_details_on_request() {
    insta::assert_snapshot!(shell().run(&["recommend", "input.json"]).expect(0).stdout);
    let details = shell().run(&["recommend", "input.json", "--details"]).expect(0).stdout;
    for part in
        ["CREATE TRIGGER", "Rollback script", "fixed fractions", "Keep CARRIERS in memory: redundant with"]
    {
        assert!(details.contains(part), "{part}: {details}");
    }
}

#[test]
fn tables_with_no_rows_do_not_pass_a_check_for_advice() {
    let shell = Shell::new();
    let table = r#"{"name": "note", "num_rows": 0, "columns": [{"name": "id", "data_type": "integer"}]}"#;
    let query = r#"{"sql_text": "SELECT id FROM note", "executions": 9, "avg_elapsed_time_ms": 1}"#;
    shell.write(
        "in.json",
        &format!(r#"{{"schema": {{"tables": [{table}]}}, "workload": {{"queries": [{query}]}}}}"#),
    );
    let result = shell.run(&["recommend", "in.json", "--json", "--fail-on-advice"]).expect(4).json();
    assert_eq!(result["inconclusive"][0], "No statement was analysed.");
}

#[test]
fn limits_and_thresholds_are_flags() {
    let shell = shell();
    let run = |flags: &[&str]| {
        shell.run(&[&["recommend", "input.json", "--json", "--fail-on-advice"], flags].concat())
    };
    let strict = run(&["--max-maintenance-complexity", "1"]).expect(0).json();
    assert_eq!(strict["rejected"][0]["broken_limits"][0]["constraint"], "max_maintenance_complexity");
    let lifted = run(&["--no-limits", "--threshold", "join_max_columns=0"]).expect(3).json();
    assert_eq!(lifted["patterns"].as_array().unwrap().len(), 1);
    assert!(lifted["rejected"].as_array().unwrap().iter().all(|advice| advice["broken_limits"][0].is_null()));
    assert!(run(&["--threshold", "joins=1"]).expect(2).stderr.contains("join_max_columns"));
}

#[test]
fn bad_input_names_its_file_and_path() {
    let shell = Shell::new();
    shell.write("input.json", &EXAMPLE.replace("20000", "-20000"));
    let error = shell.run(&["recommend", "input.json"]).expect(2).stderr;
    assert!(error.contains("input.json: workload.queries[1].executions"), "{error}");
}

#[test]
fn a_saved_input_gives_the_database_s_result() {
    let (shell, database) =
        (Shell::new(), TestDatabase::new("CREATE TABLE note (id int PRIMARY KEY, body text)"));
    assert!(shell.run(&["recommend", "--db", &database.url()]).expect(2).stderr.contains("CREATE EXTENSION"));

    database.psql("CREATE EXTENSION pg_stat_statements; INSERT INTO note VALUES (1, 'a'); ANALYZE; SELECT count(*) FROM note");
    let live = shell
        .run(&["recommend", "--db", &database.url(), "--save-input", "saved.json", "--json"])
        .expect(0)
        .json();
    assert_eq!(live["patterns"][0]["pattern_type"], "DUALITY_OPPORTUNITY");
    assert_eq!(shell.run(&["recommend", "saved.json", "--json"]).expect(0).json(), live);
}
