//! Comparing two answers of so many rows, as after building an index. The rows come from memory, so that no
//! server's time is counted.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use afs_core::{
    Call, Catalog, DatabaseInfo, Description, Object, Plan, QueryExecutor, Reach, Result, ResultColumn,
    RowSink, Rows, Statement, StatementKind, TableName, Timing, TypeCategory, async_trait,
};
use afs_verify::{Check, DataOutcome, check};
use criterion::Criterion;
use futures_util::FutureExt;
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::{at_two_sizes, seeded};

const QUERY: &str = "SELECT id, email, joined, spent, rating FROM customer";
const COLUMNS: [(&str, &str, TypeCategory); 5] = [
    ("id", "bigint", TypeCategory::Integer),
    ("email", "text", TypeCategory::Text),
    ("joined", "date", TypeCategory::Date),
    ("spent", "numeric", TypeCategory::Decimal),
    ("rating", "double precision", TypeCategory::Float),
];

pub(crate) fn run(criterion: &mut Criterion) {
    at_two_sizes(criterion, "comparison/reordered", 10_000, |rows| Recording::new(rows, 0.0), compare);
    // Hashes cannot settle this one, so both answers are sorted.
    at_two_sizes(criterion, "comparison/rounded", 10_000, |rows| Recording::new(rows, 1e-12), compare);
}

fn compare(session: &Recording) {
    let call = Call::new(Statement::new(QUERY, StatementKind::Select), Duration::from_secs(60));
    let (catalog, reach) = (Catalog::default(), Reach::default());
    let both = Check::new(call.clone(), call, &catalog, &reach);
    let finding = check(session, &both).now_or_never().expect("a recording never waits").unwrap();
    assert_eq!(finding.data.outcome, DataOutcome::Equal);
}

/// A session that gives two answers in turn.
struct Recording {
    database: DatabaseInfo,
    answers: [Rows; 2],
    calls: AtomicUsize,
}

impl Recording {
    /// The second answer is in another order, and its floats are off by this share.
    fn new(rows: usize, drift: f64) -> Self {
        let mut second = customers(rows, drift);
        second.shuffle(&mut seeded());
        let answers = [customers(rows, 0.0), second];
        Self { database: DatabaseInfo::default(), answers, calls: AtomicUsize::new(0) }
    }
}

fn customers(count: usize, drift: f64) -> Rows {
    let mut rng = seeded();
    let row = |id: usize| {
        vec![
            Some(id.to_string()),
            (id % 20 != 19).then(|| format!("customer.{id}@example.com")),
            Some(format!("20{:02}-{:02}-{:02}", id % 26, 1 + id % 12, 1 + id % 28)),
            Some(format!("{:.2}", rng.random_range(0.0_f64..5000.0))),
            Some((rng.random_range(1.0_f64..5.0) * (1.0 + drift)).to_string()),
        ]
    };
    (0..count).map(row).collect()
}

#[async_trait]
impl QueryExecutor for Recording {
    fn database(&self) -> &DatabaseInfo {
        &self.database
    }

    async fn describe(&self, _: &Call) -> Result<Description> {
        let mut description = Description::default();
        for (name, type_name, category) in COLUMNS {
            let mut column = ResultColumn::default();
            column.name = name.to_owned();
            column.type_name = type_name.to_owned();
            column.category = category;
            description.columns.push(column);
        }
        Ok(description)
    }

    async fn answer(&self, _: &Call, _: &[String], sink: &mut dyn RowSink) -> Result<u64> {
        let rows = &self.answers[self.calls.fetch_add(1, Ordering::Relaxed) % 2];
        let mut values: Vec<Option<&str>> = Vec::new();
        for row in rows {
            values.clear();
            values.extend(row.iter().map(|value| value.as_deref()));
            sink.row(0, &values)?;
        }
        Ok(rows.len() as u64)
    }

    async fn begin(&self) -> Result<()> {
        Ok(())
    }

    async fn rollback(&self) -> Result<()> {
        Ok(())
    }

    async fn commit(&self) -> Result<()> {
        not_recorded()
    }

    async fn execute(&self, _: &str, _: Duration) -> Result<()> {
        not_recorded()
    }

    async fn query(&self, _: &str, _: Duration) -> Result<Rows> {
        not_recorded()
    }

    async fn reach(&self, _: &Call) -> Result<Reach> {
        not_recorded()
    }

    async fn explain(&self, _: &Call) -> Result<Plan> {
        not_recorded()
    }

    async fn analyze(&self, _: &Call) -> Result<Plan> {
        not_recorded()
    }

    async fn time(&self, _: &Call) -> Result<Timing> {
        not_recorded()
    }

    async fn catalog(&self, _: Option<&[TableName]>) -> Result<Catalog> {
        not_recorded()
    }

    async fn inventory(&self) -> Result<Vec<Object>> {
        not_recorded()
    }
}

fn not_recorded<T>() -> Result<T> {
    Err(afs_core::Error::unsupported("anything but replaying answers"))
}
