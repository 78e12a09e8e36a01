//! Which changes answer which pattern.
//!
//! They come from a pattern's type and objects with the input, never from its figures, so a pattern from
//! another program's detector gets the same changes.

use std::collections::BTreeMap;

use crate::advisor::Advisor;
use crate::change::{Change, ChangeType};
use crate::detect::{DetectedPattern, PatternType};
use crate::input::Field;
use crate::number::total;
use crate::schema::{ColumnId, TableId};
use crate::types::Family;
use crate::workload::{JoinKey, sort_unique};

/// A table whose writes are at most this fraction of its executions can have a read-only view.
const RARE_WRITES: f64 = 0.05;
/// A quicker answer is not worth having stale.
const WORTH_STORING_MS: f64 = 5.0;

/// The error is the reason to skip the pattern.
pub(crate) fn changes(advisor: &Advisor<'_>, pattern: &DetectedPattern) -> Result<Vec<Change>, String> {
    let object = |at: usize| pattern.affected_objects.get(at).ok_or("it lacks an affected object".to_owned());
    let usable = |table: TableId| {
        advisor.tables.list[table].unusable().map_or(Ok(table), |reason| Err(reason.to_owned()))
    };
    let table = |at| {
        let name = object(at)?;
        usable(advisor.tables.named(name).ok_or_else(|| format!("unknown table {name}"))?)
    };
    let mut changes = match pattern.pattern_type {
        PatternType::MissingIndex => vec![for_index(advisor, pattern, table(0)?)?],
        PatternType::LobCliff => {
            let name = object(0)?;
            let (table, column) =
                advisor.tables.column_named(name).ok_or_else(|| format!("unknown column {name}"))?;
            for_lob(advisor, usable(table)?, column)
        }
        PatternType::ExpensiveJoin => for_join(advisor, join_of(advisor, pattern, table(0)?, table(1)?)?),
        PatternType::DocumentCandidate => for_document(advisor, table(0)?),
        PatternType::RelationalCandidate => for_relational(advisor, table(0)?),
        PatternType::DualityOpportunity => for_duality(advisor, table(0)?),
    };
    if !advisor.tables.is_oracle() {
        use ChangeType::{CompressLob, CreateIndex, DenormalizeColumns, PromoteFields};
        // PostgreSQL reads rows faster than documents, and has no use for the other copies.
        changes
            .retain(|it| matches!(it.kind, CreateIndex | CompressLob | DenormalizeColumns | PromoteFields));
        if let PatternType::ExpensiveJoin
        | PatternType::RelationalCandidate
        | PatternType::DualityOpportunity = pattern.pattern_type
        {
            changes.extend(for_statements(advisor, table(0)?));
        }
    }
    Ok(changes)
}

fn for_index(advisor: &Advisor<'_>, pattern: &DetectedPattern, table: TableId) -> Result<Change, String> {
    let id = pattern.metrics.get("query_id").and_then(|id| id.as_str()).unwrap_or_default();
    let at = advisor.statements.position(table, id).ok_or("its query_id is no statement on its table")?;
    let (statement, info) = (&advisor.statements.list[at], &advisor.tables.list[table]);
    let columns = match &statement.query.missing_index {
        Some(it) if !advisor.tables.is_oracle() => {
            it.index.keys.iter().filter_map(|key| info.column(key.column.as_ref()?)).collect()
        }
        _ => statement
            .use_of(table)
            .map(|used| used.looked_up.clone())
            .filter(|it| !it.is_empty())
            .ok_or("its statement looks nothing up")?,
    };
    Ok(Change { query: Some(at), ..Change::new(ChangeType::CreateIndex, table, columns) })
}

/// For each planned read that is mostly of this table, its rewrite and its stored result.
fn for_statements(advisor: &Advisor<'_>, table: TableId) -> Vec<Change> {
    let mut changes = Vec::new();
    for at in advisor.statements.positions(table) {
        let (statement, rows) = (&advisor.statements.list[at], |id: TableId| advisor.tables.list[id].rows);
        if statement.plan.is_some()
            && !statement.writes
            && statement.uses.iter().all(|used| rows(used.table) <= rows(table))
        {
            let kinds = [
                (ChangeType::RewriteQuery, !statement.query.rewrites.is_empty()),
                (ChangeType::MaterializedView, statement.aggregates && statement.ms() >= WORTH_STORING_MS),
            ];
            let kinds = kinds.into_iter().filter(|(_, applies)| *applies);
            changes.extend(
                kinds.map(|(kind, _)| Change { query: Some(at), ..Change::new(kind, table, Vec::new()) }),
            );
        }
    }
    changes
}

fn for_lob(advisor: &Advisor<'_>, table: TableId, id: ColumnId) -> Vec<Change> {
    let column = &advisor.tables.list[table].columns[id];
    // A CLOB of unknown content is often JSON.
    let splits = advisor.holds_json(table, id).unwrap_or(true) && !column.input.generated;
    let compressed = match &column.input.compression_method {
        Some(method) => advisor.tables.is_oracle() || method.eq_ignore_ascii_case("lz4"),
        None => false,
    };
    let kinds = [
        (ChangeType::SplitDocument, splits),
        (ChangeType::SeparateLobTable, true),
        (ChangeType::CompressLob, !compressed && !advisor.lacks_lz4),
    ];
    let kinds = kinds.into_iter().filter(|(_, applies)| *applies);
    let read = queried_fields(advisor, table, id).filter(|_| !advisor.tables.is_oracle());
    let promotion =
        read.map(|fields| Change { fields, ..Change::new(ChangeType::PromoteFields, table, vec![id]) });
    kinds
        .map(|(kind, _)| Change::new(kind, table, vec![id]))
        .chain(promotion)
        .chain(view_if_mixed(advisor, table))
        .collect()
}

/// The join that a pattern means: the one on its columns, or else the busiest between its tables.
fn join_of<'s>(
    advisor: &'s Advisor<'_>,
    pattern: &DetectedPattern,
    a: TableId,
    b: TableId,
) -> Result<&'s JoinKey, String> {
    let statements = &advisor.statements;
    let rank = |key: &JoinKey| {
        let columns = serde_json::json!(advisor.tables.list[key.fact].names(key.fact_columns()));
        let per_day = total(statements.with_join(key).map(|(statement, _)| statement.per_day));
        (key.fact == a && pattern.metrics.get("join_columns") == Some(&columns), per_day as u64)
    };
    let keys = statements.joins_between(a, b).chain(statements.joins_between(b, a));
    keys.max_by_key(|key| rank(key)).ok_or("no statement joins its tables on equal columns".to_owned())
}

fn for_join(advisor: &Advisor<'_>, key: &JoinKey) -> Vec<Change> {
    let (fact, dimension) = (&advisor.tables.list[key.fact], &advisor.tables.list[key.dimension]);
    let copied = advisor.statements.joined_columns(key);
    let from_dimension = advisor.statements.with_join(key).any(|(_, join)| join.from_dimension);
    let kinds = [
        // A copy in the fact would show every reader what the dimension's policies hide.
        (ChangeType::DenormalizeColumns, !dimension.input.row_security),
        (ChangeType::MaterializedView, true),
        (ChangeType::CacheDimension, true),
        (
            ChangeType::CreateIndex,
            !advisor.has_plans && from_dimension && fact.has_index_on(&key.fact_columns()) == Some(false),
        ),
    ];
    let changes = kinds.into_iter().filter(|(_, applies)| *applies).map(|(kind, _)| {
        let columns = if kind.copies_dimension() { copied.clone() } else { key.fact_columns() };
        Change { join: Some(key.clone()), ..Change::new(kind, key.fact, columns) }
    });
    changes.filter(|change| !change.columns.is_empty()).chain(view_if_mixed(advisor, key.dimension)).collect()
}

fn for_document(advisor: &Advisor<'_>, id: TableId) -> Vec<Change> {
    let table = &advisor.tables.list[id];
    let mut core: Vec<_> =
        advisor.statements.on(id).flat_map(|(_, used)| used.looked_up.iter().copied()).collect();
    core.extend(table.keys.iter().flatten());
    core.extend(table.references.iter().flat_map(|key| key.on.iter().map(|pair| pair.0)));
    sort_unique(&mut core);
    let optional = table.columns.iter().enumerate().filter(|(id, column)| {
        let scalar = !column.family.is_json() && column.family != Family::LargeOpaque;
        scalar && column.input.nullable == Some(true) && core.binary_search(id).is_err()
    });
    let optional: Vec<_> = optional.map(|(id, _)| id).collect();

    let mut changes = [ChangeType::ConvertToJson, ChangeType::DualityView]
        .map(|kind| Change::new(kind, id, Vec::new()))
        .to_vec();
    if optional.len() > 1 {
        changes.push(Change::new(ChangeType::HybridJsonColumn, id, optional));
    }
    changes
}

fn for_relational(advisor: &Advisor<'_>, table: TableId) -> Vec<Change> {
    let documents = advisor
        .document_columns(table)
        .into_iter()
        .map(|column| (column, queried_fields(advisor, table, column)));
    let (queried, untouched): (Vec<_>, Vec<_>) = documents.partition(|(_, fields)| fields.is_some());
    let mut changes = Vec::new();
    for (column, fields) in if queried.is_empty() { untouched } else { queried } {
        let fields = fields.unwrap_or_else(|| listed_fields(advisor, table, column).cloned().collect());
        for kind in [ChangeType::Normalize, ChangeType::PromoteFields] {
            changes.push(Change { fields: fields.clone(), ..Change::new(kind, table, vec![column]) });
        }
    }
    changes.extend(view_if_mixed(advisor, table));
    changes
}

fn listed_fields<'s>(
    advisor: &'s Advisor<'_>,
    table: TableId,
    column: ColumnId,
) -> impl Iterator<Item = &'s Field> {
    advisor.tables.list[table].columns[column].input.fields.iter().filter(|field| !field.path.is_empty())
}

/// The fields that reads take from a document, if any does. Where a parameter hides a field's name, as it
/// does in `pg_stat_statements`, it may be any of those that the input lists.
fn queried_fields(advisor: &Advisor<'_>, table: TableId, column: ColumnId) -> Option<Vec<Field>> {
    let reads = advisor.statements.on(table).filter(|(statement, _)| !statement.writes);
    let mut numeric: BTreeMap<&[String], bool> = BTreeMap::new();
    for (_, field) in reads.flat_map(|(_, used)| &used.fields).filter(|(id, _)| *id == column) {
        *numeric.entry(&field.path).or_default() |= field.numeric;
    }
    numeric.first_key_value()?;
    if numeric.remove([].as_slice()).is_some() {
        let is_any = advisor
            .statements
            .on(table)
            .flat_map(|(_, used)| &used.fields)
            .any(|(_, it)| it.path.is_empty() && !it.numeric);
        for field in listed_fields(advisor, table, column).filter(|field| is_any || field.numeric) {
            *numeric.entry(&field.path).or_default() |= field.numeric;
        }
    }
    Some(
        numeric
            .into_iter()
            .map(|(path, numeric)| Field { path: path.to_vec(), numeric, avg_size: None })
            .collect(),
    )
}

fn for_duality(advisor: &Advisor<'_>, id: TableId) -> Vec<Change> {
    let (statements, table) = (&advisor.statements, &advisor.tables.list[id]);
    let mut changes = vec![Change::new(ChangeType::DualityView, id, Vec::new())];

    let transactions =
        statements.on(id).filter(|(statement, _)| statement.is_transactional(&advisor.options.thresholds));
    let mut wanted = table.row_key.clone();
    for (_, used) in transactions.filter(|(_, used)| !used.whole_row) {
        wanted.extend(used.read.iter().copied().chain(used.updated.iter().map(|write| write.column)));
    }
    sort_unique(&mut wanted);
    if (table.row_key.len() + 1..table.columns.len()).contains(&wanted.len()) {
        changes.push(Change::new(ChangeType::PartialDualityView, id, wanted));
    }

    let writes = statements.per_day_where(id, |_, used| used.changes_rows());
    if writes <= RARE_WRITES * statements.per_day_where(id, |_, _| true) {
        changes.push(Change::new(ChangeType::ReadOnlyDualityView, id, Vec::new()));
    }

    // A row's age is a moment that is always there and never updated. Rows that others point at must stay.
    let age = table.columns.iter().enumerate().position(|(column, info)| {
        let updated = || statements.on(id).any(|(_, used)| used.write_of(column).is_some());
        info.family == Family::Moment && info.input.nullable == Some(false) && !updated()
    });
    changes.extend(
        age.filter(|_| !table.referenced)
            .map(|age| Change::new(ChangeType::HotColdDualityView, id, vec![age])),
    );
    changes
}

/// A duality view, if the table is both read as objects and analysed.
fn view_if_mixed(advisor: &Advisor<'_>, table: TableId) -> Option<Change> {
    let as_objects = advisor.statements.on(table).any(|(_, used)| used.whole_row || used.with_children);
    (as_objects && advisor.access_mix(table).1 > 0.0)
        .then(|| Change::new(ChangeType::DualityView, table, Vec::new()))
}
