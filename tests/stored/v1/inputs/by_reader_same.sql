SELECT id, title FROM loan WHERE reader IN (7) ORDER BY lent, id
