//! Lessons from like statements, as proposals and an order of trials. They never stand in for a measurement.

use std::collections::BTreeMap;

use afs_core::{Draft, Evidence, Lesson, Proposal};

/// Earlier first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Won,
    Helped,
    Unknown,
    Lost,
}

pub(super) struct Precedents {
    places: BTreeMap<String, Place>,
    winners: Vec<Lesson>,
}

impl Precedents {
    pub(super) fn new(evidence: &Evidence) -> Self {
        let mut precedents = Self { places: BTreeMap::new(), winners: Vec::new() };
        for lesson in &evidence.lessons {
            // The gate turns down what names a table that is gone.
            let Ok(proposal) = afs_sql::gate(&lesson.draft, &evidence.statement, &evidence.catalog) else {
                continue;
            };
            let place = match (lesson.won, lesson.helped) {
                (true, _) => Place::Won,
                (_, true) => Place::Helped,
                _ => Place::Lost,
            };
            let known = precedents.places.entry(signature(&proposal)).or_insert(place);
            *known = place.min(*known);
            let is_wanted = proposal.kinds().iter().all(|kind| evidence.kinds.contains(kind));
            if (lesson.won || lesson.adapted) && is_wanted {
                precedents.winners.push(lesson.clone());
            }
        }
        precedents
    }

    pub(super) fn place(&self, proposal: &Proposal) -> Place {
        self.places.get(&signature(proposal)).copied().unwrap_or(Place::Unknown)
    }

    /// Earlier winners, which may have taken several rounds or a person to find.
    /// A rewrite that the rules have `offered` too takes their text, and so their proof.
    pub(super) fn winners(&self, offered: &[&Draft]) -> Vec<Draft> {
        let again = |winner: &Lesson| {
            let mut draft = winner.draft.clone();
            if let Some(earlier) = draft.query.as_deref().map(afs_sql::fingerprint) {
                let is_like = |today: &&&Draft| {
                    today.query.as_deref().map(afs_sql::fingerprint).as_ref() == Some(&earlier)
                };
                match offered.iter().find(is_like) {
                    Some(today) => (draft.query, draft.proof) = (today.query.clone(), today.proof.clone()),
                    None => winner.adapted.then_some(())?,
                }
            }
            Some(draft)
        };
        self.winners.iter().filter_map(again).collect()
    }
}

/// The same for one idea under other literals.
fn signature(proposal: &Proposal) -> String {
    let changes: Vec<_> =
        proposal.changes.iter().map(|c| afs_sql::fingerprint(&afs_sql::describe(c))).collect();
    format!("{changes:?} {:?} {:?}", proposal.query.as_deref().map(afs_sql::fingerprint), proposal.settings)
}
