//! What a result asks to have done. A result is a file that anyone may have edited, so nothing in it is trusted.

use std::collections::BTreeMap;

use afs_core::{
    Application, Catalog, Change, DatabaseInfo, Draft, Error, ExistingIndex, FORMAT_VERSION, Gain, Needless,
    Optimization, Result, Settings, Statement, StatementKind, StatementStatus, TunedStatement, Tuning,
};
use afs_recommend::RecommendationResult;
use afs_sql::{Mode, gate, script};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::neighbours::Neighbour;
use super::synthetic;

/// The changes that `optimize`, `tune` or `recommend` chose, with the statements that they are for.
#[derive(Clone, Debug)]
pub struct Advice {
    pub(super) run_id: String,
    pub(super) database: DatabaseInfo,
    pub(super) table_digests: BTreeMap<String, String>,
    pub(super) changes: Vec<Change>,
    pub(super) setup: Vec<String>,
    /// The last of the changes, each one statement of the setup, with why the index is needless.
    pub(super) drops: Vec<(ExistingIndex, Needless)>,
    pub(super) statements: Vec<Beneficiary>,
    /// The other reads that were measured under the changes.
    pub(super) neighbours: Vec<Neighbour>,
    pub(super) warnings: Vec<String>,
    /// How long the setup took on the fork.
    pub(super) build_ms: Option<f64>,
    /// Whether it was found on a snapshot.
    pub(super) is_synthetic: bool,
}

/// A statement that the changes are meant to speed up.
#[derive(Clone, Debug)]
pub(super) struct Beneficiary {
    /// Its name within a workload.
    pub id: Option<String>,
    pub statement: Statement,
    pub application: Application,
    /// The text and settings that the application is to adopt.
    pub query: Option<String>,
    /// That text with its parameters, where `query` has drawn values in their place.
    pub template: Option<String>,
    pub settings: Settings,
    /// Its time on the fork with all of the advice.
    pub predicted_ms: Option<f64>,
    /// Whether it may be run on the target.
    pub may_run: bool,
}

#[derive(Deserialize)]
struct Header {
    format_version: u32,
    command: String,
}

fn read<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(&afs_core::within_json_depth(json)).map_err(|cause| {
        Error::input(format!("this is not a result of AFS: {cause}"))
            .with_hint("give a file from .afs/runs, or what `afs optimize --json` printed")
    })
}

/// The result with only the recommendations of these numbers, or with all where there is no number.
fn chosen(mut result: RecommendationResult, only: &[usize]) -> Result<RecommendationResult> {
    for number in only {
        let Some(advice) = result.recommendations.get(number.wrapping_sub(1)) else {
            return Err(Error::input(format!("the result has no recommendation {number}")));
        };
        if result.run.is_some() && !advice.measured.as_ref().is_some_and(|it| it.passed) {
            return Err(Error::input(format!("recommendation {number} was not measured as a gain")));
        }
    }
    let numbered = result.recommendations.into_iter().zip(1..);
    let kept = numbered.filter(|(_, number)| only.is_empty() || only.contains(number));
    result.recommendations = kept.map(|(advice, _)| advice).collect();
    Ok(result)
}

impl Advice {
    /// Reads what `afs optimize`, `afs tune` or `afs recommend --measure` printed with `--json`.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::chosen_from_json(json, &[])
    }

    /// The same with only the recommendations of these numbers, which count from 1. No number means all.
    pub fn chosen_from_json(json: &str, only: &[usize]) -> Result<Self> {
        let json = json.trim_start_matches('\u{feff}');
        let Header { format_version, command } = read(json)?;
        if format_version > FORMAT_VERSION {
            return Err(Error::input(format!("the result has format_version {format_version}"))
                .with_hint("apply it with the AFS that made it, or a later one"));
        }
        match command.as_str() {
            "recommend" => Self::from_recommendations(&chosen(read(json)?, only)?),
            other if !only.is_empty() => Err(Error::input(format!(
                "only recommendations can be chosen by number, and this is a result of {other:?}"
            ))),
            "optimize" => Self::from_optimization(&read(json)?),
            "tune" => Self::from_tuning(&read(json)?),
            other => Err(Error::input(format!("a result of {other:?} has nothing measured to apply"))
                .with_hint("give a result of `afs optimize`, `afs tune` or `afs recommend --measure`")),
        }
    }

    /// The winner of an optimisation.
    pub fn from_optimization(result: &Optimization) -> Result<Self> {
        let result = &*synthetic::optimization(result);
        let winner = result.winner.as_ref().ok_or_else(|| {
            Error::input("the result has no winner, so there is nothing to apply")
                .with_hint("its rationale says what was tried")
        })?;
        let proposal = &winner.proposal;
        check_unedited(&proposal.changes, &proposal.setup, &proposal.undo)?;
        let beneficiary = Beneficiary {
            id: None,
            statement: reread(&result.statement)?,
            application: result.application.clone(),
            query: proposal.query.clone(),
            template: None,
            settings: proposal.settings.clone(),
            predicted_ms: winner.measurement.as_ref().map(|measured| measured.after_ms),
            may_run: true,
        };
        Ok(Self {
            run_id: result.run_id.clone(),
            database: result.database.clone(),
            table_digests: result.table_digests.clone(),
            changes: proposal.changes.clone(),
            setup: proposal.setup.clone(),
            drops: Vec::new(),
            statements: vec![beneficiary],
            neighbours: neighbours(&winner.neighbours, &proposal.changes),
            warnings: proposal.warnings.clone(),
            build_ms: winner.build_ms,
            is_synthetic: result.fork.as_ref().is_some_and(|fork| fork.synthetic.is_some()),
        })
    }

    /// All that a tuning advises.
    pub fn from_tuning(result: &Tuning) -> Result<Self> {
        let result = &*synthetic::tuning(result);
        check_unedited(&result.changes, &result.setup, &result.undo)?;
        let mut statements = Vec::new();
        for row in &result.statements {
            if !row.uses.is_empty() || row.query.is_some() || !row.settings.is_empty() {
                statements.push(Beneficiary {
                    id: Some(row.id.clone()),
                    statement: reread(&row.statement)?,
                    application: row.application.clone(),
                    query: row.query.clone(),
                    template: None,
                    settings: row.settings.clone(),
                    predicted_ms: row.after_ms,
                    may_run: true,
                });
            }
        }
        if result.setup.is_empty() && statements.is_empty() {
            return Err(Error::input("the result has no advice, so there is nothing to apply"));
        }
        let mut drops = Vec::new();
        for change in result.changes.iter().rev() {
            let Change::DropIndex(index) = change else { break };
            afs_sql::check_rebuild(index)?;
            let listed = result
                .needless_indexes
                .iter()
                .find(|it| (&it.table, &it.name) == (&index.table, &index.name));
            drops.insert(0, (index.clone(), listed.map_or(Needless::Unused, |it| it.finding)));
        }
        let hazards = result.advice.iter().flat_map(|advice| advice.warnings.clone());
        let guessed = "Some of this advice rests on parameter values that AFS guessed.";
        Ok(Self {
            run_id: result.run_id.clone(),
            database: result.database.clone(),
            table_digests: result.table_digests.clone(),
            changes: result.changes.clone(),
            setup: result.setup.clone(),
            drops,
            statements,
            neighbours: neighbours(&result.statements, &result.changes),
            warnings: result.guessed.then(|| guessed.to_owned()).into_iter().chain(hazards).collect(),
            build_ms: None,
            is_synthetic: result.fork.as_ref().is_some_and(|fork| fork.synthetic.is_some()),
        })
    }

    /// The recommendations that were measured and passed.
    pub fn from_recommendations(result: &RecommendationResult) -> Result<Self> {
        let passed = result.recommendations.iter().filter_map(|it| {
            Some((
                it.proposal.as_ref()?,
                it.measured.as_ref().filter(|it| it.passed)?,
                &it.implementation.rewritten,
            ))
        });
        let run = result.run.as_ref().filter(|_| passed.clone().next().is_some()).ok_or_else(|| {
            Error::input(
                "no recommendation in the result was measured as a gain, so there is nothing to apply",
            )
            .with_hint("try them on a fork with `afs recommend --measure`")
        })?;
        let (mut changes, mut statements, mut warnings, mut build_ms) =
            (Vec::new(), Vec::new(), Vec::new(), 0.0);
        let mut table_digests = BTreeMap::new();
        for (proposal, measured, texts) in passed {
            table_digests.extend(measured.table_digests.clone());
            check_unedited(&proposal.changes, &proposal.setup, &proposal.undo)?;
            changes.extend(proposal.changes.iter().cloned());
            warnings.extend(proposal.warnings.iter().cloned());
            build_ms += measured.build_time_ms.map_or(0.0, |it| it.measured);
            for query in measured.queries.iter().filter(|query| query.gain == Some(Gain::Faster)) {
                let Some(statement) = &query.statement else { continue };
                statements.push(Beneficiary {
                    id: Some(query.query_id.clone()),
                    statement: reread(statement)?,
                    application: query.application.clone(),
                    query: query.rewritten.clone(),
                    template: texts.get(&query.query_id).cloned(),
                    settings: Settings::new(),
                    predicted_ms: query.after_ms.map(|it| it.measured),
                    may_run: true,
                });
            }
        }
        Ok(Self {
            run_id: run.run_id.clone(),
            database: run.database.clone(),
            table_digests,
            setup: script(&changes, Mode::Online).setup,
            changes,
            drops: Vec::new(),
            statements,
            neighbours: Vec::new(),
            warnings,
            build_ms: Some(build_ms),
            is_synthetic: false,
        })
    }

    /// As whom the target's catalog is read: the application of the first statement.
    pub(super) fn application(&self) -> Application {
        self.statements.first().map(|one| one.application.clone()).unwrap_or_default()
    }

    /// The changes before the drops, as the gate reads them against the target's own catalog. Only these are ever run.
    pub(super) fn gate(&self, catalog: &Catalog) -> Result<Vec<Change>> {
        let setup = &self.setup[..self.setup.len() - self.drops.len()];
        if setup.is_empty() {
            return Ok(Vec::new());
        }
        let texts: Vec<_> = self.statements.iter().map(|one| one.statement.sql.as_str()).collect();
        let all = Statement::new(texts.join("\n;\n"), StatementKind::Select);
        let classify = |setup: Vec<String>| {
            let mut draft = Draft::default();
            // A function's new body was proven when it was measured, and the user is shown it.
            (draft.setup, draft.proof) = (setup, Some(Vec::new()));
            let proposal = gate(&draft, &all, catalog)?;
            let is_other = |it: &&Change| matches!(it, Change::Function { .. }) && !self.changes.contains(it);
            match (proposal.changes.iter().find(is_other), proposal.difference) {
                (Some(it), _) => {
                    Err(Error::refused(format!("the {} is not as it was measured", afs_sql::describe(it)))
                        .with_hint("optimise again"))
                }
                (_, Some(difference)) => Err(Error::refused(difference)),
                _ => Ok(proposal.changes),
            }
        };
        // Partitions and heirs come and go, so an index on them may have to be laid out afresh.
        let relaid = |error| {
            // The gate samples a new view, and the heirs that are left, of its own accord.
            let is_gone = |change: &&Change| matches!(change, Change::Analyze { table } if catalog.table(table).is_none());
            let kept = self.changes[..self.changes.len() - self.drops.len()]
                .iter()
                .filter(|change| !is_gone(change));
            let mut changes: Vec<_> = kept.cloned().collect();
            for change in &mut changes {
                if let Change::Index(index) = change {
                    (index.partitions, index.spread) = (None, None);
                }
            }
            classify(script(&changes, Mode::Online).setup).map_err(|_| error)
        };
        classify(setup.to_vec())
            .or_else(relaid)
            .map_err(|error: Error| error.context("the result is refused"))
    }
}

impl Beneficiary {
    pub fn is_rewritten(&self) -> bool {
        self.query.is_some() || !self.settings.is_empty()
    }

    /// The text for the application to send.
    pub fn handed_over(&self) -> Option<&String> {
        self.template.as_ref().or(self.query.as_ref())
    }

    pub fn name(&self) -> String {
        self.id.as_ref().map_or_else(|| "the statement".into(), |id| format!("statement {id}"))
    }

    /// Fails unless the text and settings to adopt pass the gate, since they will be run on the target.
    pub fn gate(&self, setup: &[String], catalog: &Catalog) -> Result<()> {
        if self.is_rewritten() {
            let mut draft = Draft::default();
            (draft.query, draft.settings) = (self.query.clone(), self.settings.clone());
            // A workload's setup may call what only another of its statements does.
            draft.setup = if self.id.is_none() { setup.to_vec() } else { Vec::new() };
            gate(&draft, &self.statement, catalog).map_err(|error| error.context("the result is refused"))?;
        }
        Ok(())
    }
}

/// The calls of the reads that name a changed table and gain nothing by the changes.
fn neighbours(rows: &[TunedStatement], changes: &[Change]) -> Vec<Neighbour> {
    let mut neighbours = Vec::new();
    for row in rows.iter().filter(|row| row.status != StatementStatus::Skipped && row.uses.is_empty()) {
        let names = afs_sql::names_in(&row.statement.sql).unwrap_or_default();
        let is_near = changes.iter().any(|change| match change {
            Change::Function { name, .. } => names.contains(&name.name),
            _ => change.table().is_some_and(|table| names.contains(&table.name)),
        });
        let Some(own) = reread(&row.statement).ok().filter(|it| is_near && !it.kind.is_write()) else {
            continue;
        };
        let literals = afs_sql::parameters::Literals::find(&own.sql);
        for set in row.parameter_sets.iter().filter(|set| set.origin != "generic") {
            let mut statement = own.clone();
            match &literals {
                Some(literals) if literals.values.len() == set.values.len() => {
                    statement.sql = literals.with(&set.values)
                }
                _ if own.params.len() == set.values.len() => statement.params.clone_from(&set.values),
                _ => {}
            }
            let (id, application) = (row.id.clone(), row.application.clone());
            let neighbour = Neighbour { id, application, statement, settings: Settings::new() };
            neighbours.extend((neighbours.last() != Some(&neighbour)).then_some(neighbour));
        }
    }
    neighbours
}

/// Whether a statement writes is read from its text again.
fn reread(statement: &Statement) -> Result<Statement> {
    let mut read = statement.clone();
    read.kind = afs_sql::read_statement(&statement.sql)
        .map_err(|e| e.context("the result's statement"))?
        .statement
        .kind;
    Ok(read)
}

/// A result says what it measured twice, as changes and as SQL. Where the two disagree, it was edited.
fn check_unedited(changes: &[Change], setup: &[String], undo: &[String]) -> Result<()> {
    let mut printed = script(changes, Mode::Online);
    // The check before an index is dropped is not in every stored result.
    printed.undo.retain(|sql| !sql.starts_with("DO ") || undo.contains(sql));
    for (field, given, printed) in [("setup", setup, printed.setup), ("undo", undo, printed.undo)] {
        if given != printed {
            let stray = given
                .iter()
                .find(|sql| !printed.contains(sql))
                .map(|sql| format!(": it holds {:?}", sql.chars().take(200).collect::<String>()));
            let message = format!("the result is refused, because its {field} is not what was measured");
            return Err(Error::refused(message + &stray.unwrap_or_default()).with_hint(
                "measure your own statements with `afs optimize --proposal FILE.json`, and apply that",
            ));
        }
    }
    Ok(())
}
