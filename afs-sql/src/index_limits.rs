//! The rows that an index would refuse although its table takes them, and the forms that take every row.

use afs_core::{Catalog, Change, Column, Index, IndexKey, Plan, Table, TypeCategory, quote_ident};

use crate::cursor::Cursor;
use crate::definition::Function;
use crate::lexer::{TokenKind, tokenize};
use crate::printed::{self, Test};
use crate::totality::{TEXT_TYPES, can_fail, columns_in, speaks_for_all_rows};

/// What a B-tree entry holds besides its header.
pub const MAX_ENTRY_BYTES: u32 = 2692;
const CHARACTER_BYTES: u32 = 4;
/// Enough for any value of a fixed size, and for a digest.
const FIXED_BYTES: u32 = 36;
const FIXED_TYPES: &[&str] = &["money", "oid", "macaddr", "macaddr8", "pg_lsn", "point", "name", "\"char\""];
const SHORT_RESULTS: &[&str] = &["md5", "sha256", "hashtext", "length", "char_length", "cardinality"];
const LENGTHS: &[&str] = &["length", "char_length", "character_length", "octet_length"];
/// Equal keys share one chain of a hash index, which each insert walks. A page holds about this many.
const MAX_HASH_DUPLICATES: u64 = 400;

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
            Change::StoredColumn { setup, .. } | Change::Denormalization { setup, .. }
                if setup.concat().contains("ADD COLUMN") =>
            {
                counts_on_columns(table, catalog)
            }
            _ => None,
        }
    })
}

/// Why a function might fail if the table had one more column.
pub fn counts_on_columns(table: &Table, catalog: &Catalog) -> Option<String> {
    let mut functions = catalog.routines.values().flatten().filter_map(Function::read);
    let user = functions.find(|function| function.counts_on_columns_of(table))?;
    Some(format!("{} takes every column of {}, and might fail with one more", user.signature(), table.name))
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
pub fn long_keys<'i>(index: &'i Index, table: &Table) -> Vec<&'i IndexKey> {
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
    Some(format!("SELECT max({sum}) FROM {}", indexed_rows(index)))
}

/// A query for how many of an index's rows share the commonest value of a key.
pub fn most_duplicates(index: &Index, key: &IndexKey) -> String {
    let (rows, key) = (indexed_rows(index), &key.expression);
    format!("SELECT max(n) FROM (SELECT count({key}) AS n FROM {rows} GROUP BY ({key})) AS counted")
}

fn indexed_rows(index: &Index) -> String {
    format!("{} WHERE {}", index.table, index.predicate.as_deref().unwrap_or("true"))
}

/// Whether a plan compares a key with something, or a foreign key's check may. Otherwise it is only sorted or read.
pub fn is_searched(key: &IndexKey, table: &Table, plans: &[&Plan]) -> bool {
    let wanted = format!(" {} ", printed::canonical(&key.expression));
    let nodes = plans.iter().flat_map(|plan| plan.nodes());
    let mut conditions = nodes
        .flat_map(|node| [&node.index_condition, &node.filter, &node.join_condition, &node.join_filter])
        .flatten();
    key.column
        .as_ref()
        .is_some_and(|name| table.foreign_keys.iter().any(|foreign| foreign.columns.contains(name)))
        || conditions
            .any(|sql| format!(" {} ", printed::canonical(&printed::term(sql).sql)).contains(&wanted))
}

/// Unnamed indexes that take every row and might do a B-tree's work, the likeliest first. `searched` holds the long
/// keys that [are searched](is_searched), each with its [most duplicates](most_duplicates).
pub fn safer_forms(index: &Index, table: &Table, searched: &[(&IndexKey, u64)]) -> Vec<Index> {
    let long = long_keys(index, table);
    let form = |method: &str, keys: Vec<IndexKey>| {
        let mut form = Index::default();
        (form.table, form.predicate) = (index.table.clone(), index.predicate.clone());
        (form.method, form.keys) = (method.to_owned(), keys);
        form
    };
    let mut forms = Vec::new();
    let short: Vec<_> = index.keys.iter().filter(|key| !long.contains(key)).cloned().collect();
    // Without the first key that it is searched by, it might do well only by the luck of these values.
    if !long.is_empty() && !short.is_empty() && searched.iter().all(|(key, _)| **key != index.keys[0]) {
        forms.push(form("btree", short));
    }
    // The other methods give no order, so a key that only sorts has no such form.
    let Some((key, duplicates)) = searched.iter().min_by_key(|(_, duplicates)| *duplicates) else {
        return forms;
    };
    let mut plain = IndexKey::default();
    (plain.expression, plain.column) = (key.expression.clone(), key.column.clone());
    let is_selective = *duplicates <= MAX_HASH_DUPLICATES;
    let is_hashable = key.operator_class.is_none() && is_selective;
    forms.extend(is_hashable.then(|| form("hash", vec![plain.clone()])));
    // SP-GiST is a tree of prefixes, and compares bytes.
    let tokens = tokenize(&key.expression).unwrap_or_default();
    let columns = || columns_in(&tokens, table);
    let is_text = tokens.iter().any(|token| token.is_any(&["->>", "#>>"]))
        || columns().any(|column| column.category == TypeCategory::Text);
    let may_add = !is_hashable || columns().any(|column| column.sorts_by_bytes);
    if is_text
        && may_add
        && (is_selective || index.keys.len() == 1)
        && !columns().any(|column| column.nondeterministic)
    {
        forms.push(form("spgist", vec![plain]));
    }
    forms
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
    let checks =
        table.checks.values().filter(|_| speaks_for_all_rows(table)).map(|check| (check, own.as_str()));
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
    use afs_core::{Draft, Statement};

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
        let table = &shop().tables[0];
        let forms = |definition, duplicates: Option<u64>| {
            let index = index(definition);
            let searched: Vec<_> = long_keys(&index, table).into_iter().zip(duplicates).collect();
            let forms = safer_forms(&index, table, &searched);
            forms.iter().map(crate::index_definition).collect::<Vec<_>>().join("; ")
        };
        let (few, many) = (Some(3), Some(90_000));
        assert_eq!(forms("(lower(note))", few), "USING hash (lower(note))");
        assert_eq!(forms("((spec -> 'ref'))", few), "USING hash ((spec -> 'ref'))");
        assert_eq!(forms("(note) WHERE id > 0", many), "USING spgist (note) WHERE id > 0");
        assert_eq!(forms("(note text_pattern_ops)", few), "USING spgist (note)");
        assert_eq!(forms("(shop_id, note, day)", many), "(shop_id, day)");
        assert_eq!(forms("(note, day)", many), "");
        assert_eq!(forms("(note, day)", None), "(day)");
        assert_eq!(forms("(note)", None), "");
        assert_eq!(forms("(code)", few), "");
    }
}
