\set patient 1 + int(59999 * pow(random(0, 999999) / 1000000.0, 1.5))
\set doctor random(1, 400)
\set practice 1 + int(39 * pow(:doctor / 401.0, 2))
\set hours random(24, 300)
SELECT now() + :hours * interval '1 hour' AS slot \gset
INSERT INTO "care_visit" ("practice_id", "doctor_id", "patient_id", "status", "starts_at", "reason") VALUES (:practice, :doctor, :patient, 'booked', :slot, 'A cough') RETURNING "care_visit"."id";
