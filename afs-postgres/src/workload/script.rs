//! Files of SQL.

use afs_core::{Application, Statement};
use afs_sql::Captured;

use super::group::{self, Collector, Sighting};
use super::log::Client;

impl Collector {
    /// Adds the statements of some SQL text. A lone statement is named `name`, and others `name:1`, `name:2`.
    pub fn add_sql(&mut self, name: &str, text: &str) {
        self.add_script(name, name, text);
    }

    pub(super) fn add_script(&mut self, file: &str, name: &str, text: &str) {
        let lone = afs_sql::read_statement(text);
        if let Ok(pasted) = lone {
            let mut application = Application::default();
            (application.role, application.settings) = (pasted.role, pasted.settings);
            return self.add_typed(pasted.statement, &application, (file, name.to_owned()));
        }
        let text = text.replace("\r\n", "\n");
        let all = afs_sql::read_captured(&text, &[]);
        if let (Err(error), [] | [_]) = (lone, &all[..]) {
            return self.skip(name.to_owned(), &text, error.message());
        }
        let mut client = Client::default();
        let mut number = 0;
        for captured in all {
            client.follow(&captured);
            let mut next_id = || {
                number += 1;
                format!("{name}:{number}")
            };
            match captured {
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

    fn add_typed(&mut self, statement: Statement, application: &Application, file: (&str, String)) {
        let file = Some(file);
        self.add(Sighting { statement, application, database: None, file, calls: 1.0, ms: None, rows: None });
    }
}
