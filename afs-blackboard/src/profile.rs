//! What an engine's entries say about it, across benchmarks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{At, Problem, Result};
use crate::head::{Head, Identity};
use crate::lines::Revisit;
use crate::scan::{Line, Standing};
use crate::{Blackboard, FORMAT_VERSION, Status, names, store};

/// Where an engine's optimiser falls short, and where it should be left alone. It depends on which entries are
/// current, not on their order.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The version of this document's shape.
    pub format_version: u32,
    /// The engine.
    pub engine: String,
    /// A hash of the rest, so it changes exactly when the profile does.
    pub version: String,
    /// By the `gap_exploited` of the entries.
    pub gaps: BTreeMap<String, Gap>,
    /// By `STRENGTH_` and the category of the scanner findings.
    pub strengths: BTreeMap<String, Strength>,
    /// How many current entries there are.
    pub derived_from: usize,
    /// The figures behind it.
    pub evidence: Evidence,
    /// The lines that could not be read.
    #[serde(skip)]
    pub problems: Vec<Problem>,
}

/// Something that the engine does not do by itself.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Gap {
    /// The change made by the best attempt.
    pub what: Option<String>,
    /// Its reason.
    pub why: Option<String>,
    /// The query of each `WIN` or `IMPROVED` attempt, in order.
    pub wins: Vec<String>,
    /// The query of each `REGRESSION`, in order.
    pub failures: Vec<String>,
}

/// A planner feature without which queries got slower.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Strength {
    /// What the worst regression showed.
    pub what: Option<String>,
    /// What to do about it.
    pub field_note: Option<String>,
}

/// The figures behind a profile.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evidence {
    /// Current entries by benchmark.
    pub benchmarks: BTreeMap<String, usize>,
    /// Outcomes by gap.
    pub gaps: BTreeMap<String, Tally>,
    /// Regressions by strength.
    pub strengths: BTreeMap<String, StrengthEvidence>,
    /// Outcomes by transform. An attempt counts for each transform that it applied.
    pub transforms: BTreeMap<String, Tally>,
}

/// How a group of attempts ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// All of them.
    pub attempts: usize,
    /// `WIN` or `IMPROVED`.
    pub wins: usize,
    /// `REGRESSION`.
    pub regressions: usize,
    /// `ERROR`, or other rows than the original's.
    pub invalid: usize,
    /// Of the valid attempts with a known speedup.
    pub median_speedup: Option<f64>,
    /// Of the same.
    pub best_speedup: Option<f64>,
    /// Of the same.
    pub worst_speedup: Option<f64>,
}

/// The regressions behind a strength.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StrengthEvidence {
    /// How many.
    pub regressions: usize,
    /// The worst.
    pub worst_speedup: Option<f64>,
    /// The settings that turned the feature off.
    pub settings: BTreeSet<String>,
    /// The queries, each once.
    pub queries: BTreeSet<String>,
}

/// In rising order of how well the attempt speaks for its gap.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    /// Called a gain, though its rows did not match.
    FalseGain,
    Invalid,
    Regression,
    Neutral,
    Gain,
}

/// What a profile needs of one entry. Texts repeat, so they are shared.
struct Attempt {
    query: Arc<String>,
    labels: Arc<Labels>,
    ending: Ending,
    /// NaN when unknown, which halves the room that an `Option` would take.
    speedup: f64,
}

struct Labels {
    gap: Option<String>,
    transforms: Vec<String>,
    /// The strength that the attempt shows, and the settings that turned it off.
    strength: Option<(String, Vec<String>)>,
}

/// One thread's shared texts, by a hash of the JSON that they come from.
#[derive(Default)]
struct Shared {
    queries: HashMap<Identity, Arc<String>>,
    labels: HashMap<Identity, Arc<Labels>>,
}

impl Shared {
    fn attempt(&mut self, head: &Head) -> Attempt {
        let (ending, query) = (ending(head), head.query());
        let (trial, finding) = (&head.outcome.validation.trial, &head.scanner_finding);
        let blames_settings = ending == Ending::Regression && blames_settings(head);
        let about_settings = [finding.category, finding.setting_tested, head.config.settings];
        let principle = &head.principle;
        let key = [principle.gap_exploited, principle.transform_type, trial.status]
            .iter()
            .chain(&head.transform_lists())
            .chain(if blames_settings { about_settings.as_slice() } else { &[] })
            .fold(Identity::default(), |key, field| key.and(field.json()));
        let labels = self.labels.entry(key).or_insert_with(|| {
            Arc::new(Labels {
                gap: Some(principle.gap_exploited.text().into_owned()).filter(|gap| !gap.is_empty()),
                // A proposal that a run had no time for says nothing about its transforms.
                transforms: match &*trial.status.text() {
                    "untried" => Vec::new(),
                    _ => head.transforms().into_iter().map(Into::into).collect(),
                },
                strength: blames_settings.then(|| strength(head)).flatten(),
            })
        });
        let query =
            self.queries.entry(Identity::default().and(&query)).or_insert_with(|| Arc::new(query.into()));
        // Older tools write 0 for a speedup that they never measured.
        let speedup = head.outcome.speedup.number().filter(|&speedup| speedup > 0.0).unwrap_or(f64::NAN);
        Attempt { query: query.clone(), labels: labels.clone(), ending, speedup }
    }
}

fn ending(head: &Head) -> Ending {
    let validation = &head.outcome.validation;
    let wrong_rows = validation.rows_match.json() == "false" || validation.checksum_match.json() == "false";
    match Status::known(&head.outcome.status.text()) {
        Some(Status::Win | Status::Improved) if wrong_rows => Ending::FalseGain,
        Some(Status::Win | Status::Improved) => Ending::Gain,
        Some(Status::Regression) => Ending::Regression,
        Some(Status::Error | Status::Fail) => Ending::Invalid,
        _ if wrong_rows => Ending::Invalid,
        _ => Ending::Neutral,
    }
}

/// A regression that came with a rewrite is not the settings' doing, unless they lose by themselves too.
fn blames_settings(head: &Head) -> bool {
    let alone = head.config.impact_additive.number();
    !head.scanner_finding.category.json().is_empty()
        && (head.config.impact_combined.number().is_none() || Status::of_speedup(alone) == Status::Regression)
}

/// Only turning a feature off shows that the feature is good: more memory that slows a query shows nothing.
fn strength(head: &Head) -> Option<(String, Vec<String>)> {
    let tested = Some(head.scanner_finding.setting_tested.pairs()).filter(|tested| !tested.is_empty());
    let settings = tested.unwrap_or_else(|| head.config.settings.pairs());
    (!settings.is_empty() && settings.iter().all(|(name, value)| turns_feature_off(name, value))).then(|| {
        let id = format!("STRENGTH_{}", head.scanner_finding.category.text().to_uppercase());
        (id, settings.iter().map(|(name, value)| format!("{name}={value}")).collect())
    })
}

fn turns_feature_off(name: &str, value: &str) -> bool {
    let (name, value) = (name.to_lowercase(), value.trim().to_lowercase());
    let off = matches!(value.as_str(), "off" | "false" | "no" | "0");
    match name.as_str() {
        "jit" | "geqo" | "max_parallel_workers_per_gather" => off,
        "join_collapse_limit" | "from_collapse_limit" => value == "1",
        "disabled_optimizers" => !value.is_empty(),
        name => name.starts_with("enable_") && off,
    }
}

/// An attempt, and the index of its file.
type Placed<'a> = (usize, &'a Line<Attempt>);

/// The attempts of one gap, strength or transform.
#[derive(Default)]
struct Group<'a>(Vec<Placed<'a>>);

impl<'a> Group<'a> {
    fn attempts(&self) -> impl Iterator<Item = &'a Attempt> {
        self.0.iter().map(|(_, line)| &line.value)
    }

    fn ended(&self, ending: Ending) -> impl Iterator<Item = &'a Attempt> {
        self.attempts().filter(move |attempt| attempt.ending == ending)
    }

    fn queries(&self, ending: Ending) -> Vec<String> {
        let mut queries: Vec<_> = self.ended(ending).map(|attempt| attempt.query.as_str()).collect();
        queries.sort_unstable();
        queries.into_iter().map(String::from).collect()
    }

    fn tally(&self) -> Tally {
        let valid = self.attempts().filter(|attempt| attempt.ending > Ending::Invalid);
        let mut speedups: Vec<_> =
            valid.map(|attempt| attempt.speedup).filter(|value| !value.is_nan()).collect();
        speedups.sort_unstable_by(f64::total_cmp);
        let middle = |at: usize| speedups.get(at / 2);
        let middles = middle(speedups.len().saturating_sub(1)).zip(middle(speedups.len()));
        Tally {
            attempts: self.0.len(),
            wins: self.ended(Ending::Gain).count(),
            regressions: self.ended(Ending::Regression).count(),
            invalid: self.ended(Ending::Invalid).count() + self.ended(Ending::FalseGain).count(),
            median_speedup: middles.map(|(low, high)| low.midpoint(*high)),
            best_speedup: speedups.last().copied(),
            worst_speedup: speedups.first().copied(),
        }
    }

    /// Loads the entry that speaks for the group: the best by ending, then by `merit` of its speedup.
    fn exemplar(&self, files: &mut [Revisit], merit: fn(f64) -> f64) -> Result<crate::Entry> {
        // The bits of a positive float sort as it does, and `max` turns NaN into 0.
        let rank = |(file, line): &&Placed| {
            (line.value.ending, merit(line.value.speedup).max(0.0).to_bits(), line.identity, *file)
        };
        let best = self.0.iter().max_by_key(rank);
        best.map_or_else(|| Ok(Default::default()), |(file, line)| files[*file].entry(line.offset))
    }
}

impl Blackboard {
    /// Derives an engine's profile from all its benchmarks. Nothing is written: see [`Blackboard::save_profile`].
    pub fn profile(&self, engine: &str) -> Result<Profile> {
        let mut profile = Profile {
            format_version: FORMAT_VERSION,
            engine: names::checked_engine(engine)?,
            version: String::new(),
            gaps: BTreeMap::new(),
            strengths: BTreeMap::new(),
            derived_from: 0,
            evidence: Evidence::default(),
            problems: Vec::new(),
        };
        let (mut files, mut scanned) = (Vec::new(), Vec::new());
        for (shelf, path) in self.files(Some(engine), None)? {
            let mut scan = self.scan(&path, Shared::attempt)?.understood()?;
            scan.lines.retain(|line| line.standing == Standing::Current);
            profile.derived_from += scan.lines.len();
            *profile.evidence.benchmarks.entry(shelf.benchmark).or_default() += scan.lines.len();
            profile.problems.extend(scan.problems);
            scanned.push(scan.lines);
            files.push(Revisit::open(&path)?);
        }

        let [mut gaps, mut strengths, mut transforms] = [(); 3].map(|()| BTreeMap::<&str, Group>::new());
        for (file, lines) in scanned.iter().enumerate() {
            for line in lines {
                let labels = &*line.value.labels;
                for transform in &labels.transforms {
                    transforms.entry(transform).or_default().0.push((file, line));
                }
                if let Some(gap) = labels.gap.as_ref().filter(|_| line.value.ending != Ending::FalseGain) {
                    gaps.entry(gap).or_default().0.push((file, line));
                }
                if let Some((strength, _)) = &labels.strength {
                    strengths.entry(strength).or_default().0.push((file, line));
                }
            }
        }
        profile.evidence.transforms =
            transforms.iter().map(|(&name, group)| (name.into(), group.tally())).collect();
        for (id, group) in gaps {
            self.check_interrupt()?;
            profile.add_gap(id, &group, &mut files)?;
        }
        for (id, group) in strengths {
            profile.add_strength(id, &group, &mut files)?;
        }
        profile.version = format!("{:016x}", xxh3_64(&serde_json::to_vec(&profile).unwrap_or_default()));
        Ok(profile)
    }

    /// Writes `engine_profiles/ENGINE.json` and returns its path. That folder is beside a blackboard folder named
    /// `blackboard`. It is inside one of any other name, whose parent may be shared with other blackboards.
    pub fn save_profile(&self, profile: &Profile) -> Result<PathBuf> {
        let parent = self.folder().parent().filter(|_| self.folder().ends_with("blackboard"));
        let name = format!("{}.json", names::checked_engine(&profile.engine)?);
        let path = parent.unwrap_or(self.folder()).join("engine_profiles").join(name);
        let text = serde_json::to_string_pretty(profile).unwrap_or_default() + "\n";
        store::replace_file(&path, |file| file.write_all(text.as_bytes()).at(&path))?;
        Ok(path)
    }
}

impl Profile {
    fn add_gap(&mut self, id: &str, group: &Group, files: &mut [Revisit]) -> Result<()> {
        let best = group.exemplar(files, std::convert::identity)?.principle;
        let (wins, failures) = (group.queries(Ending::Gain), group.queries(Ending::Regression));
        self.gaps.insert(id.into(), Gap { what: best.what, why: best.why, wins, failures });
        self.evidence.gaps.insert(id.into(), group.tally());
        Ok(())
    }

    fn add_strength(&mut self, id: &str, group: &Group, files: &mut [Revisit]) -> Result<()> {
        let worst = group.exemplar(files, f64::recip)?;
        let finding = worst.scanner_finding.unwrap_or_default();
        let strength =
            Strength { what: worst.principle.what.or(finding.claim), field_note: finding.implication };
        self.strengths.insert(id.into(), strength);

        let shown = group.attempts().filter_map(|attempt| attempt.labels.strength.as_ref());
        let settings: BTreeSet<_> = shown.flat_map(|(_, settings)| settings).collect();
        let evidence = StrengthEvidence {
            regressions: group.0.len(),
            worst_speedup: group.tally().worst_speedup,
            settings: settings.into_iter().cloned().collect(),
            queries: group.queries(Ending::Regression).into_iter().collect(),
        };
        self.evidence.strengths.insert(id.into(), evidence);
        Ok(())
    }
}
