//! Splits a large table by the column that the statement takes a broad slice of, so that only that slice is read.

use afs_core::{Column, Draft, Evidence, Operator, TypeCategory, quote_ident};
use afs_sql::PartitionScheme;

use crate::reading::{Filter, Reading, Search};

const MIN_ROWS: f64 = 10_000.0;
/// With more partitions than this, planning takes back much of the gain.
const MAX_PARTITIONS: i32 = 40;

pub(super) fn draft(evidence: &Evidence) -> Option<Draft> {
    let reading = Reading::new(&evidence.plan, &evidence.catalog);
    let is_large =
        |access: &&crate::reading::Access| access.table_rows >= MIN_ROWS && reading.share(access) > 0.25;
    reading.accesses.iter().filter(is_large).find_map(|access| {
        let is_wasteful = reading.steps.rows(access.step) < 0.5 * access.table_rows && access.scans[0].operator() == Operator::SeqScan;
        let mut filters = reading.filters(access);
        filters.sort_by(|a, b| a.selectivity.total_cmp(&b.selectivity));
        let choice = |filter: &Filter| {
            let column = access.column(filter.term()?)?;
            Some((column, scheme(filter, column, evidence)?))
        };
        let (column, scheme) = filters.iter().filter(|_| is_wasteful).find_map(choice)?;
        let mut draft = Draft::default();
        draft.setup = afs_sql::partition(&evidence.catalog, access.table, &column.name, &scheme).ok()?.setup;
        let (table, key) = (quote_ident(&access.table.name.name), quote_ident(&column.name));
        draft.reason = format!("All of {table} is read for one slice of {key}; partitions let the rest be skipped.");
        draft.notes = vec![
            "Rows outside the partitions go to a default one, so add partitions as the data grows. The old table \
             stays, renamed and empty, for the undo."
                .to_owned(),
        ];
        draft.transforms = vec!["partitioning".to_owned()];
        draft.promise = 0.3;
        Some(draft)
    })
}

fn scheme(filter: &Filter, column: &Column, evidence: &Evidence) -> Option<PartitionScheme> {
    let known = column.statistics.as_ref()?;
    match (&filter.search, column.category) {
        (
            Search::Range(..) | Search::Equal(_),
            TypeCategory::Date | TypeCategory::Timestamp | TypeCategory::TimestampTz,
        ) => {
            let values = known.histogram.iter().chain(known.common.iter().map(|(value, _)| value));
            let months: Vec<_> = values.filter_map(|value| month_number(value)).collect();
            let (first, last) = (*months.iter().min()?, *months.iter().max()?);
            let step = [1, 3, 12, 120]
                .into_iter()
                .find(|step| (last - first) / step < MAX_PARTITIONS)
                .filter(|_| last > first)?;
            let zone = if column.category == TypeCategory::TimestampTz { " 00:00+00" } else { "" };
            let starts = (first / step..=last / step + 1).map(|period| period * step);
            Some(PartitionScheme::Range(
                starts.map(|month| format!("{:04}-{:02}-01{zone}", month / 12, month % 12 + 1)).collect(),
            ))
        }
        // Only the statement's own literals are named, so that no value from the table reaches a report.
        (
            Search::Equal(_) | Search::Among(_),
            TypeCategory::Text | TypeCategory::Enum | TypeCategory::Integer,
        ) => {
            let is_category = known.distinct.is_some_and(|count| count <= f64::from(MAX_PARTITIONS));
            let is_written = !filter.values.is_empty() && evidence.statement.params.is_empty();
            (is_category && is_written).then(|| PartitionScheme::List(filter.values.clone()))
        }
        _ => None,
    }
}

/// Months since year 0, from a date in ISO form.
fn month_number(date: &str) -> Option<i32> {
    let mut parts = date.splitn(3, '-').map(str::parse::<i32>);
    Some(parts.next()?.ok()? * 12 + parts.next()?.ok()? - 1)
}
