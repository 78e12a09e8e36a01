//! Rows that are used as documents, and documents that are used as rows.

use serde_json::json;

use super::{DetectedPattern, Level, PatternType, metrics};
use crate::advisor::Advisor;
use crate::number::{share, tidy};
use crate::schema::TableId;

pub(super) fn detect(advisor: &Advisor<'_>, id: TableId) -> Option<DetectedPattern> {
    let (thresholds, statements, table) =
        (&advisor.options.thresholds, &advisor.statements, &advisor.tables.list[id]);
    statements.on(id).next()?;
    let all = statements.per_day_where(id, |_, _| true);
    let select_all = share(statements.per_day_where(id, |_, used| used.whole_row), all);
    let with_children = share(statements.per_day_where(id, |_, used| used.with_children), all);
    let aggregates = share(statements.per_day_where(id, |statement, _| statement.aggregates), all);
    let many_joins = share(statements.per_day_where(id, |statement, _| statement.join_count > 2), all);
    let multi_column = share(
        statements.per_day_where(id, |_, used| used.updated.len() > 1),
        statements.per_day_where(id, |_, used| used.updates()),
    );
    let nullable = table.columns.iter().filter(|column| column.input.nullable == Some(true)).count();
    let nullable = tidy(100.0 * share(nullable as f64, table.columns.len() as f64));
    let sparse = if nullable > thresholds.document_nullable_percentage { 1.0 } else { 0.0 };

    let document_score = tidy(0.4 * select_all + 0.3 * with_children + 0.2 * sparse + 0.1 * multi_column);
    let relational_score = tidy(0.5 * aggregates + 0.5 * many_joins);
    let net = tidy(document_score - relational_score);
    if net.abs() <= thresholds.document_min_net_score {
        return None;
    }

    let (label, percent) = (&table.label, |fraction: f64| tidy(100.0 * fraction));
    let (pattern_type, description, figures, recommendation_hint) = if net > 0.0 {
        (
            PatternType::DocumentCandidate,
            format!(
                "{label} is used as whole objects: {:.0}% of its executions fetch every column, and {:.0}% fetch its children",
                percent(select_all),
                percent(with_children)
            ),
            json!({
                "document_score": document_score,
                "relational_score": relational_score,
                "select_all_percentage": percent(select_all),
                "child_fetch_percentage": percent(with_children),
                "nullable_column_percentage": nullable,
                "multi_column_update_percentage": percent(multi_column),
            }),
            format!("Serve {label} as JSON documents"),
        )
    } else {
        // A table with no document in it is relational already.
        let documents = Some(table.names(advisor.document_columns(id))).filter(|names| !names.is_empty())?;
        (
            PatternType::RelationalCandidate,
            format!(
                "{label} holds documents, but {:.0}% of its executions aggregate and {:.0}% have over two joins",
                percent(aggregates),
                percent(many_joins)
            ),
            json!({
                "document_score": document_score,
                "relational_score": relational_score,
                "aggregate_query_percentage": percent(aggregates),
                "join_query_percentage": percent(many_joins),
                "document_columns": documents,
            }),
            format!("Give the queried fields of {label} columns of their own"),
        )
    };
    Some(DetectedPattern {
        pattern_id: format!("{}_{label}", pattern_type.name()),
        pattern_type,
        severity: Level::Medium,
        confidence: net.abs(),
        affected_objects: vec![label.clone()],
        description,
        metrics: metrics(figures),
        recommendation_hint,
    })
}
