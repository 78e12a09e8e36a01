\set patient 1 + int(59999 * pow(random(0, 999999) / 1000000.0, 1.5))
SELECT "care_visit"."id", "care_visit"."patient_id", "care_visit"."status", "care_visit"."starts_at", "care_visit"."reason" FROM "care_visit" WHERE "care_visit"."patient_id" = :patient ORDER BY "care_visit"."starts_at" DESC LIMIT 10;
