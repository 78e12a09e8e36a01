//! JSON as Python writes it.

use std::borrow::Cow;

use serde_json::Value;

use crate::error::Flaw;

/// Parses one value, reading what only Python accepts as unknown.
pub(crate) fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&standardize(text)))
}

pub(crate) fn broken(error: &serde_json::Error) -> Flaw {
    if error.is_eof() {
        return Flaw::Broken("the JSON is cut short, as by an interrupted write".into());
    }
    let described = error.to_string();
    let cause = described.split(" at line ").next().unwrap_or_default();
    Flaw::Broken(format!("not valid JSON: {cause} at column {}", error.column()))
}

/// Turns `NaN`, `Infinity` and numbers too large for a float into `null`, and half a surrogate pair into the
/// replacement character. Text inside strings is otherwise left alone.
pub(crate) fn standardize(text: &str) -> Cow<'_, str> {
    let bytes = text.as_bytes();
    let (mut mended, mut copied) = (String::new(), 0);
    let (mut at, mut in_string) = (0, false);
    while let Some(&byte) = bytes.get(at) {
        let (length, replacement) = match byte {
            b'"' => {
                in_string = !in_string;
                (1, None)
            }
            b'\\' if in_string => match (code_unit(text, at), code_unit(text, at + 6)) {
                (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (12, None),
                (Some(0xD800..=0xDFFF), _) => (6, Some("\\ufffd")),
                _ => (2, None),
            },
            b'-' | b'0'..=b'9' | b'N' | b'I' if !in_string => {
                let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let length = bytes[at..].iter().take_while(in_word).count();
                let unknown = text[at..at + length].parse::<f64>().is_ok_and(|number| !number.is_finite());
                (length, unknown.then_some("null"))
            }
            _ => (1, None),
        };
        if let Some(replacement) = replacement {
            mended.push_str(&text[copied..at]);
            mended.push_str(replacement);
            copied = at + length;
        }
        at += length;
    }
    if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(mended + &text[copied..]) }
}

fn code_unit(text: &str, at: usize) -> Option<u16> {
    u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok()
}

/// A string's content, or any other value's JSON.
pub(crate) fn plain(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

/// Whether a value says nothing: null, or an empty string, list or object.
pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// A hash that ignores spacing and the order of keys.
pub(crate) fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(value.to_string().as_bytes()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_only_python_accepts_reads_as_unknown() {
        let parsed = parse(r#"[NaN, Infinity,-Infinity, 1e999, -1.5e3, "NaN \" Infinity\\", NaN]"#).unwrap();
        assert_eq!(parsed, json!([null, null, null, null, -1500.0, "NaN \" Infinity\\", null]));
    }

    #[test]
    fn only_half_a_surrogate_pair_is_replaced() {
        assert_eq!(parse(r#""\ud83d\ude00 \ud83d \\ud83d""#).unwrap(), json!("😀 \u{fffd} \\ud83d"));
    }

    proptest::proptest! {
        #[test]
        fn any_text_is_survived(text in r#"(\\|"|u|d8|3d|NaN|é|-|1|\[|,){0,20}"#) {
            let once = standardize(&text).into_owned();
            proptest::prop_assert_eq!(standardize(&once), once.as_str());
        }
    }
}
