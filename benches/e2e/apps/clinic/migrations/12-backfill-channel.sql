-- expect: safe
-- blocks: none
ALTER TABLE "care_reminder" ADD COLUMN "channel" varchar(8) NULL;
DO $$
BEGIN
  FOR start IN 0..100000 BY 500 LOOP
    UPDATE care_reminder SET channel = 'sms' WHERE id > start AND id <= start + 500 AND id % 20 = 0;
    COMMIT;
  END LOOP;
END $$;
