//! The optimize pipeline from end to end. Gains here are tenfold or more, so no test hangs on a close timing.

use std::sync::Arc;
use std::time::Duration;

use afs::{
    Application, Draft, Error, ErrorKind, Evidence, Kind, Optimization, OptimizeOptions, Policy, Proposer,
    Result, StateDir, Target, Trial, TrialStatus, Verdict, async_trait,
};
use afs_postgres::testing::TestDatabase;

const RIDES: &str = "
    CREATE TABLE ride (id int PRIMARY KEY, dock int NOT NULL, metres int NOT NULL);
    INSERT INTO ride SELECT g, g % 5000, g % 977 FROM generate_series(1, 100000) g;
    ANALYZE;";
const BY_DOCK: &str = "SELECT id, metres FROM ride WHERE dock = 17";
const FINGERPRINT: &str = "
    SELECT md5(string_agg(ride::text, '' ORDER BY id)) FROM ride;
    SELECT string_agg(relname || reltuples, ' ' ORDER BY relname) FROM pg_class
    WHERE relnamespace = 'public'::regnamespace;";

fn indexes() -> OptimizeOptions {
    OptimizeOptions::default().state_dir(None).kinds_named("index").unwrap()
}

fn only(proposals: &[&str]) -> OptimizeOptions {
    let add = |options: OptimizeOptions, json: &&str| options.proposal_json("given", json).unwrap();
    proposals.iter().fold(indexes().kinds([]), add)
}

async fn try_run(database: &TestDatabase, sql: &str, options: OptimizeOptions) -> Result<Optimization> {
    afs::optimize(sql, &Target::new(Some(&database.url())), &options).await
}

async fn run(database: &TestDatabase, sql: &str, options: OptimizeOptions) -> Optimization {
    try_run(database, sql, options).await.unwrap()
}

#[track_caller]
fn winner(result: &Optimization) -> &Trial {
    result.winner.as_ref().unwrap_or_else(|| panic!("{}", result.rationale))
}

fn script(statements: &[String]) -> String {
    statements.iter().map(|sql| format!("{sql};\n")).collect()
}

#[tokio::test]
async fn the_winner_runs_as_printed_and_the_source_is_untouched() {
    for database in [TestDatabase::new(RIDES), TestDatabase::on_newest(RIDES)] {
        let before = database.psql(FINGERPRINT);
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::new(folder.path().join("state"));
        let result = run(&database, BY_DOCK, indexes().state_dir(state.clone())).await;
        assert_eq!(database.psql(FINGERPRINT), before);

        let best = winner(&result);
        let measured = best.measurement.as_ref().unwrap();
        assert!(measured.confirmed && measured.interval.unwrap().low > 1.0);
        assert_eq!(best.verdict, Some(Verdict::Proven));
        assert!(best.undo_rehearsed && best.proposal.setup[0].contains("CONCURRENTLY"));
        let suite = best.suite.as_ref().unwrap();
        assert_eq!(suite.tests.len(), 4);
        assert_eq!(suite.results[1].query_name, "optimized_test1");
        assert_eq!(suite.results[1].rows_returned, Some(20));

        let indexes_size = || database.psql("SELECT pg_indexes_size('ride')").parse::<i64>().unwrap();
        let without = indexes_size();
        database.psql(&script(&best.proposal.setup));
        assert_eq!(best.storage.unwrap().bytes, indexes_size() - without);
        database.psql(&script(&best.proposal.undo));
        assert_eq!(database.psql(FINGERPRINT), before);

        let saved = std::fs::read_to_string(result.saved_to.as_ref().unwrap()).unwrap();
        assert_eq!(serde_json::from_str::<Optimization>(&saved).unwrap(), result);
        assert_eq!(std::fs::read_to_string(state.path().join(".gitignore")).unwrap(), "*\n");
    }
}

#[tokio::test]
async fn a_pasted_statement_with_parameters_is_optimised() {
    let database = TestDatabase::new(&format!("CREATE SCHEMA app; SET search_path = app; {RIDES}"));
    let pasted = "\u{feff}SET search_path = app;\r\n-- slow\r\nEXPLAIN (ANALYZE) SELECT id FROM ride WHERE dock = $1; -- end";
    let result = run(&database, pasted, indexes().params(vec![Some("17".into())])).await;
    assert!(winner(&result).proposal.setup[0].contains("app.ride"));
    let error = try_run(&database, pasted, indexes().params(vec![None, None])).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    assert!(error.hint().unwrap().contains("--param"));
}

#[tokio::test]
async fn sql_that_only_the_server_can_read_is_optimised_from_its_plan() {
    let sql = "SELECT id FROM ride WHERE dock = 17 AND metres BETWEEN SYMMETRIC 900 AND 3";
    assert!(afs_sql::parse(sql, afs::Engine::PostgreSql).is_err());
    let result = run(&TestDatabase::new(RIDES), sql, indexes()).await;
    assert!(winner(&result).proposal.setup[0].contains("(dock"));
}

#[tokio::test]
async fn writes_are_timed_with_their_deferred_checks_and_rolled_back() {
    let database = TestDatabase::new(&format!(
        "{RIDES}
         CREATE TABLE dock AS SELECT g AS id FROM generate_series(0, 5010) g;
         ALTER TABLE dock ADD PRIMARY KEY (id);
         ALTER TABLE ride ADD FOREIGN KEY (dock) REFERENCES dock DEFERRABLE INITIALLY DEFERRED;
         CREATE TABLE log (id serial PRIMARY KEY, ride int, at timestamptz DEFAULT now());
         ANALYZE;"
    ));
    let before = database.psql(FINGERPRINT);
    for sql in [
        "UPDATE ride SET metres = metres + 1 WHERE dock = 17",
        "DELETE FROM dock WHERE id > 5005",
        "INSERT INTO log (ride) SELECT id FROM ride WHERE dock = 17",
    ] {
        let result = run(&database, sql, indexes()).await;
        assert!(winner(&result).proposal.setup[0].contains("ride (dock"), "{sql}");
        assert_eq!(winner(&result).verdict, Some(Verdict::Proven), "{sql}");
    }
    assert_eq!(database.psql(FINGERPRINT), before);
    assert_eq!(database.psql("SELECT is_called FROM log_id_seq"), "f");
}

#[tokio::test]
async fn a_trigger_that_searches_by_a_foreign_key_gets_its_index() {
    let database = TestDatabase::new(&format!(
        "{RIDES}
         CREATE TABLE dock AS SELECT g AS id, 0 AS rides FROM generate_series(0, 5000) g;
         ALTER TABLE dock ADD PRIMARY KEY (id);
         ALTER TABLE ride ADD FOREIGN KEY (dock) REFERENCES dock;
         CREATE FUNCTION recount() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
             UPDATE dock SET rides = (SELECT count(*) FROM ride r WHERE r.dock = NEW.dock) WHERE id = NEW.dock;
             RETURN NEW; END';
         CREATE TRIGGER recount AFTER UPDATE ON ride FOR EACH ROW EXECUTE FUNCTION recount();
         ANALYZE;"
    ));
    let result = run(&database, "UPDATE ride SET metres = 0 WHERE id BETWEEN 1 AND 5", indexes()).await;
    assert!(winner(&result).proposal.setup[0].contains("ride (dock"));
}

#[tokio::test]
async fn an_idle_index_does_not_win_because_its_control_replans_a_trigger() {
    let joins: String = (1..7).map(|n| format!(" JOIN counter c{n} USING (id)")).collect();
    let database = TestDatabase::new(&format!(
        "CREATE TABLE counter (id int PRIMARY KEY, hits int, spare int);
         INSERT INTO counter SELECT g, 0, g FROM generate_series(1, 5000) g;
         CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM FROM counter {joins} WHERE id = 1; RETURN NEW; END';
         CREATE TRIGGER look BEFORE UPDATE ON counter FOR EACH ROW EXECUTE FUNCTION look();
         ANALYZE;"
    ));
    let options = only(&[r#"{"setup": "CREATE INDEX ON counter (spare)"}"#]);
    let result = run(&database, "UPDATE counter SET hits = 1 WHERE id = 7", options).await;
    assert_eq!(result.proposals[0].status, TrialStatus::Measured);
    assert!(result.winner.is_none(), "{}", result.rationale);
}

#[tokio::test]
async fn an_index_that_row_level_security_hides_from_the_application_does_not_win() {
    let database = TestDatabase::new(
        "CREATE TABLE doc AS SELECT g AS id, 7 AS tenant, jsonb_build_object('ref', 'r' || g) AS body
         FROM generate_series(1, 50000) g;
         ALTER TABLE doc ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON doc USING (tenant = current_setting('app.tenant')::int);
         ANALYZE;",
    );
    let role = format!("{}_app", database.name());
    database.psql(&format!("CREATE ROLE {role}; GRANT SELECT ON doc TO {role}"));
    let sql = "SELECT id FROM doc WHERE body ->> 'ref' = 'r42'";
    let options = only(&[r#"{"setup": ["CREATE INDEX ON doc ((body ->> 'ref'))"]}"#]);
    assert!(run(&database, sql, options.clone()).await.winner.is_some());

    let mut application = Application::default();
    application.role = Some(role);
    application.settings.insert("app.tenant".into(), "7".into());
    let result = run(&database, sql, options.application(application)).await;
    assert_eq!(result.baseline.rows, Some(1));
    assert_eq!(result.proposals[0].status, TrialStatus::Unchanged);
    assert!(result.winner.is_none());
}

#[tokio::test]
async fn bad_proposals_and_proposers_do_not_end_the_run() {
    struct Broken;
    #[async_trait]
    impl Proposer for Broken {
        fn name(&self) -> &str {
            "broken"
        }
        async fn propose(&self, _: &Evidence, _: &[Trial]) -> Result<Vec<Draft>> {
            Err(Error::new(ErrorKind::Extension, "out of ideas"))
        }
    }
    let options = only(&[
        r#"{"setup": ["DROP TABLE ride"]}"#,
        r#"{"setup": ["CREATE INDEX ON ride ((1 / dock))"]}"#,
        r#"{"query": "SELECT id, metres FROM ride WHERE id = 17"}"#,
        r#"{"sql_commands": ["CREATE INDEX ON ride (dock)"], "estimated_impact": {"improvement": 1}}"#,
    ]);
    let result = run(&TestDatabase::new(RIDES), BY_DOCK, options.proposer(Arc::new(Broken))).await;
    let statuses: Vec<_> = result.proposals.iter().map(|trial| trial.status).collect();
    assert_eq!(
        statuses,
        [TrialStatus::Refused, TrialStatus::Failed, TrialStatus::Measured, TrialStatus::Measured]
    );
    assert!(result.proposals[1].detail.as_ref().unwrap().contains("division by zero"));
    assert_eq!(result.proposals[2].verdict, Some(Verdict::Different));
    assert_eq!(winner(&result).proposal.id, "p4");
    assert_eq!(result.warnings[0], "The proposer broken failed: out of ideas");
}

#[tokio::test]
async fn a_proposer_cannot_vouch_for_its_own_rewrite() {
    let mut draft = Draft::default();
    // The same rows on this data alone.
    draft.query = Some(
        "SELECT id, metres FROM ride WHERE id = ANY (ARRAY(SELECT generate_series(17, 100000, 5000)))".into(),
    );
    draft.proof = Some(vec!["trust me".into()]);
    let result = run(&TestDatabase::new(RIDES), BY_DOCK, only(&[]).proposal("sure", draft)).await;
    assert_eq!(result.proposals[0].proposal.proof, None);
    assert!(!result.proposals[0].verdict.unwrap().keeps_answer());
    assert!(result.winner.is_none());
}

#[tokio::test]
async fn a_part_that_adds_nothing_is_removed() {
    let both = r#"{"setup": ["CREATE INDEX ON ride (dock)", "CREATE INDEX ON ride (metres)"]}"#;
    let options = only(&[both]).kinds([Kind::Statistics]);
    let result = run(&TestDatabase::new(RIDES), BY_DOCK, options).await;
    assert_eq!(winner(&result).proposal.proposer, "simplifier");
    assert_eq!(winner(&result).proposal.setup.len(), 1);
}

#[tokio::test]
async fn with_no_winner_it_says_where_the_time_goes() {
    let database = TestDatabase::new(RIDES);
    let result = run(&database, "SELECT sum(metres + dock) FROM ride", indexes()).await;
    assert!(result.winner.is_none());
    assert!(result.rationale.contains("Seq Scan on public.ride"), "{}", result.rationale);

    let result = run(&database, BY_DOCK, indexes().policy(Policy::default().storage_budget(1000))).await;
    assert!(result.winner.is_none());
    assert!(result.rationale.contains("storage budget"), "{}", result.rationale);
}

#[tokio::test]
async fn a_spent_budget_returns_the_best_so_far_and_names_the_rest() {
    let options = only(&[
        r#"{"setup": ["CREATE INDEX ON ride (dock)"]}"#,
        r#"{"setup": ["CREATE INDEX ON ride (dock, metres)"]}"#,
    ]);
    let options = options.time_budget(Duration::ZERO).statement_timeout(Duration::from_secs(60));
    let result = run(&TestDatabase::new(RIDES), BY_DOCK, options).await;
    assert_eq!(winner(&result).proposal.id, "p1");
    assert_eq!(result.proposals[1].status, TrialStatus::Untried);
    assert!(result.rationale.contains("time budget ran out: p2"), "{}", result.rationale);
}

#[tokio::test]
async fn a_baseline_that_is_cut_off_gives_a_lower_bound() {
    let sql = "SELECT sum((SELECT max(metres) FROM ride WHERE dock = g)) FROM generate_series(1, 2000) g";
    let options = only(&[r#"{"setup": ["CREATE INDEX ON ride (dock, metres)"]}"#]);
    let options = options.statement_timeout(Duration::from_secs(1));
    let result =
        run(&TestDatabase::new(&format!("{RIDES} ALTER DATABASE :DBNAME SET jit = off")), sql, options).await;
    assert!(result.baseline.timed_out);
    assert!(winner(&result).measurement.as_ref().unwrap().lower_bound);
}

#[tokio::test]
async fn a_trial_that_changes_the_forks_row_counts_is_measured_against_a_fresh_fork() {
    // The planner believes that `tiny` has one row in a great many pages, until any index is built on it.
    let database = TestDatabase::new(&format!(
        "{RIDES}
         CREATE TABLE tiny AS SELECT g AS dock FROM generate_series(1, 3000) g;
         UPDATE pg_class SET reltuples = 1, relpages = 1000 WHERE relname = 'tiny';"
    ));
    let sql = "SELECT count(*) FROM tiny a JOIN tiny b ON a.dock = b.dock";
    let options = only(&[r#"{"setup": ["ANALYZE tiny"]}"#, r#"{"settings": {"geqo": "off"}}"#]);
    let result = run(&database, sql, options).await;
    assert_eq!(winner(&result).proposal.id, "p1");
    assert_eq!(result.proposals[1].plan.as_ref().unwrap().shape(), result.baseline.plan.shape());
}

#[tokio::test]
async fn an_estimate_needs_no_fork_and_names_no_winner() {
    let result = run(&TestDatabase::new(RIDES), BY_DOCK, indexes().estimate_only(true)).await;
    assert!(result.winner.is_none() && result.fork.is_none() && result.baseline.ms.is_none());
    let first = &result.proposals[0];
    assert!(first.proposal.setup[0].contains("(dock"));
    assert_eq!((first.speedup, first.storage.unwrap().measured), (None, false));
}

#[tokio::test]
async fn an_earlier_rewrite_with_its_index_is_the_first_trial_under_other_literals() {
    let database = TestDatabase::new(
        "CREATE TABLE pass AS SELECT g AS id, timestamptz '2025-01-01' + g * interval '5 minutes' AS at
         FROM generate_series(1, 100000) g; ANALYZE",
    );
    let folder = tempfile::tempdir().unwrap();
    let options =
        indexes().kinds_named("index,query_rewrite").unwrap().state_dir(StateDir::new(folder.path()));
    let on = |day: &str| format!("SELECT id FROM pass WHERE at::date = date '{day}'");
    let first = run(&database, &on("2025-03-10"), options.clone()).await;
    let second = run(&database, &on("2025-04-20"), options).await;
    let (earlier, again) = (&winner(&first).proposal, &second.proposals[0].proposal);
    assert!(winner(&first).parameter_sets.iter().any(|set| set.measurement.is_some()), "{:?}", first.winner);
    assert_eq!((earlier.setup.len(), &again.setup), (1, &earlier.setup));
    assert!(again.query.as_ref().unwrap().contains("2025-04-20"));
}
