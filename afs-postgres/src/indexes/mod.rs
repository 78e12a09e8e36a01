//! The user's indexes: how to make each again, what ties it down, and how much the source and its replicas use it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use afs_core::{
    Application, CounterAge, Database, Error, ErrorKind, ExistingIndex, QueryExecutor, Result, TableName,
    quote_literal,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::session::CATALOG_LIMIT;

/// Younger counters may have missed a job that runs once a month.
const MATURE_SECONDS: f64 = 31.0 * 86_400.0;
/// With fewer index scans and written rows in the whole database, the application has hardly run since a reset.
const LEAST_ACTIVITY: u64 = 1000;

/// An index with its counters, which take in its parts'.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct IndexUse {
    /// The index.
    pub index: ExistingIndex,
    /// Why it can never be dropped. A replica identity, and the index that a foreign key points at, are unique.
    pub bound_because: Option<String>,
    /// Its scans on all the servers.
    pub scans: u64,
    /// Its size.
    pub bytes: u64,
    /// The rows written to its table, but for heap-only updates.
    pub writes: u64,
    pub(crate) is_valid: bool,
    oid: u32,
    parent: Option<u32>,
}

#[derive(Deserialize)]
struct Server {
    age: CounterAge,
    /// Tells one server from another, whatever their addresses.
    started: String,
    is_counting: bool,
    standbys: usize,
}

/// The indexes of a database.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct IndexUsage {
    /// The valid ones that are no part of another, by their full names.
    pub indexes: BTreeMap<TableName, IndexUse>,
    /// How old each server's counters are.
    pub ages: Vec<CounterAge>,
    /// What the counters may have missed.
    pub warnings: Vec<String>,
    /// The tables of which the counters have seen enough for a count of zero to mean something.
    pub observed: BTreeSet<TableName>,
}

impl IndexUsage {
    /// Reads the source, and adds the replicas' scans. One that cannot be read is an error.
    pub async fn read(source: &dyn Database, replicas: &[Arc<dyn Database>]) -> Result<Self> {
        let (mut usage, mut identity, mut seen) = (Self::default(), None, BTreeSet::new());
        let (mut standbys, mut standbys_read, mut is_counting) = (0, 0, true);
        for (at, database) in
            std::iter::once(source).chain(Vec::from_iter(replicas.iter().map(|it| &**it))).enumerate()
        {
            let name = if at == 0 { "the source".to_owned() } else { format!("replica {at}") };
            let session =
                database.connect(&Application::default()).await.map_err(|error| error.context(&name))?;
            if *identity.get_or_insert_with(|| session.database().identity.clone())
                != session.database().identity
            {
                return Err(Error::input(format!("{name} is no physical replica of the source's database"))
                    .with_hint("give a standby's URL, with the same database; a logical replica has indexes of its own"));
            }
            let server = rows::<Server>(&*session, include_str!("server.sql")).await?.pop();
            let Some(mut server) = server.filter(|server| seen.insert(server.started.clone())) else {
                continue;
            };
            for part in whole(read_indexes(&*session, None).await?) {
                match usage.indexes.get_mut(&part.index.full_name()) {
                    Some(known) => known.scans += part.scans,
                    None if at == 0 => drop(usage.indexes.insert(part.index.full_name(), part)),
                    None => {}
                }
            }
            (standbys, standbys_read) =
                (standbys + server.standbys, standbys_read + usize::from(session.database().standby));
            is_counting &= server.is_counting;
            if server.age.seconds < MATURE_SECONDS {
                usage.warnings.push(format!(
                    "The counters of {name} are {} old. An index that only a weekly or monthly job needs may look unused.",
                    server.age.in_words()
                ));
            }
            server.age.server = name;
            usage.ages.push(server.age);
        }
        if standbys_read == seen.len() {
            usage.warnings.push("The source is a standby, and its primary's scans were not counted. Give that with --replica.".to_owned());
        }
        if standbys > standbys_read {
            usage.warnings.push(format!(
                "The scans on {} of the source's {standbys} standbys were not counted, and an index that looks unused may serve them. Give each with --replica.",
                standbys - standbys_read
            ));
        }
        let is_mature = usage.ages.iter().all(|age| age.seconds >= MATURE_SECONDS);
        let activity = |it: &IndexUse| it.scans + it.writes;
        let scans: u64 = usage.indexes.values().map(|it| it.scans).sum();
        let writes = BTreeMap::from_iter(usage.indexes.values().map(|it| (&it.index.table, it.writes)));
        if is_counting && scans + writes.into_values().sum::<u64>() >= LEAST_ACTIVITY {
            let observed = usage.indexes.values().filter(|it| is_mature || activity(it) > 0);
            usage.observed = observed.map(|it| it.index.table.clone()).collect();
        }
        Ok(usage)
    }
}

/// Every index, or the one of this name, without its parts.
pub(crate) async fn read_indexes(
    session: &dyn QueryExecutor,
    only: Option<&TableName>,
) -> Result<Vec<IndexUse>> {
    let wanted = only.map_or("true".to_owned(), |name| {
        format!("x.oid = to_regclass({})", quote_literal(&name.to_string()))
    });
    rows(session, &include_str!("indexes.sql").replace("{wanted}", &wanted)).await
}

async fn rows<T: DeserializeOwned>(session: &dyn QueryExecutor, sql: &str) -> Result<Vec<T>> {
    let texts = session.query(sql, CATALOG_LIMIT).await?.into_iter().flatten().flatten();
    let read = texts.map(|text| serde_json::from_str(&text)).collect::<Result<_, _>>();
    read.map_err(|cause| {
        Error::new(ErrorKind::Database, format!("could not read the indexes and their counters: {cause}"))
    })
}

/// Folds each part into its partitioned index, and leaves out what is invalid.
fn whole(all: Vec<IndexUse>) -> Vec<IndexUse> {
    fn below(parent: Option<u32>, by_parent: &mut BTreeMap<Option<u32>, Vec<IndexUse>>) -> Vec<IndexUse> {
        let mut found = by_parent.remove(&parent).unwrap_or_default();
        for it in &mut found {
            for part in below(Some(it.oid), by_parent) {
                (it.scans, it.bytes, it.writes) =
                    (it.scans + part.scans, it.bytes + part.bytes, it.writes + part.writes);
                it.bound_because = it.bound_because.take().or(part.bound_because);
                it.index.partitions.get_or_insert_default().push(part.index);
            }
        }
        found
    }
    let mut by_parent: BTreeMap<_, Vec<_>> = BTreeMap::new();
    all.into_iter().filter(|it| it.is_valid).for_each(|it| by_parent.entry(it.parent).or_default().push(it));
    below(None, &mut by_parent)
}
