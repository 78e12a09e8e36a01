//! What a run says beyond the decision itself.

use afs_consensus::Decision;
use afs_core::{Evidence, Kind, Trial, TrialStatus};

use super::field::Field;
use super::search::OUT_OF_TIME;

const HOT_SPOTS: usize = 3;

pub(super) const ESTIMATED: &str = "No winner: nothing was measured. The candidates come from the source's plan \
                                    and statistics alone, the likeliest first, and their sizes are estimates.";

pub(super) fn rationale(decision: &Decision, field: &Field, evidence: &Evidence) -> String {
    let trials = &field.trials;
    let ids = |status| {
        let with_status = trials.iter().filter(|trial| trial.status == status);
        with_status.map(|trial| trial.proposal.id.as_str()).collect::<Vec<_>>().join(", ")
    };
    let mut lines = vec![match trials.len() {
        0 => {
            "No winner: nothing in the statement's plan suggested a change of the kinds asked for.".to_owned()
        }
        _ if decision.all_scores.is_empty() => "No winner: nothing that was tried helped.".to_owned(),
        _ => decision.rationale.clone(),
    }];
    if !field.failed.is_empty() {
        let names: Vec<_> = field.failed.iter().map(String::as_str).collect();
        lines.push(format!("Note: {} failed, and the run went on with the rest.", names.join(", ")));
    }
    let untried = ids(TrialStatus::Untried);
    if !untried.is_empty() {
        lines.push(format!("Left untried, because {OUT_OF_TIME}: {untried}."));
    }
    if decision.winner.is_none() {
        let unchanged = ids(TrialStatus::Unchanged);
        if !unchanged.is_empty() {
            lines.push(format!("Tried, and gave no new plan: {unchanged}."));
        }
        lines.extend(trials.iter().find_map(what_the_login_lacks).map(str::to_owned));
        lines.extend(where_the_time_goes(evidence));
        lines.extend(afs_propose::heavy_hint(evidence));
    }
    lines.join("\n")
}

/// Setup runs as the login role, as it will when it is applied, and grants nothing.
fn what_the_login_lacks(trial: &Trial) -> Option<&'static str> {
    let in_setup = trial.detail.as_deref()?.starts_with("its setup failed");
    match trial.sqlstate.as_deref()? {
        "42883" | "42704" | "42P01" if in_setup => Some(
            "Setup runs under the search path of the login. If only that of the application finds this name, add \
             options=-csearch_path=SCHEMA to the connection string, here and when applying.",
        ),
        "42501" if !in_setup && trial.proposal.kinds().contains(&Kind::MaterializedView) => Some(
            "AFS grants nothing on a new view, since row-level security does not apply to one. If the application \
             may read it, first run: ALTER DEFAULT PRIVILEGES IN SCHEMA its_schema GRANT SELECT ON TABLES TO its_role.",
        ),
        _ => None,
    }
}

fn where_the_time_goes(evidence: &Evidence) -> Option<String> {
    let spots = evidence.plan.hot_spots().into_iter().take(HOT_SPOTS).filter(|(_, share)| *share >= 0.05);
    let spots: Vec<_> = spots.map(|(step, share)| format!("{:.0}% {step}", 100.0 * share)).collect();
    (!spots.is_empty()).then(|| format!("Where the time goes: {}.", spots.join("; ")))
}

#[cfg(test)]
mod tests {
    use afs_core::{Change, TableName};

    use super::*;

    fn advice(detail: &str, sqlstate: &str) -> &'static str {
        let mut trial = Trial::default();
        (trial.detail, trial.sqlstate) = (Some(detail.to_owned()), Some(sqlstate.to_owned()));
        let view = Change::MaterializedView { name: TableName::new("shop", "sums"), query: String::new() };
        trial.proposal.changes.push(view);
        what_the_login_lacks(&trial).unwrap_or_default()
    }

    #[test]
    fn a_failure_that_comes_of_the_login_says_what_to_do() {
        assert!(
            advice("its setup failed: function norm(text) does not exist", "42883").contains("search_path")
        );
        assert!(
            advice("permission denied for materialized view sums", "42501").contains("DEFAULT PRIVILEGES")
        );
        assert_eq!(advice("its setup failed: permission denied for schema shop", "42501"), "");
        assert_eq!(advice("function norm(text) does not exist", "42883"), "");
    }
}
