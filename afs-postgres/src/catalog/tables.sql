-- One object for each relation, in the shape of `Table`. A column that some version lacks is read by `to_jsonb`.
WITH relation AS NOT MATERIALIZED (
    SELECT c.oid, c.relkind, json_build_object('schema', n.nspname, 'name', c.relname) AS name
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
), bytewise AS MATERIALIZED (
    SELECT ARRAY(
        SELECT oid FROM pg_collation
        WHERE collprovider = 'b' OR collprovider = 'c' AND collcollate IN ('C', 'POSIX')
           OR collprovider = 'd' AND (
               SELECT CASE coalesce(to_jsonb(d) ->> 'datlocprovider', 'c')
                          WHEN 'c' THEN datcollate IN ('C', 'POSIX') WHEN 'b' THEN true ELSE false END
               FROM pg_database d WHERE datname = current_database())) AS collations
), action (code, name) AS (
    VALUES ('a', 'no_action'), ('r', 'restrict'), ('c', 'cascade'), ('n', 'set_null'), ('d', 'set_default')
)
SELECT to_json(ARRAY(SELECT json_build_object(
    'oid', c.oid::int8,
    'column_types', ARRAY(SELECT atttypid::int8 FROM pg_attribute
                          WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'table', json_build_object(
        'name', json_build_object('schema', n.nspname, 'name', c.relname),
        'kind', CASE c.relkind WHEN 'p' THEN 'partitioned' WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized_view'
                               WHEN 'f' THEN 'foreign' ELSE 'table' END,
        'columns', ARRAY(
            SELECT json_build_object(
                'name', a.attname,
                'type_name', format_type(a.atttypid, a.atttypmod),
                'not_null', a.attnotnull AND c.relkind <> 'f' AND NOT EXISTS (
                    SELECT FROM pg_constraint
                    WHERE conrelid = c.oid AND contype = 'n' AND conkey = ARRAY[a.attnum] AND NOT convalidated),
                CASE a.attgenerated WHEN '' THEN 'default' ELSE 'generated' END,
                (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum),
                'is_virtual', a.attgenerated = 'v',
                'identity', a.attidentity <> '',
                'collation', CASE WHEN a.attcollation NOT IN (0, 100) THEN a.attcollation::regcollation END,
                'sorts_by_bytes', a.attcollation = ANY (bytewise.collations),
                'nondeterministic', EXISTS (SELECT FROM pg_collation
                                            WHERE oid = a.attcollation AND NOT collisdeterministic),
                'statistics_target', nullif(a.attstattarget, -1),
                'sets_distinct', coalesce(a.attoptions::text LIKE '%n_distinct=%', false),
                'compression', CASE a.attcompression WHEN 'l' THEN 'lz4' WHEN 'p' THEN 'pglz' END,
                'statistics', (
                    SELECT json_build_object(
                        'null_fraction', s.null_frac,
                        'distinct', nullif(s.n_distinct, 0),
                        'width', s.avg_width,
                        'correlation', nullif(s.correlation, 'NaN'),
                        'common', ARRAY(SELECT json_build_array(value, share)
                                        FROM unnest(s.most_common_vals::text::text[], s.most_common_freqs)
                                             common (value, share)
                                        WHERE value IS NOT NULL AND share IS NOT NULL),
                        'histogram', coalesce(s.histogram_bounds::text::text[], '{}'))
                    FROM pg_stats s
                    WHERE s.schemaname = n.nspname AND s.tablename = c.relname AND s.attname = a.attname
                    ORDER BY s.inherited DESC LIMIT 1))
            FROM pg_attribute a
            WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum),
        'indexes', ARRAY(
            SELECT json_build_object(
                'name', x.relname,
                'table', json_build_object('schema', n.nspname, 'name', c.relname),
                'method', (SELECT amname FROM pg_am WHERE oid = x.relam),
                'keys', ARRAY(
                    SELECT json_build_object(
                        'expression', pg_get_indexdef(x.oid, k + 1, false),
                        'column', a.attname,
                        'collation', CASE WHEN i.indcollation[k] NOT IN (0, coalesce(a.attcollation, 100))
                                          THEN i.indcollation[k]::regcollation END,
                        'operator_class', (
                            SELECT CASE WHEN pg_opclass_is_visible(o.oid) THEN ''
                                        ELSE o.opcnamespace::regnamespace || '.' END || quote_ident(o.opcname)
                            FROM pg_opclass o WHERE o.oid = i.indclass[k] AND NOT o.opcdefault),
                        'descending', i.indoption[k] & 1 <> 0,
                        'nulls_first', i.indoption[k] & 2 <> 0)
                    FROM generate_series(0, i.indnkeyatts - 1) k
                    LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[k]
                    ORDER BY k),
                'include', ARRAY(SELECT a.attname FROM generate_series(i.indnkeyatts, i.indnatts - 1) k
                                 JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[k] ORDER BY k),
                'predicate', pg_get_expr(i.indpred, c.oid),
                'parameters', ARRAY(SELECT option_name || ' = ' || option_value
                                    FROM pg_options_to_table(x.reloptions)),
                'unique', i.indisunique)
            FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
            WHERE i.indrelid = c.oid AND i.indisvalid ORDER BY x.relname),
        'unique_keys', ARRAY(
            SELECT json_build_object(
                'name', x.relname,
                'columns', key.columns,
                'primary', i.indisprimary,
                'deferrable', NOT i.indimmediate,
                'nulls_not_distinct', coalesce((to_jsonb(i) ->> 'indnullsnotdistinct')::bool, false))
            FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid,
            LATERAL (
                -- An index that tells apart strings which the column calls equal is no key of that column.
                SELECT array_agg(a.attname ORDER BY k) AS columns,
                       bool_and(i.indcollation[k] = a.attcollation OR NOT EXISTS (
                           SELECT FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic)) AS exact
                FROM generate_series(0, i.indnkeyatts - 1) k
                JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[k]) key
            WHERE i.indrelid = c.oid AND i.indisvalid AND i.indisunique AND i.indpred IS NULL
              AND i.indexprs IS NULL AND key.exact
            ORDER BY NOT i.indisprimary, x.relname),
        'foreign_keys', ARRAY(
            SELECT json_build_object(
                'name', f.conname,
                'columns', ARRAY(SELECT attname FROM unnest(f.conkey) WITH ORDINALITY key (attnum, place)
                                 JOIN pg_attribute USING (attnum) WHERE attrelid = f.conrelid ORDER BY place),
                'references', (SELECT name FROM relation WHERE oid = f.confrelid),
                'referenced_columns', ARRAY(
                    SELECT attname FROM unnest(f.confkey) WITH ORDINALITY key (attnum, place)
                    JOIN pg_attribute USING (attnum) WHERE attrelid = f.confrelid ORDER BY place),
                'on_delete', (SELECT name FROM action WHERE code = f.confdeltype::text),
                'on_update', (SELECT name FROM action WHERE code = f.confupdtype::text),
                'deferrable', f.condeferrable,
                -- A key over a period is no equality, and one whose triggers are off promises nothing.
                'validated', f.convalidated AND to_jsonb(f) ->> 'conperiod' IS DISTINCT FROM 'true'
                             AND NOT EXISTS (SELECT FROM pg_trigger
                                             WHERE tgconstraint = f.oid AND tgenabled IN ('D', 'R')))
            FROM pg_constraint f
            WHERE f.conrelid = c.oid AND f.contype = 'f'
              -- A key to a partitioned table has a hidden copy for each partition.
              AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = f.conparentid AND conrelid = f.conrelid)
            ORDER BY f.conname),
        'checks', (SELECT coalesce(json_object_agg(conname, pg_get_expr(conbin, conrelid)), '{}')
                   FROM pg_constraint k WHERE conrelid = c.oid AND contype = 'c'
                     AND to_jsonb(k) ->> 'conenforced' IS DISTINCT FROM 'false'),
        'triggers', (SELECT coalesce(json_object_agg(tgname, pg_get_triggerdef(oid)), '{}')
                     FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
        'extended_statistics', ARRAY(
            SELECT json_build_object(
                'name', json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = s.stxnamespace),
                                          'name', s.stxname),
                'table', json_build_object('schema', n.nspname, 'name', c.relname),
                'kinds', ARRAY(SELECT CASE kind WHEN 'd' THEN 'ndistinct' WHEN 'f' THEN 'dependencies' ELSE 'mcv' END
                               FROM unnest(s.stxkind) kind WHERE kind <> 'e' AND NOT s.stxkind @> '{d,f,m}'),
                'on', ARRAY(SELECT quote_ident(attname) FROM pg_attribute
                            WHERE attrelid = c.oid AND attnum = ANY (s.stxkeys) ORDER BY attnum)
                      || pg_get_statisticsobjdef_expressions(s.oid))
            FROM pg_statistic_ext s WHERE s.stxrelid = c.oid ORDER BY s.stxname),
        'partitioning', (
            SELECT json_build_object(
                'definition', pg_get_partkeydef(c.oid),
                'columns', ARRAY(SELECT attname FROM unnest(p.partattrs) WITH ORDINALITY key (attnum, place)
                                 JOIN pg_attribute USING (attnum) WHERE attrelid = c.oid ORDER BY place))
            FROM pg_partitioned_table p WHERE p.partrelid = c.oid),
        'partition_of', (SELECT name FROM pg_inherits JOIN relation ON oid = inhparent
                         WHERE inhrelid = c.oid AND c.relispartition),
        'partition_bound', pg_get_expr(c.relpartbound, c.oid),
        'has_heirs', c.relkind <> 'p' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
        'inherits', ARRAY(SELECT name FROM pg_inherits JOIN relation ON oid = inhparent
                          WHERE inhrelid = c.oid AND NOT c.relispartition ORDER BY inhseqno),
        'definition', CASE WHEN c.relkind IN ('v', 'm') THEN btrim(pg_get_viewdef(c.oid), ' ;') END,
        'reads', ARRAY(
            SELECT name FROM relation
            WHERE oid <> c.oid AND relkind IN ('r', 'p', 'v', 'm', 'f') AND oid = ANY (ARRAY(
                SELECT d.refobjid FROM pg_rewrite r
                JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
                WHERE r.ev_class = c.oid AND r.ev_type = '1' AND d.refclassid = 'pg_class'::regclass))
            ORDER BY name::text),
        'policies', ARRAY(
            SELECT json_build_object(
                'name', polname,
                'command', CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                                       WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
                'restrictive', NOT polpermissive,
                'roles', ARRAY(SELECT pg_get_userbyid(role) FROM unnest(polroles) role WHERE role <> 0),
                'using', pg_get_expr(polqual, c.oid),
                'check', pg_get_expr(polwithcheck, c.oid),
                'has_comment', obj_description(oid, 'pg_policy') IS NOT NULL)
            FROM pg_policy WHERE polrelid = c.oid AND c.relrowsecurity ORDER BY polname),
        'policy_subjects', ARRAY(
            SELECT rolname FROM pg_roles r
            WHERE c.relrowsecurity AND NOT (rolsuper OR rolbypassrls) AND rolname !~ '^pg_'
              AND (r.oid <> c.relowner OR c.relforcerowsecurity)
              AND has_any_column_privilege(r.oid, c.oid, 'SELECT, INSERT, UPDATE')
            ORDER BY EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND r.oid = ANY (polroles)) DESC, rolname),
        'parameters', (SELECT coalesce(json_object_agg(option_name, option_value), '{}')
                       FROM pg_options_to_table(c.reloptions)),
        'visible_share', CASE WHEN c.relkind IN ('r', 'm') THEN
            c.relallvisible / nullif(pg_relation_size(c.oid) / current_setting('block_size')::float8, 0) END,
        'dead_rows', CASE WHEN c.relkind IN ('r', 'm') THEN pg_stat_get_dead_tuples(c.oid) END,
        'rows', CASE WHEN c.reltuples >= 0 AND c.relkind <> 'v' THEN c.reltuples::float8 END,
        'bytes', CASE WHEN c.relkind IN ('r', 'm', 'p') THEN pg_table_size(c.oid) END,
        'buffers', CASE WHEN c.relkind IN ('r', 'm') THEN json_build_object(
            'shared_hit', pg_stat_get_blocks_hit(c.oid),
            'shared_read', greatest(pg_stat_get_blocks_fetched(c.oid) - pg_stat_get_blocks_hit(c.oid), 0),
            'temp_written', 0) END,
        'modified_since_analyze', CASE WHEN c.relkind IN ('r', 'm', 'p')
                                       THEN pg_stat_get_mod_since_analyze(c.oid) END))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, bytewise
WHERE c.oid = ANY ({oids})
ORDER BY n.nspname, c.relname))
