//! Binds statements, queries and their clauses.

use sqlparser::ast::{
    Distinct, Expr, FromTable, GroupByExpr, NamedWindowExpr, OrderByExpr, OrderByKind, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, Statement, UpdateTableFromKind, Value, WindowType,
    With,
};

use super::facts::{Field, Relation};
use super::output::natural_name;
use super::syntax::{
    ColumnRef, column, find_here, fold, free_columns, parse_expr, parse_query, peel, quoted, replace_here,
    same,
};
use super::{Binder, Offered, Scope, join_conditions, only};

type Fields<'a> = Vec<Field<'a>>;
type Outputs = Vec<(Expr, String)>;

impl<'a> Binder<'a> {
    pub(super) fn statement(&mut self, statement: &mut Statement) -> Option<Fields<'a>> {
        let (scope, condition, returning) = match statement {
            Statement::Query(query) => return self.query(query),
            Statement::Insert(_) | Statement::Merge(_) if self.is_lenient() => {
                self.other_write(statement);
                return Some(Vec::new());
            }
            // Only the source is ever rewritten, and the rest cannot see its names.
            Statement::Insert(insert) => return self.query(insert.source.as_mut()?).map(|_| Vec::new()),
            Statement::Update(update) => {
                let mut scope = self.bind_from(std::slice::from_mut(&mut update.table), Scope::default())?;
                if let Some(UpdateTableFromKind::AfterSet(from)) = &mut update.from {
                    scope = self.bind_from(from, scope)?;
                }
                self.within(scope.clone(), |binder| binder.expressions(&mut update.assignments))?;
                (scope, &mut update.selection, &mut update.returning)
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(target) | FromTable::WithoutKeyword(target)) =
                    &mut delete.from;
                let scope = self.bind_from(target, Scope::default())?;
                let scope = self.bind_from(delete.using.as_deref_mut().unwrap_or_default(), scope)?;
                (scope, &mut delete.selection, &mut delete.returning)
            }
            _ => return None,
        };
        self.within(scope, |binder| {
            binder.expressions(condition)?;
            returning.take_if(|_| binder.is_lenient());
            let outputs = returning.as_mut().map_or(Some(Vec::new()), |items| binder.projection(items))?;
            Some(
                outputs
                    .into_iter()
                    .map(|(_, name)| Field { name: name.into(), ..Field::default() })
                    .collect(),
            )
        })
    }

    pub(super) fn query(&mut self, query: &mut Query) -> Option<Fields<'a>> {
        let outside = self.ctes.len();
        if let Some(with) = &mut query.with {
            self.with(with)?;
        }
        while let SetExpr::Query(inner) = &*query.body
            && is_bare(inner)
        {
            query.body = inner.body.clone();
        }
        let order = match &mut query.order_by {
            Some(order) => match &mut order.kind {
                OrderByKind::Expressions(terms) => terms.as_mut_slice(),
                OrderByKind::All(_) => return None,
            },
            None => &mut [],
        };
        let fields = match &mut *query.body {
            SetExpr::Select(select) => self.select(select, order)?,
            body => {
                let fields = self.body(body)?;
                let is_output = |term: &OrderByExpr| match &term.expr {
                    Expr::Identifier(name) => fields.iter().any(|field| field.name == fold(name)),
                    other => matches!(other, Expr::Value(_)),
                };
                (self.is_lenient() || order.iter().all(is_output)).then_some(fields)?
            }
        };
        self.expressions(&mut query.limit_clause)?;
        self.expressions(&mut query.fetch)?;
        self.ctes.truncate(outside);
        // `FOR UPDATE OF` names a relation as it was written.
        (self.is_lenient() || query.locks.iter().all(|lock| lock.of.is_none())).then_some(fields)
    }

    fn with(&mut self, with: &mut With) -> Option<()> {
        let names: Vec<_> = with.cte_tables.iter().map(|cte| fold(&cte.alias.name)).collect();
        for name in &names {
            if !self.facts.cte_names.insert(name.clone()) {
                self.facts.repeated_ctes.insert(name.clone());
            }
        }
        if with.recursive {
            self.ctes.extend(names.iter().map(|name| (name.clone(), None)));
        }
        for (cte, name) in with.cte_tables.iter_mut().zip(names) {
            let mut relation = Relation { cte: Some(name.clone()), ..Relation::default() };
            let is_recursive = with.recursive && matches!(*cte.query.body, SetExpr::SetOperation { .. });
            if is_recursive && let SetExpr::SetOperation { left, .. } = &*cte.query.body {
                relation.recursive = true;
                let start = self.body(&mut left.clone())?;
                relation.fields =
                    start.into_iter().map(|field| Field { not_null: false, origin: None, ..field }).collect();
                self.rename_fields(&mut relation.fields, &cte.alias);
                self.ctes.push((name.clone(), Some(Relation { fixed: true, ..relation.clone() })));
            }
            relation.fields = self.query(&mut cte.query)?;
            self.rename_fields(&mut relation.fields, &cte.alias);
            if !self.is_lenient() {
                relation.arbitrary = !self.facts.is_repeatable(&cte.query);
                relation.sorted = cte.query.order_by.is_some();
                relation.cte_query = (!with.recursive).then(|| cte.query.clone().into());
            }
            self.ctes.push((name, Some(relation)));
        }
        Some(())
    }

    /// Each branch of a set operation becomes a query of its own, so that rules see it like any other.
    fn body(&mut self, body: &mut SetExpr) -> Option<Fields<'a>> {
        match body {
            SetExpr::Select(select) if self.is_lenient() => self.select(select, &mut []),
            SetExpr::Select(_) => {
                let mut query = parse_query("SELECT 1")?;
                std::mem::swap(&mut *query.body, body);
                *body = SetExpr::Query(Box::new(query));
                self.body(body)
            }
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { left, right, .. } => {
                let is_lenient = self.is_lenient();
                let merge = |(left, right): (Field<'a>, Field<'a>)| Field {
                    name: left.name,
                    ty: left.ty.filter(|ty| Some(ty) == right.ty.as_ref() && ty.name != "numeric"),
                    not_null: left.not_null && right.not_null,
                    origin: left.origin.filter(|_| is_lenient),
                };
                Some(self.body(left)?.into_iter().zip(self.body(right)?).map(merge).collect())
            }
            SetExpr::Values(values) => {
                self.expressions(values)?;
                let field = |n| Field { name: format!("column{n}").into(), ..Field::default() };
                Some((1..=values.rows.first()?.len()).map(field).collect())
            }
            SetExpr::Insert(write)
            | SetExpr::Update(write)
            | SetExpr::Delete(write)
            | SetExpr::Merge(write) => self.statement(write),
            _ => self.or_pass(None),
        }
    }

    fn select(&mut self, select: &mut Select, order: &mut [OrderByExpr]) -> Option<Fields<'a>> {
        if self.is_lenient() {
            return self.select_leniently(select, order);
        }
        if select.into.is_some() {
            return None;
        }
        inline_windows(select, order)?;
        let mut scope = self.bind_from(&mut select.from, Scope::default())?;
        if self.is_duckdb() {
            self.expand_aliases(select, order, &mut scope)?;
        }
        self.within(scope.clone(), |binder| {
            binder.expressions(&mut select.selection)?;
            join_conditions(&mut select.from)
                .chain(&mut select.selection)
                .for_each(|condition| binder.drop_idle_casts(condition));
            binder.expressions(&mut select.having)?;
            let outputs = binder.projection(&mut select.projection)?;
            binder.group_by_all(select, &outputs)?;
            let GroupByExpr::Expressions(groups, _) = &mut select.group_by else { return None };
            for term in groups {
                if matches!(term, Expr::GroupingSets(_) | Expr::Cube(_) | Expr::Rollup(_) | Expr::Tuple(_)) {
                    binder.make_optional(&scope);
                    // Inside a set, a number is still a position.
                    find_here(term, |expr| matches!(expr, Expr::Value(_))).is_empty().then_some(())?;
                }
                let is_duckdb = binder.is_duckdb();
                binder.term(term, &outputs, |name| scope.offers(name) || (is_duckdb && scope.lists(name)))?;
            }
            if let Some(Distinct::On(terms)) = &mut select.distinct {
                terms.iter_mut().try_for_each(|term| binder.term(term, &outputs, |_| false))?;
            }
            order.iter_mut().try_for_each(|term| binder.term(&mut term.expr, &outputs, |_| false))?;

            // An aggregate of outer columns alone belongs to the outer query.
            let is_own = |column: &ColumnRef| scope.entries.iter().any(|entry| entry.alias == column.alias);
            let is_outer = |expr: &Expr| {
                let columns = if binder.facts.is_aggregate(expr) { free_columns(expr) } else { Vec::new() };
                !columns.is_empty() && !columns.iter().any(is_own)
            };
            find_here(select, is_outer).is_empty().then_some(())?;
            let field = |(expr, name): (Expr, String)| Field {
                name: name.into(),
                ty: binder.facts.type_of(&expr),
                not_null: binder.facts.not_null(&expr, &[]),
                origin: column(&expr).and_then(|column| binder.facts.field(&column)?.origin),
            };
            Some(outputs.into_iter().map(field).collect())
        })
    }

    fn projection(&mut self, items: &mut Vec<SelectItem>) -> Option<Outputs> {
        let mut outputs = Vec::new();
        for item in std::mem::take(items) {
            let (mut expr, name) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, None),
                SelectItem::ExprWithAlias { expr, alias } => (expr, Some(self.name(&alias))),
                star => {
                    let columns = self.star(&star);
                    outputs.extend(columns?.into_iter().map(|it| (it.column().expr(), it.name.into())));
                    continue;
                }
            };
            self.expressions(&mut expr)?;
            outputs.push((peel(&expr).clone(), name.unwrap_or_else(|| natural_name(&expr, &self.facts))));
        }
        let item = |(expr, name): &(Expr, String)| SelectItem::ExprWithAlias {
            expr: expr.clone(),
            alias: quoted(name),
        };
        items.extend(outputs.iter().map(item));
        Some(outputs)
    }

    pub(super) fn star(&mut self, item: &SelectItem) -> Option<Vec<Offered<'a>>> {
        let columns = match item {
            // `EXCLUDE`, `REPLACE` and their like.
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)
                if !options.to_string().is_empty() =>
            {
                return None;
            }
            SelectItem::Wildcard(_) => {
                self.style.star = true;
                self.scopes.last()?.columns.clone()
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                self.style.qualified_star = true;
                let written: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
                let alias = self.relation(&written)?;
                self.facts.relations.get(&alias)?.offered(&alias)
            }
            _ => return None,
        };
        // Two columns of one name cannot be told apart once they are spelled out.
        let repeats = !self.is_lenient()
            && columns.iter().enumerate().any(|(at, column)| columns[..at].contains(column));
        (!repeats).then_some(columns)
    }

    /// Binds a term of `ORDER BY`, `GROUP BY` or `DISTINCT ON`, which may stand for an output column.
    fn term(
        &mut self,
        term: &mut Expr,
        outputs: &Outputs,
        prefers_input: impl Fn(&str) -> bool,
    ) -> Option<()> {
        let output = match peel(term) {
            Expr::Value(literal) => {
                let Value::Number(position, _) = &literal.value else { return None };
                self.style.positions = true;
                Some(&outputs.get(position.parse::<usize>().ok()?.checked_sub(1)?)?.0)
            }
            Expr::Identifier(name) if !prefers_input(&fold(name)) => {
                self.style.unqualified.insert(fold(name));
                let mut named =
                    outputs.iter().filter(|output| output.1 == fold(name)).map(|output| &output.0);
                let first = named.next();
                // Of outputs that share a name, DuckDB takes the last one that has it from an `AS`.
                named.all(|other| first.is_some_and(|first| same(first, other))).then_some(first)?
            }
            _ => None,
        };
        let Some(output) = output else {
            *term = peel(term).clone();
            return self.expressions(term);
        };
        *term = match output {
            // A bare constant would be read as a position, or refused.
            Expr::Value(literal) if matches!(literal.value, Value::SingleQuotedString(_)) => {
                parse_expr(&format!("{literal}::text"))?
            }
            Expr::Value(_) | Expr::UnaryOp { .. } if free_columns(output).is_empty() => return None,
            _ => output.clone(),
        };
        // The copy's subqueries need relation names of their own.
        let mut known = self.scopes.iter().fold(Scope::default(), Scope::and);
        known.entries.iter_mut().for_each(|entry| entry.written.clone_from(&entry.alias));
        let style = self.style.clone();
        let bound = self.within(known, |binder| binder.expressions(term));
        self.style = style;
        bound
    }
}

/// Whether a query is nothing but its body.
pub(super) fn is_bare(query: &Query) -> bool {
    query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && query.locks.is_empty()
}

/// Replaces each `OVER w` by the window's definition.
fn inline_windows(select: &mut Select, order: &mut [OrderByExpr]) -> Option<()> {
    let windows = std::mem::take(&mut select.named_window);
    if windows.is_empty() {
        return Some(());
    }
    let mut understood = true;
    let mut inline = |expr: &Expr| {
        let Expr::Function(function) = expr else { return None };
        let name = match function.over.as_ref()? {
            WindowType::NamedWindow(name) => name,
            WindowType::WindowSpec(spec) => {
                understood &= spec.window_name.is_none();
                return None;
            }
        };
        match only(windows.iter().filter(|window| fold(&window.0) == fold(name))).map(|window| &window.1) {
            Some(NamedWindowExpr::WindowSpec(spec)) if spec.window_name.is_none() => {
                let over = Some(WindowType::WindowSpec(spec.clone()));
                return Some(Expr::Function(sqlparser::ast::Function { over, ..function.clone() }));
            }
            _ => understood = false,
        }
        None
    };
    replace_here(select, &mut inline);
    order.iter_mut().for_each(|term| replace_here(term, &mut inline));
    understood.then_some(())
}
