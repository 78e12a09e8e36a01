//! Advice that was found on a snapshot. It is meant for the snapshot's source, where its stand-ins pick no rows and
//! its times predict nothing.

use std::borrow::Cow;
use std::time::Duration;

use afs_bench::or_nothing;
use afs_core::{Call, Optimization, ParameterSet, Result, Statement, TunedStatement, Tuning};

use super::Advice;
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
    /// The same, with values from the target's rows for each statement that lacks them.
    pub(super) async fn with_real_values(&self, target: &Target) -> Result<Self> {
        target.require_postgres("apply").and(target.refuse_snapshot("apply"))?;
        let mut advice = self.clone();
        let own = advice.statements.iter_mut().map(|it| (&mut it.statement, &it.application));
        for (statement, application) in
            own.chain(advice.neighbours.iter_mut().map(|it| (&mut it.statement, &it.application)))
        {
            if parameters::count(&statement.sql) > statement.params.len() {
                let drawn =
                    request::main_case(&*target.source()?, application, Call::new(statement.clone(), LIMIT))
                        .await;
                or_nothing(drawn)?.flatten().into_iter().for_each(|case| *statement = case.call.statement);
            }
        }
        Ok(advice)
    }
}
