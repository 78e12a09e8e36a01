//! A statement with some rules applied, and the drafts that it makes.

use afs_sql::binder::duckdb;
use afs_sql::binder::syntax::{MARK, parse_faithfully, push_new};
use afs_sql::binder::{Bound, Style, bind, print};
use afs_sql::walk;
use std::cell::OnceCell;
use std::rc::Rc;

use afs_core::{Catalog, Draft, Engine, Kind};

use super::needs::Need;
use super::patterns::trigrams::may_read_threshold;
use super::rule::{Rule, Step};

#[derive(Clone)]
pub(super) struct Chain<'a> {
    original: Rc<Bound<'a>>,
    bound: Rc<Bound<'a>>,
    /// What [`then_opening`](Self::then_opening) has opened.
    opened: OnceCell<Vec<Self>>,
    style: Rc<Style>,
    parameters: Vec<String>,
    pub rules: Vec<&'static Rule>,
    steps: Vec<Step>,
}

impl<'a> Chain<'a> {
    /// `columns` are the names in the statement's result, and the catalog is [readable](duckdb::readable).
    pub fn start(sql: &str, columns: &[String], catalog: &'a Catalog) -> Option<Self> {
        let sql = Some(sql).filter(|sql| !sql.contains(MARK))?;
        let (bound, cases) = match catalog.engine {
            Engine::PostgreSql => (bind(parse_faithfully(sql)?, catalog)?, duckdb::Cases::new()),
            Engine::DuckDb => {
                let (statement, cases) = duckdb::read(sql)?;
                (bind(statement, catalog).filter(duckdb::compares_bytes)?, cases)
            }
            _ => return None,
        };
        let mut style = bound.style.clone();
        (style.cases, style.shown) = (cases, columns.to_vec());
        let (style, parameters) = (Rc::new(style), parameters(&bound));
        let (bound, (opened, rules, steps)) = (Rc::new(bound), Default::default());
        Some(Self { original: bound.clone(), bound, opened, style, parameters, rules, steps })
    }

    /// The chain with one more rule, if that rule holds anywhere. No rule comes twice, which bounds a chain.
    pub fn then(&self, rule: &'static Rule) -> Option<Self> {
        let (bound, steps) = (!self.has(rule)).then(|| rule.apply(&self.bound))??;
        let mut next = Self { bound: Rc::new(bound), opened: OnceCell::new(), ..self.clone() };
        next.rules.push(rule);
        next.steps.extend(steps);
        (parameters(&next.bound) == self.parameters).then_some(next)
    }

    /// The same, after as few of the `openers` as it takes for the rule to hold.
    pub fn then_opening(&self, rule: &'static Rule, openers: &[&'static Rule]) -> Option<Self> {
        let open = || {
            openers.iter().fold(Vec::new(), |mut opened: Vec<Self>, opener| {
                opened.extend(opened.last().unwrap_or(self).then(opener));
                opened
            })
        };
        self.then(rule).or_else(|| {
            let mut next = self.opened.get_or_init(open).iter().find_map(|chain| chain.then(rule))?;
            // The first rule gives the proposal its title.
            next.rules[self.rules.len()..].rotate_right(1);
            Some(next)
        })
    }

    /// The chain with each of these rules that holds.
    pub fn then_all(&self, rules: impl IntoIterator<Item = &'static Rule>) -> Self {
        rules.into_iter().fold(self.clone(), |chain, rule| chain.then(rule).unwrap_or(chain))
    }

    pub fn has(&self, rule: &Rule) -> bool {
        self.rules.iter().any(|applied| applied.name == rule.name)
    }

    /// The rewrite alone, with the indexes that it is written for, or both, as far as `kinds` allows.
    pub fn drafts(&self, kinds: &[Kind], promise: f64) -> Vec<Draft> {
        let Some(mut alone) = self.draft() else { return Vec::new() };
        let catalog = self.bound.facts.catalog;
        let keeps_answer = |name: &str| {
            !name.starts_with("pg_trgm.") || alone.proof.is_some() && !may_read_threshold(&self.original)
        };
        let settings = self.steps.iter().filter_map(|step| step.setting.clone());
        alone.settings =
            settings.filter(|(name, _)| kinds.contains(&Kind::Settings) && keeps_answer(name)).collect();
        let mut wanted: Vec<&Need> = Vec::new();
        // DuckDB's joins and sorts use no index.
        for step in self.steps.iter().filter(|_| catalog.engine != Engine::DuckDb) {
            wanted.retain(|need| !step.needs.iter().any(|later| need.gives_way_to(later)));
            wanted.extend(&step.needs);
        }
        let needs = || wanted.iter();
        let mut indexed = alone.clone();
        for need in needs().filter(|need| !need.is_fully_met(catalog) && kinds.contains(&need.kind())) {
            push_new(&mut indexed.setup, need.sql());
        }
        let is_ready = needs().all(|need| need.is_met(catalog));
        (alone.promise, indexed.promise) =
            if is_ready { (promise, promise / 2.0) } else { (promise / 3.0, promise) };
        let is_runnable = |draft: &Draft| {
            needs().all(|need| !need.required || need.is_met(catalog) || draft.setup.contains(&need.sql()))
        };
        let indexed = Some(indexed).filter(|draft| !draft.setup.is_empty());
        [alone].into_iter().chain(indexed).filter(is_runnable).collect()
    }

    fn draft(&self) -> Option<Draft> {
        self.rules.first()?;
        let mut draft = Draft::default();
        draft.query = Some(print(&self.bound, &self.style)?);
        draft.transforms = self.rules.iter().map(|rule| rule.name.to_owned()).collect();
        draft.reason = self.rules.iter().map(|rule| rule.reason).collect::<Vec<_>>().join(" ");
        let mut proof = Vec::new();
        for step in &self.steps {
            step.proof.iter().for_each(|fact| _ = push_new(&mut proof, fact.clone()));
            step.assumption.iter().for_each(|note| _ = push_new(&mut draft.notes, (*note).to_owned()));
        }
        draft.proof = draft.notes.is_empty().then_some(proof);
        Some(draft)
    }
}

fn parameters(bound: &Bound) -> Vec<String> {
    use sqlparser::ast::{Expr, Value};
    let mut found = std::collections::BTreeSet::new();
    let _ = walk::read_expressions(&bound.statement, |expr| {
        if let Expr::Value(literal) = expr
            && let Value::Placeholder(name) = &literal.value
        {
            found.insert(name.clone());
        }
        afs_sql::binder::syntax::GO_ON
    });
    found.into_iter().collect()
}
