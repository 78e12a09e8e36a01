//! LOB cliffs: a value too large for its row, in a table that is updated often.

use serde_json::json;

use super::{DetectedPattern, Level, PatternType, metrics};
use crate::advisor::Advisor;
use crate::number::{share, tidy, total};
use crate::schema::{ColumnId, ColumnInfo, TableId};
use crate::types::Family;
use crate::workload::{ColumnWrite, Statement};

const ORACLE_INLINE_BYTES: f64 = 4_000.0;
pub(crate) const POSTGRESQL_INLINE_BYTES: f64 = 2_000.0;
/// What one edited field is taken to hold, with its key.
pub(crate) const EDIT_BYTES: f64 = 64.0;

pub(super) fn detect(advisor: &Advisor<'_>, table: TableId) -> Vec<DetectedPattern> {
    let updates_per_day = advisor.statements.per_day_where(table, |_, used| used.updates());
    let columns = advisor.tables.list[table].columns.iter().enumerate();
    let large = columns.filter(|(_, column)| updates_per_day > 0.0 && column.family.is_large());
    large.filter_map(|(column, _)| score(advisor, table, column, updates_per_day)).collect()
}

fn score(
    advisor: &Advisor<'_>,
    table: TableId,
    id: ColumnId,
    updates_per_day: f64,
) -> Option<DetectedPattern> {
    let (thresholds, oracle) = (&advisor.options.thresholds, advisor.tables.is_oracle());
    let (label, column) = (&advisor.tables.list[table].label, &advisor.tables.list[table].columns[id]);
    let engine_limit = if oracle { ORACLE_INLINE_BYTES } else { POSTGRESQL_INLINE_BYTES };
    let inline_limit = thresholds.lob_inline_limit_bytes.unwrap_or(engine_limit);
    let out_of_line = column.input.avg_size.map(|size| size > inline_limit);

    let writes =
        advisor.statements.on(table).filter_map(|(statement, used)| Some((statement, used.write_of(id)?)));
    let column_updates = total(writes.clone().map(|(statement, _)| statement.per_day));
    let known = writes
        .filter_map(|(statement, write)| Some((statement.per_day, selectivity(statement, write, column)?)));
    let known_per_day = total(known.clone().map(|(per_day, _)| per_day));
    // A rare edit among many replacements says nothing about the typical update.
    let selectivity = (known_per_day > column_updates / 2.0)
        .then(|| share(total(known.map(|(per_day, fraction)| per_day * fraction)), known_per_day));

    let binary = column.family == Family::BinaryJson;
    let factors = [
        (out_of_line == Some(true), 0.3),
        (updates_per_day > thresholds.lob_frequent_updates_per_day, 0.3),
        (selectivity.is_some_and(|fraction| fraction < thresholds.lob_small_update_fraction), 0.2),
        (!binary && advisor.holds_json(table, id) == Some(true), 0.2),
    ];
    let risk = tidy(total(factors.iter().filter(|factor| factor.0).map(|factor| factor.1)));
    if risk < thresholds.lob_min_risk {
        return None;
    }

    let (name, data_type) = (&column.input.name, &column.input.data_type);
    let kb = column.input.avg_size.map(|bytes| bytes / 1024.0);
    let size = kb.map_or("of unknown size".to_owned(), |kb| format!("of {kb:.1} kB"));
    Some(DetectedPattern {
        pattern_id: format!("LOB_CLIFF_{label}_{name}"),
        pattern_type: PatternType::LobCliff,
        severity: Level::high_if(risk >= thresholds.lob_high_risk),
        confidence: risk,
        affected_objects: vec![format!("{label}.{name}")],
        description: format!(
            "{label}.{name} is a {data_type} {size}; its table has {updates_per_day:.0} updates a day, of which {column_updates:.0} write it"
        ),
        metrics: metrics(json!({
            "avg_document_size_kb": kb,
            "updates_per_day": updates_per_day,
            "column_updates_per_day": column_updates,
            "update_selectivity": selectivity,
            "storage_type": out_of_line.map(|out| if out { "out_of_line" } else { "in_row" }),
            "format": match column.family {
                Family::BinaryJson if oracle => "OSON",
                Family::BinaryJson => "JSONB",
                Family::LargeOpaque => "BINARY",
                _ => "TEXT",
            },
        })),
        recommendation_hint: format!("Keep what changes often apart from the rest of {label}.{name}"),
    })
}

/// The fraction of the value that an update changes. A replacement does not tell.
pub(crate) fn selectivity(
    statement: &Statement<'_>,
    write: ColumnWrite,
    column: &ColumnInfo<'_>,
) -> Option<f64> {
    let size = column.input.avg_size.filter(|size| *size > 0.0 && write.edits > 0);
    statement.query.update_selectivity.or(size.map(|size| (write.edits as f64 * EDIT_BYTES / size).min(1.0)))
}
