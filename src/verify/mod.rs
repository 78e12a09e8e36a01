//! Verifying that a rewrite keeps a statement's answer.

#[cfg(feature = "postgres")]
mod schema;

use std::time::{Duration, Instant};

pub use afs_core::verify::{DataComparison, DataOutcome, Difference, Effort, Finding, Row, Verification};
use afs_core::{
    Application, Call, Database, Error, ErrorKind, ForkRequest, Phase, Progress, Result, Settings, TableName,
};
use afs_sql::{Names, Pasted};
use afs_verify::Check;

use crate::{Target, bounds, forks, request};

/// How to verify a rewrite.
#[derive(Clone, Debug)]
pub struct VerifyOptions {
    application: Application,
    params: Vec<Option<String>>,
    seed: u64,
    databases: Option<u64>,
    time_budget: Duration,
    timeout: Duration,
    progress: Progress,
}

impl Default for VerifyOptions {
    fn default() -> Self {
        Self {
            application: Application::default(),
            params: Vec::new(),
            seed: 0,
            databases: None,
            time_budget: Duration::from_secs(20),
            timeout: Duration::from_secs(60),
            progress: Progress::default(),
        }
    }
}

impl VerifyOptions {
    /// The role and settings that both statements run under.
    #[must_use]
    pub fn application(self, application: Application) -> Self {
        Self { application, ..self }
    }

    /// The values of `$1`, `$2` and so on for the fork's own rows. The search tries others too, and needs none.
    #[must_use]
    pub fn params(self, params: Vec<Option<String>>) -> Self {
        Self { params, ..self }
    }

    /// The seed of the search; 0 by default.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many databases to generate. The default follows the statements' size.
    #[must_use]
    pub fn databases(self, databases: u64) -> Self {
        Self { databases: Some(databases), ..self }
    }

    /// When a search that has not tried that many ends as inconclusive; 20 s by default.
    #[must_use]
    pub fn time_budget(self, time_budget: Duration) -> Self {
        Self { time_budget: bounds::budget(time_budget), ..self }
    }

    /// The time limit of one statement on the fork's own rows; 60 s by default.
    #[must_use]
    pub fn statement_timeout(self, timeout: Duration) -> Self {
        Self { timeout: bounds::timeout(timeout), ..self }
    }

    /// Where to say what is being done.
    #[must_use]
    pub fn progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }
}

/// Compares two statements on a fork's rows, and searches for a few generated rows on which they differ.
///
/// Both texts are as a person would paste them. The source is only read. A rewrite that fails is
/// [`Verdict::Different`](crate::Verdict::Different); an original that fails is an error.
pub async fn verify(
    original: &str,
    rewrite: &str,
    target: &Target,
    options: &VerifyOptions,
) -> Result<Verification> {
    let (original, rewrite, target, options) =
        (original.to_owned(), rewrite.to_owned(), target.shared(), options.clone());
    crate::run_thread::run(async move { run_verify(&original, &rewrite, &target, &options).await }).await
}

async fn run_verify(
    original: &str,
    rewrite: &str,
    target: &Target,
    options: &VerifyOptions,
) -> Result<Verification> {
    let mut pair = Pair::read(original, rewrite, options)?;
    #[cfg(feature = "postgres")]
    let stand_in = target.stand_in(&options.progress).await?;
    pair.settle(&*target.source()?, options).await?;
    let mut request = ForkRequest::default();
    request.tables =
        pair.tables(&*target.source()?).await.map_err(|error| afs_sql::place_in(original, error))?;
    (request.application, request.progress) = (pair.application.clone(), options.progress.clone());
    (request.calls, request.generates_rows) = (vec![pair.original.clone(), pair.rewrite.clone()], true);
    request.progress.enter(Phase::Forking);
    let fork = target.forks()?.create(&request).await?;

    let finding = pair.check(&*fork, options).await;
    let info = fork.info().clone();
    let deleted = fork.delete().await;
    let mut result = pair.result(finding?);
    result.warnings.extend(deleted.err().map(|error| forks::left_behind(&error)));
    result.fork = Some(info);
    #[cfg(feature = "postgres")]
    stand_in.into_iter().for_each(|it| it.mark_verification(&mut result, request.tables.as_deref()));
    Ok(result)
}

/// Like [`verify`], with no database: `schema` is a script that is run on a private server first.
#[cfg(feature = "postgres")]
pub async fn verify_on_schema(
    original: &str,
    rewrite: &str,
    schema: &str,
    options: &VerifyOptions,
) -> Result<Verification> {
    let (original, rewrite, schema, options) =
        (original.to_owned(), rewrite.to_owned(), schema.to_owned(), options.clone());
    crate::run_thread::run(async move { run_verify_on_schema(&original, &rewrite, &schema, &options).await })
        .await
}

#[cfg(feature = "postgres")]
async fn run_verify_on_schema(
    original: &str,
    rewrite: &str,
    schema: &str,
    options: &VerifyOptions,
) -> Result<Verification> {
    use afs_postgres::{Postgres, PrivateServer, ServerOptions};

    let mut pair = Pair::read(original, rewrite, options)?;
    let statements = schema::statements(schema)?;
    options.progress.enter(Phase::Forking).step("Starting a private server");
    let server = PrivateServer::start(ServerOptions::default()).await?;
    let database = Postgres::new(Some(&server.url("postgres")))?.writable();
    options.progress.step("Loading the schema");
    let warnings = schema::load(&database, &statements).await?;
    pair.settle(&database, options).await?;
    let finding = pair.check(&database, options).await.map_err(|error| afs_sql::place_in(original, error))?;
    let mut result = pair.result(finding);
    result.warnings.extend(warnings);
    Ok(result)
}

/// The two statements, and who runs them.
struct Pair {
    original: Call,
    rewrite: Call,
    application: Application,
    pasted: [Pasted; 2],
    warnings: Vec<String>,
    started: Instant,
}

impl Pair {
    fn read(original: &str, rewrite: &str, options: &VerifyOptions) -> Result<Self> {
        let ours = request::paste(original).map_err(|error| error.context("the original"))?;
        let theirs = request::paste(rewrite).map_err(|error| error.context("the rewrite"))?;
        let pasted = [ours.clone(), theirs.clone()];
        let mut application = options.application.clone();
        application.role = application.role.or(ours.role);
        application.settings = ours.settings.into_iter().chain(application.settings).collect();
        if theirs.role.is_some() && theirs.role != application.role {
            return Err(Error::input("the rewrite sets a role of its own")
                .with_hint("both run as one role: use --role"));
        }
        let own = |(name, value): &(String, String)| {
            !options.application.settings.contains_key(name) && application.settings.get(name) != Some(value)
        };
        let settings: Settings = theirs.settings.into_iter().filter(own).collect();
        let call = |statement| Call::new(statement, options.timeout);
        let (original, rewrite) = (call(ours.statement), call(theirs.statement).with_settings(settings));
        Ok(Self { original, rewrite, application, pasted, warnings: Vec::new(), started: Instant::now() })
    }

    /// Gives both the same parameters, with the original's values.
    async fn settle(&mut self, database: &dyn Database, options: &VerifyOptions) -> Result<()> {
        if self.pasted.iter().any(request::is_open) {
            let (session, names) = (database.connect(&self.application).await?, &mut Names::new());
            let ([ours, theirs], warnings) = (&self.pasted, &mut self.warnings);
            self.original.statement =
                request::settle(&*session, ours, names, warnings).await.map_err(original_failed)?;
            // Whatever is wrong with the rewrite will be found again.
            let rewrite = afs_bench::or_nothing(request::settle(&*session, theirs, names, warnings).await)?;
            self.rewrite.statement = rewrite.unwrap_or_else(|| theirs.statement.clone());
            warnings.dedup();
        }
        self.original.statement = request::with_params(self.original.statement.clone(), &options.params)
            .map_err(original_failed)?;
        self.rewrite.statement.params.clone_from(&self.original.statement.params);
        Ok(())
    }

    /// The tables whose rows a fork needs; `None` for all.
    async fn tables(&self, source: &dyn Database) -> Result<Option<Vec<TableName>>> {
        let session = source.connect(&self.application).await?;
        let mut reach = afs_verify::reach(&*session, &self.original).await.map_err(original_failed)?;
        // Whatever is wrong with the rewrite will be found again on the fork.
        if let Ok(theirs) = afs_verify::reach(&*session, &self.rewrite).await {
            reach.complete &= theirs.complete;
            reach.tables.extend(theirs.tables);
        }
        reach.tables.sort();
        reach.tables.dedup();
        Ok(reach.complete.then_some(reach.tables))
    }

    async fn check(&self, fork: &dyn Database, options: &VerifyOptions) -> Result<Finding> {
        let session = fork.connect(&self.application).await?;
        let reach = afs_verify::reach(&*session, &self.original).await.map_err(original_failed)?;
        let catalog = session.catalog(reach.complete.then_some(reach.tables.as_slice())).await?;
        let check = Check::new(self.original.clone(), self.rewrite.clone(), &catalog, &reach)
            .always_search(!self.rewrite.settings.is_empty())
            .search_budget(options.time_budget)
            .seed(options.seed)
            .progress(options.progress.clone());
        afs_verify::check(&*session, &options.databases.into_iter().fold(check, Check::databases)).await
    }

    fn result(&self, finding: Finding) -> Verification {
        let (original, rewrite) = (self.original.statement.clone(), self.rewrite.statement.clone());
        let elapsed_ms = afs_core::units::milliseconds(self.started.elapsed());
        let mut result = Verification::new(original, rewrite, finding, elapsed_ms);
        result.warnings.clone_from(&self.warnings);
        result
    }
}

fn original_failed(error: Error) -> Error {
    if error.kind() == ErrorKind::Connection { error } else { error.context("the original") }
}
