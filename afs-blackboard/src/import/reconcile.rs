//! Counting an attempt once, however many files tell of it.
//!
//! The older shapes know an attempt in more or less detail, so their identities differ and they are matched by query,
//! run and worker. The richer record takes over what only the poorer knows, and the poorer is retired but kept.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Map, Value};

use super::ImportReport;
use crate::error::Result;
use crate::head::{self, Head, Identity};
use crate::lines::Revisit;
use crate::names::Shelf;
use crate::scan::Standing;
use crate::{Blackboard, Entry, json, store, tags_for};

pub(super) fn reconcile(
    board: &Blackboard,
    shelf: &Shelf,
    incoming: Vec<String>,
    report: &mut ImportReport,
) -> Result<()> {
    let path = board.path(shelf);
    let scan = board.scan(&path, |(), head| (head.worker_identity(), digests(head)))?.understood()?;
    let mut seen: HashSet<String> = scan.lines.iter().flat_map(|line| line.value.1.iter().cloned()).collect();

    // Groups that hold no converted record need nothing.
    let mut groups = Groups::default();
    for line in incoming {
        let (worker, digests) = head::read(&line, |head| (head.worker_identity(), digests(head)))?;
        if digests.into_iter().all(|digest| seen.insert(digest)) {
            groups.of(worker).incoming.push(line);
        } else {
            report.skipped += 1;
        }
    }
    let current = || scan.lines.iter().filter(|line| line.standing == Standing::Current);
    let unconverted: HashSet<_> =
        current().filter(|line| line.value.1.is_empty()).map(|line| line.value.0).collect();
    for line in current().filter(|line| !line.value.1.is_empty() && unconverted.contains(&line.value.0)) {
        groups.of(line.value.0);
    }
    let mut writer = Writer::default();
    for line in &scan.lines {
        if let Some(&at) = groups.index.get(&line.value.0) {
            groups.list[at].held.extend((line.standing == Standing::Current).then_some(line.offset));
            let version = writer.versions.entry(line.identity).or_default();
            *version = line.version.max(*version);
        }
    }

    let mut file = (!scan.lines.is_empty()).then(|| Revisit::open(&path)).transpose()?;
    for group in groups.list {
        board.check_interrupt()?;
        let mut attempts = Vec::new();
        if let Some(file) = &mut file {
            for offset in group.held {
                attempts.push(Attempt::new(file.entry(offset)?, true)?);
            }
        }
        for line in group.incoming {
            add(&mut attempts, Attempt::new(line.parse()?, false)?, &mut writer, report)?;
        }
        yield_to_full_entries(&mut attempts, &mut writer)?;
        attempts
            .into_iter()
            .filter(|attempt| !attempt.written)
            .try_for_each(|attempt| writer.write(attempt.entry))?;
    }
    board.append_lines(shelf, &writer.lines)
}

fn digests(head: &Head) -> Box<[String]> {
    head.outcome
        .validation
        .source
        .imported_records
        .pairs()
        .into_iter()
        .map(|(digest, _)| digest.into())
        .collect()
}

/// Records by query, run and worker, in the order that they came.
#[derive(Default)]
struct Groups {
    list: Vec<Group>,
    index: HashMap<Identity, usize>,
}

#[derive(Default)]
struct Group {
    held: Vec<u64>,
    incoming: Vec<String>,
}

impl Groups {
    fn of(&mut self, worker: Identity) -> &mut Group {
        let at = *self.index.entry(worker).or_insert(self.list.len());
        if at == self.list.len() {
            self.list.push(Group::default());
        }
        &mut self.list[at]
    }
}

struct Attempt {
    entry: Entry,
    identity: Identity,
    /// The older shapes that it was made from. An entry that came in schema 2.0 has none.
    shapes: BTreeSet<String>,
    written: bool,
}

impl Attempt {
    fn new(entry: Entry, written: bool) -> Result<Self> {
        let (identity, shapes) = head::read(&entry.to_json(), |head| {
            let records = head.outcome.validation.source.imported_records.pairs();
            (head.identity(), records.into_iter().map(|(_, shape)| shape.into_owned()).collect())
        })?;
        Ok(Self { entry, identity, shapes, written })
    }

    /// Whether two records of one query, run and worker can be of the same attempt.
    fn may_be(&self, other: &Self) -> bool {
        fn agree<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
            one.is_none() || other.is_none() || one == other
        }
        let (one, two) = (&self.entry, &other.entry);
        self.identity == other.identity
            || (one.provenance.run_id.is_some()
                && one.config.settings == two.config.settings
                && agree(&one.opt.iteration, &two.opt.iteration)
                && agree(&one.opt.optimized_sql, &two.opt.optimized_sql))
    }

    /// Files round their figures differently.
    fn measured_as(&self, other: &Self) -> bool {
        match (self.entry.outcome.speedup, other.entry.outcome.speedup) {
            (Some(one), Some(two)) => (one - two).abs() <= 0.005 + 0.005 * one.max(two),
            _ => self.entry.outcome.status == other.entry.outcome.status,
        }
    }
}

fn add(
    attempts: &mut Vec<Attempt>,
    new: Attempt,
    writer: &mut Writer,
    report: &mut ImportReport,
) -> Result<()> {
    // A record of one shape never merges with another of that shape: it is a later round, or a correction.
    let is_match = |held: &Attempt| {
        held.identity == new.identity
            || (!held.shapes.is_empty()
                && held.may_be(&new)
                && (held.shapes.is_disjoint(&new.shapes) || held.shapes.len() > 1))
    };
    let matches = attempts.iter().enumerate().filter(|(_, held)| is_match(held));
    let closest = matches.min_by_key(|(_, held)| (held.identity != new.identity, !held.measured_as(&new)));
    let Some(held) = closest.map(|(at, _)| at).map(|at| attempts.remove(at)) else {
        let known =
            attempts.iter().any(|held| held.shapes.is_empty() && held.may_be(&new) && held.measured_as(&new));
        *(if known { &mut report.skipped } else { &mut report.imported }) += 1;
        attempts.push(new);
        return Ok(());
    };
    let is_correction = !held.shapes.is_disjoint(&new.shapes);
    if is_correction {
        report.imported += 1;
    } else {
        report.skipped += 1;
        report.merged += 1;
    }
    let new_leads =
        is_correction || (!held.shapes.is_empty() && richness(&new.entry) > richness(&held.entry));
    let (leader, other) = if new_leads { (new, held) } else { (held, new) };
    let merged = if leader.shapes.len() == 1 && leader.shapes == other.shapes {
        leader.entry.clone()
    } else {
        merge(&leader.entry, &other.entry)?
    };
    let merged = Attempt::new(merged, false)?;

    // The merged entry holds all of the leader, but the other may have said some things differently.
    if other.identity != merged.identity {
        writer.write(other.entry.superseded_by(&merged.entry))?;
    } else if !other.written {
        writer.write(other.entry)?;
    }
    if leader.written && leader.identity != merged.identity {
        writer.write(leader.entry.superseded_by(&merged.entry))?;
    }
    attempts.push(merged);
    Ok(())
}

/// An entry that came in schema 2.0 stays as it is, and retires a converted record of the same measurement.
fn yield_to_full_entries(attempts: &mut Vec<Attempt>, writer: &mut Writer) -> Result<()> {
    let (full, converted): (Vec<_>, Vec<_>) =
        attempts.drain(..).partition(|attempt| attempt.shapes.is_empty());
    for attempt in converted {
        match full.iter().find(|entry| entry.may_be(&attempt) && entry.measured_as(&attempt)) {
            Some(successor) => writer.write(attempt.entry.superseded_by(&successor.entry))?,
            None => attempts.push(attempt),
        }
    }
    Ok(())
}

/// The SQL counts for most, then the timings. The text settles a tie, so the order of import does not.
fn richness(entry: &Entry) -> impl Ord + use<> {
    let timed = entry.outcome.timing.values().filter(|time| !time.is_null()).count();
    let text = entry.to_json();
    (entry.opt.optimized_sql.is_some(), entry.base.original_sql.is_some(), timed, text.len(), text)
}

fn merge(leader: &Entry, other: &Entry) -> Result<Entry> {
    let fields = |entry: &Entry| match serde_json::to_value(entry) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    };
    let mut merged = fields(leader);
    fill(&mut merged, fields(other));
    let mut merged = Entry::from_json(merged.into())?;
    merged.tags = tags_for(&merged);
    Ok(merged)
}

/// Gives each blank field the value that `from` has for it.
fn fill(into: &mut Map<String, Value>, from: Map<String, Value>) {
    for (name, value) in from {
        match (into.entry(name).or_insert(Value::Null), value) {
            (Value::Object(into), Value::Object(from)) => fill(into, from),
            (slot, value) if slot.is_null() || (json::is_blank(slot) && !json::is_blank(&value)) => {
                *slot = value
            }
            _ => {}
        }
    }
}

/// Gathers lines, each as the next version of its attempt.
#[derive(Default)]
struct Writer {
    versions: HashMap<Identity, u32>,
    lines: String,
}

impl Writer {
    fn write(&mut self, mut entry: Entry) -> Result<()> {
        let version = self.versions.entry(head::read(&entry.to_json(), |head| head.identity())?).or_default();
        *version = version.saturating_add(1);
        entry.version.entry_version = Some(i64::from(*version));
        self.lines.extend([&store::line_of(&entry)?, "\n"]);
        Ok(())
    }
}
