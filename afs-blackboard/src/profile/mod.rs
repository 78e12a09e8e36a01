//! What an engine's entries say about it, across benchmarks.

mod attempt;
mod group;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use self::attempt::{Ending, Shared};
use self::group::{Group, Outcomes};
use crate::error::{At, Problem, Result};
use crate::lines::Revisit;
use crate::scan::Standing;
use crate::{Blackboard, FORMAT_VERSION, names, store};

/// Where an engine's optimiser falls short, and where it should be left alone. It depends on which entries are
/// current, not on their order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Strength {
    /// What the worst regression showed.
    pub what: Option<String>,
    /// What to do about it.
    pub field_note: Option<String>,
}

/// The figures behind a profile.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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

        let [mut gaps, mut strengths] = [(); 2].map(|()| BTreeMap::<&str, Group>::new());
        let mut transforms = BTreeMap::<&str, Outcomes>::new();
        for (file, lines) in scanned.iter().enumerate() {
            for line in lines {
                let labels = &*line.value.labels;
                for transform in &labels.transforms {
                    transforms.entry(transform).or_default().add(&line.value);
                }
                if let Some(gap) = labels.gap.as_ref().filter(|_| line.value.ending != Ending::FalseGain) {
                    gaps.entry(gap).or_default().add(file, line, line.value.speedup);
                }
                if let Some((strength, settings)) = &labels.strength {
                    let group = strengths.entry(strength).or_default();
                    group.add(file, line, line.value.speedup.recip());
                    group.settings.extend(settings);
                }
            }
        }
        profile.evidence.transforms =
            transforms.into_iter().map(|(name, outcomes)| (name.into(), outcomes.tally())).collect();
        for (id, group) in gaps {
            self.check_interrupt()?;
            profile.add_gap(id, group, &mut files)?;
        }
        for (id, group) in strengths {
            profile.add_strength(id, group, &mut files)?;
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
        store::replace_file(&path, true, |file| file.write_all(text.as_bytes()).at(&path))?;
        Ok(path)
    }
}

impl Profile {
    fn add_gap(&mut self, id: &str, group: Group, files: &mut [Revisit]) -> Result<()> {
        let best = group.exemplar(files)?.principle;
        let (wins, failures) = (group.gains.each_attempt(), group.regressions.each_attempt());
        self.gaps.insert(id.into(), Gap { what: best.what, why: best.why, wins, failures });
        self.evidence.gaps.insert(id.into(), group.outcomes.tally());
        Ok(())
    }

    fn add_strength(&mut self, id: &str, group: Group, files: &mut [Revisit]) -> Result<()> {
        let worst = group.exemplar(files)?;
        let finding = worst.scanner_finding.unwrap_or_default();
        let strength =
            Strength { what: worst.principle.what.or(finding.claim), field_note: finding.implication };
        self.strengths.insert(id.into(), strength);

        let tally = group.outcomes.tally();
        let evidence = StrengthEvidence {
            regressions: tally.regressions,
            worst_speedup: tally.worst_speedup,
            settings: group.settings.into_iter().cloned().collect(),
            queries: group.regressions.each_once(),
        };
        self.evidence.strengths.insert(id.into(), evidence);
        Ok(())
    }
}
