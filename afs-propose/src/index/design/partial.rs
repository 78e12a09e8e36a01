//! Partial indexes.

use afs_core::{TypeCategory, quote_ident};
use afs_sql::printed::{self, Term, Test};

use super::{Candidate, Designer, Keys, SELECTIVE, fit};
use crate::index::is_immutable;
use crate::reading::{Filter, Order, Search};

/// A column with more values than this is no status, so its literal will differ on the next call.
const MAX_STATES: f64 = 24.0;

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
        let is_parameter = |value: &String| {
            self.parameters
                .iter()
                .flatten()
                .any(|given| given.split(['{', ',', '}', '"']).any(|part| part == value))
        };
        // What the schema or the statistics show to hold for every row picks none of them.
        let picks_nothing = |term: &Term| {
            self.access.column(term).is_some_and(|column| {
                column.not_null && matches!(filter.condition.test, Test::Null(..))
                    || column.statistics.is_some() && filter.selectivity == 1.0
            })
        };
        match (&filter.condition.test, &filter.search) {
            (Test::Null(term, _) | Test::Flag(term, _), _) if picks_nothing(term) => false,
            (Test::Flag(..), _) => !self
                .parameters
                .iter()
                .flatten()
                .any(|given| ["t", "f", "true", "false"].contains(&&*given.to_lowercase())),
            _ if !whole.has_literal => true,
            (_, Search::Either(arms)) => arms.iter().flatten().all(|part| self.is_fixed(part)),
            (Test::Compare { left, operator, .. }, _)
                if ["=", "<>", "<> ALL"].contains(&operator.as_str()) =>
            {
                !filter.values.is_empty()
                    && !filter.values.iter().any(is_parameter)
                    && left.iter().all(|term| self.is_state(term, filter))
            }
            _ => false,
        }
    }

    /// A literal picks a state if the column is named like one, or if few values exist and this one is rare.
    /// One region out of eight even ones is a choice that the next call will make differently.
    fn is_state(&self, term: &Term, filter: &Filter) -> bool {
        let Some(column) = self.access.column(term) else { return false };
        let name = column.name.to_lowercase();
        let is_id = name == "id"
            || name.ends_with("_id")
            || column.name.ends_with("Id")
            || name.contains("tenant")
            || self.access.table.foreign_keys.iter().any(|key| key.columns.contains(&column.name));
        let Some(values) = column.statistics.as_ref().and_then(|known| known.distinct) else { return false };
        let is_named = ["stat", "phase", "stage", "flag", "is_"].iter().any(|word| name.contains(word));
        let is_rare = filter.selectivity < 0.4 / values;
        match column.category {
            TypeCategory::Enum | TypeCategory::Text => {
                values <= MAX_STATES && !is_id && (is_named || is_rare)
            }
            TypeCategory::Integer => values <= MAX_STATES && !is_id && is_named,
            _ => false,
        }
    }
}
