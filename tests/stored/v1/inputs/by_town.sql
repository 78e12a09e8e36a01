SELECT b.town, sum(l.days) AS days FROM loan l JOIN branch b ON b.id = l.branch_id GROUP BY b.town
