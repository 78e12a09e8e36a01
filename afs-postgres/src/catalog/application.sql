-- The part of the catalog that depends on who asks.
SELECT pg_catalog.json_build_object(
    'search_path', pg_catalog.current_schemas(false),
    'role', NULLIF(current_user, session_user),
    'settings', (
        SELECT pg_catalog.json_object_agg(name, pg_catalog.current_setting(name))
        FROM pg_catalog.pg_settings
        WHERE category LIKE 'Query Tuning%'
           OR name IN ('work_mem', 'hash_mem_multiplier', 'maintenance_work_mem', 'shared_buffers', 'temp_buffers',
                       'effective_io_concurrency', 'max_parallel_workers', 'max_parallel_workers_per_gather',
                       'max_worker_processes', 'parallel_leader_participation', 'max_connections', 'TimeZone',
                       'DateStyle', 'IntervalStyle', 'default_text_search_config', 'transform_null_equals',
                       'standard_conforming_strings', 'row_security')),
    'filtered', ARRAY(SELECT oid::int8 FROM pg_catalog.pg_class
                      WHERE relrowsecurity AND pg_catalog.row_security_active(oid)))
