//! The names that the server gives to result columns.

use sqlparser::ast::{AccessExpr, Expr, SelectItem, SetExpr, TrimWhereField};

use super::facts::Facts;
use super::syntax::{base_name, column, fold, parts};
use super::types::internal_name;

pub const NAMELESS: &str = "?column?";

/// What a column with no `AS` is called.
pub fn output_name(expr: &Expr) -> String {
    firm_name(expr).or_else(|| fallback_name(expr)).unwrap_or_else(|| NAMELESS.to_owned())
}

/// The same for the catalog's engine. DuckDB names anything but a column by its text, which rules may change.
pub(super) fn natural_name(expr: &Expr, facts: &Facts) -> String {
    if facts.is_duckdb() && column(expr).is_none() { NAMELESS.to_owned() } else { output_name(expr) }
}

/// A name that a cast or a `CASE` around the expression keeps.
fn firm_name(expr: &Expr) -> Option<String> {
    let name = match expr {
        Expr::Identifier(name) => return Some(base_name(&fold(name)).to_owned()),
        Expr::CompoundIdentifier(names) => return names.last().map(fold),
        Expr::Function(function) => return parts(&function.name).pop(),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } | Expr::Collate { expr: inner, .. } => {
            return firm_name(inner);
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            return access_chain
                .iter()
                .all(|access| matches!(access, AccessExpr::Subscript(_)))
                .then(|| firm_name(root))?;
        }
        Expr::Case { else_result, .. } => return firm_name(else_result.as_ref()?),
        Expr::Subquery(query) => return output_names(&query.body)?.into_iter().next(),
        Expr::Exists { negated: false, .. } => "exists",
        Expr::Array(_) => "array",
        Expr::Tuple(_) => "row",
        Expr::AtTimeZone { .. } => "timezone",
        Expr::Extract { .. } => "extract",
        Expr::Ceil { .. } => "ceil",
        Expr::Floor { .. } => "floor",
        Expr::Position { .. } => "position",
        Expr::Overlay { .. } => "overlay",
        Expr::Substring { shorthand: true, .. } => "substr",
        Expr::Substring { .. } => "substring",
        Expr::Trim { trim_where: Some(TrimWhereField::Leading), .. } => "ltrim",
        Expr::Trim { trim_where: Some(TrimWhereField::Trailing), .. } => "rtrim",
        Expr::Trim { .. } => "btrim",
        _ => return None,
    };
    Some(name.to_owned())
}

fn fallback_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => fallback_name(inner),
        Expr::Cast { data_type, .. } => Some(internal_name(data_type)),
        Expr::TypedString(literal) => Some(internal_name(&literal.data_type)),
        Expr::Interval(_) => Some("interval".to_owned()),
        Expr::Case { .. } => Some("case".to_owned()),
        _ => None,
    }
}

/// The names of a query's columns, unless it has a `*` or is a list of values.
pub fn output_names(body: &SetExpr) -> Option<Vec<String>> {
    let name = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(fold(alias)),
        SelectItem::UnnamedExpr(expr) => Some(output_name(expr)),
        _ => None,
    };
    match body {
        SetExpr::Select(select) => select.projection.iter().map(name).collect(),
        SetExpr::Query(query) => output_names(&query.body),
        SetExpr::SetOperation { left, .. } => output_names(left),
        _ => None,
    }
}
