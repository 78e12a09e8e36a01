//! What each statement does to each table, scaled to a day.

mod joins;
pub(crate) mod plan;

use std::collections::BTreeMap;

use afs_core::{Plan, TableName};
use afs_sql::usage::{self, Usage};
pub(crate) use afs_sql::usage::{AGGREGATES, ColumnWrite, TableUse, sort_unique};
use rayon::prelude::*;

use crate::input::Query;
use crate::number::total;
use crate::options::Thresholds;
use crate::report::{Skipped, SkippedKind};
use crate::schema::{ColumnId, TableId, Tables};

/// Reasons to skip a statement that could have had no advice.
pub(crate) const NEVER_RUN: &str = "too little data: it has zero executions";
pub(crate) const NO_TABLE: &str = "it touches no table";

const BATCH: usize = 256;
/// More than the parser wants, so that it need not map a stack for each statement. Unused pages cost nothing.
const BATCH_STACK: usize = 96 << 20;

/// A statement that could be analysed.
pub(crate) struct Statement<'a> {
    pub(crate) query: &'a Query,
    position: usize,
    pub(crate) per_day: f64,
    pub(crate) writes: bool,
    pub(crate) aggregates: bool,
    pub(crate) join_count: u64,
    /// How many columns it returns.
    pub(crate) outputs: usize,
    /// Whether it reads no view, and nothing that the input lacks.
    pub(crate) names_only_tables: bool,
    pub(crate) plan: Option<Box<Plan>>,
    /// One entry for each table, in the order of their ids.
    pub(crate) uses: Vec<TableUse>,
    pub(crate) joins: Vec<JoinUse>,
}

/// An equality join, the same whichever way round it was written.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct JoinKey {
    pub(crate) fact: TableId,
    pub(crate) dimension: TableId,
    /// Pairs of the fact's and the dimension's column, sorted. Empty when they could not be found.
    pub(crate) on: Vec<(ColumnId, ColumnId)>,
}

#[derive(Debug)]
pub(crate) struct JoinUse {
    pub(crate) key: JoinKey,
    /// The dimension's columns that the statement needs, besides the join's own.
    pub(crate) columns: Vec<ColumnId>,
    /// The input's own list of them, which may name columns that the schema lacks.
    pub(crate) listed: Vec<String>,
    /// The fraction of the statement's time that the join takes.
    pub(crate) share: f64,
    pub(crate) share_is_guessed: bool,
    /// Whether the statement starts from given rows of the dimension.
    pub(crate) from_dimension: bool,
    /// Whether the fact's rows are fetched as children of those rows.
    pub(crate) fetches_children: bool,
}

impl Statement<'_> {
    pub(crate) fn id(&self) -> String {
        query_id(self.query, self.position)
    }

    pub(crate) fn ms(&self) -> f64 {
        self.query.avg_elapsed_time_ms
    }

    /// The rows that one execution writes; one where the input does not say.
    pub(crate) fn rows(&self) -> f64 {
        self.query.avg_rows.unwrap_or(1.0)
    }

    pub(crate) fn use_of(&self, table: TableId) -> Option<&TableUse> {
        self.uses.binary_search_by_key(&table, |used| used.table).ok().map(|at| &self.uses[at])
    }

    pub(crate) fn is_transactional(&self, thresholds: &Thresholds) -> bool {
        self.writes || (self.join_count <= 1 && !self.aggregates && self.ms() < thresholds.oltp_max_ms)
    }

    pub(crate) fn is_analytical(&self, thresholds: &Thresholds) -> bool {
        !self.is_transactional(thresholds)
            && (self.aggregates || self.join_count > 2 || self.ms() > thresholds.analytics_min_ms)
    }
}

impl JoinKey {
    pub(crate) fn fact_columns(&self) -> Vec<ColumnId> {
        self.on.iter().map(|pair| pair.0).collect()
    }

    pub(crate) fn dimension_columns(&self) -> Vec<ColumnId> {
        self.on.iter().map(|pair| pair.1).collect()
    }
}

/// The statements, indexed by table.
pub(crate) struct Statements<'a> {
    pub(crate) list: Vec<Statement<'a>>,
    pub(crate) per_day: f64,
    /// For each table, the positions of its statements and of its use within each.
    by_table: Vec<Vec<(usize, usize)>>,
    /// The same for each join.
    by_join: BTreeMap<JoinKey, Vec<(usize, usize)>>,
}

impl<'a> Statements<'a> {
    pub(crate) fn read(
        queries: &'a [Query],
        hours: f64,
        tables: &Tables<'_>,
        skipped: &mut Vec<Skipped>,
    ) -> Self {
        let read_batch = |(number, batch): (usize, &'a [Query])| {
            let mut faults = Vec::new();
            let numbered = batch.iter().zip(number * BATCH..);
            let read = numbered
                .filter_map(|(query, position)| read_one(query, position, hours, tables, &mut faults));
            let statements: Vec<_> = stacker::grow(BATCH_STACK, || read.collect());
            (statements, faults)
        };
        let outcomes: Vec<_> = queries.par_chunks(BATCH).enumerate().map(read_batch).collect();
        let mut list = Vec::with_capacity(queries.len());
        let mut by_table = vec![Vec::new(); tables.list.len()];
        let mut by_join: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (statements, faults) in outcomes {
            skipped.extend(faults);
            for statement in statements {
                for (position, used) in statement.uses.iter().enumerate() {
                    by_table[used.table].push((list.len(), position));
                }
                for (position, join) in statement.joins.iter().enumerate() {
                    by_join.entry(join.key.clone()).or_default().push((list.len(), position));
                }
                list.push(statement);
            }
        }
        Self { per_day: total(list.iter().map(|statement| statement.per_day)), list, by_table, by_join }
    }

    /// The statements that touch a table, each with what it does there.
    pub(crate) fn on(&self, table: TableId) -> impl Iterator<Item = (&Statement<'a>, &TableUse)> + Clone {
        self.by_table[table]
            .iter()
            .map(|&(statement, used)| (&self.list[statement], &self.list[statement].uses[used]))
    }

    /// The positions of those statements.
    pub(crate) fn positions(&self, table: TableId) -> impl Iterator<Item = usize> {
        self.by_table[table].iter().map(|place| place.0)
    }

    pub(crate) fn position(&self, table: TableId, id: &str) -> Option<usize> {
        self.positions(table).find(|at| self.list[*at].id() == id)
    }

    /// Every distinct join.
    pub(crate) fn joins(&self) -> impl Iterator<Item = &JoinKey> {
        self.by_join.keys()
    }

    /// The distinct joins from one table to another.
    pub(crate) fn joins_between(&self, fact: TableId, dimension: TableId) -> impl Iterator<Item = &JoinKey> {
        let later = self.by_join.range(JoinKey { fact, dimension, on: Vec::new() }..).map(|(key, _)| key);
        later.take_while(move |key| (key.fact, key.dimension) == (fact, dimension))
    }

    /// The statements that have a join.
    pub(crate) fn with_join(
        &self,
        key: &JoinKey,
    ) -> impl Iterator<Item = (&Statement<'a>, &JoinUse)> + Clone {
        let places = self.by_join.get(key).into_iter().flatten();
        places.map(|&(statement, join)| (&self.list[statement], &self.list[statement].joins[join]))
    }

    /// The dimension's columns that any statement with this join needs.
    pub(crate) fn joined_columns(&self, key: &JoinKey) -> Vec<ColumnId> {
        let mut columns = self.with_join(key).flat_map(|(_, join)| join.columns.iter().copied()).collect();
        sort_unique(&mut columns);
        columns
    }

    /// Executions a day of a table's statements that pass a test.
    pub(crate) fn per_day_where(
        &self,
        table: TableId,
        test: impl Fn(&Statement<'a>, &TableUse) -> bool,
    ) -> f64 {
        total(
            self.on(table)
                .filter(|(statement, used)| test(statement, used))
                .map(|(statement, _)| statement.per_day),
        )
    }
}

fn query_id(query: &Query, position: usize) -> String {
    query.query_id.clone().unwrap_or_else(|| format!("queries[{position}]"))
}

fn read_one<'a>(
    query: &'a Query,
    position: usize,
    hours: f64,
    tables: &Tables<'_>,
    faults: &mut Vec<Skipped>,
) -> Option<Statement<'a>> {
    let mut skip = |kind, reason: String| faults.push(Skipped::new(kind, &query_id(query, position), reason));
    let reading = if query.executions == 0 {
        Err(NEVER_RUN.to_owned())
    } else {
        usage::read(&query.sql_text, &tables.catalog, &|name| tables.relation(name))
            .map_err(|error| error.message().to_owned())
    };
    let mut reading = reading.map_err(|reason| skip(SkippedKind::Query, reason)).ok()?;

    let joined = query.joins.iter().flat_map(|join| [&join.left_table, &join.right_table]);
    for name in query.tables.iter().chain(joined) {
        add_listed_table(&mut reading, name, tables);
    }
    let mut unknown = std::mem::take(&mut reading.unknown);
    unknown.sort_by_cached_key(|name| name.to_lowercase());
    unknown.dedup_by(|a, b| a.eq_ignore_ascii_case(b));
    let unknown_tables = || {
        let name = |name: &String| {
            let why =
                if tables.is_ambiguous(name) { " (several schemas have it: set search_path)" } else { "" };
            format!("{name}{why}")
        };
        format!("unknown table {}", unknown.iter().map(name).collect::<Vec<_>>().join(", "))
    };
    let usable = |table: TableId| tables.list[table].unusable().is_none();
    if !reading.occurrences.iter().any(|used| usable(used.table)) {
        let reason = match (unknown.is_empty(), reading.occurrences.is_empty()) {
            (false, _) => unknown_tables(),
            (true, true) => NO_TABLE.to_owned(),
            (true, false) => "too little data: its tables have no rows".to_owned(),
        };
        skip(SkippedKind::Query, reason);
        return None;
    }
    if !unknown.is_empty() {
        skip(SkippedKind::PartOfQuery, format!("{}; its other tables are analysed", unknown_tables()));
    }

    let plan = query.plan.as_ref().and_then(plan::read);
    let mut joins = joins::resolve(&reading, query, plan.as_ref(), unknown.len(), tables);
    joins.retain(|join| usable(join.key.fact) && usable(join.key.dimension));
    let mut uses = usage::merge(reading.occurrences, &tables.catalog);
    uses.retain(|used| usable(used.table));
    for join in joins.iter().filter(|join| join.fetches_children) {
        if let Ok(parent) = uses.binary_search_by_key(&join.key.dimension, |used| used.table) {
            uses[parent].with_children = true;
        }
    }
    let counted = || reading.join_count.max(query.joins.len() as u64);
    Some(Statement {
        query,
        position,
        per_day: query.executions as f64 * 24.0 / hours,
        writes: reading.writes,
        aggregates: reading.aggregates,
        outputs: reading.outputs,
        names_only_tables: unknown.is_empty() && !reading.has_views,
        // The times of steps come from their rows.
        plan: plan.filter(|plan| plan.root.estimated_rows > 0.0 || reading.writes).map(Box::new),
        join_count: query.join_count.filter(|count| *count > 0).unwrap_or_else(counted),
        uses,
        joins,
    })
}

/// Adds a table that the input lists for the statement, such as one behind a view.
fn add_listed_table(reading: &mut Usage, name: &str, tables: &Tables<'_>) {
    let mut mentioned = reading.occurrences.iter().map(|used| &tables.list[used.table].input.name);
    let mut own = reading.ctes.iter().map(String::as_str).chain(["dual"]);
    if own.any(|own| own.eq_ignore_ascii_case(name)) || mentioned.any(|known| known == name) {
        return;
    }
    match tables.named(name) {
        Some(table) if reading.occurrences.iter().any(|used| used.table == table) => {}
        Some(table) => reading.occurrences.push(TableUse { table, ..TableUse::default() }),
        None if tables.relation(&TableName::new("", name)).is_some() => {}
        None => reading.unknown.push(name.to_owned()),
    }
}
