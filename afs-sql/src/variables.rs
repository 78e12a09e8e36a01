//! psql's variables.

use std::collections::HashMap;

use afs_core::quote_ident;

use crate::limits::MAX_SQL_BYTES;
use crate::pieces::{Piece, pieces};

/// Writes in what `\set` gave to `:name`, `:'name'` and `:"name"`, as psql does. Other names stay.
pub(crate) fn with_variables(script: String) -> String {
    if !script.contains("\\set") {
        return script;
    }
    let (mut variables, mut text) = (HashMap::new(), String::new());
    let mut follows_colon = false;
    for (piece, typed) in pieces(&script) {
        let mut words = typed.splitn(2, char::is_whitespace);
        if let (Some(command @ ("\\set" | "\\unset")), Some(rest)) = (words.next(), words.next()) {
            let (name, given) = rest.trim().split_once(char::is_whitespace).unwrap_or((rest.trim(), ""));
            match value(given.trim(), &variables).filter(|_| command == "\\set") {
                Some(value) => variables.insert(name, value),
                None => variables.remove(name),
            };
        }
        match follows_colon.then(|| variables.get(typed.trim_matches(['\'', '"']))).flatten() {
            Some(value) => {
                text.pop();
                text += &match piece {
                    Piece::String => format!("'{}'", value.replace('\'', "''")),
                    Piece::QuotedName => quote_ident(value),
                    _ => value.clone(),
                };
            }
            None => text += typed,
        }
        follows_colon = typed == ":";
        // It is refused for its length anyway.
        if text.len() > MAX_SQL_BYTES {
            break;
        }
    }
    text
}

/// None where a shell or pgbench would work it out.
fn value(given: &str, variables: &HashMap<&str, String>) -> Option<String> {
    /// More than this is not copied from one variable to another, so that memory stays near the script's size.
    const MAX_COPIED_BYTES: usize = 256;
    if let Some(quoted) = given.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        return Some(quoted.replace("''", "'").replace("\\'", "'").replace("\\\\", "\\"));
    }
    match given.strip_prefix(':') {
        Some(name) => variables.get(name).filter(|value| value.len() <= MAX_COPIED_BYTES).cloned(),
        None => (!given.contains([' ', '`']) && !given.contains("random")).then(|| given.to_owned()),
    }
}
