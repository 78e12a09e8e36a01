//! Compares a generated file with the one that is checked in, and tells what is new from what breaks a promise.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

/// `promises` takes a file's text apart. The error says what differs, and what to do about it.
pub fn compare(file: &Path, text: &str, promises: fn(&str) -> BTreeSet<String>) -> Result<(), String> {
    let kept = fs::read_to_string(file).unwrap_or_default();
    if kept == text {
        return Ok(());
    }
    let (before, now) = (promises(&kept), promises(text));
    let broken: String = before.difference(&now).flat_map(|line| ["- ", line.as_str(), "\n"]).collect();
    let added: String =
        now.difference(&before).take(40).flat_map(|line| ["+ ", line.as_str(), "\n"]).collect();
    let update = env::var("AFS_UPDATE").unwrap_or_default();
    if update == "force" || (update == "1" && broken.is_empty()) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
        return Ok(());
    }
    let advice = if broken.is_empty() {
        "nothing was removed or changed. Rewrite the file with AFS_UPDATE=1."
    } else {
        "each line with a minus was removed or changed, which BREAKS programs that rely on it. Bring it back. \
         Only if it was never released, or no program can tell, rewrite the file with AFS_UPDATE=force."
    };
    Err(format!("{} is out of date: {advice}\n{broken}{added}", file.display()))
}

/// Panics unless the file holds these lines, each of which is one promise.
pub fn assert_lines(file: &Path, lines: &BTreeSet<String>) {
    let text: String = lines.iter().flat_map(|line| [line.as_str(), "\n"]).collect();
    if let Err(difference) = compare(file, &text, |text| text.lines().map(str::to_owned).collect()) {
        panic!("{difference}");
    }
}
