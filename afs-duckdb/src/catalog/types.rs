//! DuckDB's names for types.

use afs_core::TypeCategory;

/// A type's name in lower case, but for an enum's labels and a struct's fields.
pub(crate) fn normal(name: &str) -> String {
    match name.split_once('(') {
        Some((head, rest)) => format!("{}({rest}", head.to_ascii_lowercase()),
        None => name.to_ascii_lowercase(),
    }
}

pub(crate) fn without_precision(name: &str) -> String {
    let name = normal(name);
    match name.strip_prefix("decimal(").and_then(|rest| rest.split_once(')')) {
        Some((_, dimensions)) => format!("decimal{dimensions}"),
        None => name,
    }
}

/// The type of a list's or an array's elements.
pub(crate) fn element(name: &str) -> Option<&str> {
    Some(name.strip_suffix(']')?.rsplit_once('[')?.0)
}

pub(crate) fn category(name: &str) -> TypeCategory {
    use TypeCategory as Type;
    if element(name).is_some() {
        return Type::Array;
    }
    match name.split('(').next().unwrap_or(name) {
        "boolean" => Type::Boolean,
        "tinyint" | "smallint" | "integer" | "bigint" | "hugeint" | "bignum" => Type::Integer,
        "utinyint" | "usmallint" | "uinteger" | "ubigint" | "uhugeint" => Type::Integer,
        "decimal" => Type::Decimal,
        "float" | "double" => Type::Float,
        "varchar" => Type::Text,
        "date" => Type::Date,
        "time" | "time_ns" | "time with time zone" => Type::Time,
        "timestamp" | "timestamp_s" | "timestamp_ms" | "timestamp_ns" => Type::Timestamp,
        "timestamp with time zone" => Type::TimestampTz,
        "interval" => Type::Interval,
        "uuid" => Type::Uuid,
        "json" => Type::Json,
        "blob" => Type::Bytes,
        "enum" => Type::Enum,
        _ => Type::Other,
    }
}

/// The labels in `enum('a', 'b')`.
pub(crate) fn labels(name: &str) -> Vec<String> {
    let listed = name.strip_prefix("enum('").and_then(|rest| rest.strip_suffix("')"));
    listed.into_iter().flat_map(|listed| listed.split("', '")).map(|label| label.replace("''", "'")).collect()
}

/// The name for a `duckdb_type`, where that is all there is to the type.
pub(crate) fn of_parameter(id: u32) -> Option<&'static str> {
    const FIRST: &str = "boolean tinyint smallint integer bigint utinyint usmallint uinteger ubigint float double \
        timestamp date time interval hugeint varchar blob decimal timestamp_s timestamp_ms timestamp_ns";
    match id {
        27 => Some("uuid"),
        31 => Some("timestamp with time zone"),
        _ => FIRST.split(' ').nth((id as usize).checked_sub(1)?),
    }
}
