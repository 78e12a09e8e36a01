//! `afs forks`, `afs validate-pitr` and `--fork tiger`, and what is left after a run is killed.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use afs_postgres::testing::{self, Pooler, TestDatabase};
use afs_tiger::testing::{FakeTiger, Fate, Fault, SECRET_KEY, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::shell::{Output, Shell};

pub const RIDES: &str =
    "CREATE TABLE ride AS SELECT g AS id, g % 5000 AS dock FROM generate_series(1, 100000) g; ANALYZE ride";
pub const ENDLESS: [&str; 4] = ["optimize", "endless.sql", "--time-budget", "1h"];

/// A run that has its fork and is measuring on it. It is killed with this value.
pub struct Run(pub Child);

impl Run {
    pub fn start(shell: &Shell, mut command: Command) -> Self {
        shell.write("endless.sql", "SELECT pg_sleep(600)");
        let mut run = Self(command.stderr(Stdio::piped()).spawn().unwrap());
        let mut progress = BufReader::new(run.0.stderr.as_mut().unwrap()).lines();
        assert!(progress.any(|line| line.unwrap().starts_with("Measuring")));
        run
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The forks in a result that were made in one way, as ids with states.
pub fn forks(output: Output, method: &str) -> Vec<(String, String)> {
    let (result, text) = (output.expect(0).json(), |value: &Value| value.as_str().unwrap().to_owned());
    let forks = result["forks"].as_array().unwrap().iter().filter(|fork| fork["method"] == method);
    forks.map(|fork| (text(&fork["id"]), text(&fork["state"]))).collect()
}

#[test]
fn clean_removes_a_killed_run_s_database_and_not_a_live_run_s() {
    let (database, shell) = (TestDatabase::on(&testing::start(testing::server_options()), ""), Shell::new());
    let url = database.url();
    let start = || Run::start(&shell, shell.command(&[&ENDLESS[..], &["--db", &url]].concat()));
    let (killed, _live) = (start(), start());
    drop(killed);
    let run = |action| forks(shell.run(&["forks", action, "--db", &url, "--json"]), "template");
    let listed = run("list");
    assert_eq!(listed.iter().map(|(_, state)| state).collect::<Vec<_>>(), ["abandoned", "in_use"]);
    assert!(
        shell.run(&["forks", "list", "--db", &url]).expect(0).stdout.contains("`afs forks clean` removes")
    );
    assert_eq!(run("clean"), listed[..1]);
    assert_eq!(database.psql("SELECT datname FROM pg_database WHERE datname LIKE 'afs%'"), listed[1].0);
}

#[test]
fn a_private_server_goes_with_its_killed_run_or_else_with_clean() {
    let (database, shell) = (TestDatabase::new(""), Shell::new());
    let url = database.url();
    let start =
        || Run::start(&shell, shell.command(&[&ENDLESS[..], &["--db", &url, "--fork", "copy"]].concat()));
    let run = |action| forks(shell.run(&["forks", action, "--db", &url, "--json"]), "copy");
    let live_folder = || run("list").into_iter().find(|(_, state)| state == "in_use").unwrap().0;

    let (first, folder) = (start(), live_folder());
    run("clean");
    assert!(Path::new(&folder).exists());
    drop(first);
    wait_until(|| !Path::new(&folder).exists());

    // This time the janitor dies too, as when a whole tree of processes is killed.
    let (second, folder) = (start(), live_folder());
    let children =
        Command::new("pgrep").args(["-P", &second.0.id().to_string(), "-f", "afs-janitor"]).output().unwrap();
    let janitor = String::from_utf8(children.stdout).unwrap().trim().parse().unwrap();
    kill_process(Pid::from_raw(janitor).unwrap(), Signal::KILL).unwrap();
    let socket =
        std::os::unix::net::UnixStream::connect(Path::new(&folder).join("run/.s.PGSQL.5432")).unwrap();
    drop(second);
    run("clean");
    // Another test's clean may be the one that gets there first.
    wait_until(|| !Path::new(&folder).exists());
    socket.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
    let hung_up = std::io::Read::read(&mut &socket, &mut [0; 1]);
    assert!(!hung_up.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
}

#[test]
fn the_source_is_refused_as_its_own_fork() {
    let (database, shell) = (TestDatabase::new(RIDES), Shell::new());
    shell.write("q.sql", "SELECT id FROM ride WHERE dock = 7");
    let output =
        shell.run(&["optimize", "q.sql", "--db", &database.url(), "--fork-db", &database.url()]).expect(2);
    assert!(output.stderr.contains("is the source itself"), "{}", output.stderr);
}

#[test]
fn a_pooler_on_this_machine_needs_consent() {
    let (database, shell) = (TestDatabase::new(RIDES), Shell::new());
    let pooler = Pooler::before(&database, 5);
    shell.write("q.sql", "SELECT id FROM ride WHERE dock = 7");
    for command in [&["optimize", "q.sql"][..], &["verify", "q.sql", "q.sql"], &["tune", "q.sql"]] {
        let output = shell.run(&[command, &["--db", &pooler.db()]].concat()).expect(2);
        assert!(output.stderr.contains("needs consent"), "{}", output.stderr);
    }
}

#[test]
fn libpq_s_settings_hold_on_every_kind_of_fork_and_outrank_a_role_s() {
    let setup = r"SELECT current_database() AS db \gset
        CREATE ROLE :db; ALTER ROLE :db SET timezone = 'Europe/Paris'; ALTER DATABASE :db SET datestyle = 'ISO, MDY'";
    let (database, clone, shell) = (TestDatabase::new(setup), TestDatabase::new(""), Shell::new());
    shell.write(
        "a.sql",
        "SELECT extract(hour FROM timestamptz 'epoch')::int AS hour, date '01/02/2020' AS day",
    );
    shell.write("b.sql", "SELECT 9 AS hour, date '2020-02-01' AS day");
    let verify = |zone, options: &[&str]| {
        let mut command =
            shell.command(&[&["verify", "a.sql", "b.sql", "--db", &database.url()], options].concat());
        let output = command.env("PGTZ", zone).env("PGDATESTYLE", "ISO, DMY").output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for options in [["--role", database.name()], ["--fork", "copy"], ["--fork-db", &clone.url()]] {
        let (status, said) = verify("Asia/Tokyo", &options);
        assert_eq!(status, Some(0), "{said}");
    }
    assert_eq!(verify("UTC", &[]).0, Some(3));
    let (status, said) = verify("Mars/Olympus", &[]);
    assert!(status == Some(2) && said.contains("PGTZ"), "{said}");
}

fn tiger_command(shell: &Shell, tiger: &FakeTiger, arguments: &[&str]) -> Command {
    let mut command = shell.command(arguments);
    command.envs(tiger.environment()).env("DATABASE_URL", tiger.url());
    command
}

fn on_tiger(shell: &Shell, tiger: &FakeTiger, arguments: &[&str]) -> Output {
    let output = Output::of(tiger_command(shell, tiger, arguments));
    for secret in [SECRET_KEY, "password-of", "source-password"] {
        assert!(!output.stdout.contains(secret) && !output.stderr.contains(secret));
    }
    output
}

#[test]
fn trials_are_spread_over_tiger_forks_and_a_killed_run_s_is_cleaned() {
    let (tiger, shell) = (FakeTiger::start(RIDES), Shell::new());
    shell.write("q.sql", "SELECT id FROM ride WHERE dock = 7");
    let arguments =
        ["optimize", "q.sql", "--kinds", "index", "--fork", "tiger", "--max-forks", "2", "--json"];
    let result = on_tiger(&shell, &tiger, &arguments).expect(0).json();
    assert_eq!(result["fork"]["method"], "tiger");
    assert!(result["winner"]["setup"][0].as_str().unwrap().contains("ride (dock"));
    assert_eq!((tiger.requests("fork"), tiger.forks()), (2, vec![]));
    assert_eq!(tiger.psql("SELECT count(*) FROM pg_indexes WHERE tablename = 'ride'"), "0");

    drop(Run::start(&shell, tiger_command(&shell, &tiger, &[&ENDLESS[..], &["--fork", "tiger"]].concat())));
    let left = tiger.forks();
    let cleaned = forks(on_tiger(&shell, &tiger, &["forks", "clean", "--json"]), "tiger");
    assert_eq!((cleaned, tiger.forks()), (vec![(left[0].clone(), "abandoned".to_owned())], vec![]));
}

#[test]
fn validate_pitr_passes_only_a_provider_that_forks_the_very_moment() {
    let (tiger, shell) = (FakeTiger::start(""), Shell::new());
    let validate = |status| {
        let result = on_tiger(&shell, &tiger, &["validate-pitr", "--json"]).expect(status).json();
        assert_eq!(tiger.psql("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'afs%'"), "0");
        result
    };
    let passed = validate(0);
    assert_eq!(
        (&passed["rollback_ok"], &passed["cleanup_ok"], &passed["error"]),
        (&true.into(), &true.into(), &"".into())
    );
    assert_eq!(
        passed["fork_create_under_10s"],
        passed["fork_create_duration_ms"].as_u64().unwrap() <= 10_000
    );
    assert!(passed["pitr_timestamp"].as_str().unwrap().ends_with('Z'));

    for (fate, cause) in [
        (Fate::IgnoresTime, "did not go back in time"),
        (Fate::Stale, "lacks a table that was made before it"),
        (Fate::Fails, "its status is FAILED"),
    ] {
        tiger.set_fate(fate);
        let failed = validate(1);
        assert!(failed["error"].as_str().unwrap().contains(cause), "{failed}");
        assert_eq!(
            (&failed["rollback_ok"], &failed["cleanup_ok"], tiger.forks()),
            (&false.into(), &true.into(), vec![])
        );
    }
    tiger.spoil("delete", Fault::Status(403), 1);
    assert_eq!((&validate(1)["cleanup_ok"], tiger.forks().len()), (&false.into(), 1));

    let local = on_tiger(&shell, &tiger, &["validate-pitr", "--fork", "copy"]).expect(1);
    assert!(local.stdout.contains("not tried") && local.stderr.contains("use --fork tiger"));
    let mut keyless = tiger_command(&shell, &tiger, &["validate-pitr"]);
    assert_eq!(keyless.env_remove("TIGER_SECRET_KEY").output().unwrap().status.code(), Some(2));
}
