//! From the text that a user pasted to the calls that are measured, and the application that runs them.

use afs_core::{Application, Call, Case, Database, Error, Result, Statement};

use crate::parameters::{self, Form};

/// What the caller passed wins over a `SET` in the text. With no values given, they are left to be drawn.
pub(crate) fn read(
    text: &str,
    given: &Application,
    params: &[Option<String>],
) -> Result<(Statement, Application)> {
    let pasted = afs_sql::read_statement(text)?;
    if !params.is_empty() && pasted.parameters != params.len() {
        let (needed, count) = (pasted.parameters, params.len());
        return Err(Error::input(format!("the statement needs {needed} parameter values, and got {count}"))
            .with_hint("give one value (--param) for each of $1, $2 and so on, or none to have them drawn"));
    }
    let mut statement = pasted.statement;
    statement.params = params.to_vec();
    let mut application = Application::default();
    application.role = given.role.clone().or(pasted.role);
    application.settings = pasted.settings;
    application.settings.extend(given.settings.clone());
    Ok((statement, application))
}

/// The main call of a statement with parameters; none where it has no parameter. Where no values are given, the
/// source's rows are sampled for some, and the statement itself is only planned.
pub(crate) async fn main_case(
    source: &dyn Database,
    application: &Application,
    call: Call,
) -> Result<Option<Case>> {
    if parameters::count(&call.statement.sql) == 0 {
        return Ok(None);
    }
    let (session, given) = (source.connect(application).await?, &call.statement.params);
    if !given.is_empty() && session.describe(&call).await.is_ok() {
        return Ok(Some(Case::new(call, "given")));
    }
    let form = Form::new(&*session, &call).await?;
    if !given.is_empty() {
        return form.given(given).map(Some);
    }
    let reach = session.reach(&form.stand_in()?).await?;
    let catalog = session.catalog(Some(&reach.tables)).await?;
    Ok(form.following(&reach, &catalog).draw(&*session, &catalog, None, false).await?.into_iter().next())
}
