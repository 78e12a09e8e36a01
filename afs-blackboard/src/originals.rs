//! Knowing an entry by the SQL that it holds, whatever fingerprint it was stored with.

use std::collections::HashMap;

use crate::head::{Head, Identity};

/// Sixteen hex digits that statements share if they differ only in values, spacing, comments, case or the length of a
/// list of values. The text may be pasted as for `optimize`, with `EXPLAIN` before it or a driver's placeholders.
pub fn fingerprint(sql: &str) -> String {
    afs_sql::fingerprint(&as_recorded(sql))
}

pub(crate) fn as_recorded(sql: &str) -> String {
    let typed = afs_sql::read_statement(sql).map_or_else(|_| sql.to_owned(), |pasted| pasted.statement.sql);
    // With no server to ask, the grammar tells a placeholder from an operator.
    let mut readings = afs_sql::numbered(&typed, &Default::default()).into_iter().map(|reading| reading.sql);
    readings.find(|sql| afs_sql::parse(sql, afs_core::Engine::PostgreSql).is_ok()).unwrap_or(typed)
}

/// What one thread has worked out about each original, which many attempts share.
pub(crate) struct Originals<T>(HashMap<Identity, T>);

impl<T> Default for Originals<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Originals<T> {
    /// `work` is given the original's statements, of which some tools store several together.
    pub(crate) fn of(&mut self, head: &Head, work: impl FnOnce(&[&str]) -> T) -> Option<&T> {
        let sql = Some(head.base.original_sql).filter(|sql| !sql.json().is_empty())?;
        let known = self.0.entry(Identity::default().and(sql.json()));
        Some(known.or_insert_with(|| work(&afs_sql::split(&sql.text()).unwrap_or_default())))
    }
}
