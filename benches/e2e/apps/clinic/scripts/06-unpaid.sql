\set practice 1 + int(39 * pow(random(0, 9999) / 10000.0, 2))
SELECT "care_invoice"."id", "care_invoice"."amount", "care_invoice"."issued_on" FROM "care_invoice"
WHERE ("care_invoice"."practice_id" = :practice AND "care_invoice"."status" = 'unpaid') ORDER BY "care_invoice"."issued_on" ASC LIMIT 25;
