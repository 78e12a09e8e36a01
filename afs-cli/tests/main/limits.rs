use std::fs::File;

use afs_cli::amounts;
use afs_postgres::testing::TestDatabase;

use crate::shell::Shell;

/// A file of 1 GB that takes no room.
fn write_large(shell: &Shell, name: &str, start: &str) {
    shell.write(name, &format!("{start}{}", "x".repeat(1 << 20)));
    File::options().write(true).open(shell.folder().join(name)).unwrap().set_len(1 << 30).unwrap();
}

#[track_caller]
fn refuses(shell: &Shell, line: &str, cause: &str) {
    let complaint = shell.run(&line.split(' ').collect::<Vec<_>>()).expect(2).stderr;
    assert!(complaint.contains(cause), "{line}: {complaint}");
}

#[test]
fn a_file_of_a_gigabyte_is_refused_by_each_command() {
    let shell = Shell::new();
    shell.write("one.sql", "SELECT 1");
    write_large(&shell, "big", "");
    for line in [
        "optimize big",
        "optimize one.sql --proposal big",
        "verify big one.sql",
        "verify one.sql big",
        "verify one.sql one.sql --schema big",
        "tune --params big",
    ] {
        refuses(&shell, line, "big: it is over the limit of 8 MB");
    }
    for line in ["recommend big", "apply big", "rollback big", "report big", "blackboard import big"] {
        refuses(&shell, line, "over the limit of 128 MB");
    }
    write_large(&shell, "big.jsonl", "{}\n");
    refuses(&shell, "blackboard import big.jsonl", "big.jsonl:2: the line is over the limit of 128 MB");
}

#[test]
fn standard_input_is_read_only_up_to_the_limit() {
    let shell = Shell::new();
    write_large(&shell, "big", "");
    for (arguments, cause) in [(&["optimize", "-"][..], "limit of 8 MB"), (&["mcp"][..], "limit of 32 MB")] {
        let input = File::open(shell.folder().join("big")).unwrap();
        let output = shell.command(arguments).stdin(input).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && complaint.contains(cause), "{complaint}");
    }
}

#[test]
fn sql_nested_too_deeply_never_reaches_a_server() {
    let shell = Shell::new();
    shell.write("one.sql", "SELECT 1");
    for (open, close) in [("(", ")"), ("NOT ", ""), ("", "::int")] {
        shell.write("deep.sql", &format!("SELECT {}1{}", open.repeat(100_000), close.repeat(100_000)));
        for line in
            ["optimize deep.sql", "verify one.sql deep.sql", "verify one.sql one.sql --schema deep.sql"]
        {
            refuses(&shell, line, "nests deeper than the limit");
        }
    }
}

#[test]
fn a_workload_past_a_limit_is_refused() {
    let (database, shell) = (TestDatabase::new("CREATE TABLE t (a int)"), Shell::new());
    write_large(&shell, "big.sql", "SELECT '");
    write_large(&shell, "big.csv", "query,calls\nSELECT '");
    shell.write("deep.sql", &format!("SELECT {}a FROM t", "a + ".repeat(100_000)));
    for (name, cause) in
        [("big.sql", "limit of 8 MB"), ("big.csv", "limit of 64 MB"), ("deep.sql", "nests deeper")]
    {
        let complaint = shell.run(&["tune", name, "--db", &database.url()]).expect(2).stderr;
        assert!(complaint.contains(name) && complaint.contains(cause), "{complaint}");
    }
}

#[test]
fn a_server_s_complaint_names_the_line_of_the_file() {
    let (database, shell) = (TestDatabase::new("CREATE TABLE t (a int)"), Shell::new());
    shell.write("slow.sql", "-- Slow.\nSET jit = off;\nSELECT a,\n  b FROM t");
    for command in [&["optimize", "slow.sql"][..], &["verify", "slow.sql", "slow.sql"][..]] {
        let complaint = shell.run(&[command, &["--db", &database.url()]].concat()).expect(2).stderr;
        assert!(complaint.contains("(line 4, column 3)"), "{complaint}");
    }
}

#[test]
fn a_result_with_a_deep_plan_is_read() {
    let shell = Shell::new();
    let root = format!("{}{}", r#"{"node_type": "Nested Loop", "children": ["#.repeat(200), "]}".repeat(200));
    let result = format!(
        r#"{{"format_version": 1, "command": "optimize", "baseline": {{"plan": {{"root": {root}}}}}}}"#
    );
    shell.write("deep.json", &result);
    refuses(&shell, "apply deep.json", "the result has no winner");
}

#[test]
fn what_is_no_file_gets_a_next_step() {
    let shell = Shell::new();
    refuses(&shell, "optimize .", "give one file");
    refuses(&shell, "optimize SELECT\t1", "read standard input");
}

#[test]
fn any_amount_is_read_or_refused() {
    let parts = ["", "1", "-", ".", " ", "e", "999999999999999999999", "nan", "inf", "m", "s", "y", "İ", "B"];
    let pairs: Vec<_> =
        parts.iter().flat_map(|first| parts.map(|second| format!("{first}{second}"))).collect();
    for text in pairs.iter().flat_map(|pair| parts.map(|last| format!("{pair}{last}"))) {
        let (time, size) = (amounts::duration(&text), amounts::size(&text));
        let is_no_amount = text.starts_with("-1") || text.contains("nan") || text.contains("inf");
        assert!(!is_no_amount || (time.is_err() && size.is_err()), "{text}");
    }
}
