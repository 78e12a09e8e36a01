SELECT id, title FROM loan WHERE reader = 7 AND days > 0 ORDER BY lent, id
