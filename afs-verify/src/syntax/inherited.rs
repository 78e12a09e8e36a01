//! The order that a query takes from a sorted subquery, CTE or view.
//!
//! SQL promises nothing there, but servers keep the order and applications rely on it.

use afs_core::{Catalog, Engine, TableKind};
use afs_sql::tree::{any_expr, folded, function_name, table_name};
use sqlparser::ast::{Cte, Expr, GroupByExpr, InTarget, Query, Select, SetExpr, TableFactor, WindowType};

use super::parse_query;

/// The most queries that an order is followed through.
const MAX_DEPTH: usize = 32;

/// What the names in a `FROM` can stand for.
#[derive(Clone)]
pub(super) struct Sources<'a> {
    pub catalog: &'a Catalog,
    pub engine: Engine,
    /// The innermost last.
    pub ctes: Vec<Cte>,
    depth: usize,
}

impl<'a> Sources<'a> {
    pub fn new(catalog: &'a Catalog, engine: Engine) -> Self {
        Self { catalog, engine, ctes: Vec::new(), depth: 0 }
    }

    /// Whether a query with no order of its own reads sorted rows straight through.
    pub fn pass_order_to(&self, query: &Query) -> bool {
        query.order_by.is_none()
            && query.body.as_select().is_none_or(|select| self.keeps_order(select))
            && self.are_sorted_for(query)
    }

    /// Whether a query reads one source, and that is sorted.
    pub fn are_sorted_for(&self, query: &Query) -> bool {
        let mut inner = Self { depth: self.depth + 1, ..self.clone() };
        inner.ctes.extend(query.with.iter().flat_map(|with| with.cte_tables.clone()));
        let only = match &*query.body {
            _ if self.depth >= MAX_DEPTH => return false,
            SetExpr::Query(query) => return inner.is_sorted(query),
            SetExpr::Select(select) if select.from.len() == 1 && select.from[0].joins.is_empty() => {
                &select.from[0]
            }
            _ => return false,
        };
        let name = match &only.relation {
            TableFactor::Derived { subquery, .. } => return inner.is_sorted(subquery),
            TableFactor::Table { name, args: None, .. } => table_name(name),
            _ => return false,
        };
        let is_it = |cte: &Cte| name.schema.is_empty() && folded(&cte.alias.name) == name.name;
        let cte = inner.ctes.iter().rposition(is_it);
        let seen = inner.ctes.split_off(cte.unwrap_or(0));
        let view = || {
            let view = self.catalog.table(&name).filter(|table| table.kind == TableKind::View)?;
            parse_query(view.definition.as_ref()?, self.engine)
        };
        match cte {
            Some(_) => inner.is_sorted(&seen[0].query),
            None => view().is_some_and(|query| inner.is_sorted(&query)),
        }
    }

    fn is_sorted(&self, query: &Query) -> bool {
        query.order_by.is_some() || self.pass_order_to(query)
    }

    fn keeps_order(&self, select: &Select) -> bool {
        let regroups = |expr: &Expr| match expr {
            Expr::Function(function) => match &function.over {
                Some(WindowType::WindowSpec(spec)) => {
                    spec.window_name.is_some() || !spec.partition_by.is_empty() || !spec.order_by.is_empty()
                }
                Some(_) => true,
                None => self.catalog.aggregates.contains(&function_name(function)),
            },
            _ => false,
        };
        // The planner makes a join of these, and DuckDB of any subquery.
        let joins = |expr: &Expr| match expr {
            Expr::Subquery(_) => self.engine == Engine::DuckDb,
            _ => matches!(expr, Expr::Exists { .. } | Expr::In { target: InTarget::Subquery(_), .. }),
        };
        let mut own = select.projection.clone();
        // What a subquery gathers is its own affair.
        let _ = afs_sql::walk::edit_expressions(&mut own, |expr| {
            if matches!(expr, Expr::Subquery(_)) && self.engine != Engine::DuckDb {
                *expr = Expr::Tuple(Vec::new());
            }
            std::ops::ControlFlow::Continue(())
        });
        select.distinct.is_none()
            && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
            && !any_expr(&own, |expr| regroups(expr) || joins(expr))
            && !any_expr(&select.selection, joins)
    }
}
