-- The relations and functions that some words could mean.
SELECT json_build_object(
    'relations', ARRAY(SELECT json_build_array(c.oid::int8, nspname, relname, pg_table_is_visible(c.oid))
                       FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                       WHERE relname = ANY (wanted.names) AND relkind IN ('r', 'p', 'v', 'm', 'f')),
    'functions', ARRAY(
        SELECT json_build_object(
            'oid', p.oid::int8,
            'name', p.proname,
            'schema', (SELECT nspname FROM pg_namespace WHERE oid = p.pronamespace),
            'is_trigger', p.oid = ANY (wanted.oids),
            'volatile', p.provolatile = 'v',
            'built_in', p.pronamespace = 'pg_catalog'::regnamespace OR l.lanname = 'internal'
                        OR l.lanname = 'c' AND EXISTS (
                            SELECT FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e'),
            'arguments', ARRAY(SELECT name FROM unnest(p.proargnames, p.proargmodes) argument (name, mode)
                               WHERE name IS NOT NULL AND coalesce(mode, 'i') IN ('i', 'b', 'v')),
            'body', CASE WHEN l.lanname IN ('sql', 'plpgsql')
                         THEN concat_ws(E'\n', pg_get_expr(p.proargdefaults, 0),
                                        coalesce(pg_get_function_sqlbody(p.oid), p.prosrc)) END)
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
