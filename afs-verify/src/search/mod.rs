//! The search for a small database on which two statements differ.

mod bracket;
mod contrast;
mod coverage;
mod explore;
mod generate;
mod large;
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

use afs_core::{Catalog, Reach, Result, ResultColumn, TableKind, TableName, Volatility};
use afs_sql::tree::{any_expr, function_name};
use sqlparser::ast::{Expr, Statement};

use crate::judge::{HOUSEKEEPING, Judge, is_statement_error, rolled_back, tolerate};
use crate::syntax::{self, Shape};
use crate::{Check, Effort};
use contrast::Contrast;
use coverage::Coverage;
use explore::Explorer;
use generate::{Freedoms, Generator};
use large::{Large, MAX_SERIES};
use reading::{Origin, Reader, Reading};
use schema::Schema;
use stage::Stage;
use tally::Tally;
use values::Values;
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

impl Conclusion {
    fn weakened(self, why: String) -> Self {
        if matches!(self, Self::Agrees) { Self::TooWeak(why) } else { self }
    }
}

pub(crate) struct Searched {
    pub conclusion: Conclusion,
    pub effort: Effort,
    pub undetermined: Vec<String>,
    /// The session's, where it can bear on the answers.
    pub time_zone: Option<String>,
}

/// One go through the small databases.
struct Pass<'a> {
    judge: &'a Judge<'a>,
    trees: [Option<Statement>; 2],
    reading: &'a Reading,
    databases: u64,
    /// For statements whose counts were scaled down, the real ones with their reading.
    unscaled: Option<(&'a Judge<'a>, &'a Reading)>,
    many_rows: bool,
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

    async fn pass(&self, pass: Pass<'_>, schema: &Schema, searched: &mut Searched) -> Result<Conclusion> {
        let (Pass { judge, reading, .. }, trees) = (&pass, pass.trees.each_ref().map(Option::as_ref));
        let (contrast, engine) = (Contrast::of(schema, reading), judge.session.database().engine);
        if contrast.depends_on_time_zone(schema, reading) {
            let rows = tolerate(judge.ask("SELECT current_setting('TimeZone')", TIMEOUT).await)?;
            searched.time_zone = rows.and_then(|mut rows| rows.pop()?.pop()?);
        }
        let values = Values::find(judge, schema, reading, &contrast).await?;
        let mut relations = self.relations();
        relations.extend(schema.tables[..schema.parameters()].iter().map(|stored| stored.table.name.clone()));
        // Functions and triggers may read the rest, which need emptying only once.
        if !self.is_complete() || self.check.is_heavy() {
            let all = Vec::from_iter(self.catalog.tables.iter().map(|table| table.name.clone()));
            judge.session.empty(&all, judge.limit(HOUSEKEEPING)?).await?;
        }
        // The first emptying also cuts the keys that point here, which in a large schema takes longest.
        judge.session.empty(&relations, judge.limit(HOUSEKEEPING)?).await?;
        let shuffled =
            trees[1].and_then(|tree| syntax::shuffled(tree, self.catalog, judge.shape.ordered, engine));
        let (own_setup, shared_setup) =
            if self.setup_apart { (judge.setup, &[][..]) } else { (&[][..], judge.setup) };
        let stage = Stage {
            judge: Judge { setup: own_setup, ..(*judge).clone() },
            schema,
            values: &values,
            sandbox: judge.session.sandbox()?,
            shuffled: shuffled.map(|shuffled| shuffled.sql),
            shared_views: self.shared_views(),
            refresh: &self.check.refresh,
            relations,
            setup: shared_setup,
        };
        let freedoms = Freedoms {
            every_column: !self.is_complete() || trees.iter().any(Option::is_none) || self.check.is_heavy(),
            edits: self.check.is_heavy(),
            refresh: !stage.shared_views.is_empty(),
            many_rows: pass.many_rows,
            acyclic: false,
            parents_first: engine == afs_core::Engine::DuckDb,
        };
        let mut explorer = Explorer {
            stage: &stage,
            reading,
            trees,
            generator: Generator::new(schema, reading, &values, &contrast, freedoms, self.check.seed),
            coverage: Coverage::new(reading, &values, &contrast, trees),
            is_plain: self.is_complete()
                && !schema.tables.iter().any(|stored| stored.table.row_security)
                && self.reaches.iter().all(|reach| !reach.hides_plans),
            databases: pass.databases,
            progress: &self.check.progress,
        };
        let mut tally = Tally::default();
        let concluded = explorer.run(&mut tally).await;
        let effort = &mut searched.effort;
        effort.databases += tally.effort.databases;
        effort.with_rows += tally.effort.with_rows;
        effort.rejected += tally.effort.rejected;
        effort.skipped += tally.effort.skipped;
        effort.conditions = explorer.coverage.parts.len();
        effort.never_reached = explorer.coverage.never_reached(false);
        searched.undetermined.extend(tally.undetermined);

        let (mut conclusion, mut large) = (concluded?, None);
        if let (Conclusion::Differs(witness), Some((_, unscaled))) = (&conclusion, pass.unscaled) {
            large = Some(Large::lifting(witness.sample.clone(), unscaled));
            let how = &witness.reason;
            conclusion = Conclusion::Suspect(format!(
                "with every limit and count made small, {how}; no witness was found at full size"
            ));
        } else if pass.unscaled.is_none() && !matches!(conclusion, Conclusion::Differs(_)) {
            let sizes = Vec::from_iter(Contrast::sizes(reading));
            if sizes.iter().any(|size| *size > MAX_SERIES) {
                conclusion = conclusion
                    .weakened(format!("they may differ past {MAX_SERIES} rows, and no more are generated"));
            }
            let sizes = sizes.into_iter().chain(values.unmet_totals(reading));
            large = Large::reaching(tally.corpus, &mut explorer.generator, sizes);
        }
        if let Some(large) = large {
            let mut stage = stage.clone();
            stage.judge =
                Judge { setup: own_setup, ..pass.unscaled.map_or(*judge, |(judge, _)| judge).clone() };
            // Only the deadline ends a statement on so many rows.
            (stage.judge.original.call.timeout, stage.judge.candidate.call.timeout) =
                (HOUSEKEEPING, HOUSEKEEPING);
            let tried = effort.databases;
            conclusion = match large.search(&stage, &mut explorer.generator, effort).await? {
                Some(witness) => Conclusion::Differs(witness),
                None if effort.databases > tried => conclusion,
                None => conclusion
                    .weakened("they may differ on many rows, and the constraints turned those down".into()),
            };
        }
        if let Conclusion::Differs(witness) = &mut conclusion {
            // A search that ends with a witness has not tried to reach the rest.
            effort.never_reached.clear();
            witness.has_real_values |=
                reading.hints.iter().any(|hint| any_expr(&hint.expr, |expr| self.may_read_rows(expr)));
        }
        Ok(conclusion)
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
