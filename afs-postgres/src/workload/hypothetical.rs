//! Asking the planner about indexes that are not built, through HypoPG.

use std::time::Duration;

use afs_core::{Call, Index, QueryExecutor, Result, quote_literal};

const LIMIT: Duration = Duration::from_secs(30);
/// How many times the indexes that were picked are taken away, to see the next best.
const DEPTH: usize = 8;

/// HypoPG on a fork, installed for the time of a transaction.
pub struct Hypothetical<'a> {
    session: &'a dyn QueryExecutor,
    schema: String,
}

impl Hypothetical<'_> {
    /// For each index, whether the call's plan takes it, at once or when those that it prefers are gone. An
    /// index that HypoPG cannot imagine counts as taken. Where the fork lacks HypoPG, there is no answer.
    pub async fn screen(session: &dyn QueryExecutor, call: &Call, indexes: &[&Index]) -> Result<Vec<bool>> {
        let install = "CREATE EXTENSION IF NOT EXISTS hypopg; \
            SELECT extnamespace::regnamespace FROM pg_catalog.pg_extension WHERE extname = 'hypopg'";
        session.begin().await?;
        let taken = async {
            let schema = session.query(install, LIMIT).await.ok()?.pop()?.pop()??;
            let reset = format!("SELECT {schema}.hypopg_reset()");
            let taken = Hypothetical { session, schema }.try_screen(call, indexes).await;
            // These live in the session, and outlast its transaction.
            session.execute(&reset, LIMIT).await.and(taken).ok()
        }
        .await;
        session.rollback().await.map(|()| taken.unwrap_or_default())
    }

    async fn try_screen(&self, call: &Call, indexes: &[&Index]) -> Result<Vec<bool>> {
        let (session, schema) = (self.session, &self.schema);
        let mut waiting = Vec::new();
        for index in indexes {
            let definition = format!("CREATE INDEX ON {} {}", index.table, afs_sql::index_definition(index));
            let sql = format!(
                "SELECT indexrelid FROM {schema}.hypopg_create_index({})",
                quote_literal(&definition)
            );
            let is_plain = index.method == "btree" && index.partitions.is_none();
            session.begin().await?;
            let made = if is_plain { session.query(&sql, LIMIT).await.ok() } else { None };
            session.rollback().await?;
            waiting.push(made.and_then(|mut rows| rows.pop()?.pop()?));
        }
        for _ in 0..DEPTH {
            let plan = session.explain(call).await?;
            let is_used = |oid: &mut String| {
                plan.nodes()
                    .filter_map(|node| node.index.as_ref())
                    .any(|name| name.starts_with(&format!("<{oid}>")))
            };
            let used: Vec<_> = waiting.iter_mut().filter_map(|oid| oid.take_if(is_used)).collect();
            if used.is_empty() {
                break;
            }
            let sql = format!(
                "SELECT {schema}.hypopg_drop_index(o) FROM unnest('{{{}}}'::oid[]) o",
                used.join(",")
            );
            session.execute(&sql, LIMIT).await?;
        }
        Ok(waiting.iter().map(Option::is_none).collect())
    }
}
