//! Advice as a migration file, for a team that changes its schema only through migrations.

use afs_core::apply::ApplyStatus;
use afs_core::{Catalog, Change, Error, FORMAT_VERSION, Kind, Result};
use afs_sql::{Framework, MigrationFile};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::advice::Advice;
use crate::Target;

/// A migration, as `--json` prints it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Migration {
    /// See [`FORMAT_VERSION`].
    pub format_version: u32,
    /// Always `apply --emit`.
    #[serde(default)]
    pub command: String,
    /// Always `planned`: nothing has been changed.
    pub status: ApplyStatus,
    /// The file.
    #[serde(flatten)]
    pub file: MigrationFile,
}

/// Prints the advice and its undo as a migration that follows the one named in `after`.
///
/// The statements are gated again against the target's catalog, which is only read. With no target, only indexes,
/// statistics and maintenance can be emitted.
pub async fn emit(
    advice: &Advice,
    target: Option<&Target>,
    framework: Framework,
    after: Option<&str>,
) -> Result<Migration> {
    target.map_or(Ok(()), |target| target.require_postgres("apply --emit"))?;
    let changes = match target {
        _ if advice.changes.is_empty() => Vec::new(),
        Some(target) => {
            let catalog = target.source()?.connect(&advice.application()).await?.catalog(None).await?;
            let mut changes = advice.gate(&as_before(catalog.clone(), &advice.changes))?;
            for (index, _) in &advice.drops {
                let mut there = catalog.table(&index.table).into_iter().flat_map(|table| &table.indexes);
                if there.any(|it| it.name == index.name && it.unique) {
                    return Err(Error::refused(format!(
                        "{} cannot be dropped: it enforces uniqueness",
                        index.full_name()
                    )));
                }
                changes.push(Change::DropIndex(index.clone()));
            }
            changes
        }
        None => plain_changes(advice)?,
    };
    let mut notes = advice.warnings.clone();
    for one in &advice.statements {
        let settings: Vec<_> = one.settings.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        if !settings.is_empty() {
            notes.push(format!(
                "The application should also run {} with {}.",
                one.name(),
                settings.join(", ")
            ));
        }
        notes.extend(
            one.handed_over()
                .map(|query| format!("The application should also replace {} by:\n{query}", one.name())),
        );
    }
    let file = afs_sql::emit(&changes, framework, after, &notes)?;
    Ok(Migration {
        format_version: FORMAT_VERSION,
        command: "apply --emit".to_owned(),
        status: ApplyStatus::Planned,
        file,
    })
}

/// The advice may have been applied to this database already, and the migration is for the next one.
fn as_before(mut catalog: Catalog, changes: &[Change]) -> Catalog {
    catalog.taken_names.clear();
    for change in changes {
        match change {
            Change::Extension { name } => drop(catalog.extensions.remove(name)),
            Change::MaterializedView { name, .. } => catalog.tables.retain(|table| table.name != *name),
            Change::Function { name, arguments, before, .. } => {
                let routines = catalog.routines.get_mut(&name.name).into_iter().flatten();
                let own = routines.filter(|it| it.name == *name && it.argument_types() == *arguments);
                own.for_each(|routine| routine.definition.clone_from(before));
            }
            Change::Index(index) => {
                for part in index.partitions.iter().flatten() {
                    let tables = catalog.tables.iter_mut().filter(|table| table.name == part.table);
                    tables.for_each(|table| table.indexes.retain(|other| other.name != part.name));
                }
            }
            _ => {}
        }
        let Some(table) = catalog.tables.iter_mut().find(|table| Some(&table.name) == change.table()) else {
            continue;
        };
        match change {
            Change::Index(index) => table.indexes.retain(|other| other.name != index.name),
            Change::ExtendedStatistics(own) => {
                table.extended_statistics.retain(|other| other.name != own.name)
            }
            Change::Autovacuum { parameters, .. } => {
                table.parameters.retain(|name, _| !parameters.contains_key(name))
            }
            Change::DistinctValues { column, .. } => {
                table
                    .columns
                    .iter_mut()
                    .filter(|other| other.name == *column)
                    .for_each(|it| it.sets_distinct = false);
            }
            Change::Compression { column, previous, .. } => {
                let own = table.columns.iter_mut().filter(|other| other.name == *column);
                own.for_each(|column| column.compression.clone_from(previous));
            }
            Change::Policies { before, .. } => table.policies.clone_from(before),
            Change::StatisticsTarget { column, previous, .. } => {
                table
                    .columns
                    .iter_mut()
                    .filter(|other| other.name == *column)
                    .for_each(|column| column.statistics_target = *previous);
            }
            _ => {}
        }
    }
    catalog
}

/// With no catalog to gate against, only changes that are printed from their parts, one statement each, will do.
fn plain_changes(advice: &Advice) -> Result<Vec<Change>> {
    let heavy = advice
        .changes
        .iter()
        .filter_map(Change::kind)
        .any(|kind| kind.is_heavy() || kind == Kind::Definition);
    let single =
        |sql: &String| !sql.contains('\\') && afs_sql::split(sql).is_ok_and(|parts| parts == [sql.as_str()]);
    // Those that were not read as a tuning's drops are the gate's to refuse.
    let drops = advice.changes.iter().filter(|change| matches!(change, Change::DropIndex(_))).count();
    if heavy || drops > advice.drops.len() || !advice.setup.iter().all(single) {
        return Err(Error::input("this advice has to be checked against a database before it is emitted")
            .with_hint("give --db"));
    }
    Ok(advice.changes.clone())
}
