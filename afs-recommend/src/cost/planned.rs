//! A statement's time on PostgreSQL once a change is in place, from its plan and the sizes of its values.

use afs_core::Operator;

use super::pages;
use crate::advisor::Advisor;
use crate::change::{Change, ChangeType};
use crate::input::Rewrite;
use crate::schema::ColumnInfo;
use crate::types::Family;
use crate::workload::{Statement, TableUse, plan};
use afs_propose::layout::PAGE_BYTES;
use afs_propose::timing::{COMPARISON, FETCHED_ROW, INDEX_SEARCH, PAGE, RETURNED_ROW, SCANNED_ROW, Timed};

// Microseconds.
/// Starting and ending a statement.
const CALL: f64 = 10.0;
/// Finding a key in `jsonb` that lies in its row.
const KEY_LOOKUP: f64 = 0.04;
/// Finding a value that is stored apart from its row.
const TOAST_LOOKUP: f64 = 0.7;
/// Parsing one key with its value, or copying it into an edited document.
const JSON_KEY: f64 = 0.04;
const DECOMPRESSED_BYTE: f64 = 0.00042;
const PARSED_BYTE: f64 = 0.0022;
const WRITTEN_BYTE: f64 = 0.0015;
const PGLZ_BYTE: f64 = 0.008;
const LZ4_BYTE: f64 = 0.0006;
const UPDATED_ROW: f64 = 8.0;
const INDEXED_ROW: f64 = 2.0;
const TRIGGER: f64 = 8.0;
/// PostgreSQL keeps a value uncompressed unless that saves a quarter.
const COMPRESSED_BELOW: f64 = 0.8;
/// A quicker statement that uses an index is served well enough by it.
const WORTH_A_SECOND_INDEX_MS: f64 = 1.0;
/// A stored result is taken to be refreshed every hour.
pub const REFRESHES_A_DAY: f64 = 24.0;

/// Whether a change's estimate comes from here. The plans say nothing of compression, and the values' sizes do.
pub(super) fn applies(advisor: &Advisor<'_>, change: &Change) -> bool {
    use ChangeType::*;
    let table = &advisor.tables.list[change.table];
    !advisor.tables.is_oracle()
        && match change.kind {
            CompressLob => table.columns[change.columns[0]].input.raw_size.is_some(),
            CreateIndex | RewriteQuery | DenormalizeColumns | PromoteFields | MaterializedView => {
                advisor.has_plans
            }
            _ => false,
        }
}

/// The milliseconds that a statement would take. Nothing where the change does not serve it, or its plan is not known.
pub(super) fn after_ms(advisor: &Advisor<'_>, change: &Change, statement: &Statement<'_>) -> Option<f64> {
    let (tables, ms) = (&advisor.tables, statement.ms());
    let (table, used) = (&tables.list[change.table], statement.use_of(change.table)?);
    if change.kind == ChangeType::CompressLob {
        let column = &table.columns[change.columns[0]];
        let raw =
            column.input.raw_size.filter(|_| used.updates_any(&change.columns) && is_compressed(column))?;
        let rest = UPDATED_ROW + extraction(column) + keys(column) + column.bytes * WRITTEN_BYTE;
        return Some(ms * (rest + raw * LZ4_BYTE) / (rest + raw * PGLZ_BYTE));
    }
    let timed =
        Some(timed(statement.plan.as_ref()?, advisor)).filter(|it| it.fits(statement.query.avg_pages))?;
    let (steps, whole, own) = (&timed.steps, timed.with_inputs(0), change.statement(advisor));
    let is_own = own.is_some_and(|own| std::ptr::eq(own, statement));
    let scans: Vec<_> = timed.scans_of(&table.name.name).collect();
    let is_scanned = |at: &usize| steps.is(*at, Operator::SeqScan);
    let scanning = |at: &usize| timed.runs(*at) / steps.processes(*at);
    let wider = scans.iter().filter(|at| is_scanned(at)).map(scanning).sum::<f64>()
        * (pages::growth(advisor, change) / PAGE_BYTES * PAGE);
    match change.kind {
        ChangeType::CreateIndex => {
            let index = &own?.query.missing_index.as_ref()?.index;
            let missing =
                statement.query.missing_index.as_ref().filter(|it| afs_propose::serves(index, &it.index))?;
            // The plan is for an average value, and the recorded rows are for those that are really sent.
            let recorded = statement.query.avg_rows.filter(|_| !statement.aggregates && !statement.writes);
            let (found, share) = (f64::from(missing.rows), missing.time_share.clamp(0.0, 1.0));
            let rows = found * recorded.map_or(1.0, |rows| rows.max(1.0) / steps.rows(0).max(1.0));
            let lookups = CALL + f64::from(missing.searches) * INDEX_SEARCH + rows * FETCHED_ROW;
            // With an index in use already, the gain is in the share of today's rows that is spared.
            let today = missing.rows_today.map(|rows| f64::from(rows.max(1)));
            let left_ms = today.map_or(0.0, |today| ms * found / today).max(lookups / 1000.0);
            (today.is_none() || ms >= WORTH_A_SECOND_INDEX_MS).then_some(ms * (1.0 - share) + left_ms)
        }
        ChangeType::RewriteQuery => Some(ms * best_rewrite(advisor, statement).filter(|_| is_own)?.1 / whole),
        ChangeType::DenormalizeColumns => {
            let dimension = &tables.list[change.join.as_ref()?.dimension].name.name;
            let (join, kept, gone) = plan::join_with(steps, dimension)?;
            // Rows that are found through the dimension would have to be scanned for.
            (!steps.is(join, Operator::NestedLoop) || kept < gone).then_some(())?;
            let filter =
                if steps.rows(join) < steps.rows(kept) { steps.rows(kept) * COMPARISON } else { 0.0 };
            let saved = timed.with_inputs(join) - timed.with_inputs(kept) - filter * scanning(&kept) - wider;
            Some(ms * (1.0 - saved / whole))
        }
        ChangeType::PromoteFields => {
            // An index on a field would not serve its column.
            let scan = scans.first().filter(|at| is_scanned(at) || used.field_tests == 0)?;
            let taken = used.fields.iter().filter(|(column, _)| change.columns.contains(column)).count();
            let (tested, shown) = (used.field_tests.min(1), taken.saturating_sub(used.field_tests));
            let rows = steps.rows(*scan).max(statement.query.avg_rows.unwrap_or(0.0));
            let extractions = (tested as f64 * table.rows + shown as f64 * rows) * scanning(scan);
            // Converting the field's text costs as much as finding its key did.
            let rest = whole + extractions * KEY_LOOKUP;
            Some(ms * (rest + wider) / (rest + extractions * extraction(&table.columns[change.columns[0]])))
        }
        ChangeType::MaterializedView if is_own => {
            let (stored, returned) = (pages::stored_rows(advisor, statement), statement.rows());
            let read =
                if statement.uses.iter().any(|it| !it.looked_up.is_empty()) { returned } else { stored };
            Some((CALL + read * (SCANNED_ROW + COMPARISON) + returned * RETURNED_ROW) / 1000.0)
        }
        _ => None,
    }
}

fn timed<'a>(plan: &'a afs_core::Plan, advisor: &'a Advisor<'_>) -> Timed<'a> {
    Timed::new(plan, |name| Some(&*advisor.tables.catalog.tables[advisor.tables.relation(name)?]))
}

/// The rewrite whose plan is quickest, with its microseconds.
pub(crate) fn best_rewrite<'a>(
    advisor: &Advisor<'_>,
    statement: &Statement<'a>,
) -> Option<(&'a Rewrite, f64)> {
    let time = |it: &'a Rewrite| Some((it, timed(&plan::read(&it.plan)?, advisor).with_inputs(0)));
    statement.query.rewrites.iter().filter_map(time).min_by(|a, b| a.1.total_cmp(&b.1))
}

/// The milliseconds that one execution spends on keeping the change true.
pub(super) fn upkeep_ms(advisor: &Advisor<'_>, change: &Change, statement: &Statement<'_>) -> f64 {
    let (table, own) = (&advisor.tables.list[change.table], statement.use_of(change.table));
    let sets = |columns: &[usize]| own.is_some_and(|used| used.inserts || used.updates_any(columns));
    let each = match (change.kind, &change.join) {
        (ChangeType::CreateIndex, _) if sets(&change.columns) => INDEXED_ROW,
        (ChangeType::PromoteFields, _) if sets(&change.columns) => {
            change.fields.len() as f64 * extraction(&table.columns[change.columns[0]])
        }
        (ChangeType::DenormalizeColumns, Some(key)) => match statement.use_of(key.dimension) {
            Some(used) if used.updates_any(&change.columns) => {
                TRIGGER + crate::detect::join::fan_out(key, &advisor.tables) * (UPDATED_ROW + TRIGGER)
            }
            theirs if theirs.into_iter().chain(own).any(TableUse::changes_rows) => TRIGGER,
            _ => 0.0,
        },
        _ => 0.0,
    };
    each * statement.rows() / 1000.0
}

fn keys(column: &ColumnInfo<'_>) -> f64 {
    column.input.json_keys.unwrap_or(0.0) * JSON_KEY
}

fn is_compressed(column: &ColumnInfo<'_>) -> bool {
    column.input.raw_size.is_some_and(|raw| column.bytes < raw * COMPRESSED_BELOW)
}

/// The microseconds for taking one field: each time, the whole document is put together again.
fn extraction(column: &ColumnInfo<'_>) -> f64 {
    let raw = column.input.raw_size.unwrap_or(column.bytes);
    let parts = [
        (pages::is_apart(column), TOAST_LOOKUP),
        (is_compressed(column), raw * DECOMPRESSED_BYTE),
        (column.family != Family::BinaryJson, raw * PARSED_BYTE + keys(column)),
    ];
    KEY_LOOKUP + parts.iter().filter(|part| part.0).map(|part| part.1).sum::<f64>()
}

/// A refresh runs the statement for all values of its parameters, and so reads its whole table.
pub(super) fn refresh_ms(advisor: &Advisor<'_>, change: &Change) -> f64 {
    let whole = advisor.tables.list[change.table].rows * RETURNED_ROW / 1000.0;
    change.statement(advisor).map_or(whole, |statement| statement.ms().max(whole))
}

pub(super) fn assumption(kind: ChangeType) -> &'static str {
    match kind {
        ChangeType::CreateIndex => {
            "The plan's scan gives way to lookups of as many rows as the statistics expect."
        }
        ChangeType::RewriteQuery => "Both texts were planned, and each step is timed by its rows and pages.",
        ChangeType::DenormalizeColumns => {
            "The plan loses the join and the dimension's scan, and scans wider rows."
        }
        ChangeType::PromoteFields => {
            "Each field that is taken costs fetching, unpacking and parsing its document."
        }
        ChangeType::MaterializedView => {
            "The statement reads only its groups, and the view is refreshed every hour."
        }
        _ => "Updates of the column compress it with lz4 in place of pglz, at the sampled sizes.",
    }
}
