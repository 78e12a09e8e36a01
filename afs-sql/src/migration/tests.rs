use super::*;

fn read(text: &str) -> Vec<(usize, String)> {
    read_steps("m.sql", text).unwrap().into_iter().map(|step| (step.line, step.sql)).collect()
}

#[test]
fn steps_end_where_psql_ends_them() {
    let atomic =
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 2; END";
    let rule = "CREATE RULE r AS ON INSERT TO t DO (NOTIFY a; NOTIFY b)";
    let text = format!(
        "\u{feff}\\set n 7\r\n-- migrate: downcase;\r\nBEGIN;;\n{atomic};\n{rule}; SELECT :n, $$;$$ -- b\n;END\n-- +goose Down\nDROP TABLE t;"
    );
    let expected = [(3, "BEGIN"), (4, atomic), (5, rule), (5, "SELECT 7, $$;$$"), (6, "END")];
    assert_eq!(read(&text), expected.map(|(line, sql)| (line, sql.to_owned())));
}

#[test]
fn inline_rows_are_no_sql() {
    let steps = read_steps("m.sql", "COPY t FROM stdin;\n1\tit's\n2\t\\N\n\\.\nANALYZE t").unwrap();
    assert_eq!((steps[0].input.as_deref(), steps[1].line), (Some("1\tit's\n2\t\\N\n"), 5));
}

#[test]
fn what_only_psql_can_follow_is_refused_with_its_line() {
    for text in ["\n\\i other.sql", "SELECT 'a'\n\\gexec", "\n\\c other", "SELECT\n'open"] {
        assert!(read_steps("m.sql", text).unwrap_err().message().contains("line 2"), "{text}");
    }
}

#[test]
fn a_steps_extent_is_read_through_blocks_and_strings() {
    let rank = |sql| match extent(sql) {
        Extent::Tables => 0,
        Extent::Database => 1,
        Extent::Server(_) => 2,
        Extent::Outside(_) => 3,
    };
    for (sql, expected) in [
        ("ALTER TABLE member DROP role, ALTER type TYPE text", 0),
        ("GRANT SELECT ON role TO app", 0),
        ("INSERT INTO note VALUES ('CREATE ROLE x; COPY a TO b')", 0),
        ("DO $$ BEGIN RAISE NOTICE 'copy from old table'; END $$", 0),
        ("SELECT pg_catalog.set_config('search_path', '', false)", 0),
        ("ALTER SEQUENCE s OWNED BY t.id", 0),
        ("COPY t FROM stdin", 0),
        ("CREATE TABLE dblink_audit (solo_exported bool)", 0),
        ("DO $$ BEGIN INSERT INTO t VALUES ('Copy to clipboard'); a := 'Create user account'; END $$", 0),
        ("ALTER TYPE state RENAME VALUE 'a' TO 'b'", 1),
        ("REVOKE USAGE ON SCHEMA s FROM app", 1),
        ("DO $$ BEGIN IF true THEN CREATE ROLE x; END IF; END $$", 2),
        ("DO 'BEGIN EXECUTE format(''ALTER DATABASE %I SET jit = off'', 1); END'", 2),
        ("GRANT reader TO app", 2),
        ("GRANT CONNECT ON DATABASE shop TO app", 2),
        ("ALTER SYSTEM SET jit = off", 2),
        ("SELECT pg_terminate_backend(pid) FROM pg_stat_activity", 2),
        ("COPY (SELECT 1) TO PROGRAM 'true'", 3),
        ("CREATE TABLE t AS SELECT * FROM dblink('a', 'b') AS x (n int)", 3),
        ("DROP SUBSCRIPTION s", 3),
        ("DO LANGUAGE plperlu $$ 1 $$", 3),
    ] {
        assert_eq!(rank(sql), expected, "{sql}");
    }
}

#[test]
fn names_and_passwords_are_replaced_in_bodies_too() {
    assert_eq!(
        on_own_server("DO $a$ ALTER DATABASE Shop SET x = shop $a$", ["shop", "fork"]),
        "DO $a$ ALTER DATABASE fork SET x = shop $a$"
    );
    for sql in [
        "CREATE ROLE r PASSWORD 'zq'",
        "DO $$ BEGIN CREATE ROLE r PASSWORD $p$zq$p$; END $$",
        "DO $$ BEGIN EXECUTE 'CREATE ROLE r PASSWORD ''zq'' LOGIN'; END $$",
        "CREATE SUBSCRIPTION s CONNECTION 'host=a password=zq'",
    ] {
        assert!(!without_passwords(sql).contains("zq") && without_passwords(sql).len() > 20, "{sql}");
    }
}
