//! The constants in an expression, and how it uses them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use afs_core::Result;
use afs_sql::tree::{any_expr, function_name};
use afs_sql::walk;
use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value, Visitor};

use super::candidates::whole_digits;
use super::server::Server;
use crate::search::reading::{Hint, Origin, Reading, is_constant, is_length};
use crate::search::schema::Schema;

/// The most constants taken from one expression. Those that only one statement has come first.
const MAX_CONSTANTS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Clues {
    pub constants: Vec<String>,
    /// The keys that lead into a document, outermost first.
    pub path: Vec<String>,
    /// Whether the constants may be regular expressions.
    pub regex: bool,
    /// Whether it joins values into one text.
    pub joins: bool,
    pub multiplies: bool,
    /// Whether it passes a value to a function or holds it against a pattern.
    pub searches: bool,
    /// The greatest lengths and numbers that its casts take, and the numbers that it passes to functions.
    pub bounds: Vec<u64>,
    /// Whether it casts something to a number.
    pub reads_number: bool,
}

impl Clues {
    /// The ways to cut in two each constant that joined values are held against.
    pub fn pieces(&self) -> impl Iterator<Item = String> {
        const LONGEST: usize = 12;
        let short = self.constants.iter().filter(|constant| self.joins && constant.len() <= LONGEST).take(3);
        let cuts = short.flat_map(|text| text.char_indices().skip(1).map(|(at, _)| text.split_at(at)));
        cuts.flat_map(|(start, end)| [start, end].map(str::to_owned))
    }
}

/// The greatest length or whole number that a cast's type takes, where that is small enough to reach.
pub(in crate::search) fn cast_bound(expr: &Expr) -> Option<u64> {
    let Expr::Cast { data_type, .. } = expr else { return None };
    let name = data_type.to_string().to_lowercase();
    let first = || name.split(['(', ',', ')']).nth(1)?.trim().parse::<u64>().ok();
    match name.split('(').next()?.trim() {
        "smallint" | "int2" => Some(i16::MAX.unsigned_abs().into()),
        "name" => Some(63),
        "numeric" | "decimal" => {
            let digits = whole_digits(&name).map_or_else(first, |digits| digits.try_into().ok())?;
            Some(10_u64.checked_pow(digits.try_into().ok()?)? - 1)
        }
        text if text.contains("char") => first(),
        _ => None,
    }
}

/// Each hint's fields and clues. What sets the two statements apart comes first.
pub(super) async fn gather(
    server: &mut Server<'_>,
    schema: &Schema,
    reading: &Reading,
    given: &[Option<String>],
) -> Result<Vec<(Vec<usize>, Clues)>> {
    let mut found: Vec<(&Hint, Clues)> = Vec::new();
    let mut origins: BTreeMap<String, BTreeSet<Origin>> = BTreeMap::new();
    for hint in reading.hints.iter().filter(|hint| !hint.fields.is_empty()) {
        let mut collector = Collector::default();
        collector.clues.searches = has_pattern(&hint.expr, true);
        let _ = walk::read(&hint.expr, &mut collector);
        let mut clues = collector.clues;
        for expr in collector.computed.iter().take(MAX_CONSTANTS) {
            clues.constants.splice(0..0, server.evaluate(expr).await?);
        }
        let parameters =
            hint.fields.iter().filter(|&&field| schema.fields[field].table == schema.parameters());
        clues
            .constants
            .extend(parameters.filter_map(|&field| given.get(schema.offset(field)).cloned().flatten()));
        clues.constants.extend(clues.constants.clone().iter().flat_map(|constant| elements(constant)));
        let mut seen = BTreeSet::new();
        clues.constants.retain(|constant| seen.insert(constant.clone()));
        for constant in &clues.constants {
            origins.entry(constant.clone()).or_default().insert(hint.origin);
        }
        if !clues.constants.is_empty()
            || !clues.path.is_empty()
            || !clues.bounds.is_empty()
            || clues.reads_number
        {
            found.push((hint, clues));
        }
    }
    let shared = |constant: &String| {
        let origins = &origins[constant];
        origins.contains(&Origin::Original) == origins.contains(&Origin::Rewrite)
    };
    found.sort_by_key(|(hint, clues)| (hint.origin == Origin::Schema, clues.constants.iter().all(shared)));
    let mut gathered = Vec::new();
    for (hint, mut clues) in found {
        clues.constants.sort_by_key(shared);
        clues.constants.truncate(MAX_CONSTANTS);
        let entry = (hint.fields.clone(), clues);
        if !gathered.contains(&entry) {
            gathered.push(entry);
        }
    }
    Ok(gathered)
}

/// The elements of a flat array's text, or a range's bounds.
fn elements(constant: &str) -> Vec<String> {
    let listed = constant.starts_with(['{', '[', '('])
        && constant.ends_with(['}', ']', ')'])
        && !constant.contains("\":");
    let inside = constant.get(1..constant.len().saturating_sub(1)).filter(|_| listed).unwrap_or_default();
    inside
        .split(',')
        .map(|element| element.trim().trim_matches('"').to_owned())
        .filter(|text| !text.is_empty())
        .collect()
}

/// Whether the expression matches text against a pattern or passes it to a function.
pub(super) fn has_pattern(expr: &Expr, lengths_too: bool) -> bool {
    any_expr(expr, |expr| match expr {
        Expr::Function(_) => lengths_too || !is_length(expr),
        Expr::Position { .. } | Expr::Like { .. } | Expr::ILike { .. } | Expr::Substring { .. } => true,
        Expr::BinaryOp { op: BinaryOperator::PGLikeMatch | BinaryOperator::PGILikeMatch, .. } => true,
        _ => is_regex(expr),
    })
}

pub(super) fn handles_null(expr: &Expr) -> bool {
    any_expr(expr, |expr| match expr {
        Expr::Function(function) => function_name(function) == "coalesce",
        _ => matches!(
            expr,
            Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsDistinctFrom(..) | Expr::IsNotDistinctFrom(..)
        ),
    })
}

fn is_regex(expr: &Expr) -> bool {
    use BinaryOperator::{PGRegexIMatch, PGRegexMatch, PGRegexNotIMatch, PGRegexNotMatch};
    match expr {
        Expr::BinaryOp { op, .. } => {
            matches!(op, PGRegexMatch | PGRegexIMatch | PGRegexNotMatch | PGRegexNotIMatch)
        }
        Expr::Function(function) => function_name(function).starts_with("regexp_"),
        Expr::SimilarTo { .. } | Expr::RLike { .. } => true,
        _ => false,
    }
}

#[derive(Default)]
struct Collector {
    clues: Clues,
    /// Constant expressions for the server to work out.
    computed: Vec<String>,
    /// For each expression being visited, whether it is constant.
    constant: Vec<bool>,
}

fn literal(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(value) => match &value.value {
            Value::Number(number, _) => Some(number.to_string()),
            other => other.clone().into_string(),
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => literal(expr).map(|number| format!("-{number}")),
        Expr::Nested(expr) | Expr::Cast { expr, .. } => literal(expr),
        _ => None,
    }
}

impl Visitor for Collector {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        let inside_constant = self.constant.last() == Some(&true);
        let constant = inside_constant || is_constant(expr);
        let text = literal(expr);
        let plain = text.is_some() || matches!(expr, Expr::Value(_) | Expr::Array(_) | Expr::Tuple(_));
        if constant && !plain && (!inside_constant || matches!(expr, Expr::Interval(_))) {
            self.computed.push(expr.to_string());
        }
        self.clues.constants.extend(text);
        self.clues.regex |= is_regex(expr);
        self.clues.multiplies |= matches!(expr, Expr::BinaryOp { op: BinaryOperator::Multiply, .. });
        self.clues.joins |= match expr {
            Expr::Function(function) => function_name(function).starts_with("concat"),
            _ => matches!(expr, Expr::BinaryOp { op: BinaryOperator::StringConcat, .. }),
        };
        if let Expr::Cast { data_type, .. } = expr {
            let name = data_type.to_string().to_lowercase().replace("interval", "");
            self.clues.reads_number |=
                ["int", "float", "real", "double", "numeric"].iter().any(|part| name.contains(part));
        }
        self.clues.bounds.extend(cast_bound(expr).filter(|_| !constant));
        if let Expr::Value(value) = expr
            && self.clues.searches
        {
            self.clues.bounds.extend(value.to_string().parse::<u32>().map(u64::from));
        }
        self.constant.push(constant && !matches!(expr, Expr::Array(_) | Expr::Tuple(_)));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        use BinaryOperator::{Arrow, HashArrow, HashLongArrow, LongArrow, Question};
        self.constant.pop();
        match expr {
            Expr::BinaryOp { op: Arrow | LongArrow | Question, right, .. } => {
                self.clues.path.extend(literal(right))
            }
            Expr::BinaryOp { op: HashArrow | HashLongArrow, right, .. } => match &**right {
                Expr::Array(keys) => self.clues.path.extend(keys.elem.iter().filter_map(literal)),
                keys => self.clues.path.extend(literal(keys).iter().flat_map(|keys| elements(keys))),
            },
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
