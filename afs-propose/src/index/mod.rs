//! Indexes, from the plan and the catalog.
//!
//! Each one costs a real build, so the first round offers only the likeliest. The rest wait to see whether
//! they are needed, and later rounds go on from the plans that the trials gave.

pub(crate) mod covered;
mod design;
pub(crate) mod drops;
mod keys;
pub(crate) mod lookups;
mod references;
pub(crate) mod shared;

use std::borrow::Cow;

use afs_core::{
    Catalog, Change, Draft, Engine, Evidence, Index, Kind, Operator, Plan, Proposer, Result, TableKind,
    Trial, async_trait,
};

use self::design::Designer;
pub(crate) use self::keys::is_immutable;
use crate::reading::{Access, Reading};
use crate::rounds::{self, is_settled};

/// An index cannot win by speeding up a smaller share of the time.
const MIN_SHARE: f64 = 0.04;
const FIRST_ROUND: usize = 3;
const SECOND_ROUND: usize = 3;
const MAX_TOGETHER: usize = 6;
/// How many of a round's rewrites get their own indexes.
const MAX_REWRITES: usize = 3;

/// One index of a candidate.
#[derive(Clone)]
struct Part {
    index: Index,
    /// How many leading keys could be in any order.
    unordered: usize,
    /// The share of the table's rows that it holds.
    rows: f64,
}

/// Indexes that serve one purpose.
#[derive(Clone)]
struct Candidate {
    indexes: Vec<Part>,
    transform: &'static str,
    reason: String,
    /// The share of the statement's time that it goes after.
    share: f64,
    /// How much of that it is likely to save.
    fit: f64,
    /// The share of the table's rows that one search of it finds.
    selectivity: f64,
    /// How often a join would search it.
    probes: f64,
    /// Whether a limit ends the search.
    stops_early: bool,
    /// Whether it only improves on a plainer candidate, which goes first.
    is_refinement: bool,
    /// The indexes of an earlier trial that it takes the place of.
    replaces: Vec<Index>,
}

impl Candidate {
    fn new(index: Index, transform: &'static str, reason: String) -> Self {
        let indexes = vec![Part { index, unordered: 0, rows: 1.0 }];
        let (share, fit, selectivity, probes) = (0.0, 1.0, 1.0, 1.0);
        Self {
            indexes,
            transform,
            reason,
            share,
            fit,
            selectivity,
            probes,
            stops_early: false,
            is_refinement: false,
            replaces: Vec::new(),
        }
    }

    fn worth(&self) -> f64 {
        self.share.min(1.0) * self.fit
    }

    /// Both candidates' indexes, without those that another of them makes needless.
    fn with(mut self, other: Self) -> Self {
        for part in other.indexes {
            if !self.indexes.iter().any(|held| part.is_covered_by(&held.index)) {
                self.indexes.retain(|held| !held.is_covered_by(&part.index));
                self.indexes.push(part);
            }
        }
        self.replaces.extend(other.replaces);
        if !self.reason.contains(&other.reason) {
            self.reason = format!("{}. {}", self.reason, other.reason);
        }
        (self.share, self.fit) = (self.share + other.share, self.fit.max(other.fit));
        self
    }
}

impl Part {
    fn is_covered_by(&self, other: &Index) -> bool {
        other.table == self.index.table && keys::covers(other, &self.index, self.unordered)
    }

    /// On a partitioned table, an index on every partition is as good as one on the whole. Heirs need their own.
    fn exists(&self, catalog: &Catalog, table: &afs_core::Table) -> bool {
        let mut partitions = catalog.partitions(&table.name).peekable();
        let covers = |existing: &&Index| keys::covers(existing, &self.index, self.unordered);
        let has_it = |heir: &&afs_core::Table| {
            heir.kind == TableKind::Foreign || heir.indexes.iter().any(|own| covers(&own))
        };
        table.indexes.iter().find(covers).is_some_and(|_| catalog.heirs(&table.name).iter().all(has_it))
            || partitions.peek().is_some() && partitions.all(|partition| self.exists(catalog, partition))
    }

    /// Whether its kind was asked for, and the server has what it needs.
    fn is_possible(&self, evidence: &Evidence) -> bool {
        let catalog = &evidence.catalog;
        let has_trigrams =
            catalog.extensions.contains_key("pg_trgm") || catalog.available_extensions.contains("pg_trgm");
        let kind = Change::Index(self.index.clone()).kind();
        let is_wanted = evidence.kinds.iter().any(|asked| *asked == Kind::Index || Some(*asked) == kind);
        is_wanted && (has_trigrams || !self.needs_trigrams())
    }

    fn needs_trigrams(&self) -> bool {
        self.index
            .keys
            .iter()
            .filter_map(|key| key.operator_class.as_ref())
            .any(|class| class.ends_with("trgm_ops"))
    }
}

/// Whether the catalog has an index that does all that this one would.
pub fn index_exists(index: &Index, catalog: &Catalog) -> bool {
    let part = Part { index: index.clone(), unordered: 0, rows: 1.0 };
    catalog.table(&index.table).is_some_and(|table| part.exists(catalog, table))
}

/// Proposes indexes of the three index kinds.
pub(crate) struct IndexProposer;

#[async_trait]
impl Proposer for IndexProposer {
    fn name(&self) -> &str {
        "indexes"
    }

    async fn propose(&self, evidence: &Evidence, trials: &[Trial]) -> Result<Vec<Draft>> {
        Ok(if evidence.engine == Engine::PostgreSql { drafts(evidence, trials) } else { Vec::new() })
    }
}

fn drafts(evidence: &Evidence, trials: &[Trial]) -> Vec<Draft> {
    let leader = rounds::leader(trials);
    if is_settled(evidence, leader) {
        return Vec::new();
    }
    let fresh = ranked(evidence, &evidence.plan, &[]);
    let alone = |candidate: &Candidate| draft(candidate, &evidence.catalog, None);
    if evidence.round == 0 {
        let best = fresh.first().map_or(0.0, Candidate::worth);
        let is_likely = |candidate: &&Candidate| candidate.worth() >= 0.85 * best;
        return fresh.iter().filter(is_likely).take(FIRST_ROUND).map(alone).collect();
    }
    let mut drafts = Vec::new();
    let mut build_on = |trial: &Trial, count: usize| {
        let next =
            trial.plan.iter().flat_map(|plan| ranked(evidence, plan, &trial.proposal.changes)).take(count);
        drafts.extend(next.map(|candidate| draft(&candidate, &evidence.catalog, Some(trial))));
    };
    leader.into_iter().for_each(|leader| build_on(leader, 2));
    // A rewrite may be slow, or even slower than the statement, until it has its index.
    let is_new_rewrite = |trial: &&Trial| {
        trial.round + 1 == evidence.round
            && trial.proposal.query.is_some()
            && !trial.proposal.kinds().iter().any(|kind| kind.is_index())
            && rounds::is_sound(trial)
            && trial.plan.as_ref().is_some_and(|plan| plan.shape() != evidence.plan.shape())
    };
    trials.iter().filter(is_new_rewrite).take(MAX_REWRITES).for_each(|rewrite| build_on(rewrite, 1));
    if evidence.round == 1 {
        let left = leader.and_then(|leader| leader.speedup).map_or(1.0, |speedup| 1.0 / speedup);
        let is_untried = |draft: &Draft| !rounds::was_tried(draft, evidence, trials);
        let led_by = leader.map_or(&[][..], |leader| &leader.proposal.changes);
        let could_lead = |candidate: &&Candidate| {
            let is_part_of_leader =
                candidate.indexes.iter().all(|part| built(led_by).any(|index| part.is_covered_by(index)));
            !is_part_of_leader && (left > 0.2 || !candidate.is_refinement && candidate.worth() > 0.5)
        };
        drafts.extend(fresh.iter().filter(could_lead).map(alone).filter(is_untried).take(SECOND_ROUND));
    }
    drafts
}

fn built(changes: &[Change]) -> impl Iterator<Item = &Index> {
    changes.iter().filter_map(|change| match change {
        Change::Index(index) => Some(index),
        _ => None,
    })
}

/// The catalog as it is with a trial's indexes in place.
fn with_indexes<'c>(catalog: &'c Catalog, changes: &[Change]) -> Cow<'c, Catalog> {
    let mut catalog = Cow::Borrowed(catalog);
    for index in built(changes) {
        let heirs = index.partitions.iter().flatten().filter(|_| index.spread.is_some());
        let has_it = |name: &afs_core::TableName| {
            *name == index.table || heirs.clone().any(|heir| heir.table == *name)
        };
        let tables = catalog.to_mut().tables.iter_mut().filter(|table| has_it(&table.name));
        tables.for_each(|table| table.indexes.push(index.clone()));
    }
    catalog
}

/// The candidates for a plan that has these changes in place, the likeliest first.
fn ranked(evidence: &Evidence, plan: &Plan, changes: &[Change]) -> Vec<Candidate> {
    let catalog = &*with_indexes(&evidence.catalog, changes);
    let reading = Reading::new(plan, catalog);
    let updated = afs_sql::updated_columns(&evidence.statement.sql);
    let mut groups = Vec::new();
    for access in &reading.accesses {
        let mut designs = for_access(evidence, &reading, access, &updated);
        // One scan reads one B-tree, so a better one for the table's only scan takes the old one's place.
        let table = &access.table.name;
        let is_only_scan = reading.accesses.iter().filter(|other| other.table.name == *table).count() == 1;
        let is_rival = |old: &&Index| {
            is_only_scan && old.table == *table && old.method == "btree" && old.is_used_by(plan)
        };
        let is_single_btree = |design: &&mut Candidate| {
            design.transform != "or_indexes" && design.indexes[0].index.method == "btree"
        };
        for design in designs.iter_mut().filter(is_single_btree) {
            design.replaces = built(changes).filter(is_rival).cloned().collect();
        }
        groups.push(designs);
    }
    groups
        .extend(references::candidates(plan, catalog, &updated).into_iter().map(|candidate| vec![candidate]));
    for (share, inner) in evidence.of_inner() {
        let (reading, updated) =
            (Reading::new(&inner.plan, catalog), afs_sql::updated_columns(&inner.statement.sql));
        for access in &reading.accesses {
            let mut designs = for_access(&inner, &reading, access, &updated);
            designs.iter_mut().for_each(|design| design.share *= share);
            groups.push(designs);
        }
    }
    // One group, so that these guesses are tried in turn and not all built together.
    groups.extend(evidence.inner.is_empty().then(|| references::behind_triggers(plan, catalog)));

    let is_new =
        |part: &Part| !catalog.table(&part.index.table).is_some_and(|table| part.exists(catalog, table));
    let by_worth = |a: &Candidate, b: &Candidate| b.worth().total_cmp(&a.worth());
    for group in &mut groups {
        group.iter_mut().for_each(|candidate| candidate.indexes.retain(is_new));
        group.retain(|c| !c.indexes.is_empty() && c.indexes.iter().all(|part| part.is_possible(evidence)));
        group.sort_by(by_worth);
    }
    // One that would refuse rows is offered alone, so that its refusal is reported and spoils no other.
    let is_safe = |candidate: &&Candidate| {
        let changes: Vec<_> =
            candidate.indexes.iter().map(|part| Change::Index(part.index.clone())).collect();
        afs_sql::index_limits::new_failure(&changes, catalog).is_none()
    };
    // Some indexes help only together, and the pipeline takes out those that add nothing.
    let best_of_each = groups.iter().filter_map(|group| group.iter().find(is_safe));
    let best_of_each = best_of_each.filter(|best| best.share >= MIN_SHARE);
    let mut best_of_each: Vec<_> = best_of_each.filter(|best| best.fit > 0.3).cloned().collect();
    best_of_each.sort_by(by_worth);
    let together = best_of_each.into_iter().take(MAX_TOGETHER).reduce(Candidate::with);

    let mut all: Vec<_> = together.into_iter().chain(groups.into_iter().flatten()).collect();
    all.retain(|candidate| candidate.share >= 2.0 * MIN_SHARE);
    all.sort_by(by_worth);
    let mut seen = Vec::new();
    all.retain(|candidate| {
        let indexes: Vec<_> = candidate.indexes.iter().map(|part| part.index.clone()).collect();
        let is_first = !seen.contains(&indexes);
        seen.push(indexes);
        is_first
    });
    all
}

fn for_access(evidence: &Evidence, reading: &Reading, access: &Access, updated: &[String]) -> Vec<Candidate> {
    const MIN_ROWS: f64 = 200.0;
    if access.table.kind == TableKind::Foreign || access.table_rows < MIN_ROWS {
        return Vec::new();
    }
    let nodes = || reading.steps.all().map(|at| reading.steps.node(at));
    let is_write = nodes().any(|node| {
        node.operator() == Operator::ModifyTable && node.table.as_ref() == Some(&access.table.name)
    });
    let design = |avoided| Designer { reading, access, avoided, evidence, is_write }.designs();
    let mut designs = design(if is_write { updated } else { &[] });
    // Indexing an updated column ends heap-only updates, so that is for when nothing else finds the rows.
    if is_write && !updated.is_empty() && !designs.iter().any(|design| design.selectivity < 0.02) {
        designs.extend(design(&[]));
    }
    if access.table.row_security {
        // Under a policy, only operators that cannot leak a row may use an index, and few others are such.
        let is_plain = |part: &Part| {
            part.index.method == "btree" && part.index.keys.iter().all(|key| key.column.is_some())
        };
        designs
            .iter_mut()
            .filter(|design| !design.indexes.iter().all(is_plain))
            .for_each(|design| design.fit *= 0.4);
    }
    designs
}

fn draft(candidate: &Candidate, catalog: &Catalog, base: Option<&Trial>) -> Draft {
    let is_replaced = |change: &Change| match change {
        Change::Index(old) => {
            let covers = |new: &Part| new.index.table == old.table && keys::covers(&new.index, old, 0);
            candidate.replaces.contains(old) || candidate.indexes.iter().any(covers)
        }
        _ => false,
    };
    let mut draft =
        base.map(|trial| rounds::extend(trial, |change| !is_replaced(change))).unwrap_or_default();
    let mut bytes = 0;
    for part in &candidate.indexes {
        let Part { index, rows, .. } = part;
        if part.needs_trigrams() {
            draft.setup.push("CREATE EXTENSION IF NOT EXISTS pg_trgm".to_owned());
        }
        draft.setup.push(afs_sql::unnamed_index(index));
        if index.keys.iter().any(|key| key.column.is_none()) {
            // The planner knows nothing of an expression's values until the table is sampled again.
            draft.setup.push(format!("ANALYZE {}", index.table));
            rounds::add_transform(&mut draft, "expression_index");
        }
        let table = catalog.table(&index.table);
        bytes +=
            table.map_or(0, |table| keys::estimated_bytes(index, table, table.rows.unwrap_or(0.0) * rows));
    }
    rounds::add_transform(&mut draft, candidate.transform);
    rounds::add_reason(&mut draft, &candidate.reason);
    let is_counted = |part: &Part| catalog.table(&part.index.table).is_some_and(|table| table.rows.is_some());
    let bytes_before =
        base.map_or(Some(0), |trial| trial.storage.map(|storage| storage.bytes.max(0).unsigned_abs()));
    draft.estimated_bytes =
        bytes_before.filter(|_| candidate.indexes.iter().all(is_counted)).map(|before| before + bytes);
    draft.promise = (0.2 + 0.7 * candidate.worth()).min(0.9);
    draft
}
