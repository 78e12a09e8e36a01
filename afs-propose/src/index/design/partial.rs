//! Partial indexes.

use afs_core::quote_ident;
use afs_sql::printed::{self, Term, Test};

use super::{Candidate, Designer, Keys, SELECTIVE, fit};
use crate::index::is_immutable;
use crate::reading::{Filter, Order, Search};

impl Designer<'_, '_> {
    /// An index on just the rows that fixed conditions pick, where those are few.
    pub(super) fn partial(
        &self,
        filters: &[Filter],
        order: Option<&Order>,
        filtered: f64,
    ) -> Option<Candidate> {
        let (fixed, varying): (Vec<_>, Vec<_>) =
            filters.iter().cloned().partition(|filter| self.is_fixed(filter));
        let mut kept: f64 = fixed.iter().map(|filter| filter.selectivity).product();
        let steps = &self.reading.steps;
        if fixed.iter().any(|filter| filter.selectivity == 1.0) {
            // The statistics say nothing of these, so they get the credit for what the others do not explain.
            let explained = if varying.is_empty() { 1.0 } else { filtered };
            kept = kept.min(steps.rows(self.access.step) / self.rows(explained).max(1.0));
        }
        if fixed.is_empty() || kept > SELECTIVE {
            return None;
        }
        let rest = self
            .btrees(&varying, order, false)
            .into_iter()
            .filter(|design| design.indexes[0].index.method == "btree");
        let mut design = rest.max_by(|a, b| a.fit.total_cmp(&b.fit)).or_else(|| {
            let own =
                fixed.iter().flat_map(|filter| &filter.condition.whole.columns).map(|column| &column.name);
            let name = self.access.table.primary_key().into_iter().flatten().chain(own).next()?;
            let keys = vec![self.key(&printed::term(&quote_ident(name)))?];
            Some(self.candidate(Keys { keys, equal: 1, selectivity: 1.0 }, "", ""))
        })?;
        let conditions: Vec<_> = fixed.iter().map(|filter| filter.condition.whole.sql.as_str()).collect();
        let predicate = if let [only] = conditions[..] {
            only.to_owned()
        } else {
            format!("({})", conditions.join(") AND ("))
        };
        design.reason = format!(
            "Few rows of {} have {predicate}, so an index on those alone is small and finds them directly",
            quote_ident(&self.access.table.name.name)
        );
        design.indexes[0].index.predicate = Some(predicate);
        design.indexes[0].rows = kept;
        design.selectivity *= kept;
        design.transform = "partial_index";
        design.fit = design.fit.max(fit(design.selectivity));
        design.is_refinement = false;
        Some(design)
    }

    /// Whether a condition will be the same on the next call: a flag or a state, and no id, date or parameter.
    fn is_fixed(&self, filter: &Filter) -> bool {
        let whole = &filter.condition.whole;
        if !self.reading.is_own(self.access, whole)
            || !is_immutable(self.reading.catalog, self.access.table, whole)
        {
            return false;
        }
        // What the schema or the statistics show to hold for every row picks none of them.
        let picks_nothing = |term: &Term| {
            self.access.column(term).is_some_and(|column| {
                column.not_null && matches!(filter.condition.test, Test::Null(..))
                    || column.statistics.is_some() && filter.selectivity == 1.0
            })
        };
        let is_sampled =
            |term: &Term| self.access.column(term).is_some_and(|column| column.statistics.is_some());
        // A plan shows `flag = $1` as the bare flag.
        let mut parameters = self.evidence.statement.params.iter().flatten();
        let is_boolean = |given: &String| ["t", "f", "true", "false"].contains(&&*given.to_lowercase());
        match (&filter.condition.test, &filter.search) {
            (Test::Null(term, _) | Test::Flag(term, _), _) if picks_nothing(term) => false,
            (Test::Flag(..), _) => self.evidence.fixed_values || !parameters.any(is_boolean),
            _ if !whole.has_literal => true,
            (_, Search::Either(arms)) => arms.iter().flatten().all(|part| self.is_fixed(part)),
            (Test::Compare { left, operator, .. }, _)
                if ["=", "<>", "<> ALL"].contains(&operator.as_str()) =>
            {
                !filter.values.is_empty()
                    && left.iter().all(|term| is_sampled(term) && !picks_nothing(term))
                    && !self.varies(whole)
            }
            _ => false,
        }
    }
}
