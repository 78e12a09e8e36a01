//! Advice that was found on a snapshot. It is meant for the snapshot's source, where its stand-ins pick no rows and
//! its times predict nothing.

use std::borrow::Cow;
use std::time::Duration;

use afs_bench::or_nothing;
use afs_core::{
    Application, Call, Database, Optimization, ParameterSet, Result, Statement, TunedStatement, Tuning,
};

use super::Advice;
use super::checks::same_database;
use super::neighbours::is_harmless;
use crate::parameters::Form;
use crate::workload::naming;
use crate::{Target, parameters, request};

const LIMIT: Duration = Duration::from_secs(20);

/// Leaves only the values that the user gave.
fn forget_stand_ins(statement: &mut Statement, sets: &mut Vec<ParameterSet>) {
    sets.retain(|set| set.origin == "given");
    if sets.is_empty() {
        statement.params.clear();
        sets.push(ParameterSet::default());
    }
}

fn forget_all(rows: &mut [TunedStatement]) {
    for row in rows {
        forget_stand_ins(&mut row.statement, &mut row.parameter_sets);
        row.after_ms = None;
    }
}

/// The result as the snapshot's source should take it. Any other stays as it is.
pub(super) fn optimization(result: &Optimization) -> Cow<'_, Optimization> {
    let Some(synthetic) = result.fork.as_ref().and_then(|fork| fork.synthetic.as_ref()) else {
        return Cow::Borrowed(result);
    };
    let mut result = result.clone();
    result.database = synthetic.source.clone();
    forget_stand_ins(&mut result.statement, &mut result.parameter_sets);
    if let Some(winner) = &mut result.winner {
        winner.measurement = None;
        forget_all(&mut winner.neighbours);
    }
    Cow::Owned(result)
}

/// The same for a workload.
pub(super) fn tuning(result: &Tuning) -> Cow<'_, Tuning> {
    let Some(synthetic) = result.fork.as_ref().and_then(|fork| fork.synthetic.as_ref()) else {
        return Cow::Borrowed(result);
    };
    let mut result = result.clone();
    result.database = synthetic.source.clone();
    forget_all(&mut result.statements);
    Cow::Owned(result)
}

impl Advice {
    /// Advice from a snapshot, with values from the target's rows for each statement that lacks them. The file's
    /// statements are not trusted to run there unless all that they do is known.
    pub(super) async fn with_real_values(&self, target: &Target, on_any_database: bool) -> Result<Self> {
        let mut advice = self.clone();
        if !self.is_synthetic {
            return Ok(advice);
        }
        target.require_postgres("apply").and(target.refuse_snapshot("apply"))?;
        let source = target.source()?;
        same_database(self, source.connect(&Default::default()).await?.database(), on_any_database)?;
        let mut unchecked = Vec::new();
        for mut one in std::mem::take(&mut advice.statements) {
            match or_nothing(drawn(&*source, &one.application, &one.statement).await)?.flatten() {
                Some(statement) => one.statement = statement,
                None => {
                    one.may_run = false;
                    unchecked.push(one.name());
                }
            }
            advice.statements.push(one);
        }
        advice
            .warnings
            .extend(naming(&unchecked, "Not checked on this database, where they fail or may have effects"));
        for mut neighbour in std::mem::take(&mut advice.neighbours) {
            if let Some(statement) =
                or_nothing(drawn(&*source, &neighbour.application, &neighbour.statement).await)?.flatten()
            {
                neighbour.statement = statement;
                advice.neighbours.push(neighbour);
            }
        }
        Ok(advice)
    }
}

/// `None` for a read that may have effects. A write is only ever planned.
async fn drawn(
    source: &dyn Database,
    application: &Application,
    statement: &Statement,
) -> Result<Option<Statement>> {
    let (session, call) = (source.connect(application).await?, Call::new(statement.clone(), LIMIT));
    let has_values = parameters::count(&statement.sql) <= statement.params.len();
    let reach = session
        .reach(&if has_values { call.clone() } else { Form::new(&*session, &call).await?.stand_in()? })
        .await?;
    drop(session);
    if !is_harmless(&reach) && !statement.kind.is_write() {
        return Ok(None);
    }
    let case = if has_values { None } else { request::main_case(source, application, call).await? };
    Ok(Some(case.map_or(statement.clone(), |case| case.call.statement)))
}
