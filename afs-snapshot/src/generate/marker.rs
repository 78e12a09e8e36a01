//! Changes to a stand-in that make a condition hold. They are proposed here, and judged by the server.

use afs_core::quote_element;
use afs_sql::patterns::{Regex, like_match};
use serde_json::{Value, json};

use super::writer::{SLACK, example};
use crate::Form;
use crate::literal::{elements, literals};

/// A condition's first literals are enough to tell what it looks for.
const MOST_LITERALS: usize = 6;

#[derive(Clone, Debug)]
pub(super) enum Marker {
    Whole(String),
    /// What goes before the value, and what goes after it.
    Around(String, String),
    /// A match, whose parts repeat up to this many times more than they have to.
    Matching(Regex, u32),
    /// Elements of an array, as they stand in its text.
    Elements(String),
    Merged(Value),
}

/// The words of a pattern or a text query.
pub(super) fn words(literal: &str) -> impl Iterator<Item = &str> {
    literal.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// What might make a condition hold for a column of this form. Those that keep values apart come first.
pub(super) fn candidates(condition: &str, form: &Form) -> Vec<Marker> {
    let found = Vec::from_iter(literals(condition).into_iter().take(MOST_LITERALS));
    let mut markers = Vec::new();
    for literal in found.iter().rev() {
        match form {
            Form::Text { .. } => {
                let (start, end) = literal.split_once('%').unwrap_or((literal, ""));
                let phrase = Vec::from_iter(words(literal)).join(" ");
                let around = [
                    (like_match(start, ""), like_match(end, " ")),
                    (String::new(), format!(" {phrase} ")),
                    (String::new(), literal.clone()),
                    (String::new(), format!("{literal}a")),
                ];
                markers.extend(around.map(|(before, after)| Marker::Around(before, after)));
                markers.extend(
                    words(literal).take(1).map(|word| Marker::Around(String::new(), format!(" {word} "))),
                );
                let regex = Regex::new(literal).filter(|_| literal.contains(['[', '\\', '^', '|', '(', '.']));
                markers.extend(
                    regex
                        .into_iter()
                        .flat_map(|it| [SLACK, 2].map(|slack| Marker::Matching(it.clone(), slack))),
                );
                markers.push(Marker::Whole(like_match(literal, "")));
            }
            Form::Array { .. } => {
                let all = Vec::from_iter(
                    elements(literal).unwrap_or(vec![literal.clone()]).iter().map(|it| quote_element(it)),
                );
                markers.extend(all.first().cloned().into_iter().chain([all.join(",")]).map(Marker::Elements));
            }
            Form::Json { .. } => {
                markers.extend(serde_json::from_str(literal).ok().map(Marker::Merged));
            }
            _ => {}
        }
    }
    if let Form::Json { .. } = form {
        markers.extend(documents(&found).into_iter().map(Marker::Merged));
    }
    markers.extend(found.into_iter().rev().map(Marker::Whole));
    markers
}

/// Documents in which the first literals are a path, and one of the last is what it leads to.
fn documents(literals: &[String]) -> Vec<Value> {
    let steps = |literal: &String| match literal.starts_with("$.") {
        true => words(literal).map(str::to_owned).collect(),
        false => elements(literal).filter(|_| !literal.contains(':')).unwrap_or(vec![literal.clone()]),
    };
    let steps = Vec::from_iter(literals.iter().flat_map(steps).take(MOST_LITERALS));
    let mut found = Vec::new();
    for depth in (1..=steps.len()).rev() {
        let mut leaves = match steps.get(depth) {
            Some(text) => {
                let read = serde_json::from_str::<Value>(text).ok();
                let near = read
                    .as_ref()
                    .and_then(Value::as_i64)
                    .into_iter()
                    .flat_map(|it| [1, -1].map(|step| json!(it.saturating_add(step))));
                read.iter()
                    .cloned()
                    .chain([json!(text), json!([text]), json!(like_match(text, "")), json!({ text: 1 })])
                    .chain(near)
                    .collect()
            }
            None => vec![json!("a"), json!(true), json!(1)],
        };
        for step in steps[..depth].iter().rev() {
            leaves = leaves
                .into_iter()
                .map(|leaf| if step == "0" { json!([leaf]) } else { json!({ step: leaf }) })
                .collect();
        }
        found.extend(leaves);
    }
    found.extend(steps.iter().map(|step| json!([step])));
    found
}

fn merge(document: &mut Value, part: &Value) {
    match (document, part) {
        (Value::Object(fields), Value::Object(more)) => {
            more.iter().for_each(|(key, value)| merge(fields.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(items), Value::Array(more)) => drop(items.splice(..0, more.iter().cloned())),
        (other, _) => *other = part.clone(),
    }
}

/// Changes the value that begins at `start`. Its first `room.0` bytes keep it apart from others, and it may have
/// `room.1` characters.
pub(super) fn mark<'m>(
    markers: impl Iterator<Item = &'m Marker> + Clone,
    text: &mut String,
    start: usize,
    room: (usize, usize),
    salt: u64,
) {
    if markers.clone().next().is_none() {
        return;
    }
    // Its length stays, and no marker takes another's place.
    let length = |marker: &Marker| {
        if let Marker::Around(before, after) = marker { before.len() + after.len() } else { 0 }
    };
    let added: usize = markers.clone().map(length).sum();
    if added > 0 {
        let kept = (text.len() - start).saturating_sub(added).max(room.0).min(room.1.saturating_sub(added));
        text.truncate(text.floor_char_boundary(start + kept));
    }
    // What has to stand at an end goes on last.
    let is_inner = |marker: &&Marker| !matches!(marker, Marker::Around(_, after) if !after.ends_with(' '));
    markers
        .clone()
        .filter(is_inner)
        .chain(markers.filter(|it| !is_inner(it)))
        .for_each(|marker| marker.apply(text, start, salt));
    if let Some((end, _)) = text[start..].char_indices().nth(room.1) {
        text.truncate(start + end);
    }
}

impl Marker {
    fn apply(&self, text: &mut String, start: usize, salt: u64) {
        let value = text.split_off(start);
        match self {
            Self::Whole(whole) => text.push_str(whole),
            Self::Matching(regex, slack) => text.push_str(&example(regex, *slack, salt)),
            Self::Around(before, after) => text.extend([before, &*value, after]),
            Self::Elements(more) => {
                let rest = value.strip_prefix('{').unwrap_or("}");
                text.extend(["{", more, if rest == "}" || more.is_empty() { "" } else { "," }, rest]);
            }
            Self::Merged(part) => {
                let mut document = serde_json::from_str(&value).unwrap_or(Value::Null);
                merge(&mut document, part);
                text.push_str(&document.to_string());
            }
        }
    }
}
