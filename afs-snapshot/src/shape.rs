//! What a table's rows are like. Every share is of all of the table's rows.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::TableName;
use afs_sql::patterns::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Axis;
use crate::literal::COMMONPLACE;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableShape {
    /// Its name.
    pub name: TableName,
    /// Its rows.
    pub rows: f64,
    /// Its size, with its indexes.
    pub bytes: u64,
    /// Whether most of its pages are visible to all, which index-only scans need.
    pub is_vacuumed: bool,
    /// The share of its rows that its planner statistics have seen, from the first on.
    pub analysed: f64,
    /// Why its rows could not be described.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unfilled: Option<String>,
    /// Its columns, but for the generated ones.
    pub columns: Vec<ColumnShape>,
    /// What no two of its rows share.
    pub keys: Vec<Key>,
    /// Its foreign keys, and the joins of the workload that act as such.
    pub references: Vec<Reference>,
    /// How often the conditions of statements, constraints and partial indexes hold.
    pub conditions: Vec<Conditions>,
}

impl TableShape {
    pub(crate) fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|it| it.name == column)
    }

    /// `None` where one of them is generated.
    pub(crate) fn positions(&self, columns: &[String]) -> Option<Vec<usize>> {
        columns.iter().map(|name| self.position(name)).collect()
    }
}

/// A column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ColumnShape {
    /// Its name.
    pub name: String,
    /// Its type, under any domains.
    pub type_name: String,
    /// Its NULLs.
    pub nulls: Part,
    /// How closely its values follow the rows' physical order, from -1 to 1.
    pub order: f64,
    /// Whether its times are recent, and bound to no literal, so that they move on with the clock.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows_clock: bool,
    /// Its other values.
    #[serde(flatten)]
    pub values: Values,
}

/// Some of a table's rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Part {
    /// Their share. They lie all over the table.
    Spread(f64),
    /// Their share, and where in the table their first, their quartiles and their last lie, from 0 to 1.
    Placed(f64, [f64; 5]),
}

impl Default for Part {
    fn default() -> Self {
        Self::Spread(0.0)
    }
}

impl Part {
    /// Their share.
    pub fn share(self) -> f64 {
        let (Self::Spread(share) | Self::Placed(share, _)) = self;
        share.clamp(0.0, 1.0)
    }
}

/// The values of a column, or of a part of one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Values {
    /// What they look like.
    pub form: Form,
    /// How often each occurs. Cells with bounds are in order.
    pub cells: Vec<Cell>,
}

impl Values {
    /// How many differ.
    pub fn distinct(&self) -> f64 {
        self.cells.iter().map(Cell::count).sum()
    }

    pub(crate) fn literals(&self) -> BTreeSet<&str> {
        let mut found = match &self.form {
            Form::Array { element: inner, .. } | Form::Json { value: inner } => inner.literals(),
            Form::Object { fields } => fields
                .iter()
                .flat_map(|it| it.values.literals().into_iter().chain(it.name.as_deref()))
                .collect(),
            _ => BTreeSet::new(),
        };
        found.extend(
            self.cells.iter().filter_map(|cell| cell.value.as_deref()).filter(|it| !COMMONPLACE.contains(it)),
        );
        found
    }

    /// About how many bytes one takes.
    pub(crate) fn width(&self) -> f64 {
        let mean = |lengths: &[u32; 5]| lengths[..4].iter().map(|it| f64::from(*it)).sum::<f64>() / 4.0;
        let literal = self.cells.iter().filter_map(|it| Some(it.value.as_ref()?.len() as f64 * it.share()));
        literal.sum::<f64>()
            + match &self.form {
                Form::Text { lengths, .. } | Form::Bytes { lengths } => mean(lengths),
                Form::Array { lengths, element } => mean(lengths) * (element.width() + 1.0),
                Form::Json { value } => value.width(),
                Form::Object { fields } => fields.iter().map(|it| it.share * it.values.width()).sum(),
                Form::Matching(pattern) => {
                    Regex::new(pattern).map_or(0, |it| it.example(0, 1 << 15, &mut |_| 0).len()) as f64
                }
                _ => 1.0,
            }
    }
}

/// What values look like. Lengths are the least, the quartiles and a great one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Form {
    /// Only the cells' own values: flags and the labels of enums.
    #[default]
    Listed,
    /// Numbers, dates and times.
    Ordered(Axis),
    /// Ranges of those.
    Range(Axis),
    Text {
        letters: Letters,
        lengths: [u32; 5],
        limit: Option<u32>,
    },
    Bytes {
        lengths: [u32; 5],
    },
    Uuid,
    /// Whatever this regular expression matches.
    Matching(String),
    /// Of SQL, or inside JSON.
    Array {
        lengths: [u32; 5],
        element: Box<Values>,
    },
    Json {
        value: Box<Values>,
    },
    /// Inside JSON.
    Object {
        fields: Vec<Field>,
    },
}

/// What text is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Letters {
    Digits,
    Upper,
    Lower,
    Words,
}

/// A field of JSON objects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Field {
    /// Its key, where the schema or the user's SQL has that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The share of the objects that have it.
    pub share: f64,
    /// What it holds.
    #[serde(flatten)]
    pub values: Values,
}

/// One literal's rows, or those between two round bounds, or all the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cell {
    /// A literal from the schema or the user's SQL, or a value of a kept column.
    #[serde(skip_serializing_if = "is_default")]
    pub value: Option<String>,
    /// The first bound is inside, and the second outside.
    #[serde(skip_serializing_if = "is_default")]
    pub between: Option<(String, String)>,
    /// Whether both bounds come from literals.
    #[serde(skip_serializing_if = "is_default")]
    pub is_exact: bool,
    /// The rows of each common value, or of the literal.
    #[serde(skip_serializing_if = "is_default")]
    pub common: Vec<Part>,
    /// The share of the values together that are far commoner than the rest, and too many to list, and how many those are.
    #[serde(skip_serializing_if = "is_default")]
    pub frequent: (f64, f64),
    /// The share of the other values together.
    #[serde(skip_serializing_if = "is_default")]
    pub rest: f64,
    /// How many those are.
    #[serde(skip_serializing_if = "is_default")]
    pub distinct: f64,
}

impl Cell {
    pub(crate) fn share(&self) -> f64 {
        self.rest.clamp(0.0, 1.0)
            + self.frequent.0.clamp(0.0, 1.0)
            + self.common.iter().map(|part| part.share()).sum::<f64>()
    }

    fn count(&self) -> f64 {
        self.distinct.max(0.0) + self.frequent.1.max(0.0) + self.common.len() as f64
    }
}

/// A unique index, or an exclusion constraint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Key {
    /// Its name.
    pub name: String,
    /// Its parts, as SQL.
    pub parts: Vec<String>,
    /// The columns in those.
    pub columns: Vec<String>,
    /// The rows that it covers, where that is not all.
    #[serde(skip_serializing_if = "is_default")]
    pub predicate: Option<String>,
    /// The start and the end of the periods that may not overlap.
    #[serde(skip_serializing_if = "is_default")]
    pub period: Option<(String, String)>,
}

/// Columns whose values are those of another table's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reference {
    /// The columns that point.
    pub columns: Vec<String>,
    /// The table that they point at.
    pub table: TableName,
    /// Its columns.
    pub referenced: Vec<String>,
    /// Whether a constraint says so.
    pub is_declared: bool,
    /// The mean number of rows for a key that has any.
    pub fan_out: f64,
    /// How often each key occurs, where it has several columns.
    #[serde(skip_serializing_if = "is_default")]
    pub keys: Vec<Cell>,
}

/// Conditions that one statement, constraint or index puts on a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Conditions {
    /// The statement's id, or the constraint's or index's name.
    pub of: String,
    /// Whether no row may have another combination than those below.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_constraint: bool,
    /// Each by itself.
    pub each: Vec<Condition>,
    /// The share of each combination: `10` has the rows for which the first holds and the second does not.
    pub together: BTreeMap<String, f64>,
}

/// A condition with no `AND` or `OR` at its top.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    /// As the server prints it.
    pub sql: String,
    /// The rows for which it is true.
    pub share: f64,
}
