//! Rows' values stay off the blackboard and out of reports and MCP answers, and `.afs` stays its owner's.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use afs_duckdb::testing::TestFile;
use afs_postgres::testing::TestDatabase;
use serde_json::{Value, json};

use crate::shell::Shell;

/// Every value that must stay behind holds `zq` or `7351`, or is this sentence of plain words.
const PLAIN_WORDS: &str = "access denied for new users";
const SETUP: &str = "
    CREATE TABLE attr (id int PRIMARY KEY, kind text NOT NULL, value text NOT NULL, doc jsonb);
    INSERT INTO attr SELECT n, CASE WHEN n % 2 = 0 THEN 'age' ELSE 'mail' END,
        CASE WHEN n % 2 = 0 THEN (n % 900)::text ELSE 'zq' || n END, jsonb_build_object('zq' || n, 1)
    FROM generate_series(1, 20000) n;
    CREATE TABLE note AS SELECT 'access denied for new users' AS plain, 'zqword' AS word, 73519 AS number;
    CREATE FUNCTION shout(code text, said text) RETURNS int LANGUAGE plpgsql
        AS $$BEGIN RAISE USING ERRCODE = code, MESSAGE = said, DETAIL = said, HINT = said; END$$;
    ANALYZE;";
const BY_AGE: &str = "SELECT id FROM attr WHERE kind = 'age' AND value::int = 42";

#[track_caller]
fn assert_discreet(text: &str) {
    assert!(["zq", "73519", PLAIN_WORDS].iter().all(|mark| !text.contains(mark)), "{text}");
}

fn blackboard(shell: &Shell) -> String {
    let files = fs::read_dir(shell.folder().join(".afs/blackboard")).unwrap();
    files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

fn exports(shell: &Shell) -> [String; 2] {
    ["shared.csv", "shared.jsonl"].map(|name| {
        shell.run(&["blackboard", "export", name]).expect(0);
        shell.read(name)
    })
}

/// The results of these calls of tools, as text.
fn mcp(shell: &Shell, db: &str, calls: &[(&str, Value)]) -> Vec<String> {
    let mut server =
        shell.command(&["mcp", "--db", db]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()));
    let mut lines = output.lines();
    let mut ask = |method: &str, params: Value| {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            .unwrap();
        let answer = lines.next().unwrap().unwrap();
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).unwrap();
        answer
    };
    let client = json!({"name": "test", "version": "1"});
    ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}));
    let call =
        |(name, arguments): &(&str, Value)| ask("tools/call", json!({"name": name, "arguments": arguments}));
    let answers = calls.iter().map(call).collect();
    drop(input);
    server.wait().unwrap();
    answers
}

#[test]
fn a_failure_leaves_its_code_and_no_value_on_the_blackboard_and_in_mcp_answers() {
    let (shell, database) = (Shell::new(), TestDatabase::new(SETUP));
    let raising = |code: &str, said: &str| format!("SELECT shout('{code}', {said}) AS id FROM note");
    let ideas = json!([
        {"setup": ["CREATE INDEX ON attr ((value::int))"]},
        {"query": raising("42703", "format('Spalte »%s« existiert nicht', word)")},
        {"query": raising("0A000", "plain")},
        {"query": raising("42501", "number || ' rows'")},
        {"query": "SELECT mistyped AS id FROM attr"},
    ]);
    let answers = mcp(
        &shell,
        &database.url(),
        &[
            ("optimize", json!({"sql": BY_AGE, "kinds": "none", "proposals": ideas})),
            ("optimize", json!({"sql": raising("08006", "word")})),
            ("verify", json!({"original": raising("42000", "plain"), "rewrite": "SELECT 1 AS id"})),
            (
                "optimize",
                json!({"sql": "SELECT id FROM attr WHERE doc ? $1", "kinds": "none", "proposals": [ideas[4]]}),
            ),
        ],
    );
    answers.iter().for_each(|answer| assert_discreet(answer));
    assert!(
        answers[0].contains("22P02") && answers[0].contains(r#"mistyped\" does not exist"#),
        "{answers:?}"
    );

    shell.run(&["blackboard", "replay", "--db", &database.url()]).expect(0);
    for text in exports(&shell).into_iter().chain([blackboard(&shell)]) {
        assert_discreet(&text);
        assert!(
            ["22P02", "42703", "0A000", "42501", "replayed"].iter().all(|it| text.contains(it)),
            "{text}"
        );
    }
}

#[test]
fn duckdbs_messages_leave_no_value_either() {
    let shell = Shell::new();
    let file =
        TestFile::new("CREATE TABLE attr AS SELECT range AS id, 'zq' || range AS value FROM range(99)");
    let ideas = ["value::bigint", "error(value)::bigint", "mistyped"];
    let ideas = ideas.map(|idea| json!({"query": format!("SELECT {idea} AS id FROM attr")}));
    let call = json!({"sql": "SELECT id FROM attr", "kinds": "none", "proposals": ideas});
    for text in [mcp(&shell, &file.db(), &[("optimize", call)]).concat(), blackboard(&shell)] {
        assert_discreet(&text);
        assert!(text.contains("22000") && text.contains("Referenced column"), "{text}");
    }
}

#[test]
fn what_the_first_release_recorded_is_masked_as_it_leaves_and_its_folder_is_closed() {
    let shell = Shell::new();
    let entry = |id: &str, status: &str, trial: Value, error: Value| {
        let base = json!({"engine": "postgresql", "benchmark": "shop", "original_sql": BY_AGE});
        let outcome = json!({"status": status, "validation": {"trial": trial}, "error": error});
        let principle = json!({"what": trial["setup"][0], "why": trial["setup"][0]});
        format!("{}\n", json!({"id": id, "base": base, "principle": principle, "outcome": outcome}))
    };
    let failed = json!({"category": "failed", "message": "its setup failed: ungültige Eingabesyntax: »zq1«"});
    let lines = [
        entry("q1", "ERROR", json!({}), failed),
        entry(
            "q2",
            "NEUTRAL",
            json!({"verdict_reason": "no rows could be generated for t: zq2"}),
            Value::Null,
        ),
        entry("q3", "WIN", json!({"setup": ["CREATE INDEX ON attr (id) WHERE value = 'zq3'"]}), Value::Null),
    ];
    let state = shell.folder().join(".afs");
    fs::create_dir_all(state.join("blackboard")).unwrap();
    shell.write(".afs/blackboard/postgresql_shop.jsonl", &lines.concat());
    for path in ["", "blackboard", "blackboard/postgresql_shop.jsonl"] {
        fs::set_permissions(state.join(path), Permissions::from_mode(0o755)).unwrap();
    }

    let found = mcp(&shell, "unused.duckdb", &[("search_blackboard", json!({}))]);
    for text in exports(&shell).into_iter().chain(found) {
        assert_discreet(&text);
        assert!(text.contains("q3"), "{text}");
    }
    assert_eq!(blackboard(&shell), lines.concat());
    shell.run(&["blackboard", "profile", "postgresql"]).expect(0);
    assert_private(&state);

    let other = Shell::new();
    other.run(&["blackboard", "import", shell.folder().join("shared.jsonl").to_str().unwrap()]).expect(0);
    assert_private(&other.folder().join(".afs"));
}

fn assert_private(path: &Path) {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    path.read_dir().into_iter().flatten().for_each(|item| assert_private(&item.unwrap().path()));
}

/// The report of a pair that differs.
fn report(db: &str, original: &str, rewrite: &str) -> String {
    let shell = Shell::new();
    shell.write("a.sql", original);
    shell.write("b.sql", rewrite);
    shell.write(
        "result.json",
        &shell.run(&["verify", "a.sql", "b.sql", "--db", db, "--json"]).expect(3).stdout,
    );
    assert!(shell.read("result.json").contains("73519"), "{original} does not reach the value");
    shell.run(&["report", "result.json", "-o", "report.md"]).expect(0);
    assert_private(&shell.folder().join(".afs"));
    shell.read("report.md")
}

#[test]
fn a_report_shows_nothing_that_a_view_or_a_function_looked_up() {
    let database = TestDatabase::new(
        "CREATE TABLE t (id int PRIMARY KEY);
         CREATE SEQUENCE counter START 73519;
         CREATE TABLE setting AS SELECT 73519 AS number;
         CREATE VIEW starts AS SELECT seqstart AS n FROM pg_sequence;
         CREATE VIEW outer_starts AS TABLE starts;
         CREATE MATERIALIZED VIEW kept AS TABLE starts;
         CREATE VIEW standard AS SELECT start_value AS n FROM information_schema.sequences;
         CREATE VIEW drawn AS SELECT last_value AS n FROM counter;
         CREATE FUNCTION start() RETURNS TABLE (n bigint) LANGUAGE plpgsql STABLE
             AS 'BEGIN RETURN QUERY SELECT seqstart FROM pg_sequence; END';
         CREATE FUNCTION chosen() RETURNS int LANGUAGE sql STABLE AS 'SELECT number FROM setting';",
    );
    for source in ["outer_starts", "kept", "standard", "drawn", "start()"] {
        let original = format!("SELECT n FROM t, {source}");
        assert_discreet(&report(&database.url(), &original, &format!("{original} WHERE id IS NULL")));
    }
    // Rows are generated around what the function gave while its table was full.
    let original = "SELECT id FROM t WHERE id = chosen() OR id::text LIKE '___19'";
    assert_discreet(&report(&database.url(), original, "SELECT id FROM t WHERE id = chosen()"));

    // What is worked out from generated rows alone is still shown.
    assert!(
        report(&database.url(), "SELECT 73000 + count(*) + 519 AS n FROM t", "SELECT 0::bigint AS n")
            .contains("73519")
    );

    let file = TestFile::new(
        "CREATE TABLE t (id int); CREATE SEQUENCE counter START 73519;
         CREATE VIEW starts AS SELECT start_value AS n FROM duckdb_sequences()",
    );
    assert_discreet(&report(&file.db(), "SELECT n FROM t, starts", "SELECT n FROM t, starts WHERE false"));
}

#[test]
fn openais_own_key_goes_to_another_server_only_when_that_is_named_as_openai() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let input = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/recommend.json");
    for (model, key, is_sent) in
        [("m", "sk-proj-made-up", false), ("openai::m", "sk-proj-made-up", true), ("m", "sk-made-up", true)]
    {
        let shell = Shell::new();
        let mut command =
            shell.command(&["recommend", input, "--json", "--model", model, "--model-url", &url]);
        let run = command.env("OPENAI_API_KEY", key).stdout(Stdio::piped()).spawn().unwrap();
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let headers: String = lines.take_while(|line| !line.is_empty()).collect();
        stream.write_all(b"HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n").unwrap();
        let result = String::from_utf8(run.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(
            (headers.contains(key), result.contains("write openai::m")),
            (is_sent, !is_sent),
            "{model}"
        );
    }
}
