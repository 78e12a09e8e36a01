//! The statements that a server logs or counts: work, and the session's housekeeping around it.

use afs_core::{Result, Statement};

use crate::cursor::Cursor;
use crate::lexer::{Token, TokenKind, span, tokenize};
use crate::limits::check_length;
use crate::logged::Unwrapped;
use crate::pasted::kind_of;
use crate::pieces::{Piece, pieces};
use crate::text::statements;

/// One statement out of a log or the server's statistics.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Captured {
    /// A query or a change of rows.
    Work(Statement),
    /// `DECLARE`, with the cursor's name and its query.
    Declare(String, Statement),
    /// `FETCH` or `MOVE`, with the cursor's name.
    Fetch(String),
    /// `PREPARE`, with the name and the statement.
    Prepare(String, Statement),
    /// `EXECUTE`, with the name and, where all are plain literals, the values.
    Execute(String, Vec<Option<String>>),
    /// `SET`, `RESET` or `set_config`.
    Set {
        /// The setting, or `role`, or `all`.
        name: String,
        /// Its value; absent when it is reset.
        value: Option<String>,
        /// Whether it ends with the transaction.
        local: bool,
    },
    /// `COMMIT` or `ROLLBACK`.
    End,
    /// The name of a temporary table that is created.
    Temporary(String),
    /// Any other command.
    Utility,
    /// It ends inside brackets, a string or a comment.
    Truncated,
    /// It is longer, or nests deeper, than is read.
    OverLimit,
    /// It starts with no command that PostgreSQL has.
    Unparsable,
}

const COMMANDS: &str = "abort alter analyse analyze begin call checkpoint close cluster comment commit copy \
    create deallocate declare discard do drop end execute explain fetch grant import listen load lock move \
    notify prepare reassign refresh reindex release reset revoke rollback savepoint security select set show \
    start truncate unlisten vacuum";

/// Whether a statement can start with this word.
pub(crate) fn is_command(word: &str) -> bool {
    let queries = "delete from insert merge pivot table unpivot update values with";
    COMMANDS.split(' ').chain(queries.split(' ')).any(|command| command.eq_ignore_ascii_case(word))
}

/// Tells apart the statements that a server was sent. `values` are those of their parameters, where they were logged.
pub fn read_captured(text: &str, values: &[Option<String>]) -> Vec<Captured> {
    match tokenize(text) {
        // No server takes a backslash there. Something escaped the text, and what comes before is only a part.
        Ok(tokens) if tokens.iter().any(|token| token.kind == TokenKind::Command) => {
            vec![Captured::Unparsable]
        }
        Ok(tokens) => statements(&tokens).into_iter().map(|tokens| classify(text, tokens, values)).collect(),
        Err(_) => vec![unreadable(text)],
    }
}

/// Tells apart the statements of a script for psql, or of a log of Rails or Diesel, with the values that it gives.
pub fn read_script(text: &str) -> Vec<Captured> {
    let script = Unwrapped::new(text);
    let Ok(mut tokens) = tokenize(&script.text) else { return vec![unreadable(&script.text)] };
    for token in tokens.iter_mut().filter(|token| token.kind == TokenKind::Command) {
        (token.kind, token.text) = (TokenKind::Symbol, ";");
    }
    let read = |tokens| {
        let params = script.values(tokens);
        let mut captured = classify(&script.text, tokens, &params);
        if let Captured::Work(statement) = &mut captured {
            statement.params = params;
        }
        captured
    };
    statements(&tokens).into_iter().map(read).collect()
}

fn unreadable(text: &str) -> Captured {
    let is_cut = check_length(text).is_ok() && pieces(text).any(|(piece, _)| piece == Piece::Unclosed);
    if is_cut { Captured::Truncated } else { Captured::OverLimit }
}

/// The names in a statement, unquoted.
pub fn names_in(sql: &str) -> Result<Vec<String>> {
    Ok(tokenize(sql)?.iter().filter_map(Token::name).collect())
}

fn classify(text: &str, tokens: &[Token], values: &[Option<String>]) -> Captured {
    if tokens.last().is_some_and(|last| last.depth > 0 || last.is_any(&["(", "["])) {
        return Captured::Truncated;
    }
    let work = |words: Cursor| Some(Statement::new(span(text, words.0), kind_of(words.0).ok()?));
    let mut words = Cursor(tokens);
    let named = if words.eat("declare") {
        let name = words.name();
        words.until(&["for"]);
        words.take();
        name.zip(work(words)).map(|(name, query)| Captured::Declare(name, query))
    } else if words.eat("prepare") {
        let name = words.name();
        words.until(&["as"]);
        words.take();
        name.zip(work(words)).map(|(name, statement)| Captured::Prepare(name, statement))
    } else if words.eat("fetch") || words.eat("move") {
        tokens.last().and_then(Token::name).map(Captured::Fetch)
    } else if words.eat("execute") {
        let name = words.name();
        let literals = words.group().and_then(|list| list.items().map(|item| literal(item, &[])).collect());
        name.map(|name| Captured::Execute(name, literals.unwrap_or_default()))
    } else if words.eat("create") {
        temporary(words)
    } else if tokens[0].is_any(&["commit", "end", "rollback", "abort"]) {
        (!tokens.iter().any(|token| token.is("to"))).then_some(Captured::End)
    } else {
        setting(words, values).or_else(|| work(words).map(Captured::Work))
    };
    named.unwrap_or_else(|| match COMMANDS.split(' ').any(|command| tokens[0].is(command)) {
        true => Captured::Utility,
        false => Captured::Unparsable,
    })
}

fn temporary(mut words: Cursor) -> Option<Captured> {
    let _scope = words.eat("global") || words.eat("local");
    ((words.eat("temp") || words.eat("temporary")) && words.take().is_some()).then_some(())?;
    words.eat("if not exists");
    words.qualified().map(|table| Captured::Temporary(table.name))
}

fn setting(mut words: Cursor, values: &[Option<String>]) -> Option<Captured> {
    if words.eat("set") {
        let local = words.0.first()?.is("local");
        let (name, value) = words.setting()?;
        let is_reset = value == "default" || name == "role" && value == "none";
        return Some(Captured::Set { name, value: (!is_reset).then_some(value), local });
    }
    if words.eat("reset") || words.eat("discard") {
        let name = words.reset().map_or_else(|| words.text().to_lowercase(), |(name, _)| name);
        return Some(Captured::Set { name, value: None, local: false });
    }
    (words.eat("select set_config") || words.eat("select pg_catalog . set_config")).then_some(())?;
    let arguments: Option<Vec<_>> = words.group()?.items().map(|item| literal(item, values)?).collect();
    Some(match arguments.as_deref() {
        Some([name, value, local]) => {
            let local = local.starts_with('t');
            Captured::Set { name: name.to_lowercase(), value: Some(value.clone()), local }
        }
        _ => Captured::Utility,
    })
}

/// The value of a literal or a parameter, perhaps cast; the inner `None` is NULL.
pub(crate) fn literal(mut item: Cursor, values: &[Option<String>]) -> Option<Option<String>> {
    match item.until(&["::"]).0 {
        [token] if token.is("null") => Some(None),
        [token] if token.is_any(&["true", "false"]) => Some(token.name()),
        [token] if token.kind == TokenKind::Number => Some(Some(token.text.to_owned())),
        [sign, number] if sign.is("-") => Some(Some(format!("-{}", number.text))),
        [token] => match token.parameter() {
            Some(number) => values.get(number.checked_sub(1)?).cloned(),
            None => token.string().map(Some),
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use afs_core::StatementKind;

    use super::*;

    #[test]
    fn work_is_told_from_housekeeping() {
        let select = |sql| Statement::new(sql, StatementKind::Select);
        let set = |name: &str, value: Option<&str>, local| Captured::Set {
            name: name.to_owned(),
            value: value.map(str::to_owned),
            local,
        };
        for (text, expected) in [
            ("select 1;", Captured::Work(select("select 1"))),
            (
                r#"DECLARE "C" NO SCROLL CURSOR WITH HOLD FOR table t"#,
                Captured::Declare("C".into(), select("table t")),
            ),
            (r#"FETCH FORWARD 100 FROM "C""#, Captured::Fetch("C".into())),
            ("prepare p (int) as select $1", Captured::Prepare("p".into(), select("select $1"))),
            ("execute p(-1, null)", Captured::Execute("p".into(), vec![Some("-1".into()), None])),
            ("set local search_path to a, b", set("search_path", Some("a, b"), true)),
            ("reset role", set("role", None, false)),
            ("select set_config('app.tenant', $1::text, true)", set("app.tenant", Some("7"), true)),
            ("create temp table if not exists w (a int)", Captured::Temporary("w".into())),
            ("rollback to savepoint s", Captured::Utility),
            ("commit", Captured::End),
            ("select a from t where b in (1, 2", Captured::Truncated),
            ("select 'abc", Captured::Truncated),
            ("selec 1", Captured::Unparsable),
            (r"delete from t\n\twhere a", Captured::Unparsable),
            ("(".repeat(2000).as_str(), Captured::OverLimit),
        ] {
            assert_eq!(read_captured(text, &[Some("7".into())]), [expected], "{text}");
        }
    }
}
