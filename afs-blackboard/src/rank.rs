//! Searches whose order is the answer: like statements, and a query's best rewrite.

use std::sync::Arc;

use afs_sql::{Piece, Shape};

use crate::error::Result;
use crate::head::Head;
use crate::originals::{Originals, as_recorded, fingerprint};
use crate::{Blackboard, Entry, Filter, Selection};

/// Statements that are less alike share little more than SQL's grammar.
const LEAST_LIKENESS: f64 = 0.25;

impl Blackboard {
    /// The attempts at statements like this one: the most like first, and among those the fastest with right rows.
    /// [`Selection::likeness`] is 1 for the same statement with any values.
    pub fn like(&self, sql: &str, filter: &Filter) -> Result<Selection> {
        Ok(self.like_each(&[sql], filter)?.remove(0))
    }

    /// The same for each of several statements, in one pass over the files.
    pub fn like_each(&self, statements: &[impl AsRef<str>], filter: &Filter) -> Result<Vec<Selection>> {
        let ours = Vec::from_iter(statements.iter().map(|sql| Shape::of(&as_recorded(sql.as_ref()))));
        let compare = |original: &[&str]| -> Arc<[(usize, f64)]> {
            let theirs = Vec::from_iter(original.iter().map(|sql| Shape::of(sql)));
            let likeness = |own: &Shape| theirs.iter().map(|other| own.likeness(other)).fold(0.0, f64::max);
            ours.iter()
                .map(likeness)
                .enumerate()
                .filter(|(_, likeness)| *likeness >= LEAST_LIKENESS)
                .collect()
        };
        let (found, values) = self.gather(filter, |originals: &mut Originals<_>, head| {
            let alike = originals.of(head, compare).filter(|alike| !alike.is_empty())?;
            Some((alike.clone(), head.speedup().unwrap_or(0.0)))
        })?;
        let mut each = vec![Vec::new(); ours.len()];
        for (position, (alike, speedup)) in values.iter().enumerate() {
            alike.iter().for_each(|&(at, likeness)| each[at].push((likeness, *speedup, position)));
        }
        let rank = |mut ranked: Vec<(f64, f64, usize)>| {
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)).then(b.2.cmp(&a.2)));
            filter.first(
                &found.with_likeness(ranked.into_iter().map(|(likeness, _, position)| (position, likeness))),
            )
        };
        Ok(each.into_iter().map(rank).collect())
    }

    /// The rewrites of a query that were faster and were seen to give its rows, the fastest first. `query` is its
    /// name, its fingerprint or its SQL.
    pub fn rewrites(&self, query: &str, filter: &Filter) -> Result<Selection> {
        let rewrites = |filter: Filter| {
            self.gather(&filter, |(), head| head.speedup().filter(|it| *it > 1.0 && is_checked_rewrite(head)))
        };
        let (mut found, mut speedups) = rewrites(filter.clone().query(query))?;
        if found.is_empty() {
            let form =
                if query.trim().contains(char::is_whitespace) { fingerprint(query) } else { query.into() };
            (found, speedups) = rewrites(filter.clone().fingerprint(form))?;
        }
        let mut positions = Vec::from_iter(0..found.len());
        positions.sort_by(|a, b| speedups[*b].total_cmp(&speedups[*a]));
        Ok(filter.first(&found.pick(positions)))
    }

    /// The first of a query's [rewrites](Self::rewrites).
    pub fn best(&self, query: &str, filter: &Filter) -> Result<Option<Entry>> {
        self.rewrites(query, filter)?.entries().next().transpose()
    }
}

fn is_checked_rewrite(head: &Head) -> bool {
    let sql = head.opt.optimized_sql.text();
    let code = afs_sql::pieces(&sql).filter(|(piece, _)| !matches!(piece, Piece::Comment | Piece::String));
    let is_abridged = || String::from_iter(code.map(|(_, text)| text)).contains("...");
    head.outcome.validation.rows_match.flag() == Some(true)
        && !sql.trim().is_empty()
        && !sql.contains(afs_core::Discretion::HIDDEN)
        && !is_abridged()
        && afs_sql::fingerprint(&sql) != afs_sql::fingerprint(&head.base.original_sql.text())
}
