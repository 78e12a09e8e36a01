-- A lettings agency, model-written. The estimates' constants were fitted to it.
CREATE TABLE town (id int PRIMARY KEY, name text NOT NULL, region text NOT NULL, notes text NOT NULL);
CREATE TABLE flat (id int PRIMARY KEY, town_id int NOT NULL REFERENCES town, rent int NOT NULL, address text NOT NULL);
CREATE TABLE owner (id int PRIMARY KEY, name text NOT NULL, share int NOT NULL, email text NOT NULL, notes text NOT NULL);
CREATE TABLE payout (id bigint PRIMARY KEY, owner_id int NOT NULL REFERENCES owner, cents bigint NOT NULL, paid date NOT NULL, memo text NOT NULL);
CREATE TABLE trade (id int PRIMARY KEY, label varchar(20) NOT NULL, urgent boolean NOT NULL);
CREATE TABLE repair (id int PRIMARY KEY, trade_id int REFERENCES trade, opened timestamptz NOT NULL, minutes int NOT NULL, reference uuid NOT NULL, report text NOT NULL);
CREATE TABLE lease (id int PRIMARY KEY, terms jsonb NOT NULL);
CREATE TABLE survey (id int PRIMARY KEY, report text NOT NULL);
CREATE TABLE inventory (id int PRIMARY KEY, items jsonb NOT NULL);
CREATE TABLE reading (id int PRIMARY KEY, taken date NOT NULL, doc jsonb NOT NULL);
CREATE TABLE viewing (id int PRIMARY KEY, feedback json NOT NULL);
CREATE TABLE advert (id int PRIMARY KEY, listing jsonb NOT NULL);
INSERT INTO town SELECT n, 'Town ' || n, 'Region ' || n % 12, repeat(md5(n::text), 6) FROM generate_series(1, 2000) n;
INSERT INTO flat SELECT n, n * 7 % 2000 + 1, 400 + n % 900, md5(n::text) FROM generate_series(1, 80000) n;
INSERT INTO owner SELECT n, 'Owner ' || n, n % 100, left(md5(n::text), 6 + n % 9) || '@example.com', md5(n::text) FROM generate_series(1, 40000) n;
INSERT INTO payout SELECT n, n::bigint * 7919 % 40000 + 1, n % 90000, date '2024-01-01' + n % 700, left(md5(n::text), n % 30) FROM generate_series(1, 90000) n;
INSERT INTO trade SELECT n, 'Trade ' || n, n % 5 = 0 FROM generate_series(1, 40) n;
INSERT INTO repair SELECT n, nullif(n % 41, 0), timestamptz '2024-01-01' + n * interval '3 minutes', n % 300, md5(n::text)::uuid, repeat('Fixed. ', n % 20)
FROM generate_series(1, 250000) n;
CREATE FUNCTION pg_temp.prose(seed int, clauses int) RETURNS text LANGUAGE sql AS $$
  SELECT string_agg('Clause ' || left(md5(seed || '-' || c), 12) || ' binds both parties to the lease.', ' ') FROM generate_series(1, clauses) c $$;
INSERT INTO lease SELECT n, jsonb_build_object('reads', 0, 'text', pg_temp.prose(n, 600)) FROM generate_series(1, 400) n;
INSERT INTO survey SELECT n, pg_temp.prose(n, 2000) FROM generate_series(1, 200) n;
INSERT INTO inventory SELECT n, jsonb_build_object('checked', 0, 'items',
    (SELECT jsonb_agg(jsonb_build_object('name', 'Item ' || n * c % 977, 'state', 'good', 'value', c * n % 500)) FROM generate_series(1, 700) c))
FROM generate_series(1, 300) n;
INSERT INTO reading SELECT n, date '2024-01-01' + n % 365, jsonb_build_object('kwh', n % 97, 'meter', 'm' || n % 50, 'raw', pg_temp.prose(n, 60))
FROM generate_series(1, 12000) n;
INSERT INTO viewing SELECT n, json_build_object('stars', n % 5, 'agent', 'agent ' || n % 30, 'words', pg_temp.prose(n, 5)) FROM generate_series(1, 20000) n;
INSERT INTO advert SELECT n, jsonb_build_object('clicks', n % 1000, 'portal', 'portal ' || n % 7, 'copy', pg_temp.prose(n, 200)) FROM generate_series(1, 3000) n;
-- workload: the calls, and a statement in which the call's number takes the place of %s
40 SELECT t.region, avg(f.rent) FROM flat f JOIN town t ON t.id = f.town_id GROUP BY 1
40 SELECT f.id, t.region FROM flat f JOIN town t ON t.id = f.town_id ORDER BY t.region, f.rent DESC, f.id LIMIT 20
30 SELECT o.share, sum(p.cents), count(*) FROM payout p JOIN owner o ON o.id = p.owner_id GROUP BY o.share
30 SELECT t.label, max(r.minutes) FROM repair r LEFT JOIN trade t ON t.id = r.trade_id GROUP BY t.label
30 SELECT paid, sum(cents) FROM payout WHERE paid = date '2024-01-01' + %s GROUP BY paid
60 SELECT id, name FROM owner WHERE email = left(md5('%s'), 6 + %s % 9) || '@example.com'
60 SELECT id, cents FROM payout WHERE owner_id = %s
40 SELECT id, minutes FROM repair WHERE trade_id = %s ORDER BY opened DESC LIMIT 10
40 SELECT id FROM repair WHERE reference = md5('%s')::uuid
20 UPDATE flat SET rent = rent + 1 WHERE id = %s
100 UPDATE lease SET terms = jsonb_set(terms, '{reads}', '1') WHERE id = %s
100 UPDATE survey SET report = report || ' Seen.' WHERE id = %s
100 UPDATE inventory SET items = items || '{"checked": 1}' WHERE id = %s
15 SELECT doc ->> 'meter', sum((doc ->> 'kwh')::numeric) FROM reading GROUP BY 1
15 SELECT avg((feedback ->> 'stars')::int) FROM viewing
15 SELECT listing ->> 'portal', max((listing ->> 'clicks')::int) FROM advert GROUP BY 1
