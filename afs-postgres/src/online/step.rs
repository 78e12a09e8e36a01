//! A change as the steps that make it on a live database, each with its undo and its proof of ownership.

use afs_core::apply::{Action, Blocking};
use afs_core::{
    Catalog, Change, ExistingIndex, Index, IndexPartition, IndexSpread, Table, TableName, quote_ident,
    quote_literal,
};
use afs_sql::{Mode, adoption_guard, renew_partition_undo, script};
use serde::{Deserialize, Serialize};

use super::altered::altered;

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
    /// An index of the user's that is dropped. It is built again under names that start with `draft`.
    DroppedIndex {
        index: ExistingIndex,
        draft: String,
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
    Vacuum,
    /// Something that was there before. `state` is a query for a text that tells how it is now, with the transactions
    /// that wrote it. A definition is written over only while it is as it was planned for.
    Altered {
        what: String,
        state: String,
        is_definition: bool,
    },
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
    /// Whether its table is a partition or heir of the one that the advice is for. Those may go at any time.
    #[serde(default)]
    pub(super) on_part: bool,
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
            Change::DropIndex(index) => {
                let blocking =
                    if index.partitions.is_some() { Blocking::AllBriefly } else { Blocking::Nothing };
                let draft = format!("afs_building_{token}_{}", steps.len());
                (Subject::DroppedIndex { index: index.clone(), draft }, blocking, blocking)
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
            Change::Vacuum { .. } => (Subject::Vacuum, Blocking::Nothing, Blocking::Nothing),
            Change::Policies { .. } | Change::Compression { .. } => {
                (altered(change), Blocking::AllBriefly, Blocking::AllBriefly)
            }
            Change::Autovacuum { .. } | Change::DistinctValues { .. } | Change::Function { .. } => {
                (altered(change), Blocking::Nothing, Blocking::Nothing)
            }
            Change::Denormalization { .. } | Change::StoredColumn { .. } => {
                (Subject::Columns, Blocking::Throughout, Blocking::AllBriefly)
            }
            _ => (Subject::PartitionedTable, Blocking::Throughout, Blocking::Throughout),
        };
        let mode = if matches!(change, Change::DropIndex(_) | Change::Vacuum { .. }) {
            Mode::Online
        } else {
            Mode::Transaction
        };
        let mut printed = script(std::slice::from_ref(change), mode);
        if let Change::StatisticsTarget { table, column, previous, .. } = change {
            restore_partitions(catalog, table, column, *previous, &mut printed.undo);
        }
        let action = |sql: Vec<String>, blocking| Action::new(sql.join(";\n"), blocking);
        steps.push(Step {
            action: action(printed.setup, forward),
            undo: Some(printed.undo).filter(|undo| !undo.is_empty()).map(|undo| action(undo, back)),
            table: change.table().cloned(),
            on_part: change
                .table()
                .and_then(|name| catalog.table(name))
                .is_some_and(|table| !table.inherits.is_empty())
                && subject == Subject::Sample,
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
    let below = catalog.relations().filter(|other| other.parents().any(|parent| parent == table));
    for Table { name, columns, .. } in below {
        let own = columns.iter().find(|found| found.name == column).and_then(|found| found.statistics_target);
        if own != above {
            let (column, target) = (quote_ident(column), own.unwrap_or(-1));
            undo.push(format!("ALTER TABLE IF EXISTS {name} ALTER COLUMN {column} SET STATISTICS {target}"));
        }
        restore_partitions(catalog, name, column, own, undo);
    }
}

fn index_steps(index: &Index, token: &str, steps: &mut Vec<Step>) {
    let name = TableName::new(&index.table.schema, &index.name);
    let is_partitioned = index.partitions.is_some() && index.spread.is_none();
    let printed = |own_name: &str| {
        let mut alone = index.clone();
        (alone.name, alone.partitions) = (own_name.into(), index.partitions.as_ref().map(|_| Vec::new()));
        let mut printed = script(&[Change::Index(alone)], Mode::Online);
        (printed.setup.concat(), printed.undo.pop().unwrap_or_default())
    };
    let subject = if is_partitioned {
        Subject::PartitionedIndex { name: name.clone() }
    } else {
        let draft = TableName::new(&name.schema, format!("afs_building_{token}_{}", steps.len()));
        Subject::Index { name: name.clone(), build: printed(&draft.name).0, draft }
    };
    let (forward, back) = match index.spread {
        Some(IndexSpread::Hypertable) => (Blocking::WritesByChunk, Blocking::AllBriefly),
        _ if is_partitioned => (Blocking::WritesBriefly, Blocking::AllBriefly),
        _ => (Blocking::Nothing, Blocking::Nothing),
    };
    let (setup, undo) = printed(&index.name);
    steps.push(Step {
        action: Action::new(setup, forward),
        undo: Some(Action::new(undo, back)),
        table: Some(index.table.clone()),
        on_part: false,
        subject,
        proof: Proof::default(),
    });
    let first_part = steps.len();
    for IndexPartition { table, name: part_name, partitions, .. } in index.partitions.iter().flatten() {
        let mut part = Index::default();
        part.clone_from(index);
        (part.table, part.name, part.partitions) = (table.clone(), part_name.clone(), partitions.clone());
        index_steps(&part, token, steps);
        let part = TableName::new(&table.schema, part_name);
        steps.extend(is_partitioned.then(|| Step {
            action: Action::new(format!("ALTER INDEX {name} ATTACH PARTITION {part}"), Blocking::AllBriefly),
            undo: None,
            table: Some(table.clone()),
            on_part: true,
            subject: Subject::Attachment { part },
            proof: Proof::default(),
        }));
    }
    steps[first_part..].iter_mut().for_each(|step| step.on_part = true);
}

/// SQL for the oids of a table and of all that lie below it, by partitioning or by inheritance.
pub(super) fn tree_of(oid: &str) -> String {
    format!(
        "(WITH RECURSIVE tree AS (SELECT {oid}::oid AS oid
          UNION SELECT inhrelid FROM tree, pg_catalog.pg_inherits WHERE inhparent = oid) TABLE tree)"
    )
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

    /// The index of the user's that it drops, if it drops one.
    pub fn drops(&self) -> Option<&ExistingIndex> {
        if let Subject::DroppedIndex { index, .. } = &self.subject { Some(index) } else { None }
    }

    /// Where it is an `ANALYZE` or a `VACUUM`, a sentence that says that nothing takes it back.
    pub fn lasting_effect(&self) -> Option<&'static str> {
        match self.subject {
            Subject::Sample => Some("ANALYZE has no undo: the fresh statistics stay."),
            Subject::Vacuum => Some("VACUUM has no undo, and changes no row."),
            _ => None,
        }
    }

    /// Whether it changes one of the user's functions or policies.
    pub fn is_definition(&self) -> bool {
        matches!(self.subject, Subject::Altered { is_definition: true, .. })
    }

    /// The table that it locks.
    pub fn table(&self) -> Option<&TableName> {
        self.table.as_ref()
    }

    /// Gives a step that an earlier release stored today's undo, where its own would lose later changes.
    pub fn renew_undo(&mut self) {
        if let (Subject::PartitionedTable, Some(undo)) = (&self.subject, &mut self.undo)
            && let Some(renewed) = renew_partition_undo(&undo.sql)
        {
            undo.sql = renewed.join(";\n");
        }
    }

    /// What drops an index of this step's that is still under its draft name.
    pub(super) fn drop_draft(&self, draft: &TableName) -> Action {
        match self.action.blocking {
            Blocking::WritesByChunk => Action::new(format!("DROP INDEX {draft}"), Blocking::AllBriefly),
            _ => Action::new(format!("DROP INDEX CONCURRENTLY {draft}"), Blocking::Nothing),
        }
    }

    /// A query for the statements that keep the targets which the tables below its own have been given since.
    pub(super) fn later_targets(&self) -> Option<String> {
        let Subject::StatisticsTarget { column } = &self.subject else { return None };
        let table = self.table_oid();
        Some(format!(
            "SELECT format('ALTER TABLE ONLY %s ALTER COLUMN %I SET STATISTICS %s', part.attrelid::regclass, attname,
                           coalesce(part.attstattarget, -1))
             FROM pg_catalog.pg_attribute whole JOIN pg_catalog.pg_attribute part USING (attname)
             WHERE whole.attrelid = {table} AND attname = {} AND part.attrelid IN {}
               AND part.attstattarget IS DISTINCT FROM whole.attstattarget ORDER BY 1",
            quote_literal(column),
            tree_of(&table)
        ))
    }

    /// What to say of something that this step once set, and can no longer claim.
    pub(super) fn altered_since(&self) -> Option<String> {
        if let Subject::Altered { what, .. } = &self.subject {
            return (!self.proof.made.is_empty())
                .then(|| format!("Left as it is, since it has been altered again: {what}."));
        }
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
            Subject::Altered { state, .. } => return Some(state.clone()),
            Subject::Sample | Subject::Vacuum | Subject::DroppedIndex { .. } => return None,
        };
        Some(format!("SELECT {identity}, xmin FROM pg_catalog.{source}"))
    }

    /// A query for what hangs on its relation or columns, each with its oid.
    pub(super) fn attachments(&self) -> Option<String> {
        let table = self.table_oid();
        let dependants = |of: &str| {
            format!(
                "SELECT concat(o.type, ' ', o.identity) AS what, d.objid
                 FROM pg_catalog.pg_depend d, pg_catalog.pg_identify_object(d.classid, d.objid, d.objsubid) o
                 WHERE d.refclassid = 'pg_class'::regclass AND d.deptype IN ('a', 'n') AND o.type <> 'table' AND {of}"
            )
        };
        let on_table = format!("d.refobjid = {table}");
        match &self.subject {
            Subject::Altered { what, state, is_definition: true } => Some(format!(
                "SELECT concat('version ', left(version, 8), ' of ', {}) AS what, 0::oid AS objid FROM ({state}) state (version)",
                quote_literal(what)
            )),
            // A view's own rule depends on it.
            Subject::View { .. } => Some(dependants(&format!(
                "{on_table} AND d.objid NOT IN (SELECT oid FROM pg_catalog.pg_rewrite WHERE ev_class = {table})"
            ))),
            // The tables below lose the columns too, and with them what they do not merely have from above.
            Subject::Columns => {
                let made: Vec<_> = self.proof.made.iter().map(|column| quote_literal(column)).collect();
                Some(dependants(&format!(
                    "(d.refobjid, d.refobjsubid) IN (
                         SELECT part.attrelid, part.attnum
                         FROM pg_catalog.pg_attribute whole JOIN pg_catalog.pg_attribute part USING (attname)
                         WHERE whole.attrelid = {table} AND part.attrelid IN {}
                           AND concat(whole.attrelid, ' ', whole.attnum) = ANY (ARRAY[{}]::text[]))
                     AND ({on_table} OR o.type <> 'default value'
                          AND d.objid NOT IN (SELECT inhrelid FROM pg_catalog.pg_inherits))",
                    tree_of(&table),
                    made.join(", ")
                )))
            }
            // Its rows are moved by a list of columns that was written out beforehand.
            Subject::PartitionedTable => Some(format!(
                "{} UNION ALL SELECT concat('column ', attname, ' ', format_type(atttypid, atttypmod)), 0
                 FROM pg_catalog.pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped",
                dependants(&on_table)
            )),
            _ => None,
        }
    }

    /// Whether it would lose whatever has been done to its subject since it was planned.
    pub(super) fn overwrites(&self) -> bool {
        self.subject == Subject::PartitionedTable || self.is_definition()
    }

    /// SQL that fails if it would.
    pub(super) fn guard(&self) -> String {
        if self.overwrites() { self.newcomers_guard(&[]) } else { String::new() }
    }

    /// SQL that fails if its undo would drop anything that none of `steps` made.
    pub(super) fn undo_guard(&self, steps: &[Self]) -> String {
        match &self.subject {
            Subject::PartitionedIndex { name } => {
                format!(
                    "{};",
                    adoption_guard(name, &steps.iter().filter_map(Self::index).collect::<Vec<_>>())
                )
            }
            // Its undo compares the two tables by itself.
            Subject::PartitionedTable => String::new(),
            _ => self.newcomers_guard(steps),
        }
    }

    fn index(&self) -> Option<String> {
        self.creates()
            .filter(|_| matches!(self.subject, Subject::Index { .. } | Subject::PartitionedIndex { .. }))
    }

    /// SQL for the oids of what it has made, or begun to.
    fn own_oids(&self) -> Vec<String> {
        let draft = if let Subject::Index { draft, .. } = &self.subject { Some(oid_of(draft)) } else { None };
        let made = self.proof.made.iter().filter(|_| self.creates().is_some()).map(|oid| quote_literal(oid));
        made.chain(draft).collect()
    }

    fn newcomers_guard(&self, steps: &[Self]) -> String {
        let Some(attachments) = self.attachments() else { return String::new() };
        let own = steps.iter().flat_map(Self::own_oids).collect::<Vec<_>>().join(", ");
        let known: Vec<_> = self.proof.attached.iter().map(|what| quote_literal(what)).collect();
        let block = format!(
            "DECLARE newcomers text := (SELECT string_agg(DISTINCT what, ', ') FROM ({attachments}) attached
                                        WHERE what <> ALL (ARRAY[{}]::text[])
                                          AND array_position(ARRAY[{own}]::oid[], objid) IS NULL);
             BEGIN IF newcomers IS NOT NULL THEN
                 RAISE 'it would drop what AFS did not make: %', newcomers USING HINT = 'remove that yourself first';
             END IF; END",
            known.join(", ")
        );
        format!("DO {};", quote_literal(&block))
    }
}
