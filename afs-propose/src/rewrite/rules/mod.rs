//! The rules, one to a file. Each file's first comment gives the shape before and after, and the conditions.

mod aggregate_before_join;
mod aggregate_before_lookup;
mod any_to_contains;
mod arithmetic_to_range;
mod correlated_to_grouped_join;
mod correlated_to_join;
mod correlated_to_partition;
mod correlated_to_window;
mod count_children_apart;
mod count_to_exists;
mod cte_inline;
mod cte_materialize;
mod date_to_range;
mod distinct_before_join;
mod distinct_cte;
mod exists_to_in;
mod expand_view;
mod filter_shared_cte;
mod group_extreme_lateral;
mod inequality_to_extremes;
mod join_to_exists;
mod latest_row_lateral;
mod left_join_last;
mod left_join_to_inner;
mod left_join_to_not_exists;
mod limit_per_key;
mod limit_without_index_walk;
mod name_text_search_config;
mod needless_cast;
mod needless_distinct;
mod needless_join;
mod needless_null_order;
mod no_later_row_to_max;
mod not_in_to_not_exists;
mod or_exists_to_in;
mod or_to_union_all;
mod push_filter;
mod rollup_from_groups;
mod share_subquery;
mod single_pass_filter;
mod skip_scan;
mod top_rows_lateral;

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
        &date_to_range::RULE,
        &arithmetic_to_range::RULE,
        &needless_cast::RULE,
        &any_to_contains::RULE,
        &name_text_search_config::RULE,
        &not_in_to_not_exists::RULE,
        &count_to_exists::RULE,
        &needless_null_order::RULE,
        &needless_join::RULE,
        &needless_distinct::RULE,
    ],
    reshaping: &[
        &[
            &left_join_to_not_exists::RULE,
            &no_later_row_to_max::RULE,
            &correlated_to_grouped_join::RULE,
            &group_extreme_lateral::RULE,
        ],
        &[&no_later_row_to_max::RULE, &correlated_to_grouped_join::RULE, &group_extreme_lateral::RULE],
        &[&correlated_to_grouped_join::RULE, &group_extreme_lateral::RULE],
        &[&correlated_to_window::RULE],
        &[&correlated_to_partition::RULE, &push_filter::RULE],
        &[&correlated_to_join::RULE],
        &[&latest_row_lateral::RULE],
        &[&top_rows_lateral::RULE],
        &[&group_extreme_lateral::RULE],
        &[&skip_scan::RULE],
        &[&join_to_exists::RULE, &needless_distinct::RULE],
        &[&or_to_union_all::RULE],
        &[&single_pass_filter::RULE],
        &[&count_children_apart::RULE],
        &[&aggregate_before_join::RULE],
        &[&push_filter::RULE],
        &[&cte_inline::RULE],
        &[&cte_materialize::RULE],
        &[&limit_per_key::RULE],
        &[&limit_without_index_walk::RULE],
        &[&or_exists_to_in::RULE],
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

/// Left out because they do not hold there: `arithmetic_to_range` (`/` keeps the fraction), `date_to_range` (the
/// parts of an infinite date are NULL, and `date_trunc` has other types), `needless_cast` (text is converted by
/// other rules), `needless_null_order` (NULLs come last in both directions), `any_to_contains` and
/// `name_text_search_config` (no such operators). The others that are left out exist to reach an index, or do what
/// its planner does by itself.
const DUCKDB: Book = Book {
    simplifying: &[
        &count_to_exists::RULE,
        &needless_join::RULE,
        &needless_distinct::RULE,
        &left_join_to_inner::RULE,
    ],
    reshaping: &[
        &[&left_join_to_not_exists::RULE, &no_later_row_to_max::RULE, &correlated_to_grouped_join::RULE],
        &[&no_later_row_to_max::RULE, &correlated_to_grouped_join::RULE],
        &[&correlated_to_grouped_join::RULE, &push_filter::RULE],
        &[&correlated_to_window::RULE],
        &[&correlated_to_partition::RULE, &push_filter::RULE],
        &[&correlated_to_join::RULE],
        &[&join_to_exists::RULE, &needless_distinct::RULE],
        &[&or_to_union_all::RULE],
        &[&single_pass_filter::RULE],
        &[&count_children_apart::RULE],
        &[&left_join_last::RULE],
        &[&or_exists_to_in::RULE, &exists_to_in::RULE],
        &[&exists_to_in::RULE],
        &[&distinct_cte::RULE, &inequality_to_extremes::RULE],
        &[&inequality_to_extremes::RULE],
        &[&filter_shared_cte::RULE, &aggregate_before_lookup::RULE],
        &[&share_subquery::RULE],
        &[&aggregate_before_lookup::RULE],
        &[&aggregate_before_join::RULE],
        &[&rollup_from_groups::RULE],
        &[&distinct_before_join::RULE],
        &[&push_filter::RULE],
        &[&cte_inline::RULE],
    ],
    // No index drafts share its rounds.
    max_drafts: 7,
};
