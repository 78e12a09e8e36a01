//! Cutting and filling SQL text while keeping its spelling.

use std::collections::HashMap;

use afs_core::{Error, Result};

use crate::lexer::{Token, span, tokenize};

/// The statements of a script, without their semicolons or the comments between them.
pub fn split(sql: &str) -> Result<Vec<&str>> {
    Ok(statements(&tokenize(sql)?).into_iter().map(|tokens| span(sql, tokens)).collect())
}

pub(crate) fn statements<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    tokens.split(|token| token.is(";")).filter(|tokens| !tokens.is_empty()).collect()
}

/// A query for DuckDB with its words in the letter case that they have in these result columns' names. DuckDB reads
/// any case alike, but names a column as it was written, and a caller looks it up by that.
pub fn cased_like(sql: &str, columns: &[String]) -> String {
    let words = columns
        .iter()
        .flat_map(|name| name.split(|c: char| !c.is_alphanumeric() && c != '_').chain([name.as_str()]));
    let mut spellings: HashMap<String, Option<&str>> = HashMap::new();
    for word in words {
        spellings
            .entry(word.to_ascii_lowercase())
            .and_modify(|known| *known = known.filter(|it| *it == word))
            .or_insert(Some(word));
    }
    let mut cased = sql.to_owned();
    for token in tokenize(sql).unwrap_or_default().iter().filter(|token| token.name().is_some()) {
        let quote = usize::from(token.text.starts_with('"'));
        let (word, start) = (&token.text[quote..token.text.len() - quote], token.start + quote);
        if let Some(Some(spelling)) =
            spellings.get(&word.to_ascii_lowercase()).filter(|_| !word.contains('"'))
        {
            cased.replace_range(start..start + word.len(), spelling);
        }
    }
    cased
}

/// Replaces `$1`, `$2` and so on by SQL fragments, which the caller has quoted.
pub fn bind(sql: &str, values: &[String]) -> Result<String> {
    let mut bound = String::with_capacity(sql.len());
    let mut copied = 0;
    for token in tokenize(sql)? {
        let Some(number) = token.parameter() else { continue };
        let value = number.checked_sub(1).and_then(|at| values.get(at)).ok_or_else(|| {
            Error::input(format!("{} has no value", token.text))
                .with_hint("give one --param for each parameter")
        })?;
        bound.push_str(&sql[copied..token.start]);
        // Two minus signs in a row would start a comment.
        if value.starts_with('-') {
            bound.push(' ');
        }
        bound.push_str(value);
        copied = token.end();
    }
    Ok(bound + &sql[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_semicolons_split() {
        let script = "-- a;\nselect ';', $$;$$ /* ; */ from \";\";;\nanalyze -- done";
        assert_eq!(split(script).unwrap(), ["select ';', $$;$$ /* ; */ from \";\"", "analyze"]);
    }

    #[test]
    fn only_real_parameters_are_bound() {
        let values = ["'$2'".to_owned(), "-3".to_owned()];
        assert_eq!(
            bind("select $1, '$1', a$1, 1-$2 -- $3", &values).unwrap(),
            "select '$2', '$1', a$1, 1- -3 -- $3"
        );
        assert_eq!(bind("select $3", &values).unwrap_err().message(), "$3 has no value");
    }

    #[test]
    fn words_take_the_case_of_the_result() {
        let columns = ["max(km)", "Total Fare", "Plate"].map(String::from);
        assert_eq!(
            cased_like(r#"SELECT MAX(KM), SUM(x) AS "total fare", v.plate, 'PLATE' FROM v"#, &columns),
            r#"SELECT max(km), SUM(x) AS "Total Fare", v.Plate, 'PLATE' FROM v"#
        );
    }
}
