WITH function AS (
    SELECT proname, max(provolatile::text) AS volatility, bool_or(prokind = 'a') AS aggregates,
           bool_or(proretset) AS returns_set
    FROM pg_proc WHERE prokind <> 'p' GROUP BY proname
), schema AS (
    SELECT oid, nspname FROM pg_namespace
    WHERE oid IN (SELECT relnamespace FROM pg_class WHERE oid = ANY ({oids}))
       OR nspname = ANY (current_schemas(false))
)
SELECT json_build_object(
    'version', current_setting('server_version_num')::int,
    'search_path', current_schemas(false),
    'extensions', (SELECT coalesce(json_object_agg(extname, nspname), '{}')
                   FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace),
    'available_extensions', ARRAY(SELECT name FROM pg_available_extensions),
    'functions', (SELECT json_object_agg(
                      proname, CASE volatility WHEN 'i' THEN 'immutable' WHEN 's' THEN 'stable' ELSE 'volatile' END)
                  FROM function),
    'aggregates', ARRAY(SELECT proname FROM function WHERE aggregates),
    'set_functions', ARRAY(SELECT proname FROM function WHERE returns_set),
    'taken_names', ARRAY(
        SELECT json_build_object('schema', nspname, 'name', name)
        FROM (SELECT relnamespace, relname FROM pg_class
              UNION ALL SELECT stxnamespace, stxname FROM pg_statistic_ext) object (oid, name)
        JOIN schema USING (oid)))
