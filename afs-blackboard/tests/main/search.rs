use afs_blackboard::{Filter, Status};

use crate::{attempt, empty_board, ids};

#[test]
fn each_condition_narrows_the_search() {
    let mut entries = [attempt("query_088", 4.0), attempt("q88a", 1.2), attempt("q8", 0.5)];
    entries[1].tags = vec!["pushdown".into()];
    entries[1].provenance.run_id = Some("summer".into());
    entries[2].base.fingerprint = Some("other".into());
    entries[2].principle.transform_type = Some("or_to_union".into());
    let (_folder, board) = empty_board();
    board.append_all(&entries).unwrap();

    let all = Filter::new;
    let cases: [(Filter, &[&str]); 12] = [
        (all().query("Q88"), &["query_088"]),
        (all().query("query88A"), &["q88a"]),
        (all().fingerprint("other"), &["q8"]),
        (all().tag("pushdown").tag("high_impact"), &["query_088", "q8"]),
        (all().status("win").status(Status::Regression), &["query_088", "q8"]),
        (all().transform("or_to_union"), &["q8"]),
        (all().run("summer"), &["q88a"]),
        (all().min_speedup(1.2), &["query_088", "q88a"]),
        (all().min_speedup(0.6).max_speedup(1.2), &["q88a"]),
        (all().engine("postgres").benchmark("shop").limit(1), &["query_088"]),
        (all().engine("duckdb"), &[]),
        (all().benchmark("sho"), &[]),
    ];
    for (filter, expected) in cases {
        assert_eq!(ids(&board, filter.clone()), expected, "{filter:?}");
    }
}

#[test]
fn a_replaced_version_is_not_found_by_what_it_used_to_say() {
    let (_folder, board) = empty_board();
    board.append_all(&[attempt("q1", 4.0), attempt("q1", 0.5).next_version()]).unwrap();
    assert!(ids(&board, Filter::new().status("WIN")).is_empty());
}
