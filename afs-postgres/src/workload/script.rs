//! Files of SQL.

use std::collections::{HashMap, HashSet};

use afs_core::{Application, Result, Statement};
use afs_sql::Captured;

use super::group::{self, Collector, Sighting};
use super::log::Client;

impl Collector {
    /// Adds the statements of some SQL text. A lone statement is named `name`, and others `name:1`, `name:2`.
    ///
    /// Text that is past the limits on length or nesting is an error.
    pub fn add_sql(&mut self, name: &str, text: &str) -> Result<()> {
        self.add_script(name, name, text).map_err(|error| error.context(name))
    }

    pub(super) fn add_script(&mut self, file: &str, name: &str, text: &str) -> Result<()> {
        // An application's log counts its calls, and holds its users' data.
        let typed_in = (text.len() > afs_sql::MAX_SQL_BYTES || !afs_sql::is_logged(text)).then_some(file);
        let error = match afs_sql::read_statement(text) {
            Ok(pasted) => {
                let mut application = Application::default();
                (application.role, application.settings) = (pasted.role, pasted.settings);
                self.add_typed(pasted.statement, &application, (typed_in, name.to_owned()));
                return Ok(());
            }
            Err(error) if text.len() > afs_sql::MAX_SQL_BYTES => return Err(error),
            Err(error) => error,
        };
        if let Some(read) = self.add_if_log(text) {
            return read;
        }
        let text = text.replace("\r\n", "\n");
        let all = afs_sql::read_script(&text);
        match &all[..] {
            [Captured::OverLimit] => return Err(error),
            [] | [_] => self.skip(name.to_owned(), &text, error.message()),
            _ => {
                // The statement will be skipped, for a reason that points at text that looks right.
                if let Err(error) = afs_sql::check_typography(&text) {
                    self.capture.warnings.push(format!("In {file}, {}: retype it.", error.message()));
                }
                self.add_several(typed_in, name, all);
            }
        }
        Ok(())
    }

    fn add_several(&mut self, file: Option<&str>, name: &str, all: Vec<Captured>) {
        let mut client = Client::default();
        let (mut number, mut prepared) = (0, HashMap::new());
        let executed = HashSet::<_>::from_iter(all.iter().filter_map(|captured| match captured {
            Captured::Execute(name, _) => Some(name.clone()),
            _ => None,
        }));
        for captured in all {
            client.follow(&captured);
            let mut next_id = || {
                number += 1;
                format!("{name}:{number}")
            };
            match captured {
                Captured::Prepare(name, work)
                    if executed.contains(&name) && !client.uses_temporary(&work.sql) =>
                {
                    prepared.insert(name, (work, next_id()));
                }
                Captured::Execute(name, values) if prepared.contains_key(&name) => {
                    let (mut work, id) = prepared[&name].clone();
                    work.params = values;
                    self.add_typed(work, &client.application(None), (file, id));
                }
                Captured::Work(work) | Captured::Declare(_, work) | Captured::Prepare(_, work) => {
                    if client.uses_temporary(&work.sql) {
                        self.skip(next_id(), &work.sql, group::TEMPORARY);
                    } else {
                        self.add_typed(work, &client.application(None), (file, next_id()));
                    }
                }
                Captured::Truncated => self.skip(next_id(), "", group::TRUNCATED),
                Captured::Unparsable => self.skip(next_id(), "", group::UNPARSABLE),
                _ => self.ignore(group::UTILITY, None),
            }
        }
    }

    fn add_typed(
        &mut self,
        statement: Statement,
        application: &Application,
        (file, id): (Option<&str>, String),
    ) {
        let file = file.map(|file| (file, id));
        self.add(Sighting { statement, application, database: None, file, calls: 1.0, ms: None, rows: None });
    }
}
