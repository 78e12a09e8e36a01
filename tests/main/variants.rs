//! Rewrites and settings in a workload's search, and the loop around it: outside ideas, forks and the blackboard.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use afs::blackboard::{Blackboard, Filter};
use afs::tune::{StatementStatus, TunedStatement};
use afs::{
    Fork, ForkInfo, ForkProvider, ForkRequest, LlmClient, Memory, Postgres, Prompt, Reply, Result, Squad,
    Target, TrialStatus, TuneOptions, Tuning, Verdict, Workload, async_trait,
};
use afs_duckdb::testing::TestFile;
use afs_postgres::testing::TestDatabase;
use afs_postgres::{ForkOptions, LocalForks};
use serde_json::json;

const CLUB: &str = "
    CREATE TABLE vote AS SELECT n AS id, n % 40 AS member, n % 7 AS kind FROM generate_series(1, 8000) n;
    CREATE TABLE award AS SELECT n AS id, n % 40 AS member FROM generate_series(1, 4000) n;
    CREATE TABLE visit AS SELECT n AS id, n % 9000 AS guest, now() - n * interval '10 minutes' AS at
        FROM generate_series(1, 60000) n;
    VACUUM ANALYZE;";
const PAIRS: &str = "SELECT count(*) AS n FROM vote v JOIN award a ON a.member = v.member";
const BY_GUEST: &str = "SELECT id FROM visit WHERE guest + 1 = 78";
const HASHED: &str = "SELECT count(*) AS n FROM visit WHERE length(md5(md5(id::text))) = 32";

fn options() -> TuneOptions {
    TuneOptions::default().state_dir(None).time_budget(Duration::from_secs(90))
}

async fn run(database: &TestDatabase, workload: &Workload, options: TuneOptions) -> Tuning {
    afs::tune(workload, &Target::new(Some(&database.url())), &options).await.unwrap()
}

fn row<'a>(result: &'a Tuning, id: &str) -> &'a TunedStatement {
    result.statements.iter().find(|row| row.id == id).unwrap()
}

#[tokio::test]
async fn the_setup_is_not_credited_with_a_rewrites_gain_and_the_next_run_starts_from_both() {
    let (database, folder) = (TestDatabase::new(CLUB), tempfile::tempdir().unwrap());
    let workload =
        Workload::default().sql("pairs", PAIRS).sql("guest", "SELECT id FROM visit WHERE guest = 77");
    let options =
        options().kinds_named("index,query_rewrite").unwrap().memory(Memory::default().folder(folder.path()));
    let first = run(&database, &workload, options.clone()).await;
    let pairs = row(&first, "pairs");
    assert_eq!(
        (pairs.status, pairs.verdict),
        (StatementStatus::Improved, Some(Verdict::Proven)),
        "{first:#?}"
    );
    assert!(pairs.speedup > Some(5.0) && pairs.setup_speedup < Some(2.0), "{pairs:#?}");
    assert_eq!(database.psql(pairs.query.as_ref().unwrap()), database.psql(PAIRS));
    assert!(first.setup.concat().contains("(guest") && first.setup_speedup < first.speedup);

    let winners = Blackboard::new(folder.path()).query(&Filter::new().query("pairs").tag("winner")).unwrap();
    assert!(winners.to_vec().unwrap().iter().any(|entry| entry.opt.optimized_sql == pairs.query));
    let second = run(&database, &workload, options.clone()).await;
    assert_eq!(second.search.started_from, Some(first.run_id));
    assert_eq!(row(&second, "pairs").verdict, Some(Verdict::Proven));
    assert_eq!(row(&second, "guest").status, StatementStatus::Improved);

    // What won before is advised only where its kind is asked for.
    let third = run(&database, &workload, options.kinds_named("index").unwrap()).await;
    assert_eq!(row(&third, "pairs").query, None);
}

#[tokio::test]
async fn the_next_run_takes_up_a_partitioned_index_whole_and_an_index_with_its_extension() {
    let database = TestDatabase::new(
        "CREATE TABLE scan (day int, parcel int) PARTITION BY RANGE (day);
        CREATE TABLE early PARTITION OF scan FOR VALUES FROM (0) TO (50);
        CREATE TABLE late PARTITION OF scan FOR VALUES FROM (50) TO (100);
        INSERT INTO scan SELECT n % 100, n FROM generate_series(1, 120000) n;
        CREATE TABLE label AS SELECT n AS id, md5(n::text)::varchar(40) AS code FROM generate_series(1, 40000) n;
        VACUUM ANALYZE;",
    );
    let workload = Workload::default()
        .sql("parcel", "SELECT day FROM scan WHERE parcel = 77")
        .sql("code", "SELECT id FROM label WHERE code ILIKE '%4ca4238a%'");
    let folder = tempfile::tempdir().unwrap();
    let options = options().kinds_named("index").unwrap().memory(Memory::default().folder(folder.path()));
    let (first, second) =
        (run(&database, &workload, options.clone()).await, run(&database, &workload, options).await);
    assert_eq!(second.search.started_from, Some(first.run_id));
    assert!(second.statements.iter().all(|row| row.speedup > Some(3.0)), "{second:#?}");
    second.setup.iter().for_each(|sql| _ = database.psql(sql));
}

#[tokio::test]
async fn a_logged_statements_values_reach_neither_a_model_nor_the_blackboard() {
    let (database, folder) = (TestDatabase::new(CLUB), tempfile::tempdir().unwrap());
    let line = |sql: &str| {
        format!("2026-03-01 09:00:00.000 UTC [7] LOG:  duration: 9.0 ms  statement: {sql} /* zqann */\n")
    };
    let log = folder.path().join("server.log");
    let statements = [
        "SELECT id FROM visit WHERE guest = 77 AND at::text <> 'zq'",
        "SELECT max(md5(at::text)) FROM visit",
    ];
    std::fs::write(&log, statements.map(line).concat()).unwrap();
    let board = folder.path().join("board");
    let options = options().kinds_named("index").unwrap().memory(Memory::default().folder(&board));
    let result = run(
        &database,
        &Workload::default().path(log),
        options.squad(Squad::default().model(Arc::new(Model))),
    )
    .await;
    let entries = Blackboard::new(board).query(&Filter::new()).unwrap().to_vec().unwrap();
    assert!(!entries.is_empty() && !result.prompts.is_empty(), "{result:#?}");
    let shown = json!([entries, result.prompts]).to_string();
    assert!(!shown.contains("zq"), "{shown}");
}

#[tokio::test]
async fn a_users_ideas_are_checked_and_their_indexes_compete() {
    let (database, workload) =
        (TestDatabase::new(CLUB), Workload::default().sql("guest", BY_GUEST).sql("hashed", HASHED));
    let ideas = [
        json!({"statement": "guest", "query": "SELECT id FROM visit WHERE guest = 77", "setup": "CREATE INDEX ON visit (guest)"}),
        json!({"statement": "hashed", "query": "SELECT count(*) - 1 AS n FROM visit"}),
        json!({"statement": "hashed", "setup": "CREATE STATISTICS both_ids ON id, guest FROM visit"}),
        json!({"setup": "CREATE INDEX ON visit (at)"}),
    ];
    let with = |options: TuneOptions, idea: &serde_json::Value| {
        options.proposal_json("mine.json", &idea.to_string()).unwrap()
    };
    let result = run(&database, &workload, ideas.iter().fold(options().kinds([]), with)).await;
    let (guest, hashed) = (row(&result, "guest"), row(&result, "hashed"));
    assert_eq!(
        (guest.status, guest.verdict),
        (StatementStatus::Improved, Some(Verdict::Tested)),
        "{result:#?}"
    );
    assert!(matches!(&result.setup[..], [index] if index.contains("(guest)")), "{:?}", result.setup);
    let outcomes = Vec::from_iter(hashed.proposals.iter().map(|trial| (trial.status, trial.verdict)));
    assert_eq!(outcomes, [(TrialStatus::Measured, Some(Verdict::Different)), (TrialStatus::Refused, None)]);
    assert_eq!(hashed.query, None);
    assert!(
        result.warnings.iter().any(|it| it.contains("visit (at) of mine.json was tried")),
        "{:?}",
        result.warnings
    );

    for (idea, cause) in [
        (json!({"query": "SELECT 1"}), "does not say which statement"),
        (json!({"statement": "gust", "query": "SELECT 1"}), "no statement of that id"),
    ] {
        let refused =
            afs::tune(&workload, &Target::new(Some(&database.url())), &with(options(), &idea)).await;
        assert!(refused.unwrap_err().message().contains(cause));
    }
}

struct Model;

#[async_trait]
impl LlmClient for Model {
    fn model(&self) -> &str {
        "scripted"
    }

    fn provider(&self) -> &str {
        "script"
    }

    async fn complete(&self, prompt: &Prompt) -> Result<Reply> {
        let ideas = prompt.user.contains("md5").then(|| json!({"query": "SELECT count(id) AS n FROM visit"}));
        Ok(Reply::new(json!({"proposals": Vec::from_iter(ideas)}).to_string()))
    }
}

#[tokio::test]
async fn a_models_rewrite_is_advised_once_it_is_tested() {
    let options = options().kinds([]).squad(Squad::default().model(Arc::new(Model)));
    let result = run(&TestDatabase::new(CLUB), &Workload::default().sql("hashed", HASHED), options).await;
    let hashed = row(&result, "hashed");
    assert_eq!(
        (hashed.status, hashed.verdict),
        (StatementStatus::Improved, Some(Verdict::Tested)),
        "{hashed:#?}"
    );
    assert!(result.model_use[0].requests > 0 && !result.prompts.is_empty());
}

/// Local forks that pass for machines of their own.
struct Apart(LocalForks, AtomicUsize);

#[async_trait]
impl ForkProvider for Apart {
    async fn create(&self, request: &ForkRequest) -> Result<Box<dyn Fork>> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.create(request).await
    }

    fn separate_machines(&self) -> bool {
        true
    }

    async fn list(&self) -> Result<Vec<ForkInfo>> {
        self.0.list().await
    }

    async fn clean(&self) -> Result<Vec<ForkInfo>> {
        self.0.clean().await
    }
}

#[tokio::test]
async fn each_further_fork_gets_the_indexes_that_its_trials_need() {
    let database = TestDatabase::new(CLUB);
    let source = Postgres::new(Some(&database.url())).unwrap();
    let forks =
        Arc::new(Apart(LocalForks::new(source.clone(), ForkOptions::template()), AtomicUsize::new(0)));
    // Neither rewrite gains without its index, so each has to find that on whichever fork it gets.
    let mut options = options().kinds([]).max_forks(2);
    let mut workload = Workload::default();
    for column in ["id", "guest"] {
        let idea = json!({
            "statement": column,
            "query": format!("SELECT at FROM visit WHERE {column} = 77"),
            "setup": format!("CREATE INDEX ON visit ({column})"),
        });
        options = options.proposal_json("mine.json", &idea.to_string()).unwrap();
        workload = workload.sql(column, format!("SELECT at FROM visit WHERE ({column} = 77) IS TRUE"));
    }
    let result =
        afs::tune(&workload, &Target::custom(Arc::new(source), forks.clone()), &options).await.unwrap();
    assert_eq!(forks.1.load(Ordering::Relaxed), 2);
    assert!(
        result.statements.iter().all(|row| row.query.is_some() && row.speedup > Some(2.0)),
        "{result:#?}"
    );
    assert_eq!(result.setup.len(), 2);
}

#[tokio::test]
async fn a_setting_that_helps_most_statements_is_advised_once() {
    let database =
        TestDatabase::new(&format!("{CLUB} CREATE INDEX ON visit (guest); CREATE INDEX ON visit (id);"));
    let name = database.psql("SELECT current_database()");
    database.psql(&format!("ALTER DATABASE {name} SET random_page_cost = 900"));
    let workload = Workload::default()
        .sql("guest", "SELECT at FROM visit WHERE guest = 77")
        .sql("ids", "SELECT at FROM visit WHERE id IN (5, 6000)")
        .sql("votes", "SELECT count(*) FROM vote");
    let result = run(&database, &workload, options().kinds_named("settings").unwrap()).await;
    let [shared] = &result.shared_settings[..] else { panic!("{result:#?}") };
    assert_eq!(
        (shared.name.as_str(), &shared.serves),
        ("random_page_cost", &vec!["guest".to_owned(), "ids".to_owned()])
    );
    assert_eq!(result.setup, [""; 0]);
    for (script, value) in [(&shared.setup, "1.1"), (&shared.undo, "900")] {
        database.psql(&script.join(";"));
        assert_eq!(database.psql("SHOW random_page_cost"), value);
    }
}

#[tokio::test]
async fn a_duckdb_workload_gets_rewrites_and_the_file_is_untouched() {
    let file = TestFile::new(
        "CREATE TABLE sale AS SELECT range AS id, range % 8 AS kiosk, range % 977 AS cents FROM range(12000)",
    );
    let before = std::fs::read(file.path()).unwrap();
    let top = "SELECT s.id FROM sale s WHERE NOT EXISTS (SELECT 1 FROM sale t WHERE t.kiosk = s.kiosk AND t.id > s.id)";
    let workload = Workload::default().sql("top", top).sql("write", "UPDATE sale SET cents = 1 WHERE id = 5");
    let result = afs::tune(&workload, &Target::new(Some(&file.db())), &options()).await.unwrap();
    let row = row(&result, "top");
    assert!(
        row.status == StatementStatus::Improved && row.verdict.is_some_and(Verdict::keeps_answer),
        "{result:#?}"
    );
    assert!(result.setup.is_empty() && std::fs::read(file.path()).unwrap() == before);
}
