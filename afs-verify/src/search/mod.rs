//! The search for a small database on which two statements differ.

mod coverage;
mod explore;
mod generate;
mod reading;
mod sample;
mod scale;
mod schema;
mod screen;
mod shrink;
mod stage;
mod values;

use std::time::{Duration, Instant};

use afs_core::{Catalog, Reach, Result, ResultColumn, TableKind, TableName, Volatility};
use afs_sql::tree::{any_expr, function_name};
use sqlparser::ast::{Expr, Statement};

use crate::judge::{Judge, tolerate};
use crate::syntax::{self, Shape};
use crate::{Check, Difference, Effort};
use coverage::{Contrast, Coverage};
use explore::{Explorer, Limits};
use generate::{Freedoms, Generator};
use reading::{Origin, Reader, Reading};
use schema::Schema;
use stage::Stage;
use values::Values;

/// The time limit for a statement on a generated database.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The most tables that are filled for a function that might read any.
const MAX_UNLISTED_TABLES: usize = 30;
/// The share of the effort that goes to the statements with their counts scaled down.
const SCALED_SHARE: f64 = 0.35;

pub(crate) struct Witness {
    /// How the answers differ, in words that hold no values.
    pub reason: String,
    pub script: Vec<String>,
    pub params: Vec<Option<String>>,
    pub has_real_values: bool,
    pub answers: Difference,
}

pub(crate) enum Conclusion {
    Agrees,
    Differs(Box<Witness>),
    /// There are signs of a difference, but no witness.
    Suspect(String),
    /// The search shows too little, for this reason.
    TooWeak(String),
}

pub(crate) struct Searched {
    pub conclusion: Conclusion,
    pub effort: Effort,
    pub undetermined: Vec<String>,
}

/// The two statements and their surroundings.
pub(crate) struct Search<'a> {
    pub check: &'a Check<'a>,
    pub catalog: &'a Catalog,
    /// The original's, then the candidate's.
    pub reaches: [&'a Reach; 2],
    pub parameters: &'a [ResultColumn],
    /// Whether the setup changes the original's columns, and so must not be there when that runs.
    pub setup_apart: bool,
}

impl Search<'_> {
    pub async fn run(&self, judge: &Judge<'_>) -> Result<Searched> {
        let started = Instant::now();
        let mut judge = judge.clone();
        judge.original.call.timeout = TIMEOUT;
        judge.candidate.call.timeout = TIMEOUT;
        let schema = Schema::new(self.catalog, &self.relations(), self.parameters);
        let (trees, reading) = self.read(&judge, &schema).await?;
        let mut limits = Limits::new(self.check, reading.predicates.len());

        if self.setup_apart {
            // Each database then costs a whole setup.
            limits.fewest /= 8;
        }

        let mut small = None;
        if let [Some(original), Some(candidate)] = &trees
            && let Some([original, candidate]) = scale::scaled([original, candidate], &reading)
        {
            let mut judge = judge.clone();
            let (engine, volatile) = (judge.session.database().engine, &self.reaches[0].volatile_functions);
            judge.shape = Shape::of(&original, &judge.layouts[0].columns, self.catalog, volatile, engine);
            (judge.original.call.statement.sql, judge.candidate.call.statement.sql) = (original, candidate);
            let (trees, reading) = self.read(&judge, &schema).await?;
            let limits = Limits { shrinks: false, ..limits.share(SCALED_SHARE) };
            small = Some(self.explore(&judge, &schema, &trees, &reading, limits).await?);
        }
        match &small {
            Some(Searched { conclusion: Conclusion::Differs(_), .. }) => limits.many_rows = true,
            Some(_) => limits = limits.share(1.0 - SCALED_SHARE),
            None => {}
        }
        let mut searched = self.explore(&judge, &schema, &trees, &reading, limits).await?;
        if let Some(small) = small {
            searched.absorb(small);
        }
        searched.effort.elapsed_ms = started.elapsed().as_secs_f64() * 1e3;
        Ok(searched)
    }

    /// The relations whose rows can matter.
    fn relations(&self) -> Vec<TableName> {
        let mut names: Vec<_> = self.reaches.iter().flat_map(|reach| reach.tables.iter().cloned()).collect();
        let roots = self.catalog.relations().filter(|table| table.partition_of.is_none());
        if !self.is_complete() {
            names.extend(roots.take(MAX_UNLISTED_TABLES).map(|table| table.name.clone()));
        }
        names
    }

    fn is_complete(&self) -> bool {
        self.reaches.iter().all(|reach| reach.complete)
    }

    async fn read(&self, judge: &Judge<'_>, schema: &Schema) -> Result<([Option<Statement>; 2], Reading)> {
        let engine = judge.session.database().engine;
        let hidden = !self.is_complete() || schema.tables.iter().any(|stored| stored.table.row_security);
        let mut reader = Reader::new(self.catalog, schema, engine);
        let mut trees = [None, None];
        let sides = [(&judge.original, Origin::Original), (&judge.candidate, Origin::Rewrite)];
        for ((side, origin), tree) in sides.into_iter().zip(&mut trees) {
            *tree = syntax::tree(&side.call.statement.sql, engine);
            if let Some(tree) = tree {
                reader.read_statement(tree, origin);
            }
            if tree.is_none() || hidden {
                let mut call = side.call.clone();
                call.statement.params.clone_from(&judge.original.call.statement.params);
                call.statement.params.resize(side.parameters, None);
                if let Some(plan) = tolerate(judge.session.explain(&call).await)? {
                    reader.read_plan(&plan, origin, tree.is_none());
                }
            }
        }
        reader.read_constraints();
        reader.read_heirs();
        Ok((trees, reader.reading))
    }

    async fn explore(
        &self,
        judge: &Judge<'_>,
        schema: &Schema,
        trees: &[Option<Statement>; 2],
        reading: &Reading,
        limits: Limits,
    ) -> Result<Searched> {
        let values = Values::find(judge, schema, reading).await?;
        let contrast = Contrast::of(reading);
        let engine = judge.session.database().engine;
        let shuffled = trees[1]
            .as_ref()
            .and_then(|tree| syntax::shuffled(tree, self.catalog, judge.shape.ordered, engine));
        let stage = Stage {
            judge: Judge { setup: if self.setup_apart { judge.setup } else { &[] }, ..judge.clone() },
            schema,
            values: &values,
            sandbox: judge.session.sandbox()?,
            shuffled: shuffled.as_ref().map(|shuffled| shuffled.sql.clone()),
            shared_views: self.shared_views(),
            refresh: &self.check.refresh,
        };
        let freedoms = Freedoms {
            every_column: !self.is_complete() || trees.iter().any(Option::is_none) || self.check.is_heavy(),
            edits: self.check.is_heavy(),
            refresh: !stage.shared_views.is_empty(),
            many_rows: limits.many_rows,
            acyclic: false,
            parents_first: engine == afs_core::Engine::DuckDb,
        };
        let mut relations = self.relations();
        relations.extend(self.catalog.tables.iter().map(|table| table.name.clone()));
        let trees = trees.each_ref().map(Option::as_ref);
        let explorer = Explorer {
            stage: &stage,
            reading,
            trees,
            generator: Generator::new(schema, reading, &values, &contrast, freedoms, self.check.seed),
            coverage: Coverage::new(reading, &values, &contrast, trees),
            relations,
            setup: if self.setup_apart { &[] } else { judge.setup },
            candidate_has_inner_ties: shuffled.is_some_and(|shuffled| shuffled.inner),
            limits,
            progress: &self.check.progress,
        };
        let mut searched = explorer.run().await?;
        searched.effort.seed = self.check.seed;
        if let Conclusion::Differs(witness) = &mut searched.conclusion {
            witness.has_real_values |=
                reading.hints.iter().any(|hint| any_expr(&hint.expr, |expr| self.may_read_rows(expr)));
        }
        Ok(searched)
    }

    /// Whether it is a call whose value was worked out while the tables held their rows, and may come from them.
    fn may_read_rows(&self, expr: &Expr) -> bool {
        let Expr::Function(function) = expr else { return false };
        let name = function_name(function);
        let volatility = self.catalog.functions.get(&name);
        let unseen = !self.is_complete() && volatility != Some(&Volatility::Immutable);
        let looks_up = self.reaches.iter().any(|reach| {
            (reach.hides_plans || reach.reads_system)
                && reach.lookup_functions.iter().any(|known| known.eq_ignore_ascii_case(&name))
        });
        reading::is_constant(expr) && (unseen || looks_up || volatility == Some(&Volatility::Volatile))
    }

    /// Whether all that the statements read is emptied before rows are generated. What a materialized view is
    /// refreshed from is not known.
    pub fn reads_only_generated_rows(&self) -> bool {
        let is_emptied = |name: &TableName| {
            let kind = self.catalog.table(name).map(|table| table.kind);
            matches!(kind, Some(TableKind::Table | TableKind::Partitioned | TableKind::View))
        };
        self.reaches.iter().all(|it| it.complete && !it.reads_system && it.tables.iter().all(is_emptied))
    }

    /// Stale or fresh, these are the same to both statements, so they may be refreshed.
    fn shared_views(&self) -> Vec<TableName> {
        let shared = self.reaches[0].tables.iter().filter(|name| self.reaches[1].tables.contains(name));
        let mut views: Vec<_> = shared.filter_map(|name| self.catalog.table(name)).collect();
        views.retain(|view| view.kind == TableKind::MaterializedView);
        views.sort_by_key(|view| self.view_depth(&view.name, 16));
        views.into_iter().map(|view| view.name.clone()).collect()
    }

    fn view_depth(&self, name: &TableName, limit: usize) -> usize {
        let below = self.catalog.table(name).filter(|_| limit > 0).into_iter().flat_map(|view| &view.reads);
        below
            .filter(|other| *other != name)
            .map(|other| 1 + self.view_depth(other, limit - 1))
            .max()
            .unwrap_or(0)
    }
}

impl Searched {
    /// A search that the fork did not allow.
    pub fn impossible(cause: &afs_core::Error) -> Self {
        let conclusion = Conclusion::TooWeak(format!("rows could not be generated: {}", cause.message()));
        Self { conclusion, effort: Effort::default(), undetermined: Vec::new() }
    }

    /// Takes in the search of the same statements with their counts scaled down.
    fn absorb(&mut self, small: Self) {
        let effort = &mut self.effort;
        effort.databases += small.effort.databases;
        effort.with_rows += small.effort.with_rows;
        effort.rejected += small.effort.rejected;
        effort.skipped += small.effort.skipped;
        match (&self.conclusion, small.conclusion) {
            (Conclusion::Differs(_), _) => {}
            (_, Conclusion::Differs(witness)) => {
                let reason = format!(
                    "with every limit and count made small, {}; no witness was found at full size",
                    witness.reason
                );
                self.conclusion = Conclusion::Suspect(reason);
            }
            (_, suspect @ Conclusion::Suspect(_)) => self.conclusion = suspect,
            (Conclusion::TooWeak(_), Conclusion::Agrees) => {
                self.conclusion = Conclusion::Agrees;
                effort.never_reached = small.effort.never_reached;
            }
            _ => {}
        }
    }
}
