//! What a statement reads, joins and writes, once the binder has resolved its names.

use std::ops::ControlFlow;

use afs_core::TableName;
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{GO_ON, alias_of, fold};
use afs_sql::binder::{bind_leniently, join_conditions, own_aliases, swap_case};
use afs_sql::tree::{function_name, peel, uncast};
use afs_sql::walk;
use sqlparser::ast::{
    Assignment, AssignmentTarget, BinaryOperator, Expr, FromTable, GroupByExpr, MergeAction, MergeUpdateKind,
    OnConflictAction, OnInsert, Select, Statement, TableFactor, TableObject, TableWithJoins,
    UpdateTableFromKind, Value, VisitorMut,
};

use super::{ColumnWrite, TableUse, documents};
use crate::schema::{ColumnId, Tables};

/// Functions that sum rows up. Those that only nest them, such as `json_agg`, fetch an object instead.
pub(crate) const AGGREGATES: &str = "count sum avg min max median stddev stddev_pop stddev_samp variance var_pop \
    var_samp corr listagg string_agg bool_and bool_or every percentile_cont percentile_disc approx_count_distinct";

/// A column of one mention of a table: a position in [`Reading::occurrences`], and the column.
pub(super) type Place = (usize, ColumnId);

/// What the text of a statement says.
#[derive(Default)]
pub(super) struct Reading {
    /// One entry for each mention of a known table.
    pub(super) occurrences: Vec<TableUse>,
    /// Columns of two mentions that must be equal.
    pub(super) equalities: Vec<(Place, Place)>,
    pub(super) unknown: Vec<String>,
    pub(super) ctes: Vec<String>,
    pub(super) join_count: u64,
    pub(super) outputs: usize,
    pub(super) has_views: bool,
    pub(super) aggregates: bool,
    pub(super) writes: bool,
}

impl Reading {
    /// Adds a table that the input lists for the statement, such as one behind a view.
    pub(super) fn add_listed_table(&mut self, name: &str, tables: &Tables<'_>) {
        let mut mentioned = self.occurrences.iter().map(|used| &tables.list[used.table].input.name);
        let mut own = self.ctes.iter().map(String::as_str).chain(["dual"]);
        if own.any(|own| own.eq_ignore_ascii_case(name)) || mentioned.any(|known| known == name) {
            return;
        }
        match tables.named(name) {
            Some(table) if self.occurrences.iter().any(|used| used.table == table) => {}
            Some(table) => self.occurrences.push(TableUse { table, ..TableUse::default() }),
            None if tables.relation(&TableName::new("", name.to_ascii_lowercase())).is_some() => {}
            None => self.unknown.push(name.to_owned()),
        }
    }
}

struct Reader<'a> {
    tables: &'a Tables<'a>,
    facts: Facts<'a>,
    reading: Reading,
    /// The binder's name for each of the occurrences.
    aliases: Vec<String>,
}

/// The error is the reason to skip the statement.
pub(super) fn read(sql: &str, tables: &Tables<'_>) -> Result<Reading, String> {
    let find = |name: &TableName| tables.relation(name).map(|table| &**table);
    let mut bound =
        bind_leniently(sql, &tables.catalog, &find).map_err(|error| error.message().to_owned())?;
    if bound.statements.is_empty() {
        return Err("it is not a SELECT, INSERT, UPDATE, DELETE or MERGE".to_owned());
    }
    let mut reader = Reader { tables, facts: bound.facts, reading: Reading::default(), aliases: Vec::new() };
    let _ = walk::edit(&mut bound.statements, &mut reader);
    let mut reading = reader.reading;
    for (table, column) in bound.returned.iter().filter_map(|field| field.origin) {
        let id = tables.id_of(table);
        if let Some(used) = reading.occurrences.iter_mut().find(|used| Some(used.table) == id) {
            used.returned.extend(table.columns.iter().position(|it| std::ptr::eq(it, column)));
        }
    }
    let written =
        |it: &TableName| [&it.schema, ".", &it.name][2 * usize::from(it.schema.is_empty())..].concat();
    reading.unknown = bound.unknown.iter().map(|name| swap_case(&written(name), tables.engine)).collect();
    reading.outputs = bound.returned.len();
    reading.ctes = reader.facts.cte_names.into_iter().collect();
    Ok(reading)
}

impl Reader<'_> {
    /// The occurrence that a relation is, if it is a known table.
    fn occurrence(&mut self, alias: &str) -> Option<usize> {
        self.aliases.iter().position(|known| known == alias).or_else(|| {
            let table = self.tables.id_of(self.facts.table(alias)?)?;
            self.reading.occurrences.push(TableUse { table, ..TableUse::default() });
            self.aliases.push(alias.to_owned());
            Some(self.aliases.len() - 1)
        })
    }

    fn column(&self, occurrence: usize, name: &str) -> Option<ColumnId> {
        let table = &self.tables.catalog.tables[self.reading.occurrences[occurrence].table];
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
            list(&mut self.reading.occurrences[occurrence]).push(column);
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
            return self.reading.occurrences[occurrence].field_tests += 1;
        }
        match peel(condition) {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                [left, right].into_iter().for_each(|term| self.condition(term));
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                match (self.place(left), self.place(right)) {
                    (Some(a), Some(b)) if a.0 != b.0 => self.reading.equalities.push((a, b)),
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
        self.reading.join_count +=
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
                    self.reading.occurrences[target].updated.push(ColumnWrite { column, edits });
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
                self.reading.occurrences[target].inserts = true;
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
                self.reading.occurrences[target].deletes = true;
            }
            Statement::Merge(merge) => {
                self.reading.join_count += 1;
                self.condition(&merge.on);
                let target = self.target(&merge.table)?;
                for clause in &merge.clauses {
                    match &clause.action {
                        MergeAction::Insert(_) => self.reading.occurrences[target].inserts = true,
                        MergeAction::Delete { .. } => self.reading.occurrences[target].deletes = true,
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
        self.reading.writes |= !matches!(statement, Statement::Query(_));
        self.write(statement);
        GO_ON
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        self.reading.aggregates |=
            !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        self.level(&mut select.from, &mut [], select.selection.as_ref());
        GO_ON
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        self.target(factor);
        let relation = alias_of(factor).and_then(|alias| self.facts.relations.get_mut(&alias.name.value));
        if let Some(mut view) = relation.and_then(|relation| relation.view.take()) {
            self.reading.has_views = true;
            return walk::edit(&mut view, self);
        }
        match factor {
            TableFactor::Pivot { .. } => self.reading.aggregates = true,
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
            self.reading.aggregates |= function.over.is_some() || AGGREGATES.split(' ').any(|it| it == name);
        }
        if let Some((document, field)) = documents::field(expr)
            && let Some((occurrence, column)) = self.place(document)
        {
            let used = &mut self.reading.occurrences[occurrence];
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
