//! The flags that say who runs a statement, and with which values.

use std::collections::BTreeMap;

use afs::{Application, Error, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "As the application")]
pub(crate) struct RoleArgs {
    /// Run statements as this role, with its own settings and row-level security
    #[arg(long)]
    role: Option<String>,
    /// A setting that the application runs under, such as app.tenant=7; repeatable
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "As the application")]
pub(crate) struct ApplicationArgs {
    #[command(flatten)]
    who: RoleArgs,
    /// The value of $1, $2 and so on, in order or as N=VALUE; \N is NULL
    #[arg(long = "param", value_name = "VALUE", allow_hyphen_values = true)]
    params: Vec<String>,
}

impl RoleArgs {
    pub(crate) fn application(&self) -> Application {
        let mut application = Application::default();
        application.role.clone_from(&self.role);
        application.settings.extend(self.settings.iter().cloned());
        application
    }
}

impl ApplicationArgs {
    pub(crate) fn application(&self) -> Application {
        self.who.application()
    }

    pub(crate) fn params(&self) -> Result<Vec<Option<String>>> {
        let mut values = BTreeMap::new();
        for (position, param) in (1..).zip(&self.params) {
            let numbered = param.split_once('=').and_then(|(number, value)| {
                Some((number.trim_start_matches('$').parse::<usize>().ok()?, value))
            });
            let (number, value) = numbered.unwrap_or((position, param));
            if values.insert(number, (value != r"\N").then(|| value.to_owned())).is_some() {
                return Err(Error::input(format!("--param gives ${number} twice")));
            }
        }
        match (1..=values.len()).find(|number| !values.contains_key(number)) {
            Some(missing) => Err(Error::input(format!("--param gives no value for ${missing}"))),
            None => Ok(values.into_values().collect()),
        }
    }
}

pub(crate) fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim().to_lowercase(), value.trim().to_owned()))
}
