use afs_postgres::testing::TestDatabase;

use crate::shell::Shell;

const RIDES: &str =
    "CREATE TABLE ride AS SELECT i AS id, i / 10 AS dock_id FROM generate_series(1, 200000) i; ANALYZE";
const INDEXES: &str = "SELECT count(*) FROM pg_indexes WHERE tablename = 'ride'";

#[test]
fn a_result_is_planned_applied_and_rolled_back() {
    let (database, shell) = (TestDatabase::new(RIDES), Shell::new());
    let url = database.url();
    shell.write("slow.sql", "SELECT id FROM ride WHERE dock_id = 7");
    let result =
        shell.run(&["optimize", "slow.sql", "--db", &url, "--kinds", "index", "--json"]).expect(0).stdout;
    shell.write("result.json", &format!("\u{feff}{}", result.replace('\n', "\r\n")));
    let run = |command, flags: &[&str]| shell.run(&[&[command, "result.json", "--db", &url], flags].concat());

    let planned = run("apply", &[]).expect(0).stdout;
    assert!(planned.contains("add --yes") && planned.contains("CREATE INDEX CONCURRENTLY"), "{planned}");
    assert_eq!(run("apply", &["--yes", "--dry-run", "--json"]).expect(0).json()["status"], "planned");
    assert_eq!(database.psql(INDEXES), "0");

    let applied = run("apply", &["--yes"]).expect(0).stdout;
    assert!(applied.starts_with("Applied to") && applied.contains(" on the fork"), "{applied}");
    assert_eq!(run("rollback", &["--json"]).expect(0).json()["status"], "planned");
    assert_eq!(database.psql(INDEXES), "1");
    assert_eq!(run("rollback", &["--yes", "--json"]).expect(0).json()["status"], "rolled_back");
    assert_eq!(database.psql(INDEXES), "0");

    database.psql(&format!("ALTER DATABASE {} SET random_page_cost = 1e9", database.name()));
    shell.write("result.json", &result.replace("SELECT id FROM", "DELETE FROM"));
    assert_eq!(run("apply", &["--yes", "--json"]).expect(1).json()["status"], "rolled_back");
    shell.write("result.json", &result.replace("CREATE INDEX", "DROP TABLE ride; CREATE INDEX"));
    assert!(run("apply", &["--yes"]).expect(2).stderr.contains("refused"));
    assert_eq!(database.psql(INDEXES), "0");
}
