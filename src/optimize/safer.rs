//! A proposal with an index that takes every row in place of a B-tree that may not.

use afs_core::{Change, Draft, Evidence, Index, Kind, Trial};
use afs_sql::index_limits::safer_forms;

use super::simplify::draft_of;

/// One for each such B-tree and each of its forms, the likeliest first.
pub(super) fn drafts(trial: &Trial, evidence: &Evidence) -> Vec<Draft> {
    let mut drafts = Vec::new();
    for (at, change) in trial.proposal.changes.iter().enumerate() {
        let Change::Index(index) = change else { continue };
        let Some(table) = evidence.catalog.table(&index.table) else { continue };
        let is_wanted = |form: &Index| {
            let kind = Change::Index(form.clone()).kind();
            trial.proposal.authorship.is_some()
                || evidence.kinds.iter().any(|asked| *asked == Kind::Index || Some(*asked) == kind)
        };
        for form in safer_forms(index, table, trial.plan.as_ref()).into_iter().filter(is_wanted) {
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
    drafts
}
