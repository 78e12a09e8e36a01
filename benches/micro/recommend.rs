//! From JSON text to finished recommendations for so many statements, beside parsing them and nothing else.

use std::hint::black_box;

use afs_recommend::{Advisor, Input, Options, RecommendationResult};
use criterion::Criterion;
use serde_json::json;
use sqlparser::dialect::OracleDialect;
use sqlparser::parser::Parser;

use crate::at_two_sizes;

const QUERIES_PER_TABLE: usize = 20;

pub(crate) fn run(criterion: &mut Criterion) {
    at_two_sizes(criterion, "recommend/parser_alone", 1000, texts, |texts| {
        for sql in texts {
            drop(black_box(Parser::parse_sql(&OracleDialect {}, sql)));
        }
    });
    at_two_sizes(criterion, "recommend/pipeline", 1000, input, |json| pipeline(json));
    at_two_sizes(criterion, "recommend/postgresql", 1000, for_postgresql, |json| pipeline(json));
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    at_two_sizes(criterion, "recommend/one_thread", 1000, input, |json| {
        one_thread.install(|| pipeline(json))
    });
}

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

fn input(statements: usize) -> String {
    let tables = statements / QUERIES_PER_TABLE;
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

/// The same with foreign keys, so that each change is drafted, gated and has its statements rewritten.
fn for_postgresql(statements: usize) -> String {
    let key = r#""foreign_keys":[{"columns":["HUB_ID"],"referenced_table":"T0","referenced_columns":["ID"]}],"columns":[{"#;
    let words = [
        ("\"columns\":[{", key),
        ("NUMBER", "bigint"),
        ("VARCHAR2", "varchar(40)"),
        ("CLOB", "jsonb"),
        ("SYSDATE", "now()"),
        (" :", " $"),
        ("(:", "($"),
        ("JSON_MERGEPATCH(doc,", "(doc ||"),
        ("JSON_VALUE(doc, '$.", "(doc ->> '"),
    ];
    words.iter().fold(input(statements), |text, (from, to)| text.replace(from, to))
}

fn texts(statements: usize) -> Vec<String> {
    let queries = Input::from_json(&input(statements)).unwrap().workload.queries;
    queries.into_iter().map(|query| query.sql_text).collect()
}

fn pipeline(json: &str) -> RecommendationResult {
    let input = Input::from_json(json).unwrap();
    let result = Advisor::new(&input, &Options::default()).unwrap().recommend();
    assert_eq!((result.queries_analyzed, result.skipped.len()), (input.workload.queries.len(), 0));
    result
}
