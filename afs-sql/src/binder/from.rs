//! Binds a `FROM`: tables, views, CTEs, subqueries, functions and joins.

use afs_core::{Table, TableName};
use sqlparser::ast::{
    Expr, JoinConstraint, JoinOperator, ObjectName, Statement, TableAlias, TableFactor, TableWithJoins,
};

use super::facts::{Field, Relation};
use super::spelling::spelled;
use super::syntax::{alias_of, alias_slot, parse_expr, parse_query, parts, quoted};
use super::{Binder, Entry, Scope, lenient, only};

/// Views within views can multiply, so both their depth and the number of relations are bounded.
const MAX_VIEW_DEPTH: usize = 4;
const MAX_RELATIONS: usize = 400;
/// Functions whose one column takes the relation's name.
const ONE_COLUMN: &[&str] = &["generate_series", "unnest", "regexp_split_to_table"];

/// The relations that a `FROM` itself lists.
pub fn own_aliases(from: &[TableWithJoins]) -> Vec<String> {
    let factors = from
        .iter()
        .flat_map(|tree| [&tree.relation].into_iter().chain(tree.joins.iter().map(|join| &join.relation)));
    let aliases = |factor: &TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => {
            own_aliases(std::slice::from_ref(table_with_joins))
        }
        other => alias_of(other).map(|alias| alias.name.value.clone()).into_iter().collect(),
    };
    factors.flat_map(aliases).collect()
}

pub fn join_conditions(from: &mut [TableWithJoins]) -> impl Iterator<Item = &mut Expr> {
    from.iter_mut().flat_map(|tree| &mut tree.joins).filter_map(|join| {
        match sides(&mut join.join_operator)? {
            (JoinConstraint::On(condition), ..) => Some(condition),
            _ => None,
        }
    })
}

/// A join's condition, and whether it can blank its left and its right side.
fn sides(operator: &mut JoinOperator) -> Option<(&mut JoinConstraint, bool, bool)> {
    match operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => {
            Some((on, false, false))
        }
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => Some((on, false, true)),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => Some((on, true, false)),
        JoinOperator::FullOuter(on) => Some((on, true, true)),
        _ => None,
    }
}

impl<'a> Binder<'a> {
    pub(super) fn bind_from(
        &mut self,
        from: &mut [TableWithJoins],
        mut scope: Scope<'a>,
    ) -> Option<Scope<'a>> {
        for tree in from {
            let joined = self.joins(tree, &scope)?;
            scope = if scope.entries.is_empty() { joined } else { scope.and(&joined) };
        }
        Some(scope)
    }

    /// `earlier` is seen by `LATERAL` items, and on DuckDB by `ON` and any subquery.
    pub(super) fn joins(&mut self, tree: &mut TableWithJoins, earlier: &Scope<'a>) -> Option<Scope<'a>> {
        while let TableFactor::NestedJoin { table_with_joins: first, alias: None } = &mut tree.relation {
            tree.joins.splice(..0, std::mem::take(&mut first.joins));
            tree.relation = first.relation.clone();
        }
        let mut scope = self.factor(&mut tree.relation, earlier)?;
        for join in &mut tree.joins {
            let right = self.factor(&mut join.relation, &earlier.clone().and(&scope))?;
            let mut joined = scope.clone().and(&right);
            let Some((constraint, blanks_left, blanks_right)) = sides(&mut join.join_operator) else {
                scope = self.is_lenient().then_some(joined)?;
                continue;
            };
            if self.is_lenient() && *constraint == JoinConstraint::Natural {
                let shared = right.columns.iter().filter(|column| scope.offers(&column.name));
                *constraint = JoinConstraint::Using(shared.map(|it| vec![quoted(&it.name)].into()).collect());
            }
            match constraint {
                JoinConstraint::On(condition) => {
                    let beside = if self.is_duckdb() { earlier.clone() } else { Scope::default() };
                    self.within(beside, |binder| {
                        binder.within(joined.clone(), |binder| binder.expressions(condition))
                    })?
                }
                JoinConstraint::Using(names) if !blanks_left && !self.is_lenient() => {
                    *constraint = JoinConstraint::On(self.using(names, &scope, &right, &mut joined)?);
                }
                JoinConstraint::Using(names) | JoinConstraint::UsingAlias(names, _) if self.is_lenient() => {
                    let on = self.using(names, &scope, &right, &mut joined);
                    *constraint = on.map_or(JoinConstraint::None, JoinConstraint::On);
                }
                JoinConstraint::None => {}
                _ => return None,
            }
            for (side, _) in [(&scope, blanks_left), (&right, blanks_right)].into_iter().filter(|side| side.1)
            {
                self.make_optional(side);
            }
            scope = joined;
        }
        Some(scope)
    }

    pub(super) fn make_optional(&mut self, scope: &Scope<'a>) {
        for entry in &scope.entries {
            self.facts.relations.entry(entry.alias.clone()).and_modify(|relation| relation.optional = true);
        }
    }

    /// Spells `USING` as a condition. Each shared column is the left side's, and comes first except on DuckDB.
    fn using(
        &mut self,
        names: &[ObjectName],
        left: &Scope<'a>,
        right: &Scope<'a>,
        joined: &mut Scope<'a>,
    ) -> Option<Expr> {
        let mut equalities = Vec::new();
        for (at, name) in names.iter().enumerate() {
            let name = only(parts(name))?;
            let find =
                |scope: &Scope<'a>| only(scope.columns.iter().filter(|column| column.name == name)).cloned();
            let (ours, theirs) = (find(left)?, find(right)?);
            if !self.is_lenient()
                && self.facts.type_of(&ours.column().expr())?
                    != self.facts.type_of(&theirs.column().expr())?
            {
                return None;
            }
            equalities.push(format!("{} = {}", ours.column(), theirs.column()));
            joined.columns.retain(|column| *column != theirs);
            if !self.is_duckdb() {
                joined.columns.retain(|column| *column != ours);
                joined.columns.insert(at.min(joined.columns.len()), ours);
            }
        }
        parse_expr(&equalities.join(" AND "))
    }

    pub(super) fn factor(&mut self, factor: &mut TableFactor, lateral: &Scope<'a>) -> Option<Scope<'a>> {
        if let TableFactor::NestedJoin { table_with_joins, alias: None } = factor {
            return self.joins(table_with_joins, lateral);
        }
        let given = alias_of(factor).cloned();
        let (mut own_name, mut schema) = (None, None);
        let mut relation = match factor {
            TableFactor::Table { name, args: None, sample, inheritance, .. } => {
                own_name = name.0.last()?.as_ident().cloned();
                let (mut relation, found_in) = self.named(name)?;
                schema = found_in.filter(|_| given.is_none());
                relation.arbitrary |= sample.is_some();
                relation.fixed |= sample.is_some() || inheritance.is_some();
                relation
            }
            TableFactor::Derived { lateral: is_lateral, subquery, .. } => {
                own_name = self.is_lenient().then(|| quoted(""));
                let scope = if *is_lateral || self.is_duckdb() { lateral.clone() } else { Scope::default() };
                Relation {
                    sorted: subquery.order_by.is_some(),
                    fields: self.within(scope, |binder| binder.query(subquery))?,
                    ..Relation::default()
                }
            }
            _ if self.is_lenient() => return self.other_factor(factor, lateral),
            TableFactor::Table { name, with_ordinality: false, .. }
            | TableFactor::Function { name, with_ordinality: false, .. } => {
                let function = parts(name).pop()?;
                self.function_rows(&function, given.as_ref()?, factor, lateral)?
            }
            TableFactor::UNNEST { array_exprs, with_ordinality: false, .. } if array_exprs.len() == 1 => {
                self.function_rows("unnest", given.as_ref()?, factor, lateral)?
            }
            _ => return None,
        };
        let is_table = own_name.is_some();
        self.style.omits_as |= given.as_ref().is_some_and(|given| !given.explicit);
        let own_name =
            own_name.map(|name| TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        let mut alias = alias_of(factor).cloned().or(own_name)?;
        if is_table && !alias.columns.is_empty() {
            (relation.table, relation.view, relation.fixed) = (None, None, true);
        }
        self.rename_fields(&mut relation.fields, &alias);
        let written = self.name(&alias.name);
        let scope = self.enter(relation, written, schema)?;
        (alias.name, alias.explicit) = (quoted(&scope.entries[0].alias), true);
        *alias_slot(factor)? = Some(alias);
        Some(scope)
    }

    /// Gives a relation its unique name.
    pub(super) fn enter(
        &mut self,
        relation: Relation<'a>,
        written: String,
        schema: Option<String>,
    ) -> Option<Scope<'a>> {
        let alias = self.facts.fresh(&written);
        let columns = relation.offered(&alias);
        self.facts.relations.insert(alias.clone(), relation);
        let scope = Scope { entries: vec![Entry { written, schema, alias }], columns, ..Scope::default() };
        (self.facts.relations.len() <= MAX_RELATIONS).then_some(scope)
    }

    pub(super) fn rename_fields(&mut self, fields: &mut [Field], alias: &TableAlias) {
        for (field, column) in fields.iter_mut().zip(&alias.columns) {
            field.name = self.name(&column.name).into();
        }
    }

    fn function_rows(
        &mut self,
        function: &str,
        alias: &TableAlias,
        factor: &mut TableFactor,
        lateral: &Scope<'a>,
    ) -> Option<Relation<'a>> {
        let is_declared = alias.columns.iter().any(|column| column.data_type.is_some());
        // DuckDB does not name a function's column after the relation.
        let is_named = !self.is_duckdb() || !alias.columns.is_empty();
        if !is_named || !self.is_predictable(function) || !(is_declared || ONE_COLUMN.contains(&function)) {
            return None;
        }
        self.within(lateral.clone(), |binder| binder.expressions(factor))?;
        let field = Field { name: self.name(&alias.name).into(), ..Field::default() };
        // Its one column may be named after it, so it gets a column name of its own before it is renamed.
        if let Some(alias) = alias_slot(factor)?.as_mut().filter(|alias| alias.columns.is_empty()) {
            alias
                .columns
                .push(sqlparser::ast::TableAliasColumnDef { name: alias.name.clone(), data_type: None });
        }
        Some(Relation { fields: vec![field; alias.columns.len().max(1)], ..Relation::default() })
    }

    /// The CTE, table or view of this name, and the schema that it is in.
    pub(super) fn named(&mut self, name: &mut ObjectName) -> Option<(Relation<'a>, Option<String>)> {
        let wanted = match parts(name).as_slice() {
            [alone] => match self.ctes.iter().rev().find(|cte| cte.0 == *alone) {
                Some((_, relation)) => return Some((self.or_pass(relation.clone())?, None)),
                None => TableName::new("", alone),
            },
            [schema, name] => TableName::new(schema, name),
            [.., schema, name] if self.is_lenient() => TableName::new(schema, name),
            _ => return None,
        };
        if let Some(find) = self.lenient {
            return Some((self.found(find, wanted), None));
        }
        let table = match self.views.last() {
            // A view's text was printed under some other search path, and may be moved under any CTE.
            Some(reads) => {
                let fits = |read: &&TableName| {
                    read.name == wanted.name && ["", &*read.schema].contains(&&*wanted.schema)
                };
                let read = only(reads.iter().filter(fits))?;
                let engine = self.facts.catalog.engine;
                *name = ObjectName::from(vec![spelled(&read.schema, engine), spelled(&read.name, engine)]);
                self.facts.catalog.table(read)?
            }
            None => self.facts.catalog.table(&wanted)?,
        };
        let relation = self.view(table).unwrap_or_else(|| Relation::of_table(table));
        Some((relation, Some(table.name.schema.clone())))
    }

    /// A view with what its query shows about its columns.
    pub(super) fn view(&mut self, view: &'a Table) -> Option<Relation<'a>> {
        let mut relation = Relation::of_table(view);
        if relation.table.is_some() || self.views.len() >= MAX_VIEW_DEPTH {
            return None;
        }
        let definition = view.definition.as_deref()?;
        let mut query = match self.is_lenient() {
            false => Box::new(parse_query(definition)?),
            true => match lenient::parse(definition, self.facts.catalog.engine).ok()?.pop()? {
                Statement::Query(query) => query,
                _ => return None,
            },
        };
        let outside = (
            std::mem::take(&mut self.scopes),
            std::mem::take(&mut self.ctes),
            std::mem::take(&mut self.style),
        );
        self.views.push(&view.reads);
        let fields = self.query(&mut query);
        self.views.pop();
        (self.scopes, self.ctes, self.style) = outside;
        if self.is_lenient() {
            return Some(Relation { fields: fields?, view: Some(query), ..Relation::default() });
        }
        let fields = fields
            .filter(|fields| fields.iter().map(|f| &f.name).eq(view.columns.iter().map(|c| &c.name)))?;
        for (ours, inner) in relation.fields.iter_mut().zip(fields) {
            (ours.not_null, ours.origin) = (inner.not_null, inner.origin);
        }
        relation.arbitrary = !self.facts.is_repeatable(&query);
        relation.sorted = query.order_by.is_some();
        relation.view = Some(query);
        Some(relation)
    }
}
