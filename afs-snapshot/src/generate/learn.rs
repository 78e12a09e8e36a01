//! Finding out from the server which generated values satisfy a condition, and how to make others do so.

use std::time::Duration;

use afs_core::{QueryExecutor, Result, quote_ident, quote_literal};
use afs_sql::printed::{self, Test as Printed};

use super::domain::Draw;
use super::keys::Role;
use super::marker::{Marker, candidates};
use super::order::hash;
use super::rules::Test;
use super::{Generator, Row};
use crate::literal::columns_in;
use crate::observe::is_its_own_fault;
use crate::{Condition, Form};

const LIMIT: Duration = Duration::from_secs(10);
/// The rows that show how often a condition holds by itself, and those that a marker is tried on.
const PROBES: (u64, u64) = (200, 8);
/// A condition that holds within this factor of its share needs no help.
const NEAR: f64 = 2.0;
/// Where more than this share of the bins have values on both sides of a condition, bins do not decide it.
const MIXED: f64 = 0.2;

/// The values of a condition's columns in one row.
type Probe = Vec<Option<String>>;

pub(super) struct Learner<'a, 's> {
    pub generator: &'a mut Generator<'s>,
    pub session: &'a dyn QueryExecutor,
    pub table: usize,
    pub markers: Vec<(usize, Marker)>,
    /// The conditions that hold far more or less often than they should, with no way to change that.
    pub missed: Vec<String>,
}

impl Learner<'_, '_> {
    /// Whether it is true for each. `None` where it fails for one.
    async fn ask(&self, condition: &str, columns: &[usize], probes: &[Probe]) -> Result<Option<Vec<bool>>> {
        let shapes = &self.generator.shapes[self.table].columns;
        let row = |(probe, number): (&Probe, usize)| {
            let values = probe.iter().map(|value| value.as_deref().map_or("NULL".into(), quote_literal));
            format!("({number}, {})", Vec::from_iter(values).join(", "))
        };
        let typed = |(at, nth): (&usize, usize)| {
            format!(", column{nth}::{} AS {}", shapes[*at].type_name, quote_ident(&shapes[*at].name))
        };
        let sql = format!(
            "SELECT ({condition}) IS TRUE FROM (SELECT column1 AS afs_probe{} FROM (VALUES {}) v) t ORDER BY afs_probe",
            String::from_iter(columns.iter().zip(2..).map(typed)),
            Vec::from_iter(probes.iter().zip(0..).map(row)).join(", ")
        );
        match self.session.query(&sql, LIMIT).await {
            Err(error) if is_its_own_fault(&error) => Ok(None),
            rows => Ok(Some(rows?.iter().map(|row| row[0].as_deref() == Some("t")).collect::<Vec<_>>())
                .filter(|it| it.len() == probes.len())),
        }
    }

    fn probe(&self, row: &Row, columns: &[usize], markers: &[(usize, Marker)]) -> Probe {
        let value = |at: &usize| {
            let mut text = String::new();
            self.generator.write_cell(self.table, row, *at, markers, &mut text).then_some(text)
        };
        columns.iter().map(value).collect()
    }

    pub async fn learn(&mut self, condition: &Condition, is_constraint: bool) -> Result<Option<Test>> {
        let (shape, table) = (&self.generator.shapes[self.table], &self.generator.tables[self.table]);
        let Some(columns) = shape.positions(&Vec::from_iter(columns_in(&condition.sql))) else {
            return Ok(None);
        };
        if let Some(test) = self.order(&condition.sql) {
            return Ok(Some(test));
        } else if let [column] = columns[..]
            && matches!(table.layout.columns[column].role, Role::Own | Role::Spread(_))
            && let Some(test) = self.bins(condition, column).await?
        {
            return Ok(Some(test));
        }
        let rows = Vec::from_iter(
            (0..PROBES.0).map(|nth| self.generator.natural(self.table, hash(0, nth) % table.rows)),
        );
        let probes = Vec::from_iter(rows.iter().map(|row| self.probe(row, &columns, &[])));
        let found = self.ask(&condition.sql, &columns, &probes).await?.unwrap_or_default();
        let present = Vec::from_iter(
            found.iter().zip(&probes).filter(|(_, probe)| probe.iter().any(Option::is_some)).map(|it| *it.0),
        );
        let usual = 2 * present.iter().filter(|it| **it).count() > present.len();
        let share = found.iter().filter(|it| **it).count() as f64 / PROBES.0 as f64;
        // The rows on the side that stand-ins are seldom on: as they are, and as they should be.
        let (have, want) = match usual {
            true => (
                present.len() as f64 / PROBES.0 as f64 - share,
                present.len() as f64 / PROBES.0 as f64 - condition.share,
            ),
            false => (share, condition.share),
        };
        let is_all = condition.share
            >= 1.0 - columns.iter().map(|at| shape.columns[*at].nulls.share()).sum::<f64>() - 1e-3;
        if want > NEAR * have || !usual && is_all && present.contains(&false) {
            let is_always = is_constraint && is_all && !usual;
            match self.marker(&condition.sql, &columns, &rows, !usual, is_always).await? {
                Some((column, marker)) if is_always => {
                    self.generator.tables[self.table].domains[column].markers.push(marker);
                    return Ok(None);
                }
                Some((column, marker)) => {
                    self.markers.push((column, marker));
                    return Ok(Some(Test::Marked { column, marker: self.markers.len() - 1, holds: !usual }));
                }
                None => {}
            }
        } else if have <= NEAR * want + 2.0 / PROBES.0 as f64 {
            return Ok(None);
        }
        // The rows that break a constraint are counted as they are loaded.
        self.missed.extend((!is_constraint).then(|| condition.sql.clone()));
        Ok(None)
    }

    /// For a comparison of two of a row's numbers or times.
    fn order(&self, sql: &str) -> Option<Test> {
        let Printed::Compare { left, operator, right, any: false } = printed::conditions(sql).pop()?.test
        else {
            return None;
        };
        let table = &self.generator.tables[self.table];
        let side = |terms: &[printed::Term]| {
            let column = terms.first().filter(|term| term.is_column && terms.len() == 1)?.columns.first()?;
            let at = self.generator.shapes[self.table].position(&column.name)?;
            Some((at, table.domains[at].axis?)).filter(|_| table.layout.columns[at].parent.is_none())
        };
        let ((left, axis), (right, other)) = (side(&left)?, side(&right)?);
        let (low, high) = if operator.starts_with('<') { (left, right) } else { (right, left) };
        (axis == other && ["<", "<=", ">", ">="].contains(&&*operator)).then_some(Test::Order {
            low,
            high,
            is_strict: operator.len() == 1,
        })
    }

    /// For a condition that a column's bins decide, and that they let hold about as often as it should.
    async fn bins(&self, condition: &Condition, column: usize) -> Result<Option<Test>> {
        let (domain, mut row) =
            (&self.generator.tables[self.table].domains[column], self.generator.natural(self.table, 0));
        let ends = |it: &std::ops::Range<u64>| match it.end - it.start {
            0 => [Draw::Null; 3],
            count => [0, count / 2, count - 1].map(|nth| Draw::Value(it.start + nth)),
        };
        row.number = u64::MAX;
        let probe = |draw| {
            row.draws[column] = draw;
            self.probe(&row, &[column], &[])
        };
        let probes = Vec::from_iter(
            domain.bins.iter().flat_map(|bin| ends(&bin.ordinals)).chain([Draw::Null]).map(probe),
        );
        let Some(found) = self.ask(&condition.sql, &[column], &probes).await? else { return Ok(None) };
        let votes = Vec::from_iter(
            found.as_chunks::<3>().0.iter().map(|three| three.iter().filter(|it| **it).count()),
        );
        let (holds, of_null) =
            (Vec::from_iter(votes.iter().map(|count| *count >= 2)), found.last() == Some(&true));
        let share = |counts: &dyn Fn(usize) -> bool| {
            domain.bins.iter().zip(&votes).filter(|it| counts(*it.1)).map(|it| it.0.real_share).sum::<f64>()
        };
        let nulls = self.generator.shapes[self.table].columns[column].nulls.share();
        let (true_for, false_for) = (share(&|count| count >= 2), share(&|count| count < 2));
        let wanted = condition.share - if of_null { nulls } else { 0.0 };
        // Patterns and documents have far more to tell apart than three values of a bin show.
        let is_plain =
            domain.axis.is_some() || domain.bins.iter().zip(&votes).all(|(_, count)| count % 3 == 0);
        let has_both =
            (true_for > 0.0 || wanted <= 1e-3 * nulls) && (false_for > 0.0 || wanted >= 0.999 * true_for);
        let is_null_test = printed::conditions(&condition.sql)
            .iter()
            .any(|it| matches!(&it.test, Printed::Null(term, _) if term.is_column));
        let is_document = matches!(
            self.generator.shapes[self.table].columns[column].values.form,
            Form::Json { .. } | Form::Array { .. }
        );
        let is_decided = is_plain
            && has_both
            && share(&|count| count % 3 != 0) <= MIXED
            && !(is_document && true_for * false_for > 0.0);
        Ok((is_decided || is_null_test).then_some(Test::Bins { column, holds, of_null }))
    }

    /// The first change to one of the columns after which the condition is `wanted`. A key that another table has
    /// too can only be changed if it `is_always` so.
    async fn marker(
        &self,
        condition: &str,
        columns: &[usize],
        rows: &[Row],
        wanted: bool,
        is_always: bool,
    ) -> Result<Option<(usize, Marker)>> {
        let (shape, table) = (&self.generator.shapes[self.table], &self.generator.tables[self.table]);
        let mut choices = columns.to_vec();
        choices.retain(|at| {
            let plan = table.layout.columns[*at];
            plan.parent.is_none()
                && !matches!(plan.role, Role::Referred(..))
                && (is_always || !plan.is_shared)
                && table.domains[*at].distinct > 0
        });
        choices.sort_by_key(|at| std::cmp::Reverse(table.domains[*at].distinct));
        for column in choices.into_iter().filter(|_| self.markers.len() < u128::BITS as usize) {
            for marker in candidates(condition, &shape.columns[column].values.form) {
                let tried = [(column, marker)];
                let marked = |row: &Row| {
                    let mut row = Row { marks: 1, ..row.clone() };
                    row.draws[column] = Draw::Value(hash(1, row.number) % table.domains[column].distinct);
                    self.probe(&row, columns, &tried)
                };
                let probes = Vec::from_iter(rows.iter().take(PROBES.1 as usize).map(marked));
                let found = self.ask(condition, columns, &probes).await?.unwrap_or_default();
                // Another column's NULL can keep any marker from working.
                let is_open = |probe: &Probe| probe.iter().all(Option::is_some);
                if found.contains(&wanted)
                    && found.iter().zip(&probes).all(|(it, probe)| *it == wanted || !is_open(probe))
                {
                    return Ok(tried.into_iter().next());
                }
            }
        }
        Ok(None)
    }
}
