//! Drivers' placeholders, such as `?`, `%s`, `:name` and `@p0`, as `$1`, `$2` and so on.
//!
//! Each can also be an operator or a slice, so this only lists the ways to read a statement. The server picks one.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::lexer::{Token, TokenKind, next, tokenize};

/// A statement has the placeholders of one driver, and those start alike.
const SIGILS: [char; 5] = ['?', '%', ':', '@', '$'];
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:\?(\d*)|%(?:\(([\w.-]+)\))?s\b|[:@$](\w+)|:'(\w+)')").expect("the pattern is sound")
});
/// Keywords that a value follows.
const BEFORE_VALUE: &str = "all and between both by case distinct else for from having ilike in leading like \
    limit not offset on or placing returning select symmetric then to trailing variadic when where";
/// The same, but a column may have the name.
const MAYBE_BEFORE_VALUE: &str =
    "date escape first groups interval next range rows time timestamp timestamptz zone";
/// Operators that end in a sigil.
const OPERATORS: &[&str] = &["@?", "@@", "<@", "^@"];
/// Each doubt doubles the questions to the server. Any further ones go with the last of these.
const MAX_DOUBTS: u32 = 4;

/// The parameter that each name became.
pub type Names = BTreeMap<String, usize>;

/// A statement with its placeholders numbered.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Numbered {
    /// Its text.
    pub sql: String,
    /// Its placeholders' names.
    pub names: Names,
}

/// The ways to read a statement other than as it is typed; for most, none. `known` names keep their numbers.
pub fn numbered(sql: &str, known: &Names) -> Vec<Numbered> {
    let highest = tokenize(sql).unwrap_or_default().iter().filter_map(Token::parameter).max().unwrap_or(0);
    let mut all = Vec::new();
    for sigil in SIGILS.into_iter().filter(|sigil| sql.contains(*sigil)) {
        let (mut taken, mut doubts) = (0, 0);
        while taken < 1 << doubts.min(MAX_DOUBTS) {
            let mut met = 0;
            let reading = read(sql, sigil, highest, known.clone(), || {
                met += 1;
                (taken >> (met.min(MAX_DOUBTS) - 1)) & 1 == 1
            });
            all.extend(reading.filter(|reading| !all.contains(reading)));
            (taken, doubts) = (taken + 1_u32, doubts.max(met));
        }
    }
    all
}

/// `in_doubt` says whether the next one that could be either is a placeholder.
fn read(
    sql: &str,
    sigil: char,
    mut last: usize,
    mut names: Names,
    mut in_doubt: impl FnMut() -> bool,
) -> Option<Numbered> {
    let is_among = |words: &str, word: &str| words.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    let (mut text, mut at, mut is_changed) = (String::new(), 0, false);
    let last_known = names.values().copied().max().unwrap_or(0);
    // The token before, and whether a value comes next, where that is sure.
    let (mut before, mut wants_value) = ("", Some(true));
    while at < sql.len() {
        let rest = &sql[at..];
        let (kind, mut length) = next(rest).ok()?;
        let is_symbol = kind == Some(TokenKind::Symbol) && !rest.starts_with("::");
        let is_sigil = is_symbol && rest.starts_with(sigil);
        let is_placeholder = |_: &regex::Captures| {
            let ends_operator = OPERATORS.contains(&sql.get(at.saturating_sub(1)..=at).unwrap_or_default());
            match wants_value {
                Some(true) if ends_operator || before == "[" && sigil == ':' => in_doubt(),
                Some(sure) => sure,
                None => in_doubt(),
            }
        };
        if let Some(found) = is_sigil.then(|| PLACEHOLDER.captures(rest)).flatten().filter(is_placeholder) {
            let name = found.iter().skip(1).flatten().next().map_or("", |name| name.as_str());
            let number = match name.parse::<usize>() {
                Ok(number @ 1..) => number,
                _ if name.is_empty() => last.saturating_add(1),
                _ => *names.entry(name.to_owned()).or_insert(last.max(last_known).saturating_add(1)),
            };
            // Some drivers write a list's brackets themselves, and `$` would go on a word.
            text += &match text.ends_with(char::is_alphanumeric) {
                _ if before.eq_ignore_ascii_case("in") => format!("(${number})"),
                true => format!(" ${number}"),
                false => format!("${number}"),
            };
            (last, is_changed, before, wants_value) = (last.max(number), true, "", Some(false));
            at += found[0].len();
            continue;
        }
        // The lexer takes `=?` for one operator.
        length = if is_symbol { 1 } else { length };
        let token = &rest[..length];
        // Python doubles every other percent sign, in strings too, and JDBC every other question mark.
        let is_doubled = is_sigil && "%?".contains(sigil) && rest[1..].starts_with(sigil);
        text += &if sigil == '%' { token.replace("%%", "%") } else { token.to_owned() };
        (at, is_changed) = (at + length + usize::from(is_doubled), is_changed || is_doubled);
        wants_value = match kind {
            None => continue,
            Some(TokenKind::Symbol) => Some(!matches!(token, ")" | "]" | "}")),
            Some(TokenKind::Word) if before != "." && is_among(MAYBE_BEFORE_VALUE, token) => None,
            Some(kind) => Some(kind == TokenKind::Word && before != "." && is_among(BEFORE_VALUE, token)),
        };
        before = token;
    }
    is_changed.then_some(Numbered { sql: text, names })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(sql: &str) -> Vec<String> {
        numbered(sql, &Names::new()).into_iter().map(|reading| reading.sql).collect()
    }

    #[test]
    fn each_driver_s_placeholders_are_numbered() {
        for (typed, read) in [
            ("a=? and b like '?'||?||'%' limit?", "a=$1 and b like '?'||$2||'%' limit $3"),
            ("j ? ? and j ?? 'k' and j ??| ?::text[]", "j ? $1 and j ? 'k' and j ?| $2::text[]"),
            ("a = ?2 or b = ?1", "a = $2 or b = $1"),
            ("a %% 2 = %s and b like 'x%%' and c %s = 0", "a % 2 = $1 and b like 'x%' and c %s = 0"),
            ("a = %(x)s or b in %(y_1)s or c = %(x)s", "a = $1 or b in ($2) or c = $1"),
            (
                "a = :x::int and b[1:n] = :'y' and c = :x -- :z",
                "a = $1::int and b[1:n] = $2 and c = $1 -- :z",
            ),
            ("a=@p0 and b @> @p1 and @ c = @p0", "a=$1 and b @> $2 and @ c = $1"),
            ("a = $1 and b = $x and c = $q$ $y $q$", "a = $1 and b = $2 and c = $q$ $y $q$"),
        ] {
            assert_eq!(texts(typed), [read]);
        }
    }

    #[test]
    fn an_operator_after_a_value_is_no_placeholder() {
        for sql in
            ["j ? 'k' and t.limit ?| x", "(a) %s", "a[1:n]::text", "json_object('a':b)", "a like '%%:x?'"]
        {
            assert_eq!(texts(sql), [""; 0], "{sql}");
        }
    }

    #[test]
    fn a_doubt_gives_both_readings_and_the_typed_one_first() {
        assert_eq!(texts("a[:n] = :v"), ["a[:n] = $1", "a[$1] = $2"]);
        assert_eq!(texts("a<@b and c = @d"), ["a<@b and c = $1", "a<$1 and c = $2"]);
        assert!(!texts(&"date ? + ".repeat(40)).last().unwrap().contains('?'));
    }

    #[test]
    fn a_rewrite_keeps_the_original_s_numbers() {
        let names = numbered("a = :x and b = :y", &Names::new()).remove(0).names;
        assert_eq!(numbered("b = :y and c = :z and a = :x", &names)[0].sql, "b = $2 and c = $3 and a = $1");
    }
}
