//! What to tell the reader about each type of change.

use super::Written;
use crate::advisor::Advisor;
use crate::change::{Change, ChangeType, ProposedChange};
use crate::oracle::COLD_AFTER_DAYS;
use crate::tradeoff::Tradeoff;

pub(super) struct Guide {
    pub(super) title: String,
    pub(super) steps: Vec<String>,
    pub(super) tradeoffs: Vec<Tradeoff>,
}

pub(super) fn write(change: &ProposedChange, written: &Written, oracle: bool) -> Guide {
    let (title, steps) = title_and_steps(change, written, oracle);
    let first =
        "Meet the prerequisites, and run the script as the tables' owner, on a copy first.".to_owned();
    Guide {
        title,
        steps: std::iter::once(first).chain(steps).collect(),
        tradeoffs: tradeoffs(change, oracle),
    }
}

fn title_and_steps(change: &ProposedChange, written: &Written, oracle: bool) -> (String, Vec<String>) {
    use ChangeType::*;
    let (table, columns, made) = (&change.table_name, change.columns.join(", "), &written.made);
    let dimension = change.dimension_table.as_deref().unwrap_or_default();
    let grant = format!("Grant the application its rights on {made}.");
    let read_there =
        |what: &str| format!("Change the statements that {what} to read {made}. Writes stay as they are.");
    let cut_over = |last: String| {
        vec![
            format!("Give {made} the grants, defaults, constraints and indexes that it needs from {table}."),
            "Move the reads there. Keep writing to the old place: the triggers copy each change.".to_owned(),
            "Pause writes, run the cutover script, and move the writes too.".to_owned(),
            last,
        ]
    };
    let retire = || cut_over(format!("Once nothing uses or refers to {table}, archive and drop it."));
    let use_view =
        || vec![grant.clone(), format!("Fetch objects from {made} by key. Leave analysis on {table}.")];
    let query = change.query_id.as_deref().unwrap_or_default();
    let adopt = || "Change each statement to its rewritten text. Until then it gains nothing.".to_owned();
    let first = written.proposed.as_ref().and_then(|it| it.proposal.changes.first());
    match change.change_type {
        CreateIndex => (
            first.map_or_else(|| format!("Index {table} on {columns}"), |index| format!("Index {}", afs_sql::describe(index))),
            vec!["Check that the index is valid and that the plans use it.".to_owned()],
        ),
        RewriteQuery => (format!("Rewrite statement {query} on {table}"), vec![adopt()]),
        MaterializedView if !oracle => (
            format!("Store the result of statement {query} on {table}"),
            vec!["Let the application read the view, and schedule its REFRESH MATERIALIZED VIEW.".to_owned(), adopt()],
        ),
        DenormalizeColumns if !oracle => (format!("Copy {columns} from {dimension} into {table}"), vec![adopt()]),
        PromoteFields if !oracle => {
            let fields: Vec<_> = change.fields.iter().map(|field| field.path.join(".")).collect();
            let pick = "Where a text picks its column by a CASE, the key was a parameter: write that key's column.";
            (format!("Give {} of {table}.{columns} generated columns", fields.join(", ")), vec![adopt(), pick.to_owned()])
        }
        SplitDocument => (
            format!("Keep small edits of {table}.{columns} beside the document"),
            vec![
                grant,
                format!("First move every read of {columns} to {made}, which merges the edits in."),
                format!("Then send changed top-level fields to the new column: {}", written.example.as_deref().unwrap_or("see the script")),
            ],
        ),
        SeparateLobTable => (format!("Move {table}.{columns} to a table of its own"), cut_over(format!("Drop {columns} from {table}."))),
        CompressLob if oracle => (format!("Compress {table}.{columns} as a SecureFile"), vec!["Compare the segment's size before and after.".to_owned()]),
        CompressLob => (
            format!("Compress {table}.{columns} with lz4"),
            vec!["Nothing is rewritten: each value takes the new method when it is next written.".to_owned()],
        ),
        DenormalizeColumns => (
            format!("Copy {columns} from {dimension} into {table}"),
            vec![
                format!("Change the statements that join {dimension} to read {made}. Index a copy that they filter on."),
                "A copy is NULL where no row matches, as in a left join: keep an inner join's filter if that can happen.".to_owned(),
            ],
        ),
        MaterializedView => (
            format!("Store the join of {table} and {dimension}"),
            vec![format!("Gather statistics on {made}, and check that the plans are rewritten to use it.")],
        ),
        CacheDimension => (
            format!("Keep {dimension} in memory"),
            vec!["Compare its physical reads before and after. If the join still costs too much, try a TimesTen cache group.".to_owned()],
        ),
        PromoteFields => (format!("Give the queried fields of {table}.{columns} generated columns"), vec![read_there("take those fields")]),
        Normalize => (format!("Give the queried fields of {table}.{columns} a table"), vec![grant, read_there("take those fields")]),
        HybridJsonColumn => (format!("Gather the optional columns of {table} in one JSON column"), retire()),
        ConvertToJson => (format!("Store {table} as a JSON collection"), retire()),
        DualityView => (format!("Give {table} a duality view"), use_view()),
        ReadOnlyDualityView => (format!("Give {table} a read-only duality view"), use_view()),
        PartialDualityView => (format!("Give {table} a duality view of {columns}"), use_view()),
        HotColdDualityView => (
            format!("Give {table} a duality view, and its cold rows a table"),
            vec![
                grant,
                format!("The cold table has the rows whose {columns} was over {COLD_AFTER_DAYS} days ago. Fetch objects from the view."),
                format!("Pause writes, run the cutover script, and delete from {table} the rows that the cold table has."),
                "Make analysis read both tables, and schedule a job that moves rows as they age.".to_owned(),
            ],
        ),
    }
}

fn tradeoffs(change: &ProposedChange, oracle: bool) -> Vec<Tradeoff> {
    use ChangeType::*;
    let kind = change.change_type;
    let copies_rows =
        matches!(kind, SeparateLobTable | Normalize | HybridJsonColumn | ConvertToJson | HotColdDualityView);
    let rewrites = matches!(kind, DenormalizeColumns | PromoteFields);
    // The gravest comes first.
    let all = [
        (
            rewrites && !oracle,
            "Rewrites the table",
            "It can be neither read nor written until the script ends.",
            "Run the script in a maintenance window, and then VACUUM the table, which index-only scans need.",
        ),
        (
            kind == MaterializedView && !oracle,
            "Stale answers",
            "The view shows the rows as they were at its last refresh.",
            "Use it only where an answer may be that old.",
        ),
        (
            kind == RewriteQuery,
            "A new text",
            "The application has to send it.",
            "Check it with afs verify, or with --measure.",
        ),
        (
            kind == CreateIndex,
            "Slower writes",
            "Every insert maintains one more index.",
            "Drop it if the plans do not use it.",
        ),
        (
            kind == SplitDocument,
            "Two places to read",
            "Once edits are pending, the document's own column is out of date.",
            "Read only through the view. A write to the document that would lose edits is refused.",
        ),
        (
            kind == CompressLob,
            "Depends on the data",
            "Images and other packed values do not compress.",
            "Try it on a sample of the rows.",
        ),
        (
            kind == DenormalizeColumns,
            "Updates fan out",
            "A change in the dimension rewrites every row that refers to it, and fires their triggers.",
            "Change dimension rows in small batches.",
        ),
        (
            kind == DenormalizeColumns && oracle,
            "Inserts wait",
            "New rows that refer to the same dimension row take turns, and the fill fires the table's own update triggers.",
            "Keep transactions short, and disable stamping triggers for the fill.",
        ),
        (
            kind == DenormalizeColumns && !oracle,
            "Concurrent changes",
            "A dimension updated at REPEATABLE READ can miss a row committed meanwhile.",
            "Write the dimension at READ COMMITTED, and keep the foreign key.",
        ),
        (
            kind == MaterializedView && oracle,
            "Slower commits",
            "Each commit that touches either table refreshes the view.",
            "Refresh on demand if reports may lag.",
        ),
        (
            kind == CacheDimension && oracle,
            "Less memory for the rest",
            "The keep pool is taken from the buffer cache.",
            "Size it to the dimension and no more.",
        ),
        (
            matches!(kind, Normalize | PromoteFields) && oracle,
            "Fixed fields",
            "A new field has no column, and a value of the wrong type reads as NULL.",
            "Add columns as the documents change.",
        ),
        (
            matches!(kind, ConvertToJson | HybridJsonColumn),
            "Weaker checks",
            "Fields in a document have no types, constraints or statistics of their own.",
            "Validate the documents, and index the fields that are searched.",
        ),
        (
            kind.is_duality_view(),
            "Documents are built on each read",
            "The view stores nothing, so it helps only code that wants whole objects.",
            "Time it against the present statements before moving them.",
        ),
        (
            copies_rows,
            "Writes are doubled",
            "While triggers keep the copy, each write does its work twice. Loads that skip triggers, and dropped partitions, leave it stale.",
            "Compare the two tables after such work.",
        ),
        (
            copies_rows,
            "Writes wait for the build",
            "The table takes no writes while it is copied.",
            "Run the script in a quiet period.",
        ),
        (
            rewrites && !oracle,
            "A wider row",
            "SELECT * returns the new columns too.",
            "Name the columns in statements that depend on their number.",
        ),
    ];
    all.into_iter()
        .filter(|row| row.0)
        .map(|(_, aspect, impact, mitigation)| Tradeoff::new(aspect, impact, mitigation))
        .collect()
}

/// What the engine or the data must offer, besides what writing the SQL turned up.
pub(super) fn prerequisites(advisor: &Advisor<'_>, change: &Change) -> Vec<String> {
    use ChangeType::*;
    let (kind, oracle, owner) = (change.kind, advisor.tables.is_oracle(), change.owner(&advisor.tables));
    let table = &advisor.tables.list[change.table];
    let in_text = change.columns.first().is_some_and(|id| !owner.columns[*id].family.is_json());
    let unindexed =
        change.join.as_ref().is_some_and(|key| table.has_index_on(&key.fact_columns()) != Some(true));
    let all = [
        (oracle && (kind.is_duality_view() || kind == ConvertToJson), "Oracle Database 23ai or later."),
        (
            oracle && kind == CompressLob,
            "A licence for Advanced Compression. The rollback assumes an uncompressed SecureFile.",
        ),
        (
            oracle && kind == CompressLob && table.input.partitioned,
            "The table is partitioned: move each partition instead.",
        ),
        (oracle && kind == CacheDimension, "A keep pool (DB_KEEP_CACHE_SIZE) that the dimension fits in."),
        (
            oracle && kind == MaterializedView,
            "If a table has a materialized view log already, add ROWID to it, and leave its log out of both scripts.",
        ),
        (
            !oracle
                && kind == DenormalizeColumns
                && unindexed
                && !crate::proposal::needs_index(advisor, change),
            "An index on the referring columns, before the dimension is written: each such write looks for its rows.",
        ),
        (
            !oracle && kind == CompressLob,
            "PostgreSQL 14 or later, built with lz4, and replicas that are too.",
        ),
        (kind == SplitDocument, "Every value of the column must be a JSON object."),
        (
            oracle && kind == SplitDocument,
            "Write the document whole where it is NULL, or where a field is to be removed or set to null: a pending edit cannot say that.",
        ),
        (
            matches!(kind, Normalize | PromoteFields) && in_text,
            "Every value of the column must be valid JSON, now and later.",
        ),
        (
            oracle && (table.input.row_security || owner.input.row_security),
            "Row-level security is on: run the script as a role that sees every row, and give any new table the same policies.",
        ),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}
