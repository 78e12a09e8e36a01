//! Loading one table's rows.

use std::ops::Range;
use std::pin::pin;

use afs_core::{Result, quote_ident, quote_literal, units};
use afs_snapshot::{Generator, TableShape};
use afs_sql::printed::{self, Test};
use bytes::Bytes;
use futures_util::{SinkExt, TryFutureExt};

use super::Filler;
use crate::error::failed;

/// Rows are sent in pieces of about this size.
const PIECE_BYTES: usize = 256 << 10;
/// Stale statistics are taken this share of the rows early, so that they see none of the late ones.
const MARGIN: f64 = 0.002;
/// A table's checks that a trigger can test. It knows no generated column.
const CHECKS: &str = "
    SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint
    WHERE contype = 'c' AND conrelid = {table} AND NOT EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey) AND attgenerated <> '')";

impl Filler<'_> {
    /// With `is_careful`, each row is mended to pass the table's checks or else left out, which takes longer.
    pub(super) async fn load(
        &mut self,
        generator: &Generator<'_>,
        at: usize,
        rows: u64,
        is_careful: bool,
    ) -> Result<()> {
        let (table, link) = (&self.snapshot.tables[at], &self.link);
        let name = &table.name;
        let columns = Vec::from_iter(table.columns.iter().map(|column| quote_ident(&column.name))).join(", ");
        if is_careful {
            link.run("ROLLBACK").await?;
        }
        self.rows[at] = 0;
        // A COPY that fails at its start takes the connection with it.
        link.run(&format!(
            "BEGIN; TRUNCATE {}; SELECT {columns} FROM {name} LIMIT 0",
            self.alone(table).await?
        ))
        .await?;
        if is_careful {
            let checks =
                CHECKS.replace("{table}", &format!("{}::regclass", quote_literal(&name.to_string())));
            let body = quote_literal(&enforce(&link.column(&checks).await?));
            link.run(&format!(
                "CREATE FUNCTION pg_temp.afs_fill() RETURNS trigger LANGUAGE plpgsql AS {body};
                 CREATE TRIGGER afs_fill BEFORE INSERT ON {name} FOR EACH ROW EXECUTE FUNCTION pg_temp.afs_fill()"
            ))
            .await?;
        }
        let freeze = table.is_vacuumed && !self.is_partitioned(table).await?;
        let copy = format!("COPY {name} ({columns}) FROM STDIN (ENCODING 'UTF8', FREEZE {freeze})");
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
}

fn is_stale(table: &TableShape) -> bool {
    table.analysed > MARGIN && table.analysed < 1.0
}

/// A trigger's body, which sets each column that a check equates with others, and drops a row that fails any.
fn enforce(checks: &[String]) -> String {
    let mut body = "#variable_conflict use_column\nBEGIN".to_owned();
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
        if let Some((own, formula)) = sides.into_iter().find(is_formula) {
            let column = quote_ident(&own.columns[0].name);
            body += &format!(
                " SELECT coalesce({}, {column}) INTO NEW.{column} FROM (SELECT NEW.*) t;",
                formula.sql
            );
        }
    }
    let all = String::from_iter(checks.iter().map(|sql| format!(" AND ({sql}) IS NOT FALSE")));
    format!("{body} IF (SELECT true{all} FROM (SELECT NEW.*) t) THEN RETURN NEW; END IF; RETURN NULL; END")
}
