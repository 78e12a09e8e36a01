\set patient 1 + int(59999 * pow(random(0, 999999) / 1000000.0, 1.5))
SELECT "care_patient"."id", "care_patient"."email", "care_patient"."surname", "care_patient"."profile" FROM "care_patient" WHERE "care_patient"."id" = :patient LIMIT 21;
