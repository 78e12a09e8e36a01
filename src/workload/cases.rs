//! The calls on which a workload's statement is judged: given, logged or drawn.

use std::time::Duration;

use afs_bench::{Arm, Runs};
use afs_core::{Application, Call, Case, Error, Operator, Plan, QueryExecutor, Result, WorkloadStatement};

use super::Admitted;
use crate::parameters::{self, Form};

/// A write of more rows changes how other statements read its table, even when it is rolled back.
const BULK_ROWS: f64 = 500.0;

pub(crate) fn is_bulk(plan: &Plan) -> bool {
    let writes = plan.nodes().filter(|node| node.operator() == Operator::ModifyTable);
    writes.filter_map(|node| node.children.last()).any(|input| input.estimated_rows > BULK_ROWS)
}

impl Admitted {
    /// Whose session it runs in. Its settings go with each call, so that statements share their role's session.
    pub fn application(&self) -> Application {
        let mut application = Application::default();
        application.role.clone_from(&self.entry.application.role);
        application
    }

    /// The statement with its values, of which `given` come first. The session is its application's, and only on a
    /// fork `may_run` the statement to find better ones.
    pub async fn with_values(
        &self,
        session: &dyn QueryExecutor,
        given: Option<&Vec<Vec<Option<String>>>>,
        timeout: Duration,
        may_run: bool,
        notes: &mut Vec<String>,
    ) -> Result<WorkloadStatement> {
        let Self { entry, catalog, .. } = self;
        let call =
            |statement| Call::new(statement, timeout).with_settings(entry.application.settings.clone());
        let (mut form, usual_rows) =
            (call(entry.samples[0].clone()), entry.rows.map(|n| n / entry.calls.max(1.0)));
        let origin = if entry.counted { "logged" } else { "given" };
        let known = entry.samples.iter().zip(&entry.shares);
        let mut cases: Vec<_> = known
            .filter(|(sample, _)| parameters::count(&sample.sql) <= sample.params.len())
            .map(|(sample, share)| Case { weight: *share, ..Case::new(call(sample.clone()), origin) })
            .collect();
        if let Some(sets) = given {
            let form = Form::new(session, &form).await?;
            cases = sets.iter().map(|values| form.given(values)).collect::<Result<_>>()?;
        } else {
            if let Some(first) = cases.first().filter(|_| form.statement.kind.is_write())
                && is_spent(session, &first.call, entry.counted).await?
            {
                (form.statement.sql, cases) =
                    (afs_sql::parameters::without_literals(&form.statement.sql)?, Vec::new());
                notes.push(
                    "Its own values have had their effect on the tables, so others were drawn.".to_owned(),
                );
            }
            if cases.is_empty() {
                cases = Form::new(session, &form).await?.draw(session, catalog, usual_rows, may_run).await?;
            }
        }
        let first = cases.first().ok_or_else(|| Error::input("it was given no set of values"))?;
        cases.extend(parameters::generic(session, first));
        Ok(WorkloadStatement { application: self.application(), reach: self.reach.clone(), cases })
    }
}

/// Whether a write cannot do again what it did when it was logged: its key is taken, or its row is gone.
async fn is_spent(session: &dyn QueryExecutor, call: &Call, was_logged: bool) -> Result<bool> {
    if is_bulk(&session.explain(call).await?) {
        return Ok(false);
    }
    match Arm::new(session, call.clone()).sample(Runs::ONCE).await {
        Err(error)
            if error.sqlstate() == Some("23505") || was_logged && error.sqlstate() == Some("23503") =>
        {
            Ok(true)
        }
        samples => Ok(was_logged && samples?.rows == Some(0)),
    }
}
