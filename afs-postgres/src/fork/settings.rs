//! Giving a fork its source's settings. Neither a template copy nor a dump brings any along.

use std::collections::BTreeMap;

use afs_core::{Application, Result, Settings, quote_ident, quote_literal};

use super::link::Link;

/// The server's settings that change a plan, its speed or its answer, as the login role starts with them.
const IN_EFFECT: &str = "
    SELECT json_object_agg(name, reset_val) FROM pg_settings
    WHERE context IN ('user', 'superuser') AND reset_val IS NOT NULL
      AND (category LIKE 'Query Tuning%' OR name LIKE 'enable\\_%' OR name LIKE 'jit\\_%cost'
           OR name LIKE 'max\\_parallel\\_%' OR name LIKE '%work\\_mem' OR name LIKE '%\\_io\\_concurrency'
           OR name IN ('hash_mem_multiplier', 'temp_buffers', 'parallel_leader_participation', 'search_path',
                       'TimeZone', 'DateStyle', 'IntervalStyle', 'timezone_abbreviations', 'lc_monetary',
                       'lc_numeric', 'lc_time', 'default_text_search_config', 'standard_conforming_strings',
                       'transform_null_equals', 'array_nulls', 'gin_fuzzy_search_limit',
                       'gin_pending_list_limit', 'default_toast_compression'))";

/// `ALTER DATABASE` and `ALTER ROLE` settings, weakest first.
const STORED: &str = "
    SELECT json_build_array(r.rolname, s.setdatabase <> 0, split_part(item, '=', 1),
                            substr(item, strpos(item, '=') + 1))
    FROM pg_db_role_setting s LEFT JOIN pg_roles r ON r.oid = s.setrole, unnest(s.setconfig) AS item
    WHERE s.setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
    ORDER BY s.setdatabase";

/// These would stop AFS from working on the fork, fill the server's statistics, or name things that only the source's
/// server has.
const LEFT_BEHIND: &[&str] = &[
    "default_transaction_read_only",
    "idle_in_transaction_session_timeout",
    "idle_session_timeout",
    "lock_timeout",
    "statement_timeout",
    "transaction_timeout",
    "role",
    "pg_stat_statements.track",
];
const LEFT_ON_SERVER: &[&str] =
    &["default_tablespace", "temp_tablespaces", "local_preload_libraries", "session_preload_libraries"];

/// Their values are lists of names, which a string literal would turn into one name.
const LISTS: &[&str] =
    &["search_path", "temp_tablespaces", "local_preload_libraries", "session_preload_libraries"];

/// A setting's name, and the role that it is for; `None` for every role.
type Key = (Option<String>, String);

/// One database's settings.
#[derive(Clone, Debug, Default)]
pub(super) struct Carried {
    in_effect: Settings,
    /// Stored for this database alone.
    own: BTreeMap<Key, String>,
    /// Stored for every database of the server.
    shared: BTreeMap<Key, String>,
}

/// What carrying settings over did.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    pub(super) warning: Option<String>,
    /// Those that are not stored, and that each session has to set.
    pub(super) by_session: BTreeMap<Key, String>,
}

/// What a session on a fork has to take on, to be what it would be on the source.
#[derive(Clone)]
pub(super) struct StandIn {
    /// The source's login role.
    pub(super) login: String,
    /// That role, where the fork has it and is entered as another.
    pub(super) role: Option<String>,
    pub(super) settings: BTreeMap<Key, String>,
}

impl StandIn {
    pub(super) fn dress(&self, application: &Application, client: &Settings) -> Application {
        let mut dressed = application.clone();
        dressed.settings = self.settings_of(application.role.as_ref().unwrap_or(&self.login), client);
        dressed.settings.extend(application.settings.clone());
        dressed.role = dressed.role.or_else(|| self.role.clone());
        dressed
    }

    /// A role's settings, with those of the source's client on top.
    pub(super) fn settings_of(&self, acting: &str, client: &Settings) -> Settings {
        // Those for every role sort first, so a role's own override them.
        let own =
            self.settings.iter().filter(|((role, _), _)| role.as_ref().is_none_or(|role| role == acting));
        let own = own.map(|((_, name), value)| (name.to_lowercase(), value.clone()));
        own.chain(client.clone()).collect()
    }
}

impl Carried {
    pub(super) async fn read(link: &Link) -> Result<Self> {
        let mut settings = Self { in_effect: link.value(IN_EFFECT).await?, ..Self::default() };
        for (role, own, name, value) in link.column::<(Option<String>, bool, String, String)>(STORED).await? {
            if own { &mut settings.own } else { &mut settings.shared }.insert((role, name), value);
        }
        Ok(settings)
    }

    /// Those that change a plan, its speed or its answer, as a role with none of its own has them. The others that
    /// are stored may be an application's secrets.
    pub(super) fn of_server(&self, client: &Settings) -> Settings {
        let mut settings = self.in_effect.clone();
        settings.extend(self.stored_for(None));
        for (name, value) in &mut settings {
            client.get(&name.to_lowercase()).into_iter().for_each(|own| value.clone_from(own));
        }
        settings
    }

    /// A role's own values of those.
    pub(super) fn of_role(&self, role: &str) -> Settings {
        self.stored_for(Some(role))
    }

    fn stored_for(&self, role: Option<&str>) -> Settings {
        let all = self.shared.iter().chain(&self.own);
        let own = all.filter(|((its, name), _)| its.as_deref() == role && self.in_effect.contains_key(name));
        own.map(|((_, name), value)| (name.clone(), value.clone())).collect()
    }

    /// For a fork on the source's own server, which shares everything else.
    pub(super) async fn onto_sibling(&self, fork: &Link, database: &str) -> Outcome {
        apply(fork, Some(database), self.own.clone()).await
    }

    /// For a fork on another server. With no `database` to store them in, all are left to each session: a
    /// pooler's open connections would neither take stored settings on nor give them up again.
    pub(super) async fn onto_stranger(&self, fork: &Link, database: Option<&str>) -> Result<Outcome> {
        let there = Self::read(fork).await?;
        let roles: Vec<String> = fork.column("SELECT rolname FROM pg_roles").await?;
        let login: String = fork.value("current_user").await?;
        let mut wanted = self.shared.clone();
        wanted.extend(self.own.clone());
        for (name, value) in &self.in_effect {
            if there.in_effect.get(name).is_some_and(|current| current != value) {
                wanted.entry((None, name.clone())).or_insert_with(|| value.clone());
                // The fork's login may have a setting of its own, which outranks the database's.
                let key = (Some(login.clone()), name.clone());
                if there.shared.contains_key(&key) || there.own.contains_key(&key) {
                    wanted.entry(key).or_insert_with(|| value.clone());
                }
            }
        }
        wanted.retain(|key @ (role, name), value| {
            role.as_ref().is_none_or(|role| roles.contains(role))
                && !LEFT_ON_SERVER.contains(&name.as_str())
                && there.own.get(key).or(there.shared.get(key)) != Some(value)
        });
        Ok(apply(fork, database, wanted).await)
    }
}

async fn apply(fork: &Link, database: Option<&str>, wanted: BTreeMap<Key, String>) -> Outcome {
    let (mut outcome, mut refused) = (Outcome::default(), Vec::new());
    for (key, value) in wanted.iter().filter(|((_, name), _)| !LEFT_BEHIND.contains(&name.as_str())) {
        // A role may set some that it may not store, such as `app.tenant`.
        if let Some(database) = database
            && fork.run(&stored(database, key, value)).await.is_ok()
        {
            continue;
        }
        let (name, text) = (quote_literal(&key.1), quote_literal(value));
        match fork.run(&format!("SELECT set_config({name}, {text}, true)")).await {
            Ok(()) => drop(outcome.by_session.insert(key.clone(), value.clone())),
            Err(error) => refused.push((key.1.as_str(), error)),
        }
    }
    outcome.warning = refused.first().map(|(_, cause)| {
        let names: Vec<_> = refused.iter().map(|(name, _)| *name).collect();
        format!("The fork could not take the source's {} ({}).", names.join(", "), cause.message())
    });
    outcome
}

/// SQL that stores a setting for a database.
pub(super) fn stored(database: &str, (role, name): &Key, value: &str) -> String {
    let alter = match role {
        Some(role) => format!("ALTER ROLE {} IN DATABASE {}", quote_ident(role), quote_ident(database)),
        None => format!("ALTER DATABASE {}", quote_ident(database)),
    };
    let setting = name.split('.').map(quote_ident).collect::<Vec<_>>().join(".");
    let value = quote_literal(value);
    if LISTS.contains(&name.as_str()) {
        format!("SELECT pg_catalog.set_config('{name}', {value}, true); {alter} SET {setting} FROM CURRENT")
    } else {
        format!("{alter} SET {setting} = {value}")
    }
}
