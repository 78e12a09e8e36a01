//! What a statement writes, read from its tokens.

use afs_core::TableName;

use crate::cursor::Cursor;
use crate::lexer::{Token, tokenize};

/// One `INSERT`, `UPDATE`, `DELETE` or `MERGE`.
pub(crate) struct Write {
    pub verb: &'static str,
    pub table: TableName,
}

/// The statement's own write and those in its CTEs. None of the verbs is a reserved word, so each is known
/// by what stands around it.
pub(crate) fn writes<'t>(tokens: &'t [Token]) -> impl Iterator<Item = Write> + 't {
    const FORMS: [(&str, &str); 4] =
        [("insert into", "INSERT"), ("delete from", "DELETE"), ("merge into", "MERGE"), ("update", "UPDATE")];
    (0..tokens.len()).filter_map(|at| {
        let mut words = Cursor(&tokens[at..]);
        let (_, verb) = FORMS.into_iter().find(|(form, _)| words.eat(form))?;
        let follows = |back: usize, words: &[&str]| at >= back && tokens[at - back].is_any(words);
        // `key` alone can be the name that ends a recursive CTE's `CYCLE` clause.
        let locks = follows(1, &["key"]) && follows(2, &["no"]);
        if locks || follows(1, &["select", ",", ".", "as", "for", "do", "then", "distinct"]) {
            return None;
        }
        words.eat("only");
        let table = words.group().unwrap_or(words).qualified()?;
        let sets = || words.0.iter().take(10).any(|token| token.is("set"));
        (verb != "UPDATE" || sets()).then_some(Write { verb, table })
    })
}

/// The unquoted columns that a statement's `SET` clauses assign.
pub fn updated_columns(sql: &str) -> Vec<String> {
    let tokens = tokenize(sql).unwrap_or_default();
    let mut rest = Cursor(&tokens);
    let mut columns = Vec::new();
    while let Some(token) = rest.take() {
        if token.is("set") {
            for mut item in rest.until(&["where"]).items() {
                columns.extend(item.group().and_then(Cursor::names).unwrap_or_default());
                columns.extend(item.name().filter(|_| item.eat("=") || item.eat("[") || item.eat(".")));
            }
        }
    }
    columns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assigned_columns_are_found() {
        let sql = r#"UPDATE t SET a = f(b, c), ("D", e) = (1, 2), g[1] = 0 FROM u, v WHERE h = 1"#;
        assert_eq!(updated_columns(sql), ["a", "D", "e", "g"]);
    }
}
