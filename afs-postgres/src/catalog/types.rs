//! Types, seen through their domains.

use std::collections::{BTreeSet, HashMap};

use afs_core::{Column, Result, TypeCategory};
use serde::Deserialize;

use super::oid_array;
use crate::session::Turn;

/// Some types, with every type that they are made of.
pub(crate) struct Types(HashMap<u32, Facts>);

#[derive(Deserialize)]
struct Facts {
    /// As SQL.
    name: String,
    /// As in `pg_type`.
    bare_name: String,
    category: char,
    /// A domain's base type, and that type as SQL.
    base: Option<(u32, String)>,
    element: Option<u32>,
    labels: Vec<String>,
    checks: Vec<String>,
}

impl Types {
    pub async fn load(turn: &Turn, oids: &[u32]) -> Result<Self> {
        let oids = oid_array(BTreeSet::from_iter(oids));
        turn.recall(include_str!("types.sql").replace("{oids}", &oids)).await.map(Self)
    }

    /// The type and the types under it, down to the first that is no domain.
    fn chain(&self, oid: u32) -> impl Iterator<Item = &Facts> {
        std::iter::successors(self.0.get(&oid), |facts| self.0.get(&facts.base.as_ref()?.0))
    }

    pub fn name(&self, oid: u32) -> String {
        self.0.get(&oid).map(|facts| facts.name.clone()).unwrap_or_default()
    }

    pub fn category(&self, oid: u32) -> TypeCategory {
        let Some(facts) = self.chain(oid).last() else { return TypeCategory::Other };
        match (facts.category, facts.bare_name.as_str()) {
            ('B', _) => TypeCategory::Boolean,
            ('N', "int2" | "int4" | "int8") => TypeCategory::Integer,
            ('N', "numeric") => TypeCategory::Decimal,
            ('N', "float4" | "float8") => TypeCategory::Float,
            ('S', _) => TypeCategory::Text,
            ('D', "date") => TypeCategory::Date,
            ('D', "time" | "timetz") => TypeCategory::Time,
            ('D', "timestamp") => TypeCategory::Timestamp,
            ('D', "timestamptz") => TypeCategory::TimestampTz,
            ('T', _) => TypeCategory::Interval,
            ('U', "uuid") => TypeCategory::Uuid,
            ('U', "json") => TypeCategory::Json,
            ('U', "jsonb") => TypeCategory::Jsonb,
            ('U', "bytea") => TypeCategory::Bytes,
            ('U', "tsvector" | "tsquery") => TypeCategory::TextSearch,
            ('E', _) => TypeCategory::Enum,
            ('A', _) => TypeCategory::Array,
            ('R', _) => TypeCategory::Range,
            ('I', _) => TypeCategory::Network,
            ('G', _) | ('U', "geometry" | "geography") => TypeCategory::Geometry,
            _ => TypeCategory::Other,
        }
    }

    /// Fills in what a column has from its type.
    pub(super) fn describe(&self, column: &mut Column, oid: u32) {
        let base = self.chain(oid).filter_map(|facts| facts.base.as_ref()).last();
        let element = self.chain(oid).last().and_then(|facts| facts.element);
        column.base_type = base.map_or(&column.type_name, |(_, name)| name).clone();
        column.category = self.category(oid);
        column.element = element.map(|element| self.category(element));
        column.labels = self.chain(element.unwrap_or(oid)).flat_map(|facts| facts.labels.clone()).collect();
        column.domain_checks = self.chain(oid).flat_map(|facts| facts.checks.clone()).collect();
    }
}
