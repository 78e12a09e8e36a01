//! Tracing parameters to columns, one query block at a time.
//!
//! A block's sampler selects, from the block's own tables and joins, whatever its parameters are compared
//! with. The values in one row of that therefore make the block return a row.

use std::ops::ControlFlow::{self, Continue};

use afs_core::Engine;
use sqlparser::ast::{
    AssignmentTarget, BinaryOperator as Op, Expr, FromTable, InTarget, Insert, JoinConstraint, JoinOperator,
    Query, Select, SetExpr, Statement, TableFactor, TableObject, TableWithJoins, Update, UpdateTableFromKind,
    Value, Visitor,
};

use super::{Sampler, Slot, Template, Use};
use crate::binder::types::Type;
use crate::tree::{arguments, table_name};
use crate::walk;

const AGGREGATES: &[&str] = &["count", "sum", "avg", "min", "max", "array_agg", "string_agg", "bool_or"];

#[derive(Clone, Default)]
struct Block {
    from: Vec<TableWithJoins>,
    selection: Option<Expr>,
    /// Each parameter's position, with its column as SQL.
    uses: Vec<(usize, String, Use)>,
}

struct Finder<'t> {
    template: &'t mut Template,
    /// For each enclosing query, its common table expressions, and whether they recurse.
    withs: Vec<(Vec<String>, bool)>,
    blocks: Vec<Block>,
    /// The block that ended last, whose `ORDER BY` may be being read.
    ended: Option<Block>,
}

pub(super) fn find(sql: &str, template: &mut Template) {
    if let Ok(statements) = crate::parse(sql, Engine::PostgreSql) {
        let _ = walk::read(
            &statements,
            &mut Finder { template, withs: Vec::new(), blocks: Vec::new(), ended: None },
        );
    }
}

impl Visitor for Finder<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        let reads = tables.filter(|cte| {
            matches!(*cte.query.body, SetExpr::Select(_) | SetExpr::SetOperation { .. } | SetExpr::Values(_))
        });
        let recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.withs.push((reads.map(ToString::to_string).collect(), recursive));
        Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        if let Some(block) = self.ended.take() {
            self.emit(&block);
        }
        self.withs.pop();
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        self.blocks.push(Block {
            from: select.from.iter().cloned().map(unnested).collect(),
            selection: select.selection.clone(),
            uses: Vec::new(),
        });
        self.ended = None;
        Continue(())
    }

    fn post_visit_select(&mut self, _: &Select) -> ControlFlow<()> {
        self.end_block();
        Continue(())
    }

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        let block = match statement {
            Statement::Update(update) => self.update(update),
            Statement::Insert(insert) => self.insert(insert).unwrap_or_default(),
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
                let from = from.iter().chain(delete.using.iter().flatten()).cloned().collect();
                Block { from, selection: delete.selection.clone(), uses: Vec::new() }
            }
            _ => Block::default(),
        };
        self.blocks.push(block);
        Continue(())
    }

    fn post_visit_statement(&mut self, _: &Statement) -> ControlFlow<()> {
        self.end_block();
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::BinaryOp { left, op: Op::Or, right } => {
                let is_arm = |side: &&Expr| !matches!(bare(side), Expr::BinaryOp { op: Op::Or, .. });
                let arms = [&**left, &**right].into_iter().filter(is_arm);
                self.template.alternatives.extend(arms.flat_map(parameters_in));
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::IsNotDistinctFrom(left, right) => self.binary(left, &Op::Eq, right),
            Expr::IsDistinctFrom(left, right) => self.binary(left, &Op::NotEq, right),
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                list.iter()
                    .for_each(|item| self.note(expr, item, if *negated { Use::Other } else { Use::Equal }));
            }
            Expr::Between { expr, low, high, .. } => {
                self.note(expr, low, Use::Lower);
                self.note(expr, high, Use::Upper);
            }
            Expr::AnyOp { left, right, .. } | Expr::AllOp { left, right, .. } => match bare(right) {
                Expr::Array(array) => array.elem.iter().for_each(|item| self.note(left, item, Use::Equal)),
                _ => {
                    self.note(left, right, Use::List);
                    self.note(right, left, Use::Element);
                }
            },
            Expr::Cast { expr, data_type, .. } if Type::named(&data_type.to_string()).is_number() => {
                if let Expr::BinaryOp { op: Op::LongArrow | Op::HashLongArrow, right, .. } = bare(expr) {
                    self.template.numeric_keys.extend(parameter(right));
                }
            }
            Expr::Like { expr, pattern, .. } | Expr::ILike { expr, pattern, .. } => {
                self.pattern(expr, pattern)
            }
            _ => {}
        }
        Continue(())
    }
}

/// What stands around a moment and a column, for the seconds between them.
const AGE: [&str; 3] = ["extract(epoch FROM (", ")::timestamptz - (", ")::timestamptz)"];

impl Sampler {
    /// Its expressions, with the column itself in place of an age.
    pub fn bare_columns(&self) -> Vec<&str> {
        fn aged(sql: &str) -> Option<&str> {
            Some(sql.strip_prefix(AGE[0])?.strip_suffix(AGE[2])?.split_once(AGE[1])?.1)
        }
        self.columns.iter().map(|sql| aged(sql).unwrap_or(sql)).collect()
    }
}

impl Finder<'_> {
    fn binary(&mut self, left: &Expr, op: &Op, right: &Expr) {
        let (usage, mirrored) = match op.to_string().as_str() {
            "=" => (Use::Equal, Use::Equal),
            "<>" => (Use::Other, Use::Other),
            ">" | ">=" => (Use::Lower, Use::Upper),
            "<" | "<=" => (Use::Upper, Use::Lower),
            "@>" | "&&" | "<@" => (Use::Part, Use::Part),
            "@@" | "~" | "~*" | "%" | "<->" | "<%" => (Use::Word, Use::Word),
            "~~" | "~~*" => return self.pattern(left, right),
            "->" | "->>" | "?" => return self.note(left, right, Use::Key(false)),
            "#>" | "#>>" | "?|" | "?&" => return self.note(left, right, Use::Key(true)),
            _ => return,
        };
        self.note(left, right, usage);
        self.note(right, left, mirrored);
    }

    /// `$1 || $2 || $3` is a word between two wildcards.
    fn pattern(&mut self, column: &Expr, pattern: &Expr) {
        let parts = parameters_in(pattern);
        let word = match parts[..] {
            [] => return,
            [only] if !pattern.to_string().contains('%') => return self.record(only, column, Use::Pattern),
            [word] | [word, _] | [_, word, ..] => word,
        };
        self.record(word, column, Use::Word);
        for wildcard in parts.into_iter().filter(|part| *part != word) {
            (self.template.slots[wildcard], self.template.literal[wildcard]) = (Slot::Word("%"), true);
        }
    }

    fn note(&mut self, column: &Expr, value: &Expr, usage: Use) {
        match (bare(column), bare(value)) {
            (Expr::Tuple(columns), Expr::Tuple(values)) => {
                columns
                    .iter()
                    .zip(values)
                    .for_each(|(column, value)| self.note(column, value, usage.clone()));
            }
            (_, Expr::Array(array)) if usage == Use::Part => {
                array.elem.iter().for_each(|item| self.note(column, item, Use::Element));
            }
            (_, Expr::BinaryOp { left, op: Op::Minus, right })
                if usage == Use::Lower
                    && is_sampled(column)
                    && !is_sampled(left)
                    && parameters_in(left).is_empty() =>
            {
                let age = format!("{}{left}{}{column}{}", AGE[0], AGE[1], AGE[2]);
                let is_interval =
                    right.to_string().to_lowercase().contains("interval") || left.to_string().contains('(');
                if let (Some(at), Some(block), true) = (parameter(right), self.block(), is_interval) {
                    block.uses.push((at, age, Use::Age));
                }
            }
            (_, Expr::BinaryOp { left, op: Op::Plus | Op::Minus, .. }) => self.note(column, left, usage),
            _ => parameter(value).into_iter().for_each(|at| self.record(at, column, usage.clone())),
        }
    }

    fn record(&mut self, at: usize, column: &Expr, usage: Use) {
        let sql = match usage {
            Use::Key(_) | Use::Element | Use::Part => format!("to_jsonb({column})"),
            _ => column.to_string(),
        };
        self.template.literal[at] |= matches!(usage, Use::Key(_)) && is_sampled(column);
        self.block()
            .filter(|_| is_sampled(column))
            .into_iter()
            .for_each(|block| block.uses.push((at, sql.clone(), usage.clone())));
    }

    fn block(&mut self) -> Option<&mut Block> {
        self.ended.as_mut().or(self.blocks.last_mut())
    }

    fn update(&mut self, update: &Update) -> Block {
        let mut block =
            Block { from: vec![update.table.clone()], selection: update.selection.clone(), uses: Vec::new() };
        if let Some(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from)) = &update.from
        {
            block.from.extend(from.iter().cloned());
        }
        let TableFactor::Table { name, alias, .. } = &update.table.relation else { return block };
        self.template.written = Some(table_name(name));
        let table = alias.as_ref().map_or_else(|| name.to_string(), |alias| alias.name.to_string());
        for assignment in &update.assignments {
            if let (AssignmentTarget::ColumnName(column), Some(at)) =
                (&assignment.target, parameter(&assignment.value))
            {
                block.uses.push((at, format!("{table}.{column}"), Use::Stored(table_name(column).name)));
            }
        }
        block
    }

    fn insert(&mut self, insert: &Insert) -> Option<Block> {
        let TableObject::TableName(table) = &insert.table else { return None };
        self.template.written = Some(table_name(table));
        let SetExpr::Values(values) = &*insert.source.as_ref()?.body else { return None };
        let mut block = Block::default();
        for row in &values.rows {
            for (position, at) in
                row.iter().enumerate().filter_map(|(position, value)| Some((position, parameter(value)?)))
            {
                block.uses.push(match insert.columns.get(position) {
                    Some(column) => (at, column.to_string(), Use::Stored(table_name(column).name)),
                    None => (at, format!("afs_{position}"), Use::Stored(format!("#{position}"))),
                });
            }
        }
        let names: Vec<_> =
            (0..values.rows.first()?.len()).map(|position| format!("afs_{position}")).collect();
        let alias =
            if insert.columns.is_empty() { format!("AS t ({})", names.join(", ")) } else { String::new() };
        let Statement::Query(query) =
            crate::parse(&format!("SELECT 1 FROM {table} {alias}"), Engine::PostgreSql).ok()?.pop()?
        else {
            return None;
        };
        block.from.clone_from(&query.body.as_select()?.from);
        Some(block)
    }

    fn end_block(&mut self) {
        self.ended = self.blocks.pop();
        if let Some(block) = self.ended.clone() {
            self.emit(&block);
        }
    }

    /// Keys come first and one at a time, since the other columns are reached through them. What an outer join asks
    /// for comes last, from that join's own table: it picks none of the block's rows, and most would have no value.
    fn emit(&mut self, block: &Block) {
        let (mut keys, mut others): (Vec<_>, Vec<_>) =
            block.uses.iter().partition(|(.., usage)| matches!(usage, Use::Key(_)));
        keys.sort_by_key(|(at, ..)| *at);
        let mut joined = Vec::new();
        for join in block.from.iter().flat_map(|table| &table.joins) {
            let asked = left_condition(&mut join.join_operator.clone())
                .map(|it| parameters_in(it))
                .unwrap_or_default();
            let name = match &join.relation {
                TableFactor::Table { alias: Some(alias), .. } => Some(alias.name.to_string()),
                TableFactor::Table { name, .. } => Some(name.to_string()),
                _ => None,
            };
            let is_its =
                |sql: &str| !asked.is_empty() && name.iter().any(|name| sql.starts_with(&format!("{name}.")));
            let own: Vec<_> =
                others.extract_if(.., |(at, sql, _)| asked.contains(at) || is_its(sql)).collect();
            joined.push((own, Some(&join.relation)));
        }
        let groups = keys.chunks(1).chain([&others[..]]).map(|uses| (uses.to_vec(), None));
        for (uses, relation) in groups.chain(joined) {
            let mut sampler = Sampler::default();
            for (at, sql, usage) in uses {
                if matches!(self.template.slots[*at], Slot::Column { .. } | Slot::Word(_)) {
                    continue;
                }
                let column =
                    sampler.columns.iter().position(|known| known == sql).unwrap_or(sampler.columns.len());
                sampler.columns.extend((column == sampler.columns.len()).then(|| sql.clone()));
                self.template.slots[*at] =
                    Slot::Column { sampler: self.template.samplers.len(), column, usage: usage.clone() };
            }
            if !sampler.columns.is_empty() {
                sampler.sources = self.sources(block, relation);
                self.template.samplers.push(sampler);
            }
        }
    }

    fn sources(&self, block: &Block, joined: Option<&TableFactor>) -> Vec<(String, String)> {
        let source = |blocks: &[&Block], with_conditions: bool| {
            let mut from: Vec<_> = blocks.iter().flat_map(|block| block.from.clone()).collect();
            for join in from.iter_mut().flat_map(|table| &mut table.joins).map(|join| &mut join.join_operator)
            {
                // Loosened, it would repeat each row for every value that it could ask for.
                let asks =
                    left_condition(join).filter(|it| joined.is_none() && !parameters_in(it).is_empty());
                match asks {
                    Some(condition) => *condition = Expr::value(Value::Boolean(false)),
                    None => condition(join).into_iter().for_each(loosen),
                }
            }
            let from: Vec<_> = from.iter().map(ToString::to_string).collect();
            let mut conditions: Vec<_> = blocks
                .iter()
                .filter_map(|block| block.selection.clone())
                .filter(|_| with_conditions)
                .collect();
            conditions.iter_mut().for_each(loosen);
            let conditions: Vec<_> = conditions.iter().map(ToString::to_string).collect();
            let rest = match &conditions[..] {
                [] => format!("FROM {}", from.join(", ")),
                [only] => format!("FROM {} WHERE {only}", from.join(", ")),
                all => format!("FROM {} WHERE ({})", from.join(", "), all.join(") AND (")),
            };
            let tables: Vec<_> =
                self.withs.iter().flat_map(|(tables, _)| tables).map(String::as_str).collect();
            let recursive =
                if self.withs.iter().any(|(_, recursive)| *recursive) { "RECURSIVE " } else { "" };
            (
                if tables.is_empty() {
                    String::new()
                } else {
                    format!("WITH {recursive}{}", tables.join(", "))
                },
                rest,
            )
        };
        // A correlated subquery runs only beside the tables around it.
        let around: Vec<_> =
            self.blocks.iter().chain([block]).filter(|block| !block.from.is_empty()).collect();
        let mut sources = vec![source(&[block], true), source(&around, true), source(&[block], false)];
        let alone = joined.map(|relation| (sources[0].0.clone(), format!("FROM {relation}")));
        sources.splice(..0, alone);
        sources.dedup();
        sources
    }
}

/// Without the parentheses that some ORMs put around each join.
fn unnested(mut table: TableWithJoins) -> TableWithJoins {
    while let TableFactor::NestedJoin { table_with_joins: inner, alias: None } = table.relation {
        table = TableWithJoins { joins: [inner.joins, table.joins].concat(), relation: inner.relation };
    }
    table
}

fn condition(join: &mut JoinOperator) -> Option<&mut Expr> {
    use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    match join {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => {
            match on {
                JoinConstraint::On(condition) => Some(condition),
                _ => None,
            }
        }
        _ => None,
    }
}

fn left_condition(join: &mut JoinOperator) -> Option<&mut Expr> {
    let is_left = matches!(join, JoinOperator::Left(_) | JoinOperator::LeftOuter(_));
    condition(join).filter(|_| is_left)
}

/// Makes each of the conditions that hold a parameter true.
fn loosen(condition: &mut Expr) {
    match condition {
        Expr::Nested(inner) => loosen(inner),
        Expr::BinaryOp { left, op: Op::And, right } => {
            [left, right].into_iter().for_each(|side| loosen(side))
        }
        _ if !parameters_in(condition).is_empty() => *condition = Expr::value(Value::Boolean(true)),
        _ => {}
    }
}

fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } | Expr::Collate { expr: inner, .. } => {
            bare(inner)
        }
        _ => expr,
    }
}

/// The position of the parameter that an expression is, perhaps cast or passed through a function.
fn parameter(expr: &Expr) -> Option<usize> {
    match bare(expr) {
        Expr::Value(value) => match &value.value {
            Value::Placeholder(name) => name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1),
            _ => None,
        },
        Expr::Function(function) if !is_sampled(expr) => arguments(function).find_map(parameter),
        _ => None,
    }
}

fn parameters_in(expr: &Expr) -> Vec<usize> {
    let mut found = Vec::new();
    let _ = walk::read_expressions(expr, |inner| {
        found.extend(parameter(inner).filter(|_| matches!(inner, Expr::Value(_))));
        Continue::<()>(())
    });
    found
}

/// Whether an expression is computed from a row's columns, and from no group of rows.
fn is_sampled(expr: &Expr) -> bool {
    let mut has_column = false;
    let walk = walk::read_expressions(expr, |inner| {
        has_column |= matches!(inner, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        let is_grouped = matches!(inner, Expr::Function(function)
            if function.over.is_some() || AGGREGATES.contains(&function.name.to_string().to_lowercase().as_str()));
        if is_grouped { ControlFlow::Break(()) } else { Continue(()) }
    });
    has_column && walk.is_continue()
}
