-- One row in the shape of `Server`. A crash resets all counters, which only the server's own reset time then shows.
SELECT pg_catalog.json_build_object(
    'age', pg_catalog.json_build_object(
        'seconds', extract(epoch FROM pg_catalog.now() - coalesce(
            stats_reset, (SELECT stats_reset FROM pg_catalog.pg_stat_bgwriter), pg_catalog.pg_postmaster_start_time())),
        'upper_bound', stats_reset IS NULL),
    'started', extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text,
    'is_counting', pg_catalog.current_setting('track_counts')::bool,
    -- Those that are connected, and those that a slot waits for. A logical subscriber has indexes of its own.
    'standbys', (SELECT count(*) FROM pg_catalog.pg_stat_replication r
                 FULL JOIN pg_catalog.pg_replication_slots s ON s.active_pid = r.pid
                 WHERE slot_type IS DISTINCT FROM 'logical' AND state IS DISTINCT FROM 'backup'))
FROM pg_catalog.pg_stat_database WHERE datname = pg_catalog.current_database()
