-- expect: safe
-- blocks: writes
-- As Alembic prints it.
BEGIN;
CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL, CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num));
ALTER TABLE care_invoice ADD CONSTRAINT fk_invoice_payer FOREIGN KEY(payer_ref) REFERENCES care_patient (id);
INSERT INTO alembic_version (version_num) VALUES ('3f2a') RETURNING alembic_version.version_num;
COMMIT;
