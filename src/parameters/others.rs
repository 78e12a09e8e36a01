//! The other calls of a statement's form, on which advice has to do no harm.

use afs_bench::or_nothing;
use afs_core::{Case, Catalog, Change, QueryExecutor, Result};
use afs_sql::parameters::{Literals, Slot};

use super::pool::Pool;
use super::values::{self, Attempt, Pick};
use super::{Form, generic};

/// A statement with common, rare, early and late values, and under the generic plan.
#[derive(Clone, Default)]
pub(crate) struct OtherValues {
    cases: Vec<Case>,
    /// Where the statement is written with literals: those, for which the cases hold values but not yet text.
    literals: Option<Literals>,
}

impl OtherValues {
    /// Draws what `known` lacks, whose first is the main call. Whatever picks no rows stays as it is there. The
    /// statement does not run, and one whose values cannot be traced to columns gets none.
    pub async fn draw(session: &dyn QueryExecutor, known: &[Case], catalog: &Catalog) -> Result<Self> {
        let (main, literals) = (&known[0], Literals::find(&known[0].call.statement.sql));
        let (mut open, mut cases) = (main.call.clone(), Vec::<Case>::new());
        if let Some(literals) = &literals {
            (open.statement.sql, open.statement.params) = (literals.as_form(), literals.values.clone());
        }
        let form = match open.statement.params.is_empty() {
            true => None,
            false => or_nothing(Form::new(session, &open).await)?,
        };
        let Some(form) = form else { return Ok(Self::default()) };
        let picks_rows = |slot: &Slot| matches!(slot, Slot::Column { usage, .. } if usage.picks_rows());
        let own = &open.statement.params;
        let pool = Pool::sample(&form, session, catalog, Some(own)).await?;
        for pick in [Pick::Common, Pick::Rare, Pick::Early, Pick::Late, Pick::Any] {
            let is_prefix = !own.iter().flatten().any(|value| value.starts_with('%'));
            let drawn = values::draw(&form, &pool, &Attempt::picking(pick, is_prefix));
            let mut values = own.clone();
            for ((value, drawn), slot) in values.iter_mut().zip(drawn).zip(&form.template.slots) {
                let has_rows =
                    matches!(slot, Slot::Column { sampler, .. } if !pool.rows[*sampler].is_empty());
                *value = drawn.filter(|_| picks_rows(slot) && has_rows).or(value.take());
            }
            let mut case = Case { weight: 0.0, ..Case::new(main.call.clone(), pick.name()) };
            let is_known = |other: &Case| other.set.values == values || other.set.origin == pick.name();
            if values != *own && !known.iter().chain(&cases).any(is_known) {
                case.call.statement.params.clone_from(&values);
                case.set.values = values;
                cases.push(case);
            }
        }
        if !known.iter().any(Case::is_generic) {
            cases.extend(generic(session, &Case::new(open, "")));
        }
        Ok(Self { cases, literals })
    }

    /// The cases for advice with these changes. A literal that one of their indexes holds is one of the statement's
    /// fixed ones, such as a state, and stays.
    pub fn cases(&self, changes: &[Change]) -> Vec<Case> {
        let Some(literals) = &self.literals else { return self.cases.clone() };
        let held = literals.held_by(&Vec::from_iter(changes.iter().map(afs_sql::describe)).join(" "));
        let is_held = |at: usize| held.contains(&at);
        let (as_written, mut cases) = (literals.with(&literals.values), Vec::<Case>::new());
        for mut case in self.cases.iter().cloned() {
            for (at, value) in case.set.values.iter_mut().enumerate().filter(|(at, _)| is_held(*at)) {
                value.clone_from(&literals.values[at]);
            }
            if case.is_generic() {
                case.call.statement.sql = literals.as_prepared(is_held);
            } else {
                (case.call.statement.sql, case.call.statement.params) =
                    (literals.with(&case.set.values), Vec::new());
            }
            if case.call.statement.sql != as_written && cases.iter().all(|known| known.call != case.call) {
                cases.push(case);
            }
        }
        cases
    }
}
