-- expect: regression care_visit
-- blocks: none
BEGIN;
--
-- Add field room to visit
--
ALTER TABLE "care_visit" ADD COLUMN "room" integer DEFAULT 1 NOT NULL;
ALTER TABLE "care_visit" ALTER COLUMN "room" DROP DEFAULT;
COMMIT;
