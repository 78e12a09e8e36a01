//! Cutting and filling SQL text while keeping its spelling.

use afs_core::{Error, Result};

use crate::lexer::{Token, span, tokenize};

/// The statements of a script, without their semicolons or the comments between them.
pub fn split(sql: &str) -> Result<Vec<&str>> {
    Ok(statements(&tokenize(sql)?).into_iter().map(|tokens| span(sql, tokens)).collect())
}

pub(crate) fn statements<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    tokens.split(|token| token.is(";")).filter(|tokens| !tokens.is_empty()).collect()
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
}
