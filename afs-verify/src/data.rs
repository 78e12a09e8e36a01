//! The comparison on the fork's own rows.

use std::time::Duration;

use afs_core::{ErrorKind, Result};

use crate::answer::Flaw;
use crate::judge::{Judge, rows};
use crate::{DataComparison, DataOutcome};

/// How long the original is run again to see whether ties explain a difference.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct OnData {
    pub comparison: DataComparison,
    /// What happened, in words that hold no values.
    pub summary: String,
    pub undetermined: Vec<String>,
}

impl OnData {
    pub fn new(outcome: DataOutcome, summary: impl Into<String>) -> Self {
        let mut comparison = DataComparison::default();
        comparison.outcome = outcome;
        Self { comparison, summary: summary.into(), undetermined: Vec::new() }
    }
}

/// With `same_text`, only the plan differs, so whatever a plan is free to change is forgiven.
pub(crate) async fn compare(judge: &Judge<'_>, same_text: bool) -> Result<OnData> {
    let params = &judge.original.call.statement.params;
    let original = match judge.run(&judge.original, None, params).await {
        Err(error) if error.kind() == ErrorKind::Timeout => {
            let summary =
                "the original ran out of time on the fork's data, so the answers were not compared there";
            return Ok(OnData::new(DataOutcome::OriginalTimedOut, summary));
        }
        answer => answer.map_err(|error| error.context("the original statement fails"))?,
    };
    let ended = |outcome, summary: String| {
        let mut ended = OnData::new(outcome, summary);
        ended.comparison.rows = Some(original.affected);
        ended
    };
    let actual = match judge.run_candidate(None, params).await? {
        Ok(answer) => answer,
        Err(error) if error.kind() == ErrorKind::Timeout => {
            return Ok(ended(
                DataOutcome::RewriteTimedOut,
                "the rewrite ran out of time on the fork's data".into(),
            ));
        }
        Err(error) => {
            // The server's message may quote a value, so only its code goes into the reason.
            let code = error.sqlstate().map(|code| format!(" (SQLSTATE {code})")).unwrap_or_default();
            let mut ended =
                ended(DataOutcome::Different, format!("the rewrite fails on the fork's data{code}"));
            let difference = ended.comparison.difference.insert(judge.difference(0, &original, None));
            difference.error = Some(error.message().to_owned());
            return Ok(ended);
        }
    };

    let mut ruling = judge.rule(&original, &actual, params, PATIENCE).await?;
    ruling.doubtful |= judge.shape.picks_by_position;
    let mut undetermined = ruling.expectation.undetermined();
    if same_text && ruling.mismatch.is_some() {
        ruling.expectation.ignore_floats();
        let left = ruling.expectation.mismatch(&actual)?;
        ruling.mismatch = left.filter(|found| !ruling.doubtful || found.flaw == Flaw::Count);
        undetermined.push(
            if left.is_none() { "the rounding of floats" } else { "the choice among tied rows" }.into(),
        );
    }
    let Some(mismatch) = ruling.mismatch else {
        let (outcome, summary) = if original.affected == 0 && actual.affected == 0 {
            (DataOutcome::Empty, "both answers are empty on the fork's data".to_owned())
        } else {
            (
                DataOutcome::Equal,
                format!("the answers are equal on the fork's data ({})", rows(original.affected)),
            )
        };
        return Ok(OnData { undetermined, ..ended(outcome, summary) });
    };
    let how = judge.explain(mismatch, &original, &actual);
    let mut ended = if ruling.doubtful {
        ended(DataOutcome::Unclear, format!("on the fork's data {how}, which ties might explain"))
    } else {
        ended(DataOutcome::Different, format!("on the fork's data {how}"))
    };
    let difference =
        ended.comparison.difference.insert(judge.difference(mismatch.part, &original, Some(&actual)));
    (difference.original, difference.rewrite) = ruling.expectation.differing_rows(&actual, mismatch)?;
    Ok(ended)
}
