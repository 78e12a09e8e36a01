-- Replaces fresh column statistics with those in `carried`. The fresh row supplies the operators and collation.
-- Arrays, ranges and text-search vectors have statistics of further kinds, and keep their fresh ones.
, fresh AS (
    SELECT s.starelid, s.staattnum, s.stainherit,
           max(slot.operator::int8) FILTER (WHERE slot.kind = 1)::oid AS equal,
           max(slot.operator::int8) FILTER (WHERE slot.kind IN (2, 3))::oid AS less,
           max(slot.collated::int8)::oid AS collated
    FROM pg_statistic s,
         LATERAL (VALUES (stakind1, staop1, stacoll1), (stakind2, staop2, stacoll2), (stakind3, staop3, stacoll3),
                         (stakind4, staop4, stacoll4), (stakind5, staop5, stacoll5)) AS slot (kind, operator, collated)
    WHERE s.starelid >= 16384
    GROUP BY 1, 2, 3
    HAVING max(slot.kind) <= 3
), matched AS (
    SELECT c.*, f.starelid, f.staattnum, f.less, f.collated, a.atttypid,
           coalesce(f.equal, (
               SELECT e.amopopr FROM pg_amop l
               JOIN pg_amop e USING (amopfamily, amoplefttype, amoprighttype, amopmethod)
               JOIN pg_am m ON m.oid = amopmethod
               WHERE m.amname = 'btree' AND l.amopopr = f.less AND l.amopstrategy = 1 AND e.amopstrategy = 3
               LIMIT 1)) AS equal
    FROM carried c
    JOIN pg_attribute a ON a.attrelid = to_regclass(c.relation) AND a.attname = c.name
    JOIN fresh f ON (f.starelid, f.staattnum, f.stainherit) = (a.attrelid, a.attnum, c.inherited)
)
UPDATE pg_statistic s
SET stanullfrac = m.null_frac, stawidth = m.avg_width, stadistinct = m.n_distinct,
    stakind1 = 1 * (m.common IS NOT NULL AND m.equal IS NOT NULL)::int,
    staop1 = coalesce(m.equal, 0), stacoll1 = m.collated,
    stanumbers1 = m.frequencies, stavalues1 = array_in(m.common::cstring, m.atttypid, -1),
    stakind2 = 2 * (m.histogram IS NOT NULL AND m.less IS NOT NULL)::int,
    staop2 = coalesce(m.less, 0), stacoll2 = m.collated,
    stanumbers2 = NULL, stavalues2 = array_in(m.histogram::cstring, m.atttypid, -1),
    stakind3 = 3 * (m.correlation IS NOT NULL AND m.less IS NOT NULL)::int,
    staop3 = coalesce(m.less, 0), stacoll3 = m.collated,
    stanumbers3 = CASE WHEN m.correlation IS NOT NULL THEN ARRAY[m.correlation] END, stavalues3 = NULL
FROM matched m
WHERE (s.starelid, s.staattnum, s.stainherit) = (m.starelid, m.staattnum, m.inherited)
