//! The comparison on the fork's own rows.

use std::time::Duration;

use afs_core::{ErrorKind, Result};

use crate::answer::Flaw;
use crate::judge::{Judge, Params, Patience, Ruling, rows};
use crate::{DataComparison, DataOutcome};

/// How long the original is run again to see whether ties explain a difference.
const PATIENCE: Patience = Patience { time: Duration::from_secs(5), ..Patience::USUAL };
/// How often the rewrite is run with its own ties broken at random, to see whether its first answer was a rare one.
const DRAWS: usize = 4;

/// How the candidate stands to the original.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Candidate<'a> {
    /// Only its plan differs, so whatever a plan is free to change is forgiven.
    SameText,
    /// The same text on another database.
    Elsewhere,
    /// Another text; and that with its inner ties broken at random, if it has any.
    Rewrite(Option<&'a str>),
}

pub(crate) struct OnData {
    pub comparison: DataComparison,
    /// What happened, in words that hold no values.
    pub summary: String,
    pub undetermined: Vec<String>,
    /// Whether the answers differ, and the original has inner ties.
    pub may_be_ties: bool,
}

impl OnData {
    pub fn new(outcome: DataOutcome, summary: impl Into<String>) -> Self {
        let mut comparison = DataComparison::default();
        comparison.outcome = outcome;
        Self { comparison, summary: summary.into(), undetermined: Vec::new(), may_be_ties: false }
    }

    pub fn doubt(&mut self) {
        (self.comparison.outcome, self.may_be_ties) = (DataOutcome::Unclear, false);
        self.summary.push_str(", which ties might explain");
    }
}

/// Among many tied rows, the reruns may never have drawn the one that the rewrite took.
async fn is_rare_draw(
    judge: &Judge<'_>,
    ruling: &Ruling<'_>,
    shuffled: Option<&str>,
    params: &Params,
) -> Result<bool> {
    if !ruling.expectation.undetermined().is_empty() {
        return Ok(true);
    }
    for sql in shuffled.into_iter().cycle().take(DRAWS) {
        let Ok(drawn) = judge.run_candidate(Some(sql), params).await? else { break };
        if ruling.expectation.mismatch(&drawn)?.is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) async fn compare(judge: &Judge<'_>, candidate: Candidate<'_>) -> Result<OnData> {
    let params = &judge.original.call.statement.params;
    judge.seed_ties().await?;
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
    if let Candidate::Rewrite(shuffled) = candidate
        && judge.shape.has_inner_ties
        && ruling.mismatch.is_some()
    {
        ruling.doubtful = ruling.doubtful || is_rare_draw(judge, &ruling, shuffled, params).await?;
    }
    let mut undetermined = ruling.expectation.undetermined();
    if candidate == Candidate::SameText && ruling.mismatch.is_some() {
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
    let mut ended = ended(DataOutcome::Different, format!("on the fork's data {how}"));
    ended.may_be_ties = judge.shape.has_inner_ties;
    if ruling.doubtful {
        ended.doubt();
    }
    let difference =
        ended.comparison.difference.insert(judge.difference(mismatch.part, &original, Some(&actual)));
    (difference.original, difference.rewrite) = ruling.expectation.differing_rows(&actual, mismatch)?;
    Ok(ended)
}
