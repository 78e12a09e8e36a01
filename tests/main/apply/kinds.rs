use afs_sql::{Denormalization, PartitionScheme};

use super::*;

/// Applies twice and rolls back twice, and looks at the database after each.
async fn round_trip(site: &Site, advice: &Advice, options: &ApplyOptions, between: &str) -> Applied {
    let (before, target) = (site.schema().await, site.target());
    let applied = expect(afs::apply(advice, &target, options).await, ApplyStatus::Applied);
    let after = site.schema().await;
    assert!(after != before && !after.concat().contains("afs_building"), "{after:#?}");
    assert!(expect(afs::apply(advice, &target, options).await, ApplyStatus::Applied).steps.is_empty());
    assert_eq!(site.schema().await, after);

    site.database.psql(between);
    let rows = "SELECT count(*), sum(id + dock_id + day), max(note) FROM ride";
    let expected = site.database.psql(rows);
    for _ in 0..2 {
        expect(afs::rollback(advice, &target, options).await, ApplyStatus::RolledBack);
        assert_eq!(site.schema().await, before);
    }
    assert_eq!(site.database.psql(rows), expected);
    applied
}

#[tokio::test]
async fn an_index_is_built_checked_announced_and_dropped() {
    let newest = TestDatabase::on_newest(&format!("{PARTITIONED}{ROWS}"));
    for (site, steps) in [(Site::new(PLAIN), 1), (Site::new(PARTITIONED), 7), (Site::on(newest), 7)] {
        let applied = round_trip(&site, &site.advice(QUERY, &[INDEX]).await, &site.options(), "").await;
        assert_eq!(applied.steps.len(), steps);
        let validation = &applied.validation[0];
        assert!(validation.before_ms.is_some() && validation.after_ms.is_some());
        assert!(validation.plan.as_ref().unwrap().index_name.is_some());
        assert!(applied.pitr_timestamp.unwrap().parse::<jiff::Timestamp>().is_ok());
        let events = site.events.lock().unwrap();
        let mut ends =
            events.iter().filter(|event| !matches!(event, Event::Step { .. } | Event::Phase { .. }));
        assert!(matches!(ends.next(), Some(Event::OptimizationApplied { .. })));
        assert!(matches!((ends.next(), ends.next()), (Some(Event::TaskCompleted { .. }), None)));
    }
}

#[tokio::test]
async fn statistics_are_undone_but_for_analyze() {
    let setup = [
        "CREATE STATISTICS pair ON dock_id, day FROM ride",
        "ALTER TABLE ride ALTER dock_id SET STATISTICS 500",
    ];
    for site in [Site::new(PLAIN), Site::on(TestDatabase::on_newest(&format!("{PARTITIONED}{ROWS}")))] {
        let applied = round_trip(&site, &site.advice(QUERY, &setup).await, &site.options(), "").await;
        assert!(applied.warnings.concat().contains("ANALYZE has no undo"));

        let analyze = site.advice(QUERY, &["ANALYZE ride"]).await;
        expect(site.apply(&analyze).await, ApplyStatus::Applied);
        let undone = expect(site.rollback(&analyze).await, ApplyStatus::RolledBack);
        assert!(undone.warnings.concat().contains("ANALYZE has no undo"));
    }
}

#[tokio::test]
async fn a_target_that_is_left_is_named() {
    let site = Site::new(PLAIN);
    let advice = site.advice(QUERY, &[INDEX, "ALTER TABLE ride ALTER note SET STATISTICS 500"]).await;
    expect(site.apply(&advice).await, ApplyStatus::Applied);
    site.database.psql("ALTER TABLE ride ALTER note SET NOT NULL");
    let undone = expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
    assert!(undone.warnings.concat().contains("public.ride.note was left"), "{undone:#?}");
}

#[tokio::test]
async fn an_extension_goes_with_its_index_unless_others_have_come_to_use_it() {
    let site = Site::new(PLAIN);
    let setup = ["CREATE EXTENSION pg_trgm", "CREATE INDEX ON ride USING gin (note gin_trgm_ops)"];
    let advice = site.advice("SELECT * FROM ride WHERE note LIKE '%abcdef%'", &setup).await;
    round_trip(&site, &advice, &site.options(), "").await;

    expect(site.apply(&advice).await, ApplyStatus::Applied);
    site.database.psql("CREATE INDEX theirs ON dock USING gin (name gin_trgm_ops)");
    assert!(
        expect(site.rollback(&advice).await, ApplyStatus::RolledBack).warnings.concat().contains("pg_trgm")
    );
    assert_eq!(site.database.psql("SELECT indexname FROM pg_indexes WHERE indexdef ~ 'trgm'"), "theirs");
}

#[tokio::test]
async fn a_view_is_made_and_its_query_handed_over() {
    let site = Site::new(PLAIN);
    let sql = "SELECT day, count(DISTINCT note) FROM ride GROUP BY day";
    let setup = [&*format!("CREATE MATERIALIZED VIEW daily AS {sql}"), "CREATE UNIQUE INDEX ON daily (day)"];
    let advice = Advice::from_optimization(&site.result(sql, &setup, Some("TABLE daily")).await).unwrap();
    let applied = round_trip(&site, &advice, &site.options(), "").await;
    assert_eq!(applied.handover[0].query.as_deref(), Some("TABLE daily"));

    expect(site.apply(&advice).await, ApplyStatus::Applied);
    site.database.psql("CREATE INDEX theirs ON daily (count)");
    let error = expect_error(site.rollback(&advice).await, "did not make: index public.theirs");
    assert!(
        ["--to-timestamp 2", "24 hours"].iter().all(|words| error.hint().unwrap().contains(words)),
        "{error}"
    );
    site.database.psql("DROP INDEX theirs");
    expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
}

#[tokio::test]
async fn partitioning_needs_its_flag_and_its_undo_keeps_later_rows() {
    let site = Site::new(PLAIN);
    let catalog = site.session().await.catalog(None).await.unwrap();
    let ride = catalog.table(&afs::TableName::new("", "ride")).unwrap();
    let script = afs_sql::partition(&catalog, ride, "day", &PartitionScheme::List(vec!["3".into()])).unwrap();
    let advice = site.advice("SELECT max(note) FROM ride WHERE day = 3", &[&script.setup.join(";")]).await;
    expect_error(site.apply(&advice).await, "--allow-blocking");

    let options = site.options().allow_blocking(true);
    site.database.psql("CREATE PUBLICATION everything FOR ALL TABLES");
    let stopped = expect(afs::apply(&advice, &site.target(), &options).await, ApplyStatus::RolledBack);
    assert!(stopped.reason.unwrap_or_default().contains("publication"));
    site.database.psql("DROP PUBLICATION everything");
    round_trip(&site, &advice, &options, "INSERT INTO ride VALUES (-1, 1, 1, 'zz')").await;

    expect(afs::apply(&advice, &site.target(), &options).await, ApplyStatus::Applied);
    expect_error(site.rollback(&advice).await, "--allow-blocking");
    site.database.psql("CREATE INDEX theirs ON ride_rest (note)");
    expect_error(afs::rollback(&advice, &site.target(), &options).await, "(note) on ride_rest");
    site.database.psql("DROP INDEX theirs; ALTER TABLE ride ADD fare int DEFAULT 5");
    expect_error(afs::rollback(&advice, &site.target(), &options).await, "column fare");
    assert_eq!(site.database.psql("SELECT min(fare) FROM ride"), "5");
}

#[tokio::test]
async fn copied_columns_come_and_go() {
    let site = Site::new(PLAIN);
    let [ride, dock] = ["ride", "dock"].map(|name| afs::TableName::new("public", name));
    let copy = Denormalization::new(ride, dock, vec![("dock_id".into(), "id".into())]);
    let setup = copy.copy("name", "dock_name", "text", None).unwrap().setup().join(";");
    let sql = "SELECT count(*) FROM ride LEFT JOIN dock ON dock.id = dock_id WHERE md5(name || note) = ''";
    let result = site
        .result(
            sql,
            &[&setup, "CREATE INDEX ON ride (md5(dock_name || note))"],
            Some("SELECT count(*) FROM ride WHERE md5(dock_name || note) = ''"),
        )
        .await;
    let (advice, options) =
        (Advice::from_optimization(&result).unwrap(), site.options().allow_blocking(true));
    round_trip(&site, &advice, &options, "UPDATE dock SET name = 'moved' WHERE id = 1").await;

    expect(afs::apply(&advice, &site.target(), &options).await, ApplyStatus::Applied);
    site.database.psql("CREATE INDEX unrelated ON ride (day); CREATE INDEX theirs ON ride (dock_name)");
    expect_error(site.rollback(&advice).await, "did not make: index public.theirs\n");
}

#[tokio::test]
async fn a_rewrite_or_a_setting_is_only_handed_over() {
    let site = Site::new(PLAIN);
    let advice = site.advice(QUERY, &["SET work_mem = '64MB'"]).await;
    assert_eq!(
        expect(site.apply(&advice).await, ApplyStatus::Planned).handover[0].settings["work_mem"],
        "64MB"
    );
    assert_eq!(site.database.psql("SHOW work_mem"), "4MB");
}

#[tokio::test]
async fn a_write_is_never_run_on_the_source() {
    let site = Site::new(PLAIN);
    site.database
        .psql("CREATE SEQUENCE runs; CREATE FUNCTION count_run() RETURNS int RETURN nextval('runs')");
    for (sql, index) in [
        ("UPDATE ride SET day = count_run() WHERE dock_id = 7", INDEX),
        ("SELECT count_run() FROM ride WHERE dock_id = 7", INDEX),
        // The foreign key's check uses it, which no plan shows.
        ("DELETE FROM dock WHERE id = count_run()", INDEX),
    ] {
        let advice = site.advice(sql, &[index]).await;
        assert_eq!(expect(site.apply(&advice).await, ApplyStatus::Applied).validation[0].after_ms, None);
        expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
    }
    assert_eq!(site.database.psql("SELECT is_called FROM runs"), "f");
}

#[tokio::test]
async fn a_partition_added_since_the_measurement_is_indexed_too() {
    let site = Site::new(PARTITIONED);
    let advice = site.advice(QUERY, &[INDEX]).await;
    site.database.psql("CREATE TABLE ride_rest PARTITION OF ride DEFAULT");
    round_trip(&site, &advice, &site.options(), "").await;
}
