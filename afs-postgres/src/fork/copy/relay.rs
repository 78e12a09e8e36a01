//! Lets pg_dump read the source through AFS's own transaction, by posing as the server on a private socket.
//!
//! Left to connect by itself, pg_dump empties `search_path` for the whole session, which behind a transaction
//! pooler breaks the application that is handed that connection next. It also locks every table, so it fails on
//! one that the role may not read, and it writes user mappings' passwords into the dump. Here its settings are
//! rolled back, it sees the same snapshot as the rows, and it is given no password at all.

use afs_core::{Error, Result};
use bytes::BufMut;
use futures_util::TryFutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio_postgres::SimpleQueryMessage;

use crate::catalog::oid_array;
use crate::error::failed;
use crate::fork::link::Link;

/// The transaction, its locks and its time limits are AFS's.
const IGNORED: &[&str] =
    &["BEGIN", "SET TRANSACTION ", "LOCK TABLE ", "SET statement_timeout", "SET lock_timeout"];
/// A pattern for pg_dump that stands for any number of relations. A command line could not hold their names.
pub(super) const LEFT_OUT: &str = "afs_relations_left_out";
const TEXT_TYPE: u32 = 25;

/// Answers pg_dump until it hangs up. It uses only the simple query protocol.
pub(super) async fn serve(mut dumper: UnixStream, source: &Link, left_out: &[u32]) -> Result<()> {
    let lost = |cause| Error::io("talk to pg_dump", cause);
    let version: String = source.value("current_setting('server_version')").await?;
    source.run("SAVEPOINT dump").await?;
    read_body(&mut dumper).await.map_err(lost)?;
    let mut reply = Vec::new();
    message(&mut reply, b'R', &0_u32.to_be_bytes());
    for (name, value) in
        [("server_version", &*version), ("client_encoding", "UTF8"), ("standard_conforming_strings", "on")]
    {
        message(&mut reply, b'S', format!("{name}\0{value}\0").as_bytes());
    }
    // A rollback does not take prepared statements back.
    let mut tidy = String::from("ROLLBACK TO dump;");
    loop {
        message(&mut reply, b'Z', b"T");
        dumper.write_all(&std::mem::take(&mut reply)).await.map_err(lost)?;
        if !matches!(dumper.read_u8().await, Ok(b'Q')) {
            return source.run(&tidy).await;
        }
        let body = read_body(&mut dumper).await.map_err(lost)?;
        let mut sql = String::from_utf8_lossy(&body).trim_end_matches('\0').to_owned();
        if let Some(name) = sql.strip_prefix("PREPARE ").and_then(|rest| rest.split(['(', ' ']).next()) {
            tidy += &format!("DEALLOCATE {name};");
        }
        if sql.contains("FROM pg_user_mappings") {
            sql += " LIMIT 0";
        }
        if sql.contains(&format!("^({LEFT_OUT})$")) {
            sql = format!("SELECT pg_catalog.unnest({})", oid_array(left_out));
        }
        if !IGNORED.iter().any(|start| sql.starts_with(start)) {
            for part in source.attend(source.turn().client().simple_query(&sql).map_err(failed)).await? {
                encode(&mut reply, &part);
            }
        }
        message(&mut reply, b'C', b"OK\0");
    }
}

fn encode(reply: &mut Vec<u8>, part: &SimpleQueryMessage) {
    let mut body = Vec::new();
    match part {
        SimpleQueryMessage::RowDescription(columns) => {
            body.put_u16(columns.len() as u16);
            for column in columns.iter() {
                body.put(column.name().as_bytes());
                // The name's end, then no table and no column number.
                body.put_bytes(0, 1 + 4 + 2);
                body.put_u32(TEXT_TYPE);
                // No length and no modifier, then text format.
                body.put_bytes(0xff, 2 + 4);
                body.put_u16(0);
            }
            message(reply, b'T', &body);
        }
        SimpleQueryMessage::Row(row) => {
            body.put_u16(row.len() as u16);
            for value in (0..row.len()).map(|column| row.get(column)) {
                body.put_i32(value.map_or(-1, |text| text.len() as i32));
                body.put(value.unwrap_or_default().as_bytes());
            }
            message(reply, b'D', &body);
        }
        _ => {}
    }
}

fn message(reply: &mut Vec<u8>, tag: u8, body: &[u8]) {
    reply.put_u8(tag);
    reply.put_u32(body.len() as u32 + 4);
    reply.put(body);
}

async fn read_body(stream: &mut UnixStream) -> std::io::Result<Vec<u8>> {
    let mut body = vec![0; stream.read_u32().await?.saturating_sub(4) as usize];
    stream.read_exact(&mut body).await?;
    Ok(body)
}
