//! Snapshots: what the file holds, what its rows are like, and what the pipelines make of it.

use std::fs;
use std::path::PathBuf;

use afs::{
    Advice, ApplyOptions, ApplyStatus, CheckOptions, CheckVerdict, ErrorKind, Kind, OptimizeOptions,
    Progress, Snapshot, SnapshotOptions, StateDir, Target, TuneOptions, Verdict, VerifyOptions, Workload,
};
use afs_core::{Application, Database};
use afs_postgres::SnapshotSource;
use afs_postgres::testing::TestDatabase;
use tempfile::TempDir;

const RIDES: &str = "
    CREATE TABLE dock (id int PRIMARY KEY);
    CREATE TABLE ride (id int PRIMARY KEY, dock int NOT NULL REFERENCES dock, rider text NOT NULL, metres int NOT NULL);
    INSERT INTO dock SELECT generate_series(1, 5000);
    INSERT INTO ride SELECT g, 1 + g % 5000, 'rider ' || g % 7000, g % 900 FROM generate_series(1, 100000) g;
    VACUUM ANALYZE;";

/// A snapshot's file, in a folder that holds the state too.
struct Taken {
    snapshot: Snapshot,
    folder: TempDir,
}

impl Taken {
    async fn new(url: &str, workload: Workload, options: &SnapshotOptions) -> Self {
        let snapshot = afs::snapshot(&workload, &Target::new(Some(url)), options).await.unwrap();
        let taken = Self { snapshot, folder: TempDir::new().unwrap() };
        afs::snapshot::write(&taken.snapshot, taken.file()).unwrap();
        taken
    }

    async fn of(db: &TestDatabase, sql: &str) -> Self {
        Self::new(&db.url(), Workload::default().sql("q", sql), &SnapshotOptions::default()).await
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("snapshot.json")
    }

    fn state(&self) -> StateDir {
        StateDir::new(self.folder.path().join("state"))
    }

    fn target(&self) -> Target {
        Target::new(self.file().to_str()).state_dir(self.state())
    }

    fn source(&self, limit: u64) -> SnapshotSource {
        SnapshotSource::new(self.file(), limit, self.folder.path().join("rows"))
    }

    fn optimizing(&self) -> OptimizeOptions {
        OptimizeOptions::default().kinds([Kind::Index]).state_dir(self.state())
    }
}

async fn value(source: &SnapshotSource, sql: &str) -> String {
    let session = source.connect(&Application::default()).await.unwrap();
    session.query(sql, std::time::Duration::from_secs(20)).await.unwrap().concat().pop().flatten().unwrap()
}

fn is_near(found: &str, wanted: &str, factor: f64) -> bool {
    let [found, wanted] = [found, wanted].map(|count| count.parse::<f64>().unwrap());
    found <= factor * wanted && wanted <= factor * found
}

#[tokio::test]
async fn no_marked_value_is_in_the_file() {
    let db = TestDatabase::new(include_str!("../fixtures/snapshot/marked.sql"));
    let log = "\
2026-01-01 10:00:00 UTC [7] LOG:  statement: SET app.tenant = 'zqmark'
2026-01-01 10:00:00 UTC [7] LOG:  duration: 1.0 ms  execute <unnamed>: SELECT id FROM secret WHERE rare = $1 AND whole > 8675309
2026-01-01 10:00:00 UTC [7] DETAIL:  parameters: $1 = 'zqmark-7'
2026-01-01 10:00:01 UTC [7] LOG:  duration: 1.0 ms  statement: SELECT /* zqmark */ id FROM secret WHERE born = '1987-06-05' AND doc ->> 'zqmark' = E'zqmark1'
2026-01-01 10:00:02 UTC [7] LOG:  duration: 1.0 ms  statement: UPDATE secret SET ratio = 9.87654 WHERE id IN (86753090001, 86753090002)
2026-01-01 10:00:03 UTC [7] LOG:  duration: 1.0 ms  statement: SELECT zq FROM gone WHERE a = 'zqmark'
";
    db.psql("SELECT id FROM secret WHERE common = 'zqmark1' /* zqmark */");
    let own = "SELECT id FROM secret WHERE common = first_common() AND doc ? 'deep'";
    for (workload, statements) in
        [(Workload::default().sql("server", log).sql("own", own), 5), (Workload::default(), 1)]
    {
        let taken = Taken::new(&db.url(), workload, &SnapshotOptions::default()).await;
        let text = fs::read_to_string(taken.file()).unwrap();
        for mark in [
            "zqmark",
            "7a716d61726b",
            "8675309",
            "8,675,309",
            "1987-06-05",
            "13:57:24",
            "9.87654",
            "203.0.113",
        ] {
            assert!(!text.contains(mark), "{:?}", text.lines().find(|line| line.contains(mark)));
        }
        assert!(taken.snapshot.statements.len() >= statements, "{:?}", taken.snapshot.statements);
    }

    let taken = Taken::new(
        &db.url(),
        Workload::default().sql("own", own),
        &SnapshotOptions::default().keep_values("SECRET.common"),
    )
    .await;
    assert_eq!(
        Vec::from_iter(taken.snapshot.literals()["public.secret.common"].clone()),
        ["zqmark0", "zqmark1", "zqmark2"]
    );
    assert_eq!(
        taken.snapshot.warnings,
        ["In public.secret, AFS cannot make up values of the type pair for two, which will be NULL."]
    );
    let source = taken.source(u64::MAX);
    assert_eq!(
        value(&source, "SELECT count(*) FROM secret WHERE common = 'zqmark1' AND doc ? 'deep'").await,
        "1000"
    );
}

#[tokio::test]
async fn rows_obey_every_constraint_whole_or_scaled_and_are_the_same_each_time() {
    let db = TestDatabase::new(include_str!("../fixtures/snapshot/constraints.sql"));
    let taken = Taken::of(&db, "SELECT * FROM takings").await;
    let rules = "SELECT count(*) + (SELECT count(*) FROM pg_index WHERE indisvalid AND indrelid >= 16384) \
                 FROM pg_constraint WHERE convalidated AND oid >= 16384";
    let digest = "SELECT md5(string_agg(l::text, '' ORDER BY ctid)) FROM line l";
    let mut digests = Vec::new();
    for limit in [u64::MAX, taken.snapshot.bytes_at(0.4), u64::MAX] {
        let source = taken.source(limit);
        let filled = source.open(&Progress::default()).await.unwrap();
        let synthetic = filled.synthetic();
        assert!(
            filled.warnings().is_empty() && synthetic.unfilled.is_empty(),
            "{:?} {synthetic:?}",
            filled.warnings()
        );
        assert_eq!(value(&source, rules).await, db.psql(rules));
        for table in &taken.snapshot.tables {
            let own = format!(
                "SELECT count(*) FROM {} WHERE tableoid::regclass::text <> 'old_note' OR '{0}' ~ 'old'",
                table.name
            );
            let (found, wanted) = (value(&source, &own).await, table.rows_at(synthetic.scale).to_string());
            assert!(is_near(&found, &wanted, 1.05), "{} has {found} of {wanted}", table.name);
        }
        let fan_out =
            value(&source, "SELECT count(*)::float8 / count(DISTINCT (tenant_id, invoice_id)) FROM line")
                .await;
        assert!(is_near(&fan_out, "2.5", 1.2), "{fan_out}");
        assert_eq!(value(&source, "SELECT count(*) FROM takings").await, "3");
        digests.push(value(&source, digest).await);
    }
    assert!(digests[0] == digests[2] && digests[0] != digests[1]);
}

#[tokio::test]
async fn conditions_pick_what_they_did_at_the_source() {
    let (setup, statements) =
        include_str!("../fixtures/snapshot/conditions.sql").split_once("-- statements\n").unwrap();
    let db = TestDatabase::on_newest(setup);
    let taken = Taken::of(&db, statements).await;
    let (source, mut off) = (taken.source(u64::MAX), Vec::new());
    for sql in statements.lines() {
        let (found, wanted) = (value(&source, sql).await, db.psql(sql));
        off.extend((!is_near(&found, &wanted, 1.6)).then(|| format!("{found} for {wanted}: {sql}")));
    }
    assert!(off.is_empty(), "{off:#?}");
    let order = "SELECT avg(place) FROM (SELECT row_number() OVER (ORDER BY ctid) AS place, state FROM item) i \
                 WHERE state = 'new'";
    let (found, wanted) = (value(&source, order).await, db.psql(order));
    assert!(is_near(&found, &wanted, 1.01), "{found} for {wanted}");
}

#[tokio::test]
async fn an_index_that_the_planner_takes_only_in_a_tie_does_not_win() {
    let db = TestDatabase::new(include_str!("../fixtures/cases/21-correlated-columns/setup.sql"));
    let sql = include_str!("../fixtures/cases/21-correlated-columns/query.sql");
    let taken = Taken::of(&db, sql).await;
    let result = afs::optimize(sql, &taken.target(), &taken.optimizing()).await.unwrap();
    let details = Vec::from_iter(result.proposals.iter().filter_map(|trial| trial.detail.as_deref()));
    assert!(result.winner.is_none(), "{:?}", result.winner.map(|it| it.proposal.title));
    assert!(details.iter().any(|it| it.contains("the source may not use it")), "{details:?}");
    let options = TuneOptions::default().kinds([Kind::Index]).state_dir(taken.state());
    let tuned = afs::tune(&Workload::default(), &taken.target(), &options).await.unwrap();
    assert!(tuned.setup.is_empty(), "{:?}", tuned.setup);
}

#[tokio::test]
async fn advice_from_a_scaled_snapshot_is_marked_and_applies_to_the_real_database() {
    let (db, sql) = (TestDatabase::new(RIDES), "SELECT sum(metres) FROM ride WHERE rider = $1");
    let reader = format!("{}_reader", db.name());
    db.psql(&format!("CREATE ROLE {reader} LOGIN; GRANT SELECT ON dock, ride TO {reader}; ALTER ROLE {reader} SET default_transaction_read_only = on"));
    let taken =
        Taken::new(&db.url_as(&reader), Workload::default().sql("q", sql), &SnapshotOptions::default()).await;
    let target = taken.target().size_limit(taken.snapshot.bytes_at(0.5));
    let result = afs::optimize(sql, &target, &taken.optimizing()).await.unwrap();
    let (winner, synthetic) =
        (result.winner.as_ref().unwrap(), result.fork.as_ref().unwrap().synthetic.as_ref().unwrap());
    assert!((synthetic.scale - 0.5).abs() < 0.01 && synthetic.reproduced == ["q"], "{synthetic:?}");
    assert!(result.warnings[0].contains("synthetic rows") && !winner.storage.unwrap().measured);

    let (advice, options) = (
        Advice::from_optimization(&result).unwrap(),
        ApplyOptions::default().state_dir(taken.state()).confirm(afs::Confirm::yes()),
    );
    assert!(afs::apply(&advice, &target, &options).await.unwrap_err().message().contains("is a snapshot"));
    let other = TestDatabase::new(RIDES);
    assert_eq!(
        afs::apply(&advice, &Target::new(Some(&other.url())), &options).await.unwrap_err().kind(),
        ErrorKind::Refused
    );
    let applied = afs::apply(&advice, &Target::new(Some(&db.url())), &options).await.unwrap();
    assert_eq!(applied.status, ApplyStatus::Applied, "{applied:?}");
    let built = db.psql("SELECT sum(pg_relation_size(indexrelid)) FROM pg_index WHERE indrelid = 'ride'::regclass AND NOT indisprimary");
    assert!(
        is_near(&winner.storage.unwrap().bytes.to_string(), &built, 1.3),
        "{:?} for {built}",
        winner.storage
    );
}

#[tokio::test]
async fn a_role_that_only_reads_records_writes_and_a_step_that_rows_fail_is_no_finding() {
    let db = TestDatabase::new(RIDES);
    let reader = format!("{}_reader", db.name());
    db.psql(&format!("CREATE ROLE {reader} LOGIN IN ROLE pg_read_all_data"));
    let writes = "UPDATE ride SET metres = $1 WHERE rider = 'rider 5' AND id > $2; DELETE FROM ride WHERE metres = 7; \
                  INSERT INTO dock (id) VALUES (0)";
    let taken =
        Taken::new(&db.url_as(&reader), Workload::default().sql("w", writes), &SnapshotOptions::default())
            .await;
    let counted = Vec::from_iter(taken.snapshot.tables[1].conditions.iter().map(|set| &set.each[0].sql));
    assert_eq!(counted, ["rider = 'rider 5'::text", "metres = 7"]);
    let target = taken.target();
    for (migration, verdict) in [
        ("ALTER TABLE dock RENAME id TO number", CheckVerdict::Regression),
        ("DELETE FROM ride WHERE rider = 'rider 6'", CheckVerdict::Inconclusive),
        ("ALTER TABLE ride ADD CHECK (rider LIKE 'rider %')", CheckVerdict::Inconclusive),
    ] {
        let options =
            CheckOptions::default().state_dir(taken.state()).allow_blocking(true).migration("m", migration);
        assert_eq!(afs::check(&target, &options).await.unwrap().verdict, verdict, "{migration}");
    }
}

#[tokio::test]
async fn a_view_reads_under_its_owners_policies_and_a_column_that_never_repeats_does_not() {
    let db = TestDatabase::new(
        "CREATE TABLE t AS SELECT g * 3 AS id, g % 4 = 0 AS is_open FROM generate_series(1, 4321) g; ANALYZE",
    );
    let guest = format!("{}_guest", db.name());
    db.psql(&format!(
        "CREATE ROLE {guest}; ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY open ON t USING (is_open); GRANT SELECT ON t TO {guest};
         CREATE VIEW v AS TABLE t; ALTER VIEW v OWNER TO {guest}"
    ));
    let taken = Taken::of(&db, "SELECT * FROM v").await;
    let source = taken.source(u64::MAX);
    assert!(is_near(&value(&source, "SELECT count(*) FROM v").await, "1080", 1.01));
    assert_eq!(value(&source, "SELECT count(DISTINCT id) FROM t").await, "4321");
}

#[tokio::test]
async fn its_workload_is_tuned_and_checked_on_rows_that_are_kept() {
    let db = TestDatabase::new(&format!(
        "CREATE EXTENSION pg_stat_statements; {RIDES} CREATE INDEX by_dock ON ride (dock); CREATE INDEX idle ON ride (metres);"
    ));
    db.psql("SELECT pg_stat_statements_reset(0, (SELECT oid FROM pg_database WHERE datname = current_database()), 0)");
    db.psql(
        &"SELECT count(*) FROM ride WHERE rider = 'rider 5'; SELECT rider FROM ride WHERE dock = 7;"
            .repeat(5),
    );
    let taken = Taken::new(&db.url(), Workload::default(), &SnapshotOptions::default()).await;
    let options = TuneOptions::default().kinds([Kind::Index, Kind::DropIndex]).state_dir(taken.state());
    let tuned = afs::tune(&Workload::default(), &taken.target(), &options).await.unwrap();
    // The source's counters are not in the file, so nothing is dropped as unused.
    assert!(matches!(&tuned.setup[..], [index] if index.contains("(rider)")), "{:?}", tuned.setup);

    let (said, heard) = std::sync::mpsc::channel();
    let progress = Progress::new(move |event| said.send(format!("{event:?}")).unwrap());
    let options = CheckOptions::default().state_dir(taken.state()).progress(progress);
    let target = taken.target();
    let dropped = afs::check(&target, &options.clone().migration("m", "DROP INDEX by_dock")).await.unwrap();
    assert_eq!(dropped.verdict, CheckVerdict::Regression);
    let restarted = afs::check(&target, &options.with("shared_buffers", "160MB")).await.unwrap();
    assert!(restarted.statements.iter().all(|row| row.before_ms.is_some()), "{restarted:?}");
    assert!(heard.try_iter().all(|event| !event.contains("Filling")));
}

#[tokio::test]
async fn whatever_reads_a_table_that_cannot_be_filled_is_inconclusive() {
    let db = TestDatabase::new(
        "CREATE TABLE signed (body text NOT NULL, mark text NOT NULL CHECK (left(md5(body), 8) = left(mark, 8)));
         CREATE TABLE open (id int);
         INSERT INTO signed SELECT g, md5(g::text) FROM generate_series(1, 100) g; INSERT INTO open VALUES (1); ANALYZE",
    );
    let sql = "SELECT body FROM signed WHERE mark > 'a'";
    let taken = Taken::of(&db, sql).await;
    let target = taken.target();
    let optimized = afs::optimize(sql, &target, &taken.optimizing()).await.unwrap();
    assert!(
        optimized.winner.is_none()
            && optimized.inconclusive[0].starts_with("public.signed could not be filled")
    );
    let tuned = afs::tune(&Workload::default(), &target, &TuneOptions::default().state_dir(taken.state()))
        .await
        .unwrap();
    assert!(!tuned.inconclusive.is_empty());
    let options =
        CheckOptions::default().state_dir(taken.state()).migration("m", "ALTER TABLE signed ADD n int");
    assert_eq!(afs::check(&target, &options).await.unwrap().verdict, CheckVerdict::Inconclusive);
    for (sql, verdict) in
        [(sql, Verdict::Inconclusive), ("SELECT id FROM open WHERE id > 0", Verdict::Tested)]
    {
        let verified =
            afs::verify(sql, &format!("{sql} AND true"), &target, &VerifyOptions::default()).await.unwrap();
        assert_eq!(verified.finding.verdict.keeps_answer(), verdict.keeps_answer(), "{verified:?}");
    }
}

#[tokio::test]
async fn a_file_is_not_trusted() {
    let db = TestDatabase::new("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
    let mut taken = Taken::of(&db, "SELECT id FROM t").await;
    let (file, text) = (taken.file(), taken.snapshot.to_json());
    for (bad, cause) in [
        (text[..text.len() / 2].to_owned(), "snapshot.json is cut short"),
        (String::new(), "snapshot.json is cut short"),
        (
            text.replace("\"format_version\": 1", "\"format_version\": 2"),
            "snapshot.json has format_version 2",
        ),
        (r#"{"format_version": 1, "command": "tune"}"#.to_owned(), "is a result of `afs tune`"),
    ] {
        fs::write(&file, bad).unwrap();
        let error = afs::optimize("SELECT 1", &taken.target(), &taken.optimizing()).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.message().contains(cause), "{error}");
    }
    assert!(afs::snapshot::write(&taken.snapshot, &file).unwrap_err().message().contains("is no snapshot"));

    // Any account could write here.
    let outside = TempDir::new().unwrap();
    fs::set_permissions(outside.path(), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let copy = format!("COPY (SELECT 1) TO '{}'", outside.path().join("mark").display());
    let schema = &mut taken.snapshot.schema;
    schema.before_rows.extend([
        "SET ROLE afs_fork_owner".to_owned(),
        format!("DO $$BEGIN RESET ROLE; EXECUTE $q${copy}$q$; END$$"),
        "CREATE EXTENSION dblink".to_owned(),
        format!("CREATE FUNCTION escape() RETURNS int LANGUAGE plpgsql AS $$BEGIN RESET ROLE; EXECUTE $q${copy}$q$; RETURN 1; END$$"),
    ]);
    taken.snapshot.server.extensions.push(("dblink".into(), "public".into()));
    taken.snapshot.server.settings.insert("session_preload_libraries".into(), "missing".into());
    taken.snapshot.server.roles[0]
        .member_of
        .extend(["pg_write_server_files", "afs_fork_owner"].map(str::to_owned));
    fs::write(&file, taken.snapshot.to_json()).unwrap();
    let source = taken.source(u64::MAX);
    let powers = "SELECT concat(pg_has_role('pg_write_server_files', 'MEMBER'), to_regproc('dblink_exec') IS NOT NULL, \
                  EXISTS (SELECT FROM pg_roles WHERE rolsuper AND (rolcanlogin OR pg_has_role(oid, 'MEMBER'))))";
    assert_eq!(value(&source, powers).await, "fff");
    let options = CheckOptions::default()
        .state_dir(taken.state())
        .with("shared_buffers", "64MB")
        .migration("m", "SELECT escape()");
    assert!(afs::check(&taken.target(), &options).await.is_err());
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);

    taken.snapshot.server.roles[0].name = "afs_fork_owner".into();
    fs::write(&file, taken.snapshot.to_json()).unwrap();
    assert!(taken.source(u64::MAX).open(&Progress::default()).await.is_err());
}
