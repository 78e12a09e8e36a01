\set patient 1 + int(59999 * pow(random(0, 999999) / 1000000.0, 1.5))
SELECT now() AS moment \gset
INSERT INTO "care_audit" ("model", "object_id", "at", "change") VALUES ('patient', :patient, :moment, 'Signed in') RETURNING "care_audit"."id";
