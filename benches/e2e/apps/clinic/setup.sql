SELECT setseed(0.17);
CREATE TABLE care_practice (id serial PRIMARY KEY, name varchar(80) NOT NULL);
CREATE TABLE care_doctor (id serial PRIMARY KEY, practice_id int NOT NULL, name varchar(80) NOT NULL, is_active boolean NOT NULL);
CREATE TABLE care_patient (id serial PRIMARY KEY, practice_id int NOT NULL, email varchar(254) NOT NULL, surname varchar(60) NOT NULL,
    archived boolean NOT NULL, logins int NOT NULL, owed numeric(10, 2) NOT NULL, profile jsonb NOT NULL) WITH (fillfactor = 90);
CREATE TABLE care_visit (id serial PRIMARY KEY, practice_id int NOT NULL, doctor_id int NOT NULL, patient_id int NOT NULL,
    status varchar(12) NOT NULL, starts_at timestamptz NOT NULL, reason text NOT NULL);
CREATE TABLE care_invoice (id serial PRIMARY KEY, practice_id int NOT NULL, visit_id int NOT NULL, payer_ref int NOT NULL,
    status varchar(12) NOT NULL, amount numeric(10, 2) NOT NULL, issued_on date NOT NULL);
CREATE TABLE care_reminder (id serial PRIMARY KEY, visit_id int NOT NULL, state varchar(12) NOT NULL, send_at timestamptz NOT NULL, body text NOT NULL);
CREATE TABLE care_audit (id serial PRIMARY KEY, model varchar(30) NOT NULL, object_id int NOT NULL, at timestamptz NOT NULL, change text NOT NULL);

INSERT INTO care_practice (name) SELECT 'Practice ' || n FROM generate_series(1, 40) n;
INSERT INTO care_doctor (practice_id, name, is_active) SELECT 1 + floor(40 * (n / 401.0) ^ 2), 'Doctor ' || n, n % 9 > 0 FROM generate_series(1, 400) n;
INSERT INTO care_patient (practice_id, email, surname, archived, logins, owed, profile)
SELECT 1 + floor(40 * random() ^ 2), 'patient' || n || '@example.org', initcap(translate(left(md5(n::text), 8), '0123456789', 'ghiklmnors')),
       random() < 0.1, 0, 0, jsonb_build_object('language', 'en', 'card', md5('c' || n)) FROM generate_series(1, 60000) n;
INSERT INTO care_visit (practice_id, doctor_id, patient_id, status, starts_at, reason)
SELECT 1 + floor(40 * (doctor / 401.0) ^ 2), doctor, 1 + floor(60000 * random() ^ 1.5),
       CASE WHEN random() < 0.06 THEN 'cancelled' WHEN n > 245000 THEN 'booked' ELSE 'done' END, now() + (n - 245000) * interval '4 minutes', md5(n::text)
FROM (SELECT n, 1 + floor(400 * random()) AS doctor FROM generate_series(1, 250000) n) s;
INSERT INTO care_invoice (practice_id, visit_id, payer_ref, status, amount, issued_on)
SELECT practice_id, id, patient_id, CASE WHEN random() < CASE WHEN id > 235000 THEN 0.3 ELSE 0.003 END THEN 'unpaid' WHEN random() < 0.02 THEN 'void' ELSE 'paid' END,
       20 + id % 180, starts_at FROM care_visit WHERE status = 'done' AND id % 5 < 3;
INSERT INTO care_reminder (visit_id, state, send_at, body)
SELECT id, CASE WHEN id > 245330 THEN 'pending' WHEN random() < 0.01 THEN 'failed' ELSE 'sent' END, starts_at - interval '1 day', 'See you soon, ' || reason
FROM care_visit WHERE id > 150000;
INSERT INTO care_audit (model, object_id, at, change)
SELECT (ARRAY['visit', 'visit', 'invoice', 'patient'])[1 + n % 4], 1 + floor(60000 * random()), now() - (200000 - n) * interval '3 minutes', md5(n::text)
FROM generate_series(1, 200000) n;

ALTER TABLE care_doctor ADD FOREIGN KEY (practice_id) REFERENCES care_practice DEFERRABLE INITIALLY DEFERRED;
ALTER TABLE care_patient ADD FOREIGN KEY (practice_id) REFERENCES care_practice DEFERRABLE INITIALLY DEFERRED;
ALTER TABLE care_visit ADD FOREIGN KEY (practice_id) REFERENCES care_practice DEFERRABLE INITIALLY DEFERRED,
    ADD FOREIGN KEY (doctor_id) REFERENCES care_doctor DEFERRABLE INITIALLY DEFERRED,
    ADD FOREIGN KEY (patient_id) REFERENCES care_patient DEFERRABLE INITIALLY DEFERRED;
ALTER TABLE care_invoice ADD FOREIGN KEY (practice_id) REFERENCES care_practice DEFERRABLE INITIALLY DEFERRED,
    ADD FOREIGN KEY (visit_id) REFERENCES care_visit DEFERRABLE INITIALLY DEFERRED;
ALTER TABLE care_reminder ADD FOREIGN KEY (visit_id) REFERENCES care_visit DEFERRABLE INITIALLY DEFERRED;
CREATE INDEX care_doctor_practice_id ON care_doctor (practice_id);
CREATE UNIQUE INDEX care_patient_email_key ON care_patient (email);
CREATE INDEX care_patient_email_like ON care_patient (email varchar_pattern_ops);
CREATE INDEX care_patient_practice_id ON care_patient (practice_id);
CREATE INDEX care_visit_practice_id ON care_visit (practice_id);
CREATE INDEX care_visit_doctor_id ON care_visit (doctor_id);
CREATE INDEX care_visit_patient_id ON care_visit (patient_id);
CREATE INDEX care_invoice_practice_id ON care_invoice (practice_id);
CREATE INDEX care_invoice_visit_id ON care_invoice (visit_id);
CREATE INDEX care_reminder_visit_id ON care_reminder (visit_id);

CREATE FUNCTION last_change(kind text, object int) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT max(at) FROM care_audit WHERE model = kind AND object_id = object);
END $$;
CREATE FUNCTION add_up_debt() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  UPDATE care_patient SET owed = (SELECT coalesce(sum(amount), 0) FROM care_invoice WHERE payer_ref = NEW.payer_ref AND status = 'unpaid')
  WHERE id = NEW.payer_ref;
  RETURN NULL;
END $$;
CREATE TRIGGER invoice_debt AFTER UPDATE ON care_invoice FOR EACH ROW WHEN (OLD.status <> NEW.status) EXECUTE FUNCTION add_up_debt();
VACUUM ANALYZE;
