//! The whole pipeline against parsing alone, at one size and at ten times that.

use std::hint::black_box;
use std::time::Instant;

use afs_recommend::{Advisor, Input, Options, RecommendationResult};
use serde_json::json;
use sqlparser::dialect::OracleDialect;
use sqlparser::parser::Parser;

const QUERIES_PER_TABLE: usize = 20;
const ROUNDS: usize = 5;

/// Short statements, which leave the parser least to do. Every table has a pattern, and every twentieth
/// statement joins one hub.
fn statement(table: usize, n: usize, tables: usize) -> (String, u64, f64) {
    let (t, next, c) = (format!("t{table}"), format!("t{}", (table + 1) % tables), n % 8);
    match (n % 10, table % 3) {
        _ if n == 0 => (
            format!("SELECT a.id, h.c1 FROM {t} a JOIN t0 h ON h.id = a.hub_id WHERE a.c{c} = :1"),
            4000,
            9.0,
        ),
        (1 | 2, _) => (format!("SELECT * FROM {t} WHERE id = :1 AND c{c} IS NOT NULL"), 900, 1.0),
        (3, _) => (
            format!("SELECT c{c}, created FROM {t} WHERE c1 = :1 AND created > :2 ORDER BY created DESC"),
            500,
            3.0,
        ),
        (4, _) => {
            (format!("UPDATE {t} SET doc = JSON_MERGEPATCH(doc, :1), c{c} = :2 WHERE id = :3"), 300, 8.0)
        }
        (5, _) => {
            (format!("INSERT INTO {t} (id, hub_id, c{c}, created) VALUES (:1, :2, :3, SYSDATE)"), 200, 1.0)
        }
        (6, _) => (
            format!("SELECT a.c{c}, b.c2 FROM {t} a LEFT JOIN {next} b ON b.id = a.next_id WHERE a.id = :1"),
            100,
            4.0,
        ),
        (7, _) => (
            format!(
                "DELETE FROM {t} WHERE created < :1 AND NOT EXISTS (SELECT 1 FROM {next} b WHERE b.c{c} = :2)"
            ),
            5,
            40.0,
        ),
        (_, 0) => (
            format!("SELECT JSON_VALUE(doc, '$.f{c}'), COUNT(*) FROM {t} GROUP BY JSON_VALUE(doc, '$.f{c}')"),
            5000,
            200.0,
        ),
        _ => (
            format!("SELECT c{c}, COUNT(*), MAX(created) FROM {t} WHERE created > :1 GROUP BY c{c}"),
            400,
            120.0,
        ),
    }
}

fn input(tables: usize) -> String {
    let table = |table: usize| {
        let fixed = [("ID", "NUMBER"), ("HUB_ID", "NUMBER"), ("NEXT_ID", "NUMBER"), ("CREATED", "DATE")];
        let fixed =
            fixed.map(|(name, data_type)| json!({"name": name, "data_type": data_type, "nullable": false}));
        let text = (0..8).map(
            |c| json!({"name": format!("C{c}"), "data_type": "VARCHAR2", "nullable": true, "avg_size": 20}),
        );
        let doc =
            json!({"name": "DOC", "data_type": "CLOB", "nullable": true, "avg_size": 600 + table % 2 * 9000});
        let columns: Vec<_> = fixed.into_iter().chain(text).chain([doc]).collect();
        json!({"name": format!("T{table}"), "schema": "APP", "num_rows": 1000 + table * 500, "primary_key": ["ID"], "columns": columns}).to_string()
    };
    let query = |id: usize| {
        let (sql, executions, ms) = statement(id / QUERIES_PER_TABLE, id % QUERIES_PER_TABLE, tables);
        json!({"query_id": format!("q{id}"), "sql_text": sql, "executions": executions, "avg_elapsed_time_ms": ms}).to_string()
    };
    let queries = (0..tables * QUERIES_PER_TABLE).map(query).collect::<Vec<_>>().join(",");
    let tables = (0..tables).map(table).collect::<Vec<_>>().join(",");
    format!(r#"{{"schema": {{"tables": [{tables}]}}, "workload": {{"queries": [{queries}]}}}}"#)
}

fn pipeline(json: &str) -> RecommendationResult {
    let input = Input::from_json(json).unwrap();
    Advisor::new(&input, &Options::default()).unwrap().recommend()
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

/// The median times of parsing alone, the pipeline, and the pipeline on one thread, taken in turn.
fn measure(tables: usize) -> [f64; 3] {
    let json = input(tables);
    let texts: Vec<_> =
        Input::from_json(&json).unwrap().workload.queries.into_iter().map(|query| query.sql_text).collect();
    let result = pipeline(&json);
    assert_eq!((result.queries_analyzed, result.skipped.len()), (texts.len(), 0));
    let changes = result.recommendations.len() + result.rejected.len();
    println!(
        "{} queries on {tables} tables: {} patterns, {changes} changes",
        texts.len(),
        result.patterns.len()
    );
    drop(result);

    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let round = |_| {
        [
            milliseconds(|| {
                texts.iter().for_each(|sql| drop(black_box(Parser::parse_sql(&OracleDialect {}, sql))))
            }),
            milliseconds(|| drop(black_box(pipeline(&json)))),
            milliseconds(|| one_thread.install(|| drop(black_box(pipeline(&json))))),
        ]
    };
    let mut rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let [parse, whole, single] = [0, 1, 2].map(|which| {
        rounds.sort_by(|a, b| a[which].total_cmp(&b[which]));
        rounds[ROUNDS / 2][which]
    });
    println!("  parsing alone           {parse:7.0} ms");
    println!(
        "  pipeline, {:2} threads    {whole:7.0} ms  {:.2}x",
        rayon::current_num_threads(),
        whole / parse
    );
    println!("  pipeline, one thread    {single:7.0} ms  {:.2}x", single / parse);
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    println!("  peak memory             {}", peak.map_or("not known on this system", str::trim));
    [parse, whole, single]
}

fn main() {
    let (small, large) = (measure(500), measure(5_000));
    println!(
        "ten times the input: {:.1}x the time, {:.1}x on one thread",
        large[1] / small[1],
        large[2] / small[2]
    );
}
