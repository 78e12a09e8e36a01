\set practice 1 + int(39 * pow(random(0, 9999) / 10000.0, 2))
SELECT now() - interval '30 days' AS since \gset
SELECT "care_visit"."status", COUNT("care_visit"."id") AS "n" FROM "care_visit" WHERE ("care_visit"."practice_id" = :practice AND "care_visit"."starts_at" >= :since) GROUP BY 1;
