//! Becoming the application for the length of a transaction.

use afs_core::{Application, Result, Settings, quote_literal};

use super::Turn;

/// Settings that belong to AFS's own session, whatever a role or a pasted script says.
pub(crate) const RESERVED: [&str; 9] = [
    "client_encoding",
    "default_transaction_read_only",
    "idle_in_transaction_session_timeout",
    "role",
    "session_authorization",
    "statement_timeout",
    "transaction_isolation",
    "transaction_read_only",
    "transaction_timeout",
];

/// `SET ROLE` does not bring a role's settings as a login would, and keeps the login role's. This lists both:
/// the role's own, and what the login role's would otherwise have been. Later rows override earlier ones.
const ROLE_SETTINGS: &str = "
WITH stored AS (
    SELECT lower(split_part(item, '=', 1)) AS name, substr(item, strpos(item, '=') + 1) AS value,
           2 * (s.setrole <> 0)::int + (s.setdatabase <> 0)::int AS rank
    FROM pg_db_role_setting s, unnest(s.setconfig) item
    WHERE s.setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = {role}))
      AND s.setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
    UNION ALL
    SELECT lower(name), boot_val, -1 FROM pg_settings WHERE source IN ('user', 'database user')
)
SELECT stored.name, stored.value
FROM stored LEFT JOIN pg_settings known ON lower(known.name) = stored.name
WHERE {role} <> session_user
  AND (known.name IS NULL OR known.context = 'user'
       OR known.context = 'superuser' AND current_setting('is_superuser')::bool)
  AND known.source IS DISTINCT FROM 'client'
  AND (stored.rank >= 2 OR known.name IS NULL OR known.source IN ('user', 'database user'))
ORDER BY stored.rank";

/// The application's role and settings, as arguments to `set_config`.
#[derive(Default)]
pub(super) struct Persona(Vec<String>);

impl Persona {
    pub async fn load(turn: &Turn, application: &Application, client: &Settings) -> Result<Self> {
        let mut settings = Settings::new();
        if let Some(role) = &application.role {
            let rows = turn.rows(&ROLE_SETTINGS.replace("{role}", &quote_literal(role))).await?;
            settings.extend(rows.into_iter().filter_map(|row| Some((row[0].clone()?, row[1].clone()?))));
        }
        settings.extend(client.clone());
        settings
            .extend(application.settings.iter().map(|(name, value)| (name.to_lowercase(), value.clone())));
        // The role comes last, since the login role may set what the application only inherits.
        let role = application.role.iter().map(|role| set_config("role", role, true));
        Ok(Self(assignments(&settings, true).chain(role).collect()))
    }

    /// SQL that takes on the application, then `settings`, until the transaction or savepoint ends.
    pub fn sql(&self, settings: &Settings) -> String {
        let calls: Vec<_> = self.0.iter().cloned().chain(assignments(settings, true)).collect();
        if calls.is_empty() { String::new() } else { format!("SELECT {};", calls.join(", ")) }
    }
}

/// A call for each setting. With `local`, it holds until the transaction ends.
pub(super) fn assignments(settings: &Settings, local: bool) -> impl Iterator<Item = String> {
    let allowed = |name: &str| !RESERVED.iter().any(|reserved| reserved.eq_ignore_ascii_case(name));
    settings
        .iter()
        .filter(move |(name, _)| allowed(name))
        .map(move |(name, value)| set_config(name, value, local))
}

fn set_config(name: &str, value: &str, local: bool) -> String {
    format!("pg_catalog.set_config({}, {}, {local})", quote_literal(name), quote_literal(value))
}
