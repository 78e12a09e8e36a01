//! Results whose SQL and sentences are masked as in a report, for the blackboard and for other agents.
//!
//! Parameter values, plans and witnesses stay as they are, so a caller still passes on only the fields it names.

use afs_core::check::Check;
use afs_core::{Change, Optimization, Trial, Tuning};

use crate::mask::Mask;
use crate::views;

/// The result of `optimize`, with its statement, proposals, reasons and warnings masked.
pub fn masked_optimization(result: &Optimization) -> Optimization {
    let (mut masked, mut mask) = (result.clone(), Mask::new(false));
    views::optimize::learn(result, &mut mask);
    masked.statement.sql = mask.sql(&result.statement.sql);
    edit(masked.inner.iter_mut().map(|inner| &mut inner.sql), |sql| mask.observed(sql));
    masked.rationale = mask.rationale(result);
    edit(&mut masked.warnings, |text| mask.prose(text));
    masked.proposals.iter_mut().chain(&mut masked.winner).for_each(|trial| mask_trial(trial, &mask));
    // Nobody has looked at a statement that `tune` took from a log.
    if result.from_log && result.command == "tune" {
        let rewrites =
            masked.proposals.iter_mut().chain(&mut masked.winner).flat_map(|it| &mut it.proposal.query);
        edit(rewrites.chain([&mut masked.statement.sql]), |sql| mask.captured(&result.statement.sql, sql));
    }
    masked
}

fn mask_trial(trial: &mut Trial, mask: &Mask) {
    trial.detail = mask.detail(trial);
    let proposal = &mut trial.proposal;
    let predicates = proposal.changes.iter_mut().filter_map(|change| match change {
        Change::Index(index) => index.predicate.as_mut(),
        _ => None,
    });
    let sql = proposal.setup.iter_mut().chain(&mut proposal.undo).chain(&mut proposal.query);
    edit(sql.chain(predicates), |sql| mask.sql(sql));
    let sentences = [&mut proposal.title, &mut proposal.reason].into_iter().chain(&mut trial.verdict_reason);
    edit(sentences.chain(&mut proposal.warnings).chain(&mut proposal.notes), |text| mask.prose(text));
}

/// The result of `tune`, with its scripts, rewrites, titles and warnings masked.
pub fn masked_tuning(result: &Tuning) -> Tuning {
    let (mut masked, mut mask) = (result.clone(), Mask::new(false));
    views::tune::learn(result, &mut mask);
    edit(masked.setup.iter_mut().chain(&mut masked.undo), |sql| mask.sql(sql));
    for row in &mut masked.statements {
        row.query = row.query.as_ref().map(|query| views::statements::text(row, query, &mask));
        if let Some(mut batching) = row.batching.take() {
            batching.query = views::statements::text(row, &batching.query, &mask);
            row.batching = Some(batching);
        }
        edit(row.inner.iter_mut().map(|inner| &mut inner.sql), |sql| mask.observed(sql));
    }
    let advice = masked.advice.iter_mut().flat_map(|it| it.warnings.iter_mut().chain([&mut it.title]));
    edit(advice.chain(&mut masked.warnings), |text| mask.prose(text));
    masked
}

/// The result of `check`, with its steps, statements, errors, cures and warnings masked.
pub fn masked_check(result: &Check) -> Check {
    let (mut masked, mut mask) = (result.clone(), Mask::new(false));
    views::check::learn(result, &mut mask);
    for step in &mut masked.steps {
        edit(step.online.iter_mut().chain([&mut step.sql]), |sql| mask.sql(sql));
    }
    for row in &mut masked.statements {
        let tuned = views::check::as_tuned(row);
        let query = row.cure.iter_mut().filter_map(|cure| cure.proposal.query.as_mut());
        edit(query.chain([&mut row.sql]), |sql| views::statements::text(&tuned, sql, &mask));
        row.cure.iter_mut().for_each(|cure| mask_trial(cure, &mask));
        edit(&mut row.error, |error| mask.server_message(error));
        edit(row.notes.iter_mut().chain(&mut row.reason), |text| mask.prose(text));
    }
    edit(masked.warnings.iter_mut().chain(&mut masked.inconclusive), |text| mask.prose(text));
    masked
}

fn edit<'a>(texts: impl IntoIterator<Item = &'a mut String>, masked: impl Fn(&str) -> String) {
    texts.into_iter().for_each(|text| *text = masked(text));
}
