//! DuckDB files on the command line, and replays.

use std::fs;

use afs_duckdb::testing::TestFile;
use serde_json::json;

use crate::shell::Shell;

const SALES: &str = "CREATE TABLE sale AS SELECT range AS id, range % 5 AS kiosk FROM range(100)";

fn shell() -> Shell {
    let shell = Shell::new();
    shell.write("all.sql", "SELECT count(*) AS n FROM sale");
    shell.write("some.sql", "SELECT count(kiosk) AS n FROM sale");
    shell
}

/// The file with another storage version. The main header starts with a checksum of its other 4,088 bytes.
fn from_the_future(mut file: Vec<u8>) -> Vec<u8> {
    file[12..20].copy_from_slice(&500_u64.to_le_bytes());
    let words = file[8..4096].chunks(8).map(|word| u64::from_le_bytes(word.try_into().unwrap()));
    let checksum = words.fold(5381, |sum, word| sum ^ word.wrapping_mul(0xbf58_476d_1ce4_e5b9));
    file[..8].copy_from_slice(&checksum.to_le_bytes());
    file
}

#[test]
fn a_file_that_cannot_be_used_is_named_and_untouched() {
    let (shell, whole) = (shell(), fs::read(TestFile::new(SALES).path()).unwrap());
    for (contents, cause) in [
        (b"id,kiosk\n1,2\n3,4\n".to_vec(), "bad.duckdb is not a DuckDB database"),
        (Vec::new(), "bad.duckdb is not a DuckDB database"),
        (whole[..5000].to_vec(), "could not open"),
        (from_the_future(whole), "if a newer DuckDB wrote it"),
    ] {
        let path = shell.folder().join("bad.duckdb");
        fs::write(&path, &contents).unwrap();
        let stderr = shell.run(&["optimize", "all.sql", "--db", "bad.duckdb"]).expect(2).stderr;
        assert!(stderr.contains(cause), "{stderr}");
        assert!(fs::read(path).unwrap() == contents);
    }
    let stderr = shell.run(&["optimize", "all.sql", "--db", "none.duckdb"]).expect(2).stderr;
    assert!(stderr.contains("there is no file"), "{stderr}");
    assert_eq!(fs::read_dir(shell.folder()).unwrap().count(), 3);
}

#[test]
fn a_file_that_another_process_writes_says_who_has_it() {
    let file = TestFile::new(SALES);
    let _held = file.hold();
    let stderr = shell().run(&["verify", "all.sql", "some.sql", "--db", &file.db()]).expect(1).stderr;
    assert!(stderr.contains("is open for writing in another process"), "{stderr}");
    assert!(stderr.contains(&format!("PID {}", std::process::id())), "{stderr}");
}

#[test]
fn a_missing_library_says_how_to_get_it() {
    let (shell, file) = (shell(), TestFile::new(SALES));
    let mut command = shell.command(&["optimize", "all.sql", "--db", &file.db()]);
    let output = command.env("AFS_DUCKDB_LIBRARY", shell.folder().join("libduckdb.so")).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("pip install 'agentic-fork-squad[duckdb]'"));
}

#[test]
fn what_needs_postgres_says_so() {
    let (shell, file) = (shell(), TestFile::new(SALES));
    let run =
        |arguments: &str| shell.run(&arguments.split(' ').chain(["--db", &file.db()]).collect::<Vec<_>>());
    let mut result = run("optimize all.sql --kinds none --json").expect(0).json();
    result["winner"] = json!({ "kind": "settings", "settings": { "threads": "1" } });
    shell.write("result.json", &result.to_string());
    for command in [
        "tune all.sql --kinds index",
        "recommend",
        "apply result.json --yes",
        "rollback result.json --yes",
        "validate-pitr",
    ] {
        let stderr = run(command).expect(2).stderr;
        assert!(stderr.contains("works only on PostgreSQL"), "{command}: {stderr}");
    }
    assert!(run("optimize all.sql --fork template").expect(2).stderr.contains("only by copying"));
    assert!(run("optimize all.sql --role app").expect(2).stderr.contains("DuckDB has no roles"));
    assert_eq!(run("forks list").expect(0).stdout, "No forks.\n");
    assert!(run("verify all.sql some.sql").expect(3).stdout.contains("INSERT INTO main.sale"));
}

#[test]
fn imported_pairs_are_replayed_and_held_against_their_labels() {
    let (shell, file) = (shell(), TestFile::new(SALES));
    let pair = json!({
        "engine": "duckdb", "benchmark": "shop", "query_id": "q1", "worker_id": 2, "source": "swarm:night",
        "original_sql": shell.read("all.sql"), "optimized_sql": shell.read("some.sql"),
        "claimed_speedup": 2.5, "claimed_valid": true, "origin_status": "pass", "error": null,
    });
    shell.write("pairs.jsonl", &pair.to_string());
    shell.run(&["blackboard", "import", "pairs.jsonl"]).expect(0);
    let text = shell.run(&["blackboard", "replay", "--db", &file.db(), "--run", "night"]).expect(0).stdout;
    assert!(text.contains("0 of 1 recorded gains held") && text.contains("on generated rows"), "{text}");

    // Importing again does not bring the old label back.
    assert_eq!(shell.run(&["blackboard", "import", "pairs.jsonl", "--json"]).json()["imported"], 0);
    let again =
        shell.run(&["blackboard", "replay", "--db", &file.db(), "--resume", "--json"]).expect(0).json();
    assert_eq!(again["summary"]["resumed"], 1);
    assert_eq!(again["summary"]["statuses"], json!({ "WIN": { "FAIL": 1 } }));
    let stderr =
        shell.run(&["blackboard", "replay", "--db", &file.db(), "--engine", "postgres"]).expect(2).stderr;
    assert!(stderr.contains("the database is duckdb"), "{stderr}");
}

/// DuckDB hears no interrupt while it plans, and its time to plan this doubles with each level.
#[test]
fn a_statement_that_is_planned_for_ever_does_not_hang_the_run() {
    let (shell, file) = (shell(), TestFile::new(SALES));
    let nest = |inner: String, n| format!("SELECT id FROM ({inner}) GROUP BY id HAVING count(*) < {n}");
    shell.write("deep.sql", &(2..40).fold("SELECT id FROM sale".to_owned(), nest));
    let output = shell.run(&["optimize", "deep.sql", "--db", &file.db(), "--statement-timeout", "100ms"]);
    assert!(output.expect(1).stderr.contains("time limit"));
}
