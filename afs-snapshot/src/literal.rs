//! The literals and columns in SQL that the server printed.

use std::collections::BTreeSet;

use afs_sql::{Piece, pieces, printed};

/// Values that say nothing of whose they are, and that may stand in any snapshot.
pub(crate) const COMMONPLACE: [&str; 10] =
    ["", "0", "true", "false", "null", "infinity", "-infinity", "Infinity", "-Infinity", "NaN"];

pub(crate) fn columns_in(sql: &str) -> BTreeSet<String> {
    printed::term(sql).columns.into_iter().map(|column| column.name).collect()
}

/// The strings and numbers in an expression, in order.
pub(crate) fn literals(sql: &str) -> Vec<String> {
    let value = |(piece, text): (Piece, &str)| match piece {
        Piece::Number => Some(text.to_owned()),
        Piece::String => Some(text.strip_prefix('\'')?.strip_suffix('\'')?.replace("''", "'")),
        _ => None,
    };
    pieces(sql).filter_map(value).collect()
}

/// The elements of an array of any dimensions, without its NULLs. `None` for other text.
pub(crate) fn elements(array: &str) -> Option<Vec<String>> {
    let mut characters = array.strip_prefix('{').filter(|rest| rest.ends_with('}'))?.chars();
    let (mut found, mut element, mut is_quoted, mut was_quoted) = (Vec::new(), String::new(), false, false);
    while let Some(character) = characters.next() {
        match character {
            '\\' => element.extend(characters.next()),
            '"' => (is_quoted, was_quoted) = (!is_quoted, true),
            '{' | '}' | ',' if !is_quoted => {
                let done = std::mem::take(&mut element);
                found.extend(
                    (std::mem::take(&mut was_quoted) || !matches!(&*done, "" | "NULL")).then_some(done),
                );
            }
            other => element.push(other),
        }
    }
    Some(found)
}

/// Like [`literals`], with an array's elements in its place.
pub(crate) fn scalars(sql: &str) -> Vec<String> {
    literals(sql).into_iter().flat_map(|literal| elements(&literal).unwrap_or(vec![literal])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_stands_for_its_elements() {
        assert_eq!(
            scalars(r#"a = ANY ('{{x,"y,\"z"},{NULL,""}}'::text[]) OR b = 'it''s' OR c > 2.5"#),
            ["x", "y,\"z", "", "it's", "2.5"]
        );
    }
}
