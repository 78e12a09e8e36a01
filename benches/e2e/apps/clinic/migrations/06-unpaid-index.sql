-- expect: safe
-- blocks: none
CREATE INDEX CONCURRENTLY "care_invoice_unpaid" ON "care_invoice" ("practice_id", "issued_on") WHERE "status" = 'unpaid';
