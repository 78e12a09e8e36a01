-- Which relations a copy's schema has to keep. A condition follows this text.
, word AS (
    SELECT regexp_split_to_table(lower(text), '\W+') AS name
    FROM (SELECT statements FROM given
          UNION ALL SELECT prosrc FROM pg_proc WHERE oid >= 16384 AND prosrc ~* 'nextval|currval|setval') code (text)
), kept (classid, objid) AS (
    SELECT 'pg_class'::regclass::oid, unnest(wanted) FROM given
    -- The views on the named tables, and the keys that point at them, which a change to the tables would meet.
    UNION SELECT classid, objid FROM pg_depend
          WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY ((SELECT named FROM given)::oid[])
            AND (classid <> 'pg_constraint'::regclass OR NOT (SELECT only_verifies FROM given))
    -- Every function and type is copied, and one may be built on a table.
    UNION SELECT tableoid, oid FROM pg_proc WHERE oid >= 16384
    UNION SELECT tableoid, oid FROM pg_type WHERE oid >= 16384 AND typtype IN ('d', 'r')
    -- Nothing records that code names a sequence in a string.
    UNION SELECT tableoid, oid FROM pg_class
          WHERE oid >= 16384 AND (relkind = 'c' OR relkind = 'S' AND (relname ~ '\W' OR lower(relname) IN (TABLE word)))
    UNION
    SELECT next.* FROM kept, LATERAL (
        SELECT refclassid, refobjid FROM pg_depend WHERE classid = kept.classid AND objid = kept.objid
        UNION
        SELECT classid, objid FROM pg_depend
        WHERE refclassid = kept.classid AND refobjid = kept.objid AND deptype IN ('a', 'i')) next
)
SELECT c.oid::int8
FROM pg_class c, LATERAL (
    SELECT c.oid IN (SELECT objid FROM kept WHERE classid = 'pg_class'::regclass) AS is_kept,
           c.relkind = 'S' AND c.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass
                                         AND refclassid = classid AND deptype IN ('a', 'i')) AS is_owned_sequence) facts
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND
