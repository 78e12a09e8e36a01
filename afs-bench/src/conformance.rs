//! What every executor and fork provider has to do, as checks that an implementer calls from their own tests.
//!
//! Fill a scratch database with [`FIXTURE`], then call the checks that apply. Each returns the first rule that
//! was broken. They use no SQL that is particular to one engine.

use std::time::Duration;

use afs_core::{
    Application, Call, Database, Error, ErrorKind, ForkProvider, ForkRequest, ForkState, ObjectKind,
    QueryExecutor, Result, RowSink, Statement, StatementKind, TableName, TypeCategory,
};

/// The tables that every check expects.
pub const FIXTURE: &str = "
CREATE TABLE shelf (id integer PRIMARY KEY, label varchar(20));
CREATE TABLE book (id integer PRIMARY KEY, shelf_id integer NOT NULL REFERENCES shelf (id));
CREATE VIEW books AS SELECT id FROM book;
INSERT INTO shelf VALUES (1, 'it''s'), (2, NULL);
INSERT INTO book SELECT i, 1 FROM generate_series(1, 1000) AS numbers (i);";

const LIMIT: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(100);
/// A thousand million million rows, which no engine finishes.
const ENDLESS: &str = "SELECT a.id + b.id + c.id + d.id + e.id FROM book a, book b, book c, book d, book e";

fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(ErrorKind::Extension, format!("does not conform: {rule}"))) }
}

fn read(sql: &str) -> Call {
    Call::new(Statement::new(sql, StatementKind::Select), LIMIT)
}

fn delete() -> Call {
    Call::new(Statement::new("DELETE FROM book WHERE id <= 10", StatementKind::Delete), LIMIT)
}

async fn has_books(session: &dyn QueryExecutor, count: u32) -> Result<bool> {
    Ok(session.query("SELECT count(*) FROM book", LIMIT).await? == [[Some(count.to_string())]])
}

/// Keeps a few rows, and fails on the next.
#[derive(Default)]
struct Few(Vec<(usize, Vec<Option<String>>)>);

impl RowSink for Few {
    fn row(&mut self, result: usize, values: &[Option<&str>]) -> Result<()> {
        self.0.push((result, values.iter().map(|value| value.map(str::to_owned)).collect()));
        if self.0.len() > 10 { Err(Error::refused("enough")) } else { Ok(()) }
    }
}

/// Checks sessions that may write, such as a fork's. It leaves the database as it found it.
pub async fn check_executor(database: &dyn Database) -> Result<()> {
    let session = database.connect(&Application::default()).await?;
    reads(&*session).await?;
    failures(&*session).await?;
    writes(&*session).await?;
    transactions(&*session).await?;

    session.begin().await?;
    session.execute("DELETE FROM book", LIMIT).await?;
    drop(session);
    let next = database.connect(&Application::default()).await?;
    require(has_books(&*next, 1000).await?, "dropping a session rolls it back")
}

/// Checks the read-only sessions of a source.
pub async fn check_source(database: &dyn Database) -> Result<()> {
    let session = database.connect(&Application::default()).await?;
    reads(&*session).await?;
    failures(&*session).await?;
    require(session.explain(&delete()).await?.execution_ms.is_none(), "a source explains a write")?;
    require(session.time(&delete()).await.is_err(), "a source runs no write")?;
    require(session.execute("DELETE FROM book", LIMIT).await.is_err(), "a source executes no write")?;
    require(has_books(&*session, 1000).await?, "a source is never changed")
}

/// Checks a provider of forks of `source`, and the sessions on one of its forks.
pub async fn check_provider(provider: &dyn ForkProvider, source: &dyn Database) -> Result<()> {
    let mut request = ForkRequest::default();
    let session = source.connect(&request.application).await?;
    request.tables = Some(session.reach(&delete()).await?.tables);
    drop(session);

    let fork = provider.create(&request).await?;
    let id = fork.info().id.clone();
    require(!id.is_empty() && !fork.info().method.is_empty(), "a fork has a name and a method")?;
    let listed = provider.list().await?;
    let abandoned = listed.iter().any(|info| info.id == id && info.state != ForkState::InUse);
    require(!abandoned, "a live fork is not listed as abandoned")?;
    require(provider.clean().await?.iter().all(|info| info.id != id), "cleaning spares a live fork")?;
    check_executor(&*fork).await?;

    fork.connect(&request.application).await?.execute("DELETE FROM book WHERE id = 1", LIMIT).await?;
    let still_open = fork.connect(&request.application).await?;
    require(has_books(&*still_open, 999).await?, "a fork's sessions share its rows")?;
    let untouched = has_books(&*source.connect(&request.application).await?, 1000).await?;
    require(untouched, "a write to a fork does not reach the source")?;
    fork.delete().await?;
    require(provider.list().await?.iter().all(|info| info.id != id), "a deleted fork is not listed")
}

async fn reads(session: &dyn QueryExecutor) -> Result<()> {
    require(!session.database().identity.is_empty(), "a database has an identity")?;
    let mut call = read("SELECT id, label FROM shelf WHERE id >= $1 ORDER BY id -- a last comment");
    let description = session.describe(&call).await?;
    let columns: Vec<_> = description.columns.iter().map(|column| (&*column.name, column.category)).collect();
    require(
        columns == [("id", TypeCategory::Integer), ("label", TypeCategory::Text)],
        "columns are described",
    )?;
    require(description.parameters.len() == 1, "parameters are described without values")?;

    call.statement.params = vec![Some("1".into())];
    let mut rows = Few::default();
    let count = session.answer(&call, &[], &mut rows).await?;
    let expected = [(0, vec![Some("1".into()), Some("it's".into())]), (0, vec![Some("2".into()), None])];
    require(count == 2 && rows.0 == expected, "rows come as text, in order, with NULL apart")?;
    require(session.time(&call).await?.rows == 2, "a timing counts its rows")?;

    let view = read("SELECT * FROM books");
    let (planned, run) = (session.explain(&view).await?, session.analyze(&view).await?);
    require(planned.tables().iter().any(|table| table.name == "book"), "a plan sees through a view")?;
    require(planned.execution_ms.is_none(), "explaining does not run")?;
    require(run.root.actual_rows == Some(1000.0), "an analysed plan has real rows")?;

    let reach = session.reach(&view).await?;
    let has = |tables: &[TableName], name| tables.iter().any(|table| table.name == name);
    require(has(&reach.tables, "book") && reach.written.is_empty(), "a read reaches through a view")?;
    require(has(&session.reach(&delete()).await?.written, "book"), "a write reaches its table")?;
    let catalog = session.catalog(Some(&reach.tables)).await?;
    let [book, shelf] = ["book", "shelf"].map(|name| catalog.table(&TableName::new("", name)));
    require(shelf.is_some(), "a catalog follows foreign keys")?;
    let keyed =
        book.is_some_and(|book| book.primary_key() == Some(&["id".into()]) && book.foreign_keys.len() == 1);
    require(keyed, "a catalog has the keys")?;
    let inventory = session.inventory().await?;
    let listed =
        inventory.iter().any(|object| object.kind == ObjectKind::View && object.name.name == "books");
    require(listed && inventory == session.inventory().await?, "an inventory is whole and stable")
}

/// Each way in which a call can end early, outside a transaction and inside one.
async fn failures(session: &dyn QueryExecutor) -> Result<()> {
    for inside in [false, true] {
        if inside {
            session.begin().await?;
        }
        let kind = async |call: &Call| session.time(call).await.err().map(|error| error.kind());
        for sql in ["SELECT FROM FROM", "SELECT * FROM no_such_table", "SELECT 1; DELETE FROM book", "COMMIT"]
        {
            require(kind(&read(sql)).await == Some(ErrorKind::Input), &format!("{sql:?} is bad input"))?;
        }
        let cut_off = kind(&read(ENDLESS).with_timeout(MOMENT)).await;
        require(cut_off == Some(ErrorKind::Timeout), "a call stops at its time limit")?;
        let stopped = session.answer(&read(ENDLESS), &[], &mut Few::default()).await;
        require(
            stopped.is_err_and(|error| error.message() == "enough"),
            "rows stream, and a sink can stop them",
        )?;

        let unlimited =
            read(&format!("SELECT count(*) FROM ({ENDLESS}) AS endless")).with_timeout(LIMIT * 10);
        let _ = tokio::time::timeout(MOMENT, session.time(&unlimited)).await;
        let next = tokio::time::timeout(LIMIT, has_books(session, 1000)).await;
        require(matches!(next, Ok(Ok(true))), "dropping a call cancels it, and the session goes on")?;
    }
    session.rollback().await
}

async fn writes(session: &dyn QueryExecutor) -> Result<()> {
    let mut rows = Few::default();
    let count = session.answer(&delete(), &["SELECT count(*) FROM book".into()], &mut rows).await?;
    require(count == 10 && rows.0 == [(1, vec![Some("990".into())])], "later queries see a write's effect")?;
    require(session.time(&delete()).await?.rows == 10, "a write counts the rows that it changed")?;
    session.analyze(&delete()).await?;
    require(has_books(session, 1000).await?, "a call is rolled back")?;

    let failed = session.execute("DELETE FROM book; INSERT INTO shelf VALUES (1, NULL)", LIMIT).await;
    require(failed.is_err() && has_books(session, 1000).await?, "several statements are one unit")
}

async fn transactions(session: &dyn QueryExecutor) -> Result<()> {
    let indexed =
        async || Ok::<_, Error>(session.inventory().await?.iter().any(|it| it.name.name == "by_shelf"));
    session.begin().await?;
    session.execute("CREATE INDEX by_shelf ON book (shelf_id); DELETE FROM book WHERE id = 1", LIMIT).await?;
    require(session.time(&delete()).await?.rows == 9, "a call sees the open transaction")?;
    require(indexed().await?, "an inventory sees the open transaction")?;
    session.begin().await?;
    require(session.execute("DELETE FROM book; SELECT nothing", LIMIT).await.is_err(), "bad SQL fails")?;
    require(session.commit().await.is_err(), "a failed transaction does not commit")?;
    session.rollback().await?;
    require(has_books(session, 999).await?, "a rollback takes back its own level and no more")?;
    session.rollback().await?;
    require(has_books(session, 1000).await? && !indexed().await?, "a rollback takes back rows and objects")?;

    session.begin().await?;
    session.execute("CREATE INDEX by_shelf ON book (shelf_id)", LIMIT).await?;
    session.commit().await?;
    require(indexed().await?, "a commit keeps its work")?;
    session.execute("DROP INDEX by_shelf", LIMIT).await
}
