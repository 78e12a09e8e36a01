//! Fixed fractions of a statement's time, for an input that says nothing of where that time goes.

use crate::advisor::Advisor;
use crate::change::{Change, ChangeType};
use crate::detect::join::{PROPAGATION_MS, fan_out, propagation_ms};
use crate::detect::lob::{EDIT_BYTES, selectivity};
use crate::workload::{JoinKey, Statement, TableUse};

/// A trigger's work for one row.
const TRIGGER_MS: f64 = 0.05;
/// One more index entry, lookup by key, or computed column.
const STEP_MS: f64 = 0.02;
const MERGE_MS_PER_KB: f64 = 0.005;

// Fractions of a statement's time.
const SPLIT_EDIT_SAVING: f64 = 0.6;
const SPLIT_REPLACEMENT_SAVING: f64 = 0.25;
const SEPARATE_SAVING: f64 = 0.1;
const COMPRESS_SAVING: f64 = 0.15;
const CACHE_SAVING: f64 = 0.1;
const INDEX_SAVING: f64 = 0.5;
const NORMALIZE_SAVING: f64 = 0.6;
const PROMOTE_SAVING: f64 = 0.4;
const NESTED_READ_SAVING: f64 = 0.3;
const OBJECT_READ_SAVING: f64 = 0.1;
const STORED_DOCUMENT_SAVING: f64 = 0.2;
const DOCUMENT_FIELD_COST: f64 = 0.2;
const DOCUMENT_SCAN_COST: f64 = 0.5;

/// Milliseconds of one execution.
#[derive(Default)]
pub(super) struct Effect {
    pub(super) saved: f64,
    /// Extra work for the statement's own result.
    pub(super) added: f64,
    /// Work to keep other rows in step.
    pub(super) upkeep: f64,
}

pub(super) fn effect(
    advisor: &Advisor<'_>,
    change: &Change,
    statement: &Statement<'_>,
    used: &TableUse,
) -> Effect {
    match &change.join {
        Some(key) if change.kind.copies_dimension() => join_effect(advisor, change, key, statement),
        _ if used.table == change.table => table_effect(advisor, change, statement, used),
        _ => Effect::default(),
    }
}

/// The fraction of a read that a document view saves. PostgreSQL returns rows faster than it builds `jsonb` from them.
pub(crate) fn object_read_saving(advisor: &Advisor<'_>, statement: &Statement<'_>, used: &TableUse) -> f64 {
    if !advisor.tables.is_oracle()
        || statement.writes
        || !statement.is_transactional(&advisor.options.thresholds)
    {
        0.0
    } else if used.with_children {
        NESTED_READ_SAVING
    } else if statement.join_count == 0 && (used.whole_row || !used.looked_up.is_empty()) {
        OBJECT_READ_SAVING
    } else {
        0.0
    }
}

fn when(applies: bool, ms: f64) -> f64 {
    if applies { ms } else { 0.0 }
}

fn table_effect(
    advisor: &Advisor<'_>,
    change: &Change,
    statement: &Statement<'_>,
    used: &TableUse,
) -> Effect {
    use ChangeType::*;
    let (table, columns) = (&advisor.tables.list[change.table], change.columns.as_slice());
    let (ms, rows) = (statement.ms(), statement.rows());
    let writes_them = used.updates_any(columns);
    let reads_them = !statement.writes && used.read.iter().any(|column| columns.contains(column));
    let reads_object =
        used.whole_row && !statement.writes && statement.is_transactional(&advisor.options.thresholds);
    let new_rows = used.inserts || used.deletes;
    let takes_fields = !statement.writes && used.fields.iter().any(|(column, _)| columns.contains(column));
    let (saved, added, upkeep) = match change.kind {
        SplitDocument => {
            let column = &table.columns[columns[0]];
            let saving =
                used.write_of(columns[0]).map_or(0.0, |write| match selectivity(statement, write, column) {
                    Some(fraction) => SPLIT_EDIT_SAVING * (1.0 - fraction),
                    None => SPLIT_REPLACEMENT_SAVING,
                });
            (ms * saving, when(reads_them, MERGE_MS_PER_KB * column.bytes / 1024.0), 0.0)
        }
        SeparateLobTable => {
            (when(writes_them, ms * SEPARATE_SAVING), when(reads_them || new_rows, STEP_MS), 0.0)
        }
        CompressLob => (when(writes_them, ms * COMPRESS_SAVING), 0.0, 0.0),
        CreateIndex => {
            let through_join = statement
                .joins
                .iter()
                .any(|join| join.from_dimension && Some(&join.key) == change.join.as_ref());
            let served = through_join || columns.first().is_some_and(|first| used.looked_up.contains(first));
            (when(served, ms * INDEX_SAVING), when(used.inserts || writes_them, STEP_MS * rows), 0.0)
        }
        Normalize => {
            (when(takes_fields, ms * NORMALIZE_SAVING), 0.0, when(new_rows || writes_them, TRIGGER_MS * rows))
        }
        PromoteFields => {
            (when(takes_fields, ms * PROMOTE_SAVING), 0.0, when(used.inserts || writes_them, STEP_MS * rows))
        }
        ConvertToJson | HybridJsonColumn => {
            let all = change.kind == ConvertToJson;
            let saving = if all { STORED_DOCUMENT_SAVING } else { OBJECT_READ_SAVING };
            let penalty = if statement.is_analytical(&advisor.options.thresholds) {
                DOCUMENT_SCAN_COST
            } else {
                DOCUMENT_FIELD_COST
            };
            let takes_apart = if all { !new_rows } else { reads_them || writes_them };
            (
                when(reads_object && advisor.tables.is_oracle(), ms * saving),
                when(takes_apart && !reads_object, ms * penalty),
                0.0,
            )
        }
        RewriteQuery | MaterializedView => (0.0, 0.0, 0.0),
        PartialDualityView
            if used.with_children || !used.read.iter().all(|column| columns.contains(column)) =>
        {
            (0.0, 0.0, 0.0)
        }
        _ => (ms * object_read_saving(advisor, statement, used), 0.0, 0.0),
    };
    Effect { saved, added, upkeep }
}

fn join_effect(advisor: &Advisor<'_>, change: &Change, key: &JoinKey, statement: &Statement<'_>) -> Effect {
    // A caller's own change may leave the join's columns out.
    let is_it = |other: &JoinKey| {
        (other.fact, other.dimension) == (key.fact, key.dimension)
            && (key.on.is_empty() || other.on == key.on)
    };
    let join = statement
        .joins
        .iter()
        .find(|join| is_it(&join.key) && join.columns.iter().all(|id| change.columns.contains(id)));
    let join_ms = join.map_or(0.0, |join| statement.ms() * join.share);
    let (fact, dimension) = (statement.use_of(key.fact), statement.use_of(key.dimension));
    let trigger = TRIGGER_MS * statement.rows();
    let dimension_rows_change = dimension.is_some_and(|used| used.inserts || used.deletes);
    let propagation = propagation_ms(statement, key, &change.columns, &advisor.tables);
    match change.kind {
        ChangeType::DenormalizeColumns => {
            let looks_up = fact.is_some_and(|used| used.inserts || used.updates_any(&key.fact_columns()));
            Effect {
                saved: join_ms,
                added: when(looks_up || dimension_rows_change, trigger),
                upkeep: propagation,
            }
        }
        // The stored join has none of the fact's indexes, so only statements that scan gain from it.
        ChangeType::MaterializedView => Effect {
            saved: when(statement.is_analytical(&advisor.options.thresholds), join_ms),
            added: 0.0,
            upkeep: propagation
                + when(fact.is_some_and(TableUse::changes_rows) || dimension_rows_change, 2.0 * trigger),
        },
        _ => Effect { saved: join_ms * CACHE_SAVING, ..Effect::default() },
    }
}

pub(super) fn assumptions(advisor: &Advisor<'_>, change: &Change) -> Vec<String> {
    use ChangeType::*;
    let percent = |fraction: f64| (fraction * 100.0).round();
    let lob = |saving: String| format!("Only updates that write the column gain: {saving}.");
    let main = match change.kind {
        SplitDocument => lob(format!(
            "{}% of an edit's time, less the share that it changes ({EDIT_BYTES} bytes a field), and {}% of a replacement's if it \
             can send only what changed; a read pays {MERGE_MS_PER_KB} ms a kB to merge",
            percent(SPLIT_EDIT_SAVING),
            percent(SPLIT_REPLACEMENT_SAVING)
        )),
        SeparateLobTable => lob(format!(
            "{}% after the cutover; reading or inserting it takes {STEP_MS} ms more",
            percent(SEPARATE_SAVING)
        )),
        CompressLob => lob(format!("{}%, if its values compress", percent(COMPRESS_SAVING))),
        CreateIndex => format!(
            "Statements that find rows by these columns save {}%; a written row pays {STEP_MS} ms.",
            percent(INDEX_SAVING)
        ),
        DenormalizeColumns => format!(
            "Rewritten statements save the join's share of their time; a new row pays {TRIGGER_MS} ms."
        ),
        MaterializedView => format!(
            "Only analytical statements save the join's share of their time; a written row pays {} ms.",
            2.0 * TRIGGER_MS
        ),
        CacheDimension => format!(
            "The join gets {}% cheaper; a dimension that is already in memory gains less.",
            percent(CACHE_SAVING)
        ),
        Normalize => format!(
            "Reads of the document's fields save {}%; a written row pays {TRIGGER_MS} ms.",
            percent(NORMALIZE_SAVING)
        ),
        PromoteFields => format!(
            "Reads of the document's fields save {}%; a written row pays {STEP_MS} ms.",
            percent(PROMOTE_SAVING)
        ),
        ConvertToJson | HybridJsonColumn => {
            let saving =
                if change.kind == ConvertToJson { STORED_DOCUMENT_SAVING } else { OBJECT_READ_SAVING };
            format!(
                "After the cutover, reads of whole rows save {}%; statements on single fields lose {}%, and analytical ones {}%.",
                percent(saving),
                percent(DOCUMENT_FIELD_COST),
                percent(DOCUMENT_SCAN_COST)
            )
        }
        _ => format!(
            "Once they use the view, reads of an object save {}%, or {}% with its children. Writes and analysis gain nothing.",
            percent(OBJECT_READ_SAVING),
            percent(NESTED_READ_SAVING)
        ),
    };
    let mut assumptions = vec![format!("The input has no plans, so these are fixed fractions. {main}")];
    if let Some(key) = change.join.as_ref().filter(|_| change.kind.copies_dimension()) {
        let guessed = advisor.statements.with_join(key).any(|(_, join)| join.share_is_guessed);
        let source = if guessed {
            "one over the number of its tables, where it has no plan"
        } else {
            "as its plan or the input gives it"
        };
        assumptions.push(format!("The join's share of a statement is {source}."));
        if change.kind != CacheDimension {
            let rows = fan_out(key, &advisor.tables);
            assumptions.push(format!(
                "An update of a copied column rewrites {rows:.1} rows, at {PROPAGATION_MS} ms each."
            ));
        }
    }
    assumptions
}
