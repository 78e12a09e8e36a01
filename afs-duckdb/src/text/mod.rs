//! What a statement's tokens say: which relations, functions and files it names.
//!
//! Tokens and no tree, because DuckDB takes far more syntax than the parser does.

mod gate;

use afs_core::{Error, Result, TableName};
use afs_sql::sqlparser::dialect::PostgreSqlDialect;
use afs_sql::sqlparser::tokenizer::{Token as Raw, Tokenizer};

const WRITES: &[&str] = &["insert", "update", "delete", "merge", "truncate"];
/// How the names of functions that read files start.
const READERS: &[&str] = &[
    "parquet_",
    "read_blob",
    "read_csv",
    "read_duckdb",
    "read_json",
    "read_ndjson",
    "read_parquet",
    "read_single_",
    "read_text",
    "sniff_csv",
];
const FILE_ENDINGS: &[&str] = &[".csv", ".tsv", ".parquet", ".json", ".jsonl", ".ndjson", ".gz", ".zst"];

#[derive(Clone, Debug, PartialEq)]
enum Token {
    /// A keyword or a bare name, in lower case.
    Word(String),
    Quoted(String),
    Text(String),
    Symbol(char),
    Other,
}

/// Some SQL without its comments and spacing.
pub(crate) struct Tokens(Vec<Token>);

impl Tokens {
    /// DuckDB's lexer is PostgreSQL's.
    pub(crate) fn of(sql: &str) -> Result<Self> {
        let raw = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize();
        let raw = raw.map_err(|cause| Error::input(format!("could not read the SQL: {cause}")))?;
        let token = |raw| {
            Some(match raw {
                Raw::Whitespace(_) => return None,
                Raw::Word(word) if word.quote_style.is_none() => Token::Word(word.value.to_ascii_lowercase()),
                Raw::Word(word) => Token::Quoted(word.value),
                Raw::SingleQuotedString(text) | Raw::EscapedStringLiteral(text) => Token::Text(text),
                Raw::LParen => Token::Symbol('('),
                Raw::RParen => Token::Symbol(')'),
                Raw::LBracket => Token::Symbol('['),
                Raw::RBracket => Token::Symbol(']'),
                Raw::Comma => Token::Symbol(','),
                Raw::Period => Token::Symbol('.'),
                Raw::SemiColon => Token::Symbol(';'),
                _ => Token::Other,
            })
        };
        Ok(Self(raw.into_iter().filter_map(token).collect()))
    }

    fn is(&self, at: usize, words: &[&str]) -> bool {
        match self.0.get(at) {
            Some(Token::Word(word)) => words.contains(&word.as_str()),
            Some(Token::Symbol(symbol)) => words.iter().any(|word| word.starts_with(*symbol)),
            _ => false,
        }
    }

    fn follows(&self, at: usize, words: &[&str]) -> bool {
        at > 0 && self.is(at - 1, words)
    }

    /// DuckDB ignores case in quoted names too.
    fn name(&self, at: usize) -> Option<String> {
        match self.0.get(at)? {
            Token::Word(name) | Token::Quoted(name) => Some(name.to_ascii_lowercase()),
            Token::Text(name) if self.follows(at, &["from", "join"]) => Some(name.to_ascii_lowercase()),
            _ => None,
        }
    }

    fn places(&self) -> std::ops::Range<usize> {
        0..self.0.len()
    }

    pub(crate) fn has(&self, words: &[&str]) -> bool {
        self.places().any(|at| self.is(at, words))
    }

    pub(crate) fn may_write(&self) -> bool {
        self.has(WRITES)
    }

    /// Whether it takes `USING SAMPLE` or `TABLESAMPLE`.
    pub(crate) fn samples(&self) -> bool {
        self.has(&["tablesample"])
            || self.places().any(|at| self.is(at, &["sample"]) && self.follows(at, &["using"]))
    }

    /// The names that a bracket follows.
    pub(crate) fn calls(&self) -> impl Iterator<Item = String> {
        self.places().filter(|at| self.is(at + 1, &["("])).filter_map(|at| self.name(at))
    }

    /// The name that starts here, without its database.
    fn qualified(&self, mut at: usize) -> Option<TableName> {
        let mut name = TableName::new("", self.name(at)?);
        while let Some(next) = self.name(at + 2).filter(|_| self.is(at + 1, &["."])) {
            (name, at) = (TableName::new(name.name, next), at + 2);
        }
        Some(name)
    }

    /// Every name that stands where a relation can. Some are columns or CTEs.
    pub(crate) fn relations(&self) -> impl Iterator<Item = TableName> {
        let before =
            ["from", "join", ",", "(", "using", "into", "update", "table", "truncate", "pivot", "unpivot"];
        self.places().filter(move |at| self.follows(*at, &before)).filter_map(|at| self.qualified(at))
    }

    /// The names of the tables that it writes.
    pub(crate) fn written(&self) -> impl Iterator<Item = TableName> {
        let is_target = |at: &usize| {
            self.follows(*at, &["into", "update", "truncate"])
                || self.follows(*at, &["from"]) && self.follows(at - 1, &["delete"])
        };
        self.places().filter(is_target).filter_map(|at| self.qualified(at))
    }

    /// `None` if it reads no file; else the paths and patterns that are written out in it.
    pub(crate) fn files(&self) -> Option<Vec<String>> {
        let mut found = None::<Vec<String>>;
        for (at, token) in self.0.iter().enumerate() {
            let is_file =
                |path: &str| FILE_ENDINGS.iter().any(|ending| path.to_lowercase().ends_with(ending));
            let in_from = self.follows(at, &["from", "join"]) && !self.follows(at - 1, &["distinct"]);
            match token {
                Token::Text(path) if in_from && is_file(path) => {
                    found.get_or_insert_default().push(path.clone())
                }
                Token::Quoted(path) if (in_from || self.follows(at, &[","])) && is_file(path) => {
                    found.get_or_insert_default().push(path.clone());
                }
                Token::Word(name)
                    if self.is(at + 1, &["("]) && READERS.iter().any(|it| name.starts_with(it)) =>
                {
                    let first = self.items(at + 1).into_iter().next().unwrap_or_default();
                    found.get_or_insert_default().extend(first.iter().filter_map(|token| match token {
                        Token::Text(path) | Token::Quoted(path) => Some(path.clone()),
                        _ => None,
                    }));
                }
                _ => {}
            }
        }
        found
    }

    /// What the commas part, within the bracket that opens here.
    fn items(&self, opening: usize) -> Vec<&[Token]> {
        let (mut items, mut start, mut depth) = (Vec::new(), opening + 1, 0);
        for at in opening..self.0.len() {
            depth += i32::from(self.is(at, &["(", "["])) - i32::from(self.is(at, &[")", "]"]));
            if depth == 0 || depth == 1 && self.is(at, &[","]) {
                items.push(&self.0[start..at]);
                start = at + 1;
            }
            if depth == 0 {
                break;
            }
        }
        items
    }

    /// For each column of a `CREATE TABLE`, in order: its collation, and whether it is generated.
    pub(crate) fn column_clauses(&self) -> Vec<(Option<String>, bool)> {
        let clauses = |item: &[Token]| {
            let item = Self(item.to_vec());
            let start = item.places().find(|at| item.follows(*at, &["collate"]));
            let collation = start.map(|start| {
                let parts = (start..).step_by(2).take_while(|at| *at == start || item.follows(*at, &["."]));
                parts.filter_map(|at| item.name(at)).collect::<Vec<_>>().join(".")
            });
            (collation, item.has(&["generated"]))
        };
        let opening = self.places().find(|at| self.is(*at, &["("]));
        opening.map(|at| self.items(at)).unwrap_or_default().into_iter().map(clauses).collect()
    }
}

/// The query of a `CREATE VIEW` as DuckDB prints it.
pub(crate) fn view_query(create: &str) -> &str {
    let mut quoted = false;
    let mut starts = create.char_indices().filter(|(at, character)| {
        quoted ^= *character == '"';
        !quoted && create[*at..].starts_with(" AS ")
    });
    starts.next().map_or(create, |(at, _)| &create[at + " AS ".len()..]).trim_end().trim_end_matches(';')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(sql: &str) -> Tokens {
        Tokens::of(sql).unwrap()
    }

    #[test]
    fn only_a_readers_first_argument_names_files() {
        let sql = r#"SELECT 'a.csv' FROM read_csv(main.list_value('b', 'c*'), (delim = '/')) JOIN "D.parquet" USING (x)"#;
        assert_eq!(tokens(sql).files().unwrap(), ["b", "c*", "D.parquet"]);
        assert_eq!(tokens("SELECT 1, 'a.csv' FROM t WHERE name IS DISTINCT FROM 'b.csv'").files(), None);
    }

    #[test]
    fn a_definition_gives_what_the_catalog_functions_lack() {
        let sql = "CREATE TABLE t(a DECIMAL(5,2), b VARCHAR COLLATE nocase.noaccent, c INTEGER GENERATED ALWAYS AS(1));";
        let expected = [(None, false), (Some("nocase.noaccent".to_owned()), false), (None, true)];
        assert_eq!(tokens(sql).column_clauses(), expected);
        assert_eq!(view_query(r#"CREATE VIEW "a AS b" (x) AS SELECT 1 AS y;"#), "SELECT 1 AS y");
    }
}
