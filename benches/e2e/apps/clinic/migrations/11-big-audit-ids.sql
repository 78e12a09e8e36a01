-- expect: safe
-- blocks: reads
-- AlterTable
ALTER TABLE "care_audit" ALTER COLUMN "id" SET DATA TYPE BIGINT;

-- As Prisma prints it, with an ANALYZE added.
ANALYZE "care_audit";
