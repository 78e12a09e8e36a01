//! Predicates and values, in terms of slots.

use std::ops::ControlFlow;

use afs_sql::tree::{any_expr, folded, function_name, peel};
use afs_sql::walk;
use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, Query,
    UnaryOperator, Value, Visit, VisitorMut,
};

use super::counts::{is_count, is_plain_count, whole_numbers};
use super::forms::{Form, bounded_aggregate};
use super::{
    COUNT, Condition, Goal, HEAP, Hint, Origin, Predicate, Reader, Test, is_named, is_stand_in, is_unknown,
    named, slot_expr, slot_of, unknown,
};

/// Aggregates whose value over one row is that row's.
const PASS_THROUGH: &[&str] =
    &["sum", "avg", "min", "max", "bool_and", "bool_or", "every", "first_value", "last_value"];
/// Words that the parser takes for columns.
const SESSION_VALUES: &[&str] = &["current_user", "session_user", "current_role", "current_schema", "user"];
/// The most nodes in an expression that is put in place of a name. Nested views would double it each time.
const MAX_NODES: usize = 300;
/// How often a row is made for a subquery that the statement wants to be empty.
const UNWANTED_ROW: f64 = 0.3;

pub(super) struct Resolved {
    pub expr: Expr,
    /// What its subqueries and branches ask for.
    goals: Vec<Goal>,
    /// Whether it has the written expression's value. An aggregate or a subquery is only approximated.
    exact: bool,
}

/// Whether a resolved expression is the same for every row.
pub(in crate::search) fn is_constant(expr: &Expr) -> bool {
    !any_expr(expr, is_stand_in)
}

impl Reader<'_> {
    /// The goal of making a predicate true, or false.
    pub(super) fn condition(&mut self, expr: &Expr, wanted: bool) -> Goal {
        let expr = peel(expr);
        let (mut test, mut needs) = (None, None);
        let first_hint = self.reading.hints.len();
        let goal = match expr {
            Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
                let mut terms = Vec::new();
                for term in [left, right] {
                    let goal = self.condition(term, wanted);
                    let alternative =
                        self.reading.predicates.last_mut().filter(|last| last.written == *peel(term));
                    if let Some(alternative) = alternative.filter(|_| *op == BinaryOperator::Or) {
                        alternative.guards = Some(0..0);
                    }
                    match goal {
                        Goal::Any(choices) if (*op == BinaryOperator::Or) == wanted => terms.extend(choices),
                        goal => terms.push(goal),
                    }
                }
                return if (*op == BinaryOperator::And) == wanted {
                    Goal::All(terms)
                } else {
                    Goal::Any(terms)
                };
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr } | Expr::IsNotTrue(expr) | Expr::IsFalse(expr) => {
                return self.condition(expr, !wanted);
            }
            Expr::IsTrue(expr) | Expr::IsNotFalse(expr) => return self.condition(expr, wanted),
            Expr::Exists { subquery, negated } => {
                let rows = self.query(subquery).1;
                self.note_dependence(subquery, *negated);
                if *negated == wanted { rows.maybe(UNWANTED_ROW) } else { rows }
            }
            Expr::In { expr, target: InTarget::Subquery(subquery), negated, .. } => {
                let mut goals = Vec::new();
                let left = self.value(expr, &mut goals);
                let (columns, rows) = self.query(subquery);
                self.note_dependence(subquery, *negated);
                let left = if let Expr::Tuple(values) = left { values } else { vec![left] };
                let equal =
                    Goal::All(left.into_iter().zip(columns).map(|(a, (_, b))| self.equal(a, b)).collect());
                goals.push(if *negated == wanted {
                    Goal::All(vec![rows, equal.maybe(UNWANTED_ROW)]).maybe(0.6)
                } else {
                    Goal::All(vec![rows, equal])
                });
                Goal::All(goals)
            }
            _ => {
                let mut resolved = self.resolve(expr);
                if is_plain_count(&resolved.expr) {
                    self.reading.counting.push(expr.clone());
                }
                let positive = self.test(&resolved.expr);
                test = positive.clone().filter(|_| resolved.exact);
                needs = positive.as_ref().and_then(|test| self.note_threshold(expr, test, resolved.exact));
                let negative =
                    Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(nested(resolved.expr)) };
                let aim = if wanted { positive } else { self.test(&negative) };
                // Always meeting an approximation would make every row of a group equal to its minimum.
                let probability = if resolved.exact { 1.0 } else { 0.65 };
                resolved.goals.extend(aim.map(|test| Goal::Holds(test).maybe(probability)));
                Goal::All(resolved.goals)
            }
        };
        let fields: Vec<_> =
            self.reading.hints[first_hint..].iter().flat_map(|hint| hint.fields.clone()).collect();
        let has_columns = any_expr(expr, |expr| {
            matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Function(_))
        });
        // A `CASE` that was put in place of a name has been read where it was written.
        if self.own_text && (has_columns || !fields.is_empty()) && is_constant(expr) {
            self.reading.predicates.push(Predicate {
                origin: self.origin,
                written: expr.clone(),
                test,
                guards: None,
                fields,
                needs,
            });
        }
        goal
    }

    /// The predicate that is noted next holds only where the subquery that was just read has rows.
    fn note_dependence(&mut self, subquery: &Query, is_negated: bool) {
        let gathers = |expr: &Expr| matches!(expr, Expr::Function(it) if self.catalog.aggregates.contains(&function_name(it)));
        let is_plain = subquery.body.as_select().is_some_and(|select| !any_expr(&select.projection, gathers));
        let next = self.reading.predicates.len();
        if let Some(block) = self.reading.blocks.last_mut().filter(|block| block.predicates.end == next)
            && self.own_text
            && is_plain
            && !is_negated
        {
            block.predicates.end += 1;
        }
    }

    /// Notes what a predicate's test says of thresholds. Returns its condition if some row has to meet that.
    fn note_threshold(&mut self, written: &Expr, test: &Test, is_exact: bool) -> Option<usize> {
        let condition = &self.reading.conditions[test.condition];
        if !is_exact || condition.fields.len() > 1 && !condition.equality {
            self.reading.measured.extend(&condition.fields);
        }
        let numbers = whole_numbers(written);
        let is_sum = |expr: &Expr| matches!(expr, Expr::Function(it) if function_name(it) == "sum");
        if any_expr(written, is_sum) {
            self.reading.totals.extend(numbers.iter().map(|total| (*total, test.condition)));
        }
        // A mean lies among its terms, and a sum has the sign of one.
        let is_needed = match bounded_aggregate(written).as_deref() {
            Some("min" | "max" | "avg") => true,
            Some("sum") => numbers == [0],
            _ => is_exact,
        };
        is_needed.then_some(test.condition)
    }

    /// Resolves an expression that is returned, sorted by or grouped by.
    pub(super) fn value(&mut self, expr: &Expr, goals: &mut Vec<Goal>) -> Expr {
        let resolved = self.resolve(expr);
        goals.extend(resolved.goals.into_iter().map(|goal| goal.maybe(0.8)));
        self.note(&resolved.expr);
        let mut nodes = 0;
        let _ = walk::read_expressions(&resolved.expr, |_| {
            nodes += 1;
            ControlFlow::<()>::Continue(())
        });
        match resolved.expr {
            _ if nodes > MAX_NODES => unknown(),
            expr if resolved.exact => expr,
            expr => Expr::Prior(Box::new(expr)),
        }
    }

    /// Notes the names and constants in a clause that has no goal of its own, and returns them resolved.
    pub(super) fn note_mentions(&mut self, clause: &impl Visit) -> Vec<Expr> {
        let mut leaves = Vec::new();
        let _ = walk::read_expressions(clause, |expr| {
            if matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_)) {
                leaves.push(expr.clone());
            }
            ControlFlow::<()>::Continue(())
        });
        let leaves: Vec<_> = leaves.iter().map(|leaf| self.resolve(leaf).expr).collect();
        self.note(&Expr::Tuple(leaves.clone()));
        leaves
    }

    pub(super) fn note_use(&mut self, resolved: &Expr) {
        if self.origin != Origin::Schema {
            let fields = self.fields(&slots(resolved));
            self.reading.used.extend(fields);
        }
    }

    /// Notes which fields a resolved expression uses, and which constants it holds beside them.
    fn note(&mut self, resolved: &Expr) {
        self.note_use(resolved);
        self.note_bounds(resolved);
        let fields = self.fields(&slots(resolved));
        self.reading.hints.push(Hint { origin: self.origin, fields, expr: resolved.clone(), is_term: false });
    }

    fn fields(&self, slots: &[usize]) -> Vec<usize> {
        slots.iter().map(|&slot| self.reading.slots[slot].field).collect()
    }

    /// Notes a resolved predicate, and returns it as a test unless something in it is unknown.
    pub(super) fn test(&mut self, resolved: &Expr) -> Option<Test> {
        let mut expr = resolved.clone();
        let _ = walk::edit_expressions(&mut expr, |expr| {
            if let Expr::Prior(inner) = expr {
                *expr = nested((**inner).clone());
            }
            ControlFlow::<()>::Continue(())
        });
        self.note(&expr);
        let slots = slots(&expr);
        let fields = self.fields(&slots);
        if self.origin != Origin::Schema {
            self.reading.links.extend(fields.iter().flat_map(|&a| fields.iter().map(move |&b| (a, b))));
        }
        if any_expr(&expr, |expr| is_named(expr, COUNT)) {
            self.reading.counts.extend(whole_numbers(&expr).into_iter().filter(|_| is_plain_count(&expr)));
            self.reading.measured.extend(fields);
            return None;
        }
        if slots.is_empty() || any_expr(&expr, is_unknown) {
            return None;
        }
        let equality = slots.len() == 2
            && super::super::values::alike(
                &self.schema.fields[fields[0]].column,
                &self.schema.fields[fields[1]].column,
            )
            && matches!(peel(&expr), Expr::BinaryOp { left, op: BinaryOperator::Eq, right }
                if slot_of(peel(left)).is_some() && slot_of(peel(right)).is_some());
        self.reading.joins.extend(equality.then(|| [slots[0], slots[1]]));
        let form = Form::of(&expr);
        let _ = walk::edit_expressions(&mut expr, |expr| {
            if let Some(at) = slot_of(expr).and_then(|slot| slots.iter().position(|&other| other == slot)) {
                *expr = named(format!("c{at}"));
            }
            ControlFlow::<()>::Continue(())
        });
        let (sql, conditions) = (expr.to_string(), &mut self.reading.conditions);
        let condition = *self.known_conditions.entry((fields.clone(), sql.clone())).or_insert_with(|| {
            conditions.push(Condition { fields, sql, equality, form });
            conditions.len() - 1
        });
        Some(Test { condition, slots })
    }

    pub(super) fn resolve(&mut self, expr: &Expr) -> Resolved {
        let mut resolver = Resolver { reader: self, goals: Vec::new(), exact: true, inside_case: 0 };
        let mut expr = expr.clone();
        let _ = walk::edit(&mut expr, &mut resolver);
        Resolved { expr, goals: resolver.goals, exact: resolver.exact }
    }

    fn lookup(&mut self, qualifier: Option<String>, name: &str) -> Expr {
        let sources = || self.scopes.iter().rev().flatten();
        let mut candidates =
            sources().filter(|source| qualifier.as_ref().is_none_or(|alias| source.alias == *alias));
        if let Some(expr) = candidates.find_map(|source| source.column(name)) {
            return if slot_of(&expr).is_some() { expr } else { nested(expr) };
        }
        if let Some(whole_row) = sources().find(|source| source.alias == name).cloned() {
            whole_row.columns.iter().for_each(|(_, expr)| self.note_use(expr));
        }
        if self.counters.iter().any(|counter| counter == name) { named(COUNT) } else { unknown() }
    }
}

/// Puts slots in place of names. `Expr::Prior`, which no engine here has, marks what is only approximated.
struct Resolver<'r, 'a> {
    reader: &'r mut Reader<'a>,
    goals: Vec<Goal>,
    exact: bool,
    inside_case: usize,
}

impl Resolver<'_, '_> {
    fn subquery(&mut self, query: &Query) -> Expr {
        let (columns, goal) = self.reader.query(query);
        self.goals.push(goal);
        self.exact = false;
        columns.into_iter().next().map_or_else(unknown, |(_, expr)| nested(expr))
    }

    fn branch(&mut self, condition: &Expr) {
        // Each level reads its conditions twice, so deep nesting is left alone.
        if self.inside_case < 3 && self.reader.depth < super::queries::MAX_DEPTH {
            self.reader.depth += 4;
            self.goals.push(self.reader.condition(condition, true).maybe(0.5));
            self.reader.depth -= 4;
        }
    }

    fn call(&mut self, function: &Function) -> Option<Expr> {
        let name = function_name(function);
        let arguments = match &function.args {
            FunctionArguments::Subquery(query) => {
                return Some(Expr::Tuple(vec![self.subquery(query), unknown()]));
            }
            FunctionArguments::List(list) => list.args.as_slice(),
            FunctionArguments::None => &[],
        };
        let name = name.as_str();
        let gathers = PASS_THROUGH.contains(&name)
            || is_count(function)
            || self.reader.catalog.aggregates.contains(name);
        if !gathers && function.over.is_none() {
            return None;
        }
        self.exact = false;
        function.filter.iter().for_each(|filter| self.branch(filter));
        let mentioned = self.reader.note_mentions(function);
        let fields = self.reader.fields(&slots(&Expr::Tuple(mentioned)));
        self.reader.reading.gathered.extend(fields);
        if let Some(window) = &function.over {
            self.reader.note_sizes(window);
            arguments.iter().skip(usize::from(name != "ntile")).for_each(|it| self.reader.note_sizes(it));
        }
        let first = match arguments.first() {
            Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first))) => first.clone(),
            _ => unknown(),
        };
        Some(if is_count(function) {
            if !is_unknown(&first) {
                self.reader.value(&first, &mut self.goals);
            }
            named(COUNT)
        } else if PASS_THROUGH.contains(&name) {
            let Resolved { expr, goals, .. } = self.reader.resolve(&first);
            self.goals.extend(goals);
            if name == "sum" || name == "avg" {
                self.reader.note(&expr);
                self.reader.reading.hints.last_mut().into_iter().for_each(|hint| hint.is_term = true);
            }
            nested(expr)
        } else {
            Expr::Tuple(vec![first, unknown(), named(HEAP)])
        })
    }
}

impl VisitorMut for Resolver<'_, '_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let replacement = match &*expr {
            expr if is_stand_in(expr) => None,
            Expr::Identifier(name)
                if SESSION_VALUES.contains(&folded(name).as_str()) && name.quote_style.is_none() =>
            {
                None
            }
            Expr::Identifier(name) => Some(self.reader.lookup(None, &folded(name))),
            Expr::CompoundIdentifier(parts) => {
                let mut parts = parts.iter().rev().map(folded);
                let name = parts.next().unwrap_or_default();
                Some(self.reader.lookup(parts.next(), &name))
            }
            Expr::Value(value) => match &value.value {
                Value::Placeholder(name) => {
                    let schema = self.reader.schema;
                    let field = schema.field(schema.parameters(), name);
                    Some(field.map_or_else(unknown, |field| slot_expr(schema.offset(field))))
                }
                _ => None,
            },
            Expr::Subquery(query) => Some(self.subquery(query)),
            Expr::Exists { .. } | Expr::In { target: InTarget::Subquery(_), .. } => {
                self.goals.push(self.reader.condition(expr, true).maybe(0.5));
                Some(unknown())
            }
            Expr::AnyOp { left, compare_op, right, .. } | Expr::AllOp { left, compare_op, right } => {
                matches!(**right, Expr::Subquery(_)).then(|| Expr::BinaryOp {
                    left: left.clone(),
                    op: compare_op.clone(),
                    right: right.clone(),
                })
            }
            Expr::Function(function) => self.call(function),
            Expr::Case { operand, conditions, .. } => {
                conditions.iter().filter(|_| operand.is_none()).for_each(|when| self.branch(&when.condition));
                self.inside_case += 1;
                None
            }
            Expr::Prior(_) => {
                self.exact = false;
                None
            }
            _ => None,
        };
        if let Some(replacement) = replacement {
            *expr = replacement;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if matches!(expr, Expr::Case { .. }) {
            self.inside_case -= 1;
        }
        ControlFlow::Continue(())
    }
}

fn nested(expr: Expr) -> Expr {
    Expr::Nested(Box::new(expr))
}

/// The slots in a resolved expression, each once.
pub(in crate::search) fn slots(expr: &Expr) -> Vec<usize> {
    let mut slots = Vec::new();
    let _ = walk::read_expressions(expr, |expr| {
        if let Some(slot) = slot_of(expr).filter(|slot| !slots.contains(slot)) {
            slots.push(slot);
        }
        ControlFlow::<()>::Continue(())
    });
    slots
}
