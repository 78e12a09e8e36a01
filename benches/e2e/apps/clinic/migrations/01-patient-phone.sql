-- expect: safe
-- blocks: none
BEGIN;
--
-- Add field phone to patient
--
ALTER TABLE "care_patient" ADD COLUMN "phone" varchar(20) DEFAULT '' NOT NULL;
ALTER TABLE "care_patient" ALTER COLUMN "phone" DROP DEFAULT;
COMMIT;
