SELECT sum(days) FROM loan WHERE lent >= DATE '2024-03-01' AND lent < DATE '2024-04-01'
