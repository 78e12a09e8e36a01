//! Expressions as PostgreSQL prints them in plans.
//!
//! The server puts every operation in parentheses, keywords in capitals and names in lower case or quotes,
//! so tokens are enough. A parser would stumble on what is not SQL, such as `SubPlan 1`.

use crate::cursor::Cursor;
use crate::lexer::{Token, TokenKind, tokenize};

/// Conditions nested deeper are kept whole, which bounds the recursion.
const MAX_DEPTH: usize = 8;

/// A column, with the alias of its table where the text has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnRef {
    /// The unquoted alias.
    pub alias: Option<String>,
    /// The unquoted name.
    pub name: String,
}

/// An expression and what it is made of.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Term {
    /// Its text with no table aliases and no outer parentheses, as an index would hold it.
    pub sql: String,
    /// The columns in it.
    pub columns: Vec<ColumnRef>,
    /// The functions that it calls, and its keywords, in lower case.
    pub words: Vec<String>,
    /// The types that it casts something other than a literal to.
    pub casts: Vec<String>,
    /// The type that the whole is cast to.
    pub cast: Option<String>,
    /// Whether it is one column, perhaps cast.
    pub is_column: bool,
    /// Its value, where it is one literal, perhaps cast.
    pub literal: Option<String>,
    /// Whether a literal is part of it.
    pub has_literal: bool,
    /// Whether a parameter or a subplan is part of it.
    pub has_input: bool,
}

/// What a condition tests.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Test {
    /// `left operator right`. Rows are compared where a side has several terms.
    Compare {
        /// The left side.
        left: Vec<Term>,
        /// The operator, such as `>=` or `~~`.
        operator: String,
        /// Whether the right side is `ANY (array)`.
        any: bool,
        /// The right side.
        right: Vec<Term>,
    },
    /// `IS NULL`, or with `false`, `IS NOT NULL`.
    Null(Term, bool),
    /// A boolean column that has to have this value.
    Flag(Term, bool),
    /// Alternatives, each of them a list of conditions that must all hold.
    Or(Vec<Vec<Condition>>),
    /// Anything else.
    Other,
}

/// One of the conditions that `AND` joins.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Condition {
    /// All of it.
    pub whole: Term,
    /// Its form.
    pub test: Test,
}

/// The conditions that must all hold for a filter or a join condition to hold.
pub fn conditions(text: &str) -> Vec<Condition> {
    conjuncts(Cursor(&tokenize(text).unwrap_or_default()), 0)
}

/// An output column or a grouping key.
pub fn term(text: &str) -> Term {
    read_term(Cursor(&tokenize(text).unwrap_or_default()))
}

/// A sort key, with whether it descends and whether its NULLs come first.
pub fn sort_key(text: &str) -> (Term, bool, bool) {
    let tokens = tokenize(text).unwrap_or_default();
    let mut words = Cursor(&tokens);
    let key = read_term(words.until(&["desc", "nulls"]));
    let descending = words.eat("desc");
    (key, descending, words.eat("nulls first") || descending && !words.eat("nulls last"))
}

/// The argument of `min(..)` or `max(..)`, with whether it is `max`, for each such call in an output.
pub fn extremes(text: &str) -> Vec<(Term, bool)> {
    let tokens = tokenize(text).unwrap_or_default();
    let calls = tokens.iter().enumerate().filter(|(_, token)| token.is_any(&["min", "max"]));
    calls
        .filter_map(|(at, name)| Some((read_term(Cursor(&tokens[at + 1..]).group()?), name.is("max"))))
        .collect()
}

/// Text that is equal for one expression as a plan, the catalog and a person spell it.
pub fn canonical(text: &str) -> String {
    let tokens = tokenize(text).unwrap_or_default();
    let mut words = Cursor(&tokens);
    let mut kept = Vec::new();
    loop {
        if words.eat(":: text") || words.eat("(") || words.eat(")") {
            continue;
        }
        let Some(token) = words.take() else { return kept.join(" ") };
        kept.push(token.name().unwrap_or_else(|| token.text.to_owned()));
    }
}

fn cut<'t, 'a>(words: Cursor<'t, 'a>, keyword: &str) -> Vec<Cursor<'t, 'a>> {
    let depth = words.0.first().map_or(0, |token| token.depth);
    words.0.split(|token| token.depth == depth && token.is(keyword)).map(Cursor).collect()
}

fn conjuncts(words: Cursor, depth: usize) -> Vec<Condition> {
    let words = words.unwrapped();
    match cut(words, "and").as_slice() {
        _ if words.is_done() => Vec::new(),
        parts @ [_, _, ..] if depth < MAX_DEPTH => {
            parts.iter().flat_map(|part| conjuncts(*part, depth + 1)).collect()
        }
        _ => vec![Condition { whole: read_term(words), test: test(words, depth).unwrap_or(Test::Other) }],
    }
}

fn test(whole: Cursor, depth: usize) -> Option<Test> {
    let arms = cut(whole, "or");
    if arms.len() > 1 {
        return (depth < MAX_DEPTH)
            .then(|| Test::Or(arms.iter().map(|arm| conjuncts(*arm, depth + 1)).collect()));
    }
    let mut words = whole;
    let negated = words.eat("not");
    let subject = read_term(words.until(&["is"]));
    if !negated && (words.eat("is null") || words.eat("is not null")) {
        return Some(Test::Null(subject, !whole.0[whole.0.len() - 2].is("not")));
    }
    if subject.is_column {
        let value = if words.is_done() || words.eat("is true") { true } else { !words.eat("is false") };
        return words.is_done().then_some(Test::Flag(subject, value != negated));
    }
    let level = whole.0.first()?.depth;
    let is_operator = |token: &Token| {
        token.depth == level && token.kind == TokenKind::Symbol && !"()[],.::".contains(token.text)
    };
    let at =
        whole.0.iter().position(is_operator).filter(|at| *at > 0 && !negated && !whole.0[0].is("case"))?;
    let (mut left, mut right) = (Cursor(&whole.0[..at]), Cursor(&whole.0[at + 1..]));
    let mut operator = whole.0[at].text.to_owned();
    let any = right.eat("any");
    if right.eat("all") {
        operator.push_str(" ALL");
    }
    let side = |words: &mut Cursor| match words.eat("row") {
        true => Some(words.group()?.items().map(read_term).collect()),
        false => Some(vec![read_term(*words)]),
    };
    Some(Test::Compare { left: side(&mut left)?, operator, any, right: side(&mut right)? })
}

fn is_name(token: &Token) -> bool {
    token.kind == TokenKind::QuotedName
        || token.kind == TokenKind::Word && !token.text.starts_with(|c: char| c.is_ascii_uppercase())
}

/// Takes a type, such as `timestamp(3) with time zone[]`.
fn type_name(words: &mut Cursor) -> String {
    let start = words.0;
    loop {
        if words.0.first().is_some_and(|token| is_name(token) || token.is(".")) {
            words.take();
        } else if !words.eat("[ ]") && words.group().is_none() {
            return Cursor(&start[..start.len() - words.0.len()]).text();
        }
    }
}

fn read_term(words: Cursor) -> Term {
    let whole = words.unwrapped();
    let mut term = Term::default();
    let mut rest = whole;
    let mut previous: Option<&Token> = None;
    while let Some(token) = rest.take() {
        if previous.is_some_and(|previous| previous.end() < token.start) {
            term.sql.push(' ');
        }
        let after = |texts: &[&str]| previous.is_some_and(|previous| previous.is_any(texts));
        let mut kept = token;
        if token.is("::") {
            let name = type_name(&mut rest);
            term.sql.extend(["::", &name]);
            term.casts.extend(previous.is_some_and(|token| token.kind != TokenKind::String).then_some(name));
            previous = whole.0.get(whole.0.len() - rest.0.len() - 1);
            continue;
        } else if matches!(token.kind, TokenKind::String | TokenKind::Number) {
            term.has_literal = true;
        } else if token.kind == TokenKind::Parameter || token.is_any(&["subplan", "initplan", "hashed"]) {
            term.has_input = true;
        } else if is_name(token) && !token.is_any(&["true", "false"]) && !after(&["collate", "."]) {
            let mut path = Cursor(&whole.0[whole.0.len() - rest.0.len() - 1..]);
            match path.qualified() {
                Some(name) if path.0.first().is_some_and(|next| next.is("(")) => term.words.push(name.name),
                // The field of EXTRACT.
                Some(_)
                    if path.0.first().is_some_and(|next| next.is("from")) && rest.0.len() == path.0.len() => {
                }
                Some(name) => {
                    kept = &whole.0[whole.0.len() - path.0.len() - 1];
                    let alias = Some(name.schema).filter(|alias| !alias.is_empty());
                    term.columns.push(ColumnRef { alias, name: name.name });
                    rest = path;
                }
                None => {}
            }
        } else if token.kind == TokenKind::Word {
            term.words.extend(token.name());
        }
        term.sql.push_str(kept.text);
        previous = Some(kept);
    }
    let mut core = whole;
    let mut inner = core.until(&["::"]).unwrapped();
    if core.eat("::") {
        term.cast = Some(type_name(&mut core));
    }
    if core.is_done() {
        term.literal = match inner.0 {
            [value] if value.kind == TokenKind::Number || value.is_any(&["true", "false"]) => {
                Some(value.text.to_owned())
            }
            [value] => value.string(),
            _ => None,
        };
        term.is_column = term.columns.len() == 1 && inner.qualified().is_some() && inner.is_done();
    }
    term
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_loses_its_aliases_and_names_its_parts() {
        let read = term(r#"(lower(("O"."E mail")::character varying(9)[]) || (o.at)::time with time zone)"#);
        assert_eq!(read.sql, r#"lower(("E mail")::character varying(9)[]) || (at)::time with time zone"#);
        assert_eq!(
            read.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>(),
            ["E mail", "at"]
        );
        assert_eq!((read.words, read.casts.len(), read.is_column), (vec!["lower".to_owned()], 2, false));
        assert!(term("((m.email)::text)").is_column);
        assert_eq!(term("'it''s'::text").literal.unwrap(), "it's");
        assert_eq!(term("EXTRACT(year FROM t.day)").columns.len(), 1);
        assert!(term("(InitPlan 1).col1").columns.is_empty());
    }

    #[test]
    fn conditions_are_cut_and_told_apart() {
        let read = conditions(
            "((NOT t.gone) AND (t.a IS NOT NULL) AND (t.b = ANY ('{1,2}'::integer[])) AND (NOT (hashed SubPlan 1)) \
             AND ((t.c = 1) OR ((t.d > $0) AND t.e)) AND (ROW(t.a, t.b) < ROW(1, 2)))",
        );
        let tests: Vec<_> = read.iter().map(|condition| &condition.test).collect();
        assert!(matches!(
            tests[..4],
            [Test::Flag(_, false), Test::Null(_, false), Test::Compare { any: true, .. }, Test::Other]
        ));
        assert!(matches!(tests[4], Test::Or(arms) if arms[1].len() == 2));
        assert!(matches!(tests[5], Test::Compare { left, .. } if left.len() == 2));
    }

    #[test]
    fn sort_keys_have_directions() {
        let directions =
            |text| Some(sort_key(text)).map(|(_, descending, nulls_first)| (descending, nulls_first));
        assert_eq!(directions("t.a DESC"), Some((true, true)));
        assert_eq!(directions("((t.a + 1)) DESC NULLS LAST"), Some((true, false)));
        assert_eq!(canonical("lower((\"email\")::text)"), canonical("LOWER(email)"));
    }
}
