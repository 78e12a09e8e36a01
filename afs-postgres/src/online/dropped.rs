//! An index of the user's that a step drops: whether it is gone, and making it again.

use afs_core::apply::Blocking;
use afs_core::{Error, ExistingIndex, Result, TableName, quote_ident};
use afs_sql::{Mode, rebuild};

use super::patience::{Wait, Work};
use super::step::{Step, oid_of};
use super::{LIMIT, Online, Presence, value};
use crate::indexes::read_indexes;

/// With an oid after it, this much of a name still fits in one.
const STEM_BYTES: usize = 52;

impl Online {
    /// Whether the index is valid; absent where there is none, or its name is another's. The server may print a
    /// condition differently once it has read it back, so those are not compared.
    async fn standing(&self, index: &ExistingIndex) -> Result<Option<bool>> {
        let is_it = |now: &ExistingIndex| {
            (&now.table, &now.definition, now.predicate.is_some())
                == (&index.table, &index.definition, index.predicate.is_some())
        };
        let found = read_indexes(&*self.observer, Some(&index.full_name())).await?.pop();
        Ok(found.filter(|found| is_it(&found.index)).map(|found| found.is_valid))
    }

    async fn oid(&self, relation: &TableName) -> Result<Option<String>> {
        value(&*self.worker, &format!("SELECT {}::oid", oid_of(relation))).await
    }

    /// A drop leaves no catalog row to know it by, so it is the step's own once that has set about it.
    pub(super) async fn presence_of_drop(&self, step: &Step, index: &ExistingIndex) -> Result<Presence> {
        Ok(match self.standing(index).await? {
            _ if step.proof.transaction.is_none() => Presence::Absent,
            Some(true) => Presence::Absent,
            Some(false) => Presence::Begun,
            None => Presence::Ours,
        })
    }

    /// Makes what is missing of an index. It gets its name only together with its comment and marks, and a
    /// partitioned one is valid only with its last part, so this can be cut short anywhere.
    pub(super) async fn rebuild(&self, step: &Step, index: &ExistingIndex, stem: &str) -> Result<()> {
        let (name, table, wait) = (index.full_name(), &index.table, &mut Wait::up_to(self.options.deadline));
        let Some(oid) = self.oid(table).await? else {
            return Err(
                Error::refused(format!("{table} is gone")).with_hint("give the table its old name back")
            );
        };
        let standing = self.standing(index).await?;
        if standing.is_none() && self.oid(&name).await?.is_some() {
            return Err(Error::refused(format!("the name {name} has been taken since"))
                .with_hint("rename what has it"));
        }
        let mut alone = index.clone();
        alone.partitions.iter_mut().for_each(Vec::clear);
        let mut sql = rebuild(&alone, Mode::Online);
        let Some(known) = &index.partitions else {
            if standing == Some(true) {
                return Ok(());
            }
            // A concurrent drop that was cut short leaves its index invalid.
            self.drop_draft(step, &name, wait).await?;
            alone.name = format!("{stem}_{oid}");
            let draft = alone.full_name();
            self.build_draft(step, table, &draft, &rebuild(&alone, Mode::Online)[0], wait).await?;
            sql[0] = format!("ALTER INDEX {draft} RENAME TO {}", quote_ident(&index.name));
            return self.briefly(&sql.join(";\n"), Blocking::Nothing, table).await;
        };
        if standing.is_none() {
            self.briefly(&sql.join(";\n"), Blocking::WritesBriefly, table).await?;
        }
        // Partitions come and go, and one that is made from now on gets its part from the server.
        let lacking = format!(
            "SELECT nspname, relname, c.oid, relkind FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class c ON c.oid = inhrelid
             JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
             WHERE inhparent = {oid} AND relkind <> 'f' AND c.oid NOT IN (
                 SELECT indrelid FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_index ON indexrelid = inhrelid
                 WHERE inhparent = {} AND indisvalid) ORDER BY 1, 2",
            oid_of(&name)
        );
        for row in self.worker.query(&lacking, LIMIT).await? {
            let [schema, own, oid, kind] = [0, 1, 2, 3].map(|at| row[at].clone().unwrap_or_default());
            let partition = TableName::new(schema, own);
            let part = known.iter().find(|part| part.table == partition).cloned().unwrap_or_else(|| {
                let mut part = alone.clone();
                part.name = format!("{}_{oid}", &index.name[..index.name.floor_char_boundary(STEM_BYTES)]);
                (part.table, part.comment, part.partitions) =
                    (partition.clone(), None, (kind == "p").then(Vec::new));
                part
            });
            Box::pin(self.rebuild(step, &part, stem)).await?;
            let attach = format!("ALTER INDEX {name} ATTACH PARTITION {}", part.full_name());
            self.briefly(&attach, Blocking::AllBriefly, &partition).await?;
        }
        if self.standing(index).await? == Some(false) {
            return Err(Error::refused(format!("{name} stays invalid, since a partition has no part of it"))
                .with_hint("detach the foreign partitions"));
        }
        Ok(())
    }

    async fn briefly(&self, sql: &str, blocking: Blocking, table: &TableName) -> Result<()> {
        let work = Work { sql, blocking, table: Some(table), lockable: true, guard: String::new() };
        self.transact(&work, &mut Wait::up_to(self.options.deadline), &mut |_| Ok(())).await
    }
}
