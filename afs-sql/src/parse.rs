//! Syntax trees that are safe to clone, compare, walk and drop on a small stack.

use std::ops::ControlFlow;

use afs_core::{Engine, Error, Result};
use sqlparser::ast::{
    BinaryOperator, Expr, Query, SetExpr, Statement, TableFactor, Value, VisitMut, VisitorMut,
};
use sqlparser::dialect::{Dialect, DuckDbDialect, OracleDialect, PostgreSqlDialect};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

/// A tree takes some hundred times the memory of its text.
const MAX_BYTES: usize = 1 << 20;
/// The most tokens on one path from the root, which bounds the depth of whatever the parser has to drop.
const MAX_CHAIN: usize = 12_000;
/// The deepest tree that is handed out, in nested expressions.
const MAX_DEPTH: usize = 160;
/// One level of a nested join takes the parser over 128 kB in a debug build. Unused pages cost nothing.
const PARSER_STACK: usize = MAX_DEPTH * (512 << 10);
/// What a subquery counts for: its stack frames are that much larger than an expression's.
const QUERY_DEPTH: usize = 8;
/// What a table or a join in parentheses counts for.
const JOIN_DEPTH: usize = 2;
/// What each `UNION` counts for.
const SET_OPERATION_DEPTH: usize = 2;
/// A longer chain of `AND` or `OR` is rebuilt as a balanced tree, which prints the same.
const LONG_CHAIN: usize = 16;

/// Parses a script. Text over 1 MB, or nested too deeply for a 2 MB stack, is refused.
pub fn parse(sql: &str, engine: Engine) -> Result<Vec<Statement>> {
    parse_with(sql, engine, |parser| parser.parse_statements())
}

/// Parses one expression, within the same limits as [`parse`].
pub fn parse_expr(sql: &str, engine: Engine) -> Result<Expr> {
    parse_with(sql, engine, |parser| {
        let expr = parser.parse_expr()?;
        parser.expect_token(&Token::EOF).map(|_| expr)
    })
}

fn parse_with<T: VisitMut>(
    sql: &str,
    engine: Engine,
    read: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<T> {
    if sql.len() > MAX_BYTES {
        return Err(Error::input(format!(
            "the SQL is too long to parse: the limit is {} MB",
            MAX_BYTES >> 20
        )));
    }
    let dialect: &dyn Dialect = match engine {
        Engine::DuckDb => &DuckDbDialect {},
        Engine::Oracle => &OracleDialect {},
        _ => &PostgreSqlDialect {},
    };
    let tokens = Tokenizer::new(dialect, sql.trim_start_matches('\u{feff}'))
        .tokenize_with_location()
        .map_err(|error| not_parsed(error.into()))?;
    if !is_shallow(&tokens) {
        return Err(too_deep());
    }
    let mut parser = Parser::new(dialect).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
    let mut tree =
        stacker::maybe_grow(PARSER_STACK, PARSER_STACK, || read(&mut parser)).map_err(not_parsed)?;
    match crate::walk::edit(&mut tree, &mut Depth::default()) {
        ControlFlow::Continue(()) => Ok(tree),
        ControlFlow::Break(()) => Err(too_deep()),
    }
}

fn not_parsed(error: ParserError) -> Error {
    match error {
        ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => {
            Error::input(format!("could not parse the SQL: {cause}"))
        }
        ParserError::RecursionLimitExceeded => too_deep(),
    }
}

fn too_deep() -> Error {
    Error::input("the SQL nests too deeply to parse").with_hint("flatten its brackets, subqueries and chains")
}

/// The parser builds `a + b + c` in a loop, so its own recursion limit does not bound the tree.
fn is_shallow(tokens: &[TokenWithSpan]) -> bool {
    use sqlparser::keywords::Keyword::{EXCEPT, INTERSECT, MINUS, UNION};

    #[derive(Default)]
    struct Level {
        chain: usize,
        deepest_inside: usize,
        longest: usize,
        /// The dimensions of an array type are no expressions, so nothing later counts them.
        square_brackets: usize,
    }
    let (mut level, mut outer) = (Level::default(), Vec::new());
    let mut set_operations = 0;
    for token in tokens {
        match &token.token {
            Token::Whitespace(_) => continue,
            Token::SemiColon => (level, set_operations) = (Level::default(), 0),
            Token::LParen | Token::LBracket => {
                level.square_brackets += usize::from(token.token == Token::LBracket);
                if level.square_brackets > LONG_CHAIN {
                    return false;
                }
                outer.push(std::mem::take(&mut level));
            }
            Token::Comma => level = Level { longest: level.longest, ..Level::default() },
            Token::RParen | Token::RBracket => {
                let inside = level.longest;
                level = outer.pop().unwrap_or_default();
                level.deepest_inside = level.deepest_inside.max(inside);
            }
            Token::Word(word) if matches!(word.keyword, UNION | INTERSECT | EXCEPT | MINUS) => {
                set_operations += 1
            }
            _ => level.square_brackets = 0,
        }
        level.chain += 1;
        level.longest = level.longest.max(level.chain + level.deepest_inside);
        if level.longest > MAX_CHAIN || outer.len() > MAX_DEPTH || set_operations > 10 * MAX_DEPTH {
            return false;
        }
    }
    true
}

/// Balances long chains, and stops where the tree is still too deep.
#[derive(Default)]
struct Depth {
    depth: usize,
    queries: Vec<usize>,
}

impl Depth {
    fn descend(&mut self, levels: usize) -> ControlFlow<()> {
        self.depth += levels;
        if self.depth > MAX_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl VisitorMut for Depth {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let branches = std::iter::successors(Some(&*query.body), |body| match body {
            SetExpr::SetOperation { left, .. } => Some(&**left),
            _ => None,
        });
        let levels = QUERY_DEPTH + SET_OPERATION_DEPTH * (branches.count() - 1);
        self.queries.push(levels);
        self.descend(levels)
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= self.queries.pop().unwrap_or(0);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, _: &mut TableFactor) -> ControlFlow<()> {
        self.descend(JOIN_DEPTH)
    }

    fn post_visit_table_factor(&mut self, _: &mut TableFactor) -> ControlFlow<()> {
        self.depth -= JOIN_DEPTH;
        ControlFlow::Continue(())
    }

    fn pre_visit_statement(&mut self, _: &mut Statement) -> ControlFlow<()> {
        self.descend(QUERY_DEPTH)
    }

    fn post_visit_statement(&mut self, _: &mut Statement) -> ControlFlow<()> {
        self.depth -= QUERY_DEPTH;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        balance(expr);
        self.descend(1)
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

fn balance(expr: &mut Expr) {
    let Expr::BinaryOp { op: joint @ (BinaryOperator::And | BinaryOperator::Or), .. } = &*expr else {
        return;
    };
    let joint = joint.clone();
    let spine = std::iter::successors(Some(&*expr), |link| match link {
        Expr::BinaryOp { left, op, .. } if *op == joint => Some(&**left),
        _ => None,
    });
    if spine.count() <= LONG_CHAIN {
        return;
    }
    let mut terms = Vec::new();
    let mut rest = std::mem::replace(expr, Expr::value(Value::Null));
    loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == joint => {
                terms.push(right);
                rest = *left;
            }
            first => break terms.push(Box::new(first)),
        }
    }
    terms.reverse();
    while terms.len() > 1 {
        let mut unpaired = std::mem::take(&mut terms).into_iter();
        while let Some(left) = unpaired.next() {
            terms.push(match unpaired.next() {
                Some(right) => Box::new(Expr::BinaryOp { left, op: joint.clone(), right }),
                None => left,
            });
        }
    }
    if let Some(whole) = terms.pop() {
        *expr = *whole;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_small_stack(name: String, work: impl FnOnce() + Send + 'static) {
        std::thread::Builder::new().name(name).stack_size(2 << 20).spawn(work).unwrap().join().unwrap();
    }

    #[test]
    fn a_long_chain_prints_as_it_was_written() {
        on_small_stack("OR".to_owned(), || {
            let sql = (0..2500).map(|n| format!("a = {n}")).collect::<Vec<_>>().join(" OR ");
            assert_eq!(parse_expr(&sql, Engine::PostgreSql).unwrap().clone().to_string(), sql);
        });
    }

    #[test]
    fn every_depth_is_either_refused_or_safe_on_a_small_stack() {
        let shapes = [
            ("SELECT ", "(", "1", ")"),
            ("SELECT ", "f(", "1", ")"),
            ("SELECT ", "NOT ", "a", ""),
            ("SELECT ", "", "1", "+1"),
            ("SELECT ", "", "a", " ISNULL"),
            ("SELECT ", "", "a", "::int"),
            ("SELECT ", "", "a::int", "[]"),
            ("SELECT ", "CASE WHEN a THEN ", "1", " END"),
            ("SELECT ", "(SELECT ", "1", ")"),
            ("SELECT * FROM ", "(SELECT * FROM ", "t", ") s"),
            ("SELECT * FROM ", "(t JOIN ", "t", " ON a)"),
            ("", "", "SELECT 1, 2", " UNION SELECT 1, 2"),
            ("", "WITH a AS (", "SELECT 1", ") SELECT 1"),
            ("", "EXPLAIN ", "SELECT 1", ""),
        ];
        for (head, open, core, close) in shapes {
            for depth in [1, 12, 14, 17, 40, 70, 140, 1500, 5900, 11_900, 100_000] {
                let sql = format!("{head}{}{core}{}", open.repeat(depth), close.repeat(depth));
                on_small_stack(format!("{open}{close} {depth} deep"), move || {
                    if let Ok(tree) = parse(&sql, Engine::PostgreSql) {
                        assert!(depth < 1500);
                        assert_eq!(tree.clone(), tree);
                        assert!(!tree[0].to_string().is_empty());
                    }
                });
            }
        }
    }

    #[test]
    fn text_after_an_expression_is_an_error() {
        assert!(parse_expr("a = 1; drop table t", Engine::PostgreSql).is_err());
    }
}
