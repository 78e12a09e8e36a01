-- With no search path, every name in a definition is qualified, whoever asks.
SET LOCAL search_path = '';
WITH schema AS MATERIALIZED (
    SELECT oid, nspname FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
), member AS MATERIALIZED (
    SELECT classid, objid FROM pg_depend WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e'
), relation AS MATERIALIZED (
    SELECT c.*, s.nspname,
           -- Privileges as a set: their order, and whether the owner's are spelled out, mean nothing.
           ARRAY(SELECT item::text
                 FROM unnest(coalesce(c.relacl, acldefault(CASE c.relkind WHEN 'S' THEN 's' ELSE 'r' END::"char",
                                                           c.relowner))) item
                 ORDER BY 1) AS privileges
    FROM pg_class c JOIN schema s ON s.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND {listed}
      AND c.oid NOT IN (SELECT objid FROM member WHERE classid = 'pg_class'::regclass)
), object (kind, schema, name, parent, definition, bytes, usable) AS (
    SELECT CASE c.relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized_view' ELSE 'table' END,
           c.nspname, c.relname::text,
           (SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND inhseqno = 1),
           concat_ws(E'\n', c.relkind::text || c.relpersistence::text, 'owner ' || c.relowner::regrole,
               c.privileges, c.reloptions, 'replica identity ' || c.relreplident::text,
               'row security ' || c.relrowsecurity || ' ' || c.relforcerowsecurity,
               CASE WHEN c.relkind = 'p' THEN pg_get_partkeydef(c.oid) END,
               pg_get_expr(c.relpartbound, c.oid),
               (SELECT 'inherits ' || string_agg(inhparent::regclass::text, ', ' ORDER BY inhseqno)
                FROM pg_inherits WHERE inhrelid = c.oid),
               (SELECT string_agg(concat_ws(' ', quote_ident(a.attname), format_type(a.atttypid, a.atttypmod),
                           CASE WHEN a.attnotnull THEN 'not null' END,
                           CASE WHEN a.attcollation NOT IN (0, 100) THEN a.attcollation::regcollation END,
                           'default ' || pg_get_expr(d.adbin, d.adrelid),
                           'identity ' || nullif(a.attidentity::text, ''),
                           'generated ' || nullif(a.attgenerated::text, ''),
                           'statistics ' || nullif(a.attstattarget, -1), a.attoptions, a.attacl),
                       E'\n' ORDER BY a.attnum)
                FROM pg_attribute a LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
                WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
               (SELECT string_agg(pg_get_ruledef(oid), E'\n' ORDER BY rulename)
                FROM pg_rewrite WHERE ev_class = c.oid)),
           -- Without the free-space and visibility maps, which autovacuum adds whenever it likes.
           pg_relation_size(c.oid) + coalesce(pg_relation_size(nullif(c.reltoastrelid, 0)) + pg_indexes_size(nullif(c.reltoastrelid, 0)), 0), true
    FROM relation c WHERE c.relkind <> 'S'
    UNION ALL
    SELECT 'index', c.nspname, x.relname, c.oid, pg_get_indexdef(x.oid), pg_relation_size(x.oid),
           -- An index built over updated rows waits until no snapshot is older than it.
           i.indisvalid AND (NOT i.indcheckxmin OR age(i.xmin) > age(pg_snapshot_xmin(pg_current_snapshot())::xid))
    FROM pg_index i JOIN relation c ON c.oid = i.indrelid JOIN pg_class x ON x.oid = i.indexrelid
    UNION ALL
    SELECT 'sequence', c.nspname, c.relname,
           (SELECT refobjid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid
               AND refclassid = 'pg_class'::regclass AND deptype IN ('a', 'i') LIMIT 1),
           concat_ws(' ', s.seqtypid::regtype, s.seqstart, s.seqincrement, s.seqmin, s.seqmax, s.seqcache,
                     s.seqcycle, c.relowner::regrole, c.privileges),
           0, true
    FROM pg_sequence s JOIN relation c ON c.oid = s.seqrelid
    UNION ALL
    SELECT 'statistics', n.nspname, s.stxname, c.oid, pg_get_statisticsobjdef(s.oid), 0, true
    FROM pg_statistic_ext s JOIN relation c ON c.oid = s.stxrelid JOIN schema n ON n.oid = s.stxnamespace
    UNION ALL
    SELECT 'constraint', c.nspname, k.conname, c.oid, pg_get_constraintdef(k.oid), 0, true
    FROM pg_constraint k JOIN relation c ON c.oid = k.conrelid
    WHERE k.contype NOT IN ('n', 't')
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = k.conparentid AND conrelid = k.conrelid)
    UNION ALL
    SELECT 'trigger', c.nspname, t.tgname, c.oid, pg_get_triggerdef(t.oid) || ' ' || t.tgenabled::text, 0, true
    FROM pg_trigger t JOIN relation c ON c.oid = t.tgrelid WHERE NOT t.tgisinternal
    UNION ALL
    SELECT 'policy', c.nspname, p.polname, c.oid,
           concat_ws(' ', p.polcmd, p.polpermissive, p.polroles::regrole[], 'using ' || pg_get_expr(p.polqual, c.oid),
                     'check ' || pg_get_expr(p.polwithcheck, c.oid)),
           0, true
    FROM pg_policy p JOIN relation c ON c.oid = p.polrelid
    UNION ALL
    SELECT 'function', n.nspname, p.proname || '(' || oidvectortypes(p.proargtypes) || ')', NULL,
           concat_ws(E'\n', CASE p.prokind WHEN 'a' THEN 'aggregate' ELSE pg_get_functiondef(p.oid) END,
                     p.proowner::regrole, p.proacl),
           0, true
    FROM pg_proc p JOIN schema n ON n.oid = p.pronamespace
    WHERE {is_whole} AND p.oid NOT IN (SELECT objid FROM member WHERE classid = 'pg_proc'::regclass)
    UNION ALL
    SELECT 'extension', n.nspname, e.extname, NULL, e.extversion, 0, true
    FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace
    {rest}
)
SELECT to_json(ARRAY(
    SELECT json_build_object(
        'kind', o.kind, 'name', json_build_object('schema', o.schema, 'name', o.name),
        'table', (SELECT json_build_object('schema', nspname, 'name', relname)
                  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                  WHERE c.oid = o.parent AND c.oid NOT IN (SELECT objid FROM member WHERE classid = 'pg_class'::regclass)),
        'definition', coalesce(o.definition, ''), 'bytes', o.bytes, 'usable', o.usable)
    FROM object o))
