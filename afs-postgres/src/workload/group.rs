//! Adding up like statements in bounded memory.

use std::collections::{BTreeSet, HashMap};

use afs_core::{Application, Footprint, Statement};

use super::{Capture, Entry};

const SAMPLES: usize = 3;
const BANDS: usize = 24;
/// Past this much text, the lighter half of the groups is let go.
const MAX_HELD_BYTES: usize = 24 << 20;
/// What a group takes besides its text.
const GROUP_BYTES: usize = 850;

pub(super) const UTILITY: &str = "a utility statement";
pub(super) const TRUNCATED: &str = "its text is cut short";
pub(super) const UNPARSABLE: &str = "it is not SQL";
pub(super) const HIDDEN: &str = "another role's text is hidden";
pub(super) const TEMPORARY: &str = "it uses a temporary table";
pub(super) const NO_QUERY: &str = "it runs a cursor or prepared statement whose text was not captured";
pub(super) const TOO_LONG: &str = "it is longer than 4 MB";
pub(super) const OVER_LIMIT: &str = "it is too long, or nests too deeply";
const CROWDED_OUT: &str = "it was among the lightest of too many different statements";
const ELSEWHERE: &str = "it ran in another database";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Key {
    /// The file whose statements these are, or nothing for captured ones.
    file: String,
    database: Option<String>,
    role: Option<String>,
    search_path: Option<String>,
    fingerprint: String,
}

/// One or more calls of a statement.
pub(super) struct Sighting<'a> {
    pub statement: Statement,
    pub application: &'a Application,
    pub database: Option<&'a str>,
    /// The file, and the name to give the statement if it is new there.
    pub file: Option<(&'a str, String)>,
    pub calls: f64,
    pub ms: Option<f64>,
    pub rows: Option<f64>,
}

struct Group {
    entry: Entry,
    order: usize,
    slowest_ms: f64,
    /// The band of each sample's time.
    sampled: [usize; SAMPLES],
    /// The calls in each band of time.
    calls: [f64; BANDS],
}

/// Each band is twice as slow as the one before, from a sixteenth of a millisecond.
fn band(ms: f64) -> usize {
    ((ms * 16.0).log2() as usize).min(BANDS - 1)
}

impl Group {
    fn bytes(&self) -> usize {
        let text =
            |s: &Statement| s.sql.len() + s.params.iter().flatten().map(|v| v.len() + 24).sum::<usize>();
        let constants: usize = self.entry.constants.iter().map(|text| text.len() + 32).sum();
        GROUP_BYTES + constants + self.entry.samples.iter().map(text).sum::<usize>()
    }

    fn weight(&self) -> (f64, f64) {
        (self.entry.total_ms.unwrap_or(0.0), self.entry.calls)
    }

    /// Keeps the first call, the slowest, and one from about the middle.
    fn sample(&mut self, statement: Statement, ms: f64, calls_before: f64) {
        let is_slowest = ms > self.slowest_ms;
        self.slowest_ms = self.slowest_ms.max(ms);
        let samples = &mut self.entry.samples;
        let at = match samples.len() {
            _ if samples.contains(&statement) => return,
            held if held < SAMPLES => held,
            _ if is_slowest => 1,
            _ if (calls_before as u64).is_power_of_two() => 2,
            _ => return,
        };
        self.sampled[at] = band(ms);
        match samples.get_mut(at) {
            Some(held) => *held = statement,
            None => samples.push(statement),
        }
    }

    /// Each sample stands for the calls whose times are nearest to its own, so the slowest may count for little.
    fn finish(mut self) -> Entry {
        let sampled = &self.sampled[..self.entry.samples.len()];
        let mut shares = vec![f64::EPSILON; sampled.len()];
        for (band, calls) in self.calls.iter().enumerate() {
            let least = sampled.iter().map(|own| own.abs_diff(band)).min();
            let nearest: Vec<_> =
                (0..sampled.len()).filter(|at| Some(sampled[*at].abs_diff(band)) == least).collect();
            for at in &nearest {
                shares[*at] += calls / nearest.len() as f64 / self.entry.calls.max(1.0);
            }
        }
        self.entry.shares = shares;
        self.entry.recorded.ms =
            self.entry.recorded.ms.or(self.entry.total_ms.map(|ms| ms / self.entry.calls.max(1.0)));
        self.entry
    }
}

/// Reads sources one after another, and groups their statements.
#[derive(Default)]
pub struct Collector {
    groups: HashMap<Key, Group>,
    held_bytes: usize,
    made: usize,
    pub(super) capture: Capture,
}

impl Collector {
    pub(super) fn add(&mut self, seen: Sighting) -> Key {
        let key = Key {
            file: seen.file.as_ref().map(|(file, _)| (*file).to_owned()).unwrap_or_default(),
            database: seen.database.map(str::to_owned),
            role: seen.application.role.clone(),
            search_path: seen.application.settings.get("search_path").cloned(),
            fingerprint: afs_sql::fingerprint(&seen.statement.sql),
        };
        let is_new = !self.groups.contains_key(&key);
        let group = self.groups.entry(key.clone()).or_insert_with(|| {
            let mut entry = Entry { application: seen.application.clone(), ..Entry::default() };
            entry.constants = afs_sql::parameters::literals(&seen.statement.sql);
            entry.counted = seen.file.is_none();
            entry.id = seen.file.map_or_else(|| captured_id(&key), |(_, id)| id);
            Group { entry, order: self.made, slowest_ms: 0.0, sampled: [0; SAMPLES], calls: [0.0; BANDS] }
        });
        self.made += usize::from(is_new);
        self.held_bytes -= if is_new { 0 } else { group.bytes() };
        let is_other_text = |first: &Statement| first.sql != seen.statement.sql;
        if !group.entry.constants.is_empty() && group.entry.samples.first().is_some_and(is_other_text) {
            let literals = afs_sql::parameters::literals(&seen.statement.sql);
            group.entry.constants.retain(|constant| literals.binary_search(constant).is_ok());
        }
        // Only the statistics count rows, and they hold each statement once.
        group.entry.has_twin |= seen.rows.is_some() && group.entry.samples.contains(&seen.statement);
        let ms = seen.ms.unwrap_or(0.0) / seen.calls.max(1.0);
        group.calls[band(ms)] += seen.calls;
        // A call's values mean nothing under another tenant's settings.
        if group.entry.application == *seen.application {
            group.sample(seen.statement, ms, group.entry.calls);
        }
        group.entry.calls += seen.calls;
        add_to(&mut group.entry.total_ms, seen.ms);
        add_to(&mut group.entry.rows, seen.rows);
        self.held_bytes += group.bytes();
        if self.held_bytes > MAX_HELD_BYTES {
            self.let_go();
        }
        key
    }

    /// Says what the mean call of a group's first text takes.
    pub(super) fn record(&mut self, key: &Key, footprint: Footprint) {
        if let Some(group) = self.groups.get_mut(key).filter(|it| it.entry.recorded == Footprint::default()) {
            group.entry.recorded = footprint;
        }
    }

    /// Adds texts that sessions were running, each to the statements that it is a call of.
    pub fn observe(&mut self, texts: impl IntoIterator<Item = String>) {
        let mut by_form: HashMap<_, Vec<_>> = HashMap::new();
        texts.into_iter().for_each(|sql| by_form.entry(afs_sql::fingerprint(&sql)).or_default().push(sql));
        for (key, group) in &mut self.groups {
            group
                .entry
                .observed
                .extend(by_form.get(&key.fingerprint).into_iter().flatten().take(SAMPLES).cloned());
        }
    }

    /// Adds time that is no call of its own, such as a fetch.
    pub(super) fn extend(&mut self, key: &Key, ms: Option<f64>, rows: Option<f64>) {
        if let Some(group) = self.groups.get_mut(key) {
            add_to(&mut group.entry.total_ms, ms);
            add_to(&mut group.entry.rows, rows);
        }
    }

    /// Lists a file's statement that cannot be tuned.
    pub(super) fn skip(&mut self, id: String, text: &str, reason: &str) {
        let mut sample = Statement::default();
        sample.sql = text.chars().take(200).collect();
        let skipped = Some(reason.to_owned());
        self.capture.entries.push(Entry {
            id,
            samples: vec![sample],
            calls: 1.0,
            skipped,
            ..Entry::default()
        });
    }

    pub(super) fn ignore(&mut self, reason: &str, ms: Option<f64>) {
        self.count(reason, 1);
        if reason != UTILITY {
            self.capture.ignored_ms += ms.unwrap_or(0.0);
        }
    }

    pub(super) fn count(&mut self, reason: &str, records: u64) {
        match self.capture.ignored.get_mut(reason) {
            Some(count) => *count += records,
            None => drop(self.capture.ignored.insert(reason.to_owned(), records)),
        }
    }

    fn let_go(&mut self) {
        let mut groups: Vec<_> = self.groups.drain().collect();
        groups.sort_by(heaviest_first);
        self.held_bytes = 0;
        for (key, group) in groups {
            if self.held_bytes + group.bytes() <= MAX_HELD_BYTES / 2 {
                self.held_bytes += group.bytes();
                self.groups.insert(key, group);
            } else {
                self.count(CROWDED_OUT, group.entry.calls as u64);
                self.capture.ignored_ms += group.entry.total_ms.unwrap_or(0.0);
            }
        }
    }

    /// The groups. A log covers a whole server, so where it names `database`, the others are left out.
    pub fn finish(mut self, database: &str) -> Capture {
        let mut groups: Vec<_> = self.groups.drain().collect();
        let names: BTreeSet<_> = groups.iter().filter_map(|(key, _)| key.database.clone()).collect();
        if names.len() > 1 && !names.contains(database) {
            let warning = format!("The log covers {} databases, and none is {database}.", names.len());
            self.capture.warnings.push(warning + " The statements of all were taken.");
        }
        groups.sort_by(heaviest_first);
        groups.sort_by_key(|(_, group)| if group.entry.counted { usize::MAX } else { group.order });
        let skipped = std::mem::take(&mut self.capture.entries);
        for (key, group) in groups {
            if names.contains(database) && key.database.is_some_and(|name| name != database) {
                self.count(ELSEWHERE, group.entry.calls as u64);
            } else {
                self.capture.entries.push(group.finish());
            }
        }
        self.capture.entries.extend(skipped);
        let mut uses = HashMap::new();
        for entry in &mut self.capture.entries {
            let count = uses.entry(entry.id.clone()).and_modify(|count| *count += 1).or_insert(1);
            if *count > 1 {
                entry.id = format!("{}~{count}", entry.id);
            }
        }
        if self.capture.ignored.contains_key(CROWDED_OUT) {
            let warning = "There were too many different statements to hold, so the lightest were let go.";
            self.capture.warnings.push(warning.to_owned());
        }
        self.capture
    }
}

fn heaviest_first(a: &(Key, Group), b: &(Key, Group)) -> std::cmp::Ordering {
    let (one, other) = (a.1.weight(), b.1.weight());
    other.0.total_cmp(&one.0).then(other.1.total_cmp(&one.1)).then(a.0.cmp(&b.0))
}

fn captured_id(key: &Key) -> String {
    let parts = std::iter::once(&key.fingerprint[..8]).chain(key.role.as_deref());
    let schema = key.search_path.as_deref().and_then(|path| path.split(',').next());
    parts.chain(schema).collect::<Vec<_>>().join("/")
}

fn add_to(total: &mut Option<f64>, more: Option<f64>) {
    if let Some(more) = more {
        *total = Some(total.unwrap_or(0.0) + more);
    }
}
