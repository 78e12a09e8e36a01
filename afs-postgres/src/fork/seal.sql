-- Every way in which a statement could reach outside this database, with the SQL that cuts it.

-- With no handler, a wrapper's tables fail on any use. The new name puts the reason in that failure.
SELECT format('the foreign-data wrapper %I', w.fdwname) AS what,
       format('ALTER FOREIGN DATA WRAPPER %I NO HANDLER; ALTER FOREIGN DATA WRAPPER %1$I RENAME TO %I',
              w.fdwname, left(w.fdwname, 30) || ' (cut off on this AFS fork)') AS cut
FROM pg_foreign_data_wrapper w
WHERE w.fdwhandler <> 0
  AND (current_setting('is_superuser')::bool OR w.fdwhandler::regproc::text !~ '\.postgres_fdw_handler$')
  AND EXISTS (SELECT FROM pg_foreign_server s JOIN pg_foreign_table t ON t.ftserver = s.oid WHERE s.srvfdw = w.oid)

-- postgres_fdw cannot connect without a user mapping, and a server's owner may drop those.
UNION ALL
SELECT format('the foreign server %I', m.srvname),
       format('DROP USER MAPPING FOR %s SERVER %I',
              CASE m.umuser WHEN 0 THEN 'PUBLIC' ELSE quote_ident(m.usename) END, m.srvname)
FROM pg_user_mappings m
WHERE current_setting('is_superuser')::bool OR EXISTS (SELECT FROM pg_foreign_table t WHERE t.ftserver = m.srvid)

UNION ALL
SELECT format('the subscription %I', s.subname), format('ALTER SUBSCRIPTION %I DISABLE', s.subname)
FROM pg_subscription s JOIN pg_database d ON d.oid = s.subdbid
WHERE s.subenabled AND d.datname = current_database()

-- These functions act at once, so neither a rollback nor READ ONLY takes their work back.
UNION ALL
SELECT coalesce('the extension ' || quote_ident(e.extname), format('the function %I.%I', n.nspname, p.proname)),
       format('CREATE OR REPLACE %s %I.%I(%s) %s LANGUAGE plpgsql AS %L',
              CASE p.prokind WHEN 'p' THEN 'PROCEDURE' ELSE 'FUNCTION' END, n.nspname, p.proname,
              pg_get_function_arguments(p.oid), 'RETURNS ' || pg_get_function_result(p.oid),
              format('BEGIN RAISE feature_not_supported USING MESSAGE = %L; END',
                     p.proname || '() can reach outside the database, so it is cut off on this AFS fork'))
FROM pg_proc p
JOIN pg_namespace n ON n.oid = p.pronamespace
JOIN pg_language l ON l.oid = p.prolang
LEFT JOIN pg_depend d ON d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e'
LEFT JOIN pg_extension e ON e.oid = d.refobjid
WHERE p.oid >= 16384 AND p.prokind IN ('f', 'p')
  AND NOT (p.proargtypes::oid[] || p.prorettype) && '{internal,cstring,fdw_handler,language_handler}'::regtype[]::oid[]
  AND p.oid NOT IN (SELECT fdwvalidator FROM pg_foreign_data_wrapper UNION SELECT lanvalidator FROM pg_language)
  AND CASE
        WHEN l.lanname = 'c'
          THEN p.probin ~ '(^|/)(dblink|http|pg_curl|pg_background|pg_amqp|adminpack|aws_\w+)([-.][^/]*)?$'
               AND (p.provolatile = 'v' OR p.probin ~ 'dblink')
        WHEN l.lanispl AND NOT l.lanpltrusted THEN p.provolatile = 'v' OR l.lanname = 'plproxy'
        ELSE e.oid IS NULL
             AND regexp_replace(p.prosrc, '--[^\n]*', '', 'g') ~* '\mcopy\M[^;]*\m(to\s+(program\M|e?''|%L)|from\s+program\M)'
      END
