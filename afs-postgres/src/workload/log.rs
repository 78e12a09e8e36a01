//! From a log's messages to statements, following what each client has set, declared and prepared.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use afs_core::{Application, Settings, Statement};
use afs_sql::Captured;

use super::auto_explain;
use super::group::{self, Collector, Key, Sighting};
use crate::own;

/// A log does not always say when a client leaves, so past this much, those not heard from lately are forgotten.
const MAX_REMEMBERED_BYTES: usize = 16 << 20;
const CLIENT_BYTES: usize = 500;
/// A query's plan is logged when its portal closes, which may be this many statements after its own line.
const AWAITED_PLANS: usize = 8;
const NESTED: &str = "it is the plan of a statement inside a function or a trigger";
const NO_TEXT: &str = "its plan is cut short, or in XML";

/// A message of level `LOG`.
#[derive(Default)]
pub(super) struct Message<'a> {
    pub client: &'a str,
    pub role: Option<&'a str>,
    pub database: Option<&'a str>,
    pub text: &'a str,
    pub detail: &'a str,
    pub context: &'a str,
}

/// A call that auto_explain logged. It counts only if the server does not log the same call itself.
struct Plan {
    role: Option<String>,
    database: Option<String>,
    sql: String,
    values: Vec<Option<String>>,
    ms: Option<f64>,
    /// Each statement in the text has a plan of its own, which shows the whole text.
    awaited: usize,
}

/// What one connection has done that bears on its later statements.
#[derive(Default)]
pub(super) struct Client {
    settings: Settings,
    local_settings: Settings,
    temporary: BTreeSet<String>,
    cursors: HashMap<String, Key>,
    prepared: HashMap<String, Statement>,
    /// The statements whose duration is yet to be logged.
    running: Vec<Key>,
    /// The time of parsing and binding the statement that is about to run.
    preparing_ms: f64,
    plan: Option<Plan>,
    /// Digests of the last texts that were logged and had no plan yet.
    unplanned: VecDeque<u64>,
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

    pub fn finish(mut self) {
        let clients = std::mem::take(&mut self.recent).into_iter().chain(std::mem::take(&mut self.older));
        self.forget(clients);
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

    fn forget(&mut self, clients: impl Iterator<Item = (String, Client)>) {
        let mut clients = Vec::from_iter(clients.filter(|(_, client)| client.plan.is_some()));
        clients.sort_by(|a, b| a.0.cmp(&b.0));
        clients.iter_mut().for_each(|(_, client)| self.settle_plan(client, None));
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
            return self.settle_plan(&mut client, None);
        }
        self.read(message, &mut client);
        if self.remembered_bytes > MAX_REMEMBERED_BYTES / 2 {
            let forgotten = std::mem::replace(&mut self.older, std::mem::take(&mut self.recent));
            self.forget(forgotten.into_iter());
            self.remembered_bytes = 0;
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
        if let Some(plan) = text.strip_prefix("plan:") {
            return self.hold_plan(message, client, plan, ms);
        }
        let (step, sql) = text.split_once(": ").unwrap_or((text, ""));
        match step.split(' ').next().unwrap_or_default() {
            "" => {
                if client.running.is_empty() {
                    client.preparing_ms = 0.0;
                }
                self.finish_running(client, ms);
                self.settle_plan(client, None);
            }
            "parse" => client.preparing_ms = ms.unwrap_or(0.0),
            "bind" => client.preparing_ms += ms.unwrap_or(0.0),
            "statement" | "execute"
                if own::is_own(sql, None)
                    || message.detail.strip_prefix("prepare: ").is_some_and(|it| own::is_own(it, None)) =>
            {
                (client.running, client.preparing_ms) = (Vec::new(), 0.0);
                self.collector.count(own::REASON, 1);
            }
            "statement" | "execute" => {
                // The plan of an EXECUTE shows its PREPARE.
                self.settle_plan(client, Some(message.detail.strip_prefix("prepare: ").unwrap_or(sql)));
                let preparing_ms = std::mem::take(&mut client.preparing_ms);
                let calls = if step.starts_with("execute fetch from ") { 0.0 } else { 1.0 };
                let values = message
                    .detail
                    .strip_prefix("parameters: ")
                    .or(message.detail.strip_prefix("Parameters: "));
                let values = values.and_then(parameters).unwrap_or_default();
                let all = afs_sql::read_captured(sql, &values);
                self.run(message, client, (all, &values), calls, ms.map(|ms| ms + preparing_ms));
            }
            _ => {}
        }
    }

    fn finish_running(&mut self, client: &mut Client, ms: Option<f64>) {
        let each = ms.map(|ms| ms / client.running.len() as f64);
        client.running.drain(..).for_each(|key| self.collector.extend(&key, each, None));
    }

    fn hold_plan(&mut self, message: &Message, client: &mut Client, plan: &str, ms: Option<f64>) {
        if auto_explain::is_nested(message.context) {
            return self.ignore(NESTED);
        }
        let Some((sql, values)) = auto_explain::statement(plan) else {
            return self.collector.ignore(NO_TEXT, ms);
        };
        if own::is_own(&sql, None) {
            return self.collector.count(own::REASON, 1);
        } else if let Some(held) = client.plan.as_mut().filter(|held| held.awaited > 0 && held.sql == sql) {
            (held.awaited, held.ms) = (held.awaited - 1, held.ms.zip(ms).map(|(held, more)| held + more));
            return;
        }
        self.settle_plan(client, None);
        let all = if sql.contains(';') { afs_sql::read_captured(&sql, &[]) } else { Vec::new() };
        self.remembered_bytes += sql.len() + values.len();
        client.plan = Some(Plan {
            role: message.role.map(str::to_owned),
            database: message.database.map(str::to_owned),
            sql,
            values: parameters(&values).unwrap_or_default(),
            ms,
            awaited: all.iter().filter(does_work).count().saturating_sub(1),
        });
    }

    /// Counts the plan that is held, unless its call was logged before it, or is now with the text `logged`.
    fn settle_plan(&mut self, client: &mut Client, logged: Option<&str>) {
        let mut logged = logged.map(digest);
        if let Some(plan) = client.plan.take() {
            self.remembered_bytes = self.remembered_bytes.saturating_sub(plan.sql.len());
            let own = digest(&plan.sql);
            if let Some(at) = client.unplanned.iter().rposition(|known| *known == own) {
                client.unplanned.remove(at);
                // No duration followed the statement, so the plan's is the only one.
                self.finish_running(client, plan.ms);
            } else if logged.take_if(|logged| *logged == own).is_none() {
                let ran = |captured| match captured {
                    Captured::Prepare(_, statement) => Captured::Work(statement),
                    other => other,
                };
                let all = afs_sql::read_captured(&plan.sql, &plan.values).into_iter().map(ran).collect();
                let (role, database) = (plan.role.as_deref(), plan.database.as_deref());
                self.run(
                    &Message { role, database, ..Message::default() },
                    client,
                    (all, &plan.values),
                    1.0,
                    plan.ms,
                );
            }
        }
        // A cursor's fetches would push its query out.
        client
            .unplanned
            .extend(logged.filter(|logged| !client.unplanned.iter().rev().take(2).eq([logged; 2])));
        if client.unplanned.len() > AWAITED_PLANS {
            client.unplanned.pop_front();
        }
    }

    fn run(
        &mut self,
        message: &Message,
        client: &mut Client,
        (all, values): (Vec<Captured>, &Vec<Option<String>>),
        calls: f64,
        ms: Option<f64>,
    ) {
        self.statements += 1;
        self.fastest_ms = self.fastest_ms.min(ms.unwrap_or(0.0));
        let ms = ms.map(|ms| ms / all.iter().filter(does_work).count().max(1) as f64);
        client.running.clear();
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
            client.running.extend(ms.is_none().then_some(key));
        }
    }

    fn housekeeping(&mut self, client: &mut Client, captured: Captured, ms: Option<f64>) {
        let reason = match captured {
            Captured::Fetch(name) => match client.cursors.get(&name) {
                Some(key) => {
                    client.running.extend(ms.is_none().then(|| key.clone()));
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

fn does_work(captured: &&Captured) -> bool {
    matches!(captured, Captured::Work(_) | Captured::Declare(..) | Captured::Fetch(_) | Captured::Execute(..))
}

fn digest(sql: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    sql.trim().hash(&mut hasher);
    hasher.finish()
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

/// The values in `$1 = 'a', $2 = NULL`, unless one of them was cut short.
fn parameters(mut rest: &str) -> Option<Vec<Option<String>>> {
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
