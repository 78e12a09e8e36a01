//! Ideas from the user, from outside proposers and from models.

use std::sync::Arc;
use std::time::Duration;

use afs_consensus::search::{Model, Search, Stage, Testbed, Variation};
use afs_core::units::duration;
use afs_core::{Change, Draft, Error, Proposer, Result};
use afs_sql::Piece;

use super::options::{Given, TuneOptions};
use super::tuner::Tuner;
use crate::OptimizeOptions;
use crate::workload::{Survey, naming};

/// A statement gets the time of this many runs and this long besides, since an idea from outside is always checked.
const VISIT: (f64, Duration) = (30.0, Duration::from_secs(15));
/// Proposers are asked about a statement that takes this long.
const WORTH_ASKING_MS: f64 = 1.0;

impl Given {
    fn is_only_setup(&self) -> bool {
        self.statement.is_none() && self.draft.query.is_none() && self.draft.settings.is_empty()
    }

    /// A rewrite is for one statement, so it has to say which.
    pub(super) fn check(&self, survey: &Survey) -> Result<()> {
        match self.statement.is_none() && self.draft.query.is_some() && survey.admitted.len() > 1 {
            true => Err(Error::input(format!(
                "{} has a query, and does not say which statement that replaces",
                self.proposer
            ))
            .with_hint(r#"add "statement": "ID", with an id that an earlier run printed"#)),
            false => Ok(()),
        }
    }
}

impl TuneOptions {
    pub(super) fn has_outsiders(&self) -> bool {
        !self.given.is_empty() || self.has_proposers()
    }

    fn has_proposers(&self) -> bool {
        !self.proposers.is_empty() || !self.squad.is_empty()
    }
}

impl Tuner<'_> {
    fn given_for(&self, at: usize) -> impl Iterator<Item = (String, Draft)> {
        let id = &self.statements[at].admitted.entry.id;
        let own = self
            .options
            .given
            .iter()
            .filter(move |it| !it.is_only_setup() && it.statement.as_ref().is_none_or(|own| own == id));
        own.map(|given| (given.proposer.clone(), given.draft.clone()))
    }

    /// Whether a captured statement has a value written into it.
    fn holds_data(&self, at: usize) -> bool {
        let measured = &self.statements[at];
        let literals = afs_sql::parameters::literals(&measured.evidence.statement.sql);
        measured.admitted.entry.counted
            && literals.iter().any(|it| !["0", "1", "true", "false"].contains(&it.as_str()))
    }

    /// Has a statement's visit take outside ideas too, and returns the models' agents for it.
    pub fn bring_outsiders(
        &self,
        at: usize,
        options: &mut OptimizeOptions,
        sql: &mut String,
    ) -> Vec<Arc<dyn Proposer>> {
        (options.drafts, options.proposers) = (self.given_for(at).collect(), self.options.proposers.clone());
        if self.holds_data(at) {
            return Vec::new();
        } else if self.statements[at].admitted.entry.counted {
            // An application's comments may name its user.
            *sql = afs_sql::pieces(sql)
                .map(|(piece, text)| if piece == Piece::Comment { " " } else { text })
                .collect();
        }
        options.squad = self.options.squad.clone();
        self.muster.agents()
    }

    /// Asks about the statements that the search has done least for, while there is time. The user's own ideas for a
    /// statement are tried however late it is.
    pub async fn try_outside_ideas(&mut self, model: &mut Model, until: f64) -> Result<()> {
        self.build_given_indexes(model).await?;
        let mut due = Search::new(model, self).variations(Stage::Middle).await?;
        let is_named = |due: &Variation| {
            self.options.given.iter().any(|it| {
                it.statement
                    .as_ref()
                    .map_or(it.draft.query.is_some(), |id| *id == model.statements[due.statement].id)
            })
        };
        due.retain(|(_, it)| {
            let has_ideas = self.options.has_proposers() || self.given_for(it.statement).next().is_some();
            !model.statements[it.statement].is_bulk
                && (is_named(it) || it.ms[1] > WORTH_ASKING_MS && has_ideas)
        });
        let withheld =
            due.iter().filter(|(_, it)| !self.options.squad.is_empty() && self.holds_data(it.statement));
        let withheld = Vec::from_iter(withheld.map(|(_, it)| &model.statements[it.statement].id));
        self.warnings
            .extend(naming(&withheld, "No model was shown these, since their literals may be users' data"));
        let mut due =
            Vec::from_iter(due.into_iter().map(|(weight, it)| (is_named(&it), weight * it.ms[1], it)));
        due.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
        let (state, mut found) = (self.options.state.as_ref(), Vec::new());
        for batch in due.chunks(self.fork_count()) {
            let mut visits = Vec::new();
            for (is_named, _, due) in batch.iter().copied() {
                if self.is_past(if is_named { f64::MAX } else { until }) {
                    continue;
                }
                if !self.options.squad.is_empty() {
                    let (evidence, mut warnings) = (&mut self.statements[due.statement].evidence, Vec::new());
                    evidence.background = self
                        .options
                        .memory
                        .background(state, &self.survey.database, &evidence.statement, &mut warnings)
                        .await;
                    self.warnings.extend(warnings);
                }
                let wanted = duration(VISIT.0 * due.ms[0]) + VISIT.1;
                let allowance = if is_named { wanted } else { wanted.min(self.left(until)) };
                visits.extend(self.visit(model, &Variation { is_known: false, ..due }, allowance, true));
            }
            found.extend(self.run_visits(model, visits).await?);
        }
        let trials = || self.statements.iter().flat_map(|it| &it.history.outside);
        for given in self.options.given.iter().filter(|given| !given.is_only_setup()) {
            if !trials().any(|trial| trial.proposal.proposer == given.proposer) {
                self.warnings.insert(format!(
                    "{} was not tried: its statement was skipped, failed or writes too many rows, or time ran out.",
                    given.proposer
                ));
            }
        }
        Search::new(model, self).take_up(found, Stage::Middle).await
    }

    /// Indexes that the user gave for no one statement become candidates like any other.
    async fn build_given_indexes(&mut self, model: &mut Model) -> Result<()> {
        for given in self.options.given.iter().filter(|given| given.is_only_setup()) {
            // No one statement's catalog need have the tables of them all.
            let mut extensions = Vec::new();
            for sql in &given.draft.setup {
                let mut draft = Draft::default();
                draft.setup = extensions.iter().chain([sql]).cloned().collect();
                let gated = self
                    .statements
                    .iter()
                    .map(|it| afs_sql::gate(&draft, &it.evidence.statement, &it.evidence.catalog));
                let why = match gated.reduce(|first, next| first.or(next)) {
                    Some(Ok(proposal))
                        if proposal.changes.iter().all(|it| matches!(it, Change::Extension { .. })) =>
                    {
                        extensions = draft.setup;
                        continue;
                    }
                    Some(Ok(proposal)) if !proposal.kinds().iter().all(|kind| kind.is_index()) => {
                        "for a workload, a setup may hold only indexes".to_owned()
                    }
                    Some(Ok(proposal)) => match self.build_all(model, &proposal).await? {
                        Some(built) => {
                            self.given_indexes
                                .extend(built.into_iter().map(|at| (at, given.proposer.clone())));
                            continue;
                        }
                        None => "it could not be built".to_owned(),
                    },
                    Some(Err(error)) => error.message().to_owned(),
                    None => continue,
                };
                self.warnings.insert(format!("A statement of {} was not tried: {why}.", given.proposer));
            }
        }
        self.step("Trying the ideas from outside".to_owned());
        Ok(())
    }
}
