//! What AFS sends to a server is no part of that server's workload.

use std::time::Duration;

use afs::{
    Advice, ApplyOptions, Confirm, ForkMethod, OptimizeOptions, StateDir, Target, TuneOptions, Workload,
};
use afs_postgres::ServerOptions;
use afs_postgres::testing::{self, TestDatabase};

const SETUP: &str = "
    CREATE EXTENSION pg_stat_statements;
    CREATE ROLE owner LOGIN CREATEDB IN ROLE pg_read_all_settings, pg_read_all_stats;
    SELECT format('ALTER DATABASE %I OWNER TO owner', current_database()) \\gexec
    SET ROLE owner;
    CREATE TABLE book (id int PRIMARY KEY, shelf int NOT NULL, title text NOT NULL);
    INSERT INTO book SELECT n, n % 5000, 'b' || n FROM generate_series(1, 40000) n;
    VACUUM ANALYZE book;
    RESET ROLE;
    SELECT format('ALTER ROLE %I SET log_min_duration_statement = 0', name) FROM unnest('{owner,postgres}'::text[]) name \\gexec
    SELECT pg_stat_statements_reset();";
const APPLICATION: &str = "SELECT title FROM book WHERE shelf = 7 ORDER BY id LIMIT 5;";

/// Runs each command as `role`, and returns how many entries of the statistics are the forks'.
async fn nothing_of_afs_is_tuned(options: ServerOptions, role: &str) -> u32 {
    let options = options.setting("logging_collector", "on").setting("log_filename", "server.log");
    let database = TestDatabase::on(&testing::start(options), SETUP);
    let (url, folder) = (database.url_as(role), tempfile::tempdir().unwrap());
    let target = Target::new(Some(&url)).fork(ForkMethod::Template);
    let optimize = OptimizeOptions::default().state_dir(None).kinds_named("index").unwrap();
    // AFS is the first to send the application's statement, so the statistics may keep the text that it gave it.
    afs::optimize(APPLICATION, &target, &optimize.clone().estimate_only(true)).await.unwrap();
    testing::psql(database.server().programs(), &url, &APPLICATION.repeat(60)).unwrap();

    let other = "SELECT id FROM book WHERE shelf = $1 AND id > 0";
    let advice = Advice::from_optimization(&afs::optimize(other, &target, &optimize).await.unwrap()).unwrap();
    let apply = ApplyOptions::default().confirm(Confirm::yes()).state_dir(StateDir::new(folder.path()));
    afs::apply(&advice, &target, &apply).await.unwrap();
    for _ in 0..2 {
        let input = afs::recommend::collect(&target).await.unwrap();
        assert_eq!(input.workload.queries.len(), 1, "{:#?}", input.workload.queries);
    }

    let tune = TuneOptions::default().state_dir(None).time_budget(Duration::from_secs(30)).kinds([]);
    let log = Workload::default().path(database.server().data_folder().join("log/server.log"));
    for workload in [Workload::default(), log] {
        let statements = afs::tune(&workload, &target, &tune).await.unwrap().statements;
        let texts: Vec<_> = statements.iter().map(|row| (&row.statement.sql, row.calls)).collect();
        assert!(
            matches!(texts[..], [(sql, calls)] if sql.starts_with("SELECT title") && calls >= 60.0),
            "{texts:#?}"
        );
    }
    let of_forks = "SELECT count(*) FROM pg_stat_statements WHERE dbid NOT IN (SELECT oid FROM pg_database)";
    database.psql(of_forks).parse().unwrap()
}

#[tokio::test]
async fn a_superuser_s_forks_leave_no_entry() {
    assert_eq!(nothing_of_afs_is_tuned(testing::server_options(), "postgres").await, 0);
}

#[tokio::test]
async fn an_ordinary_role_s_statements_are_known_again() {
    for options in [testing::server_options(), testing::server_options().programs(testing::newest_programs())]
    {
        let entries = nothing_of_afs_is_tuned(options, "owner").await;
        assert!((1..300).contains(&entries), "three forks left {entries} entries");
    }
}
