SELECT setseed(0.25);
CREATE TABLE customer (id int PRIMARY KEY, email text NOT NULL UNIQUE, country text NOT NULL);
CREATE TABLE purchase (
    id bigint NOT NULL,
    customer_id int NOT NULL,
    status text NOT NULL,
    placed_at timestamptz NOT NULL,
    cents int NOT NULL
);
INSERT INTO customer
SELECT n, 'customer' || n || '@example.test', (ARRAY['DE', 'FR', 'JP', 'US'])[1 + n % 4]
FROM generate_series(1, 20000) n;
INSERT INTO purchase
SELECT n,
       1 + floor(random() * 20000),
       CASE WHEN random() < 0.9 THEN 'delivered' ELSE 'returned' END,
       timestamptz '2025-01-01 00:00+00' + n * interval '1 minute',
       100 + floor(random() * 20000)
FROM generate_series(1, 400000) n;
ALTER TABLE purchase ADD PRIMARY KEY (id), ADD FOREIGN KEY (customer_id) REFERENCES customer;
ANALYZE;
