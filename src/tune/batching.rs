//! N+1: a lookup that the application sends once for each row of something else, and what one call for all would take.

use std::time::Duration;

use afs_bench::{Arm, Effort, Runs, or_nothing};
use afs_consensus::search::{Model, Testbed};
use afs_core::{Batching, Call, Gain, QueryExecutor, Result, RowSink, Rows, Statement, Tuning};
use afs_sql::Lookup;

use super::tuner::Tuner;
use crate::parameters::{SAMPLE, array};

/// The keys of one batch: a page of a list.
const KEYS: usize = 20;
/// The rows among which they are picked.
const SCANNED_ROWS: usize = 20_000;
/// A lookup stands out with this share of all calls, if it also has this many times the median other statement's.
const STANDS_OUT: (f64, f64) = (0.09, 3.0);
/// The trouble with a slower call is not how often it is sent.
const CHEAP_MS: f64 = 10.0;
const ALLOWANCE: Duration = Duration::from_millis(300);
const LIMIT: Duration = Duration::from_secs(2);

/// Whether a lookup is most of the calls, or by far more of them than is usual. `others` are no lookups, in order.
fn is_frequent(calls: f64, all_calls: f64, others: &[f64]) -> bool {
    let median = others.get(others.len().saturating_sub(1) / 2);
    let stands_out = calls >= STANDS_OUT.0 * all_calls && median.is_some_and(|it| calls >= STANDS_OUT.1 * it);
    calls >= KEYS as f64 && (calls > all_calls / 2.0 || stands_out)
}

impl Tuner<'_> {
    /// Gives each frequent lookup of the result its batched form, where that is right and faster under the advice.
    pub async fn batch_lookups(&mut self, model: &Model, result: &mut Tuning) -> Result<()> {
        let (mut lookups, mut others) = (Vec::new(), Vec::new());
        for (at, measured) in self.statements.iter().enumerate() {
            match Lookup::find(&measured.statement.cases[0].call.statement, &measured.evidence.catalog) {
                Some(lookup) => lookups.push((at, lookup)),
                None => others.push(measured.admitted.entry.calls),
            }
        }
        others.sort_by(f64::total_cmp);
        let all_calls: f64 = result.statements.iter().map(|row| row.calls).sum();
        for (at, lookup) in lookups {
            let (measured, plans) = (&self.statements[at], &model.statements[at]);
            let Some(row) = result.statements.iter_mut().find(|row| row.id == plans.id) else { continue };
            let is_cheap = row.after_ms.is_some_and(|ms| ms < CHEAP_MS);
            if !is_cheap || !is_frequent(row.calls, all_calls, &others) || self.is_stopped() {
                continue;
            }
            self.step(format!("Measuring {} in batches", row.id));
            let session = Self::enter(&mut self.bench, measured, &plans.hidden(&model.chosen)).await?;
            let batching = measure(session, &measured.statement.cases[0].call, lookup, row.calls / all_calls);
            row.batching = or_nothing(batching.await)?.flatten();
        }
        Ok(())
    }
}

async fn measure(
    session: &dyn QueryExecutor,
    like: &Call,
    lookup: Lookup,
    share: f64,
) -> Result<Option<Batching>> {
    let call = |statement: Statement| Call::new(statement, LIMIT).with_settings(like.settings.clone());
    let mut sampler = lookup.keys.with("");
    sampler.sql = format!(
        "SELECT k FROM ({} LIMIT {SCANNED_ROWS}) {SAMPLE} GROUP BY k ORDER BY md5(k::text) LIMIT {KEYS}",
        sampler.sql
    );
    let keys: Vec<_> = rows(session, &call(sampler)).await?.into_iter().flatten().flatten().collect();
    let batch = call(lookup.batched.with(&array(keys.iter().cloned())));
    let singles: Vec<_> = keys.iter().map(|key| call(lookup.single.with(key))).collect();

    let mut expected = Rows::new();
    for (single, key) in singles.iter().zip(&keys) {
        for mut row in rows(session, single).await? {
            row.extend(lookup.adds_key.then(|| Some(key.clone())));
            expected.push(row);
        }
    }
    let mut found = rows(session, &batch).await?;
    expected.sort();
    found.sort();
    if keys.len() < 2 || found.is_empty() || found != expected {
        return Ok(None);
    }

    let one_by_one = Arm::new(session, singles[0].clone()).followed_by(singles[1..].to_vec());
    let (earlier, query) = (one_by_one.sample(Runs::ONCE).await?, batch.statement.sql.clone());
    let mut batching = Batching::default();
    batching.measurement =
        Arm::new(session, batch).compare(Some(&one_by_one), &earlier, &Effort::confirm(ALLOWANCE)).await?;
    (batching.key, batching.query, batching.share_of_calls) = (lookup.key, query, share);
    (batching.keys, batching.rows) = (keys.len(), found.len());
    Ok((batching.measurement.gain == Gain::Faster).then_some(batching))
}

async fn rows(session: &dyn QueryExecutor, call: &Call) -> Result<Rows> {
    let mut kept = Kept::default();
    session.answer(call, &[], &mut kept).await.map(|_| kept.0)
}

#[derive(Default)]
struct Kept(Rows);

impl RowSink for Kept {
    fn row(&mut self, _: usize, values: &[Option<&str>]) -> Result<()> {
        self.0.push(values.iter().map(|value| value.map(str::to_owned)).collect());
        Ok(())
    }
}
