//! The Python package's tests run these files in their own frameworks.

use afs_core::{IndexKey, TableName};

use super::*;

fn index(name: &str, predicate: Option<&str>) -> Change {
    let (mut index, mut key) = (Index::default(), IndexKey::default());
    (key.expression, key.column) = ("dock_id".into(), Some("dock_id".into()));
    (index.name, index.table, index.keys) = (name.into(), TableName::new("public", "bikes_ride2"), vec![key]);
    index.predicate = predicate.map(str::to_owned);
    Change::Index(index)
}

fn text(changes: &[Change], framework: Framework) -> String {
    emit(changes, framework, None, &[]).unwrap().text
}

#[test]
fn only_an_index_takes_a_migration_out_of_its_transaction() {
    let statistics = Change::StatisticsTarget {
        table: TableName::new("public", "ride"),
        column: "a".into(),
        target: 500,
        previous: None,
    };
    for (framework, mark) in [
        (Framework::Sql, "outside a transaction"),
        (Framework::Django, "atomic = False"),
        (Framework::Alembic, "autocommit_block()"),
        (Framework::Rails, "disable_ddl_transaction!"),
    ] {
        let concurrent = text(&[index("by_dock", None)], framework);
        assert!(concurrent.contains(mark) && !concurrent.contains("lock_timeout"), "{concurrent}");
        let transactional = text(std::slice::from_ref(&statistics), framework);
        assert!(
            !transactional.contains(mark) && transactional.contains("SET LOCAL lock_timeout"),
            "{transactional}"
        );
    }
}

#[test]
fn a_lock_timeout_never_covers_a_concurrent_build() {
    let statements =
        ["CREATE INDEX a ON ONLY t (x)", "CREATE INDEX CONCURRENTLY b ON p (x)"].map(str::to_owned);
    let expected = ["SET lock_timeout = '1s'", &statements[0], "RESET lock_timeout", &statements[1]];
    assert_eq!(bounded(statements.to_vec(), true), expected);
}

#[test]
fn a_literal_cannot_leave_its_comment_or_string() {
    let changes = [index("by_dock", Some("note = '\rescaped\nescaped \"#{1}\\'"))];
    for framework in [Framework::Django, Framework::Alembic, Framework::Rails] {
        let text = emit(&changes, framework, None, &["a\rescaped".to_owned()]).unwrap().text;
        assert!(
            !text.contains('\r') && text.lines().all(|line| !line.trim_start().starts_with("escaped")),
            "{text}"
        );
    }
    assert!(text(&changes, Framework::Rails).contains(r##""escaped \"\#{1}\\'""##));
}

#[test]
fn names_suit_their_framework() {
    let changes = [index("bikes_ride2_dock_id_started_at_minutes_idx", None)];
    let Change::Index(short) = &django::with_short_names(&changes)[0] else { panic!("it is still an index") };
    assert!(short.name.len() <= 30 && short.name.starts_with("bikes_ride2_dock"));
    assert_eq!(text(&changes, Framework::Django).matches(&short.name).count(), 4);

    let rails = emit(&changes, Framework::Rails, None, &[]).unwrap();
    let tag = rails.file_name.strip_prefix("speedupbikesride_v").unwrap().trim_end_matches(".rb");
    assert!(rails.text.contains(&format!("class SpeedupbikesrideV{tag} <")));
}

#[test]
fn what_schema_rb_cannot_hold_is_named() {
    let Change::Index(plain) = index("by_dock", Some("dock_id > 0")) else { panic!("it is an index") };
    let (mut covering, mut collated) = (plain.clone(), plain.clone());
    covering.include = vec!["day".into()];
    collated.keys[0].collation = Some(r#""C""#.into());
    for (index, lost) in [(covering, Some(": INCLUDE")), (collated, Some(": COLLATE")), (plain, None)] {
        let text = text(&[Change::Index(index)], Framework::Rails);
        assert_eq!(text.contains("schema_format = :sql"), lost.is_some(), "{text}");
        assert!(lost.is_none_or(|lost| text.contains(lost)), "{text}");
    }
}

#[test]
fn nothing_to_migrate_and_a_bad_predecessor_are_bad_input() {
    assert!(emit(&[], Framework::Sql, None, &[]).is_err());
    assert!(emit(&[index("a", None)], Framework::Django, Some("0007_name"), &[]).is_err());
    assert!(emit(&[index("a", None)], Framework::Rails, Some("0007_name"), &[]).is_err());
}
