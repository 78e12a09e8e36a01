//! `afs report` and `afs completions`. The pages themselves are tested in a browser, from Python.

use crate::shell::Shell;

fn shell() -> Shell {
    let shell = Shell::new();
    shell.write("input.json", include_str!("../../../examples/recommend.json"));
    let result = shell.run(&["recommend", "input.json", "--json"]).expect(0).stdout;
    shell.write("result.json", &format!("\u{feff}{}", result.replace('\n', "\r\n")));
    shell
}

#[test]
fn the_format_follows_the_flag_and_then_the_files_name() {
    let shell = shell();
    let report = |flags: &[&str]| shell.run(&[&["report", "result.json"], flags].concat()).expect(0);
    assert_eq!(report(&["-o", "a.html"]).stdout, "Wrote a.html\n");
    assert!(shell.read("a.html").starts_with("<!doctype html>"));
    assert_eq!(report(&[]).stdout, shell.read("a.html"));

    assert_eq!(report(&["-o", "a.MD", "--json"]).json()["format"], "markdown");
    assert!(shell.read("a.MD").starts_with("## 2 changes recommended"));
    assert_eq!(report(&["--format", "markdown", "--json"]).json()["text"], shell.read("a.MD"));
    assert!(shell.read("a.MD").contains("pending edits: write"));
    assert!(!report(&["--format", "markdown", "--redact"]).stdout.contains("pending edits: write"));
}

#[test]
fn bad_input_is_named_and_no_file_is_lost() {
    let shell = shell();
    shell.write("kept.html", "kept");
    shell.write("cut.json", &shell.read("result.json")[..200]);
    for (file, cause) in
        [("input.json", "not a result"), ("cut.json", "not JSON"), ("none.json", "cannot read")]
    {
        assert!(shell.run(&["report", file, "-o", "kept.html"]).expect(2).stderr.contains(cause), "{file}");
    }
    assert_eq!(shell.read("kept.html"), "kept");
    assert!(shell.run(&["report", "result.json", "-o", "./result.json"]).expect(2).stderr.contains("itself"));
    assert!(shell.run(&["report", "result.json", "-o", "no/a.html"]).expect(1).stderr.contains("no/a.html"));
}

#[test]
fn bash_completes_commands_and_flags() {
    let shell = Shell::new();
    let script = shell.run(&["completions", "bash"]).expect(0).stdout;
    let ask = "COMP_WORDS=(afs report --red); COMP_CWORD=2; _afs afs --red report; echo ${COMPREPLY[@]}";
    shell.write("ask.sh", &format!("{script}\n{ask}"));
    let answer = std::process::Command::new("bash").arg(shell.folder().join("ask.sh")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&answer.stdout), "--redact\n");
    assert!(shell.run(&["completions", "zsh"]).expect(0).stdout.starts_with("#compdef afs"));
    assert!(shell.run(&["completions", "csh"]).expect(2).stderr.contains("fish"));
}

#[test]
fn each_result_reads_well_on_a_terminal() {
    for name in ["optimize", "optimize-losers", "tune", "verify", "apply", "replay", "validate-pitr"] {
        let file = format!("{}/../tests/stored/v1/results/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let text = afs_report::text::from_json(&std::fs::read_to_string(file).unwrap()).unwrap();
        insta::assert_snapshot!(name, text);
    }
}
