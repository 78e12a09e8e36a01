//! JSON documents that have, nearly have, or lack what a condition looks for.

use serde_json::{Value, json};

use super::candidates::Candidates;
use super::clues::Clues;
use super::edges::SPELLED;

pub(super) fn add(candidates: &mut Candidates, clues: &Clues) {
    let mut documents = Vec::new();
    for constant in clues.constants.iter().filter(|constant| !clues.path.contains(constant)) {
        match serde_json::from_str(constant) {
            Ok(Value::Object(fields)) if clues.path.is_empty() => {
                for (key, leaf) in &fields {
                    let altered = lookalikes(leaf)
                        .into_iter()
                        .map(|other| merged(&json!(fields), &json!({ key: other })));
                    candidates.near.extend(altered.map(|document| document.to_string()));
                    candidates.far.push(json!({ key: leaf }).to_string());
                }
                documents.push(Value::Object(fields));
            }
            parsed => {
                let leaf = parsed.unwrap_or_else(|_| json!(constant.replace('%', "")));
                candidates.near.extend(
                    lookalikes(&leaf).into_iter().map(|other| nested(&clues.path, other).to_string()),
                );
                documents.push(nested(&clues.path, leaf));
            }
        }
    }
    if !clues.path.is_empty() {
        let leaves = [
            json!(1),
            json!(null),
            json!("a"),
            json!(2),
            json!("1"),
            json!(true),
            json!(false),
            json!([]),
            json!({}),
        ];
        let mut others = leaves.into_iter().map(|leaf| nested(&clues.path, leaf));
        documents.extend(others.next());
        candidates.near.extend(others.map(|document| document.to_string()));
        let numbers = SPELLED.iter().filter(|_| clues.reads_number).filter_map(|text| text.parse().ok());
        candidates.extremes.extend(numbers.map(|number| nested(&clues.path, number).to_string()));
        // The keys may also be siblings, or the elements of an array.
        candidates.far.extend(
            clues.path.iter().flat_map(|key| [json!({ key: 1 }), json!([key])]).map(|one| one.to_string()),
        );
    }

    for document in &documents {
        candidates.exact.push(document.to_string());
        candidates.near.push(merged(document, &json!({ "other": 1 })).to_string());
        candidates
            .near
            .extend(candidates.documents.iter().take(4).map(|earlier| merged(earlier, document).to_string()));
    }
    if let Some(first) = documents.first() {
        let all = candidates.documents.iter().fold(first.clone(), |all, earlier| merged(&all, earlier));
        candidates.exact.push(all.to_string());
        candidates.documents.push(first.clone());
    }
}

/// Values that one spelling of a condition takes for `leaf` and another does not.
fn lookalikes(leaf: &Value) -> Vec<Value> {
    let mut others = vec![json!([leaf])];
    match leaf {
        Value::String(text) => {
            others.extend([json!(text.to_uppercase()), json!(format!("{text}x"))]);
            others.extend(serde_json::from_str::<Value>(text));
        }
        Value::Number(number) => {
            others.push(json!(number.to_string()));
            others.extend(
                number
                    .as_i64()
                    .into_iter()
                    .flat_map(|n| [n.saturating_add(1), n.saturating_sub(1), n.saturating_mul(10)])
                    .map(|n| json!(n)),
            );
            others.extend(number.as_f64().into_iter().flat_map(|n| [json!(n), json!(n + 0.5)]));
        }
        Value::Bool(truth) => others.extend([json!(truth.to_string()), json!(!truth)]),
        Value::Array(items) => {
            others.extend(items.first().cloned());
            others.push([json!("other")].iter().chain(items).cloned().collect());
        }
        Value::Object(_) => others.push(merged(leaf, &json!({ "other": 1 }))),
        Value::Null => {}
    }
    others
}

fn nested(path: &[String], leaf: Value) -> Value {
    path.iter().rev().fold(leaf, |inner, key| match key.parse::<u8>() {
        Ok(position) => std::iter::repeat_n(inner, usize::from(position) + 1).collect(),
        Err(_) => json!({ key: inner }),
    })
}

/// Both documents' keys; the second wins where they clash.
fn merged(first: &Value, second: &Value) -> Value {
    let (Value::Object(ours), Value::Object(theirs)) = (first, second) else { return second.clone() };
    let mut all = ours.clone();
    for (key, value) in theirs {
        all.insert(key.clone(), ours.get(key).map_or_else(|| value.clone(), |own| merged(own, value)));
    }
    Value::Object(all)
}
