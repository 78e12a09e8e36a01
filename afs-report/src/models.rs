//! What language models were sent, and what they used.

use afs_core::{ModelUse, Prompt};

/// Prompts in full. A question that is the same as the one before is not printed again.
pub fn prompts(prompts: &[Prompt]) -> String {
    let mut sections = Vec::new();
    let mut previous = None;
    for prompt in prompts {
        let question = if previous == Some(&prompt.user) { "(the same as above)" } else { &prompt.user };
        sections
            .push(format!("=== {0}: system\n{1}\n\n=== {0}: user\n{question}", prompt.asker, prompt.system));
        previous = Some(&prompt.user);
    }
    sections.push("Nothing was sent.".to_owned());
    sections.join("\n\n")
}

pub(crate) fn usage(used: &ModelUse) -> String {
    format!(
        "{} ({}): {} requests, {} tokens in and {} out{}.",
        used.model,
        used.provider,
        used.requests,
        used.input_tokens,
        used.output_tokens,
        if used.estimated { " (estimated)" } else { "" },
    )
}
