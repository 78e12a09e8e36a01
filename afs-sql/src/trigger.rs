//! Pieces shared by the PostgreSQL changes that triggers keep true.

use afs_core::{Catalog, TableName};

use crate::names::free_name;

/// Whose privileges a trigger function runs with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunAs {
    /// Its owner's: upkeep must work for a role that may write only the table that fired it.
    Owner,
    /// Those of the role that fired it.
    Caller,
}

/// Two or more parts joined by `_`. Past PostgreSQL's limit, a hash keeps different names different.
pub fn derived_name(parts: &[&str]) -> String {
    let Some((first, rest)) = parts.split_first() else { return String::new() };
    free_name(&Catalog::default(), &TableName::new("", *first), &rest.join("_")).name
}

/// A trigger's condition that an update changed any of these quoted columns. It compares stored bytes:
/// `json` has no `=`, and `citext` would hide a change of case.
pub fn columns_changed(columns: &[String]) -> String {
    let row =
        |side: &str| columns.iter().map(|column| format!("{side}.{column}")).collect::<Vec<_>>().join(", ");
    format!("pg_catalog.record_image_ne(ROW({}), ROW({}))", row("OLD"), row("NEW"))
}

/// The statements that make a PL/pgSQL trigger function from its block.
///
/// It keeps the search path of the session that made it, so an extension's `=` means the same in it as it
/// did when the existing rows were filled in.
pub fn trigger_function(name: &TableName, run_as: RunAs, block: &str) -> Vec<String> {
    let rights = if run_as == RunAs::Owner { " SECURITY DEFINER" } else { "" };
    let mut statements = vec![format!(
        "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql{rights} SET search_path FROM CURRENT AS {}",
        dollar_quote(&format!("\n{block}\n"))
    )];
    if run_as == RunAs::Owner {
        // Otherwise anyone could hang it on a table of their own.
        statements.push(format!("REVOKE ALL ON FUNCTION {name}() FROM PUBLIC"));
    }
    statements
}

/// Quotes a body under a tag that no name in it can close.
pub(crate) fn dollar_quote(body: &str) -> String {
    let mut tag = String::from("$afs");
    while body.contains(&tag) {
        tag.push('_');
    }
    format!("{tag}${body}{tag}$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_close_the_body() {
        assert_eq!(dollar_quote(r#""a$afs$b""#), r#"$afs_$"a$afs$b"$afs_$"#);
    }
}
