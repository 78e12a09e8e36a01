//! One `SELECT` with its `ORDER BY` and `LIMIT`, in a form that is easy to take apart. It prints as SQL.

mod edits;
mod keys;
mod page;
mod properties;

use std::fmt;

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    ColumnRef, alias_of, all_of, conjuncts, find_here, free_columns, list, mentions, parse_query, parts,
    push_new, quoted,
};
use afs_sql::tree::sort_keys;
use sqlparser::ast::{
    Delete, Distinct, Expr, Fetch, FromTable, GroupByExpr, JoinConstraint, JoinOperator, LimitClause,
    OrderByExpr, OrderBySort, Query, SelectItem, Statement, TableAlias, TableFactor, Update,
    UpdateTableFromKind, With,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    pub with: Option<With>,
    /// Empty for `DISTINCT`; the keys for `DISTINCT ON`.
    pub distinct: Option<Vec<Expr>>,
    pub items: Vec<(Expr, String)>,
    /// Joined from left to right.
    pub from: Vec<Source>,
    pub filters: Vec<Expr>,
    pub group: Vec<Expr>,
    pub having: Vec<Expr>,
    pub order: Vec<OrderByExpr>,
    pub limit: Option<LimitClause>,
    pub fetch: Option<Fetch>,
}

#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub alias: String,
    pub factor: TableFactor,
    pub join: Join,
    pub on: Vec<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Join {
    Comma,
    Inner,
    Left,
}

impl Source {
    /// A subquery, which is `LATERAL` if it takes columns from any of `beside`.
    pub fn derived(alias: &str, query: &dyn fmt::Display, beside: &[Source]) -> Option<Self> {
        let subquery = Box::new(parse_query(&query.to_string())?);
        let lateral = beside.iter().any(|source| source.alias != alias && mentions(&subquery, &source.alias));
        let name = TableAlias { explicit: true, name: quoted(alias), columns: Vec::new(), at: None };
        let factor = TableFactor::Derived { lateral, subquery, alias: Some(name), sample: None };
        Some(Self { alias: alias.to_owned(), factor, join: Join::Inner, on: Vec::new() })
    }

    /// A table or CTE, given as SQL.
    pub fn named(alias: &str, name: &str) -> Option<Self> {
        let query = parse_query(&format!("SELECT 1 FROM {name} AS {}", quoted(alias)))?;
        let factor = query.body.as_select()?.from.first()?.relation.clone();
        Some(Self { alias: alias.to_owned(), factor, join: Join::Inner, on: Vec::new() })
    }

    pub fn joined(self, join: Join, on: Vec<Expr>) -> Self {
        Self { join, on, ..self }
    }

    /// Whether a subquery with the same columns can take its place.
    pub fn is_free(&self, facts: &Facts) -> bool {
        facts.relations.get(&self.alias).is_some_and(|relation| !relation.fixed)
    }

    /// The query behind a subquery, view or CTE.
    pub fn definition<'a>(&'a self, facts: &'a Facts) -> Option<&'a Query> {
        let relation = facts.relations.get(&self.alias);
        self.subquery().or_else(|| relation?.view.as_deref().or(relation?.cte_query.as_deref()))
    }

    pub fn subquery(&self) -> Option<&Query> {
        match &self.factor {
            TableFactor::Derived { subquery, .. } => Some(subquery),
            _ => None,
        }
    }
}

impl Block {
    /// Nothing where the query has row locks, right or full joins, grouping sets, functions that return sets,
    /// or a relation that must stay as it is.
    pub fn of(query: &Query, facts: &Facts) -> Option<Self> {
        Self::with_grouping_sets(query, facts).filter(|block| !block.has_grouping_sets())
    }

    /// The same, for rules that also hold under `ROLLUP`, `CUBE` and `GROUPING SETS`.
    pub fn with_grouping_sets(query: &Query, facts: &Facts) -> Option<Self> {
        Self::read(query, facts).filter(|block| block.from.iter().all(|source| source.is_free(facts)))
    }

    /// As [`of`](Self::of), for rules that leave alone the sources that are not [free](Source::is_free).
    pub fn with_fixed(query: &Query, facts: &Facts) -> Option<Self> {
        Self::read(query, facts).filter(|block| !block.has_grouping_sets())
    }

    /// The rows that an `UPDATE ... FROM` or a `DELETE ... USING` joins.
    pub fn of_write(statement: &Statement, facts: &Facts) -> Option<Self> {
        let (target, others, condition) = match statement {
            Statement::Update(Update {
                table,
                from: Some(UpdateTableFromKind::AfterSet(from)),
                selection,
                ..
            }) => (table, from, selection),
            Statement::Delete(Delete {
                from: FromTable::WithFromKeyword(target),
                using: Some(from),
                selection,
                ..
            }) => (target.first()?, from, selection),
            _ => return None,
        };
        let sql =
            format!("SELECT 1 AS one FROM {target}, {} WHERE {}", list(others, ", "), condition.as_ref()?);
        Self::of(&parse_query(&sql)?, facts)
    }

    fn read(query: &Query, facts: &Facts) -> Option<Self> {
        let select = query.body.as_select().filter(|_| query.locks.is_empty())?;
        let GroupByExpr::Expressions(group, _) = &select.group_by else { return None };
        let item = |item: &SelectItem| match item {
            SelectItem::ExprWithAlias { expr, alias } => Some((expr.clone(), alias.value.clone())),
            _ => None,
        };
        let mut block = Self {
            with: query.with.clone(),
            distinct: match &select.distinct {
                Some(Distinct::Distinct) => Some(Vec::new()),
                Some(Distinct::On(keys)) => Some(keys.clone()),
                Some(Distinct::All) | None => None,
            },
            items: select.projection.iter().map(item).collect::<Option<_>>()?,
            from: Vec::new(),
            filters: select.selection.iter().flat_map(conjuncts).collect(),
            group: group.clone(),
            having: select.having.iter().flat_map(conjuncts).collect(),
            order: sort_keys(query).to_vec(),
            limit: query.limit_clause.clone(),
            fetch: query.fetch.clone(),
        };
        for tree in &select.from {
            block.add(&tree.relation, Join::Comma, &JoinConstraint::None)?;
            for joined in &tree.joins {
                let (join, on) = match &joined.join_operator {
                    JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => {
                        (Join::Inner, on)
                    }
                    JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (Join::Left, on),
                    _ => return None,
                };
                block.add(&joined.relation, join, on)?;
            }
        }
        let multiplies = |expr: &Expr| match expr {
            Expr::Function(function) => {
                parts(&function.name).pop().is_some_and(|name| facts.catalog.set_functions.contains(&name))
            }
            _ => false,
        };
        let is_plain = !block.group.iter().any(|term| matches!(term, Expr::Tuple(_)))
            && !block.order.iter().any(|term| matches!(term.options.sort, Some(OrderBySort::Using(_))))
            && find_here(&block.outputs(), multiplies).is_empty();
        is_plain.then_some(block)
    }

    pub fn has_grouping_sets(&self) -> bool {
        self.group.iter().any(|term| matches!(term, Expr::GroupingSets(_) | Expr::Cube(_) | Expr::Rollup(_)))
    }

    fn add(&mut self, factor: &TableFactor, join: Join, on: &JoinConstraint) -> Option<()> {
        let on = if let JoinConstraint::On(condition) = on { conjuncts(condition) } else { Vec::new() };
        self.from.push(Source {
            alias: alias_of(factor)?.name.value.clone(),
            factor: factor.clone(),
            join,
            on,
        });
        Some(())
    }

    /// `SELECT columns FROM source WHERE filters`.
    pub fn scan(source: &Source, columns: &[ColumnRef], filters: Vec<Expr>) -> Self {
        let items = columns.iter().map(|column| (column.expr(), column.name.clone())).collect();
        Self { items, from: vec![source.clone().joined(Join::Comma, Vec::new())], filters, ..Self::default() }
    }

    pub fn position(&self, alias: &str) -> Option<usize> {
        self.from.iter().position(|source| source.alias == alias)
    }

    pub fn aliases(&self) -> Vec<String> {
        self.from.iter().map(|source| source.alias.clone()).collect()
    }

    pub fn factors(&self) -> Vec<TableFactor> {
        self.from.iter().map(|source| source.factor.clone()).collect()
    }

    /// Everything that is worked out after `WHERE`.
    pub fn outputs(&self) -> Vec<Expr> {
        let items = self.items.iter().map(|item| &item.0).chain(self.distinct.iter().flatten());
        items
            .chain(&self.group)
            .chain(&self.having)
            .chain(self.order.iter().map(|term| &term.expr))
            .cloned()
            .collect()
    }

    /// The conditions that every joined row meets: `WHERE` and the inner joins'.
    pub fn conditions(&self) -> Vec<Expr> {
        let inner = self.from.iter().filter(|source| source.join != Join::Left);
        inner.flat_map(|source| &source.on).chain(&self.filters).cloned().collect()
    }

    /// The left joins' conditions.
    pub fn left_conditions(&self) -> Vec<Expr> {
        self.from
            .iter()
            .filter(|source| source.join == Join::Left)
            .flat_map(|source| source.on.clone())
            .collect()
    }

    /// The columns of one source that the block uses anywhere.
    pub fn used(&self, alias: &str) -> Vec<ColumnRef> {
        let mut used = free_columns(&[self.outputs(), self.conditions(), self.left_conditions()].concat());
        for column in self.factors().iter().flat_map(free_columns) {
            push_new(&mut used, column);
        }
        used.retain(|column| column.alias == alias);
        used
    }

    pub fn query(&self) -> Option<Query> {
        parse_query(&self.to_string())
    }

    /// `ORDER BY`, `LIMIT` and `FETCH`, each with a space in front.
    pub fn tail(&self) -> String {
        let order = if self.order.is_empty() {
            String::new()
        } else {
            format!(" ORDER BY {}", list(&self.order, ", "))
        };
        format!("{order}{} {}", list(&self.limit, ""), list(&self.fetch, ""))
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} SELECT ", list(&self.with, ""))?;
        match self.distinct.as_deref() {
            Some([]) => f.write_str("DISTINCT ")?,
            Some(keys) => write!(f, "DISTINCT ON ({}) ", list(keys, ", "))?,
            None => {}
        }
        let items = self.items.iter().map(|(expr, name)| format!("{expr} AS {}", quoted(name)));
        f.write_str(&if self.items.is_empty() { "1".to_owned() } else { list(items, ", ") })?;
        // A comma would hide what is before it from a later `ON`.
        let commas = self.from.iter().all(|source| source.join == Join::Comma);
        for (at, Source { factor, join, on, .. }) in self.from.iter().enumerate() {
            match join {
                _ if at == 0 => write!(f, " FROM {factor}"),
                _ if commas => write!(f, ", {factor}"),
                Join::Left if on.is_empty() => write!(f, " LEFT JOIN {factor} ON true"),
                Join::Left => write!(f, " LEFT JOIN {factor} ON {}", all_of(on)),
                _ if on.is_empty() => write!(f, " CROSS JOIN {factor}"),
                _ => write!(f, " JOIN {factor} ON {}", all_of(on)),
            }?;
        }
        let clauses = [
            ("WHERE", all_of(&self.filters)),
            ("GROUP BY", list(&self.group, ", ")),
            ("HAVING", all_of(&self.having)),
        ];
        for (keyword, clause) in clauses.iter().filter(|clause| !clause.1.is_empty()) {
            write!(f, " {keyword} {clause}")?;
        }
        f.write_str(&self.tail())
    }
}
