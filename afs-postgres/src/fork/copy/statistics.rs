//! Giving a copy the source's planner statistics, stale ones included: they may be why the query is slow.

use afs_core::{Result, quote_literal};
use serde_json::value::RawValue;

use super::selection::{Selection, bare};
use crate::fork::link::{Link, text_array};
use crate::fork::some_of;

/// The source's statistics for the copied relations and their indexes.
pub(super) struct Statistics {
    /// The relations whose statistics the role can see. If one has none here, it has none at the source.
    visible: Vec<String>,
    analysed: Vec<String>,
    columns: Box<RawValue>,
}

impl Statistics {
    pub(super) async fn read(source: &Link, selection: &Selection) -> Result<Self> {
        let visible: Vec<String> = source
            .column(&format!(
                "WITH copied AS ({}) SELECT oid::regclass::text FROM (
                     SELECT oid FROM copied WHERE relkind IN ('r', 'p', 'm') AND NOT row_security_active(oid)
                     UNION SELECT x.oid FROM pg_index i JOIN copied ON copied.oid = i.indrelid
                           JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_am m ON m.oid = x.relam
                           WHERE i.indexprs IS NOT NULL AND m.amname = 'btree') AS relations
                 WHERE has_table_privilege(oid, 'SELECT')",
                selection.in_catalog()
            ))
            .await?;
        let names = text_array(&visible);
        let columns = format!(
            "SELECT format('%I.%I', schemaname, tablename) AS relation, attname AS name, inherited, null_frac, \
                    avg_width, n_distinct, most_common_vals::text AS common, most_common_freqs::text AS frequencies, \
                    histogram_bounds::text AS histogram, correlation \
             FROM pg_stats WHERE tablename = ANY ({}) AND format('%I.%I', schemaname, tablename) = ANY ({names})",
            bare(&names)
        );
        Ok(Self {
            visible,
            analysed: source.column(&format!("SELECT DISTINCT relation FROM ({columns}) AS c")).await?,
            columns: source
                .value(&format!("SELECT coalesce(json_agg(c), '[]') FROM ({columns}) AS c"))
                .await?,
        })
    }

    /// Returns warnings. Only a superuser can write statistics.
    pub(super) async fn write(
        &self,
        fork: &Link,
        selection: &Selection,
        superuser: bool,
    ) -> Result<Vec<String>> {
        for relation in
            selection.relations.iter().filter(|relation| relation.has_rows || relation.kind == 'p')
        {
            let hidden = !self.visible.contains(&relation.name);
            if self.analysed.contains(&relation.name) || (hidden && relation.counted_pages > 0) {
                fork.run(&format!("ANALYZE {}", relation.name)).await?;
            }
        }
        let relations = quote_literal(&serde_json::json!(selection.relations).to_string());
        let sized = format!(
            "SELECT t.*, to_regclass(t.name) AS relation, \
                    pg_relation_size(to_regclass(t.name)) / current_setting('block_size')::float8 \
                      / nullif(t.pages, 0) AS scale \
             FROM json_to_recordset({relations}) \
               AS t (name text, has_rows bool, pages int8, counted_pages int8, counted_rows float4, visible_pages int8) \
             WHERE t.has_rows"
        );
        let mut warnings = Vec::new();
        let bloated: Vec<String> =
            fork.column(&format!("SELECT name FROM ({sized}) t WHERE pages > 128 AND scale < 0.7")).await?;
        if !bloated.is_empty() {
            warnings.push(format!(
                "The copy of {} is much smaller than the source's, which holds dead space.",
                some_of(&bloated)
            ));
        }
        let failure = if superuser {
            fork.run(&self.script(&sized)).await.err().map(|error| error.message().to_owned())
        } else {
            Some("only a superuser can set them".to_owned())
        };
        warnings.extend(failure.map(|why| {
            format!("The fork has fresh statistics and not the source's ({why}), so it cannot show that those are stale.")
        }));
        Ok(warnings)
    }

    fn script(&self, sized: &str) -> String {
        let carried = format!(
            "WITH carried AS (SELECT * FROM json_to_recordset({}) AS c (relation text, name text, inherited bool, \
             null_frac float4, avg_width int, n_distinct float4, common text, frequencies float4[], histogram text, \
             correlation float4))",
            quote_literal(self.columns.get())
        );
        // The planner multiplies rows per counted page by the pages that there are now. Scaling the counted pages
        // as the copy has scaled the real ones keeps its estimate.
        format!(
            "{carried}\n{};
             {carried} DELETE FROM pg_statistic s USING pg_attribute a
             WHERE (a.attrelid, a.attnum) = (s.starelid, s.staattnum) AND a.attrelid::regclass::text = ANY ({})
               AND NOT EXISTS (SELECT FROM carried c WHERE (c.relation, c.name, c.inherited)
                                                         = (a.attrelid::regclass::text, a.attname, s.stainherit));
             UPDATE pg_class SET relpages = ceil(scaled.pages),
                 reltuples = t.counted_rows * coalesce(ceil(scaled.pages) / nullif(scaled.pages, 0), 1),
                 relallvisible = round(t.visible_pages * coalesce(t.scale, 1))
             FROM ({sized}) t, round((t.counted_pages * coalesce(t.scale, 1))::numeric, 6) AS scaled (pages)
             WHERE oid = t.relation",
            include_str!("statistics.sql"),
            text_array(&self.visible)
        )
    }
}
