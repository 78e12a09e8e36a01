SELECT now() AS moment \gset
SELECT "care_reminder"."id", "care_reminder"."body" FROM "care_reminder" WHERE ("care_reminder"."send_at" <= :moment AND "care_reminder"."state" = 'pending')
ORDER BY "care_reminder"."send_at" ASC LIMIT 50 FOR UPDATE SKIP LOCKED;
