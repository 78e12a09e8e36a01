//! The one lock on a database that an apply or a rollback holds.

use std::time::{Duration, Instant};

use afs_core::{Error, ErrorKind, Result, quote_literal};

use super::{LIMIT, Online, value};

/// The two keys of the advisory lock, which spell "afs" and "aply". The server scopes it to the database.
const LOCK_KEYS: (u32, u32) = (0x0061_6673, 0x6170_6c79);
/// Text that names one backend for good, since process numbers are used again.
const BACKEND: &str = "concat(pid, ' ', extract(epoch FROM backend_start))";

impl Online {
    /// What [`end_orphan`](Self::end_orphan) needs to find this session again.
    pub async fn backend(&self) -> Result<String> {
        let sql = format!("SELECT {BACKEND} FROM pg_catalog.pg_stat_activity WHERE pid = pg_backend_pid()");
        Ok(value(&*self.worker, &sql).await?.unwrap_or_default())
    }

    /// Ends the session of an earlier run that is known to be dead, if the server has not noticed yet.
    pub async fn end_orphan(&self, backend: &str) -> Result<()> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_catalog.pg_stat_activity
             WHERE {BACKEND} = {} AND usename = session_user AND pid IN ({})",
            quote_literal(backend),
            lock_holder()
        );
        self.worker.execute(&sql, LIMIT).await
    }

    /// Takes the database's one lock for applying, which lasts as long as this value.
    pub async fn lock(&self, patience: Duration) -> Result<()> {
        let (started, mut said) = (Instant::now(), false);
        let attempt = format!("SELECT pg_try_advisory_lock({}, {})", LOCK_KEYS.0, LOCK_KEYS.1);
        // By polling: a session that waits for the lock holds a snapshot, which the holder's build waits for.
        while value(&*self.worker, &attempt).await?.as_deref() != Some("t") {
            let Some(holder) = value(&*self.worker, &lock_holder()).await? else { continue };
            let other = format!("another apply or rollback on this database, in connection {holder}");
            if started.elapsed() >= patience {
                return Err(Error::new(ErrorKind::Timeout, format!("there is {other}"))
                    .with_hint("run again when it has ended, or wait for it with --wait 10m"));
            }
            if !std::mem::replace(&mut said, true) {
                self.options.progress.step(format!("Waiting for {other}"));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}

fn lock_holder() -> String {
    format!(
        "SELECT pid FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2
           AND classid = {} AND objid = {}
           AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())",
        LOCK_KEYS.0, LOCK_KEYS.1
    )
}
