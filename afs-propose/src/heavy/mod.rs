//! The kinds that change freshness or the data model, and so are tried only on request.

mod denormalization;
mod materialized_view;
mod partitioning;
mod promotion;
mod stored_column;

use afs_core::{Catalog, Column, Draft, Engine, Evidence, Kind, Proposer, Result, Table, Trial, async_trait};
use afs_sql::binder::syntax::parse_faithfully;
use afs_sql::binder::{Bound, bind, print};
use sqlparser::ast::{BinaryOperator, Expr, Query, Select, SetExpr, Statement};

pub use self::denormalization::Copies;
pub use self::materialized_view::stored_result;
pub use self::promotion::Promotion;

/// Each kind with its proposer, and what it offers a user who has not asked for it.
type Propose = fn(&Evidence) -> Option<Draft>;
const KINDS: [(Kind, Propose, &str); 4] = [
    (
        Kind::StoredColumn,
        stored_column::draft,
        "A generated column might help, since the same text is parsed on every call",
    ),
    (
        Kind::MaterializedView,
        materialized_view::draft,
        "A materialized view might help, if the answer may be a little stale",
    ),
    (
        Kind::Partitioning,
        partitioning::draft,
        "Partitioning might help, since much of a large table is read only to be thrown away",
    ),
    (
        Kind::Denormalization,
        denormalization::draft,
        "Copying a few columns across a join might help, at a cost to writes",
    ),
];

/// DuckDB has no partitions and no triggers, and a table stands in for the view.
const DUCKDB_KINDS: [(Kind, Propose, &str); 1] = [(
    Kind::MaterializedView,
    materialized_view::draft,
    "A summary table might help, if the answer may be a little stale",
)];

fn kinds_of(evidence: &Evidence) -> &'static [(Kind, Propose, &'static str)] {
    match evidence.engine {
        Engine::PostgreSql => &KINDS,
        Engine::DuckDb => &DUCKDB_KINDS,
        _ => &[],
    }
}

/// Proposes one heavy kind.
pub(crate) struct HeavyProposer(pub Kind);

#[async_trait]
impl Proposer for HeavyProposer {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn propose(&self, evidence: &Evidence, _: &[Trial]) -> Result<Vec<Draft>> {
        let own = kinds_of(evidence).iter().filter(|(kind, ..)| *kind == self.0 && evidence.round == 0);
        let as_jsonb = own
            .clone()
            .filter(|(kind, ..)| *kind == Kind::StoredColumn)
            .filter_map(|_| stored_column::as_jsonb(evidence));
        Ok(own.filter_map(|(_, draft, _)| draft(evidence)).chain(as_jsonb).collect())
    }
}

/// A sentence that names a heavy kind which was not asked for and might help.
pub fn heavy_hint(evidence: &Evidence) -> Option<String> {
    const WORTH_A_HEAVY_KIND_MS: f64 = 5.0;
    if evidence.plan.execution_ms.is_some_and(|ms| ms < WORTH_A_HEAVY_KIND_MS) {
        return None;
    }
    let (kind, _, offer) = kinds_of(evidence)
        .iter()
        .find(|(kind, draft, _)| !evidence.kinds.contains(kind) && draft(evidence).is_some())?;
    Some(format!("{offer}: try --kinds {kind}."))
}

fn read<'a>(sql: &str, catalog: &'a Catalog) -> Option<Bound<'a>> {
    bind(parse_faithfully(sql)?, catalog)
}

/// A statement that has been made to read columns which its tables are about to gain.
fn print_widened<'t>(
    bound: Bound<'_>,
    added: impl Iterator<Item = (&'t Table, &'t String)>,
) -> Option<String> {
    let (mut widened, mut style) = (bound.facts.catalog.clone(), bound.style);
    for (table, name) in added {
        let mut column = Column::default();
        column.name.clone_from(name);
        widened.tables.iter_mut().find(|it| it.name == table.name)?.columns.push(column);
    }
    style.spell_out_stars();
    print(&bind(bound.statement, &widened)?, &style)
}

/// Whether a text has this word with no `.` or `AS` before it, so that a new column of that name could capture it.
fn says_bare(sql: &str, name: &str) -> bool {
    let (sql, name) = (sql.to_lowercase(), name.to_lowercase());
    let is_letter = |c: char| c.is_alphanumeric() || c == '_';
    sql.match_indices(&name).any(|(at, _)| {
        let (before, after) = (&sql[..at], &sql[at + name.len()..]);
        let lead = before.trim_end_matches('"').trim_end();
        let is_word = !before.ends_with(is_letter) && !after.starts_with(is_letter);
        is_word && !lead.ends_with('.') && lead.rsplit(|c| !is_letter(c)).next() != Some("as")
    })
}

/// A name for a new column of `table` that changes the meaning of none of its `statements`. The error says that it has
/// that column.
fn unambiguous(
    catalog: &Catalog,
    statements: &[&str],
    table: &Table,
    name: String,
) -> Result<String, String> {
    let is_taken = |name: &str| {
        catalog.relations().any(|other| other.column(name).is_some())
            || statements.iter().any(|sql| says_bare(sql, name))
    };
    let copy = afs_sql::derived_name(&[&name, "copy"]);
    match [name, copy].into_iter().find(|name| table.column(name).is_some() || !is_taken(name)) {
        Some(name) if table.column(&name).is_none() => Ok(name),
        Some(name) => Err(format!("{} has a column {name} already", table.name)),
        None => Err(format!("no name is free for a new column of {}", table.name)),
    }
}

/// The statement, if it only reads.
fn query_of(evidence: &Evidence) -> Option<Query> {
    match afs_sql::parse(&evidence.statement.sql, evidence.engine).ok()?.pop()? {
        Statement::Query(query) if !evidence.statement.kind.is_write() => Some(*query),
        _ => None,
    }
}

fn select_of(query: &mut Query) -> Option<&mut Select> {
    match &mut *query.body {
        SetExpr::Select(select) => Some(select),
        _ => None,
    }
}

fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            [conjuncts(left), conjuncts(right)].concat()
        }
        Expr::Nested(inner) if !matches!(**inner, Expr::BinaryOp { op: BinaryOperator::Or, .. }) => {
            conjuncts(inner)
        }
        other => vec![other],
    }
}

fn all_of(conditions: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    let guarded = conditions.into_iter().map(|condition| match condition {
        Expr::BinaryOp { op: BinaryOperator::Or, .. } => Expr::Nested(Box::new(condition)),
        other => other,
    });
    guarded.reduce(|left, right| Expr::BinaryOp {
        left: Box::new(left),
        op: BinaryOperator::And,
        right: Box::new(right),
    })
}
