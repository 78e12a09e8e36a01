use crate::shell::Shell;

/// As a newer pg_dump writes it, saved on Windows.
const DUMP: &str = "\u{feff}\\restrict abc\r\n-- A dump\r\nSET no_such_timeout = 0;\r\n\
    SELECT pg_catalog.set_config('search_path', '', false);\r\n\
    CREATE TABLE public.key (id int PRIMARY KEY, lent_to int);\r\nALTER TABLE public.key OWNER TO porter;\r\n\\unrestrict abc\r\n";

fn shell(schema: &str, rewrite: &str) -> Shell {
    let shell = Shell::new();
    shell.write("schema.sql", schema);
    shell.write("a.sql", "SELECT count(*) AS n FROM key;");
    shell.write("b.sql", rewrite);
    shell
}

const VERIFY: [&str; 7] = ["verify", "a.sql", "b.sql", "--schema", "schema.sql", "--databases", "60"];

#[test]
fn a_difference_is_a_finding_with_a_witness_and_both_answers() {
    let output = shell(DUMP, "SELECT count(lent_to) AS n FROM key").run(&VERIFY).expect(3);
    let words = output.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.starts_with("The answers are different"), "{words}");
    assert!(
        words.contains(
            "INSERT INTO public.key (id) VALUES (1); The original returns 1 row: n 1 The rewrite returns 1 row: n 0"
        ),
        "{words}"
    );
    assert!(words.contains("plain ones were made: porter"), "{words}");
}

#[test]
fn a_right_rewrite_is_tested() {
    let shell = shell(DUMP, "SELECT count(id) AS n FROM key");
    let output = shell.run(&[&VERIFY[..], &["--json"]].concat()).expect(0);
    let result = output.json();
    let kept = output.stderr.lines().find_map(|line| line.strip_prefix("Saved as ")).unwrap();
    assert_eq!(shell.read(kept), output.stdout);
    assert_eq!((&result["format_version"], &result["verdict"]), (&1.into(), &"tested".into()));
    assert!(result["witness"].is_null());
}

#[test]
fn a_bad_schema_is_bad_input_that_names_its_cause() {
    for (schema, cause) in [
        ("", "no statements"),
        ("CREATE TABLE key (id int);\n\nCREATE TABLE door (id nonsense);", "line 3"),
        ("\\connect elsewhere\nCREATE TABLE key (id int);", "\\connect"),
        ("COPY key (id) FROM stdin;\n1\n\\.\n", "--schema-only"),
        ("CREATE TABLE door (id int);", "\"key\" does not exist"),
    ] {
        let output = shell(schema, "SELECT 1").run(&VERIFY).expect(2);
        assert!(output.stderr.contains(cause), "{}", output.stderr);
    }
}

#[test]
fn a_verdict_that_shows_nothing_does_not_pass() {
    let shell = shell(DUMP, "SELECT 0 AS id FROM key WHERE md5(id::text) = 'beyond reach'");
    shell.write("a.sql", "SELECT id FROM key WHERE md5(id::text) = 'beyond reach'");
    assert!(shell.run(&VERIFY).expect(4).stdout.starts_with("Inconclusive"));
}
