-- The names that the application's search path finds and the login's does not, each with its schema.
SELECT coalesce(json_object_agg(name, nspname), '{}') FROM (
    SELECT DISTINCT ON (name) name, nspname, is_visible
    FROM (SELECT proname, pronamespace, pg_function_is_visible(oid) FROM pg_proc
          UNION ALL SELECT typname, typnamespace, pg_type_is_visible(oid) FROM pg_type WHERE typtype <> 'c'
          UNION ALL SELECT opcname, opcnamespace, pg_opclass_is_visible(oid) FROM pg_opclass
          UNION ALL SELECT collname, collnamespace, pg_collation_is_visible(oid) FROM pg_collation
          UNION ALL SELECT cfgname, cfgnamespace, pg_ts_config_is_visible(oid) FROM pg_ts_config
         ) object (name, oid, is_visible)
    JOIN pg_namespace USING (oid)
    WHERE nspname = ANY ({path}) OR nspname = 'pg_catalog'
    ORDER BY name, array_position({path}, nspname) NULLS FIRST, is_visible) nearest
WHERE NOT is_visible AND nspname <> 'pg_catalog'
