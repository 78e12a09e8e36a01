//! Weighs the comparison on the fork's data against the search.

use afs_core::Verdict;

use crate::data::OnData;
use crate::search::{Conclusion, Searched};
use crate::{DataOutcome, Finding};

/// There is no search when the text is unchanged.
pub(crate) fn weigh(mut on_data: OnData, searched: Option<Searched>, proof: bool) -> Finding {
    // Among real rows, one of thousands that tie may never have been drawn. Among generated rows, each is.
    let would_have_shown =
        |searched: &Searched| matches!(searched.conclusion, Conclusion::Agrees | Conclusion::Late);
    if on_data.may_be_ties && searched.as_ref().is_some_and(would_have_shown) {
        on_data.doubt();
    }
    let data = &on_data.summary;
    let tried =
        searched.as_ref().map_or((0, 0), |searched| (searched.effort.databases, searched.effort.with_rows));
    let (verdict, reason) =
        match (on_data.comparison.outcome, searched.as_ref().map(|searched| &searched.conclusion)) {
            (DataOutcome::Different | DataOutcome::Unclear, Some(Conclusion::Differs(witness))) => {
                (Verdict::Different, format!("{data}; on generated rows {}", witness.reason))
            }
            (_, Some(Conclusion::Differs(witness))) => {
                (Verdict::Different, format!("on generated rows {}, though {data}", witness.reason))
            }
            (DataOutcome::Different, None) => (Verdict::Different, data.clone()),
            (DataOutcome::Different, _) => {
                (Verdict::Different, format!("{data}; no small witness was found"))
            }
            (DataOutcome::Unclear | DataOutcome::RewriteTimedOut, _) => (Verdict::Inconclusive, data.clone()),
            (_, None) => (Verdict::Proven, format!("the text is unchanged, and {data}")),
            (_, Some(Conclusion::Suspect(why))) => (Verdict::Inconclusive, why.clone()),
            (DataOutcome::Equal | DataOutcome::Empty, _) if proof => {
                (Verdict::Proven, format!("the rule's conditions hold in the catalog, and {data}"))
            }
            (_, Some(Conclusion::TooWeak(why))) => (Verdict::Inconclusive, why.clone()),
            (_, Some(Conclusion::Late)) => (
                Verdict::Inconclusive,
                format!("the search ran out of time, with no difference on {} generated databases", tried.0),
            ),
            (_, Some(Conclusion::Agrees)) => (
                Verdict::Tested,
                format!(
                    "the answers are equal on {} generated databases, {} of which gave rows; {data}",
                    tried.0, tried.1
                ),
            ),
        };

    let zone = searched.as_ref().and_then(|searched| searched.time_zone.as_ref());
    let reason = match zone.filter(|_| matches!(verdict, Verdict::Tested | Verdict::Different)) {
        Some(zone) => format!("in the time zone {zone}, {reason}"),
        None => reason,
    };
    let mut finding = Finding::new(verdict, reason);
    (finding.data, finding.undetermined) = (on_data.comparison, on_data.undetermined);
    if let Some(searched) = searched {
        finding.search = Some(searched.effort);
        finding.undetermined.extend(searched.undetermined);
        finding.undetermined.sort();
        finding.undetermined.dedup();
        if let Conclusion::Differs(witness) = searched.conclusion {
            (finding.witness, finding.witness_params) = (Some(witness.script), witness.params);
            (finding.witness_answers, finding.witness_has_real_values) =
                (Some(witness.answers), witness.has_real_values);
        }
    }
    finding
}
