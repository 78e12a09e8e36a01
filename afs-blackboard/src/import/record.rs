//! A record of an older shape, on its way to becoming an entry.

use serde_json::{Map, Value, json};

use super::{ImportOptions, Refusal};
use crate::error::{Error, Flaw};
use crate::field::Field;
use crate::{Entry, Status, json, names, tags_for};

/// A field leaves the record only when the entry takes it over unchanged. What remains is kept under
/// `outcome.validation.source`, so nothing is dropped.
pub(super) struct Record {
    fields: Map<String, Value>,
    /// Tells a record that was imported before.
    digest: String,
}

impl Record {
    pub(super) fn new(fields: Map<String, Value>) -> Self {
        Self { digest: json::digest(fields.clone().into()), fields }
    }

    pub(super) fn from_value(value: Value, what: &str) -> Result<Self, Flaw> {
        match value {
            Value::Object(fields) => Ok(Self::new(fields)),
            _ => Err(Flaw::Broken(format!("{what} is not a JSON object"))),
        }
    }

    /// Keeps something beside the record's own fields, without making it another record.
    pub(super) fn attach(&mut self, name: &str, value: Value) {
        self.fields.entry(name).or_insert(value);
    }

    pub(super) fn get(&self, name: &str) -> &Value {
        self.fields.get(name).unwrap_or(&Value::Null)
    }

    /// Removes a field if it has the type that is wanted and says something.
    pub(super) fn take<T: Field>(&mut self, name: &str) -> T {
        let value = self.copy::<T>(name);
        if value != T::default() {
            self.fields.shift_remove(name);
        }
        value
    }

    /// Reads a field and leaves it.
    pub(super) fn copy<T: Field>(&self, name: &str) -> T {
        let value = self.get(name);
        if json::is_blank(value) {
            T::default()
        } else {
            T::read(value.clone()).unwrap_or_else(|other| T::interpret(&other))
        }
    }

    /// A speedup or a time. The older tools write 0 for one that they never measured.
    fn take_figure(&mut self, name: &str) -> Option<f64> {
        self.copy::<Option<f64>>(name).filter(|&figure| figure > 0.0).and_then(|_| self.take(name))
    }

    /// Starts the entry of the query that the field `id_field` names.
    pub(super) fn begin(&mut self, id_field: &str, options: &ImportOptions) -> Result<Entry, Refusal> {
        let id = self
            .take::<Option<String>>(id_field)
            .or_else(|| Some(self.get(id_field).as_number()?.to_string()));
        let id = id.ok_or_else(|| Flaw::Broken(format!("the record has no `{id_field}`")))?;
        let engine = self.copy::<Option<String>>("engine").or_else(|| options.engine.clone());
        let benchmark = self.copy::<Option<String>>("benchmark").or_else(|| options.benchmark.clone());
        let missing = match (engine, benchmark) {
            (Some(engine), Some(benchmark)) => {
                return Ok(Entry::new(&names::checked_engine(&engine)?, &benchmark, &id));
            }
            (None, None) => "engine or benchmark; give --engine and --benchmark",
            (None, _) => "engine; give --engine",
            (_, None) => "benchmark; give --benchmark",
        };
        Err(Refusal::Fatal(Error::Invalid(format!("its records do not name their {missing}"))))
    }

    /// Fills in the outcome. A status of the schema stays, and any other is derived from the figures.
    pub(super) fn take_outcome(
        &mut self,
        entry: &mut Entry,
        [speedup, original_ms, optimized_ms]: [&str; 3],
    ) {
        let outcome = &mut entry.outcome;
        outcome.speedup = self.take_figure(speedup);
        outcome.speedup_type = outcome.speedup.map(|_| "measured".into());
        outcome.set_timing(self.take_figure(original_ms), self.take_figure(optimized_ms));
        outcome.validation.insert("rows_match".into(), self.take::<Option<bool>>("rows_match").into());

        let messages: Vec<String> = self.copy("error_messages");
        let message =
            Some(messages.join("\n")).filter(|text| !text.is_empty()).or_else(|| self.take("error"));
        let category: Option<String> = self.take("error_category");
        if message.is_some() || category.is_some() {
            outcome.error = json!({ "category": category, "message": message });
        }
        outcome.status = Some(match self.get("status").as_str().and_then(Status::known) {
            Some(status) => status,
            None if !outcome.error.is_null() => Status::Error,
            None if outcome.rows_match() == Some(false) => Status::Fail,
            None => Status::of_speedup(outcome.speedup),
        });
    }

    /// Keeps the rest of the record in the entry, and tags it.
    pub(super) fn finish(mut self, mut entry: Entry, shape: &str) -> Entry {
        self.fields.insert("imported_records".into(), json!({ self.digest: shape }));
        entry.outcome.validation.insert("source".into(), self.fields.into());
        let of_sql = entry.base.original_sql.as_deref().map(afs_sql::fingerprint);
        entry.base.fingerprint = entry.base.fingerprint.take().or(of_sql);
        entry.tags = tags_for(&entry);
        entry
    }
}
