//! Settings that change how a statement is run, and never what it means or may do.

use afs_core::{Draft, Error, Result, Settings};

use super::Gate;
use crate::lexer::TokenKind;
use crate::pasted::excerpt;

/// With every `enable_*` switch, these are the planner and memory settings.
const SETTINGS: &str = "constraint_exclusion cpu_index_tuple_cost cpu_operator_cost cpu_tuple_cost \
    cursor_tuple_fraction effective_cache_size effective_io_concurrency from_collapse_limit geqo geqo_effort \
    geqo_generations geqo_pool_size geqo_seed geqo_selection_bias geqo_threshold hash_mem_multiplier jit \
    jit_above_cost jit_inline_above_cost jit_optimize_above_cost join_collapse_limit maintenance_work_mem \
    max_parallel_workers_per_gather min_parallel_index_scan_size min_parallel_table_scan_size \
    parallel_leader_participation parallel_setup_cost parallel_tuple_cost plan_cache_mode random_page_cost \
    recursive_worktable_factor seq_page_cost temp_buffers work_mem";
/// DuckDB's. `preserve_insertion_order` is not one: it decides which rows a bare `LIMIT` keeps. Nor is any of its
/// `enable_*` switches, some of which open the file system.
const DUCKDB_SETTINGS: &str = "asof_loop_join_threshold disabled_optimizers dynamic_or_filter_threshold \
    index_scan_max_count index_scan_percentage late_materialization_max_rows merge_join_threshold \
    nested_loop_join_threshold perfect_ht_threshold prefer_range_joins threads";

impl Gate<'_> {
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
        let (is_allowed, examples) = match self.is_duckdb() {
            true => {
                (DUCKDB_SETTINGS.split(' ').any(|listed| listed == name), "disabled_optimizers or threads")
            }
            false => (is_planner_setting(&name), "work_mem, jit or enable_nestloop"),
        };
        if !is_allowed {
            return Err(Error::refused(format!("SET {} is not allowed in a proposal", excerpt(&name)))
                .with_hint(format!("only planner and memory settings are, such as {examples}")));
        }
        let marks = if name == "disabled_optimizers" { " _," } else { " ._+-" };
        if value.is_empty() || !value.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c)) {
            return Err(Error::refused(format!("{:?} is not a value for {name}", excerpt(value)))
                .with_hint("give a word, a number or a size without quotes, such as off or 64MB"));
        }
        self.settings.insert(name, value.to_owned());
        Ok(())
    }

    /// A trigram threshold changes what `%` finds. It may go with a rewrite that brings that operator in and looks at
    /// the threshold itself.
    pub(super) fn is_checked_threshold(&self, name: &str, value: &str, draft: &Draft) -> bool {
        let measure =
            name.strip_prefix("pg_trgm.").and_then(|name| name.strip_suffix("similarity_threshold"));
        measure.is_some_and(|measure| ["", "word_", "strict_word_"].contains(&measure))
            && value.parse::<f64>().is_ok()
            && draft.query.as_ref().is_some_and(|query| query.contains(&format!("current_setting('{name}'")))
            && !self.original.iter().any(|token| token.kind == TokenKind::Symbol && token.text.contains('%'))
    }
}

/// Whether it is one of PostgreSQL's planner and memory settings, which change no answer.
pub fn is_planner_setting(name: &str) -> bool {
    name.starts_with("enable_") && name.bytes().all(|b| b.is_ascii_lowercase() || b == b'_')
        || SETTINGS.split(' ').any(|listed| listed == name)
}

/// The engine whose planner has this setting.
pub fn engine_of_setting(name: &str) -> Option<afs_core::Engine> {
    const DUCKDB_SWITCHES: [&str; 5] = [
        "enable_external_access",
        "enable_object_cache",
        "enable_profiling",
        "enable_progress_bar",
        "memory_limit",
    ];
    match DUCKDB_SETTINGS.split(' ').chain(DUCKDB_SWITCHES).any(|listed| listed == name) {
        true => Some(afs_core::Engine::DuckDb),
        false => is_planner_setting(name).then_some(afs_core::Engine::PostgreSql),
    }
}

/// Whether a setting can change a statement's time and leave its plan as it was: memory, compilation,
/// planning effort, threads, and filters that are made while it runs.
pub fn acts_beyond_the_plan(name: &str) -> bool {
    name.contains("_mem")
        || name.starts_with("jit_")
        || name.starts_with("geqo")
        || ["threads", "disabled_optimizers", "dynamic_or_filter_threshold"].contains(&name)
}

/// The planner's methods that these settings turn off.
pub fn methods_turned_off(settings: &Settings) -> impl Iterator<Item = &String> {
    let is_off = |value: &str| ["off", "false", "0", "no"].contains(&value.to_ascii_lowercase().as_str());
    settings
        .iter()
        .filter(move |(name, value)| name.starts_with("enable_") && is_off(value))
        .map(|(name, _)| name)
}
