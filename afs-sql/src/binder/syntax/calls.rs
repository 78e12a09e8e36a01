//! Reading calls, and the literals that they take.

use sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator, Value,
};

use super::{all_of, parse_expr, parts, peel};
use crate::binder::types::internal_name;

/// A call with unnamed arguments and no inner `ORDER BY`. `count(*)` has no arguments.
pub struct Call<'a> {
    pub name: String,
    pub args: Vec<&'a Expr>,
    pub distinct: bool,
    pub function: &'a Function,
}

pub fn call(expr: &Expr) -> Option<Call<'_>> {
    let Expr::Function(function) = peel(expr) else { return None };
    let name = match parts(&function.name).as_slice() {
        [name] => name.clone(),
        [schema, name] if schema == "pg_catalog" => name.clone(),
        _ => return None,
    };
    let mut call = Call { name, args: Vec::new(), distinct: false, function };
    match &function.args {
        FunctionArguments::None => {}
        FunctionArguments::List(list) if list.clauses.is_empty() && function.within_group.is_empty() => {
            call.distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
            for arg in &list.args {
                match arg {
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) => call.args.push(peel(arg)),
                    FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {}
                    _ => return None,
                }
            }
        }
        _ => return None,
    }
    Some(call)
}

pub fn is_window(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(function) if function.over.is_some())
}

/// The aggregate, counting only the rows that also meet these conditions.
pub fn filtered(aggregate: &Expr, conditions: &[Expr]) -> Option<Expr> {
    let Expr::Function(mut function) = aggregate.clone() else { return None };
    if !conditions.is_empty() {
        let all = all_of(conditions.iter().chain(function.filter.as_deref()));
        function.filter = Some(Box::new(parse_expr(&all)?));
    }
    Some(Expr::Function(function))
}

/// The text of a plain string literal.
pub fn string(expr: &Expr) -> Option<&str> {
    match peel(expr) {
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) => Some(text),
            _ => None,
        },
        Expr::Cast { expr, data_type, .. } if ["TEXT", "VARCHAR"].contains(&&*data_type.to_string()) => {
            string(expr)
        }
        _ => None,
    }
}

/// A whole number, perhaps quoted or cast as drivers send it.
pub fn integer(expr: &Expr) -> Option<i64> {
    const WHOLE: &[&str] = &["int2", "int4", "int8", "numeric"];
    match peel(expr) {
        Expr::Value(literal) => match &literal.value {
            Value::Number(digits, _) | Value::SingleQuotedString(digits) => digits.parse().ok(),
            _ => None,
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => integer(expr)?.checked_neg(),
        Expr::Cast { expr, data_type, .. } if WHOLE.contains(&&*internal_name(data_type)) => {
            integer(expr).filter(|_| !data_type.to_string().contains(['(', '[']))
        }
        _ => None,
    }
}
