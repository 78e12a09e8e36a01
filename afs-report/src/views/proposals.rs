//! The proposals of one statement: what each does, how it scored, and what came of it.

use afs_core::{Optimization, Trial, TrialStatus, Verdict};

use super::{change, joined, sentence, timing};
use crate::mask::Mask;
use crate::optimization::{best_first, outcome, size};
use crate::page::{Axis, Block, Ink, Mark, Plot, PlotRow};

const SCORES_SHOWN: usize = 5;

/// Why it should help, and the SQL to make it and to take it back.
pub(super) fn advice(trial: &Trial, result: &Optimization, mask: &Mask) -> Vec<Block> {
    let (proposal, sql) = (&trial.proposal, &|sql: &str| mask.sql(sql));
    let reason = mask.prose(&proposal.reason);
    let mut blocks = vec![
        if proposal.authorship.is_some() { Block::ModelSays(reason) } else { Block::Text(reason) },
        change::script("Run", &proposal.setup, sql),
        change::settings(&proposal.settings, result.database.engine),
    ];
    blocks.extend(change::rewrite(&result.statement.sql, proposal.query.as_ref(), sql));
    blocks.push(change::script("Undo", &proposal.undo, sql));
    blocks.push(Block::List(proposal.notes.iter().map(|note| mask.prose(note)).collect()));
    blocks
}

/// The rationale, and the parts of the best scores.
pub(super) fn decision(result: &Optimization, mask: &Mask) -> [Block; 2] {
    let weights = result.weights;
    let parts = [
        ("performance", weights.performance),
        ("storage", weights.storage),
        ("complexity", weights.complexity),
        ("risk", weights.risk),
    ];
    let row = |trial: &Trial| {
        let standing = trial.score.as_ref().filter(|_| trial.gain().is_some())?;
        let scores = [
            standing.scores.performance,
            standing.scores.storage,
            standing.scores.complexity,
            standing.scores.risk,
        ];
        let mut sum = 0.0;
        let bar = |n: usize| {
            let from = sum;
            sum += parts[n].1 * scores[n];
            (Mark::Bar(from, sum), Ink::Part(n))
        };
        let named = parts.iter().zip(scores).map(|((name, _), score)| format!("{name} {score:.0}"));
        Some(PlotRow {
            marks: (0..parts.len()).map(bar).collect(),
            label: title(trial, mask),
            note: joined(named.chain(standing.rank.is_none().then(|| "set aside".to_owned()))),
            value: format!("{:.1}", standing.weighted_total),
        })
    };
    let legend = parts
        .iter()
        .zip(0..)
        .map(|((name, weight), n)| (Ink::Part(n), format!("{name} × {weight}")))
        .collect();
    let rows = best_first(result).into_iter().filter_map(row).take(SCORES_SHOWN).collect();
    [
        Block::List(mask.rationale(result).lines().map(str::to_owned).collect()),
        Block::Plot(Plot {
            header: ["Proposal", "Weighted score, where more is better"],
            axis: Axis::Score,
            legend,
            rows,
        }),
    ]
}

pub(super) fn counterexample(trial: &Trial, result: &Optimization, mask: &Mask) -> Option<Block> {
    let finding = match trial.verdict? {
        Verdict::Different => "changes the answer",
        Verdict::Inconclusive => "could not be shown to keep the answer",
        Verdict::Proven | Verdict::Tested => return None,
    };
    let mut blocks = vec![Block::Text(sentence(&mask.prose(trial.verdict_reason.as_deref()?)))];
    blocks.extend(
        trial
            .proposal
            .query
            .iter()
            .map(|query| change::diff(&result.statement.sql, query, &|sql| mask.sql(sql))),
    );
    blocks.extend(trial.witness.iter().map(|witness| super::verify::witness(witness, mask)));
    Some(Block::titled(format!("{} {finding}", trial.proposal.id), blocks))
}

/// Those that were timed as a plot, the others as a table, and the SQL of each.
pub(super) fn all(result: &Optimization, mask: &Mask) -> [Block; 3] {
    let trials = best_first(result);
    let is_winner =
        |trial: &Trial| result.winner.as_ref().is_some_and(|winner| winner.proposal.id == trial.proposal.id);
    let timed = trials.iter().filter_map(|trial| {
        let measured = trial.measurement.as_ref()?;
        let is_unsound = trial.verdict == Some(Verdict::Different) || trial.status == TrialStatus::Failed;
        let ink = if is_winner(trial) {
            Ink::Good
        } else if is_unsound {
            Ink::Bad
        } else {
            Ink::Plain
        };
        let stored = trial.storage.filter(|storage| storage.bytes != 0).map(|_| size(trial));
        Some(timing::speedup_row(
            title(trial, mask),
            joined([ending(trial, mask), stored.unwrap_or_default()]),
            measured,
            ink,
        ))
    });
    let untimed = trials.iter().filter(|trial| trial.measurement.is_none());
    let untimed = untimed.map(|trial| vec![title(trial, mask), size(trial), ending(trial, mask)]);
    let others = trials.iter().filter(|trial| !is_winner(trial));
    [
        timing::speedups("Proposal", Vec::new(), timed.collect()),
        Block::table(&["Not timed", "Size", "Why"], untimed),
        Block::folded(
            "The SQL of the proposals that did not win",
            others.map(|trial| Block::folded(title(trial, mask), advice(trial, result, mask))),
        ),
    ]
}

fn title(trial: &Trial, mask: &Mask) -> String {
    let author = trial.proposal.authorship.as_ref().map(|author| format!(" (by {})", author.model));
    format!("{}{}: {}", trial.proposal.id, author.unwrap_or_default(), mask.prose(&trial.proposal.title))
}

fn ending(trial: &Trial, mask: &Mask) -> String {
    let detail = mask.detail(trial).unwrap_or_default();
    match trial.status {
        TrialStatus::Failed => format!("failed: {detail}"),
        TrialStatus::Refused => format!("refused: {detail}"),
        _ => mask.prose(&outcome(trial)),
    }
}
