//! How far a step's text shows it to reach. What it hides in functions is found as it runs.

use super::words;
use crate::gate::acts_beyond_a_fork;
use crate::pieces::{Piece, pieces};

/// Strings within strings are followed this deep.
pub(super) const MAX_QUOTING: usize = 4;
/// In PL/pgSQL a statement can follow one of these.
const LEAD_INS: [&str; 4] = ["begin", "then", "else", "loop"];
/// The strings of these statements are never run.
const TAKE_VALUES: [&str; 5] = ["raise", "insert", "update", "delete", "comment"];
const SHARED_OBJECTS: [&str; 7] = ["role", "user", "group", "database", "tablespace", "system", "owned"];
/// A statement's plan and tables do not show whether it depends on one of these.
const UNSEEN_OBJECTS: &str = "aggregate cast collation domain extension operator schema sequence text type";
/// The starts of the names of the functions that reach other servers and files.
const OUTSIDE_FUNCTIONS: [&str; 6] = ["dblink", "lo_export", "lo_import", "pg_file", "pg_ls", "pg_read"];

/// What a step can change, the least first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// Only what the catalog or its locks show to have changed.
    Tables,
    /// Any statement's meaning, as a type or an operator can.
    Database,
    /// What all of a server's databases share, by these words.
    Server(String),
    /// Files, programs or other servers, by these words.
    Outside(String),
}

/// The farthest that one step reaches, with the statements of a `DO` block and those that it puts together.
pub fn extent(sql: &str) -> Extent {
    // A function's body is not read, and no fork has this one cut off.
    if mentions(sql, "lo_export") {
        return Extent::Outside("lo_export".to_owned());
    }
    farthest(sql, words(sql).next().is_some_and(|first| first == "do"), 0)
}

/// The same for PL/pgSQL that commits by itself, so that nothing can look over its work first. SQL that it puts
/// together as it runs may do anything.
pub fn extent_of_code(code: &str) -> Extent {
    let least = if mentions(code, "execute") {
        Extent::Server("EXECUTE beside COMMIT".to_owned())
    } else {
        Extent::Tables
    };
    farthest(code, true, 0).max(least)
}

/// Anywhere, in strings too.
fn mentions(text: &str, word: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it.eq_ignore_ascii_case(word))
}

/// Whether it runs or defines code, whose text does not tell what it will do.
pub fn holds_code(sql: &str) -> bool {
    let mut words = words(sql).filter(|word| !["or", "replace", "trusted", "procedural"].contains(&&**word));
    let (verb, object) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    ["do", "call", "load"].contains(&&*verb)
        || ["function", "procedure", "routine", "language", "aggregate", "operator"].contains(&&*object)
}

/// Whether it may give the database a new way of reaching outside.
pub fn may_open_an_exit(sql: &str) -> bool {
    holds_code(sql)
        || words(sql).take(6).any(|word| ["extension", "server", "mapping", "foreign"].contains(&&*word))
}

fn farthest(sql: &str, is_code: bool, depth: usize) -> Extent {
    let (mut found, mut clause) = (Extent::Tables, Vec::<String>::new());
    let is_dynamic = is_code && mentions(sql, "execute");
    for (piece, text) in pieces(sql).chain([(Piece::Symbol, ";")]) {
        let word = text.to_ascii_lowercase();
        match piece {
            Piece::Space | Piece::Comment => {}
            Piece::String => {
                let first = clause.first().map_or("", String::as_str);
                let is_sql = is_code && first == "do" || is_dynamic && !TAKE_VALUES.contains(&first);
                if is_sql && depth < MAX_QUOTING {
                    found = found.max(farthest(&contents(text), true, depth + 1));
                }
                clause.push("'".to_owned());
            }
            _ if text == ";" || is_code && LEAD_INS.contains(&word.as_str()) => {
                found = found.max(of_clause(&Vec::from_iter(clause.iter().map(String::as_str))));
                clause.clear();
            }
            _ => clause.push(word.trim_matches('"').to_owned()),
        }
    }
    found
}

fn contents(string: &str) -> String {
    match string.strip_prefix('$').and_then(|rest| rest.find('$')) {
        Some(tag) => string[tag + 2..string.len() - tag - 2].to_owned(),
        None => string
            .split_once('\'')
            .and_then(|(_, rest)| rest.strip_suffix('\''))
            .unwrap_or("")
            .replace("''", "'"),
    }
}

fn of_clause(clause: &[&str]) -> Extent {
    let has = |word: &str| clause.contains(&word);
    let after = |word: &str| clause.iter().skip_while(|it| **it != word).nth(1).copied().unwrap_or_default();
    let named = |words: usize| clause[..words.min(clause.len())].join(" ").to_uppercase();
    let is_shared = |object: &str| ["role", "database", "tablespace", "parameter"].contains(&object);
    let by_verb = match clause {
        ["copy", ..] if (has("to") || has("from")) && !has("stdin") && !has("stdout") => {
            Extent::Outside("COPY with a file or a program".to_owned())
        }
        ["do", ..] if !["", "plpgsql"].contains(&after("language")) => {
            Extent::Outside("DO in another language".to_owned())
        }
        ["alter", "system", _, name, ..] if name.ends_with("_command") => Extent::Outside((*name).to_owned()),
        ["create" | "alter" | "drop", "subscription", ..]
        | ["prepare", "transaction", ..]
        | ["commit" | "rollback", "prepared", ..] => Extent::Outside(named(2)),
        ["import", "foreign", ..] => Extent::Outside(named(3)),
        [_, "user", "mapping", ..] => Extent::Tables,
        ["create" | "alter" | "drop" | "reassign" | "reindex", object, ..]
            if SHARED_OBJECTS.contains(object) && clause[..2] != ["reindex", "database"] =>
        {
            Extent::Server(named(2))
        }
        ["grant" | "revoke", ..] if !has("on") => Extent::Server(named(1) + " of a role"),
        ["grant" | "revoke" | "comment" | "security", ..]
            if is_shared(after("on")) && !["to", "from", "is", ".", ","].contains(&after(after("on"))) =>
        {
            Extent::Server(format!("{} ON {}", named(1), after("on").to_uppercase()))
        }
        ["grant" | "revoke", ..] if after("on") == "schema" => Extent::Database,
        ["create", "cast" | "operator", ..] => Extent::Database,
        ["alter" | "drop", object, ..]
            if UNSEEN_OBJECTS.split(' ').any(|it| it == *object) && !has("owned") =>
        {
            Extent::Database
        }
        _ => Extent::Tables,
    };
    let only_names = matches!(clause, ["grant" | "revoke" | "comment" | "drop", ..])
        || clause.iter().take(4).any(|word| ["function", "procedure"].contains(word));
    let is_call = |three: &&[&str]| {
        three[2] == "(" && !only_names && !["table", "exists", "into", "on", "references"].contains(&three[0])
    };
    let called = clause.windows(3).filter(is_call).map(|three| match three[1] {
        name if OUTSIDE_FUNCTIONS.iter().any(|start| name.starts_with(start)) => {
            Extent::Outside(name.to_owned())
        }
        "set_config" => Extent::Tables,
        "setval" => Extent::Database,
        name if acts_beyond_a_fork(name) => Extent::Server(name.to_owned()),
        _ => Extent::Tables,
    });
    called.fold(by_verb, Extent::max)
}
