//! The user's indexes that can go: what holds each, and what the result says of them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use afs_core::{
    AdvisedChange, Application, Catalog, Change, Error, ExistingIndex, Gain, Index, Kind, Needless,
    NeedlessIndex, Object, ObjectKind, Phase, Result, StatementStatus, Table, TableName, Tuning,
};
use afs_postgres::indexes::IndexUsage;
use afs_propose::{Hold, choose_drops, cover_of};
use afs_sql::Mode;

use super::TuneOptions;
use crate::Target;
use crate::table_digests::table_digests;
use crate::workload::{Survey, Workload};

/// The counters are read just before the statistics, and lag behind them. With fewer scans than this share of the calls,
/// the two do not count the same thing, and other statements' scans could hide in the gap.
const LEAST_SCANS: f64 = 0.98;

/// What the workload is known to do with indexes, which go by their full names.
#[derive(Clone, Default)]
pub(super) struct Users {
    /// The recorded calls whose plans scan each today.
    pub calls_today: BTreeMap<TableName, f64>,
    /// Those that a plan scans under the advice, each with a statement's id.
    pub planned: BTreeMap<TableName, String>,
    /// Those that an advised rewrite scans, each with its statement's id.
    pub rewritten: BTreeMap<TableName, String>,
    /// The ids and texts of the statements that were not measured on the fork.
    pub unmeasured: Vec<(String, String)>,
}

pub(super) struct Drops<'a> {
    survey: &'a Survey,
    inventory: Cow<'a, [Object]>,
    pub catalog: Catalog,
    pub usage: IndexUsage,
    /// The new indexes.
    pub advised: Vec<Index>,
    /// Each index by its full name, with the reason that it stays, if it does.
    pub kept: BTreeMap<TableName, Option<String>>,
    /// Those that some plan scanned before the advice, and none with it.
    replaced: BTreeSet<TableName>,
    /// Those that some plan scans with the advice.
    pub planned: BTreeSet<TableName>,
}

/// In place of a workload that could not be read: which indexes can go is also told by the catalog and the counters.
pub(super) async fn without_statements(
    error: Error,
    workload: &Workload,
    target: &Target,
    options: &TuneOptions,
) -> Result<Survey> {
    if options.kinds != [Kind::DropIndex]
        || !workload.is_empty()
        || !error.message().contains("pg_stat_statements")
    {
        return Err(error);
    }
    let mut survey = Survey::default();
    survey.database = target.source()?.connect(&Application::default()).await?.database().clone();
    survey.warnings.push(format!(
        "No statement was measured, since {}. The drops rest on the definitions and the counters alone.",
        error.message()
    ));
    Ok(survey)
}

fn words(sql: &str) -> impl Iterator<Item = String> {
    sql.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}

impl<'a> Drops<'a> {
    /// The indexes and their counters, where drops were asked for.
    pub async fn usage(target: &Target, options: &TuneOptions) -> Result<Option<IndexUsage>> {
        if !options.kinds.contains(&Kind::DropIndex) {
            return Ok(None);
        }
        options.progress.enter(Phase::Reading).step("Reading the indexes and their counters");
        target.index_usage().await.map(Some)
    }

    /// Chooses as if no statement could be measured.
    pub async fn read(
        survey: &'a Survey,
        target: &Target,
        usage: Option<IndexUsage>,
    ) -> Result<Option<Self>> {
        let Some(usage) = usage else { return Ok(None) };
        let session = target.source()?.connect(&Application::default()).await?;
        let catalog = session.catalog(None).await?;
        let inventory = match &survey.inventory[..] {
            [] => Cow::Owned(session.inventory().await?),
            known => Cow::Borrowed(known),
        };
        let (advised, kept, replaced, planned) = Default::default();
        let mut drops = Self { survey, inventory, catalog, usage, advised, kept, replaced, planned };
        drops.choose(Users::default());
        Ok(Some(drops))
    }

    /// The words by which each statement that was not measured could come to an index: its own, but for what it only
    /// selects or inserts, and those of the views, functions and triggers that it leads to.
    fn mentions(&self, unmeasured: Vec<(String, String)>) -> Vec<(String, BTreeSet<String>)> {
        let mut bodies: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for object in self.inventory.iter() {
            let (name, body) = match (object.kind, &object.table) {
                (ObjectKind::View | ObjectKind::Function, _) => (&object.name, &*object.definition),
                (ObjectKind::Trigger | ObjectKind::Policy, Some(table)) => (table, &*object.definition),
                (ObjectKind::Table, _) => (&object.name, ""),
                _ => continue,
            };
            bodies.entry(words(&name.name).next().unwrap_or_default()).or_default().push(body);
        }
        let skipped = self.survey.skipped.iter().map(|row| (row.id.clone(), row.statement.sql.clone()));
        let mentions = |(id, sql): (String, String)| {
            let (mut pending, mut found, mut searches) = (Vec::new(), BTreeSet::new(), false);
            for word in words(&sql) {
                searches |= ["from", "where", "using", "min", "max", "distinct"].contains(&&*word);
                pending.extend((searches || bodies.contains_key(&word)).then_some(word));
            }
            while let Some(word) = pending.pop() {
                if found.insert(word.clone()) {
                    pending.extend(bodies.get(&word).into_iter().flatten().flat_map(|body| words(body)));
                }
            }
            (id, found)
        };
        skipped.chain(self.survey.unlisted.iter().cloned()).chain(unmeasured).map(mentions).collect()
    }

    pub fn choose(&mut self, mut users: Users) {
        let unmeasured = self.mentions(std::mem::take(&mut users.unmeasured));
        let mut kept = BTreeMap::new();
        for table in self.catalog.relations() {
            let judge = |index: &Index| self.hold(table, index, &users, &unmeasured);
            kept.extend(
                choose_drops(&self.catalog, table, &self.advised, judge)
                    .into_iter()
                    .map(|(it, why)| (full_name(it), why)),
            );
        }
        (self.kept, self.planned) = (kept, users.planned.into_keys().collect());
        self.replaced = users.calls_today.into_keys().filter(|name| !self.planned.contains(name)).collect();
    }

    fn hold(
        &self,
        table: &Table,
        index: &Index,
        users: &Users,
        unmeasured: &[(String, BTreeSet<String>)],
    ) -> (Hold, u64) {
        let (name, root) = (full_name(index), self.catalog.root(table));
        let Some(known) = self.usage.indexes.get(&name) else { return (Hold::Part, 0) };
        let searched = index.keys.iter().take(if index.method == "btree" { 1 } else { usize::MAX });
        let columns: Vec<_> =
            (searched.map(|key| &key.expression).chain(&index.predicate).flat_map(|sql| words(sql)))
                .filter(|word| table.columns.iter().any(|column| words(&column.name).any(|own| own == *word)))
                .collect();
        let tables = known.index.tree().into_iter().map(|part| &part.table).chain([&root.name]);
        let tables = tables.chain(self.catalog.lineage(table).into_iter().map(|above| &above.name));
        let tables: Vec<_> = tables.filter_map(|it| words(&it.name).next()).collect();
        let may_use = |(_, found): &&(String, BTreeSet<String>)| {
            [&tables, &columns].iter().all(|some| some.iter().any(|word| found.contains(word)))
        };
        let calls = users.calls_today.get(&name).copied().unwrap_or(0.0);
        let hold = if let Some(why) = &known.bound_because {
            Hold::Always(why.clone())
        } else if root.hypertable {
            Hold::Always("it is on a hypertable".to_owned())
        } else if let Some(id) = users.rewritten.get(&name) {
            Hold::Always(format!("it serves the rewrite of {id}"))
        } else if let Some((id, _)) = unmeasured.iter().find(may_use) {
            Hold::UnlessDuplicate(format!("{id} was not measured, and may use it"))
        } else if let Some(id) = users.planned.get(&name) {
            Hold::UnlessCovered(format!("a plan of {id} uses it"))
        } else if known.scans > 0 && !(LEAST_SCANS * calls..=calls).contains(&(known.scans as f64)) {
            Hold::UnlessCovered("the workload does not account for its scans".to_owned())
        } else if !self.usage.observed.contains(&table.name) {
            Hold::UnlessCovered("the counters have seen too little since they were reset".to_owned())
        } else {
            Hold::Free
        };
        (hold, known.scans)
    }

    /// Those that go, the largest first.
    pub fn chosen(&self) -> Vec<&ExistingIndex> {
        let going = self.kept.iter().filter(|(_, why)| why.is_none());
        let mut chosen: Vec<_> = going.map(|(name, _)| &self.usage.indexes[name]).collect();
        chosen.sort_by_key(|it| Reverse(it.bytes));
        chosen.into_iter().map(|it| &it.index).collect()
    }

    /// Those that go, and those that look as if they could.
    fn needless(&self) -> Vec<NeedlessIndex> {
        let mut found = Vec::new();
        for (table, index) in
            self.catalog.relations().flat_map(|it| it.indexes.iter().map(move |index| (it, index)))
        {
            let name = full_name(index);
            let (Some(known), why) = (self.usage.indexes.get(&name), &self.kept[&name]) else { continue };
            let is_whole =
                |other: &&Index| other.unique || self.usage.indexes.contains_key(&full_name(other));
            let staying =
                table.indexes.iter().filter(is_whole).filter(|other| self.kept[&full_name(other)].is_some());
            let cover =
                cover_of(index, staying.chain(self.advised.iter().filter(|it| it.table == table.name)));
            let mut it = NeedlessIndex::default();
            it.finding = match cover {
                Some((finding, _)) => finding,
                None if index.unique || self.planned.contains(&name) => continue,
                None if self.replaced.contains(&name) => Needless::Replaced,
                None if known.scans == 0 => Needless::Unused,
                None => continue,
            };
            (it.name, it.table, it.covered_by) =
                (index.name.clone(), table.name.clone(), cover.map(|(_, it)| it.name.clone()));
            (it.bytes, it.scans, it.writes) = (Some(known.bytes), Some(known.scans), Some(known.writes));
            (it.dropped, it.kept_because) = (why.is_none(), why.clone());
            found.push(it);
        }
        found.sort_by_key(|it| (!it.dropped, Reverse(it.bytes)));
        found
    }

    /// Adds the drops after the rest of the advice.
    pub fn advise(&self, result: &mut Tuning) {
        (result.needless_indexes, result.counters) = (self.needless(), self.usage.ages.clone());
        result.freed_bytes =
            result.needless_indexes.iter().filter(|it| it.dropped).filter_map(|it| it.bytes).sum();
        result.warnings.extend(self.usage.warnings.iter().cloned());
        let chosen = self.chosen();
        if chosen.is_empty() {
            return;
        }
        for index in &chosen {
            let (mut advice, change) = (AdvisedChange::default(), Change::DropIndex((*index).clone()));
            let script = afs_sql::script(std::slice::from_ref(&change), Mode::Online);
            (advice.id, advice.title) = (format!("c{}", result.advice.len() + 1), afs_sql::describe(&change));
            (advice.kind, advice.setup, advice.undo) = (change.kind(), script.setup, script.undo);
            let writes = self.survey.admitted.iter().filter(|it| it.reach.written.contains(&index.table));
            advice.maintained_by = writes.map(|it| it.entry.id.clone()).collect();
            for row in result.statements.iter_mut().filter(|row| advice.maintained_by.contains(&row.id)) {
                let first = row.parameter_sets.first().and_then(|set| set.measurement.as_ref());
                if row.status != StatementStatus::Slower && first.is_some_and(|it| it.gain == Gain::Faster) {
                    row.status = StatementStatus::Improved;
                    row.uses.push(advice.id.clone());
                    advice.serves.push(row.id.clone());
                }
            }
            advice.changes.push(change.clone());
            result.changes.push(change);
            result.advice.push(advice);
        }
        let script = afs_sql::script(&result.changes, Mode::Online);
        (result.setup, result.undo) = (script.setup, script.undo);
        result.warnings.append(&mut result.inconclusive);
        let tables = Vec::from_iter(chosen.iter().map(|index| index.table.clone()));
        result.table_digests.extend(table_digests(&self.inventory, &tables));
    }
}

fn full_name(index: &Index) -> TableName {
    TableName::new(&index.table.schema, &index.name)
}
