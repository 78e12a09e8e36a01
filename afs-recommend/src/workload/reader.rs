//! Walks a statement's clauses and resolves its names against the schema.

use std::borrow::Cow;
use std::collections::HashSet;

use sqlparser::ast::{
    Assignment, AssignmentTarget, Expr, FromTable, GroupByExpr, Ident, JoinConstraint, JoinOperator,
    MergeAction, MergeUpdateKind, ObjectName, OnConflictAction, OnInsert, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, Statement, TableFactor, TableObject, TableWithJoins,
    UpdateTableFromKind,
};

use super::{ColumnWrite, TableUse};
use crate::schema::{ColumnId, Tables, fold};

/// Views past these limits count as unknown tables: each level can double the text, or be a cycle.
const MOST_NESTED_VIEWS: usize = 4;
const MOST_VIEWS: usize = 32;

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
    /// The names of its CTEs and views.
    subqueries: Vec<String>,
    pub(super) join_count: u64,
    pub(super) aggregates: bool,
    pub(super) writes: bool,
}

impl Reading {
    /// Adds a table that the input lists for the statement, such as one behind a view.
    pub(super) fn add_listed_table(&mut self, name: &str, tables: &Tables<'_>) {
        if is_dual(name) || self.subqueries.iter().any(|own| own.eq_ignore_ascii_case(name)) {
            return;
        }
        let mut mentioned = self.occurrences.iter().map(|used| &tables.list[used.table].input.name);
        if mentioned.any(|known| known == name) {
            return;
        }
        match tables.named(name) {
            Some(table) if self.occurrences.iter().any(|used| used.table == table) => {}
            Some(table) => self.occurrences.push(TableUse { table, ..TableUse::default() }),
            None => self.unknown.push(name.to_owned()),
        }
    }
}

fn is_dual(name: &str) -> bool {
    name.eq_ignore_ascii_case("dual")
}

/// One item of a `FROM` clause.
struct Source {
    name: String,
    /// Absent for a subquery, a CTE, a function or an unknown table.
    occurrence: Option<usize>,
}

pub(super) struct Reader<'a> {
    pub(super) tables: &'a Tables<'a>,
    pub(super) reading: Reading,
    /// The sources of the enclosing queries, innermost last.
    scopes: Vec<Vec<Source>>,
    visible_ctes: Vec<HashSet<String>>,
    open_views: usize,
    views_read: usize,
}

/// The error is the reason to skip the statement.
pub(super) fn read(statements: &[Statement], tables: &Tables<'_>) -> Result<Reading, String> {
    let mut reader = Reader {
        tables,
        reading: Reading::default(),
        scopes: Vec::new(),
        visible_ctes: Vec::new(),
        open_views: 0,
        views_read: 0,
    };
    let read = statements.iter().filter(|statement| reader.statement(statement)).count();
    if read == 0 {
        return Err("it is not a SELECT, INSERT, UPDATE, DELETE or MERGE".to_owned());
    }
    Ok(reader.reading)
}

impl Reader<'_> {
    pub(super) fn stored<'i>(&self, ident: &'i Ident) -> Cow<'i, str> {
        if ident.quote_style.is_some() {
            ident.value.as_str().into()
        } else {
            fold(self.tables.engine, &ident.value)
        }
    }

    /// False for a statement that neither reads nor writes rows.
    fn statement(&mut self, statement: &Statement) -> bool {
        self.scopes.push(Vec::new());
        let mut known = true;
        match statement {
            Statement::Query(query) => self.query(query, true),
            Statement::Declare { stmts, .. } => {
                stmts
                    .iter()
                    .filter_map(|cursor| cursor.for_query.as_ref())
                    .for_each(|query| self.query(query, true));
            }
            Statement::Insert(insert) => {
                if let Some(source) = &insert.source {
                    self.query(source, false);
                }
                if let TableObject::TableName(name) = &insert.table {
                    let target =
                        self.table(name, insert.table_alias.as_ref().map(|alias| &alias.alias), false);
                    self.write(target, |used| used.inserts = true);
                    if let Some(OnInsert::OnConflict(conflict)) = &insert.on
                        && let OnConflictAction::DoUpdate(update) = &conflict.action
                    {
                        self.assignments(target, &update.assignments);
                    }
                }
            }
            Statement::Update(update) => {
                let target = self.joined(&update.table, false);
                if let Some(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from)) =
                    &update.from
                {
                    self.all_joined(from, false);
                }
                self.assignments(target, &update.assignments);
                update.selection.iter().for_each(|condition| self.condition(condition));
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
                let target = from.first().and_then(|table| self.joined(table, false));
                self.write(target, |used| used.deletes = true);
                self.all_joined(delete.using.as_deref().unwrap_or_default(), false);
                delete.selection.iter().for_each(|condition| self.condition(condition));
            }
            Statement::Merge(merge) => {
                let target = self.factor(&merge.table, false);
                self.factor(&merge.source, false);
                self.condition(&merge.on);
                for clause in &merge.clauses {
                    match &clause.action {
                        MergeAction::Insert(_) => self.write(target, |used| used.inserts = true),
                        MergeAction::Delete { .. } => self.write(target, |used| used.deletes = true),
                        MergeAction::Update(update) => {
                            if let MergeUpdateKind::Set(assignments) = &update.kind {
                                self.assignments(target, assignments);
                            }
                        }
                        MergeAction::DoNothing { .. } => {}
                    }
                }
            }
            _ => known = false,
        }
        self.close_scope();
        known
    }

    fn write(&mut self, target: Option<usize>, mark: impl FnOnce(&mut TableUse)) {
        self.reading.writes = true;
        if let Some(target) = target {
            mark(&mut self.reading.occurrences[target]);
        }
    }

    fn assignments(&mut self, target: Option<usize>, assignments: &[Assignment]) {
        self.reading.writes = true;
        for assignment in assignments {
            self.scan(&assignment.value);
            let Some(target) = target else { continue };
            let names = match &assignment.target {
                AssignmentTarget::ColumnName(name) => std::slice::from_ref(name),
                AssignmentTarget::Tuple(names) => names,
            };
            for name in names {
                let parts = name.0.iter().rev().filter_map(|part| part.as_ident());
                if let Some(column) = parts.filter_map(|part| self.column_of(target, part)).next() {
                    let edits = self.edits(&assignment.value, (target, column));
                    self.reading.occurrences[target].updated.push(ColumnWrite { column, edits });
                }
            }
        }
    }

    /// `returned` says whether the query's columns reach the client.
    pub(super) fn query(&mut self, query: &Query, returned: bool) {
        self.visible_ctes.push(HashSet::new());
        if let Some(with) = &query.with {
            let passed_on = returned && matches!(&*query.body, SetExpr::Select(select) if has_star(select));
            for cte in &with.cte_tables {
                // Only a recursive CTE hides a table of its own name from its own body.
                if with.recursive {
                    self.declare_cte(&cte.alias.name);
                }
                self.query(&cte.query, passed_on);
                self.declare_cte(&cte.alias.name);
            }
        }
        // A long chain of unions nests to the left, so it is walked without recursion.
        let mut pending = vec![&*query.body];
        while let Some(body) = pending.pop() {
            match body {
                SetExpr::Select(select) => self.select(select, query, returned),
                SetExpr::Query(inner) => self.query(inner, returned),
                SetExpr::SetOperation { left, right, .. } => pending.extend([&**right, &**left]),
                SetExpr::Values(values) => self.scan(values),
                SetExpr::Insert(write)
                | SetExpr::Update(write)
                | SetExpr::Delete(write)
                | SetExpr::Merge(write) => {
                    self.statement(write);
                }
                SetExpr::Table(_) => {}
            }
        }
        self.visible_ctes.pop();
    }

    fn declare_cte(&mut self, name: &Ident) {
        let name = self.stored(name).into_owned();
        self.reading.subqueries.push(name.clone());
        if let Some(visible) = self.visible_ctes.last_mut() {
            visible.insert(name);
        }
    }

    fn select(&mut self, select: &Select, query: &Query, returned: bool) {
        self.scopes.push(Vec::new());
        self.all_joined(&select.from, returned && has_star(select));
        for item in &select.projection {
            match item {
                SelectItem::Wildcard(_) => self.star(None, returned),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    self.star(name.0.last().and_then(|part| part.as_ident()), returned);
                }
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    if let Some((occurrence, column)) = self.place(expr).filter(|_| returned) {
                        self.reading.occurrences[occurrence].returned.push(column);
                    }
                    self.scan(expr);
                }
                other => self.scan(other),
            }
        }
        select.selection.iter().for_each(|condition| self.condition(condition));
        self.reading.aggregates |=
            !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        self.scan(&select.group_by);
        self.scan(&select.having);
        if matches!(&*query.body, SetExpr::Select(_)) {
            self.scan(&query.order_by);
        }
        self.close_scope();
    }

    fn close_scope(&mut self) {
        let sources = self.scopes.pop().map_or(0, |sources| sources.len());
        self.reading.join_count += sources.saturating_sub(1) as u64;
    }

    /// A star that the client never sees, as in `EXISTS`, reads nothing.
    fn star(&mut self, qualifier: Option<&Ident>, returned: bool) {
        let qualifier = qualifier.map(|ident| self.stored(ident));
        let sources = self.scopes.last().into_iter().flatten().filter(|_| returned);
        let sources = sources.filter(|source| qualifier.as_ref().is_none_or(|name| *name == source.name));
        for occurrence in sources.filter_map(|source| source.occurrence) {
            let used = &mut self.reading.occurrences[occurrence];
            used.returned = (0..self.tables.list[used.table].columns.len()).collect();
            used.read.clone_from(&used.returned);
        }
    }

    fn all_joined(&mut self, from: &[TableWithJoins], returned: bool) {
        for tables in from {
            self.joined(tables, returned);
        }
    }

    /// Returns the first table's occurrence.
    fn joined(&mut self, tables: &TableWithJoins, returned: bool) -> Option<usize> {
        use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
        let first = self.factor(&tables.relation, returned);
        for join in &tables.joins {
            let right = self.factor(&join.relation, returned);
            let (Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
            | FullOuter(on)) = &join.join_operator
            else {
                continue;
            };
            match (on, right) {
                (JoinConstraint::On(condition), _) => self.condition(condition),
                (JoinConstraint::Using(names) | JoinConstraint::UsingAlias(names, _), Some(right)) => {
                    for name in names.iter().filter_map(|name| name.0.last()?.as_ident()) {
                        self.join_by_name(right, &self.stored(name));
                    }
                }
                (JoinConstraint::Natural, Some(right)) => {
                    for column in &self.tables.list[self.reading.occurrences[right].table].columns {
                        self.join_by_name(right, &column.name);
                    }
                }
                _ => {}
            }
        }
        first
    }

    fn join_by_name(&mut self, right: usize, name: &str) {
        let place = |occurrence: usize| {
            Some((occurrence, self.tables.list[self.reading.occurrences[occurrence].table].column(name)?))
        };
        let others = self.scopes.last().into_iter().flatten().filter_map(|source| source.occurrence);
        if let (Some(left), Some(right)) =
            (others.filter(|other| *other != right).find_map(place), place(right))
        {
            self.reading.equalities.push((left, right));
        }
    }

    fn factor(&mut self, factor: &TableFactor, returned: bool) -> Option<usize> {
        match factor {
            TableFactor::Table { name, alias, args: None, .. } => {
                return self.table(name, alias.as_ref().map(|alias| &alias.name), returned);
            }
            TableFactor::NestedJoin { table_with_joins, .. } => {
                return self.joined(table_with_joins, returned);
            }
            TableFactor::Pivot { table, .. } | TableFactor::Unpivot { table, .. } => {
                self.reading.aggregates |= matches!(factor, TableFactor::Pivot { .. });
                return self.factor(table, false);
            }
            TableFactor::Derived { subquery, alias, .. } => {
                self.query(subquery, returned);
                let name = alias.as_ref().map(|alias| self.stored(&alias.name).into_owned());
                self.add_source(name.unwrap_or_default(), None);
            }
            TableFactor::JsonTable { json_expr, .. } => {
                self.scan(json_expr);
                self.treat_as_json(json_expr);
            }
            function => self.scan(function),
        }
        None
    }

    fn table(&mut self, name: &ObjectName, alias: Option<&Ident>, returned: bool) -> Option<usize> {
        let mut parts = name.0.iter().rev().filter_map(|part| part.as_ident());
        let (table, schema) = (self.stored(parts.next()?), parts.next().map(|part| self.stored(part)));
        let is_cte = schema.is_none() && self.visible_ctes.iter().any(|ctes| ctes.contains(&*table));
        let found = if is_cte { None } else { self.tables.find(schema.as_deref(), &table) };
        if found.is_none() && !is_cte && !is_dual(&table) && !self.view(schema.as_deref(), &table, returned) {
            self.reading
                .unknown
                .push(schema.map_or_else(|| table.to_string(), |schema| format!("{schema}.{table}")));
        }
        let occurrence = found.map(|table| {
            self.reading.occurrences.push(TableUse { table, ..TableUse::default() });
            self.reading.occurrences.len() - 1
        });
        self.add_source(alias.map_or(table, |alias| self.stored(alias)).into_owned(), occurrence);
        occurrence
    }

    /// Reads a view's query in its place. False if there is no such view, or it cannot be read.
    fn view(&mut self, schema: Option<&str>, name: &str, returned: bool) -> bool {
        let within_limits = self.open_views < MOST_NESTED_VIEWS && self.views_read < MOST_VIEWS;
        let Some(definition) = self.tables.view(schema, name).filter(|_| within_limits) else { return false };
        self.views_read += 1;
        let parsed = super::syntax::parse(definition, self.tables.engine).unwrap_or_default();
        let [Statement::Query(query)] = &parsed[..] else { return false };
        self.reading.subqueries.push(name.to_owned());
        let outside = (std::mem::take(&mut self.scopes), std::mem::take(&mut self.visible_ctes));
        self.open_views += 1;
        self.query(query, returned);
        self.open_views -= 1;
        (self.scopes, self.visible_ctes) = outside;
        true
    }

    fn add_source(&mut self, name: String, occurrence: Option<usize>) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.push(Source { name, occurrence });
        }
    }

    fn column_of(&self, occurrence: usize, name: &Ident) -> Option<ColumnId> {
        self.tables.list[self.reading.occurrences[occurrence].table].column(&self.stored(name))
    }

    /// The column that a dotted name starts with, and the rest of the name, which is a path into it.
    pub(super) fn resolve<'i>(&self, parts: &'i [Ident]) -> Option<(Place, &'i [Ident])> {
        let mut sources = self.scopes.iter().rev().flatten();
        if let [name] = parts {
            let place = |occurrence| Some((occurrence, self.column_of(occurrence, name)?));
            return Some((sources.find_map(|source| place(source.occurrence?))?, &[]));
        }
        // The table's name comes first, or after its schema's.
        (0..parts.len().saturating_sub(1).min(2)).find_map(|at| {
            let qualifier = self.stored(&parts[at]);
            let occurrence = sources.clone().find(|source| source.name == qualifier)?.occurrence?;
            Some(((occurrence, self.column_of(occurrence, &parts[at + 1])?), &parts[at + 2..]))
        })
    }

    /// The column that an expression is, if it is nothing more.
    pub(super) fn place(&self, expr: &Expr) -> Option<Place> {
        let parts = match expr {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(parts) => parts,
            Expr::Nested(inner) | Expr::OuterJoin(inner) => return self.place(inner),
            _ => return None,
        };
        self.resolve(parts).filter(|(_, path)| path.is_empty()).map(|(place, _)| place)
    }
}

fn has_star(select: &Select) -> bool {
    select
        .projection
        .iter()
        .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)))
}
