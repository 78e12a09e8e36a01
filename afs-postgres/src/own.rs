//! How AFS signs what it sends, and knows it again in a server's statistics and logs.

use afs_sql::{Outline, Piece, pieces};

/// Why such a record is no part of a workload.
pub(crate) const REASON: &str = "AFS sent it, or it reads only the catalog";

/// In SQL that AFS wrote. It follows the first word, since the statistics of PostgreSQL 18 drop a leading comment.
const SIGNATURE: &str = " /* afs */";
/// Beside a statement of the user's: in a comment, or in the name that it is prepared under.
pub(crate) const CALL: &str = "afs_call";
/// The alias of the rows that a sampling query reads.
const SAMPLE: &str = "afs_sample";
/// The statistics keep a statement's first text. Where that was AFS's, the application's calls add up under it, and
/// only their number tells: a check on the source makes a dozen or two.
const MOST_CHECK_CALLS: f64 = 50.0;
/// Each question about the server reads one of these. A mere `pg_` is not enough, as `pg_search_documents` shows.
const CATALOGS: &str = "pg_am pg_attr pg_auth pg_available pg_cast pg_class pg_collation pg_constraint pg_database \
    pg_db_role pg_default_acl pg_depend pg_enum pg_event_trigger pg_extension pg_foreign pg_index pg_inherits \
    pg_language pg_locks pg_namespace pg_op pg_polic pg_prepared pg_proc pg_publication pg_rewrite pg_roles pg_sequence \
    pg_settings pg_stat pg_subscription pg_tables pg_transform pg_trigger pg_ts_ pg_type pg_user";

/// A script of AFS's, with a signature in each statement that could pass for an application's.
pub(crate) fn signed(sql: &str) -> String {
    const WORK: [&str; 6] = ["select", "with", "insert", "update", "delete", "merge"];
    let (mut signed, mut is_first) = (String::with_capacity(sql.len() + SIGNATURE.len()), true);
    for (piece, text) in pieces(sql) {
        signed += text;
        if is_first && WORK.iter().any(|word| text.eq_ignore_ascii_case(word)) {
            signed += SIGNATURE;
        }
        is_first = text == ";" || is_first && (text == "(" || matches!(piece, Piece::Space | Piece::Comment));
    }
    signed
}

/// The user's statement as AFS runs it. Its own text stays as it is, and so do the positions in its errors.
pub(crate) fn as_call(sql: &str) -> String {
    format!("{sql}\n/* {CALL} */")
}

/// Whether a logged text is none of the application's work, or with `calls`, a text of the statistics.
pub(crate) fn is_own(text: &str, calls: Option<f64>) -> bool {
    let is_call = text.contains(CALL) || text.starts_with("PREPARE afs_");
    // The sampling of `recommend` in 0.1.0, which signed nothing.
    let is_old_sample =
        text.starts_with("WITH sample AS MATERIALIZED (SELECT") && text.contains(" TABLESAMPLE ");
    text.contains(SIGNATURE)
        || text.contains(SAMPLE)
        || is_old_sample
        || is_call && calls.is_none_or(|calls| calls <= MOST_CHECK_CALLS)
        || text.contains("pg_stat_statements")
        || text.contains("pg_") && reads_only_catalog(text)
}

/// As pg_dump does on AFS's behalf.
fn reads_only_catalog(text: &str) -> bool {
    let tables = Outline::of(text).tables;
    let names = || tables.iter().filter(|table| !table.is_function).map(|table| &table.name);
    names().all(|it| it.name.starts_with("pg_"))
        && names().any(|it| {
            it.schema == "pg_catalog" || CATALOGS.split(' ').any(|start| it.name.starts_with(start))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_word_of_work_is_signed() {
        assert_eq!(
            signed("SET a = ';select'; -- b\n(select 1) UNION SELECT 2;CREATE VIEW v AS SELECT 3"),
            "SET a = ';select'; -- b\n(select /* afs */ 1) UNION SELECT 2;CREATE VIEW v AS SELECT 3"
        );
    }

    #[test]
    fn what_an_earlier_version_left_is_known_and_the_applications_work_is_not() {
        let prepared = "PREPARE afs_0f3a(unknown) AS SELECT a FROM t WHERE b = $1";
        for (text, calls, expected) in [
            ("PREPARE afs_0f3a AS SELECT * FROM (SELECT a AS c0 FROM t LIMIT $1) afs_sample", 900.0, true),
            ("WITH sample AS MATERIALIZED (SELECT a FROM t TABLESAMPLE SYSTEM ($1)) SELECT $2", 1.0, true),
            (
                "WITH k AS (SELECT n FROM pg_index, generate_series($1, indnatts) n) SELECT * FROM k",
                900.0,
                true,
            ),
            (prepared, 12.0, true),
            // AFS only happened to be the first to send it.
            (prepared, 900.0, false),
            ("SELECT j.id FROM pg_locks l, job j WHERE l.objid = j.id", 1.0, false),
            ("SELECT id FROM pg_search_documents WHERE content @@ $1", 1.0, false),
            ("SELECT pg_catalog.count(*) FROM report($1)", 1.0, false),
        ] {
            assert_eq!(is_own(text, Some(calls)), expected, "{text}");
        }
    }
}
