//! Attempts whose original holds several queries.

use afs_core::{Draft, Error, Result, Trial, TrialStatus, Verdict};
use afs_verify::DataOutcome;

use super::replayer::{Query, Replayer};

/// The queries of a text that holds several, and nothing else.
pub(super) fn queries(text: &str) -> Option<Vec<&str>> {
    let reads = |sql: &&str| afs_sql::read_statement(sql).is_ok_and(|it| !it.statement.kind.is_write());
    afs_sql::split(text).ok().filter(|all| all.len() > 1 && all.iter().all(reads))
}

impl Replayer<'_> {
    /// Holds each query against the one in its place. The attempt is as good as the worst of those that it changes.
    pub(super) async fn try_each(
        &mut self,
        originals: &[&str],
        draft: &Draft,
    ) -> Result<(Trial, DataOutcome)> {
        let rewrites = match draft.query.as_ref().filter(|text| !text.trim().is_empty()) {
            Some(text) => afs_sql::split(text)?,
            None => originals.to_vec(),
        };
        let (wanted, given) = (originals.len(), rewrites.len());
        if given > wanted {
            return Err(Error::input(format!(
                "the rewrite holds {given} statements, and the original {wanted}"
            )));
        }
        if given < wanted {
            let mut trial = Trial::default();
            (trial.proposal.query, trial.proposal.transforms) =
                (draft.query.clone(), draft.transforms.clone());
            trial.verdict = Some(Verdict::Different);
            trial.verdict_reason = Some(format!(
                "the original gives {wanted} answers and the rewrite {given}, so it cannot take its place"
            ));
            return Ok((trial, DataOutcome::NotRun));
        }
        let mut tried = Vec::new();
        for (at, (original, rewrite)) in originals.iter().zip(rewrites).enumerate() {
            let mut part = draft.clone();
            part.query = (rewrite != *original).then(|| rewrite.to_owned());
            if part.query.is_none() && part.setup.is_empty() && part.settings.is_empty() {
                continue;
            }
            let place = format!("statement {} of {wanted}", at + 1);
            let (mut trial, data) =
                self.try_one(original, &part).await.map_err(|error| error.context(&place))?;
            let reason = trial.verdict_reason.as_mut().or(trial.detail.as_mut());
            reason.into_iter().for_each(|reason| reason.insert_str(0, &format!("{place}: ")));
            tried.push((trial, data));
        }
        worst(tried).ok_or_else(|| Error::refused("the attempt changes none of the statements"))
    }

    async fn try_one(&mut self, original: &str, draft: &Draft) -> Result<(Trial, DataOutcome)> {
        let query = Query::read(original, self.target, self.options).await?;
        self.turn_to(&query).await?;
        self.try_again(&query, draft).await
    }
}

/// A wrong answer, else a failure, else the least speedup. It is verified only if all of them are.
fn worst(tried: Vec<(Trial, DataOutcome)>) -> Option<(Trial, DataOutcome)> {
    let rank = |trial: &Trial| match (trial.verdict, trial.status) {
        (Some(Verdict::Different), _) => -2.0,
        (_, TrialStatus::Failed | TrialStatus::Refused) => -1.0,
        _ => trial.measurement.as_ref().map_or(1.0, |measured| measured.speedup),
    };
    let doubtful = tried.iter().find(|(trial, _)| !trial.verdict.is_some_and(Verdict::keeps_answer));
    let doubt = doubtful.map(|(trial, _)| trial.verdict_reason.clone().or(trial.detail.clone()));
    let (mut trial, data) = tried.into_iter().min_by(|a, b| f64::total_cmp(&rank(&a.0), &rank(&b.0)))?;
    if let Some(reason) = doubt.filter(|_| trial.verdict.is_some_and(Verdict::keeps_answer)) {
        (trial.verdict, trial.verdict_reason) = (Some(Verdict::Inconclusive), reason);
    }
    Some((trial, data))
}
