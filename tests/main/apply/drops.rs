//! Dropping the user's indexes: which go, and that they come back as they were.

use afs::{Framework, TuneOptions, Tuning, Workload};
use afs_postgres::testing::{self, wait_until};

use super::faults::Cable;
use super::*;

/// All that the server keeps of each index.
const INDEXES: &str = "
SELECT pg_get_indexdef(indexrelid), indisvalid, indisclustered, reltablespace, obj_description(indexrelid),
       (SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = indexrelid),
       ARRAY(SELECT attstattarget FROM pg_attribute WHERE attrelid = indexrelid ORDER BY attnum)
FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE relnamespace = 'public'::regnamespace ORDER BY 1";

impl Site {
    async fn tune(&self, workload: Workload, kinds: &str) -> Tuning {
        tune_on(&self.target(), workload, kinds).await.unwrap()
    }

    /// Runs a script, whose scans are counted by the time that this returns.
    fn run(&self, sql: &str) {
        self.database.psql(&format!("{sql}; SELECT pg_stat_force_next_flush(); SELECT"));
    }
}

async fn tune_on(target: &Target, workload: Workload, kinds: &str) -> Result<Tuning> {
    let options = TuneOptions::default().state_dir(None).time_budget(Duration::from_secs(120));
    afs::tune(&workload, target, &options.kinds_named(kinds)?).await
}

fn dropped(result: &Tuning) -> Vec<&str> {
    let mut names =
        Vec::from_iter(result.needless_indexes.iter().filter(|it| it.dropped).map(|it| &*it.name));
    names.sort_unstable();
    names
}

#[track_caller]
fn kept<'a>(result: &'a Tuning, name: &str) -> &'a str {
    let listed = result.needless_indexes.iter().find(|it| it.name == name);
    listed
        .and_then(|it| it.kept_because.as_deref())
        .unwrap_or_else(|| panic!("{:#?}", result.needless_indexes))
}

#[tokio::test]
async fn only_what_nothing_needs_is_dropped_and_new_indexes_come_first() {
    let site = Site::new(PLAIN);
    site.run(
        "ALTER TABLE ride ADD a int, ADD b int, ADD c int, ADD d int, ADD e int, ADD f int, ADD g int;
         UPDATE ride SET a = id, b = id, c = id, d = id, e = id % 2, f = id, g = id; VACUUM FULL ANALYZE ride;
         CREATE INDEX for_key ON ride (dock_id); CREATE UNIQUE INDEX only_one ON ride (lower(note));
         CREATE INDEX idle ON ride (note); CREATE INDEX like_key ON ride (id);
         CREATE INDEX for_report ON ride (a); CREATE INDEX for_skipped ON ride (b);
         CREATE INDEX for_function ON ride (c); CREATE INDEX for_plan ON ride (d);
         CREATE INDEX narrow ON ride (e); CREATE INDEX twin_1 ON ride (g); CREATE INDEX twin_2 ON ride (g);
         CREATE FUNCTION fare(n int) RETURNS int STABLE LANGUAGE plpgsql
             AS 'BEGIN RETURN (SELECT sum(day) FROM ride WHERE c = n); END';
         SELECT note FROM ride WHERE a = 5",
    );
    let workload = Workload::default()
        .sql("page", "SELECT note FROM ride WHERE e = 1 ORDER BY f LIMIT 5")
        .sql("plan", "SELECT note FROM ride WHERE d = 5")
        .sql("function", "SELECT fare(5)")
        .sql("skipped", "SELECT note FROM ride JOIN scratch USING (day) WHERE b = 5")
        .sql("write", "INSERT INTO ride (id, day, note) VALUES (20000, 1, 'new')");
    let result = site.tune(workload.clone(), "index,drop_index").await;
    assert_eq!(dropped(&result), ["idle", "like_key", "narrow", "twin_2"], "{:#?}", result.needless_indexes);
    assert!(kept(&result, "for_key").contains("foreign key") && kept(&result, "twin_1").contains("twin_2"));
    assert!(kept(&result, "for_skipped").contains("not measured"));
    assert!(result.setup[0].starts_with("CREATE INDEX") && result.freed_bytes > 0);
    let write = result.statements.iter().find_map(|row| row.write).unwrap();
    assert!(write.wal_bytes_after < write.wal_bytes_before);

    let (advice, before) = (Advice::from_tuning(&result).unwrap(), site.database.psql(INDEXES));
    expect(site.apply(&advice).await, ApplyStatus::Applied);
    assert!(!site.database.psql(INDEXES).contains("narrow"));
    expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
    assert_eq!(site.database.psql(INDEXES), before);

    let lookup = Workload::default().sql("one", "SELECT note FROM ride WHERE id = 5");
    assert!(site.tune(lookup, "all").await.setup.is_empty());
    let options = OptimizeOptions::default().kinds_named("drop_index").unwrap();
    assert!(
        afs::optimize(QUERY, &site.target(), &options).await.unwrap_err().hint().unwrap().contains("tune")
    );
}

#[tokio::test]
async fn the_undo_is_exact_in_psql_and_wherever_it_is_cut_off() {
    let site = Site::new(PARTITIONED);
    let space = site.database.name();
    site.run(&format!(
        r#"SET allow_in_place_tablespaces = on; CREATE TABLESPACE {space} LOCATION '';
         CREATE INDEX "it's; odd" ON dock (lower(name) COLLATE "C" DESC) INCLUDE (id) WITH (fillfactor = 70)
             TABLESPACE {space} WHERE name <> ' WHERE ';
         COMMENT ON INDEX "it's; odd" IS E'a\\b''; --'; ALTER INDEX "it's; odd" ALTER 1 SET STATISTICS 9;
         CREATE INDEX by_note ON ride (note); COMMENT ON INDEX ride_early_note_idx IS 'part';
         ALTER TABLE ride_early CLUSTER ON ride_early_note_idx"#
    ));
    let (result, before) = (site.tune(Workload::default(), "drop_index").await, site.database.psql(INDEXES));
    assert_eq!(dropped(&result), ["by_note", "it's; odd"]);
    let text = afs_report::text::tuning(&result);
    assert!(text.contains("2 indexes can be dropped") && text.contains("counters go back"), "{text}");
    let advice = Advice::from_json(&serde_json::to_string(&result).unwrap()).unwrap();
    site.database.psql(&afs::emit(&advice, None, Framework::Sql, None).await.unwrap().file.text);
    let after = site.database.psql(INDEXES);
    assert_eq!(after.lines().count(), 1);
    expect_error(site.rollback(&advice).await, "no journal");
    site.database.psql(&result.undo.join(";\n"));
    assert_eq!(site.database.psql(INDEXES), before);

    for point in 0.. {
        let cable = Cable::to(&site, point % 4);
        expect_error(afs::apply(&advice, &cable.target(&site), &site.options()).await, "again to resume");
        if point < 4 {
            expect(site.apply(&advice).await, ApplyStatus::Applied);
            assert_eq!(site.database.psql(INDEXES), after, "at {point}");
        }
        let cable = Cable::to(&site, point);
        let outcome = afs::rollback(&advice, &cable.target(&site), &site.options()).await;
        expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
        assert_eq!(site.database.psql(INDEXES), before, "at {point}");
        if point % 4 == 3 && !cable.has_failed() {
            expect(outcome, ApplyStatus::RolledBack);
            break;
        }
    }

    expect(site.apply(&advice).await, ApplyStatus::Applied);
    site.run("DROP TABLE ride_late; CREATE TABLE ride_new PARTITION OF ride DEFAULT; CREATE INDEX by_note ON dock (id)");
    expect_error(site.rollback(&advice).await, "has been taken");
    site.run("DROP INDEX by_note");
    expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
    assert_eq!(
        site.database.psql(
            "SELECT bool_and(indisvalid), count(*) FROM pg_index WHERE indrelid::regclass::text ~ '^ride'"
        ),
        "t|3"
    );
}

#[tokio::test]
async fn a_drop_that_is_cut_off_midway_is_finished_or_taken_back() {
    let site = Site::new(PLAIN);
    site.run("CREATE INDEX idle ON ride (note)");
    let advice = Advice::from_tuning(&site.tune(Workload::default(), "drop_index").await).unwrap();
    let before = site.database.psql(INDEXES);
    for resumes in [false, true] {
        let cable = Cable::to(&site, 0);
        expect_error(afs::apply(&advice, &cable.target(&site), &site.options()).await, "again to resume");
        // The first thing that a concurrent drop commits.
        site.run("UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'idle'::regclass");
        if resumes {
            expect(site.apply(&advice).await, ApplyStatus::Applied);
            assert!(!site.database.psql(INDEXES).contains("idle"));
        }
        expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
        assert_eq!(site.database.psql(INDEXES), before);
    }
}

#[tokio::test]
async fn apply_looks_again_and_fresh_counters_prove_nothing() {
    let site = Site::new(PLAIN);
    site.run("CREATE INDEX idle ON ride (note); CREATE INDEX like_key ON ride (id)");
    let mut result = site.tune(Workload::default(), "drop_index").await;
    let (advice, url) = (Advice::from_tuning(&result).unwrap(), site.database.url());
    let programs = site.database.server().programs().clone();
    let while_asking = Confirm::new(move |_| {
        let scan = "SELECT FROM ride WHERE note = 'x'; SELECT pg_stat_force_next_flush(); SELECT";
        testing::psql(&programs, &url, scan).is_ok()
    });
    let outcome = afs::apply(&advice, &site.target(), &site.options().confirm(while_asking)).await;
    assert!(expect(outcome, ApplyStatus::RolledBack).reason.unwrap().contains("scans is now 1"));
    expect_error(site.apply(&advice).await, "scans is now 1");

    site.run("SELECT pg_stat_reset()");
    let fresh = site.tune(Workload::default(), "drop_index").await;
    assert!(dropped(&fresh) == ["like_key"] && kept(&fresh, "idle").contains("too little"));

    let edited = serde_json::to_string(&result).unwrap().replace("like_key", "ride_pkey");
    expect_error(site.apply(&Advice::from_json(&edited).unwrap()).await, "uniqueness");
    result = serde_json::from_str(&edited.replace("(note)", "(note); DROP TABLE ride")).unwrap();
    assert!(Advice::from_tuning(&result).unwrap_err().message().contains("second statement"));
}

#[tokio::test]
async fn a_replicas_scans_count_and_one_that_was_not_given_is_missed() {
    let setup = format!("{PLAIN}{ROWS} CREATE INDEX idle ON ride (day); CREATE INDEX remote ON ride (note)");
    let site = Site::on(TestDatabase::on(&testing::start(testing::server_options()), &setup));
    let (backup, programs) = (tempfile::tempdir().unwrap(), site.database.server().programs());
    let mut command = programs.command("pg_basebackup");
    command.args([
        "--checkpoint=fast",
        "--no-sync",
        "--write-recovery-conf",
        "--dbname",
        &site.database.url(),
    ]);
    assert!(command.arg("--pgdata").arg(backup.path()).status().unwrap().success());
    let standby = testing::start(testing::server_options().restore(backup.path()));
    let url = standby.url(site.database.name());
    wait_until(|| site.database.psql("SELECT count(*) FROM pg_stat_replication") == "1");
    let scan = "SELECT FROM ride WHERE note = 'x'; SELECT pg_stat_force_next_flush(); SELECT";
    testing::psql(programs, &url, scan).unwrap();

    let is_warned = |result: &Tuning| result.warnings.iter().any(|it| it.contains("--replica"));
    let alone = site.tune(Workload::default(), "drop_index").await;
    assert!(dropped(&alone) == ["idle", "remote"] && is_warned(&alone));
    let target = site.target().replica(&url).replica(&url);
    let both = tune_on(&target, Workload::default(), "drop_index").await.unwrap();
    assert!(dropped(&both) == ["idle"] && !is_warned(&both) && both.counters.len() == 2);
    expect_error(afs::apply(&Advice::from_tuning(&alone).unwrap(), &target, &site.options()).await, "remote");

    let stranger = site.target().replica(standby.url("postgres"));
    let error = tune_on(&stranger, Workload::default(), "drop_index").await.unwrap_err();
    assert!(error.message().contains("no physical replica"));
    let absent = site.target().replica(format!("host={} password=hunter2", backup.path().display()));
    let error = tune_on(&absent, Workload::default(), "drop_index").await.unwrap_err();
    assert!(error.message().contains("replica 1") && !format!("{error:?}{absent:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_partition_keeps_what_its_own_statements_and_keys_need() {
    let site = Site::on(TestDatabase::new(
        "CREATE TABLE owner (id int PRIMARY KEY); CREATE TABLE event (day int, a int, b int, c int) PARTITION BY LIST (day);
         CREATE TABLE today PARTITION OF event DEFAULT; ALTER TABLE today ADD FOREIGN KEY (b) REFERENCES owner;
         CREATE INDEX whole_a ON event (a); CREATE INDEX twin_a ON today (a);
         CREATE INDEX whole_b ON event (b); CREATE INDEX whole_c ON event (c)",
    ));
    site.run("INSERT INTO event (a) SELECT generate_series(1, 5000); ANALYZE; SELECT FROM event WHERE a = 5");
    let result = site.tune(Workload::default(), "drop_index").await;
    let gone = dropped(&result);
    assert!(matches!(gone[..], ["whole_a" | "twin_a", "whole_c"]), "{:#?}", result.needless_indexes);
}
