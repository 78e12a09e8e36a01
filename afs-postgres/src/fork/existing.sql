-- What a trial can commit to a database: each thing's name, the SQL that removes it, and for a thing that a trial
-- can replace, the SQL that brings it back. They come in an order in which they can be removed.
SELECT name, remove, restore FROM (
    SELECT 1, stxname, format('DROP STATISTICS IF EXISTS %s.%I', stxnamespace::regnamespace, stxname), NULL
    FROM pg_statistic_ext
    UNION ALL
    SELECT 2, attname, command || -1, command || attstattarget
    FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid,
         format('ALTER TABLE IF EXISTS ONLY %s ALTER %I SET STATISTICS ', c.oid::regclass, attname) AS command
    WHERE attstattarget >= 0 AND attnum > 0 AND NOT attisdropped AND relkind IN ('r', 'p', 'm')
    UNION ALL
    SELECT CASE kind WHEN 'INDEX' THEN 3 ELSE 4 END, relname, format('DROP %s IF EXISTS %s', kind, oid::regclass), NULL
    FROM pg_class JOIN (VALUES ('i', 'INDEX'), ('I', 'INDEX'), ('m', 'MATERIALIZED VIEW')) AS kinds (code, kind)
      ON code = relkind::text
    WHERE oid >= 16384 AND NOT relispartition AND relpersistence <> 't'
    UNION ALL
    SELECT 5, extname, format('DROP EXTENSION IF EXISTS %I', extname), NULL FROM pg_extension
) AS thing (rank, name, remove, restore)
ORDER BY rank
