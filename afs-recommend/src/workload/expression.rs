//! What expressions say: columns read, aggregates, equalities, and the use of documents.

use std::ops::ControlFlow;

use afs_sql::tree::{arguments, function_name, uncast};
use afs_sql::walk;
use sqlparser::ast::{
    BinaryOperator, DataType, Expr, Function, FunctionArgumentClause, FunctionArguments, Query, Value, Visit,
    Visitor,
};

use super::reader::{Place, Reader};
use crate::input::Field;
use crate::types::Family;

/// Functions that sum rows up. Those that only nest them, such as `json_agg`, fetch an object instead.
const AGGREGATES: &[&str] = &[
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "median",
    "stddev",
    "stddev_pop",
    "stddev_samp",
    "variance",
    "var_pop",
    "var_samp",
    "corr",
    "listagg",
    "string_agg",
    "bool_and",
    "bool_or",
    "every",
    "percentile_cont",
    "percentile_disc",
    "approx_count_distinct",
];
/// Functions that return their first argument with a part changed.
const EDITORS: &[&str] = &["jsonb_set", "jsonb_set_lax", "jsonb_insert", "json_mergepatch", "json_transform"];
/// Paths deeper than this are not followed.
const DEEPEST_PATH: usize = 16;

impl Reader<'_> {
    /// Notes what a part of a statement reads.
    pub(super) fn scan(&mut self, node: &impl Visit) {
        let _ = walk::read(node, &mut Scan { reader: self, subqueries: 0, inner_steps: 0 });
    }

    /// Scans a condition, and notes the equalities that every row must meet.
    pub(super) fn condition(&mut self, condition: &Expr) {
        self.scan(condition);
        let mut pending = vec![condition];
        while let Some(term) = pending.pop() {
            match term {
                Expr::Nested(inner) => pending.push(inner),
                Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                    pending.extend([&**left, &**right])
                }
                Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                    match (self.place(left), self.place(right)) {
                        (Some(a), Some(b)) if a.0 != b.0 => self.reading.equalities.push((a, b)),
                        (Some(place), None) if is_given(right) => self.look_up(place),
                        (None, Some(place)) if is_given(left) => self.look_up(place),
                        _ => {}
                    }
                }
                Expr::In { expr, negated: false, .. }
                | Expr::AnyOp { left: expr, compare_op: BinaryOperator::Eq, .. } => {
                    if let Some(place) = self.place(expr) {
                        self.look_up(place);
                    }
                }
                _ => {}
            }
        }
    }

    fn look_up(&mut self, (occurrence, column): Place) {
        self.reading.occurrences[occurrence].looked_up.push(column);
    }

    /// The column under any casts.
    fn cast_place(&self, expr: &Expr) -> Option<Place> {
        self.place(uncast(expr))
    }

    pub(super) fn treat_as_json(&mut self, expr: &Expr) {
        if let Some((occurrence, column)) = self.cast_place(expr) {
            self.reading.occurrences[occurrence].as_json.push(column);
        }
    }

    /// In how many places `value` edits the column's old value; none if it replaces it.
    pub(super) fn edits(&self, mut value: &Expr, column: Place) -> usize {
        let mut edits = 0;
        loop {
            value = uncast(value);
            if self.place(value) == Some(column) {
                return edits;
            }
            let (inner, more) = match value {
                Expr::BinaryOp {
                    left,
                    op: BinaryOperator::StringConcat | BinaryOperator::Minus | BinaryOperator::HashMinus,
                    ..
                } => (Some(&**left), 1),
                Expr::Function(function) => match function_name(function).to_ascii_lowercase().as_str() {
                    "json_transform" => (arguments(function).next(), arguments(function).skip(1).count()),
                    "coalesce" | "nvl" => (arguments(function).next(), 0),
                    name if EDITORS.contains(&name) => (arguments(function).next(), 1),
                    _ => return 0,
                },
                _ => return 0,
            };
            let Some(inner) = inner else { return 0 };
            (value, edits) = (inner, edits + more);
        }
    }

    /// The document that an expression takes a field from, the field's path if the text spells it out, and
    /// how many operators make it up.
    fn field(&self, expr: &Expr, depth: usize) -> Option<(Place, Option<Vec<String>>, usize)> {
        use BinaryOperator::{Arrow, HashArrow, HashLongArrow, LongArrow};
        let (document, path) = match expr {
            Expr::BinaryOp { left, op: Arrow | LongArrow, right } => {
                (&**left, text(right).map(|key| vec![key.into()]))
            }
            Expr::BinaryOp { left, op: HashArrow | HashLongArrow, right } => {
                let keys = text(right).and_then(|keys| keys.strip_prefix('{')?.strip_suffix('}'));
                (&**left, keys.and_then(|keys| plain_keys(keys.split(','))))
            }
            Expr::Function(function) => {
                let mut arguments = arguments(function);
                let document = arguments.next()?;
                match function_name(function).to_ascii_lowercase().as_str() {
                    "json_value" => {
                        let keys = arguments.next().and_then(text).and_then(|path| path.strip_prefix("$."));
                        (document, keys.and_then(|keys| plain_keys(keys.split('.'))))
                    }
                    "jsonb_extract_path_text" | "json_extract_path_text" => {
                        (document, arguments.map(|key| text(key).map(String::from)).collect())
                    }
                    _ => return None,
                }
            }
            Expr::CompoundIdentifier(parts) if depth == 0 => {
                let (place, keys) = self.resolve(parts).filter(|(_, keys)| !keys.is_empty())?;
                return Some((place, Some(keys.iter().map(|key| key.value.clone()).collect()), 1));
            }
            _ => return None,
        };
        if let Some(place) = self.cast_place(document) {
            return Some((place, path, 1));
        }
        let (place, start, steps) =
            self.field(uncast(document), depth + 1).filter(|_| depth < DEEPEST_PATH)?;
        Some((place, start.zip(path).map(|(start, end)| [start, end].concat()), steps + 1))
    }

    /// Returns how many operators the field's path is made of.
    fn note_field(&mut self, expr: &Expr, numeric: bool) -> usize {
        let Some(((occurrence, column), path, steps)) = self.field(expr, 0) else { return 0 };
        let used = &mut self.reading.occurrences[occurrence];
        used.as_json.push(column);
        used.fields.push((column, Field { path: path.unwrap_or_default(), numeric }));
        steps
    }
}

struct Scan<'r, 'a> {
    reader: &'r mut Reader<'a>,
    /// A subquery has its own names, so the reader walks it and this visitor looks away.
    subqueries: usize,
    /// The operators still to be visited of a path that was noted whole.
    inner_steps: usize,
}

impl Visitor for Scan<'_, '_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if self.subqueries == 0 {
            self.reader.query(query, false);
        }
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if self.subqueries == 0 {
            self.note(expr);
        }
        ControlFlow::Continue(())
    }
}

impl Scan<'_, '_> {
    fn note(&mut self, expr: &Expr) {
        use BinaryOperator::{Arrow, AtArrow, HashArrow, HashLongArrow, LongArrow, Question};
        let reader = &mut *self.reader;
        match expr {
            Expr::Identifier(name) => self.read(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(parts) => {
                if parts.len() > 2 {
                    reader.note_field(expr, false);
                }
                self.read(parts);
            }
            Expr::BinaryOp { op: Arrow | LongArrow | HashArrow | HashLongArrow, .. } => {
                let steps =
                    if self.inner_steps > 0 { self.inner_steps } else { reader.note_field(expr, false) };
                self.inner_steps = steps.saturating_sub(1);
            }
            Expr::BinaryOp { left, op: AtArrow | Question, .. } if matches!(**left, Expr::Cast { .. }) => {
                reader.treat_as_json(left);
            }
            Expr::Cast { expr: inner, data_type: DataType::JSON | DataType::JSONB, .. } => {
                reader.treat_as_json(inner)
            }
            Expr::Cast { expr: inner, data_type, .. }
                if reader.field(uncast(inner), 0).is_some() && is_number(data_type) =>
            {
                reader.note_field(uncast(inner), true);
            }
            Expr::Function(function) => {
                let (name, first) =
                    (function_name(function).to_ascii_lowercase(), arguments(function).next());
                reader.reading.aggregates |= function.over.is_some() || AGGREGATES.contains(&name.as_str());
                let Some(first) = first else { return };
                if matches!(name.as_str(), "sum" | "avg" | "to_number") {
                    reader.note_field(uncast(first), true);
                } else if name.starts_with("json")
                    && !["object", "array", "agg"].iter().any(|end| name.ends_with(end))
                {
                    reader.treat_as_json(first);
                    reader.note_field(expr, returns_number(function));
                }
            }
            _ => {}
        }
    }

    fn read(&mut self, name: &[sqlparser::ast::Ident]) {
        if let Some(((occurrence, column), _)) = self.reader.resolve(name) {
            self.reader.reading.occurrences[occurrence].read.push(column);
        }
    }
}

/// Whether it is a constant or a parameter.
fn is_given(expr: &Expr) -> bool {
    matches!(uncast(expr), Expr::Value(_) | Expr::TypedString(_))
}

fn text(expr: &Expr) -> Option<&str> {
    match uncast(expr) {
        Expr::Value(value) => match &value.value {
            Value::SingleQuotedString(text) => Some(text),
            _ => None,
        },
        _ => None,
    }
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
    let other = ["uuid", "bool", "boolean"].iter().any(|other| name.eq_ignore_ascii_case(other));
    matches!(Family::of(&name, false), Family::Fixed(_)) && !other
}

fn returns_number(function: &Function) -> bool {
    matches!(&function.args, FunctionArguments::List(list) if list.clauses.iter().any(|clause| {
        matches!(clause, FunctionArgumentClause::JsonReturningClause(returning) if is_number(&returning.data_type))
    }))
}
