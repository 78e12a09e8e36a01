//! Settings that help most statements and harm none, and so can be made once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use afs_bench::Effort;
use afs_consensus::search::{Model, Testbed};
use afs_core::{Gain, Outcome, Result, Settings, SharedSetting, State};

use super::other_values::SLIGHT;
use super::tuner::{Measured, Tuner};
use super::variants::unmeasured;
use crate::parameters::OtherValues;
use crate::workload::NO_TABLE;

/// Fewer statements say little about a whole database.
const LEAST_STATEMENTS: usize = 3;
/// A setting is tried on all statements where screening found it to gain for this share of them.
const SEEN_TO_GAIN: f64 = 0.25;
/// For each of a statement's own calls, and for each on other values.
const ALLOWANCE: [Duration; 2] = [Duration::from_millis(300), Duration::from_millis(40)];

/// To turn a method off or to fix an order suits only the plan that it was found for, and memory and workers are taken
/// by every call that runs beside another.
fn suits_any_statement(name: &str, value: &str) -> bool {
    let one = Settings::from([(name.to_owned(), value.to_owned())]);
    let steers = afs_sql::methods_turned_off(&one).next().is_some()
        || name.ends_with("_collapse_limit") && value == "1";
    !steers && !["_mem", "_buffers", "parallel", "."].iter().any(|part| name.contains(part))
}

impl Measured<'_> {
    fn gaining_settings(&self) -> BTreeSet<(&String, &String)> {
        let gaining = self.history.trials.iter().filter(|trial| trial.gain().is_some());
        let trials = gaining.chain(self.variant.iter().map(|variant| &variant.trial));
        trials
            .flat_map(|trial| &trial.proposal.settings)
            .filter(|(name, value)| suits_any_statement(name, value))
            .collect()
    }
}

impl Tuner<'_> {
    /// There is at most one, since two would have to be tried together. It has no scripts yet.
    pub async fn share_settings(&mut self, model: &Model, until: f64) -> Result<Vec<SharedSetting>> {
        let mut skipped = self.survey.skipped.iter().chain(&self.skipped);
        if self.statements.len() < LEAST_STATEMENTS
            || skipped.any(|row| row.reason.as_deref() != Some(NO_TABLE))
        {
            return Ok(Vec::new());
        }
        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        for (name, value) in self.statements.iter().flat_map(Measured::gaining_settings) {
            *counts.entry((name.clone(), value.clone())).or_default() += 1;
        }
        let mut seen = Vec::from_iter(
            counts
                .into_iter()
                .filter(|(_, count)| *count as f64 >= SEEN_TO_GAIN * self.statements.len() as f64),
        );
        seen.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        for ((name, value), _) in seen {
            self.step(format!("Trying {name} = {value} on every statement"));
            let mut setting = SharedSetting::default();
            (setting.name, setting.value) = (name, value);
            if self.helps_most(model, &mut setting, until).await?
                && self.harms_none(model, &setting, until).await?
            {
                return Ok(vec![setting]);
            }
        }
        Ok(Vec::new())
    }

    /// A statement under the setup as it is written, and with its variant; each without the setting and with it. A
    /// statement's own value overrides a default.
    fn states(&self, model: &Model, at: usize, setting: &SharedSetting) -> Vec<[State; 2]> {
        let (measured, setup) = (&self.statements[at], self.under(&model.chosen));
        let routes = [setup.clone()]
            .into_iter()
            .chain(measured.variant.iter().map(|it| setup.with(&it.trial.proposal)));
        let is_open = |state: &State| {
            !state.settings.contains_key(&setting.name)
                && !measured.admitted.entry.application.settings.contains_key(&setting.name)
        };
        let pair = |without: State| {
            let mut with = without.clone();
            with.settings.insert(setting.name.clone(), setting.value.clone());
            [without, with]
        };
        routes.filter(is_open).map(pair).collect()
    }

    /// Notes the statements that it serves, as they are written.
    async fn helps_most(&mut self, model: &Model, setting: &mut SharedSetting, until: f64) -> Result<bool> {
        let count = self.statements.len();
        for at in 0..count {
            if self.is_past(until) || 2 * (setting.serves.len() + count - at) <= count {
                return Ok(false);
            }
            let (statement, effort) = (
                unmeasured(&self.statements[at].statement),
                Effort::assess(ALLOWANCE[0]).skipping_same_plan(),
            );
            let Some(states) = self.states(model, at, setting).into_iter().next() else { continue };
            match self.bench.compare(&statement, &statement.cases[0], states.each_ref(), &effort).await? {
                outcome if outcome.objection("it").is_some() => return Ok(false),
                Outcome::Measured(it) if it.gain == Gain::Faster => {
                    setting.serves.push(model.statements[at].id.clone())
                }
                _ => {}
            }
        }
        Ok(2 * setting.serves.len() > count)
    }

    async fn harms_none(&mut self, model: &Model, setting: &SharedSetting, until: f64) -> Result<bool> {
        for at in 0..self.statements.len() {
            let (all_states, measured) = (self.states(model, at, setting), &mut self.statements[at]);
            if measured.others.is_none() && !self.options.only_these_values {
                let session = Self::enter(&mut self.bench, measured, &Default::default()).await?;
                measured.others = Some(
                    OtherValues::draw(session, &measured.statement.cases, &measured.evidence.catalog).await?,
                );
            }
            let (statement, others) =
                (unmeasured(&measured.statement), measured.others.clone().unwrap_or_default());
            let others = others.cases(&[]).into_iter().filter(|case| !case.is_generic());
            for case in statement.cases.iter().cloned().chain(others) {
                let tolerance = if case.weight > 0.0 { 1.0 } else { SLIGHT };
                let effort = Effort::guard(ALLOWANCE[usize::from(case.weight == 0.0)]).tolerating(tolerance);
                for states in &all_states {
                    if self.is_past(until) {
                        return Ok(false);
                    }
                    let outcome = self.bench.compare(&statement, &case, states.each_ref(), &effort).await?;
                    if !afs_bench::is_within(&outcome, tolerance) && outcome.objection("it").is_some() {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }
}
