//! The statement in a plan that auto_explain logged.

use serde::Deserialize;

const PARAMETERS: &str = "\nQuery Parameters: ";

/// Its text and its list of parameters, from a plan as text, JSON or YAML.
pub(super) fn statement(plan: &str) -> Option<(String, String)> {
    let plan = plan.trim_start();
    if let Some(rest) = plan.strip_prefix("Query Text: ").filter(|rest| !rest.starts_with('"')) {
        // Nothing marks the text's end but the plan's first step.
        let text = &rest[..rest[..rest.find(" (cost=")?].rfind('\n')?];
        let (sql, values) = text.split_once(PARAMETERS).unwrap_or((text, ""));
        return Some((sql.to_owned(), values.to_owned()));
    }
    // YAML quotes its strings as JSON does.
    let string = |name: &str| {
        let value =
            plan.split_once(&format!("\"{name}\":")).or_else(|| plan.split_once(&format!("{name}: \"")))?;
        let start = plan.len() - value.1.len() - usize::from(!plan.starts_with('{'));
        String::deserialize(&mut serde_json::Deserializer::from_str(&plan[start..])).ok()
    };
    Some((string("Query Text")?, string("Query Parameters").unwrap_or_default()))
}

/// Whether a plan with this context ran inside a function or a trigger.
pub(super) fn is_nested(context: &str) -> bool {
    !context.is_empty() && !context.starts_with("unnamed portal") && !context.starts_with("portal ")
}
