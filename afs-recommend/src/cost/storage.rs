//! How much space a change takes.

use afs_core::Interval;
use afs_core::units::MB;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::experience::correction;
use super::pages;
use crate::advisor::Advisor;
use crate::change::{Change, ChangeType, ProposedChange};
use crate::detect::lob::EDIT_BYTES;
use crate::number::{share, total};
use crate::schema::{ColumnId, TableInfo};

const BTREE_OVERHEAD: f64 = 1.2;
const COMPRESSED_FRACTION: f64 = 0.5;
/// A row's header and its entry in the key's index, in a new table.
const ROW_OVERHEAD_BYTES: f64 = 24.0;
const NUMBER_FIELD_BYTES: f64 = 8.0;
const TEXT_FIELD_BYTES: f64 = 16.0;
/// The factor by which a size may be off either way: when it is laid out in pages, and when it is a fixed fraction.
const SPREAD: (f64, f64) = (1.3, 2.0);
const LAID_OUT: &str = "Sizes are of PostgreSQL's pages, from the columns' widths. A table that is written anew also loses its bloat.";

/// A change's estimated size.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct StorageCost {
    /// What it adds for good; negative when it frees space.
    pub additional_storage_mb: f64,
    /// What that is likely to lie between.
    pub range_mb: Option<Interval>,
    /// The factor by which earlier measurements have corrected it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correction: Option<f64>,
    /// That against the size of its table.
    pub percentage_increase: f64,
    /// What takes the space, such as `INDEX` or `DENORMALIZATION`.
    pub storage_type: String,
    /// Its size once compressed, where compression applies.
    pub compressed_size_mb: Option<f64>,
    /// What it takes besides until the cutover, while the data is in two places.
    pub transitional_storage_mb: f64,
    /// What these figures rest on.
    pub assumptions: Vec<String>,
}

pub(super) fn estimate(advisor: &Advisor<'_>, change: &Change, proposed: &ProposedChange) -> StorageCost {
    use ChangeType::*;
    let (table, owner) = (&advisor.tables.list[change.table], change.owner(&advisor.tables));
    let (oracle, columns) = (advisor.tables.is_oracle(), || change.columns.iter().copied());
    let own = owner.bytes_of(columns());
    let new_row = ROW_OVERHEAD_BYTES + owner.bytes_of(owner.row_key.iter().copied());
    let fields = total(
        change.fields.iter().map(|field| if field.numeric { NUMBER_FIELD_BYTES } else { TEXT_FIELD_BYTES }),
    );

    // Bytes for each row of the table: for good, and until the cutover.
    let (lasting, transitional, storage_type, basis) = match change.kind {
        CreateIndex => {
            let fraction = share(change.columns.len() as f64, table.columns.len() as f64);
            (
                table.row_bytes * fraction * BTREE_OVERHEAD,
                0.0,
                "INDEX",
                "An index takes its columns' share of each row, and a fifth more.",
            )
        }
        DenormalizeColumns => {
            (own, 0.0, "DENORMALIZATION", "Every row of the fact holds the copied columns.")
        }
        MaterializedView => {
            let kept = change.join.as_ref().map(|key| advisor.stored_join_columns(key)).unwrap_or_default();
            let bytes = own + table.bytes_of(kept) + ROW_OVERHEAD_BYTES;
            (
                bytes,
                0.0,
                "MATERIALIZED_VIEW",
                "The stored join has a row for each of the fact's, with the columns that its statements read.",
            )
        }
        CacheDimension => (0.0, 0.0, "CACHE", "The dimension is only kept in memory."),
        RewriteQuery => (0.0, 0.0, "NONE", "Nothing is stored."),
        SplitDocument => (EDIT_BYTES, 0.0, "DOCUMENT", "Every row holds about one pending edit."),
        SeparateLobTable => {
            (new_row, own, "TABLE", "The values are stored twice until the old column is dropped.")
        }
        CompressLob if oracle => {
            (-own * (1.0 - COMPRESSED_FRACTION), own, "COMPRESSION", "The values compress to half.")
        }
        CompressLob => (0.0, 0.0, "COMPRESSION", "lz4 compresses about as well as the default method."),
        Normalize => {
            (fields + new_row, 0.0, "TABLE", "A number takes 8 bytes and a text 16; the documents stay.")
        }
        PromoteFields => {
            (fields, 0.0, "GENERATED_COLUMNS", "A number takes 8 bytes and a text 16; the documents stay.")
        }
        HybridJsonColumn => (
            key_bytes(table, columns()) / 2.0,
            table.row_bytes,
            "DOCUMENT",
            "Half the optional fields are present, each with its name.",
        ),
        ConvertToJson => (
            key_bytes(table, 0..table.columns.len()),
            table.row_bytes,
            "DOCUMENT",
            "Every document repeats its fields' names.",
        ),
        HotColdDualityView => (
            0.0,
            table.row_bytes,
            "DUALITY_VIEW",
            "The view stores nothing; until the cutover, any row may be cold and so stored twice.",
        ),
        _ => (0.0, 0.0, "DUALITY_VIEW", "Documents are built on demand, so nothing is stored."),
    };

    let factor = correction(&advisor.options.experience, proposed, None, |it| it.storage);
    let laid_out = pages::bytes(advisor, change).map(|bytes| share(bytes * factor, table.rows));
    let (lasting, spread, basis) =
        laid_out.map_or((lasting, SPREAD.1, basis), |bytes| (bytes, SPREAD.0, LAID_OUT));
    let mut assumptions = vec![basis.to_owned()];
    let guessed = columns().filter(|id| {
        owner.columns[*id].input.avg_size.is_none() && owner.columns[*id].family.width().is_none()
    });
    let guessed = owner.names(guessed);
    if !guessed.is_empty() && lasting != 0.0 && (change.kind.copies_dimension() || change.kind.is_about_lob())
    {
        assumptions.push(format!(
            "With no avg_size for {}, the row's length is shared out evenly.",
            guessed.join(", ")
        ));
    }
    let megabytes = |bytes: f64| bytes * table.rows / MB;
    let [a, b] = [lasting / spread, lasting * spread].map(megabytes);
    StorageCost {
        additional_storage_mb: megabytes(lasting),
        range_mb: Some(Interval { low: a.min(b), high: a.max(b) }),
        correction: laid_out.map(|_| factor).filter(|it| *it != 1.0),
        percentage_increase: 100.0 * share(lasting, table.row_bytes),
        storage_type: storage_type.to_owned(),
        compressed_size_mb: match change.kind {
            CreateIndex if table.input.compression => Some(megabytes(lasting * COMPRESSED_FRACTION)),
            CompressLob if oracle => Some(megabytes(own * COMPRESSED_FRACTION)),
            _ => None,
        },
        transitional_storage_mb: megabytes(transitional),
        assumptions,
    }
}

/// What the columns' names add to a document, with an offset each.
fn key_bytes(table: &TableInfo<'_>, columns: impl Iterator<Item = ColumnId>) -> f64 {
    total(columns.map(|id| table.columns[id].name.len() as f64 + 4.0))
}
