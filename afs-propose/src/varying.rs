//! Values that an application varies from call to call, which no index may hold.
//!
//! An index on `similarity(name, 'petrel')` serves one search. A literal counts as such a value unless its place
//! shows it to be part of the statement's form: a JSON key, a unit, a default, or a state.

use std::collections::HashSet;
use std::ops::ControlFlow;

use afs_core::{Change, Column, Evidence, Table, TypeCategory};
use afs_sql::printed::canonical;
use afs_sql::tree::{arguments, folded, function_name, uncast};
use afs_sql::{Piece, walk};
use sqlparser::ast::{
    AccessExpr, BinaryOperator as Op, DataType, Expr, Function, InTarget, Subscript, Value,
};

use crate::reading::share_equal;

/// Functions whose constant arguments say how to derive a value from the row.
const SHAPING: &str = "array_length array_lower array_upper btrim coalesce date_bin date_part date_trunc encode \
    json_extract_path json_extract_path_text jsonb_extract_path jsonb_extract_path_text jsonb_to_tsvector left lpad \
    ltrim mod nullif regexp_replace replace right round rpad rtrim setweight split_part st_setsrid st_transform \
    string_to_array substr substring time_bucket timezone to_tsvector translate trunc";
/// What stands for nothing or never. So does text with no letter or digit, such as a separator or `{}`.
const SENTINELS: &[&str] = &["0", "infinity", "-infinity"];
const STATE_WORDS: &[&str] = &["status", "state", "phase", "stage", "flag", "is"];
/// A column with more values than this is no status.
const MAX_STATES: f64 = 24.0;
/// A value is rare if it has less than this part of an even share of the rows.
const RARE: f64 = 0.4;

/// A value in an index's keys or predicate, or in statistics on an expression, that the next call would not have.
pub fn holds_varying_value(change: &Change, evidence: &Evidence) -> Option<String> {
    let expressions: Vec<_> = match change {
        Change::Index(index) => {
            index.keys.iter().map(|key| &key.expression).chain(&index.predicate).collect()
        }
        Change::ExtendedStatistics(statistics) => statistics.on.iter().collect(),
        _ => return None,
    };
    let new = Table::default();
    let table = evidence.catalog.table(change.table()?).unwrap_or(&new);
    expressions.into_iter().find_map(|sql| varying_value(sql, table, evidence))
}

/// The same for one expression over a table's columns.
pub(crate) fn varying_value(sql: &str, table: &Table, evidence: &Evidence) -> Option<String> {
    let (_, first) =
        afs_sql::pieces(sql).find(|(piece, _)| matches!(piece, Piece::String | Piece::Number))?;
    // Whoever indexed it knows that it does not vary.
    let mut indexed = table.indexes.iter().flat_map(|index| &index.keys);
    if evidence.fixed_values || indexed.any(|key| canonical(&key.expression) == canonical(sql)) {
        return None;
    }
    let Ok(tree) = afs_sql::parse_expr(sql, evidence.engine) else { return Some(first.to_owned()) };
    let scope = Scope { table, parameters: &evidence.statement.params };
    let (mut fixed, mut found) = (HashSet::new(), None);
    let _ = walk::read_expressions(&tree, |expr| {
        let parts = scope.fixed_operands(expr).into_iter().filter_map(literals);
        fixed.extend(parts.flatten().map(std::ptr::from_ref));
        found = text(expr)
            .filter(|value| !fixed.contains(&std::ptr::from_ref(expr)) && !scope.is_sentinel(value));
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    found
}

struct Scope<'a> {
    table: &'a Table,
    /// A plan shows their values as literals.
    parameters: &'a [Option<String>],
}

impl Scope<'_> {
    /// The operands that belong to the statement's form, if they are constants.
    fn fixed_operands<'e>(&self, expr: &'e Expr) -> Vec<&'e Expr> {
        if let Some((subject, tested)) = membership(expr) {
            return if self.picks_states(subject, &tested) { tested } else { Vec::new() };
        }
        match expr {
            Expr::BinaryOp { left, op, right } => {
                [&**left, right].into_iter().filter(|side| shapes(op, side)).collect()
            }
            Expr::Function(function) => shaping_arguments(function),
            Expr::AtTimeZone { time_zone, .. } => vec![time_zone],
            Expr::Substring { substring_from, substring_for, .. } => {
                substring_from.iter().chain(substring_for).map(AsRef::as_ref).collect()
            }
            Expr::Trim { trim_what, .. } => Vec::from_iter(trim_what.as_deref()),
            Expr::CompoundFieldAccess { access_chain, .. } => {
                let index = |access: &'e AccessExpr| match access {
                    AccessExpr::Subscript(Subscript::Index { index }) => Some(index),
                    _ => None,
                };
                access_chain.iter().filter_map(index).collect()
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let tests = conditions.iter().filter_map(|when| match operand {
                    Some(subject) => Some((&**subject, vec![&when.condition])),
                    None => membership(uncast(&when.condition)),
                });
                // Several branches over a few values rank them all, where one alone favours the caller's.
                let ranks =
                    |subject| conditions.len() > 1 && self.column(subject).is_some_and(|it| self.is_code(it));
                let tests =
                    tests.filter(|(subject, tested)| ranks(subject) || self.picks_states(subject, tested));
                let results = conditions.iter().map(|when| &when.result).chain(else_result.as_deref());
                tests.flat_map(|(_, tested)| tested).chain(results).collect()
            }
            _ => Vec::new(),
        }
    }

    fn is_parameter(&self, value: &str) -> bool {
        self.parameters
            .iter()
            .flatten()
            .any(|given| given == value || elements(given).any(|part| part == value))
    }

    fn is_sentinel(&self, value: &str) -> bool {
        (SENTINELS.contains(&value) || !value.contains(char::is_alphanumeric)) && !self.is_parameter(value)
    }

    fn column(&self, subject: &Expr) -> Option<&Column> {
        let Expr::Identifier(name) = uncast(subject) else { return None };
        self.table.column(&folded(name))
    }

    /// Whether it has few values, and they do not identify something.
    fn is_code(&self, column: &Column) -> bool {
        let is_id = words(&column.name).iter().any(|word| word == "id" || word.contains("tenant"))
            || self.table.foreign_keys.iter().any(|key| key.columns.contains(&column.name));
        let distinct = column.statistics.as_ref().and_then(|known| known.distinct);
        matches!(column.category, TypeCategory::Enum | TypeCategory::Text | TypeCategory::Integer)
            && distinct.is_some_and(|values| values <= MAX_STATES)
            && !is_id
    }

    /// Literals pick states if what they are compared with is named like one, or if it has few values and they
    /// set rare ones apart. One region out of eight even ones is a choice that the next call will make differently.
    fn picks_states(&self, subject: &Expr, tested: &[&Expr]) -> bool {
        let values: Vec<_> = tested.iter().flat_map(|side| values(side)).collect();
        let values: Vec<_> = values.iter().flat_map(|value| elements(value)).collect();
        if values.iter().any(|value| self.is_parameter(value)) {
            return false;
        }
        let words = words(&subject.to_string());
        let is_named =
            words.iter().any(|word| STATE_WORDS.contains(&word.as_str()) || word.ends_with("status"));
        let Some((column, known)) = self.column(subject).and_then(|it| Some((it, it.statistics.as_ref()?)))
        else {
            return is_named && !words.iter().any(|word| word == "id");
        };
        let listed: f64 = values.iter().map(|value| share_equal(known, Some(value))).sum();
        let fewer = listed.min(1.0 - known.null_fraction - listed);
        let is_rare = column.category != TypeCategory::Integer
            && known.distinct.is_some_and(|distinct| fewer < RARE / distinct);
        self.is_code(column) && (is_named || is_rare)
    }
}

/// Whether a constant beside this operator is a JSON key or path, a scale, a mask or a fixed offset.
fn shapes(op: &Op, operand: &Expr) -> bool {
    match op {
        Op::Arrow | Op::LongArrow | Op::HashArrow | Op::HashLongArrow => true,
        // On text, `%` is a search.
        Op::Multiply | Op::Divide | Op::Modulo | Op::BitwiseAnd => {
            values(operand).iter().all(|value| value.parse::<f64>().is_ok())
        }
        Op::Plus | Op::Minus => match operand {
            Expr::Interval(_) | Expr::Cast { data_type: DataType::Interval { .. }, .. } => true,
            _ => values(operand) == ["1"],
        },
        _ => false,
    }
}

fn shaping_arguments(function: &Function) -> Vec<&Expr> {
    let name = function_name(function);
    // A JSON path's filter holds what is searched for.
    let is_path = |argument| name.starts_with("jsonb_path_query") && !values(argument).concat().contains('?');
    arguments(function)
        .filter(|argument| SHAPING.split(' ').any(|known| known == name) || is_path(argument))
        .collect()
}

/// The subject of `=`, `<>`, `IN` and their like, and what it is tested against.
fn membership(expr: &Expr) -> Option<(&Expr, Vec<&Expr>)> {
    match expr {
        Expr::BinaryOp { left, op: Op::Eq | Op::NotEq, right }
        | Expr::AnyOp { left, compare_op: Op::Eq, right, .. }
        | Expr::AllOp { left, compare_op: Op::NotEq, right }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right) => {
            Some(if literals(left).is_some() { (right, vec![left]) } else { (left, vec![right]) })
        }
        Expr::In { expr, target: InTarget::List(list), .. } => Some((expr, list.iter().collect())),
        _ => None,
    }
}

/// The literals of a constant or of an array of them; nothing for any other expression.
fn literals(expr: &Expr) -> Option<Vec<&Expr>> {
    match uncast(expr) {
        literal @ (Expr::Value(_) | Expr::TypedString(_)) => Some(vec![literal]),
        Expr::UnaryOp { expr, .. } => literals(expr),
        Expr::Interval(interval) => literals(&interval.value),
        Expr::Array(array) => Some(array.elem.iter().map(literals).collect::<Option<Vec<_>>>()?.concat()),
        _ => None,
    }
}

fn values(constant: &Expr) -> Vec<String> {
    literals(constant).into_iter().flatten().filter_map(text).collect()
}

fn text(literal: &Expr) -> Option<String> {
    let value = match literal {
        Expr::Value(value) => &value.value,
        Expr::TypedString(typed) => &typed.value.value,
        _ => return None,
    };
    match value {
        Value::Number(digits, _) => Some(digits.clone()),
        other => other.clone().into_string(),
    }
}

/// The elements of an array's text, with its quoting read loosely, or else the one value.
fn elements(value: &str) -> impl Iterator<Item = &str> {
    let is_array = value.starts_with('{');
    value.split(move |c| is_array && "{,}\"".contains(c)).filter(|part| !part.is_empty())
}

/// The words of names in `snake_case` or `camelCase`, in lower case.
fn words(names: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    for (before, c) in std::iter::once(' ').chain(names.chars()).zip(names.chars()) {
        if !c.is_alphabetic() || before.is_lowercase() && c.is_uppercase() {
            words.push(String::new());
        }
        words
            .last_mut()
            .into_iter()
            .for_each(|word| word.extend(c.to_lowercase().filter(|c| c.is_alphabetic())));
    }
    words
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn evidence() -> Evidence {
        let column = |name: &str, category: &str, distinct: f64, common: serde_json::Value| json!({"name": name, "category": category, "statistics": {"distinct": distinct, "common": common}});
        let columns = [
            column("status", "text", 3.0, json!([])),
            column("kind", "text", 2.0, json!([["sale", 0.99], ["refund", 0.01]])),
            column("region", "text", 8.0, json!([])),
            column("state", "text", 50.0, json!([])),
            column("stageId", "integer", 5.0, json!([])),
        ];
        let table =
            json!({"columns": columns, "indexes": [{"keys": [{"expression": "fold(name, 'de'::text)"}]}]});
        serde_json::from_value(json!({"catalog": {"tables": [table]}})).unwrap()
    }

    fn varying(sql: &str, evidence: &Evidence) -> Option<String> {
        varying_value(sql, &evidence.catalog.tables[0], evidence)
    }

    #[test]
    fn the_form_of_a_statement_may_be_indexed() {
        for sql in [
            "setweight(to_tsvector('english'::regconfig, COALESCE(body, 'none'::text)), 'A'::\"char\")",
            "((body -> 'a'::text) #>> '{b,c}'::text[])::numeric(10,2)",
            "jsonb_path_query_array(body, '$.tags[*]')",
            "date_trunc('day'::text, (at AT TIME ZONE 'UTC'::text))",
            "SUBSTRING(code FROM 2 FOR 3) || ' '::text || \"left\"(tags[1], 4)",
            "(at + '30 days'::interval)",
            "(id % 16) + 1",
            "(flags & 4) <> 0 AND note <> ''",
            "(status)::text = ANY ('{new,held}'::text[])",
            "status NOT IN ('done', 'lost') AND 'refund' = kind",
            "body ->> 'status' = 'failed'",
            "CASE region WHEN 'eu'::text THEN 1 WHEN 'us'::text THEN 2 ELSE 3 END",
            "fold(name, 'de')",
        ] {
            assert_eq!(varying(sql, &evidence()), None, "{sql}");
        }
    }

    #[test]
    fn what_a_call_asks_for_may_not() {
        for (sql, value) in [
            ("ts_rank(to_tsvector('english'::regconfig, body), '''tern'''::tsquery)", "'tern'"),
            ("COALESCE(similarity(name, 'petrel'::text), 1)", "petrel"),
            ("name % 'petrel'", "petrel"),
            ("jsonb_path_query_array(body, '$.a ? (@ == 7)')", "$.a ? (@ == 7)"),
            ("abs((price - 42))", "42"),
            ("md5(id || 'seed')", "seed"),
            ("status = 'new' AND at > DATE '2025-02-15'", "2025-02-15"),
            ("body ->> 'owner' = 'ann'", "ann"),
            ("id % 16 = 3", "3"),
            ("CASE WHEN (region = 'eu'::text) THEN 1 ELSE 2 END", "eu"),
            ("fold(name, 'fr')", "fr"),
            // Too many values for a state, and an id, whatever their names.
            ("state = 'Ohio'", "Ohio"),
            ("\"stageId\" IN (2, 3)", "2"),
        ] {
            assert_eq!(varying(sql, &evidence()).as_deref(), Some(value), "{sql}");
        }
    }

    #[test]
    fn a_parameter_varies_unless_the_user_says_that_nothing_does() {
        let mut evidence = evidence();
        evidence.statement.params = vec![Some("{new,held}".to_owned()), Some("0".to_owned())];
        assert_eq!(varying("status = 'held'", &evidence).unwrap(), "held");
        assert_eq!(varying("balance > 0", &evidence).unwrap(), "0");
        evidence.fixed_values = true;
        assert_eq!(varying("status = 'held' AND id = 7", &evidence), None);
    }
}
