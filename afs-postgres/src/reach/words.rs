//! The names in a piece of SQL or PL/pgSQL, found by tokens so that no grammar has to accept it.

use std::collections::BTreeSet;

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Words {
    /// Every identifier and keyword, folded as the server folds it.
    pub names: BTreeSet<String>,
    /// Each name, with the name before its dot if it has one.
    pub paths: BTreeSet<(Option<String>, String)>,
    /// Whether it has PL/pgSQL's `EXECUTE`, whose SQL is not known until it runs.
    pub is_dynamic: bool,
    /// Those that a parenthesis follows.
    pub calls: BTreeSet<String>,
    /// The runs of symbols, in which an operator's name may lie.
    pub symbols: BTreeSet<String>,
    /// The names that follow `INTO`, `UPDATE`, `DELETE FROM`, `TRUNCATE` or `REFRESH MATERIALIZED VIEW`.
    pub targets: BTreeSet<String>,
}

impl Words {
    /// `None` where the text cannot be split into tokens.
    pub fn of(text: &str) -> Option<Self> {
        let mut tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize().ok()?;
        tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
        let mut words = Self::default();
        let (mut after_write, mut qualifier) = (false, None);
        for (at, token) in tokens.iter().enumerate() {
            let Token::Word(word) = token else {
                qualifier = qualifier.filter(|_| *token == Token::Period);
                after_write &= matches!(token, Token::Period | Token::Comma);
                continue;
            };
            let quoted = word.quote_style.is_some();
            let name = if quoted { word.value.clone() } else { word.value.to_ascii_lowercase() };
            let next = tokens.get(at + 1);
            match name.as_str() {
                "into" | "update" | "delete" | "truncate" | "refresh" if !quoted => after_write = true,
                "from" | "only" | "table" if !quoted => {}
                "materialized" | "view" | "concurrently" if words.has("refresh") => {}
                // Not `GRANT EXECUTE ON`, nor a trigger's `EXECUTE FUNCTION`.
                "execute" => {
                    let keywords = [Keyword::ON, Keyword::FUNCTION, Keyword::PROCEDURE];
                    words.is_dynamic |=
                        !matches!(next, Some(Token::Word(next)) if keywords.contains(&next.keyword));
                }
                _ if after_write => {
                    words.targets.insert(name.clone());
                    after_write = matches!(next, Some(Token::Period | Token::Comma));
                }
                _ => {}
            }
            if next == Some(&Token::LParen) {
                words.calls.insert(name.clone());
            }
            let next_qualifier = (next == Some(&Token::Period)).then(|| name.clone());
            words.paths.insert((std::mem::replace(&mut qualifier, next_qualifier), name.clone()));
            words.names.insert(name);
        }
        let runs = text.split(|c| !"+-*/<>=~!@#%^&|`?".contains(c));
        words.symbols = runs.filter(|run| !run.is_empty()).map(str::to_owned).collect();
        Some(words)
    }

    pub fn has(&self, word: &str) -> bool {
        self.names.contains(word)
    }

    /// Whether it has this name with this schema before it, or with none.
    pub fn has_path(&self, schema: Option<&str>, name: &str) -> bool {
        self.paths.contains(&(schema.map(str::to_owned), name.to_owned()))
    }

    pub fn is_ddl(&self) -> bool {
        ["create", "alter", "drop", "refresh"].iter().any(|word| self.has(word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_literals_hold_no_names() {
        let words = Words::of("SELECT Lower (\"Name\") -- random()\nFROM t WHERE x = 'nextval(s)'").unwrap();
        assert_eq!(Vec::from_iter(&words.calls), ["lower"]);
        assert!(words.has("Name") && !words.has("random") && !words.has("s"));
    }

    #[test]
    fn a_write_names_its_target() {
        let body = "BEGIN INSERT INTO log.a (x) SELECT x FROM r; UPDATE ONLY b SET y = 1; DELETE FROM c USING s; \
                    TRUNCATE TABLE d, e; END";
        assert_eq!(Vec::from_iter(&Words::of(body).unwrap().targets), ["a", "b", "c", "d", "e", "log"]);
    }
}
