//! Walks over syntax trees. The parser's walk is compiled once for each type of visitor, and it is large, so
//! every walk here goes through one of two types.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, Ident, Query, Select, Statement, TableFactor, Visit, VisitMut, Visitor, VisitorMut,
};

type Flow = ControlFlow<()>;

macro_rules! forward {
    ($($method:ident($node:ty)),*) => {
        $(fn $method(&mut self, node: $node) -> Flow { self.0.$method(node) })*
    };
}

struct Reader<'v>(&'v mut dyn Visitor<Break = ()>);

impl Visitor for Reader<'_> {
    type Break = ();
    forward!(pre_visit_expr(&Expr), pre_visit_query(&Query), pre_visit_table_factor(&TableFactor));
}

struct Editor<'v>(&'v mut dyn VisitorMut<Break = ()>);

impl VisitorMut for Editor<'_> {
    type Break = ();
    forward!(pre_visit_expr(&mut Expr), post_visit_expr(&mut Expr));
    forward!(pre_visit_query(&mut Query), post_visit_query(&mut Query), post_visit_select(&mut Select));
    forward!(pre_visit_statement(&mut Statement), post_visit_statement(&mut Statement));
    forward!(pre_visit_table_factor(&mut TableFactor), pre_visit_ident(&mut Ident));
}

pub(super) fn read(node: &impl Visit, visitor: &mut dyn Visitor<Break = ()>) -> Flow {
    node.visit(&mut Reader(visitor))
}

pub(super) fn edit(node: &mut impl VisitMut, visitor: &mut dyn VisitorMut<Break = ()>) -> Flow {
    node.visit(&mut Editor(visitor))
}

/// Outermost first.
pub(super) fn read_expressions(node: &impl Visit, each: impl FnMut(&Expr) -> Flow) -> Flow {
    struct Each<F>(F);
    impl<F: FnMut(&Expr) -> Flow> Visitor for Each<F> {
        type Break = ();
        fn pre_visit_expr(&mut self, expr: &Expr) -> Flow {
            self.0(expr)
        }
    }
    read(node, &mut Each(each))
}

/// Innermost first.
pub(super) fn edit_expressions(node: &mut impl VisitMut, each: impl FnMut(&mut Expr) -> Flow) -> Flow {
    struct Each<F>(F);
    impl<F: FnMut(&mut Expr) -> Flow> VisitorMut for Each<F> {
        type Break = ();
        fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
            self.0(expr)
        }
    }
    edit(node, &mut Each(each))
}
