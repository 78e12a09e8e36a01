SELECT id, title FROM loan WHERE reader = 7 ORDER BY lent, id
