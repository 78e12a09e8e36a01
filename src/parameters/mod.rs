//! Values for a statement's parameters, drawn from real rows.

mod values;

use std::time::{Duration, Instant};

use afs_bench::within_limit;
use afs_core::{
    Call, Catalog, Error, ErrorKind, ParameterSet, QueryExecutor, Reach, Result, RowSink, Rows,
    StatementKind, TypeCategory,
};
use afs_sql::parameters::{Sampler, Slot, Template, Use};

use self::values::{Attempt, Pick};

/// How many rows a sampler looks at, and how many of them it returns.
const SCANNED_ROWS: usize = 200_000;
const SAMPLED_ROWS: usize = 400;
const SAMPLING_LIMIT: Duration = Duration::from_secs(2);
const SETS: usize = 3;
const ATTEMPTS: usize = 12;
/// After this long, a statement is not run again just for better values.
const PATIENCE: Duration = Duration::from_millis(1500);
/// The setting under which a prepared statement has one plan for all values.
const GENERIC_PLAN: (&str, &str) = ("plan_cache_mode", "force_generic_plan");

/// A call with values, and where they come from.
#[derive(Clone, Debug)]
pub(crate) struct Variant {
    pub call: Call,
    pub set: ParameterSet,
    /// How common such calls are, beside the statement's other variants.
    pub weight: f64,
}

impl Variant {
    pub fn new(call: Call, origin: &str) -> Self {
        let mut set = ParameterSet::default();
        (set.origin, set.values) = (origin.to_owned(), call.statement.params.clone());
        Self { call, set, weight: 1.0 }
    }

    /// The same under the generic plan, which drivers that prepare their statements may get.
    pub fn generic(&self) -> Option<Self> {
        let mut generic = self.clone();
        "generic".clone_into(&mut generic.set.origin);
        generic.call.settings.insert(GENERIC_PLAN.0.to_owned(), GENERIC_PLAN.1.to_owned());
        (count(&self.call.statement.sql) > 0).then_some(generic)
    }

    pub fn is_generic(&self) -> bool {
        self.set.origin == "generic"
    }
}

/// The highest `$n` in a statement.
pub(crate) fn count(sql: &str) -> usize {
    afs_sql::read_statement(sql).map_or(0, |pasted| pasted.parameters)
}

/// Whether a failure is the statement's own, so that the run can go on without it.
pub(crate) fn is_statements_fault(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Connection | ErrorKind::Fork | ErrorKind::Io)
        && error.sqlstate() != Some("53100")
}

/// `None` in place of a failure that is the statement's own.
pub(crate) fn or_nothing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_statements_fault(&error) => Ok(None),
        other => other.map(Some),
    }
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
    pub fn given(&self, values: &[Option<String>]) -> Result<Variant> {
        let (needed, count) = (self.template.slots.len(), values.len());
        if needed != count {
            return Err(Error::input(format!(
                "the statement needs {needed} parameter values, and got {count}"
            )));
        }
        Ok(Variant::new(self.with_values(&self.template.sql, values.to_vec())?, "given"))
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
    ) -> Result<Vec<Variant>> {
        let mut samples = Vec::new();
        for sampler in &self.template.samplers {
            let so_far = values::draw(self, catalog, &samples, &Attempt::new(0, usual_rows));
            samples.push(self.sample(session, sampler, so_far).await?);
        }
        let has_range = self.uses().any(|usage| matches!(usage, Use::Lower | Use::Upper | Use::Age));
        let distance = |rows: f64| usual_rows.map_or(0.0, |usual| ((rows + 1.0) / (usual + 1.0)).ln().abs());
        let (mut tried, mut failure) = (Vec::<(Variant, f64)>::new(), None);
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
                true => within_limit(session.time(&call).await)
                    .map(|timing| timing.map(|timing| timing.rows as f64)),
                false => session.explain(&call).await.map(|plan| Some(plan.root.estimated_rows.max(1.0))),
            };
            match rows {
                Ok(Some(rows)) => tried.push((self.variant(call, &attempt, &samples, rows), rows)),
                Ok(None) if tried.is_empty() => return Ok(vec![self.variant(call, &attempt, &samples, 0.0)]),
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
            None => Ok(tried.into_iter().map(|(variant, _)| variant).collect()),
        }
    }

    fn uses(&self) -> impl Iterator<Item = &Use> {
        self.template.slots.iter().filter_map(|slot| match slot {
            Slot::Column { usage, .. } => Some(usage),
            _ => None,
        })
    }

    fn variant(&self, call: Call, attempt: &Attempt, samples: &[Rows], rows: f64) -> Variant {
        let origin = match attempt.pick {
            Pick::Common => "common",
            Pick::Rare => "rare",
            Pick::Any => "typical",
        };
        let mut variant = Variant::new(call, origin);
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
        let slots = (1..).zip(self.template.slots.iter().zip(&variant.set.values));
        variant.set.guessed = slots.filter(|(_, slot)| is_guess(*slot)).map(|(number, _)| number).collect();
        variant
    }

    /// Rows in an order that looks random and is the same each time. A sampler that fails gives none.
    async fn sample(
        &self,
        session: &dyn QueryExecutor,
        sampler: &Sampler,
        values: Vec<Option<String>>,
    ) -> Result<Rows> {
        let columns: Vec<_> =
            sampler.columns.iter().zip(0..).map(|(sql, at)| format!("{sql} AS c{at}")).collect();
        for ((with, rest), scanned) in
            sampler.sources.iter().flat_map(|source| [(source, SCANNED_ROWS), (source, SAMPLED_ROWS)])
        {
            let (columns, order) =
                (columns.join(", "), "pg_catalog.hashint8(pg_catalog.row_number() OVER ())");
            let sql = format!(
                "{with} SELECT * FROM (SELECT {columns} {rest} LIMIT {scanned}) s ORDER BY {order} LIMIT {SAMPLED_ROWS}"
            );
            let mut call = self.with_values(&sql, values.clone())?.with_timeout(SAMPLING_LIMIT);
            call.statement.kind = StatementKind::Select;
            let mut rows = Kept::default();
            match session.answer(&call, &[], &mut rows).await {
                Ok(count) if count > 0 => return Ok(rows.0),
                Err(error) if !is_statements_fault(&error) => return Err(error),
                outcome => tracing::debug!(?outcome, "a sampler gave no rows"),
            }
        }
        Ok(Rows::new())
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
