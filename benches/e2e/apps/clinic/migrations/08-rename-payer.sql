-- expect: regression care_invoice
-- blocks: none
-- The trigger's function still has the old name.
BEGIN;
ALTER TABLE "care_invoice" RENAME COLUMN "payer_ref" TO "payer_id";
COMMIT;
