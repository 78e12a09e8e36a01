//! Statements and plans that hold no value of the application's: recorded at the source, and planned again on the
//! generated rows.

use std::time::Duration;

use afs_bench::{is_statements_fault, or_nothing};
use afs_core::{Application, Call, Case, Database, QueryExecutor, Result, Statement, StatementKind};
use afs_postgres::workload::Entry;
use afs_snapshot::{Observer, PlanStep, Recorded};
use afs_sql::parameters::{as_read, without_values};

use crate::parameters::{self, Form};
use crate::request::number_placeholders;

const LIMIT: Duration = Duration::from_secs(20);
/// An index's own predicate is left out of a plan that uses it, and a sequential scan shows every condition.
const EVERY_CONDITION: [(&str, &str); 4] =
    [("enable_indexscan", "off"), ("enable_bitmapscan", "off"), ("jit", "off"), ("datestyle", "ISO")];

/// What a statement reads, under the generic plan where it has no values.
async fn reading(session: &dyn QueryExecutor, statement: &Statement) -> Result<Call> {
    let mut call = Call::new(statement.clone(), LIMIT);
    let is_generic = parameters::count(&statement.sql) > statement.params.len();
    if is_generic {
        call.statement.sql = afs_sql::parameters::Template::new(&statement.sql)?.sql;
    }
    if let Some(sql) = statement.kind.is_write().then(|| as_read(&call.statement.sql)).flatten() {
        call.statement.params.truncate(parameters::count(&sql));
        (call.statement.sql, call.statement.kind) = (sql, StatementKind::Select);
    }
    Ok(if is_generic {
        Case::new(Form::new(session, &call).await?.stand_in()?, "").generic().call
    } else {
        call
    })
}

/// A statement as the file holds it, whose conditions are shown to the observer. `None` for a captured one that the
/// server cannot have run, whose very words may be data.
pub(super) async fn record(
    source: &dyn Database,
    mut entry: Entry,
    is_planned: bool,
    observer: &mut Observer<'_>,
) -> Result<Option<Recorded>> {
    // A role that may only read can seldom take on the application's.
    let mut as_login = Application::default();
    as_login.settings.clone_from(&entry.application.settings);
    let session = match or_nothing(source.connect(&entry.application).await)? {
        Some(session) => session,
        None => source.connect(&as_login).await?,
    };
    if entry.counted {
        // A literal that changed from call to call is data, whatever else has it.
        let is_known = |value: &str| observer.knows(value) && entry.constants.iter().any(|it| it == value);
        let first = &entry.samples[0];
        let first = or_nothing(
            number_placeholders(&*session, first, &mut Default::default(), &mut Vec::new()).await,
        )?
        .unwrap_or(first.clone());
        let Some(sql) = without_values(&first.sql, is_known) else { return Ok(None) };
        (entry.samples, entry.shares) = (vec![Statement::new(sql, first.kind)], vec![1.0]);
    }
    let mut outline = None;
    for sample in entry.samples.iter_mut().filter(|_| is_planned) {
        let planned = async {
            *sample =
                number_placeholders(&*session, sample, &mut Default::default(), &mut Vec::new()).await?;
            let mut call = reading(&*session, sample).await?;
            let (plan, reach) = (session.explain(&call).await?, session.reach(&call).await?);
            call.settings.extend(EVERY_CONDITION.map(|(name, value)| (name.to_owned(), value.to_owned())));
            Ok((plan, session.explain(&call).await?, !reach.lookup_functions.is_empty() || !reach.complete))
        };
        let planned: Result<_> = planned.await;
        match planned {
            Ok((plan, with_conditions, has_lookups)) => {
                outline.get_or_insert_with(|| PlanStep::outline(&plan));
                observer.read_plan(&entry.id, &with_conditions, has_lookups);
            }
            Err(error) if !is_statements_fault(&error) => return Err(error),
            Err(error) if entry.counted && error.sqlstate() == Some("42703") && !sample.kind.is_write() => {
                return Ok(None);
            }
            Err(_) => {}
        }
    }
    let Entry {
        id, application, samples, shares, calls, counted, total_ms, rows, recorded, has_twin, ..
    } = entry;
    let samples = samples.into_iter().zip(shares).collect();
    Ok(Some(Recorded {
        id,
        application,
        samples,
        calls,
        is_counted: counted,
        has_twin,
        total_ms,
        rows,
        footprint: recorded,
        plan: outline,
    }))
}

/// Whether a statement gets the scans and joins that it had at the source. `None` where those are not known.
pub(super) async fn is_reproduced(database: &dyn Database, recorded: &Recorded) -> Result<Option<bool>> {
    let (Some(theirs), Some((statement, _))) = (&recorded.plan, recorded.samples.first()) else {
        return Ok(None);
    };
    let planned = async {
        let session = database.connect(&recorded.application).await?;
        session.explain(&reading(&*session, statement).await?).await
    };
    let steps = |steps: &[PlanStep]| Vec::from_iter(steps.iter().map(|it| it.step.clone()));
    Ok(Some(or_nothing(planned.await)?.is_some_and(|plan| steps(&PlanStep::outline(&plan)) == steps(theirs))))
}
