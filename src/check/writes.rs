//! What is particular to checking a write: its made-up values, its WAL and its count of rows.

use afs_bench::{Arm, Runs, or_nothing};
use afs_core::{Call, Case, Catalog, Error, QueryExecutor, Result, State, WorkloadStatement, WritePrice};
use afs_postgres::workload::{WriteTrace, make_room_on_pages, trace_write};
use afs_verify::Agreement;

use super::checker::under;
use super::weighing::more_wal;

/// A page's first change logs all of it, and a full page ends HOT, so a steep price has to show in this many rounds.
const ROUNDS: usize = 4;

/// Takes out the calls whose drawn values break a constraint only because they were drawn, and returns the error of one.
///
/// A row's copy is not unique. And where every row of today passed a new rule, values that break it are of different
/// rows. `is_narrowed` says that the rows did not: they were changed first, or the rule was not validated.
pub(super) async fn split_made_up(
    after: &dyn QueryExecutor,
    cases: &mut Vec<Case>,
    changed: &State,
    is_narrowed: bool,
) -> Result<Option<Error>> {
    let (mut found, is_made_up) = (None, |error: &Error| match error.sqlstate() {
        Some("23505" | "23P01") => true,
        Some("23503" | "23514") => !is_narrowed,
        _ => false,
    });
    for case in std::mem::take(cases) {
        let is_drawn = !["given", "logged", "generic"].contains(&case.set.origin.as_str());
        if is_drawn && case.call.statement.kind.is_write() {
            let ran = Arm::new(after, under(&case.call, changed)).sample(Runs::ONCE).await;
            if let Some(error) = ran.err().filter(is_made_up) {
                found = Some(error);
                continue;
            }
        }
        cases.push(case);
    }
    Ok(found)
}

/// The least WAL and the most HOT updates of its usual calls, on each side.
pub(super) async fn price(
    sides: [(&dyn QueryExecutor, &State); 2],
    statement: &WorkloadStatement,
    catalog: &Catalog,
    is_bulk: bool,
) -> Result<Option<WritePrice>> {
    let (mut best, mut price) = ([None::<WriteTrace>; 2], None);
    let usual = statement.cases.iter().filter(|case| case.weight > 0.0);
    for case in usual.cycle().take(if is_bulk { 2 } else { ROUNDS }) {
        for ((session, state), best) in sides.into_iter().zip(&mut best) {
            let call = under(&case.call, state);
            if !is_bulk {
                or_nothing(
                    make_room_on_pages(session, &call, statement.application.role.as_ref(), catalog).await,
                )?;
            }
            let trace = or_nothing(trace_write(session, &call, is_bulk).await)?;
            *best = best.iter().copied().chain(trace).reduce(WriteTrace::cheaper);
        }
        price = best[0].zip(best[1]).map(|(old, new)| old.against(new, None));
        let is_telling = |it: WritePrice| more_wal(it).is_some() || it.wal_bytes_before > it.wal_bytes_after;
        if !price.is_some_and(is_telling) {
            break;
        }
    }
    Ok(price)
}

/// The keys and times that a write returns differ from run to run, so only its count is compared.
pub(super) async fn compare_counts([before, after]: [(&dyn QueryExecutor, &Call); 2]) -> Result<Agreement> {
    let old = Arm::new(before.0, before.1.clone()).sample(Runs::ONCE).await?.rows;
    Ok(match old.zip(Arm::new(after.0, after.1.clone()).sample(Runs::ONCE).await?.rows) {
        Some((old, new)) if old != new => {
            Agreement::Different(format!("it changes {new} rows in place of {old}"))
        }
        _ => Agreement::Same,
    })
}
