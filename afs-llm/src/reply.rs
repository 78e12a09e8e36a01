//! Finding proposals in what a model said.

use afs_core::{Draft, Error, ErrorKind, Reply, Result};
use serde_json::Value;

pub(crate) const MOST_PROPOSALS: usize = 2;
/// Far more than any model writes in one reply.
const MOST_BYTES: usize = 1 << 20;
/// Each false start can read to the end of the text.
const MOST_FALSE_STARTS: usize = 200;

pub(crate) fn unusable(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Extension, why)
}

/// A reply's text, or why it has none.
pub(crate) fn written(reply: &Reply) -> Result<&str> {
    match (reply.text.trim(), reply.cut_off) {
        ("", true) => {
            let used =
                reply.output_tokens.map(|tokens| format!(" after {tokens} tokens")).unwrap_or_default();
            Err(unusable(format!(
                "its reply is empty: it was cut off at the limit on tokens{used}, while it was still reasoning; \
                 raise --max-tokens"
            )))
        }
        ("", false) => Err(unusable("its reply is empty")),
        _ => Ok(&reply.text),
    }
}

/// The JSON objects in a text, whatever prose or fences stand around them.
pub(crate) fn objects(text: &str) -> Result<Vec<Value>> {
    if text.len() > MOST_BYTES {
        return Err(unusable("its reply is over 1 MB"));
    }
    let (mut found, mut rest, mut false_starts) = (Vec::new(), text, 0);
    while let Some(start) = rest.find('{').filter(|_| false_starts < MOST_FALSE_STARTS) {
        let mut values = serde_json::Deserializer::from_str(&rest[start..]).into_iter();
        if let Some(Ok(value)) = values.next() {
            found.push(value);
            rest = &rest[start + values.byte_offset()..];
        } else {
            false_starts += 1;
            rest = &rest[start + 1..];
        }
    }
    Ok(found)
}

/// The last list of proposals counts, since a model may think aloud first. Failing that, any proposal that
/// is whole does, such as those before a cut.
pub(crate) fn drafts(reply: &Reply) -> Result<Vec<Draft>> {
    let objects = objects(written(reply)?)?;
    let listed = objects.iter().rev().find_map(|object| object.get("proposals")?.as_array());
    if listed.is_some_and(Vec::is_empty) {
        return Ok(Vec::new());
    }
    let read: Vec<_> =
        listed.unwrap_or(&objects).iter().map(|idea| Draft::from_json(&idea.to_string())).collect();
    let drafts: Vec<_> = read.iter().flatten().take(MOST_PROPOSALS).cloned().collect();
    if !drafts.is_empty() {
        return Ok(drafts);
    }
    Err(unusable(match read.first() {
        _ if reply.cut_off => "its reply was cut off before a proposal was whole".to_owned(),
        Some(Err(error)) => format!("its proposal cannot be read: {}", error.message()),
        _ => format!(
            "its reply holds no valid JSON: {:?}",
            reply.text.trim().chars().take(80).collect::<String>()
        ),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queries(text: &str) -> Vec<String> {
        drafts(&Reply::new(text)).unwrap().into_iter().filter_map(|draft| draft.query).collect()
    }

    #[test]
    fn proposals_are_found_among_prose_and_before_a_cut() {
        let prose = "First {this}, say {\"query\": \"no\"}.\n```json\n{\"proposals\": [{\"query\": \"a '}'\"}]}\n``` Done!";
        assert_eq!(queries(prose), ["a '}'"]);
        assert_eq!(queries(r#"[{"query": "a"}, {"query": "b"}, {"query": "c"}]"#), ["a", "b"]);
        assert_eq!(queries(r#"{"proposals": [{"query": "a"}, {"query": "SELECT"#), ["a"]);
        assert!(queries(r#"{"proposals": []}"#).is_empty());
    }

    #[test]
    fn an_unusable_reply_says_why() {
        let why = |text: &str, cut_off| {
            let mut reply = Reply::new(text);
            reply.cut_off = cut_off;
            drafts(&reply).unwrap_err().message().to_owned()
        };
        assert!(why("I cannot help with that.", false).contains("no valid JSON: \"I cannot help"));
        assert!(why(r#"{"proposals": [{"query": "SEL"#, true).contains("cut off"));
        assert!(why(r#"{"proposals": [{"setup": 3}]}"#, false).contains("cannot be read"));
        assert!(why(&"{\"a\":".repeat(100_000), false).contains("no valid JSON"));
        assert!(why(" ", true).ends_with("raise --max-tokens"));
        assert_eq!(why("", false), "its reply is empty");
        assert!(why(&"a".repeat(2 << 20), false).contains("over 1 MB"));
    }
}
