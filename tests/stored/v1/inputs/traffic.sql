SELECT format('SELECT l.id, b.town FROM loan l JOIN branch b ON b.id = l.branch_id WHERE l.reader = %s', n)
FROM generate_series(1, 150) AS numbers (n) \gexec
UPDATE loan SET days = days WHERE id = 9;
