//! What changed between two runs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::error::{Error, Problem, Result};
use crate::head::Head;
use crate::{Blackboard, FORMAT_VERSION, Filter, Status, entry, names};

/// An error names this many of the runs that there are.
const RUNS_NAMED: usize = 8;

/// Two runs, query by query.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RunDiff {
    /// The version of this document's shape.
    pub format_version: u32,
    /// The first run.
    pub before: String,
    /// The second.
    pub after: String,
    /// Every query of either, by its change and then by how large that is.
    pub queries: Vec<QueryDiff>,
    /// The lines that could not be read.
    pub problems: Vec<Problem>,
}

/// A query's best attempt in each of two runs. An attempt with other rows, or a rewrite of AFS's that was not verified, has no
/// speedup.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct QueryDiff {
    /// The query, in its one spelling.
    pub query: String,
    /// Its engine and benchmark, as in `duckdb/sales`, where a run has several.
    pub benchmark: Option<String>,
    /// How the second run's best stands to the first's.
    pub change: QueryChange,
    /// The first run's speedup.
    pub speedup_before: Option<f64>,
    /// The second's.
    pub speedup_after: Option<f64>,
    /// What the query as written took in the first run.
    pub original_ms_before: Option<f64>,
    /// The same in the second.
    pub original_ms_after: Option<f64>,
    /// The status of the first run's attempt.
    pub status_before: Option<String>,
    /// The same of the second's.
    pub status_after: Option<String>,
    /// The transforms of the first run's attempt.
    pub transforms_before: Vec<String>,
    /// The same of the second's.
    pub transforms_after: Vec<String>,
    /// The id of the first run's attempt.
    pub attempt_before: Option<String>,
    /// The same of the second's.
    pub attempt_after: Option<String>,
}

/// How a query's best speedup moved.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum QueryChange {
    /// The first run's is 1.1 times the second's, or more.
    Worse,
    /// The second's is.
    Better,
    /// Only the second run has the query.
    Added,
    /// Only the first has.
    Removed,
    /// Neither is ahead by that much.
    Same,
}

#[derive(Default)]
struct Best {
    speedup: Option<f64>,
    original_ms: Option<f64>,
    status: Option<String>,
    transforms: Vec<String>,
    attempt: Option<String>,
}

impl Best {
    fn of(head: &Head) -> Self {
        let validation = &head.outcome.validation;
        let is_own_rewrite =
            !validation.trial.status.json().is_empty() && !head.opt.optimized_sql.json().is_empty();
        let is_unverified = is_own_rewrite && validation.rows_match.flag().is_none();
        Self {
            speedup: head.speedup().filter(|_| !is_unverified),
            original_ms: head.outcome.timing.original_ms.number(),
            status: Some(head.status().into_owned()).filter(|status| !status.is_empty()),
            transforms: head.transforms().into_iter().map(Into::into).collect(),
            attempt: Some(head.identity().to_string()),
        }
    }
}

impl Blackboard {
    /// Compares each query's best attempt in two runs, among the entries that meet `filter`.
    pub fn diff(&self, before: &str, after: &str, filter: &Filter) -> Result<RunDiff> {
        let (mut runs, mut problems) = (Vec::new(), Vec::new());
        for run in [before, after] {
            let summarize = |_: &mut (), head: &Head| {
                let benchmark = format!(
                    "{}/{}",
                    names::canonical_engine(&head.base.engine.text()),
                    head.base.benchmark.text()
                );
                Some((names::canonical_query(&head.query()).into_owned(), benchmark, Best::of(head)))
            };
            let (found, attempts) = self.gather(&filter.clone().run(run), summarize)?;
            if attempts.is_empty() {
                self.check_run(run)?;
            }
            runs.push(attempts);
            problems = found.problems().to_vec();
        }
        // Runs on two databases are compared too, but one run's databases may each have a query of one name.
        let spans_several = runs.iter().any(|run| run.iter().any(|(_, benchmark, _)| *benchmark != run[0].1));
        let mut queries = BTreeMap::<_, [Option<Best>; 2]>::new();
        for (side, run) in runs.into_iter().enumerate() {
            for (query, benchmark, attempt) in run {
                let best = &mut queries.entry((query, spans_several.then_some(benchmark))).or_default()[side];
                if best.as_ref().is_none_or(|best| best.speedup < attempt.speedup) {
                    *best = Some(attempt);
                }
            }
        }
        let mut ranked = Vec::from_iter(queries.into_iter().map(compare));
        ranked.sort_by(|(a, a_size), (b, b_size)| a.change.cmp(&b.change).then(b_size.total_cmp(a_size)));
        let queries = filter.cut(ranked.into_iter().map(|(query, _)| query)).collect();
        Ok(RunDiff {
            format_version: FORMAT_VERSION,
            before: before.into(),
            after: after.into(),
            queries,
            problems,
        })
    }

    fn check_run(&self, run: &str) -> Result<()> {
        let (_, runs) =
            self.gather(&Filter::new(), |(), head| Some(head.provenance.run_id.text().into_owned()))?;
        if runs.iter().any(|known| known == run) {
            return Ok(());
        }
        let mut runs = entry::distinct(runs.into_iter().rev());
        runs.truncate(RUNS_NAMED);
        let known =
            if runs.is_empty() { String::new() } else { format!("; among its runs are {}", runs.join(", ")) };
        Err(Error::Invalid(format!("the blackboard has no run {run:?}{known}")))
    }
}

/// With the factor between the two speedups.
fn compare(((query, benchmark), sides): ((String, Option<String>), [Option<Best>; 2])) -> (QueryDiff, f64) {
    let present = sides.each_ref().map(Option::is_some);
    let [before, after] = sides.map(Option::unwrap_or_default);
    // A run that found nothing right gained nothing, and is no better than one that found a loss.
    let nothing = before.speedup.or(after.speedup).unwrap_or(1.0).min(1.0);
    let ratio = after.speedup.unwrap_or(nothing) / before.speedup.unwrap_or(nothing);
    let change = match present {
        [false, _] => QueryChange::Added,
        [_, false] => QueryChange::Removed,
        _ if Status::of_speedup(Some(ratio)).is_gain() => QueryChange::Better,
        _ if Status::of_speedup(Some(ratio.recip())).is_gain() => QueryChange::Worse,
        _ => QueryChange::Same,
    };
    let diff = QueryDiff {
        query,
        benchmark,
        change,
        speedup_before: before.speedup,
        speedup_after: after.speedup,
        original_ms_before: before.original_ms,
        original_ms_after: after.original_ms,
        status_before: before.status,
        status_after: after.status,
        transforms_before: before.transforms,
        transforms_after: after.transforms,
        attempt_before: before.attempt,
        attempt_after: after.attempt,
    };
    (diff, ratio.max(ratio.recip()))
}
