//! The calls on which a workload's statement is judged: given, logged or drawn.

use std::time::Duration;

use afs_bench::{Arm, Runs};
use afs_core::{
    Application, Call, Case, Error, Fidelity, Footprint, QueryExecutor, Result, Statement, WorkloadStatement,
    quote_literal,
};
use afs_sql::parameters::{values_in, without_literals};

use super::Admitted;
use crate::parameters::{self, Form, Record, is_bulk};

/// A slower statement is not run once more just to count its pages.
const COUNTED_BELOW_MS: f64 = 2000.0;

impl Admitted {
    /// Whose session it runs in. Its settings go with each call, so that statements share their role's session.
    pub fn application(&self) -> Application {
        let mut application = Application::default();
        application.role.clone_from(&self.entry.application.role);
        application
    }

    /// The statement with its values, of which `given` come first. The session is its application's. On a fork, the
    /// statement may be run for about `fitting` to find values like the recorded ones.
    pub async fn with_values(
        &self,
        session: &dyn QueryExecutor,
        given: Option<&Vec<Vec<Option<String>>>>,
        timeout: Duration,
        fitting: Option<Duration>,
        notes: &mut Vec<String>,
    ) -> Result<WorkloadStatement> {
        let Self { entry, catalog, reach, .. } = self;
        let call =
            |statement| Call::new(statement, timeout).with_settings(entry.application.settings.clone());
        let form = |statement| async move {
            Form::new(session, &call(statement)).await.map(|it| it.following(reach, catalog))
        };
        let usual_rows = entry.rows.map(|rows| rows / entry.calls.max(1.0));
        let origin = if entry.counted { "logged" } else { "given" };
        let known = entry.samples.iter().zip(&entry.shares);
        let mut cases: Vec<_> = known
            .filter(|(sample, _)| parameters::count(&sample.sql) <= sample.params.len())
            .map(|(sample, share)| Case { weight: *share, ..Case::new(call(sample.clone()), origin) })
            .collect();
        let mut fidelity = None;
        if let Some(sets) = given {
            let form = form(entry.samples[0].clone()).await?;
            cases = sets.iter().map(|values| form.given(values)).collect::<Result<_>>()?;
        } else if let Some(Case { call: first, .. }) = cases.first() {
            if first.statement.kind.is_write() && is_spent(session, first, entry.counted).await? {
                let sql = without_literals(&first.statement.sql)?;
                let mut form = form(first.statement.with_sql(&sql)).await?;
                form.like = values_in(&sql, &with_literals(&first.statement)?).unwrap_or_default();
                cases = form.draw(session, catalog, usual_rows, fitting.is_some()).await?;
                notes.push(
                    "Its own values have had their effect on the tables, so others were drawn.".to_owned(),
                );
            }
        } else {
            let form = form(entry.samples[0].clone()).await?;
            let observed =
                Vec::from_iter(entry.observed.iter().filter_map(|sql| values_in(&entry.samples[0].sql, sql)));
            let fitted = match fitting.filter(|_| entry.recorded != Footprint::default()) {
                Some(allowance) => {
                    form.fit(
                        session,
                        catalog,
                        &Record { mean: entry.recorded, observed: &observed },
                        allowance,
                    )
                    .await?
                }
                None => None,
            };
            (cases, fidelity) = match fitted {
                Some((cases, fidelity)) => (cases, Some(fidelity)),
                None => (form.draw(session, catalog, usual_rows, fitting.is_some()).await?, None),
            };
        }
        if fidelity.is_none() && fitting.is_some() {
            fidelity = self.fidelity_of(session, &cases).await?;
        }
        let first = cases.first().ok_or_else(|| Error::input("it was given no set of values"))?;
        cases.extend(parameters::generic(session, first));
        Ok(WorkloadStatement { application: self.application(), reach: reach.clone(), cases, fidelity })
    }

    /// A read with its real values has only a time to differ in, which a cold cache explains.
    async fn fidelity_of(&self, session: &dyn QueryExecutor, cases: &[Case]) -> Result<Option<Fidelity>> {
        let (recorded, mut calls) = (self.entry.recorded, Vec::new());
        let is_write = self.call.statement.kind.is_write();
        let is_telling = |case: &&Case| recorded.pages.is_some() || is_write || case.set.origin != "logged";
        for case in cases
            .iter()
            .filter(is_telling)
            .filter(|_| recorded.ms.is_some_and(|ms| is_write || ms < COUNTED_BELOW_MS))
        {
            let found =
                parameters::footprint(session, &case.call, &Footprint { ms: None, ..recorded }, false)
                    .await?;
            calls.extend(found.map(|found| (case.weight, found)));
        }
        Ok((!calls.is_empty()).then(|| parameters::fidelity(&calls, recorded)))
    }
}

fn with_literals(statement: &Statement) -> Result<String> {
    let literal = |value: &Option<String>| value.as_deref().map_or("NULL".to_owned(), quote_literal);
    afs_sql::bind(&statement.sql, &Vec::from_iter(statement.params.iter().map(literal)))
}

/// Whether a write cannot do again what it did when it was logged: its key is taken, or its row is gone or changed.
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
        samples if samples.clone()?.rows == Some(0) => Ok(was_logged),
        _ => parameters::is_idle(session, call).await,
    }
}
