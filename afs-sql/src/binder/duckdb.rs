//! DuckDB's statements and catalogs, put in the form that the rules were written for.
//!
//! Its names ignore case even in quotes, so they are lowered as the catalog's are. Its shorthands are spelled out where that
//! is simple. Any other syntax of its own leaves the statement alone.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::ControlFlow;

use crate::walk;
use afs_core::{Catalog, Engine, Table, TableKind, TypeCategory, Volatility};
use sqlparser::ast::{
    Expr, GroupByExpr, Ident, OrderByKind, Query, Select, SelectFlavor, SelectItem, SetExpr, SetQuantifier,
    Statement, TableAlias, TableFactor, VisitorMut, WildcardAdditionalOptions,
};

use super::spelling::by_position;
use super::syntax::{GO_ON, LONGEST_NAME, alias_of, alias_slot, any_expr, call, parse_statement};

/// Words that start a clause in DuckDB, and that the parser may take for a table's alias.
const CLAUSE_WORDS: &[&str] = &["anti", "asof", "at", "pivot", "positional", "qualify", "semi", "unpivot"];
/// Built-in macros that look like plain functions, and stand for an aggregate or give several rows.
const DISGUISED: &str = "generate_subscripts geomean geometric_mean json_group_array json_group_object \
    json_group_structure regexp_split_to_table wavg weighted_avg";
/// Parts of its grammar that look like calls.
const SYNTAX: &[&str] = &["grouping_id", "if", "ifnull"];

/// The quoted names that were lowered, each with its first spelling.
pub type Cases = HashMap<String, String>;

/// A query, if it means in DuckDB what its tree means to the rules.
pub fn read(sql: &str) -> Option<(Statement, Cases)> {
    let [mut statement] = crate::parse(sql, Engine::DuckDb).ok()?.try_into().ok()?;
    if !matches!(statement, Statement::Query(_)) || !crate::says_the_same(sql, &statement.to_string()) {
        return None;
    }
    let mut plain = Plain::default();
    walk::edit(&mut statement, &mut plain).continue_value()?;
    // Rules build their results as text, which is read back in PostgreSQL's grammar.
    let again = parse_statement(&statement.to_string()).filter(|again| *again == statement)?;
    Some((again, plain.cases))
}

#[derive(Default)]
struct Plain {
    cases: Cases,
    unnamed: usize,
}

fn only_if(is_understood: bool) -> ControlFlow<()> {
    if is_understood { GO_ON } else { ControlFlow::Break(()) }
}

impl VisitorMut for Plain {
    type Break = ();

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<()> {
        let lower = ident.value.to_ascii_lowercase();
        if ident.quote_style.is_some() && lower != ident.value {
            let written = std::mem::replace(&mut ident.value, lower.clone());
            self.cases.entry(lower).or_insert(written);
        }
        only_if(ident.value.len() <= LONGEST_NAME && ident.quote_style != Some('\''))
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let Some(order) = &mut query.order_by
            && let OrderByKind::All(options) = &order.kind
            && let Some(select) = query.body.as_select()
            && !select.projection.is_empty()
            && select.projection.iter().all(is_one_column)
        {
            order.kind = OrderByKind::Expressions(by_position(select.projection.len(), options));
        }
        only_if(matches_by_position(&query.body))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.projection = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
        }
        select.flavor = SelectFlavor::Standard;
        let has_modifiers = match &select.group_by {
            GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers) => !modifiers.is_empty(),
        };
        only_if(select.qualify.is_none() && select.exclude.is_none() && !has_modifiers)
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if matches!(factor, TableFactor::Derived { alias: None, .. })
            && let Some(slot) = alias_slot(factor)
        {
            self.unnamed += 1;
            let name = Ident::new(format!("subquery_{}", self.unnamed));
            *slot = Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        let is_clause = |alias: &TableAlias| {
            alias.name.quote_style.is_none()
                && CLAUSE_WORDS.contains(&&*alias.name.value.to_ascii_lowercase())
        };
        let is_sampled = matches!(factor, TableFactor::Derived { sample: Some(_), .. });
        only_if(!alias_of(factor).is_some_and(is_clause) && !is_sampled)
    }

    /// `name.upper()` is a call on a column, not in a schema.
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let is_dotted = matches!(expr, Expr::Function(function) if function.name.0.len() > 1);
        only_if(!is_dotted && !lists_extremes(expr))
    }
}

/// `max(x, 3)` lists the three greatest values, so repeated rows change it, unlike the `max` that rules know.
fn lists_extremes(expr: &Expr) -> bool {
    call(expr).is_some_and(|it| it.args.len() > 1 && ["min", "max"].contains(&&*it.name.to_ascii_lowercase()))
}

fn is_one_column(item: &SelectItem) -> bool {
    matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. })
}

fn matches_by_position(body: &SetExpr) -> bool {
    match body {
        SetExpr::SetOperation { left, right, set_quantifier, .. } => {
            matches!(set_quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None)
                && matches_by_position(left)
                && matches_by_position(right)
        }
        // Its columns have other names there.
        SetExpr::Values(_) => false,
        _ => true,
    }
}

/// The catalog as rules read it. Another engine's is left as it is.
pub fn readable(catalog: &Catalog) -> Cow<'_, Catalog> {
    if catalog.engine != Engine::DuckDb {
        return Cow::Borrowed(catalog);
    }
    let collates = |table: &Table| {
        table.columns.iter().any(|column| column.collation.is_some())
            || table.definition.as_ref().is_some_and(|sql| sql.to_ascii_lowercase().contains("collate"))
    };
    let mut plain = catalog.clone();
    let any_collates = catalog.relations().any(collates);
    for table in &mut plain.tables {
        for column in table.columns.iter_mut().filter(|column| column.base_type == "float") {
            "float4".clone_into(&mut column.base_type);
        }
        let Some(definition) = table.definition.take() else { continue };
        // A view's columns do not show the collations that they pass on.
        let texts = table.columns.iter_mut().filter(|column| column.category == TypeCategory::Text);
        texts.filter(|_| any_collates).for_each(|column| column.collation = Some("unknown".to_owned()));
        if table.kind == TableKind::View {
            table.definition = read(&definition).map(|(query, _)| query.to_string());
        } else if may_vary(&definition, catalog) {
            table.kind = TableKind::View;
        }
    }
    plain.functions.extend(SYNTAX.iter().map(|name| ((*name).to_owned(), Volatility::Immutable)));
    plain.functions.extend(DISGUISED.split(' ').map(|name| (name.to_owned(), Volatility::Volatile)));
    Cow::Owned(plain)
}

/// Whether a view over files, which the catalog lists as a table, might give other rows each time that it is read.
fn may_vary(definition: &str, catalog: &Catalog) -> bool {
    const PICKING: &[&str] = &["distinct", "limit", "offset", "over", "sample", "tablesample"];
    let sql = definition.split('\'').step_by(2).collect::<String>().to_ascii_lowercase();
    let is_break = |character: char| !character.is_alphanumeric() && character != '_';
    let mut calls = sql.split('(').filter_map(|before| before.trim_end_matches('"').rsplit(is_break).next());
    sql.split(is_break).any(|word| PICKING.contains(&word))
        || calls.any(|name| {
            catalog.aggregates.contains(name) || catalog.functions.get(name) == Some(&Volatility::Volatile)
        })
}

/// Whether text compares by its bytes throughout. A collation there follows a value through casts and calls,
/// which the rules' types do not track.
pub fn compares_bytes(bound: &super::Bound) -> bool {
    let mut fields = bound.facts.relations.values().flat_map(|relation| &relation.fields);
    let default = bound.facts.catalog.settings.get("default_collation");
    default.is_none_or(|name| name.is_empty() || name.eq_ignore_ascii_case("binary"))
        && !fields.any(|field| field.ty.as_ref().is_some_and(|ty| ty.collation.is_some()))
        && !any_expr(&bound.statement, |expr| matches!(expr, Expr::Collate { .. }))
}
