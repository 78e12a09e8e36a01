//! Stores the result of a query that boils many rows down to few.
//!
//! ```sql
//! SELECT shop, sum(cents) AS total FROM sale WHERE shop = $1 GROUP BY shop ORDER BY total LIMIT 5
//! -- becomes a view of `SELECT shop, sum(cents) AS total FROM sale GROUP BY shop`, and
//! SELECT shop, total FROM sale_summary WHERE shop = $1 ORDER BY total LIMIT 5
//! ```
//!
//! It holds back where the answer depends on who asks or when, on a sample, or on a parameter that is not compared
//! with a grouping key. On DuckDB the result is stored in a table.

use std::ops::ControlFlow;

use afs_core::{Catalog, Draft, Engine, Evidence, Table, TableKind, TableName, Volatility};
use afs_sql::binder::spelling::{by_position, spelled};
use afs_sql::printed;
use afs_sql::tree::{any_expr, folded, function_name, output};
use afs_sql::walk;
use sqlparser::ast::{Expr, GroupByExpr, ObjectName, OrderByKind, Query, SelectItem, Value, VisitorMut};

use super::{all_of, conjuncts, query_of, select_of};

/// Stable functions whose result depends on no more than settings that the fork and the refresh share.
const TIMELESS: &[&str] = &[
    "date_trunc",
    "date_part",
    "extract",
    "date",
    "timezone",
    "to_char",
    "concat",
    "length",
    "to_tsvector",
    "generate_series",
];

/// Keywords that read the clock or the session, or draw rows by lot. DuckDB prints the first kind as it prints a column.
const MOMENTARY: &[&str] = &[
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "tablesample",
    "current_role",
    "current_schema",
];

pub(super) fn draft(evidence: &Evidence) -> Option<Draft> {
    let (plan, catalog) = (&evidence.plan, &evidence.catalog);
    let is_duckdb = evidence.engine == Engine::DuckDb;
    let is_private =
        catalog.tables.iter().any(|table| table.row_security && plan.tables().contains(&table.name));
    if !plan.nodes().any(|node| node.operator().groups()) || is_private {
        return None;
    }
    let size = |table: &&Table| (table.bytes, table.rows.map(|rows| rows as u64));
    let largest = plan.tables().into_iter().filter_map(|name| catalog.table(name)).max_by_key(size);
    // A scan of files names no table.
    let largest = largest.or_else(|| catalog.relations().filter(|_| is_duckdb).max_by_key(size))?;
    stored_result(evidence, afs_sql::free_name(catalog, &catalog.root(largest).name, "summary"))
}

/// The view of this name for a statement, with the query that reads it. Row-level security is the caller's to rule out.
pub fn stored_result(evidence: &Evidence, name: TableName) -> Option<Draft> {
    let (catalog, is_duckdb) = (&evidence.catalog, evidence.engine == Engine::DuckDb);
    let mut query = query_of(evidence).filter(|_| !depends_on_the_moment(evidence))?;
    let mut columns = evidence.columns.clone();
    if is_duckdb {
        columns.iter_mut().for_each(|name| name.make_ascii_lowercase());
        lower_sort_keys(&mut query);
    }
    let mut view = View::new(query, &columns, name, evidence.engine)?;
    let (order, filter) = (view.take_order()?, view.take_parameters()?);
    let limits = [
        view.query.limit_clause.take().map(|l| l.to_string()),
        view.query.fetch.take().map(|f| f.to_string()),
    ];
    if has_parameter(&view.query) {
        return None;
    }
    let _ = walk::edit(&mut view.query, &mut Qualify { catalog, ctes: Vec::new() });

    let quote_ident = |name: &str| evidence.engine.quote_ident(name);
    let outputs = view.names.iter().zip(&evidence.columns).map(|(stored, shown)| match stored == shown {
        true => quote_ident(stored),
        false => format!("{} AS {}", quote_ident(stored), quote_ident(shown)),
    });
    let mut rewrite = format!("SELECT {} FROM {}", outputs.collect::<Vec<_>>().join(", "), view.name);
    rewrite.extend(filter.iter().map(|filter| format!(" WHERE {filter}")));
    rewrite.extend(order.iter().map(|order| format!(" ORDER BY {order}")));
    rewrite.extend(limits.iter().flatten().map(|limit| format!(" {limit}")));

    let mut draft = Draft::default();
    let (name, stored) = (&view.name, afs_sql::pretty(&view.query.to_string()));
    let (what, transform) =
        if is_duckdb { ("table", "summary_table") } else { ("view", "materialized_view") };
    if is_duckdb {
        // It would name an expression by its text, which is not quite as it was.
        let names: Vec<_> = view.names.iter().map(|name| quote_ident(name)).collect();
        draft.setup.push(format!("CREATE TABLE {name} ({}) AS {stored}", names.join(", ")));
    } else {
        draft.setup.push(format!("CREATE MATERIALIZED VIEW {name} AS {stored}"));
        draft.setup.extend(view.searched.first().map(|column| format!("CREATE INDEX ON {name} ({column})")));
    }
    draft.query = Some(afs_sql::pretty(&rewrite));
    draft.reason = format!(
        "Many rows are boiled down to few on every call; the {what} does that once for each refresh."
    );
    draft.transforms = vec![transform.to_owned()];
    draft.promise = 0.5;
    Some(draft)
}

/// DuckDB finds an output by its name in any case, quoted or not.
fn lower_sort_keys(query: &mut Query) {
    if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind) {
        for key in keys {
            if let Expr::Identifier(name) = &mut key.expr {
                name.value.make_ascii_lowercase();
            }
        }
    }
}

/// A stored `now()` or `current_user` would be wrong from the start, not just stale.
fn depends_on_the_moment(evidence: &Evidence) -> bool {
    let texts = evidence.plan.nodes().flat_map(|node| {
        let conditions = [&node.filter, &node.index_condition, &node.join_condition, &node.join_filter];
        conditions.into_iter().flatten().chain(&node.output)
    });
    let is_momentary = |word: String| {
        let volatility =
            evidence.catalog.functions.get(&word).filter(|_| !evidence.catalog.aggregates.contains(&word));
        ["current_", "localtime", "session_user", "getvariable"].iter().any(|start| word.starts_with(start))
            || word == "sample"
            || volatility.is_some_and(|known| *known != Volatility::Immutable)
                && !TIMELESS.contains(&word.as_str())
    };
    let sql = evidence.statement.sql.to_lowercase();
    // The plan's nodes leave out the arguments of a function in `FROM`, and the rows of `VALUES`.
    // On DuckDB a view over files is listed as a table.
    let is_view = |table: &&Table| table.kind == TableKind::View || evidence.engine == Engine::DuckDb;
    let views = evidence.catalog.relations().filter(is_view).filter_map(|view| view.definition.as_ref());
    let has_keyword = |text: &String| {
        let mut words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
        words.any(|word| MOMENTARY.iter().any(|keyword| word.eq_ignore_ascii_case(keyword)))
    };
    let called = query_of(evidence).map(|query| called_functions(&query)).unwrap_or_default();
    has_keyword(&sql)
        || views.clone().any(has_keyword)
        || texts.chain(views).flat_map(|text| printed::term(text).words).chain(called).any(is_momentary)
        || ["'now'", "'today'", "'yesterday'", "'tomorrow'"].iter().any(|moment| sql.contains(moment))
}

fn called_functions(query: &Query) -> Vec<String> {
    let mut names = Vec::new();
    let _ = walk::read_expressions(query, |expr| {
        if let Expr::Function(function) = expr {
            names.push(function_name(function));
        }
        ControlFlow::<()>::Continue(())
    });
    names
}

fn has_parameter(node: &impl sqlparser::ast::Visit) -> bool {
    any_expr(node, |expr| matches!(expr, Expr::Value(value) if matches!(value.value, Value::Placeholder(_))))
}

/// Gives tables their schemas. The view is made by a login whose search path need not be the application's.
struct Qualify<'a> {
    catalog: &'a Catalog,
    /// The names of the CTEs seen so far, which hide tables.
    ctes: Vec<String>,
}

impl VisitorMut for Qualify<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.ctes.extend(ctes.map(|cte| folded(&cte.alias.name)));
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, relation: &mut ObjectName) -> ControlFlow<()> {
        let bare = match relation.0.as_slice() {
            [only] => only.as_ident().map(folded),
            _ => None,
        };
        if let Some(bare) = bare.filter(|name| !self.ctes.contains(name))
            && let Some(table) = self.catalog.table(&TableName::new("", bare))
        {
            let parts = [&table.name.schema, &table.name.name].map(|part| spelled(part, self.catalog.engine));
            *relation = ObjectName::from(Vec::from(parts));
        }
        ControlFlow::Continue(())
    }
}

/// The view's query, as the parts that belong to each call are taken out of it.
struct View {
    name: TableName,
    engine: Engine,
    query: Query,
    /// Its columns' distinct names, the statement's own first.
    names: Vec<String>,
    /// The names that several of the statement's columns share.
    repeated: Vec<String>,
    /// The quoted columns that a call searches it by.
    searched: Vec<String>,
}

impl View {
    fn new(mut query: Query, columns: &[String], name: TableName, engine: Engine) -> Option<Self> {
        let (mut names, mut repeated) = (Vec::<String>::new(), Vec::new());
        for (column, at) in columns.iter().zip(0..) {
            let is_repeat = names.contains(column);
            names.push(if is_repeat { format!("{column}_{}", at + 1) } else { column.clone() });
            if is_repeat {
                repeated.push(column.clone());
                let projection = &mut select_of(&mut query)?.projection;
                let item = (projection.len() == columns.len()).then(|| &mut projection[at])?;
                *item = SelectItem::ExprWithAlias {
                    expr: output(item)?.clone(),
                    alias: spelled(&names[at], engine),
                };
            }
        }
        Some(Self { name, engine, query, names, repeated, searched: Vec::new() })
    }

    /// The view's column for an expression, which is added where it is missing.
    fn column_for(&mut self, wanted: &Expr) -> Option<String> {
        let select =
            select_of(&mut self.query).filter(|select| select.projection.len() == self.names.len())?;
        let at = select.projection.iter().position(|item| output(item) == Some(wanted)).or_else(|| {
            select.distinct.is_none().then_some(())?;
            self.names.push(format!("hidden_{}", self.names.len() + 1));
            let alias = spelled(self.names.last()?, self.engine);
            select.projection.push(SelectItem::ExprWithAlias { expr: wanted.clone(), alias });
            Some(self.names.len() - 1)
        })?;
        Some(self.names[at].clone())
    }

    /// A view has no order, so the sort keys become its columns and each call sorts by them.
    fn take_order(&mut self) -> Option<Option<String>> {
        let Some(order) = self.query.order_by.clone() else { return Some(None) };
        let mut keys = match order.kind {
            OrderByKind::Expressions(keys) => keys,
            OrderByKind::All(options) => by_position(self.names.len(), &options),
        };
        for key in &mut keys {
            let column = match &key.expr {
                Expr::Value(position) => {
                    self.names.get(position.to_string().parse::<usize>().ok()?.checked_sub(1)?)?.clone()
                }
                Expr::Identifier(name) if self.repeated.contains(&folded(name)) => return None,
                Expr::Identifier(name) if self.names.contains(&folded(name)) => folded(name),
                other => self.column_for(other)?,
            };
            let stored = spelled(&column, self.engine);
            // Alone, a shared name would mean one of the call's outputs.
            key.expr = match self.repeated.contains(&column) {
                true => Expr::CompoundIdentifier(vec![spelled(&self.name.name, self.engine), stored]),
                false => Expr::Identifier(stored),
            };
        }
        // DISTINCT ON picks its rows by the order, so there the view keeps it as well.
        if select_of(&mut self.query).is_none_or(|select| select.distinct.is_none()) {
            self.query.order_by = None;
        }
        Some(Some(keys.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")))
    }

    /// A condition on grouping keys keeps or drops whole groups, so it can wait until the view is read.
    fn take_parameters(&mut self) -> Option<Option<Expr>> {
        let Some(select) = select_of(&mut self.query).filter(|select| has_parameter(&select.selection))
        else {
            return Some(None);
        };
        let key = |key: &Expr| match key.to_string().parse::<usize>() {
            Ok(position) => output(select.projection.get(position.checked_sub(1)?)?).cloned(),
            Err(_) => Some(key.clone()),
        };
        let keys: Vec<_> = match &select.group_by {
            GroupByExpr::Expressions(grouped, _) => grouped.iter().map(key).collect::<Option<_>>()?,
            // Only columns are looked for among the keys, and each that is an output is one.
            GroupByExpr::All(_) => select.projection.iter().filter_map(output).cloned().collect(),
        };
        let is_windowed = |expr: &Expr| match expr {
            Expr::Function(function) => function.over.is_some(),
            other => matches!(other, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_)),
        };
        // With no key there is a row even when the condition is false.
        if keys.is_empty() || select.distinct.is_some() || any_expr(&*select, is_windowed) {
            return None;
        }
        let (mut moved, kept): (Vec<_>, Vec<_>) =
            conjuncts(select.selection.as_ref()?).into_iter().cloned().partition(has_parameter);
        select.selection = all_of(kept);
        let outcome = walk::edit_expressions(&mut moved, |expr| match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => {
                match keys.contains(expr).then(|| self.column_for(expr)).flatten() {
                    Some(column) => {
                        self.searched.push(self.engine.quote_ident(&column));
                        *expr = Expr::Identifier(spelled(&column, self.engine));
                        ControlFlow::Continue(())
                    }
                    None => ControlFlow::Break(()),
                }
            }
            _ => ControlFlow::Continue(()),
        });
        outcome.is_continue().then(|| all_of(moved))
    }
}
