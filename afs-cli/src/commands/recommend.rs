//! `afs recommend`.

use std::path::{Path, PathBuf};

use afs::recommend::{self, Constraints, Input, MeasureOptions, Options};
use afs::{Engine, Error, Result, StateDir};

use crate::Exit;
use crate::application::RoleArgs;
use crate::console::Console;
use crate::input::{JSON_LIMIT, read_text};
use crate::memory::MemoryArgs;
use crate::models::ModelArgs;
use crate::target::TargetArgs;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A JSON file with a schema and a workload, or - for standard input
    #[arg(value_name = "INPUT.json", conflicts_with_all = ["db", "save_input", "measure"])]
    input: Option<PathBuf>,
    /// Try each recommendation on a fork, and show what was measured beside each estimate
    #[arg(long)]
    measure: bool,
    /// Your own statements for a change, in place of those that AFS writes: {"CHANGE_ID": {"QUERY_ID": "SQL"}}
    #[arg(long, value_name = "FILE.json", requires = "measure")]
    rewritten: Option<PathBuf>,
    /// Save what was read from the database as an input file
    #[arg(long, value_name = "FILE")]
    save_input: Option<PathBuf>,
    /// The engine that the input describes, where it does not say
    #[arg(long, requires = "input", ignore_case = true, value_parser = ["oracle", "postgresql"])]
    engine: Option<String>,
    /// How many hours the counts cover, in place of what the input or the server says
    #[arg(long, value_name = "HOURS")]
    snapshot_duration_hours: Option<f64>,
    /// Set a detector's threshold, such as lob_inline_limit_bytes=8000; repeatable
    #[arg(long = "threshold", value_name = "NAME=VALUE", value_parser = threshold)]
    thresholds: Vec<(String, f64)>,
    /// Show each change in full: its scripts, rewritten statements and assumptions
    #[arg(long)]
    details: bool,
    /// Show the rejected changes in full too, and every skipped name; with --measure, try them too
    #[arg(long)]
    all: bool,
    /// Exit with status 3 if any change is recommended, and with 4 when AFS could not tell
    #[arg(long)]
    fail_on_advice: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    who: RoleArgs,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    memory: MemoryArgs,
    #[command(flatten)]
    models: ModelArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits on a change")]
struct Limits {
    /// The least time that it must save a day [default: 1000]
    #[arg(long, value_name = "MS", allow_negative_numbers = true)]
    min_net_benefit_ms_per_day: Option<f64>,
    /// The most storage that it may add to its table [default: 20, and 100 for an index]
    #[arg(long, value_name = "PERCENT")]
    max_storage_overhead_percentage: Option<f64>,
    /// The most of one core that its upkeep may take [default: 5]
    #[arg(long, value_name = "PERCENT")]
    max_compute_overhead_percentage: Option<f64>,
    /// The most complexity, from 1 to 10 [default: 7]
    #[arg(long, value_name = "N")]
    max_maintenance_complexity: Option<u32>,
    /// The most of the time that it moves which may be time lost [default: 5]
    #[arg(long, value_name = "PERCENT")]
    acceptable_query_degradation_percentage: Option<f64>,
    /// Warn of a break-even later than this [default: 90]
    #[arg(long, value_name = "DAYS")]
    long_break_even_days: Option<u32>,
    /// Lift every limit that is not given
    #[arg(long)]
    no_limits: bool,
}

impl Arguments {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        let application = self.who.application();
        if !self.measure && application != afs::Application::default() {
            return Err(Error::input(
                "--role and --set go with --measure, and nothing else runs a statement",
            ));
        }
        let (mut options, squad) = (self.options()?, self.models.squad()?);
        let target = self.target.target(console);
        let mut input = match &self.input {
            Some(path) => {
                let text = read_text(path, JSON_LIMIT).await?;
                Input::from_json(&text).map_err(|error| with_next_step(error).context(path.display()))?
            }
            None => recommend::collect(&target).await?,
        };
        input.snapshot_duration_hours = self.snapshot_duration_hours.or(input.snapshot_duration_hours);
        if let Some(name) = &self.engine {
            input.engine =
                Some(if name.eq_ignore_ascii_case("oracle") { Engine::Oracle } else { Engine::PostgreSql });
        }
        if let Some(path) = &self.save_input {
            save(&input, path)?;
        }
        match self.memory.memory().experience(&StateDir::default()) {
            Ok(experience) => options.experience = experience,
            Err(error) => console.note(&format!("The blackboard's measurements were not used: {error}")),
        }
        let mut result = afs::recommend(&input, &options)?;
        if self.measure {
            let mut trying = MeasureOptions::default()
                .application(application)
                .with_rejected(self.all)
                .state_dir(StateDir::default())
                .memory(self.memory.memory())
                .progress(console.progress());
            if let Some(path) = &self.rewritten {
                let text = read_text(path, JSON_LIMIT).await?;
                trying = trying.rewritten_json(&text).map_err(|error| error.context(path.display()))?;
            }
            recommend::measure(&mut result, &input, &target, &trying).await?;
        }
        drop(input);
        if self.models.show_prompt {
            let prompts = [afs::synthesis_prompt(&result)];
            let shown = serde_json::json!({"format_version": afs::FORMAT_VERSION, "prompts": prompts});
            console.result(&shown, |_| afs_report::prompts(&prompts))?;
            return Ok(Exit::Done);
        }
        squad.comment_on(&mut result).await;
        console.kept_result(&result, |result| {
            afs_report::text::recommendation(result, self.details, self.all)
        })?;
        let has_advice = !result.recommendations.is_empty();
        Ok(Exit::of_advice(self.fail_on_advice, has_advice, !result.inconclusive.is_empty()))
    }

    fn options(&self) -> Result<Options> {
        let limits = &self.limits;
        let given = [
            ("min_net_benefit_ms_per_day", limits.min_net_benefit_ms_per_day),
            ("max_storage_overhead_percentage", limits.max_storage_overhead_percentage),
            ("max_compute_overhead_percentage", limits.max_compute_overhead_percentage),
            ("max_maintenance_complexity", limits.max_maintenance_complexity.map(f64::from)),
            ("acceptable_query_degradation_percentage", limits.acceptable_query_degradation_percentage),
            ("long_break_even_days", limits.long_break_even_days.map(f64::from)),
        ];
        let given = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let constraints = if limits.no_limits { Constraints::unlimited() } else { Constraints::default() };
        let mut settings = given.chain(self.thresholds.iter().map(|(name, value)| (name.as_str(), *value)));
        settings.try_fold(Options::default().constraints(constraints), |options, (name, value)| {
            options.set(name, value)
        })
    }
}

fn with_next_step(error: Error) -> Error {
    match error.hint() {
        Some(_) => error,
        None => error.with_hint(
            "give a JSON file with `schema` and `workload`, such as --save-input writes, or use --db",
        ),
    }
}

fn threshold(text: &str) -> Result<(String, f64), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim().replace('-', "_"), value.trim().parse().map_err(|_| "the value must be a number")?))
}

fn save(input: &Input, path: &Path) -> Result<()> {
    let failed = |cause: &dyn std::fmt::Display| Error::io(format_args!("write {}", path.display()), cause);
    let json = serde_json::to_string_pretty(input).map_err(|cause| failed(&cause))?;
    std::fs::write(path, json + "\n").map_err(|cause| failed(&cause))
}
