//! Grouping in two steps: some of a query's tables first, and their partial totals afterwards.

use afs_core::TypeCategory::{Decimal, Integer};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    ColumnRef, call, column, filtered, free_columns, has_subquery, mentions, only_mentions, parse_expr, peel,
    push_new,
};
use sqlparser::ast::{Expr, TableFactor, Value};

use crate::rewrite::block::{Block, Join, Source};

/// Grouping twice pays only where the first grouping shrinks the table this much.
pub(in crate::rewrite) const SHRINKAGE: f64 = 4.0;

/// Whether it takes columns from no relation but these.
pub(in crate::rewrite) fn is_within(node: &Expr, aliases: &[String]) -> bool {
    free_columns(node).iter().all(|column| aliases.contains(&column.alias))
}

/// For `CASE WHEN test THEN value END`, perhaps with `ELSE NULL` or `ELSE 0`: the test, the value, and whether
/// the rest count as 0.
fn guarded(expr: &Expr) -> Option<(&Expr, &Expr, bool)> {
    let Expr::Case { operand: None, conditions, else_result, .. } = peel(expr) else { return None };
    let [when] = conditions.as_slice() else { return None };
    let is_zero = match else_result.as_deref().map(peel) {
        None => false,
        Some(Expr::Value(literal)) if literal.value == Value::Null => false,
        Some(other) => (other.to_string() == "0").then_some(true)?,
    };
    Some((&when.condition, peel(&when.result), is_zero))
}

/// What says which rows count toward an aggregate: its `FILTER`, or the test of a `CASE` around its value.
pub(in crate::rewrite) fn test_of(aggregate: &Expr) -> Option<&Expr> {
    let call = call(aggregate)?;
    call.function.filter.as_deref().or_else(|| Some(guarded(call.args.first()?)?.0))
}

/// The relations whose values the aggregates add up, leaving out those that only say which rows count.
pub(in crate::rewrite) fn measured(aggregates: &[Expr]) -> Vec<String> {
    let mut aliases = Vec::new();
    for call in aggregates.iter().filter_map(call) {
        let values = call.args.iter().map(|arg| guarded(arg).map_or(*arg, |(_, value, _)| value));
        values.flat_map(free_columns).for_each(|column| _ = push_new(&mut aliases, column.alias));
    }
    aliases
}

/// The stored table with the most rows, of those that are not left-joined.
pub(in crate::rewrite) fn largest(block: &Block, facts: &Facts) -> Option<String> {
    let inner = block.from.iter().rev().filter(|source| source.join != Join::Left);
    let sized = inner.filter_map(|source| Some((facts.table(&source.alias)?.rows.unwrap_or(0.0), source)));
    Some(sized.max_by(|a, b| a.0.total_cmp(&b.0))?.1.alias.clone())
}

/// Some tables, and those joined to them that thin their rows out or give no column. Nothing unless all are
/// joined to each other, and some table is left to be looked up afterwards.
pub(in crate::rewrite) fn with_filters(
    block: &Block,
    first: &[String],
    facts: &Facts,
) -> Option<Vec<String>> {
    let is_inner = |alias: &String| block.position(alias).is_some_and(|at| block.from[at].join != Join::Left);
    (block.is_flat() && first.iter().all(|alias| is_inner(alias) && facts.table(alias).is_some()))
        .then_some(())?;
    let (conditions, elsewhere) = (block.conditions(), [block.outputs(), block.left_conditions()].concat());
    let mut inside = vec![first.first()?.clone()];
    let belongs = |alias: &String, inside: &[String]| {
        let together = [inside, std::slice::from_ref(alias)].concat();
        let own = || conditions.iter().filter(|condition| mentions(*condition, alias));
        let is_joined = own().any(|test| is_within(test, &together) && !only_mentions(test, alias));
        let is_filtered = own().any(|test| only_mentions(test, alias) && !has_subquery(test));
        let is_unused = !mentions(&elsewhere, alias) && own().all(|test| is_within(test, &together));
        !inside.contains(alias) && is_joined && (is_filtered || is_unused || first.contains(alias))
    };
    while let Some(next) = block.aliases().into_iter().filter(is_inner).find(|alias| belongs(alias, &inside))
    {
        inside.push(next);
    }
    (first.iter().all(|alias| inside.contains(alias)) && inside.len() < block.from.len()).then_some(inside)
}

/// The block with `inside` grouped first, by all of their columns that the rest uses, and those columns. The
/// sources must be inner-joined, or else be all of them.
pub(in crate::rewrite) fn group_early(
    block: Block,
    inside: &[String],
    facts: &Facts,
) -> Option<(Block, Vec<ColumnRef>)> {
    group_twice(block, inside, inside, facts)
}

/// The same for all of its sources, with every aggregate's [test](test_of) left to the second step.
pub(in crate::rewrite) fn group_before_tests(block: Block, facts: &Facts) -> Option<(Block, Vec<ColumnRef>)> {
    let all = block.aliases();
    group_twice(block, &all, &[], facts)
}

/// Whether all that it reads is one subquery's groups.
pub(in crate::rewrite) fn is_regrouping(block: &Block, facts: &Facts) -> bool {
    let [source] = block.from.as_slice() else { return false };
    let TableFactor::Derived { subquery, .. } = &source.factor else { return false };
    Block::of(subquery, facts).is_some_and(|inner| inner.is_grouped(facts))
}

fn group_twice(
    mut block: Block,
    inside: &[String],
    tested: &[String],
    facts: &Facts,
) -> Option<(Block, Vec<ColumnRef>)> {
    let aggregates = block.aggregates(facts);
    (!has_subquery(&aggregates)).then_some(())?;
    block.group_by_dependents(facts);
    let mut partial = Block::default();
    if inside.len() == block.from.len() {
        (partial.from, partial.filters) =
            (std::mem::take(&mut block.from), std::mem::take(&mut block.filters));
    } else {
        partial.filters = block.take_conditions(|condition| is_within(condition, inside));
        block.move_sources(inside, &mut partial);
    }
    let alias = facts.fresh("grouped");
    let mut totals = Partial { block: &mut partial, alias: &alias, inside, is_left: false };
    let combine = |aggregate: Expr| Some((aggregate.clone(), totals.testing(&aggregate, tested, facts)?));
    block.replace(&aggregates.into_iter().map(combine).collect::<Option<Vec<_>>>()?);

    let keys = block.read_through(inside, &mut partial, &alias);
    if keys.is_empty() || !keys.iter().all(|key| facts.is_exact(&key.expr())) {
        return None;
    }
    partial.group = keys.iter().map(ColumnRef::expr).collect();
    block.from.insert(0, Source::derived(&alias, &partial, &[])?.joined(Join::Comma, Vec::new()));
    Some((block, keys))
}

/// Whether the first of these tables has many rows for each value of its own keys, or might.
pub(in crate::rewrite) fn shrinks(inside: &[String], keys: &[ColumnRef], facts: &Facts) -> bool {
    let own: Vec<_> = keys.iter().filter(|key| key.alias == inside[0]).cloned().collect();
    facts.key_among(&inside[0], &own).is_none() && facts.has_groups_of(SHRINKAGE, &own)
}

/// The first grouping, as it gains its totals.
pub(in crate::rewrite) struct Partial<'p> {
    pub block: &'p mut Block,
    /// What the second grouping calls it.
    pub alias: &'p str,
    /// The relations that it reads.
    pub inside: &'p [String],
    /// Whether it is left-joined.
    pub is_left: bool,
}

impl Partial<'_> {
    /// The aggregate in terms of partial ones, with the same type.
    pub fn combined(&mut self, aggregate: &Expr, facts: &Facts) -> Option<Expr> {
        self.testing(aggregate, self.inside, facts)
    }

    /// The same, where the first step makes only the tests on the relations `tested`.
    fn testing(&mut self, aggregate: &Expr, tested: &[String], facts: &Facts) -> Option<Expr> {
        let call = call(aggregate).filter(|call| call.args.len() <= 1)?;
        let (mut value, filter) = (call.args.first().copied(), call.function.filter.as_deref());
        // The blank row of a left join must add nothing, unless it is `count(*)`.
        if call.distinct || self.is_left && (filter.is_some() || value.is_some_and(|v| column(v).is_none())) {
            return None;
        }
        // A test on other tables is the same for a whole partial group, so it waits for the second step.
        let mut guard = None;
        let waits = |value: &Expr| guarded(value).is_some_and(|(test, ..)| !is_within(test, tested));
        if let Some(whole) = value.filter(|value| waits(value) || !is_within(value, self.inside)) {
            let (test, inner, is_zero) =
                guarded(whole).filter(|(_, inner, _)| is_within(inner, self.inside))?;
            // A group that a `FILTER` leaves empty must not add a 0.
            (!is_zero || (call.name == "sum" && filter.is_none())).then_some(())?;
            (value, guard) = (Some(inner), Some((test, if is_zero { " ELSE 0" } else { "" })));
        }
        let (early, late): (Vec<_>, Vec<_>) =
            filter.into_iter().cloned().partition(|filter| is_within(filter, tested));
        // The value is now computed before that test.
        (guard.is_none() && late.is_empty() || value.is_none_or(|value| !facts.can_fail(value)))
            .then_some(())?;
        let mut total = |outer: &str, inner: &str| {
            let argument = value.map_or_else(|| "*".to_owned(), Expr::to_string);
            let first = filtered(&parse_expr(&format!("{inner}({argument})"))?, &early)?;
            let part = ColumnRef::new(self.alias, &self.block.output(&first));
            let part = match guard {
                Some((test, rest)) => format!("CASE WHEN {test} THEN {part}{rest} END"),
                None if self.is_left && value.is_none() => format!("COALESCE({part}, 1)"),
                None => part.to_string(),
            };
            filtered(&parse_expr(&format!("{outer}({part})"))?, &late)
        };
        let ty = value.and_then(|value| facts.type_of(value));
        parse_expr(&match (call.name.as_str(), ty.as_ref().map(|ty| ty.name.as_str())) {
            ("count", _) => format!("COALESCE({}, 0)::bigint", total("sum", "count")?),
            (extreme @ ("min" | "max"), _) => total(extreme, extreme)?.to_string(),
            // DuckDB's sums have the widest type from the start.
            ("sum", _) if facts.is_duckdb() => total("sum", "sum")?.to_string(),
            ("avg", _) if facts.is_duckdb() => {
                // Its average divides whole numbers, and rounds once.
                let scale = match ty?.category {
                    Integer => String::new(),
                    Decimal => format!(" * {}", 10_u32.checked_pow(decimal_places(value?, facts)?)?),
                    _ => return None,
                };
                let (sum, count) = (total("sum", "sum")?, total("sum", "count")?);
                format!("({sum}{scale})::float8 / NULLIF({count}{scale}, 0)")
            }
            ("sum", Some("int2" | "int4")) => format!("{}::bigint", total("sum", "sum")?),
            ("sum", Some("int8" | "numeric" | "float8")) => total("sum", "sum")?.to_string(),
            ("avg", Some("int2" | "int4" | "int8" | "numeric")) => {
                format!("{} / NULLIF({}, 0)", total("sum", "sum")?, total("sum", "count")?)
            }
            _ => return None,
        })
    }
}

/// The places of a column or a cast whose type is `DECIMAL(width, places)`.
fn decimal_places(value: &Expr, facts: &Facts) -> Option<u32> {
    let declared = match value {
        Expr::Cast { data_type, .. } => data_type.to_string(),
        other => facts.field(&column(other)?)?.origin?.1.base_type.clone(),
    };
    declared.split_once(',')?.1.trim_end_matches(')').trim().parse().ok()
}
