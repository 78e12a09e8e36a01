//! Reading back a result whose plans nest deeper than the JSON reader goes.

use std::borrow::Cow;

/// Below the depth at which the JSON reader gives up.
const MAX_DEPTH: usize = 120;

/// The same JSON with its deepest lists emptied, so that a plan's lowest steps count as their parent's.
pub fn within_json_depth(json: &str) -> Cow<'_, str> {
    let (mut kept, mut copied) = (String::new(), 0);
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    // The depth of the list that is being passed over.
    let mut emptied = None;
    for (at, byte) in json.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'[' | b'{' => {
                if byte == b'[' && depth >= MAX_DEPTH && emptied.is_none() {
                    kept.push_str(&json[copied..=at]);
                    (emptied, copied) = (Some(depth), json.len());
                }
                depth += 1;
            }
            b']' | b'}' => {
                depth = depth.saturating_sub(1);
                if emptied == Some(depth) {
                    (emptied, copied) = (None, at);
                }
            }
            _ => {}
        }
    }
    if kept.is_empty() { Cow::Borrowed(json) } else { Cow::Owned(kept + &json[copied..]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_deepest_lists_are_emptied() {
        let nested = |depth: usize, core: &str| format!("{}{core}{}", "[".repeat(depth), "]".repeat(depth));
        let shallow = nested(MAX_DEPTH, r#""[[\"[\\", {"a": 1}"#);
        assert_eq!(within_json_depth(&shallow), shallow);
        let deep = nested(MAX_DEPTH, r#"[{"a": ["]"]}], 1, [2]"#);
        assert_eq!(within_json_depth(&deep), nested(MAX_DEPTH, "[], 1, []"));
        assert_eq!(within_json_depth(&"[".repeat(100_000)), "[".repeat(MAX_DEPTH + 1));
    }
}
