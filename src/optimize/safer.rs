//! A proposal with an index that takes every row in place of a B-tree that may not.

use afs_bench::safer_forms;
use afs_core::{Change, Draft, Evidence, Index, Kind, Result, Trial};
use afs_sql::index_limits::long_keys;

use super::runner::Runner;
use super::simplify::draft_of;

/// One for each such B-tree and each of its forms, the likeliest first.
pub(super) async fn drafts(
    runner: &mut Runner<'_>,
    trial: &Trial,
    evidence: &Evidence,
) -> Result<Vec<Draft>> {
    let (catalog, mut drafts) = (&evidence.catalog, Vec::new());
    let limit = runner.bench.build_limit;
    let plans: Vec<_> = trial.plan.iter().chain([&evidence.plan]).collect();
    for (at, change) in trial.proposal.changes.iter().enumerate() {
        let Change::Index(index) = change else { continue };
        // Any other index may stay built.
        if catalog.table(&index.table).is_none_or(|table| long_keys(index, table).is_empty()) {
            continue;
        }
        let forms = safer_forms(runner.unchanged().await?, index, catalog, &plans, limit).await?;
        let is_wanted = |form: &Index| {
            let kind = Change::Index(form.clone()).kind();
            trial.proposal.authorship.is_some()
                || evidence.kinds.iter().any(|asked| *asked == Kind::Index || Some(*asked) == kind)
        };
        for form in forms.into_iter().filter(is_wanted) {
            let mut rest = trial.proposal.clone();
            rest.changes.remove(at);
            let mut draft = draft_of(rest);
            draft.setup.push(afs_sql::unnamed_index(&form));
            draft.reason = format!(
                "{} It takes rows of any length, which the B-tree of {} would not.",
                trial.proposal.reason, trial.proposal.id
            );
            drafts.push(draft);
        }
    }
    Ok(drafts)
}
