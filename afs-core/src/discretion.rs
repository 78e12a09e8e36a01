//! Errors for a reader who must see no table's values, such as a language model.

use std::collections::BTreeSet;

/// What stands between two quoted names in a server's complaint.
const CONNECTIVES: &str = "of in for to relation table column type";

/// A server's message can quote a row's value. Only complaints about the SQL itself are passed on, and what they
/// quote only if every word of it is in `known`, the text that the reader has seen already.
pub fn without_values(message: &str, sqlstate: Option<&str>, known: &str) -> String {
    let is_about_sql = |code: &&str| (code.starts_with("42") || code.starts_with("0A")) && *code != "42501";
    if let Some(code) = sqlstate.filter(|code| !is_about_sql(code)) {
        return format!("{} (SQLSTATE {code})", condition(code));
    }
    let openings = [message.find('"'), message.find(" '").map(|space| space + 1)];
    let Some(first) = openings.into_iter().flatten().min() else { return message.to_owned() };
    // A value may hold quotes of its own, so everything up to the last one is in doubt.
    let end = message.rfind(['"', '\'']).filter(|last| *last > first).map_or(message.len(), |last| last + 1);
    if words(&message[first..end]).is_subset(&words(&format!("{known} {CONNECTIVES}"))) {
        message.to_owned()
    } else {
        format!("{}\"...\"{}", &message[..first], &message[end..])
    }
}

fn words(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

fn condition(sqlstate: &str) -> &'static str {
    match sqlstate {
        "21000" => "more than one row where one is allowed",
        "22003" => "a number is out of range",
        "22007" | "22008" => "an invalid date or time",
        "22012" => "division by zero",
        "22P02" => "a text does not fit its type",
        "42501" => "permission denied",
        "57014" => "it ran out of time",
        _ if sqlstate.starts_with("23") => "a constraint is broken",
        _ => "an error while running",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(message: &str, sqlstate: Option<&str>) -> String {
        without_values(message, sqlstate, "select r.metre from ride r")
    }

    #[test]
    fn a_complaint_about_the_sql_is_passed_on() {
        for message in [r#"column "r.metre" does not exist"#, r#"column "metre" of relation "ride" isn"#] {
            assert_eq!(told(message, Some("42703")), message);
        }
    }

    #[test]
    fn an_error_passes_on_no_value() {
        for (message, sqlstate) in [
            (r#"relation "ann@example.test" does not exist"#, Some("42P01")),
            (r#"type "r" ann "r" does not exist"#, Some("42704")),
            (r#"invalid input syntax for type integer: "ann""#, Some("22P02")),
            ("ann may not ride", Some("42501")),
            ("Could not convert string 'ann' to INT64", None),
            ("cut short at \"ann", None),
        ] {
            assert!(!told(message, sqlstate).contains("ann"), "{message}");
        }
        assert_eq!(told(r#"type "met" does not exist"#, Some("42704")), r#"type "..." does not exist"#);
    }
}
