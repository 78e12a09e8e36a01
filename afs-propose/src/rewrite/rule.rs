//! What a rule is, and how it is applied throughout a statement.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    GO_ON, all_of, any_of, atom, conjuncts, disjuncts, free_columns, parse_expr, parse_query,
    parse_statement, peel,
};
use afs_sql::binder::{Bound, bind, join_conditions, own_aliases};
use afs_sql::walk;
use std::ops::ControlFlow;

use afs_core::Plan;
use sqlparser::ast::{
    BinaryOperator, Expr, FromTable, Query, Select, Statement, UpdateTableFromKind, VisitorMut,
};

use super::block::Block;
use super::needs::Need;

/// How often one rule may reshape the queries of one statement.
const MAX_RESHAPINGS: usize = 8;
const NO_OVERFLOW: &str = "Arithmetic may now be done on rows that the original passed over. If it overflows on one of \
    them, the rewrite fails with an error.";

pub(super) struct Rule {
    pub name: &'static str,
    /// Why it might help, for people.
    pub reason: &'static str,
    pub finds: &'static [Finds],
    /// From 0 to 1, given the original's plan. At 0 it is not tried.
    pub promise: fn(&Plan) -> f64,
}

pub(super) enum Finds {
    /// A condition in `WHERE` or `ON`, under nothing but `AND` and `OR`, where NULL counts as false.
    Condition(fn(&Expr, &Site, &Facts) -> Option<Step>),
    /// An expression anywhere, whose value has to stay exactly the same.
    Value(fn(&Expr, &Facts) -> Option<Step>),
    Block(fn(Block, &Facts) -> Option<Step>),
    Query(fn(&Query, &Facts) -> Option<Step>),
    /// An `UPDATE ... FROM` or a `DELETE ... USING`, with the rows that it joins.
    Write(fn(&Statement, &Block, &Facts) -> Option<Step>),
}

/// Where a condition stands.
pub(super) struct Site<'a> {
    /// The conditions that it is joined to by `AND`.
    pub siblings: &'a [Expr],
    /// The relations of its own query.
    local: &'a [String],
}

impl Site<'_> {
    /// Whether a value is the same for every row that the condition is tested on.
    pub fn is_constant(&self, value: &Expr) -> bool {
        free_columns(value).iter().all(|column| !self.local.contains(&column.alias))
    }
}

/// One application of a rule.
#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    /// What replaces the expression or query.
    pub sql: String,
    /// The facts that make it exact.
    pub proof: Vec<String>,
    pub needs: Vec<Need>,
    /// A setting under which it is fast. Its own answer is the same under any value.
    pub setting: Option<(String, String)>,
    /// Sibling conditions that the replacement covers too.
    pub absorbs: Vec<Expr>,
    /// Something that it assumes and the catalog cannot show. The rewrite then carries no proof.
    pub assumption: Option<&'static str>,
}

impl Step {
    pub fn new(sql: impl ToString, proof: impl Into<String>) -> Self {
        Self { sql: sql.to_string(), proof: vec![proof.into()], ..Self::default() }
    }

    pub fn needing(mut self, needs: impl IntoIterator<Item = Need>) -> Self {
        self.needs.extend(needs);
        self
    }
}

impl Rule {
    /// Applies it wherever it holds. Nothing if that is nowhere.
    pub fn apply<'a>(&self, start: &Bound<'a>) -> Option<(Bound<'a>, Vec<Step>)> {
        let (mut latest, mut steps) = (None::<Bound>, Vec::new());
        for finds in self.finds {
            let passes =
                if matches!(finds, Finds::Condition(_) | Finds::Value(_)) { 1 } else { MAX_RESHAPINGS };
            for _ in 0..passes {
                let bound = latest.as_ref().unwrap_or(start);
                let mut statement = bound.statement.clone();
                let mut pass = Pass { finds, facts: &bound.facts, steps: Vec::new() };
                pass.run(&mut statement);
                if pass.steps.is_empty() {
                    break;
                }
                let Some(next) = bind(statement, start.facts.catalog) else { break };
                steps.extend(pass.steps);
                latest = Some(next);
            }
        }
        Some((latest?, steps))
    }
}

/// Tries a rule in one place, and notes where its step takes it on trust that nothing overflows.
fn attempt(facts: &Facts, find: impl FnOnce() -> Option<Step>) -> Option<Step> {
    facts.waived_overflow.set(false);
    let step = find()?;
    Some(Step { assumption: step.assumption.or(facts.waived_overflow.get().then_some(NO_OVERFLOW)), ..step })
}

/// One walk over the statement. It ends at the first reshaped query, whose new relations have no facts yet.
struct Pass<'p> {
    finds: &'p Finds,
    facts: &'p Facts<'p>,
    steps: Vec<Step>,
}

impl Pass<'_> {
    fn run(&mut self, statement: &mut Statement) {
        let Finds::Value(find) = self.finds else {
            let _ = walk::edit(statement, self);
            return;
        };
        let _ = walk::edit_expressions(statement, |expr| {
            if !matches!(expr, Expr::Nested(_))
                && let Some(step) = attempt(self.facts, || find(expr, self.facts))
                && let Some(new) = parse_expr(&step.sql)
            {
                *expr = atom(&new);
                self.steps.push(step);
            }
            GO_ON
        });
    }

    /// Takes conjuncts one at a time, so that no two are rewritten on the strength of each other.
    fn condition(&mut self, whole: &mut Expr, local: &[String]) {
        let Finds::Condition(find) = self.finds else { return };
        let (mut terms, before) = (conjuncts(whole), self.steps.len());
        let mut at = 0;
        while at < terms.len() {
            let term = terms.remove(at);
            let step = attempt(self.facts, || find(&term, &Site { siblings: &terms, local }, self.facts));
            let new = match step.and_then(|step| Some((parse_expr(&step.sql)?, step))) {
                Some((new, step)) => {
                    at -= terms[..at].iter().filter(|sibling| step.absorbs.contains(sibling)).count();
                    terms.retain(|sibling| !step.absorbs.contains(sibling));
                    self.steps.push(step);
                    conjuncts(&new)
                }
                None => vec![self.alternatives(term, local)],
            };
            let added = new.len();
            terms.splice(at..at, new);
            at += added;
        }
        if self.steps.len() > before
            && let Some(new) = parse_expr(&all_of(&terms))
        {
            *whole = peel(&new).clone();
        }
    }

    fn alternatives(&mut self, term: Expr, local: &[String]) -> Expr {
        if !matches!(term, Expr::BinaryOp { op: BinaryOperator::Or, .. }) {
            return term;
        }
        let (mut arms, before) = (disjuncts(&term), self.steps.len());
        arms.iter_mut().for_each(|arm| self.condition(arm, local));
        (self.steps.len() > before).then(|| parse_expr(&any_of(&arms))).flatten().unwrap_or(term)
    }
}

impl VisitorMut for Pass<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let step = attempt(self.facts, || match self.finds {
            Finds::Block(find) => Block::of(query, self.facts).and_then(|block| find(block, self.facts)),
            Finds::Query(find) => find(query, self.facts),
            Finds::Condition(_) | Finds::Value(_) | Finds::Write(_) => None,
        });
        let Some((new, step)) = step.and_then(|step| Some((parse_query(&step.sql)?, step))) else {
            return GO_ON;
        };
        *query = new;
        self.steps.push(step);
        ControlFlow::Break(())
    }

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<()> {
        let Finds::Write(find) = self.finds else { return GO_ON };
        let step =
            attempt(self.facts, || find(statement, &Block::of_write(statement, self.facts)?, self.facts));
        let Some((new, step)) = step.and_then(|step| Some((parse_statement(&step.sql)?, step))) else {
            return GO_ON;
        };
        *statement = new;
        self.steps.push(step);
        ControlFlow::Break(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let local = own_aliases(&select.from);
        join_conditions(&mut select.from)
            .chain(&mut select.selection)
            .for_each(|whole| self.condition(whole, &local));
        GO_ON
    }

    fn post_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<()> {
        let (local, selection) = match statement {
            Statement::Update(update) => {
                let mut local = own_aliases(std::slice::from_ref(&update.table));
                if let Some(UpdateTableFromKind::AfterSet(from)) = &update.from {
                    local.extend(own_aliases(from));
                }
                (local, &mut update.selection)
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(target) | FromTable::WithoutKeyword(target)) = &delete.from;
                (
                    [own_aliases(target), own_aliases(delete.using.as_deref().unwrap_or_default())].concat(),
                    &mut delete.selection,
                )
            }
            _ => return GO_ON,
        };
        selection.iter_mut().for_each(|whole| self.condition(whole, &local));
        GO_ON
    }
}
