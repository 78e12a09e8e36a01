-- What reading or writing each relation sets off.
SELECT to_json(ARRAY(SELECT json_build_object(
    'oid', c.oid::int8,
    'name', json_build_object('schema', n.nspname, 'name', c.relname),
    'partition', c.relispartition,
    'stores_rows', c.relkind <> 'v',
    'children', ARRAY(SELECT inhrelid::int8 FROM pg_inherits WHERE inhparent = c.oid),
    'reads', ARRAY(
        SELECT d.refobjid::int8 FROM pg_depend d
        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid <> c.oid AND (d.classid, d.objid) IN (
            SELECT tableoid, oid FROM pg_rewrite WHERE ev_class = c.oid AND c.relkind = 'v' AND ev_type = '1'
            UNION ALL
            SELECT tableoid, oid FROM pg_policy WHERE polrelid = c.oid AND c.relrowsecurity)),
    'on_read', concat_ws(' ',
        CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END,
        (SELECT string_agg(concat_ws(' ', pg_get_expr(polqual, c.oid), pg_get_expr(polwithcheck, c.oid)), ' ')
         FROM pg_policy WHERE polrelid = c.oid AND c.relrowsecurity)),
    'on_write', concat_ws(' ',
        (SELECT string_agg(pg_get_expr(adbin, c.oid), ' ') FROM pg_attrdef WHERE adrelid = c.oid),
        (SELECT string_agg(pg_get_expr(conbin, c.oid), ' ') FROM pg_constraint
         WHERE conrelid = c.oid AND contype = 'c')),
    'rules', ARRAY(SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = c.oid AND ev_type <> '1'),
    'triggers', ARRAY(SELECT json_build_array(tgfoid::int8, tgtype) FROM pg_trigger
                      WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled <> 'D'),
    'parents', ARRAY(SELECT confrelid::int8 FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f'),
    'dependants', ARRAY(SELECT json_build_array(conrelid::int8, confdeltype, confupdtype) FROM pg_constraint
                        WHERE confrelid = c.oid AND contype = 'f'))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = ANY ({oids}) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
  AND n.nspname NOT IN ('pg_catalog', 'information_schema')))
