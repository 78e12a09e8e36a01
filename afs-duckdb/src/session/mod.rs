//! One session on a DuckDB database.

mod call;
mod link;
mod worker;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use afs_core::{
    Application, Call, Catalog, DatabaseInfo, Description, Error, Object, Plan, QueryExecutor, Reach, Result,
    RowSink, Rows, Sandbox, Settings, TableName, Timing, async_trait,
};
use tokio::sync::mpsc;

pub(crate) use self::link::Link;
use self::worker::Worker;
use crate::catalog;
use crate::ffi::Chunk;
use crate::instance::{Instance, run};
use crate::sandbox::DuckDbSandbox;
use crate::text::Tokens;

/// How many chunks of rows may wait for their sink.
const CHUNKS_AHEAD: usize = 4;

pub(crate) struct Session {
    worker: Worker,
    info: DatabaseInfo,
    sandbox: DuckDbSandbox,
}

impl Session {
    pub(crate) async fn open(instance: Arc<Instance>, application: &Application) -> Result<Self> {
        if application.role.is_some() {
            return Err(Error::input("DuckDB has no roles").with_hint("leave out --role and SET ROLE"));
        }
        let sandbox = DuckDbSandbox { database: instance.info.name.clone() };
        let session = Self { info: instance.info.clone(), sandbox, worker: Worker::start(instance)? };
        let settings = application.settings.clone();
        let try_settings = move |link: &mut Link| {
            link.settings = settings;
            link.visit(&Settings::new(), Duration::MAX, false, |_| Ok(()))
        };
        session.ask(try_settings).await?;
        Ok(session)
    }

    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Link) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.worker.unless_stuck(self.worker.submit(work).wait()).await
    }

    async fn ask_about<T: Send + 'static>(
        &self,
        call: &Call,
        work: fn(&mut Link, &Call) -> Result<T>,
    ) -> Result<T> {
        let call = call.clone();
        self.ask(move |link| work(link, &call)).await
    }
}

#[async_trait]
impl QueryExecutor for Session {
    fn database(&self) -> &DatabaseInfo {
        &self.info
    }

    async fn execute(&self, sql: &str, timeout: Duration) -> Result<()> {
        let sql = sql.to_owned();
        self.ask(move |link| link.execute(&sql, timeout)).await
    }

    async fn query(&self, sql: &str, timeout: Duration) -> Result<Rows> {
        let tokens = Tokens::of(sql)?;
        tokens.allow_call()?;
        let (sql, writes) = (call::as_text(sql), tokens.may_write());
        self.ask(move |link| link.visit(&Settings::new(), timeout, writes, |it| run(it, &sql))).await
    }

    async fn begin(&self) -> Result<()> {
        self.ask(|link| {
            link.begin();
            Ok(())
        })
        .await
    }

    async fn rollback(&self) -> Result<()> {
        self.ask(|link| {
            link.rollback();
            Ok(())
        })
        .await
    }

    async fn commit(&self) -> Result<()> {
        self.ask(Link::commit).await
    }

    async fn describe(&self, call: &Call) -> Result<Description> {
        self.ask_about(call, Link::describe).await
    }

    async fn reach(&self, call: &Call) -> Result<Reach> {
        self.ask_about(call, |link, call| link.describe(call).and_then(|_| catalog::reach(link, call))).await
    }

    async fn explain(&self, call: &Call) -> Result<Plan> {
        self.ask_about(call, |link, call| link.plan(call, false)).await
    }

    async fn analyze(&self, call: &Call) -> Result<Plan> {
        self.ask_about(call, |link, call| link.plan(call, true)).await
    }

    async fn time(&self, call: &Call) -> Result<Timing> {
        self.ask_about(call, Link::time).await
    }

    async fn answer(&self, call: &Call, afterwards: &[String], sink: &mut dyn RowSink) -> Result<u64> {
        let (call, afterwards) = (call.clone(), afterwards.to_vec());
        let (chunks, mut arriving) = mpsc::channel::<(usize, Rows)>(CHUNKS_AHEAD);
        let pending = self.worker.submit(move |link| {
            link.answer(&call, &afterwards, &mut |result, chunk: &Chunk| {
                let row = |at| chunk.row(at).map(|value| value.map(Cow::into_owned)).collect();
                let rows = (0..chunk.rows()).map(row).collect();
                chunks.blocking_send((result, rows)).map_err(|_| Error::refused("nobody takes the rows"))
            })
        });
        let receive = async {
            while let Some((result, rows)) = arriving.recv().await {
                for row in &rows {
                    sink.row(result, &row.iter().map(Option::as_deref).collect::<Vec<_>>())?;
                }
            }
            pending.wait().await
        };
        self.worker.unless_stuck(receive).await
    }

    async fn catalog(&self, tables: Option<&[TableName]>) -> Result<Catalog> {
        let tables = tables.map(<[_]>::to_vec);
        self.ask(move |link| catalog::read(link, tables.as_deref())).await
    }

    async fn inventory(&self) -> Result<Vec<Object>> {
        self.ask(catalog::inventory).await
    }

    fn sandbox(&self) -> Result<&dyn Sandbox> {
        Ok(&self.sandbox)
    }

    /// Every table is emptied, and what the transaction did before is not seen meanwhile.
    async fn empty(&self, _: &[TableName], _: Duration) -> Result<()> {
        self.ask(Link::empty).await
    }
}
