//! `similarity(name, q) > 0.4` gains `name % q`, which a trigram index answers. So do `word_similarity` and
//! `strict_word_similarity`, with their operators.
//!
//! The operator's bound is a setting. Where that is above the statement's, a `LIKE '%'` beside the operator lets every
//! row through; otherwise its pattern is NULL and costs nothing. So the answer is the same under any setting.

use afs_core::{Volatility, quote_ident};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    Op, any_expr, atom, call, comparisons, free_columns, list, mentions, only_mentions,
};
use afs_sql::binder::types::is_untyped;
use afs_sql::tree::uncast;
use sqlparser::ast::{Expr, Value};

use crate::rewrite::needs::Need;
use crate::rewrite::rule::{Finds, Rule, Site, Step};
use crate::rewrite::symptoms::{discards_rows, when};

pub(super) const RULE: Rule = Rule {
    name: "similarity_to_operator",
    reason: "No index answers a bound on a similarity, but a trigram index answers its operator.",
    finds: &[Finds::Condition(rewrite)],
    promise: |plan| when(discards_rows(plan), 0.9),
};

/// Each function, its operator with the searched text on the left, and the default of its threshold.
const MEASURES: &[(&str, &str, f64)] =
    &[("similarity", "%", 0.3), ("word_similarity", "%>", 0.6), ("strict_word_similarity", "%>>", 0.5)];

fn rewrite(condition: &Expr, site: &Site, facts: &Facts) -> Option<Step> {
    let schema = facts.catalog.extensions.get("pg_trgm")?;
    let (score, _, bound) =
        comparisons(condition).into_iter().find(|sides| sides.1.or_equal() == Op::GtEq)?;
    let Expr::Value(literal) = uncast(bound) else { return None };
    let number = match &literal.value {
        Value::Placeholder(_) => None,
        Value::Number(digits, _) | Value::SingleQuotedString(digits) => {
            Some(digits.parse::<f64>().ok().filter(|number| *number > 0.0 && *number <= 1.0)?)
        }
        _ => return None,
    };
    // A quoted bound is read as a `real`. At 0 a text passes with no trigram in common, and no index finds that.
    let bound = if number.is_some() && is_untyped(bound) {
        format!("{bound}::real")
    } else {
        atom(bound).to_string()
    };
    let or_zero = if number.is_some() { String::new() } else { format!(" OR {bound} <= 0") };
    let scores = call(score).filter(|call| call.name == "greatest").map_or(vec![score], |call| call.args);
    let mut step =
        Step::new("", "the operator passes whatever the bound does, or else the pattern passes everything");
    let mut tests = Vec::new();
    for score in scores {
        let score = call(score)?;
        let (name, operator, default) = MEASURES.iter().find(|measure| measure.0 == score.name)?;
        let [a, b] = score.args[..] else { return None };
        let (searched, sought) = if *name == "similarity" && site.is_constant(b) { (a, b) } else { (b, a) };
        let alias = free_columns(searched).into_iter().next()?.alias;
        // `LIKE` refuses a collation that calls different strings equal.
        let is_plain = free_columns(searched).iter().all(|used| facts.is_exact(&used.expr()));
        let is_searched = only_mentions(searched, &alias) && !mentions(sought, &alias);
        (is_plain && is_searched && facts.is_repeatable(condition)).then_some(())?;
        let setting = format!("pg_trgm.{name}_threshold");
        // The planner may read the setting before the extension is loaded. The executor loads it first.
        let is_high = format!("NULLIF(current_setting('{setting}', true), '')::float8 > {bound}{or_zero}");
        let (text, sought) = (atom(searched), atom(sought));
        tests.push(format!("{text} LIKE CASE WHEN {is_high} THEN '%' END OR {text} {operator} {sought}"));
        let class = format!("{}.gin_trgm_ops", quote_ident(schema));
        let need = Need::search(searched, "gin", class.trim_start_matches("public."), facts);
        step.needs.extend(need.filter(|_| is_immutable(searched, facts)));
        step.setting = number.filter(|number| number < default).map(|number| (setting, number.to_string()));
    }
    Some(Step { sql: format!("{condition} AND ({})", list(tests, " OR ")), ..step })
}

fn is_immutable(value: &Expr, facts: &Facts) -> bool {
    !any_expr(value, |expr| {
        let known = call(expr).and_then(|call| facts.catalog.functions.get(&call.name));
        known.is_some_and(|known| *known != Volatility::Immutable)
    })
}
