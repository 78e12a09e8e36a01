//! Which expressions can raise an error. That matters to a rule that works one out for more rows than before.

use afs_core::TypeCategory;
use sqlparser::ast::{BinaryOperator, Expr, InTarget, Value, Visit};

use super::facts::Facts;
use super::syntax::{any_expr, call, column, comparisons, free_columns, integer, peel, string};
use super::types::Type;

/// DuckDB keeps a decimal in 18 digits unless an operand has more, and then in 38.
const NARROW_DECIMAL: f64 = 1e18;
const WIDE_DECIMAL: f64 = 1e38;

/// How large an exact number can be, by its type alone.
#[derive(Clone, Copy)]
struct Size {
    /// No value is further from zero.
    most: f64,
    /// The digits after the point, for a decimal.
    places: Option<i32>,
    /// The most that its type holds, for a whole number.
    room: f64,
}

impl Size {
    fn of_type(sql: &str) -> Option<Self> {
        let bits = match Type::named(sql).name.as_str() {
            "tinyint" => 7,
            "int2" => 15,
            "int4" => 31,
            "int8" => 63,
            "hugeint" => 127,
            "numeric" => {
                let (width, places) = sql.split_once('(')?.1.trim_end_matches(')').split_once(',')?;
                let (width, places): (i32, i32) = (width.trim().parse().ok()?, places.trim().parse().ok()?);
                return Some(Self {
                    most: 10_f64.powi(width.checked_sub(places)?),
                    places: Some(places),
                    room: 0.0,
                });
            }
            _ => return None,
        };
        Some(Self { most: 2_f64.powi(bits), places: None, room: 2_f64.powi(bits) })
    }

    /// The most, as the whole number that is stored.
    fn stored(self) -> f64 {
        self.most * 10_f64.powi(self.places.unwrap_or(0))
    }

    fn either(self, other: Self) -> Self {
        Self {
            most: self.most.max(other.most),
            places: self.places.max(other.places),
            room: self.room.max(other.room),
        }
    }

    /// Nothing where the result might not fit its type.
    fn combined(self, op: &BinaryOperator, other: Self) -> Option<Self> {
        let mut result = self.either(other);
        match op {
            BinaryOperator::Plus | BinaryOperator::Minus => result.most = self.most + other.most,
            BinaryOperator::Multiply => {
                result.most = self.most * other.most;
                result.places = [self.places, other.places].into_iter().flatten().reduce(i32::saturating_add);
            }
            _ => return None,
        }
        let room = match result.places {
            None => result.room,
            Some(_) if self.stored().max(other.stored()) > NARROW_DECIMAL => WIDE_DECIMAL,
            Some(_) => NARROW_DECIMAL,
        };
        (result.stored() < room).then_some(result)
    }
}

impl Facts<'_> {
    /// Whether it might raise an error on a row that the original statement never gave it. Overflow is rare, so it
    /// does not count; the rewrite then says so, and carries no proof.
    pub fn can_fail(&self, node: &impl Visit) -> bool {
        let fails = self.has_partial_step(node);
        if !fails && any_expr(node, |expr| self.can_overflow(expr)) {
            self.waived_overflow.set(true);
        }
        fails
    }

    fn has_partial_step(&self, node: &impl Visit) -> bool {
        const TOTAL: &[&str] = &[
            "coalesce",
            "nullif",
            "greatest",
            "least",
            "lower",
            "upper",
            "length",
            "abs",
            "date_trunc",
            "now",
            "current_date",
            "current_timestamp",
            "concat",
            "round",
            "row_number",
            "rank",
            "dense_rank",
        ];
        any_expr(node, |expr| match expr {
            Expr::BinaryOp { op: BinaryOperator::Divide | BinaryOperator::Modulo, right, .. } => {
                integer(right).is_none_or(|divisor| divisor == 0)
            }
            Expr::Cast { expr: inner, data_type, .. } if !free_columns(inner).is_empty() => {
                let is_sized = data_type.to_string().contains('(');
                let widens = |(from, to): (Type, Type)| {
                    (from.is_temporal() && to.is_temporal())
                        || to.category == TypeCategory::Text
                        || (from.category == TypeCategory::Integer && !is_sized && self.holds(&to, &from))
                };
                !self.type_of(inner).zip(self.type_of(expr)).is_some_and(widens)
            }
            Expr::Function(_) => {
                !self.is_aggregate(expr) && !call(expr).is_some_and(|call| TOTAL.contains(&&*call.name))
            }
            Expr::Substring { substring_from, substring_for, .. } => {
                let is_count =
                    |bound: &Expr| string(bound).is_none() && integer(bound).is_some_and(|count| count >= 0);
                !substring_from.iter().chain(substring_for).all(|bound| is_count(bound))
            }
            // DuckDB converts text to whatever it is compared with.
            other if self.is_duckdb() => {
                let is_text = |side: &Expr| self.type_of(side).map(|ty| ty.category == TypeCategory::Text);
                let converts = |(own, other): (&Expr, &Expr)| {
                    is_text(own) == Some(true) && is_text(other) == Some(false)
                };
                let mut pairs: Vec<_> =
                    comparisons(other).into_iter().map(|(own, _, other)| (own, other)).collect();
                match other {
                    Expr::Between { expr, low, high, .. } => pairs.extend([(&**expr, &**low), (expr, high)]),
                    Expr::In { expr, target: InTarget::List(values), .. } => {
                        pairs.extend(values.iter().map(|value| (&**expr, value)));
                    }
                    _ => {}
                }
                pairs.into_iter().any(converts)
            }
            _ => false,
        })
    }

    /// Whether a type has room for every value of a type of whole numbers.
    fn holds(&self, to: &Type, from: &Type) -> bool {
        match to.name.as_str() {
            "float4" | "float8" => true,
            "int8" => !["ubigint", "hugeint", "uhugeint", "bignum"].contains(&&*from.name),
            // DuckDB's plain `DECIMAL` has 15 digits before the point.
            "numeric" => !self.is_duckdb() || ["int2", "int4"].contains(&&*from.name),
            _ => from.name == to.name,
        }
    }

    /// Whether it is a `+`, `-` or `*` of exact numbers whose result might not fit its type.
    fn can_overflow(&self, expr: &Expr) -> bool {
        use BinaryOperator::{Minus, Multiply, Plus};
        let Expr::BinaryOp { left, op: Plus | Minus | Multiply, right } = expr else { return false };
        let is_roomy = |side: &Expr| {
            call(side).is_some_and(|call| call.name == "avg")
                || self.type_of(side).is_some_and(|ty| {
                    ty.is_temporal()
                        || matches!(ty.category, TypeCategory::Float | TypeCategory::Interval)
                        || (ty.category == TypeCategory::Decimal && !self.is_duckdb())
                })
        };
        !free_columns(expr).is_empty() && !is_roomy(left) && !is_roomy(right) && self.size(expr).is_none()
    }

    fn size(&self, expr: &Expr) -> Option<Size> {
        if let Some(column) = column(expr) {
            let field = self.field(&column)?;
            let declared = field.origin.map(|(_, stored)| &stored.base_type);
            return Size::of_type(declared.or(field.ty.as_ref().map(|ty| &ty.name))?);
        }
        match peel(expr) {
            Expr::Value(literal) => {
                let Value::Number(digits, _) = &literal.value else { return None };
                let places = digits.split_once('.').and_then(|(_, fraction)| fraction.len().try_into().ok());
                // In DuckDB a whole number takes the type of whatever it is beside.
                let room = 2_f64.powi(if self.is_duckdb() { 7 } else { 31 });
                Some(Size { most: digits.parse().ok()?, places, room })
            }
            Expr::Cast { expr: inner, data_type, .. } => {
                let size = Size::of_type(&data_type.to_string())?;
                let before = self.size(inner).filter(|before| before.places.is_none());
                Some(Size { most: before.map_or(size.most, |before| before.most.min(size.most)), ..size })
            }
            Expr::BinaryOp { left, op, right } => self.size(left)?.combined(op, self.size(right)?),
            Expr::Case { conditions, else_result, .. } => {
                self.size_of_any(conditions.iter().map(|when| &when.result).chain(else_result.as_deref()))
            }
            other => self.size_of_any(call(other).filter(|call| call.name == "coalesce")?.args),
        }
    }

    fn size_of_any<'e>(&self, values: impl IntoIterator<Item = &'e Expr>) -> Option<Size> {
        let sizes: Vec<_> = values.into_iter().map(|value| self.size(value)).collect::<Option<_>>()?;
        sizes.into_iter().reduce(Size::either)
    }
}
