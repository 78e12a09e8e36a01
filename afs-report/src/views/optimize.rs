//! The result of `optimize`.

use std::collections::BTreeSet;

use afs_core::{
    Engine, Optimization, ParameterSet, Plan, StatementStatus, Trial, TrialStatus, TunedStatement, Verdict,
    units,
};

use super::{
    change, count, database, joined, number, plan, proposals, saved, sentence, statements, timing, took,
};
use crate::mask::{Mask, literals};
use crate::page::{Block, Page, Tone};

pub(crate) fn page(result: &Optimization, mut mask: Mask) -> Page {
    learn(result, &mut mask);
    let mask = &mask;
    let mut page = Page { command: "optimize", subject: database(&result.database), ..Page::default() };
    let winner = result.winner.as_ref();
    match winner {
        Some(winner) => announce(&mut page, winner, result, mask),
        None => concede(&mut page, result),
    }
    let hazards = winner.into_iter().flat_map(|winner| &winner.proposal.warnings);
    page.warnings = hazards.chain(&result.warnings).map(|warning| mask.prose(warning)).collect();

    let values = result
        .parameter_sets
        .first()
        .filter(|set| winner.is_none_or(|it| it.measurement.is_none()) || timing::is_drawn(set))
        .map(|set| format!("Main parameters: {}.", timing::parameters(set, mask)));
    let role = result.application.role.as_ref().map(|role| format!("It ran as the role {role}."));
    let statement = change::statement(&result.statement.sql, &|sql| mask.sql(sql));
    page.section(
        "The statement",
        [
            Block::background([statement, Block::Text(role.unwrap_or_default())]),
            Block::Text(values.unwrap_or_default()),
        ],
    );
    page.section(
        "Inside its functions and triggers, the slowest first",
        statements::inner(&result.inner, mask),
    );
    let subject = &proposals::Subject::Alone(result);
    page.section(
        "The change",
        winner.into_iter().flat_map(|winner| proposals::advice(winner, subject, mask)),
    );
    page.section("Measurements", winner.into_iter().flat_map(|winner| measurements(winner, result, mask)));
    page.section(
        proposals::SUGGESTIONS,
        result.suggestions.iter().map(|it| proposals::suggestion(it, subject, mask)),
    );
    let theirs = winner.map_or(&[][..], |winner| &winner.neighbours);
    page.section("Other statements on the same tables", neighbours(theirs, mask));
    // A trial's last neighbour is the one that stopped it.
    let stopped = result.proposals.iter().filter(|trial| trial.status == TrialStatus::Failed);
    let mut harmed = Vec::from_iter(stopped.filter_map(|trial| trial.neighbours.last()).cloned());
    harmed.dedup_by(|a, b| a.id == b.id);
    page.section("What other proposals would have harmed", neighbours(&harmed, mask));
    let after = winner.and_then(|winner| winner.plan.as_ref()).map(|after| plan::plan("After", after, mask));
    let before = plan::plan(if after.is_some() { "Before" } else { "Today" }, &result.baseline.plan, mask);
    page.section(
        "Where the time goes",
        [Block::background([Block::beside([before].into_iter().chain(after))])],
    );
    page.section("Everything that was proposed", proposals::all(result, mask));
    page.section("Candidates, not measured", proposals::candidates(result, mask));
    page.section(
        if winner.is_some() { "Why it won" } else { "Why nothing won" },
        proposals::decision(result, mask),
    );
    page.section(
        "Counterexamples",
        result.proposals.iter().filter_map(|trial| proposals::counterexample(trial, result, mask)),
    );
    super::mark_synthetic(&mut page, result.fork.as_ref());
    page.footer.push(took(&format!("Run {}", result.run_id), result.elapsed_ms, result.fork.as_ref(), mask));
    page.footer.extend(result.model_use.iter().map(crate::models::usage));
    if result.parameter_sets.first().is_some_and(|set| set.origin != "given") {
        page.next_steps.push("To try other parameter values, give --param.".to_owned());
    }
    let has_setup = winner.is_some_and(|winner| !winner.proposal.setup.is_empty());
    let can_apply = has_setup && result.database.engine == Engine::PostgreSql;
    page.next_steps.extend(saved(result.saved_to.as_ref(), can_apply));
    page
}

pub(crate) fn learn(result: &Optimization, mask: &mut Mask) {
    let (statement, trials) = (&result.statement.sql, || result.proposals.iter().chain(&result.winner));
    if result.from_log {
        mask.learn_captured(statement)
    } else {
        mask.learn_written(statement)
    }
    for proposal in trials().map(|trial| &trial.proposal) {
        // A file's proposals go by its name, and those passed from Python by their number. Neither a model nor
        // the caller of `afs mcp` has been shown a value.
        let proposer = proposal.proposer.as_str();
        let is_users = proposer.ends_with(".json")
            || proposer.starts_with("proposal ")
            || proposer == "the caller"
            || proposal.authorship.is_some();
        for sql in proposal.setup.iter().chain(&proposal.query) {
            if is_users { mask.learn_written(sql) } else { mask.learn_advised(sql) }
        }
    }
    mask.learn_parameters(statement, &result.parameter_sets);
    result.inner.iter().for_each(|inner| mask.learn_captured(&inner.sql));
    let conditions =
        result.baseline.plan.nodes().flat_map(|node| [&node.filter, &node.index_condition]).flatten();
    let planned: BTreeSet<_> = conditions.flat_map(|sql| literals(sql)).collect();
    for trial in trials() {
        mask.learn_predicates(&trial.proposal.changes, |value| planned.contains(value));
    }
    result
        .winner
        .iter()
        .flat_map(|winner| &winner.proposal.query)
        .for_each(|query| mask.learn_derived(query));
}

fn announce(page: &mut Page, winner: &Trial, result: &Optimization, mask: &Mask) {
    let is_index = matches!(winner.proposal.kinds()[..], [kind] if kind.is_index());
    let title = mask.prose(&winner.proposal.title);
    (page.tone, page.verdict) = (Tone::Good, "A change won".to_owned());
    page.lead = format!(
        "The winner is {}: {}{title}",
        winner.proposal.id,
        if is_index { "an index on " } else { "" }
    );
    if let Some(measured) = &winner.measurement {
        page.verdict =
            format!("The statement is {}", timing::comparison(measured.speedup, true, measured.lower_bound));
        let (before, after) =
            (timing::time(measured.before_ms, measured.lower_bound), units::time(measured.after_ms));
        let basis = timing::interval(measured).map_or("measured".to_owned(), |it| format!("measured; {it}"));
        page.figure("Time", format!("{before} → {after}"), basis);
    }
    let (baseline, pages) =
        (&result.baseline.plan, |plan: &Plan| plan.root.buffers.map(|it| number(it.pages() as f64)));
    if let (Some(before), Some(after)) = (pages(baseline), winner.plan.as_ref().and_then(pages)) {
        let is_whole = baseline.triggers.is_empty() && baseline.deferred_ms.is_none();
        page.figure(
            "Pages read",
            format!("{before} → {after}"),
            if is_whole { "measured" } else { "measured, not counting triggers" },
        );
    }
    let work = [
        winner.storage.filter(|storage| storage.measured).map(|_| "measured".to_owned()),
        winner
            .build_ms
            .filter(|_| !winner.proposal.setup.is_empty())
            .map(|ms| format!("built in {}", units::time(ms))),
        winner.refresh_ms.map(|ms| format!("refreshed in {}", units::time(ms))),
    ];
    page.figure("Added storage", proposals::size(winner), joined(work.into_iter().flatten()));
    if let Some(verdict) = winner.verdict {
        let basis = if verdict == Verdict::Proven {
            "equal on the fork, and by construction"
        } else {
            "no counterexample was found"
        };
        // A report has the whole reason beside its samples, which a terminal leaves out.
        let reason = winner.verdict_reason.as_deref().filter(|_| mask.hides_nothing());
        page.figure("Same answer", verdict.to_string(), reason.unwrap_or(basis));
    }
}

fn concede(page: &mut Page, result: &Optimization) {
    let proposed = count(result.proposals.len() as f64, "proposal");
    let Some(ms) = result.baseline.ms else {
        (page.tone, page.verdict) = (Tone::Doubtful, "Estimates only".to_owned());
        page.lead = format!("Nothing was measured. The plan and the statistics gave {proposed}.");
        return;
    };
    page.verdict = "No winner".to_owned();
    page.lead = "Nothing that was tried is clearly faster and safe to adopt.".to_owned();
    page.figure("Time today", timing::time(ms, result.baseline.timed_out), "measured");
    let timed = result.proposals.iter().filter(|trial| trial.status == TrialStatus::Measured).count();
    page.figure("Considered", proposed, format!("{timed} timed"));
}

/// Their literals are the application's and not the user's own, so a report shows none.
fn neighbours(all: &[TunedStatement], mask: &Mask) -> [Block; 4] {
    let (redacting, rows) = (Mask::new(true), Vec::from_iter(all));
    let kept =
        all.iter().filter(|row| row.status == StatementStatus::Unchanged && row.speedup.is_none()).count();
    let kept =
        (kept > 0).then(|| format!("The plan stays as it is for {}.", count(kept as f64, "neighbour")));
    [
        statements::plot(statements::times(
            &rows,
            None,
            if mask.hides_nothing() { mask } else { &redacting },
        )),
        statements::prices(&rows),
        Block::Text(kept.unwrap_or_default()),
        statements::skipped(
            &Vec::from_iter(all.iter().filter(|row| row.status == StatementStatus::Skipped)),
            None,
            mask,
        ),
    ]
}

fn measurements(winner: &Trial, result: &Optimization, mask: &Mask) -> Vec<Block> {
    let Some(measured) = &winner.measurement else { return Vec::new() };
    let main = result.parameter_sets.first().map(|set| (set, measured));
    let origin = |set: &ParameterSet| {
        if timing::is_drawn(set) { format!("drawn ({})", set.origin) } else { set.origin.clone() }
    };
    let kept = winner.parameter_sets.iter().filter(|set| set.same_plan).map(origin);
    let kept = Some(Vec::from_iter(kept).join(", ")).filter(|origins| !origins.is_empty());
    let others = winner.parameter_sets.iter().filter_map(|set| Some((set, set.measurement.as_ref()?)));
    let variations = winner.suite.iter().flat_map(|suite| &suite.tests).map(|test| {
        let outcome = match (test.improvement_pct, test.error.as_ref(), test.skipped.as_ref()) {
            (Some(saved), ..) => format!("saves {saved:.1}% of the time"),
            (_, Some(error), _) => format!("failed: {}", mask.server_message(error)),
            (.., Some(why)) => format!("skipped: {}", mask.prose(why)),
            _ => String::new(),
        };
        vec![test.name.clone(), outcome]
    });
    let reason = sentence(&mask.prose(winner.verdict_reason.as_deref().unwrap_or_default()));
    vec![
        Block::background([timing::samples(measured), Block::Text(reason)]),
        timing::parameter_sets(main.into_iter().chain(others), mask),
        Block::Text(
            kept.map(|origins| format!("The plan stays as it is for these: {origins}.")).unwrap_or_default(),
        ),
        Block::folded(
            "On variations of the statement",
            [Block::table(&["Variation", "Measured"], variations)],
        ),
    ]
}
