//! The search for a small database on which two statements differ.

mod bracket;
mod contrast;
mod coverage;
mod explore;
mod generate;
mod large;
mod pass;
mod quota;
mod reading;
mod sample;
mod scale;
mod schema;
mod screen;
mod series;
mod shrink;
mod stage;
mod tally;
mod values;
mod witness;

use std::time::{Duration, Instant};

use afs_core::{Catalog, Reach, Result, ResultColumn, TableKind, TableName};
use sqlparser::ast::Statement;

use crate::judge::{Judge, is_statement_error, rolled_back, tolerate};
use crate::syntax::{self, Shape};
use crate::{Check, Effort};
use contrast::Contrast;
use pass::Pass;
use reading::{Origin, Reader, Reading};
use schema::Schema;
use witness::Witness;

/// The time limit for a statement on a small database.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The most tables that are filled for a function that might read any.
const MAX_UNLISTED_TABLES: usize = 30;
/// The share of the databases that go to the statements with their counts scaled down.
const SCALED_SHARE: f64 = 0.35;

pub(crate) enum Conclusion {
    Agrees,
    Differs(Box<Witness>),
    /// There are signs of a difference, but no witness.
    Suspect(String),
    /// The search shows too little, for this reason.
    TooWeak(String),
    /// The time ran out first.
    Late,
}

pub(crate) struct Searched {
    pub conclusion: Conclusion,
    pub effort: Effort,
    pub undetermined: Vec<String>,
    /// The session's, where it can bear on the answers.
    pub time_zone: Option<String>,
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
        let (started, mut judge) = (Instant::now(), judge.clone());
        (judge.original.call.timeout, judge.candidate.call.timeout) = (TIMEOUT, TIMEOUT);
        judge.deadline = started.checked_add(self.check.search_budget);
        let (effort, undetermined, time_zone) = Default::default();
        let mut searched = Searched { conclusion: Conclusion::Late, effort, undetermined, time_zone };
        searched.conclusion = match self.both_passes(&judge, &mut searched).await {
            Err(error) if !is_statement_error(&error) => return Err(error),
            Err(_) if judge.is_late() => Conclusion::Late,
            Err(error) => Conclusion::TooWeak(format!("rows could not be generated: {}", error.message())),
            Ok(conclusion) => conclusion,
        };
        (searched.effort.seed, searched.effort.elapsed_ms) =
            (self.check.seed, started.elapsed().as_secs_f64() * 1e3);
        Ok(searched)
    }

    /// Searches the statements with their counts scaled down, if they have large ones, and then as they are.
    async fn both_passes(&self, judge: &Judge<'_>, searched: &mut Searched) -> Result<Conclusion> {
        let (schema, engine) =
            (Schema::new(self.catalog, &self.relations(), self.parameters), judge.session.database().engine);
        let (trees, reading) = self.read(judge, &schema).await?;
        let (mut databases, mut small) = (quota::databases(self, &schema, &reading, engine), None);
        if let [Some(original), Some(candidate)] = &trees
            && let Some([original, candidate]) = scale::scaled([original, candidate], &reading)
        {
            let (mut scaled, volatile) = (judge.clone(), &self.reaches[0].volatile_functions);
            scaled.shape = Shape::of(&original, &judge.layouts[0].columns, self.catalog, volatile, engine);
            (scaled.original.call.statement.sql, scaled.candidate.call.statement.sql) = (original, candidate);
            let ((trees, own), share) =
                (self.read(&scaled, &schema).await?, (databases as f64 * SCALED_SHARE).ceil() as u64);
            let unscaled = Some((judge, &reading));
            let pass =
                Pass { judge: &scaled, trees, reading: &own, databases: share, unscaled, many_rows: false };
            match rolled_back(judge.session, Box::pin(self.pass(pass, &schema, searched))).await? {
                ended @ (Conclusion::Differs(_) | Conclusion::Late) => return Ok(ended),
                conclusion => {
                    (small, databases) = (
                        Some((conclusion, searched.effort.never_reached.clone())),
                        (databases - share).max(1),
                    )
                }
            }
        }
        let has_sizes = Contrast::sizes(&reading).any(|size| size > values::MAX_COUNT);
        let many_rows = matches!(small, Some((Conclusion::Suspect(_), _)));
        let pass = Pass { judge, trees, reading: &reading, databases, unscaled: None, many_rows };
        Ok(match (rolled_back(judge.session, Box::pin(self.pass(pass, &schema, searched))).await?, small) {
            (differs @ Conclusion::Differs(_), _) => differs,
            (_, Some((suspect @ Conclusion::Suspect(_), _))) => suspect,
            (Conclusion::TooWeak(_), Some((Conclusion::Agrees, never_reached))) if !has_sizes => {
                searched.effort.never_reached = never_reached;
                Conclusion::Agrees
            }
            (conclusion, _) => conclusion,
        })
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

    /// Whether all that the statements read is emptied before rows are generated. What a materialized view is
    /// refreshed from is not known.
    pub fn reads_only_generated_rows(&self) -> bool {
        let is_emptied = |name: &TableName| {
            let kind = self.catalog.table(name).map(|table| table.kind);
            matches!(kind, Some(TableKind::Table | TableKind::Partitioned | TableKind::View))
        };
        self.reaches.iter().all(|it| it.complete && !it.reads_system && it.tables.iter().all(is_emptied))
    }
}
