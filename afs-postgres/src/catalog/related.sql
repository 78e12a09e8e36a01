-- The named relations with what is inside them, the tables that point at those, and all that any of them needs.
WITH RECURSIVE edge AS MATERIALIZED (
    SELECT inhparent AS source, inhrelid AS target, false AS is_key FROM pg_inherits
    UNION ALL
    SELECT inhrelid, inhparent, false FROM pg_inherits
    UNION ALL
    SELECT r.ev_class, d.refobjid, false
    FROM pg_rewrite r
    JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
    WHERE d.refclassid = 'pg_class'::regclass AND r.ev_type = '1'
    UNION ALL
    SELECT conrelid, confrelid, true FROM pg_constraint WHERE contype = 'f'
), inside AS (
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE {named}
    UNION
    SELECT target FROM inside JOIN edge ON source = inside.oid AND NOT is_key
), needed AS (
    (SELECT oid FROM inside UNION SELECT source FROM inside JOIN edge ON target = inside.oid AND is_key)
    UNION
    SELECT target FROM needed JOIN edge ON source = needed.oid
)
SELECT to_json(ARRAY(SELECT oid::int8 FROM needed JOIN pg_class USING (oid) WHERE relkind IN ('r', 'p', 'v', 'm', 'f')))
