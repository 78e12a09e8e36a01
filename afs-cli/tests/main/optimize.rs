//! `afs optimize` and `afs demo` as a user runs them.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use afs_postgres::testing::{self, TestDatabase};
use rustix::process::{Pid, Signal, kill_process};

use crate::shell::Shell;

const RIDES: &str =
    "CREATE TABLE ride AS SELECT g AS id, g % 5000 AS dock FROM generate_series(1, 100000) g; ANALYZE";
const OTHER_DATABASES: &str = "SELECT count(*) FROM pg_database WHERE NOT datistemplate AND datname NOT IN ('postgres', current_database())";

#[test]
fn one_screen_holds_the_winner_its_sql_and_its_undo() {
    let (database, shell) = (TestDatabase::new(RIDES), Shell::new());
    shell.write("slow.sql", "SELECT id FROM ride WHERE dock = $1;");
    let arguments = ["optimize", "slow.sql", "--db", &database.url(), "--kinds", "index", "--param", "7"];
    let screen = shell.run(&arguments).expect(0).stdout;
    for part in [
        "The winner is p",
        "99% interval",
        "Pages ",
        "CREATE INDEX CONCURRENTLY",
        "DROP INDEX CONCURRENTLY",
        "template",
    ] {
        assert!(screen.contains(part), "{part} is not in\n{screen}");
    }
    let output = shell.run(&[&arguments[..], &["--json", "--fail-on-advice"]].concat()).expect(3);
    let result = output.json();
    assert_eq!(result["format_version"], 1);
    assert!(result["winner"]["speedup"].as_f64().unwrap() > 1.0);
    assert!(result["winner"]["query"].is_null() && result["winner"]["settings"].is_object());
    assert_eq!(shell.read(result["saved_to"].as_str().unwrap()), output.stdout);
    assert!(output.stderr.contains("Trying p1"));
}

#[test]
fn bad_input_gets_one_message_with_its_cause_and_leaves_no_fork() {
    let server = testing::start(testing::server_options());
    let (database, shell) = (TestDatabase::on(&server, RIDES), Shell::new());
    database.psql("CREATE ROLE visitor");
    let check = |sql: &str, flags: &[&str], status, cause: &str| {
        shell.write("q.sql", sql);
        let output = shell
            .run(&[&["optimize", "q.sql", "--quiet", "--db", &database.url()], flags].concat())
            .expect(status);
        assert!(output.stderr.contains(cause), "{cause} is not in {}", output.stderr);
        assert_eq!(output.stderr.matches("error:").count(), 1);
        assert_eq!(output.stdout, "");
    };
    check("SELECT FROM WHERE", &[], 2, "syntax error");
    check("SELECT * FROM nowhere", &[], 2, "nowhere");
    check("-- nothing\n", &[], 2, "no statement");
    check("SELECT 1; SELECT 2", &[], 2, "statements");
    check("SELECT * FROM ride", &["--role", "visitor"], 1, "permission denied");
    check("SELECT 1 / (dock - 7) FROM ride", &[], 1, "division by zero");
    check("SELECT 1", &["--kinds", "magic"], 2, "unknown kind");
    check("SELECT 1", &["--weights", "1,1,1,1"], 2, "sum to 1");
    check("SELECT 1", &["--proposal", "absent.json"], 2, "absent.json");
    check("SELECT $1::int, $2::int", &["--param", "2=5"], 2, "no value for $1");
    assert_eq!(database.psql(OTHER_DATABASES), "0");
}

#[test]
fn a_given_rewrite_adds_only_its_own_tables_to_a_copy() {
    let tables = "CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS SELECT 2 AS n; CREATE TABLE c (n int)";
    let (database, shell) = (TestDatabase::new(tables), Shell::new());
    shell.write("q.sql", "SELECT n FROM a");
    shell.write("idea.json", r#"{"query": "SELECT n FROM b;"}"#);
    let flags = ["--fork", "copy", "--kinds", "none", "--proposal", "idea.json"];
    let output = shell.run(&[&["optimize", "q.sql", "--db", &database.url()], &flags[..]].concat()).expect(0);
    assert!(output.stderr.contains("Copying 2 tables"), "{}", output.stderr);
}

#[test]
fn ctrl_c_or_a_closed_terminal_leaves_nothing() {
    let server = testing::start(testing::server_options());
    let (database, shell) = (TestDatabase::on(&server, ""), Shell::new());
    shell.write("q.sql", "SELECT pg_sleep(600)");
    for signal in [Signal::INT, Signal::HUP] {
        // The tests themselves may run under nohup.
        let mut command = Command::new("env");
        command.args(["--default-signal=HUP", env!("CARGO_BIN_EXE_afs")]).current_dir(shell.folder());
        command.args(["optimize", "q.sql", "--db", &database.url(), "--time-budget", "1h"]);
        let mut run = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut progress = BufReader::new(run.stderr.take().unwrap()).lines();
        assert!(progress.any(|line| line.unwrap().starts_with("Measuring")));
        assert_eq!(database.psql(OTHER_DATABASES), "1");
        kill_process(Pid::from_child(&run), signal).unwrap();
        assert_eq!(run.wait().unwrap().code(), Some(130));
        assert_eq!(database.psql(OTHER_DATABASES), "0");
    }
}

#[test]
fn the_demo_finds_a_winner() {
    let result = Shell::new().run(&["demo", "--json"]).expect(0).json();
    // Two indexes serve it, and which of them leads is a matter of timing.
    let index = result["winner"]["setup"][0].as_str().unwrap();
    assert!(index.starts_with("CREATE INDEX") && index.contains("customer_id"), "{index}");
    assert_eq!(result["fork"]["method"], "template");
}

#[test]
fn empty_tables_do_not_pass_a_check_for_advice() {
    let (database, shell) = (TestDatabase::new("CREATE TABLE note (owner int)"), Shell::new());
    shell.write("q.sql", "SELECT count(*) FROM note WHERE owner = $1");
    for command in ["optimize", "tune"] {
        let arguments = [command, "q.sql", "--db", &database.url(), "--fail-on-advice"];
        assert!(shell.run(&arguments).expect(4).stdout.contains("no rows in public.note"));
        shell.run(&arguments[..4]).expect(0);
    }
}
