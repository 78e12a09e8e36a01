//! A schema file, as people write it or as `pg_dump --schema-only` does.
//!
//! It is not given to psql, whose commands could connect elsewhere or start a shell.

use std::time::Duration;

use afs_core::{Application, Database, Error, ErrorKind, Result, quote_ident};

const TIMEOUT: Duration = Duration::from_secs(600);
/// psql commands that change nothing in a schema.
const HARMLESS_COMMANDS: &[&str] = &["restrict", "unrestrict", "set", "echo", "timing", "pset"];

pub(super) struct Step<'a> {
    line: usize,
    sql: &'a str,
}

pub(super) fn statements(script: &str) -> Result<Vec<Step<'_>>> {
    let script = script.trim_start_matches('\u{feff}');
    let is_copy = |line: &str| line.starts_with("COPY ") && line.trim_end().ends_with("FROM stdin;");
    if script.lines().any(is_copy) {
        return Err(
            Error::input("the schema file holds COPY data").with_hint("dump it with pg_dump --schema-only")
        );
    }
    afs_sql::check_typography(script).map_err(|error| error.context("the schema"))?;
    let (mut steps, mut line, mut counted) = (Vec::new(), 1, 0);
    for mut sql in afs_sql::split(script).map_err(|error| error.context("the schema"))? {
        while let Some(command) = sql.strip_prefix('\\') {
            let (command, rest) = command.split_once('\n').unwrap_or((command, &command[command.len()..]));
            let name = command.split_whitespace().next().unwrap_or_default();
            if !HARMLESS_COMMANDS.contains(&name) {
                return Err(Error::input(format!("the schema uses psql's \\{name}"))
                    .with_hint("give one file of plain SQL, such as pg_dump --schema-only writes"));
            }
            sql = afs_sql::split(rest)?.pop().unwrap_or(&rest[rest.len()..]);
        }
        let start = sql.as_ptr().addr() - script.as_ptr().addr();
        line += script[counted..start].matches('\n').count();
        counted = start;
        // Each statement commits by itself, so that one can be tried again.
        if !["", "begin", "start transaction", "begin transaction", "commit", "end"]
            .iter()
            .any(|word| sql.eq_ignore_ascii_case(word))
        {
            steps.push(Step { line, sql });
        }
    }
    if steps.is_empty() {
        return Err(Error::input("the schema file has no statements")
            .with_hint("give the CREATE statements of its tables"));
    }
    Ok(steps)
}

/// Runs the statements, and returns warnings.
pub(super) async fn load(database: &dyn Database, steps: &[Step<'_>]) -> Result<Vec<String>> {
    let session = database.connect(&Application::default()).await?;
    let mut roles: Vec<String> = Vec::new();
    for step in steps {
        while let Err(error) = session.execute(step.sql, TIMEOUT).await {
            let undefined = |what: &str| {
                let name = error.message().split_once(what).filter(|_| error.sqlstate() == Some("42704"))?.1;
                Some(name.strip_prefix(" \"")?.split_once('"')?.0.to_owned())
            };
            // A dump names the roles of its server, and may set what only a newer server has.
            if let Some(role) = undefined("role").filter(|role| !roles.contains(role)) {
                session.execute(&format!("CREATE ROLE {}", quote_ident(&role)), TIMEOUT).await?;
                roles.push(role);
            } else if undefined("configuration parameter").is_some() && step.sql.starts_with("SET ") {
                break;
            } else {
                let kind = if error.sqlstate().is_some() { ErrorKind::Input } else { error.kind() };
                return Err(error
                    .with_kind(kind)
                    .context(format_args!("the schema's statement at line {}", step.line)));
            }
        }
    }
    let made = format!(
        "The schema names roles that it does not create, so plain ones were made: {}.",
        roles.join(", ")
    );
    Ok(Vec::from_iter((!roles.is_empty()).then_some(made)))
}
