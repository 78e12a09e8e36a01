//! The rows that an index would refuse although its table takes them, and the forms that take every row.

use afs_core::{Catalog, Change, Column, Index, IndexKey, Plan, Table, TypeCategory, quote_ident};

use crate::cursor::Cursor;
use crate::lexer::{TokenKind, tokenize};
use crate::printed::{self, Test};
use crate::totality::{TEXT_TYPES, can_fail, columns_in};

/// What a B-tree entry holds besides its header.
pub const MAX_ENTRY_BYTES: u32 = 2692;
const CHARACTER_BYTES: u32 = 4;
/// Enough for any value of a fixed size, and for a digest.
const FIXED_BYTES: u32 = 36;
const FIXED_TYPES: &[&str] = &["money", "oid", "macaddr", "macaddr8", "pg_lsn", "point", "name", "\"char\""];
const SHORT_RESULTS: &[&str] = &["md5", "sha256", "hashtext", "length", "char_length", "cardinality"];
const LENGTHS: &[&str] = &["length", "char_length", "character_length", "octet_length"];
/// Equal keys share one chain of a hash index, which each insert walks. A page holds about this many.
const MAX_HASH_DUPLICATES: f64 = 400.0;

/// Why these changes would make a write or an `ANALYZE` fail that works today, whatever values are stored so far.
pub fn new_failure(changes: &[Change], catalog: &Catalog) -> Option<String> {
    changes.iter().find_map(|change| {
        let table = catalog.table(change.table()?)?;
        match change {
            Change::Index(index) => refused_rows(index, table).into_iter().next(),
            Change::ExtendedStatistics(statistics) => {
                let failing = statistics.on.iter().find(|expression| can_fail(expression, table))?;
                Some(format!("ANALYZE would fail on a row for which {failing} cannot be computed"))
            }
            _ => None,
        }
    })
}

/// The ways in which an index refuses rows that no form of its keys makes necessary.
pub(crate) fn refused_rows(index: &Index, table: &Table) -> Vec<String> {
    let expressions = index.keys.iter().map(|key| &key.expression).chain(&index.predicate);
    let failing = expressions.filter(|expression| can_fail(expression, table));
    let failing =
        failing.map(|sql| format!("the index would refuse a row for which {sql} cannot be computed"));
    let carried = (!can_carry(index, table)).then(|| {
        let names = crate::script::quoted_list(&index.include);
        format!("the index would refuse a row with long values of {names}, which it only carries")
    });
    failing.chain(carried).collect()
}

/// Whether an index's `INCLUDE` columns fit its entry whatever their values.
pub fn can_carry(index: &Index, table: &Table) -> bool {
    let carried = |name: &String| match table.column(name) {
        Some(column) if column.base_type == "numeric" => None,
        Some(column) => column_bytes(column, table),
        None => Some(0),
    };
    let keys: u32 = index.keys.iter().filter_map(|key| key_bytes(key, table)).sum();
    let carried = index.include.iter().map(carried).sum::<Option<u32>>();
    index.include.is_empty() || carried.is_some_and(|carried| keys + carried <= MAX_ENTRY_BYTES)
}

/// The keys that can make an entry too long.
pub(crate) fn long_keys<'i>(index: &'i Index, table: &Table) -> Vec<&'i IndexKey> {
    let column = |key: &IndexKey| table.column(key.column.as_ref()?);
    let stores_whole = |key: &&IndexKey| match index.method.as_str() {
        "btree" | "brin" => true,
        "gist" => column(key).is_some_and(|column| column.category == TypeCategory::Text),
        "gin" => column(key).is_some_and(|column| {
            column.element == Some(TypeCategory::Text) && text_bytes(&column.base_type).is_none()
        }),
        _ => false,
    };
    let sizes: Vec<_> =
        index.keys.iter().filter(stores_whole).map(|key| (key, key_bytes(key, table))).collect();
    let fits = sizes.iter().filter_map(|(_, bytes)| *bytes).sum::<u32>() <= MAX_ENTRY_BYTES;
    let is_long = |bytes: &Option<u32>| bytes.is_none_or(|bytes| !fits && bytes > FIXED_BYTES);
    sizes.into_iter().filter(|(_, bytes)| is_long(bytes)).map(|(key, _)| key).collect()
}

/// A query for the bytes of an index's longest entry; nothing where the schema keeps every entry short enough.
pub fn longest_entry(index: &Index, table: &Table) -> Option<String> {
    let length = |key: &IndexKey| match index.method.as_str() {
        "gin" => format!("(SELECT max(octet_length(item)) FROM unnest({}) item)", key.expression),
        _ => format!("octet_length(({})::text)", key.expression),
    };
    let lengths = long_keys(index, table).into_iter().map(|key| format!("coalesce({}, 0)", length(key)));
    let sum = lengths.reduce(|sum, next| format!("{sum} + {next}"))?;
    Some(format!(
        "SELECT max({sum}) FROM {} WHERE {}",
        index.table,
        index.predicate.as_deref().unwrap_or("true")
    ))
}

/// Unnamed indexes that take every row and might do a B-tree's work, the likeliest first. `plan` is one that
/// was made with the B-tree in place.
pub fn safer_forms(index: &Index, table: &Table, plan: Option<&Plan>) -> Vec<Index> {
    let long = long_keys(index, table);
    if index.method != "btree" || long.is_empty() {
        return Vec::new();
    }
    let form = |method: &str, keys: Vec<IndexKey>| {
        let mut form = Index::default();
        (form.table, form.predicate) = (index.table.clone(), index.predicate.clone());
        (form.method, form.keys) = (method.to_owned(), keys);
        form
    };
    let mut forms = Vec::new();
    // Without its first key it would be another index, which might do well by the luck of these values.
    if !long.contains(&&index.keys[0]) {
        forms.push(form("btree", index.keys.iter().filter(|key| !long.contains(key)).cloned().collect()));
    }
    // The other methods give no order, so a key that only sorts has no such form.
    let scans =
        || plan.iter().flat_map(|plan| plan.nodes()).filter(|node| node.index.as_ref() == Some(&index.name));
    let is_searched = |key: &&IndexKey| {
        let key = printed::canonical(&key.expression);
        let searches = |condition: &String| printed::canonical(&printed::term(condition).sql).contains(&key);
        scans().next().is_none() || scans().any(|scan| scan.index_condition.iter().any(searches))
    };
    let repeats = |key: &IndexKey| most_duplicates(key, table).unwrap_or(MAX_HASH_DUPLICATES + 1.0);
    let Some(key) = long.into_iter().filter(is_searched).min_by(|a, b| repeats(a).total_cmp(&repeats(b)))
    else {
        return forms;
    };
    let mut plain = IndexKey::default();
    (plain.expression, plain.column) = (key.expression.clone(), key.column.clone());
    let is_hashable = key.operator_class.is_none() && repeats(key) <= MAX_HASH_DUPLICATES;
    forms.extend(is_hashable.then(|| form("hash", vec![plain.clone()])));
    // SP-GiST is a tree of prefixes, and compares bytes.
    let tokens = tokenize(&key.expression).unwrap_or_default();
    let columns = || columns_in(&tokens, table);
    let is_text = tokens.iter().any(|token| token.is_any(&["->>", "#>>"]))
        || columns().all(|column| column.category == TypeCategory::Text && !column.nondeterministic);
    let works_alone = index.keys.len() == 1 || most_duplicates(key, table) <= Some(MAX_HASH_DUPLICATES);
    let may_add = !is_hashable || columns().any(|column| column.sorts_by_bytes);
    forms.extend((is_text && works_alone && may_add).then(|| form("spgist", vec![plain])));
    forms
}

/// How many rows share a key's commonest value, where its column's statistics tell.
fn most_duplicates(key: &IndexKey, table: &Table) -> Option<f64> {
    let term = printed::term(&key.expression);
    let keeps_values_apart = !term.has_literal && term.columns.len() == 1;
    let column = table.column(&term.columns.first().filter(|_| keeps_values_apart)?.name)?;
    let known = column.statistics.as_ref()?;
    let even_share = (1.0 - known.null_fraction) / known.distinct?.max(1.0);
    Some(table.rows? * known.common.iter().map(|(_, share)| *share).fold(even_share, f64::max))
}

/// The most that a key can take; nothing where that has no bound.
fn key_bytes(key: &IndexKey, table: &Table) -> Option<u32> {
    let tokens = tokenize(&key.expression).unwrap_or_default();
    let mut call = Cursor(&tokens).unwrapped();
    let name = call.name().unwrap_or_default();
    let arguments: Vec<_> =
        call.group().filter(|_| call.is_done()).iter().flat_map(|all| all.items()).collect();
    let is_sized = |cast: &String| {
        !cast.ends_with(']')
            && !TEXT_TYPES.iter().chain(&["json", "bytea"]).any(|name| cast.starts_with(name))
    };
    match (name.as_str(), arguments.as_slice()) {
        ("left" | "right", [_, count]) | ("substr" | "substring", [_, _, count]) => {
            count.text().parse::<u16>().ok().map(|count| u32::from(count) * CHARACTER_BYTES)
        }
        (name, [_]) if SHORT_RESULTS.contains(&name) => Some(FIXED_BYTES),
        _ if printed::term(&key.expression).cast.as_ref().is_some_and(is_sized) => Some(FIXED_BYTES),
        _ => {
            let literals = tokens.iter().filter(|token| token.kind == TokenKind::String);
            let literals = literals.map(|token| u16::try_from(token.text.len()).ok().map(u32::from));
            columns_in(&tokens, table).map(|column| column_bytes(column, table)).chain(literals).sum()
        }
    }
}

/// A `numeric` counts as short, since it would take five thousand digits.
fn column_bytes(column: &Column, table: &Table) -> Option<u32> {
    use TypeCategory::{Array, Bytes, Geometry, Json, Jsonb, Other, Text, TextSearch};
    let bytes = match column.category {
        _ if FIXED_TYPES.contains(&column.base_type.as_str()) => Some(FIXED_BYTES),
        Text => text_bytes(&column.base_type).into_iter().chain(checked_bytes(column, table)).min(),
        Bytes => checked_bytes(column, table),
        Array | Geometry | Json | Jsonb | Other | TextSearch => None,
        _ => Some(FIXED_BYTES).filter(|_| !column.base_type.contains("multirange")),
    };
    bytes.filter(|bytes| *bytes <= MAX_ENTRY_BYTES)
}

fn text_bytes(type_name: &str) -> Option<u32> {
    type_name.split(['(', ')']).nth(1)?.parse::<u32>().ok()?.checked_mul(CHARACTER_BYTES)
}

/// The bound that a check puts on a column: a greatest length, or a list of values.
fn checked_bytes(column: &Column, table: &Table) -> Option<u32> {
    let own = printed::canonical(&quote_ident(&column.name));
    let checks = table.checks.values().map(|check| (check, own.as_str()));
    let checks = checks.chain(column.domain_checks.iter().map(|check| (check, "value")));
    let bound = |test: Test, subject: &str| {
        let Test::Compare { left, operator, right, .. } = test else { return None };
        let ([left], [right]) = (left.as_slice(), right.as_slice()) else { return None };
        let left = printed::canonical(&left.sql);
        let is_length =
            left.split_once(' ').is_some_and(|(call, of)| LENGTHS.contains(&call) && of == subject);
        match operator.as_str() {
            "<" | "<=" | "=" if is_length => {
                right.literal.as_ref()?.parse::<u32>().ok()?.checked_mul(CHARACTER_BYTES)
            }
            "=" if left == subject && right.columns.is_empty() => u32::try_from(right.sql.len()).ok(),
            _ => None,
        }
    };
    let conditions = checks.flat_map(|(check, subject)| {
        printed::conditions(check).into_iter().map(move |condition| (condition.test, subject))
    });
    conditions.filter_map(|(test, subject)| bound(test, subject)).min()
}

#[cfg(test)]
mod tests {
    use afs_core::{ColumnStatistics, Draft, Statement};

    use super::*;
    use crate::testing::shop;

    fn index(definition: &str) -> Index {
        let mut draft = Draft::default();
        draft.setup.push(format!("CREATE INDEX ON sale {definition}"));
        match crate::gate(&draft, &Statement::default(), &shop()).unwrap().changes.remove(0) {
            Change::Index(index) => index,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn an_entry_is_long_unless_types_or_checks_bound_all_of_it() {
        let mut table = shop().tables.swap_remove(0);
        let is_long = |table: &Table, definition| longest_entry(&index(definition), table).is_some();
        for (definition, long) in [
            ("(id, note)", true),
            ("((code || note))", true),
            ("(left(note, 2000))", true),
            ("(left(note, 400), right(note, 400))", true),
            ("(left(note, 200), code)", false),
            ("USING hash (note)", false),
        ] {
            assert_eq!(is_long(&table, definition), long, "{definition}");
        }
        assert!(can_carry(&index("(note) INCLUDE (code, day)"), &table));
        assert!(!can_carry(&index("(id) INCLUDE (note)"), &table));
        for (check, bounds) in [
            ("((length(note) >= 1) AND (length(note) <= 200))", true),
            ("(note = ANY (ARRAY['a'::text, 'b'::text]))", true),
            ("(length(note) <= 5000)", false),
            ("((id = 1) OR (length(note) <= 200))", false),
        ] {
            table.checks.insert("short".to_owned(), check.to_owned());
            assert_eq!(can_carry(&index("(id) INCLUDE (note)"), &table), bounds, "{check}");
        }
    }

    #[test]
    fn a_safer_form_suits_the_search_and_the_number_of_duplicates() {
        let forms = |definition, distinct| {
            let mut table = shop().tables.swap_remove(0);
            let mut statistics = ColumnStatistics::default();
            statistics.distinct = Some(distinct);
            (table.rows, table.columns[4].statistics) = (Some(1e6), Some(statistics));
            let forms = safer_forms(&index(definition), &table, None);
            forms.iter().map(crate::index_definition).collect::<Vec<_>>().join("; ")
        };
        assert_eq!(forms("(lower(note))", 1e6), "USING hash (lower(note))");
        assert_eq!(forms("(note) WHERE id > 0", 5.0), "USING spgist (note) WHERE id > 0");
        assert_eq!(forms("(note text_pattern_ops)", 1e6), "USING spgist (note)");
        assert_eq!(forms("((spec ->> 'ref'))", 1e6), "USING spgist ((spec ->> 'ref'))");
        assert_eq!(forms("(shop_id, note, day)", 5.0), "(shop_id, day)");
        assert_eq!(forms("(note, day)", 5.0), "");
        assert_eq!(forms("(code)", 1e6), "");
    }
}
