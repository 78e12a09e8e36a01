//! From an idea to a trial: the gate, and what AFS asks of every idea that is not the user's own.

use afs_core::{
    Catalog, Change, Draft, Engine, Error, Evidence, Kind, Proposal, Result, Storage, Trial, TrialStatus,
};
use afs_sql::index_limits::new_failure;

use super::field::Origin;
use super::simplify::{draft_of, remove_change};

pub(crate) struct Offer {
    pub(super) proposer: String,
    pub(super) origin: Origin,
    pub(super) draft: Draft,
}

impl Offer {
    /// What the blackboard remembers.
    pub(crate) fn recalled(draft: Draft) -> Self {
        Self { proposer: "blackboard".to_owned(), origin: Origin::RECALLED, draft }
    }
}

/// Nothing where the database already has all that it proposes.
pub(crate) fn admit(offer: &Offer, evidence: &Evidence) -> Option<Trial> {
    let mut draft = offer.draft.clone();
    if !offer.origin.built_in {
        (draft.proof, draft.estimated_bytes) = (None, None);
    }
    // The rules name their columns themselves.
    let is_foreign = draft.authorship.is_some()
        || offer.origin.precedence == Origin::RECALLED.precedence && draft.proof.is_none();
    if is_foreign && evidence.engine == Engine::DuckDb {
        draft.query = draft.query.map(|query| afs_sql::cased_like(&query, &evidence.columns));
    }
    let mut trial = Trial::new(Proposal::default(), evidence.round);
    let gate = |draft: &Draft| afs_sql::gate(draft, &evidence.statement, &evidence.catalog);
    let mut gated = gate(&draft);
    if !offer.origin.is_users
        && let Some(rest) = gated.as_ref().ok().and_then(|whole| without_existing(whole, &evidence.catalog))
    {
        let mut rest = draft_of(rest);
        if rest.setup.is_empty() && rest.query.is_none() && rest.settings.is_empty() {
            return None;
        }
        rest.reason.clone_from(&draft.reason);
        gated = gate(&rest);
    }
    let objection = match gated {
        Ok(proposal) => {
            trial.proposal = proposal;
            trial.proposal.title = title(&trial.proposal);
            let estimate = draft.estimated_bytes.or(draft.setup.is_empty().then_some(0));
            trial.storage = estimate.map(|bytes| Storage { bytes: bytes.cast_signed(), measured: false });
            check_unasked(&trial.proposal, offer, evidence).err()
        }
        Err(error) => {
            let proposal = &mut trial.proposal;
            (proposal.setup, proposal.query, proposal.settings) = (draft.setup, draft.query, draft.settings);
            (proposal.title, proposal.reason) = (format!("from {}", offer.proposer), draft.reason);
            Some(error)
        }
    };
    if let Some(error) = objection {
        (trial.status, trial.detail) = (TrialStatus::Refused, Some(error.message().to_owned()));
        trial.proposal.kind = None;
    }
    trial.proposal.proposer.clone_from(&offer.proposer);
    trial.proposal.authorship = draft.authorship;
    Some(trial)
}

/// Refuses what only the user may ask for.
fn check_unasked(proposal: &Proposal, offer: &Offer, evidence: &Evidence) -> Result<()> {
    if offer.origin.is_users {
        return Ok(());
    }
    let is_unasked =
        |kind: &Kind| (kind.is_heavy() || *kind == Kind::Definition) && !evidence.kinds.contains(kind);
    if let Some(kind) = proposal.kinds().into_iter().find(is_unasked).filter(|_| !offer.origin.built_in) {
        return Err(Error::refused(format!(
            "{kind} is a {}kind that was not asked for",
            if kind.is_heavy() { "heavy " } else { "" }
        )));
    }
    let varies = |change| afs_propose::holds_varying_value(change, evidence).is_some();
    if proposal.changes.iter().any(varies) {
        // The value is left out: this sentence reaches reports and the blackboard.
        return Err(Error::refused(
            "it holds a value that another call would not have; if none varies, add --only-these-values",
        ));
    }
    match new_failure(&proposal.changes, &evidence.catalog) {
        Some(how) => Err(Error::refused(format!(
            "{how}; {}give it as your own --proposal",
            if proposal.kinds().into_iter().any(Kind::is_heavy) {
                "if it does not, "
            } else {
                "add a CHECK that rules such rows out, or "
            }
        ))),
        None => Ok(()),
    }
}

/// The rest of a proposal, where the database has some of it already.
fn without_existing(whole: &Proposal, catalog: &Catalog) -> Option<Proposal> {
    let exists = |change: &&Change| match change {
        Change::Index(index) => afs_propose::index_exists(index, catalog),
        Change::ExtendedStatistics(new) => catalog
            .table(&new.table)
            .is_some_and(|table| table.extended_statistics.iter().any(|old| old.name == new.name)),
        Change::StatisticsTarget { target, previous, .. } => *previous == Some(*target),
        _ => false,
    };
    let mut rest = whole.clone();
    whole.changes.iter().filter(exists).for_each(|change| remove_change(&mut rest.changes, change));
    (rest.changes != whole.changes).then_some(rest)
}

fn title(proposal: &Proposal) -> String {
    let stands_alone =
        |change: &Change| !change.is_companion() && !matches!(change, Change::Extension { .. });
    let all_minor = !proposal.changes.iter().any(stands_alone);
    let changes = proposal.changes.iter().filter(|change| all_minor || stands_alone(change));
    let rewrite = proposal.query.as_ref().map(|_| match proposal.transforms.first() {
        Some(transform) => format!("rewrite ({})", transform.replace('_', " ")),
        None => "rewrite".to_owned(),
    });
    let settings = proposal.settings.iter().map(|(name, value)| format!("{name} = {value}"));
    rewrite.into_iter().chain(changes.map(afs_sql::describe)).chain(settings).collect::<Vec<_>>().join(" + ")
}
