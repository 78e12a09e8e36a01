\set doctor random(1, 400)
SELECT date_trunc('day', now()) AS since, date_trunc('day', now()) + interval '1 day' AS until \gset
SELECT "care_visit"."id", "care_visit"."patient_id", "care_visit"."status", "care_visit"."starts_at", "care_visit"."reason", "care_patient"."surname" FROM "care_visit" INNER JOIN "care_patient" ON ("care_visit"."patient_id" = "care_patient"."id")
WHERE ("care_visit"."doctor_id" = :doctor AND "care_visit"."starts_at" >= :since AND "care_visit"."starts_at" < :until AND NOT ("care_visit"."status" = 'cancelled'))
ORDER BY "care_visit"."starts_at" ASC;
