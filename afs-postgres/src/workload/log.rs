//! From a log's messages to statements, following what each client has set, declared and prepared.

use std::collections::{BTreeSet, HashMap};

use afs_core::{Application, Settings, Statement};
use afs_sql::Captured;

use super::group::{self, Collector, Key, Sighting};
use crate::own;

/// A log does not always say when a client leaves, so past this much, those not heard from lately are forgotten.
const MAX_REMEMBERED_BYTES: usize = 16 << 20;
const CLIENT_BYTES: usize = 500;

/// A message of level `LOG`.
#[derive(Default)]
pub(super) struct Message<'a> {
    pub client: &'a str,
    pub role: Option<&'a str>,
    pub database: Option<&'a str>,
    pub text: &'a str,
    pub detail: &'a str,
}

/// What one connection has done that bears on its later statements.
#[derive(Default)]
pub(super) struct Client {
    settings: Settings,
    local_settings: Settings,
    temporary: BTreeSet<String>,
    cursors: HashMap<String, Key>,
    prepared: HashMap<String, Statement>,
    /// The statement whose duration is yet to be logged.
    running: Option<Key>,
    /// The time of parsing and binding the statement that is about to run.
    preparing_ms: f64,
}

impl Client {
    pub fn follow(&mut self, captured: &Captured) {
        match captured {
            Captured::Set { name, .. } if name == "all" => self.settings.clear(),
            Captured::Set { name, value, local } => {
                let settings = if *local { &mut self.local_settings } else { &mut self.settings };
                match value {
                    Some(value) => settings.insert(name.clone(), value.clone()),
                    None => settings.remove(name),
                };
            }
            Captured::End => self.local_settings.clear(),
            Captured::Temporary(name) => drop(self.temporary.insert(name.clone())),
            _ => {}
        }
    }

    pub fn application(&self, login: Option<&str>) -> Application {
        let mut application = Application::default();
        application.settings.extend(self.settings.clone().into_iter().chain(self.local_settings.clone()));
        application.settings.retain(|name, _| name != "application_name" && !name.ends_with("_timeout"));
        application.role = application.settings.remove("role").or(login.map(str::to_owned));
        application
    }

    pub fn uses_temporary(&self, sql: &str) -> bool {
        !self.temporary.is_empty()
            && afs_sql::names_in(sql)
                .is_ok_and(|names| names.iter().any(|name| self.temporary.contains(name)))
    }
}

pub(super) struct Log<'c> {
    collector: &'c mut Collector,
    recent: HashMap<String, Client>,
    older: HashMap<String, Client>,
    remembered_bytes: usize,
    statements: u64,
    fastest_ms: f64,
}

impl<'c> Log<'c> {
    pub fn new(collector: &'c mut Collector) -> Self {
        let (recent, older) = Default::default();
        Self { collector, recent, older, remembered_bytes: 0, statements: 0, fastest_ms: f64::INFINITY }
    }

    pub fn ignore(&mut self, reason: &str) {
        self.collector.ignore(reason, None);
    }

    pub fn finish(self) {
        let warning = if self.statements == 0 {
            "A log holds no statements. Set log_min_duration_statement, or log_statement, to log them."
        } else if self.fastest_ms.is_finite() && self.fastest_ms >= 5.0 {
            "A log holds only slow statements, so the fast ones and most writes are not guarded. Add \
             pg_stat_statements' export, or a log with log_min_duration_statement = 0."
        } else {
            return;
        };
        if !self.collector.capture.warnings.iter().any(|known| known == warning) {
            self.collector.capture.warnings.push(warning.to_owned());
        }
    }

    pub fn take(&mut self, message: &Message) {
        let known = self.recent.remove_entry(message.client);
        let (name, mut client) = known.unwrap_or_else(|| {
            self.remembered_bytes += CLIENT_BYTES;
            self.older
                .remove_entry(message.client)
                .unwrap_or_else(|| (message.client.to_owned(), Client::default()))
        });
        if message.text.starts_with("disconnection:") || message.text.starts_with("connection authorized:") {
            return;
        }
        self.read(message, &mut client);
        if self.remembered_bytes > MAX_REMEMBERED_BYTES / 2 {
            (self.older, self.remembered_bytes) = (std::mem::take(&mut self.recent), 0);
            for client in self.older.values_mut().chain([&mut client]) {
                client.cursors.clear();
                client.prepared.clear();
            }
        }
        self.recent.insert(name, client);
    }

    fn read(&mut self, message: &Message, client: &mut Client) {
        let timed = message.text.strip_prefix("duration: ").and_then(|rest| rest.split_once(" ms"));
        let ms = timed.and_then(|(ms, _)| ms.parse::<f64>().ok()).filter(|ms| ms.is_finite());
        let text = timed.map_or(message.text, |(_, rest)| rest.trim_start());
        let (step, sql) = text.split_once(": ").unwrap_or((text, ""));
        match step.split(' ').next().unwrap_or_default() {
            "" => match client.running.take() {
                Some(key) => self.collector.extend(&key, ms, None),
                None => client.preparing_ms = 0.0,
            },
            "parse" => client.preparing_ms = ms.unwrap_or(0.0),
            "bind" => client.preparing_ms += ms.unwrap_or(0.0),
            "statement" | "execute" => {
                self.statements += 1;
                self.fastest_ms = self.fastest_ms.min(ms.unwrap_or(0.0));
                let preparing_ms = std::mem::take(&mut client.preparing_ms);
                let calls = if step.starts_with("execute fetch from ") { 0.0 } else { 1.0 };
                self.run(message, client, sql, calls, ms.map(|ms| ms + preparing_ms));
            }
            _ => {}
        }
    }

    fn run(&mut self, message: &Message, client: &mut Client, sql: &str, calls: f64, ms: Option<f64>) {
        if [sql, message.detail.strip_prefix("prepare: ").unwrap_or_default()]
            .iter()
            .any(|it| own::is_own(it, None))
        {
            client.running = None;
            return self.collector.count(own::REASON, 1);
        }
        let values = parameters(message.detail).unwrap_or_default();
        let all = afs_sql::read_captured(sql, &values);
        let does_work = |captured: &&Captured| {
            matches!(
                captured,
                Captured::Work(_) | Captured::Declare(..) | Captured::Fetch(_) | Captured::Execute(..)
            )
        };
        let ms = ms.map(|ms| ms / all.iter().filter(does_work).count().max(1) as f64);
        client.running = None;
        for captured in all {
            client.follow(&captured);
            let (mut statement, values, cursor) = match captured {
                Captured::Work(statement) => (statement, values.clone(), None),
                Captured::Declare(name, query) => (query, values.clone(), Some(name)),
                Captured::Execute(name, values) => match prepared(client, &name, message.detail) {
                    Some(statement) => (statement, values, None),
                    None => {
                        self.collector.ignore(group::NO_QUERY, ms);
                        continue;
                    }
                },
                other => {
                    self.housekeeping(client, other, ms);
                    continue;
                }
            };
            if client.uses_temporary(&statement.sql) {
                self.collector.ignore(group::TEMPORARY, ms);
                continue;
            }
            statement.params = values;
            let (application, database) = (&client.application(message.role), message.database);
            let key = self.collector.add(Sighting {
                statement,
                application,
                database,
                file: None,
                calls,
                ms,
                rows: None,
            });
            if let Some(name) = cursor {
                self.remembered_bytes += CLIENT_BYTES;
                client.cursors.insert(name, key.clone());
            }
            client.running = ms.is_none().then_some(key);
        }
    }

    fn housekeeping(&mut self, client: &mut Client, captured: Captured, ms: Option<f64>) {
        let reason = match captured {
            Captured::Fetch(name) => match client.cursors.get(&name) {
                Some(key) => {
                    client.running = ms.is_none().then(|| key.clone());
                    return self.collector.extend(key, ms, None);
                }
                None => group::NO_QUERY,
            },
            Captured::Prepare(name, statement) => {
                self.remembered_bytes += CLIENT_BYTES + statement.sql.len();
                client.prepared.insert(name, statement);
                group::UTILITY
            }
            Captured::Truncated => group::TRUNCATED,
            Captured::OverLimit => group::OVER_LIMIT,
            Captured::Unparsable => group::UNPARSABLE,
            _ => group::UTILITY,
        };
        self.collector.ignore(reason, ms);
    }
}

/// The server repeats the `PREPARE` beside each `EXECUTE`.
fn prepared(client: &Client, name: &str, detail: &str) -> Option<Statement> {
    let repeated = afs_sql::read_captured(detail.strip_prefix("prepare: ").unwrap_or_default(), &[]);
    let named = |captured| match captured {
        Captured::Prepare(found, statement) if found == name => Some(statement),
        _ => None,
    };
    repeated.into_iter().find_map(named).or_else(|| client.prepared.get(name).cloned())
}

/// The values in `parameters: $1 = 'a', $2 = NULL`, unless one of them was cut short.
fn parameters(detail: &str) -> Option<Vec<Option<String>>> {
    let mut rest = detail.strip_prefix("parameters: ").or_else(|| detail.strip_prefix("Parameters: "))?;
    let mut values = Vec::new();
    while let Some((_, value)) = rest.split_once(" = ") {
        if let Some(after) = value.strip_prefix("NULL") {
            values.push(None);
            rest = after;
            continue;
        }
        let (quoted, mut end) = (value.strip_prefix('\'')?, 0);
        loop {
            end += quoted[end..].find('\'')?;
            if !quoted[end..].starts_with("''") {
                break;
            }
            end += 2;
        }
        if quoted[..end].ends_with("...") {
            return None;
        }
        values.push(Some(quoted[..end].replace("''", "'")));
        rest = &quoted[end + 1..];
    }
    Some(values)
}
