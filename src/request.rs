//! From the text that a user pasted to the calls that are measured, and the application that runs them.

use std::time::Duration;

use afs_bench::or_nothing;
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

/// The calls on which a statement with parameters is judged, the main one first; none where it has no
/// parameter. The source's rows are sampled, and the statement itself is only planned.
pub(crate) async fn cases(
    source: &dyn Database,
    application: &Application,
    statement: &Statement,
    timeout: Duration,
) -> Result<Vec<Case>> {
    if parameters::count(&statement.sql) == 0 {
        return Ok(Vec::new());
    }
    let session = source.connect(application).await?;
    let call = Call::new(statement.clone(), timeout);
    let form = Form::new(&*session, &call).await?;
    let catalog = session.catalog(Some(&session.reach(&form.stand_in()?).await?.tables)).await?;
    let drawn = form.draw(&*session, &catalog, None, false).await;
    let mut cases = if statement.params.is_empty() {
        drawn?
    } else {
        let is_whole = session.describe(&call).await.is_ok();
        let given = if is_whole { Case::new(call, "given") } else { form.given(&statement.params)? };
        let drawn = or_nothing(drawn)?.unwrap_or_default();
        // A guess says nothing against values that the user knows.
        let others = drawn.into_iter().skip(1).filter(|case| case.set.guessed.is_empty());
        std::iter::once(given).chain(others).collect()
    };
    cases.extend(cases.first().and_then(|main| parameters::generic(&*session, main)));
    Ok(cases)
}
