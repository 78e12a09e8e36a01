//! Putting the keys on tables that have their rows.

use afs_core::{Result, quote_ident};

use super::{Filler, complaint};

impl Filler<'_> {
    /// Adds the keys, and then the rest. The few rows that break a key are deleted while no trigger is there to see it.
    pub(super) async fn constrain(&mut self) -> Result<()> {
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
}
