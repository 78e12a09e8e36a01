//! What a finding says, and what bad input gets.

use std::time::Duration;

use afs::verify::DataOutcome;
use afs::{Application, ErrorKind, Target, Verdict};
use afs_postgres::testing::TestDatabase;

use super::{quick, verify};

const PETS: &str = "CREATE TABLE pet (id serial PRIMARY KEY, name text NOT NULL, age int);
    INSERT INTO pet (name, age) VALUES ('Biscuit', 12), ('Mango', 3);";

#[tokio::test]
async fn real_rows_are_shown_apart_from_the_reason_and_the_witness_is_one_row() {
    let database = TestDatabase::new(PETS);
    let finding = verify(
        &database,
        "SELECT name FROM pet WHERE age >= 12",
        "SELECT name FROM pet WHERE age > 12",
        &quick(),
    )
    .await;
    assert_eq!(finding.data.difference.unwrap().original, [[Some("Biscuit".to_owned())]]);
    assert!(!finding.reason.contains("Biscuit"), "{}", finding.reason);
    assert_eq!(finding.witness.unwrap(), ["INSERT INTO public.pet (id, name, age) VALUES (1, 'a', 12);"]);
    assert_eq!(database.psql("SELECT count(*), nextval('pet_id_seq') FROM pet"), "2|3");
}

#[tokio::test]
async fn a_rewrite_that_fails_or_has_other_columns_is_different() {
    let database = TestDatabase::new(PETS);
    for (rewrite, reason) in [
        ("SELECT age FROM pets", "does not exist"),
        ("SELECT age FROM pet WHERE", "syntax error"),
        ("SELECT age, id FROM pet", "(age) and the rewrite (age, id)"),
        ("SELECT age AS years FROM pet", "named age in the original and years"),
        ("SELECT age::bigint FROM pet", "integer in the original and bigint"),
        ("SELECT name::int AS age FROM pet", "fails on the fork's data"),
        ("SELECT age * id / id AS age FROM pet", "fails where the original does not"),
    ] {
        let finding = verify(&database, "SELECT age FROM pet", rewrite, &quick()).await;
        assert_eq!(finding.verdict, Verdict::Different, "{rewrite}");
        assert!(finding.reason.contains(reason) && !finding.reason.contains("Biscuit"), "{}", finding.reason);
    }
}

#[tokio::test]
async fn an_original_that_fails_is_bad_input_but_generated_rows_that_fail_it_are_skipped() {
    let database = TestDatabase::new(PETS);
    let target = Target::new(Some(&database.url()));
    let error = afs::verify("SELECT 1 FROM cat", "SELECT 1", &target, &quick()).await.unwrap_err();
    assert_eq!((error.kind(), error.sqlstate()), (ErrorKind::Input, Some("42P01")));

    let finding = verify(
        &database,
        "SELECT 60 / age AS x FROM pet",
        "SELECT 60 / nullif(age, 0) AS x FROM pet",
        &quick(),
    )
    .await;
    assert_eq!(finding.verdict, Verdict::Tested);
    assert!(finding.search.unwrap().skipped > 0);
}

#[tokio::test]
async fn an_original_that_times_out_is_still_searched() {
    let database = TestDatabase::new("CREATE TABLE n AS SELECT generate_series(1, 3000) AS x");
    let options = quick().statement_timeout(Duration::from_millis(500));
    let finding = verify(
        &database,
        "SELECT count(*) FROM n a, n b, n c",
        "SELECT count(*) * count(*) * count(*) AS count FROM n",
        &options,
    )
    .await;
    assert_eq!((finding.verdict, finding.data.outcome), (Verdict::Tested, DataOutcome::OriginalTimedOut));
    assert!(finding.reason.contains("ran out of time"), "{}", finding.reason);
}

#[tokio::test]
async fn real_values_are_borrowed_where_none_can_be_made_up() {
    let schema = "CREATE TABLE pass (n int, word text NOT NULL CONSTRAINT known CHECK (md5(word) = '15b29ffdce66e10527a65bc6d71ad94d'));";
    let (original, rewrite) = ("SELECT n FROM pass WHERE n > 4", "SELECT n FROM pass WHERE n > 5");

    let finding = verify(&TestDatabase::new(schema), original, rewrite, &quick()).await;
    assert_eq!(finding.verdict, Verdict::Inconclusive);
    assert_eq!(finding.reason, "no rows could be generated for public.pass: constraint known");

    let filled = TestDatabase::new(&format!("{schema} INSERT INTO pass VALUES (1, 'swordfish');"));
    let finding = verify(&filled, original, rewrite, &quick()).await;
    assert!(finding.witness_has_real_values);
    assert_eq!(finding.witness.unwrap(), ["INSERT INTO public.pass (n, word) VALUES (5, 'swordfish');"]);
}

#[tokio::test]
async fn the_role_and_its_settings_hold_on_generated_rows() {
    let database =
        TestDatabase::new("CREATE TABLE doc (id int PRIMARY KEY, tenant int NOT NULL, at timestamptz)");
    let role = format!("{}_app", database.name());
    database.psql(&format!(
        "CREATE ROLE {role}; GRANT SELECT ON doc TO {role}; ALTER TABLE doc ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON doc USING (tenant = current_setting('app.tenant')::int)"
    ));
    let mut application = Application::default();
    application.role = Some(role);
    application.settings.insert("app.tenant".into(), "7341".into());
    let options = quick().application(application);
    let (original, rewrite) = ("SELECT id FROM doc", "SELECT id FROM doc WHERE tenant = 7341");
    assert_eq!(verify(&database, original, rewrite, &options).await.verdict, Verdict::Tested);
    assert_eq!(verify(&database, original, rewrite, &quick()).await.verdict, Verdict::Different);

    let day = "SELECT at::date FROM doc";
    let finding =
        verify(&database, day, &format!("SET timezone = 'Pacific/Kiritimati'; {day}"), &quick()).await;
    assert_eq!(finding.verdict, Verdict::Different);
}

#[tokio::test]
async fn a_seed_fixes_the_search() {
    let database = TestDatabase::new(PETS);
    let mut found = Vec::new();
    for _ in 0..2 {
        let finding = verify(
            &database,
            "SELECT DISTINCT name, age FROM pet",
            "SELECT name, age FROM pet",
            &quick().seed(5),
        )
        .await;
        found.push((finding.search.unwrap().databases, finding.witness.unwrap()));
    }
    assert_eq!(found[0], found[1]);
}

#[tokio::test]
async fn time_ends_a_search_as_inconclusive() {
    let options = quick().databases(1_000_000).time_budget(Duration::from_millis(300));
    let pair = ["SELECT name FROM pet WHERE age >= 12", "SELECT name FROM pet WHERE age > 11"];
    let finding = verify(&TestDatabase::new(PETS), pair[0], pair[1], &options).await;
    assert_eq!(finding.verdict, Verdict::Inconclusive);
    assert!(finding.reason.contains("ran out of time"), "{}", finding.reason);
}

#[tokio::test]
async fn a_reason_names_the_time_zone_and_nothing_internal() {
    let database = TestDatabase::new("CREATE TABLE visit (at timestamptz, page text)");
    let range = "SELECT at FROM visit WHERE at >= '2025-03-01 00:00Z' AND at < '2025-03-02 00:00Z'";
    for (zone, verdict) in [("UTC", Verdict::Tested), ("Asia/Tokyo", Verdict::Different)] {
        let day = format!("SET timezone = '{zone}'; SELECT at FROM visit WHERE at::date = '2025-03-01'");
        let finding = verify(&database, &day, range, &quick()).await;
        assert!(finding.verdict == verdict && finding.reason.contains(zone), "{}", finding.reason);
    }
    let odd = "SELECT n + 1 AS n FROM (SELECT CASE WHEN md5(page) = 'x' THEN 1 END AS n FROM visit) v";
    let finding = verify(&database, odd, &odd.replace("'x'", "'y'"), &quick()).await;
    assert_eq!(finding.search.unwrap().never_reached, ["md5(page) = 'x'", "md5(page) = 'y'"]);
}

#[tokio::test]
async fn a_rare_choice_among_real_ties_is_no_difference() {
    let database =
        TestDatabase::new("CREATE TABLE run AS SELECT n, 1 AS score FROM generate_series(1, 5000) n");
    let best = |order: &str| {
        format!("SELECT n = 5000 AS last FROM (SELECT n FROM run ORDER BY {order} LIMIT 1) r, (VALUES (1)) v")
    };
    let finding = verify(&database, &best("score"), &best("score, n DESC"), &quick()).await;
    assert_ne!(finding.verdict, Verdict::Different, "{}", finding.reason);
}
