\set practice 1 + int(39 * pow(random(0, 9999) / 10000.0, 2))
\set patient 1 + int(59999 * pow(random(0, 999999) / 1000000.0, 1.5))
SELECT left(translate(md5(:patient::text), '0123456789', 'ghiklmnors'), 3) || '%' AS typed \gset
SELECT "care_patient"."id", "care_patient"."email", "care_patient"."surname", "care_patient"."profile" FROM "care_patient"
WHERE ("care_patient"."practice_id" = :practice AND NOT "care_patient"."archived" AND UPPER("care_patient"."surname"::text) LIKE UPPER(:typed)) ORDER BY "care_patient"."surname" ASC LIMIT 10;
