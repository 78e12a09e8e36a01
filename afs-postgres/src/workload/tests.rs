use std::path::Path;

use afs_core::{Application, Database};

use super::*;
use crate::Postgres;
use crate::testing::{self, TestDatabase};

pub(super) fn read(name: &str, text: impl AsRef<[u8]>) -> afs_core::Result<Capture> {
    let mut collector = Collector::default();
    collector.add_file(text.as_ref(), Path::new(name))?;
    Ok(collector.finish("shop"))
}

fn with<'a>(capture: &'a Capture, text: &str) -> Vec<&'a Entry> {
    capture.entries.iter().filter(|entry| entry.samples[0].sql.contains(text)).collect()
}

const TRAFFIC: &str = r#"
    CREATE EXTENSION pg_stat_statements;
    CREATE TABLE ride AS SELECT g AS id, 'n' || g AS note FROM generate_series(1, 50) g;
    CREATE SCHEMA north; CREATE TABLE north.ride (LIKE ride);
    SELECT pg_stat_statements_reset();
    SET log_min_duration_statement = 0;
    SELECT id FROM ride WHERE id IN (1);
    SELECT id FROM ride WHERE id IN (1, 2, 3);
    SELECT note
      FROM ride WHERE note = $1 AND id > $2 \bind 'it''s, "a"\nb' 4 \g
    BEGIN; SAVEPOINT a; DECLARE c CURSOR FOR SELECT pg_sleep(0.02), id AS walked FROM ride;
    FETCH 2 FROM c; COMMIT;
    CREATE TEMP TABLE scratch (a int); SELECT a FROM scratch;
    SET search_path = north; SELECT id FROM ride WHERE id IN (7, 8);
"#;

#[tokio::test]
async fn a_real_server_s_logs_and_statistics_are_read() {
    let options = testing::server_options()
        .programs(testing::newest_programs())
        .setting("logging_collector", "on")
        .setting("log_destination", "stderr,csvlog,jsonlog")
        .setting("log_filename", "server.log")
        .setting("log_line_prefix", "%m [%p] %q%u@%d ");
    let server = testing::start(options);
    let database = TestDatabase::on(&server, TRAFFIC);
    for name in ["server.log", "server.csv", "server.json"] {
        let path = server.data_folder().join("log").join(name);
        let is_written = || std::fs::read_to_string(&path).is_ok_and(|text| text.contains("(7, 8)"));
        assert!((0..500).any(|_| is_written() || {
            std::thread::sleep(std::time::Duration::from_millis(20));
            false
        }));
        let mut collector = Collector::default();
        collector.add_path(&path).unwrap();
        let capture = collector.finish(database.name());
        let mut lists: Vec<_> = with(&capture, "id IN")
            .iter()
            .map(|e| (e.application.settings.get("search_path").cloned(), e.calls as u64))
            .collect();
        lists.sort();
        assert_eq!(lists, [(None, 2), (Some("north".to_owned()), 1)], "{name}");
        let bound = with(&capture, "note = $1")[0];
        assert_eq!(
            bound.samples[0].params,
            [Some("it's, \"a\"\nb".to_owned()), Some("4".to_owned())],
            "{name}"
        );
        assert_eq!((bound.calls, bound.application.role.as_deref()), (1.0, Some("postgres")), "{name}");
        let cursor = with(&capture, "walked")[0];
        assert!(cursor.calls == 1.0 && cursor.total_ms > Some(39.0), "{name}: {cursor:?}");
        assert_eq!((capture.entries.len(), capture.ignored[group::TEMPORARY]), (4, 1), "{name}");
    }

    let source = Postgres::new(Some(&database.url())).unwrap();
    let session = source.connect(&Application::default()).await.unwrap();
    let mut collector = Collector::default();
    collector.add_statistics(read_statistics(&*session).await.unwrap());
    let export = database.psql("COPY (TABLE pg_stat_statements) TO STDOUT (FORMAT csv, HEADER)");
    for capture in [collector.finish(database.name()), read("export.csv", export).unwrap()] {
        assert_eq!(with(&capture, "id IN").iter().map(|entry| entry.calls).collect::<Vec<_>>(), [3.0]);
        assert!(with(&capture, "walked")[0].total_ms > Some(39.0));
        assert!(capture.ignored[group::UTILITY] >= 4);
    }

    database.psql("CREATE ROLE reader LOGIN");
    let reader = Postgres::new(Some(&database.url_as("reader"))).unwrap();
    let mut collector = Collector::default();
    let session = reader.connect(&Application::default()).await.unwrap();
    collector.add_statistics(read_statistics(&*session).await.unwrap());
    let capture = collector.finish(database.name());
    assert!(with(&capture, "ride").is_empty() && capture.ignored[group::HIDDEN] > 4);
    assert!(capture.warnings[0].contains("pg_read_all_stats"));
}

#[test]
fn any_prefix_will_do_and_a_duration_may_follow_its_statement() {
    for prefix in
        ["", "2025-01-02 03:04:05 UTC:10.0.0.1(5432):app@shop:[77]:", "[77]: [3-1] user=app,db=shop,app=x "]
    {
        let log = format!(
            "{prefix}LOG:  statement: SELECT a\r\n\tFROM t WHERE b = 'ERROR:  x'\r\n{prefix}LOG:  duration: 2.5 ms\r\n\
             {prefix}ERROR:  oops\n{prefix}STATEMENT:  SELECT broken\n\
             {prefix}LOG:  00000: duration: 1.0 ms  statement: SELECT a FROM t WHERE b = 'cut"
        );
        let capture = read("postgresql.log", log).unwrap();
        let [entry] = &capture.entries[..] else { panic!("{capture:?}") };
        assert_eq!(entry.samples[0].sql, "SELECT a\nFROM t WHERE b = 'ERROR:  x'");
        assert_eq!((entry.total_ms, entry.application.role.is_some()), (Some(2.5), !prefix.is_empty()));
        assert_eq!(capture.ignored[group::TRUNCATED], 1);
    }
}

#[test]
fn other_databases_and_cut_records_are_counted() {
    let record = |database: &str, rest: &str| {
        format!(
            "2025-01-02 03:04:05.678 UTC,\"app\",\"{database}\",7,\"[local]\",6.7,1,\"SELECT\",,3/4,0,LOG,00000,\"duration: 1 ms  statement: {rest}\n"
        )
    };
    let end = "\",,,,,,,,,\"psql\"";
    let log = record("shop", "SELECT cut")
        + &record("shop", &format!("SELECT\n2{end}"))
        + &record("crm", &format!("SELECT b{end}"));
    let capture = read("log.csv", log).unwrap();
    assert_eq!(capture.entries.len(), 1);
    assert_eq!(capture.ignored.values().collect::<Vec<_>>(), [&1, &1]);
}

#[test]
fn a_flood_of_different_statements_keeps_the_heavy_ones() {
    let padding = "x".repeat(20_000);
    let mut log = "LOG:  duration: 900 ms  statement: SELECT heavy FROM t\n".to_owned();
    log.extend(
        (0..1500).map(|n| format!("LOG:  duration: 1 ms  statement: SELECT c{n} /* {padding} */ FROM t\n")),
    );
    let capture = read("big.log", log).unwrap();
    assert_eq!(capture.entries[0].samples[0].sql, "SELECT heavy FROM t");
    assert_eq!(capture.entries.len() as u64 + capture.ignored.values().sum::<u64>(), 1501);
    assert!(capture.entries.len() < 1300 && capture.warnings[0].contains("too many"));
}

#[test]
fn files_name_their_statements() {
    let ids = |capture: Capture| {
        capture.entries.iter().map(|e| (e.id.clone(), e.skipped.is_some())).collect::<Vec<_>>()
    };
    assert_eq!(
        ids(read("a/late.sql", "\u{feff}SET search_path = x;\r\nEXPLAIN SELECT 1;").unwrap()),
        [("late".into(), false)]
    );
    assert_eq!(ids(read("ddl.sql", "VACUUM").unwrap()), [("ddl".into(), true)]);
    let several =
        read("day.sql", "SELECT a FROM t WHERE b = 1; VACUUM; SELECT a FROM t WHERE b = 2; selec").unwrap();
    assert_eq!((several.entries[0].calls, several.entries[0].samples.len()), (2.0, 2));
    assert_eq!(ids(several), [("day:1".into(), false), ("day:3".into(), true)]);
}

#[test]
fn exports_are_read_as_spreadsheets_save_them() {
    let capture =
        read("s.csv", "Top statements\r\n\r\nQuery;Calls;Mean exec time\r\n\"SELECT $1; \";4;2.5\r\n;;\r\n")
            .unwrap();
    assert_eq!((capture.entries[0].calls, capture.entries[0].total_ms), (4.0, Some(10.0)));
    let error = read("s.csv", "query;calls;total_time\nSELECT 1;4;2,5,1\n").unwrap_err();
    assert!(error.message().contains("line 2 has \"2,5,1\""), "{error}");
}

#[test]
fn an_unknown_format_is_refused_with_the_known_ones() {
    for text in [
        &b"# Time: 2025\n# Query_time: 1.2\nselect 1;"[..],
        b"PK\x03\x04\0",
        b"{\"a\": 1}",
        b"",
        b"a,b\n1,2\n",
    ] {
        let error = read("slow.log", text).unwrap_err();
        assert_eq!(error.message(), "slow.log: it is in no known format");
        assert!(error.hint().unwrap().contains("csvlog or jsonlog"));
    }
}

#[test]
fn carriage_returns_alone_do_for_an_export_and_are_named_in_a_log() {
    let capture = read("s.csv", "Top statements\rquery,calls\rSELECT a,4\rSELECT b,2\r").unwrap();
    assert_eq!(capture.entries.iter().map(|entry| entry.calls).collect::<Vec<_>>(), [4.0, 2.0]);
    let error = read("s.log", "LOG:  statement: SELECT a\rLOG:  statement: SELECT b\r").unwrap_err();
    assert_eq!(error.message(), "s.log: its lines end in carriage returns alone");
}

#[test]
fn a_no_break_space_in_a_script_is_named_with_its_line() {
    let capture = read("day.sql", "SELECT a FROM t;\nSELECT b\u{a0}FROM t;").unwrap();
    assert_eq!(
        capture.warnings,
        ["In day.sql, line 2 holds a typographic quote or space (U+00A0): retype it."]
    );
}

#[test]
fn too_deep_a_statement_is_refused_in_a_file_and_counted_in_a_log() {
    let deep = format!("SELECT {}a", "NOT ".repeat(20_000));
    let error = read("deep.sql", &deep).unwrap_err();
    assert_eq!(error.message(), "deep.sql: the SQL nests deeper than the limit of 10000");
    let capture = read("s.log", format!("LOG:  statement: {deep}\nLOG:  statement: SELECT b\n")).unwrap();
    assert_eq!((capture.entries.len(), capture.ignored[group::OVER_LIMIT]), (1, 1));
}

#[test]
fn a_long_record_is_passed_over_and_an_endless_line_is_refused() {
    let start = "LOG:  statement: SELECT a".to_owned() + &"a".repeat(5 << 20);
    let capture = read("s.log", format!("{start}\nLOG:  statement: SELECT b\n")).unwrap();
    assert_eq!((capture.entries.len(), capture.ignored[group::TOO_LONG]), (1, 1));
    let endless = std::io::Read::chain(start.as_bytes(), std::io::repeat(b'a'));
    let error = Collector::default().add_file(endless, Path::new("s.log")).unwrap_err();
    assert!(error.message().contains("a line is over the limit of 128 MB"), "{error}");
}

#[test]
fn a_connection_string_in_place_of_a_file_is_not_repeated() {
    let error = Collector::default().add_path(Path::new("postgresql://app:hunter2@db.invalid")).unwrap_err();
    assert_eq!(error.message(), "a connection string stands where the workload belongs");
}
