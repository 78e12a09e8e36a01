//! Generated columns for some fields of a document, for every statement that takes them.

use afs_core::{Catalog, Column, Draft, Table, TableKind, TypeCategory, quote_ident, quote_literal};
use afs_sql::binder::syntax::{ColumnRef, GO_ON, any_query, column, parse_expr, peel, string};
use afs_sql::{derived_name, walk};
use sqlparser::ast::{BinaryOperator, Expr, GroupByExpr, Query, Value};

use super::stored_column::Stored;
use super::{print_widened, read, unambiguous};

/// Fields of one column, each as its path and the column that holds its text.
pub struct Promotion<'a> {
    catalog: &'a Catalog,
    document: &'a Column,
    fields: Vec<(&'a [String], Stored<'a>)>,
}

impl<'a> Promotion<'a> {
    /// `statements` are all that name the table. The error says why these fields cannot have columns.
    pub fn new(
        catalog: &'a Catalog,
        statements: &[&str],
        table: &'a Table,
        document: &'a Column,
        paths: impl IntoIterator<Item = &'a [String]>,
    ) -> Result<Self, String> {
        if !matches!(document.category, TypeCategory::Json | TypeCategory::Jsonb) {
            return Err(format!("{} is text, and a value that is not JSON would be refused", document.name));
        } else if document.generated.is_some()
            || !matches!(table.kind, TableKind::Table | TableKind::Partitioned)
        {
            return Err(format!("no column can be generated from {}", document.name));
        }
        let mut fields: Vec<(&[String], Stored)> = Vec::new();
        for path in paths {
            let keys: Vec<_> = path.iter().map(|key| quote_literal(key)).collect();
            let Some((last, above)) = keys.split_last() else { continue };
            let source = [&[quote_ident(&document.name)], above].concat().join(" -> ");
            let suffix = path.join("_").to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_");
            let mut name = unambiguous(catalog, statements, table, derived_name(&[&document.name, &suffix]))?;
            if fields.iter().any(|(_, other)| other.name == name) {
                name = derived_name(&[&name, &(fields.len() + 1).to_string()]);
            }
            let parsed = (document.category == TypeCategory::Json).then(|| document.name.clone());
            fields.push((
                path,
                Stored { table, sql: format!("{source} ->> {last}"), type_name: "text", name, parsed },
            ));
        }
        match fields.is_empty() {
            true => {
                Err(format!("no field of {} is known: list them in that column's `fields`", document.name))
            }
            false => Ok(Self { catalog, document, fields }),
        }
    }

    /// What adds the columns.
    pub fn draft(&self) -> Draft {
        super::stored_column::adding(self.fields.iter().map(|(_, stored)| stored))
    }

    /// A query that reads the columns in place of the fields. Where a key is a parameter, a `CASE` picks the column,
    /// which the planner settles once it has the value.
    pub fn rewrite(&self, sql: &str) -> Option<String> {
        let (mut bound, mut is_changed) = (read(sql, self.catalog)?, false);
        // A field of a document that is grouped by may be shown, and a column that is not grouped by may not.
        let is_grouped_whole = |query: &Query| match query.body.as_select().map(|select| &select.group_by) {
            Some(GroupByExpr::Expressions(keys, _)) => keys.iter().any(|key| self.may_be_document(key)),
            _ => false,
        };
        if any_query(&bound.statement, is_grouped_whole) {
            return None;
        }
        let _ = walk::edit_expressions(&mut bound.statement, |expr| {
            let Some((source, keys)) = taken(expr) else { return GO_ON };
            let is_own = |stored: &Stored| bound.facts.table(&source.alias) == Some(stored.table);
            let own =
                self.fields.iter().filter(|(_, stored)| source.name == self.document.name && is_own(stored));
            let new = match &keys[..] {
                [Err(parameter)] => {
                    let arm = |(path, stored): &(&[String], Stored)| {
                        format!(" WHEN {} THEN {}", quote_literal(&path[0]), stored.read(&source.alias, expr))
                    };
                    let arms: String = own.filter(|(path, _)| path.len() == 1).map(arm).collect();
                    (!arms.is_empty()).then(|| format!("CASE {parameter}{arms} ELSE {expr} END"))
                }
                _ => own
                    .clone()
                    .find(|(path, _)| path.iter().map(Ok).eq(keys.iter().map(Result::as_ref)))
                    .map(|(_, stored)| stored.read(&source.alias, expr)),
            };
            if let Some(new) = new.as_deref().and_then(parse_expr) {
                (*expr, is_changed) = (new, true);
            }
            GO_ON
        });
        print_widened(
            Some(bound).filter(|_| is_changed)?,
            self.fields.iter().map(|it| (it.1.table, &it.1.name)),
        )
    }

    fn may_be_document(&self, key: &Expr) -> bool {
        match peel(key) {
            Expr::BinaryOp { left, op: BinaryOperator::Arrow, .. } => self.may_be_document(left),
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                sets.iter().flatten().any(|key| self.may_be_document(key))
            }
            Expr::Tuple(keys) => keys.iter().any(|key| self.may_be_document(key)),
            other => column(other).is_some_and(|it| it.name == self.document.name),
        }
    }
}

/// For an expression that gives a field's text, the column and each key, or the parameter that stands for it.
fn taken(expr: &Expr) -> Option<(ColumnRef, Vec<Result<String, String>>)> {
    let key = |key: &Expr| match peel(key) {
        Expr::Value(literal) if matches!(literal.value, Value::Placeholder(_)) => {
            Some(Err(literal.to_string()))
        }
        other => string(other).map(|key| Ok(key.to_owned())),
    };
    let Expr::BinaryOp { left, op, right } = expr else { return None };
    let mut keys = match op {
        BinaryOperator::LongArrow => vec![key(right)?],
        // A step that is a number would also pick from an array.
        BinaryOperator::HashLongArrow => {
            let path = string(right)?.strip_prefix('{')?.strip_suffix('}')?.split(',');
            path.map(|key| key.starts_with(char::is_alphabetic).then(|| Ok(key.to_owned())))
                .collect::<Option<_>>()?
        }
        _ => return None,
    };
    let mut document = peel(left);
    while let Expr::BinaryOp { left, op: BinaryOperator::Arrow, right } = document {
        keys.insert(0, key(right)?);
        document = peel(left);
    }
    Some((column(document)?, keys))
}
