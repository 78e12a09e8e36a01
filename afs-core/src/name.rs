//! Names, and the quoting that keeps a user's text from becoming SQL.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A relation or other schema object, spelled as the catalog stores it. It displays as quoted SQL.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TableName {
    /// The schema; empty where the name is left to the search path.
    pub schema: String,
    /// The name within the schema.
    pub name: String,
}

impl TableName {
    /// A name from its unquoted parts.
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.schema.is_empty() {
            write!(f, "{}.", quote_ident(&self.schema))?;
        }
        f.write_str(&quote_ident(&self.name))
    }
}

/// Words that some supported PostgreSQL version does not take as a bare name everywhere.
const KEYWORDS: &str = "all analyse analyze and any array as asc asymmetric authorization between bigint \
    binary bit boolean both case cast char character check coalesce collate collation column concurrently \
    constraint create cross current_catalog current_date current_role current_schema current_time \
    current_timestamp current_user dec decimal default deferrable desc distinct do else end except exists \
    extract false fetch float for foreign freeze from full grant greatest group grouping having ilike in \
    initially inner inout int integer intersect interval into is isnull join json json_array json_arrayagg \
    json_exists json_object json_objectagg json_query json_scalar json_serialize json_table json_value \
    lateral leading least left like limit localtime localtimestamp merge_action national natural nchar none \
    normalize not notnull null nullif numeric offset on only or order out outer overlaps overlay placing \
    position precision primary real references returning right row select session_user setof similar \
    smallint some substring symmetric system_user table tablesample then time timestamp to trailing treat \
    trim true union unique user using values varchar variadic verbose when where window with xmlattributes \
    xmlconcat xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

/// Words that DuckDB reserves and PostgreSQL does not.
const DUCKDB_KEYWORDS: &str = "anti asof at by columns describe generated glob lambda map pivot pivot_longer \
    pivot_wider positional qualify semi show struct summarize try_cast unpack unpivot";

impl crate::Engine {
    /// Like [`quote_ident`], and it also quotes the words that only this engine reserves.
    pub fn quote_ident(self, name: &str) -> String {
        let is_reserved = self == Self::DuckDb && DUCKDB_KEYWORDS.split(' ').any(|keyword| keyword == name);
        if is_reserved { format!("\"{name}\"") } else { quote_ident(name) }
    }
}

/// An identifier, quoted only where PostgreSQL needs it to be.
pub fn quote_ident(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_')
        && !KEYWORDS.split(' ').any(|keyword| keyword == name);
    if plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// A string literal that means the same whatever `standard_conforming_strings` is.
pub fn quote_literal(text: &str) -> String {
    let quoted = text.replace('\'', "''");
    if text.contains('\\') { format!("E'{}'", quoted.replace('\\', "\\\\")) } else { format!("'{quoted}'") }
}

/// Text as an element of an array's or a range's text.
pub fn quote_element(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_quoted_only_where_needed() {
        assert_eq!(TableName::new("public", "ride_2").to_string(), "public.ride_2");
        assert_eq!(TableName::new("Back Office", "order").to_string(), r#""Back Office"."order""#);
        assert_eq!(TableName::new("", r#"a"; DROP"#).to_string(), r#""a""; DROP""#);
        assert_eq!(quote_ident("2nd"), r#""2nd""#);
        assert_eq!(crate::Engine::DuckDb.quote_ident("at"), r#""at""#);
        assert_eq!(crate::Engine::PostgreSql.quote_ident("at"), "at");
    }

    #[test]
    fn literals_stay_text() {
        assert_eq!(quote_literal("it's"), "'it''s'");
        assert_eq!(quote_literal(r"a\'b"), r"E'a\\''b'");
    }
}
