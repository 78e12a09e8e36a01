-- Runs on PostgreSQL and on DuckDB.
INSERT INTO customer
SELECT n, 'customer' || n || '@example.test', (ARRAY['DE', 'FR', 'JP', 'US'])[1 + n % 4]
FROM generate_series(1, 2000) AS series (n);

INSERT INTO purchase
SELECT n,
       1 + n * 7 % 1990,
       CASE WHEN n % 101 = 0 THEN 'open' ELSE 'delivered' END,
       date '2025-01-01' + (n % 365)::int,
       100 + n * 13 % 20000
FROM generate_series(1, 60000) AS series (n);

ANALYZE;
