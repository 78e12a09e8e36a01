//! Sessions and forks on real files.

use std::fs;
use std::time::Duration;

use afs_bench::conformance;
use afs_core::{
    Application, Call, Database, ErrorKind, Fork, ForkProvider, ForkRequest, ForkState, QueryExecutor,
    Statement, StatementKind, TableKind, TableName, TypeCategory, Volatility,
};

use crate::testing::TestFile;
use crate::{DuckDb, FileForks};

const LIMIT: Duration = Duration::from_secs(60);
const FILES: &str = "
    CREATE TABLE sale AS SELECT i AS id, i % 2 AS shop FROM range(10) AS numbers (i);
    COPY sale TO 'FOLDER/sales' (FORMAT parquet, PARTITION_BY shop);
    COPY sale TO 'FOLDER/sale.csv';
    COPY sale TO 'FOLDER/private.csv';
    CREATE VIEW lake AS FROM read_parquet('FOLDER/sales/**/*.parquet', hive_partitioning = true);
    CREATE VIEW sheet AS FROM 'FOLDER/sale.csv';";

fn read(sql: &str) -> Call {
    Call::new(Statement::new(sql, StatementKind::Select), LIMIT)
}

async fn fork(file: &TestFile) -> (Box<dyn Fork>, Box<dyn QueryExecutor>) {
    let fork = FileForks::new(DuckDb::new(file.path())).create(&ForkRequest::default()).await.unwrap();
    let session = fork.connect(&Application::default()).await.unwrap();
    (fork, session)
}

async fn value(session: &dyn QueryExecutor, sql: &str) -> String {
    session.query(sql, LIMIT).await.unwrap().concat().into_iter().flatten().collect()
}

fn listing(file: &TestFile) -> Vec<(String, Option<Vec<u8>>)> {
    let paths = fs::read_dir(file.folder()).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.map(|path| (path.display().to_string(), fs::read(path).ok())).collect();
    files.sort();
    files
}

#[tokio::test]
async fn the_source_and_its_forks_conform_and_the_folder_is_left_as_it_was() {
    let file = TestFile::new(conformance::FIXTURE);
    let (source, before) = (DuckDb::new(file.path()), listing(&file));
    conformance::check_source(&source).await.unwrap();
    conformance::check_provider(&FileForks::new(source.clone()), &source).await.unwrap();
    assert!(listing(&file) == before);
}

#[tokio::test]
async fn views_read_their_files_and_nothing_leaves_the_fork() {
    let file = TestFile::new(FILES);
    let before = listing(&file);
    let (fork, session) = fork(&file).await;
    assert_eq!(
        value(&*session, "SELECT count(*) FROM lake JOIN sheet USING (id) WHERE lake.shop = 1").await,
        "5"
    );
    for sql in [
        "COPY sale TO 'FOLDER/new.csv'",
        "COPY (SELECT 1) TO 'FOLDER/sale.csv'",
        "WITH done AS (COPY (SELECT 1) TO 'FOLDER/sale.csv') SELECT 1",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO 'FOLDER/sale.csv'",
        "SELECT 1; COPY (SELECT 1) TO 'FOLDER/sale.csv'",
        "EXPORT DATABASE 'FOLDER/export'",
        "ATTACH 'FOLDER/other.duckdb'",
        "INSTALL 'FOLDER/none.duckdb_extension'",
        "LOAD 'FOLDER/none.duckdb_extension'",
        "SET profiling_output = 'FOLDER/sale.csv'",
        "FROM enable_logging(storage = 'file', storage_path = 'FOLDER/sale.csv')",
        "FROM query('FROM enable_' || 'profiling()')",
        "CREATE PERSISTENT SECRET key (TYPE http)",
        "FROM sale, 'FOLDER/private.csv'",
    ] {
        let sql = sql.replace("FOLDER", &file.folder().display().to_string());
        for error in
            [session.time(&read(&sql)).await.unwrap_err(), session.execute(&sql, LIMIT).await.unwrap_err()]
        {
            assert!(matches!(error.kind(), ErrorKind::Input | ErrorKind::Refused), "{sql}: {error}");
        }
    }
    let outside = read("SELECT 1").with_settings([("log_query_path".into(), "x".into())].into());
    assert_eq!(session.time(&outside).await.unwrap_err().kind(), ErrorKind::Refused);
    let switches =
        "SELECT current_setting('autoinstall_known_extensions') OR current_setting('enable_external_access')";
    assert_eq!(value(&*session, switches).await, "false");
    drop((session, fork));
    assert!(listing(&file) == before);
}

#[tokio::test]
async fn a_view_whose_file_is_gone_fails_only_its_own_queries() {
    let file = TestFile::new(FILES);
    fs::remove_file(file.folder().join("sale.csv")).unwrap();
    let (_fork, session) = fork(&file).await;
    assert!(session.time(&read("FROM sheet")).await.unwrap_err().message().contains("sale.csv"));
    assert_eq!(session.catalog(None).await.unwrap().tables.len(), 3);
    session.begin().await.unwrap();
    session.empty(&[], LIMIT).await.unwrap();
    session.execute("INSERT INTO lake VALUES (7, 7)", LIMIT).await.unwrap();
    assert_eq!(
        value(&*session, "SELECT (SELECT count(*) FROM sale), count(*) FROM shop.main.lake").await,
        "01"
    );
    session.rollback().await.unwrap();
    assert_eq!(value(&*session, "SELECT count(*) FROM lake").await, "10");
}

#[tokio::test]
async fn a_calls_settings_end_with_it_even_when_it_fails() {
    let file = TestFile::new("CREATE SCHEMA eu; CREATE TABLE eu.t AS SELECT 1 AS a");
    let (_fork, session) = fork(&file).await;
    let shown = "SELECT current_setting('threads'), current_setting('disabled_optimizers'), current_schema()";
    let before = value(&*session, shown).await;
    let settings = [("threads", "5"), ("disabled_optimizers", "join_order"), ("search_path", "eu")];
    let under =
        |sql| read(sql).with_settings(settings.map(|(name, value)| (name.into(), value.into())).into());
    session.begin().await.unwrap();
    assert_eq!(session.time(&under("FROM t WHERE current_setting('threads') = 5")).await.unwrap().rows, 1);
    assert_eq!(
        session.time(&under("SELECT error('no') FROM t")).await.unwrap_err().sqlstate(),
        Some("22000")
    );
    assert_eq!(value(&*session, shown).await, before);
}

#[tokio::test]
async fn the_catalog_has_types_constraints_statistics_and_what_views_and_macros_read() {
    let file = TestFile::new(
        "CREATE TABLE \"Rider\" (\"Id\" int PRIMARY KEY, name text COLLATE nocase, tier enum('a', 'it''s'),
                               tags text[], twice int AS (\"Id\" * 2), fee decimal(5, 2) DEFAULT 1 CHECK (fee > 0));
         CREATE TABLE trip (rider int NOT NULL REFERENCES \"Rider\", code int);
         CREATE UNIQUE INDEX by_code ON trip (code);
         CREATE TABLE other (a int);
         INSERT INTO \"Rider\" (\"Id\") VALUES (3), (4), (9);
         CREATE MACRO lucky() AS (SELECT max(code) * random() FROM trip);
         CREATE VIEW luck AS SELECT lucky() AS other;",
    );
    let session = DuckDb::new(file.path()).connect(&Application::default()).await.unwrap();
    let name = |name| TableName::new("main", name);
    let reach = session.reach(&read("FROM LUCK")).await.unwrap();
    assert_eq!(reach.tables, [name("luck"), name("trip")]);
    assert_eq!(reach.volatile_functions, ["random"]);

    let catalog = session.catalog(Some(&reach.tables)).await.unwrap();
    let [luck, rider, trip] = &catalog.tables[..] else { panic!("{:?}", catalog.tables) };
    assert_eq!((luck.kind, &luck.reads[..]), (TableKind::View, &[name("trip")][..]));
    assert_eq!(
        (&trip.foreign_keys[0].references, &trip.unique_keys[0].columns[0]),
        (&name("rider"), &"code".into())
    );
    assert_eq!(trip.foreign_keys[0].referenced_columns, ["id"]);
    let [id, text, tier, tags, twice, fee] = &rider.columns[..] else { panic!("{rider:?}") };
    let statistics = id.statistics.as_ref().unwrap();
    assert_eq!(
        (rider.rows, statistics.distinct, statistics.histogram.join(" ")),
        (Some(3.0), Some(3.0), "3 9".into())
    );
    assert!(id.not_null && text.nondeterministic && twice.generated.is_some() && rider.checks.len() == 1);
    assert_eq!(tier.labels, ["a", "it's"]);
    assert_eq!((tags.category, tags.element), (TypeCategory::Array, Some(TypeCategory::Text)));
    assert_eq!((fee.base_type.as_str(), fee.default.as_deref()), ("decimal(5,2)", Some("1")));
}

#[tokio::test]
async fn a_plan_of_any_depth_is_read_and_running_it_keeps_its_shape() {
    let file = TestFile::new(conformance::FIXTURE);
    let (_fork, session) = fork(&file).await;
    let joins: String = (1..70).map(|n| format!(" LEFT JOIN book b{n} ON b{n}.id = b0.id + {n}")).collect();
    let settings = [("disabled_optimizers".into(), "join_order".into())];
    let deep = read(&format!("SELECT * FROM book b0{joins}")).with_settings(settings.into());
    let (planned, run) = (session.explain(&deep).await.unwrap(), session.analyze(&deep).await.unwrap());
    assert!(planned.nodes().count() > 64);
    assert_eq!(planned.shape(), run.shape());
    assert_eq!(run.root.actual_rows, Some(1000.0));
}

#[tokio::test]
async fn what_is_new_has_a_size_once_it_is_committed() {
    let file = TestFile::new(conformance::FIXTURE);
    let (_fork, session) = fork(&file).await;
    let total = async || session.inventory().await.unwrap().iter().map(|it| it.bytes).sum::<Option<u64>>();
    let before = total().await.unwrap();
    session.begin().await.unwrap();
    session.execute("CREATE TABLE noise AS SELECT hash(range) FROM range(500000)", LIMIT).await.unwrap();
    assert_eq!(total().await, None);
    session.commit().await.unwrap();
    assert!((4_000_000..6_000_000).contains(&(total().await.unwrap() - before)));
}

#[tokio::test]
async fn a_fork_has_the_rows_that_are_only_in_the_log() {
    let file = TestFile::new("PRAGMA disable_checkpoint_on_shutdown; CREATE TABLE t AS SELECT 7 AS a");
    let before = listing(&file);
    assert_eq!(before.len(), 2);
    assert_eq!(value(&*fork(&file).await.1, "FROM t").await, "7");
    assert!(listing(&file) == before);
}

#[tokio::test]
async fn cleaning_takes_only_this_sources_abandoned_forks() {
    let file = TestFile::new("CREATE TABLE t (a int)");
    let forks = FileForks::new(DuckDb::new(file.path()));
    let (live, _session) = fork(&file).await;
    let marker = fs::read_to_string(format!("{}/afs-fork.json", live.info().id)).unwrap();
    for (folder, marker) in
        [("left", marker.clone()), ("other", marker.replace("shop", "lab")), ("odd", "".into())]
    {
        let folder = file.folder().join(format!(".afs-fork-{folder}"));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("afs-fork.json"), marker).unwrap();
    }
    assert_eq!(forks.list().await.unwrap().len(), 2);
    let cleaned = forks.clean().await.unwrap();
    assert!(cleaned.len() == 1 && cleaned[0].id.ends_with("left"));
    assert_eq!(forks.list().await.unwrap()[0].state, ForkState::InUse);
    assert_eq!(listing(&file).len(), 4);
}

#[tokio::test]
async fn a_file_that_this_process_writes_is_refused() {
    let file = TestFile::new("CREATE TABLE t (a int)");
    let _held = file.hold();
    let error = DuckDb::new(file.path()).connect(&Application::default()).await.err().unwrap();
    assert!(error.message().ends_with("is open for writing in this process"), "{error}");
}

#[tokio::test]
async fn a_schema_may_have_the_databases_name() {
    let file = TestFile::new("CREATE SCHEMA shop; CREATE TABLE shop.shop.sale AS SELECT 7 AS id");
    let (_fork, session) = fork(&file).await;
    let catalog = session.catalog(None).await.unwrap();
    let sale = &catalog.tables[0];
    assert_eq!(sale.columns[0].statistics.as_ref().unwrap().histogram, ["7", "7"]);
    assert!(session.inventory().await.unwrap().iter().any(|object| object.name == sale.name));
}

#[tokio::test]
async fn what_reads_the_clock_or_draws_at_random_is_known_wherever_it_hides() {
    let file = TestFile::new(&format!(
        "{FILES} CREATE VIEW few AS SELECT s.id, random() AS luck FROM 'FOLDER/sale.csv' s JOIN sale USING (id) USING SAMPLE 3"
    ));
    let (_fork, session) = fork(&file).await;
    let reach = session.reach(&read("FROM few")).await.unwrap();
    assert_eq!(reach.tables, [TableName::new("main", "few")]);
    assert_eq!(reach.volatile_functions, ["random", "sample"]);
    let functions = session.catalog(None).await.unwrap().functions;
    assert_eq!([functions["age"], functions["ago"]], [Volatility::Stable; 2]);
}
