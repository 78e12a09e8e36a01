//! A statement's columns and parameters.

use afs_core::{Call, Description, Result, ResultColumn};

use super::call::Signature;
use super::{Acting, CATALOG_LIMIT, Session};
use crate::catalog::Types;
use crate::error::failed_in;

/// What the driver prepared for itself in this transaction, to look up types that are not built in.
const DRIVER_STATEMENTS: &str = "SELECT pg_catalog.format('DEALLOCATE %I;', name)
    FROM pg_catalog.pg_prepared_statements WHERE NOT from_sql AND prepare_time >= pg_catalog.now()";

/// A name and a type's oid.
type Typed = (String, u32);

pub(super) async fn describe(session: &Session, call: &Call) -> Result<Description> {
    let signature = session.signature(call).await?;
    let (columns, parameters) = if session.source.is_writable() {
        ask(session, call, &signature).await?
    } else {
        // The driver counts on its own prepared statements for as long as a connection lives, and a source
        // may be behind a pooler. So they are removed, from a connection that is used for nothing else.
        ask(&Session::open(&session.source, &session.application).await?, call, &signature).await?
    };
    let scope = session.scope(Acting::Login, CATALOG_LIMIT).await?;
    let oids: Vec<_> = columns.iter().chain(&parameters).map(|(_, oid)| *oid).collect();
    let types = scope.run(1, Types::load(&scope, &oids)).await?;
    let column = |(name, oid): Typed| {
        let mut column = ResultColumn::default();
        (column.name, column.type_name, column.category) = (name, types.name(oid), types.category(oid));
        column
    };
    let mut description = Description::default();
    description.columns = columns.into_iter().map(column).collect();
    description.parameters = parameters.into_iter().map(column).collect();
    Ok(description)
}

async fn ask(session: &Session, call: &Call, signature: &Signature) -> Result<(Vec<Typed>, Vec<Typed>)> {
    let sql = &call.statement.sql;
    let scope = session.scope(Acting::Application(&call.settings), call.timeout.max(CATALOG_LIMIT)).await?;
    let work = async {
        let statement = scope.client().prepare_typed(sql, &signature.0).await;
        let statement = statement.map_err(|error| failed_in(error, "", sql))?;
        let columns = statement.columns().iter().map(|column| (column.name().into(), column.type_().oid()));
        let parameters = (1..).zip(statement.params()).map(|(at, found)| (format!("${at}"), found.oid()));
        let described = (columns.collect(), parameters.collect());
        drop(statement);

        let left: String = scope.rows(DRIVER_STATEMENTS).await?.into_iter().flatten().flatten().collect();
        if !left.is_empty() {
            session.link.retire();
            if !session.source.is_writable() {
                scope.leave_with(&left);
            }
        }
        Ok(described)
    };
    scope.run(1, work).await
}
