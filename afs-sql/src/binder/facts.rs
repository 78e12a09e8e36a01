//! What is known about each relation of a statement, and what follows for its expressions.

use crate::walk;
use std::borrow::Cow;
use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use afs_core::{Catalog, Column, Engine, ForeignKey, Table, TableKind, TypeCategory, quote_ident};
use sqlparser::ast::{
    CastKind, Distinct, Expr, FunctionArguments, InTarget, Query, SetExpr, UnaryOperator, Value, Visit,
};

use super::syntax::{
    ColumnRef, GO_ON, MARK, aliases_within, any_expr, any_query, base_name, call, column, comparisons,
    is_window, list, parts, peel, unused,
};
use super::types::Type;

/// A column as a query sees it.
#[derive(Clone, Debug, Default)]
pub struct Field<'a> {
    pub name: Cow<'a, str>,
    pub ty: Option<Type>,
    pub not_null: bool,
    /// The stored column that it passes on.
    pub origin: Option<(&'a Table, &'a Column)>,
}

/// A table, view, CTE, subquery or function in a `FROM`.
#[derive(Clone, Debug, Default)]
pub struct Relation<'a> {
    pub fields: Vec<Field<'a>>,
    /// Set where it reads this table's stored rows, under the table's own column names.
    pub table: Option<&'a Table>,
    /// A view's query, bound.
    pub view: Option<Box<Query>>,
    /// The CTE that it reads.
    pub cte: Option<String>,
    /// That CTE's query, bound, unless its `WITH` is recursive.
    pub cte_query: Option<Arc<Query>>,
    /// Whether an outer join or a grouping set can blank it with NULLs.
    pub optional: bool,
    /// Whether it must stay as it is: its whole row is used, it is sampled or `ONLY`, or it is recursive.
    pub fixed: bool,
    /// Whether reading it twice can give different rows.
    pub arbitrary: bool,
    /// Whether it is a query with an `ORDER BY`.
    pub sorted: bool,
    /// Whether it is a recursive CTE, whose size the planner can only guess.
    pub recursive: bool,
    /// Whether a lenient binder, which does not spell stars out, met one that takes its columns.
    pub(crate) starred: bool,
}

impl<'a> Relation<'a> {
    /// A table's columns by their names alone.
    pub(super) fn untyped(table: &'a Table) -> Self {
        let field = |it: &'a Column| Field {
            name: Cow::from(&it.name),
            origin: Some((table, it)),
            ..Field::default()
        };
        Self { fields: table.columns.iter().map(field).collect(), table: Some(table), ..Self::default() }
    }

    pub fn of_table(table: &'a Table) -> Self {
        let stored =
            matches!(table.kind, TableKind::Table | TableKind::Partitioned | TableKind::MaterializedView);
        // An heir can drop its parent's constraints, and nothing enforces those of a foreign table.
        let enforced = stored && !table.has_heirs;
        let field = |column: &'a Column| Field {
            name: Cow::from(&column.name),
            ty: Some(Type::of_column(column)),
            not_null: column.not_null && enforced,
            origin: stored.then_some((table, column)),
        };
        let fields = table.columns.iter().map(field).collect();
        Self { fields, table: stored.then_some(table), arbitrary: !stored, ..Self::default() }
    }
}

#[derive(Debug)]
pub struct Facts<'a> {
    pub catalog: &'a Catalog,
    pub relations: HashMap<String, Relation<'a>>,
    pub cte_names: BTreeSet<String>,
    /// The names that more than one CTE has.
    pub repeated_ctes: BTreeSet<String>,
    /// The relations of queries whose readers see no repeated rows.
    pub read_as_sets: HashSet<String>,
    /// The relations of the query whose result the caller gets.
    pub outermost: Vec<String>,
    /// Set when something passed [`can_fail`](Self::can_fail) only because overflow does not count there.
    pub waived_overflow: Cell<bool>,
    aliases: Cell<usize>,
}

impl<'a> Facts<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self {
            catalog,
            relations: HashMap::new(),
            cte_names: BTreeSet::new(),
            repeated_ctes: BTreeSet::new(),
            read_as_sets: HashSet::new(),
            outermost: Vec::new(),
            waived_overflow: Cell::new(false),
            aliases: Cell::new(0),
        }
    }

    pub fn is_duckdb(&self) -> bool {
        self.catalog.engine == Engine::DuckDb
    }

    /// A relation name that nothing else in the statement has.
    pub fn fresh(&self, name: &str) -> String {
        self.aliases.set(self.aliases.get() + 1);
        format!("{}{MARK}{}", base_name(name), self.aliases.get())
    }

    /// A CTE name that hides no other CTE and no table.
    pub fn fresh_cte(&self, name: &str) -> String {
        let is_table = |name: &str| self.catalog.tables.iter().any(|table| table.name.name == name);
        unused(name, |name| self.cte_names.contains(name) || is_table(name))
    }

    /// A name that means this table anywhere in the statement.
    pub fn table_sql(&self, table: &Table) -> String {
        let found = self.catalog.table(&afs_core::TableName::new("", &table.name.name));
        let on_path = found.is_some_and(|found| found.name == table.name);
        if on_path && !self.cte_names.contains(&table.name.name) {
            self.catalog.engine.quote_ident(&table.name.name)
        } else {
            table.name.to_string()
        }
    }

    pub fn table(&self, alias: &str) -> Option<&'a Table> {
        self.relations.get(alias)?.table
    }

    pub fn field(&self, column: &ColumnRef) -> Option<&Field<'a>> {
        self.relations.get(&column.alias)?.fields.iter().find(|field| field.name == column.name)
    }

    /// A column's name for people.
    pub fn describe(&self, column: &ColumnRef) -> String {
        match self.field(column).and_then(|field| field.origin) {
            Some((table, stored)) => {
                format!("{}.{}", quote_ident(&table.name.name), quote_ident(&stored.name))
            }
            None => format!("{}.{}", quote_ident(base_name(&column.alias)), quote_ident(&column.name)),
        }
    }

    pub fn describe_all(&self, columns: &[ColumnRef]) -> String {
        list(columns.iter().map(|column| self.describe(column)), ", ")
    }

    /// Whether its relation's own rows never have NULL there, whatever a join adds.
    pub fn declared_not_null(&self, column: &ColumnRef) -> bool {
        self.field(column).is_some_and(|field| field.not_null)
    }

    /// Whether it is never NULL on rows that meet all of `conditions`.
    pub fn not_null(&self, expr: &Expr, conditions: &[Expr]) -> bool {
        let expr = peel(expr);
        if let Some(column) = column(expr) {
            let present = self.relations.get(&column.alias).is_some_and(|relation| !relation.optional);
            let scalar = self.type_of(expr).is_some_and(|ty| ty.category != TypeCategory::Other);
            return (present && self.declared_not_null(&column))
                || (scalar && conditions.iter().any(|condition| rejects_null(condition, expr)));
        }
        match (expr, call(expr)) {
            (Expr::Value(literal), _) => !matches!(literal.value, Value::Null | Value::Placeholder(_)),
            (_, Some(call)) if call.name == "coalesce" => {
                call.args.iter().any(|arg| self.not_null(arg, conditions))
            }
            (_, Some(call)) if ["lower", "upper"].contains(&&*call.name) => {
                self.type_of(expr).is_some() && call.args.iter().all(|arg| self.not_null(arg, conditions))
            }
            (_, Some(call)) => call.name == "count",
            // Casts between the built-in scalar types never give NULL.
            (Expr::Cast { expr: inner, kind: CastKind::Cast | CastKind::DoubleColon, .. }, _) => {
                let is_plain = |expr: &Expr| self.type_of(expr).is_some_and(|ty| ty.exact);
                is_plain(expr) && is_plain(inner) && self.not_null(inner, conditions)
            }
            _ => false,
        }
    }

    /// The sets of columns on which no two of the relation's rows are equal, at any moment.
    pub fn keys(&self, alias: &str) -> Vec<Vec<ColumnRef>> {
        let keys = self
            .table(alias)
            .filter(|table| !table.has_heirs)
            .into_iter()
            .flat_map(|table| &table.unique_keys);
        let columns =
            |names: &[String]| names.iter().map(|name| ColumnRef::new(alias, name)).collect::<Vec<_>>();
        let keys = keys.filter(|key| !key.deferrable).map(|key| columns(&key.columns));
        keys.filter(|key| key.iter().all(|column| self.is_exact(&column.expr()))).collect()
    }

    /// A key with no NULLs among these columns, so that they tell the relation's rows apart.
    pub fn key_among(&self, alias: &str, known: &[ColumnRef]) -> Option<Vec<ColumnRef>> {
        let identifies = |column: &ColumnRef| known.contains(column) && self.declared_not_null(column);
        self.keys(alias).into_iter().find(|key| key.iter().all(identifies))
    }

    /// A key with no NULLs: the primary one, if there is one.
    pub fn row_key(&self, alias: &str) -> Option<Vec<ColumnRef>> {
        let table = self.table(alias)?;
        let primary = table.primary_key().into_iter().flatten().map(|name| ColumnRef::new(alias, name));
        let all = table.columns.iter().map(|column| ColumnRef::new(alias, &column.name));
        self.key_among(alias, &primary.collect::<Vec<_>>())
            .or_else(|| self.key_among(alias, &all.collect::<Vec<_>>()))
    }

    /// The relation's foreign keys whose parent row is always there for the application to see.
    pub fn trusted_references(&self, alias: &str) -> Vec<(&'a ForeignKey, &'a Table)> {
        let keys = self
            .table(alias)
            .filter(|table| !table.has_heirs)
            .into_iter()
            .flat_map(|table| &table.foreign_keys);
        let keys = keys.filter(|key| key.validated && !key.deferrable);
        let keys = keys.filter_map(|key| Some((key, self.catalog.table(&key.references)?)));
        keys.filter(|(_, parent)| !parent.row_security && !parent.has_heirs).collect()
    }

    /// The planner's idea of how many rows share each value of these columns of one table.
    fn rows_per_group(&self, columns: &[ColumnRef]) -> Option<f64> {
        let (mut rows, mut groups) = (None, 1.0);
        for column in columns {
            let (table, stored) = self.field(column)?.origin?;
            rows = table.rows;
            groups *= stored.statistics.as_ref()?.distinct?.max(1.0);
        }
        Some(rows? / groups)
    }

    /// Whether groups on these columns hold at least so many rows, or might.
    pub fn has_groups_of(&self, rows: f64, columns: &[ColumnRef]) -> bool {
        self.rows_per_group(columns).is_none_or(|expected| expected >= rows)
    }

    /// How many relations read a CTE of this name.
    pub fn readers(&self, cte: &str) -> usize {
        self.relations.values().filter(|relation| relation.cte.as_deref() == Some(cte)).count()
    }

    pub fn is_aggregate(&self, expr: &Expr) -> bool {
        let Expr::Function(function) = expr else { return false };
        function.over.is_none()
            && parts(&function.name).pop().is_some_and(|name| self.catalog.aggregates.contains(&name))
    }

    /// Whether evaluating it twice gives the same. A limit or a window may settle ties differently each time.
    pub fn is_repeatable(&self, node: &impl Visit) -> bool {
        const ORDER_BLIND: &[&str] = &["count", "sum", "avg", "min", "max", "bool_and", "bool_or", "every"];
        let mut only_tested: Vec<*const Query> = Vec::new();
        let _ = walk::read_expressions(node, |expr| {
            if let Expr::Exists { subquery, .. } = expr {
                only_tested.push(&raw const **subquery);
            }
            GO_ON
        });
        let picks_rows = |query: &Query| {
            let first_of_each = matches!(&*query.body, SetExpr::Select(select) if matches!(select.distinct, Some(Distinct::On(_))));
            (first_of_each
                || query.limit_clause.is_some()
                || query.fetch.is_some()
                || !query.locks.is_empty())
                && !only_tested.contains(&std::ptr::from_ref(query))
        };
        let follows_order = |expr: &Expr| {
            let blind = || call(expr).is_some_and(|call| ORDER_BLIND.contains(&&*call.name));
            let collects =
                matches!(expr, Expr::Function(f) if matches!(f.args, FunctionArguments::Subquery(_)));
            is_window(expr) || collects || (self.is_aggregate(expr) && !blind())
        };
        let arbitrary = |alias: &String| self.relations.get(alias).is_none_or(|relation| relation.arbitrary);
        !any_query(node, picks_rows)
            && !any_expr(node, follows_order)
            && !aliases_within(node).iter().any(arbitrary)
    }
}

/// Whether the condition cannot be true while `value` is NULL.
fn rejects_null(condition: &Expr, value: &Expr) -> bool {
    match peel(condition) {
        Expr::IsNotNull(tested)
        | Expr::Between { expr: tested, .. }
        | Expr::In { expr: tested, target: InTarget::List(_), .. } => peel(tested) == value,
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
            matches!(peel(expr), Expr::IsNull(tested) if peel(tested) == value)
        }
        other => comparisons(other).iter().any(|(left, ..)| *left == value),
    }
}
