//! A user's own migration: its steps as psql would send them, how far each reaches, and its online form.

mod extent;
mod online;
#[cfg(test)]
mod tests;

use afs_core::check::Step;
use afs_core::{Discretion, Error, Result, quote_ident};

pub use self::extent::{Extent, extent, extent_of_code, holds_code, may_open_an_exit};
pub use self::online::suggest_online_form;
use crate::cursor::Cursor;
use crate::lexer::{TokenKind, next, tokenize};
use crate::limits::check_length;
use crate::pieces::{Piece, pieces};
use crate::variables::with_variables;

/// The comments, without spaces, with which dbmate, goose, sql-migrate, MyBatis and Play begin a file's way back.
const DOWN_MARKS: [&str; 5] = ["--migrate:down", "--+goosedown", "--+migratedown", "--//@undo", "--!downs"];
/// psql's commands that change nothing in the database.
const IDLE_COMMANDS: &str = "set unset echo qecho warn timing pset x restrict unrestrict";

/// The statements of one file, up to its way back.
pub fn read_steps(file: &str, text: &str) -> Result<Vec<Step>> {
    check_length(text).map_err(|error| error.context(file))?;
    let text = with_variables(text.trim_start_matches('\u{feff}').to_owned());
    let (mut steps, mut open) = (Vec::new(), None::<Open>);
    let (mut at, mut line) = (0, 1);
    while at < text.len() {
        let (kind, mut length) = next(&text[at..]).map_err(|what| {
            Error::input(format!("{file}: the {what} that starts on line {line} is never closed"))
        })?;
        let token = &text[at..at + length];
        match kind {
            None if token.starts_with("--") && is_down_mark(token) => break,
            None => {}
            Some(TokenKind::Command) => {
                let name = token[1..].split(char::is_whitespace).next().unwrap_or_default();
                if open.is_some() || !IDLE_COMMANDS.split(' ').any(|idle| idle == name) {
                    return Err(Error::input(format!(
                        "{file}, line {line}: psql's \\{name} cannot be followed"
                    ))
                    .with_hint("give plain SQL, and name each included file on the command line"));
                }
            }
            Some(_) if token == ";" && open.as_ref().is_none_or(|it| it.depth == 0) => {
                if let Some(ended) = open.take() {
                    let mut step = ended.step(file, &text);
                    if ended.reads_input {
                        let (rows, taken) = inline_rows(&text[at..]);
                        (step.input, length) = (Some(rows.to_owned()), taken);
                    }
                    steps.push(step);
                }
            }
            Some(kind) => {
                open.get_or_insert(Open { start: at, line, ..Open::default() }).take(kind, token, at)
            }
        }
        line += text[at..at + length].matches('\n').count();
        at += length;
    }
    steps.extend(open.map(|last| last.step(file, &text)));
    Ok(steps)
}

fn is_down_mark(comment: &str) -> bool {
    let packed = comment.to_lowercase().replace(char::is_whitespace, "");
    let is_option =
        |rest: &str| ["", "transaction:false", "transaction:true", "notransaction"].contains(&rest);
    DOWN_MARKS.iter().any(|mark| packed.strip_prefix(mark).is_some_and(is_option))
}

/// The lines after this one up to `\.`, and the length of all that.
fn inline_rows(rest: &str) -> (&str, usize) {
    let mut lines = rest.split_inclusive('\n');
    let start = lines.next().map_or(0, str::len);
    let mut end = start;
    for line in lines {
        if line.trim_end() == "\\." {
            return (&rest[start..end], end + line.len());
        }
        end += line.len();
    }
    (&rest[start..], end)
}

/// A statement whose end has not been met.
#[derive(Default)]
struct Open {
    start: usize,
    end: usize,
    line: usize,
    /// The brackets and the blocks of `BEGIN ATOMIC`, inside which a semicolon ends nothing.
    depth: usize,
    is_atomic: bool,
    reads_input: bool,
    first: String,
    previous: String,
}

impl Open {
    fn take(&mut self, kind: TokenKind, token: &str, at: usize) {
        let is_plain = matches!(kind, TokenKind::Word | TokenKind::Symbol);
        let word = if is_plain { token.to_ascii_lowercase() } else { String::new() };
        match (self.previous.as_str(), word.as_str()) {
            ("begin", "atomic") => (self.is_atomic, self.depth) = (true, self.depth + 1),
            ("from", "stdin") => self.reads_input = self.first == "copy",
            (_, "(") => self.depth += 1,
            (_, "case") if self.is_atomic => self.depth += 1,
            (_, "end") if !self.is_atomic => {}
            (_, ")" | "end") => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        if at == self.start {
            self.first.clone_from(&word);
        }
        (self.previous, self.end) = (word, at + token.len());
    }

    fn step(&self, file: &str, text: &str) -> Step {
        let mut step = Step::default();
        (step.sql, step.file, step.line) =
            (text[self.start..self.end].to_owned(), file.to_owned(), self.line);
        step
    }
}

/// What a statement does to its session, where it touches no table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// It opens a transaction.
    Begin,
    /// It ends one.
    End,
    /// It ends one, and opens the next.
    Chain,
    /// It sets something, or marks or goes back to a savepoint.
    Other,
}

/// `None` for a statement that does work.
pub fn control(sql: &str) -> Option<Control> {
    let words = Vec::from_iter(words(sql).take(5));
    let has = |word: &str| words.iter().any(|it| it == word);
    match words.first()?.as_str() {
        "begin" | "start" => Some(Control::Begin),
        "rollback" if has("to") => Some(Control::Other),
        "commit" | "end" | "rollback" | "abort" if has("chain") && !has("no") => Some(Control::Chain),
        "commit" | "end" | "rollback" | "abort" => Some(Control::End),
        "set" | "reset" | "savepoint" | "release" if !has("constraints") => Some(Control::Other),
        _ => None,
    }
}

/// The keywords and unquoted names, in lower case.
pub fn words(sql: &str) -> impl Iterator<Item = String> {
    pieces(sql).filter(|(piece, _)| *piece == Piece::Word).map(|(_, word)| word.to_ascii_lowercase())
}

/// What `ALTER SYSTEM SET` sets.
pub fn system_setting(sql: &str) -> Option<(String, String)> {
    let tokens = tokenize(sql).ok()?;
    let mut rest = Cursor(&tokens);
    rest.eat("alter system set").then(|| rest.setting())?.filter(|(_, value)| value != "default")
}

/// A statement for a fork's own server: the source's database goes by the fork's name there, and a tablespace lies
/// inside the server's folder.
pub fn on_own_server(sql: &str, [source, fork]: [&str; 2]) -> String {
    edited(sql, &|previous, piece, text| match (previous, piece) {
        ("database", Piece::Word) if text.to_ascii_lowercase() == source => Some(quote_ident(fork)),
        ("database", Piece::QuotedName) if text[1..text.len() - 1].replace("\"\"", "\"") == source => {
            Some(quote_ident(fork))
        }
        ("location", Piece::String) => Some("''".to_owned()),
        _ => None,
    })
}

/// The same text, but for the strings that are or hold a password.
pub fn without_passwords(sql: &str) -> String {
    edited(sql, &|previous, piece, text| {
        let holds_one = || {
            let text = text.to_lowercase();
            text.split("password").skip(1).any(|rest| rest.starts_with('=') || rest.starts_with(" '"))
        };
        (piece == Piece::String && (previous == "password" || !text.starts_with('$') && holds_one()))
            .then(|| format!("'{}'", Discretion::HIDDEN))
    })
}

/// Replaces pieces by what `edit` makes of each and of the word before it, in dollar-quoted bodies too.
fn edited(sql: &str, edit: &dyn Fn(&str, Piece, &str) -> Option<String>) -> String {
    fn within(sql: &str, edit: &dyn Fn(&str, Piece, &str) -> Option<String>, depth: usize) -> String {
        let (mut whole, mut previous) = (String::with_capacity(sql.len()), String::new());
        for (piece, text) in pieces(sql) {
            let tag =
                text.strip_prefix('$').filter(|_| piece == Piece::String && depth < extent::MAX_QUOTING);
            match (edit(&previous, piece, text), tag.and_then(|rest| text.get(..rest.find('$')? + 2))) {
                (Some(new), _) => whole += &new,
                (None, Some(tag)) => {
                    whole.extend([
                        tag,
                        &within(&text[tag.len()..text.len() - tag.len()], edit, depth + 1),
                        tag,
                    ]);
                }
                (None, None) => whole += text,
            }
            if !matches!(piece, Piece::Space | Piece::Comment) {
                previous = if piece == Piece::Word { text.to_ascii_lowercase() } else { String::new() };
            }
        }
        whole
    }
    within(sql, edit, 0)
}
