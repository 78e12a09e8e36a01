//! The rules, one to a file. Each file's first comment gives the shape before and after, and the conditions.

mod aggregate_before_lookup;
mod aggregate_first;
mod anti_join;
mod arithmetic;
mod array_contains;
mod count_to_exists;
mod cte_inline;
mod cte_materialize;
mod date_range;
mod distinct_before_join;
mod distinct_cte;
mod exists_to_in;
mod expand_view;
mod fan_out;
mod filter_shared_cte;
mod group_extreme;
mod grouped_join;
mod inequality_to_extremes;
mod latest_row;
mod left_join_last;
mod left_join_to_inner;
mod limit_fence;
mod limit_per_key;
mod lookup_join;
mod needless_cast;
mod needless_distinct;
mod needless_join;
mod no_later_row;
mod not_in;
mod null_order;
mod one_pass;
mod or_exists;
mod or_to_union;
mod partition_window;
mod push_filter;
mod rollup_from_groups;
mod running_window;
mod semi_join;
mod share_subquery;
mod skip_scan;
mod text_search_config;
mod top_per_group;

use afs_core::Engine;

use super::rule::Rule;

/// Never proposed alone: it lets another rule reach into a view.
pub(super) const EXPAND_VIEW: &Rule = &expand_view::RULE;

/// The rules that hold on one engine, and can help there.
pub(super) struct Book {
    /// These give the planner more choice and take none away, so they are applied together.
    pub simplifying: &'static [&'static Rule],
    /// These force a plan that may be worse, so each is tried apart. A rule is followed by those that it opens
    /// the way for.
    pub reshaping: &'static [&'static [&'static Rule]],
    /// How many drafts a round may have. Each costs a trial.
    pub max_drafts: usize,
}

impl Book {
    pub fn of(engine: Engine) -> &'static Self {
        if engine == Engine::DuckDb { &DUCKDB } else { &POSTGRESQL }
    }

    pub fn all(&self) -> impl Iterator<Item = &'static Rule> + use<> {
        self.simplifying.iter().chain(self.reshaping.iter().copied().flatten()).copied()
    }
}

const POSTGRESQL: Book = Book {
    simplifying: &[
        &date_range::RULE,
        &arithmetic::RULE,
        &needless_cast::RULE,
        &array_contains::RULE,
        &text_search_config::RULE,
        &not_in::RULE,
        &count_to_exists::RULE,
        &null_order::RULE,
        &needless_join::RULE,
        &needless_distinct::RULE,
    ],
    reshaping: &[
        &[&anti_join::RULE, &no_later_row::RULE, &grouped_join::RULE, &group_extreme::RULE],
        &[&no_later_row::RULE, &grouped_join::RULE, &group_extreme::RULE],
        &[&grouped_join::RULE, &group_extreme::RULE],
        &[&running_window::RULE],
        &[&partition_window::RULE, &push_filter::RULE],
        &[&lookup_join::RULE],
        &[&latest_row::RULE],
        &[&top_per_group::RULE],
        &[&group_extreme::RULE],
        &[&skip_scan::RULE],
        &[&semi_join::RULE, &needless_distinct::RULE],
        &[&or_to_union::RULE],
        &[&one_pass::RULE],
        &[&fan_out::RULE],
        &[&aggregate_first::RULE],
        &[&push_filter::RULE],
        &[&cte_inline::RULE],
        &[&cte_materialize::RULE],
        &[&limit_per_key::RULE],
        &[&limit_fence::RULE],
        &[&or_exists::RULE],
        &[&distinct_cte::RULE, &inequality_to_extremes::RULE],
        &[&inequality_to_extremes::RULE],
        &[&filter_shared_cte::RULE],
        &[&share_subquery::RULE],
        &[&aggregate_before_lookup::RULE],
        &[&rollup_from_groups::RULE],
        &[&distinct_before_join::RULE],
    ],
    max_drafts: 4,
};

/// Left out because they do not hold there: `arithmetic` (`/` keeps the fraction), `date_range` (the parts of an
/// infinite date are NULL, and `date_trunc` has other types), `needless_cast` (text is converted by other rules),
/// `null_order` (NULLs come last in both directions), `array_contains` and `text_search_config` (no such
/// operators). The others that are left out exist to reach an index, or do what its planner does by itself.
const DUCKDB: Book = Book {
    simplifying: &[
        &count_to_exists::RULE,
        &needless_join::RULE,
        &needless_distinct::RULE,
        &left_join_to_inner::RULE,
    ],
    reshaping: &[
        &[&anti_join::RULE, &no_later_row::RULE, &grouped_join::RULE],
        &[&no_later_row::RULE, &grouped_join::RULE],
        &[&grouped_join::RULE, &push_filter::RULE],
        &[&running_window::RULE],
        &[&partition_window::RULE, &push_filter::RULE],
        &[&lookup_join::RULE],
        &[&semi_join::RULE, &needless_distinct::RULE],
        &[&or_to_union::RULE],
        &[&one_pass::RULE],
        &[&fan_out::RULE],
        &[&left_join_last::RULE],
        &[&or_exists::RULE, &exists_to_in::RULE],
        &[&exists_to_in::RULE],
        &[&distinct_cte::RULE, &inequality_to_extremes::RULE],
        &[&inequality_to_extremes::RULE],
        &[&filter_shared_cte::RULE, &aggregate_before_lookup::RULE],
        &[&share_subquery::RULE],
        &[&aggregate_before_lookup::RULE],
        &[&aggregate_first::RULE],
        &[&rollup_from_groups::RULE],
        &[&distinct_before_join::RULE],
        &[&push_filter::RULE],
        &[&cte_inline::RULE],
    ],
    // No index drafts share its rounds.
    max_drafts: 7,
};
