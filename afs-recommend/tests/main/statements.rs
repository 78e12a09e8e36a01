//! SQL as engines and their statistics really spell it.

use afs_recommend::ChangeType;
use serde_json::json;

use crate::sketch::{self, change, metric, oracle, pattern_ids, postgres};

#[test]
fn oracle_syntax_is_read() {
    for sql in [
        "UPDATE t SET doc = JSON_TRANSFORM(doc, SET '$.a' = :1 CREATE ON MISSING, REMOVE '$.b' RETURNING CLOB) WHERE id = :2",
        "UPDATE t x SET x.doc = JSON_MERGEPATCH(x.doc, :patch RETURNING CLOB) WHERE x.id = :id RETURNING x.id INTO :out",
        "update /*+ index(t) */ APP.t set doc = :B1 where id = :\"SYS_B_0\";",
        "UPDATE t SET doc = :1 WHERE JSON_EXISTS(doc, '$?(@.a == $v)' PASSING :2 AS \"v\") AND id = (SELECT 1 FROM dual)",
        "UPDATE t SET (doc, id) = (SELECT :1, :2 FROM dual)",
        "UPDATE t SET doc = JSON_OBJECT('a' VALUE :1 ABSENT ON NULL) WHERE id = seq.NEXTVAL",
    ] {
        let result = oracle(&format!("table T 10: ID NUMBER key, DOC CLOB 9000\n500 x 5: {sql}"));
        assert_eq!(metric(&result, "LOB_CLIFF_T_DOC", "column_updates_per_day"), 500.0, "{sql}");
    }
}

#[test]
fn normalized_postgresql_statements_are_read() {
    for sql in [
        "UPDATE t SET doc = $1 WHERE at > now() - interval $2 AND extract($3 from at) = $4 AND at < date $5",
        "UPDATE t SET doc[$1] = $2 WHERE id IN ($3 /*, ... */)",
        "WITH done AS (UPDATE ONLY public.t SET doc = doc #- $1 WHERE id = ANY($2) RETURNING id) SELECT count(*) FROM done",
        "/* controller:jobs */ UPDATE t SET doc = $1 WHERE id = (SELECT id FROM t LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED)",
    ] {
        let result = postgres(&format!("table t 10: id int key, at date, doc jsonb 9000\n500 x 5: {sql}"));
        assert_eq!(metric(&result, "LOB_CLIFF_t_doc", "column_updates_per_day"), 500.0, "{sql}");
    }
}

#[test]
fn names_match_as_the_engine_folds_them() {
    let tables = "table Docs 10: id int key, body text 9000\ntable docs 10: id int key, body text 9000\n";
    assert_eq!(
        pattern_ids(&postgres(&format!("{tables}500 x 1: UPDATE DOCS SET BODY = $1"))),
        ["LOB_CLIFF_docs_body"]
    );
    assert_eq!(
        pattern_ids(&postgres(&format!("{tables}500 x 1: UPDATE \"Docs\" SET body = $1"))),
        ["LOB_CLIFF_Docs_body"]
    );
    assert_eq!(oracle("table DOCS 10: BODY CLOB 9000\n500 x 1: UPDATE \"docs\" SET body = :1").patterns, []);
}

#[test]
fn a_schema_typed_in_lower_case_is_folded_for_oracle() {
    let result = oracle("table docs 10: id NUMBER key, body CLOB 9000\n500 x 1: UPDATE docs SET body = :1");
    assert_eq!(result.patterns[0].affected_objects, ["docs.body"]);
    assert!(
        change(&result, ChangeType::CompressLob)
            .implementation
            .sql
            .contains(r#""DOCS" MOVE ONLINE LOB ("BODY")"#)
    );
}

#[test]
fn a_name_in_two_schemas_needs_a_search_path() {
    let mut input = sketch::json(
        "postgresql",
        24.0,
        "table t 9: a text 9000\ntable t 9: a text 9000\n500 x 1: UPDATE t SET a = $1",
    );
    input["schema"]["tables"][0]["schema"] = json!("east");
    input["schema"]["tables"][1]["schema"] = json!("west");
    assert!(sketch::run(&input).skipped[0].reason.contains("search_path"));
    input["search_path"] = json!(["west"]);
    assert_eq!(sketch::run(&input).patterns[0].affected_objects, ["west.t.a"]);
}

#[test]
fn views_are_seen_through_and_a_cycle_ends() {
    let mut input = sketch::json(
        "postgresql",
        24.0,
        "table f 90: id int key, d_id int\ntable d 9: id int key, name text\n9 x 9: SELECT name FROM v\n1 x 1: SELECT 1 FROM again",
    );
    input["schema"]["views"] = json!([
        {"name": "v", "definition": "SELECT d.name FROM f JOIN d ON d.id = f.d_id"},
        {"name": "again", "definition": "SELECT 1 FROM again a, again b, again c"},
    ]);
    let result = sketch::run(&input);
    assert_eq!(pattern_ids(&result), ["EXPENSIVE_JOIN_f__d"]);
    assert_eq!(result.skipped[0].reason, "unknown table again");
}

#[test]
fn fields_come_from_the_text_or_else_the_input() {
    let fields = |engine, select: &str| {
        let mut input = sketch::json(
            engine,
            24.0,
            &format!("table e 9: id int key, doc json\n9 x 900: SELECT {select} FROM e x GROUP BY 1"),
        );
        input["schema"]["tables"][0]["columns"][1]["fields"] = json!([{"path": ["listed"]}]);
        let result = sketch::run(&input);
        let fields = &change(&result, ChangeType::PromoteFields).cost_analysis.change.fields;
        fields.iter().map(|field| format!("{}:{}", field.path.join("."), field.numeric)).collect::<Vec<_>>()
    };
    assert_eq!(
        fields("postgresql", "doc->'a'->>'b', sum((doc#>>'{c,d}')::numeric)"),
        ["a.b:false", "c.d:true"]
    );
    assert_eq!(fields("postgresql", "doc->>$1"), ["listed:false"]);
    assert_eq!(
        fields("oracle", "x.doc.a, max(JSON_VALUE(doc, '$.n' RETURNING NUMBER(9) NULL ON ERROR))"),
        ["a:false", "n:true"]
    );
}

#[test]
fn what_the_binder_does_not_know_hides_nothing_beside_it() {
    let tables = "table f 90: id int key, d_id int\ntable d 9: id int key, name text\n";
    for sql in [
        "SELECT mystery(d.name), random() FROM f JOIN d ON d.id = f.d_id, jsonb_each(f.nothing) WITH ORDINALITY e",
        "SELECT name FROM (SELECT name FROM f JOIN d ON d.id = d_id FOR UPDATE OF f) UNION SELECT $1 ORDER BY lower(name)",
        "INSERT INTO gone SELECT name FROM f, d WHERE d.id = d_id ON CONFLICT (a) DO UPDATE SET a = excluded.a",
        "WITH RECURSIVE r AS (SELECT 1 AS n UNION SELECT n FROM r) SELECT d.name FROM r NATURAL JOIN (f JOIN d ON d.id = d_id)",
        "DECLARE c CURSOR FOR SELECT name FROM db.public.f JOIN d ON d.id = d_id WHERE EXISTS (SELECT * FROM d)",
    ] {
        let result = postgres(&format!("{tables}9 x 9: {sql}"));
        assert_eq!(metric(&result, "EXPENSIVE_JOIN_f__d", "columns_accessed"), json!(["name"]), "{sql}");
    }
}
