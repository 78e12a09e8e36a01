//! What each step locks, and its online form.

use afs::check::{Blocks, Step};
use afs::{CheckVerdict, Target};
use afs_postgres::testing::TestDatabase;

use super::{LIBRARY, options, run};

const MORE: &str = "
    CREATE TABLE version (n int); INSERT INTO version VALUES (1); CREATE TABLE idle (n int);
    CREATE TABLE part (n int) PARTITION BY RANGE (n); CREATE TABLE part_1 PARTITION OF part DEFAULT;
    INSERT INTO part SELECT generate_series(1, 50); CREATE MATERIALIZED VIEW names AS SELECT id FROM reader;
    CREATE UNIQUE INDEX ON names (id)";

/// Each line is one migration, after what its last working step blocks.
const MIGRATIONS: &str = "
    none   BEGIN; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; ALTER TABLE loan ADD a int DEFAULT 1; UPDATE version SET n = 2; COMMIT
    writes CREATE INDEX ON loan (title)
    none   CREATE INDEX CONCURRENTLY ON loan (a)
    none   REINDEX INDEX CONCURRENTLY loan_reader
    reads  REINDEX INDEX loan_reader
    none   CREATE INDEX ON idle (n)
    writes CREATE INDEX ON part (n)
    reads  ALTER TABLE loan ALTER a SET NOT NULL, ADD CHECK (a > 0)
    reads  ALTER TABLE reader ADD UNIQUE (card)
    reads  ALTER TABLE reader ALTER visits TYPE bigint
    none   ALTER TABLE loan ADD CONSTRAINT b CHECK (a < 9) NOT VALID; ALTER TABLE loan VALIDATE CONSTRAINT b
    reads  BEGIN; ALTER TABLE loan ADD CONSTRAINT c CHECK (a < 8) NOT VALID; ALTER TABLE loan VALIDATE CONSTRAINT c; END
    writes ALTER TABLE loan ADD FOREIGN KEY (a) REFERENCES reader
    none   BEGIN; CREATE TABLE tag (loan int); ALTER TABLE tag ADD FOREIGN KEY (loan) REFERENCES loan; COMMIT
    none   CREATE TABLE old AS TABLE loan; CREATE INDEX ON old (id)
    writes UPDATE reader SET visits = 1
    none   UPDATE reader SET visits = 2 WHERE card LIKE 'aa%'
    none   DO $$ BEGIN FOR n IN 0..3 LOOP UPDATE reader SET visits = 3 WHERE id % 4 = n; COMMIT; END LOOP; END $$
    reads  VACUUM FULL reader
    none   VACUUM ANALYZE loan
    reads  REFRESH MATERIALIZED VIEW names
    none   REFRESH MATERIALIZED VIEW CONCURRENTLY names
    writes DO $$ BEGIN UPDATE reader SET visits = 4; COMMIT; END $$
    reads  REINDEX TABLE part
    none   TRUNCATE part
    writes ALTER TABLE loan RENAME TO gone; ALTER TABLE old RENAME TO loan; CREATE INDEX ON loan (reader)";

#[tokio::test]
async fn steps_block_what_they_really_lock_and_their_online_forms_block_nothing() {
    let schema = format!("{LIBRARY}; {MORE}");
    let labelled = Vec::from_iter(MIGRATIONS.trim().lines().map(|line| line.trim().split_once(' ').unwrap()));
    for database in [TestDatabase::new(&schema), TestDatabase::on_newest(&schema)] {
        let all = labelled.iter().fold(options(&[]), |all, (_, sql)| all.migration(*sql, *sql));
        let result = run(&database, all).await;
        assert_eq!(result.verdict, CheckVerdict::Blocking);
        for (expected, sql) in &labelled {
            let worst = result.steps.iter().filter(|step| step.file == *sql).map(|step| step.blocks).max();
            assert_eq!(format!("{:?}", worst.unwrap()).to_lowercase(), *expected, "{sql}");
        }
        let rewritten =
            Vec::from_iter(result.steps.iter().flat_map(|step| &step.rewritten).map(|it| &it.name));
        assert_eq!(rewritten, ["reader", "reader", "names"]);

        let forms = Vec::from_iter(result.steps.iter().flat_map(|step| step.online.clone()));
        let online = format!("ALTER TABLE loan ADD a int DEFAULT 1; {}", forms.join(";\n"));
        let result = run(&database, options(&[]).migration("online", online)).await;
        assert!(
            forms.len() > 10 && result.steps.iter().all(|step| step.blocks == Blocks::None),
            "{:#?}",
            result.steps
        );
    }
}

#[tokio::test]
async fn a_blocking_step_names_the_statements_that_would_wait() {
    let database = TestDatabase::new(LIBRARY);
    let statements = [
        ("read", "SELECT title FROM loan WHERE id = 1"),
        ("lend", "INSERT INTO loan (reader, title) VALUES (1, 'a')"),
    ];
    let migration = "CREATE INDEX ON loan (title); ALTER TABLE loan ADD n int; CREATE INDEX ON loan (n);
        COPY reader FROM stdin;\n0\ta\tb\t0\tf\n\\.\n";
    let options = options(&statements).migration("m.sql", migration).single_transaction(true);
    let result = run(&database, options.clone()).await;
    let waiting = Vec::from_iter(result.steps.iter().map(|step: &Step| step.waiting.join(" ")));
    assert_eq!(waiting, ["", "lend", "", "read lend", "", ""]);
    assert!(result.steps[1].locks[0].ms > result.steps[1].ms + result.steps[3].ms);
    assert_eq!(result.verdict, CheckVerdict::Blocking);
    assert_eq!(run(&database, options.allow_blocking(true)).await.verdict, CheckVerdict::Safe);
}

#[tokio::test]
async fn a_migration_that_fails_gives_its_step_and_its_line() {
    let database = TestDatabase::new("CREATE TABLE t AS SELECT 1 AS n");
    for (sql, told) in [
        (
            "ANALYZE;\n\nALTER TABLE t\n DROP m",
            "step 2 (m.sql, line 3) failed: ALTER TABLE t DROP m: column \"m\"",
        ),
        ("BEGIN; CREATE INDEX CONCURRENTLY ON t (n); COMMIT", "cannot run inside a transaction block"),
        ("LOCK TABLE t; ANALYZE t", "LOCK TABLE can only be used in transaction blocks"),
        ("BEGIN; DROP TABLE t", "ends inside a transaction"),
    ] {
        let options = options(&[("a", "SELECT n FROM t")]).migration("m.sql", sql);
        let error = afs::check(&Target::new(Some(&database.url())), &options).await.unwrap_err();
        assert!(error.message().contains(told) && error.kind() == afs::ErrorKind::Input, "{error}");
    }
}
