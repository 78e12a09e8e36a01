//! The queries that read a little of a table.

use std::collections::BTreeMap;
use std::time::Duration;

use afs_core::{
    Call, Column, QueryExecutor, Result, Rows, Statement, StatementKind, Table, TableKind, TableName,
    quote_ident,
};

use super::{Storage, is_its_own_fault, rounded};
use crate::Conditions;

/// The pages that conditions are counted on, and that the rows are taken from: 16 MB.
const PAGES: f64 = 2000.0;
/// As many rows as `ANALYZE` takes, and fewer where they would hold more values or bytes than this.
const ROWS: (f64, f64, f64) = (30_000.0, 600_000.0, 16e6);
const FEWEST_ROWS: f64 = 200.0;
/// A longer value counts as this long.
const LONGEST_VALUE: usize = 32 << 10;
/// A share that rests on fewer sampled rows is asked for by itself.
const FEW: f64 = 25.0;
/// For that, a table of up to 100 MB is read whole, once. A larger one is asked where an index keeps the planner's
/// cost below this, and this many times.
const EXACT: (f64, f64, usize) = (12_800.0, 5000.0, 300);
/// The rows that are followed to their parents.
const FOLLOWED: usize = 200;
/// The rarest combinations beyond these are left out.
const MOST_COMBINATIONS: usize = 128;
const LIMIT: Duration = Duration::from_secs(60);
/// A condition that takes longer is counted on a twentieth of the sample.
const PATIENCE: (Duration, f64) = (Duration::from_secs(3), 0.05);
/// Rows come in their physical order, and values print in one way.
const IN_ORDER: &str = "SET LOCAL synchronize_seqscans = off; SET LOCAL max_parallel_workers_per_gather = 0; \
    SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'postgres'; \
    SET LOCAL bytea_output = 'hex'; SET LOCAL jit = off;";

pub(super) struct Sampler<'a> {
    session: &'a dyn QueryExecutor,
    /// The table, without its heirs.
    table: String,
    /// A seed would pick the same pages of every partition.
    seed: &'static str,
    pages: f64,
    /// The share of the pages that is read.
    share: f64,
    /// The table's.
    pub rows: f64,
}

fn number(value: &Option<String>) -> f64 {
    value.as_ref().and_then(|text| text.parse().ok()).unwrap_or(0.0)
}

impl<'a> Sampler<'a> {
    pub async fn new(session: &'a dyn QueryExecutor, table: &Table, storage: &Storage) -> Result<Self> {
        let (only, seed) =
            if table.kind == TableKind::Partitioned { ("", "") } else { ("ONLY ", "REPEATABLE (0)") };
        let (table, share) = (format!("{only}{}", table.name), (PAGES / storage.pages).min(1.0));
        let mut sampler = Self { session, table, seed, pages: storage.pages, share, rows: 0.0 };
        let found = session.query(&format!("SELECT count(*) FROM {}", sampler.part(1.0)), LIMIT).await?;
        sampler.rows = if share < 1.0 { rounded(number(&found[0][0]) / share) } else { number(&found[0][0]) };
        Ok(sampler)
    }

    fn part(&self, of_sample: f64) -> String {
        format!("{} TABLESAMPLE SYSTEM ({}) {}", self.table, 100.0 * self.share * of_sample, self.seed)
    }

    /// Some rows as text, in their physical order. `bytes` is the table's size.
    pub async fn rows(&self, columns: &[&Column], bytes: u64) -> Result<Rows> {
        let most =
            ROWS.0.min(ROWS.1 / columns.len() as f64).min(ROWS.2 * self.rows / bytes as f64).max(FEWEST_ROWS);
        let value = |column: &&Column| format!("left({}::text, {LONGEST_VALUE})", quote_ident(&column.name));
        let sql = format!(
            "{IN_ORDER} SELECT {} FROM {} WHERE hashtid(ctid) & 1048575 < {:.0}",
            Vec::from_iter(columns.iter().map(value)).join(", "),
            self.part(1.0),
            (most / (self.rows * self.share)).min(1.0) * 1_048_576.0
        );
        self.session.query(&sql, LIMIT).await
    }

    /// `None` where the query fails or is cut off.
    async fn ask(&self, sql: &str, limit: Duration) -> Result<Option<Rows>> {
        match self.session.query(&format!("SET LOCAL jit = off; {sql}"), limit).await {
            Err(error) if is_its_own_fault(&error) => Ok(None),
            rows => rows.map(Some),
        }
    }

    /// Whether some rows all have the same `shared` column as the parents that their `keys` lead to.
    pub async fn agrees(&self, parent: &TableName, keys: [&str; 2], shared: &str) -> Result<bool> {
        let ([own, theirs], sample) = (keys, self.part(1.0));
        let sql = format!(
            "SELECT bool_and(c.shared IS NOT DISTINCT FROM p.{shared}) AND count(DISTINCT c.shared) > 1 FROM {parent} p JOIN (
                 SELECT {own}, {shared} FROM {sample} WHERE {own} IS NOT NULL ORDER BY hashtid(ctid) LIMIT {FOLLOWED}
             ) c (key, shared) ON p.{theirs} = c.key"
        );
        Ok(self.ask(&sql, PATIENCE.0).await?.is_some_and(|found| found[0][0].as_deref() == Some("t")))
    }

    /// Whether a share that was seen among `sampled` rows is worth [`asking for`](Self::shares).
    pub fn is_unsure(&self, share: f64, sampled: f64) -> bool {
        sampled < self.rows && share * sampled < FEW
    }

    /// The share of the rows for which each rare condition holds. Each comes with what a sample gave, which stands
    /// where counting would take long, and with whether the planner's estimate is better than none at all.
    pub async fn shares(&self, conditions: &[(String, f64, bool)]) -> Result<Vec<f64>> {
        let mut shares = Vec::from_iter(conditions.iter().map(|it| it.1));
        let asked = &conditions[..conditions.len().min(EXACT.2)];
        if self.pages <= EXACT.0 && !asked.is_empty() {
            let counts =
                Vec::from_iter(asked.iter().map(|(sql, ..)| format!("count(*) FILTER (WHERE {sql})")))
                    .join(", ");
            if let Some(found) = self.ask(&format!("SELECT {counts} FROM {}", self.table), PATIENCE.0).await?
            {
                shares
                    .iter_mut()
                    .zip(&found[0])
                    .for_each(|(share, count)| *share = rounded(number(count) / self.rows));
                return Ok(shares);
            }
        }
        for ((sql, _, is_guessed), share) in asked.iter().zip(&mut shares) {
            let rest = format!("FROM {} WHERE {sql}", self.table);
            let call = Call::new(Statement::new(format!("SELECT {rest}"), StatementKind::Select), LIMIT);
            let plan = match self.session.explain(&call).await {
                Err(error) if is_its_own_fault(&error) => continue,
                plan => plan?.root,
            };
            let counted = match plan.total_cost < EXACT.1 {
                true => self.ask(&format!("SELECT count(*) {rest}"), PATIENCE.0).await?,
                false => None,
            };
            *share = rounded(match counted {
                Some(found) => number(&found[0][0]) / self.rows,
                // Were there more, the sample would have had one.
                None if *share == 0.0 && *is_guessed => plan.estimated_rows.min(0.5 / self.share) / self.rows,
                None => *share,
            });
        }
        Ok(shares)
    }

    /// Fills in how often some conditions hold, alone and together. `None` where the server cannot say.
    pub async fn count(&self, wanted: &Conditions) -> Result<Option<Conditions>> {
        let bits =
            wanted.each.iter().zip(0..).map(|(it, at)| format!("((({}) IS TRUE)::int << {at})", it.sql));
        let bits = Vec::from_iter(bits).join(" + ");
        let query = |of_sample| {
            format!("SELECT {bits}, count(*) FROM {} GROUP BY 1 ORDER BY 2 DESC, 1", self.part(of_sample))
        };
        let found = match self.ask(&query(1.0), PATIENCE.0).await? {
            None => self.ask(&query(PATIENCE.1), PATIENCE.0).await?,
            found => found,
        };
        let Some(found) = found.filter(|found| !found.is_empty()) else { return Ok(None) };
        let sampled: f64 = found.iter().map(|row| number(&row[1])).sum();
        let combination = |row: &Vec<Option<String>>| (number(&row[0]) as u32, number(&row[1]) / sampled);
        let mut together: BTreeMap<_, _> = found.iter().take(MOST_COMBINATIONS).map(combination).collect();
        let (usual, count) = (combination(&found[0]).0, wanted.each.len());
        let share = |together: &BTreeMap<u32, f64>, mask: u32| {
            together
                .iter()
                .filter(|(bits, _)| *bits & mask == mask)
                .map(|(_, share)| share)
                .sum::<f64>()
                .abs()
        };

        // All of them together, and then each by itself.
        let masks = [(1 << count) - 1].into_iter().chain((0..count).filter(|_| count > 1).map(|at| 1 << at));
        let masks = Vec::from_iter(
            masks.filter(|mask| !wanted.is_constraint && self.is_unsure(share(&together, *mask), sampled)),
        );
        let question = |mask: &u32| {
            let chosen = wanted.each.iter().zip(0..).filter(|(_, at)| mask >> at & 1 == 1);
            (
                Vec::from_iter(chosen.map(|(it, _)| format!("({})", it.sql))).join(" AND "),
                share(&together, *mask),
                true,
            )
        };
        let questions = Vec::from_iter(masks.iter().map(question));
        for (mask, better) in masks.into_iter().zip(self.shares(&questions).await?) {
            let missing = better - share(&together, mask);
            let its = together.entry(usual | mask).or_default();
            *its = (*its + missing).max(0.0);
        }

        let mut counted = wanted.clone();
        counted.each.iter_mut().zip(0..).for_each(|(it, at)| it.share = rounded(share(&together, 1 << at)));
        let name =
            |bits: u32| String::from_iter((0..count).map(|at| if bits >> at & 1 == 1 { '1' } else { '0' }));
        counted.together = together
            .into_iter()
            .filter(|it| it.1 > 0.0)
            .map(|(bits, it)| (name(bits), rounded(it)))
            .collect();
        Ok(Some(counted))
    }
}
