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

use afs_core::{Catalog, Column, Draft, Evidence, ForeignKey, Table, TableKind, quote_ident};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    ColumnRef, GO_ON, any_query, column, equated, parse_expr, parse_query, substitute,
};
use afs_sql::{Denormalization, derived_name, walk};
use sqlparser::ast::{Expr, Query, VisitorMut};

use super::{print_widened, read, unambiguous};
use crate::reading::Steps;
use crate::rewrite::block::{Block, Join};

const MAX_COPIES: usize = 4;
const MAX_COPIED_BYTES: u32 = 120;

/// Columns of the table that a foreign key points at, each with the name of its copy in the table that holds the key.
pub struct Copies<'a> {
    catalog: &'a Catalog,
    fact: &'a Table,
    key: &'a ForeignKey,
    columns: Vec<(&'a Column, String)>,
}

impl<'a> Copies<'a> {
    /// `statements` are all that name the fact table. The error says why these columns cannot be copied.
    pub fn new(
        catalog: &'a Catalog,
        statements: &[&str],
        fact: &'a Table,
        key: &'a ForeignKey,
        names: &[String],
    ) -> Result<Self, String> {
        let dimension = catalog.table(&key.references).filter(|it| key.validated && it.name != fact.name);
        let dimension = dimension.ok_or("the join follows no validated foreign key")?;
        for table in [fact, dimension] {
            if table.kind != TableKind::Table || table.partition_of.is_some() || table.has_heirs {
                return Err(format!("{} is not a plain table", table.name));
            } else if table.row_security {
                return Err(format!("{} is under row-level security", table.name));
            }
        }
        // Named after the referring column, so that two joins to one table do not clash.
        let stem = key.columns[0].strip_suffix("_id").unwrap_or(&key.columns[0]);
        let copy = |name: &String| {
            let source = dimension.column(name).ok_or_else(|| format!("{} has no {name}", dimension.name))?;
            Ok((source, unambiguous(catalog, statements, fact, derived_name(&[stem, name]))?))
        };
        Ok(Self { catalog, fact, key, columns: names.iter().map(copy).collect::<Result<_, String>>()? })
    }

    /// What makes the copies, and keeps them true.
    pub fn draft(&self) -> Result<Draft, String> {
        let (key, mut draft) = (self.key, Draft::default());
        let on = key.columns.iter().cloned().zip(key.referenced_columns.iter().cloned()).collect();
        let mut copies = Denormalization::new(self.fact.name.clone(), key.references.clone(), on);
        for (source, name) in &self.columns {
            let next = copies.copy(&source.name, name, &source.base_type, source.collation.as_deref());
            copies = next.map_err(|error| error.message().to_owned())?;
        }
        let names: Vec<_> = self.columns.iter().map(|(source, _)| quote_ident(&source.name)).collect();
        let (fact, lookup) = (quote_ident(&self.fact.name.name), quote_ident(&key.references.name));
        draft.reason = format!(
            "{lookup} is joined only for {}; with a copy in {fact}, the join can go.",
            names.join(", ")
        );
        (draft.setup, draft.transforms) = (copies.setup(), vec!["denormalization".to_owned()]);
        Ok(draft)
    }

    /// A query that reads the copies in place of one such join.
    pub fn rewrite(&self, sql: &str) -> Option<String> {
        struct Drop<'d>(&'d Copies<'d>, &'d Facts<'d>);
        impl VisitorMut for Drop<'_> {
            type Break = ();
            fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
                let joins =
                    Block::of(query, self.1).map(|block| followed(&block, self.1)).unwrap_or_default();
                let mut own = joins.into_iter().filter(|it| (it.fact, it.key) == (self.0.fact, self.0.key));
                let Some(new) = own.find_map(|join| self.0.without(join, self.1)) else { return GO_ON };
                *query = new;
                ControlFlow::Break(())
            }
        }
        let mut bound = read(sql, self.catalog)?;
        walk::edit(&mut bound.statement, &mut Drop(self, &bound.facts)).break_value()?;
        print_widened(bound, self.columns.iter().map(|(_, name)| (self.fact, name)))
    }

    fn without(&self, join: Followed<'_>, facts: &Facts) -> Option<Query> {
        let Followed { mut block, at, child, copied, .. } = join;
        copied.iter().all(|name| self.columns.iter().any(|it| it.0.name == *name)).then_some(())?;
        // Grouping by a table's key lets its other columns be selected; the copies have no such key.
        block.group_by_dependents(facts);
        let gone = block.remove(at)?;
        block.filters.extend(gone.on);
        let stand_in = |used: &ColumnRef| {
            let copy = self.columns.iter().find(|it| it.0.name == used.name).map(|it| &it.1);
            let pointer = || {
                Some(&self.key.columns[self.key.referenced_columns.iter().position(|it| *it == used.name)?])
            };
            Some(ColumnRef::new(&child, copy.or_else(pointer).filter(|_| used.alias == gone.alias)?).expr())
        };
        block.outputs_mut().for_each(|output| substitute(output, stand_in));
        substitute(&mut block.filters, stand_in);
        for source in &mut block.from {
            substitute(&mut source.on, stand_in);
            substitute(&mut source.factor, stand_in);
        }
        for pointer in self.key.columns.iter().map(|name| ColumnRef::new(&child, name)) {
            if gone.join != Join::Left && !facts.not_null(&pointer.expr(), &block.conditions()) {
                block.filters.push(parse_expr(&format!("{pointer} IS NOT NULL"))?);
            }
        }
        parse_query(&block.to_string())
    }
}

/// A join that spells out a foreign key.
struct Followed<'a> {
    /// Without the join's equalities.
    block: Block,
    /// The place of the looked-up table in the block.
    at: usize,
    /// The relation that holds the key.
    child: String,
    fact: &'a Table,
    key: &'a ForeignKey,
    /// The looked-up columns that the block uses, and that the key's own cannot stand for.
    copied: Vec<String>,
}

fn followed<'a>(block: &Block, facts: &Facts<'a>) -> Vec<Followed<'a>> {
    let follow = |at: usize, child: &String, fact: &'a Table, key: &'a ForeignKey| {
        let (alias, is_left) = (&block.from[at].alias, block.from[at].join == Join::Left);
        let dimension = facts.table(alias).filter(|table| table.name == key.references)?;
        let (mut block, mut same) = (block.clone(), Vec::new());
        for (own, theirs) in key.columns.iter().zip(&key.referenced_columns) {
            let (pointer, target) = (ColumnRef::new(child, own), ColumnRef::new(alias, theirs));
            let joins = |condition: &Expr| {
                equated(condition, alias)
                    .is_some_and(|it| it.0 == target && column(it.1).as_ref() == Some(&pointer))
            };
            block.take_conditions_of(at, joins).first()?;
            facts.compares_alike(&target.expr(), &pointer.expr()).then_some(())?;
            // A left join on a key that is partly NULL blanks the rest of it too.
            let is_same = fact.column(own)?.type_name == dimension.column(theirs)?.type_name
                && facts.is_exact(&target.expr())
                && (!is_left || key.columns.len() == 1);
            same.extend(is_same.then_some(theirs));
        }
        (!is_left || block.from[at].on.is_empty()).then_some(())?;
        let copied =
            block.used(alias).into_iter().map(|it| it.name).filter(|name| !same.contains(&name)).collect();
        Some(Followed { block, at, child: child.clone(), fact, key, copied })
    };
    let mut found = Vec::new();
    for (child, fact) in block.from.iter().filter_map(|it| Some((&it.alias, facts.table(&it.alias)?))) {
        for key in &fact.foreign_keys {
            found.extend((0..block.from.len()).filter_map(|at| follow(at, child, fact, key)));
        }
    }
    found
}

pub(super) fn draft(evidence: &Evidence) -> Option<Draft> {
    let (steps, sql, catalog) = (Steps::new(&evidence.plan), &evidence.statement.sql, &evidence.catalog);
    let is_costly = steps.all().any(|at| steps.is_join(at) && steps.share(at) > 0.3);
    let bound = read(sql, catalog).filter(|_| is_costly && !evidence.statement.kind.is_write())?;
    let mut joins = Vec::new();
    any_query(&bound.statement, |query| {
        joins.extend(Block::of(query, &bound.facts).iter().flat_map(|block| followed(block, &bound.facts)));
        false
    });
    // The largest looked-up table costs the most to join.
    joins.sort_by_key(|join| std::cmp::Reverse(catalog.table(&join.key.references).map(|table| table.bytes)));
    joins.iter().filter(|join| (1..=MAX_COPIES).contains(&join.copied.len())).find_map(|join| {
        let copies =
            Copies::new(catalog, &[&evidence.statement.sql], join.fact, join.key, &join.copied).ok()?;
        let widths = copies.columns.iter().map(|it| it.0.statistics.as_ref().map_or(16, |known| known.width));
        let mut draft = copies.draft().ok().filter(|_| widths.sum::<u32>() <= MAX_COPIED_BYTES)?;
        (draft.query, draft.promise) = (Some(copies.rewrite(sql)?), 0.25);
        Some(draft)
    })
}
