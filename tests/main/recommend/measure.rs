//! Trying recommendations on a fork.

use afs::recommend::{ChangeType, Constraints, MeasureOptions, Options, RecommendationResult, measure};
use afs::{Application, ErrorKind, Target};
use afs_postgres::testing::TestDatabase;

use super::collect_from;

const SETUP: &str = "
    CREATE EXTENSION pg_stat_statements;
    CREATE TABLE reading (id int PRIMARY KEY, taken int NOT NULL, doc jsonb NOT NULL);
    INSERT INTO reading SELECT n, n % 4, jsonb_build_object('kwh', n % 97) FROM generate_series(1, 8000) n;
    VACUUM ANALYZE;
    SELECT pg_stat_statements_reset(0, (SELECT oid FROM pg_database WHERE datname = current_database()), 0);
    SELECT format('SELECT sum((doc ->> ''kwh'')::numeric) FROM reading WHERE taken = %s', g % 4)
        FROM generate_series(1, 40) g \\gexec";

fn change(result: &RecommendationResult, kind: ChangeType) -> &afs::recommend::FinalRecommendation {
    let mut changes = result.recommendations.iter().chain(&result.rejected);
    changes.find(|change| change.cost_analysis.change.change_type == kind).unwrap()
}

#[tokio::test]
async fn a_gain_that_needs_new_text_is_measured_only_with_that_text() {
    let database = TestDatabase::new(SETUP);
    let (input, target) = (collect_from(&database.url()).await, Target::new(Some(&database.url())));
    let mut result =
        afs::recommend(&input, &Options::default().constraints(Constraints::unlimited())).unwrap();
    let cost = change(&result, ChangeType::PromoteFields).cost_analysis.clone();
    let query = &cost.performance_impact.affected_query_details[0].query_id;

    let misnamed = MeasureOptions::default().rewritten("PROMOTE", query, "SELECT 1");
    let error = measure(&mut result, &input, &target, &misnamed).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Input && error.message().contains("\"PROMOTE\""), "{error}");

    let sql = "SELECT sum(doc_kwh) FROM reading WHERE taken = $2";
    let options = MeasureOptions::default().with_rejected(true).rewritten(&cost.change_id, query, sql);
    measure(&mut result, &input, &target, &options).await.unwrap();
    let promoted = change(&result, ChangeType::PromoteFields).measured.as_ref().unwrap();
    assert!(promoted.error.is_none() && promoted.queries[0].after_ms.is_some(), "{promoted:?}");
    assert!(promoted.net_time_ms_per_day.is_some() && promoted.build_time_ms.is_some());
    let moved = change(&result, ChangeType::Normalize).measured.as_ref().unwrap();
    assert!(moved.queries[0].skipped.as_ref().unwrap().contains("rewritten"), "{moved:?}");
    assert!(moved.storage_mb.unwrap().measured > 0.2 && moved.net_time_ms_per_day.is_none());
    assert_eq!(database.psql("SELECT count(*) FROM pg_attribute WHERE attname = 'doc_kwh'").trim(), "0");
}

#[tokio::test]
async fn statements_are_measured_as_the_application() {
    let database = TestDatabase::new(SETUP);
    let (input, target) = (collect_from(&database.url()).await, Target::new(Some(&database.url())));
    let mut result =
        afs::recommend(&input, &Options::default().constraints(Constraints::unlimited())).unwrap();
    assert!(input.workload.queries.iter().all(|query| !query.sql_text.contains("pg_stat_statements")));
    let promotion = change(&result, ChangeType::PromoteFields).clone();
    let cost = promotion.cost_analysis.clone();
    let query = &cost.performance_impact.affected_query_details[0].query_id;
    (result.recommendations, result.rejected) = (vec![promotion], Vec::new());

    let role = format!("{}_stranger", database.name());
    database.psql(&format!("CREATE ROLE {role}"));
    let mut stranger = Application::default();
    stranger.role = Some(role);
    let sql = "SELECT sum(doc_kwh) FROM reading WHERE taken = $2";
    let options = MeasureOptions::default().application(stranger).rewritten(&cost.change_id, query, sql);
    measure(&mut result, &input, &target, &options).await.unwrap();
    let measured = result.recommendations[0].measured.as_ref().unwrap();
    assert!(measured.error.is_none() && measured.queries[0].after_ms.is_none(), "{measured:?}");
    assert!(measured.queries[0].skipped.is_some(), "{measured:?}");
}
