//! Searches that one B-tree cannot answer.

use std::collections::HashSet;

use afs_core::{IndexKey, TypeCategory, quote_ident};
use afs_sql::printed::{self, Test};

use super::{Candidate, Designer, Keys, SELECTIVE, fit};
use crate::reading::{Filter, Order, Search};

impl Designer<'_, '_> {
    /// GIN and GiST, and an index for each arm of an `OR`.
    pub(super) fn special(&self, filter: &Filter) -> Option<Candidate> {
        match &filter.search {
            Search::Special(term, method, class) => {
                let mut design = self.other_method(self.key(term)?, method, *class, filter.selectivity);
                design.reason = format!(
                    "No B-tree can answer the search in {}; a {} index can",
                    design.indexes[0].index.keys[0].expression,
                    method.to_uppercase()
                );
                design.fit = 0.9;
                Some(design)
            }
            Search::Either(arms) if filter.selectivity < SELECTIVE => {
                let for_arm = |arm: &Vec<Filter>| {
                    let designs = self
                        .btrees(arm, None, false)
                        .into_iter()
                        .chain(arm.iter().filter_map(|part| self.special(part)));
                    designs.max_by(|a, b| a.fit.total_cmp(&b.fit))
                };
                // A long list is one arm over and over, with other values.
                let mut shapes = HashSet::new();
                let mut design = arms
                    .iter()
                    .filter(|arm| shapes.insert(arm.iter().map(shape).collect::<Vec<_>>()))
                    .map(for_arm)
                    .collect::<Option<Vec<_>>>()?
                    .into_iter()
                    .reduce(Candidate::with)?;
                design.transform = "or_indexes";
                design.reason = "An OR can use indexes only when each of its arms has one".to_owned();
                (design.share, design.fit) = (self.reading.share(self.access), fit(filter.selectivity) * 0.9);
                Some(design)
            }
            _ => None,
        }
    }

    fn other_method(
        &self,
        mut key: IndexKey,
        method: &str,
        class: Option<&str>,
        selectivity: f64,
    ) -> Candidate {
        let catalog = self.reading.catalog;
        let is_trigram = class.is_some_and(|class| class.ends_with("trgm_ops"));
        let schema = catalog.extensions.get("pg_trgm").filter(|_| is_trigram);
        key.operator_class = class.map(|class| {
            schema
                .map_or(class.to_owned(), |schema| format!("{}.{class}", quote_ident(schema)))
                .trim_start_matches("public.")
                .to_owned()
        });
        let transform = if is_trigram {
            "trigram_index"
        } else if method == "gin" {
            "gin_index"
        } else {
            "gist_index"
        };
        let mut design = self.candidate(Keys { keys: vec![key], equal: 0, selectivity }, transform, "");
        design.indexes[0].index.method = method.to_owned();
        design
    }

    /// `ORDER BY column <-> value LIMIT n`.
    pub(super) fn nearest(&self, order: &Order) -> Option<Candidate> {
        let distance = printed::conditions(&order.keys.first().filter(|_| order.limited)?.term.sql).pop()?;
        let Test::Compare { left, operator, right, .. } = distance.test else { return None };
        let term = left
            .into_iter()
            .chain(right)
            .find(|term| !term.columns.is_empty())
            .filter(|_| operator == "<->")?;
        let is_text = self.access.column(&term).is_some_and(|column| column.category == TypeCategory::Text);
        let mut design = self.other_method(self.key(&term)?, "gist", is_text.then_some("gist_trgm_ops"), 0.0);
        design.reason =
            "Every distance is computed and sorted; a GiST index yields the nearest rows first".to_owned();
        (design.share, design.fit) = (design.share + order.share, 1.05);
        Some(design)
    }
}

fn shape(filter: &Filter) -> String {
    afs_sql::fingerprint(&filter.condition.whole.sql)
}
