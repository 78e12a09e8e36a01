//! DuckDB lets a query use its own output names wherever no input column has that name.

use sqlparser::ast::{Expr, GroupByExpr, OrderByExpr, Select, SelectItem, Visit, VisitMut};

use super::syntax::{
    any_expr, atom, find_here, fold, free_columns, has_subquery, is_window, parse_expr, peel, replace_here,
};
use super::{Binder, Scope, only};

/// Names that are built from names can double in size at each step.
const MAX_BYTES: usize = 4 << 10;

type Named = Vec<(String, Expr)>;

impl Binder<'_> {
    /// Replaces output names by what they stand for, and lists them in the scope. Fails where a name could mean
    /// an output as well as an input.
    pub(super) fn expand_aliases(
        &mut self,
        select: &mut Select,
        order: &mut [OrderByExpr],
        scope: &mut Scope,
    ) -> Option<()> {
        let mut named = Named::new();
        for item in &mut select.projection {
            match item {
                SelectItem::UnnamedExpr(expr) => expand(expr, &named, scope),
                SelectItem::ExprWithAlias { expr, alias } => {
                    expand(expr, &named, scope);
                    (expr.to_string().len() <= MAX_BYTES).then_some(())?;
                    named.push((fold(alias), expr.clone()));
                }
                _ => {}
            }
        }
        self.style.aliased.extend(named.iter().map(|(name, _)| name.clone()));
        // A name alone in `ORDER BY` is an output's on every engine.
        let sorted = order.iter_mut().map(|term| &mut term.expr);
        for late in sorted.filter(|term| name_of(peel(term)).is_none()).chain(&mut select.having) {
            (!self.is_ambiguous(late, &named, scope)).then_some(())?;
            expand(late, &named, scope);
        }
        expand(&mut select.selection, &named, scope);
        scope.outputs = named.into_iter().map(|(name, _)| name).collect();
        Some(())
    }

    fn is_ambiguous(&self, expr: &Expr, named: &Named, scope: &Scope) -> bool {
        let mut outside = expr.clone();
        replace_here(&mut outside, |expr| {
            self.facts.is_aggregate(expr).then(|| Expr::value(sqlparser::ast::Value::Null))
        });
        let renames = |name: &String, output: &Expr| match peel(output) {
            Expr::CompoundIdentifier(parts) => parts.last().map(fold).as_ref() != Some(name),
            other => name_of(other).as_ref() != Some(name),
        };
        any_expr(&outside, |expr| {
            name_of(expr).is_some_and(|used| {
                scope.offers(&used)
                    && named.iter().any(|(name, output)| *name == used && renames(name, output))
            })
        })
    }

    /// Spells out `GROUP BY ALL`, whose keys are the outputs that use a column and no aggregate.
    pub(super) fn group_by_all(&self, select: &mut Select, outputs: &[(Expr, String)]) -> Option<()> {
        if !matches!(select.group_by, GroupByExpr::All(_)) {
            return Some(());
        }
        let mut keys = Vec::new();
        for (at, (expr, _)) in outputs.iter().enumerate() {
            let has_columns = !free_columns(expr).is_empty();
            (self.is_duckdb() && !has_subquery(expr) && !any_expr(expr, is_window)).then_some(())?;
            if has_columns && find_here(expr, |part| self.facts.is_aggregate(part)).is_empty() {
                keys.push(parse_expr(&(at + 1).to_string())?);
            }
        }
        // A column beside an aggregate, as in `a + sum(b)`, may be taken as a key too.
        let loose = |(expr, _): &(Expr, String)| {
            let mut rest = expr.clone();
            replace_here(&mut rest, |part| {
                self.facts.is_aggregate(part).then(|| Expr::value(sqlparser::ast::Value::Null))
            });
            rest != *expr && !free_columns(&rest).is_empty()
        };
        (!keys.is_empty() && !outputs.iter().any(loose)).then(|| {
            select.group_by = GroupByExpr::Expressions(keys, Vec::new());
        })
    }
}

fn name_of(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(fold(name)),
        _ => None,
    }
}

fn expand(node: &mut (impl Visit + VisitMut), named: &Named, scope: &Scope) {
    replace_here(node, |expr| {
        let used = name_of(expr).filter(|name| !scope.offers(name) && !scope.lists(name))?;
        let (_, output) = only(named.iter().filter(|(name, _)| *name == used))?;
        (!has_subquery(output)).then(|| atom(output))
    });
}
