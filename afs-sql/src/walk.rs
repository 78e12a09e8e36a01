//! Walks over syntax trees.
//!
//! The parser's walk is very large, and is compiled again for each type of visitor and each closure. Every walk
//! here goes through one of two types, so use these in place of the parser's own.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, GroupByExpr, Ident, ObjectName, OrderBy, OrderByExpr, Query, Select, Statement, TableFactor,
    ValueWithSpan, Visit, VisitMut, Visitor, VisitorMut,
};

type Flow = ControlFlow<()>;

macro_rules! forward {
    ($($access:tt)?) => {
        forward!(@pair pre_visit_expr post_visit_expr &$($access)? Expr);
        forward!(@pair pre_visit_group_by post_visit_group_by &$($access)? GroupByExpr);
        forward!(@pair pre_visit_ident post_visit_ident &$($access)? Ident);
        forward!(@pair pre_visit_order_by post_visit_order_by &$($access)? OrderBy);
        forward!(@pair pre_visit_order_by_expr post_visit_order_by_expr &$($access)? OrderByExpr);
        forward!(@pair pre_visit_query post_visit_query &$($access)? Query);
        forward!(@pair pre_visit_relation post_visit_relation &$($access)? ObjectName);
        forward!(@pair pre_visit_select post_visit_select &$($access)? Select);
        forward!(@pair pre_visit_statement post_visit_statement &$($access)? Statement);
        forward!(@pair pre_visit_table_factor post_visit_table_factor &$($access)? TableFactor);
        forward!(@pair pre_visit_value post_visit_value &$($access)? ValueWithSpan);
    };
    (@pair $pre:ident $post:ident $node:ty) => {
        fn $pre(&mut self, node: $node) -> Flow {
            self.0.$pre(node)
        }
        fn $post(&mut self, node: $node) -> Flow {
            self.0.$post(node)
        }
    };
}

struct Reader<'v>(&'v mut dyn Visitor<Break = ()>);

impl Visitor for Reader<'_> {
    type Break = ();
    forward!();
}

struct Editor<'v>(&'v mut dyn VisitorMut<Break = ()>);

impl VisitorMut for Editor<'_> {
    type Break = ();
    forward!(mut);
}

/// Shows every node to a visitor.
pub fn read(node: &impl Visit, visitor: &mut dyn Visitor<Break = ()>) -> Flow {
    node.visit(&mut Reader(visitor))
}

/// Lets a visitor change every node.
pub fn edit(node: &mut impl VisitMut, visitor: &mut dyn VisitorMut<Break = ()>) -> Flow {
    node.visit(&mut Editor(visitor))
}

/// Shows every expression, outermost first.
pub fn read_expressions(node: &impl Visit, each: impl FnMut(&Expr) -> Flow) -> Flow {
    struct Each<F>(F);
    impl<F: FnMut(&Expr) -> Flow> Visitor for Each<F> {
        type Break = ();
        fn pre_visit_expr(&mut self, expr: &Expr) -> Flow {
            self.0(expr)
        }
    }
    read(node, &mut Each(each))
}

/// Lets every expression be changed, innermost first.
pub fn edit_expressions(node: &mut impl VisitMut, each: impl FnMut(&mut Expr) -> Flow) -> Flow {
    struct Each<F>(F);
    impl<F: FnMut(&mut Expr) -> Flow> VisitorMut for Each<F> {
        type Break = ();
        fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
            self.0(expr)
        }
    }
    edit(node, &mut Each(each))
}
