//! The file.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::{
    Application, DatabaseInfo, Error, Footprint, Operator, Plan, Result, Settings, Statement, TableName,
    refuse_later_format,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::TableShape;

/// Whatever lies deeper is written on one line, so that a column or a condition is one line of a diff.
const INDENTED_LEVELS: usize = 4;

/// A database's schema, settings and workload, and the shape of its rows. It holds no row's value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Snapshot {
    /// See [`FORMAT_VERSION`](afs_core::FORMAT_VERSION).
    pub format_version: u32,
    /// Always `snapshot`.
    pub command: String,
    /// When it was taken, in RFC 3339.
    pub taken_at: String,
    /// The source.
    pub database: DatabaseInfo,
    /// The columns whose commonest values the user let it hold.
    pub kept_columns: Vec<String>,
    /// What it could not describe.
    pub warnings: Vec<String>,
    /// What a stand-in for the source's server needs.
    pub server: Server,
    /// The definitions.
    pub schema: Schema,
    /// The tables that hold rows. A partitioned one stands for its partitions.
    pub tables: Vec<TableShape>,
    /// The workload.
    pub statements: Vec<Recorded>,
    /// What the statistics show to run inside functions.
    pub nested: Vec<String>,
}

/// The source's server, as far as plans depend on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Server {
    /// Its major version.
    pub major: u32,
    /// The options of `CREATE DATABASE` that decide how text is stored and sorted.
    pub locale: Settings,
    /// The sizes that it was started with.
    pub capacity: BTreeMap<String, u32>,
    /// The settings that change a plan, its speed or its answer.
    pub settings: Settings,
    /// Each extension's schema, in the order in which they were installed.
    pub extensions: Vec<(String, String)>,
    /// The roles that the schema and the workload name.
    pub roles: Vec<Role>,
}

/// A role, without its password.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Role {
    /// Its name.
    pub name: String,
    /// Whether it owns tables, or is a superuser.
    pub is_owner: bool,
    /// Whether row-level security passes it over.
    pub bypasses_security: bool,
    /// The roles whose privileges it has.
    pub member_of: Vec<String>,
    /// Its own values of the server's `settings`.
    pub settings: Settings,
}

/// The schema as SQL, without comments or passwords.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Schema {
    /// Types, functions, tables and views.
    pub before_rows: Vec<String>,
    /// Indexes, keys, triggers and policies.
    pub after_rows: Vec<String>,
    /// What gives a view or a function to a role that owns no table, and under whose policies it then reads.
    pub owners: Vec<String>,
    /// The materialized views that hold rows.
    pub materialized_views: Vec<TableName>,
    /// A digest of each table's definition, by which `apply` tells that it is as it was.
    pub table_digests: BTreeMap<String, String>,
}

/// A statement of the workload, with what it cost at the source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recorded {
    /// Its name in results.
    pub id: String,
    /// Who runs it.
    pub application: Application,
    /// Its calls, each with its share. Only those from the user's own files have values.
    pub samples: Vec<(Statement, f64)>,
    /// How often it came up.
    pub calls: f64,
    /// Whether a log or the statistics counted that.
    pub is_counted: bool,
    /// Whether the statistics hold its text twice, as they do for tables of one name in two schemas.
    pub has_twin: bool,
    /// Its time over all calls.
    pub total_ms: Option<f64>,
    /// Its rows over all calls.
    pub rows: Option<f64>,
    /// Its mean call.
    pub footprint: Footprint,
    /// The scans and joins of its plan, which is the generic one where it has no values; absent where it was not planned.
    pub plan: Option<Vec<PlanStep>>,
}

/// A scan or a join, without its conditions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlanStep {
    /// Such as `Seq Scan on public.ride`.
    pub step: String,
    /// The rows that the planner expects.
    pub rows: f64,
    /// Its cost, with that of the steps below it.
    pub cost: f64,
}

impl PlanStep {
    /// The steps that decide how a plan scales. Sorts, hashes and workers come and go with the tables' size.
    pub fn outline(plan: &Plan) -> Vec<Self> {
        let counts = |it: Operator| it.is_scan() || it.is_join();
        let nodes = plan.nodes().filter(|node| counts(node.operator()) || node.index.is_some());
        nodes
            .map(|node| Self { step: node.label(), rows: node.estimated_rows, cost: node.total_cost })
            .collect()
    }
}

impl Snapshot {
    /// A larger file is refused.
    pub const MAX_BYTES: u64 = 256 << 20;

    /// Reads a file's text. `name` is what errors call it.
    pub fn from_json(json: &str, name: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format_version: u64,
            command: Option<String>,
        }
        let refuse = |cause: serde_json::Error| {
            let what = if cause.is_eof() { "is cut short" } else { "is not a snapshot" };
            Error::input(format!("{name} {what}: {cause}")).with_hint("write it again with `afs snapshot`")
        };
        let json = json.trim_start_matches('\u{feff}');
        let Header { format_version, command } = serde_json::from_str(json).map_err(refuse)?;
        refuse_later_format(format_version, format_args!("{name} has format_version"))?;
        match command.as_deref() {
            Some("snapshot") | None => serde_json::from_str(json).map_err(refuse),
            Some(other) => {
                Err(Error::input(format!("{name} is a result of `afs {other}`, and not a snapshot")))
            }
        }
    }

    /// The file's text.
    pub fn to_json(&self) -> String {
        let mut text = String::new();
        indent(&serde_json::json!(self), 0, &mut text);
        text + "\n"
    }

    /// The values that it holds beside its SQL, by column.
    pub fn literals(&self) -> BTreeMap<String, BTreeSet<&str>> {
        let columns =
            self.tables.iter().flat_map(|table| table.columns.iter().map(move |column| (table, column)));
        let found = columns.map(|(table, column)| {
            (format!("{}.{}", table.name, afs_core::quote_ident(&column.name)), column.values.literals())
        });
        found.filter(|(_, literals)| !literals.is_empty()).collect()
    }
}

fn indent(value: &Value, depth: usize, text: &mut String) {
    let (brackets, items): (_, Vec<_>) = match value {
        Value::Object(fields) => {
            ("{}", fields.iter().map(|(name, it)| (format!("{}: ", Value::from(&**name)), it)).collect())
        }
        Value::Array(items) => ("[]", items.iter().map(|it| (String::new(), it)).collect()),
        _ => ("", Vec::new()),
    };
    if depth >= INDENTED_LEVELS || items.is_empty() {
        return text.push_str(&value.to_string());
    }
    for (at, (name, item)) in items.into_iter().enumerate() {
        text.extend([if at == 0 { &brackets[..1] } else { "," }, "\n", &"  ".repeat(depth + 1), &name]);
        indent(item, depth + 1, text);
    }
    text.extend(["\n", &"  ".repeat(depth), &brackets[1..]]);
}
