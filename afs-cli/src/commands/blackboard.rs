//! `afs blackboard`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use afs::blackboard::{self, Blackboard, Filter, Format, ImportOptions, Problem, Selection};
use afs::{Error, FORMAT_VERSION, Result};
use serde::ser::{Error as _, SerializeSeq};
use serde_json::json;
use serde_json::value::RawValue;

use super::blackboard_text as text;
use crate::Exit;
use crate::console::Console;
use crate::escapes::SpelledOut;
use crate::input::statement;

/// How many bad lines are named before the rest are only counted.
const PROBLEMS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// The blackboard's folder [default: .afs/blackboard]
    #[arg(long, global = true, value_name = "DIR")]
    blackboard: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant)]
enum Action {
    #[command(flatten)]
    Records(Records),
    /// Measure and verify stored attempts again on a fork, and supersede each with what is found
    Replay(Box<super::replay::Args>),
}

/// What needs no database.
#[derive(clap::Subcommand)]
enum Records {
    /// Bring in attempts that other tools recorded; importing twice adds nothing
    Import {
        /// JSON or JSONL files, folders of them, or - for standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The engine of records that name none
        #[arg(long)]
        engine: Option<String>,
        /// The benchmark of records that name none
        #[arg(long)]
        benchmark: Option<String>,
    },
    /// Find entries
    Query(Conditions),
    /// Find the attempts at statements like this one, the most like first
    Like {
        /// The statement, its file, or - for standard input
        sql: String,
        #[command(flatten)]
        conditions: Conditions,
    },
    /// Print a query's fastest rewrite that gave the right rows
    Best {
        /// The query's name, fingerprint or SQL, its file, or - for standard input
        #[arg(value_name = "QUERY")]
        sought: String,
        #[command(flatten)]
        conditions: Conditions,
    },
    /// Compare each query's best attempt in two runs
    Diff {
        /// The first run's id
        before: String,
        /// The second's
        after: String,
        #[command(flatten)]
        conditions: Conditions,
    },
    /// Derive an engine's gaps and strengths, and save them in engine_profiles/
    Profile {
        /// Such as postgresql or duckdb
        engine: String,
    },
    /// Name every line that cannot be used; the exit status is 3 if there is one
    Check,
    /// Write entries as flat columns, or as JSONL
    Export {
        /// The file to write [default: standard output]
        #[arg(conflicts_with = "output")]
        file: Option<PathBuf>,
        /// The same as FILE
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// parquet, csv or jsonl [default: by the file's extension, or csv]
        #[arg(long)]
        format: Option<Format>,
        #[command(flatten)]
        conditions: Conditions,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Only entries with")]
pub(super) struct Conditions {
    /// This engine
    #[arg(long)]
    engine: Option<String>,
    /// This benchmark or database
    #[arg(long)]
    benchmark: Option<String>,
    /// This query; q88, Q88, q088 and query_88 are one
    #[arg(long, value_name = "ID")]
    query: Option<String>,
    /// This attempt
    #[arg(long, value_name = "ID")]
    attempt: Option<String>,
    /// This fingerprint
    #[arg(long)]
    fingerprint: Option<String>,
    /// All of these tags
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    /// Any of these statuses: WIN, IMPROVED, NEUTRAL, REGRESSION, FAIL, ERROR
    #[arg(long, value_delimiter = ',')]
    status: Vec<String>,
    /// This transform, alone or with others
    #[arg(long)]
    transform: Option<String>,
    /// This run
    #[arg(long)]
    run: Option<String>,
    /// At least this speedup, and the right rows
    #[arg(long, value_name = "X", value_parser = speedup)]
    min_speedup: Option<f64>,
    /// At most this speedup
    #[arg(long, value_name = "X", value_parser = speedup)]
    max_speedup: Option<f64>,
    /// Any version, not only the current one
    #[arg(long)]
    include_superseded: bool,
    /// A place among the first N found
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn speedup(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches(['x', 'X']).parse().map_err(|_| "write a number, such as 1.5")
}

impl Conditions {
    pub(super) fn filter(self) -> Filter {
        let mut filter = Filter::new().include_superseded(self.include_superseded);
        filter = self.engine.into_iter().fold(filter, Filter::engine);
        filter = self.benchmark.into_iter().fold(filter, Filter::benchmark);
        filter = self.query.into_iter().fold(filter, Filter::query);
        filter = self.attempt.into_iter().fold(filter, Filter::attempt);
        filter = self.fingerprint.into_iter().fold(filter, Filter::fingerprint);
        filter = self.tag.iter().map(|tag| tag.trim()).fold(filter, Filter::tag);
        filter = self.status.iter().map(|status| status.trim()).fold(filter, Filter::status);
        filter = self.transform.into_iter().fold(filter, Filter::transform);
        filter = self.run.into_iter().fold(filter, Filter::run);
        filter = self.min_speedup.into_iter().fold(filter, Filter::min_speedup);
        filter = self.max_speedup.into_iter().fold(filter, Filter::max_speedup);
        self.limit.into_iter().fold(filter, Filter::limit)
    }
}

/// Stops the work when Ctrl-C drops the command.
struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Arguments {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        let stop = StopOnDrop(Arc::default());
        let board = self.blackboard.map(Blackboard::new).unwrap_or_default().interruptible(stop.0.clone());
        let folder = board.folder();
        if folder.is_file() {
            let message = format!("{} is a file, but a blackboard is a folder", folder.display());
            return Err(Error::input(message).with_hint("name its folder, or import the file"));
        }
        let (action, console) = match self.action {
            Action::Replay(replay) => return replay.run(&board, console).await,
            Action::Records(action) => (action, console.clone()),
        };
        let work = tokio::task::spawn_blocking(move || action.run(&board, &console));
        work.await.map_err(|cause| Error::io("use the blackboard", cause))?
    }
}

impl Records {
    fn run(self, board: &Blackboard, console: &Console) -> Result<Exit> {
        match self {
            Self::Import { files, engine, benchmark } => {
                let options = engine.into_iter().fold(ImportOptions::new(), ImportOptions::engine);
                let report =
                    board.import(&files, &benchmark.into_iter().fold(options, ImportOptions::benchmark))?;
                warn(&report.problems, console);
                console.result(&report, text::import)?;
                report.ensure_understood()?;
            }
            Self::Query(conditions) => print(&board.query(&conditions.filter())?, text::entries, console)?,
            Self::Like { sql, conditions } => {
                print(&board.like(&statement(&sql)?, &conditions.filter())?, text::entries, console)?;
            }
            Self::Best { sought, conditions } => {
                let is_file = sought == "-" || sought.ends_with(".sql") || Path::new(&sought).is_file();
                let query = if is_file { statement(&sought)? } else { sought };
                print(&board.rewrites(&query, &conditions.filter().limit(1))?, text::best, console)?;
            }
            Self::Diff { before, after, conditions } => {
                let diff = board.diff(&before, &after, &conditions.filter())?;
                warn(&diff.problems, console);
                console.result(&diff, text::diff)?;
            }
            Self::Profile { engine } => {
                let profile = board.profile(&engine)?;
                warn(&profile.problems, console);
                // A mistyped engine should leave no file behind.
                if !profile.evidence.benchmarks.is_empty() {
                    console.note(&format!("Saved to {}", board.save_profile(&profile)?.display()));
                } else if let engines @ [_, ..] = &board.engines()?[..] {
                    console.note(&format!("No entry is about {engine}; there are {}.", engines.join(", ")));
                }
                console.result(&profile, text::profile)?;
            }
            Self::Check => {
                let report = board.check()?;
                console.result(&report, text::check)?;
                return Ok(if report.ok { Exit::Done } else { Exit::Finding });
            }
            Self::Export { file, output, format, conditions } => {
                let path = file.or(output).filter(|path| path != Path::new("-"));
                let found = board.query(&conditions.filter())?;
                warn(found.problems(), console);
                export(&found, path, format, console)?;
            }
        }
        Ok(Exit::Done)
    }
}

fn warn(problems: &[Problem], console: &Console) {
    problems.iter().take(PROBLEMS_SHOWN).for_each(|problem| console.note(&format!("warning: {problem}")));
    if problems.len() > PROBLEMS_SHOWN {
        console.note(&format!("warning: {} more lines were skipped", problems.len() - PROBLEMS_SHOWN));
    }
}

#[derive(serde::Serialize)]
struct Found<'a> {
    format_version: u32,
    count: usize,
    #[serde(serialize_with = "as_stored")]
    entries: &'a Selection,
    attempt_ids: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    likeness: Option<&'a [f64]>,
    problems: &'a [Problem],
}

fn as_stored<S: serde::Serializer>(found: &Selection, serializer: S) -> Result<S::Ok, S::Error> {
    let mut list = serializer.serialize_seq(Some(found.len()))?;
    for line in found.json_lines() {
        let line = line.map_err(S::Error::custom)?;
        list.serialize_element(&RawValue::from_string(line).map_err(S::Error::custom)?)?;
    }
    list.end()
}

fn print(entries: &Selection, as_text: fn(&Selection) -> Result<String>, console: &Console) -> Result<()> {
    let (count, likeness, problems) = (entries.len(), entries.likeness(), entries.problems());
    warn(problems, console);
    let (text, attempt_ids) = match console.is_json() {
        true => (String::new(), entries.attempt_ids().collect::<Result<_, _>>()?),
        false => (as_text(entries)?, Vec::new()),
    };
    console.result(
        &Found { format_version: FORMAT_VERSION, count, entries, attempt_ids, likeness, problems },
        |_| text,
    )
}

fn export(found: &Selection, path: Option<PathBuf>, format: Option<Format>, console: &Console) -> Result<()> {
    let Some(path) = path else {
        if console.is_json() {
            return Err(
                Error::input("--json needs standard output for itself").with_hint("name a file to write")
            );
        }
        let written = match format.unwrap_or(Format::Csv) {
            text @ (Format::Csv | Format::Jsonl) => found.write(SpelledOut::new(io::stdout()), text),
            _ if io::stdout().is_terminal() => {
                return Err(
                    Error::input("that format is not for a terminal").with_hint("name a file to write")
                );
            }
            binary => found.write(io::stdout(), binary),
        };
        return match written {
            Err(blackboard::Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        };
    };
    found.export(&path, format.map_or_else(|| Format::of_path(&path), Ok)?)?;
    let file = path.display().to_string();
    let report = json!({ "format_version": FORMAT_VERSION, "exported": found.len(), "file": file, "problems": found.problems() });
    console.result(&report, |_| format!("Exported {} to {file}.", text::entry_count(found.len())))
}
