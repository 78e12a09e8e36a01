//! Binding for callers that only ask what a statement touches. What is not understood is passed over and left as
//! it was written, so the tree is for reading and never for printing.

use afs_core::{Catalog, Engine, Result, Table, TableName};
use sqlparser::ast::{
    Expr, Ident, ObjectName, OnConflictAction, OnInsert, OrderByExpr, Select, SelectItem, Statement,
    TableFactor, TableObject, VisitorMut,
};

use super::facts::{Facts, Field, Relation};
use super::simplify::simplify;
use super::syntax::{GO_ON, alias_of, alias_slot, column, fold, quoted};
use super::{Binder, Offered, Scope, output_name};
use crate::walk;

/// Finds the table or view that a statement means by a name. The schema is empty where none is written.
pub type Find<'a> = &'a dyn Fn(&TableName) -> Option<&'a Table>;

/// A script with as many of its names resolved as could be.
///
/// An `INSERT` names its target by that relation's unique name, and a path into a document follows its column, as in
/// `"t"."doc".key`.
pub struct Loose<'a> {
    /// Those that read or write rows. A cursor stands as its query.
    pub statements: Vec<Statement>,
    pub facts: Facts<'a>,
    /// The columns that reach the client.
    pub returned: Vec<Field<'a>>,
    /// The relations that were not found, and the views that could not be read.
    pub unknown: Vec<TableName>,
}

/// Reads a script in the dialect of `catalog`, whose own tables are not used. Names are as [`swap_case`] gives them.
pub fn bind_leniently<'a>(sql: &str, catalog: &'a Catalog, find: Find<'a>) -> Result<Loose<'a>> {
    let mut binder = Binder { lenient: Some(find), ..Binder::new(catalog) };
    let (mut statements, mut returned, mut cursors) = (parse(sql, catalog.engine)?, Vec::new(), Vec::new());
    statements.retain_mut(|statement| {
        use Statement::*;
        if let Declare { stmts, .. } = statement {
            cursors.extend(stmts.drain(..).filter_map(|it| it.for_query).map(Query));
        }
        matches!(statement, Query(_) | Insert(_) | Update(_) | Delete(_) | Merge(_))
    });
    statements.append(&mut cursors);
    for statement in &mut statements {
        returned.extend(binder.statement(statement).into_iter().flatten());
    }
    Ok(Loose { statements, facts: binder.facts, returned, unknown: binder.unknown })
}

/// Turns a name as the engine stores it into the one that the binder knows, and back. The binder folds to lower case
/// and Oracle to upper, so there the two cases change places.
pub fn swap_case(name: &str, engine: Engine) -> String {
    let swap = |c: char| if c.is_ascii_uppercase() { c.to_ascii_lowercase() } else { c.to_ascii_uppercase() };
    if engine == Engine::Oracle { name.chars().map(swap).collect() } else { name.to_owned() }
}

pub(super) fn parse(sql: &str, engine: Engine) -> Result<Vec<Statement>> {
    struct SwapCase;
    impl VisitorMut for SwapCase {
        type Break = ();
        fn pre_visit_ident(&mut self, ident: &mut Ident) -> std::ops::ControlFlow<()> {
            if ident.quote_style.is_some() {
                ident.value = swap_case(&ident.value, Engine::Oracle);
            } else if !ident.value.is_ascii() {
                *ident = quoted(&swap_case(&ident.value.to_uppercase(), Engine::Oracle));
            }
            GO_ON
        }
    }
    let mut statements = crate::parse(sql, engine).or_else(|error| {
        simplify(sql, engine).and_then(|sql| crate::parse(&sql, engine).ok()).ok_or(error)
    })?;
    if engine == Engine::Oracle && (sql.contains('"') || !sql.is_ascii()) {
        let _ = walk::edit(&mut statements, &mut SwapCase);
    }
    Ok(statements)
}

impl<'a> Binder<'a> {
    pub(super) fn is_lenient(&self) -> bool {
        self.lenient.is_some()
    }

    /// A failure, unless the binder is lenient and so goes on without this part.
    pub(super) fn or_pass<T: Default>(&self, outcome: Option<T>) -> Option<T> {
        outcome.or_else(|| self.is_lenient().then(T::default))
    }

    /// The table or view of this name. One that is not found has no columns.
    pub(super) fn found(&mut self, find: Find<'a>, name: TableName) -> Relation<'a> {
        let relation = find(&name).and_then(|table| match table.definition {
            Some(_) => self.view(table),
            None => Some(Relation::untyped(table)),
        });
        self.unknown.extend((relation.is_none() && name.name != "dual").then_some(name));
        relation.unwrap_or_default()
    }

    /// A term of `GROUP BY` or `ORDER BY` that stands for an output is left as it is, which saves reading that twice.
    pub(super) fn select_leniently(
        &mut self,
        select: &mut Select,
        order: &mut [OrderByExpr],
    ) -> Option<Vec<Field<'a>>> {
        let scope = self.bind_from(&mut select.from, Scope::default())?;
        self.within(scope, |binder| {
            let mut fields = Vec::new();
            for item in &mut select.projection {
                binder.output(item, &mut fields);
            }
            binder.expressions(&mut select.selection)?;
            binder.expressions(&mut select.distinct)?;
            binder.expressions(&mut select.group_by)?;
            binder.expressions(&mut select.having)?;
            binder.expressions(&mut select.named_window)?;
            order.iter_mut().try_for_each(|term| binder.expressions(term))?;
            Some(fields)
        })
    }

    /// Adds the columns that one item of a select list gives.
    fn output(&mut self, item: &mut SelectItem, fields: &mut Vec<Field<'a>>) -> Option<()> {
        let (expr, name) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(fold(alias))),
            star => {
                for taken in self.star(star)?.chunk_by(|a, b| a.alias == b.alias) {
                    let relation = self.facts.relations.get_mut(&*taken[0].alias)?;
                    let field = |it: &Offered<'_>| relation.fields.iter().find(|field| field.name == it.name);
                    fields.extend(taken.iter().filter_map(field).cloned());
                    relation.starred = true;
                }
                return Some(());
            }
        };
        self.expressions(expr);
        let origin = column(expr).and_then(|column| self.facts.field(&column)?.origin);
        let name = name.unwrap_or_else(|| output_name(expr)).into();
        fields.push(Field { name, origin, ..Field::default() });
        Some(())
    }

    /// The writes that no rule rewrites, and so only a lenient binder takes.
    pub(super) fn other_write(&mut self, statement: &mut Statement) -> Option<()> {
        match statement {
            Statement::Insert(insert) => {
                insert.source.iter_mut().for_each(|source| _ = self.query(source));
                insert.returning = None;
                let TableObject::TableName(name) = &mut insert.table else { return None };
                let given = insert.table_alias.as_ref().map(|it| &it.alias);
                let written = fold(given.or(name.0.last()?.as_ident())?);
                let (relation, schema) = self.named(name)?;
                let scope = self.enter(relation, written, schema)?;
                *name = ObjectName::from(vec![quoted(&scope.entries[0].alias)]);
                let Some(OnInsert::OnConflict(conflict)) = &mut insert.on else { return None };
                let OnConflictAction::DoUpdate(update) = &mut conflict.action else { return None };
                self.within(scope, |binder| binder.expressions(&mut update.assignments))
            }
            Statement::Merge(merge) => {
                let target = self.factor(&mut merge.table, &Scope::default())?;
                let scope = target.and(&self.factor(&mut merge.source, &Scope::default())?);
                self.within(scope, |binder| {
                    binder.expressions(&mut merge.on)?;
                    binder.expressions(&mut merge.clauses)
                })
            }
            _ => None,
        }
    }

    /// A part of a `FROM` that gives no columns that are known.
    pub(super) fn other_factor(
        &mut self,
        factor: &mut TableFactor,
        lateral: &Scope<'a>,
    ) -> Option<Scope<'a>> {
        match factor {
            TableFactor::Pivot { table, .. } | TableFactor::Unpivot { table, .. } => {
                self.factor(table, lateral)
            }
            TableFactor::NestedJoin { table_with_joins, .. } => self.joins(table_with_joins, lateral),
            _ => {
                self.within(lateral.clone(), |binder| binder.expressions(factor))?;
                let written = alias_of(factor).map(|alias| fold(&alias.name)).unwrap_or_default();
                alias_slot(factor).into_iter().for_each(|alias| *alias = None);
                self.enter(Relation::default(), written, None)
            }
        }
    }

    /// Binds the column that a dotted name starts with. The table's name comes first, or after its schema's.
    pub(super) fn path(&mut self, expr: &mut Expr) -> Option<()> {
        let Expr::CompoundIdentifier(idents) = expr else { return None };
        (0..idents.len().saturating_sub(1).min(2)).find_map(|at| {
            let (alias, name) = (self.relation(&idents[at..=at])?, fold(&idents[at + 1]));
            self.facts.relations.get(&alias)?.fields.iter().find(|field| field.name == name)?;
            idents.splice(..at + 2, [quoted(&alias), quoted(&name)]);
            Some(())
        })
    }
}
