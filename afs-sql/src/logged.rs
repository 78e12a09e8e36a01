//! Statements as Rails and Diesel log them, with their values.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::captured::is_command;
use crate::lexer::Token;
use crate::pieces::{Piece, pieces};
use crate::variables::with_variables;

const DIESEL_BINDS: &str = "-- binds: ";
const DIESEL_DEBUG: &str = "Query { sql: ";
/// Wrappers and lists are a few deep; this keeps the recursion short.
const MAX_DEPTH: usize = 16;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is sound")
}

static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b?\[\d+(;\d+)*m"));
static RAILS_TIME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^(.*?)\([\d.]+ms\)( \(db time [\d.]+ms\))? +"));
/// The values, or else the next line of Rails' own.
static RAILS_END: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"\s(\[\[(?:"[^"]*"|nil), )|\n\s*(?:↳|=>|\[[^\]:]{3,}\] |irb|[DIWEF], \[|(?:Started|Processing|Render\w+|Completed|Redirected) )"#,
    )
});
static VERB: LazyLock<Regex> = LazyLock::new(|| pattern(r"\(*\b(SELECT|INSERT|UPDATE|DELETE|WITH)\s"));

type Values = Vec<Option<String>>;

/// SQL without what psql or an application's log put around it.
#[derive(Default)]
pub(crate) struct Unwrapped {
    pub text: String,
    /// The values that were logged with each part of the text.
    values: Vec<(Range<usize>, Values)>,
}

impl Unwrapped {
    pub fn new(text: &str) -> Self {
        let text = with_variables(text.replace("\r\n", "\n"));
        rails(&text).or_else(|| diesel(&text)).unwrap_or(Self { text, values: Vec::new() })
    }

    /// A statement's values, where there is one for each of its parameters.
    pub fn values(&self, tokens: &[Token]) -> Values {
        let count = tokens.iter().filter_map(Token::parameter).max().unwrap_or(0);
        let start = tokens.first().map_or(0, |token| token.start);
        let found = self.values.get(self.values.partition_point(|(part, _)| part.end <= start));
        found.map(|(_, values)| values.clone()).filter(|values| values.len() == count).unwrap_or_default()
    }

    pub fn is_log(&self) -> bool {
        !self.values.is_empty()
    }

    fn push(&mut self, sql: &str, values: Option<Values>) {
        let start = self.text.len();
        self.text.extend([sql, "\n;"]);
        self.values.push((start..self.text.len(), values.unwrap_or_default()));
    }
}

/// Whether some text is from Rails' log or Diesel's, and so holds values that its user did not write.
pub fn is_logged(text: &str) -> bool {
    Unwrapped::new(text).is_log()
}

/// Whether the first word of some text, if it has any, can start a statement.
pub fn starts_as_sql(text: &str) -> bool {
    let mut tokens = pieces(text.trim_start_matches('\u{feff}'));
    let first = tokens.find(|(piece, text)| !matches!(piece, Piece::Space | Piece::Comment) && *text != "(");
    first.is_none_or(|(_, word)| word == ";" || is_command(word))
}

/// `Notice Load (9.3ms)  SELECT ... $1  [["id", 8]]`
fn rails(text: &str) -> Option<Unwrapped> {
    text.contains("ms)").then_some(())?;
    let text = if text.contains("[1m") { COLOUR.replace_all(text, "") } else { text.into() };
    // In SQL such a time is in a string or a comment, while a model may well be named Comment or Table.
    let before = &text[..RAILS_TIME.captures(&text)?.get(1)?.end()];
    (!starts_as_sql(&text) || before.chars().all(|c| c.is_alphanumeric() || " \t\n:?".contains(c)))
        .then_some(())?;
    let (mut all, mut lines) = (Unwrapped::default(), RAILS_TIME.captures_iter(&text).peekable());
    while let Some(line) = lines.next() {
        let end = lines.peek().and_then(|next| next.get(0)).map_or(text.len(), |next| next.start());
        let rest = &text[line.get(0)?.end()..end];
        let end = RAILS_END.captures(rest);
        let sql = &rest[..end.as_ref().and_then(|end| end.get(0)).map_or(rest.len(), |end| end.start())];
        let named = |pair| match pair {
            Value::List(mut pair) => pair.pop().filter(|value| !matches!(value, Value::List(_)))?.text(),
            _ => None,
        };
        let pairs = end.and_then(|end| list(&mut &rest[end.get(1)?.start()..], 0));
        // What the query cache answered never reached the server.
        if starts_as_sql(sql) && (!line[1].contains("CACHE") || all.text.is_empty()) {
            all.push(sql, pairs.and_then(|pairs| pairs.into_iter().map(named).collect()));
        }
    }
    (!all.text.is_empty()).then_some(all)
}

/// `SELECT ... $1 -- binds: [UserId(8)]`, or `Query { sql: "SELECT ... $1", binds: [UserId(8)] }`
fn diesel(text: &str) -> Option<Unwrapped> {
    text.contains("binds: [").then_some(())?;
    let values =
        |mut rest: &str| list(&mut rest, 0)?.into_iter().map(Value::text).collect::<Option<Values>>();
    let (mut all, is_sql) = (Unwrapped::default(), starts_as_sql(text));
    for mut rest in text.split(DIESEL_DEBUG).skip(1).filter(|_| !is_sql) {
        let sql = string(&mut rest)?;
        all.push(&sql, rest.strip_prefix(", binds: ").and_then(values));
    }
    let (mut start, mut at) = (0, 0);
    for (_, piece) in pieces(text) {
        at += piece.len();
        if let Some(binds) = piece.strip_prefix(DIESEL_BINDS) {
            let sql = &text[start..at];
            let prefix = if starts_as_sql(sql) { 0 } else { VERB.find(sql).filter(|_| !is_sql)?.start() };
            all.push(&sql[prefix..], values(binds));
            start = at;
        }
    }
    match &mut all.values[..] {
        [] => return None,
        // It is SQL as it stands, wherever the comment is.
        [(part, _)] if is_sql => (all.text, *part) = (text.to_owned(), 0..text.len()),
        _ if starts_as_sql(&text[start..]) => all.push(&text[start..], None),
        // The comments were inside one statement.
        _ if is_sql => return None,
        _ => {}
    }
    Some(all)
}

/// What Ruby's `inspect` or Rust's `Debug` prints.
enum Value {
    Null,
    Text(String),
    List(Vec<Value>),
}

impl Value {
    /// As the server takes it; the inner `None` is NULL.
    fn text(self) -> Option<Option<String>> {
        let element = |value| match value {
            Self::Text(text) => Some(afs_core::quote_element(&text)),
            other => Some(other.text()?.unwrap_or("NULL".to_owned())),
        };
        Some(match self {
            Self::Null => None,
            Self::Text(text)
                if text == "[FILTERED]"
                    || text.ends_with("...")
                    || text.ends_with(" bytes of binary data>") =>
            {
                return None;
            }
            Self::Text(text) => Some(text),
            Self::List(all) => {
                Some(format!("{{{}}}", all.into_iter().map(element).collect::<Option<Vec<_>>>()?.join(",")))
            }
        })
    }
}

fn list(rest: &mut &str, depth: usize) -> Option<Vec<Value>> {
    *rest = rest.strip_prefix('[')?;
    let mut all = Vec::new();
    while !rest.starts_with(']') {
        all.push(value(rest, depth + 1)?);
        *rest = rest.strip_prefix(", ").or(rest.starts_with(']').then_some(*rest))?;
    }
    *rest = &rest[1..];
    Some(all)
}

fn value(rest: &mut &str, depth: usize) -> Option<Value> {
    match rest.chars().next().filter(|_| depth < MAX_DEPTH)? {
        '[' => return list(rest, depth).map(Value::List),
        '"' => return string(rest).map(Value::Text),
        '#' => return None,
        _ => {}
    }
    let word;
    (word, *rest) = rest.split_at(rest.find([',', '(', ')', ']', '{'])?);
    // `Some(8)`, or a type of the application's around the value.
    if let Some(inside) = rest.strip_prefix('(') {
        *rest = inside;
        let inner = value(rest, depth + 1)?;
        *rest = rest.strip_prefix(')')?;
        return Some(inner);
    }
    Some(if matches!(word, "nil" | "None") {
        Value::Null
    } else {
        Value::Text(word.trim_start_matches(':').to_owned())
    })
}

fn string(rest: &mut &str) -> Option<String> {
    let (mut characters, mut text) = (rest.strip_prefix('"')?.chars(), String::new());
    loop {
        text.push(match characters.next()? {
            '"' => break,
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => Some(other).filter(char::is_ascii_punctuation)?,
            },
            other => other,
        });
    }
    *rest = characters.as_str();
    Some(text)
}

#[cfg(test)]
mod tests {
    use crate::read_statement;

    const SQL: &str = "SELECT a FROM t WHERE b = $1 AND c = $2";

    #[track_caller]
    fn values(text: &str) -> Vec<String> {
        let statement = read_statement(&text.replace("{}", SQL)).unwrap().statement;
        assert_eq!(statement.sql, SQL);
        statement.params.into_iter().map(|value| value.unwrap_or("NULL".to_owned())).collect()
    }

    #[test]
    fn rails_lines_give_their_values() {
        for text in [
            r#"  Table Load (9.3ms)  {}  [["b", "x\"], y"], ["c", nil]]"#,
            "D, [2025-01-02T03:04:05 #7] DEBUG -- : [a1]   \x1b[1m\x1b[36mT Exists? (0.3ms)\x1b[0m  \
             \x1b[1m\x1b[34m{} /*action='show'*/\x1b[0m  [[nil, \"x\\\"], y\"], [\"c\", nil]]\n  ↳ app/t.rb:3:in `show'",
            "TRANSACTION (0.1ms)  BEGIN\n  ↳ a.rb:1\n (1.0ms)  {}  [[\"b\", \"x\\\"], y\"], [\"c\", nil]]\n\
             TRANSACTION (0.1ms)  COMMIT\nCompleted 200 OK in 5ms (Views: 1.0ms | ActiveRecord: 1.2ms)",
        ] {
            assert_eq!(values(text), ["x\"], y", "NULL"], "{text}");
        }
    }

    #[test]
    fn diesel_lines_give_their_values() {
        assert_eq!(values("{} -- binds: [UserId(8), false]"), ["8", "false"]);
        assert_eq!(
            values("{}; -- binds: [Some(2025-01-02T03:04:05Z), None]\n"),
            ["2025-01-02T03:04:05Z", "NULL"]
        );
        assert_eq!(
            values("[03:04 DEBUG app] {} -- binds: [[Id(1), Id(2)], \"a, b\"]"),
            [r#"{"1","2"}"#, "a, b"]
        );
        assert_eq!(values("Query { sql: \"{}\", binds: [1, -2.5] }"), ["1", "-2.5"]);
    }

    #[test]
    fn values_that_are_hidden_or_too_few_are_left_to_be_drawn() {
        for text in [
            r#"T Load (1.0ms)  {}  [["b", "[FILTERED]"], ["c", 1]]"#,
            r#"T Load (1.0ms)  {}  [["b", [FILTERED]], ["c", 1]]"#,
            "{} -- binds: [Point { x: 1, y: 2 }]",
            "{} -- binds: [1]",
        ] {
            assert_eq!(values(text), [""; 0], "{text}");
        }
    }

    #[test]
    fn sql_that_quotes_a_log_stays_whole() {
        for sql in [
            "SELECT 'T Load (1.0ms)  DELETE FROM t'",
            "DELETE FROM t /* T Load (1.0ms)  SELECT 1 */ WHERE a",
            "DELETE FROM t -- binds: []\nWHERE a",
            "DELETE FROM t -- binds: []\nWHERE a -- binds: []\nAND b",
            "DELETE FROM t -- binds: []\nWHERE a -- binds: []\nAND b -- binds: []\nAND c",
            "SELECT '\n-- binds: [1]\n'",
        ] {
            assert_eq!(read_statement(sql).unwrap().statement.sql, sql);
        }
    }
}
