//! From two statements to a verdict.

use std::borrow::Cow;
use std::collections::BTreeSet;

use afs_core::{Catalog, Description, QueryExecutor, Reach, Result, ResultColumn, Table, TableKind, Verdict};

use crate::answer::Layout;
use crate::data::{self, OnData};
use crate::judge::{Judge, Side, is_statement_error, rolled_back, with_setup};
use crate::syntax::{self, Shape};
use crate::{Check, DataOutcome, Finding};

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
        && (original == candidate || tree.is_some() && tree == syntax::tree(candidate, engine));

    let described = session.describe(&check.original).await?;
    let (theirs, their_reach) = if same_text {
        (described.clone(), check.reach.clone())
    } else {
        match inspect_candidate(session, check).await? {
            Ok(inspected) => inspected,
            Err(error) => {
                return Ok(Finding::new(
                    Verdict::Different,
                    format!("the rewrite fails: {}", error.message()),
                ));
            }
        }
    };
    if let Some(reason) = other_signature(&described, &theirs) {
        return Ok(Finding::new(Verdict::Different, reason));
    }

    let reaches = [check.reach, &their_reach];
    let catalog = full_catalog(session, check, reaches, same_text).await?;
    let writes = check.original.statement.kind.is_write() || check.candidate.statement.kind.is_write();
    let volatile = &check.reach.volatile_functions;
    let judge = Judge {
        session,
        original: Side { call: check.original.clone(), parameters: described.parameters.len() },
        candidate: Side { call: check.candidate.clone(), parameters: theirs.parameters.len() },
        shape: Shape::of(original, &described.columns, &catalog, volatile, engine),
        layouts: layouts(&described, &catalog, reaches, writes),
        setup: &check.setup,
        varies: writes || !volatile.is_empty(),
    };

    let on_data = if check.original.statement.params.len() < described.parameters.len() {
        OnData::new(DataOutcome::NotRun, "the parameters have no values, so the fork's data was not compared")
    } else {
        check.progress.step("Comparing the answers");
        data::compare(&judge, same_text).await?
    };
    let mut finding = match on_data.comparison.outcome {
        DataOutcome::Different => Finding::new(Verdict::Different, &on_data.summary),
        DataOutcome::Unclear | DataOutcome::RewriteTimedOut => {
            Finding::new(Verdict::Inconclusive, &on_data.summary)
        }
        _ if same_text => {
            Finding::new(Verdict::Proven, format!("the text is unchanged, and {}", on_data.summary))
        }
        _ if check.proof => {
            Finding::new(Verdict::Proven, format!("the rule's conditions hold, and {}", on_data.summary))
        }
        _ => Finding::new(Verdict::Inconclusive, &on_data.summary),
    };
    finding.data = on_data.comparison;
    finding.undetermined = on_data.undetermined;
    Ok(finding)
}

/// The candidate's columns and reach, or its own error.
async fn inspect_candidate(
    session: &dyn QueryExecutor,
    check: &Check<'_>,
) -> Result<Result<(Description, Reach)>> {
    let inspect = || async {
        let description = session.describe(&check.candidate).await?;
        let mut call = check.candidate.clone();
        call.statement.params.clone_from(&check.original.statement.params);
        call.statement.params.resize(description.parameters.len(), None);
        Ok((description, session.reach(&call).await?))
    };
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

fn other_signature(original: &Description, candidate: &Description) -> Option<String> {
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
        if a.name != b.name {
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
        written.extend(&catalog.tables);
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
