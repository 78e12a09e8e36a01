//! How expressions take documents apart, and edit them.

use crate::binder::types::Type;
use crate::tree::{arguments, function_name, uncast};
use sqlparser::ast::{BinaryOperator, DataType, Expr, FunctionArgumentClause, FunctionArguments, Value};

use super::FieldPath;

/// Functions that return their first argument with a part changed.
const EDITORS: &[&str] = &["jsonb_set", "jsonb_set_lax", "jsonb_insert", "json_mergepatch", "json_transform"];

/// The value that an expression is an edit of, and in how many places it is edited.
pub(super) fn edited(mut value: &Expr) -> (&Expr, usize) {
    use BinaryOperator::{HashMinus, Minus, StringConcat};
    let mut edits = 0;
    loop {
        value = uncast(value);
        let (inner, more) = match value {
            Expr::BinaryOp { left, op: StringConcat | Minus | HashMinus, .. } => (Some(&**left), 1),
            Expr::Function(function) => match function_name(function).as_str() {
                "json_transform" => (arguments(function).next(), arguments(function).skip(1).count()),
                "coalesce" | "nvl" => (arguments(function).next(), 0),
                name if EDITORS.contains(&name) => (arguments(function).next(), 1),
                _ => (None, 0),
            },
            _ => (None, 0),
        };
        let Some(inner) = inner else { return (value, edits) };
        (value, edits) = (inner, edits + more);
    }
}

/// The document that an expression takes a field from, and that field. Its path is empty unless the text spells it out.
pub(super) fn field(expr: &Expr) -> Option<(&Expr, FieldPath)> {
    let (mut field, mut document) = (FieldPath::default(), expr);
    match expr {
        Expr::Cast { expr: inner, data_type, .. } => {
            (field.numeric, document) = (is_number(data_type), inner)
        }
        Expr::Function(function) if ["sum", "avg", "to_number"].contains(&&*function_name(function)) => {
            (field.numeric, document) = (true, arguments(function).next()?);
        }
        _ => {}
    }
    field.numeric |= matches!(uncast(document), Expr::Function(function) if returns_number(&function.args));
    let mut steps = Vec::new();
    while let Some((inner, keys)) = step(uncast(document)) {
        steps.insert(0, keys);
        document = inner;
    }
    // Oracle's `t.doc.key`.
    if let Expr::CompoundIdentifier(parts) = uncast(document)
        && parts.len() > 2
    {
        steps.insert(0, Some(parts[2..].iter().map(|key| key.value.clone()).collect()));
    }
    let is_field = !steps.is_empty();
    field.path = steps.into_iter().collect::<Option<Vec<_>>>().unwrap_or_default().concat();
    is_field.then_some((uncast(document), field))
}

/// One operator or call that goes into a document.
fn step(expr: &Expr) -> Option<(&Expr, Option<Vec<String>>)> {
    use BinaryOperator::{Arrow, HashArrow, HashLongArrow, LongArrow};
    match expr {
        Expr::BinaryOp { left, op: Arrow | LongArrow, right } => {
            Some((left, text(right).map(|key| vec![key.into()])))
        }
        Expr::BinaryOp { left, op: HashArrow | HashLongArrow, right } => {
            let keys = text(right).and_then(|keys| keys.strip_prefix('{')?.strip_suffix('}'));
            Some((left, keys.and_then(|keys| plain_keys(keys.split(',')))))
        }
        Expr::Function(function) => {
            let mut arguments = arguments(function);
            let document = arguments.next()?;
            match function_name(function).as_str() {
                "json_value" => {
                    let keys = arguments.next().and_then(text).and_then(|path| path.strip_prefix("$."));
                    Some((document, keys.and_then(|keys| plain_keys(keys.split('.')))))
                }
                "jsonb_extract_path_text" | "json_extract_path_text" => {
                    Some((document, arguments.map(|key| text(key).map(String::from)).collect()))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

/// What an expression treats as JSON, without taking a field from it.
pub(super) fn as_json(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::Cast { expr: inner, data_type: DataType::JSON | DataType::JSONB, .. } => Some(inner),
        Expr::Function(function) => {
            let name = function_name(function);
            let builds = ["object", "array", "agg"].iter().any(|end| name.ends_with(end));
            arguments(function).next().filter(|_| name.starts_with("json") && !builds)
        }
        _ => None,
    }
}

fn text(expr: &Expr) -> Option<&str> {
    let Expr::Value(value) = uncast(expr) else { return None };
    if let Value::SingleQuotedString(text) = &value.value { Some(text) } else { None }
}

/// The keys of a path that has no index, wildcard, filter or method.
fn plain_keys<'t>(keys: impl Iterator<Item = &'t str>) -> Option<Vec<String>> {
    let plain = |key: &str| {
        key.starts_with(|c: char| !c.is_ascii_digit()) && key.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    keys.map(|key| key.trim().trim_matches('"')).map(|key| plain(key).then(|| key.to_owned())).collect()
}

fn is_number(data_type: &DataType) -> bool {
    let name = data_type.to_string();
    Type::named(&name).is_number() || name.to_ascii_uppercase().starts_with("NUMBER")
}

fn returns_number(arguments: &FunctionArguments) -> bool {
    matches!(arguments, FunctionArguments::List(list) if list.clauses.iter().any(|clause| {
        matches!(clause, FunctionArgumentClause::JsonReturningClause(returning) if is_number(&returning.data_type))
    }))
}
