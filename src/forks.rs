//! Listing forks, removing those that a killed run left behind, and checking that a provider can go back in time.

use afs_bench::Bench;
use afs_bench::pitr;
use afs_core::{Error, FORMAT_VERSION, ForkInfo, ForkRequest, PitrValidation, Progress, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Target;

/// Some of the forks that AFS made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ForkList {
    /// See [`FORMAT_VERSION`].
    pub format_version: u32,
    /// `forks list` or `forks clean`.
    pub command: String,
    /// Those that were found, or those that were removed.
    pub forks: Vec<ForkInfo>,
}

/// The forks on the source's server, on the fork server, in private servers, and in the journals.
pub async fn list_forks(target: &Target) -> Result<ForkList> {
    let mut forks = Vec::new();
    for target in target.with_every_provider() {
        forks.extend(target.forks()?.list().await?);
    }
    Ok(ForkList { format_version: FORMAT_VERSION, command: "forks list".into(), forks })
}

/// Removes the forks whose run is gone. A live run's fork stays, and so does whatever AFS cannot prove it made.
pub async fn clean_forks(target: &Target) -> Result<ForkList> {
    // One provider's failure does not keep the others' forks alive.
    let mut outcomes = Vec::new();
    for target in target.with_every_provider() {
        outcomes.push(async { target.forks()?.clean().await }.await);
    }
    let forks = outcomes.into_iter().collect::<Result<Vec<_>>>()?.concat();
    Ok(ForkList { format_version: FORMAT_VERSION, command: "forks clean".into(), forks })
}

/// The warning of a run that could not delete its fork.
pub(crate) fn left_behind(error: &Error) -> String {
    format!("A fork may be left; `afs forks clean` removes it. {}", error.message())
}

/// Checks that the provider, Tiger Cloud by default, forks the source and can fork it as it was a moment ago.
/// It makes two empty tables on the source, and drops them. A failed check is a result, not an error.
pub async fn validate_pitr(target: &Target, progress: &Progress) -> Result<PitrValidation> {
    let (target, progress) = (target.shared(), progress.clone());
    crate::run_thread::run(async move { run_validate_pitr(&target, &progress).await }).await
}

async fn run_validate_pitr(target: &Target, progress: &Progress) -> Result<PitrValidation> {
    target.require_postgres("validate-pitr")?;
    let target = target.or_tiger();
    Ok(pitr::validate(&*target.writable_source()?, &*target.forks()?, progress).await)
}

/// Makes up to `most` forks, and at least one.
pub(crate) async fn open_benches(
    target: &Target,
    request: ForkRequest,
    most: usize,
    warnings: &mut Vec<String>,
) -> Result<Vec<Bench>> {
    let provider = target.forks()?;
    let forks = if provider.separate_machines() { most } else { 1 };
    if forks < most {
        warnings
            .push("One fork was used: forks that share a machine would disturb each other's times.".into());
    }
    let opening: Vec<_> = (0..forks).map(|_| Bench::open(provider.clone(), request.clone())).collect();
    futures_util::future::try_join_all(opening).await
}
