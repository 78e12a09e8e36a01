//! Whether the indexes that advice drops can still go.

use std::collections::BTreeSet;

use afs_core::{Catalog, Change, Error, ExistingIndex, Index, Needless, Result, TableName};
use afs_postgres::indexes::IndexUsage;
use afs_postgres::online::{Presence, Step};
use afs_propose::{Hold, choose_drops};

use super::{Advice, Run};

impl Advice {
    /// Its drops as the database has them now, so that their undo has today's comments and partitions. It fails unless
    /// each of `due` can go, given the new indexes that are `coming`.
    pub(super) fn current_drops(
        &self,
        due: &[&ExistingIndex],
        coming: &[Change],
        catalog: &Catalog,
        usage: &IndexUsage,
    ) -> Result<Vec<Change>> {
        let judge = |index: &Index| {
            let drop = self.drops.iter().find(|(it, _)| (&it.table, &it.name) == (&index.table, &index.name));
            let Some((now, finding)) =
                drop.and_then(|(it, finding)| Some((usage.indexes.get(&it.full_name())?, finding)))
            else {
                let is_whole = usage.indexes.contains_key(&TableName::new(&index.table.schema, &index.name));
                return (if is_whole { Hold::Always(String::new()) } else { Hold::Part }, 0);
            };
            let hold = match (finding, &now.bound_because) {
                (_, Some(why)) => Hold::Always(why.clone()),
                (Needless::Duplicate | Needless::Redundant, _) => {
                    Hold::UnlessCovered("no other index does its work".to_owned())
                }
                // The application scans it until its replacement is there.
                (Needless::Replaced, _) => Hold::Free,
                _ if now.scans > 0 => {
                    Hold::UnlessCovered(format!("it was unused, and its count of scans is now {}", now.scans))
                }
                _ => Hold::Free,
            };
            (hold, now.scans)
        };
        let coming = Vec::from_iter(
            coming
                .iter()
                .filter_map(|it| if let Change::Index(index) = it { Some(index.clone()) } else { None }),
        );
        let tables = BTreeSet::from_iter(due.iter().map(|index| &index.table));
        let chosen = Vec::from_iter(
            tables
                .into_iter()
                .filter_map(|it| catalog.table(it))
                .flat_map(|it| choose_drops(catalog, it, &coming, judge)),
        );
        let current = |index: &&ExistingIndex| {
            let is_same = |now: &&ExistingIndex| {
                (&now.definition, &now.predicate) == (&index.definition, &index.predicate)
            };
            let now = usage.indexes.get(&index.full_name()).map(|it| &it.index).filter(is_same);
            let why = match (
                now,
                chosen.iter().find(|(it, _)| (&it.table, &it.name) == (&index.table, &index.name)),
            ) {
                (Some(now), Some((_, None))) => return Ok(Change::DropIndex(now.clone())),
                (Some(_), Some((_, Some(why)))) => why,
                _ => "it is gone, or not as it was measured",
            };
            Err(Error::refused(format!("{} cannot be dropped: {why}", index.full_name()))
                .with_hint("tune again"))
        };
        due.iter().map(current).collect()
    }
}

impl Run<'_> {
    /// The drops that follow the other changes in a new journal.
    pub(super) async fn plan_drops(&mut self, others: &[Change], catalog: &Catalog) -> Result<Vec<Change>> {
        if self.advice.drops.is_empty() {
            return Ok(Vec::new());
        }
        let (usage, due) =
            (self.target.index_usage().await?, self.advice.drops.iter().map(|(index, _)| index));
        self.outcome.warnings.extend(usage.warnings.iter().cloned());
        self.advice.current_drops(&Vec::from_iter(due), others, catalog, &usage)
    }

    /// Looks again, since building the new indexes may have taken hours.
    pub(super) async fn check_drops(&self, steps: &[Step]) -> Result<()> {
        let mut due = Vec::new();
        for step in steps {
            if self.online.presence(step).await? == Presence::Absent {
                due.extend(step.drops());
            }
        }
        if due.is_empty() {
            return Ok(());
        }
        let tables = Vec::from_iter(due.iter().map(|index| index.table.clone()));
        let catalog = self.source.connect(&self.advice.application()).await?.catalog(Some(&tables)).await?;
        self.advice.current_drops(&due, &[], &catalog, &self.target.index_usage().await?).map(drop)
    }
}
