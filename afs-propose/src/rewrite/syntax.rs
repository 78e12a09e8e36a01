//! Reading and building pieces of a statement whose names are [bound](super::names).

use afs_sql::walk;
use std::fmt;
use std::ops::ControlFlow;

use afs_core::Engine;
use sqlparser::ast::{
    BinaryOperator, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    Ident, InTarget, ObjectName, Query, Statement, TableAlias, TableFactor, UnaryOperator, Value, Visit,
    VisitMut, Visitor, VisitorMut,
};

/// Parts a relation's name from the number that makes it unique in the statement.
pub(super) const MARK: char = '\u{1}';
/// PostgreSQL cuts longer names short.
pub(super) const LONGEST_NAME: usize = 63;
pub(super) const GO_ON: ControlFlow<()> = ControlFlow::Continue(());

/// A column of one relation. With an empty name, the relation's whole row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ColumnRef {
    pub alias: String,
    pub name: String,
}

impl ColumnRef {
    pub fn new(alias: &str, name: &str) -> Self {
        Self { alias: alias.to_owned(), name: name.to_owned() }
    }

    pub fn expr(&self) -> Expr {
        match self.name.as_str() {
            "" => Expr::Identifier(quoted(&self.alias)),
            name => Expr::CompoundIdentifier(vec![quoted(&self.alias), quoted(name)]),
        }
    }
}

impl fmt::Display for ColumnRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expr().fmt(f)
    }
}

pub(super) fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

/// A name as the catalog stores it.
pub(super) fn fold(ident: &Ident) -> String {
    let mut name =
        if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() };
    if !name.contains(MARK) {
        name.truncate(name.floor_char_boundary(LONGEST_NAME));
    }
    name
}

pub(super) fn parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| part.as_ident().map(fold)).collect()
}

/// A relation's name without its number.
pub(super) fn base_name(alias: &str) -> &str {
    alias.split(MARK).next().unwrap_or(alias)
}

pub(super) fn parse_expr(sql: &str) -> Option<Expr> {
    afs_sql::parse_expr(sql, Engine::PostgreSql).ok()
}

pub(super) fn parse_statement(sql: &str) -> Option<Statement> {
    let [statement] = afs_sql::parse(sql, Engine::PostgreSql).ok()?.try_into().ok()?;
    Some(statement)
}

pub(super) fn parse_query(sql: &str) -> Option<Query> {
    match parse_statement(sql)? {
        Statement::Query(query) => Some(*query),
        _ => None,
    }
}

/// The expression inside any brackets.
pub(super) fn peel(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

pub(super) fn column(expr: &Expr) -> Option<ColumnRef> {
    match peel(expr) {
        Expr::CompoundIdentifier(parts) if parts.len() == 2 && parts[0].value.contains(MARK) => {
            Some(ColumnRef::new(&parts[0].value, &parts[1].value))
        }
        Expr::Identifier(alias) if alias.value.contains(MARK) => Some(ColumnRef::new(&alias.value, "")),
        _ => None,
    }
}

pub(super) fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// The columns that it takes from relations outside itself, each once.
pub(super) fn free_columns(node: &impl Visit) -> Vec<ColumnRef> {
    let (own, mut found) = (aliases_within(node), Vec::new());
    let _ = walk::read_expressions(node, |expr| {
        if let Some(column) = column(expr).filter(|column| !own.contains(&column.alias)) {
            push_new(&mut found, column);
        }
        GO_ON
    });
    found
}

pub(super) fn mentions(node: &impl Visit, alias: &str) -> bool {
    any_expr(node, |expr| column(expr).is_some_and(|column| column.alias == alias))
}

/// Whether it takes columns from this relation and from no other.
pub(super) fn only_mentions(node: &impl Visit, alias: &str) -> bool {
    let columns = free_columns(node);
    !columns.is_empty() && columns.iter().all(|column| column.alias == alias)
}

pub(super) fn any_expr(node: &impl Visit, test: impl Fn(&Expr) -> bool) -> bool {
    walk::read_expressions(node, |expr| if test(expr) { ControlFlow::Break(()) } else { GO_ON }).is_break()
}

pub(super) fn alias_of(factor: &TableFactor) -> Option<&TableAlias> {
    match factor {
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::UNNEST { alias, .. } => alias.as_ref(),
        _ => None,
    }
}

pub(super) fn alias_slot(factor: &mut TableFactor) -> Option<&mut Option<TableAlias>> {
    match factor {
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::UNNEST { alias, .. } => Some(alias),
        _ => None,
    }
}

/// Every relation that it brings in, at any depth.
pub(super) fn aliases_within(node: &impl Visit) -> Vec<String> {
    struct Aliases(Vec<String>);
    impl Visitor for Aliases {
        type Break = ();
        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            self.0.extend(alias_of(factor).map(|alias| alias.name.value.clone()));
            GO_ON
        }
    }
    let mut aliases = Aliases(Vec::new());
    let _ = walk::read(node, &mut aliases);
    aliases.0
}

pub(super) fn any_query(node: &impl Visit, test: impl FnMut(&Query) -> bool) -> bool {
    struct Queries<F>(F);
    impl<F: FnMut(&Query) -> bool> Visitor for Queries<F> {
        type Break = ();
        fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
            if self.0(query) { ControlFlow::Break(()) } else { GO_ON }
        }
    }
    walk::read(node, &mut Queries(test)).is_break()
}

pub(super) fn has_subquery(node: &impl Visit) -> bool {
    any_query(node, |_| true)
}

/// Gives each relation in `from` the name at the same place in `to`.
pub(super) fn rename(node: &mut impl VisitMut, from: &[String], to: &[String]) {
    struct Rename<'a>(&'a [String], &'a [String]);
    impl VisitorMut for Rename<'_> {
        type Break = ();
        fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<()> {
            if let Some((_, new)) = self.0.iter().zip(self.1).find(|(old, _)| **old == ident.value) {
                ident.value.clone_from(new);
            }
            GO_ON
        }
    }
    let _ = walk::edit(node, &mut Rename(from, to));
}

/// Whether they differ only in what they call their own relations.
pub(super) fn same<T: Visit + VisitMut + Clone + PartialEq>(a: &T, b: &T) -> bool {
    let (ours, theirs) = (aliases_within(a), aliases_within(b));
    if ours.is_empty() || ours.len() != theirs.len() {
        return a == b;
    }
    let mut b = b.clone();
    rename(&mut b, &theirs, &ours);
    *a == b
}

/// Replaces columns at any depth.
pub(super) fn substitute(node: &mut impl VisitMut, new: impl Fn(&ColumnRef) -> Option<Expr>) {
    let _ = walk::edit_expressions(node, |expr| {
        if !matches!(expr, Expr::Nested(_))
            && let Some(new) = column(expr).as_ref().and_then(&new)
        {
            *expr = new;
        }
        GO_ON
    });
}

/// Replaces expressions of this query level, innermost first. Subqueries are offered but not entered.
pub(super) fn replace_here(node: &mut impl VisitMut, new: impl FnMut(&Expr) -> Option<Expr>) {
    struct Here<F>(usize, F);
    impl<F: FnMut(&Expr) -> Option<Expr>> VisitorMut for Here<F> {
        type Break = ();
        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
            self.0 += 1;
            GO_ON
        }
        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
            self.0 -= 1;
            GO_ON
        }
        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            if let Some(new) = (self.0 == 0).then(|| self.1(expr)).flatten() {
                *expr = new;
            }
            GO_ON
        }
    }
    let _ = walk::edit(node, &mut Here(0, new));
}

/// The expressions of this query level that pass a test, each once.
pub(super) fn find_here<T: VisitMut + Clone>(node: &T, test: impl Fn(&Expr) -> bool) -> Vec<Expr> {
    let mut found = Vec::new();
    replace_here(&mut node.clone(), |expr| {
        if !matches!(expr, Expr::Nested(_)) && test(expr) {
            push_new(&mut found, expr.clone());
        }
        None
    });
    found
}

fn split(expr: &Expr, joint: &BinaryOperator, terms: &mut Vec<Expr>) {
    match peel(expr) {
        Expr::BinaryOp { left, op, right } if op == joint => {
            split(left, joint, terms);
            split(right, joint, terms);
        }
        term => terms.push(term.clone()),
    }
}

pub(super) fn conjuncts(expr: &Expr) -> Vec<Expr> {
    let mut terms = Vec::new();
    split(expr, &BinaryOperator::And, &mut terms);
    terms
}

pub(super) fn disjuncts(expr: &Expr) -> Vec<Expr> {
    let mut terms = Vec::new();
    split(expr, &BinaryOperator::Or, &mut terms);
    terms
}

pub(super) fn list<T: ToString>(items: impl IntoIterator<Item = T>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}

pub(super) fn all_of<'a>(terms: impl IntoIterator<Item = &'a Expr>) -> String {
    let term = |term: &Expr| match term {
        Expr::BinaryOp { op: BinaryOperator::Or, .. } => format!("({term})"),
        _ => term.to_string(),
    };
    list(terms.into_iter().map(term), " AND ")
}

pub(super) fn any_of(terms: &[Expr]) -> String {
    let term = |term: &Expr| match term {
        Expr::BinaryOp { op: BinaryOperator::And, .. } => format!("({term})"),
        _ => term.to_string(),
    };
    list(terms.iter().map(term), " OR ")
}

/// The expression in a form that can stand beside any operator.
pub(super) fn atom(expr: &Expr) -> Expr {
    match peel(expr) {
        plain @ (Expr::Identifier(_)
        | Expr::CompoundIdentifier(_)
        | Expr::Value(_)
        | Expr::TypedString(_)
        | Expr::Interval(_)
        | Expr::Function(_)
        | Expr::Cast { .. }
        | Expr::Exists { negated: false, .. }
        | Expr::Subquery(_)) => plain.clone(),
        other => Expr::Nested(Box::new(other.clone())),
    }
}

/// An ordering or equality operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

impl Op {
    /// The operator for the operands in the other order.
    pub fn flipped(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::LtEq => Self::GtEq,
            Self::Gt => Self::Lt,
            Self::GtEq => Self::LtEq,
            symmetric => symmetric,
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["=", "<>", "<", "<=", ">", ">="][*self as usize])
    }
}

/// A comparison read in both directions; nothing for any other expression.
pub(super) fn comparisons(expr: &Expr) -> Vec<(&Expr, Op, &Expr)> {
    let Expr::BinaryOp { left, op, right } = peel(expr) else { return Vec::new() };
    let op = match op {
        BinaryOperator::Eq => Op::Eq,
        BinaryOperator::NotEq => Op::NotEq,
        BinaryOperator::Lt => Op::Lt,
        BinaryOperator::LtEq => Op::LtEq,
        BinaryOperator::Gt => Op::Gt,
        BinaryOperator::GtEq => Op::GtEq,
        _ => return Vec::new(),
    };
    vec![(peel(left), op, peel(right)), (peel(right), op.flipped(), peel(left))]
}

/// The two sides of `x = v`, `x IN (v, w)` or `x = ANY (ARRAY[v, w])`, in each way that it can be read.
pub(super) fn memberships(expr: &Expr) -> Vec<(&Expr, Vec<&Expr>)> {
    match peel(expr) {
        Expr::In { expr, target: InTarget::List(values), negated: false, .. } => {
            vec![(peel(expr), values.iter().map(peel).collect())]
        }
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => match peel(right) {
            Expr::Array(array) => vec![(peel(left), array.elem.iter().map(peel).collect())],
            _ => Vec::new(),
        },
        other => comparisons(other)
            .into_iter()
            .filter(|sides| sides.1 == Op::Eq)
            .map(|(x, _, v)| (x, vec![v]))
            .collect(),
    }
}

/// What a `NOT` applies to.
pub(super) fn negated(expr: &Expr) -> Option<&Expr> {
    match peel(expr) {
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => Some(peel(expr)),
        _ => None,
    }
}

/// For `alias.column = other`, where the other side has nothing from `alias`, those two.
pub(super) fn equated<'a>(condition: &'a Expr, alias: &str) -> Option<(ColumnRef, &'a Expr)> {
    comparisons(condition).into_iter().find_map(|(left, op, right)| {
        let own = column(left).filter(|own| own.alias == alias)?;
        (op == Op::Eq && !mentions(right, alias)).then_some((own, right))
    })
}

/// A call with unnamed arguments and no inner `ORDER BY`. `count(*)` has no arguments.
pub(super) struct Call<'a> {
    pub name: String,
    pub args: Vec<&'a Expr>,
    pub distinct: bool,
    pub function: &'a Function,
}

pub(super) fn call(expr: &Expr) -> Option<Call<'_>> {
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

pub(super) fn is_window(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(function) if function.over.is_some())
}

/// The aggregate, counting only the rows that also meet these conditions.
pub(super) fn filtered(aggregate: &Expr, conditions: &[Expr]) -> Option<Expr> {
    let Expr::Function(mut function) = aggregate.clone() else { return None };
    if !conditions.is_empty() {
        let all = all_of(conditions.iter().chain(function.filter.as_deref()));
        function.filter = Some(Box::new(parse_expr(&all)?));
    }
    Some(Expr::Function(function))
}

/// The text of a plain string literal.
pub(super) fn string(expr: &Expr) -> Option<&str> {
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
pub(super) fn integer(expr: &Expr) -> Option<i64> {
    const WHOLE: &[&str] = &["int2", "int4", "int8", "numeric"];
    match peel(expr) {
        Expr::Value(literal) => match &literal.value {
            Value::Number(digits, _) | Value::SingleQuotedString(digits) => digits.parse().ok(),
            _ => None,
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => integer(expr)?.checked_neg(),
        Expr::Cast { expr, data_type, .. } if WHOLE.contains(&&*super::types::internal_name(data_type)) => {
            integer(expr).filter(|_| !data_type.to_string().contains(['(', '[']))
        }
        _ => None,
    }
}

/// A name like `wanted` that is not taken.
pub(super) fn unused(wanted: &str, taken: impl Fn(&str) -> bool) -> String {
    let stem = &wanted[..wanted.floor_char_boundary(56)];
    let numbered = (2_u32..).map(|n| format!("{stem}_{n}"));
    std::iter::once(wanted.to_owned()).chain(numbered).find(|name| !taken(name)).unwrap_or_default()
}
