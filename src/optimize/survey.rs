//! What is read from the source before a fork is made. The statement itself never runs there.

use std::collections::BTreeMap;

use afs_core::{Application, Call, Database, DatabaseInfo, Evidence, Plan, Reach, Result};

use crate::table_digests::table_digests;

/// With fewer reads than this, the source's cache counters say little.
const TELLING_READS: u64 = 10_000;

pub(super) struct Survey {
    pub(super) database: DatabaseInfo,
    pub(super) reach: Reach,
    /// Its plan is the source's, until the fork gives one with real rows and times.
    pub(super) evidence: Evidence,
    pub(super) table_digests: BTreeMap<String, String>,
}

impl Survey {
    /// `every_table` is for proposals that may name tables which the statement does not reach.
    pub(super) async fn take(
        source: &dyn Database,
        application: &Application,
        call: &Call,
        every_table: bool,
    ) -> Result<Self> {
        let session = source.connect(application).await?;
        let mut evidence = Evidence::default();
        evidence.plan = session.explain(call).await?;
        evidence.columns =
            session.describe(call).await?.columns.into_iter().map(|column| column.name).collect();
        let reach = session.reach(call).await?;
        let scope = (reach.complete && !every_table).then_some(reach.tables.as_slice());
        evidence.catalog = session.catalog(scope).await?;
        evidence.engine = session.database().engine;
        evidence.statement = call.statement.clone();
        let table_digests = table_digests(&session.inventory_of(&reach.tables).await?, &reach.tables);
        Ok(Self { database: session.database().clone(), reach, evidence, table_digests })
    }

    /// Ways in which the fork's run of the statement is unlike the source's.
    pub(super) fn differences(&self, on_fork: &Plan) -> Vec<String> {
        let mut warnings = Vec::new();
        let at_source = &self.evidence.plan;
        // A read-only DuckDB file shows no steps of a write.
        let is_bare = at_source.root.children.is_empty() && at_source.tables().is_empty();
        if !is_bare && at_source.shape() != on_fork.shape() {
            let first = at_source.nodes().zip(on_fork.nodes()).find(|(a, b)| a.label() != b.label());
            let example = first.map_or_else(String::new, |(source, fork)| {
                format!(" (the source has {} where the fork has {})", source.label(), fork.label())
            });
            warnings
                .push(format!("The fork plans the statement differently{example}, so the gain may differ."));
        }
        let Some(fork_rate) = on_fork.summary().cache_hit_rate else { return warnings };
        let counters =
            on_fork.tables().into_iter().filter_map(|name| self.evidence.catalog.table(name)?.buffers);
        let (hit, read) = counters.fold((0, 0), |(hit, read), b| (hit + b.shared_hit, read + b.shared_read));
        let source_rate = hit as f64 / (hit + read) as f64;
        if read >= TELLING_READS && fork_rate - source_rate > 0.2 {
            warnings.push(format!(
                "The source finds {:.0}% of these tables' pages in its cache, and the fork {:.0}%. The source \
                 reads from disk what the fork has in memory, so weigh the pages as well as the times.",
                100.0 * source_rate,
                100.0 * fork_rate,
            ));
        }
        warnings
    }
}
