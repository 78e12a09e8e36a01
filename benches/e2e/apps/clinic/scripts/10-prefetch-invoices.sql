\set first random(1, 240000)
SELECT array_agg(:first + 40 * n) AS visits FROM generate_series(1, 60) n \gset
SELECT "care_invoice"."id", "care_invoice"."visit_id", "care_invoice"."amount" FROM "care_invoice" WHERE "care_invoice"."visit_id" = ANY(:visits);
