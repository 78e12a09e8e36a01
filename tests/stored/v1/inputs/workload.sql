SELECT id, title FROM loan WHERE reader = $1;
SELECT count(*) FROM loan WHERE id + 1 = 500;
UPDATE loan SET days = days + 1 WHERE id = 9;
VACUUM loan;
