//! Running the user's statement.
//!
//! Its text first goes to the server as the body of a `PREPARE`, in a protocol message that admits one command.
//! So the server itself vouches that the text is a single query or write before it is sent in any other way.

use std::pin::pin;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::Instant;

use afs_core::{Call, Error, Footprint, Operator, Plan, Result, RowSink, Timing, quote_literal};
use bytes::BytesMut;
use futures_util::TryStreamExt;
use futures_util::future::join;
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

use super::{Acting, CATALOG_LIMIT, Scope, Session};
use crate::error::{failed, failed_in, unreadable};
use crate::own::as_call;

type BoxedError = Box<dyn std::error::Error + Sync + Send>;

const CHECK_DEFERRED: &str = "SET CONSTRAINTS ALL IMMEDIATE";
const REMEMBERED_SIGNATURES: usize = 8192;

/// A statement's parameters: `unknown` for each whose type the server infers, and else a declared type.
#[derive(Clone, Default)]
pub(crate) struct Signature(pub(super) Vec<Type>);

impl Signature {
    /// The call's values for these parameters. A rewrite may use fewer than the statement that it replaces.
    fn bind<'a>(&self, call: &'a Call) -> Result<Vec<(Text<'a>, Type)>> {
        let (wanted, given) = (self.0.len(), call.statement.params.len());
        if given < wanted {
            return Err(Error::input(format!("the statement has no value for ${}", given + 1))
                .with_hint(format!("give a value for each of its {wanted} parameters, in order (--param)")));
        }
        Ok(call.statement.params.iter().map(|value| Text(value.as_deref())).zip(self.0.clone()).collect())
    }
}

impl Session {
    /// Has the server read the statement, once for each text.
    pub(crate) async fn signature(&self, call: &Call) -> Result<Signature> {
        let key = (call.statement.sql.clone(), call.settings.clone());
        let remembered = || self.signatures.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(signature) = remembered().get(&key) {
            return Ok(signature.clone());
        }
        let signature = self.read_signature(call).await?;
        // Every way of planning or running a statement starts here.
        self.source.policy().guard.check_call(self, call, &signature, false).await?;
        let mut remembered = remembered();
        if remembered.len() >= REMEMBERED_SIGNATURES {
            remembered.clear();
        }
        remembered.insert(key, signature.clone());
        Ok(signature)
    }

    pub(crate) async fn read_signature(&self, call: &Call) -> Result<Signature> {
        // A driver declares the type in `$1 IS NULL OR a = $1`, which the server cannot infer in that order.
        let (mut untested, mut known) = (call.clone(), Vec::new());
        if let Ok(sql) = afs_sql::parameters::without_null_tests(&call.statement.sql)
            && sql != call.statement.sql
        {
            untested.statement.sql = sql;
            known = self.infer_types(&untested, &[]).await.map(|(_, types)| types).unwrap_or_default();
        }
        Ok(self.infer_types(call, &known).await?.0)
    }

    /// The signature, with the `known` types where the server needs some, and the types that it then takes.
    async fn infer_types(&self, call: &Call, known: &[Type]) -> Result<(Signature, Vec<Type>)> {
        const TYPES: &str =
            "SELECT pg_catalog.to_json(ARRAY(SELECT pg_catalog.json_build_array(t::text, t::oid::int8)
            FROM pg_catalog.unnest(parameter_types) t)) FROM pg_catalog.pg_prepared_statements";
        let mut signature = Signature::default();
        loop {
            let scope = self.scope(Acting::Application(&call.settings), call.timeout).await?;
            let types = scope.run(1, async {
                let (name, limit) =
                    (scope.prepare(call, &signature).await?, super::set_time_limit(CATALOG_LIMIT));
                scope.json::<Vec<(String, u32)>>(&format!("{limit} {TYPES} WHERE name = '{name}'")).await
            });
            match types.await {
                Ok(types) => {
                    signature.0.resize(types.len(), Type::UNKNOWN);
                    let named = |(name, oid)| Type::new(name, oid, Kind::Simple, String::new());
                    return Ok((signature, types.into_iter().map(named).collect()));
                }
                // As in `$1 IS NULL`, or a parameter that a rewrite has no use for.
                Err(error) => {
                    let is_open = |at: &usize| signature.0.get(*at).is_none_or(|it| *it == Type::UNKNOWN);
                    let index = untyped_parameter(&error).filter(is_open).ok_or(error)?;
                    signature.0.resize(signature.0.len().max(index + 1), Type::UNKNOWN);
                    signature.0[index] = known.get(index).cloned().unwrap_or(Type::TEXT);
                }
            }
        }
    }
}

fn untyped_parameter(error: &Error) -> Option<usize> {
    error.sqlstate().filter(|code| matches!(*code, "42P18" | "42P08"))?;
    let digits = error.message().split_once('$')?.1.split(|c: char| !c.is_ascii_digit()).next()?;
    usize::from(digits.parse::<u16>().ok()?).checked_sub(1)
}

impl Scope {
    /// Prepares the statement until the scope ends, and returns its name.
    pub(crate) async fn prepare(&self, call: &Call, signature: &Signature) -> Result<String> {
        let name = self.statement_name(self.prepared.fetch_add(1, Ordering::Relaxed));
        let types: Vec<_> = signature.0.iter().map(Type::name).collect();
        let types = if types.is_empty() { String::new() } else { format!("({})", types.join(", ")) };
        let (prefix, sql) = (format!("PREPARE {name}{types} AS "), &call.statement.sql);
        let prepared = self.client().execute_typed(&format!("{prefix}{sql}"), &[]).await;
        prepared.map_err(|error| failed_in(error, &prefix, sql))?;
        self.leave_with(&format!("DEALLOCATE {name}"));
        Ok(name)
    }

    /// Hands each row of `sql` to `take`, and returns the number that it returned or changed.
    async fn stream(
        &self,
        sql: &str,
        failed: impl Fn(tokio_postgres::Error) -> Error,
        mut take: impl FnMut(&tokio_postgres::SimpleQueryRow) -> Result<()>,
    ) -> Result<u64> {
        let mut messages = pin!(self.client().simple_query_raw(&as_call(sql)).await.map_err(&failed)?);
        let mut count = 0;
        while let Some(message) = messages.try_next().await.map_err(&failed)? {
            match message {
                SimpleQueryMessage::Row(row) => take(&row)?,
                SimpleQueryMessage::CommandComplete(rows) => count = rows,
                _ => {}
            }
        }
        Ok(count)
    }

    async fn check_deferred(&self, call: &Call) -> Result<()> {
        if call.statement.kind.is_write() { self.batch(CHECK_DEFERRED).await } else { Ok(()) }
    }
}

/// `prefix` is the `EXPLAIN` with its options.
async fn explain(scope: &Scope, call: &Call, signature: &Signature, prefix: &str) -> Result<Plan> {
    let (values, sql) = (signature.bind(call)?, &call.statement.sql);
    let is_generic = call.settings.get("plan_cache_mode").is_some_and(|mode| mode == "force_generic_plan");
    // EXPLAIN plans for the values that it is given, unless it is asked about a prepared statement.
    let row = if is_generic && !values.is_empty() {
        let execute = execute(&scope.prepare(call, signature).await?, &values);
        scope.client().query_typed_one(&format!("{prefix}{execute}"), &[]).await
    } else {
        scope.client().query_typed_one(&format!("{prefix}{sql}"), &as_parameters(&values)).await
    };
    let row = row.map_err(|error| failed_in(error, prefix, sql))?;
    let json = row.try_get::<_, Text>(0).map_err(|error| unreadable("plan", error))?;
    afs_core::read_explain(json.0.unwrap_or_default())
}

pub(super) async fn plan(session: &Session, call: &Call, analyze: bool) -> Result<Plan> {
    let signature = session.signature(call).await?;
    let options = match (analyze, call.statement.kind.is_write()) {
        (true, true) => "ANALYZE, BUFFERS, WAL, ",
        (true, false) => "ANALYZE, BUFFERS, ",
        _ => "SUMMARY, ",
    };
    let prefix = format!("EXPLAIN ({options}VERBOSE, FORMAT JSON) ");
    let scope = session.scope(Acting::Application(&call.settings), call.timeout).await?;
    let work = async {
        let mut plan = explain(&scope, call, &signature, &prefix).await?;
        if analyze && call.statement.kind.is_write() {
            let started = Instant::now();
            scope.batch(CHECK_DEFERRED).await?;
            let checking = started.elapsed();
            // With nothing left to check, the same request shows what the round trip alone takes.
            scope.batch(CHECK_DEFERRED).await?;
            let round_trip = started.elapsed() - checking;
            plan.deferred_ms = Some(checking.saturating_sub(round_trip).as_secs_f64() * 1e3);
        }
        Ok(plan)
    };
    scope.run(2, work).await
}

/// With no clock on each step, which would slow those that pass many rows.
pub(super) async fn footprint(session: &Session, call: &Call) -> Result<Footprint> {
    const PREFIX: &str = "EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) ";
    /// A plan leaves out the pages of the triggers that fire after it, and the transaction's counters do not.
    const FETCHED: &str =
        "SELECT pg_catalog.to_json(coalesce(sum(pg_catalog.pg_stat_get_xact_blocks_fetched(oid)), 0))
        FROM pg_catalog.pg_class WHERE oid >= 16384";
    let signature = session.signature(call).await?;
    let scope = session.scope(Acting::Application(&call.settings), call.timeout).await?;
    let work = async {
        let before: f64 = if call.statement.kind.is_write() { scope.json(FETCHED).await? } else { 0.0 };
        let Plan { root, triggers, execution_ms: ms, .. } = explain(&scope, call, &signature, PREFIX).await?;
        let pages = match triggers.is_empty() {
            true => root.buffers.map(|buffers| buffers.pages() as f64),
            false => Some(scope.json::<f64>(FETCHED).await? - before),
        };
        let input = root.children.iter().find(|child| child.relationship.as_deref() == Some("Outer"));
        let rows = input.filter(|_| root.operator() == Operator::ModifyTable).unwrap_or(&root).actual_rows;
        scope.check_deferred(call).await?;
        Ok(Footprint { rows, pages, ms })
    };
    scope.run(4, work).await
}

pub(super) async fn time(session: &Session, call: &Call) -> Result<Timing> {
    let values = session.signature(call).await?.bind(call)?;
    let (parameters, sql) = (as_parameters(&values), &call.statement.sql);
    let failed = |error| failed_in(error, "", sql);
    let scope = session.scope(Acting::Application(&call.settings), call.timeout).await?;
    let statement = async {
        // By the call's values, not by the text, so that a statement and its rewrite travel the same way.
        if call.statement.params.is_empty() {
            scope.stream(sql, failed, |_| Ok(())).await
        } else {
            scope.client().execute_typed(&as_call(sql), &parameters).await.map_err(failed)
        }
    };
    let work = async {
        let started = Instant::now();
        // Both are sent at once, so that the deferred checks add no round trip.
        let (rows, deferred) = join(statement, scope.check_deferred(call)).await;
        let timing = Timing::new(started.elapsed(), rows?);
        deferred.map(|()| timing)
    };
    scope.run(2, work).await
}

pub(super) async fn answer(
    session: &Session,
    call: &Call,
    afterwards: &[String],
    sink: &mut dyn RowSink,
) -> Result<u64> {
    let signature = session.signature(call).await?;
    let values = signature.bind(call)?;
    let sql = &call.statement.sql;
    let mut take = |result, row: &tokio_postgres::SimpleQueryRow| {
        let values: Result<Vec<_>, _> = (0..row.len()).map(|at| row.try_get(at)).collect();
        sink.row(result, &values.map_err(|error| unreadable("row", error))?)
    };
    let scope = session.scope(Acting::Application(&call.settings), call.timeout).await?;
    let work = async {
        let rows = if values.is_empty() {
            scope.stream(sql, |error| failed_in(error, "", sql), |row| take(0, row)).await?
        } else {
            // The driver gets rows as text only from a statement with no protocol-level parameters.
            let execute = execute(&scope.prepare(call, &signature).await?, &values);
            scope.stream(&execute, failed, |row| take(0, row)).await?
        };
        scope.check_deferred(call).await?;
        if !afterwards.is_empty() {
            scope.batch("SET LOCAL role TO DEFAULT; SET LOCAL search_path TO DEFAULT").await?;
        }
        for (result, query) in (1..).zip(afterwards) {
            scope.stream(query, failed, |row| take(result, row)).await?;
        }
        Ok(rows)
    };
    scope.run(u32::try_from(afterwards.len() + 2).unwrap_or(u32::MAX), work).await
}

fn execute(prepared: &str, values: &[(Text, Type)]) -> String {
    let literals: Vec<_> =
        values.iter().map(|value| value.0.0.map_or("NULL".into(), quote_literal)).collect();
    format!("EXECUTE {prepared}({})", literals.join(", "))
}

fn as_parameters<'a>(values: &'a [(Text<'a>, Type)]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    values.iter().map(|(value, declared)| (value as _, declared.clone())).collect()
}

/// A value of any type, as its text.
#[derive(Debug)]
struct Text<'a>(Option<&'a str>);

impl ToSql for Text<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxedError> {
        out.extend_from_slice(self.0.unwrap_or_default().as_bytes());
        Ok(if self.0.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Text<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, BoxedError> {
        Ok(Self(Some(str::from_utf8(raw)?)))
    }

    fn accepts(found: &Type) -> bool {
        *found == Type::JSON
    }
}
