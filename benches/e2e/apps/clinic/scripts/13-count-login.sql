\set patient 1 + int(59999 * pow(random(0, 999999) / 1000000.0, 1.5))
UPDATE "care_patient" SET "logins" = ("care_patient"."logins" + 1) WHERE "care_patient"."id" = :patient;
