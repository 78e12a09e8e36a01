-- A row for each index, in the shape of `IndexUse`. With no search path, every name in a definition is qualified.
SET LOCAL search_path = '';
SET LOCAL jit = off;
SELECT json_build_object(
    'oid', x.oid::int8,
    'parent', (SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = x.oid),
    'is_valid', i.indisvalid,
    'bound_because', CASE
        WHEN i.indisunique THEN 'it enforces uniqueness'
        WHEN i.indisexclusion THEN 'it backs a constraint'
        WHEN EXISTS (SELECT FROM pg_depend WHERE refclassid = x.tableoid AND refobjid = x.oid AND deptype = 'n')
            THEN 'another object depends on it'
        WHEN EXISTS (SELECT FROM pg_depend WHERE classid = x.tableoid AND objid = x.oid AND deptype IN ('e', 'x'))
            THEN 'it is tied to an extension'
        WHEN x.relkind = 'I' AND EXISTS (SELECT FROM pg_inherits JOIN pg_class part ON part.oid = inhrelid
                                         WHERE inhparent = t.oid AND part.relkind = 'f')
            THEN 'beside a foreign partition it could not be built again without blocking writes'
    END,
    'scans', pg_stat_get_numscans(x.oid),
    'bytes', coalesce(pg_relation_size(x.oid), 0),
    'writes', greatest(0, pg_stat_get_tuples_inserted(t.oid) + pg_stat_get_tuples_updated(t.oid)
                          - pg_stat_get_tuples_hot_updated(t.oid)),
    'index', json_build_object(
        'name', x.relname,
        'table', json_build_object('schema', n.nspname, 'name', t.relname),
        'definition', substr(left(printed.whole, length(printed.whole) - length(coalesce(' WHERE ' || predicate, ''))),
                             length(printed.head) + 1),
        'tablespace', (
            SELECT spcname FROM pg_tablespace s
            WHERE s.oid = x.reltablespace
               OR x.reltablespace = 0 AND x.relkind = 'i' AND current_setting('default_tablespace') <> ''
                  AND s.oid = (SELECT dattablespace FROM pg_database WHERE datname = current_database())),
        'predicate', predicate,
        'comment', obj_description(x.oid, 'pg_class'),
        'clustered', i.indisclustered,
        'expressions', ARRAY(SELECT json_build_array(attnum, coalesce(attstattarget, -1)) FROM pg_attribute
                             WHERE attrelid = x.oid AND i.indkey[attnum - 1] = 0 ORDER BY attnum),
        'partitions', CASE WHEN x.relkind = 'I' THEN '[]'::json END))
FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_class t ON t.oid = i.indrelid
    JOIN pg_namespace n ON n.oid = t.relnamespace,
    LATERAL (SELECT pg_get_indexdef(x.oid) AS whole, pg_get_expr(i.indpred, t.oid) AS predicate,
                    format('CREATE %sINDEX %I ON %s%I.%I ', CASE WHEN i.indisunique THEN 'UNIQUE ' END, x.relname,
                           CASE WHEN x.relkind = 'I' THEN 'ONLY ' END, n.nspname, t.relname) AS head) printed
WHERE n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' AND {wanted}
ORDER BY n.nspname, t.relname, x.relname
