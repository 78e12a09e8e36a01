//! From the text that a user pasted to the statement, and the application that runs it.

use afs_core::{Application, Error, Result, Statement};

/// What the caller passed wins over a `SET` in the text.
pub(crate) fn read(
    text: &str,
    given: &Application,
    params: &[Option<String>],
) -> Result<(Statement, Application)> {
    let pasted = afs_sql::read_statement(text)?;
    if pasted.parameters != params.len() {
        let (needed, count) = (pasted.parameters, params.len());
        return Err(Error::input(format!("the statement needs {needed} parameter values, and got {count}"))
            .with_hint("give one --param for each of $1, $2 and so on"));
    }
    let mut statement = pasted.statement;
    statement.params = params.to_vec();
    let mut application = Application::default();
    application.role = given.role.clone().or(pasted.role);
    application.settings = pasted.settings;
    application.settings.extend(given.settings.clone());
    Ok((statement, application))
}
