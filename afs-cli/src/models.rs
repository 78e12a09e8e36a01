//! The flags that bring language models in.

use std::sync::Arc;
use std::time::Duration;

use afs::{Model, ModelOptions, Result, Squad};

#[derive(clap::Args)]
#[command(next_help_heading = "Language models")]
pub(crate) struct ModelArgs {
    /// Also ask this model, as NAME or PROVIDER::NAME; repeatable. Its key comes from the usual variable
    #[arg(long = "model", value_name = "NAME")]
    models: Vec<String>,
    /// The API's base address, such as `http://localhost:8080/v1`; for the models without PROVIDER::, if there are any
    #[arg(long, value_name = "URL", requires = "models")]
    model_url: Option<String>,
    /// How long to wait for a reply [default: 3m]
    #[arg(long, value_name = "TIME", value_parser = crate::amounts::duration)]
    model_timeout: Option<Duration>,
    /// The most tokens, in and out, for the run [default: 200000]
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Print what the models would be sent first, and send nothing
    #[arg(long)]
    pub(crate) show_prompt: bool,
}

impl ModelArgs {
    /// Showing a prompt needs no key, so then there is no model.
    pub(crate) fn squad(&self) -> Result<Squad> {
        let options = self.model_timeout.into_iter().fold(ModelOptions::default(), ModelOptions::timeout);
        let addressed = self.model_url.iter().fold(options.clone(), ModelOptions::url);
        // Beside a local model, one that names its provider is meant to go there.
        let names_provider = |name: &String| name.contains("::");
        let is_mixed = !self.models.iter().all(names_provider);
        let squad = self.max_tokens.into_iter().fold(Squad::default(), Squad::max_tokens);
        self.models.iter().filter(|_| !self.show_prompt).try_fold(squad, |squad, name| {
            let options = if is_mixed && names_provider(name) { &options } else { &addressed };
            Ok(squad.model(Arc::new(Model::new(name, options)?)))
        })
    }
}
