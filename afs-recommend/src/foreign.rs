//! Another tool's estimates. It costs a pattern, and does not say which change it means.

use afs_core::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::advisor::Advisor;
use crate::change::ChangeType;
use crate::cost::CostAnalysis;
use crate::detect::DetectedPattern;
use crate::input::from_json;
use crate::strategy;
use crate::tradeoff::PrioritizedRecommendation;

impl Advisor<'_> {
    /// Reads the second stage's estimates from a JSON list, or from an object that is keyed by change or by pattern.
    ///
    /// One without a `change` keeps its figures, and is taken to be for that of its pattern's changes which its
    /// `change_id` or `storage_type` names, or else for the first.
    pub fn read_costs(&self, patterns: &[DetectedPattern], json: &str) -> Result<Vec<CostAnalysis>> {
        let mut costs = from_json::<Value>(json)?;
        let keyed: Vec<(&str, &mut Value)> = match &mut costs {
            Value::Object(costs) => costs.iter_mut().map(|(key, cost)| (key.as_str(), cost)).collect(),
            Value::Array(costs) => costs.iter_mut().map(|cost| ("", cost)).collect(),
            _ => {
                return Err(Error::input(
                    "expected a list of cost analyses, or an object of them by pattern_id",
                ));
            }
        };
        let read = |(at, (key, cost)): (usize, (&str, &mut Value))| {
            let place = if key.is_empty() { format!("[{at}]") } else { key.to_owned() };
            if lacks_change(cost) {
                let id = cost["change_id"].as_str().unwrap_or_default();
                let named = patterns
                    .iter()
                    .filter(|it| id.contains(&it.pattern_id))
                    .max_by_key(|it| it.pattern_id.len());
                let pattern = patterns.iter().find(|it| it.pattern_id == key).or(named).ok_or_else(|| {
                    Error::input(format!("{place} is for none of the patterns"))
                        .with_hint("key the costs by pattern_id")
                })?;
                self.add_change(cost, pattern).map_err(|error| error.context(&place))?;
            }
            typed(cost).map_err(|error| error.context(&place))
        };
        keyed.into_iter().enumerate().map(read).collect()
    }

    /// The same for a JSON list of what the third stage returns.
    pub fn read_ranked(&self, json: &str) -> Result<Vec<PrioritizedRecommendation>> {
        let mut ranked = from_json::<Vec<Value>>(json)?;
        for one in ranked.iter_mut().filter(|one| lacks_change(&one["cost_analysis"])) {
            let pattern = typed(&one["pattern"]).map_err(|error| error.context("pattern"))?;
            self.add_change(&mut one["cost_analysis"], &pattern)?;
        }
        typed(&ranked.into())
    }

    fn add_change(&self, cost: &mut Value, pattern: &DetectedPattern) -> Result<()> {
        let no_change = |why| Error::input(format!("there is no change for {}: {why}", pattern.pattern_id));
        let changes = strategy::changes(self, pattern).map_err(no_change)?;
        let [id, storage] = [&cost["change_id"], &cost["storage_cost"]["storage_type"]]
            .map(|it| it.as_str().unwrap_or_default());
        // A pattern's own id may hold the name of a kind.
        let words = id.replace(&pattern.pattern_id, "").to_uppercase();
        let stored = match storage {
            "INDEX" => Some(ChangeType::CreateIndex),
            "DENORMALIZATION" => Some(ChangeType::DenormalizeColumns),
            "DUALITY_VIEW" => Some(ChangeType::DualityView),
            _ => None,
        };
        let named =
            changes.iter().filter(|it| words.contains(&it.kind.name())).max_by_key(|it| it.kind.name().len());
        let change = named.or(changes.iter().find(|it| Some(it.kind) == stored)).or(changes.first());
        let mut change = change
            .ok_or_else(|| no_change("none suits this engine".into()))?
            .describe(&pattern.pattern_id, self);
        id.clone_into(&mut change.change_id);
        let assumption =
            format!("The figures were given, and are taken to be those of {}.", change.change_type.name());
        (cost["change"], cost["assumptions"]) = (json!(change), json!([assumption]));
        Ok(())
    }
}

fn lacks_change(cost: &Value) -> bool {
    cost.is_object() && cost["change"].is_null()
}

/// Through text, so that an error names its path.
fn typed<T: DeserializeOwned>(value: &Value) -> Result<T> {
    from_json(&value.to_string())
}
