use afs::{Change, ErrorKind};

use super::*;

#[tokio::test]
async fn without_consent_it_only_plans() {
    let site = Site::new(PLAIN);
    let (advice, before) = (site.advice(QUERY, &[INDEX]).await, site.schema().await);
    let shown = Confirm::new(|question| !question.contains("CREATE INDEX CONCURRENTLY by_dock"));
    for options in [
        site.options().dry_run(true),
        site.options().confirm(Confirm::default()),
        site.options().confirm(shown),
    ] {
        let planned = expect(afs::apply(&advice, &site.target(), &options).await, ApplyStatus::Planned);
        assert_eq!(planned.steps[0].sql, "CREATE INDEX CONCURRENTLY by_dock ON public.ride (dock_id)");
        assert_eq!(site.schema().await, before);
    }
}

#[tokio::test]
async fn an_edited_result_is_refused() {
    let site = Site::new(PLAIN);
    let (result, before) = (site.result(QUERY, &[INDEX], None).await, site.schema().await);
    let edits: [fn(&mut afs::Proposal); 6] = [
        |winner| winner.setup.push("DROP TABLE dock CASCADE".into()),
        |winner| winner.setup[0] = "CREATE INDEX other ON ride (day)".into(),
        |winner| winner.undo[0] = "DROP TABLE ride".into(),
        |winner| winner.query = Some("DELETE FROM ride".into()),
        |winner| drop(winner.settings.insert("session_replication_role".into(), "replica".into())),
        |winner| {
            let (table, setup) = (afs::TableName::new("public", "ride"), vec!["DROP TABLE ride".into()]);
            winner.changes = vec![Change::Denormalization { table, setup, undo: Vec::new() }];
            let printed = afs_sql::script(&winner.changes, afs_sql::Mode::Online);
            (winner.setup, winner.undo) = (printed.setup, printed.undo);
        },
    ];
    for edit in edits {
        let mut edited = result.clone();
        edit(&mut edited.winner.as_mut().unwrap().proposal);
        let outcome = async { site.apply(&Advice::from_optimization(&edited)?).await };
        let error = outcome.await.unwrap_err();
        assert!(error.kind() == ErrorKind::Refused && error.message().contains("refused"), "{error}");
    }
    assert_eq!(site.schema().await, before);
}

#[test]
fn what_is_not_advice_says_so() {
    for (json, cause) in [
        ("", "not a result"),
        ("SELECT 1", "not a result"),
        (r#"{"format_version": 2, "command": "optimize"}"#, "format_version 2"),
        (r#"{"format_version": 1, "command": "verify"}"#, "nothing measured"),
        (r#"{"format_version": 1, "command": "optimize", "winner": null}"#, "no winner"),
        (r#"{"format_version": 1, "command": "tune"}"#, "no advice"),
    ] {
        let error = Advice::from_json(json).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.message().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn another_database_or_a_changed_table_needs_the_flag() {
    let (staging, production) = (Site::new(PLAIN), Site::new(PLAIN));
    let advice = staging.advice(QUERY, &[INDEX]).await;
    expect_error(production.apply(&advice).await, "measured on another database");
    staging.database.psql("ALTER TABLE ride ADD fare int CHECK (fare > 0)");
    expect_error(staging.apply(&advice).await, "public.ride has changed in its constraints and definition");

    for site in [staging, production] {
        let options = site.options().allow_other_database(true);
        expect(afs::apply(&advice, &site.target(), &options).await, ApplyStatus::Applied);
        assert_eq!(expect(site.rollback(&advice).await, ApplyStatus::RolledBack).steps.len(), 1);
    }
}

#[tokio::test]
async fn a_missing_privilege_changes_nothing() {
    let site = Site::new(PLAIN);
    let role = site.database.name();
    site.database.psql(&format!("CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data"));
    let target = Target::new(Some(&site.database.url_as(role)));
    for setup in [INDEX, "ANALYZE ride"] {
        let advice = site.advice(QUERY, &[setup]).await;
        expect_error(afs::apply(&advice, &target, &site.options()).await, "does not own ride");
    }
    site.database
        .psql(&format!("ALTER TABLE ride OWNER TO {role}; REVOKE CREATE ON SCHEMA public FROM PUBLIC"));
    let advice = site.advice(QUERY, &[INDEX]).await;
    expect_error(afs::apply(&advice, &target, &site.options()).await, "CREATE on schema public");

    // The role's own limits must not cut the build short.
    site.database
        .psql(&format!("GRANT CREATE ON SCHEMA public TO {role}; ALTER ROLE {role} SET lock_timeout = 1"));
    expect(afs::apply(&advice, &target, &site.options()).await, ApplyStatus::Applied);
}

#[tokio::test]
async fn what_this_apply_did_not_make_is_neither_adopted_nor_dropped() {
    let site = Site::new(PLAIN);
    let advice = site.advice(QUERY, &[INDEX, "CREATE STATISTICS pair ON dock_id, day FROM ride"]).await;
    let theirs = "SELECT count(*) FROM pg_indexes WHERE indexname = 'by_dock'";
    site.database.psql(INDEX);
    expect_error(site.apply(&advice).await, "the name public.by_dock is taken");
    expect_error(site.rollback(&advice).await, "no journal");
    assert_eq!(site.database.psql(theirs), "1");

    site.database.psql("DROP INDEX by_dock");
    expect(site.apply(&advice).await, ApplyStatus::Applied);
    site.database.psql(&format!("DROP INDEX by_dock; {INDEX}"));
    let undone = expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
    assert!(undone.warnings.concat().contains("public.by_dock was left"), "{undone:?}");
    assert_eq!(site.database.psql(&format!("{theirs}; SELECT count(*) FROM pg_statistic_ext")), "1\n0");
}

#[tokio::test]
async fn a_failed_build_is_rolled_back() {
    let site = Site::new(PARTITIONED);
    let advice = site.advice(QUERY, &["CREATE INDEX ON ride (dock_id, (1 / (day - 9)))"]).await;
    let before = site.schema().await;
    let outcome = expect(site.apply(&advice).await, ApplyStatus::RolledBack);
    assert!(outcome.reason.unwrap().contains("division by zero") && outcome.events.is_empty());
    assert_eq!(site.schema().await, before);
}

#[tokio::test]
async fn a_change_that_hurts_on_the_source_is_rolled_back() {
    let site = Site::new(PLAIN);
    // Along the new index, the planner hopes for an early match and pays for the slow test on far more rows.
    site.database.psql(
        "CREATE FUNCTION slow(int) RETURNS bool STABLE COST 1 LANGUAGE plpgsql
         AS 'BEGIN PERFORM pg_sleep(0.001); RETURN true; END';
         CREATE INDEX recent ON ride (dock_id)",
    );
    let sql = "SELECT id FROM ride WHERE slow(id) AND dock_id >= (SELECT 999) ORDER BY id + 0 LIMIT 1";
    let (advice, before) =
        (site.advice(sql, &["CREATE INDEX ON ride ((id + 0))"]).await, site.schema().await);
    let outcome = expect(site.apply(&advice).await, ApplyStatus::RolledBack);
    assert!(outcome.reason.as_ref().unwrap().contains("got slower"), "{outcome:?}");
    assert_eq!(site.schema().await, before);
}

#[tokio::test]
async fn an_index_that_the_source_does_not_use_is_rolled_back() {
    let site = Site::new(PLAIN);
    let advice = site.advice("DELETE FROM ride WHERE day >= 0", &[INDEX]).await;
    assert!(
        expect(site.apply(&advice).await, ApplyStatus::RolledBack)
            .reason
            .unwrap()
            .contains("does not use by_dock")
    );
}

#[tokio::test]
async fn a_journal_that_outlived_its_work_claims_nothing() {
    let site = Site::new(PLAIN);
    let target = "ALTER TABLE ride ALTER dock_id SET STATISTICS 500";
    let advice = site.advice(QUERY, &[target]).await;
    expect(site.apply(&advice).await, ApplyStatus::Applied);
    site.database.psql(&format!("ALTER TABLE ride ALTER dock_id SET STATISTICS -1; {target}"));
    expect_error(site.rollback(&advice).await, "no journal");
    assert_eq!(site.database.psql("SELECT count(*) FROM pg_attribute WHERE attstattarget = 500"), "1");
}
