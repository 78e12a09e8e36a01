//! Seeded mutations of sound input, given to each reader that AFS has of its own. None may panic.
//!
//! `AFS_FUZZ_ROUNDS` is the number of rounds for a reader, and `AFS_FUZZ_SEED` the first round's number.

mod documents;
mod sql;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

/// What means something to one reader or another, parted by `|`.
const FRAGMENTS: &str = "'|\"|$$|$1|$0|(|)|[|]|{|}|;|,|.|:|::|=|-|--|/*|*/|\\|%|@|&|\n|\r|\t| |\0|é|İ|\u{a0}|\
    \u{feff}|😀|0|-1|1e999|99999999999999999999|NaN|null|E'|U&| as | select | set | in | values | into | with | on ";

struct Mutator(ChaCha8Rng);

impl Mutator {
    fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(..bound)
    }

    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }

    /// A few insertions, cuts and copies.
    fn text(&mut self, seed: &str) -> String {
        let fragments: Vec<&str> = FRAGMENTS.split('|').collect();
        let mut text = seed.to_owned();
        for _ in 0..=self.below(3) {
            let start = text.floor_char_boundary(self.below(text.len() + 1));
            let end = text.floor_char_boundary(start + self.below(17));
            let fragment: &str = fragments[self.below(fragments.len())];
            match self.below(16) {
                0..6 => text.insert_str(start, fragment),
                6..10 => text.replace_range(start..end, ""),
                10..12 => text.replace_range(start..end, fragment),
                12..15 => {
                    let copy = text[start..end].to_owned();
                    let at = text.floor_char_boundary(self.below(text.len() + 1));
                    text.insert_str(at, &copy);
                }
                _ => text.truncate(start),
            }
        }
        text
    }

    /// Mostly still JSON, on one line, so that what lies behind the JSON reader is reached.
    fn json(&mut self, seed: &str) -> String {
        let Ok(mut document) = serde_json::from_str::<Value>(seed) else { return self.text(seed) };
        if self.below(8) == 0 {
            return self.text(&document.to_string());
        }
        for _ in 0..=self.below(3) {
            let mut places = Vec::new();
            pointers(&document, String::new(), &mut places);
            let Some(value) = document.pointer_mut(self.pick(&places).as_str()) else { continue };
            let numbers = [json!(0), json!(-1), json!(u32::MAX), json!(1e-300), json!(1e18), json!(1e308)];
            let others = [json!(null), json!([]), json!({}), json!(""), json!(0), json!(true)];
            *value = match (&*value, self.below(5)) {
                (Value::String(text), 1..) => Value::String(self.text(text)),
                (Value::Number(_), 1..) => self.pick(&numbers).clone(),
                (Value::Array(items), 2..) => items.iter().chain(items).cloned().collect(),
                _ => self.pick(&others).clone(),
            };
        }
        document.to_string()
    }
}

fn pointers(value: &Value, here: String, found: &mut Vec<String>) {
    for (name, field) in value.as_object().into_iter().flatten() {
        pointers(field, format!("{here}/{name}"), found);
    }
    for (at, item) in value.as_array().into_iter().flatten().enumerate() {
        pointers(item, format!("{here}/{at}"), found);
    }
    found.push(here);
}

/// Gives `read` a mutation of one of the seeds in each round, and names the round and the input of a failure.
fn fuzz(seeds: &[impl AsRef<str>], mutate: fn(&mut Mutator, &str) -> String, read: impl Fn(&str)) {
    let number = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("AFS_FUZZ_SEED", 0);
    for round in first..first + number("AFS_FUZZ_ROUNDS", 300) {
        let mut mutator = Mutator(ChaCha8Rng::seed_from_u64(round));
        let seed: &str = mutator.pick(seeds).as_ref();
        let input = mutate(&mut mutator, seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| read(&input)));
        assert!(outcome.is_ok(), "AFS_FUZZ_SEED={round} fails, on {input:?}");
    }
}

/// The text of the repository's files below `folder` whose names end in `ending`.
fn samples(folder: &str, ending: &str) -> Vec<String> {
    fn below(path: PathBuf) -> Vec<PathBuf> {
        match path.read_dir() {
            Ok(entries) => entries.flat_map(|entry| below(entry.unwrap().path())).collect(),
            Err(_) => vec![path],
        }
    }
    let mut paths = below(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    paths.retain(|path| path.to_string_lossy().ends_with(ending));
    paths.sort();
    assert!(!paths.is_empty(), "{folder} holds no {ending}");
    paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect()
}
