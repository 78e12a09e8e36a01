//! Values for a statement's parameters, drawn from real rows.

mod others;
mod values;

use std::time::{Duration, Instant};

use afs_bench::{Arm, Runs, is_statements_fault, or_nothing};
use afs_core::{
    Call, Case, Catalog, Engine, Error, QueryExecutor, Reach, Result, RowSink, Rows, StatementKind,
    TypeCategory,
};
use afs_sql::parameters::{Slot, Template, Use};

pub(crate) use self::others::OtherValues;
use self::values::Attempt;

/// How many rows a sampler looks at, and how many of them it returns.
const SCANNED_ROWS: usize = 200_000;
const SAMPLED_ROWS: usize = 400;
/// Rows that are only copied into a new one may be any.
const COPIED_ROWS: usize = 2000;
/// Other values are drawn for many statements, and their ends are looked for apart, so fewer rows will do.
const SCANNED_FOR_OTHERS: usize = 40_000;
/// A table's least and greatest values are looked for only where that is quick.
const ENDS_LIMIT: Duration = Duration::from_millis(300);
/// The name of a sampler's rows, by which its statements are told from the application's.
pub(crate) const SAMPLE: &str = "afs_sample";
/// An order of rows that looks random, is the same each time, and is arithmetic that every engine has.
const SHUFFLED: &str = "row_number() OVER () * row_number() OVER () % 4294967291 * 1103515245 % 4294967291";
const SAMPLING_LIMIT: Duration = Duration::from_secs(2);
const SETS: usize = 3;
const ATTEMPTS: usize = 12;
/// After this long, a statement is not run again just for better values.
const PATIENCE: Duration = Duration::from_millis(1500);

/// The same call under the generic plan, where it has parameters. Other engines than PostgreSQL plan a prepared
/// statement again for each set of values.
pub(crate) fn generic(session: &dyn QueryExecutor, case: &Case) -> Option<Case> {
    (session.database().engine == Engine::PostgreSql && count(&case.call.statement.sql) > 0)
        .then(|| case.generic())
}

/// The highest `$n` in a statement.
pub(crate) fn count(sql: &str) -> usize {
    afs_sql::read_statement(sql).map_or(0, |pasted| pasted.parameters)
}

/// A fork may share its server with the source, so a statement that could act on that is not run.
pub(crate) fn refuse_server_wide(reach: &Reach) -> Result<()> {
    /// The server's own functions that do nothing outside the fork.
    const HARMLESS: &[&str] = &["pg_sleep", "advisory", "pg_notify", "_size"];
    let acts_on_server = |name: &&String| {
        name.rsplit('.').next().is_some_and(|name| name.starts_with("pg_"))
            && !HARMLESS.iter().any(|part| name.contains(part))
    };
    match reach.volatile_functions.iter().find(acts_on_server) {
        Some(function) => {
            Err(Error::refused(format!("it calls {function}, which may act on the whole server")))
        }
        None => Ok(()),
    }
}

/// A statement in a form that the server takes, with a stand-in for each value.
pub(crate) struct Form {
    template: Template,
    call: Call,
    /// Each parameter's type, with its family.
    types: Vec<(String, TypeCategory)>,
}

impl Form {
    pub async fn new(session: &dyn QueryExecutor, call: &Call) -> Result<Self> {
        let template = Template::new(&call.statement.sql)?;
        let mut form =
            Self { types: vec![Default::default(); template.slots.len()], template, call: call.clone() };
        let described = match session.describe(&form.stand_in()?).await {
            // No operator or function fits, or two parameters have to be the same for a GROUP BY.
            Err(error)
                if matches!(
                    error.sqlstate(),
                    Some("42725" | "42883" | "42803" | "42804" | "42P10" | "42601")
                ) =>
            {
                form.template.write_out_free();
                session.describe(&form.stand_in()?).await.map_err(|_| error)?
            }
            described => described?,
        };
        for (known, parameter) in form.types.iter_mut().zip(described.parameters) {
            *known = (parameter.type_name, parameter.category);
        }
        Ok(form)
    }

    /// A call that can be described, though its values come from no row.
    pub fn stand_in(&self) -> Result<Call> {
        self.with_values(&self.template.sql, values::stand_ins(self, &Attempt::new(0, None)))
    }

    /// The call with values that the user gave.
    pub fn given(&self, values: &[Option<String>]) -> Result<Case> {
        let (needed, count) = (self.template.slots.len(), values.len());
        if needed != count {
            return Err(Error::input(format!(
                "the statement needs {needed} parameter values, and got {count}"
            )));
        }
        Ok(Case::new(self.with_values(&self.template.sql, values.to_vec())?, "given"))
    }

    fn with_values(&self, sql: &str, values: Vec<Option<String>>) -> Result<Call> {
        let mut call = self.call.clone();
        (call.statement.sql, call.statement.params) = (self.template.render(sql, &values)?, values);
        Ok(call)
    }

    /// Up to three sets of values: typical, common and rare. On a fork (`may_run`), those are preferred with
    /// which the statement returns rows, and about `usual_rows` of them. Elsewhere it is only planned.
    pub async fn draw(
        &self,
        session: &dyn QueryExecutor,
        catalog: &Catalog,
        usual_rows: Option<f64>,
        may_run: bool,
    ) -> Result<Vec<Case>> {
        let samples = self.samples(session, catalog, None).await?;
        let has_range = self.uses().any(|usage| matches!(usage, Use::Lower | Use::Upper | Use::Age));
        let distance = |rows: f64| usual_rows.map_or(0.0, |usual| ((rows + 1.0) / (usual + 1.0)).ln().abs());
        let (mut tried, mut failure) = (Vec::<(Case, f64)>::new(), None);
        let started = Instant::now();
        for number in 0..=ATTEMPTS {
            let attempt = Attempt::new(number, usual_rows);
            let good = tried.iter().filter(|(_, rows)| *rows > 0.0);
            let is_close = !has_range || good.clone().any(|(_, rows)| distance(*rows) < 1.0);
            let is_late = started.elapsed() > PATIENCE * if number < SETS { 4 } else { 1 };
            if good.count() >= SETS && is_close || !tried.is_empty() && (is_late || number == ATTEMPTS) {
                break;
            }
            // Where every real row breaks a constraint, values that match no row still show the search.
            let rows = if number == ATTEMPTS { &[] } else { &samples[..] };
            let call = self.with_values(&self.template.sql, values::draw(self, catalog, rows, &attempt))?;
            if tried.iter().any(|(known, _)| known.call == call) {
                continue;
            }
            let rows = match may_run {
                true => Arm::new(session, call.clone())
                    .sample(Runs::ONCE)
                    .await
                    .map(|it| it.rows.map(|rows| rows as f64)),
                false => session.explain(&call).await.map(|plan| Some(plan.root.estimated_rows.max(1.0))),
            };
            match rows {
                Ok(Some(rows)) => tried.push((self.case(call, &attempt, &samples, rows), rows)),
                Ok(None) if tried.is_empty() => return Ok(vec![self.case(call, &attempt, &samples, 0.0)]),
                Ok(None) => break,
                Err(error) if is_statements_fault(&error) => failure = failure.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        let has_rows = tried.iter().any(|(_, rows)| *rows > 0.0);
        tried.retain(|(_, rows)| *rows > 0.0 || !has_rows);
        if has_range {
            tried.sort_by(|a, b| distance(a.1).total_cmp(&distance(b.1)));
        }
        tried.truncate(SETS);
        match failure.filter(|_| tried.is_empty()) {
            Some(error) => Err(error.context("no values could be found for it")),
            None => Ok(tried.into_iter().map(|(case, _)| case).collect()),
        }
    }

    fn uses(&self) -> impl Iterator<Item = &Use> {
        self.template.slots.iter().filter_map(|slot| match slot {
            Slot::Column { usage, .. } => Some(usage),
            _ => None,
        })
    }

    fn case(&self, call: Call, attempt: &Attempt, samples: &[Rows], rows: f64) -> Case {
        let mut case = Case::new(call, attempt.pick.name());
        let is_guess = |(slot, value): (&Slot, &Option<String>)| match slot {
            Slot::Column { usage: Use::Stored(_), .. } | Slot::Shown | Slot::Offset => false,
            Slot::Column { usage: Use::Key(_) | Use::Pattern | Use::Word | Use::Part, .. } => true,
            Slot::Column { sampler, .. } => samples[*sampler].is_empty(),
            // A limit that is not reached changes nothing.
            Slot::Limit => {
                value.as_ref().and_then(|limit| limit.parse().ok()).is_none_or(|limit: f64| rows >= limit)
            }
            _ => true,
        };
        let slots = (1..).zip(self.template.slots.iter().zip(&case.set.values));
        case.set.guessed = slots.filter(|(_, slot)| is_guess(*slot)).map(|(number, _)| number).collect();
        case
    }

    /// Each sampler's rows. Those for a call that has its `own` values end with their least and their greatest.
    async fn samples(
        &self,
        session: &dyn QueryExecutor,
        catalog: &Catalog,
        own: Option<&Vec<Option<String>>>,
    ) -> Result<Vec<Rows>> {
        let mut samples = Vec::new();
        for (at, sampler) in self.template.samplers.iter().enumerate() {
            let uses = Vec::from_iter(self.template.slots.iter().filter_map(|slot| match slot {
                Slot::Column { sampler, column, usage } if *sampler == at => Some((usage, *column)),
                _ => None,
            }));
            let values =
                own.cloned().unwrap_or_else(|| values::draw(self, catalog, &samples, &Attempt::new(0, None)));
            let rows = |sql: String, limit| self.rows(session, sql, values.clone(), limit);
            let columns =
                Vec::from_iter(sampler.columns.iter().zip(0..).map(|(sql, at)| format!("{sql} AS c{at}")))
                    .join(", ");
            let most = match own {
                _ if uses.iter().all(|(usage, _)| matches!(usage, Use::Stored(_))) => COPIED_ROWS,
                Some(_) => SCANNED_FOR_OTHERS,
                None => SCANNED_ROWS,
            };
            let is_needed = own.is_none() || uses.iter().any(|(usage, _)| usage.picks_rows());
            let mut sample = Rows::new();
            // A sampler that fails is tried on fewer rows, and then with fewer of the statement's conditions.
            for ((with, rest), scanned) in
                sampler.sources.iter().flat_map(|it| [(it, most), (it, SAMPLED_ROWS)]).filter(|_| is_needed)
            {
                let from =
                    |limit: &str| format!("{with} SELECT * FROM (SELECT {columns} {rest} {limit}) {SAMPLE}");
                sample = rows(
                    format!("{} ORDER BY {SHUFFLED} LIMIT {SAMPLED_ROWS}", from(&format!("LIMIT {scanned}"))),
                    SAMPLING_LIMIT,
                )
                .await?;
                if sample.is_empty() {
                    continue;
                }
                let range = uses.iter().find(|(usage, _)| matches!(usage, Use::Lower | Use::Upper));
                let key = range
                    .or(uses.iter().find(|(usage, _)| usage.picks_rows()))
                    .map_or(0, |(_, column)| *column);
                for direction in ["", "DESC"].into_iter().filter(|_| own.is_some() && scanned == most) {
                    let end =
                        format!("{} WHERE c{key} IS NOT NULL ORDER BY c{key} {direction} LIMIT 1", from(""));
                    let row = rows(end, ENDS_LIMIT).await?;
                    if row.is_empty() {
                        break;
                    }
                    sample.extend(row);
                }
                break;
            }
            samples.push(sample);
        }
        Ok(samples)
    }

    /// None where the query fails.
    async fn rows(
        &self,
        session: &dyn QueryExecutor,
        sql: String,
        values: Vec<Option<String>>,
        limit: Duration,
    ) -> Result<Rows> {
        let (mut call, mut rows) = (self.with_values(&sql, values)?.with_timeout(limit), Kept::default());
        call.statement.kind = StatementKind::Select;
        Ok(or_nothing(session.answer(&call, &[], &mut rows).await)?.map(|_| rows.0).unwrap_or_default())
    }
}

#[derive(Default)]
struct Kept(Rows);

impl RowSink for Kept {
    fn row(&mut self, _: usize, values: &[Option<&str>]) -> Result<()> {
        const MAX_VALUE_BYTES: usize = 32 << 10;
        let kept =
            |value: &Option<&str>| value.filter(|text| text.len() <= MAX_VALUE_BYTES).map(str::to_owned);
        self.0.push(values.iter().map(kept).collect());
        Ok(())
    }
}
