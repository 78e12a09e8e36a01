//! `afs tune`.

use afs_postgres::testing::TestDatabase;

use crate::shell::Shell;

#[test]
fn advice_is_a_finding_and_can_be_applied() {
    let database = TestDatabase::new(
        "CREATE TABLE loan AS SELECT n AS id, n % 5000 AS reader FROM generate_series(1, 60000) n; ANALYZE",
    );
    let (shell, url) = (Shell::new(), database.url());
    shell.write("mine.sql", "SELECT id FROM loan WHERE reader = 7");
    let tune =
        ["tune", ".", "--db", &url, "--kinds", "index", "--time-budget", "20s", "--fail-on-advice", "--json"];
    let result = shell.run(&tune).expect(3).json();
    assert_eq!(
        (&result["statements"][0]["id"], &result["statements"][0]["status"]),
        (&"mine".into(), &"improved".into())
    );
    shell.run(&["apply", result["saved_to"].as_str().unwrap(), "--db", &url, "--yes"]).expect(0);
    assert!(shell.run(&tune[..9]).expect(0).stdout.contains("No advice"));

    assert!(shell.run(&["tune", "--db", &url]).expect(2).stderr.contains("CREATE EXTENSION"));
    shell.write("slow.log", "# Query_time: 1.2\n");
    assert!(shell.run(&["tune", "slow.log", "--db", &url]).expect(2).stderr.contains("csvlog"));
}
