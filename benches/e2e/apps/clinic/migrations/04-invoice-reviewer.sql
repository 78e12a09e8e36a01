-- expect: safe
-- blocks: reads
BEGIN;
ALTER TABLE "care_invoice" ADD COLUMN "reviewer_id" integer NULL CONSTRAINT "care_invoice_reviewer_id_fk" REFERENCES "care_doctor"("id") DEFERRABLE INITIALLY DEFERRED; SET CONSTRAINTS "care_invoice_reviewer_id_fk" IMMEDIATE;
CREATE INDEX "care_invoice_reviewer_id" ON "care_invoice" ("reviewer_id");
COMMIT;
