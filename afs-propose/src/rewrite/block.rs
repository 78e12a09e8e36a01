//! One `SELECT` with its `ORDER BY` and `LIMIT`, in a form that is easy to take apart. It prints as SQL.

use std::fmt;

use sqlparser::ast::{
    Distinct, Expr, Fetch, GroupByExpr, JoinConstraint, JoinOperator, LimitClause, OrderByExpr, OrderByKind,
    OrderBySort, Query, SelectItem, TableAlias, TableFactor, Value, WindowType, With,
};

use super::facts::Facts;
use super::names::{NAMELESS, output_name};
use super::syntax::{
    ColumnRef, alias_of, all_of, atom, call, column, conjuncts, equated, find_here, free_columns, integer,
    is_window, list, mentions, parse_query, parts, push_new, quoted, replace_here, substitute, unused,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Block {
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
pub(super) struct Source {
    pub alias: String,
    pub factor: TableFactor,
    pub join: Join,
    pub on: Vec<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Join {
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
}

impl Block {
    /// Nothing where the query has row locks, right or full joins, grouping sets, functions that return sets,
    /// or a relation that must stay as it is.
    pub fn of(query: &Query, facts: &Facts) -> Option<Self> {
        Self::with_grouping_sets(query, facts).filter(|block| !block.has_grouping_sets())
    }

    /// The same, for rules that also hold under `ROLLUP`, `CUBE` and `GROUPING SETS`.
    pub fn with_grouping_sets(query: &Query, facts: &Facts) -> Option<Self> {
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
            order: match query.order_by.as_ref().map(|order| &order.kind) {
                Some(OrderByKind::Expressions(terms)) => terms.clone(),
                _ => Vec::new(),
            },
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
        let is_free =
            |source: &Source| facts.relations.get(&source.alias).is_some_and(|relation| !relation.fixed);
        let is_plain = !block.group.iter().any(|term| matches!(term, Expr::Tuple(_)))
            && !block.order.iter().any(|term| matches!(term.options.sort, Some(OrderBySort::Using(_))))
            && find_here(&block.outputs(), multiplies).is_empty();
        (is_plain && block.from.iter().all(is_free)).then_some(block)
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

    /// Adds an output column unless it is there, and gives its name.
    pub fn output(&mut self, expr: &Expr) -> String {
        if let Some((_, name)) = self.items.iter().find(|item| item.0 == *expr) {
            return name.clone();
        }
        let wanted = match call(expr).and_then(|call| Some((column(call.args.first()?)?, call))) {
            Some((argument, call)) => format!("{}_{}", call.name, argument.name),
            None => {
                Some(output_name(expr)).filter(|name| name != NAMELESS).unwrap_or_else(|| "value".to_owned())
            }
        };
        let name = unused(&wanted, |name| self.items.iter().any(|item| item.1 == name));
        self.items.push((expr.clone(), name.clone()));
        name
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

    /// Whether no source takes columns from another.
    pub fn is_flat(&self) -> bool {
        self.from
            .iter()
            .flat_map(|source| free_columns(&source.factor))
            .all(|column| self.position(&column.alias).is_none())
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

    pub fn outputs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let items = self.items.iter_mut().map(|item| &mut item.0).chain(self.distinct.iter_mut().flatten());
        items
            .chain(&mut self.group)
            .chain(&mut self.having)
            .chain(self.order.iter_mut().map(|term| &mut term.expr))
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

    /// Removes some of the [`conditions`](Self::conditions).
    pub fn take_conditions(&mut self, test: impl Fn(&Expr) -> bool) -> Vec<Expr> {
        let inner =
            self.from.iter_mut().filter(|source| source.join != Join::Left).map(|source| &mut source.on);
        let lists = inner.chain([&mut self.filters]);
        lists.flat_map(|list| list.extract_if(.., |condition| test(condition)).collect::<Vec<_>>()).collect()
    }

    /// Removes a source. The conditions of the others stay in force.
    pub fn remove(&mut self, at: usize) -> Option<Source> {
        let source = self.from.remove(at);
        if let Some(first) = self.from.first_mut() {
            (first.join != Join::Left).then_some(())?;
            self.filters.splice(..0, std::mem::take(&mut first.on));
        }
        Some(source)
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

    pub fn aggregates(&self, facts: &Facts) -> Vec<Expr> {
        find_here(&self.outputs(), |expr| facts.is_aggregate(expr))
    }

    pub fn windows(&self) -> Vec<Expr> {
        find_here(&self.outputs(), is_window)
    }

    pub fn is_grouped(&self, facts: &Facts) -> bool {
        !self.group.is_empty() || !self.having.is_empty() || !self.aggregates(facts).is_empty()
    }

    /// Whether its rows come in the order of its one, sorted source. SQL promises nothing there, but the server
    /// keeps the order and applications rely on it, so a join or a union must not be put in the way.
    pub fn inherits_order(&self, facts: &Facts) -> bool {
        let [source] = self.from.as_slice() else { return false };
        self.order.is_empty() && facts.relations.get(&source.alias).is_some_and(|relation| relation.sorted)
    }

    pub fn is_limited(&self) -> bool {
        self.limit.is_some() || self.fetch.is_some()
    }

    /// The count in a `LIMIT` or `FETCH FIRST` that is a plain number and has no offset.
    pub fn row_limit(&self) -> Option<i64> {
        match (&self.limit, &self.fetch) {
            (Some(LimitClause::LimitOffset { limit: Some(count), offset, .. }), None) => integer(count)
                .filter(|_| offset.as_ref().is_none_or(|offset| integer(&offset.value) == Some(0))),
            (None, Some(fetch)) if !fetch.with_ties => fetch.quantity.as_ref().map_or(Some(1), integer),
            _ => None,
        }
    }

    /// For a block that gives at most one row, drops the clauses that then do nothing.
    pub fn single_row(self) -> Option<Self> {
        let keeps_row = !self.is_limited() || self.row_limit().is_some_and(|rows| rows >= 1);
        let is_simple = self.with.is_none() && self.windows().is_empty();
        (keeps_row && is_simple).then(|| Self {
            distinct: None,
            order: Vec::new(),
            limit: None,
            fetch: None,
            ..self
        })
    }

    /// Removes the conditions on one source that pass a test: those of its `ON`, if it is left-joined.
    pub fn take_conditions_of(&mut self, at: usize, test: impl Fn(&Expr) -> bool) -> Vec<Expr> {
        match self.from[at].join {
            Join::Left => self.from[at].on.extract_if(.., |condition| test(condition)).collect(),
            _ => self.take_conditions(test),
        }
    }

    /// Whether all the rows of a group agree on this column.
    pub fn is_fixed_in_group(&self, column: &ColumnRef, facts: &Facts) -> bool {
        let grouped: Vec<_> = self.group.iter().filter_map(super::syntax::column).collect();
        (grouped.contains(column) && facts.is_exact(&column.expr()))
            || facts.key_among(&column.alias, &grouped).is_some()
    }

    /// Replaces expressions of this query level in the outputs and in `WHERE`.
    pub fn replace(&mut self, pairs: &[(Expr, Expr)]) {
        let new = |expr: &Expr| pairs.iter().find(|pair| pair.0 == *expr).map(|pair| atom(&pair.1));
        self.outputs_mut().for_each(|output| replace_here(output, new));
        replace_here(&mut self.filters, new);
    }

    /// The same with these expressions blanked, to see what else it uses.
    pub fn without(&self, exprs: &[Expr]) -> Self {
        let mut rest = self.clone();
        rest.replace(&exprs.iter().map(|expr| (expr.clone(), Expr::value(Value::Null))).collect::<Vec<_>>());
        rest
    }

    pub fn is_plain_distinct(&self) -> bool {
        self.distinct.as_ref().is_some_and(Vec::is_empty)
    }

    /// Whether its result stays the same when joined rows are repeated.
    pub fn ignores_repeats(&self, facts: &Facts) -> bool {
        const BLIND: &[&str] = &["min", "max", "bool_and", "bool_or", "every"];
        let is_blind = |aggregate: &Expr| {
            call(aggregate).is_some_and(|call| call.distinct || BLIND.contains(&&*call.name))
        };
        if self.is_grouped(facts) {
            self.aggregates(facts).iter().all(is_blind)
        } else {
            self.distinct.is_some() && self.windows().is_empty()
        }
    }

    /// Whether it, or else whatever reads it, does not care about repeated rows.
    pub fn hides_repeats(&self, facts: &Facts) -> bool {
        let is_read_as_set = self.from.iter().all(|source| facts.read_as_sets.contains(&source.alias));
        self.ignores_repeats(facts)
            || (is_read_as_set && !self.is_grouped(facts) && self.windows().is_empty())
    }

    /// Whether a condition on this output can go in `WHERE`, where it removes whole groups and changes no other.
    pub fn can_filter_early(&self, key: &Expr, facts: &Facts) -> bool {
        let partitions = |window: &Expr| matches!(window, Expr::Function(function) if matches!(&function.over, Some(WindowType::WindowSpec(spec)) if spec.partition_by.contains(key)));
        (!self.is_grouped(facts) || self.group.contains(key))
            && self.distinct.iter().all(|keys| keys.is_empty() || keys.contains(key))
            && self.windows().iter().all(partitions)
            && column(key).is_some()
            && facts.is_exact(key)
    }

    /// The columns of one source that [`conditions`](Self::conditions) hold to a constant.
    pub fn pinned(conditions: &[Expr], alias: &str) -> Vec<String> {
        let equalities = conditions.iter().filter_map(|condition| equated(condition, alias));
        equalities.filter(|(_, value)| free_columns(*value).is_empty()).map(|(own, _)| own.name).collect()
    }

    /// Lists in `GROUP BY` the columns that a grouped primary key let the outputs use. This has to be done
    /// before the table is hidden in a subquery, and it changes no group.
    pub fn group_by_dependents(&mut self, facts: &Facts) {
        let grouped: Vec<_> = self.group.iter().filter_map(column).collect();
        for column in free_columns(&self.without(&self.aggregates(facts)).outputs()) {
            let key = facts.table(&column.alias).and_then(|table| table.primary_key());
            if key.is_some_and(|key| {
                key.iter().all(|name| grouped.contains(&ColumnRef::new(&column.alias, name)))
            }) {
                push_new(&mut self.group, column.expr());
            }
        }
    }

    /// Splits it into `FROM ... WHERE`, which selects the columns that are needed, and the rest, which has no
    /// source yet and takes those columns from `alias`.
    pub fn split(mut self, alias: &str, facts: &Facts) -> (Self, Self) {
        self.group_by_dependents(facts);
        let (from, filters) = (std::mem::take(&mut self.from), std::mem::take(&mut self.filters));
        let mut rows = Self { from, filters, ..Self::default() };
        let mut names = Vec::new();
        for column in free_columns(&self.outputs()) {
            if rows.position(&column.alias).is_some() {
                names.push((ColumnRef::new(alias, &rows.output(&column.expr())), column));
            }
        }
        for output in self.outputs_mut() {
            substitute(output, |old| names.iter().find(|name| name.1 == *old).map(|name| name.0.expr()));
        }
        (rows, self)
    }

    /// Moves some inner-joined sources to another block. Their `ON` conditions stay in force here.
    pub fn move_sources(&mut self, aliases: &[String], to: &mut Self) {
        for mut source in self.from.extract_if(.., |source| aliases.contains(&source.alias)) {
            self.filters.append(&mut source.on);
            to.from.push(source.joined(Join::Comma, Vec::new()));
        }
    }

    /// Takes the columns of sources that have moved to `inner` from its first outputs, under `alias`. Returns them.
    pub fn read_through(&mut self, moved: &[String], inner: &mut Self, alias: &str) -> Vec<ColumnRef> {
        let used: Vec<_> = moved.iter().flat_map(|alias| self.used(alias)).collect();
        let others = inner.items.len();
        let names: Vec<_> =
            used.iter().map(|old| ColumnRef::new(alias, &inner.output(&old.expr()))).collect();
        inner.items.rotate_left(others);
        let new = |old: &ColumnRef| Some(names[used.iter().position(|column| column == old)?].expr());
        self.outputs_mut().for_each(|output| substitute(output, new));
        self.from.iter_mut().for_each(|source| substitute(&mut source.on, new));
        substitute(&mut self.filters, new);
        used
    }

    /// The same block under `EXISTS`, where neither its columns nor its order matter.
    pub fn for_existence(self) -> Self {
        Self { distinct: None, items: Vec::new(), order: Vec::new(), ..self }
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
