//! Running the user's statement.

use std::time::Instant;

use afs_core::{Call, Description, Error, Plan, Result, ResultColumn, Timing, TypeCategory};

use super::link::Link;
use crate::catalog::types;
use crate::error::{READ_ONLY, failed};
use crate::ffi::{Chunk, Connection};
use crate::instance::records;
use crate::plan;
use crate::quoting::literal;
use crate::text::Tokens;

/// More than this many remembered texts are forgotten.
const REMEMBERED: usize = 512;

/// What is known of a text that has passed the gate.
#[derive(Clone)]
pub(super) struct Signature {
    is_query: bool,
    may_write: bool,
    /// Each parameter's type, where DuckDB can tell and a name is all that it takes.
    parameters: Vec<Option<&'static str>>,
}

/// A query for the same rows, in the same order, as text.
pub(super) fn as_text(query: &str) -> String {
    format!("SELECT CAST(COLUMNS(*) AS VARCHAR) FROM ({query}\n)")
}

/// Runs a statement, and returns how many rows it returned or changed.
pub(super) fn stream(
    connection: &Connection,
    sql: &str,
    each: &mut dyn FnMut(&Chunk) -> Result<()>,
) -> Result<u64> {
    let prepared = connection.prepare(sql).map_err(failed)?;
    let (mut stream, mut count) = (prepared.run().map_err(failed)?, 0);
    while let Some(chunk) = stream.next().map_err(failed)? {
        if prepared.is_query() {
            count += chunk.rows() as u64;
            each(&chunk)?;
        } else if chunk.rows() > 0 {
            count = chunk.row(0).next().flatten().and_then(|changed| changed.parse().ok()).unwrap_or(0);
        }
    }
    Ok(count)
}

impl Link {
    fn signature(&mut self, call: &Call) -> Result<Signature> {
        let sql = &call.statement.sql;
        if let Some(known) = self.signatures.get(sql) {
            return Ok(known.clone());
        }
        let tokens = Tokens::of(sql)?;
        tokens.allow_call()?;
        let may_write = tokens.may_write();
        let signature = self.visit(&call.settings, call.timeout, false, |connection| {
            let prepared = connection.prepare(sql).map_err(failed)?;
            let parameters = prepared.parameter_types().into_iter().map(types::of_parameter).collect();
            Ok(Signature { is_query: prepared.is_query(), may_write, parameters })
        })?;
        if self.signatures.len() >= REMEMBERED {
            self.signatures.clear();
        }
        self.signatures.insert(sql.clone(), signature.clone());
        Ok(signature)
    }

    /// Does work with the statement's text. DuckDB plans a prepared statement again for each set of values, so
    /// writing them into the text changes nothing.
    fn with_text<T>(
        &mut self,
        call: &Call,
        work: impl FnOnce(&Connection, &str, &Signature) -> Result<T>,
    ) -> Result<T> {
        let signature = self.signature(call)?;
        let (needed, given) = (signature.parameters.len(), call.statement.params.len());
        if given < needed {
            return Err(Error::input(format!(
                "the statement needs {needed} parameter values, and got {given}"
            ))
            .with_hint("write parameters as $1, $2 and so on, and give one --param for each"));
        }
        let kinds = signature.parameters.iter().copied().chain(std::iter::repeat(None));
        let values = call.statement.params.iter().zip(kinds);
        let values: Vec<_> = values.map(|(value, kind)| parameter(value.as_deref(), kind)).collect();
        let sql = call.statement.sql.trim_end().trim_end_matches(';');
        let sql = if needed == 0 { sql.to_owned() } else { afs_sql::bind(sql, &values)? };
        self.visit(&call.settings, call.timeout, signature.may_write, |it| work(it, &sql, &signature))
    }

    pub(super) fn describe(&mut self, call: &Call) -> Result<Description> {
        let mut call = call.clone();
        call.statement.params = vec![None; self.signature(&call)?.parameters.len()];
        self.with_text(&call, |connection, sql, signature| {
            let column = |name: String, type_name: &str| {
                let mut column = ResultColumn::default();
                (column.name, column.type_name) = (name, types::without_precision(type_name));
                column.category = types::category(&column.type_name);
                column
            };
            let mut description = Description::default();
            if signature.is_query {
                let columns = records(connection, &format!("DESCRIBE ({sql}\n)"))?;
                description.columns = columns.into_iter().map(|[name, kind]| column(name, &kind)).collect();
            }
            for (kind, n) in signature.parameters.iter().zip(1..) {
                description.parameters.push(column(format!("${n}"), kind.unwrap_or("varchar")));
            }
            Ok(description)
        })
    }

    pub(super) fn plan(&mut self, call: &Call, analyze: bool) -> Result<Plan> {
        self.with_text(call, |connection, sql, _| {
            let started = Instant::now();
            let options = if analyze { "ANALYZE, FORMAT JSON" } else { "FORMAT JSON" };
            let rows = match records::<2>(connection, &format!("EXPLAIN ({options}) {sql}")) {
                // A read-only database checks a write, but shows none of its steps.
                Err(error) if !analyze && error.sqlstate() == Some(READ_ONLY) => {
                    let mut plan = Plan::default();
                    plan.root.node_type = format!("{:?}", call.statement.kind).to_uppercase();
                    return Ok(plan);
                }
                rows => rows?,
            };
            let elapsed = analyze.then(|| started.elapsed());
            plan::read(rows.last().map_or("", |[_, json]| json), elapsed)
        })
    }

    pub(super) fn time(&mut self, call: &Call) -> Result<Timing> {
        self.with_text(call, |connection, sql, _| {
            let started = Instant::now();
            let rows = stream(connection, sql, &mut |_| Ok(()))?;
            Ok(Timing::new(started.elapsed(), rows))
        })
    }

    pub(super) fn answer(
        &mut self,
        call: &Call,
        afterwards: &[String],
        each: &mut dyn FnMut(usize, &Chunk) -> Result<()>,
    ) -> Result<u64> {
        afterwards.iter().try_for_each(|sql| Tokens::of(sql)?.allow_call())?;
        self.with_text(call, |connection, sql, signature| {
            let sql = if signature.is_query { as_text(sql) } else { sql.to_owned() };
            let count = stream(connection, &sql, &mut |chunk| each(0, chunk))?;
            for (sql, result) in afterwards.iter().zip(1..) {
                stream(connection, &as_text(sql), &mut |chunk| each(result, chunk))?;
            }
            Ok(count)
        })
    }
}

/// A parameter's value as SQL.
fn parameter(value: Option<&str>, kind: Option<&str>) -> String {
    let is_number = |text: &str| text.parse::<f64>().is_ok_and(f64::is_finite);
    let text = value.map_or("NULL".to_owned(), literal);
    match (value, kind) {
        // A cast would round the value to the scale of a plain DECIMAL.
        (Some(value), None | Some("decimal")) if is_number(value) => value.to_owned(),
        (_, Some(kind)) if value.is_none() || types::category(kind) != TypeCategory::Text => {
            format!("CAST({text} AS {kind})")
        }
        _ => text,
    }
}
