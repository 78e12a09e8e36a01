//! The types of expressions, as far as rules need them. Unknown is `None`, on which a rule holds back.

use afs_core::{Column, TypeCategory as Category};
use sqlparser::ast::{BinaryOperator, DataType, ExactNumberInfo, Expr, UnaryOperator, Value};

use super::facts::Facts;
use super::syntax::{atom, call, column, parts, peel};

#[derive(Clone, Debug, PartialEq)]
pub struct Type {
    /// The server's short name, such as `int4`.
    pub name: String,
    pub category: Category,
    pub collation: Option<String>,
    /// Whether equal values are identical, unlike `1.0` and `1.00`, or `a` and `A` under some collations.
    pub exact: bool,
}

/// Short names, each with its family and its other spellings.
const BUILT_IN: &[(&str, Category, &[&str])] = &[
    ("int2", Category::Integer, &["smallint"]),
    ("int4", Category::Integer, &["int", "integer"]),
    ("int8", Category::Integer, &["bigint"]),
    ("numeric", Category::Decimal, &["decimal", "dec"]),
    ("float4", Category::Float, &["real"]),
    ("float8", Category::Float, &["double precision", "double", "float"]),
    ("bool", Category::Boolean, &["boolean"]),
    ("text", Category::Text, &[]),
    ("varchar", Category::Text, &["character varying"]),
    ("bpchar", Category::Text, &["char", "character"]),
    ("date", Category::Date, &[]),
    ("timestamp", Category::Timestamp, &["timestamp without time zone"]),
    ("timestamptz", Category::TimestampTz, &["timestamp with time zone"]),
    ("interval", Category::Interval, &[]),
    ("uuid", Category::Uuid, &[]),
];

fn short_name(sql: &str) -> String {
    let bare = match (sql.split_once('('), sql.split_once(')')) {
        (Some((head, _)), Some((_, tail))) => format!("{head}{tail}"),
        _ => sql.to_owned(),
    };
    let bare = bare.to_ascii_lowercase();
    let known = BUILT_IN.iter().find(|(_, _, spellings)| spellings.contains(&&*bare));
    known.map_or(bare, |(name, ..)| (*name).to_owned())
}

/// The name that the server gives a cast to this type.
pub fn internal_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Custom(name, _) => parts(name).pop().unwrap_or_default(),
        other => short_name(other.to_string().trim_end_matches("[]")),
    }
}

impl Type {
    pub fn named(sql: &str) -> Self {
        use Category::{Boolean, Date, Integer, Timestamp, TimestampTz, Uuid};
        let name = short_name(sql);
        let category = BUILT_IN.iter().find(|known| known.0 == name).map_or(Category::Other, |known| known.1);
        let exact = matches!(category, Integer | Boolean | Date | Timestamp | TimestampTz | Uuid)
            || ["text", "varchar"].contains(&&*name);
        Self { name, category, collation: None, exact }
    }

    pub fn of_column(column: &Column) -> Self {
        let plain = Self::named(&column.base_type);
        let padded = ["numeric", "bpchar"].contains(&&*plain.name) && column.base_type.contains('(');
        let exact = (plain.exact || padded || matches!(column.category, Category::Enum | Category::Integer))
            && !column.nondeterministic;
        Self { category: column.category, collation: column.collation.clone(), exact, ..plain }
    }

    /// Whether `=` between the two types splits values as each type's own `=` does.
    pub fn compares_like(&self, other: &Self) -> bool {
        let is_string = |ty: &Self| ["text", "varchar"].contains(&&*ty.name);
        let alike = self.name == other.name
            || (self.category == Category::Integer && other.category == Category::Integer)
            || (is_string(self) && is_string(other));
        alike && self.collation == other.collation
    }

    /// Whether it is `text` or `varchar`, under a collation that calls no two strings equal.
    pub fn is_string(&self) -> bool {
        self.exact && ["text", "varchar"].contains(&&*self.name)
    }

    /// Whether it is one plain value with the usual order, unlike a row, an array or a shape.
    pub fn is_scalar(&self) -> bool {
        use Category::{Boolean, Decimal, Enum, Float, Integer, Text, Time, Uuid};
        self.is_temporal()
            || matches!(self.category, Boolean | Decimal | Enum | Float | Integer | Text | Time | Uuid)
    }

    pub fn is_number(&self) -> bool {
        matches!(self.category, Category::Integer | Category::Decimal | Category::Float)
    }

    pub fn is_temporal(&self) -> bool {
        matches!(self.category, Category::Date | Category::Timestamp | Category::TimestampTz)
    }
}

/// Whether it is a quoted literal or a parameter, which takes its type from what it is compared with.
pub fn is_untyped(expr: &Expr) -> bool {
    matches!(peel(expr), Expr::Value(literal) if matches!(literal.value, Value::SingleQuotedString(_) | Value::Placeholder(_)))
}

impl Facts<'_> {
    pub fn type_of(&self, expr: &Expr) -> Option<Type> {
        if let Some(column) = column(expr) {
            return self.field(&column)?.ty.clone();
        }
        let name = match peel(expr) {
            Expr::Cast { data_type, .. } => return Some(self.type_written(data_type)),
            Expr::TypedString(literal) => return Some(self.type_written(&literal.data_type)),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => return self.type_of(expr),
            Expr::BinaryOp { left, op, right } => return self.type_of_arithmetic(left, op, right),
            Expr::Function(_) => return self.type_of_call(expr),
            Expr::Case { conditions, else_result, .. } => {
                return widest(
                    conditions
                        .iter()
                        .map(|when| &when.result)
                        .chain(else_result.as_deref())
                        .map(|it| self.type_of(it)),
                );
            }
            Expr::AtTimeZone { timestamp, .. } => match self.type_of(timestamp)?.category {
                Category::Timestamp => "timestamptz",
                Category::TimestampTz => "timestamp",
                _ => return None,
            },
            Expr::Interval(_) => "interval",
            Expr::Value(literal) => match &literal.value {
                Value::Number(digits, _) if digits.parse::<i32>().is_ok() => "int4",
                Value::Number(digits, _) if digits.parse::<i64>().is_ok() => "int8",
                Value::Number(digits, _) if digits.contains('.') => "numeric",
                _ => return None,
            },
            _ => return None,
        };
        Some(Type::named(name))
    }

    /// A plain `FLOAT` has four bytes in DuckDB, and eight in PostgreSQL.
    fn type_written(&self, data_type: &DataType) -> Type {
        match data_type {
            DataType::Float(ExactNumberInfo::None) if self.is_duckdb() => Type::named("float4"),
            DataType::Float(ExactNumberInfo::Precision(..=24)) => Type::named("float4"),
            other => Type::named(&other.to_string()),
        }
    }

    fn type_of_call(&self, expr: &Expr) -> Option<Type> {
        let call = call(expr)?;
        let name = match (call.name.as_str(), call.args.as_slice()) {
            ("now" | "current_timestamp" | "transaction_timestamp" | "to_timestamp", _) => "timestamptz",
            ("localtimestamp" | "make_timestamp", _) => "timestamp",
            ("make_interval", _) => "interval",
            ("timezone", [_, value]) if self.type_of(value)?.category == Category::TimestampTz => "timestamp",
            ("lower" | "upper", [value]) => {
                let text = self.type_of(value).filter(|ty| ty.category == Category::Text)?;
                return Some(Type { name: "text".to_owned(), ..text });
            }
            ("current_date" | "date" | "to_date" | "make_date", _) => "date",
            ("count" | "row_number" | "rank" | "dense_rank", _) => "int8",
            ("min" | "max", [value]) => {
                return self.type_of(value).filter(|ty| ty.category != Category::Text);
            }
            ("coalesce", values) => return widest(values.iter().map(|value| self.type_of(value))),
            ("date_trunc", [_, value]) if !self.is_duckdb() => match self.type_of(value)?.category {
                Category::Timestamp => "timestamp",
                Category::Date | Category::TimestampTz => "timestamptz",
                _ => return None,
            },
            _ => return None,
        };
        Some(Type::named(name))
    }

    fn type_of_arithmetic(&self, left: &Expr, op: &BinaryOperator, right: &Expr) -> Option<Type> {
        use BinaryOperator::{Divide, Minus, Multiply, Plus};
        use Category::{Date, Integer, Interval, Timestamp, TimestampTz};
        let (left, right) = (self.type_of(left)?, self.type_of(right)?);
        let name = match (left.category, op, right.category) {
            (Date, Plus | Minus, Integer) => "date",
            (Date | Timestamp, Plus | Minus, Interval) => "timestamp",
            (TimestampTz, Plus | Minus, Interval) => "timestamptz",
            (Integer, Multiply, Interval) | (Interval, Multiply, Integer) => "interval",
            // What DuckDB's division gives depends on a setting.
            (_, Divide, _) if self.is_duckdb() => return None,
            (_, Plus | Minus | Multiply | Divide, _) => return widest([Some(left), Some(right)]),
            _ => return None,
        };
        Some(Type::named(name))
    }

    /// The column under a cast that changes nothing about comparing it with `other`.
    pub fn under_idle_cast(&self, operand: &Expr, other: &Expr) -> Option<Expr> {
        let Expr::Cast { expr: inner, data_type, .. } = peel(operand) else { return None };
        let (from, to) = (self.type_of(inner)?, self.type_of(operand)?);
        let is_string = |ty: &Type| ["text", "varchar"].contains(&&*ty.name);
        let beside_string = is_untyped(other) || self.type_of(other).is_some_and(|ty| is_string(&ty));
        let is_idle =
            (from.name == to.name && to.exact) || (is_string(&from) && is_string(&to) && beside_string);
        column(inner).filter(|_| is_idle && !data_type.to_string().contains('(')).map(|column| column.expr())
    }

    /// A value as one of this column's type, where nothing but the comparison with that column gave it a type.
    pub fn typed_as(&self, value: &Expr, own: &Expr) -> Option<String> {
        if !is_untyped(value) {
            return self.compares_alike(own, value).then(|| atom(value).to_string());
        }
        // A short name has no length, to which a cast would cut the value.
        let ty = self.type_of(own)?;
        let name = match ty.name.as_str() {
            "varchar" => "text",
            name if BUILT_IN.iter().any(|known| known.0 == name) => name,
            _ if ty.category == Category::Enum => &self.field(&column(own)?)?.origin?.1.base_type,
            _ => return None,
        };
        Some(format!("{}::{name}", peel(value)))
    }

    pub fn is_exact(&self, expr: &Expr) -> bool {
        self.type_of(expr).is_some_and(|ty| ty.exact)
    }

    /// Whether at most one of `own`'s distinct values can equal `other`.
    pub fn compares_alike(&self, own: &Expr, other: &Expr) -> bool {
        self.type_of(own).is_some_and(|own| {
            // DuckDB's lists and structs compare differently in a join and in a condition.
            let is_nested = self.is_duckdb() && matches!(own.category, Category::Array | Category::Other);
            !is_nested
                && (is_untyped(other) || self.type_of(other).is_some_and(|other| own.compares_like(&other)))
        })
    }
}

/// The widest of some numbers' types.
fn widest(types: impl IntoIterator<Item = Option<Type>>) -> Option<Type> {
    const WIDENING: [&str; 5] = ["int2", "int4", "int8", "numeric", "float8"];
    let width = |ty: Option<Type>| ty.and_then(|ty| WIDENING.iter().position(|name| *name == ty.name));
    let widths: Vec<_> = types.into_iter().map(width).collect::<Option<_>>()?;
    Some(Type::named(WIDENING[widths.into_iter().max()?]))
}
