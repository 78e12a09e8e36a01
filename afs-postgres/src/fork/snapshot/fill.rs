//! A snapshot's schema and rows, put into an empty database.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use afs_core::{Application, Database, ErrorKind, Progress, Result, quote_ident, quote_literal, units};
use afs_snapshot::{Generator, Snapshot, TableShape};
use afs_sql::printed::{self, Test};
use bytes::Bytes;
use futures_util::{SinkExt, TryFutureExt};
use serde::{Deserialize, Serialize};

use super::server::OWNER;
use crate::Postgres;
use crate::error::failed;
use crate::fork::copy::{compute, rows::OWNED_SEQUENCES};
use crate::fork::link::{Link, text_array};
use crate::fork::{disk, some_of};

/// Rows are sent in pieces of about this size.
const PIECE_BYTES: usize = 256 << 10;
/// Enough to index many gigabytes.
const LONGEST_STATEMENT: Duration = Duration::from_secs(3600);
/// A table that keeps less of its rows is not filled, and one that keeps less than the second share is named.
const KEPT: (f64, f64) = (0.25, 0.9);
/// Stale statistics are taken this share of the rows early, so that they see none of the late ones.
const MARGIN: f64 = 0.002;

/// A table's checks that `COPY` can test. It knows no generated column.
const CHECKS: &str = "
    SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint
    WHERE contype = 'c' AND conrelid = {table} AND NOT EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey) AND attgenerated <> '')";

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
            None => complaint(filler.load(&generator, at, table.rows_at(scale)).await)?
                .map_err(|it| it.message().to_owned()),
        };
        if let Err(why) = loaded {
            filler.link.run("ROLLBACK").await?;
            filler.rows[at] = 0;
            filler.outcome.unfilled.insert(table.name.to_string(), why);
        }
    }
    drop(generator);
    filler.constrain().await?;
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

    async fn load(&mut self, generator: &Generator<'_>, at: usize, rows: u64) -> Result<()> {
        let (table, link) = (&self.snapshot.tables[at], &self.link);
        let name = &table.name;
        link.run(&format!("BEGIN; TRUNCATE {}", self.alone(table).await?)).await?;
        let checks: Vec<String> = link
            .column(&CHECKS.replace("{table}", &format!("{}::regclass", quote_literal(&name.to_string()))))
            .await?;
        let (assignments, filter) = enforce(&checks);
        if !assignments.is_empty() {
            let body =
                quote_literal(&format!("#variable_conflict use_column\nBEGIN {assignments} RETURN NEW; END"));
            link.run(&format!(
                "CREATE FUNCTION pg_temp.afs_fill() RETURNS trigger LANGUAGE plpgsql AS {body};
                 CREATE TRIGGER afs_fill BEFORE INSERT ON {name} FOR EACH ROW EXECUTE FUNCTION pg_temp.afs_fill()"
            ))
            .await?;
        }
        let columns = Vec::from_iter(table.columns.iter().map(|column| quote_ident(&column.name))).join(", ");
        let freeze = table.is_vacuumed && !self.is_partitioned(table).await?;
        let copy =
            format!("COPY {name} ({columns}) FROM STDIN (ENCODING 'UTF8', FREEZE {freeze}) WHERE {filter}");
        let seen = if is_stale(table) { ((table.analysed - MARGIN) * rows as f64) as u64 } else { rows };
        for part in [0..seen, seen..rows].into_iter().filter(|part| !part.is_empty() && !columns.is_empty()) {
            let is_last = part.end == rows;
            let sent = link.attend(self.stream(generator, at, part, &copy).map_err(failed)).await?;
            self.rows[at] += sent;
            if !is_last {
                link.run(&format!("ANALYZE {name}")).await?;
            }
        }
        link.run("DROP FUNCTION IF EXISTS pg_temp.afs_fill() CASCADE; COMMIT").await
    }

    async fn stream(
        &self,
        generator: &Generator<'_>,
        at: usize,
        rows: Range<u64>,
        copy: &str,
    ) -> Result<u64, tokio_postgres::Error> {
        let mut sink = pin!(self.link.turn().client().copy_in::<_, Bytes>(copy).await?);
        let (mut next, mut count, mut sent) = (rows.start, 1, 0_usize);
        while next < rows.end {
            let (mut text, end) = (String::with_capacity(PIECE_BYTES * 5 / 4), rows.end.min(next + count));
            generator.write(at, next..end, &mut text);
            (next, count) =
                (end, (count * PIECE_BYTES as u64 / text.len().max(1) as u64).clamp(1, 2 * count));
            if sent == 0 || sent >> 24 != (sent + text.len()) >> 24 {
                self.progress.step(format!(
                    "Filling {}: {}",
                    self.snapshot.tables[at].name,
                    units::size(sent as f64)
                ));
            }
            sent += text.len();
            sink.send(text.into()).await?;
        }
        sink.finish().await
    }

    /// Adds the keys, and then the rest. The few rows that break a key are deleted while no trigger is there to see it.
    async fn constrain(&mut self) -> Result<()> {
        self.progress.step("Building the snapshot's indexes");
        let snapshot = self.snapshot;
        let is_key = |sql: &&String| {
            ["CREATE INDEX ", "CREATE UNIQUE ", "ALTER INDEX "].iter().any(|it| sql.starts_with(it))
                || sql.contains(" ADD CONSTRAINT ")
        };
        let (keys, rest): (Vec<_>, Vec<_>) = snapshot.schema.after_rows.iter().partition(is_key);
        let (foreign, keys): (Vec<_>, Vec<_>) =
            keys.into_iter().partition(|sql| sql.contains(" FOREIGN KEY "));
        for sql in keys {
            let mut made = self.define(sql).await?;
            if made.as_ref().is_err_and(|error| error.sqlstate() == Some("23505")) {
                self.delete_twins(sql).await?;
                made = self.define(sql).await?;
            }
            self.blame(sql, made);
        }
        // A table that cannot be filled takes no other with it.
        let is_void = |sql: &str| {
            self.outcome.unfilled.keys().any(|table| sql.contains(&format!(" REFERENCES {table}(")))
        };
        let foreign = Vec::from_iter(
            foreign
                .into_iter()
                .map(|sql| if is_void(sql) { format!("{sql} NOT VALID") } else { sql.clone() }),
        );
        self.link.run("BEGIN").await?;
        let mut holds = true;
        for sql in &foreign {
            holds = holds && self.define(sql).await?.is_ok();
        }
        self.link.run(if holds { "COMMIT" } else { "ROLLBACK" }).await?;
        if !holds {
            while self.delete_orphans().await? {}
            for sql in &foreign {
                let made = self.define(sql).await?;
                self.blame(sql, made);
            }
        }
        self.define_all(rest).await
    }

    /// A table that lacks one of its keys would not be the source's.
    fn blame(&mut self, sql: &str, made: Result<u64>) {
        let Err(error) = made else { return };
        let own = sql.split(" REFERENCES ").next().unwrap_or_default().replace('\n', " ");
        match self.snapshot.tables.iter().find(|table| own.contains(&format!(" {} ", table.name))) {
            Some(table) => drop(
                self.outcome.unfilled.entry(table.name.to_string()).or_insert(error.message().to_owned()),
            ),
            None => self.failures.push(error.message().to_owned()),
        }
    }

    /// Says whether it deleted any.
    async fn delete(&mut self, at: usize, sql: &str) -> Result<bool> {
        let deleted = self.execute(sql).await?.unwrap_or(0);
        self.rows[at] = self.rows[at].saturating_sub(deleted);
        Ok(deleted > 0)
    }

    /// From the table that a statement failed on, which may be a partition.
    async fn delete_twins(&mut self, statement: &str) -> Result<()> {
        let nulls_clash = statement.contains("NULLS NOT DISTINCT");
        for (at, table) in self.snapshot.tables.iter().enumerate() {
            if !statement.contains(&table.name.to_string()) && !self.is_partitioned(table).await? {
                continue;
            }
            for key in &table.keys {
                let (name, parts, covered) = (
                    self.alone(table).await?,
                    key.parts.join(", "),
                    key.predicate.as_deref().unwrap_or("true"),
                );
                let sql = format!(
                    "DELETE FROM {name} WHERE (tableoid, ctid) IN (SELECT own, place FROM (
                         SELECT tableoid, ctid, row_number() OVER (PARTITION BY {parts} ORDER BY ctid) FROM {name}
                         WHERE ({covered}) AND (ROW({parts}) IS NOT NULL OR {nulls_clash})) AS numbered (own, place, nth) WHERE nth > 1)"
                );
                self.delete(at, &sql).await?;
            }
        }
        Ok(())
    }

    async fn delete_orphans(&mut self) -> Result<bool> {
        let mut found = false;
        for (at, table) in self.snapshot.tables.iter().enumerate() {
            for key in &table.references {
                if !key.is_declared || self.outcome.unfilled.contains_key(&key.table.to_string()) {
                    continue;
                }
                let list = |alias: &str, names: &[String]| {
                    Vec::from_iter(names.iter().map(|name| format!("{alias}.{}", quote_ident(name))))
                        .join(", ")
                };
                let (own, theirs) = (list("c", &key.columns), list("p", &key.referenced));
                let (name, last) =
                    (self.alone(table).await?, quote_ident(key.columns.last().map_or("", |it| it)));
                let orphans = format!(
                    "ROW({own}) IS NOT NULL AND NOT EXISTS (SELECT FROM {} p WHERE ({theirs}) = ({own}))",
                    key.table
                );
                if complaint(
                    self.link.run(&format!("UPDATE {name} c SET {last} = NULL WHERE {orphans}")).await,
                )?
                .is_err()
                {
                    found |= self.delete(at, &format!("DELETE FROM {name} c WHERE {orphans}")).await?;
                }
            }
        }
        Ok(found)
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

fn is_stale(table: &TableShape) -> bool {
    table.analysed > MARGIN && table.analysed < 1.0
}

/// PL/pgSQL that sets each column that a check equates with others, and the condition that the other checks make.
fn enforce(checks: &[String]) -> (String, String) {
    let (mut assignments, mut computed, mut others) = (String::new(), Vec::new(), Vec::new());
    for condition in checks.iter().flat_map(|sql| printed::conditions(sql)) {
        let sides = match &condition.test {
            Test::Compare { left, operator, right, any: false } if operator == "=" && left.len() == 1 => {
                vec![(&left[0], &right[0]), (&right[0], &left[0])]
            }
            _ => Vec::new(),
        };
        let is_formula = |(own, other): &(&printed::Term, &printed::Term)| {
            own.is_column && !other.columns.is_empty() && !other.columns.contains(&own.columns[0])
        };
        match sides.into_iter().find(is_formula) {
            Some((own, formula)) => {
                let column = quote_ident(&own.columns[0].name);
                assignments += &format!(
                    "SELECT coalesce({}, {column}) INTO NEW.{column} FROM (SELECT NEW.*) t;",
                    formula.sql
                );
                computed.push(own.columns[0].clone());
            }
            None => others.push(condition.whole),
        }
    }
    let (later, sooner): (Vec<_>, Vec<_>) =
        others.iter().partition(|term| term.columns.iter().any(|it| computed.contains(it)));
    let all = |terms: Vec<&printed::Term>| {
        terms.iter().fold("true".to_owned(), |all, it| format!("{all} AND ({}) IS NOT FALSE", it.sql))
    };
    if !later.is_empty() {
        assignments +=
            &format!("IF NOT (SELECT {} FROM (SELECT NEW.*) t) THEN RETURN NULL; END IF;", all(later));
    }
    (assignments, all(sooner))
}
