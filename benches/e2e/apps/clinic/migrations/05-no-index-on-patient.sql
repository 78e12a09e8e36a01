-- expect: regression patient_id
-- blocks: none
BEGIN;
DROP INDEX IF EXISTS "care_visit_patient_id";
COMMIT;
