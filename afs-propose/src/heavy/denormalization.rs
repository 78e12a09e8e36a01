//! Copies the few columns that a query takes from a looked-up table, so that the join can go.
//!
//! ```sql
//! SELECT c.region, sum(s.cents) FROM sale s JOIN customer c ON c.id = s.customer_id GROUP BY c.region
//! -- becomes
//! SELECT s.customer_region AS region, sum(s.cents) FROM sale s GROUP BY s.customer_region
//! ```
//!
//! The join must follow a validated foreign key, and neither table may be under row-level security.

use std::ops::ControlFlow;

use afs_core::{
    Catalog, Column, Draft, Engine, Evidence, ForeignKey, Table, TableKind, TableName, quote_ident,
};
use afs_sql::Denormalization;
use afs_sql::binder::spelling::spelled;
use afs_sql::tree::{any_expr, folded, output};
use afs_sql::walk;
use sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, JoinConstraint, JoinOperator, OrderByKind, Query, SelectItem,
    TableFactor,
};

use super::{all_of, conjuncts, query_of, select_of};
use crate::reading::Steps;

const MAX_COPIES: usize = 4;
const MAX_COPIED_BYTES: u32 = 120;

/// A table in `FROM`.
#[derive(Clone)]
struct Source<'a> {
    alias: String,
    table: &'a Table,
}

impl<'a> Source<'a> {
    fn new(factor: &TableFactor, catalog: &'a Catalog) -> Option<Self> {
        let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
        let mut parts = name.0.iter().rev().map(|part| part.as_ident().map(folded));
        let (table, schema) = (parts.next()??, parts.next().flatten().unwrap_or_default());
        let alias = alias
            .as_ref()
            .map_or(Some(table.clone()), |alias| alias.columns.is_empty().then(|| folded(&alias.name)))?;
        let is_plain = |table: &&Table| {
            table.kind == TableKind::Table
                && table.partition_of.is_none()
                && !table.row_security
                && !table.has_heirs
        };
        Some(Self { alias, table: catalog.table(&TableName::new(schema, table)).filter(is_plain)? })
    }

    fn column(&self, expr: &Expr) -> Option<&'a Column> {
        match expr {
            Expr::Identifier(name) => self.table.column(&folded(name)),
            Expr::CompoundIdentifier(parts) => match parts.as_slice() {
                [.., alias, name] if folded(alias) == self.alias => self.table.column(&folded(name)),
                _ => None,
            },
            _ => None,
        }
    }

    fn reference(&self, column: &str) -> Expr {
        Expr::CompoundIdentifier(vec![
            spelled(&self.alias, Engine::PostgreSql),
            spelled(column, Engine::PostgreSql),
        ])
    }
}

pub(super) fn draft(evidence: &Evidence) -> Option<Draft> {
    let steps = Steps::new(&evidence.plan);
    let mut query = query_of(evidence).filter(|query| query.with.is_none())?;
    if any_expr(&query, |expr| matches!(expr, Expr::Subquery(_) | Expr::Exists { .. }))
        || !steps.all().any(|at| steps.is_join(at) && steps.share(at) > 0.3)
    {
        return None;
    }
    let joins = match select_of(&mut query)?.from.as_slice() {
        [only] => only.joins.len(),
        _ => return None,
    };
    // The largest looked-up table costs the most to join.
    let drafts = (0..joins)
        .flat_map(|join| [false, true].map(|swapped| without_join(evidence, query.clone(), join, swapped)));
    drafts.flatten().max_by_key(|(bytes, _)| *bytes).map(|(_, draft)| draft)
}

/// `swapped` is for a query that names the looked-up table first.
fn without_join(
    evidence: &Evidence,
    mut query: Query,
    at: usize,
    swapped: bool,
) -> Option<(Option<u64>, Draft)> {
    let catalog = &evidence.catalog;
    let select = select_of(&mut query)?;
    let from = &mut select.from[0];
    let keeps_left = |join: &sqlparser::ast::Join| {
        use JoinOperator::{Inner, Join, Left, LeftOuter};
        matches!(&join.join_operator, Join(on) | Inner(on) | Left(on) | LeftOuter(on) if matches!(on, JoinConstraint::On(_)))
    };
    from.joins.iter().all(keeps_left).then_some(())?;
    let mut join = from.joins.remove(at);
    let (on, is_inner) = match &join.join_operator {
        JoinOperator::Join(JoinConstraint::On(on)) | JoinOperator::Inner(JoinConstraint::On(on)) => {
            (on, true)
        }
        JoinOperator::Left(JoinConstraint::On(on)) | JoinOperator::LeftOuter(JoinConstraint::On(on)) => {
            (on, false)
        }
        _ => return None,
    };
    if swapped {
        (is_inner && at == 0).then(|| std::mem::swap(&mut from.relation, &mut join.relation))?;
    }
    let lookup = Source::new(&join.relation, catalog)?;
    let earlier = std::iter::once(&from.relation).chain(from.joins[..at].iter().map(|join| &join.relation));
    let mut facts = earlier.filter_map(|factor| Source::new(factor, catalog));
    let (fact, key) = facts.find_map(|fact| followed_key(on, &fact, &lookup).map(|key| (fact, key)))?;
    let pairs: Vec<_> = key.columns.iter().cloned().zip(key.referenced_columns.iter().cloned()).collect();
    if is_inner {
        let is_sure =
            |name: &&String| at == 0 && fact.table.column(name).is_some_and(|column| column.not_null);
        let guards = key
            .columns
            .iter()
            .filter(|name| !is_sure(name))
            .map(|name| Expr::IsNotNull(Box::new(fact.reference(name))));
        select.selection = all_of(select.selection.take().into_iter().chain(guards));
    }

    // Output columns keep their names, and a bare name in ORDER BY goes on meaning the output column.
    for (item, name) in select.projection.iter_mut().zip(&evidence.columns) {
        let expr = output(item)?.clone();
        if mentions(&expr, &lookup) {
            *item = SelectItem::ExprWithAlias { expr, alias: spelled(name, Engine::PostgreSql) };
        }
    }
    if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind) {
        for key in keys.iter_mut().filter(|key| lookup.column(&key.expr).is_some()) {
            let is_named =
                |column: &String| matches!(&key.expr, Expr::Identifier(name) if folded(name) == *column);
            if let Some(position) = evidence.columns.iter().position(is_named) {
                key.expr = afs_sql::parse_expr(&(position + 1).to_string(), evidence.engine).ok()?;
            }
        }
    }
    let mut copied: Vec<&Column> = Vec::new();
    let copy_name = |column: &Column| format!("{}_{}", lookup.table.name.name, column.name);
    let _ = walk::edit_expressions(&mut query, |expr| {
        if let Some(column) = lookup.column(expr) {
            let is_same =
                |own: &String| fact.table.column(own).is_some_and(|own| own.type_name == column.type_name);
            let own = pairs
                .iter()
                .find(|(own, theirs)| *theirs == column.name && is_same(own))
                .map(|(own, _)| own.clone());
            copied.extend((own.is_none() && !copied.contains(&column)).then_some(column));
            *expr = fact.reference(&own.unwrap_or_else(|| copy_name(column)));
        }
        ControlFlow::<()>::Continue(())
    });
    // Grouping by a table's key lets its other columns be selected; the copies have no such key.
    if let GroupByExpr::Expressions(keys, _) = &mut select_of(&mut query)?.group_by
        && key.columns.iter().all(|name| keys.contains(&fact.reference(name)))
    {
        let added: Vec<_> = copied
            .iter()
            .map(|column| fact.reference(&copy_name(column)))
            .filter(|copy| !keys.contains(copy))
            .collect();
        keys.extend(added);
    }

    let bytes: u32 =
        copied.iter().map(|column| column.statistics.as_ref().map_or(16, |known| known.width)).sum();
    let clashes =
        |column: &&Column| fact.table.column(&copy_name(column)).is_some() || copy_name(column).len() > 63;
    if copied.is_empty()
        || copied.len() > MAX_COPIES
        || bytes > MAX_COPIED_BYTES
        || copied.iter().any(clashes)
    {
        return None;
    }
    let mut copies = Denormalization::new(fact.table.name.clone(), lookup.table.name.clone(), pairs);
    for column in &copied {
        copies = copies
            .copy(&column.name, &copy_name(column), &column.base_type, column.collation.as_deref())
            .ok()?;
    }
    let mut draft = Draft::default();
    draft.setup = copies.setup();
    draft.query = Some(afs_sql::pretty(&query.to_string()));
    let names: Vec<_> = copied.iter().map(|column| quote_ident(&column.name)).collect();
    let (fact, lookup_name) = (quote_ident(&fact.table.name.name), quote_ident(&lookup.table.name.name));
    draft.reason = format!(
        "{lookup_name} is joined only for {}; with a copy in {fact}, the join can go.",
        names.join(", ")
    );
    draft.transforms = vec!["denormalization".to_owned()];
    draft.promise = 0.25;
    Some((lookup.table.bytes, draft))
}

fn mentions(expr: &Expr, source: &Source) -> bool {
    any_expr(expr, |part| source.column(part).is_some())
}

/// The foreign key of `fact` that a join condition spells out, with nothing else.
fn followed_key<'a>(on: &Expr, fact: &Source<'a>, lookup: &Source) -> Option<&'a ForeignKey> {
    let pair = |condition: &Expr| {
        let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = condition else { return None };
        let read = |own, theirs| Some((fact.column(own)?.name.clone(), lookup.column(theirs)?.name.clone()));
        read(left, right).or_else(|| read(right, left))
    };
    let pairs = conjuncts(on).into_iter().map(pair).collect::<Option<Vec<_>>>()?;
    fact.table.foreign_keys.iter().find(|key| {
        let mut own = key.columns.iter().cloned().zip(key.referenced_columns.iter().cloned());
        key.validated
            && key.references == lookup.table.name
            && key.references != fact.table.name
            && key.columns.len() == pairs.len()
            && own.all(|pair| pairs.contains(&pair))
    })
}
