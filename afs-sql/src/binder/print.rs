//! Turns a bound statement back into SQL that reads as the user's did.

use crate::walk;
use std::collections::HashMap;
use std::ops::ControlFlow;

use sqlparser::ast::{
    Distinct, Expr, FromTable, GroupByExpr, Ident, ObjectName, ObjectNamePart, OrderByKind, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, Statement, TableFactor, UpdateTableFromKind, Value,
    VisitorMut, WildcardAdditionalOptions,
};

use super::facts::Facts;
use super::output::{NAMELESS, natural_name};
use super::query::is_bare;
use super::spelling::spelled;
use super::syntax::{
    ColumnRef, GO_ON, alias_slot, any_expr, base_name, column, free_columns, has_subquery, parse_statement,
    parts, same, unused,
};
use super::{Bound, Style, bind, only, own_aliases};

/// The text, provided that it binds to the same statement again.
pub fn print(bound: &Bound, style: &Style) -> Option<String> {
    let sql = crate::pretty(&unbound(bound, style, None).to_string());
    let again = bind(parse_statement(&sql)?, bound.facts.catalog)?;
    same(&again.statement, &bound.statement).then_some(())?;
    if !bound.facts.is_duckdb() {
        return Some(sql);
    }
    let Statement::Query(query) = &bound.statement else { return None };
    let first = first_select(&query.body).filter(|first| first.projection.len() == style.shown.len())?;
    Some(crate::pretty(&unbound(bound, style, Some(first)).to_string()))
}

/// With `first`, the `SELECT` that names the result, DuckDB's names are put back too.
fn unbound(bound: &Bound, style: &Style, first: Option<&Select>) -> Statement {
    let mut statement = bound.statement.clone();
    let uses_nameless = any_expr(&statement, |expr| column(expr).is_some_and(|used| used.name == NAMELESS));
    let (facts, names, levels) = (&bound.facts, HashMap::new(), Vec::new());
    let _ = walk::edit(&mut statement, &mut Printer { facts, style, names, levels, first, uses_nameless });
    statement
}

fn first_select(body: &SetExpr) -> Option<&Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

struct Printer<'b> {
    facts: &'b Facts<'b>,
    style: &'b Style,
    /// Each relation's final name, and whether that is its table's own.
    names: HashMap<String, (String, bool)>,
    /// The relations of each enclosing query.
    levels: Vec<Vec<String>>,
    /// The `SELECT` whose columns take the style's `shown` names.
    first: Option<&'b Select>,
    /// Whether a column with no name of its own is referred to.
    uses_nameless: bool,
}

impl Printer<'_> {
    fn plain(&self, name: &str) -> Ident {
        spelled(name, self.facts.catalog.engine)
    }

    fn spell(&self, name: &str) -> Ident {
        self.cased(self.style.spellings.get(name).cloned().unwrap_or_else(|| self.plain(name)))
    }

    fn cased(&self, ident: Ident) -> Ident {
        let written = self.style.cases.get(&ident.value).filter(|_| self.first.is_some());
        written.map_or(ident, |written| Ident::with_quote('"', written))
    }

    /// Names a level's relations so that they hide neither each other nor an outer one that is used inside.
    fn enter(&mut self, aliases: Vec<String>, outer: &[ColumnRef]) {
        let mut taken: Vec<_> =
            outer.iter().filter_map(|column| Some(self.names.get(&column.alias)?.0.clone())).collect();
        for alias in &aliases {
            let name = unused(base_name(alias), |name| taken.iter().any(|taken| taken == name));
            let is_own = self.facts.table(alias).is_some_and(|table| table.name.name == name);
            taken.push(name.clone());
            self.names.insert(alias.clone(), (name, is_own));
        }
        self.levels.push(aliases);
    }

    fn qualifier(&self, alias: &str) -> Vec<Ident> {
        let (name, is_own) = self.names.get(alias).map_or((alias, false), |(name, is_own)| (name, *is_own));
        let schema = self.style.schemas.get(name).filter(|_| is_own);
        schema.cloned().into_iter().chain([self.spell(name)]).collect()
    }

    fn columns_here(&self) -> impl Iterator<Item = ColumnRef> {
        let relations = self.levels.last().into_iter().flatten();
        let fields =
            |alias| self.facts.relations.get(alias).into_iter().flat_map(|relation| &relation.fields);
        relations.flat_map(move |alias| fields(alias).map(|field| ColumnRef::new(alias, &field.name)))
    }

    fn reference(&self, column: &ColumnRef, may_be_bare: bool) -> Expr {
        if column.name.is_empty() {
            return Expr::Identifier(self.qualifier(&column.alias).pop().unwrap_or_else(|| self.plain("")));
        }
        let is_plain =
            only(self.columns_here().filter(|here| here.name == column.name)).as_ref() == Some(column);
        // Beside other relations, a column stays bare only where the user left it so.
        let is_alone = self.levels.last().is_some_and(|level| level.len() == 1);
        let was_bare = self.style.bare.contains(&(base_name(&column.alias).to_owned(), column.name.clone()));
        if may_be_bare
            && is_plain
            && (was_bare || (is_alone && self.style.unqualified.contains(&column.name)))
        {
            return Expr::Identifier(self.spell(&column.name));
        }
        Expr::CompoundIdentifier([self.qualifier(&column.alias), vec![self.spell(&column.name)]].concat())
    }

    /// Lets a term of `ORDER BY` or `GROUP BY` stand for the output column that it repeats.
    fn term(&self, term: &mut Expr, outputs: &[(Expr, String)], groups: bool) {
        if let Some(column) = column(term) {
            let is_hidden = outputs.iter().any(|(expr, name)| *name == column.name && expr != term);
            *term = self.reference(&column, groups || !is_hidden);
        } else if let Some(at) = outputs.iter().position(|(expr, _)| same(expr, term)) {
            let name = &outputs[at].1;
            let is_clear = only(outputs.iter().filter(|output| output.1 == *name)).is_some()
                && !(groups && self.columns_here().any(|column| column.name == *name));
            if is_clear && name != NAMELESS && self.style.unqualified.contains(name) {
                *term = Expr::Identifier(self.spell(name));
            } else if self.style.positions || has_subquery(term) {
                *term = Expr::value(Value::Number((at + 1).to_string(), false));
            }
        }
    }

    fn select(&self, select: &mut Select, order: Vec<&mut Expr>) {
        let shown = if self.first == Some(&*select) { self.style.shown.as_slice() } else { &[] };
        let outputs = outputs(&select.projection);
        if let GroupByExpr::Expressions(terms, _) = &mut select.group_by {
            terms.iter_mut().for_each(|term| self.term(term, &outputs, true));
        }
        if let Some(Distinct::On(terms)) = &mut select.distinct {
            terms.iter_mut().for_each(|term| self.term(term, &outputs, false));
        }
        order.into_iter().for_each(|term| self.term(term, &outputs, false));
        self.projection(&mut select.projection, shown);
    }

    /// Whether DuckDB gives an output this name by itself, in the same case.
    fn comes_named(&self, (expr, name): &(Expr, String), shown: &str) -> bool {
        let Some(field) = column(expr).and_then(|column| self.facts.field(&column)) else { return false };
        field.name == *name
            && match field.origin {
                Some(_) => !self.style.aliased.contains(name) && shown.eq_ignore_ascii_case(name),
                None => shown == name && self.spell(name).value == shown,
            }
    }

    /// Drops needless `AS`, and folds whole relations back into `*`.
    fn projection(&self, items: &mut Vec<SelectItem>, shown: &[String]) {
        let outputs = outputs(&std::mem::take(items));
        let all: Vec<_> = self.columns_here().collect();
        let mut rest = outputs.as_slice();
        while let Some((expr, name)) = rest.first() {
            let at = outputs.len() - rest.len();
            let forced = |at: usize| shown.get(at).filter(|shown| !self.comes_named(&outputs[at], shown));
            let starts_with = |columns: &[ColumnRef]| {
                let lists = |(column, output): (&ColumnRef, &(Expr, String))| {
                    (column.expr(), &column.name) == (output.0.clone(), &output.1)
                };
                !columns.is_empty()
                    && columns.len() <= rest.len()
                    && columns.iter().zip(rest).all(lists)
                    && (at..at + columns.len()).all(|at| forced(at).is_none())
            };
            let alias = column(expr).map(|column| column.alias).unwrap_or_default();
            let own: Vec<_> = all.iter().filter(|column| column.alias == alias).cloned().collect();
            let options = WildcardAdditionalOptions::default();
            let (item, covers) = if let Some(shown) = forced(at) {
                (SelectItem::ExprWithAlias { expr: expr.clone(), alias: self.plain(shown) }, 1)
            } else if self.style.star && starts_with(&all) {
                (SelectItem::Wildcard(options), all.len())
            } else if (self.style.star || self.style.qualified_star) && own.len() > 1 && starts_with(&own) {
                let relation =
                    SelectItemQualifiedWildcardKind::ObjectName(ObjectName::from(self.qualifier(&alias)));
                (SelectItem::QualifiedWildcard(relation, options), own.len())
            } else if natural_name(expr, self.facts) == *name
                && !(self.uses_nameless && self.facts.is_duckdb() && name == NAMELESS)
            {
                (SelectItem::UnnamedExpr(expr.clone()), 1)
            } else {
                (SelectItem::ExprWithAlias { expr: expr.clone(), alias: self.spell(name) }, 1)
            };
            items.push(item);
            rest = &rest[covers..];
        }
    }
}

fn outputs(items: &[SelectItem]) -> Vec<(Expr, String)> {
    let output = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { expr, alias } => Some((expr.clone(), alias.value.clone())),
        _ => None,
    };
    items.iter().filter_map(output).collect()
}

fn unwrap_branches(body: &mut SetExpr) {
    match body {
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().for_each(|side| unwrap_branches(side))
        }
        SetExpr::Query(query) if is_bare(query) && matches!(*query.body, SetExpr::Select(_)) => {
            *body = (*query.body).clone()
        }
        _ => {}
    }
}

impl VisitorMut for Printer<'_> {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<()> {
        let (mut aliases, others, returning) = match statement {
            Statement::Update(update) => {
                let from = update
                    .from
                    .as_ref()
                    .map(|(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from))| from);
                (own_aliases(std::slice::from_ref(&update.table)), from, update.returning.as_mut())
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(target) | FromTable::WithoutKeyword(target)) = &delete.from;
                (own_aliases(target), delete.using.as_ref(), delete.returning.as_mut())
            }
            _ => (Vec::new(), None, None),
        };
        aliases.extend(others.into_iter().flat_map(|from| own_aliases(from)));
        self.enter(aliases, &[]);
        returning.into_iter().for_each(|items| self.projection(items, &[]));
        GO_ON
    }

    fn post_visit_statement(&mut self, _: &mut Statement) -> ControlFlow<()> {
        self.levels.pop();
        GO_ON
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let outer = free_columns(query);
        let SetExpr::Select(select) = &mut *query.body else {
            self.enter(Vec::new(), &outer);
            return GO_ON;
        };
        self.enter(own_aliases(&select.from), &outer);
        let order = match query.order_by.as_mut().map(|order| &mut order.kind) {
            Some(OrderByKind::Expressions(terms)) => terms.iter_mut().map(|term| &mut term.expr).collect(),
            _ => Vec::new(),
        };
        self.select(select, order);
        GO_ON
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.levels.pop();
        unwrap_branches(&mut query.body);
        GO_ON
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        let own_name = match factor {
            TableFactor::Table { name, args: None, .. } => parts(name).pop(),
            _ => None,
        };
        if let Some(slot) = alias_slot(factor)
            && let Some(alias) = slot
            && let Some((name, _)) = self.names.get(&alias.name.value)
        {
            (alias.name, alias.explicit) = (self.spell(name), !self.style.omits_as);
            slot.take_if(|alias| own_name.as_ref() == Some(name) && alias.columns.is_empty());
        }
        GO_ON
    }

    fn post_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<()> {
        for part in &mut name.0 {
            if let ObjectNamePart::Identifier(ident) = part {
                *ident = self.cased(ident.clone());
            }
        }
        GO_ON
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Some(column) = column(expr) {
            *expr = self.reference(&column, true);
        }
        GO_ON
    }
}
