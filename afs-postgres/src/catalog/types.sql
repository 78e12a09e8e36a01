WITH RECURSIVE wanted AS (
    SELECT unnest({oids}) AS oid
    UNION
    SELECT part
    FROM wanted JOIN pg_type t USING (oid),
         unnest(ARRAY[t.typbasetype, t.typelem,
                      (SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))]) part
    WHERE part <> 0
)
SELECT coalesce(json_object_agg(t.oid, json_build_object(
    -- With no length given, `character` and `bit` would mean one of each.
    'name', format_type(t.oid, -1),
    'bare_name', t.typname,
    'category', t.typcategory,
    'base', CASE WHEN t.typtype = 'd'
                 THEN json_build_array(t.typbasetype::int8, format_type(t.typbasetype, t.typtypmod)) END,
    'element', CASE t.typcategory
                   WHEN 'A' THEN nullif(t.typelem, 0)::int8
                   WHEN 'R' THEN (SELECT rngsubtype::int8 FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))
               END,
    'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
    'checks', ARRAY(SELECT pg_get_expr(conbin, 0) FROM pg_constraint
                    WHERE contypid = t.oid AND contype = 'c' ORDER BY conname)
              || CASE WHEN t.typnotnull THEN ARRAY['(VALUE IS NOT NULL)'] END
)), '{}')
FROM wanted JOIN pg_type t USING (oid)
