-- The relations and functions that some words could mean.
SELECT json_build_object(
    'relations', ARRAY(SELECT json_build_array(oid::int8, relname) FROM pg_class
                       WHERE relname = ANY (wanted.names) AND relkind IN ('r', 'p', 'v', 'm', 'f')),
    'functions', ARRAY(
        SELECT json_build_object(
            'oid', p.oid::int8,
            'name', p.proname,
            'volatile', p.provolatile = 'v',
            'built_in', p.pronamespace = 'pg_catalog'::regnamespace OR l.lanname = 'internal'
                        OR l.lanname = 'c' AND EXISTS (
                            SELECT FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e'),
            'body', CASE WHEN l.lanname IN ('sql', 'plpgsql')
                         THEN coalesce(pg_get_function_sqlbody(p.oid), p.prosrc) END)
        FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
        WHERE p.oid = ANY (wanted.oids || ARRAY(
            SELECT oid FROM pg_proc WHERE proname = ANY (wanted.calls)
            UNION ALL
            SELECT unnest(ARRAY[aggtransfn, aggfinalfn])::oid FROM pg_aggregate JOIN pg_proc a ON a.oid = aggfnoid
            WHERE a.proname = ANY (wanted.calls) AND a.pronamespace <> 'pg_catalog'::regnamespace
            UNION ALL
            SELECT oprcode::oid FROM pg_operator o
            WHERE oprname = ANY (wanted.symbols) AND oprnamespace <> 'pg_catalog'::regnamespace AND NOT EXISTS (
                SELECT FROM pg_depend WHERE classid = o.tableoid AND objid = o.oid AND deptype = 'e')))))
FROM (VALUES ({wanted})) wanted (names, calls, symbols, oids)
