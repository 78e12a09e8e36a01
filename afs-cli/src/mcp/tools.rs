//! The tools and their arguments. None names a database or a file, and none applies anything.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use afs::blackboard::{Blackboard, Filter};
use afs::{
    Application, CheckOptions, Draft, Error, Memory, OptimizeOptions, Progress, Result, SnapshotOptions,
    StateDir, Target, TuneOptions, VerifyOptions, Workload,
};
use afs_sql::migration::{Extent, extent, holds_code, read_steps};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::answers;

const MOST_ENTRIES: usize = 100;
/// A fork takes room, and may be billed.
const FORKING: [&str; 4] = ["optimize", "verify", "tune", "check"];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Optimize {
    /// One SELECT, INSERT, UPDATE or DELETE.
    sql: String,
    /// Values for $1, $2 and so on, as text.
    #[serde(default)]
    params: Vec<Option<String>>,
    /// What the built-in rules try, such as "index,settings", "light" (the default), "all" or "none".
    kinds: Option<String>,
    /// Ideas of your own, which are measured and checked like any other.
    #[serde(default)]
    proposals: Vec<Idea>,
    /// 60 by default.
    time_budget_seconds: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Idea {
    /// CREATE INDEX, CREATE STATISTICS or ANALYZE statements; on DuckDB, only CREATE TABLE ... AS.
    setup: Vec<String>,
    /// A rewrite of the statement.
    query: Option<String>,
    /// Planner or memory settings.
    settings: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Verify {
    /// The statement as it is.
    original: String,
    /// The statement that should give the same answer.
    rewrite: String,
    /// Values for $1, $2 and so on, as text.
    #[serde(default)]
    params: Vec<Option<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Tune {
    /// The workload's statements, one to an item; by default those in pg_stat_statements.
    #[serde(default)]
    statements: Vec<String>,
    /// As for optimize; drop_index finds the indexes that can go.
    kinds: Option<String>,
    /// The most space that the changes may take.
    storage_budget_mb: Option<u32>,
    /// 600 by default.
    time_budget_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Check {
    /// SQL to run on a fork, in order. DO blocks, functions and whatever acts on the whole server are refused.
    migration: Option<String>,
    /// Whether it runs in one transaction.
    #[serde(default)]
    single_transaction: bool,
    /// Planner or memory settings to compare with today's.
    #[serde(default)]
    settings: BTreeMap<String, String>,
    /// The workload's statements, one to an item; by default those in pg_stat_statements.
    #[serde(default)]
    statements: Vec<String>,
    /// Whether steps may block reads or writes.
    #[serde(default)]
    allow_blocking: bool,
    /// The ids of the statements that are meant to change.
    #[serde(default)]
    accept: Vec<String>,
    /// 600 by default.
    time_budget_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Snapshot {
    /// The workload's statements, one to an item; by default those in pg_stat_statements.
    #[serde(default)]
    statements: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Recommend {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    /// A query's name, such as q88.
    query: Option<String>,
    /// A tag, such as composite_index.
    tag: Option<String>,
    /// WIN, IMPROVED, NEUTRAL, REGRESSION, FAIL or ERROR.
    status: Option<String>,
    /// A transform's name.
    transform: Option<String>,
    /// The least speedup.
    min_speedup: Option<f64>,
    /// 20 by default, and at most 100.
    limit: Option<usize>,
}

pub(super) fn list() -> Vec<Tool> {
    fn tool<T: JsonSchema + 'static>(name: &'static str, description: &'static str) -> Tool {
        let annotations =
            ToolAnnotations::new().read_only(!FORKING.contains(&name)).destructive(false).open_world(false);
        Tool::new(name, description, JsonObject::new()).with_input_schema::<T>().with_annotations(annotations)
    }
    vec![
        tool::<Optimize>(
            "optimize",
            "Tries indexes, rewrites and settings for one slow statement, and returns the measured winner.",
        ),
        tool::<Verify>(
            "verify",
            "Checks that a rewrite keeps a statement's answer, and returns generated rows that break it.",
        ),
        tool::<Tune>("tune", "Chooses the set of changes that helps a whole workload most, by measuring."),
        tool::<Check>(
            "check",
            "Runs a migration or a setting on a fork, and says what it slows, breaks or blocks. PostgreSQL only.",
        ),
        tool::<Snapshot>(
            "snapshot",
            "Saves a description of the database without its rows' values, for a person to give to --db. PostgreSQL only.",
        ),
        tool::<Recommend>(
            "recommend",
            "Recommends schema changes from the database's workload. Its figures are estimates. PostgreSQL only.",
        ),
        tool::<Search>("search_blackboard", "Finds earlier optimisation attempts, winners and losers."),
    ]
}

pub(super) struct Tools {
    pub(super) target: Target,
    pub(super) application: Application,
    pub(super) blackboard: Option<PathBuf>,
}

impl Tools {
    pub(super) async fn call(&self, name: &str, arguments: &Value, progress: Progress) -> Result<Value> {
        match name {
            "optimize" => self.optimize(read(arguments)?, progress).await,
            "verify" => self.verify(read(arguments)?, progress).await,
            "tune" => self.tune(read(arguments)?, progress).await,
            "check" => self.check(read(arguments)?, progress).await,
            "snapshot" => self.snapshot(read(arguments)?, progress).await,
            "recommend" => self.recommend(read(arguments)?).await,
            _ => self.search(read(arguments)?),
        }
    }

    fn memory(&self) -> Memory {
        self.blackboard.iter().fold(Memory::default(), Memory::folder)
    }

    async fn optimize(&self, call: Optimize, progress: Progress) -> Result<Value> {
        admit(&call.sql)?;
        let gave_values = !call.params.is_empty();
        let mut options = OptimizeOptions::default()
            .application(self.application.clone())
            .params(call.params)
            .kinds_named(call.kinds.as_deref().unwrap_or("light"))?
            .memory(self.memory())
            .progress(progress);
        options = seconds(call.time_budget_seconds).fold(options, OptimizeOptions::time_budget);
        for idea in call.proposals {
            let mut draft = Draft::default();
            (draft.setup, draft.query, draft.settings) = (idea.setup, idea.query, idea.settings);
            options = options.proposal("the caller", draft);
        }
        Ok(answers::optimization(&afs::optimize(&call.sql, &self.target, &options).await?, gave_values))
    }

    async fn verify(&self, call: Verify, progress: Progress) -> Result<Value> {
        admit(&call.original)?;
        admit(&call.rewrite)?;
        let options = VerifyOptions::default().application(self.application.clone()).params(call.params);
        let result =
            afs::verify(&call.original, &call.rewrite, &self.target, &options.progress(progress)).await?;
        Ok(answers::verification(result))
    }

    async fn tune(&self, call: Tune, progress: Progress) -> Result<Value> {
        let workload = workload(call.statements)?;
        let mut options = TuneOptions::default()
            .application(self.application.clone())
            .kinds_named(call.kinds.as_deref().unwrap_or("light"))?
            .memory(self.memory())
            .progress(progress);
        options = seconds(call.time_budget_seconds).fold(options, TuneOptions::time_budget);
        let budget = call.storage_budget_mb.map(|mb| u64::from(mb) << 20);
        options = budget.into_iter().fold(options, TuneOptions::storage_budget);
        Ok(answers::tuning(&afs::tune(&workload, &self.target, &options).await?))
    }

    async fn check(&self, call: Check, progress: Progress) -> Result<Value> {
        let mut options = CheckOptions::default()
            .workload(workload(call.statements)?)
            .application(self.application.clone())
            .single_transaction(call.single_transaction)
            .allow_blocking(call.allow_blocking)
            .memory(self.memory())
            .progress(progress);
        if let Some(sql) = call.migration {
            admit_migration(&sql)?;
            options = options.migration("migration", sql);
        }
        for (name, value) in call.settings {
            if !afs_sql::is_planner_setting(&name.to_lowercase()) {
                return Err(Error::refused(format!("{name} is no planner or memory setting")));
            }
            options = options.with(&name, value);
        }
        options = call.accept.into_iter().fold(options, CheckOptions::accept);
        options = seconds(call.time_budget_seconds).fold(options, CheckOptions::time_budget);
        Ok(answers::check(&afs::check(&self.target, &options).await.map_err(answers::failed_step)?))
    }

    /// The caller gets no counts of rows, by which it could ask whether a value is there.
    async fn snapshot(&self, call: Snapshot, progress: Progress) -> Result<Value> {
        let options = SnapshotOptions::default().application(self.application.clone()).progress(progress);
        let snapshot = afs::snapshot(&workload(call.statements)?, &self.target, &options).await?;
        let (tables, statements) = (snapshot.tables.len(), snapshot.statements.len());
        Ok(
            json!({ "saved_to": StateDir::default().keep(&snapshot)?, "tables": tables, "statements": statements }),
        )
    }

    async fn recommend(&self, Recommend {}: Recommend) -> Result<Value> {
        let input = afs::recommend::collect(&self.target).await?;
        let mut options = afs::recommend::Options::default();
        options.experience = self.memory().experience(&StateDir::default())?;
        Ok(answers::recommendation(&afs::recommend(&input, &options)?))
    }

    fn search(&self, call: Search) -> Result<Value> {
        let mut filter = Filter::new().limit(call.limit.unwrap_or(20).min(MOST_ENTRIES));
        filter = call.query.into_iter().fold(filter, Filter::query);
        filter = call.tag.into_iter().fold(filter, Filter::tag);
        filter = call.status.into_iter().fold(filter, Filter::status);
        filter = call.transform.into_iter().fold(filter, Filter::transform);
        filter = call.min_speedup.into_iter().fold(filter, Filter::min_speedup);
        let board = self.blackboard.as_ref().map(Blackboard::new).unwrap_or_default();
        // Nobody has named this one: it is the server's own, before its first run.
        let is_unstarted = self.blackboard.is_none() && !board.folder().exists();
        Ok(answers::entries(if is_unstarted { Vec::new() } else { board.query(&filter)?.to_vec()? }))
    }
}

/// The pipelines obey a `SET` before a statement, which would let the caller choose its own role or tenant.
fn admit(sql: &str) -> Result<()> {
    afs_sql::check_stays_on_fork(sql)?;
    let pasted = afs_sql::read_statement(sql)?;
    // psql's variables can spell what the text does not show.
    afs_sql::check_stays_on_fork(pasted.with_types.as_ref().unwrap_or(&pasted.statement.sql))?;
    if pasted.role.is_some() || !pasted.settings.is_empty() {
        return Err(Error::refused("SET is not allowed here: the role and settings were fixed at the start")
            .with_hint("to try a planner setting, give it to optimize as a proposal"));
    }
    Ok(())
}

/// A person's migration may hold code, since it is their own. What another program's would do cannot be told.
fn admit_migration(sql: &str) -> Result<()> {
    for step in read_steps("migration", sql)? {
        afs_sql::check_stays_on_fork(&step.sql)?;
        if holds_code(&step.sql) || extent(&step.sql) > Extent::Database {
            return Err(Error::refused(format!(
                "line {} holds code, or acts beyond its database",
                step.line
            ))
            .with_hint("check this migration with the command `afs check`"));
        }
    }
    Ok(())
}

fn workload(statements: Vec<String>) -> Result<Workload> {
    statements.iter().map(String::as_str).try_for_each(admit)?;
    Ok((1..)
        .zip(statements)
        .fold(Workload::default(), |workload, (n, sql)| workload.sql(format!("s{n}"), sql)))
}

fn read<T: DeserializeOwned>(arguments: &Value) -> Result<T> {
    T::deserialize(arguments).map_err(|cause| Error::input(cause.to_string()))
}

fn seconds(seconds: Option<u32>) -> impl Iterator<Item = Duration> {
    seconds.map(|seconds| Duration::from_secs(seconds.into())).into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_chooses_no_role_and_no_setting() {
        for sql in ["SET ROLE owner; SELECT 1", "SET app.tenant = '2'; SELECT 1"] {
            assert!(admit(sql).unwrap_err().message().contains("SET is not allowed"), "{sql}");
        }
        admit("UPDATE ride SET dock = 1").unwrap();
    }

    #[test]
    fn a_callers_migration_holds_no_code() {
        for sql in [
            "DO 'BEGIN END'",
            "CREATE OR REPLACE FUNCTION f()",
            "ALTER SYSTEM SET jit = off",
            "COPY t TO 'f'",
        ] {
            assert!(
                admit_migration(&format!("ANALYZE;\n{sql}")).unwrap_err().message().contains("line 2"),
                "{sql}"
            );
        }
        admit_migration("BEGIN; ALTER TABLE t ADD language text; COMMIT").unwrap();
    }

    #[test]
    fn a_variable_hides_no_function() {
        let error = admit("\\set f dblink_exec\nSELECT :f('a', 'b')").unwrap_err();
        assert!(error.message().contains("dblink_exec is not allowed"), "{error}");
    }
}
