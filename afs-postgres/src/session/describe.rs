//! A statement's columns and parameters.

use std::sync::PoisonError;

use afs_core::{Call, Description, Result, ResultColumn};

use super::call::Signature;
use super::{Acting, CATALOG_LIMIT, Session};
use crate::catalog::Types;
use crate::error::failed_in;

/// What the driver prepared for itself in this transaction, to look up types that are not built in: the SQL that
/// makes each again, and the SQL that removes it. A pooler that tracks statements gives them other names.
const DRIVER_STATEMENTS: &str = r"
    SELECT pg_catalog.format('PREPARE %I(%s) AS %s;', name, pg_catalog.array_to_string(parameter_types, ','), statement),
           pg_catalog.format('DEALLOCATE %I;', name)
    FROM pg_catalog.pg_prepared_statements
    WHERE NOT from_sql AND name ~ '^s[0-9]+$' AND prepare_time >= pg_catalog.now()";

/// The driver counts on its statements for as long as a connection lives, while behind a pooler each transaction
/// has another server process. So they are put in place for each use, and removed after it.
#[derive(Clone, Default)]
pub(super) struct DriverStatements {
    prepare: String,
    deallocate: String,
}

/// A name and a type's oid.
type Typed = (String, u32);

pub(super) async fn describe(session: &Session, call: &Call) -> Result<Description> {
    let signature = session.signature(call).await?;
    let (columns, parameters) = ask(session, call, &signature).await?;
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
    let known = || session.driver_statements.lock().unwrap_or_else(PoisonError::into_inner);
    let work = async {
        let mut driver = known().clone();
        scope.batch(&driver.prepare).await?;
        scope.leave_with(&driver.deallocate);
        let statement = scope.client().prepare_typed(sql, &signature.0).await;
        let statement = statement.map_err(|error| failed_in(error, "", sql))?;
        let columns = statement.columns().iter().map(|column| (column.name().into(), column.type_().oid()));
        let parameters = (1..).zip(statement.params()).map(|(at, found)| (format!("${at}"), found.oid()));
        let described = (columns.collect(), parameters.collect());
        drop(statement);

        for row in scope.rows(DRIVER_STATEMENTS).await? {
            session.link.retire();
            driver.prepare.extend(row[0].as_deref());
            driver.deallocate.extend(row[1].as_deref());
        }
        scope.leave_with(&driver.deallocate);
        *known() = driver;
        Ok(described)
    };
    scope.run(1, work).await
}
