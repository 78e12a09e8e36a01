//! Takes out syntax that the parser lacks, and that says nothing of what a statement touches.

use afs_core::Engine;
use sqlparser::dialect::{Dialect, OracleDialect, PostgreSqlDialect};
use sqlparser::tokenizer::{Token, Tokenizer};

/// Longer text gets no second reading, so that what is too long to parse is refused quickly.
const LONGEST_RETRIED: usize = 1 << 20;
/// In tokens.
const LONGEST_SUBSCRIPT: usize = 64;

fn is_word(token: Option<&Token>, words: &[&str]) -> bool {
    matches!(token, Some(Token::Word(word))
        if word.quote_style.is_none() && words.iter().any(|known| word.value.eq_ignore_ascii_case(known)))
}

/// The text of a statement that touches the same tables and columns in the same way.
pub(super) fn simplify(sql: &str, engine: Engine) -> Option<String> {
    if sql.len() > LONGEST_RETRIED {
        return None;
    }
    let dialect: &dyn Dialect =
        if engine == Engine::Oracle { &OracleDialect {} } else { &PostgreSqlDialect {} };
    let mut tokens = Tokenizer::new(dialect, sql).with_unescape(false).tokenize().ok()?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));

    let mut text = String::with_capacity(sql.len());
    // For each open parenthesis, whether it holds the arguments of a SQL/JSON function.
    let mut in_json = Vec::new();
    let mut at = 0;
    while let Some(token) = tokens.get(at) {
        let (this, next) = (Some(token), tokens.get(at + 1));
        let previous = at.checked_sub(1).map(|before| &tokens[before]);
        let json_argument = in_json.last() == Some(&true);
        let before_parameter = matches!(next, Some(Token::Placeholder(_)));
        at += 1;
        match token {
            // Oracle's outer join mark.
            Token::LParen if next == Some(&Token::Plus) && tokens.get(at + 1) == Some(&Token::RParen) => {
                at += 2;
                continue;
            }
            Token::LParen => in_json.push(is_word(previous, JSON_FUNCTIONS)),
            Token::RParen => drop(in_json.pop()),
            // The names that Oracle gives to literals when it shares cursors.
            Token::Colon if matches!(next, Some(Token::Word(name)) if name.quote_style.is_some()) => {
                text.push_str(":1 ");
                at += 1;
                continue;
            }
            // `SET doc['key'] = value` is an edit of `doc`.
            Token::LBracket
                if at >= 3 && (is_word(tokens.get(at - 3), &["SET"]) || tokens[at - 3] == Token::Comma) =>
            {
                let mut rest = tokens[at..].windows(2).take(LONGEST_SUBSCRIPT);
                let end = rest.position(|two| two[0] == Token::RBracket && two[1] != Token::LBracket);
                if let Some(end) = end.filter(|end| tokens[at + end + 1] == Token::Eq) {
                    text.push_str(&format!("= {} || ", tokens[at - 2]));
                    at += end + 2;
                    continue;
                }
            }
            _ if json_argument && previous == Some(&Token::Comma) && is_word(this, JSON_OPERATIONS) => {
                continue;
            }
            _ if json_argument && is_word(this, &["VALUE"]) => {
                text.push_str(", ");
                continue;
            }
            _ if json_argument
                && !matches!(previous, Some(Token::Comma | Token::LParen))
                && is_word(this, JSON_CLAUSES) =>
            {
                if is_word(this, &["RETURNING"]) && is_word(next, &["NUMBER"]) {
                    text.push_str("RETURNING NUMBER ");
                }
                at = end_of_argument(&tokens, at);
                continue;
            }
            // What follows names variables, or says how long to wait for a lock.
            _ if in_json.is_empty()
                && engine == Engine::Oracle
                && is_word(this, &["RETURNING", "RETURN"]) =>
            {
                break;
            }
            _ if in_json.is_empty() && is_word(this, &["FOR"]) && is_word(next, &["UPDATE", "NO", "KEY"]) => {
                break;
            }
            _ if is_word(this, &["NO", "KEY"]) && is_word(previous, &["FOR", "NO"]) => continue,
            // pg_stat_statements puts parameters where the grammar takes only constants.
            _ if before_parameter
                && is_word(this, &["INTERVAL", "DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ"]) =>
            {
                continue;
            }
            Token::Placeholder(_)
                if is_word(next, &["FROM"]) && at >= 3 && is_word(tokens.get(at - 3), &["EXTRACT"]) =>
            {
                text.push_str("YEAR ");
                continue;
            }
            _ => {}
        }
        text.push_str(&token.to_string());
        if !matches!(token, Token::Colon) {
            text.push(' ');
        }
    }
    Some(text)
}

const JSON_FUNCTIONS: &[&str] = &[
    "JSON_TRANSFORM",
    "JSON_MERGEPATCH",
    "JSON_VALUE",
    "JSON_QUERY",
    "JSON_EXISTS",
    "JSON_SERIALIZE",
    "JSON_OBJECT",
    "JSON_ARRAYAGG",
];
const JSON_OPERATIONS: &[&str] =
    &["SET", "INSERT", "REPLACE", "APPEND", "PREPEND", "REMOVE", "RENAME", "KEEP"];
const JSON_CLAUSES: &[&str] = &[
    "RETURNING",
    "PASSING",
    "ERROR",
    "DEFAULT",
    "IGNORE",
    "CREATE",
    "WITH",
    "WITHOUT",
    "PRETTY",
    "ASCII",
    "FORMAT",
    "ABSENT",
    "ON",
];

/// The position of the comma or parenthesis that ends the argument.
fn end_of_argument(tokens: &[Token], from: usize) -> usize {
    let mut depth = 0usize;
    let length = tokens[from..].iter().position(|token| {
        let ends = depth == 0 && matches!(token, Token::Comma | Token::RParen);
        match token {
            Token::LParen => depth += 1,
            Token::RParen => depth = depth.saturating_sub(1),
            _ => {}
        }
        ends
    });
    length.map_or(tokens.len(), |length| from + length)
}
