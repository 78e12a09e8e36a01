-- A row for each table and for each of its indexes, summed over the tables below it. It joins no two long lists,
-- since the planner knows too little of them to do that well.
SET LOCAL jit = off;
WITH RECURSIVE tree (top, part) AS (
    SELECT c.oid, c.oid FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'm', 'p') AND NOT relispartition AND nspname NOT IN ('pg_catalog', 'information_schema')
      AND NOT (nspname = '_timescaledb_internal' AND relname ~ '_chunk$')
    UNION
    SELECT top, unnest(ARRAY(SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent = part)) FROM tree
), indexes AS (
    SELECT top, index, part = top AS is_own, pg_catalog.pg_stat_get_numscans(index) AS scans,
           pg_catalog.pg_relation_size(index) AS bytes,
           -- A chunk's index is tied to its hypertable's by nothing but being defined alike.
           substring(pg_catalog.pg_get_indexdef(index) FROM ' USING .*') AS definition
    FROM tree, unnest(ARRAY(SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid = part)) index
), counted AS (
    SELECT top, NULL::oid AS index, true AS is_own,
           sum(pg_catalog.pg_stat_get_tuples_inserted(part)) AS first,
           sum(pg_catalog.pg_stat_get_tuples_updated(part)) AS second,
           sum(pg_catalog.pg_stat_get_tuples_hot_updated(part)) AS third,
           sum(pg_catalog.pg_stat_get_tuples_deleted(part)) AS fourth
    FROM tree GROUP BY top
    UNION ALL
    SELECT top, index, is_own, scans + coalesce(sum(scans) FILTER (WHERE NOT is_own) OVER alike, 0),
           bytes + coalesce(sum(bytes) FILTER (WHERE NOT is_own) OVER alike, 0), 0, 0
    FROM indexes WINDOW alike AS (PARTITION BY top, definition)
)
SELECT (SELECT nspname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = top),
       (SELECT relname FROM pg_catalog.pg_class WHERE oid = top),
       (SELECT relname FROM pg_catalog.pg_class WHERE oid = index), first, second, third, fourth
FROM counted WHERE is_own
