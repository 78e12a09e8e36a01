//! From two statements to a verdict.

use std::borrow::Cow;
use std::collections::BTreeSet;

use afs_core::{
    Call, Catalog, Description, Engine, ErrorKind, Phase, QueryExecutor, Reach, Result, ResultColumn,
    StatementKind, Table, TableKind, Verdict,
};

use crate::answer::Layout;
use crate::data::{self, Candidate, OnData};
use crate::judge::{
    HOUSEKEEPING, Judge, Side, is_statement_error, rolled_back, run_all, tolerate, with_setup,
};
use crate::search::Search;
use crate::syntax::{self, Shape};
use crate::{Check, DataOutcome, Finding, verdict};

/// Finds out whether the candidate keeps the original's answer.
///
/// The session must be on a fork that nothing else uses meanwhile: its tables are locked and emptied, in a
/// transaction that is rolled back.
///
/// # Errors
///
/// When the original or the setup fails, or the session does. A candidate that fails is
/// [`Verdict::Different`].
pub async fn check(session: &dyn QueryExecutor, check: &Check<'_>) -> Result<Finding> {
    // One transaction holds `now()` still for both statements.
    rolled_back(session, Box::pin(decide(session, check))).await
}

async fn decide(session: &dyn QueryExecutor, check: &Check<'_>) -> Result<Finding> {
    let engine = session.database().engine;
    let (original, candidate) = (&check.original.statement.sql, &check.candidate.statement.sql);
    let tree = syntax::tree(original, engine);
    let same_text = !check.is_heavy()
        && !check.always_search
        && (original == candidate || tree.is_some() && tree == syntax::tree(candidate, engine));

    let described = session.describe(&check.original).await?;
    let (theirs, their_reach) = if same_text {
        (described.clone(), check.reach.clone())
    } else {
        match inspect_candidate(session, check).await? {
            Ok(inspected) => inspected,
            Err(error) if matches!(error.kind(), ErrorKind::Refused | ErrorKind::Unsupported) => {
                let reason = format!("the rewrite was not run: {}", error.message());
                return Ok(Finding::new(Verdict::Inconclusive, reason));
            }
            Err(error) => {
                return Ok(Finding::new(
                    Verdict::Different,
                    format!("the rewrite fails: {}", error.message()),
                ));
            }
        }
    };
    if let Some(reason) = other_signature(&described, &theirs, engine) {
        return Ok(Finding::new(Verdict::Different, reason));
    }

    let reaches = [check.reach, &their_reach];
    let catalog = full_catalog(session, check, reaches, same_text).await?;
    let kinds = [check.original.statement.kind, check.candidate.statement.kind];
    let writes =
        kinds.iter().any(|kind| kind.is_write()) || reaches.iter().any(|reach| !reach.written.is_empty());
    let only_alters = kinds.iter().all(|kind| matches!(kind, StatementKind::Update | StatementKind::Delete));
    let volatile = &check.reach.volatile_functions;
    let judge = Judge {
        session,
        elsewhere: None,
        original: Side { call: check.original.clone(), parameters: described.parameters.len() },
        candidate: Side { call: check.candidate.clone(), parameters: theirs.parameters.len() },
        shape: Shape::of(original, &described.columns, &catalog, volatile, engine),
        layouts: layouts(&described, &catalog, reaches, writes),
        setup: &check.setup,
        varies: writes || !volatile.is_empty(),
        inserts: writes && (!only_alters || catalog.tables.iter().any(|table| !table.triggers.is_empty())),
        deadline: None,
    };
    let ties = (!same_text)
        .then(|| Shape::of(candidate, &theirs.columns, &catalog, &their_reach.volatile_functions, engine));
    let relation = ties.as_ref().map_or(Candidate::SameText, |ties| {
        Candidate::Rewrite(ties.shuffled.as_deref().filter(|_| ties.has_inner_ties))
    });

    let on_data = if check.original.statement.params.len() < described.parameters.len() {
        OnData::new(DataOutcome::NotRun, "the parameters have no values, so the fork's data was not compared")
    } else {
        check.progress.enter(Phase::Verifying).step("Comparing the answers");
        data::compare(&judge, relation).await?
    };
    let search = Search {
        check,
        catalog: &catalog,
        reaches,
        parameters: &described.parameters,
        setup_apart: check.is_heavy()
            && !check.setup.is_empty()
            && (original == candidate || reshapes(session, check, &described).await?),
    };
    let searched = if same_text { None } else { Some(Box::pin(search.run(&judge)).await) };
    let mut finding = verdict::weigh(on_data, searched.transpose()?, check.proof);
    finding.witness_answers_are_generated = finding.witness.is_some() && search.reads_only_generated_rows();
    Ok(finding)
}

/// Whether the setup changes the original's columns, as a new column does to `SELECT *`.
async fn reshapes(session: &dyn QueryExecutor, check: &Check<'_>, described: &Description) -> Result<bool> {
    if !check.original.statement.sql.contains('*') {
        return Ok(false);
    }
    let after = rolled_back(session, async {
        // The setup is quick on empty tables.
        session.empty(&check.reach.tables, HOUSEKEEPING).await?;
        run_all(session, &check.setup).await?;
        session.describe(&check.original).await
    });
    Ok(tolerate(after.await)?.is_none_or(|after| after.columns != described.columns))
}

/// What a statement can touch, even if its parameters have no values yet.
pub async fn reach(session: &dyn QueryExecutor, call: &Call) -> Result<Reach> {
    let mut call = call.clone();
    let parameters = session.describe(&call).await?.parameters.len();
    call.statement.params.resize(parameters, None);
    session.reach(&call).await
}

/// The candidate's columns and reach, or its own error.
async fn inspect_candidate(
    session: &dyn QueryExecutor,
    check: &Check<'_>,
) -> Result<Result<(Description, Reach)>> {
    let inspect =
        || async { Ok((session.describe(&check.candidate).await?, reach(session, &check.candidate).await?)) };
    // A setup can take long, and most candidates can be described without theirs.
    let mut inspected = inspect().await;
    if !check.setup.is_empty() && (inspected.is_err() || check.is_heavy()) {
        inspected = with_setup(session, &check.setup, inspect()).await?;
    }
    match inspected {
        Err(error) if !is_statement_error(&error) => Err(error),
        inspected => Ok(inspected),
    }
}

fn other_signature(original: &Description, candidate: &Description, engine: Engine) -> Option<String> {
    let (ours, theirs) = (&original.columns, &candidate.columns);
    if ours.len() != theirs.len() {
        let names = |columns: &[ResultColumn]| {
            columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ")
        };
        return Some(format!(
            "the original returns the columns ({}) and the rewrite ({})",
            names(ours),
            names(theirs)
        ));
    }
    if candidate.parameters.len() > original.parameters.len() {
        return Some(format!(
            "the rewrite takes ${}, which the original does not",
            candidate.parameters.len()
        ));
    }
    ours.iter().zip(theirs).zip(1..).find_map(|((a, b), position)| {
        if !syntax::same_name(&a.name, &b.name, engine) {
            Some(format!(
                "column {position} is named {} in the original and {} in the rewrite",
                a.name, b.name
            ))
        } else {
            (a.type_name != b.type_name).then(|| {
                format!(
                    "column {} is {} in the original and {} in the rewrite",
                    a.name, a.type_name, b.type_name
                )
            })
        }
    })
}

/// The caller's catalog, or a wider one where the statements reach beyond it.
async fn full_catalog<'a>(
    session: &dyn QueryExecutor,
    check: &Check<'a>,
    reaches: [&Reach; 2],
    same_text: bool,
) -> Result<Cow<'a, Catalog>> {
    let tables: Vec<_> = reaches.iter().flat_map(|reach| reach.tables.iter().cloned()).collect();
    let complete = reaches.iter().all(|reach| reach.complete);
    let known = complete && tables.iter().all(|name| check.catalog.table(name).is_some());
    if known || same_text || check.is_heavy() {
        return Ok(Cow::Borrowed(check.catalog));
    }
    Ok(Cow::Owned(session.catalog(complete.then_some(tables.as_slice())).await?))
}

fn layouts(described: &Description, catalog: &Catalog, reaches: [&Reach; 2], writes: bool) -> Vec<Layout> {
    let mut written: Vec<&Table> =
        reaches.iter().flat_map(|reach| &reach.written).filter_map(|name| catalog.table(name)).collect();
    if writes && reaches.iter().any(|reach| !reach.complete) {
        written.extend(catalog.relations());
    }
    let stored =
        written.into_iter().filter(|table| matches!(table.kind, TableKind::Table | TableKind::Partitioned));
    let names: BTreeSet<_> = stored.map(|table| &catalog.root(table).name).collect();
    let effect = |table: &Table| {
        let columns = table.columns.iter().map(|column| {
            let mut result = ResultColumn::default();
            result.name.clone_from(&column.name);
            result.type_name.clone_from(&column.base_type);
            result.category = column.category;
            result
        });
        Layout { table: Some(table.name.clone()), columns: columns.collect() }
    };
    let returned = Layout { table: None, columns: described.columns.clone() };
    std::iter::once(returned)
        .chain(names.into_iter().filter_map(|name| catalog.table(name)).map(effect))
        .collect()
}
