CREATE TABLE branch (id integer PRIMARY KEY, town text NOT NULL);
CREATE TABLE loan (
    id integer PRIMARY KEY,
    branch_id integer NOT NULL REFERENCES branch,
    reader integer,
    title text NOT NULL,
    lent date NOT NULL,
    days integer NOT NULL
);
INSERT INTO branch SELECT n, 'town ' || n % 20 FROM generate_series(1, 60000) AS numbers (n);
INSERT INTO loan
SELECT n, 1 + n * 7 % 60000, n % 4000, md5(n::text), DATE '2024-01-01' + (n % 700)::integer, n % 30
FROM generate_series(1, 80000) AS numbers (n);
ANALYZE;
