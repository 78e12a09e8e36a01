BEGIN;
ALTER TABLE purchase RENAME cents TO total_cents;
ALTER TABLE purchase ALTER placed_on SET DEFAULT current_date;
COMMIT;
ALTER TABLE customer ADD UNIQUE (email);
