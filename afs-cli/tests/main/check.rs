//! `afs check`.

use afs_postgres::testing::TestDatabase;

use crate::shell::Shell;

#[test]
fn the_verdict_is_the_exit_status_and_reports_go_to_their_files() {
    let database = TestDatabase::new("CREATE TABLE loan AS SELECT generate_series(1, 100) AS id; ANALYZE");
    let (shell, url) = (Shell::new(), database.url());
    shell.write("mine.sql", "SELECT id FROM loan WHERE id = 7");
    shell.write("index.sql", "CREATE INDEX ON loan (id);");
    shell.write("rename.sql", "ALTER TABLE loan RENAME id TO n;");
    let check = |more: &str| {
        shell.run(&[&["check", "--db", &url], &*Vec::from_iter(more.split_whitespace())].concat())
    };
    let blocking = check("index.sql --workload mine.sql").expect(3).stdout;
    assert!(blocking.contains("CREATE INDEX CONCURRENTLY ON loan (id);"), "{blocking}");
    check("index.sql --workload mine.sql --allow-blocking").expect(0);
    assert_eq!(check("rename.sql --json").expect(4).json()["verdict"], "inconclusive");
    check("index.sql rename.sql --workload mine.sql --report a.md --report a.xml").expect(3);
    assert!(shell.read("a.md").starts_with("## Regression in 1 statement"));
    assert!(shell.read("a.xml").contains(r#"tests="4" failures="2" errors="0""#));

    for (arguments, told) in [
        ("", "no change to check"),
        ("--with work_mem=much", "invalid value"),
        ("--with work_mme=1", "no such setting"),
        ("--with shared_buffers=1GB --fork template", "private server"),
        ("--upgrade-to 9", "not installed"),
        ("index.sql --fork-db other", "two forks"),
        ("index.sql --report rename.sql", "write over"),
    ] {
        assert!(check(arguments).expect(2).stderr.contains(told), "{arguments}");
    }
}
