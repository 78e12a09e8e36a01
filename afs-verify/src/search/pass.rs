//! One pair of texts: many small databases, then a few large ones where a count calls for them.

use afs_core::{Result, TableKind, TableName, Volatility};
use afs_sql::tree::{any_expr, function_name};
use sqlparser::ast::{Expr, Statement};

use super::contrast::Contrast;
use super::coverage::Coverage;
use super::explore::Explorer;
use super::generate::{Freedoms, Generator};
use super::large::{Large, MAX_SERIES};
use super::reading::{self, Reading};
use super::sample::Sample;
use super::schema::Schema;
use super::stage::Stage;
use super::tally::Tally;
use super::values::Values;
use super::{Conclusion, Search, Searched, TIMEOUT};
use crate::judge::{HOUSEKEEPING, Judge, tolerate};
use crate::{Effort, syntax};

pub(super) struct Pass<'a> {
    pub judge: &'a Judge<'a>,
    pub trees: [Option<Statement>; 2],
    pub reading: &'a Reading,
    pub databases: u64,
    /// For statements whose counts were scaled down, the real ones with their reading.
    pub unscaled: Option<(&'a Judge<'a>, &'a Reading)>,
    pub many_rows: bool,
}

impl Conclusion {
    fn weakened(self, why: String) -> Self {
        if matches!(self, Self::Agrees) { Self::TooWeak(why) } else { self }
    }
}

impl Pass<'_> {
    /// What is left of a conclusion on small databases once the counts have been tried at their real size.
    async fn at_full_size(
        &self,
        conclusion: Conclusion,
        stage: &Stage<'_>,
        generator: &mut Generator<'_>,
        corpus: Vec<Sample>,
        effort: &mut Effort,
    ) -> Result<Conclusion> {
        let (mut conclusion, mut large) = (conclusion, None);
        if let (Conclusion::Differs(witness), Some((_, unscaled))) = (&conclusion, self.unscaled) {
            large = Some(Large::lifting(witness.sample.clone(), unscaled));
            let how = &witness.reason;
            conclusion = Conclusion::Suspect(format!(
                "with every limit and count made small, {how}; no witness was found at full size"
            ));
        } else if self.unscaled.is_none() && !matches!(conclusion, Conclusion::Differs(_)) {
            let sizes = Vec::from_iter(Contrast::sizes(self.reading));
            if sizes.iter().any(|size| *size > MAX_SERIES) {
                conclusion = conclusion
                    .weakened(format!("they may differ past {MAX_SERIES} rows, and no more are generated"));
            }
            let sizes = sizes.into_iter().chain(stage.values.unmet_totals(self.reading));
            large = Large::reaching(corpus, generator, sizes);
        }
        if let Some(large) = large {
            let mut stage = stage.clone();
            stage.judge = Judge {
                setup: stage.judge.setup,
                ..self.unscaled.map_or(self.judge, |(judge, _)| judge).clone()
            };
            // Only the deadline ends a statement on so many rows.
            (stage.judge.original.call.timeout, stage.judge.candidate.call.timeout) =
                (HOUSEKEEPING, HOUSEKEEPING);
            let tried = effort.databases;
            conclusion = match large.search(&stage, generator, effort).await? {
                Some(witness) => Conclusion::Differs(witness),
                None if effort.databases > tried => conclusion,
                None => conclusion
                    .weakened("they may differ on many rows, and the constraints turned those down".into()),
            };
        }
        Ok(conclusion)
    }
}

impl Search<'_> {
    pub(super) async fn pass(
        &self,
        pass: Pass<'_>,
        schema: &Schema,
        searched: &mut Searched,
    ) -> Result<Conclusion> {
        let (Pass { judge, reading, .. }, trees) = (&pass, pass.trees.each_ref().map(Option::as_ref));
        let (contrast, engine) = (Contrast::of(schema, reading), judge.session.database().engine);
        if contrast.depends_on_time_zone(schema, reading) {
            let rows = tolerate(judge.ask("SELECT current_setting('TimeZone')", TIMEOUT).await)?;
            searched.time_zone = rows.and_then(|mut rows| rows.pop()?.pop()?);
        }
        let values = Values::find(judge, schema, reading, &contrast).await?;
        let relations = self.enclose(judge, schema).await?;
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
        let concluded = Box::pin(explorer.run(&mut tally)).await;
        let effort = &mut searched.effort;
        effort.databases += tally.effort.databases;
        effort.with_rows += tally.effort.with_rows;
        effort.rejected += tally.effort.rejected;
        effort.skipped += tally.effort.skipped;
        effort.conditions = explorer.coverage.parts.len();
        effort.never_reached = explorer.coverage.never_reached(false);
        searched.undetermined.extend(tally.undetermined);

        let mut conclusion =
            pass.at_full_size(concluded?, &stage, &mut explorer.generator, tally.corpus, effort).await?;
        if let Conclusion::Differs(witness) = &mut conclusion {
            // A search that ends with a witness has not tried to reach the rest.
            effort.never_reached.clear();
            witness.has_real_values |=
                reading.hints.iter().any(|hint| any_expr(&hint.expr, |expr| self.may_read_rows(expr)));
        }
        Ok(conclusion)
    }

    /// The relations to empty. Where nothing else can be read, they are cut loose from the tables that point at them.
    async fn enclose(&self, judge: &Judge<'_>, schema: &Schema) -> Result<Vec<TableName>> {
        let mut relations = self.relations();
        if !self.is_complete() || self.check.is_heavy() {
            relations.extend(self.catalog.tables.iter().map(|table| table.name.clone()));
            return Ok(relations);
        }
        relations.extend(schema.tables[..schema.parameters()].iter().map(|stored| stored.table.name.clone()));
        if let Some(sql) = judge.session.sandbox()?.detach(&relations) {
            judge.session.execute(&sql, judge.limit(HOUSEKEEPING)?).await?;
        }
        Ok(relations)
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
