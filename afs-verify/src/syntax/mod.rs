//! What a statement's text says about its answer, and the variations of it that a comparison runs.

mod inherited;
mod ranking;
mod shuffle;

use std::ops::ControlFlow;

use afs_core::{Catalog, Engine, ResultColumn};
use afs_sql::tree::sort_keys;
use afs_sql::walk;
use sqlparser::ast::{
    Expr, Ident, LimitClause, OrderByExpr, OrderByKind, Query, SetExpr, Statement, Value, VisitorMut,
};

use inherited::Sources;
pub(crate) use shuffle::shuffled;

/// The statement's tree, if the parser reads it and prints it back faithfully.
pub(crate) fn tree(sql: &str, engine: Engine) -> Option<Statement> {
    let parse = |sql: &str| afs_sql::parse(sql, engine).ok().filter(|all| all.len() == 1)?.pop();
    let tree = parse(sql).filter(|tree| parse(&tree.to_string()).as_ref() == Some(tree))?;
    Some(with_catalog_case(tree, engine))
}

/// DuckDB ignores the case of quoted names too, and its catalog comes in lower case.
fn with_catalog_case(mut tree: Statement, engine: Engine) -> Statement {
    struct Lower;
    impl VisitorMut for Lower {
        type Break = ();
        fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<()> {
            if ident.quote_style == Some('"') {
                ident.value.make_ascii_lowercase();
            }
            ControlFlow::Continue(())
        }
    }
    if engine == Engine::DuckDb {
        let _ = walk::edit(&mut tree, &mut Lower);
    }
    tree
}

/// Whether the engine takes two names for the same.
pub(crate) fn same_name(a: &str, b: &str, engine: Engine) -> bool {
    a == b || engine == Engine::DuckDb && a.eq_ignore_ascii_case(b)
}

/// A name in quotes, whatever words the engine reserves.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn parse_query(sql: &str, engine: Engine) -> Option<Query> {
    match with_catalog_case(afs_sql::parse(sql, engine).ok()?.pop()?, engine) {
        Statement::Query(query) => Some(*query),
        _ => None,
    }
}

/// How much of its answer a statement fixes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    /// Whether it promises an order, or passes one on.
    pub ordered: bool,
    /// Whether a `LIMIT` or `OFFSET` cuts its result.
    pub cut: bool,
    /// A query for its rows with their ranks.
    pub ranked: Option<String>,
    /// The same statement with every tie broken at random.
    pub shuffled: Option<String>,
    /// Whether ties inside it can change its rows, and not only their order.
    pub has_inner_ties: bool,
    /// Whether it takes whichever matching row comes first, as `UPDATE ... FROM` does.
    pub picks_by_position: bool,
}

impl Shape {
    pub fn of(
        sql: &str,
        columns: &[ResultColumn],
        catalog: &Catalog,
        volatile: &[String],
        engine: Engine,
    ) -> Self {
        let Some(mut tree) = tree(sql, engine) else {
            return Self::from_words(&words(sql));
        };
        if let Statement::Query(query) = &mut tree {
            spell_out_all(query, columns.len());
        }
        let mut shape = Self::default();
        if let Some(shuffled) = shuffled(&tree, catalog, false, engine) {
            (shape.shuffled, shape.has_inner_ties) = (Some(shuffled.sql), shuffled.inner);
        }
        if let Statement::Query(query) = &tree {
            let query = unwrapped(query);
            let inherits = Sources::new(catalog, engine).pass_order_to(query);
            (shape.ordered, shape.cut) = (inherits || !sort_keys(query).is_empty(), is_cut(query));
            if (shape.ordered || shape.cut) && !inherits {
                shape.ranked = ranking::ranked(query, columns, volatile, engine);
            }
        }
        shape.picks_by_position = matches!(&tree, Statement::Update(update) if update.from.is_some());
        shape
    }

    /// A cautious guess, for a statement that the parser rejects.
    fn from_words(words: &[(String, bool)]) -> Self {
        let cuts = |word: &str| ["limit", "offset", "fetch"].contains(&word);
        let chooses = |word: &str| ["over", "array"].contains(&word) || word.ends_with("agg");
        Self {
            ordered: words.iter().any(|(word, nested)| word == "order" && !nested),
            cut: words.iter().any(|(word, nested)| cuts(word) && !nested),
            has_inner_ties: words.iter().any(|(word, nested)| *nested && cuts(word) || chooses(word))
                || words.windows(2).any(|pair| pair[0].0 == "distinct" && pair[1].0 == "on"),
            picks_by_position: words.first().is_some_and(|(word, _)| word == "update"),
            ..Self::default()
        }
    }
}

/// Turns DuckDB's `ORDER BY ALL` into the columns' positions.
fn spell_out_all(query: &mut Query, columns: usize) {
    if let Some(order) = &mut query.order_by
        && let OrderByKind::All(options) = &order.kind
    {
        let key = |position: usize| OrderByExpr {
            expr: Expr::value(Value::Number(position.to_string(), false)),
            options: options.clone(),
            with_fill: None,
        };
        order.kind = OrderByKind::Expressions((1..=columns).map(key).collect());
    }
}

/// Each bare word in lower case, and whether it is inside parentheses.
fn words(sql: &str) -> Vec<(String, bool)> {
    use sqlparser::tokenizer::{Token, Tokenizer};
    let tokens =
        Tokenizer::new(&sqlparser::dialect::PostgreSqlDialect {}, sql).tokenize().unwrap_or_default();
    let (mut depth, mut words) = (0, Vec::new());
    for token in tokens {
        match token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::Word(word) if word.quote_style.is_none() => {
                words.push((word.value.to_lowercase(), depth > 0))
            }
            _ => {}
        }
    }
    words
}

/// The query inside redundant parentheses.
fn unwrapped(query: &Query) -> &Query {
    match &*query.body {
        SetExpr::Query(inner) if query.with.is_none() && query.order_by.is_none() && !is_cut(query) => {
            unwrapped(inner)
        }
        _ => query,
    }
}

/// A query's `LIMIT` or `FETCH` count, and its `OFFSET`.
pub(crate) fn limit_and_offset(query: &Query) -> (Option<&Expr>, Option<&Expr>) {
    let (limit, offset) = match &query.limit_clause {
        Some(LimitClause::LimitOffset { limit, offset, .. }) => {
            (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
        }
        Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
        None => (None, None),
    };
    (limit.or(query.fetch.as_ref().and_then(|fetch| fetch.quantity.as_ref())), offset)
}

fn is_cut(query: &Query) -> bool {
    query.fetch.is_some() || limit_and_offset(query) != (None, None)
}
