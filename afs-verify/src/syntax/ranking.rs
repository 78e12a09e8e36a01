//! The query that tells which rows of a result tie.
//!
//! The server does the ranking, so collations and keys that are not returned count as they do in the sort.

use afs_core::{Engine, ResultColumn};
use afs_sql::tree::{any_expr, folded, function_name, output, peel, sort_keys};
use sqlparser::ast::{Expr, OrderByExpr, Query, SelectItem, SetExpr, Value};

use super::{limit_and_offset, same_name};

pub(super) fn ranked(
    query: &Query,
    columns: &[ResultColumn],
    volatile: &[String],
    engine: Engine,
) -> Option<String> {
    let mut inner = query.clone();
    let with = inner.with.take().map(|with| format!("{with} ")).unwrap_or_default();
    (inner.limit_clause, inner.fetch, inner.locks) = (None, None, Vec::new());

    let (mut width, mut keys) = (columns.len(), Vec::new());
    for key in sort_keys(query) {
        let position = match output_positions(&key.expr, columns, engine)[..] {
            [_, _, ..] if engine == Engine::DuckDb => Some(last_alias(&key.expr, query, columns.len())?),
            // PostgreSQL allows a shared name only for equal expressions.
            ref positions => positions.first().copied(),
        };
        if is_volatile(&key.expr, position, query, volatile) {
            break;
        }
        let position = match (position, &mut *inner.body) {
            (Some(position), _) => position,
            (None, SetExpr::Select(select)) => {
                let alias = format!("afs_key_{width}").as_str().into();
                select.projection.push(SelectItem::ExprWithAlias { expr: key.expr.clone(), alias });
                width += 1;
                width - 1
            }
            (None, _) => return None,
        };
        let expr = Expr::Identifier(format!("c{position}").as_str().into());
        keys.push(OrderByExpr { expr, ..key.clone() }.to_string());
    }

    let (limit, offset) = limit_and_offset(query);
    let count = |expr: Option<&Expr>, absent: u64| {
        expr.map_or(absent.to_string(), |expr| format!("COALESCE(CAST({expr} AS bigint), {absent})"))
    };
    let (offset, limit) = (count(offset, 0), count(limit, if query.fetch.is_some() { 1 } else { 1 << 60 }));
    let all_keys = !keys.is_empty() && keys.len() == sort_keys(query).len();
    let (fetch, qualify) = match engine {
        Engine::PostgreSql if all_keys => {
            (format!(" FETCH FIRST ({offset} + {limit}) ROWS WITH TIES"), String::new())
        }
        Engine::DuckDb if all_keys => (String::new(), format!(" QUALIFY afs_rank <= {offset} + {limit}")),
        _ => Default::default(),
    };
    let names = |count: usize| (0..count).map(|at| format!("c{at}")).collect::<Vec<_>>().join(", ");
    let rank =
        if keys.is_empty() { "1".into() } else { format!("rank() OVER (ORDER BY {})", keys.join(", ")) };
    // The limit is returned so that a parameter that only it uses still has a type.
    Some(format!(
        "{with}SELECT {}, {rank} AS afs_rank, {offset}, {limit} FROM ({inner}{fetch}) AS afs_rows ({}){qualify} \
         ORDER BY afs_rank",
        names(columns.len()),
        names(width),
    ))
}

/// The result columns that a sort key names. A bare name means a result column before it means a table's.
fn output_positions(key: &Expr, columns: &[ResultColumn], engine: Engine) -> Vec<usize> {
    match peel(key) {
        Expr::Identifier(name) => {
            (0..columns.len()).filter(|&at| same_name(&columns[at].name, &folded(name), engine)).collect()
        }
        Expr::Value(value) => match &value.value {
            Value::Number(number, _) => {
                number.parse::<usize>().ok().and_then(|number| number.checked_sub(1)).into_iter().collect()
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// Of columns that share a name, DuckDB sorts by the last that got it through `AS`. `None` where a star hides
/// which that is.
fn last_alias(key: &Expr, query: &Query, width: usize) -> Option<usize> {
    let (Expr::Identifier(name), SetExpr::Select(select)) = (peel(key), &*query.body) else { return None };
    let items = &select.projection;
    let at = items.iter().rposition(|item| {
        matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value.eq_ignore_ascii_case(&name.value))
    })?;
    let is_one_column = |item: &SelectItem| {
        output(item).is_some()
            && !any_expr(item, |expr| matches!(expr, Expr::Function(it) if function_name(it) == "columns"))
    };
    if items[..at].iter().all(is_one_column) {
        Some(at)
    } else {
        width.checked_sub(items.len() - at).filter(|_| items[at..].iter().all(is_one_column))
    }
}

/// Whether the key is drawn by chance. A user's function is volatile unless declared otherwise, so only a
/// call with no arguments counts.
fn is_volatile(key: &Expr, position: Option<usize>, query: &Query, volatile: &[String]) -> bool {
    let draws = |expr: &Expr| {
        matches!(expr, Expr::Function(function)
            if function.args.to_string() == "()" && volatile.contains(&function_name(function)))
    };
    match (position, &*query.body) {
        (Some(at), SetExpr::Select(select)) => {
            select.projection.get(at).is_some_and(|item| any_expr(item, draws))
        }
        _ => any_expr(key, draws),
    }
}
