//! Which statements a change can touch, by what the catalog and the steps' locks show of it.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::check::{Blocks, Step};
use afs_core::{Object, ObjectKind, Reach, TableName};

use crate::workload::Admitted;

/// What a change can do to a statement, the least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Touch {
    #[default]
    None,
    /// It can give it another plan, and a write more to do.
    Plans,
    /// It can change its answer, and its time under the same plan.
    Rows,
}

impl Touch {
    pub fn of_setting(name: &str) -> Self {
        if afs_sql::is_planner_setting(name) && !afs_sql::acts_beyond_the_plan(name) {
            Self::Plans
        } else {
            Self::Rows
        }
    }
}

#[derive(Default)]
pub(super) struct Touched {
    pub everything: Touch,
    pub tables: BTreeMap<TableName, Touch>,
    /// Those whose indexes differ.
    pub indexed: BTreeSet<TableName>,
    /// The names of the indexes that are gone.
    pub dropped: BTreeSet<String>,
    /// Those whose rows of before may break a new constraint: they were changed, or it was not validated.
    pub narrowed: BTreeSet<TableName>,
}

impl Touched {
    pub fn everywhere(everything: Touch) -> Self {
        Self { everything, ..Self::default() }
    }

    pub fn between([before, after]: [&[Object]; 2], steps: &[Step], least: Touch) -> Self {
        type Key<'a> = (ObjectKind, &'a TableName, &'a Option<TableName>, &'a str);
        fn keys(objects: &[Object]) -> BTreeSet<Key<'_>> {
            objects.iter().map(|it| (it.kind, &it.name, &it.table, it.definition.as_str())).collect()
        }
        // A function's name ends in its arguments, and a new one of the same name can take its calls.
        let stem = |name: &TableName| name.name.split('(').next().map(str::to_owned);
        let is_known = |kind, name| before.iter().any(|it| it.kind == kind && stem(&it.name) == stem(name));
        let (mut touched, mut found) = (Self::everywhere(least), Vec::new());
        for &(kind, name, table, _) in keys(before).symmetric_difference(&keys(after)) {
            touched.indexed.extend(table.clone().filter(|_| kind == ObjectKind::Index));
            match (kind, table) {
                // Defaults, checks, indexes and operators call them unseen.
                (ObjectKind::Function | ObjectKind::Extension, _) if is_known(kind, name) => {
                    touched.everything = Touch::Rows;
                }
                (ObjectKind::Table | ObjectKind::View | ObjectKind::MaterializedView, _) => {
                    found.push((name, Touch::Rows));
                }
                (ObjectKind::Policy, Some(table)) => found.push((table, Touch::Rows)),
                (_, Some(table)) => found.push((table, Touch::Plans)),
                (_, None) => {}
            }
        }
        for &(.., table, definition) in keys(after).difference(&keys(before)) {
            touched.narrowed.extend(table.clone().filter(|_| definition.ends_with(" NOT VALID")));
        }
        let indexes = |all: &[Object]| {
            BTreeSet::from_iter(
                all.iter().filter(|it| it.kind == ObjectKind::Index).map(|it| it.name.name.clone()),
            )
        };
        touched.dropped = &indexes(before) - &indexes(after);
        for step in steps {
            touched.narrowed.extend(step.changed.iter().cloned());
            found.extend(step.locks.iter().map(|lock| (&lock.table, Touch::Plans)));
            found.extend(step.changed.iter().chain(&step.rewritten).map(|table| (table, Touch::Rows)));
        }
        let tables = before.iter().chain(after).filter(|it| it.kind == ObjectKind::Table);
        let parents = BTreeMap::from_iter(tables.filter_map(|it| Some((&it.name, it.table.as_ref()?))));
        for (table, touch) in found {
            // Two tables may have swapped places, so the line of parents can be a ring.
            for table in
                std::iter::successors(Some(table), |it| parents.get(it).copied()).take(parents.len() + 1)
            {
                let known = touched.tables.entry(table.clone()).or_default();
                *known = touch.max(*known);
            }
        }
        touched
    }

    pub fn of_table(&self, table: &TableName) -> Touch {
        self.tables.get(table).copied().unwrap_or_default().max(self.everything)
    }

    /// `reach` is the statement's before or after the change.
    pub fn of(&self, admitted: &Admitted, reach: &Reach) -> Touch {
        let unseen = self.tables.values().copied().filter(|_| !reach.complete);
        let own = with_roots(admitted, &reach.tables).map(|table| self.of_table(table));
        own.chain(unseen).fold(self.everything, Touch::max)
    }
}

/// A step's locks go by the names of partitioned tables, and a statement may name a partition.
fn with_roots<'a>(admitted: &'a Admitted, tables: &'a [TableName]) -> impl Iterator<Item = &'a TableName> {
    let root = |name| Some(&admitted.catalog.root(admitted.catalog.table(name)?).name);
    tables.iter().chain(tables.iter().filter_map(root))
}

/// Whether a statement would have waited for a step that blocks.
pub(super) fn waits(admitted: &Admitted, step: &Step) -> bool {
    step.blocks != Blocks::None
        && step.locks.iter().any(|lock| {
            let tables = match lock.blocks {
                Blocks::Reads => &admitted.reach.tables[..],
                Blocks::Writes => &admitted.reach.written,
                Blocks::None => &[],
            };
            with_roots(admitted, tables).any(|table| *table == lock.table)
        })
}
