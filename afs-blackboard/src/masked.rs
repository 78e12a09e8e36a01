//! Entries on their way out, to an export, a language model or another agent.
//!
//! AFS masks a trial before it records it, and says so in the record. A record that does not say so may quote a
//! row. Lines are never changed, so such a record is masked as it leaves.

use std::borrow::Cow;

use afs_core::Discretion;
use serde_json::Value;

use crate::{Entry, Result};

impl Entry {
    /// The entry without the rows' values that AFS 0.1.0 could record: in a server's message, or in a partial
    /// index. Other tools' entries stay as they are.
    #[must_use]
    pub fn masked(mut self) -> Self {
        let validation = &mut self.outcome.validation;
        let Some(Value::Object(trial)) = validation.get_mut("trial").filter(|it| it["masked"] != true) else {
            return self;
        };
        let known =
            [&self.base.original_sql, &self.opt.optimized_sql].map(|sql| sql.as_deref().unwrap_or(""));
        let reader = Discretion::new(&known.join(" "));
        edit(trial.get_mut("verdict_reason"), |reason| reader.sentence(reason));
        let mut setup = trial.get_mut("setup").and_then(Value::as_array_mut);
        let mut hid_constants = false;
        for sql in setup.iter_mut().flat_map(|setup| setup.iter_mut()) {
            let is_index = sql.as_str().is_some_and(|sql| sql.starts_with("CREATE INDEX"));
            hid_constants |= is_index && edit(Some(sql), |sql| reader.index(sql));
        }
        if hid_constants {
            self.principle.what = self.principle.what.map(|what| reader.index(&what));
            self.principle.why = None;
            self.config.reasoning.clear();
        }
        let has_failed = self.outcome.error["category"] == "failed";
        let replayed = validation.get_mut("replay").and_then(|note| note.pointer_mut("/found/reason"));
        if has_failed {
            for message in [self.outcome.error.get_mut("message"), replayed] {
                edit(message, |message| reader.server_message(message, None));
            }
        } else {
            edit(replayed, |reason| reader.sentence(reason));
        }
        self
    }
}

/// Returns whether the text changed.
fn edit(value: Option<&mut Value>, masked: impl Fn(&str) -> String) -> bool {
    let Some(Value::String(text)) = value else { return false };
    std::mem::replace(text, masked(text)) != *text
}

/// A line as it is, unless its entry has something to hide.
pub(crate) fn line(line: &str) -> Result<Cow<'_, str>> {
    // Parsing takes longer than all else in an export.
    if line.contains("\"trial\"") && !line.contains("\"masked\":true") {
        let entry: Entry = line.parse()?;
        let masked = entry.clone().masked();
        if masked != entry {
            return Ok(masked.to_json().into());
        }
    }
    Ok(crate::json::standardize(line))
}
