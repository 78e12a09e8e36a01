-- expect: regression care_reminder
-- blocks: writes
UPDATE "care_reminder" SET "state" = 'queued' WHERE "state" = 'pending';
