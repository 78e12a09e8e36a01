//! From the text that a user pasted to the calls that are measured, and the application that runs them.

use std::time::Duration;

use afs_core::{Application, Call, Case, Database, Error, QueryExecutor, Result, Statement};
use afs_sql::{Names, Pasted};

use crate::Target;
use crate::parameters::{self, Form};

/// For a question about a statement that is not run.
const ASKING_LIMIT: Duration = Duration::from_secs(20);

/// What the caller passed wins over a `SET` or values in the text. With no values at all, they are left to be drawn.
pub(crate) async fn read(
    text: &str,
    target: &Target,
    given: &Application,
    params: &[Option<String>],
    warnings: &mut Vec<String>,
) -> Result<(Statement, Application)> {
    let pasted = paste(text)?;
    let mut application = Application::default();
    application.role = given.role.clone().or(pasted.role.clone());
    application.settings = pasted.settings.clone();
    application.settings.extend(given.settings.clone());
    let mut statement = pasted.statement.clone();
    if is_open(&pasted) {
        let session = target.source()?.connect(&application).await?;
        statement = settle(&*session, &pasted, &mut Names::new(), warnings).await?;
    }
    Ok((with_params(statement, params)?, application))
}

/// The one statement in some SQL, or in lines of the server's log.
pub(crate) fn paste(text: &str) -> Result<Pasted> {
    let read = afs_sql::read_statement(text);
    #[cfg(feature = "postgres")]
    let read = read.or_else(|error| afs_postgres::workload::read_pasted_log(text).unwrap_or(Err(error)));
    read
}

/// Whether text that [`paste`] takes is from the server's log or an application's.
pub(crate) fn is_from_log(text: &str) -> bool {
    afs_sql::is_logged(text) || afs_sql::read_statement(text).is_err()
}

pub(crate) fn with_params(mut statement: Statement, params: &[Option<String>]) -> Result<Statement> {
    let (needed, count) = (parameters::count(&statement.sql), params.len());
    match count {
        0 => {}
        _ if count == needed => statement.params = params.to_vec(),
        _ => {
            return Err(Error::input(format!(
                "the statement needs {needed} parameter values, and got {count}"
            ))
            .with_hint("give one value (--param) for each of $1, $2 and so on, or none at all"));
        }
    }
    Ok(statement)
}

/// Whether [`settle`] has anything to ask.
pub(crate) fn is_open(pasted: &Pasted) -> bool {
    pasted.with_types.is_some()
        || !pasted.statement.params.is_empty()
        || !afs_sql::numbered(&pasted.statement.sql, &Names::new()).is_empty()
}

/// The pasted statement as the server takes it.
pub(crate) async fn settle(
    session: &dyn QueryExecutor,
    pasted: &Pasted,
    names: &mut Names,
    warnings: &mut Vec<String>,
) -> Result<Statement> {
    let mut statement = number_placeholders(session, &pasted.statement, names, warnings).await?;
    let call = |statement| Call::new(statement, ASKING_LIMIT);
    // A declared type can cost a statement its index. Mostly it is the one that the server would take anyway.
    if let Some(sql) = &pasted.with_types {
        let declared = session.describe(&call(statement.with_sql(sql))).await?.parameters;
        if !session.describe(&call(statement.clone())).await.is_ok_and(|plain| plain.parameters == declared) {
            statement.sql.clone_from(sql);
        }
    }
    // An application logs its own spelling of a value, such as an enum's name in Rust.
    if !statement.params.is_empty()
        && let Err(error) = session.explain(&call(statement.clone())).await
        && error.sqlstate().is_some_and(|code| code.starts_with("22"))
    {
        warnings.push(
            "The server refused a value that was pasted with the statement, so none was used.".to_owned(),
        );
        statement.params.clear();
    }
    Ok(statement)
}

/// The statement as typed where the server accepts that, and else with a driver's placeholders as `$1`, `$2` and
/// so on. Where it accepts no reading, one is given all the same, so that its complaint is about something else.
pub(crate) async fn number_placeholders(
    session: &dyn QueryExecutor,
    typed: &Statement,
    names: &mut Names,
    warnings: &mut Vec<String>,
) -> Result<Statement> {
    let mut readings = afs_sql::numbered(&typed.sql, names);
    if readings.is_empty() {
        return Ok(typed.clone());
    }
    let is_valid = accepts(session, typed.clone()).await?;
    let mut accepted = None;
    for (at, reading) in readings.iter().enumerate() {
        if accepts(session, typed.with_sql(&reading.sql)).await? {
            accepted = Some(at);
            break;
        }
    }
    let reading = readings.swap_remove(accepted.unwrap_or(0));
    if !is_valid {
        *names = reading.names;
        return Ok(typed.with_sql(reading.sql));
    }
    // `id = @id` is valid, and seldom meant so.
    let mut operators = reading.names.keys().filter(|name| typed.sql.contains(&format!("@{name}")));
    warnings.extend(accepted.and(operators.next()).map(|name| {
        format!("@{name} was taken as an operator and a column, which the server accepts. For a parameter, write $1.")
    }));
    Ok(typed.clone())
}

async fn accepts(session: &dyn QueryExecutor, statement: Statement) -> Result<bool> {
    let call = Call::new(statement, ASKING_LIMIT);
    match session.describe(&call).await {
        // DuckDB has placeholders of its own, for which AFS could give no values.
        Ok(described) => Ok(described.parameters.len() <= parameters::count(&call.statement.sql)),
        // Any other failure says nothing about the text.
        Err(error)
            if error.sqlstate().is_some_and(|code| !matches!(code.get(..2), Some("42" | "22" | "0A"))) =>
        {
            Err(error)
        }
        Err(error) if !afs_bench::is_statements_fault(&error) => Err(error),
        Err(_) => Ok(Form::new(session, &call).await.is_ok()),
    }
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
