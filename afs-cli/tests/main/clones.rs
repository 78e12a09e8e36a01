//! `--fork command`.

use std::process::Command;

use afs_postgres::testing::{self, TestDatabase, wait_until};
use rustix::process::{Pid, Signal, kill_process};

use crate::forks::{ENDLESS, RIDES, Run, forks};
use crate::shell::{Output, Shell};

const CREATE: &str = r#""$PSQL" "$ADMIN" -c "CREATE DATABASE $AFS_FORK_NAME TEMPLATE $AFS_SOURCE_DATABASE" &&
    echo "$AFS_FORK_NAME" >>made && echo "$ADMIN&dbname=$AFS_FORK_NAME&password=hunter2" && echo Done"#;
const DELETE: &str = r#""$PSQL" "$ADMIN" -c "DROP DATABASE IF EXISTS $AFS_FORK_NAME WITH (FORCE)""#;

struct Rig {
    source: TestDatabase,
    shell: Shell,
}

impl Rig {
    fn new() -> Self {
        let shell = Shell::new();
        shell.write("q.sql", "SELECT id FROM ride WHERE dock = 7");
        Self { source: TestDatabase::on(&testing::start(testing::server_options()), RIDES), shell }
    }

    fn command(&self, arguments: &[&str], create: &str, delete: &str) -> Command {
        let flags = ["--db", &self.source.url(), "--fork-create", create, "--fork-delete", delete];
        let mut command = self.shell.command(&[arguments, &flags].concat());
        let server = self.source.server();
        command.env("PSQL", server.programs().path("psql")).env("ADMIN", server.url("postgres"));
        command
    }

    fn run(&self, arguments: &[&str], create: &str, delete: &str) -> Output {
        let output = Output::of(self.command(arguments, create, delete));
        assert!(
            !output.stdout.contains("hunter2") && !output.stderr.contains("hunter2"),
            "{}",
            output.stderr
        );
        output
    }

    /// Those on the server, and the states of those in the journal.
    fn clones(&self) -> (usize, Vec<String>) {
        let names = self.source.psql("SELECT datname FROM pg_database WHERE datname ~ '^afs[0-9]'");
        let listed =
            forks(self.shell.run(&["forks", "list", "--db", &self.source.url(), "--json"]), "command");
        (names.lines().count(), listed.into_iter().map(|(_, state)| state).collect())
    }
}

#[test]
fn each_fork_is_a_clone_that_is_deleted_afterwards() {
    let rig = Rig::new();
    let optimize = ["optimize", "q.sql", "--kinds", "index", "--max-forks", "2", "--json"];
    let result = rig.run(&optimize, CREATE, DELETE).expect(0).json();
    assert!(result["fork"]["method"] == "command" && result["winner"].is_object(), "{result}");
    assert_eq!(rig.shell.read("made").lines().count(), 2);

    rig.shell.write("rename.sql", "ALTER TABLE ride RENAME dock TO berth;");
    rig.run(&["check", "rename.sql", "--workload", "q.sql"], CREATE, DELETE).expect(3);
    let against = rig.run(&["check", "--against", "dbname=other", "--workload", "q.sql"], CREATE, DELETE);
    assert!(against.expect(2).stderr.contains("the same database for both sides"));
    rig.shell.write("end.sql", "SELECT pg_drop_replication_slot('kept');");
    rig.source.psql("SELECT pg_create_physical_replication_slot('kept')");
    rig.run(&["check", "end.sql", "--workload", "q.sql"], CREATE, DELETE);
    assert_eq!(rig.source.psql("SELECT slot_name FROM pg_replication_slots"), "kept");
    assert_eq!(rig.source.psql("SELECT max(dock) FROM ride"), "4999");
    assert_eq!(rig.clones(), (0, vec![]));
}

#[test]
fn a_create_that_goes_wrong_is_explained_and_undone() {
    let rig = Rig::new();
    for (create, told) in [
        (format!("{CREATE}; echo no room for password=hunter2 >&2; exit 7"), "no room"),
        (format!("({CREATE}) >/dev/null; echo postgres"), "printed no URL"),
        ("set -x; : -u me:hunter2; exit 7".to_owned(), "it failed"),
        (format!("echo '{}'", rig.source.url()), "is the source itself"),
        (" ".to_owned(), "needs both"),
    ] {
        let output = rig.run(&["optimize", "q.sql"], &create, DELETE);
        assert!(output.status != Some(0) && output.stderr.contains(told), "{}", output.stderr);
        assert_eq!(rig.clones(), (0, vec![]));
    }
    let late = rig.run(&["optimize", "q.sql", "--fork-timeout", "1s"], "sleep 600", "true").stderr;
    assert!(late.contains("stopped after") && late.contains("may be left"), "{late}");
    assert_eq!(rig.clones(), (0, vec!["abandoned".to_owned()]));
}

#[test]
fn a_clone_stays_in_the_journal_until_it_is_deleted() {
    let rig = Rig::new();
    let mut interrupted = Run::start(&rig.shell, rig.command(&ENDLESS, CREATE, DELETE));
    kill_process(Pid::from_child(&interrupted.0), Signal::INT).unwrap();
    interrupted.0.wait().unwrap();
    assert_eq!(rig.clones(), (0, vec![]));

    let live = Run::start(&rig.shell, rig.command(&ENDLESS, CREATE, DELETE));
    rig.run(&["verify", "q.sql", "q.sql"], CREATE, "false");
    assert_eq!(rig.clones().0, 2);
    let record = std::fs::read_dir(rig.shell.folder().join(".afs/clones")).unwrap().next().unwrap().unwrap();
    assert!(!std::fs::read_to_string(record.path()).unwrap().contains("hunter2"));
    let bare = rig.shell.run(&["forks", "clean", "--db", &rig.source.url()]).expect(2);
    assert!(bare.stderr.contains("--fork-delete"), "{}", bare.stderr);
    let other = rig.source.server().url("postgres");
    rig.shell.run(&["forks", "clean", "--db", &other, "--fork-delete", "true"]).expect(2);
    rig.run(&["forks", "clean"], CREATE, DELETE).expect(0);
    assert_eq!(rig.clones(), (1, vec!["in_use".to_owned()]));
    drop(live);
    rig.run(&["forks", "clean"], CREATE, DELETE).expect(0);
    assert_eq!(rig.clones(), (0, vec![]));
}

#[test]
fn a_clone_that_a_killed_run_is_still_making_is_not_struck_out() {
    let rig = Rig::new();
    let slow = format!("touch begun; until [ -e go ] || [ ! -d \"$PWD\" ]; do sleep 0.1; done; {CREATE}");
    let run = Run(rig.command(&["optimize", "q.sql", "--quiet"], &slow, DELETE).spawn().unwrap());
    wait_until(|| rig.shell.folder().join("begun").exists());
    drop(run);
    rig.run(&["forks", "clean"], CREATE, DELETE).expect(0);
    rig.shell.write("go", "");
    wait_until(|| rig.clones() == (1, vec!["abandoned".to_owned()]));
    rig.run(&["forks", "clean"], CREATE, DELETE).expect(0);
    assert_eq!(rig.clones(), (0, vec![]));
}
