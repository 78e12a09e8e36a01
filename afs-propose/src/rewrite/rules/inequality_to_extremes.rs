//! `EXISTS (SELECT 1 FROM t WHERE t.k = o.k AND t.x <> o.x)` reads `(SELECT k, min(x), max(x) FROM t GROUP BY k)`:
//! some value differs from `o.x` just when the least or the greatest does. Likewise `<` and `>`, and a join whose
//! repeated rows make no difference.
//!
//! The table must be used only in equalities and that one comparison, of whole numbers, decimals or times.

use afs_core::TypeCategory::{Decimal, Integer};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    ColumnRef, Op, atom, column, comparisons, equated, mentions, only_mentions, parse_expr, push_new,
};
use sqlparser::ast::Expr;

use crate::rewrite::block::{Block, Join, Source};
use crate::rewrite::patterns::membership::sought;
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{joins, when};

pub(super) const RULE: Rule = Rule {
    name: "inequality_to_extremes",
    reason: "Each row is compared with its whole group; the group's least and greatest values give the same answer.",
    finds: &[Finds::Value(exists), Finds::Block(join)],
    promise: |plan| when(joins(plan), 0.52),
};

fn exists(test: &Expr, facts: &Facts) -> Option<Step> {
    let Expr::Exists { subquery, negated } = test else { return None };
    let step = any_source(&sought(subquery, facts)?, facts)?;
    Some(Step { sql: format!("{}EXISTS ({})", if *negated { "NOT " } else { "" }, step.sql), ..step })
}

fn join(block: Block, facts: &Facts) -> Option<Step> {
    block.hides_repeats(facts).then(|| any_source(&block, facts))?
}

fn any_source(block: &Block, facts: &Facts) -> Option<Step> {
    (0..block.from.len()).filter(|_| block.is_flat()).find_map(|at| condense(block.clone(), at, facts))
}

fn condense(mut block: Block, at: usize, facts: &Facts) -> Option<Step> {
    let alias = block.from[at].alias.clone();
    let is_shown = mentions(&[block.outputs(), block.left_conditions()].concat(), &alias);
    if is_shown || block.from[at].join == Join::Left || facts.table(&alias).is_none() {
        return None;
    }
    let filters = block.take_conditions(|condition| only_mentions(condition, &alias));
    let [test] = block
        .take_conditions(|condition| mentions(condition, &alias) && equated(condition, &alias).is_none())
        .try_into()
        .ok()?;
    let (value, op, other) = comparisons(&test).into_iter().find_map(|(left, op, right)| {
        let value = column(left).filter(|value| value.alias == alias && !mentions(right, &alias))?;
        let ty = facts.type_of(left)?;
        let is_ordered = ty.is_temporal() || matches!(ty.category, Integer | Decimal);
        (is_ordered && facts.compares_alike(left, right)).then(|| (value, op, atom(right)))
    })?;
    let mut keys = Vec::new();
    block.used(&alias).into_iter().for_each(|key| _ = push_new(&mut keys, key));
    let is_exact = keys.iter().all(|key| facts.is_exact(&key.expr()));
    if keys.is_empty() || !is_exact || facts.key_among(&alias, &keys).is_some() || facts.can_fail(&filters) {
        return None;
    }
    let mut groups = Block {
        group: keys.iter().map(ColumnRef::expr).collect(),
        ..Block::scan(&block.from[at], &keys, filters)
    };
    let mut compare = |extreme: &str| {
        let stored = ColumnRef::new(&alias, &groups.output(&parse_expr(&format!("{extreme}({value})"))?));
        Some(format!("{stored} {op} {other}"))
    };
    block.filters.push(parse_expr(&match op {
        Op::NotEq => format!("{} OR {}", compare("min")?, compare("max")?),
        Op::Lt | Op::LtEq => compare("min")?,
        Op::Gt | Op::GtEq => compare("max")?,
        Op::Eq => return None,
    })?);
    block.from[at].factor = Source::derived(&alias, &groups, &[])?.factor;
    let proof = format!("{} is only compared, and one match is as good as many", facts.describe(&value));
    Some(Step::new(block, proof))
}
