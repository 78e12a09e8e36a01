//! Tests of the shapes in which logs and exports reach AFS. Each starts from what a real server or psql wrote.

use std::io::Write;

use serde_json::json;

use super::tests::read;
use super::*;
use crate::testing::{self, TestDatabase};

const DELETE: &str = "DELETE FROM ride -- it's late\nWHERE id < 0\n  AND note = 'ERROR:  x'";
const BOUND: &str = "SELECT note\nFROM ride\nWHERE id = $1";

/// Each statement as its text, values and calls.
fn summary(capture: &Capture) -> Vec<(String, Vec<Option<String>>, u64)> {
    let line =
        |entry: &Entry| (entry.samples[0].sql.clone(), entry.samples[0].params.clone(), entry.calls as u64);
    let mut all = Vec::from_iter(capture.entries.iter().map(line));
    all.sort();
    all
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Runs each script in a session of its own, and gives the log of each as stderr, csvlog and jsonlog.
fn logs(setup: &str, scripts: &[String]) -> Vec<[String; 3]> {
    let options = testing::server_options()
        .programs(testing::newest_programs())
        .setting("logging_collector", "on")
        .setting("log_destination", "stderr,csvlog,jsonlog")
        .setting("log_filename", "server.log")
        .setting("log_line_prefix", "%m [%p] %q%u@%d ");
    let server = testing::start(options);
    let database = TestDatabase::on(&server, &format!("CREATE TABLE ride (id int, note text); {setup}"));
    let mut starts = [0; 3];
    let run = |script: &String| {
        database.psql(script);
        database.psql("DO $$ BEGIN RAISE LOG 'the' USING DETAIL = 'last' || 'line'; END $$");
        std::array::from_fn(|at| {
            let path = server.data_folder().join("log").join(["server.log", "server.csv", "server.json"][at]);
            let text = || std::fs::read_to_string(&path).unwrap_or_default().split_off(starts[at]);
            testing::wait_until(|| text().contains("lastline"));
            let text = text();
            starts[at] += text.len();
            text
        })
    };
    scripts.iter().map(run).collect()
}

/// The server's own way: a chunk for each line, cut at a space before 900 bytes.
fn syslog(entries: &[String], prefix: impl Fn(usize, usize) -> String) -> Vec<String> {
    let (mut chunks, mut message, mut number) = (Vec::new(), 0, 0);
    for entry in entries {
        (message, number) = if entry.contains("DETAIL:") { (message, number) } else { (message + 1, 0) };
        for mut line in entry.lines() {
            while !line.is_empty() {
                let end = if line.len() > 900 { line[..=900].rfind(' ').unwrap() } else { line.len() };
                number += 1;
                chunks.push(format!("{}{}\n", prefix(message, number), &line[..end]));
                line = &line[end..];
            }
        }
    }
    chunks
}

#[test]
fn a_log_is_read_alike_whatever_carried_it() {
    let long = format!("SELECT 1 FROM ride WHERE note = '{}' AND id = 1", "a word ".repeat(300));
    let script =
        format!("SET log_min_duration_statement = 0; {DELETE}; {BOUND} \\bind 7 \\g\n{long}; {DELETE};");
    let [log, _, jsonlog] = logs("", &[script]).remove(0);
    let expected = [(DELETE.into(), vec![], 2), (long, vec![], 1), (BOUND.into(), vec![Some("7".into())], 1)];
    let entries = Vec::from_iter(log.replace("\n\t", "\0").lines().map(|entry| entry.replace('\0', "\n\t")));
    let each_line = |text: &str, make: &dyn Fn(usize, &str) -> String| {
        String::from_iter(text.lines().enumerate().map(|(at, line)| make(at, line) + "\n"))
    };
    let time = |at: usize| format!("2025-06-01T10:00:{:02}.{}Z", at / 10, at % 10);
    let cloud_sql = |(at, entry): (usize, &String)| json!({"textPayload": entry.replace("\n\t", "\n"), "timestamp": time(at)});
    let quoted = |(at, entry): (usize, &String)| format!("{at},\"{}\"\n", entry.replace('"', "\"\""));
    let heroku = |message, chunk| format!("{} app[postgres.77]: [TEAL] [{message}-{chunk}] ", time(chunk));
    let rsyslog = |message, chunk| format!("Jun  1 10:00:00 db1 postgres[77]: [{message}-{chunk}] ");
    let mut late = syslog(&entries, heroku);
    let first = late.iter().position(|line| line.contains("WHERE id < 0")).unwrap();
    late.swap(first, first + 1);
    let shapes: Vec<(&str, String)> = vec![
        ("plain", log.clone()),
        ("no tabs", log.replace("\n\t", "\n")),
        ("heroku", late.concat()),
        ("rsyslog", syslog(&entries, rsyslog).concat().replace('\t', "#011")),
        ("unsplit syslog", each_line(&log.replace("\n\t", "#012#011"), &|at, line| rsyslog(at, 1) + line)),
        ("journalctl", each_line(&log, &|at, line| format!("Jun 01 10:00:{at:02} db1 postgres[1]: {}", line.replace('\t', "        ")))),
        ("compose", each_line(&log, &|_, line| format!("db-1   | {line}\nweb-1  | GET /\nweb-1  | \tat main"))),
        ("compose jsonlog", each_line(&jsonlog, &|_, line| format!("db-1  | {line}"))),
        ("kubectl", each_line(&log, &|at, line| format!("[pod/db-0/postgres] {} {line}", time(at)))),
        ("cri", each_line(&log, &|at, line| format!("{0} stderr P {1}\n{0} stderr F {2}", time(at), &line[..line.len() - 2], &line[line.len() - 2..]))),
        ("docker", each_line(&log, &|at, line| json!({"log": format!("{line}\n"), "time": time(at)}).to_string())),
        ("cloud sql", format!("{:#}", json!(Vec::from_iter(entries.iter().enumerate().map(cloud_sql).rev())))),
        ("aws", json!({"events": Vec::from_iter(entries.iter().map(|it| json!({"message": it, "timestamp": 1})))}).to_string()),
        ("cloudwatch", "@timestamp,@message\n".to_owned() + &String::from_iter(entries.iter().enumerate().map(quoted).rev())),
        ("cloudnativepg", each_line(&jsonlog, &|_, line| format!(r#"{{"msg":"record","record":{line}}}"#))),
    ];
    for (name, text) in shapes {
        assert_eq!(summary(&read(name, &text).unwrap()), expected, "{name}: {text}");
    }
    let utf16 = Vec::from_iter(format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes));
    let (start, end) = log.as_bytes().split_at(log.len() / 2);
    for bytes in [[gzip(start), gzip(end)].concat(), gzip(&utf16), utf16] {
        assert_eq!(summary(&read("server.log.gz", bytes).unwrap()), expected);
    }

    late.remove(first + 1);
    for (text, cause) in [
        (late.concat(), "the chunk before it is missing"),
        (each_line(&log, &|at, line| format!("id{at}: {line}")), "has another prefix"),
        (format!("---\ntextPayload: '{}'", entries[0]), "YAML"),
    ] {
        let error = read("server.log", &text).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    let whole = gzip(log.as_bytes());
    assert!(read("cut.log.gz", &whole[..whole.len() - 20]).is_err());
}

#[test]
fn auto_explain_counts_each_call_once() {
    let function = "CREATE FUNCTION f() RETURNS bigint LANGUAGE plpgsql AS \
        $$ BEGIN RETURN (SELECT count(*) AS inside FROM ride); END $$";
    let (update, twice) = ("UPDATE ride SET note = $1", "SELECT 1 AS a \\; SELECT 2 AS b");
    let script = |settings: &str| {
        format!(
            "LOAD 'auto_explain'; SET auto_explain.log_nested_statements = on; {settings};
             SET auto_explain.log_min_duration = 0; {DELETE}; {DELETE}; SELECT f(); {twice};
             BEGIN; {BOUND} \\bind 7 \\g\n{BOUND} \\bind 7 \\g\n{update} \\bind 'a''b' \\g\nCOMMIT;
             PREPARE p AS SELECT $1::int; EXECUTE p(3);"
        )
    };
    let settings = [
        "",
        "SET auto_explain.log_format = json; SET log_min_duration_statement = 0",
        "SET auto_explain.log_format = yaml",
        "SET auto_explain.log_analyze = on; SET log_statement = 'all'",
        "SET log_statement = 'all'; SET log_duration = on",
    ];
    let one = |value: &str| vec![Some(value.to_owned())];
    let expected = [
        (DELETE, vec![], 2),
        ("SELECT $1::int", one("3"), 1),
        ("SELECT 1 AS a", vec![], 1),
        ("SELECT 2 AS b", vec![], 1),
        ("SELECT f()", vec![], 1),
        (BOUND, one("7"), 2),
        (update, one("a'b"), 1),
    ]
    .map(|(sql, values, calls)| (sql.to_owned(), values, calls));
    for log in logs(function, &settings.map(script)).iter().flatten() {
        let capture = read("server.log", log).unwrap();
        assert_eq!(summary(&capture), expected, "{log}");
        assert!(capture.entries.iter().all(|entry| entry.total_ms.is_some()), "{log}");
    }
}

#[test]
fn a_prefix_gives_the_role_and_the_database() {
    for prefix in [
        "[7] ann@corp.example@shop ",
        "[7]: [1-1] db=shop,user=ann@corp.example ",
        "10:00:00 UTC:10.0.0.1(5):ann@corp.example@shop:[7]:",
        r#"app[postgres.7]: [TEAL] [2-1] pid="7" database="shop" user="ann@corp.example" "#,
    ] {
        let other = prefix.replace("shop", "crm");
        let capture =
            read("s.log", format!("{prefix}LOG:  statement: TABLE a\n{other}LOG:  statement: TABLE b"))
                .unwrap();
        let roles = Vec::from_iter(capture.entries.iter().map(|entry| entry.application.role.as_deref()));
        assert_eq!(roles, [Some("ann@corp.example")], "{prefix}");
    }
}

#[test]
fn the_chunks_of_two_clients_stay_apart() {
    let log = "h postgres[7]: [2-1] LOG:  execute a: DELETE FROM t\nh postgres[8]: [2-1] LOG:  execute a: DELETE FROM u\n\
        h postgres[7]: [2-2] #011WHERE a = $1\nh postgres[8]: [2-2] #011WHERE b = $1\n\
        h postgres[7]: [2-3] DETAIL:  parameters: $1 = '#011'\nh postgres[8]: [2-3] DETAIL:  parameters: $1 = NULL";
    let expected = [
        ("DELETE FROM t\nWHERE a = $1".to_owned(), vec![Some("#011".to_owned())], 1),
        ("DELETE FROM u\nWHERE b = $1".to_owned(), vec![None], 1),
    ];
    assert_eq!(summary(&read("syslog", log).unwrap()), expected);
}

#[test]
fn what_gzip_holds_meets_the_limits() {
    let filler = gzip(&[b'a'; 1 << 20]).repeat(70);
    for (name, start, cause) in
        [("a.sql.gz", "SELECT '", "limit of 8 MB"), ("a.csv.gz", "timestamp,message\n1,\"", "limit of 32 MB")]
    {
        let error = read(name, [gzip(start.as_bytes()), filler.clone()].concat()).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn an_export_is_read_alike_however_psql_printed_it() {
    let sql =
        "SELECT 'é日本' || \"a\", b | 4, '\\d' +\n  c\n\nFROM t WHERE a_long_name = $1 AND another.name = $2";
    let database = TestDatabase::new(&format!(
        "CREATE TABLE s AS SELECT $q${sql}$q$ AS query, 1200 AS calls, 9958.4 AS total_exec_time, 'app' AS rolname
         UNION ALL SELECT 'TABLE u', 3, 1.5, NULL"
    ));
    for columns in ["*", "calls, total_exec_time, rolname, query", "rolname, calls, query, total_exec_time"] {
        let printed = [
            "format aligned",
            "format aligned \\pset border 2",
            "format aligned \\pset linestyle unicode \\pset border 2",
            "format wrapped \\pset columns 60",
            "format aligned \\x",
            "format aligned \\x \\pset linestyle unicode \\pset border 2",
            "format unaligned",
            "format csv",
        ]
        .map(|format| format!("\\t off \\pset {format}\nSELECT {columns} FROM s"));
        for script in
            printed.into_iter().chain([format!("COPY (SELECT {columns} FROM s) TO STDOUT (HEADER)")])
        {
            let text =
                format!("shop=# select rolname, query, calls, rows from s;\n{}\n", database.psql(&script));
            let capture = read("out.txt", &text).unwrap_or_else(|error| panic!("{error}\n{text}"));
            assert_eq!(
                summary(&capture),
                [(sql.into(), vec![], 1200), ("TABLE u".into(), vec![], 3)],
                "{text}"
            );
            let roles = Vec::from_iter(capture.entries.iter().map(|entry| entry.application.role.as_deref()));
            assert_eq!(
                (capture.entries[0].total_ms, roles),
                (Some(9958.4), vec![Some("app"), None]),
                "{text}"
            );
        }
    }
    let error = read("s.tsv", "query\tcalls\nSELECT a FROM t UNION\nSELECT b FROM u\t4\n").unwrap_err();
    assert_eq!(error.message(), "s.tsv: line 2 has fewer columns than the header");
}

#[test]
fn one_decimal_mark_holds_for_an_export() {
    let first = |rows: &str, delimiter: &str| {
        let capture = read("s.csv", format!("query;calls;total_time\n{rows}").replace(';', delimiter))?;
        Ok::<_, afs_core::Error>((capture.entries[0].calls, capture.entries[0].total_ms.unwrap()))
    };
    for (rows, delimiter, expected) in [
        ("TABLE a;1000;9958,4", ";", (1000.0, 9958.4)),
        ("TABLE a;4;9,958", ";", (4.0, 9.958)),
        ("TABLE a;4;9.958", ";", (4.0, 9.958)),
        ("TABLE a;1.000;9.958", "\t", (1000.0, 9958.0)),
        ("TABLE a;1 000;9\u{a0}958,4", "\t", (1000.0, 9958.4)),
        ("TABLE a;4;\"9,958\"\nTABLE b;4;0.5", ",", (4.0, 9958.0)),
    ] {
        assert_eq!(first(rows, delimiter).unwrap(), expected, "{rows}");
    }
    assert!(first("TABLE a;4;9,958", "\t").unwrap_err().message().contains("line 2 has \"9,958\""));
}
