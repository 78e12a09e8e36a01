//! Plans that hold no value of the application's: recorded at the source, and made again on the generated rows.

use std::time::Duration;

use afs_bench::or_nothing;
use afs_core::{Call, Case, Database, Plan, QueryExecutor, Reach, Result, Statement};
use afs_snapshot::{Observer, PlanStep, Recorded};

use crate::parameters::{self, Form};

const LIMIT: Duration = Duration::from_secs(20);
/// An index's own predicate is left out of a plan that uses it, and a sequential scan shows every condition.
const EVERY_CONDITION: [(&str, &str); 4] =
    [("enable_indexscan", "off"), ("enable_bitmapscan", "off"), ("jit", "off"), ("datestyle", "ISO")];

/// The generic plan where the statement has no values. `None` where it cannot be planned.
async fn plan(
    session: &dyn QueryExecutor,
    statement: &Statement,
    settings: &[(&str, &str)],
) -> Result<Option<Plan>> {
    let plan = async {
        let mut call = Call::new(statement.clone(), LIMIT);
        if parameters::count(&statement.sql) > statement.params.len() {
            call = Case::new(Form::new(session, &call).await?.stand_in()?, "").generic().call;
        }
        call.settings.extend(settings.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
        session.explain(&call).await
    };
    or_nothing(plan.await)
}

/// Notes a statement's plan, and shows its conditions to the observer.
pub(super) async fn record(
    source: &dyn Database,
    recorded: &mut Recorded,
    reach: &Reach,
    observer: &mut Observer<'_>,
) -> Result<()> {
    let Some(session) = or_nothing(source.connect(&recorded.application).await)? else { return Ok(()) };
    for (at, (statement, _)) in recorded.samples.iter().enumerate() {
        if at == 0 {
            recorded.plan =
                plan(&*session, statement, &[]).await?.as_ref().map(PlanStep::outline).unwrap_or_default();
        }
        if let Some(plan) = plan(&*session, statement, &EVERY_CONDITION).await? {
            observer.read_plan(&recorded.id, &plan, !reach.lookup_functions.is_empty() || !reach.complete);
        }
    }
    Ok(())
}

/// Whether a statement gets the scans and joins that it had at the source.
pub(super) async fn is_reproduced(database: &dyn Database, recorded: &Recorded) -> Result<bool> {
    let session = or_nothing(database.connect(&recorded.application).await)?;
    let (Some(session), Some((statement, _))) = (session, recorded.samples.first()) else { return Ok(false) };
    let steps = |steps: &[PlanStep]| Vec::from_iter(steps.iter().map(|it| it.step.clone()));
    Ok(plan(&*session, statement, &[])
        .await?
        .is_some_and(|plan| steps(&PlanStep::outline(&plan)) == steps(&recorded.plan)))
}
