use afs_blackboard::{Entry, Error, Filter, ImportOptions, QueryChange, Status, fingerprint};

use crate::{board_of, empty_board, find, fixture, ids};

const BY_DAY: &str = "SELECT shop, sum(cents) FROM sale WHERE day = 7 GROUP BY shop";

/// As another tool writes it: with no fingerprint.
fn rewrite(query: &str, run: &str, speedup: f64, rows_match: Option<bool>) -> Entry {
    let mut entry = Entry::new("postgresql", "shop", query);
    (entry.base.original_sql, entry.provenance.run_id) = (Some(BY_DAY.into()), Some(run.into()));
    entry.opt.optimized_sql = Some(format!("SELECT {speedup}"));
    (entry.outcome.speedup, entry.outcome.status) = (Some(speedup), Some(Status::of_speedup(Some(speedup))));
    entry.outcome.validation.insert("rows_match".into(), rows_match.into());
    entry
}

#[test]
fn entries_are_found_by_their_sql_and_ranked_by_likeness() {
    let mut entries = [("slower", 1.5), ("faster", 3.0), ("filtered", 9.0), ("second", 1.2), ("other", 9.0)]
        .map(|(query, speedup)| rewrite(query, "one", speedup, Some(true)));
    entries[1].base.fingerprint = Some("their_own_label".into());
    entries[2].base.original_sql = Some(BY_DAY.replace("GROUP", "AND cents > 0 GROUP"));
    entries[3].base.original_sql = Some(format!("SELECT 1; {BY_DAY};"));
    entries[4].base.original_sql = Some("DELETE FROM session WHERE expires < now()".into());
    let (_folder, board) = empty_board();
    board.append_all(&entries).unwrap();

    let today = "EXPLAIN select shop, SUM(cents) from sale where day = %s group by shop";
    assert_eq!(ids(&board, Filter::new().fingerprint(fingerprint(today))), ["slower", "faster", "second"]);
    let like = board.like(today, &Filter::new()).unwrap();
    let found = Vec::from_iter(like.to_vec().unwrap().into_iter().flat_map(|entry| entry.id));
    assert_eq!(found, ["faster", "slower", "second", "filtered"]);
    assert!(matches!(like.pick([0, 3]).likeness(), Some([1.0, 0.5..1.0])));
    assert_eq!(board.like(today, &Filter::new().limit(1)).unwrap().to_vec().unwrap(), entries[1..2]);
}

#[test]
fn a_speedup_counts_only_with_the_right_rows() {
    let mut entries =
        [(9.0, Some(false)), (8.0, None), (7.0, Some(true)), (6.0, Some(true)), (2.5, Some(true))]
            .map(|(speedup, rows_match)| rewrite("q1", "one", speedup, rows_match));
    entries[2].opt.optimized_sql = Some("WITH ... SELECT ...".into());
    entries[3].opt.optimized_sql = None;
    let (_folder, board) = empty_board();
    let mut unchanged = rewrite("q2", "one", 1.3, Some(true));
    unchanged.opt.optimized_sql = Some(BY_DAY.to_lowercase());
    board.append_all(entries.iter().chain([&unchanged, &rewrite("q2", "one", 0.5, Some(true))])).unwrap();

    assert_eq!(find(&board, Filter::new().min_speedup(8.0)), entries[1..2]);
    assert_eq!(find(&board, Filter::new().status("FAIL")), entries[..1]);
    for query in ["Query_01", BY_DAY, &fingerprint(BY_DAY)] {
        assert_eq!(board.best(query, &Filter::new()).unwrap().as_ref(), Some(&entries[4]), "{query}");
    }
    assert_eq!(board.best("q2", &Filter::new()).unwrap(), None);
    assert_eq!(find(&board, Filter::new().attempt(entries[4].attempt_id().unwrap())), entries[4..]);
}

#[test]
fn two_runs_are_compared_by_each_querys_best() {
    let attempts = [
        ("q1", "may", 2.0, true),
        ("q1", "may", 0.5, true),
        ("query_1", "june", 2.1, true),
        ("q2", "may", 3.0, true),
        ("q2", "june", 30.0, false),
        ("q3", "may", 1.0, true),
        ("q3", "june", 1.5, true),
        ("q4", "may", 1.0, true),
        ("q5", "june", 1.0, true),
    ];
    let (_folder, board) = empty_board();
    board
        .append_all(&attempts.map(|(query, run, speedup, right)| rewrite(query, run, speedup, Some(right))))
        .unwrap();

    let diff = board.diff("may", "june", &Filter::new()).unwrap();
    let found =
        Vec::from_iter(diff.queries.iter().map(|it| (it.query.as_str(), it.change, it.speedup_after)));
    let expected = [
        ("q2", QueryChange::Worse, None),
        ("q3", QueryChange::Better, Some(1.5)),
        ("q5", QueryChange::Added, Some(1.0)),
        ("q4", QueryChange::Removed, None),
        ("q1", QueryChange::Same, Some(2.1)),
    ];
    assert_eq!(found, expected);
    assert!(board.diff("may", "july", &Filter::new()).unwrap_err().to_string().ends_with("are june, may"));

    let mut elsewhere = [rewrite("q1", "may", 1.9, Some(true)), rewrite("q1", "june", 0.3, Some(true))];
    elsewhere.iter_mut().for_each(|entry| entry.base.benchmark = Some("depot".into()));
    board.append_all(&elsewhere).unwrap();
    let worst = board.diff("may", "june", &Filter::new()).unwrap().queries.remove(0);
    assert_eq!((worst.benchmark.as_deref(), worst.speedup_after), (Some("postgresql/depot"), Some(0.3)));
}

#[test]
fn a_mistake_is_an_error_and_no_empty_answer() {
    let (_folder, board) = empty_board();
    assert!(matches!(board.query(&Filter::new()), Err(Error::Missing(_))));
    assert!(board.check().is_err() && board.profile("duckdb").is_err() && board.engines().is_err());

    board.append_all([]).unwrap();
    assert!(ids(&board, Filter::new()).is_empty());

    let mut theirs = rewrite("q1", "one", 2.0, None);
    theirs.outcome.status = Some(Status::Other("pending".into()));
    board.append(&theirs).unwrap();
    assert_eq!(ids(&board, Filter::new().status("Pending")), ["q1"]);
    assert!(
        board.query(&Filter::new().status("WIN").status("WON")).unwrap_err().to_string().contains("\"WON\"")
    );
}

#[test]
fn a_measurement_that_is_none_is_refused_and_found() {
    let line = |outcome| {
        format!(r#"{{"id": "q1", "base": {{"engine": "pg", "benchmark": "shop"}}, "outcome": {outcome}}}"#)
    };
    for outcome in [
        r#"{"speedup": "fast"}"#,
        r#"{"timing": {"original_ms": -1}}"#,
        r#"{"validation": {"rows_match": "no"}}"#,
    ] {
        let ((_folder, board), entry) = (board_of(line(outcome)), line(outcome).parse::<Entry>().unwrap());
        assert!(board.append(&entry).unwrap_err().to_string().starts_with("`outcome."), "{outcome}");
        assert_eq!((board.check().unwrap().problems[0].line, find(&board, Filter::new()).len()), (1, 1));
        board.append(&entry.superseded_by(&rewrite("q1", "one", 2.0, None))).unwrap();
        assert!(board.check().unwrap().ok);
    }
    let from_a_frame =
        line(r#"{"speedup": "2.5", "timing": {"original_ms": NaN}, "validation": {"rows_match": 0.0}}"#);
    empty_board().1.append(&from_a_frame.parse().unwrap()).unwrap();
}

#[test]
fn a_record_goes_to_the_engine_that_its_content_names() {
    let (_folder, board) = empty_board();
    board.import(&[fixture("")], &ImportOptions::new().engine("duckdb").benchmark("shop")).unwrap();
    let scanned = find(&board, Filter::new())
        .into_iter()
        .filter(|it| it.opt.approach.as_deref() == Some("plan_scanner"));
    let mut misfiled = Vec::from_iter(scanned);
    assert!(
        misfiled.len() > 4 && misfiled.iter().all(|entry| entry.base.engine.as_deref() == Some("postgresql"))
    );

    // As AFS 0.1.0 filed them.
    misfiled.iter_mut().for_each(|entry| entry.base.engine = Some("duckdb".into()));
    board.append_all(&misfiled).unwrap();
    assert!(board.profile("duckdb").unwrap().strengths.is_empty());
    assert!(!board.profile("postgresql").unwrap().strengths.is_empty());
}
