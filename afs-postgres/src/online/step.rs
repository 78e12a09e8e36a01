//! A change as the steps that make it on a live database, each with its undo and its proof of ownership.

use afs_core::{Catalog, Change, Index, IndexPartition, Table, TableName, quote_ident, quote_literal};
use afs_sql::{Mode, script};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a statement's locks mean for the application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Blocking {
    /// Reads and writes go on, even while it waits.
    Nothing,
    /// Writes pause for no longer than the time limit on one attempt.
    WritesBriefly,
    /// Reads and writes pause for no longer than the time limit on one attempt.
    AllBriefly,
    /// Reads and writes of the table wait until it is done.
    Throughout,
}

/// SQL that runs as one unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Action {
    /// The statements, as a person would run them.
    pub sql: String,
    /// What it holds up.
    pub blocking: Blocking,
}

/// What a step makes, by which the catalog is asked about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub(super) enum Subject {
    /// An index that is built concurrently. That cannot be done in a transaction, so it is built under a name
    /// that only this journal has, and then renamed in one.
    Index {
        name: TableName,
        draft: TableName,
        build: String,
    },
    PartitionedIndex {
        name: TableName,
    },
    Attachment {
        part: TableName,
    },
    Extension {
        name: String,
    },
    Statistics {
        name: TableName,
    },
    StatisticsTarget {
        column: String,
    },
    Sample,
    View {
        name: TableName,
    },
    PartitionedTable,
    Columns,
}

/// How a step's own work is told from anyone else's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Proof {
    /// The transaction that was about to do it. Catalog rows that it wrote carry this number.
    pub transaction: Option<String>,
    /// What those rows stand for, noted once it has committed, since later changes renumber the rows.
    pub made: Vec<String>,
    /// What was attached to the relation when AFS last saw it. More than that would be lost with it.
    pub attached: Vec<String>,
    pub done: bool,
}

/// One step of an online change. It is self-contained, so that a journal of steps is enough to undo them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// What it does.
    pub action: Action,
    /// What takes it back. `ANALYZE` has none, and an attachment goes with its index.
    pub undo: Option<Action>,
    pub(super) table: Option<TableName>,
    pub(super) subject: Subject,
    pub(super) proof: Proof,
}

/// The steps for changes that have been through the gate. `token` has to be new for each journal.
pub fn steps(changes: &[Change], catalog: &Catalog, token: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for change in changes {
        let (subject, forward, back) = match change {
            Change::Index(index) => {
                index_steps(index, token, &mut steps);
                continue;
            }
            Change::Extension { name } => {
                (Subject::Extension { name: name.clone() }, Blocking::Nothing, Blocking::Nothing)
            }
            Change::ExtendedStatistics(statistics) => {
                (Subject::Statistics { name: statistics.name.clone() }, Blocking::Nothing, Blocking::Nothing)
            }
            Change::StatisticsTarget { column, .. } => {
                (Subject::StatisticsTarget { column: column.clone() }, Blocking::Nothing, Blocking::Nothing)
            }
            Change::Analyze { .. } => (Subject::Sample, Blocking::Nothing, Blocking::Nothing),
            Change::MaterializedView { name, .. } => {
                (Subject::View { name: name.clone() }, Blocking::Nothing, Blocking::AllBriefly)
            }
            Change::Denormalization { .. } => (Subject::Columns, Blocking::Throughout, Blocking::AllBriefly),
            _ => (Subject::PartitionedTable, Blocking::Throughout, Blocking::Throughout),
        };
        let mut printed = script(std::slice::from_ref(change), Mode::Transaction);
        if let Change::StatisticsTarget { table, column, previous, .. } = change {
            restore_partitions(catalog, table, column, *previous, &mut printed.undo);
        }
        let action = |sql: Vec<String>, blocking| Action { sql: sql.join(";\n"), blocking };
        steps.push(Step {
            action: action(printed.setup, forward),
            undo: Some(printed.undo).filter(|undo| !undo.is_empty()).map(|undo| action(undo, back)),
            table: change.table().cloned(),
            subject,
            proof: Proof::default(),
        });
    }
    steps
}

/// Setting a target overwrites the partitions' own, so the undo puts those back.
fn restore_partitions(
    catalog: &Catalog,
    table: &TableName,
    column: &str,
    above: Option<i32>,
    undo: &mut Vec<String>,
) {
    for Table { name, columns, .. } in catalog.partitions(table) {
        let own = columns.iter().find(|found| found.name == column).and_then(|found| found.statistics_target);
        if own != above {
            let (column, target) = (quote_ident(column), own.unwrap_or(-1));
            undo.push(format!("ALTER TABLE {name} ALTER COLUMN {column} SET STATISTICS {target}"));
        }
        restore_partitions(catalog, name, column, own, undo);
    }
}

fn index_steps(index: &Index, token: &str, steps: &mut Vec<Step>) {
    let name = TableName::new(&index.table.schema, &index.name);
    let printed = |own_name: &str| {
        let mut alone = index.clone();
        (alone.name, alone.partitions) = (own_name.into(), index.partitions.as_ref().map(|_| Vec::new()));
        let printed = script(&[Change::Index(alone)], Mode::Online);
        (printed.setup.concat(), printed.undo.concat())
    };
    let (subject, forward, back) = if index.partitions.is_some() {
        (Subject::PartitionedIndex { name: name.clone() }, Blocking::WritesBriefly, Blocking::AllBriefly)
    } else {
        let draft = TableName::new(&name.schema, format!("afs_building_{token}_{}", steps.len()));
        let build = printed(&draft.name).0;
        (Subject::Index { name: name.clone(), draft, build }, Blocking::Nothing, Blocking::Nothing)
    };
    let (setup, undo) = printed(&index.name);
    steps.push(Step {
        action: Action { sql: setup, blocking: forward },
        undo: Some(Action { sql: undo, blocking: back }),
        table: Some(index.table.clone()),
        subject,
        proof: Proof::default(),
    });
    for IndexPartition { table, name: part_name, partitions, .. } in index.partitions.iter().flatten() {
        let mut part = Index::default();
        part.clone_from(index);
        (part.table, part.name, part.partitions) = (table.clone(), part_name.clone(), partitions.clone());
        index_steps(&part, token, steps);
        let part = TableName::new(&table.schema, part_name);
        steps.push(Step {
            action: Action {
                sql: format!("ALTER INDEX {name} ATTACH PARTITION {part}"),
                blocking: Blocking::AllBriefly,
            },
            undo: None,
            table: Some(table.clone()),
            subject: Subject::Attachment { part },
            proof: Proof::default(),
        });
    }
}

/// SQL for a relation's oid, or NULL. It takes no lock.
pub(super) fn oid_of(name: &TableName) -> String {
    format!("pg_catalog.to_regclass({})", quote_literal(&name.to_string()))
}

impl Step {
    /// The name of the object that it creates, if it creates one by name.
    pub fn creates(&self) -> Option<String> {
        match &self.subject {
            Subject::Index { name, .. }
            | Subject::PartitionedIndex { name }
            | Subject::Statistics { name }
            | Subject::View { name } => Some(name.to_string()),
            Subject::Extension { name } => Some(format!("extension {}", quote_ident(name))),
            _ => None,
        }
    }

    /// Whether it only takes fresh statistics, which nothing can take back.
    pub fn is_analyze(&self) -> bool {
        self.subject == Subject::Sample
    }

    /// The table that it locks.
    pub fn table(&self) -> Option<&TableName> {
        self.table.as_ref()
    }

    /// What to say of a statistics target that this step once set, and can no longer claim.
    pub(super) fn altered_target(&self) -> Option<String> {
        let (Subject::StatisticsTarget { column }, Some(table)) = (&self.subject, &self.table) else {
            return None;
        };
        let column = quote_ident(column);
        (!self.proof.made.is_empty()).then(|| {
            format!("The statistics target of {table}.{column} was left: the column has been altered since.")
        })
    }

    fn table_oid(&self) -> String {
        self.table.as_ref().map_or_else(|| "NULL".into(), oid_of)
    }

    /// A query for the catalog rows that it would have written: what each stands for, and its transaction.
    pub(super) fn probe(&self) -> Option<String> {
        let table = self.table_oid();
        let columns = format!("pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped");
        let (identity, source) = match &self.subject {
            Subject::Index { name, .. } | Subject::PartitionedIndex { name } | Subject::View { name } => {
                ("oid", format!("pg_class WHERE oid = {}", oid_of(name)))
            }
            Subject::PartitionedTable => ("oid", format!("pg_class WHERE oid = {table}")),
            Subject::Attachment { part } => {
                ("inhparent", format!("pg_inherits WHERE inhrelid = {}", oid_of(part)))
            }
            Subject::Extension { name } => {
                ("oid", format!("pg_extension WHERE extname = {}", quote_literal(name)))
            }
            Subject::Statistics { name } => {
                let (schema, name) = (quote_literal(&quote_ident(&name.schema)), quote_literal(&name.name));
                (
                    "oid",
                    format!(
                        "pg_statistic_ext WHERE stxnamespace = to_regnamespace({schema}) AND stxname = {name}"
                    ),
                )
            }
            // A target has no oid, and its value alone would claim the same value set again by anyone.
            Subject::StatisticsTarget { column } => {
                ("concat(attstattarget, xmin)", format!("{columns} AND attname = {}", quote_literal(column)))
            }
            Subject::Columns => ("concat(attrelid, ' ', attnum)", columns),
            Subject::Sample => return None,
        };
        Some(format!("SELECT {identity}, xmin FROM pg_catalog.{source}"))
    }

    /// A query for what would go, without a word from the server, when its relation or columns are dropped.
    pub(super) fn attachments(&self) -> Option<String> {
        let table = self.table_oid();
        let dependants = format!(
            "SELECT concat(o.type, ' ', o.identity) AS what
             FROM pg_catalog.pg_depend d, pg_catalog.pg_identify_object(d.classid, d.objid, d.objsubid) o
             WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = {table} AND d.deptype = 'a'
               AND o.type <> 'table'"
        );
        match self.subject {
            Subject::View { .. } => Some(dependants),
            Subject::Columns => {
                let made: Vec<_> = self.proof.made.iter().map(|column| quote_literal(column)).collect();
                Some(format!(
                    "{dependants} AND concat(d.refobjid, ' ', d.refobjsubid) = ANY (ARRAY[{}]::text[])",
                    made.join(", ")
                ))
            }
            // Its rows are moved by a list of columns that was written out beforehand.
            // The partitions go too, each with whatever it has of its own.
            Subject::PartitionedTable => {
                let parts =
                    format!("(SELECT relid FROM pg_catalog.pg_partition_tree({table}) WHERE level > 0)");
                Some(format!(
                    "{dependants} UNION ALL SELECT concat('column ', attname, ' ', format_type(atttypid, atttypmod))
                     FROM pg_catalog.pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped
                     UNION ALL SELECT concat('index ', indexrelid::regclass)
                     FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid
                     WHERE NOT c.relispartition AND indrelid IN {parts}
                     UNION ALL SELECT concat('trigger ', tgname, ' on ', tgrelid::regclass)
                     FROM pg_catalog.pg_trigger WHERE NOT tgisinternal AND tgparentid = 0 AND tgrelid IN {parts}
                     UNION ALL SELECT concat('constraint ', conname, ' on ', conrelid::regclass)
                     FROM pg_catalog.pg_constraint
                     WHERE contype IN ('c', 'f') AND coninhcount = 0 AND conparentid = 0 AND conrelid IN {parts}"
                ))
            }
            _ => None,
        }
    }

    /// SQL that fails if the relation has gained anything since [`Proof::attached`] was noted.
    pub(super) fn guard(&self) -> String {
        let Some(attachments) = self.attachments() else { return String::new() };
        let known: Vec<_> = self.proof.attached.iter().map(|what| quote_literal(what)).collect();
        let block = format!(
            "DECLARE newcomers text := (SELECT string_agg(DISTINCT what, ', ') FROM ({attachments}) attached
                                        WHERE what <> ALL (ARRAY[{}]::text[]));
             BEGIN IF newcomers IS NOT NULL THEN
                 RAISE 'it would drop what AFS did not make: %', newcomers USING HINT = 'remove that yourself first';
             END IF; END",
            known.join(", ")
        );
        format!("DO {};", quote_literal(&block))
    }
}
