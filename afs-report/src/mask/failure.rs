//! Failures, which are shown as far as [`Discretion`](afs_core::Discretion) allows.

use afs_core::{Optimization, Trial, TrialStatus};

use super::Mask;

impl Mask {
    /// Why something failed, in a server's words or in AFS's.
    pub fn failure(&self, message: &str) -> String {
        self.told(message, self.discretion.failure(message, None))
    }

    /// The same where they are a server's.
    pub fn server_message(&self, message: &str) -> String {
        self.told(message, self.discretion.server_message(message, None))
    }

    fn told(&self, whole: &str, discreet: String) -> String {
        if self.hides_nothing { whole.to_owned() } else { self.without_secrets(discreet) }
    }

    /// Why a proposal got no further.
    pub fn detail(&self, trial: &Trial) -> Option<String> {
        let detail = trial.detail.as_deref()?;
        Some(match trial.status {
            TrialStatus::Failed => {
                self.told(detail, self.discretion.failure(detail, trial.sqlstate.as_deref()))
            }
            _ => self.prose(detail),
        })
    }

    /// A decision's rationale, which may quote the failures.
    pub fn rationale(&self, result: &Optimization) -> String {
        let failed = result.proposals.iter().filter(|trial| trial.status == TrialStatus::Failed);
        let mut failures: Vec<_> = failed
            .filter_map(|trial| {
                Some((trial.detail.as_deref().filter(|it| !it.is_empty())?, self.detail(trial)?))
            })
            .collect();
        // One message may be the start of another.
        failures.sort_by_key(|(said, _)| std::cmp::Reverse(said.len()));
        self.around(&result.rationale, &failures)
    }

    /// `failures` holds each message with what is shown of it.
    fn around(&self, text: &str, failures: &[(&str, String)]) -> String {
        match failures.iter().find(|(said, _)| text.contains(said)) {
            Some((said, shown)) => {
                text.split(said).map(|part| self.around(part, failures)).collect::<Vec<_>>().join(shown)
            }
            None => text.split('\n').map(|line| self.prose(line)).collect::<Vec<_>>().join("\n"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::drawn;

    #[test]
    fn a_failure_keeps_the_results_names_and_loses_a_drawn_value_that_is_a_plain_word() {
        let mask = drawn(false, "SELECT r.metre FROM ride r WHERE r.state = $1", &["closed"]);
        let complaint = r#"column "r.metre" does not exist (line 1, column 8)"#;
        assert_eq!(mask.failure(complaint), complaint);
        assert_eq!(mask.failure("the ride is closed"), "the ride is ‹hidden›");
        assert_eq!(mask.prose("q1 now fails: no ride for Ann\nRoy"), "q1 now fails: ‹hidden›");
    }
}
