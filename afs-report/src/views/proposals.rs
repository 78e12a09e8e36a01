//! The proposals of one statement: what each does, how it scored, and what came of it.

use afs_core::{Engine, Gain, Optimization, Proposal, Trial, TrialStatus, TunedStatement, Verdict, units};

use super::{change, joined, sentence, statements, timing};
use crate::mask::Mask;
use crate::page::{Axis, Block, Ink, Mark, Plot, PlotRow};

const SCORES_SHOWN: usize = 5;
/// The proposals that a terminal lists, unless more than these went wrong.
const RIVALS_SHOWN: usize = 8;

/// The statement that a proposal is for.
pub(super) enum Subject<'a> {
    Alone(&'a Optimization),
    Among(&'a TunedStatement, Engine),
}

pub(super) const SUGGESTIONS: &str = "Faster, if you can accept a difference";

/// Why it should help, and the SQL to make it and to take it back.
pub(super) fn advice(trial: &Trial, subject: &Subject, mask: &Mask) -> Vec<Block> {
    let (proposal, sql) = (&trial.proposal, &|sql: &str| mask.sql(sql));
    let (original, engine) = match subject {
        Subject::Alone(result) => (&result.statement.sql, result.database.engine),
        Subject::Among(row, engine) => (&row.statement.sql, *engine),
    };
    let text = &|sql: &str| match subject {
        Subject::Alone(_) => mask.sql(sql),
        Subject::Among(row, _) => statements::text(row, sql, mask),
    };
    let reason = mask.prose(&proposal.reason);
    let mut blocks = vec![
        if proposal.authorship.is_some() { Block::ModelSays(reason) } else { Block::Text(reason) },
        change::script("Run", &proposal.setup, sql),
        change::settings(&proposal.settings, engine),
    ];
    blocks.extend(change::rewrite(original, proposal.query.as_ref(), text));
    blocks.push(change::script("Undo", &proposal.undo, sql));
    blocks.push(Block::List(proposal.notes.iter().map(|note| mask.prose(note)).collect()));
    blocks
}

pub(super) fn suggestion(trial: &Trial, subject: &Subject, mask: &Mask) -> Block {
    let times = trial.measurement.iter().map(|it| {
        let (before, after) = (timing::time(it.before_ms, it.lower_bound), units::time(it.after_ms));
        Block::Text(format!(
            "Measured: {before} → {after}, {}.",
            timing::comparison(it.speedup, true, it.lower_bound)
        ))
    });
    let difference = trial.proposal.difference.iter().map(|it| Block::Text(mask.prose(it)));
    Block::titled(title(trial, mask), times.chain(difference).chain(advice(trial, subject, mask)))
}

/// With no fork there is no winner, so the SQL of the first proposals is all the advice there is.
pub(super) fn candidates(result: &Optimization, mask: &Mask) -> Vec<Block> {
    let untried =
        result.proposals.iter().filter(|it| result.fork.is_none() && it.status == TrialStatus::Untried);
    let candidate = |trial: &Trial| {
        let (proposal, sql) = (&trial.proposal, &|sql: &str| mask.sql(sql));
        let settings = change::settings(&proposal.settings, result.database.engine);
        let query = change::statements(proposal.query.as_slice(), sql);
        Block::titled(&proposal.id, [change::statements(&proposal.setup, sql), settings, query])
    };
    untried.take(RIVALS_SHOWN).map(candidate).collect()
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
        Block::background([Block::Plot(Plot {
            header: ["Proposal", "Weighted score, where more is better"],
            axis: Axis::Score,
            legend,
            rows,
        })]),
    ]
}

pub(super) fn counterexample(trial: &Trial, result: &Optimization, mask: &Mask) -> Option<Block> {
    let finding = match trial.verdict.filter(|_| trial.proposal.difference.is_none())? {
        Verdict::Different => "changes the answer",
        Verdict::Inconclusive => "could not be shown to keep the answer",
        Verdict::Proven | Verdict::Tested => return None,
    };
    let mut blocks = vec![Block::Text(sentence(&mask.prose(trial.verdict_reason.as_deref()?)))];
    let diff = |query: &String| change::diff(&result.statement.sql, query, &|sql| mask.sql(sql));
    blocks.push(Block::background(trial.proposal.query.iter().map(diff)));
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
        let score = trial.score.as_ref().map(|score| format!("score {:.1}", score.weighted_total));
        let note = joined([ending(trial, mask)].into_iter().chain(stored).chain(score));
        Some(timing::speedup_row(title(trial, mask), note, measured, ink))
    });
    let untimed = trials.iter().filter(|trial| trial.measurement.is_none());
    let untimed = untimed.map(|trial| vec![title(trial, mask), size(trial), ending(trial, mask)]);
    let others = trials.iter().filter(|trial| !is_winner(trial));
    let shown = RIVALS_SHOWN.max(trials.iter().filter(|trial| group(trial) < Group::Measured).count());
    let timed_shown = trials.iter().take(shown).filter(|trial| trial.measurement.is_some()).count();
    [
        timing::speedups("Proposal", timed.collect()).brief(timed_shown),
        Block::table(&["Not timed", "Size", "Why"], untimed).brief((shown - timed_shown).max(1)),
        Block::folded(
            "The SQL of the proposals that did not win",
            others
                .map(|trial| Block::folded(title(trial, mask), advice(trial, &Subject::Alone(result), mask))),
        ),
    ]
}

/// What came of the ideas that the user, models and outside proposers had for a workload's statements.
pub(super) fn from_outside(rows: &[&TunedStatement], mask: &Mask) -> Block {
    let line = |(row, trial): (&TunedStatement, &Trial)| {
        let Proposal { query, settings, proposer, title, .. } = &trial.proposal;
        let is_advised = row.verdict.is_some() && (query, settings) == (&row.query, &row.settings);
        let outcome = match (&trial.measurement, trial.verdict) {
            _ if trial.status != TrialStatus::Measured => ending(trial, mask),
            (_, Some(Verdict::Different)) => "it changes the answer".to_owned(),
            (_, Some(Verdict::Inconclusive)) => "its answer could not be checked".to_owned(),
            _ if is_advised => "advised".to_owned(),
            (Some(it), _) if it.gain == Gain::Faster => {
                format!("{} when it was screened", units::times(it.speedup))
            }
            _ => "no clear gain".to_owned(),
        };
        vec![row.id.clone(), proposer.clone(), mask.prose(title), outcome]
    };
    let trials = rows.iter().flat_map(|row| row.proposals.iter().map(move |trial| (*row, trial)));
    Block::table(&["statement", "from", "idea", "outcome"], trials.map(line))
}

fn title(trial: &Trial, mask: &Mask) -> String {
    let author = trial.proposal.authorship.as_ref().map(|author| format!(" (by {})", author.model));
    format!("{}{}: {}", trial.proposal.id, author.unwrap_or_default(), mask.prose(&trial.proposal.title))
}

fn ending(trial: &Trial, mask: &Mask) -> String {
    let detail = mask.detail(trial).unwrap_or_default();
    let undecided = trial.measurement.as_ref().is_some_and(|measured| measured.gain == Gain::Inconclusive);
    match (trial.status, &trial.score) {
        (TrialStatus::Failed, _) => format!("failed: {detail}"),
        (TrialStatus::Refused, _) => format!("refused: {detail}"),
        (_, None) => detail,
        (_, Some(score)) => match score.rank {
            Some(1) => "winner".to_owned(),
            Some(rank) => format!("rank {rank}"),
            None if undecided && trial.verdict != Some(Verdict::Different) => "no clear gain".to_owned(),
            None => mask.prose(score.set_aside.as_deref().unwrap_or_default()),
        },
    }
}

pub(super) fn size(trial: &Trial) -> String {
    match trial.storage {
        None => "unknown".to_owned(),
        Some(storage) if storage.bytes == 0 => "none".to_owned(),
        Some(storage) if storage.measured => units::size(storage.bytes as f64),
        Some(storage) => format!("{} (estimated)", units::size(storage.bytes as f64)),
    }
}

/// In the order in which they are listed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Winner,
    WentWrong,
    Measured,
    Other,
}

fn group(trial: &Trial) -> Group {
    match trial.status {
        _ if trial.score.as_ref().is_some_and(|score| score.rank == Some(1)) => Group::Winner,
        TrialStatus::Refused | TrialStatus::Failed => Group::WentWrong,
        TrialStatus::Measured => Group::Measured,
        _ => Group::Other,
    }
}

fn best_first(result: &Optimization) -> Vec<&Trial> {
    let mut trials: Vec<_> = result.proposals.iter().collect();
    let total = |trial: &Trial| trial.score.as_ref().map_or(0.0, |score| score.weighted_total);
    trials.sort_by(|a, b| group(a).cmp(&group(b)).then(total(b).total_cmp(&total(a))));
    trials
}
