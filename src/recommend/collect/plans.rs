//! Each costly statement's plan, and the cheap fixes that the proposers see in it. No statement runs.

use afs_bench::or_nothing;
use afs_core::{
    Call, Case, Catalog, Evidence, Kind, Plan, PlanNode, Proposer, QueryExecutor, Result, Statement,
    StatementKind,
};
use afs_propose::{RewriteProposer, likeliest_index};
use afs_recommend::{Input, Query, Rewrite};
use afs_sql::parameters::{Slot, Template};
use serde_json::{Value, json};

use super::LIMIT;
use crate::parameters::{self, Form};

const MOST_PLANS: usize = 200;
/// The rows of a usual page of results.
const PAGE_ROWS: f64 = 20.0;
const MOST_REWRITES: usize = 4;
/// No rewrite of a quicker statement could save enough to count.
const WORTH_REWRITING_MS: f64 = 1.0;

pub(super) async fn read(session: &dyn QueryExecutor, catalog: &Catalog, input: &mut Input) -> Result<()> {
    let queries = input.workload.queries.iter_mut().filter_map(|query| {
        let statement = afs_sql::read_statement(&query.sql_text).ok()?.statement;
        (statement.kind != StatementKind::Insert).then_some((query, statement))
    });
    for (query, statement) in Vec::from_iter(queries.take(MOST_PLANS)) {
        or_nothing(Box::pin(study(session, catalog, query, statement)).await)?;
    }
    Ok(())
}

async fn study(
    session: &dyn QueryExecutor,
    catalog: &Catalog,
    query: &mut Query,
    statement: Statement,
) -> Result<()> {
    let mut evidence = Evidence::default();
    evidence.plan = generic_plan(session, &statement, query.avg_rows).await?;
    query.plan = Some(explained(&evidence.plan.root));
    evidence.statement = statement.with_sql(&Template::new(&statement.sql)?.sql);
    (evidence.catalog, evidence.kinds) = (catalog.clone(), vec![Kind::Index]);
    query.missing_index = likeliest_index(&evidence, query.avg_pages);
    if statement.kind.is_write() || query.avg_elapsed_time_ms < WORTH_REWRITING_MS {
        return Ok(());
    }
    evidence.kinds = vec![Kind::QueryRewrite];
    let drafts = RewriteProposer.propose(&evidence, &[]).await?.into_iter();
    let exact = drafts.filter(|it| it.proof.is_some() && it.setup.is_empty() && it.settings.is_empty());
    for draft in Vec::from_iter(exact.take(MOST_REWRITES)) {
        let mut rewrite = Rewrite::default();
        (rewrite.sql, rewrite.transforms) = (draft.query.unwrap_or_default(), draft.transforms);
        if let Some(plan) =
            or_nothing(generic_plan(session, &statement.with_sql(&rewrite.sql), query.avg_rows).await)?
        {
            rewrite.plan = explained(&plan.root);
            query.rewrites.push(rewrite);
        }
    }
    Ok(())
}

/// The plan for no particular values, but that a limit is the number of rows that calls return.
async fn generic_plan(session: &dyn QueryExecutor, statement: &Statement, rows: Option<f64>) -> Result<Plan> {
    let template = Template::new(&statement.sql)?;
    // Where calls return different numbers of rows, some do not reach their limit.
    let rows = rows.unwrap_or(0.0);
    let limit = if rows.fract() == 0.0 && rows > 0.0 { rows } else { rows.ceil() + PAGE_ROWS };
    let value = |(slot, number): (&Slot, usize)| match slot {
        Slot::Limit => limit.to_string(),
        Slot::Offset => "0".to_owned(),
        _ => format!("${number}"),
    };
    let sql = afs_sql::bind(&template.sql, &Vec::from_iter(template.slots.iter().zip(1..).map(value)))?;
    let mut call = Call::new(statement.with_sql(&sql), LIMIT);
    if parameters::count(&sql) > 0 {
        call = Form::new(session, &call).await?.stand_in()?;
        call.statement.params.fill(None);
    }
    session.explain(&Case::new(call, "given").generic().call).await
}

/// A step as `EXPLAIN` prints it, without its conditions.
fn explained(step: &PlanNode) -> Value {
    let mut fields = json!({
        "Node Type": step.node_type,
        "Strategy": step.variant.as_ref().filter(|_| step.operator().is_aggregate()),
        "Parent Relationship": step.relationship,
        "Parallel Aware": step.parallel.then_some(true),
        "Workers Planned": step.workers,
        "Schema": step.table.as_ref().map(|table| &table.schema),
        "Relation Name": step.table.as_ref().map(|table| &table.name),
        "Total Cost": step.total_cost,
        "Plan Rows": step.estimated_rows,
        "Plans": (!step.children.is_empty()).then(|| Vec::from_iter(step.children.iter().map(explained))),
    });
    fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    fields
}
