//! Where a setting has to be made for it to be compared.

use afs_core::{Error, ErrorKind, QueryExecutor, Result, quote_literal};

use crate::session::{CATALOG_LIMIT, RESERVED};

/// Who can take a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingScope {
    /// Any session.
    Session,
    /// A server, as it starts.
    Server,
}

/// Asks the session's server, which also judges the value of a session's setting.
pub async fn setting_scope(session: &dyn QueryExecutor, name: &str, value: &str) -> Result<SettingScope> {
    let (quoted, value) = (quote_literal(name), quote_literal(value));
    let query = format!("SELECT context, vartype FROM pg_catalog.pg_settings WHERE lower(name) = {quoted}");
    let found = session.query(&query, CATALOG_LIMIT).await?.concat();
    let refuse = |why: &str| Err(Error::input(format!("{name} cannot be compared: {why}")));
    match Vec::from_iter(found.iter().flatten().map(String::as_str))[..] {
        _ if RESERVED.contains(&name) => refuse("AFS sets it for its own sessions"),
        [] if !name.contains('.') => refuse("the server has no such setting"),
        [] | ["user", _] => {
            let set = format!("SELECT pg_catalog.set_config({quoted}, {value}, true)");
            session.execute(&set, CATALOG_LIMIT).await.map_err(|error| error.with_kind(ErrorKind::Input))?;
            Ok(SettingScope::Session)
        }
        ["internal", _] => refuse("it is fixed when a server is built or made"),
        [_, "string"] => {
            refuse("such a setting names files, programs or libraries, which lie outside the fork")
        }
        _ => Ok(SettingScope::Server),
    }
}
