//! Statements, queries and their `FROM` clauses.

use afs_core::{Plan, Table};
use afs_sql::binder::syntax::conjuncts;
use afs_sql::tree::{any_expr, folded, function_name, peel, sort_keys, table_name};
use sqlparser::ast::{
    AssignmentTarget, BinaryOperator, Distinct, Expr, FromTable, GroupByExpr, Insert, JoinConstraint,
    JoinOperator, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetOperator,
    Statement, TableAlias, TableFactor, TableObject, TableWithJoins, UpdateTableFromKind,
};

use super::counts::counters;
use super::{Block, COUNT, Goal, MAX_INSTANCES, Origin, Reader, Source, named, unknown};
use crate::syntax::{self, limit_and_offset};

/// The deepest nesting of queries, views and CTEs that is followed.
pub(super) const MAX_DEPTH: usize = 24;
const OUTER_JOIN_MATCHES: f64 = 0.7;

type Columns = Vec<(String, Expr)>;

impl Reader<'_> {
    pub fn read_statement(&mut self, statement: &Statement, origin: Origin) {
        (self.origin, self.own_text) = (origin, true);
        let goal = self.statement(statement).1;
        self.reading.goals.push(goal);
        if let Some(block) = self.reading.blocks.last_mut().filter(|block| block.origin == origin) {
            block.is_outermost =
                matches!(statement, Statement::Query(query) if query.body.as_select().is_some());
        }
    }

    /// Reads the conditions in a plan. That shows row-level security, inlined functions, and statements
    /// that the parser rejects; for those, `as_own_text` makes its conditions stand for the statement's.
    pub fn read_plan(&mut self, plan: &Plan, origin: Origin, as_own_text: bool) {
        (self.origin, self.own_text) = (origin, as_own_text);
        let (mut goals, mut sources) = (Vec::new(), Vec::new());
        for node in plan.root.walk() {
            if let Some(table) = node.table.as_ref().and_then(|name| self.catalog.table(name)) {
                let (mut source, goal) = self.relation(table);
                source.alias = node.alias.clone().unwrap_or(source.alias);
                sources.push(source);
                goals.push(goal);
            }
        }
        self.scopes.push(sources);
        for node in plan.root.walk() {
            let conditions = [&node.filter, &node.index_condition, &node.join_condition, &node.join_filter];
            for text in conditions.into_iter().flatten() {
                let text = text.replace("hashed SubPlan ", "subplan_").replace("SubPlan ", "subplan_");
                if let Ok(expr) = afs_sql::parse_expr(&text, self.engine) {
                    goals.push(self.condition(&expr, true));
                }
            }
        }
        self.scopes.pop();
        self.reading.goals.push(Goal::All(goals));
    }

    fn statement(&mut self, statement: &Statement) -> (Columns, Goal) {
        if let Statement::Query(query) = statement {
            return self.query(query);
        }
        self.scopes.push(Vec::new());
        let mut goals = Vec::new();
        match statement {
            Statement::Insert(insert) => goals.push(self.insert(insert)),
            Statement::Update(update) => {
                goals.push(self.joined(&update.table));
                if let Some(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from)) =
                    &update.from
                {
                    goals.extend(from.iter().map(|from| self.joined(from)));
                }
                goals.extend(update.selection.iter().map(|filter| self.condition(filter, true)));
                for assignment in &update.assignments {
                    let value = self.value(&assignment.value, &mut goals);
                    if let AssignmentTarget::ColumnName(name) = &assignment.target {
                        let target = self.scopes.last().and_then(|scope| scope.first());
                        let old = target.and_then(|source| source.column(&table_name(name).name));
                        goals.extend(old.map(|old| self.equal(old, value).maybe(0.1)));
                    }
                }
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
                goals.extend(from.iter().chain(delete.using.iter().flatten()).map(|from| self.joined(from)));
                goals.extend(delete.selection.iter().map(|filter| self.condition(filter, true)));
            }
            Statement::Merge(merge) => {
                goals.push(self.factor(&merge.source));
                let matched = vec![self.factor(&merge.table), self.condition(&merge.on, true)];
                goals.push(Goal::All(matched).maybe(0.5));
            }
            _ => {}
        }
        // A write's other clauses and its triggers may read any column.
        for (_, expr) in self.scopes.pop().into_iter().flatten().flat_map(|source| source.columns) {
            self.note_use(&expr);
        }
        (Vec::new(), Goal::All(goals))
    }

    /// The rows that an insert reads and, sometimes, a row like the one that it adds.
    fn insert(&mut self, insert: &Insert) -> Goal {
        let (values, source) =
            insert.source.as_ref().map_or((Vec::new(), Goal::NOTHING), |query| self.query(query));
        let TableObject::TableName(name) = &insert.table else { return source };
        let Some(table) = self.catalog.table(&table_name(name)) else { return source };
        let (target, row) = self.relation(table);
        let mut names: Vec<_> = insert.columns.iter().map(|name| table_name(name).name).collect();
        if names.is_empty() {
            names = target.columns.iter().map(|(name, _)| name.clone()).collect();
        }
        let mut alike = vec![row];
        for (name, (_, value)) in names.iter().zip(values) {
            alike.extend(target.column(name).map(|column| self.equal(column, value).maybe(0.8)));
        }
        self.bring_into_scope(target);
        Goal::All(vec![source, Goal::All(alike).maybe(0.6)])
    }

    pub(super) fn query(&mut self, query: &Query) -> (Columns, Goal) {
        if self.depth >= MAX_DEPTH || self.reading.instances.len() >= MAX_INSTANCES {
            return (Vec::new(), Goal::NOTHING);
        }
        self.depth += 1;
        let (visible, counted, mut goals) = (self.ctes.len(), self.counters.len(), Vec::new());
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            if !matches!(
                *cte.query.body,
                SetExpr::Select(_) | SetExpr::SetOperation { .. } | SetExpr::Query(_)
            ) {
                goals.push(self.query(&cte.query).1);
            }
            if query.with.as_ref().is_some_and(|with| with.recursive) {
                self.counters.extend(counters(cte));
                self.reading.recurses = true;
            }
            let columns = cte.alias.columns.iter().map(|column| (folded(&column.name), unknown())).collect();
            self.ctes.push((Source { alias: folded(&cte.alias.name), columns }, (*cte.query).clone()));
        }
        let keys: Vec<_> = sort_keys(query).iter().map(|key| &key.expr).collect();
        let (columns, goal) = self.body(&query.body, &keys);
        goals.push(goal);

        let (limit, offset) = limit_and_offset(query);
        let counts: Vec<_> =
            limit.into_iter().chain(offset).filter_map(|count| self.row_count(count)).collect();
        self.reading.counts.extend(counts.iter().copied().reduce(u64::saturating_add));
        self.reading.counts.extend(counts);
        self.ctes.truncate(visible);
        self.counters.truncate(counted);
        self.depth -= 1;
        (columns, Goal::All(goals))
    }

    fn row_count(&mut self, count: &Expr) -> Option<u64> {
        self.value(count, &mut Vec::new());
        peel(count).to_string().parse().ok()
    }

    fn body(&mut self, body: &SetExpr, sort_keys: &[&Expr]) -> (Columns, Goal) {
        match body {
            SetExpr::Select(select) => self.select(select, sort_keys),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { left, op, right, .. } => {
                let ((columns, first), (others, second)) = (self.body(left, &[]), self.body(right, &[]));
                let pairs = columns.iter().zip(others);
                let alike = pairs.map(|((_, a), (_, b))| self.equal(a.clone(), b)).collect();
                let both = |alike| Goal::All(vec![first.clone(), second.clone(), alike]);
                let goal = match op {
                    SetOperator::Intersect => both(Goal::All(alike)),
                    _ => Goal::Any(vec![both(Goal::All(alike).maybe(0.5)), first.clone(), second.clone()]),
                };
                (columns, goal)
            }
            SetExpr::Values(values) => {
                // A column stands for a choice among its rows, so that all their constants are tried.
                let mut columns: Vec<Vec<Expr>> = Vec::new();
                for row in &values.rows {
                    columns.resize(row.content.len(), Vec::new());
                    for (column, expr) in columns.iter_mut().zip(&row.content) {
                        column.push(self.resolve(expr).expr);
                    }
                }
                let choice =
                    |mut exprs: Vec<Expr>| if exprs.len() == 1 { exprs.remove(0) } else { one_of(exprs) };
                let named =
                    columns.into_iter().zip(1..).map(|(exprs, n)| (format!("column{n}"), choice(exprs)));
                (named.collect(), Goal::NOTHING)
            }
            SetExpr::Insert(write)
            | SetExpr::Update(write)
            | SetExpr::Delete(write)
            | SetExpr::Merge(write) => self.statement(write),
            SetExpr::Table(_) => (Vec::new(), Goal::NOTHING),
        }
    }

    fn select(&mut self, select: &Select, sort_keys: &[&Expr]) -> (Columns, Goal) {
        let first = (self.reading.predicates.len(), self.reading.hints.len());
        self.scopes.push(Vec::new());
        let first_instance = self.reading.instances.len();
        let mut goals: Vec<_> = select.from.iter().map(|from| self.joined(from)).collect();
        let (instances, first_filter) =
            (first_instance..self.reading.instances.len(), self.reading.predicates.len());
        goals
            .extend(select.selection.iter().chain(&select.having).map(|filter| self.condition(filter, true)));

        let mut columns = Vec::new();
        for item in &select.projection {
            let from = match item {
                SelectItem::UnnamedExpr(expr) => {
                    columns.push((implied_name(expr), self.value(expr, &mut goals)));
                    continue;
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    columns.push((folded(alias), self.value(expr, &mut goals)));
                    continue;
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    Some(table_name(name).name)
                }
                _ => None,
            };
            let sources = self.scopes.last().into_iter().flatten();
            let sources = sources.filter(|source| from.as_ref().is_none_or(|alias| source.alias == *alias));
            let all: Columns = sources.flat_map(|source| source.columns.clone()).collect();
            all.iter().for_each(|(_, expr)| self.note_use(expr));
            columns.extend(all);
        }

        let mut others = sort_keys.to_vec();
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            others.extend(keys);
        }
        if let Some(Distinct::On(keys)) = &select.distinct {
            others.extend(keys);
        }
        for expr in others {
            self.value(expr, &mut goals);
        }
        self.note_mentions(&select.named_window);
        self.note_sizes(&select.named_window);
        self.reading.pads_with_nulls |= any_expr(&select.group_by, |it| {
            matches!(it, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_))
        });
        let terms = Vec::from_iter(select.selection.iter().chain(&select.having).flat_map(conjuncts));
        let own = self.reading.predicates[first_filter..].iter().filter(|it| terms.contains(&it.written));
        let (needs, predicates) =
            (own.filter_map(|it| it.needs).collect(), first.0..self.reading.predicates.len());
        self.reading.blocks.push(Block {
            origin: self.origin,
            is_outermost: false,
            predicates,
            needs,
            instances,
        });
        for predicate in &mut self.reading.predicates[first.0..] {
            predicate.guards.get_or_insert(first.1..self.reading.hints.len());
        }
        self.scopes.pop();
        (columns, Goal::All(goals))
    }

    fn joined(&mut self, from: &TableWithJoins) -> Goal {
        let mut goals = vec![self.factor(&from.relation)];
        for join in &from.joins {
            let right = self.factor(&join.relation);
            let (constraint, keeps_left, keeps_right) = match &join.join_operator {
                JoinOperator::Join(on) | JoinOperator::Inner(on) => (on, false, false),
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (on, true, false),
                JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (on, false, true),
                JoinOperator::FullOuter(on) => (on, true, true),
                _ => (&JoinConstraint::None, false, false),
            };
            self.reading.pads_with_nulls |= keeps_left || keeps_right;
            let on = match constraint {
                JoinConstraint::On(expr) => self.condition(expr, true),
                JoinConstraint::Using(names) | JoinConstraint::UsingAlias(names, _) => {
                    self.same_named(|column| names.iter().any(|name| table_name(name).name == column))
                }
                JoinConstraint::Natural => self.same_named(|_| true),
                JoinConstraint::None => Goal::NOTHING,
            };
            if keeps_right {
                goals = vec![Goal::All(goals).maybe(OUTER_JOIN_MATCHES)];
            }
            let matched = Goal::All(vec![right, on]);
            goals.push(if keeps_left { matched.maybe(OUTER_JOIN_MATCHES) } else { matched });
        }
        Goal::All(goals)
    }

    /// Equates the newest source's columns with the earlier ones of the same names.
    fn same_named(&mut self, wanted: impl Fn(&str) -> bool) -> Goal {
        let scope = self.scopes.last().cloned().unwrap_or_default();
        let Some((right, left)) = scope.split_last() else { return Goal::NOTHING };
        let pairs = right.columns.iter().filter(|(name, _)| wanted(name)).filter_map(|(name, expr)| {
            Some((left.iter().find_map(|source| source.column(name))?, expr.clone()))
        });
        Goal::All(pairs.map(|(a, b)| self.equal(a, b)).collect())
    }

    fn factor(&mut self, factor: &TableFactor) -> Goal {
        let (mut source, goal, alias) = match factor {
            TableFactor::Table { name, alias, args: None, .. } => {
                let name = table_name(name);
                let cte =
                    self.ctes.iter().rposition(|(cte, _)| name.schema.is_empty() && cte.alias == name.name);
                let (source, goal) = match (cte, self.catalog.table(&name)) {
                    (Some(at), _) => self.cte(at),
                    (None, Some(table)) => self.relation(table),
                    (None, None) => (Source::default(), Goal::NOTHING),
                };
                (Source { alias: name.name, ..source }, goal, alias)
            }
            TableFactor::Derived { subquery, alias, .. } => {
                let (columns, goal) = self.query(subquery);
                (Source { alias: String::new(), columns }, goal, alias)
            }
            TableFactor::NestedJoin { table_with_joins, .. } => return self.joined(table_with_joins),
            TableFactor::Table { alias, .. }
            | TableFactor::Function { alias, .. }
            | TableFactor::UNNEST { alias, .. } => {
                // A function's rows stand for its arguments.
                let arguments = one_of(self.note_mentions(factor));
                let name = alias.as_ref().map(|alias| folded(&alias.name)).unwrap_or_default();
                let width = alias.as_ref().map_or(1, |alias| alias.columns.len().max(1));
                (
                    Source { alias: String::new(), columns: vec![(name, arguments); width] },
                    Goal::NOTHING,
                    alias,
                )
            }
            _ => {
                self.note_mentions(factor);
                return Goal::NOTHING;
            }
        };
        if let Some(TableAlias { name, columns, .. }) = alias {
            source.alias = folded(name);
            source.rename(columns.iter().map(|column| folded(&column.name)));
        }
        self.bring_into_scope(source);
        goal
    }

    fn bring_into_scope(&mut self, source: Source) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.push(source);
        }
    }

    /// Each use of a CTE has rows of its own. It sees only the CTEs before it, which also ends a recursion.
    fn cte(&mut self, at: usize) -> (Source, Goal) {
        let later = self.ctes.split_off(at);
        let (declared, query) = &later[0];
        self.scopes.push(Vec::new());
        let (columns, goal) = self.query(query);
        self.scopes.pop();
        let mut source = Source { alias: String::new(), columns };
        source.rename(declared.columns.iter().map(|(name, _)| name.clone()));
        for (name, expr) in &mut source.columns {
            if self.counters.contains(name) && super::is_constant(expr) {
                *expr = named(COUNT);
            }
        }
        self.ctes.extend(later);
        (source, goal)
    }

    fn relation(&mut self, table: &Table) -> (Source, Goal) {
        if let Some(at) = self.schema.position(&self.catalog.root(table).name) {
            let (instance, source) = self.instance(at);
            self.reading.tables_read.insert(at);
            let bounds = self.partition_goal(table, &source);
            return (source, Goal::All(vec![Goal::Row(instance), bounds]));
        }
        let Some(Statement::Query(query)) =
            table.definition.as_ref().and_then(|sql| syntax::tree(sql, self.engine))
        else {
            return (Source::default(), Goal::NOTHING);
        };
        let (columns, goal) = self.within(Vec::new(), |reader| reader.query(&query));
        let mut source = Source { alias: String::new(), columns };
        source.rename(table.columns.iter().map(|column| column.name.clone()));
        (source, goal)
    }

    pub(super) fn equal(&mut self, left: Expr, right: Expr) -> Goal {
        let equality =
            Expr::BinaryOp { left: Box::new(left), op: BinaryOperator::Eq, right: Box::new(right) };
        self.test(&equality).map_or(Goal::NOTHING, Goal::Holds)
    }
}

impl Source {
    pub(super) fn column(&self, name: &str) -> Option<Expr> {
        self.columns.iter().find(|(own, _)| own == name).map(|(_, expr)| expr.clone())
    }

    fn rename(&mut self, names: impl Iterator<Item = String>) {
        self.columns.iter_mut().zip(names).for_each(|(column, name)| column.0 = name);
    }
}

/// A value that cannot be followed, but that has to do with these.
fn one_of(mut exprs: Vec<Expr>) -> Expr {
    exprs.push(unknown());
    Expr::Tuple(exprs)
}

/// The name that the server gives to a column with no alias.
fn implied_name(expr: &Expr) -> String {
    match peel(expr) {
        Expr::Identifier(name) => folded(name),
        Expr::CompoundIdentifier(parts) => parts.last().map(folded).unwrap_or_default(),
        Expr::Function(function) => function_name(function),
        Expr::Cast { expr, .. } => implied_name(expr),
        _ => String::new(),
    }
}
