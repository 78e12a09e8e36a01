//! The generated schemas, against `schemas/`.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use serde_json::{Value, json};

/// What a schema says, one statement a line. Its prose, and the order of its lists, promise nothing.
fn promises(text: &str) -> BTreeSet<String> {
    fn collect(path: &str, schema: &Value, lines: &mut BTreeSet<String>) {
        match schema {
            Value::Object(keywords) => {
                lines.insert(path.to_owned());
                for (keyword, value) in keywords {
                    if !(value.is_string() && ["description", "title"].contains(&keyword.as_str())) {
                        collect(&format!("{path}/{keyword}"), value, lines);
                    }
                }
            }
            // A field that may now be null as well has changed.
            Value::Array(items) if !path.ends_with("/type") => {
                for item in items {
                    collect(path, item, lines);
                }
            }
            value => {
                lines.insert(format!("{path} = {value}"));
            }
        }
    }
    let mut lines = BTreeSet::new();
    if !text.is_empty() {
        collect("#", &serde_json::from_str::<Value>(text).unwrap(), &mut lines);
    }
    lines
}

/// The error says what differs from the file, and what to do about it.
fn compare(file: &Path, text: &str) -> Result<(), String> {
    let kept = fs::read_to_string(file).unwrap_or_default();
    if kept == text {
        return Ok(());
    }
    let broken: String =
        (&promises(&kept) - &promises(text)).iter().flat_map(|line| ["\n- ", line]).collect();
    match env::var("AFS_UPDATE").unwrap_or_default().as_str() {
        "force" => fs::write(file, text).map_err(|error| error.to_string()),
        "1" if broken.is_empty() => fs::write(file, text).map_err(|error| error.to_string()),
        _ if broken.is_empty() => Err(format!("{} is out of date: run `make formats`", file.display())),
        _ => Err(format!(
            "{} has lost these. If no stored file or documented field needs them, use AFS_UPDATE=force.{broken}",
            file.display()
        )),
    }
}

#[test]
fn each_schema_is_checked_in_and_none_is_gone() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("schemas");
    let differences = afs::schema::names().filter_map(|name| {
        let text = format!("{:#}\n", afs::schema::get(name).unwrap());
        compare(&folder.join(format!("{name}.json")), &text).err()
    });
    let differences = Vec::from_iter(differences).join("\n");
    assert!(differences.is_empty(), "{differences}");
    for file in folder.read_dir().unwrap().flatten() {
        afs::schema::get(&file.path().file_stem().unwrap().to_string_lossy()).unwrap();
    }
}

#[test]
fn a_field_may_be_added_or_described_anew_but_not_removed_or_made_nullable() {
    let of = |fields: Value| promises(&json!({ "properties": fields }).to_string());
    let released = of(json!({ "title": { "type": "string", "description": "Old." } }));
    assert!(
        released.is_subset(&of(json!({ "title": { "type": "string", "description": "New." }, "id": true })))
    );
    assert!(!released.is_subset(&of(json!({ "name": { "type": "string" } }))));
    assert!(!released.is_subset(&of(json!({ "title": { "type": ["string", "null"] } }))));
}
