//! What can be an index's key or condition, and whether an index exists already.

use afs_core::{Catalog, Index, IndexKey, Table, TypeCategory, Volatility, quote_ident};
use afs_sql::printed::{self, Term};

use crate::layout::{PAGE_BYTES, btree_bytes};
use crate::reading::Access;

/// The catalog calls these stable for the sake of one overload; the usual ones are immutable.
const USUALLY_IMMUTABLE: &[&str] =
    &["length", "to_tsvector", "timezone", "date_trunc", "date_part", "extract", "date"];
const NEVER_IMMUTABLE: &[&str] =
    &["concat", "concat_ws", "format", "to_char", "now", "age", "array_to_string"];

/// The key for a term, unless its value can change while the row stays the same.
pub(super) fn key(catalog: &Catalog, access: &Access, term: &Term) -> Option<IndexKey> {
    let mut key = IndexKey::default();
    // A column that the catalog lacks was added by the proposal that this index builds on.
    let added =
        term.columns.first().filter(|column| term.is_column && access.table.column(&column.name).is_none());
    key.column = access.column(term).map(|column| &column.name).or(added.map(|column| &column.name)).cloned();
    key.expression = key.column.as_deref().map_or_else(|| term.sql.clone(), quote_ident);
    let is_system =
        added.is_some_and(|column| ["ctid", "xmin", "xmax", "tableoid"].contains(&column.name.as_str()));
    (!is_system && (key.column.is_some() || is_immutable(catalog, access.table, term))).then_some(key)
}

/// A guess that errs toward yes: the server refuses a wrong one at once.
pub(crate) fn is_immutable(catalog: &Catalog, table: &Table, term: &Term) -> bool {
    let says = |words: &[&str]| term.words.iter().any(|word| words.contains(&word.as_str()));
    let reads = |family| {
        term.columns.iter().any(|column| table.column(&column.name).is_some_and(|c| c.category == family))
    };
    let calls_mutable = term.words.iter().any(|word| {
        let is_listed = catalog.functions.get(word).is_some_and(|known| *known != Volatility::Immutable);
        is_listed && !USUALLY_IMMUTABLE.contains(&word.as_str())
            || word.starts_with("current_")
            || word.starts_with("localtime")
    });
    let casts_to_time = term.casts.iter().any(|cast| cast == "date" || cast.starts_with("time"));
    let reads_time =
        reads(TypeCategory::Timestamp) || reads(TypeCategory::Date) || reads(TypeCategory::TimestampTz);
    let needs_zone = reads(TypeCategory::TimestampTz)
        && !says(&["zone", "timezone"])
        && (!term.casts.is_empty()
            || says(&["date_trunc", "date_part", "extract", "date"])
            || term.sql.contains("::interval"));
    let casts_loosely = casts_to_time && !reads_time
        || term.casts.iter().any(|cast| cast.ends_with("with time zone") || cast == "cstring")
        || !term.casts.is_empty() && reads(TypeCategory::Enum)
        || term.casts.iter().any(|cast| cast == "text") && reads_time;
    let needs_language =
        says(&["to_tsvector"]) && !term.sql.contains("::regconfig") && !term.sql.contains("to_tsvector('");
    !(term.has_input
        || calls_mutable
        || says(NEVER_IMMUTABLE)
        || needs_zone
        || casts_loosely
        || needs_language)
}

/// Whether `existing` does all that `wanted` would. The first `unordered` keys may come in any order.
pub(super) fn covers(existing: &Index, wanted: &Index, unordered: usize) -> bool {
    let text = |sql: &str| printed::canonical(sql);
    let class = |key: &IndexKey| {
        let name = key.operator_class.as_deref().and_then(|class| class.rsplit('.').next());
        // The default class of GIN answers all that the smaller one does.
        name.filter(|name| *name != "jsonb_path_ops").map(|name| name.replace("varchar_", "text_"))
    };
    let same = |have: &IndexKey, want: &IndexKey| {
        let lacks_operators = have.operator_class.is_some() && want.operator_class.is_none();
        text(&have.expression) == text(&want.expression) && class(have) == class(want) && !lacks_operators
    };
    let is_held = |name: &String| {
        existing.include.contains(name) || existing.keys.iter().any(|key| key.column.as_ref() == Some(name))
    };
    let keys_match = if wanted.method == "btree" {
        let Some(leading) = existing.keys.get(..wanted.keys.len()) else { return false };
        let ordered = || leading.iter().zip(&wanted.keys).skip(unordered);
        let runs = |reversed: bool| {
            ordered().all(|(have, want)| {
                (have.descending != want.descending) == reversed
                    && (have.nulls_first != want.nulls_first) == reversed
            })
        };
        wanted.keys[..unordered].iter().all(|want| leading[..unordered].iter().any(|have| same(have, want)))
            && ordered().all(|(have, want)| same(have, want))
            && (runs(false) || runs(true))
    } else {
        wanted.keys.iter().all(|want| existing.keys.iter().any(|have| same(have, want)))
    };
    existing.method == wanted.method
        && keys_match
        && wanted.include.iter().all(is_held)
        && existing.predicate.as_deref().map(text) == wanted.predicate.as_deref().map(text)
}

/// A rough size, for an index over this share of a table's rows.
pub(super) fn estimated_bytes(index: &Index, table: &Table, rows: f64) -> u64 {
    let width = |name: &str| {
        table.column(name).and_then(|column| column.statistics.as_ref()).map(|known| known.width)
    };
    // An expression is about as wide as its column, unless that is a document.
    let source = |key: &IndexKey| {
        afs_sql::names_in(&key.expression).ok()?.iter().find_map(|name| width(name)).filter(|it| *it <= 64)
    };
    let key_width =
        |key: &IndexKey| key.column.as_deref().and_then(width).or_else(|| source(key)).unwrap_or(16);
    let carried: u32 = index.include.iter().map(|name| width(name).unwrap_or(16)).sum();
    let entry = f64::from((index.keys.iter().map(key_width).sum::<u32>() + carried).next_multiple_of(8));
    let distinct = |key: &IndexKey| table.column(key.column.as_ref()?)?.statistics.as_ref()?.distinct;
    let values = index.keys.iter().map(|key| distinct(key).unwrap_or(rows)).product::<f64>().min(rows);
    let bytes = match index.method.as_str() {
        "brin" => table.bytes.unwrap_or(0) as f64 / PAGE_BYTES,
        "gin" => rows * entry,
        "hash" => rows * 32.0,
        "btree" if index.include.is_empty() => return btree_bytes(rows, values, entry) as u64,
        _ => return btree_bytes(rows, rows, entry) as u64,
    };
    (bytes + 2.0 * PAGE_BYTES) as u64
}
