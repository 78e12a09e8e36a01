//! Three variations of a statement, which show whether a gain holds beyond its exact text.

use afs_core::{Catalog, Column, Engine, Statement, Table, TableName, TypeCategory, quote_ident};
use sqlparser::ast::{
    self, Distinct, Expr, OrderBy, OrderByExpr, OrderByKind, Query, Select, SelectItem, TableFactor,
};

use crate::tree::{folded, sort_keys};
use crate::{parse, parse_expr};

/// Varied text, or why the variation does not apply.
type Varied<T = String> = Result<T, String>;

/// A statement and its rewrite with a limit, with one more filter, and with one more sort key. The two may read
/// different tables, so the filter goes on their result. No value from the tables goes into them.
pub fn suite_variants(
    original: &Statement,
    rewrite: &str,
    catalog: &Catalog,
) -> Vec<(&'static str, Varied<(String, String)>)> {
    let both = query_of(original).and_then(|query| Ok((query, query_of(&original.with_sql(rewrite))?)));
    let vary = |how: &dyn Fn(&Query, Query) -> Varied| {
        let (original, rewrite) = both.clone()?;
        Ok((how(&original, original.clone())?, how(&original, rewrite)?))
    };
    vec![
        ("limit", vary(&|_, query| limited(query))),
        ("filter", vary(&|original, query| result_filtered(original, &query, catalog))),
        ("sort", vary(&|original, query| sorted(sort_position(original, catalog)?, query))),
    ]
}

fn query_of(statement: &Statement) -> Varied<Query> {
    if statement.kind.is_write() {
        return Err("the statement changes or locks rows".to_owned());
    }
    match parse(&statement.sql, Engine::PostgreSql).ok().and_then(|mut statements| statements.pop()) {
        Some(ast::Statement::Query(query)) => Ok(*query),
        _ => Err("the statement could not be parsed".to_owned()),
    }
}

fn limited(query: Query) -> Varied {
    if query.limit_clause.is_some() || query.fetch.is_some() {
        return Err("the statement has a limit or an offset already".to_owned());
    }
    Ok(format!("{query} LIMIT 10"))
}

/// A condition that keeps some of the rows, with its rank: recent dates are the most lifelike.
fn condition(column: &Column, name: &str) -> Option<(u8, String)> {
    match column.category {
        TypeCategory::Date | TypeCategory::Timestamp | TypeCategory::TimestampTz => {
            Some((0, format!("{name} > now() - INTERVAL '30 days'")))
        }
        TypeCategory::Integer | TypeCategory::Decimal => Some((1, format!("{name} % 2 = 0"))),
        TypeCategory::Text => Some((2, format!("{name} >= 'm'"))),
        _ => None,
    }
}

fn result_filtered(original: &Query, query: &Query, catalog: &Catalog) -> Varied {
    let columns = outputs(original, catalog).into_iter().zip(1..);
    let conditions = columns.filter_map(|(column, n)| Some((condition(column?, &format!("column_{n}"))?, n)));
    let ((_, added), position) = conditions.min().ok_or("the result has no plain column to filter on")?;
    let names: Vec<_> = (1..=position).map(|n| format!("column_{n}")).collect();
    Ok(format!("SELECT * FROM ({query}) AS varied ({}) WHERE {added}", names.join(", ")))
}

/// The position of an output column that sorts and is not yet a sort key.
fn sort_position(query: &Query, catalog: &Catalog) -> Varied<usize> {
    use TypeCategory::{Array, Geometry, Json, Other};
    let is_new = |column: &Column, position: usize| {
        let names = |key: &OrderByExpr| reference(&key.expr).is_some_and(|(_, name)| name == column.name);
        !sort_keys(query).iter().any(|key| names(key) || key.expr.to_string() == position.to_string())
    };
    let sorts = |column: &Column| !matches!(column.category, Array | Geometry | Json | Other);
    let mut columns = outputs(query, catalog).into_iter().zip(1..);
    let found = columns.find(|(column, n)| column.is_some_and(|column| sorts(column) && is_new(column, *n)));
    found
        .map(|(_, position)| position)
        .ok_or_else(|| "the result has no other plain column to sort by".to_owned())
}

fn sorted(position: usize, mut query: Query) -> Varied {
    if query.order_by.is_none() && select(&query).is_some_and(|s| matches!(s.distinct, Some(Distinct::On(_))))
    {
        return Err("DISTINCT ON fixes the leading sort keys".to_owned());
    }
    let unsorted = OrderBy { kind: OrderByKind::Expressions(Vec::new()), interpolate: None };
    if let OrderByKind::Expressions(keys) = &mut query.order_by.get_or_insert(unsorted).kind {
        keys.push(OrderByExpr {
            expr: expression(&position.to_string())?,
            options: Default::default(),
            with_fill: None,
        });
    }
    Ok(query.to_string())
}

fn expression(sql: &str) -> Varied<Expr> {
    parse_expr(sql, Engine::PostgreSql).map_err(|error| error.message().to_owned())
}

fn select(query: &Query) -> Option<&Select> {
    query.body.as_select()
}

/// A column reference's table, if it names one, and its column.
fn reference(expr: &Expr) -> Option<(Option<String>, String)> {
    match expr {
        Expr::Identifier(column) => Some((None, folded(column))),
        Expr::CompoundIdentifier(parts) => match parts.as_slice() {
            [.., table, column] => Some((Some(quote_ident(&folded(table))), folded(column))),
            _ => None,
        },
        _ => None,
    }
}

/// The tables and views of the outer `FROM`, each with its quoted alias.
fn sources<'c>(query: &Query, catalog: &'c Catalog) -> Vec<(String, &'c Table)> {
    let ctes: Vec<_> =
        query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| folded(&cte.alias.name)).collect();
    let from = select(query).into_iter().flat_map(|select| &select.from);
    let factors =
        from.flat_map(|item| std::iter::once(&item.relation).chain(item.joins.iter().map(|j| &j.relation)));
    let source = |factor: &TableFactor| {
        let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
        let parts = name.0.iter().map(|part| part.as_ident().map(folded)).collect::<Option<Vec<_>>>()?;
        let name = match parts.as_slice() {
            [name] if !ctes.contains(name) => TableName::new("", name),
            [.., schema, name] => TableName::new(schema, name),
            _ => return None,
        };
        let alias = match alias {
            Some(alias) => alias.columns.is_empty().then(|| folded(&alias.name))?,
            None => name.name.clone(),
        };
        Some((quote_ident(&alias), catalog.table(&name)?))
    };
    factors.filter_map(source).collect()
}

/// For the leading columns of the result, the table column that each is, if it is one.
fn outputs<'c>(query: &Query, catalog: &'c Catalog) -> Vec<Option<&'c Column>> {
    let sources = sources(query, catalog);
    let mut outputs = Vec::new();
    let Some(select) = select(query) else { return outputs };
    let one_table = matches!(select.from.as_slice(), [only] if only.joins.is_empty());
    for item in &select.projection {
        match (item, sources.as_slice()) {
            (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }, _) => {
                outputs.push(reference(expr).and_then(|(qualifier, column)| {
                    let named =
                        sources.iter().filter(|(alias, _)| qualifier.as_ref().is_none_or(|q| q == alias));
                    named.into_iter().find_map(|(_, table)| table.column(&column))
                }));
            }
            (_, [(_, table)]) if one_table => outputs.extend(table.columns.iter().map(Some)),
            _ => break,
        }
    }
    outputs
}

#[cfg(test)]
mod tests {
    use afs_core::StatementKind;

    use super::*;
    use crate::testing::shop;

    fn variants(sql: &str) -> Vec<Varied> {
        let statement = Statement::new(sql, StatementKind::Select);
        suite_variants(&statement, sql, &shop()).into_iter().map(|(_, pair)| Ok(pair?.0)).collect()
    }

    #[test]
    fn a_query_gets_three_variations() {
        assert_eq!(
            variants("SELECT id, note FROM sale s WHERE id = 1 OR id = 2 ORDER BY id -- end"),
            [
                "SELECT id, note FROM sale s WHERE id = 1 OR id = 2 ORDER BY id LIMIT 10",
                "SELECT * FROM (SELECT id, note FROM sale s WHERE id = 1 OR id = 2 ORDER BY id) AS varied (column_1) \
                 WHERE column_1 % 2 = 0",
                "SELECT id, note FROM sale s WHERE id = 1 OR id = 2 ORDER BY id, 2",
            ]
            .map(|sql| Ok(sql.to_owned()))
        );
    }

    #[test]
    fn variations_that_do_not_apply_are_skipped() {
        let skipped = variants("WITH sale AS (SELECT 1 AS n) SELECT count(*) FROM sale LIMIT 1");
        assert!(skipped.iter().all(Result::is_err), "{skipped:?}");
    }

    #[test]
    fn a_rewrite_is_varied_like_its_original() {
        let original = Statement::new("SELECT count(*), day FROM sale GROUP BY 2", StatementKind::Select);
        let pairs = suite_variants(&original, "SELECT n, d FROM totals", &shop());
        let rewrites: Vec<_> = pairs.into_iter().map(|(_, pair)| pair.unwrap().1).collect();
        assert_eq!(
            rewrites,
            [
                "SELECT n, d FROM totals LIMIT 10",
                "SELECT * FROM (SELECT n, d FROM totals) AS varied (column_1, column_2) \
                 WHERE column_2 > now() - INTERVAL '30 days'",
                "SELECT n, d FROM totals ORDER BY 2",
            ]
        );
    }
}
