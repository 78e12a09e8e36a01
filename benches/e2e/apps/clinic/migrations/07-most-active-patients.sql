-- expect: regression logins
-- blocks: none
CREATE INDEX CONCURRENTLY "care_patient_logins" ON "care_patient" ("logins");
