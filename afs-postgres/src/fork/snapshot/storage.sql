-- One row for each table that is no partition, in the shape of `Storage`. `user_relation` is given.
SELECT json_build_object('schema', n.nspname, 'name', c.relname) AS name, parts.*,
       CASE WHEN NOT (has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'))
            THEN 'the snapshot''s role may not read it'
            WHEN row_security_active(c.oid) THEN 'row-level security hides rows from the snapshot''s role'
            WHEN EXISTS (SELECT FROM pg_partition_tree(c.oid) JOIN pg_foreign_table ON ftrelid = relid)
            THEN 'some of its rows are on another server'
       END AS obstacle,
       ARRAY(SELECT x.relname FROM pg_constraint JOIN pg_class x ON x.oid = conindid
             WHERE conrelid = c.oid AND contype = 'x') AS exclusions
FROM user_relation c JOIN pg_namespace n ON n.oid = c.relnamespace,
LATERAL (SELECT coalesce(sum(pg_relation_size(p.oid)), 0) / current_setting('block_size')::int AS pages,
                coalesce(sum(p.relpages), 0) AS counted_pages, coalesce(sum(p.relallvisible), 0) AS visible_pages,
                coalesce(sum(pg_total_relation_size(p.oid)), 0) AS bytes
         FROM pg_class p
         WHERE p.relkind = 'r' AND p.oid = ANY (c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)))) parts
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
ORDER BY n.nspname, c.relname
