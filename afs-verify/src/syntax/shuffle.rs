//! A statement with every tie broken at random.
//!
//! Each of its answers is one that the statement itself could give, so running it a few times shows which
//! parts of an answer SQL leaves open.

use std::ops::ControlFlow;

use afs_core::{Catalog, Engine, TableKind};
use afs_sql::tree::{folded, function_name, output, sort_keys, table_name};
use afs_sql::walk;
use sqlparser::ast::{
    Distinct, DuplicateTreatment, Expr, Function, FunctionArgumentClause, FunctionArguments,
    NamedWindowDefinition, NamedWindowExpr, OrderBy, OrderByExpr, OrderByKind, Query, SelectItem, SetExpr,
    Statement, TableAlias, TableFactor, Value, VisitorMut, WindowFrameBound, WindowFrameUnits, WindowSpec,
    WindowType,
};

use super::{Sources, is_cut, parse_query};

const ORDER_SENSITIVE_AGGREGATES: &[&str] = &[
    "array_agg",
    "string_agg",
    "json_agg",
    "jsonb_agg",
    "json_object_agg",
    "jsonb_object_agg",
    "xmlagg",
    "any_value",
];
/// Those that DuckDB has besides.
const MORE_IN_DUCKDB: &str = "arbitrary arg_max arg_min argmax argmin first group_concat last list listagg max_by \
    min_by mode";
const POSITIONAL_WINDOWS: &[&str] =
    &["row_number", "ntile", "lag", "lead", "first_value", "last_value", "nth_value"];
const VIEW_DEPTH: usize = 8;

pub(crate) struct Shuffled {
    pub sql: String,
    /// Whether anything but the final sort was changed.
    pub inner: bool,
}

/// `None` when the statement has no ties to break. With `unsorted_too`, a result that has no order gets a
/// random one.
pub(crate) fn shuffled(
    tree: &Statement,
    catalog: &Catalog,
    unsorted_too: bool,
    engine: Engine,
) -> Option<Shuffled> {
    let mut shuffler = Shuffler::new(catalog, engine, 0)?;
    shuffler.unsorted_too = unsorted_too;
    shuffler.returns_rows = matches!(tree, Statement::Query(_));
    let mut tree = tree.clone();
    let _ = walk::edit(&mut tree, &mut shuffler);
    (shuffler.inner || shuffler.outer).then(|| Shuffled { sql: tree.to_string(), inner: shuffler.inner })
}

struct Level {
    windows: Vec<NamedWindowDefinition>,
    sorted_input: bool,
    /// How many CTEs were in sight before it.
    ctes: usize,
}

struct Shuffler<'a> {
    sources: Sources<'a>,
    random: OrderByExpr,
    views_deep: usize,
    levels: Vec<Level>,
    returns_rows: bool,
    unsorted_too: bool,
    inner: bool,
    outer: bool,
}

impl<'a> Shuffler<'a> {
    fn new(catalog: &'a Catalog, engine: Engine, views_deep: usize) -> Option<Self> {
        let random = sort_keys(&parse_query("SELECT 1 ORDER BY random()", engine)?).first()?.clone();
        Some(Self {
            sources: Sources::new(catalog, engine),
            random,
            views_deep,
            levels: Vec::new(),
            returns_rows: false,
            unsorted_too: false,
            inner: false,
            outer: false,
        })
    }

    fn key(&self, expr: Expr) -> OrderByExpr {
        OrderByExpr { expr, ..self.random.clone() }
    }

    fn break_ties(&self, query: &mut Query) -> Option<()> {
        // Rows that are sorted by all their columns have no ties that show.
        if matches!(query.order_by, Some(OrderBy { kind: OrderByKind::All(_), .. })) {
            return None;
        }
        let mut keys = sort_keys(query).to_vec();
        let select = if let SetExpr::Select(select) = &*query.body { Some(select) } else { None };
        match select.map(|select| &select.distinct) {
            Some(Some(Distinct::On(on))) => keys.extend(on.iter().map(|expr| self.key(expr.clone()))),
            Some(None | Some(Distinct::All)) => {}
            // These can be sorted only by their own columns, so the sort moves outside.
            _ => {
                for key in &mut keys {
                    key.expr = outer_name(&key.expr, select.map_or(&[], |select| &select.projection));
                }
                query.body =
                    parse_query(&format!("SELECT * FROM ({}) AS afs_rows", query.body), self.sources.engine)?
                        .body;
            }
        }
        keys.push(self.random.clone());
        query.order_by = Some(OrderBy { kind: OrderByKind::Expressions(keys), interpolate: None });
        Some(())
    }

    /// A window with the named windows that it builds on written out.
    fn spelled_out(&self, window: &WindowType) -> Option<WindowSpec> {
        let named = |name| {
            let windows = self.levels.iter().rev().flat_map(|level| &level.windows);
            windows.filter(|window| folded(&window.0) == folded(name)).find_map(|window| match &window.1 {
                NamedWindowExpr::WindowSpec(spec) if spec.window_name.is_none() => Some(spec.clone()),
                _ => None,
            })
        };
        match window {
            WindowType::NamedWindow(name) => named(name),
            WindowType::WindowSpec(spec) => {
                let Some(name) = &spec.window_name else { return Some(spec.clone()) };
                let mut base = named(name)?;
                base.order_by.extend(spec.order_by.iter().cloned());
                base.window_frame.clone_from(&spec.window_frame);
                Some(base)
            }
        }
    }

    fn shuffle_call(&self, function: &mut Function) -> Option<()> {
        let name = function_name(function);
        let collects = ORDER_SENSITIVE_AGGREGATES.contains(&name.as_str())
            || self.sources.engine == Engine::DuckDb && MORE_IN_DUCKDB.split(' ').any(|known| known == name);
        let sorted_input = self.levels.last().is_some_and(|level| level.sorted_input);
        if let Some(window) = &function.over {
            let mut spec = self.spelled_out(window)?;
            let frame = spec.window_frame.as_ref();
            let by_rows = frame.is_some_and(|frame| frame.units == WindowFrameUnits::Rows);
            let by_distance = frame.is_some_and(|frame| {
                let mut bounds = std::iter::once(&frame.start_bound).chain(&frame.end_bound);
                !by_rows
                    && bounds.any(|bound| {
                        matches!(
                            bound,
                            WindowFrameBound::Preceding(Some(_)) | WindowFrameBound::Following(Some(_))
                        )
                    })
            });
            let ranks = name.contains("rank") || name == "cume_dist";
            let sensitive = POSITIONAL_WINDOWS.contains(&name.as_str()) || collects || by_rows && !ranks;
            if !sensitive || by_distance || sorted_input && spec.order_by.is_empty() {
                return None;
            }
            spec.order_by.push(self.random.clone());
            function.over = Some(WindowType::WindowSpec(spec));
            return Some(());
        }
        match &mut function.args {
            FunctionArguments::Subquery(query)
                if query.order_by.is_none() && !self.sources.pass_order_to(query) =>
            {
                self.break_ties(query)
            }
            FunctionArguments::List(list)
                if collects && list.duplicate_treatment != Some(DuplicateTreatment::Distinct) =>
            {
                match list.clauses.first_mut() {
                    Some(FunctionArgumentClause::OrderBy(keys)) => keys.push(self.random.clone()),
                    None if !sorted_input => {
                        list.clauses.push(FunctionArgumentClause::OrderBy(vec![self.random.clone()]));
                    }
                    _ => return None,
                }
                Some(())
            }
            _ => None,
        }
    }

    /// A view's query in place of its name, if it has ties of its own.
    fn opened_view(&self, factor: &TableFactor) -> Option<TableFactor> {
        let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
        let view =
            self.sources.catalog.table(&table_name(name)).filter(|table| table.kind == TableKind::View)?;
        if self.sources.ctes.iter().any(|cte| folded(&cte.alias.name) == view.name.name)
            || self.views_deep >= VIEW_DEPTH
        {
            return None;
        }
        let mut query = parse_query(view.definition.as_ref()?, self.sources.engine)?;
        let mut shuffler = Shuffler::new(self.sources.catalog, self.sources.engine, self.views_deep + 1)?;
        let _ = walk::edit(&mut query, &mut shuffler);
        let name = name.0.last()?.as_ident()?.clone();
        let alias =
            alias.clone().unwrap_or(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        shuffler.inner.then(|| TableFactor::Derived {
            lateral: false,
            subquery: Box::new(query),
            alias: Some(alias),
            sample: None,
        })
    }
}

/// How a sort key is written outside the query that returns it.
fn outer_name(key: &Expr, projection: &[SelectItem]) -> Expr {
    let mut items = projection.iter().map_while(output);
    match (key, items.position(|expr| expr == key)) {
        (Expr::Value(_), _) => key.clone(),
        (_, Some(at)) => Expr::value(Value::Number((at + 1).to_string(), false)),
        (Expr::CompoundIdentifier(parts), _) => parts.last().cloned().map_or(key.clone(), Expr::Identifier),
        _ => key.clone(),
    }
}

impl VisitorMut for Shuffler<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let windows =
            if let SetExpr::Select(select) = &*query.body { select.named_window.clone() } else { Vec::new() };
        let sorted_input = self.sources.are_sorted_for(query);
        self.levels.push(Level { windows, sorted_input, ctes: self.sources.ctes.len() });
        self.sources.ctes.extend(query.with.iter().flat_map(|with| with.cte_tables.clone()));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let level = self.levels.pop();
        self.sources.ctes.truncate(level.as_ref().map_or(0, |level| level.ctes));
        let outermost = self.returns_rows && self.levels.is_empty();
        let picks = matches!(&*query.body, SetExpr::Select(select) if matches!(select.distinct, Some(Distinct::On(_))));
        let keeps_ties = query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties);
        let open = picks || query.order_by.is_some() || is_cut(query) || outermost && self.unsorted_too;
        let inherits = self.sources.pass_order_to(query)
            || picks && query.order_by.is_none() && level.is_some_and(|level| level.sorted_input);
        if open && !keeps_ties && !inherits && self.break_ties(query).is_some() {
            self.outer |= outermost;
            self.inner |= picks || !outermost;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Function(function) = expr {
            self.inner |= self.shuffle_call(function).is_some();
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let Some(opened) = self.opened_view(factor) {
            (*factor, self.inner) = (opened, true);
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shuffle(sql: &str) -> Option<String> {
        let tree = crate::syntax::tree(sql, Engine::PostgreSql).unwrap();
        shuffled(&tree, &Catalog::default(), false, Engine::PostgreSql).map(|shuffled| shuffled.sql)
    }

    #[test]
    fn every_open_choice_becomes_random() {
        for (sql, expected) in [
            ("SELECT array_agg(a) FROM t", "SELECT array_agg(a ORDER BY random()) FROM t"),
            ("SELECT DISTINCT ON (a) b FROM t", "SELECT DISTINCT ON (a) b FROM t ORDER BY a, random()"),
            ("SELECT lag(a) OVER (ORDER BY b) FROM t", "SELECT lag(a) OVER (ORDER BY b, random()) FROM t"),
            (
                "SELECT DISTINCT t.a FROM t ORDER BY t.a LIMIT 2",
                "SELECT * FROM (SELECT DISTINCT t.a FROM t) AS afs_rows ORDER BY 1, random() LIMIT 2",
            ),
        ] {
            assert_eq!(shuffle(sql).as_deref(), Some(expected));
        }
    }

    #[test]
    fn what_treats_ties_alike_is_left_alone() {
        assert_eq!(shuffle("SELECT rank() OVER (ORDER BY a), sum(a) OVER (ORDER BY a) FROM t"), None);
        assert_eq!(shuffle("SELECT a FROM t ORDER BY a FETCH FIRST 2 ROWS WITH TIES"), None);
    }
}
