//! The pairs of statements under `tests/fixtures`, which each engine is judged on.

use std::fs;
use std::path::{Path, PathBuf};

use afs::Verdict;

/// An original and a rewrite, with the verdict that they should get.
pub struct Pair {
    pub name: String,
    pub expected: Verdict,
    pub texts: [String; 2],
}

impl Pair {
    pub fn texts(&self) -> [&str; 2] {
        self.texts.each_ref().map(String::as_str)
    }
}

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Each trap's setup script, and its pair.
pub fn traps() -> Vec<(String, Pair)> {
    let mut traps = Vec::new();
    for entry in fs::read_dir(path("traps")).unwrap() {
        let folder = entry.unwrap().path();
        let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
        let is_right = read("about.txt").starts_with("equivalent: yes");
        let expected = if is_right { Verdict::Tested } else { Verdict::Different };
        let texts = [read("original.sql"), read("rewrite.sql")];
        traps.push((read("setup.sql"), Pair { name: folder.display().to_string(), expected, texts }));
    }
    assert_eq!(traps.len(), 24);
    traps
}

/// A file's schema and rows, and the pair under each `-- VERDICT: name` that follows them.
pub fn pairs(name: &str) -> (String, Vec<Pair>) {
    let text = fs::read_to_string(path(name)).unwrap();
    let mut blocks = text.split("\n\n-- ");
    let (setup, mut pairs) = (blocks.next().unwrap().to_owned(), Vec::new());
    for block in blocks {
        let (title, body) = block.split_once('\n').unwrap();
        let expected = serde_json::from_value(title.split(':').next().into()).unwrap();
        let texts: [&str; 2] = afs_sql::split(body).unwrap().try_into().unwrap();
        pairs.push(Pair { name: title.to_owned(), expected, texts: texts.map(str::to_owned) });
    }
    assert!(!pairs.is_empty());
    (setup, pairs)
}
