//! From a database on which the answers differ to the smallest and plainest one that can be found.

use std::cmp::Reverse;
use std::time::Instant;

use afs_core::Result;

use super::sample::Sample;
use super::stage::{Extras, Outcome, Stage};
use super::values::{Domain, NULL, Value};

/// Values are made plainer only in a database that a person would read.
const READABLE_ROWS: usize = 30;

pub(super) struct Shrinker<'a> {
    pub stage: &'a Stage<'a>,
    pub best: Sample,
    pub deadline: Option<Instant>,
}

impl Shrinker<'_> {
    pub async fn shrink(mut self) -> Result<Sample> {
        self.adopt(Sample { edit: None, ..self.best.clone() }).await?;
        self.adopt(Sample { refreshed: false, ..self.best.clone() }).await?;
        loop {
            let before = self.best.clone();
            self.drop_rows().await?;
            if self.best.rows() <= READABLE_ROWS {
                self.merge_rows().await?;
                self.simplify_values().await?;
            }
            if self.best == before {
                break;
            }
        }
        if self.best.rows() <= READABLE_ROWS {
            self.leave_the_clock().await?;
        }
        Ok(self.best)
    }

    /// Takes `other` as the best so far if the answers differ on it too.
    async fn adopt(&mut self, other: Sample) -> Result<bool> {
        if other == self.best || self.deadline.is_some_and(|end| Instant::now() > end) {
            return Ok(false);
        }
        let outcome = self.stage.attempt(&other, Extras::default()).await?;
        let differs = matches!(outcome, Outcome::Differed(_));
        if differs {
            self.best = other;
        }
        Ok(differs)
    }

    async fn drop_rows(&mut self) -> Result<()> {
        let schema = self.stage.schema;
        for table in 0..schema.parameters() {
            let mut size = self.best.tables[table].len();
            while size > 0 {
                // In a large witness nearly every row is needed, so a few failures settle it.
                let (mut start, mut failures) = (0, 0);
                while start < self.best.tables[table].len() && failures < READABLE_ROWS {
                    let mut smaller = self.best.clone();
                    smaller.remove(schema, table, start..(start + size).min(self.best.tables[table].len()));
                    if !self.adopt(smaller).await? {
                        (start, failures) = (start + size, failures + 1);
                    }
                }
                size /= 2;
            }
        }
        Ok(())
    }

    /// Lets one parent take over another's children.
    async fn merge_rows(&mut self) -> Result<()> {
        let (schema, values) = (self.stage.schema, self.stage.values);
        for (table, stored) in schema.tables.iter().enumerate() {
            let Some(key) = stored.keys.first() else { continue };
            let mut row = 1;
            while row < self.best.tables[table].len() {
                let mut merged = self.best.clone();
                let gone = merged.tables[table].remove(row);
                for &at in key {
                    let (family, kept) =
                        (values.domains[stored.fields.start + at].family, merged.tables[table][0][at]);
                    merged.rename(schema, values, family, gone[at], kept);
                }
                row += usize::from(!self.adopt(merged).await?);
            }
        }
        Ok(())
    }

    async fn simplify_values(&mut self) -> Result<()> {
        let (schema, values) = (self.stage.schema, self.stage.values);
        for (field, domain) in values.domains.iter().enumerate().rev() {
            let (table, at) = (schema.fields[field].table, schema.offset(field));
            // A NULL in a column that a statement reads should mean something; any other is best left out.
            let idle = Some(domain.idle()).filter(|_| !values.used.contains(&field));
            let plain = domain.choices.iter().take(3).copied();
            let preferred: Vec<Value> = domain.given.into_iter().chain(idle).chain(plain).collect();
            let rank = |value| preferred.iter().position(|&other| other == value).unwrap_or(preferred.len());
            for row in 0..self.best.tables[table].len() {
                let old = self.best.tables[table][row][at];

                for &new in &preferred[..rank(old)] {
                    let (mut alone, mut everywhere) = (self.best.clone(), self.best.clone());
                    alone.tables[table][row][at] = new;
                    everywhere.rename(schema, values, domain.family, old, new);
                    // Renaming may not disturb a parameter's given value, or the two steps would undo each other.
                    let keeps_parameters =
                        table == schema.parameters() || everywhere.parameters() == self.best.parameters();
                    let shared = everywhere != alone
                        && new != NULL
                        && keeps_parameters
                        && (new < old || domain.given == Some(new));
                    if shared && self.adopt(everywhere).await? || self.adopt(alone).await? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// A moment a tick from `now()` shows the difference for a tick. Another of that day may show it for hours.
    async fn leave_the_clock(&mut self) -> Result<()> {
        let (schema, values) = (self.stage.schema, self.stage.values);
        for (field, domain) in values.domains.iter().enumerate() {
            let (table, at) = (schema.fields[field].table, schema.offset(field));
            for row in 0..self.best.tables[table].len() {
                let Some(old) = domain.text(self.best.tables[table][row][at]) else { continue };
                for new in lasting_moments(old, domain) {
                    let mut other = self.best.clone();
                    other.tables[table][row][at] = new;
                    if self.adopt(other).await? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

/// The values of the same day that were not read off a clock, the latest first, if `moment` was.
fn lasting_moments(moment: &str, domain: &Domain) -> Vec<Value> {
    let Some(day) = clock_day(moment) else { return Vec::new() };
    let lasts = |text: &str| text.starts_with(day) && clock_day(text).is_none();
    let mut lasting: Vec<_> =
        domain.choices.iter().copied().filter(|&value| domain.text(value).is_some_and(lasts)).collect();
    lasting.sort_by_key(|&value| Reverse(domain.text(value)));
    lasting
}

/// The day of a moment that has a fraction of a second, unless it is a tick from a whole minute.
fn clock_day(text: &str) -> Option<&str> {
    let (day, time) = text.split_once(' ').filter(|(day, _)| day.parse::<jiff::civil::Date>().is_ok())?;
    let seconds = time.get(6..)?.split(['+', '-']).next()?;
    (seconds.contains('.') && !["59.999999", "00.000001", "59.5"].contains(&seconds)).then_some(day)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clocks_reading_is_told_from_the_edge_of_a_day() {
        assert_eq!(clock_day("2026-11-25 19:25:11.768812+00"), Some("2026-11-25"));
        for lasting in ["2026-11-25 23:59:59.999999-05", "2026-11-25 12:00:00", "2026-11-25", "a 1234567.5"] {
            assert_eq!(clock_day(lasting), None, "{lasting}");
        }
    }
}
