//! Statements as drivers, psql and logs spell them.

use afs_duckdb::testing::TestFile;
use afs_postgres::testing::TestDatabase;
use serde_json::{Value, json};

use crate::shell::Shell;

const NOTICES: &str = "
    CREATE TYPE tone AS ENUM ('calm');
    CREATE TABLE notice AS SELECT n AS id, n % 9 AS reader, 1 AS s, '{\"k\": 1}'::jsonb AS meta, ARRAY[n] AS tags,
        'calm'::tone FROM generate_series(1, 50) n;
    ANALYZE";
const FROM: &str = "SELECT id FROM notice WHERE";

fn estimate(url: &str, text: &str) -> Value {
    let shell = Shell::new();
    shell.write("q.sql", text);
    shell
        .run(&["optimize", "q.sql", "--db", url, "--estimate-only", "--kinds", "none", "--json"])
        .expect(0)
        .json()
}

#[test]
fn the_server_settles_what_is_a_placeholder() {
    let database = TestDatabase::new(NOTICES);
    for (typed, read) in [
        ("meta ? 'k' AND meta @? '$.k' AND reader=?", "meta ? 'k' AND meta @? '$.k' AND reader=$1"),
        ("id %s = 0 AND reader IN %(r)s AND id > %(r)s", "id %s = 0 AND reader IN ($1) AND id > $1"),
        ("tags[:s] <> ARRAY[:id + 0] AND reader = :r", "tags[:s] <> ARRAY[$1 + 0] AND reader = $2"),
        ("id = @id AND reader = @p1", "id = $1 AND reader = $2"),
        ("id > @s AND tags[:s] <> '{}'", "id > @s AND tags[:s] <> '{}'"),
    ] {
        let result = estimate(&database.url(), &format!("{FROM} {typed}"));
        assert_eq!(result["statement"]["sql"], format!("{FROM} {read}"));
        assert_eq!(result["warnings"].to_string().contains("was taken as an operator"), typed.contains("@s"));
    }
    let file = TestFile::new("CREATE TABLE notice AS SELECT range AS id FROM range(9)");
    let result = estimate(file.path().to_str().unwrap(), &format!("{FROM} id = ?"));
    assert_eq!(result["statement"]["sql"], format!("{FROM} id = $1"));
}

#[test]
fn pasted_values_are_used() {
    let database = TestDatabase::new(NOTICES);
    let prefix = "2025-06-01 10:00:00 UTC [7] gone@shop";
    for (text, read) in [
        (format!("PREPARE p(int) AS {FROM} reader = $1; EXECUTE p(88)"), "$1"),
        (format!("PREPARE p(numeric) AS {FROM} reader = $1; EXECUTE p(88)"), "CAST($1 AS numeric)"),
        (format!("Notice Load (9.3ms)  {FROM} reader = $1  [[\"reader\", 88]]"), "$1"),
        (
            [88, 89]
                .map(|id| format!("Notice Load (9.3ms)  {FROM} reader = $1  [[\"reader\", {id}]]\n"))
                .concat(),
            "$1",
        ),
        (
            format!(
                "{prefix} LOG:  execute a: {FROM}\n\treader = $1\n{prefix} DETAIL:  Parameters: $1 = '88'"
            ),
            "$1",
        ),
        (
            format!(
                "{prefix} LOG: duration: 1 ms bind a: {FROM} reader = $1\n{prefix} DETAIL: parameters: $1 = '88'"
            ),
            "$1",
        ),
    ] {
        let statement = &estimate(&database.url(), &text)["statement"];
        assert_eq!(statement["sql"].as_str().unwrap().replace('\n', " "), format!("{FROM} reader = {read}"));
        assert_eq!(statement["params"], json!(["88"]), "{text}");
    }
    let result = estimate(&database.url(), &format!("{FROM} tone = $1 -- binds: [Calm]"));
    assert_eq!(result["statement"]["params"], json!(["calm"]));
    assert!(result["warnings"].to_string().contains("refused a value"));
}

#[test]
fn verify_and_tune_take_them_too() {
    let (database, shell) = (TestDatabase::new(NOTICES), Shell::new());
    let url = database.url();
    shell.write("a.sql", &format!("{FROM} id > :least AND reader = :reader"));
    shell.write("b.sql", &format!("{FROM} reader = :reader AND id > :least"));
    let result = shell
        .run(&["verify", "a.sql", "b.sql", "--db", &url, "--databases", "30", "--json"])
        .expect(0)
        .json();
    assert_eq!(result["rewrite"]["sql"], format!("{FROM} reader = $2 AND id > $1"));

    shell.write(
        "c.sql",
        &format!("\\set n 3\n{FROM} s = :n; PREPARE p AS {FROM} id = $1; EXECUTE p(4); EXECUTE p(5)"),
    );
    shell.write("d.sql", &format!("[7] LOG:  statement: {FROM} id < 6"));
    let result = shell
        .run(&["tune", "a.sql", "c.sql", "d.sql", "--db", &url, "--kinds", "none", "--json"])
        .expect(0)
        .json();
    let statements = result["statements"].as_array().unwrap();
    let mut read = Vec::from_iter(
        statements.iter().map(|it| it["statement"]["sql"].as_str().unwrap().replace(FROM, "")),
    );
    read.sort();
    assert_eq!(read, [" id < 6", " id = $1", " id > $1 AND reader = $2", " s = 3"]);
    assert!(statements.iter().all(|it| it["status"] != "skipped"), "{result}");

    shell.write("quiet.log", "[7] LOG:  checkpoint starting: time\n[8] LOG:  statement: BEGIN\n");
    let complaint = shell.run(&["tune", "quiet.log", "--db", &url]).expect(2).stderr;
    assert!(complaint.contains("holds no statement; 1 left out (a utility statement)"), "{complaint}");
}
