//! What a search has seen, and what that shows.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use afs_core::{Engine, Operator, PlanNode, Result, Settings};

use super::Conclusion;
use super::bracket::Bracket;
use super::contrast::is_structural;
use super::explore::Explorer;
use super::reading::Origin;
use super::sample::Sample;
use crate::Effort;
use crate::judge::tolerate;

/// This many repeats in a row mean that there is nothing left to try.
pub(super) const REPEATS: usize = 300;

#[derive(Default)]
pub(super) struct Tally {
    pub effort: Effort,
    pub seen: HashSet<u64>,
    pub repeats: usize,
    /// Whether a statement has failed to end, in a recursion or on a great value.
    pub has_endless: bool,
    /// Whether one has run out of time otherwise, which a quicker machine might not have.
    pub was_cut: bool,
    /// The bisection that is under way, and the databases that all have taken.
    pub bracket: Option<Bracket>,
    pub bisected: u64,
    /// Databases that gave rows, to mutate.
    pub corpus: Vec<Sample>,
    /// The answer when there are no rows. An aggregate has one, and it shows nothing.
    pub empty_answer: Option<u128>,
    pub not_empty: u64,
    pub filled: BTreeSet<usize>,
    /// How often each constraint, or else each error, turned rows down.
    pub refusals: BTreeMap<String, u64>,
    pub undetermined: BTreeSet<String>,
    /// A database on which the rewrite may, but need not, answer wrongly; and when it was found.
    pub latent: Option<(Sample, u64)>,
    /// Why the two may differ, though there is no witness.
    pub doubt: Option<String>,
}

impl Tally {
    pub fn attempts(&self) -> u64 {
        self.effort.databases + self.effort.rejected + self.effort.skipped
    }
}

fn reads_rows(node: &PlanNode) -> bool {
    let is_scan = node.table.is_some() && node.operator() != Operator::ModifyTable;
    node.filter.as_deref() != Some("false") && (is_scan || node.children.iter().any(reads_rows))
}

impl Explorer<'_> {
    /// For a search that has come to its end with no witness.
    pub(super) async fn conclude(&self, tally: &Tally) -> Result<Conclusion> {
        if let Some(doubt) = &tally.doubt {
            return Ok(Conclusion::Suspect(doubt.clone()));
        } else if tally.was_cut {
            return Ok(Conclusion::Late);
        }
        let mut void = self.coverage.void.clone();
        if self.weakness(tally, &void).is_some() {
            void.extend(self.refuted_by_the_planner().await?);
        }
        Ok(self.weakness(tally, &void).map_or(Conclusion::Agrees, Conclusion::TooWeak))
    }

    /// The statements that PostgreSQL proves to read no row, from their conditions and the checks together.
    async fn refuted_by_the_planner(&self) -> Result<Vec<Origin>> {
        let (judge, mut refuted) = (&self.stage.judge, Vec::new());
        let proving = Settings::from([("constraint_exclusion".to_owned(), "on".to_owned())]);
        for (side, origin) in [(&judge.original, Origin::Original), (&judge.candidate, Origin::Rewrite)] {
            if judge.session.database().engine == Engine::PostgreSql && side.parameters == 0 {
                let mut call = side.call.clone().with_timeout(judge.limit(side.call.timeout)?);
                call.settings.extend(proving.clone());
                let plan = tolerate(judge.session.explain(&call).await)?;
                refuted.extend(plan.filter(|plan| self.is_plain && !reads_rows(&plan.root)).map(|_| origin));
            }
        }
        Ok(refuted)
    }

    /// Why finding no difference shows too little, if it does.
    fn weakness(&self, tally: &Tally, void: &[Origin]) -> Option<String> {
        let (schema, effort) = (self.stage.schema, &tally.effort);
        let unfilled: Vec<_> = self.reading.tables_read.difference(&tally.filled).copied().collect();
        if let Some(&table) = unfilled.first().filter(|_| effort.rejected > 0) {
            let hopeless = self.reading.constraints.iter().find(|constraint| {
                unfilled.contains(&constraint.table)
                    && self.stage.values.truths[constraint.condition].is_unsatisfied()
            });
            let commonest = tally.refusals.iter().max_by_key(|(_, count)| **count).map(|(cause, _)| cause);
            let table = &schema.tables[hopeless.map_or(table, |constraint| constraint.table)].table.name;
            let cause = hopeless.map(|constraint| &constraint.name).or(commonest)?;
            return Some(format!("no rows could be generated for {table}: {cause}"));
        }
        // A rewrite with no conditions would have shown its rows.
        let has_conditions = self.reading.predicates.iter().any(|it| it.origin == Origin::Rewrite);
        if void.contains(&Origin::Original)
            && (void.contains(&Origin::Rewrite) || !has_conditions)
            && effort.databases > 0
        {
            return None;
        }
        let ran_freely =
            effort.skipped == 0 && 10 * effort.rejected < effort.databases && tally.undetermined.is_empty();
        if ran_freely
            && self.is_plain
            && unfilled.is_empty()
            && self.trees.iter().all(Option::is_some)
            && is_structural(self.reading)
        {
            return None;
        }
        let decisive = self.coverage.never_reached(true);
        if let Some(first) = decisive.first() {
            let more =
                if decisive.len() > 1 { format!(" and {} more", decisive.len() - 1) } else { String::new() };
            return Some(format!(
                "no generated rows got to where the two differ: nothing satisfied {first}{more}"
            ));
        }
        if effort.skipped > 20 * effort.databases {
            return Some("the original failed or ran out of time on nearly all generated rows".to_owned());
        }
        // An answer that never changes counts once every predicate has been tried.
        let settled = self.coverage.never_reached(false).is_empty() && unfilled.is_empty();
        let telling = if settled && effort.with_rows == 0 { tally.not_empty } else { effort.with_rows };
        match telling {
            0 if tally.undetermined.iter().any(|what| what.starts_with("the rows")) => {
                Some("the original does not determine its own rows".to_owned())
            }
            0 => Some(
                "the original's answer was empty on every generated database, which shows nothing".to_owned(),
            ),
            1..10 if tally.repeats < REPEATS => {
                Some(format!("only {telling} of the generated databases gave rows"))
            }
            _ => None,
        }
    }
}
