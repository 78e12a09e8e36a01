//! The rules, one to a file. Each file's first comment gives the shape before and after, and the conditions.

mod aggregate_first;
mod anti_join;
mod arithmetic;
mod array_contains;
mod count_to_exists;
mod cte_inline;
mod cte_materialize;
mod date_range;
mod expand_view;
mod fan_out;
mod group_extreme;
mod grouped_join;
mod latest_row;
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
mod or_to_union;
mod push_filter;
mod running_window;
mod semi_join;
mod skip_scan;
mod text_search_config;
mod top_per_group;

use super::rule::Rule;

/// Never proposed alone: it lets another rule reach into a view.
pub(super) const EXPAND_VIEW: &Rule = &expand_view::RULE;

/// These give the planner more choice and take none away, so they are applied together.
pub(super) const SIMPLIFYING: &[&Rule] = &[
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
];

/// These force a plan that may be worse, so each is tried apart. A rule is followed by those that it opens
/// the way for.
pub(super) const RESHAPING: &[&[&Rule]] = &[
    &[&anti_join::RULE, &no_later_row::RULE, &grouped_join::RULE, &group_extreme::RULE],
    &[&no_later_row::RULE, &grouped_join::RULE, &group_extreme::RULE],
    &[&grouped_join::RULE, &group_extreme::RULE],
    &[&running_window::RULE],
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
];
