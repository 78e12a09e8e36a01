//! A snapshot's schema and rows, put into an empty database.

mod keys;
mod rows;

use std::collections::BTreeMap;
use std::time::Duration;

use afs_core::{Application, Database, ErrorKind, Progress, Result, quote_literal};
use afs_snapshot::{Generator, Snapshot, TableShape};
use futures_util::TryFutureExt;
use serde::{Deserialize, Serialize};

use super::server::OWNER;
use crate::Postgres;
use crate::error::failed;
use crate::fork::copy::{compute, rows::OWNED_SEQUENCES};
use crate::fork::link::{Link, text_array};
use crate::fork::{disk, some_of};

/// Enough to index many gigabytes.
const LONGEST_STATEMENT: Duration = Duration::from_secs(3600);
/// A table that keeps less of its rows is not filled, and one that keeps less than the second share is named.
const KEPT: (f64, f64) = (0.25, 0.9);

/// How a fill went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Outcome {
    /// Each with the reason.
    pub unfilled: BTreeMap<String, String>,
    /// The partitions of those, each with its table.
    pub partitions: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

struct Filler<'a> {
    snapshot: &'a Snapshot,
    link: Link,
    progress: &'a Progress,
    /// The rows that each table has.
    rows: Vec<u64>,
    /// Why statements of the schema failed.
    failures: Vec<String>,
    outcome: Outcome,
}

/// The server's complaint about the file's SQL or its rows. Anything else ends the fill.
fn complaint<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error)
            if error.sqlstate().is_none()
                || error.kind() == ErrorKind::Connection
                || disk::reports_full(error.message()) =>
        {
            Err(error)
        }
        outcome => Ok(outcome),
    }
}

pub(super) async fn fill(
    database: &Postgres,
    snapshot: &Snapshot,
    scale: f64,
    shift: jiff::SignedDuration,
    progress: &Progress,
) -> Result<Outcome> {
    let link = Link::writing(database).await?;
    link.run("RESET search_path; SET maintenance_work_mem = '256MB'").await?;
    let (rows, failures, outcome) = (vec![0; snapshot.tables.len()], Vec::new(), Outcome::default());
    let mut filler = Filler { snapshot, link, progress, rows, failures, outcome };
    progress.step("Making the snapshot's schema");
    filler.define_all(&snapshot.schema.before_rows).await?;

    let (mut generator, session) =
        (Generator::new(&snapshot.tables, scale, shift), database.connect(&Application::default()).await?);
    for (at, table) in snapshot.tables.iter().enumerate() {
        let missed = generator.learn(at, &*session).await?;
        let warning = || {
            format!(
                "On the generated rows of {}, these do not hold as often as at the source: {}.",
                table.name,
                some_of(&missed)
            )
        };
        filler.outcome.warnings.extend((!missed.is_empty()).then(warning));
    }
    drop(session);
    for (at, table) in snapshot.tables.iter().enumerate() {
        let loaded = match &table.unfilled {
            Some(why) => Err(why.clone()),
            None => match complaint(filler.load(&generator, at, table.rows_at(scale), false).await)? {
                Err(error) if error.sqlstate() == Some("23514") => {
                    complaint(filler.load(&generator, at, table.rows_at(scale), true).await)?
                }
                loaded => loaded,
            }
            .map_err(|error| error.message().to_owned()),
        };
        if let Err(why) = loaded {
            filler.link.run("ROLLBACK").await?;
            filler.rows[at] = 0;
            filler.outcome.unfilled.insert(table.name.to_string(), why);
        }
    }
    drop(generator);
    filler.constrain().await?;
    filler.hand_over().await?;
    filler.finish(scale).await
}

impl Filler<'_> {
    /// One statement that the file has written, or a part of. Returns the rows that it changed.
    async fn execute(&self, sql: &str) -> Result<Result<u64>> {
        let turn = self.link.turn();
        complaint(turn.run(LONGEST_STATEMENT, turn.client().execute(sql, &[]).map_err(failed)).await)
    }

    /// Runs one of the file's statements as the schema's owner.
    async fn define(&self, sql: &str) -> Result<Result<u64>> {
        self.link.run(&format!("SET ROLE {OWNER}")).await?;
        let done = self.execute(sql).await?;
        complaint(self.link.run("RESET ROLE").await).map(|_| done)
    }

    async fn define_all(&mut self, statements: impl IntoIterator<Item = &String>) -> Result<()> {
        for sql in statements {
            // An extension's schema is there already.
            let failure = self.define(sql).await?.err().filter(|error| error.sqlstate() != Some("42P06"));
            self.failures.extend(failure.map(|error| error.message().to_owned()));
        }
        Ok(())
    }

    /// Only a role that may create in a schema can be given a part of it.
    async fn hand_over(&mut self) -> Result<()> {
        let closed = "SELECT quote_ident(nspname) FROM pg_namespace \
                      WHERE pg_has_role(nspowner, 'USAGE') AND NOT has_schema_privilege('public', oid, 'CREATE')";
        let schemas: Vec<String> = self.link.column(closed).await?;
        let each = |verb: &str, way: &str| {
            String::from_iter(schemas.iter().map(|it| format!("{verb} CREATE ON SCHEMA {it} {way} PUBLIC;")))
        };
        self.link.run(&each("GRANT", "TO")).await?;
        for sql in &self.snapshot.schema.owners {
            let failure = self.execute(sql).await?.err();
            self.failures.extend(failure.map(|error| error.message().to_owned()));
        }
        self.link.run(&each("REVOKE", "FROM")).await
    }

    async fn is_partitioned(&self, table: &TableShape) -> Result<bool> {
        let name = quote_literal(&table.name.to_string());
        self.link
            .value(&format!(
                "EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = to_regclass({name}))"
            ))
            .await
    }

    /// The table without its heirs.
    async fn alone(&self, table: &TableShape) -> Result<String> {
        Ok(format!("{}{}", if self.is_partitioned(table).await? { "" } else { "ONLY " }, table.name))
    }

    async fn finish(mut self, scale: f64) -> Result<Outcome> {
        self.progress.step("Analysing the snapshot's rows");
        let mut thin = Vec::new();
        for (table, rows) in self.snapshot.tables.iter().zip(&self.rows) {
            let (name, wanted) = (table.name.to_string(), table.rows_at(scale));
            if (*rows as f64) < KEPT.0 * wanted as f64 {
                self.outcome
                    .unfilled
                    .entry(name.clone())
                    .or_insert("its constraints refuse most generated rows".to_owned());
            } else if (*rows as f64) < KEPT.1 * wanted as f64 {
                thin.push(format!("{name} has {}%", 100 * rows / wanted));
            }
            let vacuums = table.is_vacuumed && (*rows < wanted || self.is_partitioned(table).await?);
            let steps = [(vacuums, "VACUUM"), (table.analysed >= 1.0, "ANALYZE")];
            for (_, step) in steps.into_iter().filter(|(is_due, _)| *is_due) {
                let _ = complaint(self.link.run(&format!("{step} {name}")).await)?;
            }
        }
        let views = Vec::from_iter(self.snapshot.schema.materialized_views.iter().map(ToString::to_string));
        let analyses = String::from_iter(views.iter().map(|view| format!("ANALYZE {view};")));
        let refreshed = complaint(compute(&self.link, views).and_then(|_| self.link.run(&analyses)).await)?;
        self.failures.extend(refreshed.err().map(|error| error.message().to_owned()));
        let _ =
            complaint(self.link.run(&self.link.column::<String>(OWNED_SEQUENCES).await?.join(";")).await)?;

        let partitions = format!(
            "SELECT json_build_array(format('%I.%I', nspname, relname), name) FROM unnest({}) AS name, pg_partition_tree(to_regclass(name)) \
             JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = relnamespace WHERE level > 0",
            text_array(self.outcome.unfilled.keys())
        );
        self.outcome.partitions =
            self.link.column::<(String, String)>(&partitions).await?.into_iter().collect();
        let warnings = &mut self.outcome.warnings;
        warnings.extend(
            (!thin.is_empty()).then(|| {
                format!("Constraints refused some generated rows: {} of its share.", some_of(&thin))
            }),
        );
        warnings.extend((!self.failures.is_empty()).then(|| {
            format!("Some of the snapshot's schema could not be made: {}.", some_of(&self.failures))
        }));
        Ok(self.outcome)
    }
}
