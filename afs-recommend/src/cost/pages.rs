//! What a change takes in PostgreSQL's pages.

use afs_core::Operator;
use afs_propose::layout::{
    ALIGNMENT, HEADER_BYTES, PAGE_BYTES, TOAST_POINTER_BYTES, btree_bytes, padded, row_bytes, widening,
};

use crate::advisor::Advisor;
use crate::change::{Change, ChangeType};
use crate::detect::lob::POSTGRESQL_INLINE_BYTES;
use crate::number::total;
use crate::schema::{ColumnInfo, TableInfo};
use crate::types::Family;
use crate::workload::Statement;

/// A field of a size that is not known.
const FIELD_BYTES: f64 = 12.0;
/// A count, a sum or a mean.
const AGGREGATE_BYTES: f64 = 9.0;

/// The bytes that a change adds. Nothing for one that this does not know how to lay out.
pub(super) fn bytes(advisor: &Advisor<'_>, change: &Change) -> Option<f64> {
    let (table, own) = (&advisor.tables.list[change.table], change.statement(advisor));
    match change.kind {
        _ if advisor.tables.is_oracle() => None,
        ChangeType::CreateIndex => {
            let missing = own.and_then(|it| it.query.missing_index.as_ref());
            Some(missing.map_or_else(|| index(table, &change.columns), |it| it.bytes as f64))
        }
        ChangeType::DenormalizeColumns => {
            let key = change.join.as_ref().filter(|_| crate::proposal::needs_index(advisor, change));
            Some(growth(advisor, change) + key.map_or(0.0, |key| index(table, &key.fact_columns())))
        }
        ChangeType::PromoteFields => Some(growth(advisor, change)),
        ChangeType::MaterializedView => own.map(|statement| view(advisor, statement)),
        ChangeType::CompressLob | ChangeType::RewriteQuery => Some(0.0),
        _ => None,
    }
}

pub(super) fn is_apart(column: &ColumnInfo<'_>) -> bool {
    column.bytes > POSTGRESQL_INLINE_BYTES
}

/// What a change's new columns add to their table.
pub(super) fn growth(advisor: &Advisor<'_>, change: &Change) -> f64 {
    let (table, owner) = (&advisor.tables.list[change.table], change.owner(&advisor.tables));
    let (copies, fields) = match change.kind {
        ChangeType::DenormalizeColumns => (&change.columns[..], 0.0),
        ChangeType::PromoteFields => {
            let listed = &table.columns[change.columns[0]].input.fields;
            let size = |path| Some(f64::from(listed.iter().find(|it| it.path == path)?.avg_size?));
            (&[][..], total(change.fields.iter().map(|it| size(&it.path[..]).unwrap_or(FIELD_BYTES))))
        }
        _ => return 0.0,
    };
    let copies = copies.iter().map(|id| &owner.columns[*id]);
    let with = |wanted: fn(&&ColumnInfo<'_>) -> bool| {
        let own = table.columns.iter().filter(wanted);
        let before = own.clone().fold(HEADER_BYTES, append);
        let deviation = total(own.chain(copies.clone()).map(|it| deviation(it).powi(2))).sqrt();
        widening(before, copies.clone().fold(before, append) + fields, deviation)
    };
    // Rows that lack their optional texts are all of one length, so their padding does not even out.
    let lacking: f64 = table.columns.iter().filter_map(null_share).product();
    table.rows * (lacking * with(|it| null_share(it).is_none()) + (1.0 - lacking) * with(|_| true))
}

fn deviation(column: &ColumnInfo<'_>) -> f64 {
    match column.family.width() {
        Some(width) if column.bytes < width => width / 2.0,
        None if !is_apart(column) => column.input.size_deviation.unwrap_or(ALIGNMENT),
        _ => 0.0,
    }
}

/// A text whose sizes vary by more than their mean is mostly null.
fn null_share(column: &ColumnInfo<'_>) -> Option<f64> {
    let share = 1.0 / (1.0 + (column.bytes / column.input.size_deviation?).powi(2));
    (share > 0.5 && !is_apart(column)).then_some(share)
}

/// A row's length with one more value. Those of a fixed width start at a multiple of it.
fn append(length: f64, column: &ColumnInfo<'_>) -> f64 {
    match column.family.width().filter(|_| !is_numeric(column) && column.family != Family::Fixed(16)) {
        Some(_) if column.bytes >= 1.0 => padded(length, column.bytes.log2().floor().exp2()) + column.bytes,
        _ if is_apart(column) => length + TOAST_POINTER_BYTES,
        _ => length + column.bytes,
    }
}

fn is_numeric(column: &ColumnInfo<'_>) -> bool {
    column.input.data_type.starts_with("numeric")
}

fn index(table: &TableInfo<'_>, columns: &[usize]) -> f64 {
    let values = columns.iter().map(|id| table.columns[*id].input.distinct.unwrap_or(table.rows)).product();
    btree_bytes(table.rows, values, table.bytes_of(columns.iter().copied()))
}

/// The groups of a statement for all values of its parameters.
pub(super) fn stored_rows(advisor: &Advisor<'_>, statement: &Statement<'_>) -> f64 {
    let nodes = || statement.plan.iter().flat_map(|plan| plan.nodes());
    let planned = nodes().find(|node| node.operator().groups()).map(|node| node.estimated_rows);
    let is_limited = nodes().any(|node| node.operator() == Operator::Limit);
    let (mut rows, mut most) =
        (statement.query.avg_rows.filter(|_| !is_limited).or(planned).unwrap_or(1.0), 1.0);
    for used in &statement.uses {
        let table = &advisor.tables.list[used.table];
        rows *= used.looked_up.iter().filter_map(|id| table.columns[*id].input.distinct).product::<f64>();
        most = table.rows.max(most);
    }
    rows.min(most)
}

fn view(advisor: &Advisor<'_>, statement: &Statement<'_>) -> f64 {
    let (rows, mut length, mut bytes) = (stored_rows(advisor, statement), HEADER_BYTES, 0.0);
    let sql = statement.query.sql_text.to_lowercase();
    let (mut computed, mut has_large) = (statement.outputs as f64, sql.contains("avg("));
    for used in &statement.uses {
        let table = &advisor.tables.list[used.table];
        let hidden = used.looked_up.iter().filter(|id| !used.returned.contains(id));
        length += table.bytes_of(used.returned.iter().chain(hidden).copied());
        computed -= used.returned.len() as f64;
        has_large |= used.returned.iter().any(|id| table.columns[*id].family.is_large());
        has_large |= sql.contains("sum(") && used.read.iter().any(|id| is_numeric(&table.columns[*id]));
        if let Some(key) = used.looked_up.first().map(|id| &table.columns[*id]) {
            bytes = btree_bytes(rows, key.input.distinct.unwrap_or(rows), key.bytes);
        }
    }
    // A column that could be large brings a TOAST table, whose index has a page.
    bytes += if has_large { PAGE_BYTES } else { 0.0 };
    bytes + padded(rows * row_bytes(length + computed.max(0.0) * AGGREGATE_BYTES, ALIGNMENT), PAGE_BYTES)
}
