-- A freight forwarder, model-written. The sizes of widened rows were fitted to it.
CREATE TABLE carrier (id bigint PRIMARY KEY, name varchar(60) NOT NULL, mode varchar(10) NOT NULL, terms text);
CREATE TABLE customer (id bigint PRIMARY KEY, company text NOT NULL, country char(2) NOT NULL, tier smallint NOT NULL, vat_number text NOT NULL, address text NOT NULL);
CREATE TABLE shipment (id bigint PRIMARY KEY, customer_id bigint NOT NULL REFERENCES customer, tracking_code text NOT NULL, kilos numeric(9, 2) NOT NULL,
    booked_at timestamptz NOT NULL, goods text NOT NULL);
CREATE TABLE leg (id bigint PRIMARY KEY, shipment_id bigint NOT NULL, carrier_id bigint NOT NULL REFERENCES carrier, km int NOT NULL, left_at timestamptz NOT NULL, remarks text);
CREATE TABLE depot (id int PRIMARY KEY, city text NOT NULL, bays int NOT NULL);
CREATE TABLE scan (id bigint PRIMARY KEY, depot_id int NOT NULL REFERENCES depot, parcel bigint NOT NULL, seconds int NOT NULL, scanned_on date NOT NULL);
CREATE TABLE manifest (id int PRIMARY KEY, body jsonb NOT NULL);
CREATE TABLE thread (id int PRIMARY KEY, messages text NOT NULL);
CREATE TABLE route (id int PRIMARY KEY, trace jsonb NOT NULL);
CREATE TABLE webhook (id int PRIMARY KEY, received date NOT NULL, payload json NOT NULL);
CREATE TABLE quote (id int PRIMARY KEY, detail jsonb NOT NULL);
CREATE TABLE declaration (id int PRIMARY KEY, form jsonb NOT NULL);
SELECT setseed(0.3);
CREATE FUNCTION pg_temp.words(n int) RETURNS text LANGUAGE sql AS $$
  SELECT string_agg((ARRAY['pallet', 'crate', 'steel', 'coil', 'fragile', 'chilled', 'customs', 'cleared', 'delayed', 'at', 'the', 'port', 'driver', 'signed'])
      [1 + floor(random() * 14)] || CASE WHEN random() < 0.15 THEN ' ' || floor(random() * 9999) ELSE '' END, ' ') FROM generate_series(1, n) $$;
INSERT INTO carrier SELECT n, initcap(pg_temp.words(2)), (ARRAY['road', 'rail', 'sea', 'air'])[1 + n % 4], pg_temp.words(40) FROM generate_series(1, 300) n;
INSERT INTO customer SELECT n, initcap(pg_temp.words(3)), chr(65 + n % 7) || chr(65 + n % 5), n % 4, 'VAT' || n * 13, pg_temp.words(9) FROM generate_series(1, 25000) n;
INSERT INTO shipment SELECT n, 1 + floor(25000 * power(random(), 1.5)), 'TC' || n * 31, random() * 9000, timestamptz '2025-01-01' + n * interval '4 minutes', pg_temp.words(4 + n % 9)
FROM generate_series(1, 120000) n;
INSERT INTO leg SELECT n, 1 + floor(random() * 120000), 1 + floor(300 * power(random(), 2)), random() * 2000, timestamptz '2025-01-01' + n * interval '5 minutes',
    CASE WHEN random() < 0.2 THEN pg_temp.words(5) END FROM generate_series(1, 85000) n;
INSERT INTO depot SELECT n, initcap(pg_temp.words(1)) || ' ' || n, 2 + n % 20 FROM generate_series(1, 900) n;
INSERT INTO scan SELECT n, 1 + floor(random() * 900), 1 + floor(random() * 60000), random() * 600, date '2025-01-01' + n / 1000 FROM generate_series(1, 300000) n;
INSERT INTO manifest SELECT n, jsonb_build_object('version', 1, 'lines',
    (SELECT jsonb_agg(jsonb_build_object('sku', 'SKU-' || floor(random() * 90000), 'units', floor(random() * 40), 'text', pg_temp.words(4 + c % 2))) FROM generate_series(1, 250 + n % 200) c))
FROM generate_series(1, 200) n;
INSERT INTO thread SELECT n, pg_temp.words(6000 + n * 10) FROM generate_series(1, 150) n;
INSERT INTO route SELECT n, jsonb_build_object('done', false, 'points',
    (SELECT jsonb_agg(jsonb_build_object('lat', round((50 + random())::numeric, 3), 'lon', round(random()::numeric, 3), 'source', 'tracker')) FROM generate_series(1, 1200 + n)))
FROM generate_series(1, 150) n;
INSERT INTO webhook SELECT n, date '2025-01-01' + n % 90, json_build_object('event', (ARRAY['booked', 'loaded', 'delivered'])[1 + n % 3], 'ms', floor(random() * 900),
    'echo', pg_temp.words(60 + n % 60)) FROM generate_series(1, 9000) n;
INSERT INTO quote SELECT n, jsonb_build_object('price', floor(random() * 5000), 'currency', (ARRAY['EUR', 'GBP'])[1 + n % 2], 'conditions', pg_temp.words(420 + n % 150))
FROM generate_series(1, 5000) n;
INSERT INTO declaration SELECT n, jsonb_build_object('duty', floor(random() * 700), 'office', 'office ' || n % 15, 'annex', pg_temp.words(1500 + n % 900))
FROM generate_series(1, 1500) n;
-- workload: the calls, and a statement in which the call's number takes the place of %s
30 SELECT c.country, sum(s.kilos) FROM shipment s JOIN customer c ON c.id = s.customer_id GROUP BY c.country
30 SELECT "carrier"."mode", count(*), avg("leg"."km") FROM "leg" INNER JOIN "carrier" ON "carrier"."id" = "leg"."carrier_id" GROUP BY "carrier"."mode"
30 SELECT count(*) FROM leg l, carrier c WHERE c.id = l.carrier_id AND l.km > length(c.mode) * %s
20 SELECT d.bays, max(s.seconds) FROM scan s JOIN depot d ON d.id = s.depot_id GROUP BY d.bays ORDER BY d.bays
20 SELECT scanned_on, count(*) FROM scan GROUP BY scanned_on
60 SELECT * FROM shipment WHERE tracking_code = 'TC%s'
60 SELECT l.km, l.left_at FROM leg l WHERE l.shipment_id = %s
40 SELECT id, goods FROM shipment WHERE customer_id = %s ORDER BY booked_at DESC LIMIT 20
40 SELECT depot_id, seconds FROM scan WHERE parcel = %s
60 SELECT company FROM customer WHERE vat_number = 'VAT%s'
20 UPDATE shipment SET kilos = kilos + 1 WHERE id = %s
100 UPDATE manifest SET body = jsonb_set(body, '{version}', '2') WHERE id = %s
100 UPDATE thread SET messages = messages || ' Thanks.' WHERE id = %s
100 UPDATE route SET trace = trace || '{"done": true}' WHERE id = %s
15 SELECT payload ->> 'event', avg((payload ->> 'ms')::int) FROM webhook GROUP BY 1
15 SELECT sum((detail ->> 'price')::numeric) FROM quote
15 SELECT form ->> 'office', sum((form ->> 'duty')::int) FROM declaration GROUP BY 1
