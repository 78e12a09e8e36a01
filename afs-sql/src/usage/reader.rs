//! One walk over a statement whose names the binder has resolved.

use std::ops::ControlFlow;

use crate::binder::facts::Facts;
use crate::binder::syntax::{GO_ON, alias_of, fold};
use crate::binder::{bind_leniently, join_conditions, own_aliases, swap_case};
use crate::tree::{function_name, peel, uncast};
use crate::walk;
use afs_core::{Catalog, Error, Result, Table, TableName};
use sqlparser::ast::{
    Assignment, AssignmentTarget, BinaryOperator, Expr, FromTable, GroupByExpr, MergeAction, MergeUpdateKind,
    OnConflictAction, OnInsert, Select, Statement, TableFactor, TableObject, TableWithJoins,
    UpdateTableFromKind, Value, VisitorMut,
};

use super::{AGGREGATES, ColumnId, ColumnWrite, Place, TableUse, Usage, documents};

struct Reader<'a> {
    place_of: &'a dyn Fn(&Table) -> Option<usize>,
    facts: Facts<'a>,
    usage: Usage,
    /// The binder's name for each of the occurrences.
    aliases: Vec<String>,
}

/// `find` gives the place in the catalog of the table or view that a name means. The catalog's tables have their names as
/// stored, and their columns as [`swap_case`] gives them.
pub fn read(sql: &str, catalog: &Catalog, find: &dyn Fn(&TableName) -> Option<usize>) -> Result<Usage> {
    let stored = |it: &TableName| {
        TableName::new(swap_case(&it.schema, catalog.engine), swap_case(&it.name, catalog.engine))
    };
    let relation = |name: &TableName| Some(&*catalog.tables[find(&stored(name))?]);
    let place_of = &|table: &Table| find(&table.name);
    let mut bound = bind_leniently(sql, catalog, &relation)?;
    if bound.statements.is_empty() {
        return Err(Error::input("it is not a SELECT, INSERT, UPDATE, DELETE or MERGE"));
    }
    let mut reader = Reader { place_of, facts: bound.facts, usage: Usage::default(), aliases: Vec::new() };
    let _ = walk::edit(&mut bound.statements, &mut reader);
    let mut usage = reader.usage;
    for (table, column) in bound.returned.iter().filter_map(|field| field.origin) {
        let is_own = |used: &&mut TableUse| std::ptr::eq(&*catalog.tables[used.table], table);
        if let Some(used) = usage.occurrences.iter_mut().find(is_own) {
            used.returned.extend(table.columns.iter().position(|it| std::ptr::eq(it, column)));
        }
    }
    let written =
        |it: &TableName| [&it.schema, ".", &it.name][2 * usize::from(it.schema.is_empty())..].concat();
    usage.unknown = bound.unknown.iter().map(|name| written(&stored(name))).collect();
    usage.outputs = bound.returned.len();
    usage.ctes = reader.facts.cte_names.into_iter().collect();
    Ok(usage)
}

impl Reader<'_> {
    /// The occurrence that a relation is, if it is a known table.
    fn occurrence(&mut self, alias: &str) -> Option<usize> {
        self.aliases.iter().position(|known| known == alias).or_else(|| {
            let relation = self.facts.relations.get(alias)?;
            let table = (self.place_of)(relation.table?)?;
            let read = (0..if relation.starred { relation.fields.len() } else { 0 }).collect();
            self.usage.occurrences.push(TableUse { table, read, ..TableUse::default() });
            self.aliases.push(alias.to_owned());
            Some(self.aliases.len() - 1)
        })
    }

    fn column(&self, occurrence: usize, name: &str) -> Option<ColumnId> {
        let table = &self.facts.catalog.tables[self.usage.occurrences[occurrence].table];
        table.columns.iter().position(|column| column.name == name)
    }

    /// The column that an expression is, or that a path starts from.
    fn place(&mut self, expr: &Expr) -> Option<Place> {
        match peel(expr) {
            Expr::OuterJoin(inner) => self.place(inner),
            Expr::CompoundIdentifier(parts) => {
                let occurrence = self.occurrence(&parts[0].value)?;
                Some((occurrence, self.column(occurrence, &parts.get(1)?.value)?))
            }
            _ => None,
        }
    }

    fn note(&mut self, expr: &Expr, list: fn(&mut TableUse) -> &mut Vec<ColumnId>) {
        if let Some((occurrence, column)) = self.place(expr) {
            list(&mut self.usage.occurrences[occurrence]).push(column);
        }
    }

    /// Notes the equalities that every row must meet.
    fn condition(&mut self, condition: &Expr) {
        let is_given = |expr: &Expr| matches!(uncast(expr), Expr::Value(_) | Expr::TypedString(_));
        if let Expr::BinaryOp { left: tested, .. }
        | Expr::In { expr: tested, .. }
        | Expr::Between { expr: tested, .. } = peel(condition)
            && let Some((occurrence, _)) = documents::field(peel(tested)).and_then(|it| self.place(it.0))
        {
            return self.usage.occurrences[occurrence].field_tests += 1;
        }
        match peel(condition) {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                [left, right].into_iter().for_each(|term| self.condition(term));
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                match (self.place(left), self.place(right)) {
                    (Some(a), Some(b)) if a.0 != b.0 => self.usage.equalities.push((a, b)),
                    _ if is_given(right) => self.note(left, |used| &mut used.looked_up),
                    _ if is_given(left) => self.note(right, |used| &mut used.looked_up),
                    _ => {}
                }
            }
            Expr::In { expr, negated: false, .. }
            | Expr::AnyOp { left: expr, compare_op: BinaryOperator::Eq, .. } => {
                self.note(expr, |used| &mut used.looked_up);
            }
            _ => {}
        }
    }

    /// Notes the relations and conditions of one query level.
    fn level(&mut self, from: &mut [TableWithJoins], others: &mut [TableWithJoins], filter: Option<&Expr>) {
        self.usage.join_count +=
            (own_aliases(from).len() + own_aliases(others).len()).saturating_sub(1) as u64;
        let on = join_conditions(from).chain(join_conditions(others)).map(|condition| &*condition);
        on.chain(filter).for_each(|condition| self.condition(condition));
    }

    fn target(&mut self, factor: &TableFactor) -> Option<usize> {
        self.occurrence(&alias_of(factor)?.name.value)
    }

    fn assign(&mut self, target: usize, assignments: &[Assignment]) {
        for assignment in assignments {
            let names = match &assignment.target {
                AssignmentTarget::ColumnName(name) => std::slice::from_ref(name),
                AssignmentTarget::Tuple(names) => names,
            };
            let (source, edits) = documents::edited(&assignment.value);
            let source = self.place(source);
            for name in names {
                let mut parts = name.0.iter().rev().filter_map(|part| part.as_ident());
                if let Some(column) = parts.find_map(|part| self.column(target, &fold(part))) {
                    let edits = if source == Some((target, column)) { edits } else { 0 };
                    self.usage.occurrences[target].updated.push(ColumnWrite { column, edits });
                }
            }
        }
    }

    /// Nothing where the table that it writes is not known.
    fn write(&mut self, statement: &mut Statement) -> Option<()> {
        match statement {
            Statement::Insert(insert) => {
                let TableObject::TableName(name) = &insert.table else { return None };
                let target = self.occurrence(&name.0.first()?.as_ident()?.value)?;
                self.usage.occurrences[target].inserts = true;
                let Some(OnInsert::OnConflict(conflict)) = &insert.on else { return None };
                let OnConflictAction::DoUpdate(update) = &conflict.action else { return None };
                self.assign(target, &update.assignments);
            }
            Statement::Update(update) => {
                let others = update.from.as_mut().map_or(&mut [][..], |from| match from {
                    UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from) => from,
                });
                self.level(std::slice::from_mut(&mut update.table), others, update.selection.as_ref());
                let target = self.target(&update.table.relation)?;
                self.assign(target, &update.assignments);
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &mut delete.from;
                self.level(from, delete.using.as_deref_mut().unwrap_or_default(), delete.selection.as_ref());
                let target = self.target(&from.first()?.relation)?;
                self.usage.occurrences[target].deletes = true;
            }
            Statement::Merge(merge) => {
                self.usage.join_count += 1;
                self.condition(&merge.on);
                let target = self.target(&merge.table)?;
                for clause in &merge.clauses {
                    match &clause.action {
                        MergeAction::Insert(_) => self.usage.occurrences[target].inserts = true,
                        MergeAction::Delete { .. } => self.usage.occurrences[target].deletes = true,
                        MergeAction::Update(update) if let MergeUpdateKind::Set(set) = &update.kind => {
                            self.assign(target, set);
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        Some(())
    }
}

impl VisitorMut for Reader<'_> {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<()> {
        self.usage.writes |= !matches!(statement, Statement::Query(_));
        self.write(statement);
        GO_ON
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        self.usage.aggregates |=
            !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        self.level(&mut select.from, &mut [], select.selection.as_ref());
        GO_ON
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        self.target(factor);
        let relation = alias_of(factor).and_then(|alias| self.facts.relations.get_mut(&alias.name.value));
        if let Some(mut view) = relation.and_then(|relation| relation.view.take()) {
            self.usage.has_views = true;
            return walk::edit(&mut view, self);
        }
        match factor {
            TableFactor::Pivot { .. } => self.usage.aggregates = true,
            TableFactor::JsonTable { json_expr, .. } => self.note(json_expr, |used| &mut used.as_json),
            TableFactor::NestedJoin { table_with_joins: joins, .. } => {
                join_conditions(std::slice::from_mut(joins)).for_each(|on| self.condition(on));
            }
            _ => {}
        }
        GO_ON
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Function(function) = &*expr {
            let name = function_name(function);
            self.usage.aggregates |= function.over.is_some() || AGGREGATES.split(' ').any(|it| it == name);
        }
        if let Some((document, field)) = documents::field(expr)
            && let Some((occurrence, column)) = self.place(document)
        {
            let used = &mut self.usage.occurrences[occurrence];
            used.read.push(column);
            used.as_json.push(column);
            used.fields.push((column, field));
            // The parts of its path are no fields of their own.
            *expr = Expr::value(Value::Null);
        } else if let Some(document) = documents::as_json(expr) {
            self.note(uncast(document), |used| &mut used.as_json);
        } else if matches!(expr, Expr::CompoundIdentifier(_)) {
            self.note(expr, |used| &mut used.read);
        }
        GO_ON
    }
}
