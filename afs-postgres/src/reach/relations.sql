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
         WHERE conrelid = c.oid AND contype = 'c'),
        (SELECT string_agg(concat_ws(' ', pg_get_expr(indexprs, c.oid), pg_get_expr(indpred, c.oid)), ' ')
         FROM pg_index WHERE indrelid = c.oid),
        (SELECT string_agg(substring(pg_get_triggerdef(oid) FROM ' WHEN ([(].*[)]) EXECUTE FUNCTION '), ' ')
         FROM pg_trigger WHERE tgrelid = c.oid AND tgqual IS NOT NULL AND tgenabled <> 'D'),
        (WITH RECURSIVE used (oid) AS (
             SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384
             UNION SELECT greatest(t.typbasetype, t.typelem) FROM pg_type t JOIN used USING (oid))
         SELECT string_agg(concat_ws(' ', t.typdefault, pg_get_expr(k.conbin, 0)), ' ')
         FROM used JOIN pg_type t USING (oid) LEFT JOIN pg_constraint k ON k.contypid = t.oid
         WHERE t.typtype = 'd')),
    'rules', ARRAY(SELECT pg_get_ruledef(oid) FROM pg_rewrite
                   WHERE ev_class = c.oid AND (ev_type <> '1' OR c.relkind = 'm')),
    'triggers', ARRAY(SELECT json_build_array(tgfoid::int8, tgtype) FROM pg_trigger
                      WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled <> 'D'),
    'parents', ARRAY(SELECT confrelid::int8 FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f'),
    'dependants', ARRAY(SELECT json_build_array(conrelid::int8, confdeltype, confupdtype) FROM pg_constraint
                        WHERE confrelid = c.oid AND contype = 'f'))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = ANY ({oids}) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
  AND n.nspname NOT IN ('pg_catalog', 'information_schema')))
