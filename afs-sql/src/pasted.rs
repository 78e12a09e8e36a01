//! One statement out of what a person pasted.

use afs_core::{Error, Result, Settings, Statement, StatementKind};

use crate::captured::literal;
use crate::cursor::Cursor;
use crate::lexer::{Token, TokenKind, span, tokenize};
use crate::limits::check_length;
use crate::logged::Unwrapped;
use crate::text::{bind, statements};
use crate::writes::writes;

/// psql commands that only set variables, or change how results are shown.
const HARMLESS_COMMANDS: &[&str] =
    &["\\set", "\\unset", "\\gset", "\\timing", "\\x", "\\pset", "\\a", "\\t", "\\g", "\\gx", "\\echo"];
const AROUND: &[&str] = &["begin", "start", "commit", "rollback", "end", "set", "reset", "deallocate"];
const WRITES: &[(&str, StatementKind)] = &[
    ("insert", StatementKind::Insert),
    ("update", StatementKind::Update),
    ("delete", StatementKind::Delete),
    ("merge", StatementKind::Merge),
];
/// The most parameters that the wire protocol can carry.
const MAX_PARAMETERS: usize = 65_535;

/// A statement with what was pasted around it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Pasted {
    /// The statement as typed, with the values that were pasted with it, if all were.
    pub statement: Statement,
    /// Its text with casts to the types that its `PREPARE` declares.
    pub with_types: Option<String>,
    /// What the `SET` statements before it set.
    pub settings: Settings,
    /// The role of a `SET ROLE` before it.
    pub role: Option<String>,
    /// The highest `$n` in it.
    pub parameters: usize,
    /// The lines above it, and the characters before it on its first line.
    offset: (usize, usize),
}

/// Finds the one statement in pasted text, past comments, a byte-order mark, `SET`s, `EXPLAIN`, `PREPARE`, a
/// surrounding transaction, and what Rails and Diesel log with it. Its grammar is left for the server to judge.
pub fn read_statement(text: &str) -> Result<Pasted> {
    check_length(text)?;
    if text.contains('\0') {
        return Err(
            Error::input("the SQL holds a NUL character").with_hint("save the file as UTF-8, not UTF-16")
        );
    }
    let script = Unwrapped::new(text);
    let text = script.text.as_str();
    let mut tokens = tokenize(text)?;
    tokens.iter().try_for_each(|token| check_typed(text, token))?;
    for token in tokens.iter_mut().filter(|token| token.kind == TokenKind::Command) {
        (token.kind, token.text) = (TokenKind::Symbol, ";");
    }
    let all = statements(&tokens);
    let mut pasted = Pasted::default();
    let (mut found, mut prepared, mut arguments) = (Vec::new(), None, None);
    for (at, tokens) in all.iter().enumerate() {
        let mut words = Cursor(tokens);
        let setting = if !found.is_empty() && (prepared.is_none() || arguments.is_some()) {
            None
        } else if words.eat("reset") {
            if words.eat("all") {
                pasted.settings.clear();
            }
            words.reset()
        } else if words.eat("set") && !words.eat("transaction") {
            Some(words.setting().ok_or_else(|| {
                Error::input(format!("could not read `{}`", excerpt(span(text, tokens))))
                    .with_hint("write it as SET name = 'value', or use --role and --set")
            })?)
        } else {
            set_config(words).filter(|_| at + 1 < all.len())
        };
        match setting {
            Some((name, value)) if name == "role" => {
                pasted.role = Some(value).filter(|role| role != "none" && role != "default");
            }
            Some((name, value)) if value == "default" => drop(pasted.settings.remove(&name)),
            Some((name, value)) => drop(pasted.settings.insert(name, value)),
            None if tokens[0].is_any(AROUND) => {}
            None => {
                let mut words = without_explain(Cursor(tokens));
                if words.eat("execute") {
                    if words
                        .name()
                        .is_none_or(|name| prepared.as_ref().is_none_or(|(known, _)| *known != name))
                    {
                        return Err(
                            Error::input("an EXECUTE has no PREPARE before it").with_hint("paste both")
                        );
                    }
                    arguments = Some(items(words.group()));
                    continue;
                }
                if words.eat("prepare") {
                    prepared = words.name().map(|name| (name, items(words.group())));
                    words.eat("as");
                }
                found.push(words.0);
            }
        }
    }
    // A log has a line for each call, and the first stands for them.
    found.dedup_by(|a, b| script.is_log() && a.iter().map(|it| it.text).eq(b.iter().map(|it| it.text)));
    let tokens = match found[..] {
        [tokens] if !tokens.is_empty() => tokens,
        [] | [_] => {
            return Err(Error::input("there is no statement in the SQL")
                .with_hint("give one SELECT, INSERT, UPDATE, DELETE or MERGE"));
        }
        _ => {
            return Err(Error::input(format!("the SQL holds {} statements, and one is needed", found.len()))
                .with_hint("put each statement in a file of its own"));
        }
    };
    pasted.statement = Statement::new(span(text, tokens), kind_of(tokens)?);
    let before = text[..tokens[0].start].trim_start_matches('\u{feff}');
    pasted.offset = (before.matches('\n').count(), before.chars().rev().take_while(|c| *c != '\n').count());
    pasted.parameters = tokens.iter().filter_map(Token::parameter).max().unwrap_or(0);
    if pasted.parameters > MAX_PARAMETERS {
        return Err(Error::input(format!("a statement takes at most {MAX_PARAMETERS} parameters")));
    }
    pasted.statement.params = script.values(tokens);
    if let Some((_, types)) = prepared {
        pasted.execute(&types, arguments.as_deref())?;
    }
    Ok(pasted)
}

impl Pasted {
    /// Takes the types of a `PREPARE`, and the arguments of its `EXECUTE`.
    fn execute(&mut self, types: &[Cursor], arguments: Option<&[Cursor]>) -> Result<()> {
        let (statement, count) = (&mut self.statement, self.parameters);
        let typed = |at: usize, value: String| match types.get(at) {
            Some(name) => format!("CAST({value} AS {})", name.text()),
            None => value,
        };
        let arguments = match arguments.map(|all| all.get(..count).ok_or(all.len())) {
            Some(Err(given)) => {
                return Err(Error::input(format!(
                    "the statement needs {count} values, and EXECUTE gives {given}"
                )));
            }
            all => all.and_then(|all| all.ok()).unwrap_or_default(),
        };
        if let Some(values) = arguments.iter().map(|argument| literal(*argument, &[])).collect() {
            let casts = Vec::from_iter((0..count).map(|at| typed(at, format!("${}", at + 1))));
            self.with_types = Some(bind(&statement.sql, &casts)?).filter(|sql| *sql != statement.sql);
            statement.params = values;
        } else {
            // Only the server can tell the value of an expression.
            let written = arguments.iter().enumerate().map(|(at, it)| typed(at, format!("({})", it.text())));
            (statement.sql, self.parameters) = (bind(&statement.sql, &Vec::from_iter(written))?, 0);
        }
        Ok(())
    }
}

fn items<'t, 'a>(list: Option<Cursor<'t, 'a>>) -> Vec<Cursor<'t, 'a>> {
    list.into_iter().flat_map(Cursor::items).collect()
}

/// Makes the `(line 2, column 7)` in a server's complaint about a statement count from the start of `text`,
/// from which [`read_statement`] took it.
pub fn place_in(text: &str, error: Error) -> Error {
    let placed = || {
        let (cause, rest) = error.message().rsplit_once(" (line ")?;
        let (place, detail) = rest.split_once(')')?;
        let (lines, columns) = read_statement(text).ok()?.offset;
        let moved = |number: &str, by: usize| number.parse::<usize>().ok()?.checked_add(by);
        let place = match place.split_once(", column ") {
            Some(("1", column)) => format!("{}, column {}", lines + 1, moved(column, columns)?),
            Some((line, column)) => format!("{}, column {column}", moved(line, lines)?),
            None => moved(place, lines)?.to_string(),
        };
        let placed = Error::new(error.kind(), format!("{cause} (line {place}){detail}"));
        let placed = error.sqlstate().into_iter().fold(placed, Error::with_sqlstate);
        Some(error.hint().into_iter().fold(placed, Error::with_hint))
    };
    placed().unwrap_or(error)
}

/// Names the first line of a script that has a typographic quote or space outside its strings and comments.
pub fn check_typography(script: &str) -> Result<()> {
    let tokens = tokenize(script)?;
    let mut words = tokens.iter().filter(|token| token.kind == TokenKind::Word);
    words.try_for_each(|word| check_typed(script, word))
}

/// The start of some SQL, on one line and safe to print.
pub(crate) fn excerpt(sql: &str) -> String {
    const LENGTH: usize = 60;
    let words = sql.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut characters = words.flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let start: String = characters.by_ref().take(LENGTH).collect();
    if characters.next().is_some() { start + "..." } else { start }
}

/// The server's own message for these would point at text that looks right.
fn check_typed(text: &str, token: &Token) -> Result<()> {
    let line = || text[..token.start].matches('\n').count() + 1;
    let command = token.text.split_whitespace().next().unwrap_or_default();
    if token.kind == TokenKind::Command && !HARMLESS_COMMANDS.contains(&command) {
        return Err(Error::input(format!("line {} holds the psql command {}", line(), excerpt(command)))
            .with_hint("leave only SQL in the file"));
    }
    match token.text.chars().find(|c| is_typographic(*c)).filter(|_| token.kind == TokenKind::Word) {
        Some(found) => Err(Error::input(format!(
            "line {} holds a typographic quote or space (U+{:04X})",
            line(),
            u32::from(found)
        ))
        .with_hint("retype it as a plain quote or space")),
        None => Ok(()),
    }
}

/// Whether a character inside a word is one that a word processor put for a plain quote or space.
pub(crate) fn is_typographic(c: char) -> bool {
    c.is_whitespace() || "‘’“”\u{200b}\u{feff}".contains(c)
}

fn set_config(mut words: Cursor) -> Option<(String, String)> {
    (words.eat("select set_config") || words.eat("select pg_catalog . set_config")).then_some(())?;
    match words.group()?.0 {
        [name, _, value, _, _] if words.is_done() => Some((name.string()?.to_lowercase(), value.string()?)),
        _ => None,
    }
}

fn without_explain<'t, 'a>(mut words: Cursor<'t, 'a>) -> Cursor<'t, 'a> {
    if words.eat("explain") {
        let is_query =
            words.0.get(1).is_some_and(|token| token.is_any(&["select", "with", "values", "table", "("]));
        if !is_query {
            words.group();
        }
        while words.eat("analyze") || words.eat("analyse") || words.eat("verbose") {}
    }
    words
}

/// What a statement does, or an error for anything but a query or a change of rows.
pub(crate) fn kind_of(tokens: &[Token]) -> Result<StatementKind> {
    let write = |token: &Token| WRITES.iter().find(|(verb, _)| token.is(verb)).map(|(_, kind)| *kind);
    let not_measurable = |what: &str| {
        Error::input(format!("the statement starts with {what}, which is not a query or a change of rows"))
            .with_hint("check its spelling, and give one SELECT, INSERT, UPDATE, DELETE or MERGE")
    };
    let first = tokens.iter().find(|token| !token.is("(")).ok_or_else(|| not_measurable("a bracket"))?;
    if let Some(kind) = write(first) {
        return Ok(kind);
    }
    // The last three start a query in DuckDB.
    if !first.is_any(&["select", "with", "values", "table", "from", "pivot", "unpivot"]) {
        return Err(not_measurable(&excerpt(first.text).to_uppercase()));
    }
    if let Some(kind) = main_verb(tokens).and_then(write) {
        return Ok(kind);
    }
    // After `AS` or a dot, any keyword is only a name.
    let is_name = |at: usize| at > 0 && tokens[at - 1].is_any(&["as", "."]);
    let belongs = |at: usize| {
        tokens[at].is(".")
            || tokens[at].is("as") && !is_name(at)
            || tokens[at].is_any(&["insert", "merge"])
                && tokens[at].depth > 0
                && !is_name(at)
                && !tokens[at - 1].is_any(&["select", ",", "distinct"])
    };
    let unpivots = tokens.iter().any(|token| token.is("unpivot"));
    if !unpivots && (1..tokens.len()).any(|at| tokens[at].is("into") && !belongs(at - 1)) {
        return Err(Error::input("SELECT INTO creates a table").with_hint("leave out the INTO clause"));
    }
    let locks =
        tokens.windows(2).any(|pair| pair[0].is_any(&["for", "key"]) && pair[1].is_any(&["update", "share"]));
    Ok(if locks || writes(tokens).next().is_some() {
        StatementKind::WritingSelect
    } else {
        StatementKind::Select
    })
}

/// The verb that follows the last of the outermost CTEs.
fn main_verb<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<&'t Token<'a>> {
    let verbs = ["select", "values", "table", "insert", "update", "delete", "merge"];
    let is_verb = |pair: &&[Token]| {
        pair[1].depth == 0 && pair[1].is_any(&verbs) && !pair[0].is_any(&["with", "recursive", ","])
    };
    tokens.first().filter(|first| first.is("with"))?;
    tokens.windows(2).find(is_verb).map(|pair| &pair[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrappings_come_off() {
        for text in [
            "SELECT a\nFROM t",
            "\u{feff}-- slow\r\nSELECT a\r\nFROM t; -- why?\r\n",
            "explain analyze verbose SELECT a\nFROM t;;",
            "\\timing on\nBEGIN; EXPLAIN (ANALYZE, BUFFERS) SELECT a\nFROM t \\gx\nROLLBACK;",
        ] {
            assert_eq!(read_statement(text).unwrap().statement.sql, "SELECT a\nFROM t", "{text}");
        }
        assert_eq!(read_statement("explain (select 1) limit 1").unwrap().statement.sql, "(select 1) limit 1");
    }

    #[test]
    fn psql_s_variables_are_written_in() {
        let text = "\\set n 8\n\\set m :n\n\\set s 'it''s'\n\\set t Big\n\\set r random(1, 9)\n\
            SELECT :m, :'s', ':n', a::n, :r, :other FROM :\"t\" \\gx";
        let sql = read_statement(text).unwrap().statement.sql;
        assert_eq!(sql, "SELECT 8, 'it''s', ':n', a::n, :r, :other FROM \"Big\"");
    }

    #[test]
    fn execute_gives_its_values_to_the_prepared_statement() {
        let read =
            |rest: &str| read_statement(&format!("PREPARE p(numeric) AS SELECT $1, $2; {rest}")).unwrap();
        let pasted =
            read("SET jit = off; EXECUTE p(1, 2); EXPLAIN ANALYZE EXECUTE P(-8, NULL); DEALLOCATE p");
        assert_eq!((&*pasted.statement.sql, pasted.settings.len()), ("SELECT $1, $2", 1));
        assert_eq!(pasted.statement.params, [Some("-8".to_owned()), None]);
        assert_eq!(pasted.with_types.unwrap(), "SELECT CAST($1 AS numeric), $2");
        assert!(read("").statement.params.is_empty());
        assert_eq!(read("EXECUTE p(1, now())").statement.sql, "SELECT CAST((1) AS numeric), (now())");
    }

    #[test]
    fn leading_settings_are_kept() {
        let pasted = read_statement(
            "SET search_path TO \"Back Office\", Public; set local role App; SET TIME ZONE 'Asia/Tokyo';
             set app.tenant = 7; select set_config('app.user', 'o''k', true); select $2, '$9'",
        )
        .unwrap();
        let settings: Vec<_> =
            pasted.settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(
            settings,
            ["app.tenant=7", "app.user=o'k", "search_path=\"Back Office\", public", "timezone=Asia/Tokyo"]
        );
        assert_eq!((pasted.role.as_deref(), pasted.parameters), (Some("app"), 2));
    }

    #[test]
    fn a_reset_takes_a_setting_back() {
        for text in [
            "set role app; set app.tenant = 7; reset role; RESET App.Tenant; select 1",
            "set time zone 'UTC'; reset time zone; select 1",
            "set jit = off; set work_mem = '1GB'; reset all; select 1",
            "set session authorization app; reset session authorization; select 1",
        ] {
            let pasted = read_statement(text).unwrap();
            assert_eq!((pasted.role, pasted.settings.len()), (None, 0), "{text}");
        }
        let pasted = read_statement("set session authorization app; reset all; select 1; reset role");
        assert_eq!(pasted.unwrap().role.as_deref(), Some("app"));
    }

    #[test]
    fn kinds_are_told_apart() {
        for (sql, kind) in [
            ("(select 1) union select update from t", StatementKind::Select),
            ("with update as (select 1) table update", StatementKind::Select),
            ("select * from t for no key update skip locked", StatementKind::WritingSelect),
            ("with d as (delete from t returning *) select * from d", StatementKind::WritingSelect),
            ("with d as (with x as (select 1) update t set a = 1) select 1", StatementKind::WritingSelect),
            ("with a(x) as (select 1) insert into t select * from a", StatementKind::Insert),
            ("UPDATE t SET a = 1", StatementKind::Update),
            ("FROM t SELECT a", StatementKind::Select),
            ("UNPIVOT t ON a, b INTO NAME month VALUE sales", StatementKind::Select),
        ] {
            assert_eq!(read_statement(sql).unwrap().statement.kind, kind, "{sql}");
        }
    }

    #[test]
    fn a_complaint_counts_from_the_start_of_the_text() {
        let text = "\u{feff}-- slow\r\nSET jit = off;\r\nEXPLAIN SELECT a,\r\n  b FROM";
        for (said, placed) in [
            ("no a (line 1, column 8)", "no a (line 3, column 16)"),
            ("no b (line 2, column 3): why", "no b (line 4, column 3): why"),
            ("no b (line 2)", "no b (line 4)"),
            ("no (line of sight)", "no (line of sight)"),
        ] {
            let error = place_in(text, Error::input(said).with_sqlstate("42703").with_hint("look"));
            assert_eq!(
                (error.message(), error.sqlstate(), error.hint()),
                (placed, Some("42703"), Some("look"))
            );
        }
    }

    #[test]
    fn a_script_s_typography_counts_only_in_its_words() {
        check_typography("\\restrict x\nSELECT '\u{a0}’', \"’\"; -- it’s").unwrap();
        let error = check_typography("SELECT 1;\nSELECT\u{a0}2").unwrap_err();
        assert_eq!(error.message(), "line 2 holds a typographic quote or space (U+00A0)");
    }

    #[test]
    fn bad_input_is_named() {
        for (text, cause) in [
            (" -- nothing\n", "no statement"),
            ("explain", "no statement"),
            ("select 1; select 2", "2 statements"),
            ("drop table t", "starts with DROP"),
            ("prepare p as select 1; execute q", "no PREPARE"),
            ("prepare p as select $2; execute p(1)", "EXECUTE gives 1"),
            ("selec 1", "starts with SELEC"),
            ("select * into u from t", "SELECT INTO"),
            ("\\c other\nselect 1", "psql command \\c"),
            ("select\n‘a’", "line 2 holds a typographic"),
            ("s\0e\0l\0", "NUL"),
            ("select $99999999999999999999999", "at most"),
            (&format!("select {}", "(".repeat(100_000)), "nests deeper"),
            (&" ".repeat(9 << 20), "longer than"),
        ] {
            let message = read_statement(text).unwrap_err().message().to_owned();
            assert!(message.contains(cause), "{message}");
        }
    }
}
