  jit text := current_setting('jit');
  difference record;
BEGIN
  IF row_security_active(source) THEN
    RAISE 'row-level security hides rows of % from this login', source
      USING HINT = 'log in as a role with BYPASSRLS';
  END IF;
  PERFORM set_config('jit', 'off', true);
  -- Lists how the two tables differ and mends that, until nothing differs. Some mends call for others.
  FOR pass IN 1..5 LOOP
    FOR difference IN
      WITH rel AS (
        SELECT top, c.oid::regclass AS id, c.* FROM unnest(ARRAY[source, target]) top
        JOIN pg_class c ON c.oid = ANY (top || ARRAY(SELECT relid FROM pg_partition_tree(top)))
      ), col AS (
        SELECT id, a.* FROM rel JOIN pg_attribute a ON attrelid = id WHERE attnum > 0 AND NOT attisdropped
      ), seq AS (
        SELECT id, attname, objid::regclass AS name, deptype = 'i' AS is_identity, s.* FROM col
        JOIN pg_depend ON (refclassid, refobjid, refobjsubid, classid) = ('pg_class'::regclass, id, attnum, refclassid)
        JOIN pg_sequence s ON seqrelid = objid
      ), ix AS (
        -- A key is known by its columns less the partition key, which the partitioned table has to add.
        SELECT id, indexrelid, substring(pg_get_indexdef(indexrelid) FROM ' USING .*') AS definition,
               CASE WHEN indisunique AND indpred IS NULL AND indexprs IS NULL THEN (
                 SELECT format('unique key (%s)%s', string_agg(quote_ident(attname), ', ' ORDER BY n),
                               CASE WHEN NOT indimmediate THEN ' DEFERRABLE' END)
                 FROM generate_series(0, indnkeyatts - 1) n JOIN col ON (col.id, attnum) = (rel.id, indkey[n])
                 WHERE n = 0 OR n < indnkeyatts - 1 OR attname NOT IN (
                   SELECT attname FROM col JOIN pg_partitioned_table ON (partrelid, partattrs[0]) = (col.id, attnum))
               ) END AS key, CASE WHEN indisunique THEN 'UNIQUE ' END AS sort
        FROM rel JOIN pg_index ON indrelid = id WHERE NOT indisexclusion AND (indisvalid OR relkind = 'p')
      ), member (id, class, oid, sub, what, make, unmake) AS (
        SELECT id, 'pg_class'::regclass, id::oid, 0, 'the table', '', '' FROM rel
        UNION ALL SELECT id, 'pg_class', id, attnum, concat('column ', quote_ident(attname), ' ',
          format_type(atttypid, atttypmod), ' COLLATE ' || nullif(nullif(attcollation, 0), 100)::regcollation,
          CASE WHEN attgenerated <> '' THEN ' GENERATED' END), NULL, NULL FROM col
        UNION ALL SELECT id, 'pg_class', seqrelid, 0, format('identity of %I %s', attname,
          (attidentity, seqstart, seqincrement, seqmin, seqmax, seqcache, seqcycle)), NULL, NULL
          FROM seq JOIN col USING (id, attname) WHERE is_identity
        UNION ALL SELECT id, 'pg_class', indexrelid, 0, concat(coalesce(key, concat(sort, 'index', definition)),
          ' #' || nullif(row_number() OVER (PARTITION BY id, sort, coalesce(key, definition) ORDER BY indexrelid), 1)),
          CASE WHEN key IS NULL THEN format('CREATE %sINDEX ON %s%s', sort, target, definition) END,
          CASE WHEN key IS NULL THEN format('DROP INDEX %s', indexrelid::regclass) END FROM ix
        UNION ALL SELECT id, k.tableoid, k.oid, 0, def, format('ALTER TABLE %s ADD %s', target, def),
          format('ALTER TABLE %s DROP CONSTRAINT %I', id, conname)
          FROM rel JOIN pg_constraint k ON conrelid = id, format('CONSTRAINT %I %s', conname, pg_get_constraintdef(k.oid)) def
          WHERE contype IN ('c', 'f', 'n', 'x') AND conparentid = 0 AND coninhcount = 0
        UNION ALL SELECT id, s.tableoid, s.oid, 0,
          concat('statistics on ', pg_get_statisticsobjdef_columns(s.oid), ' ', stxkind), NULL, NULL
          FROM rel JOIN pg_statistic_ext s ON stxrelid = id
        UNION ALL SELECT id, p.tableoid, p.oid, 0, format('policy %I %s', polname, def),
          -- One that names its own table would mean something else on the other.
          CASE WHEN strpos(def, quote_ident(relname) || '.') = 0
               THEN format('CREATE POLICY %I ON %s %s', polname, target, def) END, format('DROP POLICY %I ON %s', polname, id)
          FROM rel JOIN pg_policy p ON polrelid = id, concat(CASE WHEN NOT polpermissive THEN 'AS RESTRICTIVE ' END, 'FOR ',
            ('{SELECT,INSERT,UPDATE,DELETE,ALL}'::text[])[strpos('rawd*', polcmd::text)],
            ' TO ' || nullif(array_to_string(polroles::regrole[], ', '), '-'),
            ' USING (' || pg_get_expr(polqual, id) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, id) || ')') def
      ), object AS (
        SELECT m.*, regexp_replace(upper(o.type), 'TABLE | OBJECT', '') AS kind, o.schema, o.name, o.identity
        FROM member m, pg_identify_object(class, oid, sub) o
      ), setting (id, clause, reset, was_left) AS (
        SELECT id, s.* FROM rel, LATERAL (VALUES
          (CASE WHEN id = top THEN 'OWNER TO ' || relowner::regrole END, '', false),
          (CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END, 'DISABLE ROW LEVEL SECURITY', false),
          (CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END, 'NO FORCE ROW LEVEL SECURITY', false)) s
        UNION ALL SELECT id, format('ALTER %I ', attname) || clause, format('ALTER %I ', attname) || nullif(reset, ''), was_left
        FROM col, LATERAL (VALUES
          -- From PostgreSQL 18 on, this is a constraint with a name.
          (CASE WHEN attnotnull AND current_setting('server_version_num')::int < 180000 THEN 'SET NOT NULL' END,
           'DROP NOT NULL', false),
          ((SELECT 'SET DEFAULT ' || pg_get_expr(adbin, id) FROM pg_attrdef WHERE (adrelid, adnum) = (id, attnum)),
           'DROP DEFAULT', false),
          ('SET STORAGE ' || ('{PLAIN,EXTERNAL,MAIN,EXTENDED}'::text[])[strpos('pemx', attstorage::text)], '', false),
          ('SET COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
           'SET COMPRESSION DEFAULT', false),
          ('SET STATISTICS ' || nullif(attstattarget, -1), 'SET STATISTICS -1', true),
          ('SET (' || array_to_string(attoptions, ', ') || ')', 'RESET (n_distinct, n_distinct_inherited)', true)
        ) s (clause, reset, was_left)
      ), storage AS (
        SELECT top, id, relkind, s.* FROM rel, LATERAL (
          VALUES ('REPLICA IDENTITY ' || ('{FULL,NOTHING,USING INDEX}'::text[])[strpos('fni', relreplident::text)],
                  'REPLICA IDENTITY DEFAULT'),
                 (CASE relpersistence WHEN 'u' THEN 'SET UNLOGGED' END, 'SET LOGGED'),
                 ((SELECT format('SET TABLESPACE %I', spcname) FROM pg_tablespace t WHERE t.oid = reltablespace), ''),
                 ((SELECT format('SET ACCESS METHOD %I', amname) FROM pg_am m WHERE m.oid = relam AND amname <> 'heap'), '')
          UNION ALL SELECT format('SET (%s = %L)', name, option_value), format('RESET (%s)', name)
          FROM pg_class c, pg_options_to_table(c.reloptions), concat(CASE WHEN c.oid <> id THEN 'toast.' END, option_name) name
          WHERE c.oid IN (id, rel.reltoastrelid)) s (clause, reset) WHERE clause IS NOT NULL
      ), acl (id, what, columns, own, theirs, list) AS (
        SELECT id, '', '', id::text, target::text, coalesce(relacl, acldefault('r', relowner)) FROM rel
        UNION ALL SELECT id, '', format(' (%I)', attname), id::text, target::text, attacl FROM col
        UNION ALL SELECT id, format(' on the sequence of %I', attname), '', 'SEQUENCE ' || name,
          'SEQUENCE ' || pg_get_serial_sequence(target::text, attname), coalesce(relacl, acldefault('s', relowner))
          FROM seq JOIN pg_class c ON c.oid = seqrelid WHERE is_identity
      ), trait (id, what, make, unmake, was_left) AS (
        -- With no statement, a difference stops everything. With an empty one, it does no harm.
        SELECT id, what, make, unmake, false FROM object
        UNION ALL SELECT id, clause, format('ALTER TABLE %s %s', target, clause),
          coalesce(format('ALTER TABLE %s ', id) || nullif(reset, ''), ''), was_left FROM setting WHERE clause IS NOT NULL
        -- A partitioned table is stored in the way that all of its partitions are.
        UNION ALL SELECT id, clause, (SELECT string_agg(format('ALTER TABLE %s %s', r.id, clause), ';') FROM rel r
                                      WHERE r.top = target AND (r.relkind = 'r' OR clause ^@ 'REPLICA')),
          CASE WHEN reset = '' OR clause IN (SELECT clause FROM storage WHERE top = source) THEN ''
               ELSE format('ALTER TABLE %s %s', id, reset) END, true
          FROM (SELECT id, clause, reset FROM storage UNION SELECT top, clause, reset FROM storage s WHERE relkind = 'r'
                GROUP BY 1, 2, 3 HAVING count(*) = (SELECT count(*) FROM rel r WHERE r.top = s.top AND r.relkind = 'r')) s
        UNION ALL SELECT id, format('privilege %s%s%s for %s%s', privilege_type, columns, what, role, onward),
          format('GRANT %s%s ON %s TO %s%s', privilege_type, columns, theirs, role, onward),
          format('REVOKE %s%s ON %s FROM %s CASCADE', privilege_type, columns, own, role), what <> ''
          FROM acl JOIN rel USING (id), aclexplode(list), coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') role,
            concat(CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) onward WHERE id = top OR grantee <> relowner
        UNION ALL SELECT o.id, format('comment %L on %s', description, o.what),
          coalesce(format('COMMENT ON %s ', o.kind) || twin.identity || format(' IS %L', description), ''),
          format('COMMENT ON %s %s IS NULL', o.kind, o.identity), o.sub = 0
          FROM object o JOIN pg_description ON (classoid, objoid, objsubid) = (class, oid, sub)
          LEFT JOIN object twin ON (twin.id, twin.what) = (target, o.what)
        UNION ALL SELECT id, format('sequence %s', name), format('ALTER SEQUENCE %s OWNED BY %s.%I', name, target, attname),
          '', false FROM seq WHERE NOT is_identity
        UNION ALL SELECT id, key || ' INITIALLY DEFERRED', NULL, NULL, true
          FROM ix JOIN pg_constraint ON (conrelid, conindid) = (id, indexrelid) WHERE condeferred AND contype <> 'f'
        -- Whatever else is tied to the table would be dropped with it, or be left with an empty one.
        UNION ALL SELECT id, what, NULL, '', false FROM rel, LATERAL (
          SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
          WHERE (refclassid, refobjid) IN (('pg_class'::regclass, id), ('pg_type'::regclass, reltype))
            AND deptype IN ('a', 'n') AND classid <> ALL ('{pg_class,pg_attrdef}'::regclass[])
            AND (classid, objid) NOT IN (SELECT class, oid FROM member
                                         UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE conrelid = id)
          UNION SELECT format('publication %I of %s', pubname, id) FROM pg_publication p, pg_get_publication_tables(pubname) t
            WHERE t.relid = id AND top = source
          UNION SELECT format('a subscription to %s', id) FROM pg_subscription_rel WHERE srrelid = id
          UNION SELECT format('security label %L', label) FROM pg_seclabel WHERE (classoid, objoid) = ('pg_class'::regclass, id)
          UNION SELECT format('being a part of %s', inhparent::regclass) FROM pg_inherits WHERE inhrelid = id AND id = top
          UNION SELECT 'being a foreign table' WHERE relkind = 'f') tied (what)
      ), mend (step, what, command) AS (
        SELECT 1, 'the removal of ' || what, unmake FROM trait JOIN rel USING (id)
        WHERE top = target AND (id = top OR what ^@ 'privilege') AND (complete OR NOT was_left)
          AND what NOT IN (SELECT what FROM trait WHERE id = source)
        UNION SELECT 2, what, make FROM trait WHERE id = source AND what NOT IN (SELECT what FROM trait WHERE id = target)
        UNION SELECT 3, format('%s on %s', what, id), NULL FROM trait JOIN rel USING (id)
        WHERE pass = 1 AND top = source AND id <> top AND what NOT IN (SELECT what FROM trait WHERE id IN (source, target))
        -- A widened key is not given the old name, so that ON CONFLICT ON CONSTRAINT fails and changes no meaning.
        UNION SELECT 4, 'the name ' || o.name,
          format('ALTER %1$s %2$s RENAME TO %3$I; ALTER %1$s %4$s RENAME TO %5$I', o.kind, o.identity,
                 'afs_aside_' || left(md5(relname || o.name), 8), twin.identity, o.name)
        FROM object o JOIN rel USING (id) JOIN object twin ON (twin.id, twin.what) = (target, o.what)
        WHERE o.id = source AND o.kind IN ('INDEX', 'STATISTICS') AND o.name <> twin.name AND NOT o.name ^@ 'afs_aside_'
          AND (complete AND NOT o.what ^@ 'unique key' OR relkind = 'p' AND o.name !~ '_(p?key|idx|stat)[0-9]*$')
      )
      SELECT command, string_agg(what, '; ') FILTER (WHERE command IS NULL OR pass = 5) OVER () AS stuck
      FROM mend WHERE command IS DISTINCT FROM '' ORDER BY step, lower(what)
    LOOP
      IF difference.stuck IS NOT NULL THEN
        RAISE 'this cannot be carried over from % to %: %', source, target, difference.stuck
          USING HINT = format('make the same change to %s, or take it back for now', target);
      END IF;
      EXECUTE difference.command;
    END LOOP;
    EXIT WHEN NOT FOUND;
  END LOOP;
  PERFORM set_config('jit', jit, true);
END
