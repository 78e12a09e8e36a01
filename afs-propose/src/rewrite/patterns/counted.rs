//! Aggregates over inner joins, where a row can stand for many: it carries their number as its weight.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    ColumnRef, Op, atom, call, column, comparisons, filtered, free_columns, has_subquery, list,
    only_mentions, parse_expr, push_new,
};
use sqlparser::ast::Expr;

use crate::rewrite::block::{Block, Join, Source};

/// A table with all that has been joined to it.
pub(in crate::rewrite) struct Node {
    pub alias: String,
    pub rows: Block,
    /// A row stands for as many as the product of these.
    pub weights: Vec<Expr>,
}

impl Node {
    /// Leaves one row for each value of the keys, and returns those as they are then called. They are joined on, so
    /// a NULL in one counts for nothing.
    pub fn count_by(&mut self, keys: &[ColumnRef], facts: &Facts) -> Option<Vec<ColumnRef>> {
        if matches!(&self.rows.from[..], [only] if only.is_unique_on(keys, facts)) {
            return Some(keys.to_vec());
        }
        let (alias, rows) = (facts.fresh("counted"), &mut self.rows);
        for key in keys.iter().filter(|key| facts.field(key).is_some() && !facts.declared_not_null(key)) {
            rows.filters.push(parse_expr(&format!("{key} IS NOT NULL"))?);
        }
        rows.group = keys.iter().map(ColumnRef::expr).collect();
        let keys = keys.iter().map(|key| ColumnRef::new(&alias, &rows.output(&key.expr()))).collect();
        let total = match self.weights.is_empty() {
            true => "count(*)".to_owned(),
            false => format!("sum({})::bigint", list(&self.weights, " * ")),
        };
        self.weights = vec![ColumnRef::new(&alias, &rows.output(&parse_expr(&total)?)).expr()];
        self.rows = Block::scan(&Source::derived(&alias, rows, &[])?, &[], Vec::new());
        Some(keys)
    }

    /// Joins another where each pair of columns is equal.
    pub fn join(&mut self, other: Self, pairs: &[(ColumnRef, ColumnRef)]) -> Option<()> {
        self.rows.from.extend(other.rows.from);
        self.rows.filters.extend(other.rows.filters);
        self.weights.extend(other.weights);
        for (a, b) in pairs {
            self.rows.filters.push(equal(a, b)?);
        }
        Some(())
    }
}

/// Columns that the joins hold equal, one for each table.
pub(in crate::rewrite) type Class = Vec<ColumnRef>;

pub(in crate::rewrite) fn member<'c>(class: &'c Class, alias: &str) -> Option<&'c ColumnRef> {
    class.iter().find(|column| column.alias == alias)
}

fn equal(a: &ColumnRef, b: &ColumnRef) -> Option<Expr> {
    parse_expr(&format!("{a} = {b}"))
}

/// A block that aggregates inner joins, taken apart.
pub(in crate::rewrite) struct Joins {
    /// What is left of it: its outputs, and the conditions that are neither one table's nor an equality of two.
    rest: Block,
    pub nodes: Vec<Node>,
    pub classes: Vec<Class>,
    /// The tables whose columns that rest uses, which cannot be counted away.
    pub kept: Vec<String>,
}

impl Joins {
    pub fn of(mut block: Block, facts: &Facts) -> Option<Self> {
        let is_plain = block.is_flat() && block.from.iter().all(|source| source.join != Join::Left);
        (is_plain && !block.aggregates(facts).is_empty() && !has_subquery(&block.outputs())).then_some(())?;
        let (classes, mut nodes) = (take_classes(&mut block, facts)?, Vec::new());
        for source in block.from.clone() {
            let is_own = |test: &Expr| {
                only_mentions(test, &source.alias) && !facts.can_fail(test) && facts.is_repeatable(test)
            };
            let rows = Block::scan(
                &source.clone().joined(Join::Comma, Vec::new()),
                &[],
                block.take_conditions(is_own),
            );
            nodes.push(Node { alias: source.alias, rows, weights: Vec::new() });
        }
        block.filters = block.conditions();
        let used = free_columns(&[block.outputs(), block.filters.clone()].concat());
        let kept: Vec<_> =
            used.into_iter().map(|it| it.alias).filter(|it| block.position(it).is_some()).collect();
        kept.iter().all(|alias| facts.table(alias).is_some()).then_some(Self {
            rest: block,
            nodes,
            classes,
            kept,
        })
    }

    /// The block over the nodes that are left. Nothing where none was counted.
    pub fn weighed(self, facts: &Facts) -> Option<Block> {
        let Self { rest: mut block, nodes, classes, .. } = self;
        let weights: Vec<_> = nodes.iter().flat_map(|node| &node.weights).collect();
        let weight = Some(list(&weights, " * ")).filter(|_| !weights.is_empty())?;
        let weighed = |aggregate: Expr| Some((aggregate.clone(), weighed(&aggregate, &weight, facts)?));
        block.replace(&block.aggregates(facts).into_iter().map(weighed).collect::<Option<Vec<_>>>()?);
        block.from = nodes.iter().flat_map(|node| node.rows.from.clone()).collect();
        block.filters.extend(nodes.into_iter().flat_map(|node| node.rows.filters));
        for pair in classes.iter().flat_map(|class| class.windows(2)) {
            block.filters.push(equal(&pair[0], &pair[1])?);
        }
        Some(block)
    }
}

/// Nothing where two columns of one table are held equal.
fn take_classes(block: &mut Block, facts: &Facts) -> Option<Vec<Class>> {
    let (aliases, mut classes) = (block.aliases(), Vec::<Class>::new());
    let link = |test: &Expr| {
        let (left, op, right) = comparisons(test).into_iter().next()?;
        let pair = [column(left)?, column(right)?];
        let is_join = op == Op::Eq
            && pair[0].alias != pair[1].alias
            && pair.iter().all(|it| aliases.contains(&it.alias));
        (is_join && facts.compares_alike(left, right) && facts.is_exact(left) && facts.is_exact(right))
            .then_some(pair)
    };
    for pair in block.take_conditions(|test| link(test).is_some()).iter().filter_map(link) {
        let mut joined: Class =
            classes.extract_if(.., |class| pair.iter().any(|it| class.contains(it))).flatten().collect();
        pair.into_iter().for_each(|column| _ = push_new(&mut joined, column));
        classes.push(joined);
    }
    classes.iter().all(|class| class.iter().all(|it| member(class, &it.alias) == Some(it))).then_some(classes)
}

/// The aggregate over rows that each stand for `weight`, with the same type.
fn weighed(aggregate: &Expr, weight: &str, facts: &Facts) -> Option<Expr> {
    let call = call(aggregate).filter(|call| call.args.len() <= 1)?;
    let value = call.args.first().map(|value| atom(value));
    let ty = value.as_ref().and_then(|value| facts.type_of(value));
    let mut tests = Vec::from_iter(call.function.filter.as_deref().cloned());
    let (term, around) = match (call.name.as_str(), ty.as_ref().map(|ty| ty.name.as_str())) {
        ("min" | "max" | "bool_and" | "bool_or" | "every", _) => return Some(aggregate.clone()),
        ("count", _) if call.distinct => return Some(aggregate.clone()),
        _ if call.distinct => return None,
        ("count", _) => {
            if let Some(value) = value {
                // `IS NULL` looks inside a composite value.
                ty.filter(|ty| ty.is_scalar())?;
                tests.push(parse_expr(&format!("{value} IS NOT NULL"))?);
            }
            (weight.to_owned(), ["COALESCE(", ", 0)::bigint"])
        }
        ("sum", Some("int2" | "int4")) => (format!("{}::numeric * {weight}", value?), ["", "::bigint"]),
        ("sum", Some("int8" | "numeric")) => (format!("{}::numeric * {weight}", value?), ["", ""]),
        _ => return None,
    };
    let total = filtered(&parse_expr(&format!("sum({term})"))?, &tests)?;
    parse_expr(&format!("{}{total}{}", around[0], around[1]))
}
