\set patient 1 + int(59999 * pow(random(0, 999999) / 1000000.0, 1.5))
SELECT 'Patient' || :patient || '@example.org' AS email \gset
SELECT "care_patient"."id", "care_patient"."email", "care_patient"."surname", "care_patient"."profile" FROM "care_patient" WHERE UPPER("care_patient"."email"::text) = UPPER(:email) LIMIT 21;
