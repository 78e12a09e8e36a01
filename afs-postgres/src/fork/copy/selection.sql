-- The relations whose rows a copy needs, starting from those in `named`.
, edge (origin, target) AS (
    SELECT inhparent, inhrelid FROM pg_inherits
    UNION SELECT conrelid, confrelid FROM pg_constraint WHERE contype = 'f'
    UNION SELECT r.ev_class, d.refobjid FROM pg_rewrite r JOIN pg_depend d
          ON d.classid = r.tableoid AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
    UNION SELECT p.polrelid, d.refobjid FROM pg_policy p JOIN pg_depend d
          ON d.classid = p.tableoid AND d.objid = p.oid AND d.refclassid = 'pg_class'::regclass
), needed (oid) AS (
    SELECT oid FROM named UNION SELECT target FROM edge JOIN needed ON origin = needed.oid
)
SELECT c.oid::regclass::text AS name,
       c.relkind AS kind,
       c.relkind = 'r' OR (c.relkind = 'm' AND c.relispopulated) AS has_rows,
       (SELECT coalesce(string_agg(quote_ident(attname), ', ' ORDER BY attnum), '') FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '') AS columns,
       way.oid::regclass::text AS read_through,
       -- The bounds let the server skip the other partitions.
       CASE WHEN way.oid <> c.oid
            THEN format('tableoid = %s AND %s', c.oid, coalesce(pg_get_partition_constraintdef(c.oid), 'true'))
       END AS condition,
       coalesce(row_security_active(way.oid), false) AS filtered,
       c.relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AS is_heap,
       pg_total_relation_size(c.oid) AS bytes,
       pg_relation_size(c.oid) / current_setting('block_size')::int AS pages,
       -- A partitioned table that has been analysed has -1.
       abs(c.relpages) AS counted_pages,
       c.reltuples AS counted_rows,
       c.relallvisible AS visible_pages
FROM user_relation c
JOIN needed USING (oid)
-- A grant on a partitioned table does not cover its partitions, but their rows can be read through it.
LEFT JOIN LATERAL (
    SELECT up.oid
    FROM (SELECT c.oid, 0 UNION ALL SELECT * FROM pg_partition_ancestors(c.oid) WITH ORDINALITY) AS up (oid, height)
    JOIN pg_class k ON k.oid = up.oid
    WHERE has_table_privilege(up.oid, 'SELECT') AND has_schema_privilege(k.relnamespace, 'USAGE')
    ORDER BY row_security_active(up.oid), up.height LIMIT 1
) AS way ON true
ORDER BY 1
