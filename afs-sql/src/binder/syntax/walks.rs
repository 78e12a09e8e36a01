//! Searching a tree, and replacing its parts.

use std::ops::ControlFlow;

use crate::walk;
use sqlparser::ast::{Expr, Ident, Query, TableFactor, Visit, VisitMut, Visitor, VisitorMut};

use super::{ColumnRef, GO_ON, alias_of, any_expr, column, push_new};

/// The columns that it takes from relations outside itself, each once.
pub fn free_columns(node: &impl Visit) -> Vec<ColumnRef> {
    let (own, mut found) = (aliases_within(node), Vec::new());
    let _ = walk::read_expressions(node, |expr| {
        if let Some(column) = column(expr).filter(|column| !own.contains(&column.alias)) {
            push_new(&mut found, column);
        }
        GO_ON
    });
    found
}

pub fn mentions(node: &impl Visit, alias: &str) -> bool {
    any_expr(node, |expr| column(expr).is_some_and(|column| column.alias == alias))
}

/// Whether it takes columns from this relation and from no other.
pub fn only_mentions(node: &impl Visit, alias: &str) -> bool {
    let columns = free_columns(node);
    !columns.is_empty() && columns.iter().all(|column| column.alias == alias)
}

/// Every relation that it brings in, at any depth.
pub fn aliases_within(node: &impl Visit) -> Vec<String> {
    struct Aliases(Vec<String>);
    impl Visitor for Aliases {
        type Break = ();
        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            self.0.extend(alias_of(factor).map(|alias| alias.name.value.clone()));
            GO_ON
        }
    }
    let mut aliases = Aliases(Vec::new());
    let _ = walk::read(node, &mut aliases);
    aliases.0
}

pub fn any_query(node: &impl Visit, test: impl FnMut(&Query) -> bool) -> bool {
    struct Queries<F>(F);
    impl<F: FnMut(&Query) -> bool> Visitor for Queries<F> {
        type Break = ();
        fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
            if self.0(query) { ControlFlow::Break(()) } else { GO_ON }
        }
    }
    walk::read(node, &mut Queries(test)).is_break()
}

pub fn has_subquery(node: &impl Visit) -> bool {
    any_query(node, |_| true)
}

/// Gives each relation in `from` the name at the same place in `to`.
pub fn rename(node: &mut impl VisitMut, from: &[String], to: &[String]) {
    struct Rename<'a>(&'a [String], &'a [String]);
    impl VisitorMut for Rename<'_> {
        type Break = ();
        fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<()> {
            if let Some((_, new)) = self.0.iter().zip(self.1).find(|(old, _)| **old == ident.value) {
                ident.value.clone_from(new);
            }
            GO_ON
        }
    }
    let _ = walk::edit(node, &mut Rename(from, to));
}

/// Whether they differ only in what they call their own relations.
pub fn same<T: Visit + VisitMut + Clone + PartialEq>(a: &T, b: &T) -> bool {
    let (ours, theirs) = (aliases_within(a), aliases_within(b));
    if ours.is_empty() || ours.len() != theirs.len() {
        return a == b;
    }
    let mut b = b.clone();
    rename(&mut b, &theirs, &ours);
    *a == b
}

/// Replaces columns at any depth.
pub fn substitute(node: &mut impl VisitMut, new: impl Fn(&ColumnRef) -> Option<Expr>) {
    let _ = walk::edit_expressions(node, |expr| {
        if !matches!(expr, Expr::Nested(_))
            && let Some(new) = column(expr).as_ref().and_then(&new)
        {
            *expr = new;
        }
        GO_ON
    });
}

/// Replaces expressions of this query level, innermost first. Subqueries are offered but not entered.
pub fn replace_here(node: &mut impl VisitMut, new: impl FnMut(&Expr) -> Option<Expr>) {
    struct Here<F>(usize, F);
    impl<F: FnMut(&Expr) -> Option<Expr>> VisitorMut for Here<F> {
        type Break = ();
        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
            self.0 += 1;
            GO_ON
        }
        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
            self.0 -= 1;
            GO_ON
        }
        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            if let Some(new) = (self.0 == 0).then(|| self.1(expr)).flatten() {
                *expr = new;
            }
            GO_ON
        }
    }
    let _ = walk::edit(node, &mut Here(0, new));
}

/// The expressions of this query level that pass a test, each once.
pub fn find_here<T: VisitMut + Clone>(node: &T, test: impl Fn(&Expr) -> bool) -> Vec<Expr> {
    let mut found = Vec::new();
    replace_here(&mut node.clone(), |expr| {
        if !matches!(expr, Expr::Nested(_)) && test(expr) {
            push_new(&mut found, expr.clone());
        }
        None
    });
    found
}
