-- Stands for every object that the inventory does not list. Changing one writes a new version of a catalog row,
-- at another place, and reading those places is far quicker than printing definitions.
UNION ALL
SELECT 'rest', '', '', NULL, count(*) || ' ' || coalesce(sum(hashtid(place)), 0), 0, true
FROM (
    WITH listed (oid) AS (
        SELECT oid FROM relation UNION ALL SELECT objid FROM member WHERE classid = 'pg_class'::regclass
    ), other AS MATERIALIZED (
        SELECT oid, ctid FROM pg_class
        WHERE relnamespace = ANY (ARRAY(SELECT oid FROM schema)) AND relkind <> 'c'
          AND oid NOT IN (SELECT oid FROM listed UNION ALL
                          SELECT indexrelid FROM pg_index WHERE indrelid = ANY (ARRAY(SELECT oid FROM listed)))
    )
    SELECT ctid FROM other
    UNION ALL
    SELECT ctid FROM (
        SELECT attrelid, ctid FROM pg_attribute WHERE attnum > 0
        UNION ALL SELECT adrelid, ctid FROM pg_attrdef
        UNION ALL SELECT conrelid, ctid FROM pg_constraint
        UNION ALL SELECT indrelid, ctid FROM pg_index
        UNION ALL SELECT inhrelid, ctid FROM pg_inherits
        UNION ALL SELECT polrelid, ctid FROM pg_policy
        UNION ALL SELECT ev_class, ctid FROM pg_rewrite
        UNION ALL SELECT seqrelid, ctid FROM pg_sequence
        UNION ALL SELECT stxrelid, ctid FROM pg_statistic_ext
        UNION ALL SELECT tgrelid, ctid FROM pg_trigger WHERE NOT tgisinternal) part (owner, ctid)
    -- As a value it is always looked up in a hash table, whatever the catalog's own statistics say.
    WHERE (owner IN (SELECT oid FROM other)) IS TRUE
    UNION ALL
    SELECT ctid FROM (
        SELECT tableoid, oid, pronamespace, ctid FROM pg_proc
        UNION ALL SELECT tableoid, oid, typnamespace, ctid FROM pg_type WHERE typtype IN ('d', 'e', 'r')
        UNION ALL SELECT tableoid, oid, oid, ctid FROM pg_namespace) loose (classid, objid, namespace, ctid)
    WHERE namespace = ANY (ARRAY(SELECT oid FROM schema)) AND (classid, objid) NOT IN (SELECT * FROM member)
) version (place)
