//! The rules, one to a file. Each file's first comment gives the shape before and after, and the conditions.

mod aggregate_before_join;
mod aggregate_before_lookup;
mod any_to_contains;
mod arithmetic_to_range;
mod bare_condition;
mod bound_alternatives;
mod carry_range;
mod cast_other_side;
mod coalesce_to_or;
mod compute_once;
mod contains_to_any;
mod correlated_to_grouped_join;
mod correlated_to_join;
mod correlated_to_partition;
mod correlated_to_window;
mod count_along_joins;
mod count_children_apart;
mod count_rows;
mod count_through_joins;
mod count_to_exists;
mod cte_inline;
mod cte_materialize;
mod cursor_to_bound;
mod date_to_range;
mod distinct_before_count;
mod distinct_before_join;
mod distinct_cte;
mod exists_before_value;
mod exists_to_in;
mod expand_view;
mod factor_sums;
mod filter_shared_cte;
mod group_extreme_lateral;
mod in_to_array;
mod in_to_exists;
mod inequality_to_extremes;
mod join_in_order;
mod join_to_exists;
mod late_lookup;
mod latest_row_lateral;
mod left_join_last;
mod left_join_to_inner;
mod left_join_to_not_exists;
mod limit_per_arm;
mod limit_per_key;
mod limit_without_index_walk;
mod lookup_per_key;
mod merge_subquery;
mod name_text_search_config;
mod needless_cast;
mod needless_distinct;
mod needless_join;
mod needless_null_order;
mod no_later_row_to_max;
mod not_distinct_to_equal;
mod not_in_to_not_exists;
mod once_per_key;
mod one_row_to_scalar;
mod or_exists_to_in;
mod or_to_union_all;
mod page_first;
mod pairs_to_values;
mod pivot_from_groups;
mod position_to_like;
mod probe_each_row;
mod push_filter;
mod rollup_from_groups;
mod share_subquery;
mod similarity_to_operator;
mod single_pass_filter;
mod skip_scan;
mod span_to_range;
mod split_concatenation;
mod split_exists;
mod top_rows_lateral;
mod total_apart;
mod unused_aggregates;

use afs_core::Engine;

use super::rule::Rule;

/// Every rule rereads the statement, so a longer one gets only the rule for what makes statements long.
const MAX_BYTES: usize = 64 << 10;

/// The rules that hold on one engine, and can help there.
pub(super) struct Book {
    /// Never proposed alone: they let a rule that holds nowhere else see the query as the planner does.
    pub openers: &'static [&'static Rule],
    /// These give the planner more choice and take none away, so they are applied together.
    pub simplifying: &'static [&'static Rule],
    /// These force a plan that may be worse, so each is tried apart. A rule is followed by those that it opens
    /// the way for.
    pub reshaping: &'static [&'static [&'static Rule]],
    /// How many drafts a round may have. Each costs a trial.
    pub max_drafts: usize,
}

impl Book {
    pub fn of(engine: Engine, sql: &str) -> &'static Self {
        const EMPTY: Book = Book { openers: &[], simplifying: &[], reshaping: &[], max_drafts: 1 };
        match (engine, sql.len() <= MAX_BYTES) {
            (Engine::DuckDb, true) => &DUCKDB,
            (Engine::DuckDb, false) => &EMPTY,
            (_, true) => &POSTGRESQL,
            (_, false) => &Book { simplifying: &[&pairs_to_values::RULE], ..EMPTY },
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &'static Rule> + use<> {
        self.simplifying.iter().chain(self.reshaping.iter().copied().flatten()).copied()
    }
}

const POSTGRESQL: Book = Book {
    openers: &[&expand_view::RULE, &merge_subquery::RULE, &left_join_to_inner::RULE],
    simplifying: &[
        &bare_condition::RULE,
        &contains_to_any::RULE,
        &date_to_range::RULE,
        &arithmetic_to_range::RULE,
        &needless_cast::RULE,
        &not_distinct_to_equal::RULE,
        &cursor_to_bound::RULE,
        &pairs_to_values::RULE,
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
        &[&exists_before_value::RULE],
        &[&one_row_to_scalar::RULE],
        &[&latest_row_lateral::RULE],
        &[&top_rows_lateral::RULE],
        &[&group_extreme_lateral::RULE],
        &[&skip_scan::RULE],
        &[&join_to_exists::RULE, &needless_distinct::RULE, &page_first::RULE],
        &[&or_to_union_all::RULE],
        &[&single_pass_filter::RULE],
        &[&count_children_apart::RULE, &needless_distinct::RULE],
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
        &[&pivot_from_groups::RULE],
        &[&distinct_before_join::RULE],
        &[&distinct_before_count::RULE],
        &[&cast_other_side::RULE],
        &[&coalesce_to_or::RULE, &or_to_union_all::RULE],
        &[&similarity_to_operator::RULE],
        &[&position_to_like::RULE],
        &[&span_to_range::RULE],
        &[&split_concatenation::RULE],
        &[&in_to_array::RULE],
        &[&in_to_exists::RULE, &probe_each_row::RULE],
        &[&probe_each_row::RULE],
        &[&bound_alternatives::RULE],
        &[&once_per_key::RULE],
        &[&unused_aggregates::RULE, &needless_join::RULE, &needless_distinct::RULE],
        &[&split_exists::RULE, &or_exists_to_in::RULE],
        &[&count_through_joins::RULE, &lookup_per_key::RULE],
        &[&count_along_joins::RULE],
        &[&factor_sums::RULE],
        &[&join_in_order::RULE],
        &[&carry_range::RULE],
        &[&compute_once::RULE],
        &[&lookup_per_key::RULE],
        &[&limit_per_arm::RULE],
        &[&late_lookup::RULE],
        &[
            &page_first::RULE,
            &lookup_per_key::RULE,
            &limit_per_key::RULE,
            &limit_per_arm::RULE,
            &late_lookup::RULE,
        ],
        &[&total_apart::RULE, &needless_join::RULE, &page_first::RULE, &late_lookup::RULE],
        &[&count_rows::RULE, &needless_join::RULE],
    ],
    max_drafts: 4,
};

/// Left out because they do not hold there: `arithmetic_to_range` (`/` keeps the fraction), `date_to_range` (the
/// parts of an infinite date are NULL, and `date_trunc` has other types), `needless_cast` (text is converted by
/// other rules), `needless_null_order` (NULLs come last in both directions), `any_to_contains` and
/// `name_text_search_config` (no such operators). The others that are left out exist to reach an index, or do what
/// its planner does by itself.
const DUCKDB: Book = Book {
    openers: &[&expand_view::RULE],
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
        &[&pivot_from_groups::RULE],
        &[&distinct_before_join::RULE],
        &[&push_filter::RULE],
        &[&cte_inline::RULE],
    ],
    // No index drafts share its rounds.
    max_drafts: 7,
};
