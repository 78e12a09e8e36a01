-- Every way in which a statement could reach outside this database, with the SQL that cuts it and the SQL that
-- restores it. `me` is the role that would do so. `undo` is null where that role could not restore it.
, exit (what, cut, undo, may_cut, functions, relations, is_queue) AS (
    -- With no handler, a wrapper's tables fail on any use. The new name puts the reason in that failure.
    SELECT format('the foreign-data wrapper %I', w.fdwname),
           format('ALTER FOREIGN DATA WRAPPER %I NO HANDLER; ALTER FOREIGN DATA WRAPPER %1$I RENAME TO %I',
                  w.fdwname, renamed),
           format('ALTER FOREIGN DATA WRAPPER %I RENAME TO %I; ALTER FOREIGN DATA WRAPPER %2$I HANDLER %s',
                  renamed, w.fdwname, w.fdwhandler::regproc),
           me.rolsuper, '{}'::int8[], tables, false
    FROM me, pg_foreign_data_wrapper w, concat(left(w.fdwname, 30), ' (cut off on this AFS fork)') AS renamed,
         LATERAL (SELECT array_agg(t.ftrelid::int8) AS tables FROM pg_foreign_server s
                  JOIN pg_foreign_table t ON t.ftserver = s.oid WHERE s.srvfdw = w.oid) AS found
    WHERE w.fdwhandler <> 0 AND tables IS NOT NULL
      AND (me.rolsuper OR w.fdwhandler::regproc::text !~ '\.postgres_fdw_handler$')

    -- postgres_fdw cannot connect without a user mapping, and a server's owner may drop those.
    UNION ALL
    SELECT format('the foreign server %I', s.srvname),
           format('DROP USER MAPPING FOR %s SERVER %I', who, s.srvname),
           -- Another role's options are hidden.
           CASE WHEN me.rolsuper OR m.umuser IN (0, me.oid) THEN
               format('CREATE USER MAPPING FOR %s SERVER %I %s', who, s.srvname,
                      (SELECT 'OPTIONS (' || string_agg(format('%I %L', option_name, option_value), ', ') || ')'
                       FROM pg_options_to_table(m.umoptions))) END,
           pg_has_role(me.oid, s.srvowner, 'USAGE')
               OR m.umuser = me.oid AND has_server_privilege(me.oid, s.oid, 'USAGE'),
           '{}', tables, false
    FROM me, pg_user_mappings m JOIN pg_foreign_server s ON s.oid = m.srvid,
         concat(CASE m.umuser WHEN 0 THEN 'PUBLIC' ELSE quote_ident(m.usename) END) AS who,
         LATERAL (SELECT ARRAY(SELECT ftrelid::int8 FROM pg_foreign_table WHERE ftserver = s.oid) AS tables) AS found
    WHERE me.rolsuper OR tables <> '{}'

    UNION ALL
    SELECT format('the subscription %I', s.subname), format('ALTER SUBSCRIPTION %I DISABLE', s.subname),
           format('ALTER SUBSCRIPTION %I ENABLE', s.subname), pg_has_role(me.oid, s.subowner, 'USAGE'), '{}', '{}', false
    FROM me, pg_subscription s JOIN pg_database d ON d.oid = s.subdbid
    WHERE s.subenabled AND d.datname = current_database()

    -- A worker sends whatever is committed to these tables.
    UNION ALL
    SELECT format('the queue %s', c.oid::regclass),
           format('ALTER TABLE %s ADD CONSTRAINT %I CHECK (false) NOT VALID', c.oid::regclass, name),
           format('ALTER TABLE %s DROP CONSTRAINT %I', c.oid::regclass, name),
           pg_has_role(me.oid, c.relowner, 'USAGE'), '{}', ARRAY[c.oid::int8], true
    FROM me, pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, concat('cut off on this AFS fork') AS name
    WHERE c.relkind IN ('r', 'p') AND (c.relname = 'http_request_queue' OR (n.nspname, c.relname) = ('cron', 'job'))
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND conname = name)

    -- Some functions act at once, so that neither a rollback nor READ ONLY takes their work back. Others queue
    -- work for after the commit. A trigger waits for no answer from those, so its write can go on without them.
    UNION ALL
    SELECT coalesce('the extension ' || quote_ident(e.extname), format('the function %I.%I', n.nspname, p.proname)),
           format('CREATE OR REPLACE %s %I.%I(%s) %s LANGUAGE plpgsql AS %L',
                  CASE p.prokind WHEN 'p' THEN 'PROCEDURE' ELSE 'FUNCTION' END, n.nspname, p.proname,
                  pg_get_function_arguments(p.oid), 'RETURNS ' || pg_get_function_result(p.oid),
                  format('BEGIN IF %s AND pg_catalog.pg_trigger_depth() > 0 THEN RETURN %s; END IF; '
                         'RAISE feature_not_supported USING MESSAGE = %L; END',
                         queues::text,
                         CASE WHEN p.proretset OR p.prorettype = 'void'::regtype OR p.proargmodes && '{o,b}' THEN ''
                              WHEN p.prorettype = ANY ('{int4,int8}'::regtype[]) THEN '0' ELSE 'NULL' END,
                         p.proname || '() can reach outside the database, so it is cut off on this AFS fork')),
           CASE WHEN me.rolsuper OR l.lanpltrusted THEN pg_get_functiondef(p.oid) END,
           pg_has_role(me.oid, p.proowner, 'USAGE') AND has_schema_privilege(me.oid, n.oid, 'CREATE'),
           ARRAY[p.oid::int8], '{}', false
    FROM me, pg_proc p
    JOIN pg_namespace n ON n.oid = p.pronamespace
    JOIN pg_language l ON l.oid = p.prolang
    LEFT JOIN pg_depend d ON d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e'
    LEFT JOIN pg_extension e ON e.oid = d.refobjid,
    -- A restored dump or a hosted service may have these functions outside any extension.
    LATERAL (SELECT p.prorettype <> 'trigger'::regtype AND (
        p.provolatile = 'v' AND coalesce(e.extname, '') IN ('pg_net', 'pg_cron', 'pg_later')
        OR n.nspname || '.' || p.proname ~ ('^(net\.http_(get|post|put|patch|delete|head|request)'
            || '|cron\.(schedule\w*|alter_job)|pglater\.exec|pgmq\.send\w*|pgq\.insert_event\w*'
            || '|realtime\.(send|broadcast_changes)|graphile_worker\.add_jobs?)$')) AS queues) AS kind
    WHERE p.oid >= 16384 AND p.prokind IN ('f', 'p')
      AND NOT (p.proargtypes::oid[] || p.prorettype) && '{internal,cstring,fdw_handler,language_handler}'::regtype[]::oid[]
      AND p.oid NOT IN (SELECT fdwvalidator FROM pg_foreign_data_wrapper UNION SELECT lanvalidator FROM pg_language)
      AND CASE
            WHEN queues THEN true
            WHEN l.lanname = 'c'
              THEN p.probin ~ '(^|/)(dblink|http|pg_curl|pg_background|pg_amqp|adminpack|aws_\w+)([-.][^/]*)?$'
                   AND (p.provolatile = 'v' OR p.probin ~ 'dblink')
            WHEN l.lanispl AND NOT l.lanpltrusted THEN p.provolatile = 'v' OR l.lanname = 'plproxy'
            ELSE e.oid IS NULL
                 AND regexp_replace(p.prosrc, '--[^\n]*', '', 'g') ~* '\mcopy\M[^;]*\m(to\s+(program\M|e?''|%L)|from\s+program\M)'
          END
)
SELECT * FROM exit
