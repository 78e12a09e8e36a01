//! Binds the columns, functions and subqueries in expressions.

use crate::walk;
use std::ops::ControlFlow;

use afs_core::Volatility;
use sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    InTarget, Query, SetExpr, VisitMut, VisitorMut,
};

use super::syntax::{ColumnRef, GO_ON, base_name, comparisons, fold, parts, peel, replace_here};
use super::{Binder, Offered, only};

/// Parts of the grammar that look like calls, and that the catalog does not list.
const SYNTAX: &str = "array coalesce current_catalog current_date current_role current_schema current_time \
    current_timestamp current_user greatest grouping least localtime localtimestamp nullif row session_user user";

impl Binder<'_> {
    pub(super) fn expressions(&mut self, node: &mut impl VisitMut) -> Option<()> {
        walk::edit(node, &mut ThisLevel { binder: self, depth: 0 }).continue_value()
    }

    fn expression(&mut self, expr: &mut Expr) -> Option<()> {
        match expr {
            Expr::Identifier(ident) if is_keyword(ident) => {}
            Expr::Identifier(ident) => *expr = self.unqualified(ident)?.expr(),
            Expr::CompoundIdentifier(_) if self.is_lenient() => return self.path(expr),
            // Its columns are never read, not even by a star.
            Expr::Exists { subquery, .. } if self.is_lenient() => {
                if let SetExpr::Select(select) = &mut *subquery.body {
                    select.projection.clear();
                }
            }
            Expr::Function(_) if self.is_lenient() => {}
            Expr::CompoundIdentifier(idents) => {
                let (name, relation) = idents.split_last()?;
                let column = ColumnRef { alias: self.relation(relation)?, name: self.name(name) };
                only(
                    self.facts.relations.get(&column.alias)?.fields.iter().filter(|f| f.name == column.name),
                )?;
                *expr = column.expr();
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                // The parser reads `t.tags[1]` as `t`, then `.tags`, then `[1]`.
                if let (Expr::Identifier(relation), [AccessExpr::Dot(Expr::Identifier(name)), ..]) =
                    (&**root, access_chain.as_slice())
                {
                    **root = Expr::CompoundIdentifier(vec![relation.clone(), name.clone()]);
                    access_chain.remove(0);
                }
                return access_chain
                    .iter()
                    .all(|access| matches!(access, AccessExpr::Subscript(_)))
                    .then_some(());
            }
            // The server reads `IN ((SELECT ...))` as a subquery, not as a list of one value.
            Expr::In { target, .. } => {
                if let InTarget::List(values) = target
                    && let [value] = values.as_slice()
                    && let Expr::Subquery(query) = peel(value)
                {
                    *target = InTarget::Subquery(query.clone());
                }
            }
            Expr::Function(function) => return self.function(function),
            // Where the parser takes in more than the server does, the tree is not the statement's meaning.
            Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => {
                if matches!(**right, Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. }) {
                    return None;
                }
            }
            Expr::Interval(interval) if !matches!(*interval.value, Expr::Value(_)) => return None,
            Expr::Wildcard(_) | Expr::QualifiedWildcard(..) => return None,
            _ => {}
        }
        Some(())
    }

    /// Tools write `(a.code)::text = (b.code)::text`, where rules look for two columns.
    pub(super) fn drop_idle_casts(&self, condition: &mut Expr) {
        replace_here(condition, |expr| {
            let Expr::BinaryOp { left, op, right } = expr else { return None };
            let plain = |operand: &Expr, other: &Expr| self.facts.under_idle_cast(operand, other);
            let (new_left, new_right) = (plain(left, right), plain(right, left));
            (!comparisons(expr).is_empty() && (new_left.is_some() || new_right.is_some())).then(|| {
                Expr::BinaryOp {
                    left: new_left.map_or_else(|| left.clone(), Box::new),
                    op: op.clone(),
                    right: new_right.map_or_else(|| right.clone(), Box::new),
                }
            })
        });
    }

    fn function(&mut self, function: &mut Function) -> Option<()> {
        if let FunctionArguments::List(list) = &mut function.args {
            for arg in &mut list.args {
                match arg {
                    FunctionArg::ExprNamed { name: Expr::Identifier(name), arg: value, operator } => {
                        *arg = FunctionArg::Named {
                            name: name.clone(),
                            arg: value.clone(),
                            operator: operator.clone(),
                        };
                    }
                    // `to_json(t.*)` is `to_json(t)`, unless a column has that name. `ROW` spells the columns out.
                    FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => {
                        let name = only(&name.0)?.as_ident()?.clone();
                        let is_hidden = self.scopes.iter().any(|scope| scope.offers(&fold(&name)));
                        if is_hidden || self.is_duckdb() || parts(&function.name) == ["row"] {
                            return None;
                        }
                        *arg = FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(name)));
                    }
                    _ => {}
                }
            }
        }
        self.is_predictable(&parts(&function.name).pop()?).then_some(())
    }

    pub(super) fn is_predictable(&self, function: &str) -> bool {
        match self.facts.catalog.functions.get(function) {
            Some(volatility) => *volatility != Volatility::Volatile,
            None => SYNTAX.split(' ').any(|word| word == function),
        }
    }

    fn unqualified(&mut self, ident: &Ident) -> Option<ColumnRef> {
        let name = self.name(ident);
        if self.is_lenient() {
            return self
                .scopes
                .iter()
                .rev()
                .flat_map(|scope| &scope.columns)
                .find(|it| it.name == name)
                .map(Offered::column);
        }
        self.style.unqualified.insert(name.clone());
        for scope in self.scopes.iter().rev() {
            if scope.offers(&name) {
                let column = only(scope.columns.iter().filter(|column| column.name == name))?;
                self.style.bare.insert((base_name(&column.alias).to_owned(), name));
                return Some(column.column());
            }
            (!scope.outputs.contains(&name)).then_some(())?;
            if self.facts.is_duckdb() && scope.lists(&name) {
                break;
            }
        }
        let alias = self.relation(std::slice::from_ref(ident))?;
        self.facts.relations.get_mut(&alias)?.fixed = true;
        Some(ColumnRef::new(&alias, ""))
    }

    /// The unique name of the relation that `table` or `schema.table` means here.
    pub(super) fn relation(&mut self, written: &[Ident]) -> Option<String> {
        let (schema, name) = match written {
            [name] => (None, fold(name)),
            [schema, name] => {
                self.style.schemas.insert(fold(name), schema.clone());
                (Some(fold(schema)), fold(name))
            }
            _ => return None,
        };
        let mut entries = self.scopes.iter().rev().flat_map(|scope| &scope.entries);
        let entry =
            entries.find(|entry| entry.written == name && (schema.is_none() || entry.schema == schema))?;
        Some(entry.alias.clone())
    }
}

fn is_keyword(ident: &Ident) -> bool {
    ident.quote_style.is_none() && ["default", "current_role", "current_schema"].contains(&&*fold(ident))
}

/// Binds one query level. A subquery is bound whole when it is met, and then passed over.
struct ThisLevel<'b, 'a> {
    binder: &'b mut Binder<'a>,
    depth: usize,
}

impl VisitorMut for ThisLevel<'_, '_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        if self.depth == 1 && self.binder.query(query).is_none() && !self.binder.is_lenient() {
            ControlFlow::Break(())
        } else {
            GO_ON
        }
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        GO_ON
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if self.depth == 0 && self.binder.expression(expr).is_none() && !self.binder.is_lenient() {
            ControlFlow::Break(())
        } else {
            GO_ON
        }
    }
}
