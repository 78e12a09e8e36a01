//! The same calls on many small sets of rows, planned once and sent without waiting for answers.

use std::pin::pin;

use afs_core::{Call, Error, Result, RowSink, Scene, quote_literal};
use futures_util::TryStreamExt;
use tokio_postgres::{SimpleQueryMessage, SimpleQueryStream};

use super::{Acting, Session, set_time_limit};
use crate::error::{failed, unreadable};
use crate::own::as_call;

const AS_LOGIN: &str = "SET LOCAL role TO DEFAULT; SET LOCAL search_path TO DEFAULT";

/// What a request's answer is.
#[derive(Clone, Copy)]
enum Yields {
    Nothing,
    Rows { result: usize, counted: bool },
}

pub(super) async fn rehearse(
    session: &Session,
    calls: &[Call],
    afterwards: &[String],
    scenes: &[Scene],
    sink: &mut dyn RowSink,
) -> Result<Vec<Result<Vec<u64>>>> {
    let mut signatures = Vec::new();
    for call in calls {
        signatures.push(session.signature(call).await?);
    }
    for sql in scenes.iter().map(|scene| &scene.sql).chain(afterwards) {
        session.check_script(sql).await?;
    }
    let limit = calls.iter().map(|call| call.timeout).max().unwrap_or_default();
    let scope = session.scope(Acting::Login, super::CATALOG_LIMIT).await?;
    let work = async {
        let (mut names, mut forget) = (Vec::new(), String::new());
        for (call, signature) in calls.iter().zip(&signatures) {
            scope.batch(&format!("SAVEPOINT afs_scene; {}", session.persona.sql(&call.settings))).await?;
            let name = scope.prepare(call, signature).await?;
            forget += &format!("DEALLOCATE {name};");
            scope.leave_with(&forget);
            scope.batch("ROLLBACK TO afs_scene").await?;
            names.push(name);
        }

        // Once a request fails, the rest of its scene fail too, up to the next scene's rollback.
        let mut sent = Vec::new();
        let mut result = 0;
        for scene in scenes {
            let mut requests = Vec::new();
            let mut before = format!("ROLLBACK TO afs_scene; {}; SAVEPOINT afs_turn;", scene.sql);
            for ((call, name), signature) in calls.iter().zip(&names).zip(&signatures) {
                before += &(session.persona.sql(&call.settings) + &set_time_limit(limit));
                requests
                    .push((std::mem::replace(&mut before, "ROLLBACK TO afs_turn;".into()), Yields::Nothing));
                let values = scene.params.iter().take(signature.0.len());
                let values: Vec<_> =
                    values.map(|value| value.as_deref().map_or("NULL".into(), quote_literal)).collect();
                let arguments =
                    if values.is_empty() { String::new() } else { format!("({})", values.join(", ")) };
                requests.push((format!("EXECUTE {name}{arguments}"), Yields::Rows { result, counted: true }));
                if call.statement.kind.is_write() || !afterwards.is_empty() {
                    requests.push((format!("SET CONSTRAINTS ALL IMMEDIATE; {AS_LOGIN}"), Yields::Nothing));
                }
                let queries = afterwards.iter().zip(result + 1..);
                requests.extend(
                    queries.map(|(sql, result)| (sql.clone(), Yields::Rows { result, counted: false })),
                );
                result += 1 + afterwards.len();
            }
            let mut streams = Vec::new();
            for (sql, yields) in requests {
                streams
                    .push((scope.client().simple_query_raw(&as_call(&sql)).await.map_err(failed)?, yields));
            }
            sent.push(streams);
        }

        let mut outcomes = Vec::new();
        for streams in sent {
            let (mut counts, mut failure) = (Vec::new(), None::<Error>);
            for (stream, yields) in streams {
                match (drain(stream, yields, sink).await?, yields) {
                    (Ok(count), Yields::Rows { counted: true, .. }) => counts.push(count),
                    (Ok(_), _) => {}
                    (Err(error), _) => failure = failure.or(Some(error)),
                }
            }
            outcomes.push(failure.map_or(Ok(counts), Err));
        }
        Ok(outcomes)
    };
    scope.run(u32::try_from(scenes.len() + 1).unwrap_or(u32::MAX), work).await
}

/// The rows that the request returned or changed. The inner error is the server's.
async fn drain(stream: SimpleQueryStream, yields: Yields, sink: &mut dyn RowSink) -> Result<Result<u64>> {
    let (mut stream, mut count) = (pin!(stream), 0);
    loop {
        match (stream.try_next().await, yields) {
            (Ok(None), _) => return Ok(Ok(count)),
            (Ok(Some(SimpleQueryMessage::Row(row))), Yields::Rows { result, .. }) => {
                let values: Result<Vec<_>, _> = (0..row.len()).map(|at| row.try_get(at)).collect();
                sink.row(result, &values.map_err(|error| unreadable("row", error))?)?;
            }
            (Ok(Some(SimpleQueryMessage::CommandComplete(rows))), _) => count = rows,
            (Ok(Some(_)), _) => {}
            (Err(error), _) if error.as_db_error().is_some() => return Ok(Err(failed(error))),
            (Err(error), _) => return Err(failed(error)),
        }
    }
}
