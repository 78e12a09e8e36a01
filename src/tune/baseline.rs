//! Giving each statement its values, and measuring it as it runs today.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use afs_bench::{compare_apart, milliseconds, within_limit};
use afs_core::{Call, Error, Evidence, Gain, Plan, QueryExecutor, Result};

use super::lab::{Lab, Set};
use super::outline::{outline, shape};
use super::pace::Pace;
use super::subject::{Case, Route, Subject, Time, Today};
use super::survey::{Admitted, row};
use crate::parameters::{self, Form, Variant, is_statements_fault};

/// The share of the time budget after which no more statements are taken on.
const MOST_OF_BUDGET: f64 = 0.45;
/// The share that the statements' time limits are cut from.
const SHARED_BUDGET: f64 = 0.3;
/// A statement that is expected to take this many times its limit is at first given a third of it.
const HOPELESS: f64 = 3.0;
const DRAWN: [&str; 3] = ["typical", "common", "rare"];
const BULK_ROWS: f64 = 500.0;
/// A call slower than this is run only once.
const ONCE_FROM_MS: f64 = 500.0;
/// A call slower than this is not analysed, and is judged on fewer sets of values.
const DEAR_MS: f64 = 1500.0;

impl Lab<'_> {
    pub async fn take_baselines(&mut self) -> Result<()> {
        let mut queue: Vec<_> = self.survey.admitted.iter().collect();
        // Reads go before writes. The likeliest to be cut off go last, and get the time that the others left.
        let cost = |admitted: &Admitted| if admitted.entry.counted { 0.0 } else { admitted.cost };
        let is_write = |admitted: &Admitted| admitted.entry.samples[0].kind.is_write();
        queue.sort_by(|a, b| is_write(a).cmp(&is_write(b)).then(cost(a).total_cmp(&cost(b))));
        let (started, budget) = (Instant::now(), self.options.time_budget);
        for (at, admitted) in queue.iter().enumerate() {
            let entry = &admitted.entry;
            let is_late = at > 0 && self.is_past(started + budget.mul_f64(MOST_OF_BUDGET));
            // A write that is left out would be left unguarded.
            if is_late && (!is_write(admitted) || self.options.stop.is_requested()) {
                self.skipped.push(row(entry, Some("the run ended before it was reached".to_owned())));
                continue;
            }
            self.options.progress.step(format!(
                "Measuring {} as it is ({} of {})",
                entry.id,
                at + 1,
                queue.len()
            ));
            let left = budget.mul_f64(SHARED_BUDGET).saturating_sub(started.elapsed());
            let timeout = self.options.call_timeout(left.mul_f64((4.0 / (queue.len() - at) as f64).min(0.5)));
            let is_hopeless = self.usual_ms(admitted.cost) > HOPELESS * milliseconds(timeout);
            let is_hurried = is_hopeless && self.options.statement_timeout.is_none();
            let timeout = if is_hurried { (timeout / 3).max(Duration::from_secs(1)) } else { timeout };
            match self.subject(admitted, timeout).await {
                Ok(subject) => self.subjects.push(subject),
                Err(error) if is_statements_fault(&error) => {
                    let lead = if error.sqlstate().is_some() { "it fails: " } else { "" };
                    self.skipped.push(row(entry, Some(format!("{lead}{}", error.message()))))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The least time that a plan of this cost would take, going by the statements so far.
    fn usual_ms(&self, cost: f64) -> f64 {
        let finished =
            self.subjects.iter().map(|subject| &subject.cases[0]).filter(|case| !case.is_endless());
        let rates = finished.map(|case| case.base_ms() / case.routes[0].cost);
        cost * rates.reduce(f64::min).unwrap_or(0.0)
    }

    /// Where a statement that was cut off has been cured, the time that is left goes to running it as it was for
    /// longer, which raises the lower bound on its gain.
    pub async fn prolong_baselines(&mut self) -> Result<()> {
        let is_cured = |subject: &Subject| {
            let first = subject.outcome.as_ref().map(|outcome| &outcome.measurements[0]);
            first.is_some_and(|first| first.lower_bound && !first.upper_bound) && !subject.is_write()
        };
        let cured: Vec<_> = (0..self.subjects.len()).filter(|at| is_cured(&self.subjects[*at])).collect();
        for (position, at) in cured.iter().copied().enumerate() {
            let left = self.deadline.saturating_duration_since(Instant::now());
            let timeout = self.options.call_timeout(left / (cured.len() - position) as u32);
            let hidden = self.hidden(at, &Set::new());
            let subject = &mut self.subjects[at];
            let case = &subject.cases[0];
            let is_as_it_was = case.routes[0].shape == case.today.shape;
            if !is_as_it_was
                || timeout < case.variant.call.timeout.mul_f64(1.5)
                || self.options.stop.is_requested()
            {
                continue;
            }
            self.options.progress.step(format!("Measuring {} as it is, for longer", subject.entry.id));
            let session = self.shelf.session(&subject.entry.application.role, &hidden).await?;
            let timing =
                match within_limit(session.time(&case.variant.call.clone().with_timeout(timeout)).await) {
                    Err(error) if is_statements_fault(&error) => continue,
                    timing => timing?,
                };
            let Some(outcome) = &mut subject.outcome else { continue };
            let (before, measured) =
                (timing.map_or(timeout, |timing| timing.elapsed), &mut outcome.measurements[0]);
            *measured = compare_apart(&[milliseconds(before)], &measured.after_samples_ms, 0.95);
            (measured.lower_bound, measured.confirmed) = (timing.is_none(), true);
        }
        Ok(())
    }

    async fn subject(&mut self, admitted: &Admitted, timeout: Duration) -> Result<Subject> {
        let Admitted { entry, catalog, .. } = admitted;
        let session = self.shelf.session(&entry.application.role, &Set::new()).await?;
        let call =
            |statement| Call::new(statement, timeout).with_settings(entry.application.settings.clone());
        let first = call(entry.samples[0].clone());
        let usual_rows = entry.rows.map(|rows| rows / entry.calls.max(1.0));
        let mut notes = admitted.notes.clone();
        let origin = if entry.counted { "logged" } else { "given" };
        let known = entry.samples.iter().zip(&entry.shares);
        let mut variants: Vec<_> = known
            .filter(|(sample, _)| parameters::count(&sample.sql) <= sample.params.len())
            .map(|(sample, share)| Variant { weight: *share, ..Variant::new(call(sample.clone()), origin) })
            .collect();
        if let Some(sets) = self.options.params.get(&entry.id) {
            let form = Form::new(session, &first).await?;
            variants = sets.iter().map(|values| form.given(values)).collect::<Result<_>>()?;
        } else if variants.is_empty() {
            variants = Form::new(session, &first).await?.draw(session, catalog, usual_rows, true).await?;
        } else if first.statement.kind.is_write()
            && is_spent(session, &variants[0].call, entry.counted).await?
        {
            let mut open = first.clone();
            open.statement.sql = afs_sql::parameters::without_literals(&first.statement.sql)?;
            variants = Form::new(session, &open).await?.draw(session, catalog, usual_rows, true).await?;
            notes
                .push("Its own values have had their effect on the tables, so others were drawn.".to_owned());
        }
        variants.extend(variants.first().and_then(Variant::generic));

        let mut evidence = Evidence::default();
        evidence.plan = session.explain(&variants[0].call).await?;
        let is_bulk = is_bulk(&evidence.plan);
        let mut cases: Vec<Case> = Vec::new();
        for variant in variants {
            let origin = variant.set.origin.clone();
            let is_dear =
                |first: &Case| first.today.timed_out || first.base_ms() > DEAR_MS && cases.len() >= 2;
            let left_out = match cases.first().is_some_and(is_dear) {
                true => "the statement is too slow to run with more".to_owned(),
                false => match today(session, &mut self.pace, variant, is_bulk).await {
                    Ok(case) if cases.is_empty() || !case.today.timed_out => {
                        cases.push(case);
                        continue;
                    }
                    Ok(_) => "it was cut off".to_owned(),
                    Err(error) if cases.is_empty() || !is_statements_fault(&error) => return Err(error),
                    Err(_) => "it failed".to_owned(),
                },
            };
            notes.push(format!("A {origin} set of values was left out: {left_out}."));
        }
        // Drawn values that take ten times the recorded mean can be no more than a tenth of the calls.
        let mean_ms = entry.total_ms.map_or(f64::INFINITY, |ms| ms / entry.calls.max(1.0));
        for case in
            cases.iter_mut().filter(|case| !is_bulk && DRAWN.contains(&case.variant.set.origin.as_str()))
        {
            case.variant.weight = ((mean_ms + Gain::MIN_MS) / case.base_ms()).min(1.0);
        }
        let call = &cases.first().ok_or_else(|| Error::input("it was given no set of values"))?.variant.call;
        if !is_bulk && cases[0].base_ms() < DEAR_MS.min(milliseconds(timeout) / 2.0) {
            evidence.plan = within_limit(session.analyze(call).await)?.unwrap_or(evidence.plan);
        }
        evidence.columns =
            session.describe(call).await?.columns.into_iter().map(|column| column.name).collect();
        (evidence.statement, evidence.catalog) = (call.statement.clone(), catalog.clone());
        evidence.kinds.clone_from(&self.options.kinds);
        let changes_rows = evidence.plan.nodes().any(|node| node.node_type == "ModifyTable");
        Ok(Subject {
            entry: entry.clone(),
            cases,
            reach: admitted.reach.clone(),
            changes_rows,
            columns: afs_propose::columns_read(&evidence),
            indexes_today: evidence.plan.nodes().filter_map(|node| node.index.clone()).collect(),
            evidence,
            analysed: 0,
            is_bulk,
            seen: HashMap::new(),
            upkeep_factor: 1.0,
            outcome: None,
            tweak: None,
            notes,
        })
    }
}

fn is_bulk(plan: &Plan) -> bool {
    let writes = plan.nodes().filter(|node| node.node_type == "ModifyTable");
    writes.filter_map(|node| node.children.last()).any(|input| input.estimated_rows > BULK_ROWS)
}

/// Whether a write cannot do again what it did when it was logged: its key is taken, or its row is gone.
async fn is_spent(session: &dyn QueryExecutor, call: &Call, was_logged: bool) -> Result<bool> {
    if is_bulk(&session.explain(call).await?) {
        return Ok(false);
    }
    match within_limit(session.time(call).await) {
        Err(error)
            if error.sqlstate() == Some("23505") || was_logged && error.sqlstate() == Some("23503") =>
        {
            Ok(true)
        }
        timing => Ok(was_logged && timing?.is_some_and(|timing| timing.rows == 0)),
    }
}

pub(super) async fn today(
    session: &dyn QueryExecutor,
    pace: &mut Pace,
    variant: Variant,
    is_bulk: bool,
) -> Result<Case> {
    let plan = session.explain(&variant.call).await?;
    let mut today = Today { shape: shape(&plan), ..Today::default() };
    let (mut time, mut best_ms) = (Time::Unknown, f64::INFINITY);
    let spent = |today: &Today| today.samples_ms.iter().sum::<f64>();
    while !is_bulk
        && today.samples_ms.len() < 6
        && spent(&today) < if today.samples_ms.len() < 2 { ONCE_FROM_MS } else { 100.0 }
    {
        let Some(paced) = pace.time(session, &variant.call).await? else {
            if today.samples_ms.is_empty() {
                let limit_ms = milliseconds(variant.call.timeout);
                (today.samples_ms, today.timed_out, time) = (vec![limit_ms], true, Time::AtLeast(limit_ms));
            }
            break;
        };
        today.samples_ms.push(paced.ms);
        best_ms = best_ms.min(paced.steady_ms);
        time = Time::Run(best_ms, 1);
    }
    if today.samples_ms.len() > 1 {
        today.samples_ms.remove(0);
    }
    let cost = plan.root.total_cost.max(0.01);
    let route = Route {
        shape: today.shape,
        outline: outline(&plan),
        needs: Vec::new(),
        under: Vec::new(),
        cost,
        time,
    };
    Ok(Case { variant, today, routes: vec![route] })
}
