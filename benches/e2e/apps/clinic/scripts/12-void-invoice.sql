\set invoice random(1, 130000)
UPDATE "care_invoice" SET "status" = 'void' WHERE "care_invoice"."id" = :invoice;
